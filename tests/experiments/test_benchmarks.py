"""`evidential bench` on small inputs. Nothing here depends on how long a call takes."""

import contextlib
import json
import runpy
import shutil
import warnings
from pathlib import Path
from unittest import mock

import pages
import pytest
import torch
from evidential_math.experiments.benchmarks import (
    cases,
    clocks,
    ensemble,
    first_call,
    measure,
    peers,
    race,
    run,
    settings,
    steps,
    training,
)
from evidential_math.experiments.benchmarks.settings import Setting

from evidential_math.kernels import fused

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
BRIEF = race.Effort(2, 0, memory=True)
EVERY_CASE = cases.CASES | {name: make(0.3) for name, make in cases.WEIGHTED.items()}
LOSSES = """
import math, torch
import evidential_math as em

print("imported")

def amini(q, y):
    nu, alpha, error = q.nu, q.alpha, (y - q.gamma).abs()
    omega = 2 * q.beta * (1 + nu)
    nll = (alpha + 0.5) * (nu * error**2 + omega).log() - alpha * omega.log() - 0.5 * nu.log()
    return nll + alpha.lgamma() - (alpha + 0.5).lgamma() + 0.003 * error * (2 * nu + alpha)

def clamped(q, y):
    return em.outer_loss(em.Dirichlet(q.concentration.clamp(max=1e5)), y, entropy_weight=0.1)

def nudged(q, y):
    return em.inner_loss(q, y) + 1e-3 * q.rate.log().mean()

def detached(q, y):
    return em.inner_loss(em.Gamma(q.concentration, q.rate.detach()), y)

class Unrelated(torch.nn.Module):
    def forward(self, q, y):
        y.unsqueeze_(-1)
        if q.kappa.max() > 1e7:
            raise ValueError("<script>[bold]x")
        return (q.kappa.log() + y[:, 0, 0]).sin()

def noisy(q, y):
    return em.inner_loss(q, y) + torch.rand(())

def double_only(q, y):
    return q.concentration @ torch.ones(3, dtype=torch.float64)

def number(q, y):
    return 1.0
"""


@pytest.fixture
def bench(command, monkeypatch, tmp_path):
    """The command, with few values and rounds, and with no compiler behind `torch.compile`."""
    for name, values in {"MEDIUM": 2**6, "LARGE": 2**12, "LARGER": 2**13}.items():
        monkeypatch.setattr(settings, name, values)
    monkeypatch.setattr(measure, "LARGE", settings.LARGE)
    monkeypatch.setattr(run, "QUICK", BRIEF)
    monkeypatch.setattr(run, "DEFAULT", BRIEF)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(torch.compiler, "reset", lambda: None)
    (tmp_path / "mine.py").write_text(LOSSES)

    def call(*arguments):
        status, out, err = command("bench", *arguments, "--json", "--out", "out")
        document = json.loads(out)
        assert document == json.loads((tmp_path / "out/results.json").read_bytes())
        return status, document, (tmp_path / "out/report.html").read_text("utf-8"), err

    return call


def failing(error):
    return mock.Mock(side_effect=error)


