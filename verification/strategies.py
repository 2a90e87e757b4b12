"""Hypothesis strategies for numbers over the whole range of the accuracy contract."""

import math

from hypothesis import strategies as st

SMALLEST, LARGEST = 1e-8, 1e12
MAX_RESIDUAL, MAX_COUNT, MAX_CLASSES = 1e6, 10**9, 1000
_GOLDEN = (1 + 5**0.5) / 2


def positive(low: float = SMALLEST, high: float = LARGEST) -> st.SearchStrategy[float]:
    """Numbers in [low, high], spread evenly over the orders of magnitude, and shrinking to 1."""
    decades = st.sampled_from(
        sorted(range(math.floor(math.log10(low)), math.ceil(math.log10(high))), key=abs)
    )
    # `floats` alone favours round numbers, which suffer no rounding error.
    digits = st.floats(1, 10) | st.integers(0, 2**20).map(lambda n: 10 ** (n * _GOLDEN % 1))
    return st.builds(lambda e, m: min(max(m * 10.0**e, low), high), decades, digits)


def real(high: float = MAX_RESIDUAL) -> st.SearchStrategy[float]:
    """Numbers in [−high, high], of every size down to 0."""
    size = st.just(0.0) | positive(1e-4, high) | positive(1e-40, high)
    return st.builds(lambda x, negative: -x if negative else x, size, st.booleans())


def count(high: int = MAX_COUNT) -> st.SearchStrategy[float]:
    """Whole numbers in [0, high]."""
    return st.integers(0, 5).map(float) | positive(1, high).map(lambda x: float(round(x)))


def near(x: float, low: float = SMALLEST, high: float = LARGEST) -> st.SearchStrategy[float]:
    """x, or a number close to it, in [low, high]: where differences cancel."""
    step = st.just(0.0) | positive(1e-16, 1)
    return st.builds(
        lambda h, down: min(max(x / (1 + h) if down else x * (1 + h), low), high),
        step,
        st.booleans(),
    )
