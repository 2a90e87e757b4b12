"""What the prover decides, and what `evidential prove` prints."""

import json
import re

import pytest
import sympy as sp
from evidential_math.verification.families.dirichlet import EVERY_K
from evidential_math.verification.reasoning import limit, prove

H = "loggamma(a + 1/2) - loggamma(a)"
EVERYDAY = [
    "log(x) > digamma(x)",
    "digamma(x) > log(x) - 1/x",
    "trigamma(x) > 1/x + 1/(2*x^2)",
    "digamma(a + b) - digamma(a) > log(1 + b/a)",
    "a*trigamma(a) > (a + b)*trigamma(a + b)",
    "digamma(a + 1) - digamma(a + b + 1) > log(a/(a + b))",
    "(a + b)*trigamma(a + b + 1) > a*trigamma(a + 1)",
    "a/b - (a + y)*log(1 + 1/b) + loggamma(a + y) - loggamma(a) > y*digamma(a)",
    f"(1/b - log(1 + 1/b) - digamma(a))/2 + {H} > 0",
    f"(a*z + 1/b - log(1 + 1/b) - digamma(a))/2 + {H} > (a + 1/2)*log(1 + z*b/(2*(1 + b)))",
    "log(x)/2 > loggamma(x + 1/2) - loggamma(x)",
    "trigamma(x)^2 + polygamma(2, x) > 0",
    "2*polygamma(2, x)^2 > trigamma(x)*polygamma(3, x)",
    "trigamma(a)*trigamma(b) > trigamma(a + b)*(trigamma(a) + trigamma(b))",
    f"log(1 + 1/b)/2 + (a + 1/2)*(digamma(a + 1/2) - digamma(a)) + digamma(a)/2 > 1/2 + {H}",
    "log(1 + x) > x/(1 + x)",
    "1 + (1 - a)*trigamma(a) > 0",
    "trigamma(a) > 1/a",
]
OTHER_KINDS = [
    "(a - c)*digamma(a) - loggamma(a) + loggamma(c) + c*log(b/d) + a*(d - b)/b >= 0",
    "logbeta(c, d) - logbeta(a, b) + (a - c)*digamma(a) + (b - d)*digamma(b)"
    " >= (a + b - c - d)*digamma(a + b)",
    "loggamma(x) > -0.12149",  # its bounds lead in a circle
    "softplus(u) > u",
    "softplus(u) <= relu(u) + log(2)",
    "log(cosh(u)) <= u^2/2",
    "(a + b)/2 >= sqrt(a*b)",
    "(a - b)/(log(a) - log(b)) < (a + b)/2",
    "gamma(x + 1)/gamma(x + 1/2) > sqrt(x + 1/4)",
    "loggamma(x) > -0.1215",
    "2*digamma(2*x) = digamma(x) + digamma(x + 1/2) + 2*log(2)",
    "e^pi > pi^e",
    "ψ(x) ≤ x − 1",
    "limit(x*(log(x) - digamma(x)), x, oo) = 1/2",
    "limit(gamma(x + a)/(gamma(x)*x^a), x, oo) = 1",
    "limit(loggamma(x), x, 0) = oo",
    "limit(x/(a - 1), x, 0) = 0",
    "trigamma(sum(v))*sum(1/trigamma(v)) < 1",
    "sum(v*log(v/w)) >= sum(v)*log(sum(v)/sum(w))",
    "sum(v*(1 - 2*v/sum(v) + sum(v^2)/sum(v)^2)) > 0",
    "sum(v^2) > v^2",
]


def evidence(statement):
    real, vector = (re.findall(rf"\b[{names}]\b", statement) for names in ("u", "vw"))
    return prove(statement, real=real, vector=vector)


@pytest.mark.parametrize("statement", EVERYDAY + OTHER_KINDS)
def test_it_is_proved(statement):
    found = evidence(statement)
    assert (found.kind, found.holds) == ("proof", True)
    cited = {int(n) for step in found.steps for n in re.findall(r"(?:^| )\((\d+)\)", step.text)}
    assert cited == set(range(1, len(found.steps) + 1))


