"""Converts between float32 and the bits of float16 or bfloat16, rounding to the nearest even.

It takes integer operations, since LLVM's own conversions call a library on some processors.
"""

import torch
from llvmlite.ir import Value, VectorType

from .builder import FLOAT, I16, I32, Builder

_REBIAS = (127 - 15) << 23  # the difference of the two exponents' biases
_INFINITY, _HALF_INFINITY = 0x7F800000, 0x7C00
_SMALLEST_NORMAL, _OVERFLOW = (127 - 14) << 23, (127 + 16) << 23  # 2⁻¹⁴ and 2¹⁶, in float32


def widened(b: Builder, bits: Value, dtype: torch.dtype) -> Value:
    ints, floats = (VectorType(scalar, bits.type.count) for scalar in (I32, FLOAT))
    bits = b.zext(bits, ints)
    if dtype == torch.bfloat16:
        return b.bitcast(b.shl(bits, ints(16)), floats)
    size = b.and_(bits, ints(0x7FFF))
    shifted = b.shl(size, ints(13))
    special = b.icmp_signed(">=", size, ints(_HALF_INFINITY))
    result = b.select(special, b.or_(shifted, ints(_INFINITY)), b.add(shifted, ints(_REBIAS)))
    subnormal = b.bitcast(b.fmul(b.sitofp(size, floats), floats(2.0**-24)), ints)
    result = b.select(b.icmp_signed("<", size, ints(1 << 10)), subnormal, result)
    return b.bitcast(b.or_(result, b.shl(b.xor(bits, size), ints(16))), floats)


def narrowed(b: Builder, x: Value, dtype: torch.dtype) -> Value:
    ints, shorts = (VectorType(scalar, x.type.count) for scalar in (I32, I16))
    bits, nan = b.bitcast(x, ints), b.fcmp_unordered("uno", x, x)

    def rounded(value: Value, dropped: int) -> Value:
        odd = b.and_(b.lshr(value, ints(dropped)), ints(1))
        return b.lshr(b.add(b.add(value, odd), ints((1 << dropped - 1) - 1)), ints(dropped))

    if dtype == torch.bfloat16:
        result = rounded(bits, 16)
    else:
        size = b.and_(bits, ints(0x7FFFFFFF))
        result = rounded(b.sub(size, ints(_REBIAS)), 13)
        # Beside ½, the last place of a float32 is that of a subnormal float16.
        beside = b.bitcast(b.fadd(b.bitcast(size, x.type), x.type(0.5)), ints)
        subnormal = b.sub(beside, ints((127 - 1) << 23))
        result = b.select(b.icmp_signed("<", size, ints(_SMALLEST_NORMAL)), subnormal, result)
        result = b.select(b.icmp_signed("<", size, ints(_OVERFLOW)), result, ints(_HALF_INFINITY))
        result = b.or_(result, b.lshr(b.xor(bits, size), ints(16)))
    return b.trunc(b.select(nan, ints(0x7FFF), result), shorts)
