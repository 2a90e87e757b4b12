"""The uncertainty measures that have a closed form, and Monte Carlo estimates of all."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy as sp
from torch import Tensor

import evidential_math as em

from ...derivation.algebra import Expr, simplest
from ...derivation.model import Array, Model, Values
from ...derivation.quantities import Quantity, Trial, derive_loss
from ...families import all_families
from ...families.base.observations import ClassModel, CountModel
from .closed_forms import closed_form

RELATIVE = 1000.0  # eps, for the measures that vanish as evidence grows


def _call(measure: Callable[[Any], Tensor]) -> Callable[[Model, Values], Sequence[Tensor]]:
    return lambda model, values: [measure(model.argument("q", values))]


def _has_closed_entropy(model: Model) -> bool:
    return not isinstance(model, CountModel)


# Derivations


@functools.cache
def _total_entropy(model: Model) -> Expr:
    return model.total_entropy()


@functools.cache
def _aleatoric_entropy(model: Model) -> Expr:
    return -model.expectation(model.average(model.log_likelihood))


def _pairwise_kl(model: Model) -> Expr:
    """E[ln p(y | θ) − ln p(y | θ′)], whose second term, averaged over θ′, is the outer loss."""

    def log_ratio(y: Any) -> Expr:
        return model.log_likelihood(y) + derive_loss(model, "outer", "nll", y)

    return simplest(sp.expand_log(model.expectation(model.average(log_ratio))))


@functools.cache
def _variances(model: Model) -> list[Expr]:
    """Var y, E Var(y | θ) and Var E(y | θ), for one entry after the other."""
    mean = model.expectation
    results: list[Expr] = []
    for terms in model.moments():
        # E fg for one observation, for two under one θ, and for two independent ones.
        same = sp.Add(*[t.repeats * mean(t.product) for t in terms])
        siblings = sp.Add(*[t.repeats * mean(t.first * t.second) for t in terms])
        strangers = sp.Add(*[t.repeats * mean(t.first) * mean(t.second) for t in terms])
        results += map(simplest, (same - strangers, same - siblings, siblings - strangers))
    return results


def _class_variances(model: Any) -> list[Expr]:
    """The same three for each class's indicator, whose mean and square given θ are both p(k)."""
    results: list[Expr] = []
    for k in range(len(model.counts)):
        p = sp.exp(model.log_likelihood(k))
        mean, square = model.expectation(p), model.expectation(p**2)
        results += map(simplest, (mean - mean**2, mean - square, square - mean**2))
    return results


def _pseudo_counts(model: Model) -> Expr:
    """The n for which Var E(y | θ) equals E Var(y | θ)/n, the variance of a mean of n draws."""
    _, aleatoric, epistemic = _variances(model)[:3]
    return simplest(aleatoric / epistemic)


def _class_count(model: Any) -> Expr:
    return sp.Add(*model.counts)


# Monte Carlo


def _entropy_draws(trial: Trial) -> dict[str, Array]:
    model, y = trial.model, trial.model.observe(trial.theta, trial.rng)
    total, aleatoric = -model.log_predictive(trial.of("q"), y), -model.loglik(y, trial.theta)
    return {"total": total, "aleatoric": aleatoric, "information": total - aleatoric}


def entropy_estimate(part: str) -> Callable[[Trial, list[float]], list[tuple[Array, float]]]:
    return lambda trial, results: [(_entropy_draws(trial)[part], results[0])]


def _pairwise_estimate(trial: Trial, results: list[float]) -> list[tuple[Array, float]]:
    model, y = trial.model, trial.model.observe(trial.theta, trial.rng)
    return [(model.loglik(y, trial.theta) - model.loglik(y, trial.twin), results[0])]


def _variance_draws(trial: Trial) -> Iterator[Array]:
    """Draws for the three parts. E(y − y′)²/2 is the total, or the aleatoric if they share θ."""
    thetas = trial.theta, trial.theta, trial.twin
    y, sibling, stranger = (trial.model.observe(theta, trial.rng) for theta in thetas)
    products = trial.model.variance_draws
    for total, aleatoric in zip(products(y, stranger), products(y, sibling), strict=True):
        yield from (total, aleatoric, total - aleatoric)


def _class_variance_draws(trial: Trial) -> Iterator[Array]:
    thetas = trial.theta, trial.theta, trial.twin
    y, sibling, stranger = (trial.model.observe(theta, trial.rng) for theta in thetas)
    for k in range(int(_class_count(trial.model))):
        total, aleatoric = (((y == k) != (other == k)) / 2 for other in (stranger, sibling))
        yield from (total, aleatoric, total - aleatoric)


