"""Gamma(α, β) over a Poisson rate."""

import functools
from collections.abc import Sequence

import numpy as np
import sympy as sp
import torch
from scipy import optimize, stats

import evidential_math as em

from .. import laws, strategies
from ..derivation.algebra import Expr
from ..derivation.integrals import over_half_line
from ..derivation.model import Array, Draw, Role, Values
from ..numerics import exact_tails
from ..reasoning import loss
from .base.entry import Entry, Fit, HeadCase, ScalarLaw, SingleInput, derive_likelihood
from .base.observations import CountModel

alpha, beta, alpha0, beta0, theta = sp.symbols("alpha beta alpha_0 beta_0 theta", positive=True)
y, *data = sp.symbols("y y_1:4", positive=True)


class GammaModel(CountModel):
    name, title, family = "gamma", "Gamma", em.Gamma
    symbols = {
        "q": (alpha, beta),
        "other": (alpha0, beta0),
        "theta": (theta,),
        "y": (y,),
        "data": tuple(data),
    }
    discrete = (y, *data)
    statistics = (sp.log(theta), theta)
    examples = (
        {"q": (3, 2), "other": (1.5, 0.6), "y": (2,), "data": (4, 0, 1)},
        {"q": (0.8, 0.5), "other": (0.5, 0.25), "y": (0,), "data": (1, 1, 3)},
    )

    def log_kernel(self, parameters: Sequence[Expr]) -> Expr:
        return (parameters[0] - 1) * sp.log(theta) - parameters[1] * theta

    def log_likelihood(self, y: Expr) -> Expr:
        return y * sp.log(theta) - theta - sp.loggamma(y + 1)

    def log_integral(self, parameters: Sequence[Expr], tilt: Expr) -> Expr:
        return over_half_line(self.log_kernel(parameters) + tilt, theta)

    def errors(self, y: Expr) -> list[tuple[Expr, Expr]]:
        return [(1, y - theta)]

    def draw(self, draw: Draw, role: Role, values: Values) -> Sequence[float]:
        if role == "q":
            return draw(strategies.positive()), draw(strategies.positive())
        mean, near = values[alpha] / values[beta], functools.partial(strategies.draw_near, draw)
        if role == "other":
            shape = near(values[alpha], or_else=strategies.positive())
            return shape, near(shape / mean, or_else=strategies.positive())
        if role == "theta":
            return [near(mean, 1e-20, 1e20, or_else=strategies.positive(1e-20, 1e20))]
        likely = strategies.near(mean, 0, strategies.MAX_COUNT).map(lambda x: float(round(x)))
        return [draw(strategies.count() | likely) for _ in self.symbols[role]]

    def witnesses(self, role: Role, rng: np.random.Generator, n: int) -> Sequence[Array]:
        if role in ("y", "data"):
            return list(rng.integers(role == "data", 9, (len(self.symbols[role]), n)))
        return super().witnesses(role, rng, n)

    def sample(self, parameters: Sequence[float], rng: np.random.Generator, n: int) -> Array:
        return rng.gamma(parameters[0], 1 / parameters[1], (n, 1))

    def observe(self, theta: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(theta[:, 0])

    def logpdf(self, parameters: Sequence[float], theta: Array) -> Array:
        return stats.gamma.logpdf(theta[:, 0], parameters[0], scale=1 / parameters[1])

    def loglik(self, y: float, theta: Array) -> Array:
        return stats.poisson.logpmf(y, theta[:, 0])

    def log_predictive(self, parameters: Sequence[float], y: Array) -> Array:
        shape, rate = parameters
        return stats.nbinom.logpmf(y, shape, rate / (1 + rate))


GAMMA = GammaModel()


def _best_poisson_loss(ys: Array) -> float:
    found = optimize.minimize_scalar(
        lambda r: -stats.poisson.logpmf(ys, np.exp(r)).mean(), tol=1e-12
    )
    return found.fun


# Mean 3.
PROBLEM = SingleInput(
    lambda x: em.Gamma(*x.exp()), 2, torch.tensor([0, 0, 1, 2, 4, 11]), _best_poisson_loss
)
ENTRY = Entry(
    proved=(GAMMA,),
    sampled=GAMMA,
    fuzzed=(GAMMA,),
    laws=laws.Subject(em.Gamma),
    heads={
        "gamma": [HeadCase(em.nn.GammaHead, GAMMA, "bp")],
        "poisson": [HeadCase(em.nn.PoissonHead, GAMMA, "p", derive_likelihood)],
    },
    problem=PROBLEM,
    marginals=[
        ScalarLaw(
            GAMMA,
            "rate",
            theta,
            GAMMA.log_density,
            lambda a, rate, x: exact_tails.gamma(a, rate * x),
        )
    ],
    predictive=ScalarLaw(
        GAMMA, None, y, lambda: -loss(GAMMA, "inner"), exact_tails.negative_binomial, discrete=True
    ),
    fit=Fit(evidence=slice(1)),
)