@pytest.mark.parametrize("name", EVERY_CASE)
def test_each_baseline_has_our_value_and_gradient(name):
    case = EVERY_CASE[name]
    setting = Setting(name, 50, case.source.width, dtype="float64")
    *parameters, y = steps.draw(case, setting, CPU, seed=0)
    parameters = [x.requires_grad_() for x in parameters]
    y = y.double() if y.is_floating_point() else y

    def results(rival):
        value = steps.rivals(case, setting)[rival]()(*parameters, y)
        return value, *torch.autograd.grad(value.sum(), parameters, materialize_grads=True)

    # Torch's trigamma is good to 5e-10, which the entropy's gradient multiplies by the evidence.
    torch.testing.assert_close(results("textbook"), results("ours"), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("quick", [True, False])
def test_the_sizes_of_each_device(quick):
    def sizes(device):
        return {setting.size for setting in settings.plan("Gamma inner", device, quick)}

    assert sizes(CPU) == {"128 rows", "1024 rows", "2²⁰ values"}
    assert sizes(CUDA) == sizes(CPU) | {"2²⁵ values"}
    on_mps = settings.plan("NIG inner", torch.device("mps"), quick)
    assert not any(setting.dtype == "float64" or setting.threads > 1 for setting in on_mps)


def test_a_quick_run_writes_its_results_and_a_self_contained_page(bench):
    status, document, page, err = bench("--quick", "--seed", "3")
    assert status == 0
    assert (document["command"], document["seed"], document["finished"]) == ("bench", 3, True)
    assert [entry["case"] for entry in document["cases"][::3]] == list(cases.MAIN)
    for entry in document["cases"]:
        quartiles = entry["quartiles"]
        assert quartiles.keys() >= {"ours", "checked", "textbook", "floor"}
        assert all(0 < low <= median <= high for low, median, high in quartiles.values())
        assert entry["seconds"] == quartiles["ours"][1]
        assert entry["speedup"] == pytest.approx(quartiles["textbook"][1] / entry["seconds"], 1e-3)
    assert sum("compiled" in entry["quartiles"] for entry in document["cases"]) == 2
    assert page.count("src=") == page.count('src="data:') == 2
    assert "[12/12]" in err


def test_the_console_has_a_table(bench, command):
    status, out, _ = command("bench", "gamma*r", "--quick")
    assert status == 0
    assert out.count("Gamma inner  ") == out.count("Gamma outer  ") == 3
    assert "× textbook" in out


def test_the_manuals_tables_come_from_a_run(bench, monkeypatch, tmp_path):
    monkeypatch.setattr(
        settings, "select", lambda *_: ["head, Sensoy2018", "training step", "ensemble"]
    )
    monkeypatch.setattr(training, "BATCH", 2)
    monkeypatch.setattr(settings.joblib, "cpu_count", lambda: 2)
    monkeypatch.setattr(ensemble, "_ROWS", 128)
    threads = torch.get_num_threads()
    status, document, _, _ = bench()
    assert (status, torch.get_num_threads()) == (0, threads)

    docs = tmp_path / "docs"
    (docs / "figures").mkdir(parents=True)
    shutil.copy(pages.DOCS / "performance.md", docs)
    monkeypatch.setattr(pages, "DOCS", docs)
    tool = runpy.run_path(str(Path(pages.__file__).with_name("document_performance.py")))
    tool["main"](tmp_path / "out/results.json")
    assert json.loads((docs / "benchmarks.json").read_bytes()) == document
    assert (docs / "figures/performance.png").exists()
    lines = (docs / "performance.md").read_text("utf-8").splitlines()
    rows = {cells[0]: cells[1:] for line in lines if (cells := line[2:-2].split(" | "))}
    assert [bool(x) for x in rows["the same, 1000 classes"]] == [False, False, False, True]
    assert rows["128 rows"][0].endswith("(head, Sensoy2018)")
    assert document["first_calls"][0]["cold"] > 0
    assert any(entry["threads"] == 2 for entry in document["cases"])
    assert all(all(rows[label]) for label in ("ours", "textbook", *ensemble.PROBLEMS))

    (tmp_path / "cut.json").write_text(json.dumps(document | {"finished": False}))
    with pytest.raises(SystemExit, match="interrupted"):
        tool["main"](tmp_path / "cut.json")


def test_a_first_call_that_fails_names_the_cause():
    failed = mock.Mock(returncode=1, stderr="Traceback\nOSError: no compiler\n")
    with (
        mock.patch("subprocess.run", return_value=failed),
        pytest.raises(ChildProcessError, match="no compiler"),
    ):
        first_call.measure("head, Amini2020", CPU)


@pytest.mark.parametrize("backend", ["llvm", "torch"])
@pytest.mark.filterwarnings("ignore:evidential_math falls back")
def test_the_back_end_that_ran_is_named(bench, monkeypatch, backend):
    if backend == "torch":
        monkeypatch.setattr(fused, "_kernel", fused._kernel.__wrapped__)
        monkeypatch.setattr("evidential_math.kernels.cache.CALLS", {})
        monkeypatch.setattr("evidential_math.kernels.fallback._REPORTED", set())
        monkeypatch.setattr("evidential_math.kernels.llvm.kernel.Kernel", failing(OSError("no")))
    status, document, page, err = bench("Gamma outer", "--quick")
    assert status == 0
    assert document["backends"] == [backend] == list({x["backend"] for x in document["cases"]})
    assert f"with the back ends {backend}." in page
    for text in page, err:
        assert ("not the times of our kernels" in text) == (backend == "torch")


def test_a_rival_that_cannot_run_is_left_out_with_the_cause(bench, monkeypatch):
    broken = {
        "edl-pytorch": failing(ImportError("<b>gone")),
        "wrong": lambda: lambda *x: x[0].sum(),
    }
    monkeypatch.setattr(peers, "installed", lambda _: broken)
    monkeypatch.setattr(torch, "compile", lambda *_, **__: failing(OSError("no C++\nand so on")))
    status, document, page, err = bench("NIG inner*", "--quick")
    entry = document["cases"][-1]
    assert status == 0
    assert entry["quartiles"].keys() == {"ours", "checked", "textbook", "floor"}
    assert entry["left_out"]["compiled"] == "OSError: no C++"
    assert entry["left_out"]["wrong"].startswith("Disagreement")
    assert "Left out edl-pytorch (NIG inner, 128 rows and 2 more): ImportError: <b>gone" in err
    assert "&lt;b&gt;gone" in page


def test_a_race_gives_quartiles_and_survives_a_late_failure():
    clocks = {"ours": iter([5, 1, 4, 2, 3]).__next__, "late": failing([1, 1, MemoryError()])}
    contest = race.Race({"ours"})
    assert contest.run(clocks, race.Effort(5, 0, False), seed=0) == {"ours": [2, 3, 4]}
    assert contest.left_out == {"late": "MemoryError"}


@pytest.mark.parametrize(
    ("error", "kept", "expected", "word"),
    [
        (KeyboardInterrupt(), 2, 130, "interrupted"),
        (KeyboardInterrupt(), 0, 130, "interrupted"),
        (RuntimeError("out of memory"), 2, 1, "out of memory"),
    ],
)
def test_what_was_measured_is_kept(bench, monkeypatch, error, kept, expected, word):
    case = cases.CASES["Gamma inner"]

    def ours(q, y):
        if len(y) == (128, 1024, settings.LARGE)[kept]:
            raise error
        return case.ours(q, y)

    monkeypatch.setitem(cases.CASES, "Gamma inner", case._replace(ours=ours))
    status, document, page, _ = bench("Gamma inner", "--quick")
    assert (status, len(document["cases"])) == (expected, kept)
    assert word in page


def test_a_textbook_formula_that_disagrees_fails_the_run(bench, monkeypatch):
    wrong = cases.CASES["Beta inner"]._replace(textbook=lambda a, b, y: a + b)
    monkeypatch.setitem(cases.CASES, "Beta inner", wrong)
    status, document, page, _ = bench("Beta inner", "--quick")
    assert (status, document["cases"][0]["speedup"]) == (1, None)
    assert "different values" in page


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["nothing"], "no case matches 'nothing'"),
        (["--out", "mine.py/folder"], "cannot write in mine.py/folder"),
        (["--device", "tpu"], "tpu"),
        (["--family", "nig"], "FILE.py:NAME"),
        (["mine.py:amini"], "--family"),
        (["mine.py", "--family", "nig"], "FILE.py:NAME"),
        (["absent.py:loss", "--family", "nig"], "there is no file"),
        (["mine.py:absent", "--family", "nig"], "defines no 'absent'"),
        (["mine.py:amini", "--family", "poisson"], "family must be"),
        (["mine.py:amini", "--family", "nig", "--labels", "poisson:1"], "labels must be"),
        (["mine.py:amini", "--family", "beta"], "raised AttributeError"),
        (["mine.py:number", "--family", "nig"], "must return a tensor"),
        (["mine.py:double_only", "--family", "dirichlet"], "torch.float32"),
    ],
)
def test_bad_input_is_told_in_one_line_before_the_work(bench, command, arguments, word):
    status, out, err = command("bench", *arguments)
    (line,) = [line for line in err.splitlines() if line != "imported"]
    assert (status, out) == (2, "")
    assert word in line


