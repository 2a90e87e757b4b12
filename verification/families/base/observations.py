"""What the models share whose observations are classes, counts or Gaussian reals."""

import functools
from collections.abc import Callable
from typing import Any

import sympy as sp

from ...derivation.algebra import Expr, is_zero, normalise, simplest
from ...derivation.integrals import gaussian_average, split
from ...derivation.model import Array, Model, Moments
from ...derivation.quantities import derive_loss

Function = Callable[[Any], Expr]  # of an observation


class ClassModel(Model):
    """A family whose observations are the labels 0, 1, ..."""

    counts: tuple[Expr, ...]  # how many classes of equal parameters each label stands for

    def _probability(self, k: int) -> Expr:
        return sp.exp(self.log_likelihood(k))

    def average(self, f: Function) -> Expr:
        return sp.Add(*[n * self._probability(k) * f(k) for k, n in enumerate(self.counts)])

    def total_entropy(self) -> Expr:
        p = [simplest(self.expectation(self._probability(k))) for k in range(len(self.counts))]
        return -sp.Add(*[n * x * sp.log(x) for n, x in zip(self.counts, p, strict=True)])

    def moments(self) -> list[list[Moments]]:
        # y is one-hot here. An entry is 0 or 1, so it and its square both have the mean p(k).
        return [[Moments(n, *[self._probability(k)] * 3) for k, n in enumerate(self.counts)]]

    def variance_draws(self, y: Array, other: Array) -> list[Array]:
        return [(y != other).astype(float)]


class CountModel(Model):
    """A family whose observations are whole numbers from 0."""

    def average(self, f: Function) -> Expr:
        (y,) = self.symbols["y"]
        terms = split(sp.expand(f(y)), [y])
        return sp.Add(*[c * self._moment(sp.degree(term, y)) for term, c in terms.items() if c])

    @functools.cache  # noqa: B019 (there is one for each model)
    def _moment(self, order: int) -> Expr:
        """E[yⁿ | θ], from the generating function E[zʸ | θ]."""
        k, z = sp.Dummy(integer=True, nonnegative=True), sp.Dummy(positive=True)
        mass = sp.exp(self.log_likelihood(k).replace(sp.loggamma, _log_gamma))
        generating = sp.summation(sp.simplify(mass * z**k), (k, 0, sp.oo))
        for _ in range(order):
            generating = z * generating.diff(z)
        return sp.expand(generating.subs(z, 1))


def _log_gamma(x: Expr) -> Expr:
    return sp.log(sp.factorial(x - 1))


class GaussianModel(Model):
    """A family whose observations are Gaussian given θ."""

    def average(self, f: Function) -> Expr:
        (y,) = self.symbols["y"]
        return gaussian_average(f(y), self.log_likelihood(y), y)

    def total_entropy(self) -> Expr:
        """For a family whose first statistic is ln|Σ|, the log-determinant of y's covariance.

        ln p(y) is linear in the posterior mean E[ln|Σ| | y], which is checked here. Averaged over
        y, that posterior mean is E ln|Σ|, so no integral over y is needed.
        """
        h, ((_, y),) = sp.Dummy(real=True), self.targets("y")
        statistic, coordinates = self.statistics[0], self.symbols["y"]
        tilted = self.log_expectation_of_exp(self.log_likelihood(y) + h * statistic)
        given_y, loss = tilted.diff(h).subs(h, 0), derive_loss(self, "inner", "nll", y)
        given_y, loss = normalise(given_y), normalise(loss)
        slope = simplest(loss.diff(coordinates[0]) / given_y.diff(coordinates[0]))
        constant = loss - slope * given_y
        at_centre = constant.xreplace(dict(zip(coordinates, self.symbols["q"], strict=False)))
        if not is_zero(constant - at_centre):
            raise ValueError("ln p(y) is not linear in the posterior mean of ln|Σ|")
        return normalise(at_centre) + slope * self.expectation(statistic)
