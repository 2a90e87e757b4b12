"""Value and gradient of each loss in float32, against the textbook formula in eager torch.

Runs of the two alternate, so that both see the same machine; the speed-up is a ratio of medians.
On the CPU both get one thread. On CUDA, "replay" times a captured graph, which leaves out the host.
"""

import math
import statistics
import time

import pytest
import torch
from evidential_math.verification import textbook

import evidential_math as em

ROUNDS = 31


def positive(*shape):
    """Log-uniform on [1, 400]."""
    return (math.log(400) * torch.rand(shape)).exp().requires_grad_()


def nig(loss, baseline):
    def make(size):
        parameters = [torch.randn(size, requires_grad=True), *(positive(size) for _ in range(3))]
        return em.NormalInverseGamma, parameters, torch.randn(size), loss, 0.0, baseline

    return make


def gamma(loss, baseline):
    def make(size):
        y = torch.poisson(torch.full((size,), 5.0))
        return em.Gamma, [positive(size), positive(size)], y, loss, 0.0, baseline

    return make


def dirichlet(classes, loss, baseline, strength):
    def objective(a, y):
        return baseline(a, y) - strength * textbook.dirichlet_entropy(a)

    def make(size):
        rows = size if size == 1024 else size // classes
        y, whole = torch.randint(classes, (rows,)), objective if strength else baseline
        return em.Dirichlet, [positive(rows, classes)], y, loss, strength, whole

    return make


CASES = {
    "NIG inner": nig(em.inner_loss, textbook.nig_inner),
    "Dirichlet outer + entropy, K=10": dirichlet(10, em.outer_loss, textbook.dirichlet_outer, 0.01),
    "Dirichlet outer + entropy, K=1000": dirichlet(
        1000, em.outer_loss, textbook.dirichlet_outer, 0.01
    ),
    "NIG outer": nig(em.outer_loss, textbook.nig_outer),
    "Gamma inner": gamma(em.inner_loss, textbook.gamma_inner),
    "Gamma outer": gamma(em.outer_loss, textbook.gamma_outer),
    "Dirichlet inner, K=10": dirichlet(10, em.inner_loss, textbook.dirichlet_inner, 0.0),
    "Dirichlet outer, K=10": dirichlet(10, em.outer_loss, textbook.dirichlet_outer, 0.0),
}


@pytest.fixture(autouse=True)
def _one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def timed_form(function, parameters, mode):
    """A function that returns when the value and the gradients are ready."""

    def step():
        return torch.autograd.grad(function(), parameters)

    if not parameters[0].is_cuda:
        return step
    if mode == "replay":
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step()
        with torch.cuda.graph(graph, stream=stream):
            step()
        step = graph.replay
    return lambda: (step(), torch.cuda.synchronize())


@pytest.mark.parametrize("mode", ["unchecked", "checked", "replay"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("large", [True, False], ids=["large", "small"])
def test_speed(benchmark, record, device, case, large, mode):
    if mode == "replay" and device == "cpu":
        pytest.skip("graphs need CUDA")
    size = 1024 if not large else 2**20 if device == "cpu" else 2**25
    with torch.device(device):
        family, parameters, y, loss, strength, baseline = CASES[case](size)

    def ours():
        return loss(
            family(*parameters, validate_args=mode == "checked"), y, entropy_weight=strength
        )

    def theirs():
        return baseline(*parameters, y).mean()

    torch.testing.assert_close(ours().item(), theirs().item(), rtol=1e-3, atol=0)
    ours, theirs = (timed_form(f, parameters, mode) for f in (ours, theirs))
    baseline_times = []

    def run_baseline():
        start = time.perf_counter()
        theirs()
        baseline_times.append(time.perf_counter() - start)

    benchmark.pedantic(ours, setup=run_baseline, rounds=ROUNDS, warmup_rounds=3)
    stats, baseline_time = benchmark.stats.stats, statistics.median(baseline_times[-ROUNDS:])
    record(
        case=case,
        size=f"2^{size.bit_length() - 1} values" if large else "1024 rows",
        mode=mode,
        ours_ms=1e3 * stats.median,
        interquartile_ms=1e3 * stats.iqr,
        textbook_ms=1e3 * baseline_time,
        speedup=baseline_time / stats.median,
    )
