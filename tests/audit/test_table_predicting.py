import csv
import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from evidential_math.audit.table import Remedy, audit, reading, study

RELEASED = Path(__file__).parents[1] / "released/0.1.0/stored/remedy.npz"
NEW = "note,kind,x\n007,a,0.5\n=1+1,b,-1.25\n\n@x,new,\n,,\n-2,a,low\n+a,b,1e300\n"
FLAGS = ["", "", "missing: x; new label: kind", "missing: x; missing: kind"]
FLAGS += ["not a number: x", "far: x"]


@pytest.fixture(scope="module")
def remedies(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("remedies")
    frame = pd.DataFrame({"x": rng.normal(size=100), "kind": rng.choice(["a", "b"], 100)})
    targets = {
        "regression": frame.x.to_numpy() + rng.normal(size=100),
        "classification": np.where(frame.x > 0, "=yes", "no"),
        "counts": rng.poisson(3, 100),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(study, "_TRANSFER", 50)
        patch.setattr(study, "_REMEDY_STEPS", 20)
        for task, y in targets.items():
            found = audit(frame, y, task=task, members=10, epochs=2, entropy_weights=())
            found.remedy.save(folder / f"{task}.npz")
    return folder


@pytest.fixture
def predict(command, remedies):
    def call(content, *options, task="regression", name="new.csv"):
        if content is not None:
            Path(name).write_text(content, "utf-8")
        model = str(remedies / f"{task}.npz")
        return command("predict", model, name, "--out", "out.csv", *options)

    return call


def written():
    with open("out.csv", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("task", ["regression", "classification", "counts"])
def test_every_row_gets_a_prediction_and_its_flags(predict, task):
    status, out, _ = predict(NEW, task=task)
    rows = written()
    assert (status, out.split(";")[0]) == (0, "Wrote 6 rows to out.csv")
    assert "2 as “missing”" in out
    assert [row["note"] for row in rows] == ["007", "'=1+1", "'@x", "", "-2", "'+a"]
    assert [row["flags"] for row in rows] == FLAGS
    assert all(float(row[key]) > 0 for row in rows for key in ("aleatoric", "epistemic"))
    if task == "classification":
        assert {row["prediction"] for row in rows} <= {"'=yes", "no"}
        assert not any(row["prediction_set"].startswith("=") for row in rows)
        totals = [float(row["probability_=yes"]) + float(row["probability_no"]) for row in rows]
        assert totals == pytest.approx([1] * 6)


def test_the_columns_are_the_remedy_s_own(predict, remedies):
    predict(NEW, "--level", "0.8")
    remedy, found = Remedy.load(remedies / "regression.npz"), pd.read_csv("out.csv")[:2]
    q = remedy.predict(pd.DataFrame({"x": [0.5, -1.25], "kind": ["a", "b"]}))
    noise = q.beta / (q.alpha - 1)
    expected = [q.gamma, *remedy.calibration.interval(q, 0.8), noise.sqrt(), (noise / q.nu).sqrt()]
    np.testing.assert_allclose(found.iloc[:, 3:8], torch.stack(expected, 1), rtol=1e-5)


def test_other_spellings_and_small_parts_give_the_same_file(predict, monkeypatch):
    content = NEW + "n,a,2.5\n" * 20
    predict(content)
    read = functools.partial(pd.read_csv, dtype={"note": str, "x": str})
    clean = read("out.csv")
    monkeypatch.setattr(reading, "_CHUNK", 1)
    frame = pd.read_csv("new.csv", dtype=str)
    frame.to_parquet("new.parquet")
    frame.to_csv("new.csv.gz", index=False)
    german = content.replace(",", ";").replace(".", ",")
    for text, name in (german, "german.csv"), (None, "new.parquet"), (None, "new.csv.gz"):
        assert predict(text, name=name)[0] == 0
        pd.testing.assert_frame_equal(read("out.csv"), clean, rtol=1e-5)


def test_no_rows_and_columns_with_our_names(predict):
    assert predict("x,kind\n")[:2] == (0, "Wrote 0 rows to out.csv\n")
    assert Path("out.csv").read_text().startswith("x,kind,prediction,")
    predict("x,kind,flags,=a\n1,a,mine,2\n")
    assert {"flags_input": "mine", "flags": "", "'=a": "2"}.items() <= written()[0].items()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("x,other\n1,2\n", (), "no column 'kind'"),
        ("x,kind\n" + "1,a\n" * 20 + "1\n", (), "row 22 "),
        (NEW, ("--level", "90"), "--level"),
        (NEW, ("--out", "new.csv"), "would replace"),
        (None, (), "new.csv"),
    ],
)
def test_bad_input_is_one_line_and_leaves_the_old_file(
    predict, monkeypatch, content, options, message
):
    monkeypatch.setattr(reading, "_CHUNK", 1)
    Path("out.csv").write_text("old")
    status, out, err = predict(content, *options)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert Path("out.csv").read_text() == "old"


def test_a_released_remedy_predicts_with_a_caution(command):
    remedy = Remedy.load(RELEASED)
    stored = pd.DataFrame(remedy._encoder.columns).T
    rows = pd.DataFrame([stored["mean"], stored["mean"] + 9 * stored["deviation"]], dtype=float)
    rows.iloc[0, 0] = None
    rows.to_csv("new.csv", index=False)
    status, _, err = command("predict", str(RELEASED), "new.csv", "--out", "out.csv")
    found = pd.read_csv("out.csv")
    assert (status, "no calibration" in err) == (0, True)
    assert [flags.split(":")[0] for flags in found["flags"]] == ["missing", "far"]
    law = remedy.predict(rows.fillna(stored["mean"].astype(float))).predictive()
    assert law.cdf(torch.tensor(found.interval_high.to_numpy())).tolist() == pytest.approx(
        [0.95] * 2
    )
