"""Theorem 3.3: the outer loss collapses to a Dirac delta."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sympy as sp
import torch
from hypothesis import strategies as st
from torch import Tensor

import evidential_math as em

from ... import strategies
from ...claim import Amendment, Evidence, Settings, claim
from ...derivation.algebra import Expr, normalise, simplest
from ...derivation.model import Model, Values
from ...derivation.quantities import QUANTITIES
from ...families import all_problems
from ...families.beta import BETA
from ...families.dirichlet import DIRICHLET
from ...families.gamma import GAMMA
from ...families.normal_inverse_gamma import NIG, alpha, beta, gamma, mu, nu, s, y
from ...laws import tolerance
from ...numerics.contract import as_tensors, batches
from ...numerics.search import counterexample
from ...reasoning import curves, double, identity, loss, negated, numerical, positive

c, excess = sp.symbols("c e", positive=True)
PLACE = "Theorem 3.3"
MODELS: list[Model] = [DIRICHLET[2], BETA[1], NIG, GAMMA]  # the families that the paper treats
Loss = Callable[[Model, Values], Tensor]


def _library(function: Any, base: str = "nll", **options: Any) -> Loss:
    return lambda m, x: function(
        m.argument("q", x), m.argument("y", x), base=base, reduction="none", **options
    )


def _never_above(
    summary: str, lower: Loss, upper: Loss, models: list[Model], settings: Settings
) -> Evidence:
    """That one loss never exceeds another by more than rounding, over the contract's range."""
    (quantity,) = (q for q in QUANTITIES if q.name == "outer-nll")

    def test(drawn: tuple[tuple[Model, list[Values]], float]) -> None:
        (model, rows), factor = drawn
        x: Values = as_tensors(model, rows, torch.float64, "cpu") | {c: factor}
        low, high = lower(model, x), upper(model, x)
        leaves = [x[symbol] for symbol in model.symbols["q"]]
        for row, a, b, slack in zip(rows, low, high, tolerance(low, leaves), strict=True):
            if not a <= b + slack:
                raise AssertionError(f"{summary}: false at {row}, where {a:.6g} > {b:.6g}")

    inputs = st.tuples(batches(quantity, models), strategies.positive(1, 1e6))
    failure = counterexample(test, inputs, settings, settings.pick(25, 200, 2000))
    return Evidence(
        "property", failure is None, failure or f"{summary}, on all inputs that Hypothesis tried."
    )


def _scaled(model: Model, factor: Any = c, values: Values | None = None) -> Values:
    """All the evidence times a factor: every parameter but the location."""
    return {a: factor * (values or {}).get(a, a) for a in model.symbols["q"] if a.is_positive}


def _first_order(model: Model) -> Expr:
    """The first-order loss at the point that scaling the evidence concentrates on."""
    means = {x: model.expectation(x).xreplace(_scaled(model)) for x in model.symbols["theta"]}
    point = {x: sp.limit(mean, c, sp.oo) for x, mean in means.items()}
    return -model.log_likelihood(model.targets("y")[0][1]).xreplace(point)


@claim(
    "theorem-3.3.jensen",
    PLACE + ", equation 15",
    "For a convex base loss, the outer loss is never below the inner loss.",
    formula=r"\mathbb{E}\,L(y, p(\cdot \mid \theta)) \geq L(y, \mathbb{E}\,p(\cdot \mid \theta))",
)
def jensen(settings: Settings) -> Iterator[Evidence]:
    gaps = [loss(m, "outer", "squared") - loss(m, "inner", "squared") for m in MODELS]
    gaps = [gap.xreplace({alpha: 1 + excess}) for gap in gaps]
    yield positive(
        "For the squared loss, the derived outer less inner loss is positive in every family", *gaps
    )
    for base in "nll", "squared":
        summary = f"The library's inner {base} loss is at most its outer one"
        inner, outer = _library(em.inner_loss, base), _library(em.outer_loss, base)
        yield _never_above(summary, inner, outer, MODELS, settings)

    def concave(outer: bool) -> Loss:
        def function(model: Model, x: Values) -> Tensor:
            q = model.argument("q", x)
            return 1 - q.mean**2 - outer * q.variance

        return function

    summary = "The same for the concave base loss 1 − p(y)²"
    beta_model: list[Model] = [BETA[1]]
    yield _never_above(summary, concave(False), concave(True), beta_model, settings).as_control()


