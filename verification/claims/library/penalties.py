"""The terms of `evidential_math.regularizers` that are closed forms of their own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp
from torch import Tensor

from evidential_math import regularizers

from ...claim import Evidence, Settings, claim
from ...derivation.algebra import Expr
from ...derivation.model import Array, Model, Values
from ...derivation.quantities import Quantity, Trial
from ...families import dirichlet
from ...families import normal_inverse_gamma as nig
from ...families.dirichlet import DIRICHLET
from ...numerics import contract
from ...proof import symbolic
from .closed_forms import closed_form


def _call(term: Callable[..., Tensor], **options: Any) -> Callable[[Model, Values], list[Tensor]]:
    return lambda model, x: [term(model.argument("q", x), model.argument("y", x), **options)]


def _masked(model: Model, expr: Expr) -> Expr:
    """The expression at ã, which is a with 1 for the label's concentration, here the first."""
    return expr.subs(model.symbols["q"][0], 1)


def _masked_draws(trial: Trial) -> tuple[list[float], Array]:
    masked = [1.0, *trial.of("q")[1:]]
    return masked, trial.model.sample(masked, trial.rng, len(trial.theta))


def derive_uniform_kl(model: Model) -> Expr:
    uniform = model.log_density("other").subs(dict.fromkeys(model.symbols["other"], 1))
    return model.expectation(model.log_density()) - uniform


def derive_masked_kl(model: Model) -> Expr:
    return _masked(model, derive_uniform_kl(model))


def _log_ratios(
    trial: Trial, a: Sequence[float], theta: Array, results: list[float]
) -> list[tuple[Array, float]]:
    uniform = trial.model.logpdf([1.0] * len(a), theta)
    return [(trial.model.logpdf(a, theta) - uniform, results[0])]


def derive_lp(model: Model, p: Expr) -> Expr:
    def moment(error: Expr) -> Expr:
        if p.is_Integer:
            return model.expectation(error**p)
        return sp.exp(model.log_expectation_of_exp(p * sp.log(error)))

    return sp.Add(*[n * moment(error) for n, error in model.errors(0) if n != 0]) ** (1 / p)


def _lp(p: Expr) -> Quantity:
    def estimate(trial: Trial, results: list[float]) -> list[tuple[Array, float]]:
        errors = np.abs(np.eye(trial.theta.shape[1])[0] - trial.theta)
        return [((errors ** float(p)).sum(1), results[0] ** float(p))]

    return Quantity(
        f"lp-{float(p):g}",
        f"expected Lp loss of order {float(p):g}",
        ("y",),
        lambda model: [derive_lp(model, p)],
        _call(regularizers.lp_loss, p=float(p)),
        estimate,
        r"\left(\mathbb{E}\,\Vert e_y - \theta \Vert_p^p\right)^{1/p}",
        nonnegative=True,
        logarithmic=True,
    )


def derive_information(model: Any, diagonal: bool) -> Expr:
    """The Fisher information is the covariance of ln θ: the log-normaliser's second derivative."""
    t, a = sp.Dummy(real=True), model.symbols["q"]
    if not diagonal:
        along = model.log_normaliser().xreplace({x: x + t * (x - 1) for x in a})
        return _masked(model, along.diff(t, 2).subs(t, 0) / 2)
    variances = [
        model.log_expectation_of_exp(t * f).diff(t, 2).subs(t, 0) for f in model.statistics
    ]
    terms = zip(model.counts, a, variances, strict=True)
    return _masked(model, sp.Add(*[n * (x - 1) ** 2 * v for n, x, v in terms]) / 2)


