"""Checks of tensors' values, with errors that name the argument and the offending value."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor

from ._torch_internals import has_values, in_torch_func


class _Check(NamedTuple):
    """A check that passes if low < smallest and largest < high. ``explain`` raises its error."""

    smallest: Tensor
    largest: Tensor
    low: float
    high: float
    explain: Callable[[], None]


class _Postponed:
    """The checks of a ``with`` block on one device. Its end reads all their results in one copy."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.checks: list[_Check] = []

    def __enter__(self) -> None:
        self._token = _postponed.set(self)

    def __exit__(self, error: object, *_: object) -> None:
        _postponed.reset(self._token)
        if self.checks and error is None:
            ends = torch.stack([x for check in self.checks for x in check[:2]]).tolist()
            for check, smallest, largest in zip(self.checks, ends[::2], ends[1::2], strict=True):
                if not (check.low < smallest and largest < check.high):
                    check.explain()


_postponed: ContextVar[_Postponed | None] = ContextVar("checks", default=None)
_AT_ONCE = nullcontext()


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def readable(x: Tensor) -> bool:
    """Whether Python may branch on x: not while compiling, capturing a graph or under vmap."""
    return not (
        torch.compiler.is_compiling() or (x.is_cuda and is_capturing(x.device))
    ) and has_values(x)


def together(like: Tensor) -> AbstractContextManager[None]:
    """Makes the checks of a ``with`` block at its end, so that they wait for the device once."""
    if like.is_cpu or torch.compiler.is_compiling() or in_torch_func():
        return _AT_ONCE
    return _AT_ONCE if _postponed.get() else _Postponed(like.device)


def _decide(check: _Check) -> None:
    """Make a check now, or leave it to the enclosing `together`."""
    postponed = _postponed.get()
    if postponed and postponed.device == check.smallest.device:
        postponed.checks.append(check)
    elif not (check.low < check.smallest.item() and check.largest.item() < check.high):
        check.explain()


def _explain(name: str, x: Tensor, valid: Tensor, requirement: str) -> None:
    if not valid.all():
        index = tuple((~valid).nonzero()[0].tolist())
        place = f" at index {list(index)}" if index else ""
        item = x.detach()[index]
        shown = f"{item.item():.7g}" if item.dim() == 0 and x.is_floating_point() else item.tolist()
        raise ValueError(f"{name} must be {requirement}, got {shown}{place}")


def require(name: str, x: Tensor, valid: Tensor, requirement: str) -> None:
    """Raise a `ValueError` about the first element of x that is not valid."""
    if readable(valid):
        passed = valid.all()
        _decide(_Check(passed, passed, 0, 2, lambda: _explain(name, x, valid, requirement)))


def require_between(name: str, x: Tensor, low: float, high: float, requirement: str) -> None:
    """Require low < x < high. Valid input costs one pass over x."""

    def explain() -> None:
        _explain(name, x, (x > low) & (x < high), requirement)

    if x.numel() > 0 and readable(x):
        smallest, largest = torch.aminmax(x.detach())
        # On the CPU there is nothing to wait for, and a small call feels each further step.
        if not (x.is_cpu and low < smallest.item() and largest.item() < high):
            _decide(_Check(smallest, largest, low, high, explain))


def require_positive(name: str, x: Tensor) -> None:
    require_between(name, x, 0, math.inf, "positive and finite")


def require_finite(name: str, x: Tensor) -> None:
    require_between(name, x, -math.inf, math.inf, "finite")


def require_nonnegative(name: str, x: Tensor) -> None:
    require(name, x, (x >= 0) & (x < math.inf), "non-negative and finite")


def positive(name: str, value: float) -> float:
    """A setting that is one number, checked."""
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive and finite, got {value}")
    return float(value)


def nonnegative(name: str, value: float) -> float:
    """The same for one that may be 0."""
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be non-negative and finite, got {value}")
    return float(value)