def _collapses(strength: float, settings: Settings) -> Evidence:
    rng, starts = settings.generator(), settings.pick(1, 5, 25)
    widest = max(
        problem.solve(em.outer_loss, strength, rng.uniform(-3, 5, problem.size)).variance.max()
        for problem in all_problems()
        for _ in range(starts)
    )
    summary = (
        f"With λ = {strength:g}, L-BFGS from {starts * len(all_problems())} random starts "
        "over all families "
        f"ends with no variance of θ above {widest:.1g}."
    )
    return numerical(widest < 1e-6, summary, variance=widest)


@claim(
    "theorem-3.3.collapse",
    PLACE,
    "Scaling all evidence up never raises the outer loss, which tends to the first-order loss as "
    "1/c, and an optimiser drives the spread of θ to zero.",
    formula=(
        r"\mathbb{E}_{c\,m}\,L(y, \theta) = L(y, \bar\theta) + \frac{A}{c} + "
        r"O(c^{-2}), \quad A \geq 0"
    ),
)
def collapse(settings: Settings) -> Iterator[Evidence]:
    rates = []
    for model in MODELS:
        gap = loss(model, "outer").xreplace(_scaled(model)) - _first_order(model)
        # ψ(x) = ln x − 1/(2x) + O(1/x²), by Stirling's series.
        leading = gap.replace(sp.polygamma, lambda _, x: sp.log(x) - 1 / (2 * x))
        rates.append(simplest(normalise(c * leading)))
    summary = (
        "By Stirling's series, the derived outer loss exceeds the first-order loss by A/c + O(1/c²)"
    )
    yield identity(summary, *(rate.diff(c) for rate in rates))
    yield positive("A is positive in every family (for counts, where y > 0)", *rates)

    outer = _library(em.outer_loss)

    def at_scale(model: Model, x: Values) -> Tensor:
        return outer(model, x | _scaled(model, x[c], x))

    yield _never_above(
        "Scaling the evidence by c ≥ 1 never raises the library's outer loss",
        at_scale,
        outer,
        MODELS,
        settings,
    )
    yield _collapses(0.0, settings)
    yield _collapses(0.01, settings).as_control()

    scales, gaps, worst = np.logspace(0, 8, 17), {}, 0.0
    for model, rate in zip(MODELS, rates, strict=True):
        point = {
            a: v
            for role, vs in model.examples[0].items()
            for a, v in zip(model.symbols[role], vs, strict=True)
        }
        rows = [point | _scaled(model, factor, point) for factor in scales]
        losses = outer(model, as_tensors(model, rows, torch.float64, "cpu")).detach().numpy()
        gaps[model.title] = losses - float(_first_order(model).subs(point))
        worst = max(worst, abs(gaps[model.title][-1] * scales[-1] / float(rate.subs(point)) - 1))
    plot = curves("scale c of the evidence", "outer loss − first-order loss", scales, "xy", **gaps)
    yield numerical(
        worst < 1e-4,
        f"At c = 1e8 the library's excess is A/c to within {worst:.1g} of itself.",
        plot,
    )


def _reaches_first_order(strength: float) -> Evidence:
    gaps = [
        em.outer_loss(problem.solve(em.outer_loss, strength), problem.labels).item()
        - problem.best_first_order
        for problem in all_problems()
    ]
    summary = (
        f"Optimised with λ = {strength:g}, the outer loss ends within {max(map(abs, gaps)):.1g} of "
        "the best first-order loss in every family."
    )
    return numerical(max(map(abs, gaps)) < 1e-8, summary)