def test_a_users_textbook_loss_is_matched_and_fails_in_float32(bench):
    status, document, page, _ = bench("mine.py:amini", "--family", "nig", "--quick")
    nearest, float32 = document["loss"]["nearest"], document["loss"]["float32"]
    assert status == 0
    assert (nearest["case"], nearest["relation"]) == ("Amini2020, regularizer_weight=0.003", "same")
    assert nearest["offset"] == pytest.approx(-0.5 * torch.tensor(torch.pi).log().item())
    # Terms of the size α·ln α cancel, so the error is near 1e-7·α·ln α.
    assert float32["against"] == "ours"
    assert 1e2 <= float32["wrong_from"]["gradient"] <= 1e5
    assert max(row["ours"] for row in float32["errors"]) < 1e-4
    for entry in document["cases"]:
        assert (entry["case"], entry["seconds"]) == (
            "mine.py:amini",
            entry["quartiles"]["yours"][1],
        )
    assert page.count("src=") == page.count('src="data:') == 2


def test_a_clamp_is_found_against_ours(bench):
    options = "--family", "dirichlet", "--labels", "categorical:.4,.3,.2,.1", "--quick"
    document = bench("mine.py:clamped", *options)[1]
    assert document["loss"]["nearest"]["case"] == "Dirichlet outer, entropy_weight=0.1"
    assert document["loss"]["float32"]["wrong_from"] == {"value": 1e5, "gradient": 1e5}
    assert document["cases"][0]["width"] == 4


