"""Chooses a learning rate at which the networks of a reference come to rest."""

import contextlib
import functools
import itertools
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .engines.base import REJECTIONS
from .members import Member
from .plan import Plan, training_mode
from .shards import train_networks
from .storage import stored_setting

RATES = 0.001, 0.003, 0.01, 0.03, 0.1
_NETWORKS = 4
_FEW_STEPS = 500  # in fewer, every rate may do about as badly, so longer runs compete too
_SHARE = 0.25  # of the optimism, which is twice a fit's excess risk: a spread about 20% too wide


def with_rate(plan: Plan, device: torch.device, folder: Path | None) -> Plan:
    """The plan with its own rate, or else with the stored ensemble's, or else with the pilot's."""
    if plan.learning_rate is not None:
        return plan
    stored = folder and stored_setting(folder, "learning_rate")
    return replace(plan, learning_rate=stored if stored in RATES else _resting_rate(plan, device))


def _resting_rate(plan: Plan, device: torch.device) -> float:
    """The first of `RATES` whose networks faster protocols do not improve on new data.

    A gain counts against the optimism, by which a network does better on its own training set than
    on the others. That is in the units of any loss, and falls as 1/N, as the reference's variance.
    """
    protocols = [replace(plan, learning_rate=rate) for rate in RATES]
    protocols.append(replace(protocols[-1], epochs=4 * plan.epochs))
    with training_mode():
        members = [Member(plan, index, device) for index in range(_NETWORKS)]
    if torch.equal(members[0].x, members[1].x) and torch.equal(members[0].y, members[1].y):
        # One training set for all shows no optimism, but its resamples do.
        for member in members:
            rows = np.random.default_rng(member.order_key).choice(len(member.x), len(member.x))
            member.x, member.y = member.x[rows], member.y[rows]
    losses = functools.cache(functools.partial(_losses, members))
    own = torch.eye(_NETWORKS, dtype=torch.bool, device="cpu")

    def improves(before: Tensor, after: Tensor) -> bool:
        optimism = after[~own].nanmean() - after[own].nanmean()
        rounding = 1e-6 * after[~own].nanmean().abs()
        return bool((before - after)[~own].nanmean() > _SHARE * optimism.abs() + rounding)

    enough = math.ceil(_FEW_STEPS / math.ceil(len(members[0].x) / plan.batch_size))
    longer = [replace(x, epochs=enough) for x in protocols[:-1:2] if plan.epochs < enough]
    for i, rate in enumerate(RATES):
        faster = *protocols[i + 1 : i + 3], *longer
        if not any(improves(losses(protocols[i]), losses(x)) for x in faster):
            return rate
    raise ValueError(
        f"the networks are far from rest after {plan.epochs} epochs at each learning rate from "
        f"{RATES[0]} to {RATES[-1]}: standardise x and y, or pass more epochs, or the "
        "learning_rate with which you train the model"
    )


def _losses(members: list[Member], plan: Plan) -> Tensor:
    """[i, j]: of a network trained on member i's data, on member j's. NaN if it has diverged."""
    data = itertools.cycle([(member.x, member.y) for member in members])
    same = replace(plan, sample_data=lambda _: next(data))  # even if it has its own generator
    found = torch.full((_NETWORKS, _NETWORKS), math.nan, dtype=torch.float64, device="cpu")
    for i, network in enumerate(train_networks(same, range(_NETWORKS), members[0].device)):
        for j, member in enumerate(members):
            member.model = network.to(member.device)
            with contextlib.suppress(*REJECTIONS), member.noise(0):
                found[i, j] = member.loss()
    return found
