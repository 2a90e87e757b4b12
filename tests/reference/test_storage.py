"""Stored shards, and the workers that train them."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import joblib.externals.loky
import numpy as np
import pytest
import torch

import evidential_math as em
from evidential_math._devices import default_dtype
from evidential_math.reference import Objective, Plan, StorageError, ensembles, train_ensembles
from evidential_math.reference.members import Member

# Lambdas, which reach a worker by value.
SOURCE = """em.reference.Plan(
    lambda: em.nn.NormalInverseGammaHead(2),
    lambda rng: (rng.normal(size=(40, 2)), rng.normal(size=40)),
    torch.eye(2), loss=em.reference.Objective("outer", 0.1), members=17, epochs=20, record_every=8,
    learning_rate=0.001,
)"""
PLAN = eval(SOURCE)


def train(plan=PLAN, **options):
    return train_ensembles({"run": plan}, **options)["run"]


def assert_same(a, b):
    torch.testing.assert_close((a.history, a.losses), (b.history, b.losses), rtol=0, atol=0)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def resume(folder, plan=PLAN):
    """The result, and how many shards had to be trained."""
    with mock.patch.object(ensembles, "train_shard", wraps=ensembles.train_shard) as spy:
        return train(plan, folder=folder), spy.call_count


@pytest.fixture(scope="module")
def expected():
    return train()


def test_a_finished_run_is_only_read(tmp_path, expected):
    assert resume(tmp_path)[1] == 4
    result, trained = resume(tmp_path)
    assert trained == 0
    assert_same(result, expected)


def test_a_run_of_format_1_opens_with_the_schedule_that_its_refusal_names(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released/stored/shards-1", tmp_path / "run")
    before = contents(tmp_path)
    with pytest.raises(StorageError, match="pass schedule='constant' to open it"):
        train(folder=tmp_path)
    with pytest.raises(StorageError, match=r"\): use another folder"):  # that would not be enough
        train(replace(PLAN, seed=1), folder=tmp_path)
    constant = replace(PLAN, schedule="constant")
    result, trained = resume(tmp_path, constant)
    assert trained == 0
    assert contents(tmp_path) == before
    torch.testing.assert_close(result.history, train(constant).history)


@pytest.mark.parametrize("writes", [0, 3, 4])
def test_a_full_disk_loses_only_the_shard_being_written(tmp_path, expected, writes):
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with (
        mock.patch("os.fsync", side_effect=[None] * writes + [full]),
        pytest.raises(OSError, match=f"No space left on device: .*{tmp_path.name}"),
    ):
        train(folder=tmp_path)
    assert len(contents(tmp_path)) == writes
    result, trained = resume(tmp_path)
    assert trained == (3 if writes else 4)
    assert_same(result, expected)


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_a_killed_run_resumes(tmp_path, expected):
    code = f"""import os, torch, evidential_math as em
calls = iter(range(5))
os.fsync = lambda file: next(calls, None) is None and os.kill(os.getpid(), 9)
em.reference.train_ensembles({{"run": {SOURCE}}}, folder={str(tmp_path)!r})"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    result, trained = resume(tmp_path)
    assert trained == 2
    assert_same(result, expected)


def one_label_moved(rng):
    x, y = PLAN.sample_data(rng)
    y[7] += 0.01
    return x, y


CHANGES = {
    "seed 0, not 1": {"seed": 1},
    "members 17, not 18": {"members": 18},
    "epochs 20, not 21": {"epochs": 21},
    "entropy_weight=0.2": {"loss": Objective("outer", 0.2)},
    "other data": {"sample_data": one_label_moved},
    "other inputs": {"inputs": torch.eye(2).flip(0)},
    "other initial predictions": {
        "make_model": lambda: em.nn.NormalInverseGammaHead(2, activation="exp")
    },
}


