"""The two small steps around a loss's kernel, each of which is one launch with Triton."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch_internals import is_transformed
from . import backends
from .fallback import Guarded


def _with_triton(name: str, plain: Callable[..., Any]) -> Guarded:
    return Guarded(
        lambda: getattr(importlib.import_module(".triton.chores", __package__), name), plain
    )


def _plain_scale(arrays: Sequence[Tensor], factor: Tensor) -> None:
    for array in arrays:
        array.mul_(factor)


def _plain_share(labels: Tensor, ignored: int, dtype: torch.dtype) -> Tensor:
    return (labels != ignored).sum().to(dtype).reciprocal()


_scale, _share = _with_triton("scale", _plain_scale), _with_triton("share", _plain_share)


def scale(backend: backends.Backend, arrays: Sequence[Tensor], factor: Tensor) -> None:
    """Multiply contiguous arrays by a scalar, in place."""
    (_scale if backend == "triton" else _plain_scale)(arrays, factor)


def share(labels: Tensor, ignored: int, dtype: torch.dtype) -> Tensor:
    """1/n, where n of the labels are not the ignored one."""
    hidden = torch.compiler.is_compiling() or is_transformed([labels])
    fused = not hidden and labels.numel() > 0
    return share_on(backends.choose(labels.device) if fused else "torch", labels, ignored, dtype)


def share_on(backend: backends.Backend, labels: Tensor, ignored: int, dtype: torch.dtype) -> Tensor:
    """`share`, for labels that this back end is known to serve."""
    return (_share if backend == "triton" else _plain_share)(labels, ignored, dtype)
