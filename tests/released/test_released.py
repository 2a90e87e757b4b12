"""Opens what earlier commits stored, and expects the outputs that they gave.

`tools/record_release.py` wrote the folder ``a2edae0`` at that commit; ``0.1.0`` is from 3cbbd76.
A pickle can run code, but these are our own.
"""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import record_release as record
import torch
from evidential_math.experiments.studies import run_experiment
from evidential_math.verification import accuracy
from torch.testing import assert_close

import evidential_math as em
from evidential_math.audit.table import Remedy
from evidential_math.reference import ensembles

FIRST, SECOND = (Path(__file__).with_name(name) for name in ("0.1.0", "a2edae0"))
pytestmark = pytest.mark.filterwarnings("ignore:.* is too old to name its network")
each_release = pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda folder: folder.name)
each_predictor = pytest.mark.parametrize(
    "path", sorted(SECOND.glob("*.npz")), ids=lambda path: path.stem
)


def assert_as_recorded(found, release, name):
    def assert_same(x, expected):
        if isinstance(expected, dict):
            for key in expected:  # a later release may add to a table's columns
                assert_same(x[key], expected[key])
        elif isinstance(expected, list):
            for pair in zip(x, expected, strict=True):
                assert_same(*pair)
        elif isinstance(expected, float):  # from float32, and a log-density may be near 0
            assert x == pytest.approx(expected, rel=1e-4, abs=1e-6)
        else:
            assert x == expected

    recorded = json.loads((release / "outputs.json").read_bytes())[name]
    if name.startswith("remedy-counts"):  # it now includes the noise beyond a Poisson's own
        pairs = zip(found["aleatoric"], recorded.pop("aleatoric"), strict=True)
        assert all(new >= old * (1 - 1e-4) for new, old in pairs)
    assert_same(found, recorded)


@each_release
@em.kernels.use_backend("torch")  # which compiles nothing
def test_what_was_saved_whole_computes_the_same(release):
    saved = torch.load(release / "whole.pt", weights_only=False)
    found = {name: record.results(*case) for name, (case, _) in saved.items()}
    expected = {name: results for name, (_, results) in saved.items()}
    assert_close(found, expected, rtol=1e-5, atol=1e-5, equal_nan=True)


@each_release
@em.kernels.use_backend("torch")  # which compiles nothing
def test_a_checkpoint_loads_into_a_new_model_and_computes_the_same(release):
    saved, new = torch.load(release / "whole.pt", weights_only=False), record.objects()
    for name, state in torch.load(release / "checkpoints.pt").items():
        (_, *arguments), expected = saved[name]
        module = new[name][0]
        module.load_state_dict(state)
        if not isinstance(module, em.methods.Method):  # whose options are not in its state
            assert_close(record.results(module, *arguments), expected, rtol=1e-5, atol=1e-5)


@each_predictor
def test_an_archive_predicts_the_same_and_saves_again(path, tmp_path):
    predictor = record.load(path)
    assert_as_recorded(record.outputs(path.stem, predictor), SECOND, path.stem)
    predictor.save(again := tmp_path / path.name)
    assert_as_recorded(record.outputs(path.stem, record.load(again)), SECOND, path.stem)


@each_predictor
def test_a_predictor_that_was_saved_whole_predicts_the_same_and_saves(path, tmp_path):
    predictor = torch.load(path.with_suffix(".pt"), weights_only=False)
    assert_as_recorded(record.outputs(path.stem, predictor), SECOND, path.stem)
    predictor.save(again := tmp_path / path.name)
    assert_as_recorded(record.outputs(path.stem, record.load(again)), SECOND, path.stem)


