"""The cost of a process's first call, which compiles the kernel."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory
from typing import Any

import torch

from . import clocks, steps
from .cases import CASES, MAIN
from .race import rounded
from .settings import Setting

NAMES = MAIN[2:]


def measure(name: str, device: torch.device) -> dict[str, Any]:
    """The seconds in a new process with an empty cache of kernels, and in a second process."""
    command = [sys.executable, "-P", "-m", __name__, name, str(device)]
    entry: dict[str, Any] = {"case": name}
    with TemporaryDirectory() as cache:
        for key in "cold", "again":
            environment = os.environ | {
                "TRITON_CACHE_DIR": cache,
                "EVIDENTIAL_MATH_CACHE_DIR": cache,
            }
            process = subprocess.run(command, env=environment, capture_output=True, text=True)
            if process.returncode:
                lines = process.stderr.splitlines() or [f"status {process.returncode}"]
                raise ChildProcessError(lines[-1])
            *_, entry["backend"], seconds = process.stdout.split()
            entry[key] = rounded(float(seconds))
    return entry


def _in_this_process(name: str, device: torch.device) -> dict[str, Any]:
    case = CASES[name]
    setting = Setting(name, 1024, case.source.width)
    inputs = steps.draw(case, setting, device, seed=0)
    with clocks.conditions(device):
        steps.step(lambda *x: x[0].sum(), inputs, gradient=True)()  # autograd's own start-up
        call = steps.step(steps.rivals(case, setting)["ours"](), inputs, gradient=True)
        return clocks.with_backend(lambda: {"seconds": clocks.wall_time(call, device)}, device)


if __name__ == "__main__":
    print(*_in_this_process(sys.argv[1], torch.device(sys.argv[2])).values())
