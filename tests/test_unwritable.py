"""A place that cannot be written is refused before the work starts."""

import os
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import pytest
import torch
from evidential_math.experiments.studies import run_experiment

import evidential_math as em
from evidential_math._files import require_writable

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")

NOBODY = 65534
PLAN = em.reference.Plan(
    lambda: em.nn.NormalHead(1),
    lambda rng: (rng.normal(size=(8, 1)), rng.normal(size=8)),
    torch.zeros(1, 1),
    members=6,
    epochs=1,
    learning_rate=0.001,
)


class Started(BaseException):
    """The work has begun. No command catches this."""


def stopped_at(function):
    return mock.patch(f"evidential_math.{function}", side_effect=Started)


@contextmanager
def unprivileged():
    """Permissions do not bind root."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


@contextmanager
def read_only(folder):
    folder.chmod(0o555)
    try:
        with unprivileged():
            yield
    finally:
        folder.chmod(0o755)


@pytest.fixture(autouse=True)
def _in_an_open_folder(tmp_path, monkeypatch):
    tmp_path.chmod(0o777)
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("x,y\n" + "".join(f"{i % 7},{i / 3}\n" for i in range(60)))


AUDIT = "audit", "t.csv", "--target", "y"
COMMANDS = {
    "verify": (["verify", "appendix-f"], "verification.runner.run"),
    "accuracy": (["accuracy"], "verification.commands.spread"),
    "bench": (["bench"], "experiments.benchmarks.run.Run.cases"),
    "audit-loss": (["audit-loss", "a.py:b", "--family", "nig"], "audit.loss.command.examine"),
    "audit": (AUDIT, "audit.table.audit"),
    "experiment": (["experiment", "counts"], "experiments.studies.runner.train_ensembles"),
    "evaluate": (["evaluate", *AUDIT[1:], "--family", "nig"], "evaluation.reading.PredictionFile"),
}


def test_every_command_is_listed():
    names = {command.callback.__name__ for command in em.cli.app.registered_commands}
    assert names == {name.replace("-", "_") for name in (*COMMANDS, "predict", "prove")}


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize("obstacle", ["file", "results.json", "report.html", "read-only"])
def test_a_command_refuses_its_folder_in_one_line(command, name, obstacle):
    arguments, work = COMMANDS[name]
    out = Path("place")
    with stopped_at(work):
        with pytest.raises(Started):
            command(*arguments, "--out", "good")
        if obstacle == "file":
            out.touch()
        else:
            (out / obstacle).mkdir(parents=True)
        with read_only(out) if obstacle == "read-only" else nullcontext():
            status, printed, error = command(*arguments, "--out", "place")
    assert (status, printed, len(error.splitlines())) == (2, "", 1)
    assert "place" in error
    assert not [path for path in Path("good").rglob("*") if path.is_file()]


@pytest.mark.parametrize("path", ["folder.npz", "t.csv/remedy.npz", "r" * 250 + ".npz"])
def test_the_place_of_the_remedy_is_tried_too(command, path):
    Path("folder.npz").mkdir()
    with stopped_at("audit.table.audit"):
        status, _, error = command(*AUDIT, "--save-remedy", path)
    assert status == 2
    assert path in error


@pytest.mark.parametrize("path", ["folder.csv", "t.csv/out.csv"])
def test_the_place_of_the_predictions_is_tried_too(command, path):
    Path("folder.csv").mkdir()
    remedy = Path(__file__).with_name("released") / "0.1.0/stored/remedy.npz"
    with stopped_at("audit.table.predicting.write_predictions"):
        status, _, error = command("predict", str(remedy), "t.csv", "--out", path)
    assert status == 2
    assert path in error


def test_the_place_of_the_figures_is_tried_too():
    Path("figures").touch()
    with stopped_at(COMMANDS["experiment"][1]), pytest.raises(NotADirectoryError, match="figures"):
        run_experiment("counts", out=".")


def test_a_read_only_run_can_be_read_but_not_resumed():
    def train():
        return em.reference.train_ensembles({"run": PLAN}, folder=".")["run"].losses

    losses = train()
    with stopped_at("reference.ensembles.train_shard"):
        train()  # loads what reading needs: the other user may be unable to import it
        with read_only(Path("run")):
            assert torch.equal(train(), losses)
        Path("run/members-00005-00005.json").unlink()
        with read_only(Path("run")), pytest.raises(PermissionError, match="members-00005"):
            train()


@pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="needs a second user")
def test_another_users_file_in_a_sticky_folder_is_refused():
    Path().chmod(0o1777)
    with unprivileged():
        require_writable(Path("new.csv"))
        with pytest.raises(PermissionError, match=r"t\.csv"):
            require_writable(Path("t.csv"))
