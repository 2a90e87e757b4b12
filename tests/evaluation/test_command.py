import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import distributions as D

import evidential_math as em
from evidential_math._tables.reading import TableReader
from evidential_math.evaluation.reading import PredictionFile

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
    assert (status, document["format_version"]) == (1, 1)  # 50 rows pass nothing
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
        ("categorical", "y, logits_a, logits_b\nb, 5, 5\na, 1, 1", 0.5),
        ("Dirichlet", "y,concentration_cat,concentration_a\na,1,3\ncat,3,1", 0.75),
        ("normal-inverse-gamma", "y,gamma,nu,alpha,beta\n3,3,1,0.5,0.25", 1 / np.pi),
        ("NormalInverseWishart", "y,loc_y,kappa,df,scale_y_y\n3,3,1,1,0.5", 1 / np.pi),
        ("beta", "y,concentration0,concentration1\n1,1,4", 0.8),
        ("bernoulli", "y,probs\n0,0.3", 0.7),
        ("gamma", "y,concentration,rate\n0,2,1", 0.25),
        ("poisson", "y,rate\n0,2", np.exp(-2)),
        ("niw", "y,loc_y,kappa,df,scale_y_y\n3,3,1,1,0.5", 1 / np.pi),
    ],
)
def test_each_familys_columns(family, text, probability, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    classes = ["cat", "NA"] * (family == "dirichlet")
    file = PredictionFile(TableReader(tmp_path / "a.csv"), family, ["y"], classes)
    nll = em.evaluate(file.prediction, file.y).scores["nll"]
    assert nll == pytest.approx(-np.log(probability))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("y,loc,scale\n1,2,3\n1,,3", [], "in row 3, 'loc' must be a finite number"),
        ("y,loc,scale\n1,2,-3", [], "'scale' must be a positive number, got -3"),
        ("y,loc,scale\n1,2,3,5", [], "row 2 of a.csv has 4 cells"),
        ("y,loc,loc,scale\n1,2,3,5", [], "several columns are called 'loc'"),
        ("y,mean,scale\n1,2,3", [], "a.csv: there is no column 'loc'"),
        ('y,loc,scale\n1,"2,500",3', [], "--decimal or --thousands"),
        ("y,loc,scale\nm,m,m\n1,2,3", [], "row 2 of a.csv holds units"),
        ("y,loc,scale\n1,2,3\n<-0.77,2,3", [], "'<-0.77': that is a bound"),
        ("y,loc,scale\n,2,3", [], "no row has a label"),
        ("y,loc,scale\n1,2.500,3", ["--decimal", ","], "has '2.500'"),
        ("y,loc,scale\n", [], "no rows"),
        ("", [], "no header"),
        ("", ["--out", "a.csv/out"], "cannot write in"),
        ("y,loc,scale\n1,2,3", ["--reference", "a.csv"], "not an .npz"),
        ("y,loc,scale\n1,2,3", ["--family", "nig"], "1 files of predictions, and 2 --family"),
        ("y,loc,scale\n1,2,3", ["missing.csv"], "missing.csv"),
        ("y,loc,scale\n1,2,3", ["b.csv"], "same labels"),
        ("y,loc,scale\n1,2,3", ["--group", "site"], "no column 'site'"),
        ("y,loc,scale,g\n1,2,3,a\n1,2,3,", ["--group", "g"], "in row 3, 'g' must be a group's"),
    ],
)
def test_bad_input_is_told_in_one_line(command, text, options, message):
    Path("a.csv").write_text(text)
    Path("b.csv").write_text("y,loc,scale\n9,2,3")
    status, out, err = command("evaluate", "a.csv", *NORMAL, *options)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


@pytest.mark.parametrize(
    ("rows", "scale", "status", "verdict"),
    [(2000, 1, 0, "passed"), (2000, 0.7, 1, "failed"), (100, 1, 1, "undecided")],
)
def test_the_status_is_0_only_for_a_pass(command, rows, scale, status, verdict):
    noise, loc = torch.randn(rows), 3 * torch.randn(rows)
    pd.DataFrame({"y": loc + noise, "loc": loc, "scale": scale}).to_csv("a.csv")
    found, out, _ = command("evaluate", "a.csv", *NORMAL, "--json")
    assert (found, json.loads(out)["verdict"]) == (status, verdict)


