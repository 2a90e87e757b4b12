"""Hypothesis strategies for numbers and parameters, over the range of the accuracy contract."""

import functools
import math
import operator
from typing import Any

import torch
from hypothesis import strategies as st
from torch import Tensor
from torch.distributions import Distribution, constraints

__all__ = ["count", "near", "parameters", "positive", "real"]

SMALLEST, LARGEST = 1e-8, 1e12
MAX_RESIDUAL, MAX_COUNT, MAX_CLASSES = 1e6, 10**9, 1000
_GOLDEN = (1 + 5**0.5) / 2


@functools.lru_cache
def positive(low: float = SMALLEST, high: float = LARGEST) -> st.SearchStrategy[float]:
    """Numbers in [low, high], spread evenly over the orders of magnitude, and shrinking to 1."""
    decades = st.sampled_from(
        sorted(range(math.floor(math.log10(low)), math.ceil(math.log10(high))), key=abs)
    )
    # `floats` alone favours round numbers, which suffer no rounding error.
    digits = st.floats(1, 10) | st.integers(0, 2**20).map(lambda n: 10 ** (n * _GOLDEN % 1))
    return st.builds(lambda e, m: min(max(m * 10.0**e, low), high), decades, digits)


@functools.lru_cache
def real(high: float = MAX_RESIDUAL) -> st.SearchStrategy[float]:
    """Numbers in [−high, high], of every size down to 0."""
    size = st.just(0.0) | positive(1e-4, high) | positive(1e-40, high)
    return st.builds(lambda x, negative: -x if negative else x, size, st.booleans())


@functools.lru_cache
def count(high: int = MAX_COUNT) -> st.SearchStrategy[float]:
    """Whole numbers in [0, high]."""
    return st.integers(0, 5).map(float) | positive(1, high).map(lambda x: float(round(x)))


def near(x: float, low: float = SMALLEST, high: float = LARGEST) -> st.SearchStrategy[float]:
    """x, or a number close to it, in [low, high]: where differences cancel."""
    return _factors().map(lambda factor: min(max(x * factor, low), high))


@functools.cache
def _factors() -> st.SearchStrategy[float]:
    step = st.just(0.0) | positive(1e-16, 1)
    return st.builds(lambda h, down: 1 / (1 + h) if down else 1 + h, step, st.booleans())


def parameters(
    family: type[Distribution], numbers: st.SearchStrategy[float] | None = None, length: int = 3
) -> st.SearchStrategy[dict[str, Tensor]]:
    """Keyword arguments in float64 for one member of a family, read off its ``arg_constraints``.

    Args:
        family: A class whose parameters are real or bounded below, as scalars or vectors.
        numbers: How far above its bound a parameter is; by default, `positive()`.
        length: That of a vector parameter.
    """
    numbers = positive() if numbers is None else numbers

    def values(name: str, constraint: Any) -> st.SearchStrategy[Any]:
        if getattr(constraint, "reinterpreted_batch_ndims", 0) == 1:
            return st.tuples(*[values(name, constraint.base_constraint)] * length)
        if constraint is constraints.real:
            return st.builds(operator.mul, numbers, st.sampled_from([0, 1, -1])).map(
                lambda x: min(max(x, -MAX_RESIDUAL), MAX_RESIDUAL)
            )
        if hasattr(constraint, "lower_bound") and not hasattr(constraint, "upper_bound"):
            return numbers.map(lambda x: constraint.lower_bound + x)
        raise ValueError(
            f"no strategy for {name}, with the constraint {constraint}; write your own"
        )

    declared: Any = family.arg_constraints
    double = functools.partial(torch.tensor, dtype=torch.float64)
    return st.fixed_dictionaries(
        {name: values(name, c).map(double) for name, c in declared.items()}
    )
