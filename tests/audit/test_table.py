import functools
import json
import math
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import evidential_math as em
from evidential_math.audit.table import (
    Audit,
    Remedy,
    TableError,
    audit,
    read_table,
    runner,
    splitting,
    trainer,
)
from evidential_math.audit.table.conclusion import conclude, title
from evidential_math.audit.table.estimators import Estimator
from evidential_math.audit.table.features import clean
from evidential_math.audit.table.labels import Labels
from evidential_math.audit.table.networks import Networks
from evidential_math.audit.table.recommendation import Judge
from evidential_math.audit.table.tasks import Task
from evidential_math.evaluation.verdicts import Range, judge
from evidential_math.reference import Distilled, Plan, Reference, StorageError

QUICK = {"members": 10, "epochs": 10, "entropy_weights": ()}


@pytest.fixture(scope="module", autouse=True)
def _short_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "MOST_EPOCHS", 30)
        patch.setattr(trainer, "_TRANSFER", 200)
        patch.setattr(trainer, "_REMEDY_STEPS", 150)
        yield


def table(rows=120):
    rng = np.random.default_rng(0)
    x, kind = rng.normal(size=rows), rng.choice(["a", "NA"], rows)
    return pd.DataFrame({"x": x, "kind": kind, "y": x + (kind == "a") + rng.normal(size=rows) / 3})


@pytest.fixture(scope="module")
def found():
    return audit(table(), "y", **QUICK)


@pytest.fixture
def run(command):
    return functools.partial(command, "audit")


