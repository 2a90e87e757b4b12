"""Hypothesis strategies for numbers and parameters, over the range of the accuracy contract."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import torch
from hypothesis import strategies as st
from torch import Tensor
from torch.distributions import Distribution, constraints

__all__ = ["count", "near", "parameters", "positive", "real"]

SMALLEST, LARGEST = 1e-8, 1e12
MAX_RESIDUAL, MAX_COUNT, MAX_CLASSES = 1e6, 10**9, 1000
_GOLDEN = (1 + 5**0.5) / 2

Numbers: TypeAlias = st.SearchStrategy[float] | Mapping[str, st.SearchStrategy[float]]


class Span(NamedTuple):
    """An interval, with a coordinate on it in which a step of 1 is about a factor of e.

    Attributes:
        origin: A bound below ``low``, if sizes are measured from one.
        whole: Whether it has only whole numbers.
    """

    low: float
    high: float
    origin: float | None = None
    whole: bool = False

    @property
    def ordinary(self) -> float:
        return self.clipped(0 if self.origin is None else self.origin + 1)

    def clipped(self, x: float) -> float:
        x = min(max(x, self.low), self.high)
        return float(round(x) if self.whole else x)

    def coordinate(self, x: float) -> float:
        return math.asinh(x) if self.origin is None else math.log(x - self.origin)

    def number(self, u: float) -> float:
        u = min(max(u, self.coordinate(self.low)), self.coordinate(self.high))
        return self.clipped(math.sinh(u) if self.origin is None else self.origin + math.exp(u))


_RANGES: dict[st.SearchStrategy[float], Span] = {}


def _within(limits: Span, strategy: st.SearchStrategy[float]) -> st.SearchStrategy[float]:
    _RANGES[strategy] = limits
    return strategy


def range_of(strategy: st.SearchStrategy[Any]) -> Span | None:
    """The interval of `positive`, `real`, `count` or a bounded `floats`. Another may have holes."""
    inner = getattr(strategy, "wrapped_strategy", strategy)
    if type(inner).__name__ != "FloatStrategy":
        return _RANGES.get(strategy)
    low, high = (getattr(inner, name, math.inf) for name in ("min_value", "max_value"))
    bounded = max(abs(low), abs(high)) < 1e300
    return Span(low, high, 0.0 if low > 1e-300 else None) if bounded else None


@functools.lru_cache
def positive(low: float = SMALLEST, high: float = LARGEST) -> st.SearchStrategy[float]:
    """Numbers in [low, high], spread evenly over the orders of magnitude, and shrinking to 1."""
    decades = st.sampled_from(
        sorted(range(math.floor(math.log10(low)), math.ceil(math.log10(high))), key=abs)
    )
    # `floats` alone favours round numbers, which suffer no rounding error.
    digits = st.floats(1, 10) | st.integers(0, 2**20).map(lambda n: 10 ** (n * _GOLDEN % 1))
    numbers = st.builds(lambda e, m: min(max(m * 10.0**e, low), high), decades, digits)
    return _within(Span(low, high, 0.0), numbers)


@functools.lru_cache
def real(high: float = MAX_RESIDUAL) -> st.SearchStrategy[float]:
    """Numbers in [−high, high], of every size down to 0."""
    size = st.just(0.0) | positive(1e-4, high) | positive(1e-40, high)
    numbers = st.builds(lambda x, negative: -x if negative else x, size, st.booleans())
    return _within(Span(-high, high), numbers)


@functools.lru_cache
def count(high: int = MAX_COUNT) -> st.SearchStrategy[float]:
    """Whole numbers in [0, high]."""
    numbers = st.integers(0, min(5, high)).map(float) | positive(1, high).map(
        lambda x: float(round(x))
    )
    return _within(Span(0, high, whole=True), numbers)


def near(x: float, low: float = SMALLEST, high: float = LARGEST) -> st.SearchStrategy[float]:
    """x, or a number close to it, in [low, high]: where differences cancel."""
    return _factors().map(lambda factor: min(max(x * factor, low), high))


def draw_near(
    draw: Callable[[Any], Any],
    x: float,
    low: float = SMALLEST,
    high: float = LARGEST,
    *,
    or_else: st.SearchStrategy[float] | None = None,
) -> float:
    """A draw of `near`, or as often one of ``or_else``, without the cost of a new strategy."""
    if or_else is not None and not draw(st.booleans()):
        return draw(or_else)
    return min(max(x * draw(_factors()), low), high)


@functools.cache
def _factors() -> st.SearchStrategy[float]:
    step = st.just(0.0) | positive(1e-16, 1)
    return st.builds(lambda h, down: 1 / (1 + h) if down else 1 + h, step, st.booleans())


def by_name(names: Iterable[str], numbers: Numbers) -> dict[str, st.SearchStrategy[float]]:
    """The strategy for each parameter. One that a mapping leaves out has the whole range."""
    if not isinstance(numbers, Mapping):
        return dict.fromkeys(names, numbers)
    whole = dict.fromkeys(names, positive())
    if unknown := numbers.keys() - whole.keys():
        raise ValueError(f"the parameters are {list(whole)}, and none is {min(unknown)!r}")
    return whole | dict(numbers)


def range_under(constraint: Any, numbers: st.SearchStrategy[float]) -> Span | None:
    """That of a parameter, as `parameters` draws it from such numbers."""
    constraint, sizes = getattr(constraint, "base_constraint", constraint), range_of(numbers)
    if sizes and constraint is constraints.real:
        size = min(sizes.high, MAX_RESIDUAL)
        return Span(-size, size)
    if not sizes or not _is_half_line(constraint):
        return None
    bound = float(constraint.lower_bound)
    low, high = bound + sizes.low, bound + sizes.high
    return Span(low, high, bound) if low > bound else None


def _is_half_line(constraint: Any) -> bool:
    below, above = (hasattr(constraint, f"{side}_bound") for side in ("lower", "upper"))
    return below and not above and not constraint.is_discrete


def parameters(
    family: type[Distribution], numbers: Numbers | None = None, length: int = 3
) -> st.SearchStrategy[dict[str, Tensor]]:
    """Keyword arguments in float64 for one member of a family, read off its ``arg_constraints``.

    Args:
        family: A class whose parameters are real, bounded below or in an interval, as scalars or
            vectors, or on the simplex.
        numbers: How far above its bound a parameter is, for all or by name; by default,
            `positive()`. The points of an interval or a simplex are ratios of such numbers.
        length: That of a vector parameter.
    """

    def values(name: str, constraint: Any, sizes: st.SearchStrategy[float]) -> Any:
        if getattr(constraint, "reinterpreted_batch_ndims", 0) == 1:
            return st.tuples(*[values(name, constraint.base_constraint, sizes)] * length)
        if constraint is constraints.simplex:
            return st.tuples(*[sizes] * length).map(lambda xs: [x / sum(xs) for x in xs])
        if constraint is constraints.real:
            return st.builds(operator.mul, sizes, st.sampled_from([0, 1, -1])).map(
                lambda x: min(max(x, -MAX_RESIDUAL), MAX_RESIDUAL)
            )
        if _is_half_line(constraint):
            return sizes.map(lambda x: constraint.lower_bound + x)
        if isinstance(constraint, constraints.interval | constraints.half_open_interval):
            low, high = constraint.lower_bound, constraint.upper_bound
            return sizes.map(lambda x: low + (high - low) * x / (1 + x))
        raise ValueError(
            f"no strategy for {name}, with the constraint {constraint}; write your own"
        )

    declared: Any = family.arg_constraints
    named = by_name(declared, positive() if numbers is None else numbers)
    double = functools.partial(torch.tensor, dtype=torch.float64)
    return st.fixed_dictionaries(
        {name: values(name, c, named[name]).map(double) for name, c in declared.items()}
    )
