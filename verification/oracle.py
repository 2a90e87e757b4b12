"""Exact values, gradients and condition scales, from a derivation evaluated with mpmath."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import sympy as sp
from mpmath import mp

from .algebra import Expr
from .models.base import Model, Values
from .quantities import Quantity


@functools.cache
def derivation(quantity: Quantity, model: Model) -> tuple[Expr, ...]:
    return tuple(quantity.derive(model))


@functools.lru_cache(maxsize=256)
def _polygamma(order: int, x: Any, precision: int) -> Any:
    return mp.psi(order, x)


def compile_exact(symbols: Sequence[Expr], expressions: Sequence[Expr]) -> Any:
    """A function that evaluates the expressions in mpmath, at its current precision."""
    special = {
        "polygamma": lambda order, x: _polygamma(order, x, mp.prec),
        # `normalise` drops the signs of a logarithm's factors.
        "log": lambda x: mp.log(abs(x)),
    }
    return sp.lambdify(
        symbols, list(expressions), [special, "mpmath"], cse=True, dummify=True, docstring_limit=0
    )


class Oracle:
    """One component of a quantity, as a function of its real inputs."""

    def __init__(self, quantity: Quantity, model: Model, component: int) -> None:
        self.symbols = quantity.symbols(model)
        self.sizes = model.sizes
        exact, units = derivation(quantity, model)[component], [model.unit(s) for s in self.symbols]
        self.checked = [i for i, unit in enumerate(units) if unit is not None]
        # A count is not a real input, and adds nothing to the scale.
        self.real = [i for i, s in enumerate(self.symbols) if s not in model.discrete]
        slopes = [exact.diff(s) if i in self.real else 0 for i, s in enumerate(self.symbols)]
        outputs = [exact, *slopes, *(unit or 0 for unit in units)]
        self.function = compile_exact([*self.symbols, *self.sizes], outputs)


@functools.cache
def oracles(quantity: Quantity, model: Model) -> list[Oracle]:
    return [Oracle(quantity, model, i) for i in range(len(derivation(quantity, model)))]


class Exact:
    """An oracle's results at one point.

    Attributes:
        value: f.
        slopes: ∂f/∂xᵢ.
        units: The factors that make a slope the contract's gradient gᵢ.
        scale: max(|f|, Σ|xⱼ ∂f/∂xⱼ|).
    """

    def __init__(self, oracle: Oracle, values: Values) -> None:
        self._oracle = oracle
        self._point = [mp.mpf(values[s]) for s in (*oracle.symbols, *oracle.sizes)]
        # The textbook forms cancel about twice the digits that the inputs span.
        sizes = [0.0, *(math.log10(abs(x)) for x in self._point if x)]
        self._digits = 60 + 2 * math.ceil(max(sizes) - min(sizes))
        with mp.workdps(self._digits):
            self.value, self.slopes, self.units = self._at(self._point)
            changes = (abs(self._point[j] * self.slopes[j]) for j in oracle.real)
            self.scale = max(abs(self.value), mp.fsum(changes))

    def _at(self, point: list[Any]) -> tuple[Any, list[Any], list[Any]]:
        value, *rest = map(mp.mpf, self._oracle.function(*point))
        return value, rest[: len(rest) // 2], rest[len(rest) // 2 :]

    @functools.cached_property
    def gradient_scales(self) -> list[Any]:
        """max(|gᵢ|, Σ|xⱼ ∂gᵢ/∂xⱼ|), by differences of the exact gradient."""
        with mp.workdps(self._digits):
            step = mp.mpf(10) ** -25
            gradients = [u * d for u, d in zip(self.units, self.slopes, strict=True)]
            sums = [mp.zero] * len(gradients)
            for j in self._oracle.real:
                moved = [x * (1 + step) if i == j else x for i, x in enumerate(self._point)]
                _, slopes, units = self._at(moved)
                for i, gradient in enumerate(gradients):
                    sums[i] += abs(units[i] * slopes[i] - gradient) / step
            return [max(abs(g), total) for g, total in zip(gradients, sums, strict=True)]
