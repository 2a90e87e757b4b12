"""Attacks on the prover: false statements, damaged proofs, and its parts against mpmath.

`PROVER_EFFORT` multiplies the number of examples, and `PROPERTY_SEED` chooses them.
"""

import functools
import itertools
import os
import time
from contextlib import suppress

import numpy as np
import pytest
import sympy as sp
from evidential_math.verification.numerics.search import search
from evidential_math.verification.prover import checker
from evidential_math.verification.prover.balls import ball, polygamma
from evidential_math.verification.prover.calculus import derivative, stirling
from evidential_math.verification.prover.checker import Invalid, Proof, check
from evidential_math.verification.prover.counterexample import Hunt, _fits
from evidential_math.verification.prover.decision import decide
from evidential_math.verification.prover.forms import Beyond, Form, atom
from evidential_math.verification.prover.limits import limit
from evidential_math.verification.prover.parsing import parse
from evidential_math.verification.prover.reading import FormReader
from evidential_math.verification.prover.search import Search
from evidential_math.verification.prover.statements import cases, goals, statement
from flint import arb, ctx, fmpq
from hypothesis import assume
from hypothesis import strategies as st
from mpmath import mp

EFFORT, SEED = int(os.environ.get("PROVER_EFFORT", 1)), int(os.environ.get("PROPERTY_SEED", 0))
R = sp.Rational
x, y = sp.symbols("x y", positive=True)
X, Y = atom("positive", name="x"), atom("positive", name="y")
TRUE = [
    parse(text).expr
    for text in (
        "log(x) > digamma(x)",
        "trigamma(x) > 1/x + 1/(2*x^2)",
        "log(1 + x) > x/(1 + x)",
        "log(x)/2 > loggamma(x + 1/2) - loggamma(x)",
        "trigamma(x)^2 + polygamma(2, x) > 0",
        "1 + (1 - x)*trigamma(x) > 0",
        "loggamma(x) > -1/8",
        "x/sqrt(1 + x) > log(1 + x)",
        "x*log(x) > -3/8",
        "1/(1 + x) > exp(-x)",
        "digamma(x + y) - digamma(x) > log(1 + y/x)",
        "(x - y)*digamma(x) - loggamma(x) + loggamma(y) + 1/1000 > 0",
    )
]


def value(expr, **point):
    """By mpmath, which shares nothing with the prover."""
    function = sp.lambdify([x, y], expr, [{"polygamma": mp.psi}, "mpmath"])
    return function(*(mp.mpf(R(point.get(name, 1)).p) / R(point.get(name, 1)).q for name in "xy"))


def read(expr):
    return FormReader({x: X.form, y: Y.form}).read(expr)


@functools.cache
def proof_of(expr):
    return next(filter(None, (Search(float("inf")).prove(read(expr), True, n) for n in range(12))))


def proved(claim, seconds=0.3):
    """Without the hunt for a counterexample, which would spare the checker most of the attack."""
    with suppress(Beyond, TimeoutError):
        needed = [goal for case in cases(claim) for goal in goals(case, claim.relation)]
        finder = Search(time.process_time() + seconds)
        for allowance in range(8):
            proofs = [(f, strict, finder.prove(f, strict, allowance)) for f, strict in needed]
            if needed and all(proof for *_, proof in proofs):
                return all(check(f, proof) >= strict for f, strict, proof in proofs)
    return False