def _call_class_variances(model: Model, values: Values) -> list[Tensor]:
    parts = em.measures.variance_decomposition(model.argument("q", values), per_class=True)
    # A Beta's θ is one number, and its classes are 0 and 1.
    classes = (model.components(x, values) if model.sizes else x.unbind(-1) for x in parts)
    return [x for entry in zip(*classes, strict=True) for x in entry]


def _counts_estimate(trial: Trial, counts: float) -> list[tuple[Array, float]]:
    _, aleatoric, epistemic, *_ = _variance_draws(trial)
    return [(aleatoric - counts * epistemic, 0.0)]


def _call_variances(model: Model, values: Values) -> list[Tensor]:
    parts = em.measures.variance_decomposition(model.argument("q", values))
    return [x for entry in zip(*map(model.variance_entries, parts), strict=True) for x in entry]


MEASURES = [
    Quantity(
        "pseudo-counts",
        "number of pseudo-counts",
        (),
        lambda model: [_pseudo_counts(model)],
        _call(em.measures.pseudo_counts),
        lambda trial, results: _counts_estimate(trial, results[0]),
        r"\mathbb{E}\,\mathrm{Var}(y \mid \theta) \,/\, \mathrm{Var}\,\mathbb{E}(y \mid \theta)",
        nonnegative=True,
    ),
    Quantity(
        "vacuity",
        "vacuity",
        (),
        lambda model: [_class_count(model) / _pseudo_counts(model)],
        _call(em.measures.vacuity),
        lambda trial, results: _counts_estimate(trial, int(_class_count(trial.model)) / results[0]),
        r"K / S",
        nonnegative=True,
        relative=RELATIVE,
        applies=lambda model: isinstance(model, ClassModel),
    ),
    Quantity(
        "total-entropy",
        "total entropy",
        (),
        lambda model: [_total_entropy(model)],
        _call(em.measures.total_entropy),
        entropy_estimate("total"),
        r"H(y) = -\mathbb{E} \ln p(y)",
        applies=_has_closed_entropy,
    ),
    Quantity(
        "aleatoric-entropy",
        "aleatoric entropy",
        (),
        lambda model: [_aleatoric_entropy(model)],
        _call(em.measures.aleatoric_entropy),
        entropy_estimate("aleatoric"),
        r"H(y \mid \theta) = -\mathbb{E} \ln p(y \mid \theta)",
        applies=_has_closed_entropy,
    ),
    Quantity(
        "mutual-information",
        "mutual information",
        (),
        lambda model: [_total_entropy(model) - _aleatoric_entropy(model)],
        _call(em.measures.mutual_information),
        entropy_estimate("information"),
        r"I(y; \theta) = H(y) - H(y \mid \theta)",
        nonnegative=True,
        relative=RELATIVE,
        applies=_has_closed_entropy,
    ),
    Quantity(
        "expected-pairwise-kl",
        "expected pairwise KL divergence",
        (),
        lambda model: [_pairwise_kl(model)],
        _call(em.measures.expected_pairwise_kl),
        _pairwise_estimate,
        r"\mathbb{E}\,[\ln p(y \mid \theta) - \ln p(y \mid \theta')]",
        moments=1,
        nonnegative=True,
        relative=RELATIVE,
    ),
    Quantity(
        "variance-decomposition",
        "decomposition of the variance",
        (),
        _variances,
        _call_variances,
        lambda trial, results: zip(_variance_draws(trial), results, strict=True),
        r"\mathrm{Var}\,y = \mathbb{E}\,\mathrm{Var}(y \mid \theta)"
        r" + \mathrm{Var}\,\mathbb{E}(y \mid \theta)",
        moments=1,
        floorless=lambda model: ("value",),
    ),
    Quantity(
        "class-variances",
        "decomposition of the variance of each class",
        (),
        _class_variances,
        _call_class_variances,
        lambda trial, results: zip(_class_variance_draws(trial), results, strict=True),
        r"p_k(1 - p_k) = \mathbb{E}\,\theta_k(1 - \theta_k) + \mathrm{Var}\,\theta_k",
        floorless=lambda model: ("value",),
        nonnegative=True,
        applies=lambda model: isinstance(model, ClassModel),
    ),
]

for measure in MEASURES:
    for entry in all_families().values():
        if measure.applies(entry.sampled):
            closed_form(measure, entry, light=True)