@pytest.mark.parametrize("message", CHANGES)
def test_another_configuration_is_named_and_left_alone(tmp_path, message):
    train(folder=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(StorageError, match=f"run holds another configuration .*{message}"):
        train_ensembles({"new": PLAN, "run": replace(PLAN, **CHANGES[message])}, folder=tmp_path)
    assert contents(tmp_path) == before


def test_a_changed_function_is_noticed(tmp_path):
    def plan(weight):
        return replace(
            PLAN, loss=lambda q, y: em.inner_loss(q, y, entropy_weight=weight), epochs=1, members=1
        )

    train(plan(0.01), folder=tmp_path)
    with pytest.raises(StorageError, match="other initial loss"):
        train(plan(0.02), folder=tmp_path)


def test_a_change_that_only_training_shows_is_noticed(tmp_path):
    def plan(stop):
        return replace(PLAN, loss=lambda q, y: em.inner_loss(q, y) + stop(q.nu).mean(), epochs=1)

    train(plan(torch.clone), folder=tmp_path)
    with pytest.raises(StorageError, match=r"\(other initial gradient\)"):
        train(plan(torch.detach), folder=tmp_path)


def test_a_changed_row_that_the_first_member_does_not_draw_is_noticed(tmp_path):
    x, y = torch.randn(40, 2), torch.arange(40.0)
    plan = replace(PLAN, sample_data=em.reference.bootstrap(x, y), epochs=1)
    train(plan, folder=tmp_path)
    unseen = ~torch.isin(y, Member(plan, 0, torch.device("cpu")).y)
    y[unseen.nonzero()[0]] += 1
    with pytest.raises(StorageError, match=r"\(other resampled data\)"):
        train(replace(plan, sample_data=em.reference.bootstrap(x, y)), folder=tmp_path)


def edit(**changes):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


SHARD = "members-00005-00009"
DAMAGE = [
    (f"{SHARD}.npz", flip_a_bit, f"{SHARD}.npz is missing or damaged"),
    (f"{SHARD}.npz", Path.unlink, f"{SHARD}.npz is missing or damaged"),
    (f"{SHARD}.json", lambda path: path.write_bytes(b"\xff{"), f"{SHARD}.json is damaged"),
    (f"{SHARD}.json", edit(plan="0"), f"{SHARD}.json belongs to another run"),
    (f"{SHARD}.json", edit(format_version=2), "has format version 2"),
    ("plan.json", lambda path: path.write_text("[]"), "plan.json is damaged"),
]


@pytest.mark.parametrize(("name", "damage", "message"), DAMAGE)
def test_damage_is_named_and_left_alone(tmp_path, expected, name, damage, message):
    train(folder=tmp_path)
    damage(tmp_path / "run" / name)
    before = contents(tmp_path)
    with pytest.raises(StorageError, match=message):
        train(folder=tmp_path)
    assert contents(tmp_path) == before
    (tmp_path / "run" / name).with_suffix(".json").unlink()
    result, trained = resume(tmp_path)
    assert trained == (name != "plan.json")
    assert_same(result, expected)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{")])
def test_the_advice_on_another_runs_shards_without_their_plan_works(tmp_path, expected, damage):
    train(replace(PLAN, seed=1), folder=tmp_path)
    damage(tmp_path / "run/plan.json")
    with pytest.raises(StorageError, match=r"delete (it and )?the files members-\*\.json"):
        train(folder=tmp_path)
    for path in tmp_path.glob("run/*.json"):
        path.unlink()
    assert_same(train(folder=tmp_path), expected)


def test_a_name_stays_inside_the_folder(tmp_path):
    with pytest.raises(ValueError, match="inside the folder"):
        train_ensembles({"../run": PLAN}, folder=tmp_path / "a")


def test_processes_give_the_same_result(expected):
    try:
        assert_same(train(jobs=2), expected)
        with default_dtype(torch.float64):
            assert_same(train(jobs=2), train())
    finally:
        joblib.externals.loky.get_reusable_executor().shutdown()


def test_workers_do_not_repeat_the_draws_of_a_generator_of_one_s_own():
    own = np.random.default_rng(0)
    plan = em.reference.Plan(
        lambda: em.nn.NormalHead(1),
        lambda _: (torch.zeros(20, 1), own.normal(size=20)),
        torch.zeros(1, 1),
        members=10,
        learning_rate=0.05,
    )
    with pytest.warns(RuntimeWarning, match="in this process.*state of sample_data"):
        means = train(plan, jobs=2).predictions["mean"]
    assert (means[:5] - means[5:]).abs().mean() > 0.05  # the two shards


def test_a_dask_cluster_survives_the_loss_of_a_worker(tmp_path, expected):
    distributed = pytest.importorskip("distributed")
    here, victim, simulate = os.getpid(), str(tmp_path / "victim"), PLAN.sample_data

    def fatal(rng):
        """The first worker to reach member 7 dies there."""
        if os.getpid() != here and rng.bit_generator.seed_seq.spawn_key[0] == 7:
            try:
                os.mkdir(victim)
            except FileExistsError:
                return simulate(rng)
            os._exit(1)
        return simulate(rng)

    plan = Plan(**vars(PLAN) | {"sample_data": fatal})
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster:
        result = train(plan, scheduler=cluster.scheduler_address, folder=tmp_path)
    assert os.path.exists(victim)
    assert_same(result, expected)
    assert resume(tmp_path)[1] == 0