@st.composite
def falsified(draw):
    """A true f > 0, and one less a term that just exceeds f at one point, far out or in a dip."""
    f, shape = draw(st.sampled_from(TRUE)), draw(st.sampled_from(["dip", "far", "near", "level"]))
    decades = {"dip": (-4, 2), "far": (1, 2 if f.has(sp.exp) else 40), "near": (-40, -1)}
    c = draw(st.integers(1, 9)) * R(10) ** draw(st.integers(*decades.get(shape, (-1, 1))))
    power, width = draw(st.integers(1, 6)), c * R(10) ** -draw(st.integers(2, 25))
    bump = {
        "dip": width**2 / ((x - c) ** 2 + width**2),
        "far": (2 * x / (x + c)) ** power,
        "near": (2 * c / (x + c)) ** power * (2 * x / (x + c)) ** (power // 3),
        "level": 1,
    }[shape]
    with mp.workdps(400):
        height = R(mp.nstr(value(f, x=c) * (1 + mp.mpf(10) ** -draw(st.integers(1, 12))), 15))
        assert value(f - height * bump, x=c) < 0
    return f, f - height * bump


def test_a_statement_that_fails_far_out_or_in_a_thin_region_is_never_proved():
    def test(pair):
        true, false = pair
        assert not proved(statement(false, ">=", 0))
        with pytest.raises(Invalid):
            check(read(false), proof_of(true))

    assert all(proved(statement(f, ">", 0), 20) for f in TRUE)
    search(test, falsified(), SEED, 30 * EFFORT)


def nodes(proof):
    yield proof
    for premise in proof.premises:
        yield from nodes(premise)


@st.composite
def damaged(draw, proof):
    """With other arguments or rules, or with pieces of other proofs."""
    pieces = [node for f in TRUE for node in nodes(proof_of(f))]
    pool = [a for node in pieces for a in node.arguments] + [X.form - 1, -X.form, 1 / (X.form - 1)]

    def other(a):
        alike = st.sampled_from([b for b in pool if type(b) is type(a)])
        return draw(alike | st.sampled_from([-a, a + 1]) if isinstance(a, Form | int) else alike)

    def rebuilt(node, depth):
        change = draw(st.integers(0, 5))
        node = draw(st.sampled_from(pieces)) if change == 1 else node
        arguments = [other(a) if change == 2 and draw(st.booleans()) else a for a in node.arguments]
        premises = draw(st.permutations(node.premises)) if change == 3 else node.premises
        premises = [rebuilt(p, depth + 1) if depth < 3 else p for p in premises[change == 4 :]]
        return Proof(node.rule, tuple(arguments), tuple(premises))

    return rebuilt(proof, 0)


def test_no_damaged_proof_passes_for_a_false_statement():
    def test(data):
        true, false = data.draw(falsified())
        for f in false, -true:
            with pytest.raises(Invalid):
                check(read(f), data.draw(damaged(proof_of(true))))

    search(test, st.data(), SEED, 40 * EFFORT)


@pytest.mark.parametrize(
    ("expr", "rule", "arguments"),
    [
        (x - 1, "scale", [x - 1]),  # a factor that changes its sign
        (-x, "scale", [-1]),
        (x - 1, "product", [1 / (x - 1)]),
        (x - 1, "sum", [1 / (x - 1)]),
        (-x, "instance", [y, Y, -x]),  # a value outside the variable's range
        (x - 2, "bound", [x, 2, 1]),
        (x - 2, "between", [x, 2, 3, 1]),
        (1 - (x - 1) ** 2, "least", [X, 1]),  # a maximum
        (x - 1, "least", [X, 1]),
        (x - 1, "convex", [X, 1]),
        ((x + 1) ** 2 - 2, "convex", [X, -2]),
        (sp.log(x), "monotone", [X, 1]),
        (x - 1, "monotone", [X, 1]),
        (1 / x - 1, "telescope", [X]),
        (x - 1, "radial", [X, 1]),
        (x - y, "cases", [X, y, Y]),  # its s is not new
        (x - R(1, 8), "interval", [X, fmpq(1, 4), None, Y]),
    ],
)
def test_each_rule_asks_for_what_a_false_statement_lacks(expr, rule, arguments):
    arguments = tuple(
        read(sp.sympify(a)) if isinstance(a, sp.Expr | int) and rule != "monotone" else a
        for a in arguments
    )
    with suppress(Invalid):
        step = checker.infer(read(expr), rule, arguments)
        points = [dict.fromkeys((X, Y), arb(t)) for t in (0.01, 0.5, 1, 2, 100)]
        assert any(not ball(f, dict(p)) >= 0 for f in step.premises for p in points)


def expressions(*variables):
    def larger(parts):
        unary = [sp.sqrt, lambda u: sp.log(1 + u), lambda u: 1 / u, lambda u: sp.exp(-u / (1 + u))]
        return (
            st.builds(sp.Add, parts, parts)
            | st.builds(sp.Mul, parts, parts)
            | st.builds(lambda f, u: f(u), st.sampled_from([*unary, sp.trigamma]), parts)
        )

    leaves = st.sampled_from([*variables, *variables, R(1), R(1, 2), R(3)])
    positive = st.recursive(leaves, larger, max_leaves=3)
    functions = st.sampled_from([sp.log, sp.digamma, sp.loggamma, lambda u: u, lambda u: -u])
    term = st.builds(lambda f, u, v: f(u) * v, functions, positive, positive | st.just(1))
    return st.builds(lambda u, v, w: u - v + w, term, term, term | st.just(0))


def test_forms_and_their_derivatives_have_the_expression_s_values():
    def test(case):
        expr, at = case
        for f, e in (read(expr), expr), (derivative(read(expr), X), expr.diff(x)):
            with ctx.workprec(400), mp.workdps(60):
                ours = ball(f, {X: arb(fmpq(at, 7)), Y: arb(fmpq(3, 11))})
                theirs = value(e, x=R(at, 7), y=R(3, 11))
                assert abs(ours - arb(mp.nstr(theirs, 55))) < 1e-40

    search(test, st.tuples(expressions(x, y), st.integers(1, 50)), SEED, 60 * EFFORT)


def test_a_limit_is_where_the_values_go():
    found = []

    def test(case):
        expr, end = case
        try:
            claimed = limit(read(expr.subs(x, x**end)), X)
        except Beyond:
            assume(False)
        with mp.workdps(1500):
            near, far = (value(expr, x=R(10) ** (n * end)) for n in (20, 200))
        found.append(isinstance(claimed, Form))
        if found[-1]:
            target = float(ball(claimed, {}))
            assert abs(far - target) <= 1e-12 * (1 + abs(target)) + 0.9 * abs(near - target)
        else:
            assert claimed * (far - near) > 0

    search(test, st.tuples(expressions(x), st.sampled_from([1, -1])), SEED, 30 * EFFORT)
    assert len(set(found)) == 2


def test_a_random_statement_that_is_proved_holds_at_every_size():
    sizes, outcomes = [R(10) ** n for n in (-25, -2, 0, 1, 25)] + [R(1, 2), R(3, 2)], []

    def test(expr):
        outcomes.append(proved(statement(expr, ">=", 0), 0.1))
        with mp.workdps(200):
            for a, b in ((a, b) for a in sizes for b in sizes[::2] if outcomes[-1]):
                assert value(expr, x=a, y=b) > -(mp.mpf(10) ** -100)

    search(test, expressions(x, y), SEED, 40 * EFFORT)
    assert any(outcomes)


@pytest.mark.parametrize("n", range(-1, 6))
def test_stirling_s_series_encloses_the_function_as_arb_computes_it(n):
    for terms in range(7):
        series = stirling(n, X.form, terms)
        for at in (fmpq(3, 2) ** k for k in range(-40, 41, 4)):
            with ctx.workprec(1200):
                rest = polygamma(n, arb(at)) - ball(series, {X: arb(at)})
                assert (-1) ** (n + 1 + terms) * rest > 0


def test_the_verdict_does_not_rest_on_the_search(monkeypatch):
    monkeypatch.setattr(Search, "prove", lambda *_: Proof("signs"))
    assert decide(parse("log(x) > digamma(x)"), seconds=1).verdict == "undecided"


def test_a_statement_about_classes_that_is_proved_holds_for_vectors_of_any_length(monkeypatch):
    monkeypatch.setattr(Hunt, "_search", lambda *_: None)  # so that false ones reach the prover
    monkeypatch.setattr(Hunt, "tried", 1)
    monkeypatch.setattr(Hunt, "downhill", lambda _: None)
    terms = st.sampled_from(["a", "a^2", "1/a", "log(a)", "a*log(a)", "a*b", "a*log(b)", "b"])
    factors = st.sampled_from(
        ["1", "2", "K", "1/K", "(K - 1)", "a", "sum(a)", "1/sum(a)", "sum(b)"]
    )
    parts = st.builds("{}*sum({})".format, factors, terms) | st.builds(
        "{}*{}".format, factors, factors
    )
    vectors = [[1, 1], [1, 2], [1e-3, 1], [9, 1e-3, 1e-3], [1] * 7, [1e-2] * 300, [1e3, *[1] * 40]]
    vectors, outcomes = [np.array(v, float) for v in vectors], []

    def test(sides):
        source = "{} + 0*sum(a*b) >= {}".format(*sides)
        outcomes.append(decide(parse(source, vector="ab"), seconds=0.3).verdict == "proved")
        for a, power in itertools.product(vectors, (1, 0, -1)) if outcomes[-1] else ():
            names = {"a": a, "b": 3 * a**power, "K": len(a), "sum": np.sum, "log": np.log}
            left, right = (eval(side.replace("^", "**"), names) for side in sides)
            assert np.all(left - right >= -1e-9 * (abs(left) + abs(right)))

    search(test, st.tuples(parts, parts), SEED, 30 * EFFORT)
    assert any(outcomes)


@pytest.mark.parametrize(
    "fact", ["positive", "nonnegative", "negative", "nonzero", "integer", "even", "odd", "prime"]
)
def test_a_point_fits_a_symbol_as_sympy_sees_it(fact):
    symbol = sp.Symbol("n", **{fact: True})
    for x in (sp.Rational(p, q) for p in range(-9, 10) for q in (1, 2, 3)):
        assert _fits(symbol, x) == getattr(x, f"is_{fact}"), x
