"""Compiles a loss kernel and runs it on tensors."""

import dataclasses
import struct
from array import array
from collections.abc import Sequence

import torch
from torch import Tensor

from ..graph import Signature
from . import threads
from .arrays import Scratch
from .jit import compile_function
from .kernel_source import HEADER, KernelSource

_CHUNK = 1 << 14  # values that a thread takes at a time
_NO_STRIDES = 0, 0, 0  # for the axes that an input lacks
_FAILED, _SCRATCH, _CALLEES = map(HEADER.index, ("failed", "scratch", "callees"))
_BYTE = array("B", [0])
_CPU = torch.device("cpu")


class _Code:
    def __init__(self, signature: Signature) -> None:
        source = KernelSource(signature)
        self.function = compile_function(source.function)
        self.scratch_bytes, self.lanes = source.scratch_bytes, source.lanes
        self.callees = source.callees  # which own their machine code
        self.addresses = array("q", [callee.address for callee in self.callees])


class Kernel:
    """Machine code for one signature, on this processor.

    A call first runs the moderate form of the program. If that meets a saturated head or a
    logarithm's special case, the general form starts again. The two agree where both apply.
    """

    def __init__(self, signature: Signature) -> None:
        program = dataclasses.replace(signature.program, moderate=True)
        self._signature, self._moderate = signature, _Code(signature._replace(program=program))
        # Not a `cached_property`: in Python 3.11 that holds a lock, which a fork would inherit.
        self._general: _Code | None = None

    def __call__(
        self,
        inputs: Sequence[Tensor],
        gradients: Sequence[Tensor | None],
        values: Tensor | None,
        rows: int,
        classes: int,
    ) -> Tensor:
        """Fill the gradients and the values; without ``values``, return their sum instead."""
        if planes := self._signature.planes:
            number, inner = inputs[0].shape[:2]
            rows = number * (inner + -inner % self._moderate.lanes)
        chunk = _CHUNK // classes & -16 or 16  # whole vectors
        chunks = -(-rows // chunk)
        entries = [0, 0, 0, rows, chunk, classes, 0 if values is None else values.data_ptr(), 0, 0]
        for i, x in enumerate(inputs):
            strides, gradient = x.stride() + _NO_STRIDES, gradients[i]
            destination = 0 if gradient is None else gradient.data_ptr()
            if planes:
                across = strides[0], 0 if gradient is None else gradient.stride(0)
                entries += x.data_ptr(), strides[1], strides[2], destination, *across
            else:
                entries += x.data_ptr(), strides[0], strides[1], destination
        if planes:
            entries.append(inner)
        entries += [0] * chunks

        table = _run(self._moderate, entries, classes, chunks)
        if table[_FAILED]:
            self._general = self._general or _Code(self._signature)
            table = _run(self._general, entries, classes, chunks)
        if values is not None:
            return values
        dtype = self._signature.dtype
        if chunks == 1 and abs(total := struct.unpack_from("d", table, -8)[0]) < 1e38:
            return torch.scalar_tensor(total, dtype=dtype, device=_CPU)
        return torch.frombuffer(table, dtype=torch.float64)[-chunks:].sum().to(dtype)


def _run(code: _Code, entries: list[int], classes: int, chunks: int) -> "array[int]":
    count = 1 if chunks < 3 else min(torch.get_num_threads(), chunks)
    table = array("q", entries)
    table[_CALLEES] = code.addresses.buffer_info()[0]
    if size := code.scratch_bytes * classes * count:
        scratch = _BYTE * (size + Scratch.LINE)  # several times quicker to get than a tensor
        table[_SCRATCH] = (scratch.buffer_info()[0] + Scratch.LINE - 1) & -Scratch.LINE
    threads.call(code.function, table.buffer_info()[0], count)
    return table
