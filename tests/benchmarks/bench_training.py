"""A training step with each loss, and an ensemble's engines, whose runs differ in their steps."""

import torch
from evidential_math.experiments.benchmarks import ensemble, training


def pytest_generate_tests(metafunc):
    device = torch.device(metafunc.config.getoption("--device"))
    if metafunc.function is test_ensemble:
        pairs = [(x, rival) for x in ensemble.PROBLEMS for rival in ensemble.rivals(x, device)]
    else:
        pairs = [(x, rival) for x in training.TASKS for rival in training.rivals(x)]
    metafunc.parametrize(("problem", "rival"), pairs)


def test_step(timed, device, problem, rival):
    timed(training.step(problem, training.rivals(problem)[rival](), device, 0), problem)


def test_ensemble(timed, benchmark, device, problem, rival):
    run = ensemble.rivals(problem, device)[rival]()
    benchmark.extra_info["network_steps"] = run.network_steps
    timed(run.run, f"ensemble, {problem}, {run.network_steps} steps of a network")
