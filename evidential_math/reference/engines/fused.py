"""Trains multilayer perceptrons in machine code, from the batches' rows to Adam's step."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from ...kernels.llvm.network import Network
from ..members import Member
from ..plan import Plan
from .base import BETAS, EPSILON, adopt, split_head
from .network import describe
from .objective import compiled_form
from .order import orders
from .vetting import require_alike

if TYPE_CHECKING:
    from ...kernels.llvm.trainer import Trainer

_EXAMPLES = 1 << 17  # in one call, so that their order fits the cache and Ctrl-C is heard


@functools.cache
def _trainer(network: Network) -> "Trainer":
    from ...kernels.llvm.trainer import Trainer  # llvmlite loads on first use

    return Trainer(network, BETAS, EPSILON)


class Fused:
    def __init__(self, members: Sequence[Member], plan: Plan) -> None:
        described = [describe(member, plan) for member in members]
        require_alike(members)
        trainer = _trainer(described[0][0])
        self._plan, self._arrays = plan, {}
        self._network = described[0][0]
        for member, (_, weights) in zip(members, described, strict=True):
            x = member.x.contiguous()
            state, powers = x.new_zeros(4 * trainer.size), x.new_ones(2, dtype=torch.float64)
            adopt(weights, state)
            y = member.y.float().contiguous()
            self._arrays[member] = state, powers, x.new_zeros(trainer.scratch_size), x, y

    def train(self, epochs: range) -> None:
        plan, first = self._plan, next(iter(self._arrays))
        parts = split_head(first.model)
        assert parts is not None
        # Anew, since a method's settings may have changed while the predictions were read.
        loss, numbers = compiled_form(parts[1], plan.loss, first.y)
        trainer = _trainer(self._network._replace(loss=loss))
        constants = torch.tensor(numbers, dtype=torch.float64, device="cpu")
        settings = plan.batch_size, plan.weight_decay
        for member, arrays in self._arrays.items():
            n = len(member.x)
            chunk = max(1, _EXAMPLES // n)
            for start in range(0, len(epochs), chunk):
                some = epochs[start : start + chunk]
                tables = orders(member.order_key, some, n), torch.from_numpy(plan._rates(some))
                addresses = (x.data_ptr() for x in (*arrays, constants, *tables))
                trainer.train(*addresses, len(some), n, *settings)
