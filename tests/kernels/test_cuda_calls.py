"""What a call with its backward pass asks of an accelerator, counted on a simulated one."""

import warnings
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

pytest.importorskip("triton")

from without_gpu.device import Device

import evidential_math as em
from evidential_math import methods
from evidential_math.families.partial_moments import partial_moments
from evidential_math.kernels import backends, chores, fallback, fused
from evidential_math.kernels.cache import CALLS

CLASSES, NUMBERS = em.nn.DirichletHead(None, 10), em.nn.NormalInverseGammaHead(None)


@pytest.fixture
def device(request):
    with Device(getattr(request, "param", "cuda")).running() as device:
        yield device


def raw(device, *shape):
    return device.put(1 + torch.rand(shape)).requires_grad_()


def labels(device, rows=8):
    return device.put(torch.zeros(rows, dtype=torch.long))


def step(device, loss, *parameters):
    """Count from here on: the loss of the parameters, and its gradient."""
    upstream = device.put(torch.ones(()))
    device.launches.clear()
    device.waits.clear()
    torch.autograd.grad(loss(*parameters), parameters, upstream, allow_unused=True)


@pytest.mark.parametrize("rows", [128, 8192])
@pytest.mark.parametrize(
    ("head", "loss", "most"),
    [
        (CLASSES, partial(em.outer_loss, entropy_weight=0.01), 4),
        (CLASSES, partial(methods.Sensoy2018(), epoch=3), 4),
        (NUMBERS, methods.Amini2020(), 3),
    ],
)
def test_the_main_losses(device, head, loss, most, rows):
    y = labels(device, rows) if head is CLASSES else raw(device, rows).detach()
    step(device, lambda z: loss(head(z), y), raw(device, rows, head.raw_features))
    assert 0 < len(device.launches) <= most
    assert device.waits == []


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_small_niw_is_fused(device, size):
    head, y = em.nn.NormalInverseWishartHead(None, size), raw(device, 8, size).detach()
    step(device, lambda z: em.inner_loss(head(z), y), raw(device, 8, head.raw_features))
    assert len(device.launches) <= 12
    assert device.waits == []


def test_a_subclass_takes_a_kernel_for_each_term(device):
    class Own(methods.Method):
        def compose(self, q, y):
            return {"nll": (1, em.outer_loss(q, y, reduction="none")), "h": (0.1, -q.entropy())}

    y = labels(device)
    step(device, lambda z: Own()(CLASSES(z), y), raw(device, 8, 10))
    assert device.launches.count("triton") <= 3
    assert len(device.launches) <= 40
    assert device.waits == []


def test_fifty_thousand_classes_are_fused(device):
    head, y = em.nn.DirichletHead(None, 50_000), labels(device)
    step(device, lambda z: em.outer_loss(head(z), y, entropy_weight=0.1), raw(device, 8, 50_000))
    assert device.launches == ["triton", "triton", "sum", "triton"]


@pytest.mark.parametrize(
    ("family", "shapes"), [(em.NormalInverseGamma, [(8,)] * 4), (em.Dirichlet, [(8, 10)])]
)
def test_a_checked_call_waits_once(device, family, shapes):
    """The constructor and the loss each promise an error of their own."""
    parameters, y, weight = [raw(device, *s) for s in shapes], labels(device), raw(device, 8)
    q = family(*parameters)
    assert len(device.waits) == 1
    step(device, lambda *_: em.outer_loss(q, y, sample_weight=weight), *parameters)
    assert len(device.waits) == 1


def test_the_first_bad_value_is_still_named(device):
    good, bad = raw(device, 3), device.put(torch.tensor([1.0, -2.0, torch.nan]))
    with pytest.raises(ValueError, match=r"alpha must be positive and finite, got -2 at .*\[1\]"):
        em.NormalInverseGamma(good, good, bad, bad)
    with pytest.raises(ValueError, match="y must be a class label from 0 to 2, got 3"):
        em.inner_loss(em.Dirichlet(good), device.put(torch.tensor([-100, 3])))
    with pytest.raises(ValueError, match="sample_weight must be non-negative"):
        em.inner_loss(em.Gamma(good, good), labels(device, 3), sample_weight=bad)