def test_a_new_pickle_ties_down_no_further_private_module(tmp_path):
    """A class that a release has pickled keeps its path, by which `safe_globals` knows it too."""

    def named(*paths):
        found = map(torch.serialization.get_unsafe_globals_in_checkpoint, paths)
        return {name for names in found for name in names if name.startswith(em.__name__)}

    manual = (Path(__file__).parents[2] / "docs/api.md").read_text("utf-8")
    public = re.findall(r"automodule:: (\S+)", manual)
    released = named(*Path(__file__).parent.glob("*/*.pt"))
    everything = record.objects(), [record.load(path) for path in SECOND.glob("*.npz")]
    torch.save(everything, tmp_path / "new.pt")
    new = named(tmp_path / "new.pt") - released
    # A new head or method may join its like, in a module that is tied down already.
    tied = {name.rpartition(".")[0] for name in released}
    new -= {f"{module}.{name}" for module in tied for name in em.nn.__all__ + em.methods.__all__}
    assert not {name for name in new if name.rpartition(".")[0] not in public}


def test_a_pickle_opens_with_weights_only_once_its_public_classes_are_allowed():
    layers = torch.nn.Sequential, torch.nn.Linear, torch.nn.Tanh
    with torch.serialization.safe_globals([em.reference.Distilled, em.nn.GammaHead, *layers]):
        predictor = torch.load(SECOND / "distilled-counts.pt", weights_only=True)
    assert_as_recorded(record.outputs("distilled-counts", predictor), SECOND, "distilled-counts")


def test_the_first_release_s_archives_predict_the_same():
    numeric, labelled = (Remedy.load(FIRST / f"stored/{x}.npz") for x in ("remedy", "labelled"))
    found = {
        "Distilled": em.reference.Distilled.load(FIRST / "stored/model.npz")(torch.ones(1, 1)),
        "Remedy": numeric(pd.DataFrame(20.0, range(1), numeric.columns)),
        "Remedy with labels": labelled(record.TABLE[:4]),
    }
    for name, q in found.items():
        assert_as_recorded([q.mean.tolist(), q.entropy().tolist()], FIRST, name)


def test_a_reference_comes_from_its_pickle_and_from_its_shards(monkeypatch, tmp_path):
    monkeypatch.setattr(ensembles, "_train", None)
    resumed = record.simulated(shutil.copytree(SECOND / "shards", tmp_path / "shards"))
    q = em.NormalInverseGamma(torch.zeros(4), 1.0, 3.0, 2.0)
    for reference in resumed, torch.load(SECOND / "reference.pt", weights_only=False):
        samples = {part: x.tolist() for part, x in reference.samples.items()}
        assert_as_recorded(samples, SECOND, "reference")
        assert reference.compare(q).keys() == samples.keys()


def keys(x, path=""):
    """The path to every key of a JSON document, through all items of its lists."""
    if isinstance(x, dict):
        below = {f"{path}/{key}": item for key, item in x.items()}
        return {*below, *(k for key, item in below.items() for k in keys(item, key))}
    return {k for item in x for k in keys(item, path)} if isinstance(x, list) else set()


def assert_one_format_keeps_its_keys(folder):
    paths = FIRST / "stored" / folder / "results.json", Path(folder, "results.json")
    old, new = (json.loads(path.read_bytes()) for path in paths)
    assert new["format_version"] > old["format_version"] or not keys(old) - keys(new)


def test_an_experiment_resumes_from_the_first_release_s_shards(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ensembles, "_train", None)
    shutil.copytree(FIRST / "stored/runs", "runs")
    run_experiment("distance", preset="quick", out="runs/quick")
    assert_one_format_keeps_its_keys("runs/quick")


@pytest.mark.parametrize("words", [["verify", "appendix-f.bijection"], ["accuracy"]], ids=" ".join)
def test_the_verification_s_results_keep_their_keys(words, command, monkeypatch):
    monkeypatch.setattr(accuracy, "functions", lambda: ["closed-form.gamma.variance"])
    monkeypatch.setattr(accuracy, "_COMPARISONS", accuracy._COMPARISONS[:1])
    assert command(*words, "--quick", "--out", words[0])[0] == 0
    assert_one_format_keeps_its_keys(words[0])