def test_a_group_that_the_mean_hides_fails(command):
    sites, loc = np.array(["007"] * 1900 + ["NA"] * 100), 3 * torch.randn(2000).double()
    y = loc + torch.randn(2000) * torch.tensor(np.where(sites == "NA", 2.5, 0.95))
    pd.DataFrame({"y": y, "loc": loc, "scale": 1, "Site": sites}).to_csv("a.csv")
    assert command("evaluate", "a.csv", *NORMAL)[0] == 0
    status, out, _ = command("evaluate", "a.csv", *NORMAL, "--group", "site", "--json")
    parts = json.loads(out)["models"]["a"]["parts"]
    assert (status, list(parts)) == (1, ["group '007'", "group 'NA'"])
    inside = (y - loc)[1900:].abs() < 1.6448536
    assert parts["group 'NA'"]["coverage"] == pytest.approx(inside.double().mean())


CLASSES = "y,concentration_1,concentration_2,concentration_{}\n1,3,1,4\n2,1,4,5"


@pytest.mark.parametrize(
    ("family", "text", "message"),
    [
        ("dirichlet", CLASSES.format("total"), "'concentration_total' may not be a class"),
        ("dirichlet", CLASSES.format("0"), "'concentration_0' may not be a class"),
        ("categorical", "y,logits_a,logits_b,logits_max\na,2,1,2\nb,0,3,3", "'logits_max' may"),
        ("categorical", "y,logits_a,logits_b,logits_std\na,2,1,.5\nb,0,3,1.5", "'logits_std' may"),
        ("categorical", "y,probs_a,probs_b,probs_max\na,.6,.4,.6", "'max' must be 1"),
        ("categorical", "y,logits_a,logits_b\na,.6,.4\nb,.33,.66", "hold probabilities"),
        ("categorical", "y,logits_a,logits_b\na,60,40\nb,33,67", "sum to 100"),
        ("dirichlet", "y,concentration_a,concentration_b\na,.6,.4\nb,.3,.7", "hold probabilities"),
        ("normal", "id,y,loc,scale\na,1,2,3\nb,1,2,3\nTotal,2,4,6", "is a 'Total' row"),
        ("normal", "y,loc,scale,\n1,2,3,\n1,2,3, MEAN:", "is a 'MEAN:' row"),
        ("poisson", "id,y,rate\n" + "a,1,2\n" * 10 + "Summe,10,20", "total of the column 'rate'"),
        ("categorical", "y,probs_\xe9,probs_e\u0301\n\xe9,.5,.5", "several columns"),
    ],
)
def test_what_is_no_prediction_is_not_scored(command, family, text, message):
    Path("a.csv").write_text(text, "utf-8")
    status, _, err = command("evaluate", "a.csv", "--family", family, "--target", "y")
    assert status == 2
    assert message in err


@pytest.mark.parametrize(
    ("text", "options", "classes"),
    [
        (CLASSES.format("total"), ["--classes", "1,2"], "1, 2"),
        ("y,concentration_1,concentration_2,concentration_3\n1,3,1,1\n2,1,4,1", [], "1, 2, 3"),
        ("y,concentration_e\u0301,concentration_sum\n\xe9,2,1\ne\u0301,2,1\nsum,1,2", [], "é, sum"),
    ],
)
def test_the_output_lists_the_classes(command, text, options, classes):
    Path("a.csv").write_text(text, "utf-8")
    options = *options, "--family", "dirichlet", "--target", "y", "--out", "out"
    assert f"classes: {classes}\n" in command("evaluate", "a.csv", *options)[1]
    assert f"classes: {classes}<" in Path("out/report.html").read_text("utf-8")
    document = json.loads(Path("out/results.json").read_text())
    assert document["models"]["a"]["scores"]["error"] == 0


@pytest.fixture
def scores(command):
    def call(name, family="normal", target="y"):
        status, out, err = command(
            "evaluate", name, "--family", family, "--target", target, "--json"
        )
        assert status in (0, 1), err
        return next(iter(json.loads(out)["models"].values()))["scores"]

    return call


