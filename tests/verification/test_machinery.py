"""The parts that verdicts rest on, on inputs whose answer is known."""

import signal
import time

import numpy as np
import pytest
import sympy as sp
import torch
from evidential_math.verification import contract, monte_carlo, reasoning, runner, symbolic
from evidential_math.verification.algebra import is_zero
from evidential_math.verification.claim import Amendment, Claim, Evidence, Settings
from evidential_math.verification.models import FAMILIES
from evidential_math.verification.models.dirichlet import DIRICHLET, MANY_CLASSES
from evidential_math.verification.models.gamma import GAMMA
from evidential_math.verification.oracle import Exact, derivation, oracles
from evidential_math.verification.quantities import QUANTITIES
from evidential_math.verification.search import counterexample, search
from evidential_math.verification.shadow import Shadow, Unsupported
from hypothesis import strategies as st

x, y = sp.symbols("x y", positive=True)
BY_NAME = {quantity.name: quantity for quantity in QUANTITIES}


@pytest.mark.parametrize(
    "zero",
    [
        sp.loggamma(x + 2) - sp.loggamma(x) - sp.log(x**2 + x),
        sp.digamma(x + y) - sp.digamma(x + y - 1) - 1 / (x + y - 1),
        sp.trigamma(x) - sp.trigamma(x + 1) - 1 / x**2,
        sp.log(1 + y / (2 * x)) + sp.log(6 * x) - sp.log(6 * x + 3 * y),
        (x**2 - y**2) / (x - y) - x - y,
    ],
)
def test_identities_reduce_to_zero_and_near_misses_do_not(zero):
    assert is_zero(zero)
    assert not is_zero(zero + sp.Rational(1, 10**60) / (1 + x))


def test_an_identity_beyond_the_rules_is_not_called_a_proof():
    duplication = 2 * sp.digamma(2 * x) - sp.digamma(x) - sp.digamma(x + sp.S.Half) - 2 * sp.log(2)
    assert reasoning.identity("Legendre's", duplication).holds is None
    found = symbolic.compare([("it", duplication, {x: 1.3})], "Legendre's")
    assert (found.kind, found.holds) == ("high-precision", True)
    assert reasoning.positive("It", x - y).holds is None


def test_the_shadow_follows_views_branches_and_the_backward_pass():
    shadow, t = Shadow(), torch.tensor([2.0, 3.0], dtype=torch.float64, requires_grad=True)
    shadow.write(t, [x, y])
    with shadow.following():
        value = torch.where(t > 2.5, t.log(), t.flip(0) / t).sum()
        (gradient,) = torch.autograd.grad(value, t)
        with pytest.raises(Unsupported, match="sin"):
            t.sin()
    assert shadow.read(value) == y / x + sp.log(y)
    assert list(shadow.read(gradient)) == [-y / x**2, 1 / x + 1 / y]


@pytest.mark.parametrize("name", ["entropy", "kl", "outer-nll-soft", "outer-squared"])
def test_grouped_classes_agree_with_the_integral_over_the_simplex(name):
    """With both groups at one class's values, K = 4 is a case of either model."""
    (grouped,), (integrated,) = (derivation(BY_NAME[name], m) for m in (MANY_CLASSES, DIRICHLET[4]))
    merged = {v[3]: v[2] for v in MANY_CLASSES.symbols.values() if v}
    counts = dict(zip(MANY_CLASSES.counts[2:], (2, 0), strict=True))
    assert is_zero(grouped.subs(counts) - integrated.subs(merged))


def test_the_oracle_s_scales():
    point = dict(zip(GAMMA.symbols["q"], (3.0, 2.0), strict=True))
    exact = Exact(oracles(BY_NAME["variance"], GAMMA)[0], point)  # α/β²
    assert (exact.value, exact.scale) == (0.75, 3 * 0.75)
    assert list(map(float, exact.gradient_scales)) == [3 * 0.75, 6 * 0.75]


def test_the_strategies_reach_the_ends_of_the_contract():
    drawn = []
    # Hypothesis also draws the constants of whatever modules are loaded, so a seed does not fix
    # the examples. With this many, a miss by chance is negligible.
    search(drawn.append, contract.batches(BY_NAME["entropy"], FAMILIES["dirichlet"].fuzzed), 0, 400)
    values = [row[a] for model, rows in drawn for row in rows for a in model.symbols["q"]]
    assert 1e-8 <= min(values) < 1e-7
    assert 1e11 < max(values) <= 1e12
    assert max(sum(model._counts(rows[0])) for model, rows in drawn) == 1000


