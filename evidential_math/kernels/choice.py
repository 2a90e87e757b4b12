"""Which back end serves a call."""

import functools
import importlib.util
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad

Backend = Literal["llvm", "triton", "torch"]

_TRITON_MAX_CLASSES = 4096  # a Triton block holds all the classes of an element in registers
_forced: ContextVar[Backend | None] = ContextVar("backend", default=None)
forced = _forced.get
_PLAIN = Tensor, torch.nn.Parameter


def available_backends(device: torch.device | str = "cpu") -> tuple[Backend, ...]:
    """The back ends that can run on a device, the default first.

    ``"llvm"`` is the fused CPU kernel, ``"triton"`` the fused CUDA kernel, and ``"torch"`` plain
    torch operations. With ``TRITON_INTERPRET=1`` in the environment from before Triton is
    imported, ``"triton"`` also runs on the CPU, slowly, in Triton's interpreter.

    >>> available_backends("meta")
    ('torch',)
    """
    device = torch.device(device)
    if device.type == "cpu":
        interpreted = os.environ.get("TRITON_INTERPRET") == "1" and _has_triton()
        return ("llvm", "triton", "torch") if interpreted else ("llvm", "torch")
    if device.type == "cuda" and _triton_supports(device):
        return ("triton", "torch")
    return ("torch",)


@contextmanager
def use_backend(name: Backend) -> Iterator[None]:
    """Evaluate closed forms on one back end inside a ``with`` block, to test or compare them.

    Transforms that a fused kernel cannot serve (`torch.func`, `torch.compile`, derivatives of
    gradients) still use ``"torch"``.

    >>> import evidential_math as em
    >>> with use_backend("torch"):
    ...     em.Gamma(3.0, 2.0).entropy()
    tensor(1.1544)
    """
    if name not in ("llvm", "triton", "torch"):
        raise ValueError(f"name must be 'llvm', 'triton' or 'torch', got {name!r}")
    token = _forced.set(name)
    try:
        yield
    finally:
        _forced.reset(token)


def is_transformed(tensors: Sequence[Tensor]) -> bool:
    """Whether torch needs to see the operations, which a kernel that reads memory would hide."""
    for x in tensors:
        if type(x) not in _PLAIN or not torch._C._has_storage(x) or x.is_neg():
            return True
    return (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._is_tracing()
        or (torch._C._len_torch_dispatch_stack() > 0 and _is_traced())
    )


def _is_traced() -> bool:
    keys = torch._C._TorchDispatchModeKey
    return any(torch._C._get_dispatch_mode(key) is not None for key in (keys.PROXY, keys.FAKE))


def choose(tensors: Sequence[Tensor], classes: int) -> Backend:
    """The back end for a call on these tensors, which are all on one device."""
    if is_transformed(tensors):
        return "torch"
    name, first = forced(), tensors[0]
    if name is None and first.is_cpu:
        return "llvm"
    available = available_backends(first.device)
    if name is None:
        return available[0] if classes <= _TRITON_MAX_CLASSES else "torch"
    if name not in available:
        raise ValueError(f"back end {name!r} cannot run on {first.device}; use one of {available}")
    return name


@functools.cache
def _has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


@functools.cache
def _triton_supports(device: torch.device) -> bool:
    """Triton's README lists compute capability 8.0 as the oldest that it supports."""
    return _has_triton() and torch.cuda.get_device_capability(device) >= (8, 0)
