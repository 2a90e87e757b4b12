"""Trains any model, one member after the other."""

import math
from collections.abc import Sequence

import torch

from ..members import Member
from ..plan import Plan
from .base import REJECTIONS
from .order import orders


class Loop:
    def __init__(self, members: Sequence[Member], plan: Plan) -> None:
        _require_own_memory(members)
        self._plan = plan
        self._optimizers = {
            member: torch.optim.Adam(member.model.parameters(), weight_decay=plan.weight_decay)
            for member in members
        }

    def train(self, epochs: range) -> None:
        for member in list(self._optimizers):
            if not all(self._epoch(member, epoch) for epoch in epochs):
                del self._optimizers[member]
                for weights in member.model.parameters():
                    weights.detach().fill_(math.nan)

    def _epoch(self, member: Member, epoch: int) -> bool:
        """False if the member has diverged."""
        optimizer = self._optimizers[member]
        (order,) = orders(member.order_key, range(epoch, epoch + 1), len(member.x))
        optimizer.param_groups[0]["lr"] = self._plan._rates(range(epoch, epoch + 1)).item()
        with member.noise(epoch):
            for batch in order.to(member.device).split(self._plan.batch_size):
                optimizer.zero_grad()
                try:
                    self._plan.loss(
                        member.model(member.x[batch]), member.y[batch]
                    ).mean().backward()
                except REJECTIONS:
                    if not optimizer.state:  # before the first step, it is no divergence
                        raise
                    return False
                optimizer.step()
        return all(weights.isfinite().all() for weights in member.model.parameters())


def _require_own_memory(members: Sequence[Member]) -> None:
    """The other engines copy the weights. Here one member's steps would move another's."""
    owners: dict[int, Member] = {}
    for member in members:
        for x in member.model.parameters():
            address = x.data_ptr() if x.requires_grad and x.layout == torch.strided else 0
            if address and owners.setdefault(address, member) is not member:
                raise ValueError(
                    "make_model returned models whose weights share memory: clone the tensor "
                    "that they start from"
                )
