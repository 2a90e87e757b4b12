"""Trains multilayer perceptrons in machine code, from the batches' rows to Adam's step."""

import functools
from collections.abc import Sequence
from ctypes import c_float, c_int64, c_void_p
from typing import Any

import torch

from ...kernels.jit import compile_function
from ..members import Member
from ..plan import Objective, Plan
from .base import adopt, require_alike
from .fused_source import Source
from .network import Network, describe
from .order import orders

_EXAMPLES = 1 << 17  # in one call, so that their order fits the cache and Ctrl-C is heard


@functools.cache
def _compiled(network: Network) -> tuple[Any, int, int]:
    source = Source(network)
    arguments = *[c_void_p] * 7, *[c_int64] * 3, c_float, c_float
    return compile_function(source.text, "train", None, *arguments), source.size, source.scratch


class Fused:
    def __init__(self, members: Sequence[Member], plan: Plan) -> None:
        require_alike(members)
        described = [describe(member, plan) for member in members]
        self._function, size, scratch = _compiled(described[0][0])
        self._plan, self._arrays = plan, {}
        for member, (_, weights) in zip(members, described, strict=True):
            x = member.x.contiguous()
            state, powers = x.new_zeros(4 * size), x.new_ones(2, dtype=torch.float64)
            adopt(weights, state)
            y = member.y.float().contiguous()
            self._arrays[member] = state, powers, x.new_zeros(scratch), x, y

    def train(self, epochs: range) -> None:
        plan = self._plan
        assert isinstance(plan.loss, Objective)
        settings = plan.batch_size, plan.weight_decay, -plan.loss.entropy_weight
        for member, arrays in self._arrays.items():
            n = len(member.x)
            chunk = max(1, _EXAMPLES // n)
            for start in range(0, len(epochs), chunk):
                some = epochs[start : start + chunk]
                tables = orders(member.order_key, some, n), torch.from_numpy(plan._rates(some))
                self._function(*(x.data_ptr() for x in (*arrays, *tables)), len(some), n, *settings)