@claim(
    "theorem-3.3.attained",
    PLACE,
    "Some parameters give the Dirac delta, and they minimise the outer loss.",
    expected="qualified",
    amendment=Amendment(
        "condition",
        "The delta is a limit: its loss is the infimum, which no member attains. For the NIG with "
        "one observation at each input, that infimum is −∞.",
    ),
)
def attained(settings: Settings) -> Iterator[Evidence]:
    firsts = [(m, m.symbols["theta"][0]) for m in MODELS]
    variances = [
        (m.expectation(x**2) - m.expectation(x) ** 2).xreplace({alpha: 1 + excess})
        for m, x in firsts
    ]
    yield negated(positive("Every member of every family has a positive variance", *variances))
    yield _reaches_first_order(0.0).for_amendment()
    yield _reaches_first_order(0.01).as_control()
    slope = beta * loss(NIG, "outer").xreplace({gamma: y}).diff(beta)
    summary = "At γ = y the NIG's outer loss is ½ ln β plus a constant, and falls to −∞ with β"
    yield identity(summary, slope - sp.Rational(1, 2)).for_amendment()


def _mean_step(model: Model) -> Expr:
    """ln p(y | Eθ) − ln E p(y | θ)."""
    means = {x: model.expectation(x) for x in model.symbols["theta"]}
    return model.log_likelihood(model.targets("y")[0][1]).xreplace(means) + loss(model, "inner")


@claim(
    "appendix-e.mean-step",
    "Appendix E, last step of the proof",
    "The likelihood at the mean of θ equals the predictive.",
    expected="refuted",
    formula=r"p(y \mid \mathbb{E}\,\theta) = \mathbb{E}\,p(y \mid \theta)",
    amendment=Amendment(
        "correction",
        "That holds for the categorical likelihood, which is linear in θ. The theorem survives "
        "without the step, because no average of losses is below the smallest of them.",
        r"\mathbb{E}\,L(\theta) \geq \min_\theta L(\theta)",
    ),
)
def mean_step(settings: Settings) -> Iterator[Evidence]:
    yield identity("The two sides agree for the Gamma", _mean_step(GAMMA))
    point = {gamma: 0, nu: 1, alpha: 2, beta: 1, y: 0}
    at_mean = NIG.log_likelihood(y).xreplace({x: NIG.expectation(x) for x in (mu, s)})
    left = float(sp.exp(at_mean.subs(point)))
    right = em.NormalInverseGamma(*double([0, 1, 2, 1])).predictive().log_prob(double(0)).exp()
    summary = f"For NIG(0, 1, 2, 1) at y = 0 they are {left:.6g} and {right:.6g}."
    yield numerical(abs(left - right) < 1e-12, summary, at_mean=left, predictive=right)
    summary = "The two sides agree for the Dirichlet, at K = 2, 3 and 4"
    yield identity(summary, *map(_mean_step, DIRICHLET.values())).for_amendment()

    rng, members = settings.generator(), settings.pick(20, 200, 2000)
    margin = min(
        problem.objective(em.outer_loss, 0.0)(double(x)).item() - best
        for problem, best in ((p, p.best_first_order) for p in all_problems())
        for x in rng.uniform(-2, 6, (members, problem.size))
    )
    summary = (
        f"Of {members} random members of each family, none has an outer loss below the best "
        f"first-order loss; the closest is {margin:.2g} above it."
    )
    yield numerical(margin > 0, summary).for_amendment()


@claim(
    "section-3.3.dirac-mismatch",
    "Section 3.3",
    "A Dirac delta cannot be the reference distribution, since the training set is finite.",
    expected="qualified",
    amendment=Amendment("condition", "It cannot wherever the labels are random."),
)
def dirac_mismatch(settings: Settings) -> Iterator[Evidence]:
    n, k = 6, sp.Symbol("k", integer=True)

    def variance(p: Expr) -> Expr:
        terms = (sp.binomial(n, k) * p**k * (1 - p) ** (n - k) * (k / n - p) ** 2).subs
        return sum(terms(k, i) for i in range(n + 1))

    summary = "The fitted Bernoulli probability varies over the data sets of size 6"
    yield positive(summary + " if p = 1", sp.expand(variance(c)).subs(c, 1))
    yield positive(summary + " if 0 < p < 1", variance(c / (1 + c))).for_amendment()