@pytest.mark.parametrize(
    "statement",
    [
        "digamma(x) > log(x) - 1/(2*x)",
        "loggamma(x) > -0.1214",
        "log(x) - digamma(x) > 1e-25",
        "x - 1 > log(x)",
        "log(u) < u",
        "(x - 1234.5)^2 > 1e-20",
        "e^pi < pi^e",
        "limit(x*trigamma(x), x, oo) = 1.0000001",
        "limit(u*x, x, oo) = oo",
        "sum(v^2) > sum(v)^2/2",
        "sum(v*log(v/w)) > sum(v)*log(sum(v)/sum(w))",
    ],
)
def test_it_is_refuted(statement):
    assert evidence(statement).holds is False


@pytest.mark.parametrize(
    "statement", ["sqrt(u)^2 = u", "log(1 - p) < log(1 - p) + p", "-(sqrt(u)/sqrt(u)) < 0"]
)
def test_sides_that_are_not_real_prove_nothing_though_they_cancel(statement):
    assert not evidence(statement)


def test_vectors_that_sum_to_one():
    assert prove("sum(p*log(p)) < 0", "sum(p) = 1", vector="p")
    assert prove("sum(p^2) > 1/10", "sum(p) = 1", vector="p").holds is False


def test_a_limit_cannot_hold_fixed_what_moves_with_its_symbol():
    for statement in "limit(sum(v)/K^2, K, oo) = 0", "diff(sum(v) + K, K) = 1":
        with pytest.raises(ValueError, match="K cannot vary by itself"):
            evidence(statement)
    with pytest.raises(ValueError, match="a cannot vary by itself"):
        limit("It", EVERY_K.S / EVERY_K.a, EVERY_K.a, sp.oo, 0)
    with pytest.raises(ValueError, match="cannot hold a, which goes to a limit"):
        prove("limit(a/(a + b), a, oo) = 1", "a = b")


def test_the_scope_says_where_a_point_is_left_out():
    assert prove("1/(x - 1)^2 > 0").scope == "all positive x, wherever it is finite"
    assert prove("1/(x - 1)^2 > 0", "x > 1").scope == "all positive x with x > 1"


def test_the_command_prints_steps_in_words_latex_and_json(command):
    arguments = "prove", "trigamma(x) < 1/(x - 1)", "--given", "x > 1"
    status, out, _ = command(*arguments)
    assert status == 0
    assert out.startswith("Proved for all positive x with x > 1.\n(1) ψ′(x) < 1/(x − 1)")
    source = command(*arguments, "--latex")[1]
    assert source.isascii()
    assert re.fullmatch(r"\\begin{proof}.*\\psi'\(x\) < \\frac.*\\end{proof}\n", source, re.S)
    document = json.loads(command(*arguments, "--json")[1])
    assert (document["verdict"], document["counterexample"]) == ("proved", None)
    assert document["steps"] == out.splitlines()[1:]


def test_the_command_gives_a_counterexample_or_says_how_far_it_got(command):
    status, out, _ = command("prove", "x^2 >= x*y", "--real", "x,y", "--json")
    point = json.loads(out)["counterexample"]
    assert status == 1
    assert float(point["x"]) ** 2 < float(point["x"]) * float(point["y"])
    status, out, _ = command("prove", "x > 1", "--given", "x < 0")
    assert status == 1
    assert out.startswith("Undecided; no point was found")
    assert command("prove", "-log(x) >= 1 - x")[0] == 0


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("log(x > 1", ">>>(x > 1"),
        ("2x > 1", "missing *"),
        ("x + digama(x) > 0", "column 5: x + >>>digama"),
        ("log(x)", "expected one of <"),
        ("0 < x < 1", "one of <"),
        ("__import__('os').mkdir('made') > 0", "expected a number, a symbol"),
        ("x^99999999 > 0", "too large"),
        ("10^10^10 > 0", "too large"),
        ("sum(a) > 0", "--vector"),
        ("x + " * 600 + "x > 0", "2000 characters"),
    ],
)
def test_a_statement_that_does_not_parse_gets_one_line(command, tmp_path, statement, words):
    status, out, error = command("prove", statement)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert words in error
    assert not list(tmp_path.iterdir())
