"""Shows that the verification can fail: plants one known error at a time, and runs its claims.

The errors are the paper's misprints and those that published code has. Each is an edit of the
library's source, applied on import in a process of its own; the files are never changed. An error
counts as caught only if a check comes out false: a crash or a time-out does not count. CI runs this
after the verification, so that the right kernels are in the disk cache and could hide an error.

`tests/verification/test_interface.py` plants a wrong value and gradient in every public name.
"""

import gc
import importlib.machinery
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

NIG, GAMMA = "families/normal_inverse_gamma/formulas.py", "families/gamma/formulas.py"
DIRICHLET = "families/classes/formulas.py"


# What each process would otherwise import for itself. The library must not be among it.
PRELOADED = ["torch._dynamo", "scipy.stats", "hypothesis.strategies", "joblib", "llvmlite.binding"]


class Error(NamedTuple):
    name: str
    file: str
    old: str
    new: str
    claims: str
    level: str = "default"


ERRORS = [
    Error(
        "Appendix A: mₖ − K for mₖ − 1",
        DIRICHLET,
        "gamma_entropy(a)",
        "gamma_entropy(a) + free * (a.log() - over(digamma_remainder(a), a))",
        "closed-form.dirichlet.entropy",
    ),
    Error(
        "Appendix B: y − γ² for (y − γ)²",
        NIG,
        "z = precision * r * (0.5 * r)",
        "z = precision * Scaled(0.5 * (y - gamma * gamma))",
        "closed-form.nig.inner-nll",
    ),
    Error(
        "Appendix B: the exponent −½ + α",
        NIG,
        "log_z.value) + tail",
        "log_z.value) - tail",
        "closed-form.nig.inner-nll",
    ),
    Error(
        "Appendix E: p(y | Eθ) for E p(y | θ)",
        GAMMA,
        "where(y == 0, 0.0, count_term + step.log_gamma()) - alpha_term",
        "outer_nll.function(alpha * 1e20, beta * 1e20, y)[0]",
        "closed-form.gamma.inner-nll",
    ),
    Error(
        "Appendix G: Var μ as the band's scale",
        "families/normal_inverse_gamma/distribution.py",
        "0.5 * beta.positive() / nu.positive()",
        "0.5 * beta.positive() / nu.positive() * alpha.positive() / alpha.positive().minus_one()",
        "closed-form.nig.marginals",
    ),
    Error(
        "ln π for ln 2π",
        NIG,
        "LOG_2PI - precision.log()",
        "1.1447298858494002 - precision.log()",
        "closed-form.nig.outer-nll",
    ),
    Error(
        "an inverted ratio in a KL",
        GAMMA,
        "alpha * (beta0 / beta)",
        "alpha * (beta / beta0)",
        "closed-form.gamma.kl",
    ),
    Error(
        "a missing log term in a KL",
        NIG,
        "0.5 * maximum(spread, 0.0)",
        "0.5 * excess.value",
        "closed-form.nig.kl",
    ),
    Error(
        "α − 1 for α",
        NIG,
        "precision = alpha / beta",
        "precision = (alpha - 1.0) / beta",
        "closed-form.nig.outer-nll",
    ),
    Error(
        "the outer loss for the inner",
        "losses.py",
        '= "inner", base',
        '= "outer", base',
        "closed-form.dirichlet.inner-nll",
    ),
    Error(
        "batch size for K, in torch operations",
        "special/ops.py",
        "x.new_full((), x.shape[-1])",
        "x.new_full((), x.shape[0])",
        "closed-form.dirichlet.entropy",
    ),
    Error(
        "batch size for K, in the CPU kernel",
        "kernels/llvm/walker.py",
        "k if node.per_class else self._classes",
        "k if node.per_class else b.read(I64, b.at(I64, b.function.args[0], 3))",
        "closed-form.dirichlet.entropy",
    ),
    Error(
        "textbook lnΓ(α) − lnΓ(α + ½)",
        NIG,
        "tail + log_gamma_half_step(alpha)",
        "tail + sum(s * (gamma_forms.log_gamma_remainder(x) + (x.value - 0.5) * x.log() - x.value)"
        " for s, x in ((1, alpha), (-1, alpha + 0.5))) + alpha.log() - 0.5 * (1 + alpha).log()",
        "closed-form.nig.inner-nll",
    ),
    Error(
        "textbook ln S − ln a_y",
        DIRICHLET,
        "(rest / own).log1p().value",
        "total.log() - own.log()",
        "closed-form.dirichlet.*-nll",
    ),
    Error(
        "textbook S − aₖ",
        "special/scaled.py",
        "where(dominates, class_sum(where(dominates, 0.0, x)), total - x)",
        "total - x",
        "closed-form.dirichlet.*-nll-soft",
    ),
    Error(
        "a right value with a wrong gradient",
        NIG,
        "-(prior_share * Scaled(d_beta)).value",
        "-(shrinkage * Scaled(d_beta)).value",
        "closed-form.nig.inner-nll",
    ),
    Error(
        "half the series in a kernel's logarithm",
        "kernels/elementary.py",
        "(f, _format(x).log_terms)",
        "(f, _format(x).log_terms // 2)",
        "closed-form.gamma.entropy",
    ),
    Error(
        "1e-5 in expected_log_likelihood",
        "families/closed_form.py",
        '-self._loss("outer", "nll", self._observed(y))',
        '1e-5 - self._loss("outer", "nll", self._observed(y))',
        "interface.nig",
        "quick",
    ),
    Error(
        "a wrong 15th decimal in a polynomial's coefficient",
        "special/coefficients.py",
        "0.5407256909229563",
        "0.5407256909229573",
        "closed-form.polynomials",
        "quick",
    ),
    *(
        Error(
            f"a doubled fitted_slope, in {where}",
            "special/ops.py",
            "    return slope",
            "    return 2 * slope",
            claims,
            "quick",
        )
        for where, claims in (
            ("its own claim", "closed-form.polynomials"),
            ("a loss", "closed-form.gamma.inner-nll"),
        )
    ),
    *(
        Error(name, "special/scaled.py", old, new, "closed-form.exponents", "quick")
        for name, old, new in (
            ("a sum with the smaller exponent", "ops.where(first, s, t)", "ops.where(first, t, s)"),
            ("a root with the whole exponent", "else 0.5 * self.exponent", "else self.exponent"),
            ("an exponent that stops too soon", "else 87.0", "else 44.0"),
        )
    ),
    Error(
        "S for S + 1 in a class's variance",
        "families/classes/family.py",
        "(variance / (1 + total)).value",
        "(variance / total).value",
        "closed-form.dirichlet.class-variances",
    ),
]


