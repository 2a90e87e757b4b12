"""Keeps a head's parameters, and their gradients, in the one array that the network has for them.

The kernels then read and write that array where it lies, and the backward pass has nothing to
stack.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._torch_internals import direct_apply, is_transformed

WORTHWHILE = 1 << 12


class Arrangement(NamedTuple):
    """How the first inputs of a call lie in memory."""

    strides: tuple[int, ...]  # of the very first
    columns: int = 0  # how many are the columns of one array: 0, 2 or 4
    interleaved: bool = False  # whether that array is contiguous


def is_worthwhile(x: Tensor) -> bool:
    """On the CPU, stacking a few thousand gradients is quicker than checking their layout."""
    return x.numel() >= WORTHWHILE or not x.is_cpu


def arrangement(tensors: Sequence[Tensor]) -> Arrangement | None:
    """None if it is not worth knowing."""
    if not is_worthwhile(first := tensors[0]):
        return None
    for count in 4, 2:
        if len(tensors) >= count and (found := _as_columns(tensors[:count])):
            return found
    return Arrangement(first.stride())


def are_columns(tensors: Sequence[Tensor]) -> bool:
    """Whether the tensors are all the ``x[..., i]``, in order, of an x without gaps or overlaps."""
    return _as_columns(tensors) is not None


def _as_columns(tensors: Sequence[Tensor]) -> Arrangement | None:
    first = tensors[0]
    start = first.storage_offset()
    step = tensors[1].storage_offset() - start
    if step <= 0:
        return None
    kind = first.shape, first.stride(), first.dtype, first.requires_grad
    address, step_in_bytes = first.data_ptr(), step * first.itemsize
    for i, x in enumerate(tensors[1:], 1):
        # Together these two show that x has the same storage.
        if x.storage_offset() != start + i * step or x.data_ptr() != address + i * step_in_bytes:
            return None
        if (x.shape, x.stride(), x.dtype, x.requires_grad) != kind:
            return None
    return _if_dense(*kind[:2], len(tensors), step)


@functools.lru_cache(1024)
def _if_dense(
    shape: torch.Size, strides: tuple[int, ...], count: int, step: int
) -> Arrangement | None:
    axes = [(stride, size) for stride, size in zip(strides, shape, strict=True) if size != 1]
    axes.append((step, count))
    expected = 1
    for stride, size in sorted(axes):
        if stride != expected:
            return None
        expected *= size
    return Arrangement(strides, count, interleaved=axes == sorted(axes, reverse=True))


def _joined(columns: Sequence[Tensor]) -> Tensor:
    """The array of which these are the columns."""
    first = columns[0]
    step = columns[1].storage_offset() - first.storage_offset()
    return first.as_strided((*first.shape, len(columns)), (*first.stride(), step))


def unbind(x: Tensor, dim: int) -> tuple[Tensor, ...]:
    """``x.unbind(dim)``."""
    if x.shape[dim] == 1:
        return (x.squeeze(dim),)
    if torch.compiler.is_compiling() or not is_worthwhile(x) or is_transformed([x]):
        return x.unbind(dim)
    return _unbind(x, dim)


class _Unbind(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int) -> tuple[Tensor, ...]:
        ctx.dim = dim
        return x.unbind(dim)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled() or is_transformed(gradients) or not are_columns(gradients):
            return torch.stack(gradients, ctx.dim), None
        whole = _joined(gradients)
        return whole if ctx.dim == -1 else whole.movedim(-1, ctx.dim), None


_unbind = direct_apply(_Unbind)