WITH_HOST_DATA = {
    "class_weight": lambda z, y: em.inner_loss(CLASSES(z), y, class_weight=[1.0] * 10),
    "entropy_weight": lambda z, y: em.inner_loss(CLASSES(z), y, entropy_weight=torch.tensor(0.1)),
    "sample_weight": lambda z, y: em.inner_loss(CLASSES(z), y, sample_weight=np.ones(8)),
    "epoch": lambda z, y: methods.Bao2021()(CLASSES(z), y, epoch=torch.tensor(3)),
    "parameter": lambda z, y: em.inner_loss(em.Gamma(z[:, 0], 2.0), y),
    "censored": lambda z, y: em.censored_loss(NUMBERS(z[:, :4]), y),
    "censored counts": lambda z, y: em.censored_loss(em.nn.GammaHead(None)(z[:, :2]), 0, y + 1),
}


@pytest.mark.parametrize("name", WITH_HOST_DATA)
def test_nothing_is_copied_from_the_host_in_a_capture(device, name):
    device.capturing = True
    step(device, partial(WITH_HOST_DATA[name], y=labels(device)), raw(device, 8, 10))
    assert device.launches
    assert device.waits == []


@pytest.mark.parametrize("device", ["mps"], indirect=True)
def test_float64_arrays_reach_mps_as_float32(device):
    z, y = raw(device, 8, 4), np.linspace(0, 1, 8)
    assert em.inner_loss(NUMBERS(z), y, sample_weight=y, entropy_weight=0.1).dtype == torch.float32
    assert em.Gamma(z[0, 0], y[1]).entropy().dtype == torch.float32
    assert methods.Pandey2023()(NUMBERS(z), y, distance=y).dtype == torch.float32


@pytest.fixture
def fresh(monkeypatch):
    """No kernel, decision or warning is remembered before the test or after it."""
    caches = fused._kernel.cache_clear, backends._default.cache_clear, CALLS.clear
    for clear in (*caches, fallback._REPORTED.clear):
        clear()
    for chore in chores._scale, chores._share:
        monkeypatch.setattr(chore, "_failed", False)
    yield
    for clear in caches:
        clear()


def losses(z, y):
    values = methods.Amini2020()(NUMBERS(z), y), em.outer_loss(NUMBERS(z), y, reduction="none")
    return values, torch.autograd.grad(3 * values[0] + values[1].square().sum(), z)


@pytest.mark.usefixtures("fresh")
@pytest.mark.parametrize(
    ("broken", "replacement", "cause"),
    [
        (
            "evidential_math.kernels.triton.jit.Function.launch",
            mock.Mock(side_effect=RuntimeError("Failed to find C compiler.")),
            "RuntimeError: Failed to find C compiler",
        ),
        ("evidential_math.kernels.backends._has_triton", lambda: False, "Triton is not installed"),
        ("torch.cuda.get_device_capability", lambda _: (6, 1), "capability 7.0, not 6.1"),
    ],
)
def test_without_a_kernel_there_is_one_warning_and_the_same_result(broken, replacement, cause):
    z, y = torch.randn(8, 4, requires_grad=True), torch.randn(8)
    expected = losses(z, y)
    with (
        Device().running() as device,
        mock.patch(broken, replacement),
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        found = [losses(device.put(z), device.put(y)) for _ in range(2)]
    (warning,) = caught
    assert cause in str(warning.message)
    assert "several hundred operations" in str(warning.message)
    assert_close(found, [expected] * 2)


@pytest.mark.usefixtures("fresh")
def test_a_back_end_that_was_asked_for_does_not_fall_back(device):
    failure = mock.Mock(side_effect=RuntimeError("no compiler"))
    with (
        mock.patch("evidential_math.kernels.triton.jit.Function.launch", failure),
        em.kernels.use_backend("triton"),
        pytest.raises(RuntimeError, match="no compiler"),
    ):
        em.Gamma(raw(device, 3), 1.0).entropy()


@pytest.mark.parametrize("device", ["mps"], indirect=True)
def test_torch_s_distributions_on_mps_get_no_float64(device):
    normal = torch.distributions.Normal(*map(device.put, torch.tensor([0.0, 1.0])), False)
    law = partial_moments(normal).law
    assert law.cdf(law.icdf(0.975)).item() == pytest.approx(0.975)
