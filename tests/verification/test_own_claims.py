"""`evidential verify FILE.py`, and the checks that it offers for a user's torch functions."""

import json
import re
from pathlib import Path
from unittest import mock

import pytest
import torch
from evidential_math.verification import laws, strategies
from evidential_math.verification.claim import REGISTRY, Settings, claim
from evidential_math.verification.functions import for_all
from evidential_math.verification.testing import as_tests

import evidential_math as em

QUICK = Settings("quick")
HEADER = """
from evidential_math.verification.claim import claim
from evidential_math.verification.reasoning import numerical
"""


def test_the_guide_s_claims_get_the_verdicts_that_it_says(command, tmp_path):
    docs = Path(__file__).parents[2] / "docs"
    guide = "".join((docs / page).read_text("utf-8") for page in ("prove.md", "own-loss.md"))
    blocks = re.findall(r"^```python\n(.*?)^```", guide, re.S | re.M)
    # The CRPS has a test of its own, in tests/experiments.
    blocks = [block for block in blocks if "@claim" in block and "crps" not in block]
    blocks.insert(0, "from evidential_math.verification.functions import closed_form")
    (tmp_path / "re_edl.py").write_text("\n".join(blocks), "utf-8")
    status, out, _ = command("verify", "re_edl.py", "--quick", "--json", "--out", ".")
    claims = json.loads(out)["claims"]
    assert [(claim["id"], claim["verdict"]) for claim in claims] == [
        ("re-edl.flat", "holds"),
        ("my.collapse", "holds"),
        ("textbook.right", "holds"),
        ("textbook.accurate", "refuted"),
    ]
    assert status == 0
    assert [claim["basis"] for claim in claims] == ["proved", "proved", "partly proved", None]
    assert claims[0]["evidence"][1]["summary"].split(" = ")[0] in guide
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "re_edl.py" in page
    assert "Jürgens" not in page


def test_only_the_file_s_claims_run_and_its_text_stays_text(command, tmp_path):
    (tmp_path / "sibling_of_mine.py").write_text("TEXT = '<script>[bold]x'")
    source = f"""{HEADER}
import evidential_math as em
from evidential_math.verification.claims.library import polynomials
from evidential_math.verification.functions import for_all
from sibling_of_mine import TEXT
print("loading")

@claim("laws.gamma", TEXT, TEXT)
def an_id_of_ours(settings):
    print("running")
    yield numerical(True, TEXT)

@claim(TEXT, "", "")
def false(settings):
    yield for_all("α < 2", em.Gamma, lambda q: q.concentration < 2, settings)
"""
    (tmp_path / "my file.py").write_text(source, "utf-8")
    status, out, err = command("verify", "my file.py", "--json", "--out", ".")
    verdicts = {claim["id"]: claim["verdict"] for claim in json.loads(out)["claims"]}
    assert (status, verdicts) == (1, {"laws.gamma": "holds", "<script>[bold]x": "refuted"})
    assert "rate = 1.0. Repeat with: evidential verify 'my file.py' --seed 0" in err
    assert "<script>" not in (tmp_path / "report.html").read_text("utf-8")
    assert REGISTRY["laws.gamma"].place == "The library"
    assert command("verify", "my file.py", "--list")[1] == "laws.gamma\n<script>[bold]x\n"


def test_the_terminal_and_the_report_show_a_proof_and_its_steps(command, tmp_path):
    source = f"""{HEADER}
from evidential_math.verification.claim import Evidence, ProofStep
steps = ProofStep("first <b>"), ProofStep("second", depth=2)
claim("a", "", "")(lambda _: [Evidence("proof", True, "", steps=steps)])
claim("b", "", "")(lambda _: [numerical(True, "")])
"""
    (tmp_path / "mine.py").write_text(source)
    out = command("verify", "mine.py", "--out", ".")[1]
    assert re.search(r"a +holds +proved +proof *\nb +holds +not proved +numerical", out)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.search(r"first &lt;b&gt;</div>\s*<div[^>]*3.0em\">second", page)
    assert page.count(">not proved</span>") == page.count(">proved</span>") == 2


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (None, "there is no file mine.py"),
        ("def f(:", "SyntaxError"),
        ("\nraise ValueError('two\\nlines')", "mine.py, line 2, raised ValueError: two lines"),
        ("raise SystemExit(0)", "SystemExit"),
        ("x = 1", "has no claim"),
        (HEADER + "claim('a', '', '')(list)\n" * 2, "already a claim 'a'"),
        (HEADER + "claim('a', '', '', expected='true')(list)", "expects 'true'"),
    ],
)
def test_a_file_that_does_not_load_gets_one_line(command, tmp_path, source, words):
    if source is not None:
        (tmp_path / "mine.py").write_text(source)
    status, out, err = command("verify", "mine.py")
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert words in err