def test_monte_carlo_detects_the_error_that_it_says_it_would():
    draws = np.random.default_rng(0).exponential(size=(200, 20_000))
    found = monte_carlo.compare([(sample, 1.0) for sample in draws], "Right")
    wrong = 1 + found.figures["detectable_error"]
    assert found.holds
    assert sum(monte_carlo.compare([(sample, wrong)], "Wrong").holds for sample in draws) <= 8
    assert not monte_carlo.compare([(draws[0], 1.0), (draws[1], np.nan)], "NaN").holds


def test_a_failure_gives_the_shrunk_input_and_the_command():
    def test(n):
        if n >= 100:
            raise AssertionError(f"n = {n}")

    message = counterexample(test, st.integers(0), Settings("quick", 7, claim="a.b"), 50)
    assert message == "n = 100. Repeat with: evidential verify a.b --quick --seed 7 --device cpu"


@pytest.mark.parametrize(
    ("kind", "outcomes", "verdict"),
    [
        (None, {"statement": [True, True], "control": [False]}, "holds"),
        (None, {"statement": [True, False]}, "refuted"),
        (None, {"statement": [True], "control": [False, True]}, "inconclusive"),
        (None, {"statement": [True, None]}, "inconclusive"),
        (None, {}, "inconclusive"),
        ("condition", {"statement": [False], "amendment": [True]}, "qualified"),
        ("correction", {"statement": [False], "amendment": [True]}, "refuted"),
        ("correction", {"statement": [True], "amendment": [True]}, "holds"),
        ("correction", {"statement": [False], "amendment": [True, False]}, "inconclusive"),
        ("correction", {"statement": [False]}, "inconclusive"),
    ],
)
def test_the_verdict_follows_from_the_evidence_alone(kind, outcomes, verdict):
    evidence = [Evidence("proof", x, "", about) for about, xs in outcomes.items() for x in xs]
    for expected in "holds", "refuted":
        claim = Claim("a", "", "", list, expected, amendment=kind and Amendment(kind, ""))
        assert claim.verdict(evidence) == verdict


@pytest.mark.parametrize(("trouble", "word"), [("hang", "timed out"), ("crash", "ZeroDivision")])
def test_a_check_that_does_not_finish_is_inconclusive(trouble, word):
    def check(settings):
        yield Evidence("proof", True, "so far")
        while trouble == "hang":
            time.sleep(0.01)
        yield 1 / 0

    result = runner.examine(Claim("a", "", "", check), Settings(), limit=1)
    assert result.verdict == "inconclusive"
    assert word in result.evidence[-1].summary


def test_the_time_limit_holds_in_a_background_job():
    def check(settings):
        for _ in range(500):
            time.sleep(0.01)
        yield Evidence("proof", True, "too late")

    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        result = runner.examine(Claim("a", "", "", check), Settings(), limit=0.2)
        assert signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGINT, before)
    assert result.verdict == "inconclusive"


@pytest.mark.parametrize("name", ["inner-nll-entropy", "outer-nll-entropy"])
@pytest.mark.parametrize("family", ["dirichlet", "nig", "gamma"])
def test_the_contract_holds_with_the_triton_interpreter_too(family, name):
    found = contract.check(BY_NAME[name], FAMILIES[family].fuzzed, Settings("quick"))
    assert found.holds, found.summary


def test_a_thousand_different_concentrations(backend):
    model, mp = FAMILIES["dirichlet"].sampled, pytest.importorskip("mpmath").mp
    for dtype in contract.DTYPES:
        a = (10 ** (20 * torch.rand(1000, dtype=torch.float64) - 8)).to(dtype)
        with mp.workdps(60):
            values = list(map(mp.mpf, a.tolist()))
            total = mp.fsum(values)
            exact = mp.fsum(mp.loggamma(v) - (v - 1) * mp.digamma(v) for v in values)
            exact += (total - 1000) * mp.digamma(total) - mp.loggamma(total)
        assert abs(model.family(a).entropy().item() / exact - 1) < 32 * torch.finfo(dtype).eps
