"""The Triton kernels of `evidential_math.kernels.chores`."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from .jit import Function, blocks_for

_STEP = 1024  # values that a block takes at a time
_MOST_BLOCKS = 1024
_LABELS_IN_A_BLOCK = 1 << 16


@functools.cache
def _scaling(factor: torch.dtype, *arrays: torch.dtype) -> Function:
    """After ``loss.backward()`` the factor is 1, and the kernel ends without reading an array."""
    parameters, body = ["factor"], ["f = tl.load(factor)", "if f != 1:"]
    for i in range(len(arrays)):
        parameters += f"x{i}", f"size{i}: tl.int64"
        body += (
            f"    start{i} = tl.program_id(0).to(tl.int64) * {_STEP}",
            f"    while start{i} < size{i}:",
            f"        at{i} = start{i} + tl.arange(0, {_STEP})",
            f"        scaled{i} = f * tl.load(x{i} + at{i}, mask=at{i} < size{i})",
            f"        tl.store(x{i} + at{i}, scaled{i}, mask=at{i} < size{i})",
            f"        start{i} += tl.num_programs(0) * {_STEP}",
        )
    return Function(parameters, body, threads=256)


def scale(arrays: Sequence[Tensor], factor: Tensor) -> None:
    arguments: list[Tensor | int] = [factor]
    dtypes, most = [factor.dtype], 0
    for x in arrays:
        arguments += x, (size := x.numel())
        dtypes.append(x.dtype)
        most = max(most, size)
    _scaling(*dtypes).launch(min(blocks_for(most, _STEP), _MOST_BLOCKS), *arguments)


@functools.cache
def _counting(out: torch.dtype, labels: torch.dtype) -> Function:
    """Each block stores how many of its labels count; a single block stores the reciprocal."""
    parameters = "out", "labels", "stride: tl.int64", "size: tl.int64", "ignored: tl.int64"
    body = (
        f"start = tl.program_id(0).to(tl.int64) * {_LABELS_IN_A_BLOCK}",
        f"stop = tl.minimum(start + {_LABELS_IN_A_BLOCK}, size)",
        f"counts = tl.full(({4 * _STEP},), 0, tl.int32)",
        "while start < stop:",
        f"    at = start + tl.arange(0, {4 * _STEP})",
        "    y = tl.load(labels + at * stride, mask=at < stop)",
        "    counts += ((at < stop) & (y != ignored)).to(tl.int32)",
        f"    start += {4 * _STEP}",
        "count = tl.sum(counts).to(tl.float64)",
        "tl.store(out + tl.program_id(0), tl.where(tl.num_programs(0) == 1, 1 / count, count))",
    )
    return Function(parameters, body, threads=512)


def share(labels: Tensor, ignored: int, dtype: torch.dtype) -> Tensor:
    flat, size = labels if labels.dim() == 1 else labels.reshape(-1), labels.numel()
    blocks = blocks_for(size, _LABELS_IN_A_BLOCK)
    out = labels.new_empty(size=(blocks,) if blocks > 1 else (), dtype=dtype)
    _counting(dtype, labels.dtype).launch(blocks, out, flat, flat.stride(0), size, ignored)
    return out.sum().reciprocal() if blocks > 1 else out
