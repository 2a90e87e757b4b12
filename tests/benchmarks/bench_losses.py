"""Each setting of `evidential bench`, with a benchmark for each rival."""

import pytest
import torch
from evidential_math.experiments.benchmarks import settings, steps
from evidential_math.experiments.benchmarks.cases import CASES


def pytest_generate_tests(metafunc):
    device = torch.device(metafunc.config.getoption("--device"))
    pairs = [
        pytest.param(setting, rival, id="-".join(map(str, (*setting[:-2], rival))))
        for name, case in CASES.items()
        for setting in settings.plan(name, device, quick=False)
        for rival in steps.rivals(case, setting)
    ]
    metafunc.parametrize(("setting", "rival"), pairs)


def test_speed(timed, device, setting, rival):
    case = CASES[setting.case]
    torch.set_num_threads(setting.threads)
    inputs = steps.draw(case, setting, device, seed=0)
    timed(steps.step(steps.rivals(case, setting)[rival](), inputs, setting.gradient), str(setting))