def test_every_format_and_spelling_gives_the_same_numbers(tmp_path):
    frame = pd.DataFrame({"y": [1.5, -2], "loc": [0.1 + 0.2, 1e-30], "scale": [2, 3.25]})
    extra = frame.assign(codes=["1,2", "3,4"], more=["5,6", "7,8"], most=["2,3", "4,5"])
    extra.to_csv(tmp_path / "extra.csv.gz")
    frame.to_csv(tmp_path / "german.csv", sep=";", decimal=",")
    frame.to_csv(tmp_path / "digits.csv", float_format="%.47f")
    frame.rename(columns=str.upper).to_excel(tmp_path / "capitals.xlsx", startrow=2)
    frame.assign(lists=[[1], [2, 3]]).to_parquet(tmp_path / "lists.parquet")
    for title in "sep=;\n", "Run 7, final\n\n":
        (tmp_path / f"{title[:3]}.csv").write_text(title + frame.to_csv(sep=";", decimal=","))
    for path in tmp_path.iterdir():
        file = PredictionFile(TableReader(path), "normal", ["y"])
        found = torch.stack([file.y, file.prediction.loc, file.prediction.scale], 1)
        np.testing.assert_allclose(found, frame, rtol=1e-15, err_msg=path.name)


@pytest.mark.parametrize(
    ("family", "text", "probabilities"),
    [
        ("bernoulli", "y,probs\nTrue,1.0000012\nFALSE,0.25", [1, 0.75]),
        ("bernoulli", "y,probs\n1,0.5\n,0.1\nNA,0.1\n0,0.25", [0.5, 0.75]),
        ("categorical", "y,probs_1,probs_2\n2.000e+00,.2,.8\n,.5,.5\n1,.6,.4", [0.8, 0.6]),
        ("categorical", "y,probs_0,probs_1\nTrue,.2,.8\nFalse,.6,.4", [0.8, 0.6]),
        ("categorical", "Y,PROBS_CAT,PROBS_DOG\ndog,.2,.8\ncat,.6,.4", [0.8, 0.6]),
        ("categorical", "y,probability_=a,probability_b\n'=a,.2,.8\nb,.6,.4", [0.2, 0.4]),
        ("normal", "y,prediction,aleatoric,epistemic\n7,7,.3,.4", [2 / (2 * np.pi) ** 0.5]),
    ],
)
def test_labels_as_people_save_them(scores, family, text, probabilities):
    Path("a.csv").write_text(text)
    assert scores("a.csv", family)["nll"] == pytest.approx(-np.log(probabilities).mean())


def test_rows_without_a_label_are_left_out_and_counted(command):
    frame = pd.DataFrame({"y": torch.randn(60), "gamma": 0, "nu": 1 + torch.rand(60), "alpha": 2})
    frame, samples, found = frame.assign(beta=1), torch.randn(20, 60).numpy(), []
    frame.loc[:1, "y"] = None
    for start in 2, 0:
        frame[start:].to_csv("a.csv")
        np.savez("r.npz", mean=samples[:, start:])
        options = "--family", "nig", "--target", "y", "--reference", "r.npz", "--json"
        document = json.loads(command("evaluate", "a.csv", *options)[1])
        found.append(document["models"]["a"]["scores"])
    assert found[0] == pytest.approx(found[1])
    assert "2 rows have no label" in document["cautions"][-1]


def test_a_small_archive_that_declares_large_arrays_is_refused(command):
    Path("a.csv").write_text("y,loc,scale\n1,2,3")
    with zipfile.ZipFile("r.npz", "w") as archive, archive.open("mean.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (3_000_000, 1000)}
        np.lib.format.write_array_header_1_0(member, header)
    for arguments in (
        ("evaluate", "a.csv", *NORMAL, "--reference", "r.npz"),
        ("predict", "r.npz", "a.csv", "--out", "b.csv"),
    ):
        status, _, err = command(*arguments)
        assert (status, "declares 24.0 GB of arrays, and the limit is" in err) == (2, True)
