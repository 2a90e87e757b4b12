"""Lets a kernel work on a channels-first batch where it lies.

In [N, C, H, W] the elements are no evenly spaced rows, but N planes of H·W neighbours. A kernel for
planes takes each tensor as [planes, inner] or [planes, inner, K], and writes gradients that lie
channels first again.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

FEWEST_ON_CPU = 16  # in a plane; fewer would leave most of a vector idle


class Planes(NamedTuple):
    """The batch axes of a call, as two."""

    shape: tuple[int, ...]
    order: tuple[int, ...]  # of the batch axes in memory, the slowest first
    number: int
    inner: int

    @classmethod
    def of(cls, shape: Sequence[int], strides: Sequence[int], reorder: bool) -> "Planes | None":
        """The planes of a tensor with these batch axes, if it has them."""
        axes = range(len(shape))
        order = sorted(axes, key=lambda axis: -strides[axis]) if reorder else axes
        runs: list[tuple[int, int]] = []  # of evenly spaced elements: their step and their number
        for step, size in ((strides[axis], shape[axis]) for axis in order if shape[axis] > 1):
            continues = runs and runs[-1][0] == step * size
            runs.append((step, size * runs.pop()[1] if continues else size))
        if len(runs) not in (1, 2) or runs[-1][0] != 1:
            return None
        inner = runs[-1][1]
        return cls(tuple(shape), tuple(order), math.prod(shape) // inner, inner)

    @classmethod
    def rows(cls, shape: Sequence[int]) -> "Planes":
        """The contiguous layout, in which each element is a plane of its own."""
        return cls(tuple(shape), tuple(range(len(shape))), math.prod(shape), 1)

    def flat(self, x: Tensor) -> Tensor:
        """x with the two axes in place of its batch axes. It is a copy only if it must be."""
        batch = len(self.shape)
        ordered = x.permute(*self.order, *range(batch, x.dim()))
        return ordered.reshape(self.number, self.inner, *x.shape[batch:])

    def strides(self, last: Sequence[int]) -> tuple[int, ...]:
        """Those of a dense array in these planes, with or without a last axis of channels."""
        strides, step = [0] * len(self.shape), 1
        for axis in reversed(self.order):
            strides[axis] = step if step < self.inner else step * math.prod(last)
            step *= self.shape[axis]
        return *strides, *[self.inner] * len(last)
