import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from evidential_math.experiments.studies import STUDIES, Table, population
from evidential_math.experiments.studies.comparison import Sampling
from evidential_math.experiments.studies.population import Population

import evidential_math as em
from evidential_math.audit.table import estimators, trainer
from evidential_math.audit.table.networks import Networks
from evidential_math.audit.table.tasks import Task

COMPARED = estimators.ESTIMATORS.keys() - {"boosting", "constant"}


@pytest.fixture(autouse=True)
def _tiny(monkeypatch):
    protocols = {"quick": Sampling(n=40, members=10, data_sets=2)}
    monkeypatch.setitem(STUDIES, "comparison", replace(STUDIES["comparison"], protocols=protocols))
    for name, value in {"MOST_EPOCHS": 5, "_TRANSFER": 20, "_REMEDY_STEPS": 5}.items():
        monkeypatch.setattr(trainer, name, value)
    monkeypatch.setattr(population, "TableTrainer", partial(trainer.TableTrainer, resamples=5))


def frame(rows):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": 100 + 10 * x.sum(1)})


def test_the_command_compares_every_estimator_on_a_table(command, tmp_path):
    frame(300).to_csv("$<b>$.csv.gz", index=False, header=False, sep=" ")
    options = "experiment", "comparison", "--jobs", "1", "--out", "out", "--table", "$<b>$.csv.gz"
    status, out, _ = command(*options, "--no-header", "--target", "3", "--json")
    rows = {(x["model"], x["quantity"]): x for x in json.loads(out)["summary"]}
    assert status == 0
    assert {model for model, _ in rows} == COMPARED - {"Sensoy2018", "Chen2025"}
    assert 4 <= rows["linearise", "trainings"]["value"] <= 11
    assert rows["ensemble", "trainings"]["value"] == 5
    error = rows["ensemble", "error"]
    assert 0.5 < error["value"] < 14  # in the target's units, and below a constant's
    assert error["standard_error"] == pytest.approx(abs(np.diff(error["by_data_set"])[0]) / 2)
    assert "<b>" not in (tmp_path / "out/report.html").read_text("utf-8")


def test_without_a_table_it_takes_the_paper_s_problems():
    design = STUDIES["comparison"].design("c", Sampling(n=40, members=10, data_sets=1), 0)
    rows = design.analyse(em.reference.train_ensembles(design.plans())).rows
    pairs = {(x["population"], x["model"]) for x in rows}
    assert {("classification", "Sensoy2018"), ("regression", "Amini2020")} <= pairs
    assert len(pairs) == 2 * len(COMPARED) - 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["comparison", "--table", "t.csv", "--target", "y"], "220 rows"),
        (["comparison", "--table", "t.csv"], "--target"),
        (["counts", "--table", "t.csv", "--target", "y"], "only the study comparison"),
    ],
)
def test_bad_input_is_one_line(command, arguments, message):
    frame(100).to_csv("t.csv", index=False)
    status, out, err = command("experiment", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_no_training_set_holds_a_scored_row():
    whole = Population(Table(frame(300), "y"), 40, 0.01, 0, "cpu", {})
    first, second = whole.trainer(0), whole.trainer(1)
    member = whole.reference(1).sample_data(np.random.default_rng(0))
    for _, y in first.training, second.training, first.validation, member:
        assert not torch.isin(y, whole.labels.y).any()
    assert not torch.equal(first.training[1], second.training[1])


def test_the_fisher_information_of_each_head():
    raw = torch.randn(5, 2, dtype=torch.float64)
    p = raw.softmax(-1)
    for head, x, expected in [
        (em.nn.CategoricalHead(None, 2), raw, p.diag_embed() - p[:, :, None] * p[:, None]),
        (em.nn.PoissonHead(None, activation="exp"), raw[:, :1], raw[:, :1, None].exp()),
        (
            em.nn.NormalHead(None, activation="exp"),
            raw,
            torch.stack([(-raw[:, 1]).exp(), torch.full((5,), 0.5)], 1).diag_embed(),
        ),
    ]:
        torch.testing.assert_close(estimators.fisher(head, x), expected)


def test_laplace_gives_a_linear_model_its_standard_error(monkeypatch):
    """The mean of 400 labels with the deviation 1, at the centre of the inputs."""
    monkeypatch.setattr(estimators, "_DRAWS", 2000)
    x, y = torch.randn(400, 1), 3 + torch.randn(400)
    networks = Networks(lambda _: torch.nn.Identity(), 1, Task("regression"))
    runs = trainer.TableTrainer(
        networks, (x, y), (x, y), torch.zeros(1, 1), learning_rate=0.05, epochs=60
    )
    monkeypatch.setattr(trainer, "ENSEMBLE", 1)
    found = estimators.ESTIMATORS["laplace"].train(runs).q
    assert found.samples["mean"].std().item() == pytest.approx(y.std().item() / 20, 0.08)
