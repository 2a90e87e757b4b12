"""Exact values, gradients and condition scales, from a derivation at high precision."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mpmath import mp

from ..derivation.algebra import Expr, derivative
from ..derivation.model import Model, Values
from ..derivation.quantities import Quantity
from .evaluation import compile_exact

_STEP = mp.mpf(10) ** -25  # of a difference, relative to the size of its input


@functools.cache
def derivation(quantity: Quantity, model: Model) -> tuple[Expr, ...]:
    return tuple(quantity.derive(model))


def digits_for(point: Sequence[Any]) -> int:
    """The precision for a textbook form, which cancels about twice the digits that inputs span."""
    bits = [0, *(mp.mag(x) for x in point if x)]
    return 62 + 2 * math.ceil((max(bits) - min(bits)) * math.log10(2))


class ExactResults:
    """A function's exact results at one point, and the scales of the accuracy contract there.

    Args:
        function: From the inputs x, gives f, the slopes ∂f/∂xᵢ, and their units: the factors that
            make them the contract's gradients gᵢ.
        point: x.
        sizes: For the index j of each real input, what stands for |xⱼ| in a scale.
        digits: The precision of mpmath.

    Attributes:
        value, slopes, units: What the function gave.
        scale: max(|f|, Σ|xⱼ ∂f/∂xⱼ|).
    """

    def __init__(
        self,
        function: Callable[..., tuple[Any, list[Any], list[Any]]],
        point: Sequence[Any],
        sizes: dict[int, Any],
        digits: int,
    ) -> None:
        self._function, self._sizes, self._digits = function, sizes, digits
        self._moved: dict[int, tuple[Any, list[Any], list[Any]]] = {}
        with mp.workdps(digits):
            self._point = list(map(mp.mpf, point))
            self.value, self.slopes, self.units = function(*self._point)
            changes = (abs(size * self.slopes[j]) for j, size in sizes.items())
            self.scale = max(abs(self.value), mp.fsum(changes))

    @functools.cached_property
    def gradient_scales(self) -> list[Any]:
        """max(|gᵢ|, Σ|xⱼ ∂gᵢ/∂xⱼ|), by differences of the exact gradient."""
        return [max(self.rising_to_scale(i)) for i in range(len(self.slopes))]

    def rising_to_scale(self, i: int) -> Iterator[Any]:
        """Lower bounds on the scale of gᵢ, of which each takes one more evaluation, and then it."""
        own, total = abs(self.units[i] * self.slopes[i]), mp.zero
        yield own
        for j in sorted(self._sizes, key=lambda j: j != i):
            if j not in self._moved:
                with mp.workdps(self._digits):
                    moved = list(self._point)
                    moved[j] += _STEP * self._sizes[j]
                    self._moved[j] = self._function(*moved)
            _, slopes, units = self._moved[j]
            with mp.workdps(self._digits):
                total += abs(units[i] * slopes[i] - self.units[i] * self.slopes[i]) / _STEP
            yield max(own, total)


class Oracle:
    """One component of a quantity, as a function of its real inputs."""

    def __init__(self, quantity: Quantity, model: Model, component: int) -> None:
        self.symbols = quantity.symbols(model)
        self.sizes = model.sizes
        exact, units = derivation(quantity, model)[component], [model.unit(s) for s in self.symbols]
        self.checked = [i for i, unit in enumerate(units) if unit is not None]
        # A count is not a real input, and adds nothing to the scale.
        self.real = [i for i, s in enumerate(self.symbols) if s not in model.discrete]
        slopes = [derivative(exact, s) if i in self.real else 0 for i, s in enumerate(self.symbols)]
        outputs = [exact, *slopes, *(unit or 0 for unit in units)]
        self._outputs = compile_exact([*self.symbols, *self.sizes], outputs)

    def at(self, values: Values) -> ExactResults:
        return self._at(*[values[s] for s in (*self.symbols, *self.sizes)])

    @functools.lru_cache(maxsize=1 << 10)  # noqa: B019 (Hypothesis often repeats a row)
    def _at(self, *point: float) -> ExactResults:
        sizes = {j: abs(point[j]) for j in self.real}
        return ExactResults(self._evaluate, point, sizes, digits_for(point))

    def _evaluate(self, *point: Any) -> tuple[Any, list[Any], list[Any]]:
        value, *rest = self._outputs(*point)
        return value, rest[: len(rest) // 2], rest[len(rest) // 2 :]


@functools.cache
def oracles(quantity: Quantity, model: Model) -> list[Oracle]:
    return [Oracle(quantity, model, i) for i in range(len(derivation(quantity, model)))]
