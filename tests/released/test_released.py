"""Holds today's code to what `tools/record_release.py` recorded of each release."""

import importlib
import json
import pickle
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
import record_release as record
import torch
from evidential_math.verification import accuracy
from evidential_math.verification.claim import REGISTRY
from evidential_math.verification.claims import all_claims
from torch.testing import assert_close

import evidential_math as em
from evidential_math._moved import MOVED
from evidential_math.audit.loss import Finding
from evidential_math.reference import ensembles

RELEASES = {
    path.parent: json.loads(path.read_text("utf-8"))
    for path in sorted(Path(__file__).parent.glob("*/promised.json"))
}
TODAY = record.examples(Path(__file__).parents[2])
WRITE_RESULTS = "audit.md", "audit-loss.md", "experiments.md"
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def extends(new, old):
    """Whether a signature differs from an earlier one by optional arguments alone."""

    def split(signature):
        words = signature.split(" | ")
        return words[: words.index("*")], words[words.index("*") + 1 :]

    (positional, keywords), (old_positional, old_keywords) = split(new), split(old)
    rest = {*positional[len(old_positional) :], *keywords}
    return (
        positional[: len(old_positional)] == old_positional
        and rest >= set(old_keywords)
        and all("=" in word or word[0] == "*" for word in rest - set(old_keywords))
    )


@pytest.mark.parametrize(
    ("new", "allowed"),
    [
        (lambda a, b=1, *, c=2: 0, True),
        (lambda a, b=1, d=0, *, e=0, c=2, **f: 0, True),
        (lambda a, d=0, b=1, *, c=2: 0, False),
        (lambda a, b=1, *, c=2, d: 0, False),
        (lambda a, *, b=1, c=2: 0, False),
        (lambda a, b=1, *, c=3: 0, False),
        (lambda x, b=1, *, c=2: 0, False),
        (lambda a, b=1: 0, False),
    ],
)
def test_only_optional_arguments_extend_a_signature(new, allowed):
    assert extends(record.signature(new), "a | b=1 | * | c=2") == allowed


@each_release
def test_every_name_imports_and_takes_its_arguments(release):
    old, new = RELEASES[release]["signatures"], {}
    for name in old:
        if "." not in name.partition(":")[2]:  # a class describes its members too
            new |= record.describe(name)
    assert not old.keys() - new.keys()
    changed = {
        name: (signature, new[name])
        for name, signature in old.items()
        if signature and not (new[name] and extends(new[name], signature))
    }
    assert not changed


@each_release
def test_the_commands_keep_their_flags(release):
    old, new = RELEASES[release]["flags"], record.flags()
    assert {flag: new.get(flag) for flag in old} == old
    commands = {flag.split()[0] for flag in old}
    added = [flag for flag in new.keys() - old.keys() if flag.split()[0] in commands]
    assert not [flag for flag in added if new[flag].startswith("required")]


@each_release
def test_state_dicts_keep_their_keys_and_shapes(release):
    old, new = RELEASES[release]["state_dicts"], record.state_dict_shapes(record.objects())
    assert {name: new[name] for name in old} == old


@each_release
def test_what_was_saved_whole_loads_and_computes_the_same(release):
    # A pickle can run code. This one is our own, from the recording script.
    saved = torch.load(release / "whole.pt", weights_only=False)
    with em.kernels.use_backend("torch"):
        found = {name: record.results(*case) for name, (case, _) in saved.items()}
    expected = {name: results for name, (_, results) in saved.items()}
    assert_close(found, expected, rtol=1e-5, atol=1e-5, equal_nan=True)


@each_release
def test_saved_remedies_predict_the_same(release):
    found = record.predictions(release / "stored")
    assert_close(found, RELEASES[release]["predictions"], rtol=1e-4, atol=0)


def keys(x, path=""):
    """The path to every key of a JSON document, through all items of its lists."""
    if isinstance(x, dict):
        below = {f"{path}/{key}": item for key, item in x.items()}
        return {*below, *(k for key, item in below.items() for k in keys(item, key))}
    return {k for item in x for k in keys(item, path)} if isinstance(x, list) else set()


def assert_results_keep_their_keys(folder, stored):
    for path in folder.rglob("results.json"):
        old, new = (json.loads(p.read_bytes()) for p in (stored / path.relative_to(folder), path))
        assert new["format_version"] == old["format_version"]
        assert not keys(old) - keys(new)


@each_release
@pytest.mark.parametrize("arguments", [record.VERIFY, record.ACCURACY], ids=lambda words: words[0])
def test_the_verification_s_results_keep_their_keys(
    release, arguments, command, monkeypatch, tmp_path
):
    monkeypatch.setattr(accuracy, "functions", lambda: ["closed-form.gamma.variance"])
    monkeypatch.setattr(accuracy, "_COMPARISONS", accuracy._COMPARISONS[:1])
    assert command(*arguments)[0] == 0
    assert (tmp_path / arguments[-1] / "results.json").exists()
    assert_results_keep_their_keys(tmp_path, release / "stored")


@pytest.mark.parametrize(
    ("release", "page"),
    [
        pytest.param(release, page, id=f"{release.name}-{page}")
        for release, promised in RELEASES.items()
        for page, lines in promised["examples"].items()
        if page in WRITE_RESULTS or lines not in TODAY.values()
    ],
)
def test_the_manual_s_examples_run(release, page, monkeypatch, tmp_path):
    """Code that today's manual still has is left to test_docs.py, unless it writes results."""
    monkeypatch.chdir(tmp_path)
    for steps in "_BATCHES", "_REMEDY_STEPS":  # to save time: no example asserts on an audit's fit
        monkeypatch.setattr(f"evidential_math.audit.table.study.{steps}", 2)
    if page == "experiments.md":  # it must resume from the release's shards, and train nothing
        shutil.copytree(release / "stored/runs", "runs")
        monkeypatch.setattr(ensembles, "_train", None)
    all_claims()
    with mock.patch.dict(REGISTRY):  # an example may register a claim
        record.run(page, RELEASES[release]["examples"][page])
    assert any(tmp_path.rglob("results.json")) == (page in WRITE_RESULTS)
    assert_results_keep_their_keys(tmp_path, release / "stored")


@pytest.mark.parametrize("old", MOVED)
def test_an_old_path_gives_the_new_module(old, monkeypatch):
    package, _, name = old.rpartition(".")
    parent, new = importlib.import_module(package), importlib.import_module(MOVED[old])
    ways = [
        lambda: importlib.import_module(old),
        lambda: getattr(parent, name),
        lambda: getattr(__import__(package, fromlist=[name]), name),
    ]
    for way in ways:
        monkeypatch.delitem(sys.modules, old, raising=False)
        monkeypatch.delitem(vars(parent), name, raising=False)
        assert way() is new
    assert new.__name__ == new.__spec__.name == MOVED[old]
    with pytest.raises(ModuleNotFoundError, match=f"{old}.nothing"):
        importlib.import_module(f"{old}.nothing")
    assert not hasattr(parent, "nothing")


def test_a_pickle_finds_a_class_inside_a_moved_package():
    saved = b"cevidential_math.verification.loss_audit.finding\nFinding\n."
    assert pickle.loads(saved) is Finding
