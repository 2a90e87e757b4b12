"""Beta(a₁, a₀) over the probability of class 1."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp
import torch
from hypothesis import strategies as st
from mpmath import mp
from scipy import stats
from torch import Tensor

import evidential_math as em

from .. import laws, strategies
from ..derivation.algebra import Expr, normalise
from ..derivation.integrals import over_unit_interval
from ..derivation.model import Array, Draw, Model, Role, Values
from ..numerics import exact_tails
from ..reasoning import loss
from .base.entry import Entry, Fit, HeadCase, ScalarLaw, SingleInput
from .base.observations import ClassModel

a1, a0, b1, b0, theta, y = sp.symbols("a_1 a_0 b_1 b_0 theta y", positive=True)
_INSIDE = strategies.positive(1e-20, 0.5) | strategies.positive(1e-7, 0.5).map(lambda x: 1 - x)


class BetaModel(ClassModel):
    """A hard target is ``label``, and the observations are 1, 0 and 1."""

    name, title, family = "beta", "Beta", em.Beta
    symbols = {
        "q": (a1, a0),
        "other": (b1, b0),
        "theta": (theta,),
        "y": (),
        "soft": (y,),
        "data": (),
    }
    counts = (1, 1)
    statistics = (sp.log(theta), normalise(sp.log(1 - theta)))
    examples = (
        {"q": (7, 3), "other": (3, 2), "soft": (0.8,)},
        {"q": (0.6, 2.5), "other": (0.4, 1), "soft": (0.3,)},
    )

    def __init__(self, label: int) -> None:
        self._label = label

    def log_kernel(self, parameters: Sequence[Expr]) -> Expr:
        return (parameters[0] - 1) * sp.log(theta) + (parameters[1] - 1) * sp.log(1 - theta)

    def log_likelihood(self, y: int) -> Expr:
        return sp.log(theta if y else 1 - theta)

    def log_integral(self, parameters: Sequence[Expr], tilt: Expr) -> Expr:
        return over_unit_interval(self.log_kernel(parameters) + tilt, theta)

    def errors(self, y: int) -> list[tuple[Expr, Expr]]:
        return [(1, y - theta), (1, (1 - y) - (1 - theta))]

    def targets(self, role: Role) -> list[tuple[Expr, Any]]:
        if role == "soft":
            return [(y, 1), (1 - y, 0)]
        return [(sp.S.One, k) for k in ((self._label,) if role == "y" else (1, 0, 1))]

    def bounds(self, role: Role) -> list[Expr]:
        return {"theta": [theta < 1], "soft": [y <= 1]}.get(role, [])

    def for_each_label(self) -> Sequence[Model]:
        return list(BETA.values())

    def draw(self, draw: Draw, role: Role, values: Values) -> Sequence[float]:
        if role in ("y", "data"):
            return ()
        if role == "q":
            return draw(strategies.positive()), draw(strategies.positive())
        near = functools.partial(strategies.draw_near, draw)
        if role == "other":
            first = near(values[a1], or_else=strategies.positive())
            return first, near(first * values[a0] / values[a1], or_else=strategies.positive())
        likely = strategies.near(values[a1] / (values[a1] + values[a0]), 1e-20, 1 - 1e-7)
        ends = st.sampled_from([0.0, 1.0]) if role == "soft" else st.nothing()
        return [draw(_INSIDE | likely | ends)]

    def witnesses(self, role: Role, rng: np.random.Generator, n: int) -> Sequence[Array]:
        return [rng.random(n)] if role in ("theta", "soft") else super().witnesses(role, rng, n)

    def argument(self, role: Role, values: Values) -> Any:
        if role in ("y", "data"):
            labels = [
                torch.full_like(values[a1], k, dtype=torch.long) for _, k in self.targets(role)
            ]
            return labels[0] if role == "y" else torch.stack(labels)
        return super().argument(role, values)

    def sample(self, parameters: Sequence[float], rng: np.random.Generator, n: int) -> Array:
        return rng.beta(parameters[0], parameters[1], (n, 1))

    def observe(self, theta: Array, rng: np.random.Generator) -> Array:
        return rng.binomial(1, theta[:, 0])

    def logpdf(self, parameters: Sequence[float], theta: Array) -> Array:
        return stats.beta.logpdf(theta[:, 0], *parameters)

    def loglik(self, y: Any, theta: Array) -> Array:
        return stats.bernoulli.logpmf(y, theta[:, 0])

    def log_predictive(self, parameters: Sequence[float], y: Array) -> Array:
        return stats.betabinom.logpmf(y, 1, *parameters)


BETA = {label: BetaModel(label) for label in (0, 1)}


def _swap(q: em.Beta, y: Tensor, k: int) -> tuple[em.Family, Tensor, float]:
    return em.Beta(q.concentration0, q.concentration1), 1 - y, 0.0


def _as_dirichlet(q: em.Beta, y: Tensor, k: int) -> tuple[em.Family, Tensor, float]:
    return em.Dirichlet(torch.stack([q.concentration1, q.concentration0], -1)), 1 - y.long(), 0.0


def _bernoulli_tails(one: Any, zero: Any, x: Any) -> exact_tails.Tails:
    if 0 <= x < 1:
        return zero / (zero + one), one / (zero + one)
    return (mp.zero, mp.one) if x < 0 else (mp.one, mp.zero)


def coin(heads: int, tails: int) -> SingleInput:
    labels = torch.tensor([1] * heads + [0] * tails)
    return SingleInput(
        lambda x: em.Beta(*x.exp()), 2, labels, lambda ys: stats.entropy(np.bincount(ys))
    )


ENTRY = Entry(
    proved=(BETA[1], BETA[0]),
    sampled=BETA[1],
    fuzzed=(BETA[1], BETA[0]),
    laws=laws.Subject(
        em.Beta, symmetries={"swapping": _swap, "writing as a Dirichlet": _as_dirichlet}
    ),
    heads={"beta": [HeadCase(em.nn.BetaHead, BETA[k], "bb", label=k) for k in (1, 0)]},
    problem=coin(7, 3),
    marginals=[
        ScalarLaw(
            BETA[1],
            "probs",
            theta,
            BETA[1].log_density,
            lambda a, b, x: exact_tails.beta(a, b, x, 1 - x),
        )
    ],
    predictive=ScalarLaw(
        BETA[1],
        None,
        sp.Symbol("y"),
        lambda: -loss(BETA[0], "inner"),
        _bernoulli_tails,
        discrete=True,
    ),
    fit=Fit(upper=1),
)
