import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import datasets
from statsmodels.datasets import randhie

from evidential_math.audit.table import TableError, read_table, reading
from evidential_math.audit.table.features import Encoder, clean
from evidential_math.audit.table.tasks import choose

CLEAN = "size,town,label\n1520.5,Köln,NA\n-0.25,Bonn,None\n3,Köln,NA\n"
EXPECTED = {
    "size": [1520.5, -0.25, 3.0],
    "town": ["Köln", "Bonn", "Köln"],
    "label": ["NA", "None", "NA"],
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def call(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return call


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.normal(size=80), "y": rng.normal(size=80)})


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN, {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        ("\n" + CLEAN.replace("\n3", "\n\n,,\n3"), {}),
        (CLEAN.replace("-", "−"), {}),
        (GERMAN, {}),
        ("\ufeff" + GERMAN, {}),
        (CLEAN.replace("1520.5", '"1520,5"').replace("-0.25", '"-0,25"'), {}),
        (GERMAN.replace("1520", "1.520"), {"thousands": "."}),
        (GERMAN.replace("1520", "1\u00a0520"), {"thousands": " "}),
        (CLEAN.replace("1520.5", '"1,520.5"'), {"thousands": ","}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ("Survey\nof 2020\n" + CLEAN, {"skip_rows": 2}),
        (CLEAN.replace(",", " "), {"separator": " "}),
    ],
)
def test_other_spellings_give_the_clean_table(read, content, options):
    assert read(content, **options).to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        ("Survey\n" + CLEAN, "--skip-rows"),
        ("Survey,,\n" + CLEAN, "--skip-rows"),
        (CLEAN.replace(",", " "), "one column.*--separator"),
        (CLEAN.replace("town", " size"), "several columns are called 'size'"),
        (CLEAN.replace("Bonn,", ""), "row 3 .* 2 cells, and the header has 3"),
        (CLEAN.replace("Bonn", "Bonn,x"), "line 3, saw 4"),
        (CLEAN.replace("Bonn", '"Bonn'), "quotes"),
        (CLEAN.replace("-0.25", "low"), "'size' holds numbers, but row 3 has 'low'.*--missing"),
        (CLEAN + "1523.25,Total,\n", "row 5 .* 'Total' row"),
        ("a;b\n1,234;x\n2,500;y\n", "'1,234'.*--decimal or --thousands"),
        ("a;b\n1.234;x\n950;y\n", "'1.234'.*--decimal . or --thousands ."),
        ("a;b\n1,5;x\n2,5;y\n3.5;z\n", "row 4 has '3.5'"),
        ("a,b\n12%,x\n15%,y\n", "'12%'.*unit"),
    ],
)
def test_what_is_unclear_is_named_with_its_remedy(read, content, message):
    with pytest.raises(TableError, match=message):
        read(content)


def test_options_settle_what_is_unclear(read):
    assert read("a;b\n1,234;x\n", decimal=",").a.item() == 1.234
    assert read("a;b\n1,234;x\n", thousands=",").a.item() == 1234
    stray = "a,b\n1,x\nlow,y\nNA,z\n2,x\n"
    assert read(stray, missing=["low"]).a.isna().to_dict() == {2: False, 3: True, 4: True, 5: False}
    assert read(stray, categorical=["a"]).a.tolist() == ["1", "low", "NA", "2"]


def test_the_limits_are_named(read, monkeypatch):
    with pytest.raises(TableError, match="more than 2000 columns"):
        read(",".join(map(str, range(2001))))
    with pytest.raises(TableError, match=r"1001 features.*1000"):
        Encoder.fit(pd.DataFrame(np.eye(2, 1001)))
    monkeypatch.setattr(reading, "MOST_BYTES", 10)
    with pytest.raises(TableError, match="the limit is"):
        read(CLEAN)


