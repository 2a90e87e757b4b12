"""What the engines share."""

import copy
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from ..._torch_internals import has_hooks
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


def require_alike(members: Sequence[Member]) -> None:
    def outline(member: Member) -> object:
        tensors = *member.model.parameters(), *member.model.buffers(), member.x, member.y
        return repr(member.model), [(x.shape, x.dtype, x.requires_grad) for x in tensors]

    if any(outline(member) != outline(members[0]) for member in members[1:]):
        raise Unsupported("the members differ in their layers or in the size of their data")


def split_head(model: torch.nn.Module) -> tuple[torch.nn.Sequential, Head] | None:
    """The layers up to the raw outputs, and a head without weights; None for other models."""

    def flat(module: torch.nn.Module) -> list[torch.nn.Module]:
        if type(module) is not torch.nn.Sequential:
            return [module]
        return [layer for child in module if child is not None for layer in flat(child)]

    *layers, head = flat(model)
    if not isinstance(head, Head) or head.dim != -1 or has_hooks(model):
        return None
    if type(head).__module__ not in ("evidential_math.nn.heads", "evidential_math.nn.first_order"):
        return None  # a subclass may do anything
    bare = copy.deepcopy(head)
    bare.linear = bare.in_features = None
    return torch.nn.Sequential(*layers, *filter(None, [head.linear])), bare


def adopt(tensors: Sequence[Tensor], storage: Tensor) -> None:
    """Move tensors into the start of a flat one, so that whoever updates it updates them."""
    sizes = [x.numel() for x in tensors]
    for x, place in zip(tensors, storage[: sum(sizes)].detach().split(sizes), strict=True):
        x.data = place.view(x.shape).copy_(x.detach())
