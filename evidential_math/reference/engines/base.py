"""What the engines share."""

import copy
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from ...nn import Head
from ..members import Member
from ..plan import Plan

BETAS, EPSILON = (0.9, 0.999), 1e-8  # the defaults of torch.optim.Adam
# How a distribution that checks its parameters answers those of a diverged network.
REJECTIONS = ValueError, torch.linalg.LinAlgError  # type: ignore[attr-defined]


class Unsupported(ValueError):
    """An engine cannot train these members. It says so before it changes any of them."""


class Engine(Protocol):
    def __init__(self, members: Sequence[Member], plan: Plan) -> None: ...

    def train(self, epochs: range) -> None:
        """Run these epochs, and leave each member's weights in its model."""


def is_patched(module: torch.nn.Module) -> bool:
    """Whether the `forward` of its class was written elsewhere than the class."""
    kind = type(module)
    return getattr(kind.forward, "__globals__", {}).get("__name__") != kind.__module__


def split_head(model: torch.nn.Module) -> tuple[torch.nn.Sequential, Head] | None:
    """The layers up to the raw outputs, and a head without weights; None for other models."""

    def flat(module: torch.nn.Module) -> list[torch.nn.Module]:
        if type(module) is not torch.nn.Sequential or is_patched(module):
            return [module]
        return [layer for child in module if child is not None for layer in flat(child)]

    *layers, head = flat(model)
    if not isinstance(head, Head) or head.dim != -1 or is_patched(head):
        return None
    if type(head).__module__ not in ("evidential_math.nn.heads", "evidential_math.nn.first_order"):
        return None  # a subclass may do anything
    bare = copy.copy(head)
    vars(bare).update(linear=None, in_features=None)  # `setattr` would reach the original's layer
    return torch.nn.Sequential(*layers, *filter(None, [head.linear])), bare


def adopt(tensors: Sequence[Tensor], storage: Tensor) -> None:
    """Move tensors into the start of a flat one, so that whoever updates it updates them."""
    sizes = [x.numel() for x in tensors]
    for x, place in zip(tensors, storage[: sum(sizes)].detach().split(sizes), strict=True):
        x.data = place.view(x.shape).copy_(x.detach())
