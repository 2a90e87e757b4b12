"""Runs the fused CUDA kernels."""

import functools
import struct
from collections.abc import Sequence

from torch import Tensor

from ..graph import Signature
from .jit import Function, blocks_for, compiles_to_ptx
from .source import LANES, LANES_IN_PLANES, KernelText, threads, tileable
from .tiles import FEW_CLASSES


def lanes_for(classes: int, planes: bool) -> int:
    """How many threads share a row of so many classes.

    A row's own arithmetic is repeated in each of its threads, so few classes get a single one.
    More classes get more threads, which read neighbouring memory and each have a shorter loop. In
    planes it is the rows that are neighbours, and only a long loop is worth sharing.
    """
    if classes <= FEW_CLASSES:
        return 1
    if planes:
        return 1 if classes <= 256 else LANES_IN_PLANES
    few, some, many = LANES
    return few if classes <= 256 else some if classes <= 4096 else many


class Kernel:
    """The Triton functions of one signature: for few classes and for many, whatever the sizes are.

    Few classes that are not contiguous take one more.
    """

    def __init__(self, signature: Signature) -> None:
        self._signature, self._tileable = signature, tileable(signature)
        self._function = functools.cache(self._build)

    def _build(self, shares_rows: bool, *contiguous: int) -> Function:
        source = KernelText(self._signature, shares_rows, contiguous, compiles_to_ptx())
        return Function(source.parameters, source.body, threads(shares_rows), source.aligned)

    def __call__(
        self,
        inputs: Sequence[Tensor],
        gradients: Sequence[Tensor | None],
        values: Tensor | None,
        rows: int,
        classes: int,
    ) -> Tensor:
        """Fill the gradients and the values; without ``values``, return their sum instead."""
        _, slots, dtype, _, _, planes = self._signature
        lanes, many = lanes_for(classes, planes), classes > FEW_CLASSES
        blocks = blocks_for(rows * lanes, threads(many))
        sums = (blocks,) if blocks > 1 else ()
        out = inputs[0].new_empty(size=sums, dtype=dtype) if values is None else values
        arguments: list[Tensor | int] = [out, rows, classes, lanes]
        if planes:
            arguments.append(inputs[0].shape[1])
        no_strides = (0, 0) if planes else (0,)
        for slot, x, gradient in zip(slots, inputs, gradients, strict=True):
            if slot.uniform:
                arguments.append(_bits(x.item()))
            else:
                arguments += x, *(x.stride() or no_strides)
            if gradient is not None:
                arguments += (gradient, gradient.stride(0)) if planes else (gradient,)
        contiguous = () if many else [i for i in self._tileable if inputs[i].is_contiguous()]
        self._function(many, *contiguous).launch(blocks, *arguments)
        return out.sum() if values is None and sums else out


def _bits(number: float) -> int:
    """A double as an integer, since Triton would round a Python float to float32."""
    return int(struct.unpack("q", struct.pack("d", number))[0])
