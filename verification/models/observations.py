"""Averages over an observation y, which the uncertainty measures add to those over θ."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy import stats
from torch import Tensor

from ..algebra import Expr, is_zero, normalise, simplest
from ..quantities import Trial, derive_loss
from .base import Array, Model
from .integrals import split
from .normal_inverse_wishart import NormalInverseWishartModel, gaussian_average

Function = Callable[[Any], Expr]  # of an observation


class Moments(NamedTuple):
    """repeats·Cov(f, g) for two functions of y, by E f, E g and E fg given θ."""

    repeats: Expr
    first: Expr
    second: Expr
    product: Expr


class Observations(ABC):
    """The observations of one model: by its likelihood for SymPy, and as draws for NumPy."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @abstractmethod
    def average(self, f: Function) -> Expr:
        """E[f(y) | θ]."""

    @abstractmethod
    def total_entropy(self) -> Expr:
        """−E ln p(y)."""

    def moments(self) -> list[list[Moments]]:
        """Each entry of the variance of y, as the terms of a sum of covariances."""
        mean = self.average(lambda y: y)
        return [[Moments(1, mean, mean, self.average(lambda y: y**2))]]

    def entries(self, x: Tensor) -> list[Tensor]:
        """The library's variance of y, as those entries."""
        return [x]

    def products(self, y: Array, other: Array) -> list[Array]:
        """From two independent sets of draws, draws whose means are those entries."""
        return [(y - other) ** 2 / 2]

    def loglik(self, y: Array, theta: Array) -> Array:
        """ln p(y | θ), with an observation for each draw of θ."""
        return self.model.loglik(y, theta)

    @abstractmethod
    def log_predictive(self, y: Array, trial: Trial) -> Array:
        """ln p(y), from SciPy."""


class Classes(Observations):
    @property
    def counts(self) -> tuple[Expr, ...]:
        """How many classes each label stands for."""
        return getattr(self.model, "counts", (1, 1))

    def _probability(self, k: int) -> Expr:
        return sp.exp(self.model.log_likelihood(k))

    def average(self, f: Function) -> Expr:
        return sp.Add(*[n * self._probability(k) * f(k) for k, n in enumerate(self.counts)])

    def total_entropy(self) -> Expr:
        p = [simplest(self.model.expectation(self._probability(k))) for k in self._labels()]
        return -sp.Add(*[n * x * sp.log(x) for n, x in zip(self.counts, p, strict=True)])

    def _labels(self) -> range:
        return range(len(self.counts))

    def moments(self) -> list[list[Moments]]:
        # The indicator of a class is its own square.
        return [[Moments(n, *[self._probability(k)] * 3) for k, n in enumerate(self.counts)]]

    def products(self, y: Array, other: Array) -> list[Array]:
        return [(y != other).astype(float)]

    def loglik(self, y: Array, theta: Array) -> Array:
        return np.choose(y, [self.model.loglik(k, theta) for k in self._labels()])

    def log_predictive(self, y: Array, trial: Trial) -> Array:
        a = trial.of("q")
        if self.model.name == "beta":
            return stats.betabinom.logpmf(y, 1, *a)
        return stats.dirichlet_multinomial.logpmf(np.eye(len(a), dtype=int), a, 1)[y]


class Counts(Observations):
    def average(self, f: Function) -> Expr:
        (y,) = self.model.symbols["y"]
        terms = split(sp.expand(f(y)), [y])
        return sp.Add(*[c * self._moment(sp.degree(term, y)) for term, c in terms.items() if c])

    @functools.cache  # noqa: B019 (there is one for each model)
    def _moment(self, order: int) -> Expr:
        k, z = sp.Dummy(integer=True, nonnegative=True), sp.Dummy(positive=True)
        mass = sp.exp(self.model.log_likelihood(k).replace(sp.loggamma, _log_gamma))
        generating = sp.summation(sp.simplify(mass * z**k), (k, 0, sp.oo))
        for _ in range(order):
            generating = z * generating.diff(z)
        return sp.expand(generating.subs(z, 1))

    def total_entropy(self) -> Expr:
        raise ValueError("the entropy of a count has no closed form")

    def log_predictive(self, y: Array, trial: Trial) -> Array:
        alpha, beta = trial.of("q")
        return stats.nbinom.logpmf(y, alpha, beta / (1 + beta))


