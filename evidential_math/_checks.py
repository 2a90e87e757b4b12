"""Checks of tensors' values, with errors that name the argument and the offending value."""

import math

import torch
from torch import Tensor


def readable(x: Tensor) -> bool:
    """Whether Python may branch on x: not while compiling, capturing a graph or under vmap."""
    if torch.compiler.is_compiling() or torch._C._is_tracing() or x.is_meta:
        return False
    if x.is_cuda and torch.cuda.is_current_stream_capturing():
        return False
    while torch._C._functorch.is_functorch_wrapped_tensor(x):
        if torch._C._functorch.is_batchedtensor(x):
            return False
        x = torch._C._functorch.get_unwrapped(x)
    return not isinstance(x, torch._subclasses.FakeTensor)


def require(name: str, x: Tensor, valid: Tensor, requirement: str) -> None:
    """Raise a `ValueError` about the first element of x that is not valid."""
    if readable(valid) and not valid.all():
        index = tuple((~valid).nonzero()[0].tolist())
        place = f" at index {list(index)}" if index else ""
        item = x.detach()[index]
        shown = f"{item.item():.7g}" if item.dim() == 0 and x.is_floating_point() else item.tolist()
        raise ValueError(f"{name} must be {requirement}, got {shown}{place}")


def require_between(name: str, x: Tensor, low: float, high: float, requirement: str) -> None:
    """Require low < x < high. Valid input costs one pass over x."""
    if x.numel() > 0 and readable(x):
        smallest, largest = torch.aminmax(x.detach())
        if not (low < smallest.item() and largest.item() < high):
            require(name, x, (x > low) & (x < high), requirement)


def require_positive(name: str, x: Tensor) -> None:
    require_between(name, x, 0, math.inf, "positive and finite")


def require_finite(name: str, x: Tensor) -> None:
    require_between(name, x, -math.inf, math.inf, "finite")


def require_nonnegative(name: str, x: Tensor) -> None:
    require(name, x, (x >= 0) & (x < math.inf), "non-negative and finite")
