import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import distributions as D

import evidential_math as em
from evidential_math.evaluation.reading import Sheet

NORMAL = "--family", "normal", "--target", "y"


def test_files_side_by_side(command):
    loc, y, samples = torch.randn(50).double(), torch.randn(50).double(), torch.randn(40, 50)
    name = r"_<b>[bold]$\x$ 模型"
    nig = pd.DataFrame({"y": y, "gamma": loc, "nu": 1, "alpha": 2, "beta": 3 + loc.abs()})
    nig.to_csv(f"{name}.csv", sep=";", decimal=",")
    pd.DataFrame({"y": y, "loc": loc, "scale": 2}).to_csv("plain.csv", sep=";", decimal=",")
    np.savez("reference.npz", mean=samples.numpy())
    status, out, err = command(
        *("evaluate", f"{name}.csv", "plain.csv", "--family", "nig", *NORMAL, "--json"),
        *("--ood", f"{name}.csv", "--ood", "plain.csv", "--reference", "reference.npz"),
        *("--separator", ";", "--decimal", ",", "--out", "out"),
    )
    document = json.loads(out)
    assert (status, document["format_version"]) == (0, 1)
    assert document == json.loads(Path("out/results.json").read_text())
    q = {name: em.NormalInverseGamma(loc, 1, 2, 3 + loc.abs()), "plain": D.Normal(loc, 2)}
    found = em.evaluate(q, y, ood=q, reference=em.reference.Reference({"mean": samples}))
    for key, scores in found.scores.items():
        assert document["models"][key]["scores"] == pytest.approx(scores)
    assert name in err
    for page in Path("out/report.html").read_text("utf-8"), found._repr_html_():
        assert "<b>" not in page
        assert "_&lt;b&gt;[bold]" in page
    assert len(repr(found)) < 200


@pytest.mark.parametrize(
    ("family", "text", "probability"),
    [
        ("dirichlet", "y,concentration_cat,concentration_NA\nNA,1,3", 0.75),
        ("categorical", "probs_7,probs_2,y\n0.2,0.8,7.0\n,,\n", 0.2),
        ("categorical", "y, logits_a, logits_b\nb, 5, 5", 0.5),
        ("beta", "y,concentration0,concentration1\n1,1,4", 0.8),
        ("bernoulli", "y,probs\n0,0.3", 0.7),
        ("gamma", "y,concentration,rate\n0,2,1", 0.25),
        ("poisson", "y,rate\n0,2", np.exp(-2)),
        ("niw", "y,loc_y,kappa,df,scale_y_y\n3,3,1,1,0.5", 1 / np.pi),
    ],
)
def test_each_familys_columns(family, text, probability, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    sheet = Sheet(tmp_path / "a.csv", family, ["y"])
    nll = em.evaluate(sheet.prediction(), sheet.labels()).scores["nll"]
    assert nll == pytest.approx(-np.log(probability))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("y,loc,scale\n1,2,3\n1,,3", [], "row 2 under the header: 'loc' must be a finite number"),
        ("y,loc,scale\n1,2,-3", [], "'scale' must be a positive number, got '-3'"),
        ("y,loc,scale\n1,2,3,5", [], "Expected 3 fields"),
        ("y,loc,loc,scale\n1,2,3,5", [], "one column 'loc', and has 2"),
        ("y;loc;scale\n1;2;3", [], "--separator"),
        ('y,loc,scale\n1,"2,5",3', [], "--decimal"),
        ("y,loc,scale\n1,2.500,3", ["--decimal", ","], "got '2.500'"),
        ("y,loc,scale\n", [], "no rows"),
        ("", [], "cannot read"),
        ("", ["--out", "a.csv/out"], "cannot write in"),
        ("y,loc,scale\n1,2,3", ["--reference", "a.csv"], "not an .npz"),
        ("y,loc,scale\n1,2,3", ["--family", "nig"], "1 files of predictions, and 2 --family"),
        ("y,loc,scale\n1,2,3", ["missing.csv"], "missing.csv"),
        ("y,loc,scale\n1,2,3", ["b.csv"], "same labels"),
    ],
)
def test_bad_input_is_told_in_one_line(command, text, options, message):
    Path("a.csv").write_text(text)
    Path("b.csv").write_text("y,loc,scale\n9,2,3")
    status, out, err = command("evaluate", "a.csv", *NORMAL, *options)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