def plant(error: Error) -> None:
    """Make this process import the library with the error in it."""

    def get_code(loader, name):
        path = Path(loader.path)
        if not path.as_posix().endswith(f"evidential_math/{error.file}"):
            return original(loader, name)
        source = path.read_text(encoding="utf-8")
        if source.count(error.old) != 1:
            sys.exit(f"{error.name}: {error.old!r} is not exactly once in {error.file}")
        return compile(source.replace(error.old, error.new), path, "exec")

    original = importlib.machinery.SourceFileLoader.get_code
    importlib.machinery.SourceFileLoader.get_code = get_code


def routes_that_catch(error: Error) -> list[str]:
    """The kinds of evidence that come out false, in the first claim that has any."""
    gc.freeze()  # or the collector would go through all that was preloaded
    gc.set_threshold(50_000)
    plant(error)
    from evidential_math.verification import claim, runner
    from evidential_math.verification.numerics import search

    search.SHRINKING_SECONDS = 0
    for selected in runner.select(error.claims):
        evidence = runner.examine(selected, claim.Settings(error.level)).evidence
        if kinds := [x.kind for x in evidence if x.holds is False and x.about != "control"]:
            return [kind.replace("high-precision", "symbolic") for kind in dict.fromkeys(kinds)]
    return []


def main() -> None:
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload(PRELOADED)
    caught = 0
    with ProcessPoolExecutor(mp_context=context, max_tasks_per_child=1) as pool:
        for error, routes in zip(ERRORS, pool.map(routes_that_catch, ERRORS), strict=True):
            caught += bool(routes)
            print(f"{error.name:42} {', '.join(routes) or 'NOT CAUGHT'}", flush=True)
    print(f"{caught} of {len(ERRORS)} planted errors were caught.")
    sys.exit(caught < len(ERRORS))


if __name__ == "__main__":
    main()