@pytest.mark.parametrize(
    ("name", "family", "relation", "against", "words"),
    [
        ("nudged", "gamma", "near", "float64", "value stays within 0.1% up to 1e10"),
        ("detached", "gamma", "same values", "float64", "not its gradient"),
        ("Unrelated", "niw", "far", "float64", "ValueError: &lt;script&gt;[bold]x"),
        ("noisy", "beta", "far", None, "different results for the same input"),
    ],
)
def test_a_loss_that_is_not_ours(bench, name, family, relation, against, words):
    status, document, page, _ = bench(f"mine.py:{name}", "--family", family, "--quick")
    loss = document["loss"]
    assert (status, loss["nearest"]["relation"], loss["float32"]["against"]) == (
        0,
        relation,
        against,
    )
    assert words in page
    assert ("None of our losses is near" in page) == (relation == "far")


def test_wall_time_is_that_of_the_step_s_own_work_on_the_device(monkeypatch):
    """A device on which a step only queues its work, behind 100 seconds of an earlier step's."""
    elapsed, queue = [], [100.0]

    def synchronize(device):
        while queue:
            elapsed.append(queue.pop())

    monkeypatch.setattr(clocks, "time", mock.Mock(perf_counter=lambda: sum(elapsed)))
    monkeypatch.setattr(torch.accelerator, "synchronize", synchronize)
    assert clocks.wall_time(lambda: queue.append(2.5), torch.device("mps")) == 2.5


class StandIn:
    """What `DeviceTime` uses of `torch.cuda`. It shows the order of the calls, and no more."""

    def __init__(self):
        self.stream_now, self.mode, self.capturing, self.clock = "default", 0, False, 0.0
        self.Stream, self.current_stream, self.synchronize = mock.Mock, mock.Mock(), mock.Mock()
        self.CUDAGraph = lambda: mock.Mock(replay=self.replay)

    def replay(self):
        self.clock += 2  # milliseconds

    def Event(self, *, enable_timing):
        assert enable_timing
        event = mock.Mock(elapsed_time=lambda end: end.at - event.at)
        event.record = lambda: setattr(event, "at", self.clock)
        return event

    def stream(self, stream):
        return mock.patch.object(self, "stream_now", stream)

    @contextlib.contextmanager
    def graph(self, graph, *, stream):
        assert (self.mode, stream) == (0, self.stream_now)
        with mock.patch.object(self, "capturing", True):
            yield

    def get_sync_debug_mode(self):
        return self.mode

    def set_sync_debug_mode(self, mode):
        self.mode = mode


@pytest.fixture
def cuda(monkeypatch):
    stand_in = StandIn()
    monkeypatch.setattr(clocks, "torch", mock.Mock(cuda=stand_in, get_num_threads=lambda: 1))
    monkeypatch.setattr("evidential_math.reference.engines.replay.torch", clocks.torch)
    return stand_in


def test_device_time_warms_up_on_the_stream_that_it_captures(cuda):
    seen = []
    clock = clocks.DeviceTime(lambda: seen.append((cuda.stream_now, cuda.mode, cuda.capturing)))
    assert [state[1:] for state in seen] == [*[(0, False)] * 3, ("warn", False), (0, True)]
    assert len({state[0] for state in seen} - {"default"}) == 1
    assert clock() == pytest.approx(2e-3)
    assert len(seen) == 5


def test_a_rival_that_waits_for_the_device_has_only_a_wall_time(cuda, monkeypatch, tmp_path):
    plain, setting = cases.CASES["Gamma inner"], Setting("Gamma inner", 128, 1)
    inputs = steps.draw(plain, setting, CPU, seed=0)
    monkeypatch.setattr(steps, "draw", lambda *_: inputs)

    def waits(*inputs):
        assert not cuda.capturing
        if cuda.mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        return plain.textbook(*inputs).mean()

    monkeypatch.setattr(peers, "installed", lambda _: {"edl-pytorch": lambda: waits})
    with clocks.conditions(CPU):
        entry = measure.measure(plain, setting, CUDA, BRIEF, seed=0)
    assert (cuda.stream_now, cuda.mode) == ("default", 0)
    assert "edl-pytorch" in entry["quartiles"]
    assert entry["device_quartiles"].keys() == {"ours", "textbook", "floor"}
    assert (entry["device_seconds"], entry["device_speedup"]) == (2e-3, 1)
    assert "wait for the device" in entry["left_out"]["the device time of edl-pytorch"]

    run.Benchmark(run._header("cpu", True, 0) | {"cases": [entry]}).write(tmp_path)
    assert "<h2>Device time</h2>" in (tmp_path / "report.html").read_text("utf-8")
