import csv
import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import torch
from evidential_math.experiments.benchmarks import settings
from evidential_math.experiments.benchmarks.race import Effort
from evidential_math.experiments.studies import STUDIES, Table, run_experiment
from evidential_math.experiments.studies.comparison import Sampling
from evidential_math.experiments.studies.methods import fitted, named
from evidential_math.verification.claim import REGISTRY

import evidential_math as em
from evidential_math._reporting import blocks, export
from evidential_math.audit.table import estimators, trainer
from evidential_math.reference import ensembles

MINE = """
import evidential_math as em

def my_loss(q, y):
    print("noise")
    return em.inner_loss(q, y)

def only_nig(q, y):
    return q.gamma.mean()

def flat(q, y):
    return 0 * em.inner_loss(q, y)
"""


@pytest.fixture(autouse=True)
def _tiny(monkeypatch):
    for name, study in STUDIES.items():
        protocol = Sampling(n=40, members=10, data_sets=1)
        if name != "comparison":
            sizes = (16, 32, 64) if name == "scaling" else (16,)
            few = {"members": 4, "runs": 1, "second_order_epochs": None}
            protocol = replace(study.protocols["quick"], sizes=sizes, epochs=3, **few)
        monkeypatch.setitem(STUDIES, name, replace(study, protocols={"quick": protocol}))


@pytest.fixture
def run(command, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    return partial(command, "experiment", "--jobs", "1", "--out", "out")


def values(rows, model):
    """Those of a model, without what only tells the λ of the paper's models apart."""
    own = [row for row in rows if row["model"] == model and not row.get("entropy_weight")]
    return {(x["n"], x["region"], x["quantity"]): x["value"] for x in own}


def analysed(name, **methods):
    study = STUDIES[name]
    design = study.design(name, replace(study.protocols["quick"], methods=methods), 0)
    return design.analyse(em.reference.train_ensembles(design.plans()))


@pytest.mark.parametrize("name", ["counts", "distance", "regression-convergence", "scaling"])
def test_the_inner_loss_under_another_name_gets_its_results(name):
    findings = analysed(name, mine=lambda q, y: em.inner_loss(q, y))
    assert values(findings.rows, "mine") == pytest.approx(
        values(findings.rows, "inner"), rel=1e-2, abs=1e-4
    )
    assert any(row[0] == "mine" for row in findings.tables[0]["rows"])
    for figure in findings.figures.values():
        assert figure.findobj(lambda x: hasattr(x, "get_text") and x.get_text() == "mine")


@mock.patch.dict(REGISTRY)  # the file registers a claim
def test_the_guide_goes_from_a_definition_to_a_figure(command, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "LARGE", 2048)
    monkeypatch.setattr("evidential_math.experiments.benchmarks.run.QUICK", Effort(2, 0, False))
    page = (Path(__file__).parents[2] / "docs/own-loss.md").read_text("utf-8")
    source = re.search(r"^```python\n(import math.*?)^```", page, re.S | re.M)[1]
    (tmp_path / "crps.py").write_text(source, "utf-8")
    found = []
    for line in re.findall(r"^\$ evidential (.*crps\.py.*)", page, re.M):
        status, out, err = command(*line.split(), "--json", *["--jobs=1"] * ("--method" in line))
        assert status == 0, err
        found.append(json.loads(out))
    verified, audit, bench, study = found
    assert [(x["verdict"], x["basis"]) for x in verified["claims"]] == [("holds", "not proved")]
    assert [audit["findings"][key]["answer"] for key in ("collapses", "stable")] == [None, False]
    assert "towards a Dirac delta" in audit["findings"]["collapses"]["evidence"]["summary"]
    assert bench["loss"]["nearest"]["relation"] == "far"
    assert {"outer_crps", "Amini2020"} <= {row["model"] for row in study["summary"]}
    assert list(tmp_path.rglob("figures/regression*.pdf"))


def test_a_stored_run_trains_only_a_new_or_edited_loss(run, tmp_path, monkeypatch):
    monkeypatch.setattr(ensembles, "train_shard", trained := mock.Mock(wraps=ensembles.train_shard))
    arguments = "counts", "--method", "mine.py:my_loss", "--json"
    status, out, _ = run(*arguments)
    assert (status, trained.call_count) == (0, 6)
    tables = tmp_path / "out/tables"
    rows = list(csv.reader((tables / "counts.csv").read_text("utf-8").splitlines()))
    assert rows[1:] == json.loads(out)["studies"][0]["tables"][0]["rows"]
    assert r"my\_loss & 16 & " in (tables / "counts.tex").read_text("utf-8")
    summary = pd.read_csv(tables / "summary.csv").to_dict("records")
    assert values(summary, "my_loss") == pytest.approx(
        values(json.loads(out)["summary"], "my_loss")
    )

    edited = MINE.replace("return em.inner_loss(q, y)", "return em.outer_loss(q, y, mask=None)")
    (tmp_path / "mine.py").write_text(edited)
    assert (run(*arguments)[0], trained.call_count) == (0, 7)


def test_the_comparison_adds_a_loss_and_remembers_the_others(monkeypatch, tmp_path):
    monkeypatch.setattr(trainer, "MOST_EPOCHS", 5)
    for name in estimators.ESTIMATORS.keys() - {"inner", "Amini2020"}:
        monkeypatch.delitem(estimators.ESTIMATORS, name)
    table = Table((x := torch.randn(300, 2)), x.sum(1) + torch.randn(300))
    compare = partial(run_experiment, "comparison", out=tmp_path, tables={"=t": table})
    first = compare()["summary"]
    monkeypatch.setattr(ensembles, "train_shard", trained := mock.Mock(wraps=ensembles.train_shard))
    rows = compare(methods={"mine": em.inner_loss, "Amini2020": "amini2020"})["summary"]
    assert trained.call_count == 1
    assert values(rows, "inner") == values(first, "inner")
    assert values(rows, "mine") == pytest.approx(values(rows, "inner"), rel=1e-3)
    assert ",'=t," in (tmp_path / "tables/summary.csv").read_text("utf-8")


def test_a_loss_gets_the_family_the_head_and_the_arguments_that_it_asks_for():
    def loss(q, y, n, epoch):
        seen.add((type(q), n, epoch))
        return em.inner_loss(q, y)

    seen, loss.families = set(), (em.Dirichlet,)
    findings = analysed("classification", mine=loss, sensoy=em.methods.Sensoy2018())
    assert (em.Dirichlet, 16, 3) in seen
    assert {family for family, _, _ in seen} == {em.Dirichlet}
    assert all(0 < values(findings.rows, x)[16, "in", "width"] < 1 for x in ("mine", "sensoy"))
    assert fitted("mine", loss, em.nn.GammaHead, None, torch.ones(5)) is None
    chen = fitted("chen", em.methods.Chen2025(), em.nn.BetaHead, None, torch.ones(5).long())
    assert chen.head(None)(torch.full((2,), -99.0)).concentration1.item() == pytest.approx(0.1)


def test_a_family_of_one_s_own_joins_a_study():
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
    exec(re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)[0], manual := {})

    class Head(torch.nn.Linear):
        def forward(self, x):
            loc, scale = super().forward(x).unbind(-1)
            return manual["NormalMean"](loc, scale.exp())

    loss = partial(em.outer_loss, entropy_weight=0.1)
    loss.head = partial(Head, out_features=2)
    found = values(analysed("regression", mine=loss).rows, "mine")
    assert found[16, "in", "width"] > 0
    assert (16, "in", "variance_width") not in found
    with pytest.raises(ValueError, match="needs the marginal 'rate'"):
        analysed("counts", mine=loss)


