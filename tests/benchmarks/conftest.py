import importlib.metadata
import json
import platform
import statistics
import time
from pathlib import Path

import pytest
import torch

from evidential_math._reporting import results

ROWS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where to run the benchmarks")
    parser.addoption("--save", type=Path, help="a file for the results, as JSON")


@pytest.fixture
def device(request):
    return request.config.getoption("--device")


@pytest.fixture
def record(request):
    return lambda **row: request.config.stash.setdefault(ROWS, []).append(row)


@pytest.fixture
def race(benchmark, record, device):
    """Times some functions in turn, so that all see the same machine; ours comes first."""

    def run(steps, rounds, **facts):
        times = {name: [] for name in steps}

        def timed(name):
            start = time.perf_counter()
            steps[name]()
            if device != "cpu":
                torch.cuda.synchronize(device)
            times[name].append(time.perf_counter() - start)

        def rivals():
            for name in others:
                timed(name)

        (first, *others), before = steps, torch.get_num_threads()
        torch.set_num_threads(facts["threads"])
        try:
            benchmark.pedantic(lambda: timed(first), setup=rivals, rounds=rounds, warmup_rounds=1)
        finally:
            torch.set_num_threads(before)
        quartiles = {
            name: [
                float(f"{1e3 * t:.4g}") for t in statistics.quantiles(own[1:], method="inclusive")
            ]
            for name, own in times.items()
        }
        benchmark.extra_info.update(facts, quartiles_ms=quartiles)
        record(**benchmark.extra_info, rounds=rounds)

    return run


def processor():
    about = Path("/proc/cpuinfo")
    lines = about.read_text().splitlines() if about.exists() else []
    names = [line.split(": ")[1] for line in lines if line.startswith("model name")]
    return (
        f"{names[0] if names else platform.processor()}, {torch.backends.cpu.get_cpu_capability()}"
    )


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(config, terminalreporter):
    rows = config.stash.get(ROWS, [])
    for row in rows:
        label = " ".join(str(x) for x in row.values() if not isinstance(x, dict))
        medians = {name: x[1] for name, x in row.get("quartiles_ms", {}).items()}
        terminalreporter.write_line(f"{label}: {medians or row['seconds']}")
    if rows and (path := config.getoption("--save")):
        header = results.header("bench", 0, config.getoption("--device"))
        for peer in {name for row in rows for name in row.get("quartiles_ms", ()) if "-" in name}:
            header["versions"][peer] = importlib.metadata.version(peer)
        start = json.dumps(header | {"processor": processor(), "date": time.strftime("%Y-%m-%d")})
        lines = ",\n".join(map(json.dumps, rows))  # a row on each line, for readable diffs
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'{start[:-1]}, "rows": [\n{lines}\n]}}\n', encoding="utf-8")
