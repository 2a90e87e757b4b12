"""log, log1p and exp from arithmetic and bit operations.

A call into the C library would keep a CPU kernel from vectorising. These have no calls and no
branches, are good to about one unit in the last place, and are the same on the CPU and on CUDA.
"""

import math
import struct
from typing import NamedTuple

from ..special.ops import Real, horner, is_double, maximum, minimum, multiply_add, where

# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094172321e-06


class _Format(NamedTuple):
    codes: tuple[str, str]  # of `struct`, for the float and the integer of its width
    fraction_bits: int
    bias: int
    log_terms: int
    exp_terms: int

    def bits(self, value: float) -> int:
        return int(struct.unpack(self.codes[1], struct.pack(self.codes[0], value))[0])


def _format(x: Real) -> _Format:
    return (
        _Format(("d", "q"), 52, 1023, 10, 14)
        if is_double(x)
        else _Format(("f", "i"), 23, 127, 4, 8)
    )


def _split(x: Real) -> tuple[Real, Real]:
    """(k, m) with x = 2ᵏ·m and m in [√½, √2), for a positive normal x."""
    form = _format(x)
    root, unit = form.bits(math.sqrt(0.5)), 2.0**form.fraction_bits
    shifted = x.to_bits() + (form.bits(1.0) - root)
    # An integer written into the fraction of 2^fraction_bits adds itself to it.
    k = ((shifted >> form.fraction_bits) | form.bits(unit)).from_bits() - (unit + form.bias)
    return k, ((shifted & (int(unit) - 1)) + root).from_bits()


def _log1p_series(f: Real, terms: int) -> Real:
    """ln(1 + f) = 2 atanh(s), with s = f/(2 + f)."""
    s = f / (2 + f)
    square = s * s
    series = horner([-2 / (2 * n + 1) for n in range(terms, 0, -1)], square)
    return multiply_add(-s, multiply_add(series, square, f), f)


def _combine(x: Real, k: Real, f: Real) -> Real:
    """ln x for x = 2ᵏ(1 + f)."""
    result = multiply_add(math.log(2), k, _log1p_series(f, _format(x).log_terms))
    if x.graph.moderate:
        # The bits of the positive normal numbers are a range of integers.
        smallest, largest = 1 << _format(x).fraction_bits, _format(x).bits(math.inf) - 1
        return result.assuming((x.to_bits() - smallest) | (largest - x.to_bits()))
    outside = where(x == 0, -math.inf, x * math.inf + math.inf)  # NaN for x < 0, inf for inf
    return where((x > 0) & (x < math.inf), result, outside)


def log(x: Real) -> Real:
    if x.graph.moderate:
        k, m = _split(x)
        return _combine(x, k, m - 1)
    form = _format(x)
    subnormal = x < 2.0 ** (1 - form.bias)
    k, m = _split(where(subnormal, x * 2.0**form.fraction_bits, x))
    return _combine(x, where(subnormal, k - form.fraction_bits, k), m - 1)


def log1p(x: Real) -> Real:
    k, m = _split(1 + x)
    # Where k is not 0 the result is over ⅓, and the rounding of 1 + x does no harm.
    return _combine(1 + x, k, where(k == 0, x, m - 1))


def unit_log1p(x: Real) -> Real:
    """ln(1 + x) for x from 0 to 1, where s ≤ ⅓ and a longer series needs no reduction."""
    return _log1p_series(x, 16 if is_double(x) else 7)


def _exp_parts(x: Real) -> tuple[Real, Real]:
    """(n + c, e^r) with x = n·ln 2 + r. Adding c rounds to an integer, and biases the exponent."""
    shifted = multiply_add(1 / math.log(2), x, _rounder(x))
    n = shifted - _rounder(x)
    r = multiply_add(-_LN2_LOW, n, multiply_add(-_LN2_HIGH, n, x))
    terms = reversed(range(_format(x).exp_terms))
    return shifted, horner([1 / math.factorial(j) for j in terms], r)


def _rounder(x: Real) -> float:
    return 1.5 * 2.0 ** _format(x).fraction_bits + _format(x).bias


def _power_of_two(shifted: Real) -> Real:
    return (shifted.to_bits() << _format(shifted).fraction_bits).from_bits()


def moderate_exp(x: Real) -> Real:
    """exp(x), where that is a normal number."""
    shifted, series = _exp_parts(x)
    return series * _power_of_two(shifted)


def exp(x: Real) -> Real:
    limit = 1.25 * _format(x).bias  # past overflow and underflow, with half of it still in range
    shifted, series = _exp_parts(minimum(maximum(x, -limit), limit))
    n = shifted - _rounder(x)
    half = (0.5 * n).floor()
    return series * _power_of_two(half + _rounder(x)) * _power_of_two(shifted - half)
