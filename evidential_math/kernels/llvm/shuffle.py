"""A Fisher–Yates shuffle on the SplitMix64 stream (Steele, Lea and Flood 2014).

It is compiled because NumPy's would take a fifth of the trainer's time.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from .builder import I64, POINTER, Builder
from .jit import compile_function

_INCREMENT = 0x9E3779B97F4A7C15
_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)


def permutations(key: int, rows: range, n: int) -> Tensor:
    """One or more consecutive rows of the endless table of permutations of n ≥ 1 that a key has."""
    out = torch.empty(len(rows), n, dtype=torch.int64, device="cpu")
    # Each draw adds the same number to the state, so the stream can start at any row.
    _shuffle()(out.data_ptr(), (key + rows.start * n * _INCREMENT) % 2**64, len(rows), n)
    return out


@functools.cache
def _shuffle() -> Any:
    b = Builder("shuffle", POINTER, I64, I64, I64)
    out, first_state, rows, n = b.function.args
    state = b.variable(I64, first_state)
    with b.loop(0, rows) as row:
        order = b.at(I64, out, b.mul(row, n))
        with b.loop(0, n) as i:
            z = b.add(b.load(state), I64(_INCREMENT))
            b.store(z, state)
            for shift, factor in _ROUNDS:
                z = b.mul(b.xor(z, b.lshr(z, I64(shift))), I64(factor))
            # The top 32 bits of z, read as a fraction, choose one of the places 0 to i.
            chosen = b.lshr(b.mul(b.lshr(z, I64(32)), b.add(i, I64(1))), I64(32))
            place = b.at(I64, order, chosen)
            b.write(b.read(I64, place), b.at(I64, order, i))
            b.write(i, place)
    b.ret_void()
    return compile_function(b.function)