@pytest.mark.parametrize(
    ("id", "body", "words"),
    [
        ("a", "pass", "must yield its evidence"),
        ("a", "yield True", "must yield Evidence, got bool"),
        ("a", "raise SystemExit", "SystemExit"),
        ("a", "return []", "no evidence"),
        ("theorem-1", "yield numerical(True, '')", "needs a control"),
    ],
)
def test_an_inconclusive_claim_says_why(command, tmp_path, id, body, words):
    (tmp_path / "mine.py").write_text(f"{HEADER}@claim({id!r}, '', '')\ndef f(_):\n    {body}")
    status, out, _ = command("verify", "mine.py")
    assert status == 1
    assert words in out


@pytest.mark.parametrize(
    "family", [em.Dirichlet, em.Beta, em.Gamma, em.NormalInverseGamma, em.NormalInverseWishart]
)
def test_for_all_draws_members_and_targets_of_every_family(family, monkeypatch):
    monkeypatch.setattr("evidential_math.verification.functions.PROOF_SECONDS", [0] * 3)
    subject = laws.Subject(family, positive=strategies.positive(0.1, 100))

    def possible(q, y):
        return q.predictive().support.check(y)

    found = for_all("The target is possible", subject, possible, QUICK)
    assert found
    assert "y from" in found.scope


def test_for_all_reaches_the_ends_of_the_range_and_shrinks():
    found = for_all("It", em.Dirichlet, lambda q: q.concentration < 1e10, Settings())
    assert found.holds is False
    assert sorted(json.loads(re.search(r"\[.*\]", found.summary)[0])) == [1, 1e10]


@pytest.mark.parametrize("result", [None, 1.0, torch.ones(0, dtype=torch.bool)])
def test_for_all_refuses_what_could_not_be_false(result):
    with pytest.raises(TypeError, match="must return a bool"):
        for_all("It", em.Gamma, lambda q: result, QUICK)


def test_claims_run_as_tests_with_the_counterexample_as_the_message(monkeypatch):
    monkeypatch.setattr("evidential_math.verification.functions.PROOF_SECONDS", [0] * 3)
    with mock.patch.dict(REGISTRY):
        for bound in 0, 2:

            def check(settings, bound=bound):
                yield for_all("It", em.Gamma, lambda q: q.rate > bound, settings)

            claim(f"above-{bound}", "", "")(check)
        test = as_tests(__name__, "quick")
    (mark,) = test.pytestmark
    assert mark.kwargs["ids"] == ["above-0", "above-2"]
    test(mark.args[1][0])
    with pytest.raises(pytest.fail.Exception, match=r"refuted, expected holds\n.*rate = 1.0"):
        test(mark.args[1][1])
    with pytest.raises(ValueError, match="json has no claim"):
        as_tests(json)


def test_what_is_right_for_a_few_classes_is_not_called_proved(command, tmp_path):
    source = f"""{HEADER}
import evidential_math as em
from evidential_math.verification.functions import closed_form, for_all

def nll(most):
    def loss(q, y):
        a = q.concentration
        return a[:, :most].sum(-1).log() - a.gather(-1, y[:, None])[:, 0].log()
    return lambda settings: [closed_form(loss, em.Dirichlet, "inner-nll", settings).proof]

def odd(q):
    return q.concentration.sum() > 0 if q.concentration.shape[-1] != 37 else False

claim("all", "", "")(nll(None))
claim("ten", "", "", expected="refuted")(nll(10))
claim("odd", "", "", expected="refuted")(lambda s: [for_all("It", em.Dirichlet, odd, s)])
"""
    (tmp_path / "mine.py").write_text(source)
    status, out, _ = command("verify", "mine.py", "--quick")
    assert status == 0, out
    assert re.search(r"all +holds +partly proved", out)
    assert re.search(r"all was checked on:\s+\[proof\] .*K = 2", out)