def test_the_command_reports_and_saves_a_remedy_for_raw_rows(run, tmp_path):
    name, label = "<script>[bold]$a^$", "<b>[/red]"
    frame = table(200)
    frame = frame.assign(y=np.where(frame.y > 0.5, label, "None"), id=range(200))
    frame.loc[4, "y"] = frame.loc[9, "x"] = None
    frame.columns = ["<i>x", "kind", name, "id"]
    frame.to_csv("data.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    options = "--members", "10", "--entropy-weight", "0.1", "--max-rows", "80", "--json"
    status, out, err = run(
        "data.csv", "--target", name, "--out", "a", "--save-remedy", "b/r.npz", *options
    )
    document = json.loads(out)
    assert status == 0
    assert document == json.loads((tmp_path / "a/results.json").read_text())
    assert (document["task"], document["classes"]) == ("classification", [label, "None"])
    keys = [(r["n"], r["model"], r["region"], r["quantity"]) for r in document["summary"]]
    assert len(set(keys)) == len(keys)
    for model in "outer", "outer_reg", "inner", "inner_reg", "remedy":
        for quantity in "width", "width_ratio", "w1", "band_coverage", "rank_agreement":
            assert {(20, model, "in", quantity), (80, model, "out", quantity)} <= set(keys)
    page = (tmp_path / "a/report.html").read_text("utf-8")
    assert page.count("src=") == page.count('src="data:') == 2
    assert not any(tag in page for tag in ("<script", "<b>", "<i>"))
    for text in page, err:
        assert "missing or infinite: 6." in text
        assert "an identifier" in text
        assert "12 rows are not used" in text
    assert name in err

    remedy, rows = Remedy.load("b/r.npz"), read_table("data.csv").dropna()
    guesses = np.array(remedy.classes)[remedy(rows).mean.argmax(-1)]
    assert (guesses == rows[name]).mean() > 0.8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["none.csv", "--target", "y"], "none.csv"),
        (["data.csv", "--target", "z"], "no column 'z'"),
        (["data.csv", "--target", "y", "--task", "counts"], "--task regression"),
        (["data.csv", "--target", "y", "--save-remedy", "data.csv"], ".npz"),
        (["data.csv", "--target", "y", "--entropy-weight", "-1"], "positive"),
        (["data.csv", "--target", "y", "--learning-rate", "0"], "positive"),
        (["data.csv", "--target", "y", "--encoding", "klingon"], "--encoding"),
    ],
)
def test_bad_input_is_one_line_and_status_2(run, arguments, message):
    table().to_csv("data.csv", index=False)
    status, out, err = run(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_the_seed_decides_and_the_global_generator_is_left_alone(found):
    state = torch.get_rng_state()
    assert audit(table(), "y", **QUICK).scores.equals(found.scores)
    assert torch.equal(state, torch.get_rng_state())
    assert not audit(table(), "y", seed=1, **QUICK).scores.equals(found.scores)


def test_held_out_rows_reach_no_model(found):
    frame = table()
    frame.loc[found.results["held_out"]["rows"], ["x", "y"]] *= 100
    changed = audit(frame, "y", **QUICK).remedy(table())
    assert torch.equal(changed.mean, found.remedy(table()).mean)


def test_the_calibration_s_rows_calibrate_and_choose_nothing():
    frame, options = table(), QUICK | {"epochs": None}
    before = audit(frame, "y", **options)
    frame.loc[splitting.split(120, 3000, 0).calibration, "y"] += 100
    after = audit(frame, "y", **options)
    assert after.scores.equals(before.scores)
    distances = (x.remedy.calibration.nonconformity for x in (before, after))
    assert next(distances).max() < next(distances).min()


def test_all_but_the_pilots_come_to_rest_and_no_other_device_is_touched(monkeypatch):
    monkeypatch.setattr(trainer, "Plan", plans := mock.Mock(wraps=trainer.Plan))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_rng_state", touched := mock.Mock())
    monkeypatch.setattr(torch.cuda, "manual_seed_all", touched)
    audit(table(60), "y", **QUICK | {"epochs": None})
    made = [Plan(*call.args, **call.kwargs) for call in plans.mock_calls]
    assert [plan.members for plan in made if plan.schedule != "cosine"] == [trainer._PILOTS] * 2
    touched.assert_not_called()


def test_no_cell_of_a_dropped_column_or_of_the_index_leaves_the_table(tmp_path):
    frame = table().assign(
        remark=[f"Secret {i}, born 1970" for i in range(120)],
        patient_id=[f"Secret{i // 3}" for i in range(120)],
        visit_id=range(987654321000, 987654321120),
        rare=["Secret", *[None] * 119],
        same="Secret",
        ward=[f"Secret{i // 6}" for i in range(120)],
        private=["Secret a", "Secret b"] * 60,
    )
    frame.loc[3, "y"], frame.loc[5, "x"] = None, 1e9
    assert clean(frame.set_index("visit_id"), "y").dropped_rows[0]["rows"] == [3]
    frame.index = frame.remark.tolist()
    result = audit(frame, "y", group="ward", ignore=["private"], **QUICK | {"epochs": 1})
    assert len(result.remedy.calibration.nonconformity) == 3  # wards, and not their 18 rows
    result.write(tmp_path)
    result.remedy.save(tmp_path / "model.npz")
    assert len(files := list(tmp_path.iterdir())) == 3
    assert not any(x in f.read_bytes() for f in files for x in (b"Secret", b"987654321"))


def test_results_are_in_the_units_of_the_target(found):
    frame = table()
    scaled = audit(frame.assign(y=1e9 + 1000 * frame.y), "y", **QUICK)
    for quantity, factor in {"width": 1000, "w1": 1000, "error": 1000, "width_ratio": 1}.items():
        np.testing.assert_allclose(scaled.scores[quantity], factor * found.scores[quantity], 0.01)
    q, plain = scaled.remedy(frame), found.remedy(frame)
    torch.testing.assert_close((q.gamma - 1e9) / 1000, plain.gamma, atol=0.01, rtol=0)
    torch.testing.assert_close(q.beta / 1e6, plain.beta, atol=0, rtol=0.01)


def test_the_remedy_reloads_and_names_what_it_cannot_read(found, tmp_path):
    found.remedy.save(path := tmp_path / "remedy.npz")
    remedy, rows = Remedy.load(path), table()[:3]
    assert torch.equal(remedy(rows[["kind", "x"]]).mean, found.remedy(rows).mean)
    with pytest.raises(TableError, match="no column 'kind'"):
        remedy(rows[["x"]])
    for bad, message in [
        (rows.assign(kind="b"), r"3 cells .* 'kind' in row 0 \(new label"),
        (rows.assign(x=[1, np.nan, 2]), r"'x' in row 1 \(missing"),
        (rows.assign(x="low"), r"'x' in row 0 \(not a number"),
    ]:
        with pytest.warns(RuntimeWarning, match=message) as seen:
            remedy(bad)
        assert seen[0].filename == __file__
    ends = remedy.table(rows, 0.8)[["interval_low", "interval_high"]].T
    assert np.array_equal(torch.stack(remedy.interval(rows, 0.8)), ends)
    with pytest.raises(StorageError, match="holds a Remedy, and not a Distilled"):
        Distilled.load(path)


def test_ones_own_model_and_loss_on_arrays_of_large_counts():
    class Network(torch.nn.Module):
        def __init__(self, features):
            super().__init__()
            self.layer, self.head = torch.nn.Linear(features, 4), em.nn.GammaHead(4)

        def forward(self, x):
            return self.head(self.layer(x).sin())

    def loss(q, y):
        seen.append(type(q))
        return em.inner_loss(q, y)

    rng, seen = np.random.default_rng(0), []
    x, y = rng.normal(size=(60, 2)), rng.poisson(5000, 60)
    result = audit(x, y, model=Network, loss=loss, **QUICK)
    scores = result.scores.set_index(["model", "n", "region"]).sort_index()
    assert result.results["task"] == "counts"
    assert set(seen) == {em.Gamma}
    np.testing.assert_allclose(scores.width["own"], scores.width["inner"], rtol=1e-3)
    assert "your loss" in result.conclusion
    assert (result.remedy(x).mean / 5000).log().abs().max() < 0.5


def test_a_model_that_diverges_is_reported():
    def loss(q, y):
        return (-q.nu).sqrt().mean()

    result = audit(table(60), "y", loss=loss, **QUICK | {"epochs": 1})
    assert "With 6 rows, one model is left out: your loss: it diverged." in result.results["notes"]
    assert set(result.scores.model) == {"reference", "remedy", "linearise", "inner", "outer"}


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda q, y: 1.0, "got float"),
        (lambda q, y: q.gamma[:, None] - y, r"got shape \[18, 18\]"),
        (lambda q, y: y.mean(), "without a gradient"),
    ],
)
def test_a_loss_that_cannot_train_is_refused(loss, message):
    with pytest.raises(ValueError, match=message):
        audit(table(), "y", loss=loss)


