import pytest
import torch
from evidential_math.experiments.benchmarks import clocks


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where to run the benchmarks")


@pytest.fixture
def device(request):
    device = torch.device(request.config.getoption("--device"))
    with clocks.conditions(device):
        yield device


@pytest.fixture
def timed(benchmark, device):
    """Benchmarks a call until the device has finished it, in a group with its rivals."""

    def run(call, group):
        def finished():
            call()
            clocks.synchronize(device)

        finished()  # it may compile
        benchmark.group = group
        benchmark(finished)

    return run
