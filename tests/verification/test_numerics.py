"""The oracle, the search and Monte Carlo, on inputs whose answer is known."""

import numpy as np
import pytest
import sympy as sp
import torch
from evidential_math.verification.claim import Settings
from evidential_math.verification.derivation.quantities import QUANTITIES
from evidential_math.verification.families import all_families
from evidential_math.verification.families.gamma import GAMMA
from evidential_math.verification.numerics import contract, evaluation, monte_carlo
from evidential_math.verification.numerics.oracle import oracles
from evidential_math.verification.numerics.search import counterexample, search
from hypothesis import strategies as st
from mpmath import mp

BY_NAME = {quantity.name: quantity for quantity in QUANTITIES}


def test_the_oracle_s_scales():
    point = dict(zip(GAMMA.symbols["q"], (3.0, 2.0), strict=True))
    exact = oracles(BY_NAME["variance"], GAMMA)[0].at(point)  # α/β²
    assert (exact.value, exact.scale) == (0.75, 3 * 0.75)
    assert list(map(float, exact.gradient_scales)) == [3 * 0.75, 6 * 0.75]
    # For g = −2α/β²: its size, then the change that β causes, then α's with it.
    assert list(map(float, exact.rising_to_scale(1))) == [2 * 0.75, 4 * 0.75, 6 * 0.75]


@pytest.mark.parametrize("at", [1e-8, 0.3, 7.0, 1e12])
def test_balls_give_every_digit_that_sympy_does(monkeypatch, at):
    x = sp.Symbol("x", real=True)
    expressions = [
        sp.loggamma(x + sp.Rational(1, 3)) - sp.loggamma(x),
        sum(sp.polygamma(n, x) * x**n for n in range(3)),
        sp.sign(1 - x) * abs(1 - x) ** sp.Rational(-3, 2) * sp.exp(-sp.pi / (1 + x)),
        sp.log(x**2) * (-1 - x) ** 3,
    ]
    monkeypatch.delattr(evaluation, "_step_in_mpmath")
    with mp.workdps(60):
        found = evaluation.compile_exact([x], expressions)(at)
        for ours, expr in zip(found, expressions, strict=True):
            assert abs(ours / mp.mpf(expr.subs(x, sp.Float(at, 120)).evalf(80)) - 1) < 1e-59


def test_what_no_ball_can_settle_is_left_to_mpmath():
    x, y = sp.symbols("x y")

    def value(expr):
        return evaluation.compile_exact([x, y], [expr])(-3, -3)[0]

    assert value(sp.log(x) - sp.log(y)) == 0
    assert value(sp.sqrt(x + y / 3)) == 2j
    assert value(1 + sp.Max(x, -5) + sp.log(x)) == mp.log(3) - 2
    with pytest.raises(ZeroDivisionError):
        value(1 / (x - y))


def test_the_strategies_reach_the_ends_of_the_contract():
    drawn = []
    # Hypothesis also draws the constants of whatever modules are loaded, so a seed does not fix
    # the examples. With this many, a miss by chance is negligible.
    search(
        drawn.append,
        contract.batches(BY_NAME["entropy"], all_families()["dirichlet"].fuzzed),
        0,
        400,
    )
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


@pytest.mark.parametrize("name", ["inner-nll-entropy", "outer-nll-entropy"])
@pytest.mark.parametrize("family", ["dirichlet", "nig", "gamma"])
def test_the_contract_holds_with_the_triton_interpreter_too(family, name):
    found = contract.check(BY_NAME[name], all_families()[family].fuzzed, Settings("quick"))
    assert found.holds, found.summary


def test_a_thousand_different_concentrations(backend):
    model, mp = all_families()["dirichlet"].sampled, pytest.importorskip("mpmath").mp
    for dtype in contract.DTYPES:
        a = (10 ** (20 * torch.rand(1000, dtype=torch.float64) - 8)).to(dtype)
        with mp.workdps(60):
            values = list(map(mp.mpf, a.tolist()))
            total = mp.fsum(values)
            exact = mp.fsum(mp.loggamma(v) - (v - 1) * mp.digamma(v) for v in values)
            exact += (total - 1000) * mp.digamma(total) - mp.loggamma(total)
        assert abs(model.family(a).entropy().item() / exact - 1) < 32 * torch.finfo(dtype).eps