def test_a_model_gets_the_head_that_it_lacks():
    task = Task("classification", ["a", "b", "c"])
    x = torch.zeros(5, 2)
    for model in (
        lambda f: torch.nn.Linear(f, 4),
        lambda f: em.nn.CategoricalHead(f, 3),
        lambda f: torch.nn.Sequential(torch.nn.Linear(f, 4), em.nn.DirichletHead(4, 3)),
    ):
        networks = Networks(model, 2, task)
        assert networks.first_order()(x).probs.shape == (5, 3)
        assert networks.evidential()(x).concentration.shape == (5, 3)
    for head in em.nn.DirichletHead(2, 4), em.nn.BetaHead(2), em.nn.GammaHead(2):
        with pytest.raises(ValueError, match="classification with 3 classes"):
            Networks(lambda _, head=head: head, 2, task).evidential()


def test_the_region_out_holds_the_remote_rows():
    held_out = torch.tensor([0.0, 9.0, 0.2, -0.3, -7.0, 0.5, 0.1, 0.4]).unsqueeze(-1)
    assert splitting.remote(held_out, torch.randn(50, 1)).nonzero().flatten().tolist() == [1, 4]


@pytest.mark.parametrize("family", [em.Beta, em.Dirichlet])
def test_scores_tell_order_from_size(family):
    """The model has 16 times the true evidence, for the class 0 that the reference prefers."""
    n = np.geomspace(50, 5000, 8)
    law = stats.beta(0.8 * n, 0.2 * n)
    p = torch.tensor(law.ppf((np.arange(400)[:, None] + 0.5) / 400))
    labels = Labels(Task("classification", ["a", "b"]), torch.zeros(8).long(), [])
    reference = Reference({"probs": torch.stack([p, 1 - p], -1)})
    a = torch.tensor(n[:, None] * [0.8, 0.2])

    def scores(a):
        q = em.Beta(a[:, 1], a[:, 0]) if family is em.Beta else em.Dirichlet(a)
        return labels.evaluate(q, reference, torch.arange(8) <= 5).scores

    right, narrow = scores(a), scores(16 * a)
    assert right["band_width"] == pytest.approx((law.ppf(0.95) - law.ppf(0.05))[:6].mean())
    assert (right["band_coverage"], right["error"]) == (pytest.approx(0.9), 0)
    assert right["w1"] < 0.01 * right["band_width"] < narrow["w1"]
    assert narrow["width_ratio"] == pytest.approx(0.25, abs=0.01)
    assert narrow["rank_agreement"] == pytest.approx(1)
    assert scores(a.flip(0))["rank_agreement"] == pytest.approx(-1)


