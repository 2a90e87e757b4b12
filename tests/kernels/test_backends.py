"""The fused kernels against the plain torch reference, on awkward shapes and layouts."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import evidential_math as em
from evidential_math.kernels import chores, plain


def value_and_gradients(problem, parameters, y, reduction):
    value = em.outer_loss(problem.family(*parameters), y, entropy_weight=0.3, reduction=reduction)
    upstream = torch.linspace(-2, 3, value.numel(), dtype=value.dtype).view_as(value)
    return value, *torch.autograd.grad(value, parameters, upstream)


def assert_matches_reference(*arguments):
    actual = value_and_gradients(*arguments)
    with em.kernels.use_backend("torch"):
        assert_close(actual, value_and_gradients(*arguments))


@pytest.mark.parametrize("rows", [1, 15, 17, 1031])
def test_any_number_of_elements(backend, problem, rows):
    for reduction in "mean", "none":
        assert_matches_reference(problem, *problem.draw(rows, dtype=torch.float32), reduction)


@pytest.mark.parametrize("problem", ["Dirichlet", "soft Dirichlet"], indirect=True)
@pytest.mark.parametrize("classes", [2, 16, 17, 1000, 4099])
def test_any_number_of_classes(backend, problem, classes):
    assert_matches_reference(problem, *problem.draw(11, classes=classes), "none")


@pytest.mark.parametrize(
    "view",
    [lambda x: x[::2, 1], lambda x: x.transpose(0, 1), lambda x: x[:1, 2].expand(40, *x.shape[2:])],
    ids=["strided", "transposed", "expanded"],
)
def test_any_layout(backend, problem, view):
    parameters, y = problem.draw(40, 3)
    assert_matches_reference(problem, [view(x) for x in parameters], view(y), "mean")


def test_fifty_thousand_classes(backend):
    raw, y = torch.randn(2, 50_000, requires_grad=True), torch.tensor([49_999, 7])
    head, results = em.nn.DirichletHead(None, 50_000), []
    for x, name in (raw, backend), (raw.double(), "torch"):
        with em.kernels.use_backend(name):
            value = em.inner_loss(head(x), y)
            results.append([value.float(), torch.autograd.grad(value, raw)[0]])
    assert_close(*results, atol=0, rtol=2e-6)


@pytest.mark.parametrize("rows", [5, 70_000])
def test_the_mean_leaves_out_ignored_labels(backend, rows):
    y = torch.where(torch.arange(2 * rows) % 3 == 0, -100, 1)[::2]
    share = chores.share(y, -100, torch.float64)
    assert share.item() == 1 / sum(label != -100 for label in y.tolist())


def test_a_plain_call_is_fused(problem, loss):
    parameters, y = problem.draw(4)
    assert loss(problem.family(*parameters), y).grad_fn.name() == "FusedBackward"


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_plain_operations_run_once_for_a_value_and_its_gradient(problem, monkeypatch):
    runs, run = [], plain._run
    monkeypatch.setattr(plain, "_run", lambda *x: runs.append(1) or run(*x))
    parameters, y = problem.draw(5)
    with em.kernels.use_backend("torch"):
        value = em.inner_loss(problem.family(*parameters), y)
    first = torch.autograd.grad(value, parameters, retain_graph=True)
    assert len(runs) == 1
    assert_close(torch.autograd.grad(value, parameters), first, rtol=0, atol=0)


def test_a_count_has_the_gradient_zero(backend, loss):
    y = torch.tensor([3.0], requires_grad=True)
    assert torch.autograd.grad(loss(em.Gamma(torch.tensor([2.0]), 1.0), y), y)[0] == 0


@pytest.mark.usefixtures("three_threads")
def test_threads_share_the_elements(problem):
    for reduction in "mean", "none":
        assert_matches_reference(problem, *problem.draw(200_003, dtype=torch.float32), reduction)


def test_callers_on_several_threads(problem):
    cases = [problem.draw(50, classes=2 + i) for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda case: value_and_gradients(problem, *case, "mean"), cases))
    assert_close(results, [value_and_gradients(problem, *case, "mean") for case in cases])


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.usefixtures("three_threads")
def test_a_forked_child_gets_threads_of_its_own():
    q = em.Gamma(torch.ones(300_000), torch.ones(300_000))
    q.entropy()
    child = multiprocessing.get_context("fork").Process(target=q.entropy, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_long_sum_does_not_drift(dtype):
    q = em.Gamma(torch.tensor(3.0, dtype=dtype), 0.7)
    many = em.inner_loss(q, torch.full((1 << 20,), 2))
    assert_close(many, em.inner_loss(q, 2), atol=0, rtol=4 * torch.finfo(dtype).eps)


def test_a_back_end_that_cannot_run_is_refused():
    with pytest.raises(ValueError, match="'fast'"), em.kernels.use_backend("fast"):
        pass
    with pytest.raises(ValueError, match="cannot run on meta"), em.kernels.use_backend("llvm"):
        em.Gamma(torch.ones(2, device="meta"), 1.0).entropy()


def test_the_cpu_kernels_need_no_compiler():
    script = "import evidential_math as em; print(em.outer_loss(em.Gamma(3, 2), 2).item())"
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PATH": ""})
    assert float(output) == pytest.approx(1.733872872)


@pytest.mark.gpu
def test_a_loss_can_be_captured_in_a_cuda_graph(problem):
    with torch.device("cuda"):
        parameters, y = problem.draw(100, dtype=torch.float32)
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            expected = [x.detach() for x in value_and_gradients(problem, parameters, y, "mean")]
        with torch.cuda.graph(graph, stream=stream):
            captured = value_and_gradients(problem, parameters, y, "mean")
        graph.replay()
        assert_close(list(captured), expected)
