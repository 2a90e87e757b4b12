"""The machine code of the CUDA kernels, compiled through Triton's launch path with no GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("triton")

from without_gpu.kernels import CASES, LAYOUTS, differences, extremes

import evidential_math as em

# A kernel's instructions, over what an H100 issues while it moves the kernel's bytes.
ESTIMATES = {
    "NIG inner": 1,
    "head, Amini2020": 1.5,
    "Dirichlet outer + entropy, K = 10": 3,
    "head, Sensoy2018, K = 10": 5,
}
LOOPS = [0, 0, 2, 3]


def printed_by(*arguments):
    tools, environment = Path(__file__).parents[2] / "tools", os.environ | {"TRITON_INTERPRET": "0"}
    return subprocess.check_output([sys.executable, *arguments], cwd=tools, env=environment)


def examine(what, capability):
    return json.loads(printed_by("-m", "without_gpu.kernels", what, str(capability)))


def assert_like_the_cpu(found, name):
    """The two differ only in how their sums are rounded."""
    assert found["value"] <= 4, name
    assert found["gradient"] <= 8, name


@pytest.mark.parametrize("capability", [75, 90])
def test_the_kernels_keep_their_budgets(capability):
    costs = examine("costs", capability)
    assert {name: cost["stack_bytes"] for name, cost in costs.items()} == dict.fromkeys(costs, 0)
    assert {name: cost["variants"] for name, cost in costs.items()} == dict.fromkeys(costs, 1)
    for (name, most), loops in zip(ESTIMATES.items(), LOOPS, strict=True):
        assert costs[name]["loops"] == loops  # or the count has missed one
        assert costs[name]["issued"] <= most, name
        assert costs[name]["registers"] <= 80, name
    for name in costs:
        if "K = " in name or "channels first" in name:  # 32 labels in int64 take 8 sectors
            assert 4 <= costs[name]["sectors"] <= 8, name
    for name in ESTIMATES:
        assert 1 <= costs[name]["moved"] <= 1.01, name


def test_the_ptx_gives_the_results_of_the_cpu():
    results = examine("results", 90)
    for name, case in (CASES | LAYOUTS).items():
        ordinary, extreme = results[name]["ordinary"], results[name]["extreme"]
        assert_like_the_cpu(ordinary, name)
        assert_like_the_cpu(extreme, name)
        assert ordinary["general_blocks"] == [], name
        assert all(block >= 2 for block in extreme["general_blocks"]), name
        if case.raw and "NIW" not in name:  # a saturated head; the NIW computes in float64
            assert extreme["general_blocks"], name


def test_triton_s_own_launcher_takes_our_calls():
    """One counts the labels, one is the loss, and one scales the gradient."""
    script = """if True:
        import tempfile
        from without_gpu import host
        with tempfile.TemporaryDirectory() as folder:
            launches = host.install_driver(folder)
            print(host.compare("Dirichlet outer + entropy", "ours", launches, rounds=1)[0])
    """
    assert int(printed_by("-W", "error::RuntimeWarning", "-c", script)) == 3


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*LAYOUTS, "head, Sensoy2018, K = 10"])
def test_a_gpu_gives_the_results_of_the_cpu(name):
    torch.manual_seed(0)
    case = (CASES | LAYOUTS)[name]
    for rows in extremes(case).values():  # the second launch goes directly to the compiled kernel
        assert_like_the_cpu(differences(case, rows, "cuda", em.kernels.use_backend("triton")), name)
