"""Which back end serves a call."""

import functools
import importlib.util
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import torch

Backend = Literal["llvm", "triton", "torch"]

_forced: ContextVar[Backend | None] = ContextVar("backend", default=None)
forced = _forced.get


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
    if device.type == "cuda" and _obstacle(device) is None:
        return ("triton", "torch")
    return ("torch",)


@contextmanager
def use_backend(name: Backend) -> Iterator[None]:
    """Evaluate closed forms on one back end inside a ``with`` block, to test or compare them.

    Transforms that a fused kernel cannot serve (forward mode, tracing, derivatives of
    gradients) still use ``"torch"``. A kernel that cannot be compiled raises its error here, where
    otherwise it would fall back on ``"torch"`` with a warning.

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


def choose(device: torch.device) -> Backend:
    """The back end for a call that torch does not transform."""
    name = forced()
    if name is None:
        return "llvm" if device.type == "cpu" else _default(device)
    if name not in (available := available_backends(device)):
        raise ValueError(f"back end {name!r} cannot run on {device}; use one of {available}")
    return name


def fallback_message(cause: str) -> str:
    return (
        f"evidential_math falls back on plain torch operations, because {cause}. The results are "
        "as exact, but a loss takes several hundred operations in place of three or four, and is "
        "slower than the textbook formula."
    )


@functools.cache
def _default(device: torch.device) -> Backend:
    if device.type == "cuda" and (obstacle := _obstacle(device)):
        warnings.warn(fallback_message(obstacle), RuntimeWarning, stacklevel=2)
    return available_backends(device)[0]


@functools.cache
def _has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def _obstacle(device: torch.device) -> str | None:
    """Why Triton cannot run on a CUDA device. The oldest is that of torch's own compiler."""
    if not _has_triton():
        return "Triton is not installed"
    major, minor = torch.cuda.get_device_capability(device)
    return f"Triton needs compute capability 7.0, not {major}.{minor}" if major < 7 else None