def test_every_dropped_row_and_column_is_listed(frame):
    frame = frame.assign(
        patient_id=range(80),
        name=[f"person {i}" for i in range(80)],
        same=1,
        sparse=[1.0, 2.0, *[None] * 78],
        secret=frame.y,
        kind=pd.Categorical([1, 2] * 40),
        valid=range(0, 160, 2),
    )
    frame.loc[3, "y"], frame.loc[[3, 5], "x"], frame.loc[7, "kind"] = np.nan, np.inf, None
    before = frame.copy()
    table = clean(frame, "y", (), ["secret"])
    assert list(table.features) == ["x", "kind", "valid"]
    assert set(table.features.kind) == {"1", "2"}
    assert {x["column"] for x in table.dropped_columns} == {*before} - {*table.features, "y"}
    assert [group["rows"] for group in table.dropped_rows] == [[3], [5], [7]]
    assert len(table.target) == 77
    pd.testing.assert_frame_equal(frame, before)


def test_doubtful_columns_are_kept_with_a_note(frame):
    frame.loc[9, "x"] = -9999
    table = clean(frame.assign(t=range(80), a=["Yes", "yes", "no", "NA"] * 20), "y", (), ())
    assert list(table.features) == ["x", "t", "a"]
    for note, words in zip(
        table.notes, ["-9999 in row 9", "--ignore", "'Yes', 'yes'", "--missing"], strict=True
    ):
        assert words in note


def test_arrays_tensors_and_frames_give_one_table(frame):
    x, y = frame[["x"]].to_numpy(copy=True), frame.y.to_numpy(copy=True)
    twice = frame.set_axis([0, 1] * 40)
    pairs = (x, y), (torch.tensor(x), torch.tensor(y)), (x[:, 0].tolist(), y[:, None])
    for data, target in *pairs, (frame[["x"]], frame.y), (twice, "y"), (frame.astype(object), "y"):
        table = clean(data, target, (), ())
        np.testing.assert_allclose(table.features, x, rtol=1e-12)
        np.testing.assert_allclose(table.target, y, rtol=1e-12)


def test_a_table_that_cannot_be_used_says_why(frame):
    for data, target, message in [
        (frame, "z", "no column 'z': the table has 'x', 'y'"),
        (frame[:10], "y", "10 rows"),
        (frame.assign(x=1), "y", "no column is left.*constant"),
        (frame.assign(x=frame.x.where(frame.index < 45)), "y", "45 complete rows.*'x' is missing"),
        (frame[["x"]], frame.y[:5], r"shape \[80\], got \[5\]"),
        (frame[["x"]], frame.y[::-1], "different indices"),
        (np.zeros((80, 2, 2)), frame.y, r"\[80, 2, 2\]"),
    ]:
        with pytest.raises(TableError, match=message):
            clean(data, target, (), ())


def test_the_task_follows_from_the_target():
    rng = np.random.default_rng(0)
    for y, task in [
        (datasets.load_diabetes().target, "regression"),
        (datasets.load_breast_cancer().target, "classification"),
        (datasets.load_iris().target, "classification"),
        (datasets.load_digits().target, "classification"),
        (randhie.load_pandas().data.mdvis, "counts"),
        (rng.poisson(1.2, 500), "counts"),
        (rng.poisson(40, 500), "counts"),
        (rng.integers(1, 6, 500), "classification"),
        (rng.integers(-50, 50, 500), "regression"),
        (rng.normal(size=500), "regression"),
    ]:
        assert choose(pd.Series(y, dtype=float), None)[0] == task
    assert choose(pd.Series([0.0, 1.0]), "counts") == ("counts", "you chose it")


@pytest.mark.parametrize(
    ("y", "task", "message"),
    [
        (["a", "b"], "regression", "needs numbers.*'a'"),
        ([1.0, 2.5], "counts", "2.5 in row 1"),
        ([1.0, -1.0], "counts", "-1 in row 1"),
        (np.arange(40.0), "classification", "40 classes"),
        ([3.0, 3.0], None, "'3' in every row"),
        ([1.0, 2.0], "ranking", "'ranking'"),
    ],
)
def test_a_task_that_does_not_fit_is_refused(y, task, message):
    with pytest.raises(TableError, match=message):
        choose(pd.Series(y), task)
