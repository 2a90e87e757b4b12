"""Each engine of an ensemble, and a plain loop. Their runs differ in the number of steps."""

import torch
from evidential_math.experiments.benchmarks import ensemble


def pytest_generate_tests(metafunc):
    device = torch.device(metafunc.config.getoption("--device"))
    metafunc.parametrize("rival", ensemble.rivals(device))


def test_ensemble(timed, benchmark, device, rival):
    training = ensemble.rivals(device)[rival]()
    benchmark.extra_info["network_steps"] = training.network_steps
    timed(training.run, f"ensemble, {training.network_steps} steps of a network")
