"""The machine code of the CUDA kernels, compiled through Triton's launch path with no GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

# A kernel's instructions, over what an H100 issues while it moves the kernel's bytes.
ESTIMATES = {
    "NIG inner": 1,
    "head, Amini2020": 1.5,
    "Dirichlet outer + entropy, K = 10": 3,
    "head, Sensoy2018, K = 10": 5,
}
LOOPS = [0, 0, 2, 3]


def examine(what, capability, *cases):
    command = sys.executable, "-m", "without_gpu.kernels", what, str(capability), *cases
    tools, environment = Path(__file__).parents[2] / "tools", os.environ | {"TRITON_INTERPRET": "0"}
    return json.loads(subprocess.check_output(command, cwd=tools, env=environment))


@pytest.mark.parametrize("capability", [75, 90])
def test_the_kernels_keep_their_budgets(capability):
    costs = examine("costs", capability)
    assert {name: cost["stack_bytes"] for name, cost in costs.items()} == dict.fromkeys(costs, 0)
    assert {name: cost["variants"] for name, cost in costs.items()} == dict.fromkeys(costs, 1)
    for (name, most), loops in zip(ESTIMATES.items(), LOOPS, strict=True):
        assert costs[name]["loops"] == loops  # or the count has missed one
        assert costs[name]["estimate"] <= most, name
        assert costs[name]["registers"] <= 80, name


def test_the_ptx_gives_the_results_of_the_cpu():
    """They differ only in how their sums are rounded. Each case has three blocks."""
    for name, found in examine("results", 90).items():
        assert found["value"] <= 4, name
        assert found["gradient"] <= 8, name
        assert set(found["general_blocks"]) <= {2}, name  # the one with extreme inputs
