"""Each case against the textbook formula, eager and compiled, other libraries, and a memory copy.

On CUDA, "replay" times captured graphs, which leaves out the host.
"""

from typing import NamedTuple

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from evidential_math.reference.shards import one_thread

from .cases import CASES, LOSSES, MEASURES

SMALL, LARGE = 1024, 2**20
MAIN = "NIG inner", "Dirichlet outer + entropy", "head, Amini2020", "head, Sensoy2018"


class Setting(NamedTuple):
    """``size`` counts rows if it is `SMALL`, and otherwise rows times K or D."""

    case: str
    size: int = LARGE
    gradient: bool = True
    classes: int | None = None
    dtype: str = "float32"
    threads: int = 1


SETTINGS = [
    *(Setting(c, n, g) for c in LOSSES for n in (LARGE, SMALL) for g in (True, False)),
    *(Setting(c, n, False) for c in MEASURES for n in (LARGE, SMALL)),
    *(Setting(c, n) for c in MAIN for n in (2**15, 2**23, 2**25)),
    *(Setting(c, classes=k) for c in MAIN[1::2] for k in (2, 100, 1000)),
    *(Setting(c, dtype=dtype) for c in MAIN for dtype in ("float64", "bfloat16")),
    *(Setting(c, threads=2) for c in MAIN),
]


def captured(step):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph.replay


def peak_bytes(step, device):
    """The most that one call allocates at a time, its results included."""
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        step()
        return torch.cuda.max_memory_allocated(device) - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as trace:
        step()
    events = [e for e in trace.profiler.kineto_results.events() if e.name() == "[memory]"]
    sizes = [e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]
    return torch.tensor([0, *sizes]).cumsum(0).max().item()


@pytest.mark.parametrize("mode", ["wall", "replay"])
@pytest.mark.parametrize("setting", SETTINGS, ids=lambda s: "-".join(map(str, s)))
def test_speed(race, device, setting, mode):
    if (device == "cpu" and mode == "replay") or (device != "cpu" and setting.threads > 1):
        pytest.skip("not on this device")
    case, dtype = CASES[setting.case], getattr(torch, setting.dtype)
    size = setting.classes or case.source.size
    with torch.device(device):
        *parameters, y = case.source.data(
            SMALL if setting.size == SMALL else setting.size // size, size
        )
    parameters = [x.to(dtype).requires_grad_(setting.gradient) for x in parameters]

    def ours(**options):
        return lambda *x: case.ours(case.source.build(*x[:-1], **options), x[-1])

    def textbook(*x):
        values = case.textbook(*x)
        return values.mean() if setting.case in LOSSES else values

    def widened(function):  # in bfloat16 itself the textbook formulas are noise
        return (
            function
            if dtype != torch.bfloat16
            else lambda *x: function(*(p.float() for p in x[:-1]), x[-1])
        )

    others = {"textbook": textbook}
    if mode == "wall":  # they check their arguments, which a graph cannot capture
        others |= case.peers() if dtype == torch.float32 else {}
    main = setting.case in MAIN
    if (
        setting.gradient == (setting.case in LOSSES)
        and dtype == torch.float32
        and (main or setting.size == LARGE)
    ):
        torch.compiler.reset()
        others["compiled"] = torch.compile(textbook, dynamic=False)
    functions = {"ours": ours(validate_args=False), "checked": ours()}
    functions |= {name: widened(function) for name, function in others.items()}

    with torch.no_grad():
        expected = functions["ours"](*parameters, y).mean().item()
    steps = {}
    for name, function in functions.items():
        assert function(*parameters, y).mean().item() == pytest.approx(expected, rel=0.02), name

        def step(function=function):
            value = function(*parameters, y)
            return torch.autograd.grad(value, parameters) if setting.gradient else value

        steps[name] = step
    memory = {name: peak_bytes(steps[name], device) for name in ("ours", "textbook")}

    # The floor: a copy that moves as many bytes as the inputs and the gradients have.
    gradients = sum(x.nbytes for x in parameters)
    moved = y.nbytes + gradients * (1 + setting.gradient)
    source, target = torch.ones(2, moved // 2, dtype=torch.uint8, device=device)
    steps["copy"] = lambda: target.copy_(source)
    if setting.threads > 1:
        steps["one thread"] = one_thread()(steps["ours"])
    if mode == "replay":
        steps = {name: captured(step) for name, step in steps.items()}
    rounds = 201 if setting.size == SMALL else 15 if setting.size <= LARGE or device != "cpu" else 3
    facts = setting._asdict() | {"classes": size, "mode": mode}
    race(steps, rounds, **facts, peak_bytes=memory, parameter_bytes=gradients)