def test_an_edit_that_shows_only_at_high_evidence_changes_the_fingerprint():
    def fingerprint(most):
        def loss(q, y):
            return em.outer_loss(em.Gamma(q.concentration.clamp(max=most), q.rate), y)

        head = partial(em.nn.GammaHead, activation="exp")
        return fitted("loss", loss, head, None, torch.ones(32)).fingerprint

    assert fingerprint(1e4) == fingerprint(1e4) != fingerprint(1e5)


@pytest.mark.parametrize(
    ("methods", "words"),
    [
        (["none.py:loss"], "no file none.py"),
        (["mine.py"], "FILE.py:NAME"),
        (["Amini"], "Amini2020"),
        (["Amini2020"], "none of the families of counts"),
        (["Liu2021"], "with its arguments"),
        (["mine.py:em"], "not a loss"),
        (["mine.py:only_nig"], "on a Gamma, the method only_nig raised"),
        (["mine.py:flat"], "no finite value and gradient"),
        (["mine.py:my_loss"] * 2, "two models"),
    ],
)
def test_a_bad_method_is_told_in_one_line_before_any_training(run, tmp_path, methods, words):
    status, out, err = run("counts", *(x for method in methods for x in ("--method", method)))
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert words in err
    assert not (tmp_path / "out/ensembles").exists()


@pytest.mark.parametrize(
    "methods", [[lambda q, y: 0], {"inner": em.inner_loss}, [em.methods.Amini2020(0.5)]]
)
def test_a_name_must_be_plain_and_new(methods):
    with pytest.raises(ValueError, match="name"), named(methods):
        pass


def test_text_stays_text_in_latex():
    table = blocks.Grid(["a"], [[r"\input{x} 100% [1] a^b~$&#"]], "one\ntwo")
    first, *_, row, _, _ = export.as_latex(table).splitlines()
    assert first == "% one two"
    escaped = r"\textbackslash{}input\{x\} 100\% {[}1] a\textasciicircum{}b\textasciitilde{}\$\&\#"
    assert row == escaped + r" \\"
