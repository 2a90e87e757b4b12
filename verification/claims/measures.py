"""The uncertainty measures that have a closed form, and Monte Carlo estimates of all."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy as sp
from torch import Tensor

import evidential_math as em

from ..algebra import Expr, simplest
from ..models import FAMILIES, NIW_MODELS
from ..models.base import Array, Model, Values
from ..models.normal_inverse_wishart import NormalInverseWishartModel
from ..models.observations import Classes, observations
from ..quantities import Quantity, Trial, alpha_above, derive_loss
from ..routes import closed_form

RELATIVE = 1000.0  # eps, for the measures that vanish as evidence grows


def _call(measure: Callable[[Any], Tensor]) -> Callable[[Model, Values], Sequence[Tensor]]:
    return lambda model, values: [measure(model.argument("q", values))]


def _has_variance(model: Model) -> Expr:
    if isinstance(model, NormalInverseWishartModel):
        return model.df_above(1)
    return alpha_above(1)(model)


def _has_closed_entropy(model: Model) -> bool:
    return model.name != "gamma"


# Derivations


@functools.cache
def _total_entropy(model: Model) -> Expr:
    return observations(model).total_entropy()


@functools.cache
def _aleatoric_entropy(model: Model) -> Expr:
    return -model.expectation(observations(model).average(model.log_likelihood))


def _pairwise_kl(model: Model) -> Expr:
    """The mean over θ′ of −ln p(y | θ′) is the outer loss."""

    def log_ratio(y: Any) -> Expr:
        return model.log_likelihood(y) + derive_loss(model, "outer", "nll", y)

    return simplest(sp.expand_log(model.expectation(observations(model).average(log_ratio))))


@functools.cache
def _variances(model: Model) -> list[Expr]:
    """Var y, E Var(y | θ) and Var E(y | θ), for one entry after the other."""
    mean = model.expectation
    results: list[Expr] = []
    for terms in observations(model).moments():
        # E fg for one observation, for two under one θ, and for two independent ones.
        same = sp.Add(*[t.repeats * mean(t.product) for t in terms])
        siblings = sp.Add(*[t.repeats * mean(t.first * t.second) for t in terms])
        strangers = sp.Add(*[t.repeats * mean(t.first) * mean(t.second) for t in terms])
        results += map(simplest, (same - strangers, same - siblings, siblings - strangers))
    return results


def _pseudo_counts(model: Model) -> Expr:
    """The n for which E(y | θ) is as uncertain as the mean of n observations is given θ."""
    _, aleatoric, epistemic = _variances(model)[:3]
    return simplest(aleatoric / epistemic)


def _class_count(model: Model) -> Expr:
    return sp.Add(*Classes(model).counts)


# Monte Carlo


def _entropy_draws(trial: Trial) -> dict[str, Array]:
    kind, y = observations(trial.model), trial.model.observe(trial.theta, trial.rng)
    total, aleatoric = -kind.log_predictive(y, trial), -kind.loglik(y, trial.theta)
    return {"total": total, "aleatoric": aleatoric, "information": total - aleatoric}


def entropy_estimate(part: str) -> Callable[[Trial, list[float]], list[tuple[Array, float]]]:
    return lambda trial, results: [(_entropy_draws(trial)[part], results[0])]


def _pairwise_estimate(trial: Trial, results: list[float]) -> list[tuple[Array, float]]:
    kind, y = observations(trial.model), trial.model.observe(trial.theta, trial.rng)
    return [(kind.loglik(y, trial.theta) - kind.loglik(y, trial.twin), results[0])]


def _variance_draws(trial: Trial) -> Iterator[Array]:
    """Two observations differ by all of the variance, but by its aleatoric part under one θ."""
    thetas = trial.theta, trial.theta, trial.twin
    y, sibling, stranger = (trial.model.observe(theta, trial.rng) for theta in thetas)
    products = observations(trial.model).products
    for total, aleatoric in zip(products(y, stranger), products(y, sibling), strict=True):
        yield from (total, aleatoric, total - aleatoric)


def _counts_estimate(trial: Trial, counts: float) -> list[tuple[Array, float]]:
    _, aleatoric, epistemic, *_ = _variance_draws(trial)
    return [(aleatoric - counts * epistemic, 0.0)]


def _call_variances(model: Model, values: Values) -> list[Tensor]:
    parts = em.measures.variance_decomposition(model.argument("q", values))
    return [
        x for entry in zip(*map(observations(model).entries, parts), strict=True) for x in entry
    ]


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
        applies=lambda model: isinstance(observations(model), Classes),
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
        exists=_has_variance,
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
        exists=_has_variance,
        floorless=lambda model: ("value",),
    ),
]

for measure in MEASURES:
    for models in *FAMILIES.values(), NIW_MODELS:
        if measure.applies(models.sampled):
            closed_form(measure, models, light=True)
