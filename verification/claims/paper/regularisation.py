"""Theorem 3.4 and Appendix F: the regulariser's weight, not the data, sets the uncertainty."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sympy as sp
from scipy import optimize, stats
from torch import Tensor
from torch.distributions import kl_divergence

import evidential_math as em

from ...claim import Amendment, Evidence, Settings, claim
from ...derivation.integrals import coefficients
from ...derivation.quantities import strength
from ...families import all_problems, gamma
from ...families.base.entry import Problem
from ...families.beta import BETA, a0, a1, coin
from ...families.dirichlet import DIRICHLET
from ...families.gamma import GAMMA
from ...families.normal_inverse_gamma import NIG
from ...reasoning import (
    curves,
    double,
    entropy,
    identity,
    loss,
    negated,
    numerical,
    parameters,
    positive,
    show,
    with_gradient,
)

COIN, P = coin(7, 3), 0.7
SIZES = (10, 100, 1000, 10000)


@functools.cache
def _fitted(loss: Any, weight: float, n: int = 10) -> em.Family:
    return COIN.repeated(n // 10).solve(loss, weight)


def _reference_deviations() -> list[float]:
    return [stats.binom(n, P).std() / n for n in SIZES]


def _deviations(weight: Callable[[int], float]) -> list[float]:
    return [_fitted(em.outer_loss, weight(n), n).stddev.item() for n in SIZES]


def _is_constant(name: str, deviations: list[float]) -> Evidence:
    listed = ", ".join(f"{d:.4g}" for d in deviations)
    summary = f"{name} has the standard deviations {listed} at N = 10, 100, 1000 and 10000."
    return numerical(max(deviations) / min(deviations) < 1.001, summary)


def _shrinks(name: str, deviations: list[float]) -> Evidence:
    exponent = np.log10(deviations[-1] / deviations[-2])
    summary = f"The standard deviation of {name} goes as N to the power {exponent:z.3f}."
    return numerical(all(np.diff(deviations) < 0) and abs(exponent + 0.5) < 0.01, summary)


def _width(q: em.Family) -> float:
    return float(np.diff(stats.beta(*parameters(q).tolist()).interval(0.95))[0])


@claim(
    "theorem-3.4.mismatch",
    "Theorem 3.4",
    "There are λ for which the second-order distribution differs from the reference. For N "
    "Bernoulli labels every fixed λ does: the reference is Binomial(N, p)/N, whose spread falls "
    "as 1/√N, and the minimiser's does not.",
    formula=r"\mathrm{Var}_{\mathrm{ref}} = \frac{p(1-p)}{N}, \quad m^* = 1 + p/\lambda",
)
def mismatch(settings: Settings) -> Iterator[Evidence]:
    (p, theta), n = sp.symbols("p theta", positive=True), 8
    # The log-likelihood is concave; its slope times θ(1 − θ) has its root at the maximum.
    slope = [sp.cancel(theta * (1 - theta) * sp.log(x).diff(theta)) for x in (1 - theta, theta)]
    fit = functools.cache(lambda score: sp.solve(score.subs(theta, sp.Symbol("x")))[0])
    reference = Counter[Any]()
    for labels in itertools.product((0, 1), repeat=n):
        reference[fit(sum(slope[y] for y in labels))] += p ** sum(labels) * (1 - p) ** (
            n - sum(labels)
        )
    binomial = {
        sp.Rational(k, n): sp.binomial(n, k) * p**k * (1 - p) ** (n - k) for k in range(n + 1)
    }
    variance = sum(mass * (x - p) ** 2 for x, mass in reference.items())
    summary = (
        "Fitting all 256 data sets of size 8 gives Binomial(8, p)/8, with the variance p(1 − p)/8"
    )
    yield identity(
        summary, *(reference[x] - mass for x, mass in binomial.items()), variance - p * (1 - p) / n
    )

    fixed = {f"λ = {w:g}": _deviations(lambda _, w=w: w) for w in (0.1, 0.01, 0.001)}  # type: ignore[misc]
    for name, deviations in fixed.items():
        yield _is_constant(f"The outer minimiser for p = {P} and {name}", deviations)
    yield _is_constant("The minimiser for λ = 1/N", _deviations(lambda n: 1 / n)).as_control()
    plot = curves(
        "N", "standard deviation of θ", SIZES, "xy", reference=_reference_deviations(), **fixed
    )
    found = _shrinks("the reference", _reference_deviations())
    yield numerical(found.holds, found.summary, plot)


@claim(
    "section-3.1.desiderata",
    "Section 3.1",
    "Epistemic uncertainty should fall with N and vanish in the limit. The reference and the "
    "conjugate posterior do so, and the regularised minimisers do not.",
)
def desiderata(settings: Settings) -> Iterator[Evidence]:
    yield _shrinks("the reference", _reference_deviations())
    for problem in all_problems():
        prior = problem.member(double([1.0] * problem.size))
        posteriors = (prior.posterior(problem.repeated(n).labels) for n in SIZES)
        yield _shrinks(
            f"the {type(prior).__name__} posterior", [q.stddev.max().item() for q in posteriors]
        )
    for function in em.outer_loss, em.inner_loss:
        deviations = [_fitted(function, 0.01, n).stddev.item() for n in SIZES]
        yield _is_constant(f"The minimiser of `{function.__name__}` for λ = 0.01", deviations)
    yield _shrinks("the outer minimiser", _deviations(lambda _: 0.01)).as_control()


def _penalty(q: em.Family) -> Tensor:
    """R, equation 7, with the uniform distribution as the prior."""
    return kl_divergence(q, em.Beta(*double([1, 1])))


def _constrained(problem: Problem, loss: Any, budget: float, start: Any = (0.1, 0.0)) -> em.Family:
    """The minimiser of the loss subject to R ≤ budget, by SLSQP."""
    penalty = with_gradient(lambda x: _penalty(problem.member(x)))
    limit = {
        "type": "ineq",
        "fun": lambda x: budget - penalty(x)[0],
        "jac": lambda x: -penalty(x)[1],
    }
    function = with_gradient(problem.objective(loss, 0.0))
    options: Any = {"jac": True, "bounds": [(-20, 20)] * 2, "constraints": limit, "tol": 1e-15}
    return problem.member(double(optimize.minimize(function, start, method="SLSQP", **options).x))


def _same_solution(loss: Any, weight: float, factor: float = 1.0) -> Evidence:
    penalised = _fitted(loss, weight)
    budget = factor * _penalty(penalised).item()
    constrained = _constrained(COIN, loss, budget)
    summary = (
        f"`{loss.__name__}` at p = {P}: the penalty λ = {weight:g} gives "
        f"{show(penalised)}, and the "
        f"constraint R ≤ {budget:.5g} gives {show(constrained)}."
    )
    return numerical(
        (parameters(constrained) / parameters(penalised) - 1).abs().max() < 1e-4, summary
    )


def _penalty_never_rises() -> Evidence:
    weights = (0.001, 0.01, 0.1, 1.0)
    penalties = {
        f.__name__: [_penalty(_fitted(f, w)).item() for w in weights]
        for f in (em.inner_loss, em.outer_loss)
    }
    plot = curves("λ", "R at the minimiser", weights, "xy", **penalties)
    summary = "From λ = 0.001 to 1, R at the minimiser never rises, for either loss."
    return numerical(all((np.diff(r) <= 0).all() for r in penalties.values()), summary, plot)


@claim(
    "appendix-f.equivalence",
    "Appendix F",
    "A minimiser of the penalised problem solves the constrained one at t = R(minimiser), and R "
    "at the minimiser never rises with λ.",
    formula=r"\arg\min\,(\mathcal{R} + \lambda R) = \arg\min_{R \leq t}\,\mathcal{R}",
)
def equivalence(settings: Settings) -> Iterator[Evidence]:
    for function, weight in itertools.product((em.inner_loss, em.outer_loss), (0.01, 0.1)):
        yield _same_solution(function, weight)
    yield _same_solution(em.outer_loss, 0.1, factor=0.9).as_control()
    yield _penalty_never_rises()


@claim(
    "appendix-f.bijection",
    "Appendix F",
    "The budget t is a bijection of λ.",
    expected="refuted",
    amendment=Amendment("correction", "t is a non-increasing function of λ, and may be constant."),
)
def bijection(settings: Settings) -> Iterator[Evidence]:
    fair = (loss(BETA[0], "inner") + loss(BETA[1], "inner")) / 2 - strength * entropy(BETA[1])
    slopes = [fair.diff(a).subs({a1: 1, a0: 1}) for a in (a1, a0)]
    summary = "For the inner Beta loss at p = ½, the uniform distribution is stationary at every λ"
    yield negated(identity(summary, *slopes))
    members = [coin(5, 5).solve(em.inner_loss, weight) for weight in (0.01, 0.1, 1.0)]
    budgets = [_penalty(q).item() for q in members]
    summary = (
        f"For λ = 0.01, 0.1 and 1 its minimisers are {', '.join(map(show, members))}, with R at "
        f"most {max(budgets):.1g}."
    )
    yield numerical(np.ptp(budgets) > 1e-10, summary)
    yield _penalty_never_rises().for_amendment()


@claim(
    "appendix-f.uniqueness",
    "Appendix F, end of the proof",
    "Any solution of the constrained problem is the same as the penalised solution that set t.",
    expected="qualified",
    amendment=Amendment(
        "condition",
        "It is where the penalised problem has only one solution. The proof shows that it is one "
        "of them; for the inner loss at λ = 0 there are many.",
    ),
)
def uniqueness(settings: Settings) -> Iterator[Evidence]:
    first, second = em.Beta(*double([70, 30])), em.Beta(*double([7, 3]))
    gaps = [em.inner_loss(q, COIN.labels) - stats.entropy([P, 1 - P]) for q in (first, second)]
    summary = (
        f"At p = {P} and λ = 0, both (70, 30) and (7, 3) attain the smallest inner loss, and the "
        f"second is within the first's budget: R = {_penalty(second):.4g} against "
        f"{_penalty(first):.4g}."
    )
    yield numerical(
        not (max(map(abs, gaps)) < 1e-14 and _penalty(second) < _penalty(first)), summary
    )
    yield _same_solution(em.inner_loss, 0.1).for_amendment()


@claim(
    "appendix-f.budget",
    "Section 3.4 and Appendix F",
    "The constraint R ≤ t is a budget of epistemic uncertainty that cannot be exceeded.",
    expected="qualified",
    amendment=Amendment(
        "condition",
        "It is so at the solution, where the constraint is met with equality. The constraint "
        "itself is a floor on the entropy, and the loss is what presses the entropy down to it.",
        r"R \leq t \;\Leftrightarrow\; H \geq -t - \ln\Gamma(K)",
    ),
)
def budget(settings: Settings) -> Iterator[Evidence]:
    solution, uniform = _fitted(em.outer_loss, 0.01), em.Beta(*double([1, 1]))
    limit = _penalty(solution).item()
    summary = (
        f"The minimiser at λ = 0.01 has t = {limit:.5g} and the entropy "
        f"{solution.entropy():.5g}. The "
        f"uniform distribution satisfies R ≤ t with the larger entropy {uniform.entropy():z.1f}."
    )
    yield numerical(_penalty(uniform) > limit or uniform.entropy() <= solution.entropy(), summary)
    yield _uniform_identity(offset=True).for_amendment()
    reached = _penalty(_constrained(COIN, em.outer_loss, limit)).item()
    summary = f"The constrained solution has R = {reached:.5g}."
    yield numerical(abs(reached - limit) < 1e-8, summary).for_amendment()


def _uniform_identity(offset: bool) -> Evidence:
    differences = []
    for classes, model in DIRICHLET.items():
        uniform = model.log_density("other").subs(dict.fromkeys(model.symbols["other"], 1))
        kl = model.expectation(model.log_density() - uniform)
        differences.append(kl + entropy(model) + int(offset) * sp.loggamma(classes))
    summary = (
        f"For K = 2, 3 and 4, the derived KL to the uniform Dirichlet is −H{' − lnΓ(K)' * offset}"
    )
    return identity(summary, *differences)


@claim(
    "section-3.4.uniform",
    "Section 3.4",
    "The KL divergence to the uniform member of the family is the negative entropy.",
    expected="qualified",
    formula=r"\mathrm{KL}(q \,\Vert\, \mathrm{uniform}) = -H(q)",
    amendment=Amendment(
        "condition",
        "It is for the Dirichlet, up to a constant that moves no minimiser. The NIG and the Gamma "
        "family have no uniform member.",
        r"\mathrm{KL}(q \,\Vert\, \mathrm{uniform}) = -H(q) - \ln\Gamma(K)",
    ),
)
def uniform(settings: Settings) -> Iterator[Evidence]:
    yield _uniform_identity(offset=False)
    kernels = [(m.log_kernel(m.symbols["q"]), m) for m in (GAMMA, NIG)]
    last = [-coefficients(f, [*m.statistics], [*m.symbols["theta"]])[-1] for f, m in kernels]
    summary = (
        "No Gamma density is flat, nor any NIG's: θ and μ²/σ² always have negative coefficients"
    )
    yield negated(positive(summary, *last))
    yield _uniform_identity(offset=True).for_amendment()


@claim(
    "section-3.4.small-lambda",
    "Section 3.4",
    "A small enough λ leaves less uncertainty than the reference has.",
    expected="qualified",
    amendment=Amendment(
        "condition",
        "It does for the outer loss. Under the inner loss, any λ > 0 picks the widest member of "
        "the flat valley.",
    ),
)
def small_lambda(settings: Settings) -> Iterator[Evidence]:
    reference = float(np.diff(stats.binom(100, P).interval(0.95))[0]) / 100
    weights = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
    widths = {
        f.__name__: [_width(_fitted(f, w)) for w in weights] for f in (em.inner_loss, em.outer_loss)
    }
    plot = curves(
        "λ", "95% width of θ", weights, "x", reference=[reference] * len(weights), **widths
    )
    summary = (
        f"At p = {P} and λ = 1e-5 the minimiser of `{{}}` has a 95% width of "
        f"{{:.2g}}; the reference "
        f"at N = 100 has {reference:.2g}."
    )
    inner, outer = widths["inner_loss"][0], widths["outer_loss"][0]
    yield numerical(inner < reference, summary.format("inner_loss", inner), plot, width=inner)
    yield numerical(outer < reference, summary.format("outer_loss", outer)).for_amendment()


@claim(
    "section-3.4.no-conflict",
    "Section 3.4",
    "For the Dirichlet and the NIG, the inner loss and the regulariser do not conflict: the "
    "regulariser only chooses among the minimisers of the loss.",
    expected="qualified",
    amendment=Amendment(
        "condition", "That is so only as λ tends to 0; any λ > 0 biases the prediction."
    ),
)
def no_conflict(settings: Settings) -> Iterator[Evidence]:
    q = _fitted(em.inner_loss, 0.1)
    summary = (
        f"At p = {P} and λ = 0.1 the inner Beta minimiser is {show(q)}, with the mean {q.mean:.5f}."
    )
    yield numerical(abs(q.mean - P) < 1e-6, summary, mean=q.mean)
    rates = [(P - _fitted(em.inner_loss, w).mean.item()) / w for w in (1e-2, 1e-3, 1e-4)]
    summary = (
        "For λ = 1e-2, 1e-3 and 1e-4 the bias of the mean is "
        f"{', '.join(f'{r:.3f}' for r in rates)} times λ."
    )
    yield numerical(max(rates) / min(rates) < 1.05, summary).for_amendment()


@claim(
    "section-3.4.gamma-conflict",
    "Section 3.4",
    "For the Gamma family, the regulariser always conflicts with the inner loss.",
)
def gamma_conflict(settings: Settings) -> Iterator[Evidence]:
    summary = "The entropy always falls with β, so no stationary point of the loss survives a λ > 0"
    yield positive(summary, -entropy(GAMMA).diff(GAMMA.symbols["q"][1]))
    problem = gamma.PROBLEM
    free, bound = (
        em.inner_loss(problem.solve(em.inner_loss, w), problem.labels) for w in (0.0, 0.01)
    )
    summary = f"With λ = 0.01 the loss at the local minimiser rises from {free:.7g} to {bound:.7g}."
    yield numerical(bound > free + 1e-8, summary)


@claim(
    "section-3.4.no-dirac",
    "Section 3.4",
    "With the regulariser, the Dirac delta no longer minimises the outer loss.",
)
def no_dirac(settings: Settings) -> Iterator[Evidence]:
    def rises(weight: float) -> Evidence:
        gaps = []
        for problem in all_problems():
            nearly_dirac, best = (problem.solve(em.outer_loss, w) for w in (0.0, 0.01))
            one, two = (
                em.outer_loss(q, problem.labels, entropy_weight=weight)
                for q in (nearly_dirac, best)
            )
            gaps.append((one - two).item())
        summary = (
            f"At λ = {weight:g}, the collapsed solution's objective less that of a wide one is at "
            f"least {min(gaps):.3g} in every family."
        )
        return numerical(min(gaps) > 0, summary)

    yield rises(0.01)
    yield rises(0.0).as_control()