def test_the_runner_scores_each_region_and_says_what_it_left_out():
    """The model is right in the region in, and much too narrow at the fringe."""
    a, rows = torch.tensor([30.0, 3.0]).double().expand(40, 2), torch.arange(40)
    probs = torch.distributions.Dirichlet(torch.where(rows[:, None] >= 30, a / 30, a)).sample(
        (300,)
    )
    probs[:, 0] = torch.tensor([1.0, 0.0])
    q, y, reference = em.Dirichlet(a), torch.zeros(40).long(), Reference({"probs": probs})
    estimators = {
        name: Estimator(name, 1, lambda _, q=x: trainer.Trained(q))
        for name, x in {"model": q, "broken": em.Dirichlet(a * math.nan, False)}.items()
    }
    labels = Labels(Task("classification", ["a", "b"]), y, [])
    regions = {"in": rows < 30, "no spread": rows == 0}
    runner.run([found := runner.Round(mock.Mock(seed=0), labels, estimators, reference, regions)])
    ratios = {region: x.scores.get("width_ratio") for region, x in found.scored["model"].items()}
    assert ratios["all"] == pytest.approx(
        em.evaluate(q, y, reference=reference).scores["width_ratio"]
    )
    assert ratios["all"] < 0.7 < 0.9 < ratios["in"]
    assert ratios["no spread"] is None
    assert found.scored.keys() == {"model"}
    assert "NaN" in found.left_out["broken"]


def test_values_of_clustered_rows_come_back_in_the_rows_order():
    labels = Labels(Task("regression"), torch.zeros(5), [np.array([1, 0, 1, 2, 0])])
    nu = torch.arange(5.0, 0, -1)
    reference = Reference({"mean": torch.randn(9, 5), "variance": torch.ones(9, 5)})
    found = labels.evaluate(em.NormalInverseGamma(0.0, nu, 2.0, 1.0), reference)
    widths = labels.by_row(found["models"]["model"]["curves"]["widths"][1])
    assert widths == pytest.approx(2 * stats.t.ppf(0.95, 4) / np.sqrt(2 * nu.numpy()))


def test_both_tables_show_one_width_ratio(found):
    own, reference = (
        {title(run): run["all"] for run in found.results["runs"]}[name]
        for name in ("remedy", "reference")
    )
    assert own["width_ratio"] == found.candidates.width_ratio["remedy"]
    assert own["width_ratio"] == pytest.approx(own["width"] / reference["width"])


def compared(model, n, ratio=1.0, error=0.02, coverage=0.9, rank=0.9):
    scores = {"width_ratio": ratio, "band_coverage": coverage, "rank_agreement": rank}
    allowed = {name: Range(x - 3 * error, x + 3 * error) for name, x in scores.items()}
    run = {"n": n, "model": model, "entropy_weight": None, "allowed": allowed}
    return run | {"all": scores | {"width": ratio / n}}


@pytest.mark.parametrize(
    ("ratios", "others", "verdict", "words"),
    [
        ((1.1, 0.9), {}, "passed", ["1 of the 1", "becomes 0.25 times as wide", "0.20 times"]),
        ((1.1, 0.9), {"coverage": 0.3}, "failed", ["None of the 1"]),
        ((1.0, 1.0), {"coverage": 0.72}, "undecided", ["allow 66.0% to 78.0%"]),
        ((1.0, 1.0), {"error": 0.1}, "undecided", ["cannot tell", "allow 0.70 to 1.30"]),
        ((1.3, 1.0), {}, "undecided", ["cannot tell", "with 25 training rows"]),
        ((1.0, 2.0), {}, "failed", ["None of the 1", "0.50 times"]),
        ((math.inf, math.inf), {"rank": math.nan}, "failed", ["infinitely many times"]),
        ((math.nan, math.nan), {}, "undecided", ["cannot tell"]),
    ],
)
def test_the_conclusion_follows_the_numbers(ratios, others, verdict, words):
    runs = [
        compared(model, n, r, **others)
        for n, ratio in zip((25, 100), ratios, strict=True)
        for model, r in {"reference": 1, "remedy": 3, "own": ratio}.items()
    ]
    found, lines = conclude(runs)
    assert found == verdict
    for word in words:
        assert word in " ".join(lines)


