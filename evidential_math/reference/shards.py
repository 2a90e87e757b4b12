"""Trains a shard: some consecutive members of one ensemble."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .engines.base import REJECTIONS, Engine, Unsupported
from .engines.batched import Batched
from .engines.fused import Fused
from .engines.loop import Loop
from .engines.network import describe
from .members import Member
from .plan import Plan, training_mode

_ENGINES: dict[str, type[Engine]] = {"fused": Fused, "batched": Batched, "loop": Loop}
_VALUES = 1 << 24  # weights and data in one shard, which bounds the memory whatever d is


class Shard(NamedTuple):
    """Arrays with the members on axis 0. The predictions have the recorded epochs on axis 1."""

    predictions: dict[str, np.ndarray]
    losses: np.ndarray  # NaN for a member that diverged
    engine: str


def shard_size(plan: Plan, first: Member) -> int:
    """It depends on the plan and not on the workers, so that neither do the results."""
    values = 8 * sum(p.numel() for p in first.model.parameters()) + first.x.numel()
    most = 1000 if first.device.type == "cuda" else 25
    if plan.engine in ("auto", "fused"):
        with contextlib.suppress(Unsupported):
            describe(first, plan)
            most = 5  # it gains nothing from company, and small shards share out evenly
    return max(1, min(most, _VALUES // values))


def train_shard(plan: Plan, indices: range, device: torch.device) -> Shard:
    with one_thread(), training_mode():
        members = [Member(plan, index, device) for index in indices]
        weights = [id(p) for member in members for p in member.model.parameters()]
        if len(set(weights)) < len(weights):
            raise ValueError("make_model must return a new model each time, with no shared weights")
        inputs = members[0].tensor(plan.inputs)
        recorded = plan._recorded_epochs
        predictions = {
            name: np.full((len(members), len(recorded), *x.shape), np.nan, x.dtype)
            for name, x in read(plan, members[0], inputs).items()
        }
        name, engine = _start(members, plan)
        losses = np.full(len(members), np.nan)
        for record, (start, stop) in enumerate(zip([0, *recorded], recorded, strict=False)):
            engine.train(range(start, stop))
            for i, member in enumerate(members):
                if not all(p.isfinite().all() for p in member.model.parameters()):
                    continue
                with contextlib.suppress(*REJECTIONS), member.noise(stop):
                    for key, x in read(plan, member, inputs).items():
                        predictions[key][i, record] = x
                    if stop == plan.epochs and math.isfinite(loss := member.loss()):
                        losses[i] = loss
    return Shard(predictions, losses, name)


def train_networks(plan: Plan, indices: range, device: torch.device) -> list[torch.nn.Module]:
    """These members' networks themselves, frozen and on the CPU. Some may have diverged."""
    with one_thread(), training_mode():
        members = [Member(plan, index, device) for index in indices]
        _start(members, plan)[1].train(range(plan.epochs))
    return [member.model.cpu().eval().requires_grad_(False) for member in members]


def read(plan: Plan, member: Member, inputs: torch.Tensor) -> dict[str, Any]:
    with torch.no_grad():
        tensors = plan.read(member.predict(inputs))
    return {
        name: (x if x.dtype == torch.float64 else x.float()).numpy(force=True)
        for name, x in tensors.items()
    }


def _start(members: Sequence[Member], plan: Plan) -> tuple[str, Engine]:
    if plan.engine != "auto":
        return plan.engine, _ENGINES[plan.engine](members, plan)
    for name in "fused", "batched":
        with contextlib.suppress(Unsupported):
            return name, _ENGINES[name](members, plan)
    return "loop", Loop(members, plan)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Shards are the parallelism, and a sum's rounding would depend on the number of threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
