"""Refuses tensors whose memory does not hold their values.

torch lets a storage shrink under its tensors, as sharded training does to free it. A kernel would
then read memory that is not theirs, and so would most of torch's own operations.
"""

import functools

import torch
from torch import Tensor

from ._torch_internals import stored_tensor


@functools.lru_cache(1024)
def _span(shape: torch.Size, strides: tuple[int, ...]) -> int:
    """How many elements of a storage lie from a tensor's first to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def require_memory(name: str, *tensors: Tensor) -> None:
    """Require that the storage of each ordinary, strided tensor reaches to its last element."""
    for x in tensors:
        span = x.numel() if x.is_contiguous() else _span(x.shape, x.stride())
        needed = (x.storage_offset() + span) * x.itemsize
        if (size := x.untyped_storage().nbytes()) < needed and x.numel() > 0:
            raise ValueError(
                f"{name} needs {needed} bytes for its shape {list(x.shape)}, but its storage has "
                f"{size}: it was freed or resized"
            )


def require_dense(name: str, *tensors: Tensor) -> None:
    """Require tensors of any kind to have a value for each index, as far as we can tell."""
    compiling = torch.compiler.is_compiling()
    for x in tensors:
        if not compiling and _fills_its_storage(x):
            continue
        if x.is_nested:
            raise TypeError(f"{name} must not be a nested tensor: pad it, and pass a mask")
        if x.layout is not torch.strided:
            raise TypeError(f"{name} has the layout {x.layout}: convert it with to_dense()")
        if x.is_quantized:
            raise TypeError(f"{name} must not be quantised: convert it with dequantize()")
        if not compiling and (stored := stored_tensor(x)) is not None:
            require_memory(name, stored)


def _fills_its_storage(x: Tensor) -> bool:
    """The usual case, which a small call must recognise quickly."""
    try:
        return (
            type(x) is Tensor
            and x.untyped_storage().nbytes() == x.nbytes
            and x.is_contiguous()
            and not (x.storage_offset() or x.is_nested or x.is_quantized)
        )
    except RuntimeError:  # it has no storage
        return False
