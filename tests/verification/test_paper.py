"""The instruments of the paper's claims, and that the claims notice a library that differs."""

import html
import json

import numpy as np
import pytest
import sympy as sp
from evidential_math.verification import runner
from evidential_math.verification.claim import REGISTRY, Evidence, Settings
from evidential_math.verification.claims.paper import faithfulness, fitting, sampling, scoped
from evidential_math.verification.claims.paper.asymptotics import c, continuous, limit
from evidential_math.verification.families import all_families
from scipy import optimize, stats

import evidential_math as em


def test_every_family_has_laws_and_a_problem():
    assert all_families().keys() == fitting.PROBLEMS.keys() == sampling.LAWS.keys()


@pytest.mark.parametrize("scale", [0.2, 1, 3])
def test_the_distance_is_scipy_s_at_the_best_shift(scale):
    rng = np.random.default_rng(0)
    reference, sample = rng.normal(size=100), 50 + scale * rng.normal(size=2000)
    shifts = 50 + np.linspace(-0.6, 0.6, 121)
    best = min(stats.ks_2samp(reference + s, sample, method="asymp").statistic for s in shifts)
    assert best - 0.015 <= sampling.distance(reference, sample) <= best


@pytest.mark.parametrize("id", ["theorem-3.4.mismatch", "section-3.1.desiderata"])
def test_a_loss_that_follows_n_refutes_the_claim(id, monkeypatch):
    def bayes(q, y, entropy_weight):
        return em.outer_loss(q, y, entropy_weight=1 / len(y))

    def fit(family, loss, *arguments, **options):
        return fitting.fit(family, bayes, *arguments, **options)

    monkeypatch.setattr(faithfulness, "fit", fit)
    monkeypatch.setattr(faithfulness, "PROBLEMS", {"beta": fitting.PROBLEMS["beta"]})
    (claim,) = runner.select(id)
    evidence = runner.examine(claim, Settings("quick")).evidence
    failed = [e.summary for e in evidence if e.about == "statement" and e.holds is False]
    assert ["inner" in summary for summary in failed] == [True, False]


def test_a_fit_goes_on_where_l_bfgs_stalls(monkeypatch):
    stalled = optimize.OptimizeResult(x=np.array([1, 28.2, 18, 20.2]))
    monkeypatch.setattr(optimize, "minimize", lambda *_, **__: stalled)
    assert fitting.fit("nig", em.outer_loss, 0.0).variance.max() < 1e-7
    with pytest.raises(RuntimeError, match="stopped with the gradient"):
        fitting.fit("nig", em.outer_loss, 0.0, tolerance=0)


def test_a_limit_keeps_what_binet_s_formula_leaves_open():
    excess = sp.log(c) - sp.digamma(c)
    assert limit(c * excess) == (sp.Rational(1, 2), [0])
    assert limit(c**2 * excess - c / 2) == (0, [sp.Rational(1, 12)])
    for refused in sp.digamma(1 / c), sp.digamma(c) ** 2, sp.polygamma(1, c):
        with pytest.raises(ValueError, match="digamma"):
            limit(refused)


def test_continuity_needs_every_argument_to_stay_positive():
    assert continuous("", sp.digamma(c + 1) / (c + 2) + c**2).holds
    for broken in sp.digamma(c), 1 / c, 1 / (1 - c), sp.log(2 - c):
        assert continuous("", broken).holds is False
    with pytest.raises(ValueError, match="no rule"):
        continuous("", sp.floor(c))


def test_evidence_of_the_paper_must_state_its_scope():
    found = Evidence("numerical", True, "It is so.")
    try:
        scoped.claim("a", "", "")(lambda settings: [found])
        scoped.claim("b", "", "")(lambda settings: [found.within("here")])
        verdicts = [runner.examine(REGISTRY[id], Settings()).verdict for id in "ab"]
    finally:
        del REGISTRY["a"], REGISTRY["b"]
    assert verdicts == ["inconclusive", "holds"]


def test_the_results_give_scope_and_assumptions(command, tmp_path):
    status, out, _ = command("verify", "appendix-f.bijection", "--quick", "--json", "--out", ".")
    first = json.loads(out)["claims"][0]["evidence"][0]
    page = html.unescape((tmp_path / "report.html").read_text("utf-8"))
    assert (status, first["assumptions"]) == (0, [scoped.GIBBS])
    assert f"Scope:</i> {scoped.FREE}" in page
    assert f"Assumes:</i> {scoped.GIBBS}" in page