def _log_gamma(x: Expr) -> Expr:
    return sp.log(sp.factorial(x - 1))


class Reals(Observations):
    def average(self, f: Function) -> Expr:
        model, ((_, y),) = self.model, self.model.targets("y")
        (x,) = model.symbols["y"]
        return gaussian_average(f(y), model.log_likelihood(y), x)

    def total_entropy(self) -> Expr:
        """By the tower rule: ln p(y) is linear in E[ln|Σ| | y], whose mean is E ln|Σ|."""
        model, h, ((_, y),) = self.model, sp.Dummy(real=True), self.model.targets("y")
        statistic, coordinates = model.statistics[0], model.symbols["y"]
        tilted = model.log_expectation_of_exp(model.log_likelihood(y) + h * statistic)
        given_y, loss = tilted.diff(h).subs(h, 0), derive_loss(model, "inner", "nll", y)
        given_y, loss = normalise(given_y), normalise(loss)
        slope = simplest(loss.diff(coordinates[0]) / given_y.diff(coordinates[0]))
        constant = loss - slope * given_y
        at_centre = constant.xreplace(dict(zip(coordinates, model.symbols["q"], strict=False)))
        if not is_zero(constant - at_centre):
            raise ValueError("ln p(y) is not linear in the posterior mean of ln|Σ|")
        return normalise(at_centre) + slope * model.expectation(statistic)

    def log_predictive(self, y: Array, trial: Trial) -> Array:
        gamma, nu, alpha, beta = trial.of("q")
        return stats.t.logpdf(y, 2 * alpha, gamma, np.sqrt(beta * (1 + nu) / (alpha * nu)))


class Vectors(Reals):
    model: NormalInverseWishartModel

    def average(self, f: Function) -> Expr:
        """For an f of degree 2 at most, whose mean the peak and the curvature of ln p decide."""
        y = self.model.symbols["y"]
        curvature, peak = self._shape()
        result = f(y)
        if sp.Poly(sp.Add(*split(result, list(y))), *y).total_degree() > 2:
            raise ValueError(f"{result} is not quadratic")
        spread = (sp.hessian(result, y) * curvature).trace() / 2
        return result.xreplace(dict(zip(y, peak, strict=True))) + spread

    @functools.cache  # noqa: B019
    def _shape(self) -> tuple[Any, Any]:
        """The covariance and the mean of y given θ."""
        y = self.model.symbols["y"]
        log_likelihood = self.model.log_likelihood(y)
        covariance = (-sp.hessian(log_likelihood, y)).inv(method="ADJ").applyfunc(simplest)
        slopes = sp.Matrix([log_likelihood.diff(x) for x in y])
        return covariance, (sp.Matrix(y) + covariance * slopes).applyfunc(simplest)

    def moments(self) -> list[list[Moments]]:
        covariance, mean = self._shape()
        second = covariance + mean * mean.T
        return [[Moments(1, mean[i], mean[j], second[i, j])] for i, j in self.model.pairs]

    def entries(self, x: Tensor) -> list[Tensor]:
        return [x[..., i, j] for i, j in self.model.pairs]

    def products(self, y: Array, other: Array) -> list[Array]:
        return [(y - other)[:, i] * (y - other)[:, j] / 2 for i, j in self.model.pairs]

    def log_predictive(self, y: Array, trial: Trial) -> Array:
        loc, kappa, df, scale = self.model.parts(trial.of("q"))
        free = df - len(loc) + 1
        shape = np.array(scale, float) * (1 + kappa) / (kappa * free)
        return stats.multivariate_t.logpdf(y, np.array(loc, float)[:, 0], shape, free)


@functools.cache
def observations(model: Model) -> Observations:
    kinds: dict[str, Any] = {"gamma": Counts, "nig": Reals, "niw": Vectors}
    return kinds.get(model.name, Classes)(model)
