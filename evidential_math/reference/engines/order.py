"""The order of a member's examples in each epoch.

It is a Fisher–Yates shuffle on the SplitMix64 stream (Steele, Lea and Flood 2014), which can start
at any epoch. It is compiled because NumPy's would take a fifth of the fused engine's time.
"""

import ctypes
import functools
from typing import Any

import torch
from torch import Tensor

from ...kernels.jit import compile_function
from ...kernels.llvm_builder import Builder

_INCREMENT = 0x9E3779B97F4A7C15
_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)


@functools.cache
def _shuffle() -> Any:
    ir = Builder(lanes=1)
    state = ir.cell("i64", "%state")
    with ir.loop("0", "%epochs", 1) as epoch:
        order = ir.at("i64", "%out", ir.let(f"mul i64 {epoch}, %n"))
        with ir.loop("0", "%n", 1) as i:
            z = ir.let(f"add i64 {ir.read(state)}, {_INCREMENT}")
            ir.write(state, z)
            for shift, factor in _ROUNDS:
                z = ir.let(f"xor i64 {z}, {ir.let(f'lshr i64 {z}, {shift}')}")
                z = ir.let(f"mul i64 {z}, {factor}")
            # The top 32 bits are a fraction of the i + 1 places.
            z = ir.let(f"mul i64 {ir.let(f'lshr i64 {z}, 32')}, {ir.let(f'add i64 {i}, 1')}")
            place = ir.at("i64", order, ir.let(f"lshr i64 {z}, 32"))
            ir.emit(f"store i64 {ir.let(f'load i64, ptr {place}')}, ptr {ir.at('i64', order, i)}")
            ir.emit(f"store i64 {i}, ptr {place}")
    head = "define void @shuffle(ptr %out, i64 %state, i64 %epochs, i64 %n)"
    text = f"{head} {{\n{ir.text()}\nret void\n}}"
    return compile_function(text, "shuffle", None, ctypes.c_void_p, *[ctypes.c_uint64] * 3)


def orders(key: int, epochs: range, n: int) -> Tensor:
    """A permutation of n ≥ 1 examples for each of one or more consecutive epochs."""
    out = torch.empty(len(epochs), n, dtype=torch.int64, device="cpu")
    _shuffle()(out.data_ptr(), (key + epochs.start * n * _INCREMENT) % 2**64, len(epochs), n)
    return out
