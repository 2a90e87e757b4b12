"""How many launches a channels-first head and an ensemble take, on a simulated accelerator."""

from functools import partial

import pytest
import torch
from torch import nn

pytest.importorskip("triton")

from without_gpu.device import Device

import evidential_math as em
from evidential_math.reference import Objective, Plan
from evidential_math.reference.engines.batched import Batched
from evidential_math.reference.members import Member

AMINI, SENSOY = em.methods.Amini2020(), partial(em.methods.Sensoy2018(), epoch=3)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("head", "loss", "count"),
    [
        (em.nn.NormalInverseGammaHead(None, dim=1), AMINI, 3),
        (em.nn.DirichletHead(None, 19, dim=1), SENSOY, 4),  # one counts the labels
    ],
)
def test_a_channels_first_head_is_not_copied(head, loss, count, memory_format):
    z = torch.randn(8, head.raw_features, 24, 40).contiguous(memory_format=memory_format)
    y = torch.zeros(8, 24, 40, dtype=torch.long if loss is SENSOY else z.dtype)
    upstream = torch.ones(())
    with Device().running() as device:
        for x in z.requires_grad_(), y, upstream:
            device.put(x)
        loss(head(z), y).backward(upstream)  # copies a gradient that does not lie as z does
    assert set(device.launches) <= {"triton", "sum"}
    assert len(device.launches) == count
    assert device.waits == []


@pytest.mark.parametrize(
    ("head", "loss"),
    [
        (em.nn.NormalInverseGammaHead(None), AMINI),
        (em.nn.DirichletHead(None, 3), SENSOY),
        (em.nn.NormalInverseGammaHead(None), Objective("inner")),
    ],
)
def test_one_gradient_of_an_ensemble(head, loss):
    def network():
        return nn.Sequential(
            nn.Linear(3, 32), nn.Softplus(), nn.Linear(32, head.raw_features), head
        )

    def sample(rng):
        return rng.normal(size=(16, 3)), rng.integers(3, size=16) * (1 if loss is SENSOY else 1.0)

    plan = Plan(network, sample, torch.zeros(1, 3), loss=loss, epochs=1, learning_rate=0.01)
    engine = Batched([Member(plan, i, torch.device("cpu")) for i in range(2)], plan)
    batch = torch.arange(16).repeat(2, 1)
    with Device().running() as device:
        for x in engine._weights, engine._x, engine._y, engine._rows, batch:
            device.put(x)
        engine._gradient(batch, {})
    assert "triton" in device.launches
    assert len(device.launches) <= 40
    assert device.waits == []
