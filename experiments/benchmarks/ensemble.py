"""The cost of one network's training step in each engine of an ensemble, and in a plain loop."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

import evidential_math as em
from evidential_math.reference import Objective
from evidential_math.reference.members import Member
from evidential_math.reference.shards import _ENGINES

from .. import textbook
from ..textbook import Function
from .clocks import Clock, wall_time
from .race import Effort, contest

_ROWS, _BATCH = 1024, 128


class Training(NamedTuple):
    run: Callable[[], None]
    network_steps: int  # in one run


class Fitting(NamedTuple):
    head: Callable[[], em.nn.Head]
    targets: Callable[[np.random.Generator], np.ndarray]
    loss: Function  # for the engines
    textbook: Function  # of the raw outputs and y, for the plain loop


PROBLEMS = {
    "a label": Fitting(
        lambda: em.nn.BernoulliHead(32),
        lambda random: (random.random(_ROWS) < 0.7).astype(float),
        Objective(),
        lambda raw, y: nn.functional.binary_cross_entropy_with_logits(raw[:, 0], y),
    ),
    "Amini2020": Fitting(
        lambda: em.nn.NormalInverseGammaHead(32),
        lambda random: random.normal(size=_ROWS),
        em.methods.Amini2020(0.01),
        textbook.nig_head(textbook.amini(0.01)),
    ),
    "two targets, NIW": Fitting(
        lambda: em.nn.NormalInverseWishartHead(32, 2),
        lambda random: random.normal(size=(_ROWS, 2)),
        Objective("inner"),
        textbook.niw_head(textbook.niw_inner),
    ),
}


def rivals(case: str, device: torch.device) -> dict[str, Callable[[], Training]]:
    """What makes each way to train. An engine has as many members as a shard."""
    problem, sizes = PROBLEMS[case], {"fused": (5, 50), "batched": (25, 2)}  # members, epochs
    if device.type != "cpu":
        sizes = {"batched": (100, 32)}  # so many epochs that the warm-up captures the CUDA graph
    engines = {name: partial(_engine, problem, name, *size, device) for name, size in sizes.items()}
    return {**engines, "plain": partial(_plain, problem, 10, device)}


def measure(case: str, device: torch.device, effort: Effort, seed: int) -> dict[str, Any]:
    """The quartiles of the seconds for one network and one step."""

    def clock(make: Callable[[], Training]) -> Clock:
        run, steps = make()
        return lambda: wall_time(run, device) / steps

    makers = {name: partial(clock, make) for name, make in rivals(case, device).items()}
    return contest(case, makers, "plain", effort, seed)


def _network(last: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Linear(1, 32), nn.Softplus(), nn.Linear(32, 32), nn.Softplus(), last)


def _data(problem: Fitting, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return random.random((_ROWS, 1)), problem.targets(random)


def _engine(
    problem: Fitting, name: str, members: int, epochs: int, device: torch.device
) -> Training:
    model, data = lambda: _network(problem.head()), partial(_data, problem)
    plan = em.reference.Plan(
        model,
        data,
        None,
        loss=problem.loss,
        batch_size=_BATCH,
        learning_rate=1e-3,
        schedule="constant",
    )
    engine = _ENGINES[name]([Member(plan, i, device) for i in range(members)], plan)
    return Training(lambda: engine.train(range(epochs)), members * epochs * _ROWS // _BATCH)


def _plain(problem: Fitting, epochs: int, device: torch.device) -> Training:
    model = _network(nn.Linear(32, problem.head().raw_features)).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    x, y = (torch.tensor(x).float().to(device) for x in _data(problem, np.random.default_rng(0)))

    def run() -> None:
        for _ in range(epochs):
            for rows in torch.randperm(_ROWS).to(device).split(_BATCH):
                optimizer.zero_grad()
                problem.textbook(model(x[rows]), y[rows]).mean().backward()
                optimizer.step()

    return Training(run, epochs * _ROWS // _BATCH)
