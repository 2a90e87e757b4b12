"""The cost of a first call, and of an ensemble's step against a plain loop."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import evidential_math as em
from evidential_math.reference.members import Member
from evidential_math.reference.shards import _ENGINES

ROWS, BATCH = 1024, 128
FIRST_CALL = """import time, torch, evidential_math as em
raw = torch.randn(1024, {width}, device="{device}", requires_grad=True)
y = torch.ones(1024, dtype=torch.long, device="{device}")
raw.sum().backward()
start = time.perf_counter()
em.methods.{call}.backward()
raw.grad.sum().item()
print(time.perf_counter() - start)"""
CALLS = {
    "head, Amini2020": (4, "Amini2020()(em.nn.NormalInverseGammaHead(None)(raw), y)"),
    "head, Sensoy2018": (10, "Sensoy2018()(em.nn.DirichletHead(None, 10)(raw), y, epoch=1)"),
}


@pytest.mark.parametrize("case", CALLS)
def test_first_call(record, device, case, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    code = FIRST_CALL.format(width=CALLS[case][0], call=CALLS[case][1], device=device)
    cold, again = (float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(2))
    record(case=case, mode="first call", seconds={"cold": cold, "again": again})


def network(last):
    return nn.Sequential(nn.Linear(1, 32), nn.Softplus(), nn.Linear(32, 32), nn.Softplus(), last)


def coins(rng):
    return rng.random((ROWS, 1)), rng.random(ROWS) < 0.7


def test_ensemble(race, device):
    plan = em.reference.Plan(
        lambda: network(em.nn.BernoulliHead(32)), coins, None, batch_size=BATCH
    )
    model = network(nn.Linear(32, 1)).to(device)
    optimizer, x = torch.optim.Adam(model.parameters()), torch.rand(ROWS, 1, device=device)
    y = (torch.rand_like(x) < 0.7).float()

    def plain_epoch():
        for rows in torch.randperm(ROWS, device=device).split(BATCH):
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(model(x[rows]), y[rows]).backward()
            optimizer.step()

    def engine(name, members, epochs):
        trainer = _ENGINES[name](
            [Member(plan, i, torch.device(device)) for i in range(members)], plan
        )
        return lambda: trainer.train(range(epochs))

    # Members and epochs in one run. The members are those of a shard.
    sizes = {"fused": (5, 50), "batched": (25, 2)} if device == "cpu" else {"batched": (100, 10)}
    steps = {name: engine(name, *size) for name, size in sizes.items()}
    steps["plain"] = lambda: [plain_epoch() for _ in range(10)]
    counts = {name: m * e * ROWS // BATCH for name, (m, e) in (sizes | {"plain": (1, 10)}).items()}
    race(steps, 15, case="ensemble", mode="training", threads=1, network_steps=counts)
