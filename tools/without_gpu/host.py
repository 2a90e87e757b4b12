"""Times the host's work for a loss and its backward pass: the CUDA path over the CPU path.

Run ``python -m without_gpu.host`` from ``tools``. Triton compiles for an H100, and its real
launcher calls a driver that does nothing. The tensors are CPU tensors that deny it, with two rows,
so that arithmetic takes no time on either path. What a real driver takes for a launch, a copy or
a wait is not included, and neither is autograd's switch to the device's thread. The textbook
formula's time is that of its torch operations on the CPU, each of which would be a launch.
"""

import ctypes
import re
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
import triton
from evidential_math.experiments.benchmarks import cases, steps
from evidential_math.experiments.benchmarks.settings import Setting
from pages import markdown
from triton.backends.nvidia import driver as nvidia

from evidential_math.kernels import backends, cache

from .compiler import as_on_a_device

NAMES = *cases.MAIN, "Dirichlet inner"
CALLS = 30  # in a round


def install_driver(folder: str) -> ctypes.c_long:
    """Build the driver and give it to Triton. Returns its count of launches."""
    header = Path(nvidia.include_dirs[0], "cuda.h").read_text("utf-8")
    names = sorted(set(re.findall(r"\bcu[A-Z]\w+", header)))
    others, library = Path(folder, "others.c"), Path(folder, "libcuda.so.1")
    others.write_text("".join(f"__attribute__((weak)) int {x}() {{ return 0; }}\n" for x in names))
    sources = Path(__file__).with_name("driver.c"), others
    link = "-shared", "-fPIC", f"-Wl,-soname,{library.name}"
    subprocess.run(["cc", *link, *sources, "-o", library], check=True)
    loaded = ctypes.CDLL(str(library))  # whatever asks for that name now gets this one
    triton.knobs.nvidia.libcuda_path = folder

    driver = nvidia.CudaDriver()
    driver.get_current_device = lambda: -1  # the index of a CPU tensor's device
    driver.get_current_stream = lambda device: 0
    driver.get_device_capability = lambda device: (9, 0)
    triton.runtime.driver.set_active(driver)
    return ctypes.c_long.in_dll(loaded, "launches")


@contextmanager
def on_device() -> Iterator[None]:
    with (
        as_on_a_device(),
        mock.patch.object(backends, "choose", lambda device: "triton"),  # noqa: PT008 (a mock is slow)
        mock.patch.object(cache, "CALLS", {}),
    ):
        yield


def microseconds(call: Callable[[], object]) -> float:
    for _ in range(5):
        call()
    start = time.thread_time()
    for _ in range(CALLS):
        call()
    return 1e6 * (time.thread_time() - start) / CALLS


def compare(name: str, rival: str, launches: ctypes.c_long, rounds: int = 41) -> list[object]:
    """Triton's launches, three times, and CUDA path over CPU path: medians over the rounds."""
    case = cases.CASES[name]
    setting = Setting(name, 2, case.source.width, peers=False)
    inputs = steps.draw(case, setting, torch.device("cpu"), seed=0)
    makers = steps.rivals(case, setting)
    call, textbook = (steps.step(makers[x](), inputs, gradient=True) for x in (rival, "textbook"))
    times = []
    for _ in range(rounds):  # the paths take turns, so that they meet the same load
        on_cpu = microseconds(call)
        with on_device():
            on_cuda = microseconds(call)
            launches.value = 0
            call()
        times.append((microseconds(textbook), on_cpu, on_cuda, on_cuda / on_cpu))
    if launches.value == 0:
        raise RuntimeError(f"{name} did not reach the driver")
    *medians, ratio = map(statistics.median, zip(*times, strict=True))
    return [launches.value, *map(round, medians), f"{ratio:.2f}"]


def main() -> None:
    warnings.simplefilter("error", RuntimeWarning)  # a kernel has failed, and torch stands in
    with tempfile.TemporaryDirectory() as folder:
        launches = install_driver(folder)
        rows = [
            [name, validated, *compare(name, rival, launches)]
            for rival, validated in (("ours", "no"), ("checked", "yes"))
            for name in NAMES
        ]
    times = "Textbook, µs", "CPU path, µs", "CUDA path, µs"
    print(markdown(["Case", "Validated", "Triton launches", *times, "CUDA / CPU"], rows, left=2))


if __name__ == "__main__":
    main()
