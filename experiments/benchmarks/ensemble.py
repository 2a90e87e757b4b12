"""The cost of one network's training step in each engine of an ensemble, and in a plain loop."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

import evidential_math as em
from evidential_math.reference.members import Member
from evidential_math.reference.shards import _ENGINES

from .clocks import wall_time
from .race import Effort, Race

_ROWS, _BATCH = 1024, 128


class Training(NamedTuple):
    run: Callable[[], None]
    network_steps: int  # in one run


def rivals(device: torch.device) -> dict[str, Callable[[], Training]]:
    """What makes each way to train. An engine has as many members as a shard."""
    sizes = {"fused": (5, 50), "batched": (25, 2)}  # members, epochs
    if device.type != "cpu":
        sizes = {"batched": (100, 32)}  # so many epochs that the warm-up captures the CUDA graph
    engines = {name: partial(_engine, name, *size, device) for name, size in sizes.items()}
    return {**engines, "plain": partial(_plain, 10, device)}


def measure(device: torch.device, effort: Effort, seed: int) -> dict[str, Any]:
    """The quartiles of the seconds for one network and one step."""
    race, clocks = Race({"plain"}), {}
    for name, make in rivals(device).items():
        with race.attempt(name):
            training = make()
            training.run()
            clocks[name] = partial(_step_time, training, device)
    quartiles = race.run(clocks, effort, seed)
    return {"quartiles": quartiles, "rounds": race.rounds, "left_out": race.left_out}


def _step_time(training: Training, device: torch.device) -> float:
    return wall_time(training.run, device) / training.network_steps


def _network(last: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Linear(1, 32), nn.Softplus(), nn.Linear(32, 32), nn.Softplus(), last)


def _coins(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return random.random((_ROWS, 1)), random.random(_ROWS) < 0.7


def _engine(name: str, members: int, epochs: int, device: torch.device) -> Training:
    plan = em.reference.Plan(
        lambda: _network(em.nn.BernoulliHead(32)), _coins, None, batch_size=_BATCH
    )
    engine = _ENGINES[name]([Member(plan, i, device) for i in range(members)], plan)
    return Training(lambda: engine.train(range(epochs)), members * epochs * _ROWS // _BATCH)


def _plain(epochs: int, device: torch.device) -> Training:
    model = _network(nn.Linear(32, 1)).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    x, y = torch.rand(_ROWS, 1).to(device), (torch.rand(_ROWS, 1) < 0.7).float().to(device)

    def run() -> None:
        for _ in range(epochs):
            for rows in torch.randperm(_ROWS).to(device).split(_BATCH):
                optimizer.zero_grad()
                nn.functional.binary_cross_entropy_with_logits(model(x[rows]), y[rows]).backward()
                optimizer.step()

    return Training(run, epochs * _ROWS // _BATCH)