@pytest.mark.parametrize(
    ("rows", "noise", "groups", "verdict"),
    [
        (30, 1.0, 0, "undecided"),
        (30, 1.28, 0, "undecided"),  # the true coverage is 80%
        (500, 1.0, 0, "passed"),
        (500, 1.28, 250, "failed"),
        (500, 0.1, 250, "passed"),
        (500, 0.1, 5, "undecided"),  # a sixth group may be missed as a whole
    ],
)
def test_the_calibration_passes_only_on_evidence(rows, noise, groups, verdict):
    y = torch.tensor(stats.norm.ppf((np.arange(rows) + 0.5) / rows))
    q = em.NormalInverseGamma(0 * y, 50.0, 50.0, 50.0)
    labels = Labels(Task("regression"), noise * y, [np.arange(rows) % groups] if groups else [])
    assert labels.conformal(em.calibrate(q, y), q, y > 0, groups or rows)["verdict"] == verdict


@pytest.mark.parametrize("clusters", [0, 250])
def test_a_calibration_that_misses_a_rare_class_fails(clusters):
    y = (torch.arange(500) % 20 == 0).long()
    q = em.Dirichlet(torch.stack([10 + torch.rand(500), 1 + torch.rand(500)], 1))
    together = [np.arange(500) % clusters] if clusters else []
    labels = Labels(Task("classification", ["inactive", "toxic"]), y, together)
    one, each = (
        labels.conformal(fix, q, y > 0, clusters or 500)
        for fix in (em.calibrate(q, y, by=None), labels.calibrate(q))
    )
    assert one["coverage"] > 0.9
    assert (one["verdict"], next(iter(one["parts"]))) == ("failed", "class 'toxic'")
    assert each["parts"]["class 'toxic'"]["coverage"] == each["coverage_out"] >= 0.9
    assert each["verdict"] != "failed"
    assert each["allowed"].low < each["coverage"] <= each["allowed"].high


def test_a_class_that_falls_short_in_few_rows_leaves_the_verdict_open():
    y = (torch.arange(500) % 50 == 0).long()
    a = torch.stack([9 + 0.0 * y, 1.0 + y], 1)
    labels = Labels(Task("classification", ["inactive", "toxic"]), y, [])
    fix = labels.calibrate(em.Dirichlet(a))
    assert labels.conformal(fix, em.Dirichlet(a), y > 0, 500)["verdict"] == "passed"
    a[:150, 1] = 1  # three of the ten
    assert labels.conformal(fix, em.Dirichlet(a), y > 0, 500)["verdict"] == "undecided"


