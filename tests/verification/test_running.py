"""How the claims are spread over the cores, and how their verdicts are printed."""

import os
import sys

import joblib
import pytest
from evidential_math.verification import commands, pool, result, runner
from evidential_math.verification.claim import Evidence, Settings
from evidential_math.verification.claims import all_claims

forks = pytest.mark.skipif(sys.platform != "linux", reason="other systems use joblib's pool")
IDS = list(map(str, range(24)))


@forks
def test_each_task_runs_once_in_a_worker(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    found = list(pool.spread(lambda id, _: (id, os.getpid()), IDS, Settings()))
    assert sorted(id for id, _ in found) == sorted(IDS)
    assert len({process for _, process in found} - {os.getpid()}) == 3


@forks
@pytest.mark.parametrize(
    ("trouble", "words"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: os._exit(1), "has ended")]
)
def test_a_worker_s_failure_names_its_task(monkeypatch, trouble, words):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    with pytest.raises(RuntimeError, match=f"(?s)the work on 5 failed.*{words}"):
        list(pool.spread(lambda id, _: id == "5" and trouble(), IDS, Settings()))


@forks
def test_all_workers_start_on_the_urgent_tasks(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    first = {}
    for id, process in pool.spread(lambda id, _: (id, os.getpid()), IDS, Settings(), urgent=3):
        first.setdefault(process, id)
    assert sorted(first.values()) == IDS[:3]


def test_verdicts_are_printed_as_they_come_and_the_paper_s_first(command, monkeypatch, capsys):
    ids = "appendix-f.bijection", "closed-form.gamma.kl", "appendix-f.equivalence", "interface.nig"
    claims, printed = [runner.select(id)[0] for id in ids], []

    def spread(function, started, settings, urgent):
        assert started[:urgent] == [ids[0], ids[2]]
        for id in ids:
            yield id, [Evidence("proof", id != ids[1], "")], 0
            printed.append([line.split(None, 1) for line in capsys.readouterr().err.splitlines()])

    monkeypatch.setattr(runner, "select", lambda _: claims)
    monkeypatch.setattr(runner, "spread", spread)
    command("verify")
    assert [[id for id, _ in lines] for lines in printed] == [
        [ids[0]],
        [],
        [ids[2], ids[1]],
        [ids[3]],
    ]
    assert printed[2][1][1] == "refuted, expected holds"


@pytest.mark.parametrize("pattern", ["method.*Liu2021*", "Liu2021"])
def test_a_method_s_own_name_selects_its_claim(pattern):
    assert [claim.id for claim in runner.select(pattern)] == ["method.liu2021"]


def test_few_workers_open_a_device(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 64)
    monkeypatch.setattr(pool, "local_pool", lambda workers: lambda tasks: workers)
    assert pool.spread(print, IDS * 10, Settings(device="cuda")) == 4


def test_the_library_s_claims_are_shown_by_group_but_for_a_failure():
    claims, failing = all_claims(), "closed-form.gamma.kl"
    finished = [runner.Result(c, [Evidence("proof", c.id != failing, "")], 0) for c in claims]
    table = result._verdicts(commands._document(finished, Settings())["claims"])
    shown = [row[0] for row in table.rows]
    paper = [claim.id for claim in claims if claim.place != "The library"]
    assert shown[: len(paper)] == paper
    assert failing in shown
    assert len(shown) < len(paper) + 15
    counts = [int(row.split("(")[1].split()[0]) if "(" in row else 1 for row in shown]
    assert sum(counts) == len(claims)
