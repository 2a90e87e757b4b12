"""Runs the fused CUDA kernels."""

import struct
from collections.abc import Sequence

import triton
from torch import Tensor

from ..graph import Signature
from .jit import Function, compiles_to_ptx
from .source import Source, Tile


def tile(classes: int) -> Tile:
    """How a block's threads share rows of so many classes.

    A row's own arithmetic is repeated in each of its threads, so few classes get a single one.
    More classes get more threads, which read neighbouring memory and each have a shorter loop.
    """
    if classes <= 16:
        return Tile(rows=128, lanes=1)
    if classes <= 128:
        return Tile(rows=16, lanes=8)
    return Tile(rows=4, lanes=32) if classes <= 2048 else Tile(rows=1, lanes=256)


class Kernel:
    """The Triton functions of one signature: one for each tile, whatever the sizes are."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._functions: dict[Tile, Function] = {}

    def __call__(
        self,
        inputs: Sequence[Tensor],
        gradients: Sequence[Tensor | None],
        values: Tensor | None,
        rows: int,
        classes: int,
    ) -> Tensor:
        """Fill the gradients and the values; without ``values``, return their sum instead."""
        shape = tile(classes)
        if shape not in self._functions:
            source = Source(self._signature, shape, compiles_to_ptx())
            self._functions[shape] = Function(
                source.parameters, source.body, shape.threads, source.aligned
            )
        blocks, dtype = triton.cdiv(rows, shape.rows), self._signature.dtype
        sums = (blocks,) if blocks > 1 else ()
        out = inputs[0].new_empty(sums, dtype=dtype) if values is None else values
        arguments: list[Tensor | int] = [rows, classes]
        for i, (x, gradient) in enumerate(zip(inputs, gradients, strict=True)):
            if self._signature.slots[i].uniform:
                arguments.append(_bits(x.item()))
            else:
                arguments += x, *(x.stride() or (0,))
            if gradient is not None:
                arguments.append(gradient)
        self._functions[shape].launch(blocks, out, *arguments)
        return out.sum() if values is None and sums else out


def _bits(number: float) -> int:
    """A double as an integer, since Triton would round a Python float to float32."""
    return int(struct.unpack("q", struct.pack("d", number))[0])