@pytest.mark.parametrize(("rare", "verdict"), [(5, "passed"), (100, "failed")])
def test_unbounded_intervals_count_by_their_share(rare, verdict):
    y = torch.tensor(stats.norm.ppf((np.arange(500) + 0.5) / 500))
    q, sites = em.NormalInverseGamma(0 * y, 50.0, 50.0, 50.0), np.zeros(500, int)
    sites[:: 500 // rare] = 1 + np.arange(rare)
    labels = Labels(Task("regression"), y, [], sites)
    found = labels.conformal(labels.calibrate(q), q, y > 0, 500)
    assert (found["unbounded"], found["verdict"]) == (pytest.approx(rare / 500), verdict)


def test_each_site_is_covered_from_the_audit_to_the_predictions(run, command):
    frame = table(5000)
    frame["y"] += 9 * (frame.kind == "a") * np.random.default_rng(1).normal(size=5000)
    frame.loc[::50, "kind"] = None  # the gaps are a group too
    frame[:2000].to_csv("data.csv", index=False)
    frame.loc[4999, "kind"] = "new"
    frame[2000:].assign(kind=frame.kind.str.upper()).to_csv("new.csv", index=False)
    quick = "--members", "10", "--epochs", "1", "--max-rows", "60", "--entropy-weight", "0.1"
    options = "data.csv", "--target", "y", "--save-remedy", "r.npz", *quick, "--calibrate-by"
    assert "column of labels" in run(*options, "x")[2]
    assert "… of group 'a'" in run(*options, "Kind")[1]
    assert "group 'NEW' had no" in command("predict", "r.npz", "new.csv", "--out", "out.csv")[2]
    written = pd.read_csv("out.csv", keep_default_na=False)
    held = written.y.between(written.interval_low, written.interval_high).groupby(written.kind)
    assert held.mean()[["A", "NA"]].tolist() == pytest.approx([0.9, 0.9], abs=0.075)
    assert written.interval_high.iloc[-1] == math.inf
    remedy, rows = Remedy.load("r.npz"), frame[2000:2100]
    with pytest.warns(RuntimeWarning):  # of the gaps
        high, groups = remedy.interval(rows)[1], remedy.calibrate(rows, rows.y).calibration.groups
    assert high.tolist() == pytest.approx(written.interval_high[:100].tolist())
    assert set(groups) == {"a", "NA", ""}


def test_it_has_a_short_repr_and_a_view_for_notebooks(found):
    advice = {"recommendation": found["recommendation"] | {"lines": ["<b>One.", "Two."]}}
    shown = Audit(found.results | advice, found.remedy, None)
    assert repr(shown) == "Audit(regression of 'y': <b>One.)"
    view = shown._repr_html_()
    assert "<li>&lt;b&gt;One.</li>" in view
    assert (view.count("<table>"), view.count("<img")) == (2, 1)
    assert view.index("<table>") < view.index("<li>") < view.index("outer loss")
    assert all(f">{name}</t" in view for name in found.candidates.index)


def test_every_model_is_scored_on_the_held_out_labels(found):
    names = {"reference", "remedy", "linearise", "deep ensemble", "inner loss", "outer loss"}
    assert set(found.candidates.index) == names | {"gradient boosting", "constant"}
    rows = table().loc[found.results["held_out"]["rows"]]
    q, own = found.remedy(rows), found.results["candidates"]["remedy"]
    law = stats.t(2 * q.alpha, q.gamma, (q.beta * (1 + q.nu) / (q.nu * q.alpha)).sqrt())
    assert own["scores"]["nll"] == pytest.approx(-law.logpdf(rows.y).mean(), 1e-5)
    assert own["scores"]["error"] == pytest.approx(((rows.y - law.mean()) ** 2).mean() ** 0.5, 1e-5)
    written = found.remedy.table(rows)
    held = rows.y.between(written.interval_low, written.interval_high)
    assert own["conformal"]["coverage"] == pytest.approx(held.mean())


def only_linearise_passes(_, name):
    return {"faithful": ("failed", "it is bad") if name == "remedy" else ("passed", "")}


def test_a_file_runs_only_in_the_network_that_was_audited(monkeypatch, command):
    def network(features, activation=torch.nn.ReLU):
        first, second = torch.nn.Linear(features, 32), torch.nn.Linear(32, 32)
        return torch.nn.Sequential(first, activation(), second, activation())

    monkeypatch.setattr(Judge, "examine", only_linearise_passes)
    result = audit(rows := table(), "y", model=network, **QUICK)
    assert "em.load(path, model)" in result.conclusion
    rows.to_csv("new.csv", index=False)
    for name, expected in {"remedy": 0, "recommended": 2}.items():
        getattr(result, name).save("model.npz")
        status, _, err = command("predict", "model.npz", "new.csv", "--out", "out.csv")
        assert (status, "em.load(path, model)" in err) == (expected, bool(expected))
    written = Remedy.load("model.npz", network).table(rows)
    pd.testing.assert_frame_equal(written, result.recommended.table(rows))
    with pytest.raises(ValueError, match="model"):
        Remedy.load("model.npz", functools.partial(network, activation=torch.nn.ELU))


def test_the_saved_intervals_hold_new_labels(monkeypatch, tmp_path):
    """The networks are hardly trained, so only the calibration can bring the coverage to 90%."""
    monkeypatch.setattr(Judge, "examine", only_linearise_passes)
    frame = table(6000)
    result = audit(frame[:3400], "y", max_rows=60, **QUICK | {"epochs": 1})
    assert result.results["recommendation"]["model"] == "linearise"
    for name, caution in {"remedy": "it is bad", "recommended": None}.items():
        (model := getattr(result, name)).save(tmp_path / "model.npz")
        loaded = Remedy.load(tmp_path / "model.npz")
        written = loaded.table(new := frame[3400:])
        pd.testing.assert_frame_equal(written, model.table(new))
        assert loaded.caution == caution
        assert repr(vars(loaded.calibration)) == repr(vars(model.calibration))
        held = new.y.between(written.interval_low, written.interval_high)
        assert held.mean() == pytest.approx(0.9, abs=0.045)  # three deviations


def judged(*, shift=0.0, rank=0.9, ratio=1.0, held=(0.87, 0.93), sizes=(25, 100), seeds=0.01):
    """y = x + noise. The remedy is off by ``shift``."""
    x = torch.randn(400, generator=(generator := torch.Generator().manual_seed(0)))
    y = x + 0.3 * torch.randn(400, generator=generator)

    def ensemble(*centres):
        return Reference({"mean": torch.stack(centres), "variance": torch.ones(len(centres), 400)})

    models = {
        "remedy": em.NormalInverseGamma(x + shift, 50.0, 50.0, 4.5),
        "reference": ensemble(*(x + seeds * i for i in range(5))),
        "gradient boosting": ensemble(x, x),
        "constant": ensemble(0 * x, 0 * x),
    }
    labels = Labels(Task("regression"), y, [])
    candidates = {name: {"scores": labels.evaluate(q).scores} for name, q in models.items()}
    conformal = {"level": 0.9, "coverage": sum(held) / 2, "width": 1, "unbounded": 0.0, "parts": {}}
    conformal |= {"allowed": Range(*held), "verdict": judge(Range(*held), Range(0.85, 1))}
    candidates["remedy"]["conformal"] = conformal
    runs = [compared("remedy", n, ratio, rank=rank) for n in sizes]
    advice = Judge(labels, models, candidates, runs).recommendation({}, False)
    assert len(advice["lines"]) <= 4
    assert not any(". " in line for line in advice["lines"])
    return advice["model"], " ".join(advice["lines"])


@pytest.mark.parametrize(
    ("changes", "model", "words"),
    [
        ({}, "remedy", "(the data allow 87% to 93%)"),
        ({"ratio": 1.2}, None, "cannot tell what to deploy"),
        ({"held": (0.8, 1.0)}, None, "cannot tell what to deploy"),
        ({"held": (0.83, 0.91)}, None, "so they do not rule out less than the 85% needed"),
        ({"held": (0.78, 0.84)}, None, "78.0% to 84.0%, all short of the 90% needed"),
        ({"sizes": [100]}, None, "Deploy none"),
        ({"ratio": 3.0}, None, "3.0 times as wide"),
        ({"shift": 1.0}, None, "not predict the held-out rows clearly better than a constant"),
        ({"held": (0.65, 0.75)}, None, "held 70% of the labels"),
        ({"shift": 0.3}, "remedy", "gradient boosting is clearly better"),
        ({"shift": 1.0}, None, "gradient boosting is clearly better"),
        ({"rank": 0.29}, "remedy", "only loosely linked to the reference's (rank agreement 0.29)"),
    ],
)
def test_the_recommendation_follows_the_tests(changes, model, words):
    recommended, text = judged(**changes)
    assert recommended == model
    assert words in text


def test_a_gap_that_another_seed_could_undo_is_not_told():
    assert "boosting" not in judged(shift=0.3, seeds=0.08)[1]


def test_groups_and_times_reach_the_split_and_the_bootstrap(run, monkeypatch):
    frame = table(240).assign(who=[f"p{i // 6}" for i in range(240)])
    frame["day"] = pd.date_range("2020-01-01", periods=240).strftime("%d.%m.%Y")
    frame.to_csv("data.csv", index=False)
    drawn = mock.Mock(wraps=splitting.resampling)
    monkeypatch.setattr(trainer, "resampling", drawn)
    quick = "--members", "10", "--epochs", "1", "--entropy-weight", "0.1", "--json"
    status, out, _ = run("data.csv", "--target", "y", "--group", "who", "--time", "day", *quick)
    document = json.loads(out)
    assert (status, document["split"]) == (0, {"group": "who", "time": "day"})
    assert sorted(document["held_out"]["rows"]) == list(range(182, 242))
    assert list(document["columns"]) == ["x", "kind"]
    assert {len(call.args[2]) for call in drawn.mock_calls} == {2}
