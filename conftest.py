"""Shared by the tests and the docstring examples."""

import gc
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

import evidential_math as em
from evidential_math import cli

# The workers share their compiled kernels, with `dev.py` too, and leave the user's cache alone.
os.environ.setdefault("EVIDENTIAL_MATH_CACHE_DIR", str(Path(__file__).parent / ".nox" / "cache"))
# Processes that train together talk over the loopback interface alone.
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"

gc.set_threshold(200_000)  # or the collector goes through torch and SymPy again and again

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
BACKENDS = [
    pytest.param((device, name), marks=[pytest.mark.gpu] * (device == "cuda"))
    for device in DEVICES
    for name in em.kernels.available_backends(device)
]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and "cuda" not in DEVICES:
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=BACKENDS, ids="-".join)
def backend(request):
    """Runs a test on each back end present, with new tensors on its device."""
    device, name = request.param
    placed = nullcontext() if device == "cpu" else torch.device(device)  # it slows every call
    with placed, em.kernels.use_backend(name):
        yield name


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `evidential` in an empty folder, and returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["evidential", *arguments])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or 0, *capsys.readouterr()

    return call


class Problem:
    """Random parameters of one family, and targets for them."""

    def __init__(self, name):
        self.name = name
        self.family = getattr(em, name.removeprefix("soft "))

    def draw(self, *shape, classes=3, dtype=torch.float64):
        def positive(*extra):
            return (1.5 + 4 * torch.rand(shape + extra, dtype=dtype)).requires_grad_()

        soft = self.name.startswith("soft")
        if self.family is em.Dirichlet:
            weights = torch.rand(*shape, classes, dtype=dtype).softmax(-1)
            return [positive(classes)], weights if soft else torch.randint(classes, shape)
        if self.family is em.Beta:
            y = torch.rand(shape, dtype=dtype) if soft else torch.randint(2, shape)
            return [positive(), positive()], y
        if self.family is em.Gamma:
            return [positive(), positive()], torch.randint(6, shape)
        return [positive() for _ in range(4)], 3 * torch.randn(shape, dtype=dtype)


@pytest.fixture(
    params=["Dirichlet", "soft Dirichlet", "Beta", "soft Beta", "NormalInverseGamma", "Gamma"]
)
def problem(request):
    return Problem(request.param)


@pytest.fixture(params=[em.inner_loss, em.outer_loss], ids=["inner", "outer"])
def loss(request):
    return request.param
