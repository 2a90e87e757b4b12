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
        self._plan = plan
        self._optimizers = {
            member: torch.optim.Adam(
                member.model.parameters(), plan.learning_rate, weight_decay=plan.weight_decay
            )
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