def _information(diagonal: bool) -> Quantity:
    def estimate(trial: Trial, results: list[float]) -> list[tuple[Array, float]]:
        (masked, theta), (_, twin) = _masked_draws(trial), _masked_draws(trial)
        gaps = (np.array(masked) - 1) * np.log(theta / twin)
        return [(((gaps**2).sum(1) if diagonal else gaps.sum(1) ** 2) / 4, results[0])]

    kind = "diagonal" if diagonal else "full"
    return Quantity(
        f"{kind}-information",
        f"{kind} information penalty",
        ("y",),
        lambda model: [derive_information(model, diagonal)],
        _call(regularizers.information_penalty, diagonal=diagonal),
        estimate,
        r"\frac{1}{2} \sum_k \mathrm{Var}\,[(\tilde a_k - 1) \ln\theta_k]"
        if diagonal
        else r"\frac{1}{2} \mathrm{Var} \sum_k (\tilde a_k - 1) \ln\theta_k",
        nonnegative=True,
    )


_MASKED_KL = Quantity(
    "masked-kl",
    "masked KL divergence",
    ("y",),
    lambda model: [derive_masked_kl(model)],
    _call(regularizers.masked_kl),
    lambda trial, results: _log_ratios(trial, *_masked_draws(trial), results),
    r"\mathrm{KL}(\mathrm{Dir}(\tilde a) \,\Vert\, \mathrm{Dir}(1))",
    nonnegative=True,
)
_UNIFORM_KL = Quantity(
    "uniform-kl",
    "KL divergence from the uniform distribution",
    (),
    lambda model: [derive_uniform_kl(model)],
    lambda model, x: [regularizers.reverse_kl(model.argument("q", x))],
    lambda trial, results: _log_ratios(trial, trial.of("q"), trial.theta, results),
    r"\mathrm{KL}(\mathrm{Dir}(a) \,\Vert\, \mathrm{Dir}(1))",
    nonnegative=True,
)
for quantity in _UNIFORM_KL, _MASKED_KL, _information(True), _information(False):
    closed_form(quantity, dirichlet.ENTRY)
# Beyond K = 2 the root is that of a sum of exponentials, which the algebra cannot reduce.
_TWO_CLASS_PROOF = replace(dirichlet.ENTRY, proved=(DIRICHLET[2],))
closed_form(_lp(sp.Integer(4)), _TWO_CLASS_PROOF)
# The model of many classes has no fractional moment of 1 − θ₁.
closed_form(_lp(sp.Rational(3, 2)), replace(_TWO_CLASS_PROOF, fuzzed=(DIRICHLET[2], DIRICHLET[3])))


def squared_scale() -> Expr:
    """w²: the variance σ²(1 + 1/ν) of y given σ², at the harmonic mean of σ²."""
    return (1 + 1 / nig.nu) / nig.NIG.expectation(1 / nig.s)


def _algebraic(name: str, definition: Callable[[], Expr], call: Any, formula: str) -> None:
    """A term that is no expectation, so that there is nothing to sample."""
    quantity = Quantity(
        name, name, ("y",), lambda _: [definition()], call, lambda *_: (), formula, nonnegative=True
    )
    statement = f"The library's {name.replace('-', ' ')} is exact."

    @claim(f"method.term.{name}", "The library", statement, formula=formula)
    def check(settings: Settings) -> Iterator[Evidence]:
        yield symbolic.check(quantity, [nig.NIG], settings)
        yield contract.check(quantity, [nig.NIG], settings)


_r = nig.y - nig.gamma
_algebraic(
    "evidence-penalty",
    lambda: abs(_r) * (2 * nig.nu + 3 * nig.alpha + 5 / nig.beta),
    _call(regularizers.evidence_penalty, alpha_weight=3, inverse_beta_weight=5),
    r"|y - \gamma| (2\nu + 3\alpha + 5/\beta)",
)
_algebraic(
    "standardized-evidence-penalty",
    lambda: _r**2 / squared_scale() * (2 * nig.nu + nig.alpha),
    _call(regularizers.standardized_evidence_penalty, power=2),
    r"(y - \gamma)^2 (2\nu + \alpha) / w^2",
)
