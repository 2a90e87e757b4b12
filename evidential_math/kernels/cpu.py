"""Runs the fused CPU kernels."""

import ctypes
import functools
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from .graph import Signature
from .jit import compile_function
from .llvm_source import Source

_GRAIN = 1 << 16  # fewer values than this do not repay waking a thread
_ARGUMENTS = ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="evidential_math")


if hasattr(os, "register_at_fork"):  # threads do not survive a fork
    os.register_at_fork(after_in_child=_pool.cache_clear)


class Kernel:
    """Machine code for one signature, on this processor."""

    def __init__(self, signature: Signature) -> None:
        source = Source(signature)
        self._function = compile_function(source.text, "kernel", ctypes.c_double, *_ARGUMENTS)
        self._scratch_bytes = source.scratch_bytes
        self._dtype = signature.dtype

    def __call__(
        self,
        inputs: Sequence[Tensor],
        gradients: Sequence[Tensor | None],
        values: Tensor | None,
        rows: int,
        classes: int,
    ) -> Tensor:
        """Fill the gradients and the values; without ``values``, return their sum instead."""
        entries = [classes, 0 if values is None else values.data_ptr()]
        for x, gradient in zip(inputs, gradients, strict=True):
            strides = (*x.stride(), 0, 0)
            entries += x.data_ptr(), *strides[:2], 0 if gradient is None else gradient.data_ptr()
        table = (ctypes.c_int64 * len(entries))(*entries)

        def run(start: int, stop: int) -> float:
            size = self._scratch_bytes * classes
            scratch = (ctypes.c_char * size)() if size else None
            return float(self._function(table, start, min(stop, rows), scratch))

        threads = max(1, min(torch.get_num_threads(), rows * classes // _GRAIN))
        share = math.ceil(rows / threads)
        others = [_pool().submit(run, i, i + share) for i in range(share, rows, share)]
        try:
            total = run(0, share)
        finally:  # even on an interrupt, the buffers must outlive the threads that write to them
            parts = [other.result() for other in others]
        if values is not None:
            return values
        return torch.scalar_tensor(total + sum(parts), dtype=torch.float64, device="cpu").to(
            self._dtype
        )
