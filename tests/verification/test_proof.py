"""Exact algebra and symbolic execution, on inputs whose answer is known."""

import random

import pytest
import sympy as sp
import torch
from evidential_math.verification.derivation.algebra import is_zero, simplest
from evidential_math.verification.proof.branches import Region, cases
from evidential_math.verification.proof.execution import SymbolicExecution, Unsupported

x, y = sp.symbols("x y", positive=True)


@pytest.mark.parametrize(
    "zero",
    [
        sp.loggamma(x + 2) - sp.loggamma(x) - sp.log(x**2 + x),
        sp.digamma(x + y) - sp.digamma(x + y - 1) - 1 / (x + y - 1),
        sp.trigamma(x) - sp.trigamma(x + 1) - 1 / x**2,
        sp.log(1 + y / (2 * x)) + sp.log(6 * x) - sp.log(6 * x + 3 * y),
        (x**2 - y**2) / (x - y) - x - y,
        (x + y) / sp.sqrt(x + y) ** 3 - 1 / (1 + sp.sqrt(x + y)) - 1 / (x + y + sp.sqrt(x + y)),
    ],
)
def test_identities_reduce_to_zero_and_near_misses_do_not(zero):
    assert is_zero(zero)
    assert not is_zero(zero + sp.Rational(1, 10**60) / (1 + x))


def test_a_random_fraction_keeps_its_value_when_it_is_factored():
    rng = random.Random(0)

    def fraction(depth):
        if depth == 0:
            return rng.choice([x, y, x + y, x - 1, sp.sqrt(y), sp.Rational(-3, 7)])
        a, b = fraction(depth - 1), fraction(depth - 1)
        return rng.choice([a + b, a - 2 * b, a * b, a**2 + b, a / (1 + b**2)])

    point = {x: sp.Rational(5, 11), y: sp.Rational(49, 9)}
    for expr in (fraction(3) for _ in range(60)):
        assert simplest(expr).xreplace(point) == expr.xreplace(point)
        assert is_zero(simplest(expr) - expr)
    assert simplest((x**3 - x * y**2) / (2 * x + 2 * y)) == x * (x - y) / 2


def test_a_polynomial_that_would_take_too_long_is_refused():
    with pytest.raises(ValueError, match="too long"):
        simplest(x**3000 + y**3000 + 1)


def test_symbolic_execution_follows_views_branches_and_the_backward_pass():
    execution, t = (
        SymbolicExecution(),
        torch.tensor([2.0, 3.0], dtype=torch.float64, requires_grad=True),
    )
    execution.write(t, [x, y])
    with execution.following():
        value = torch.where(t > 2.5, t.log(), t.flip(0) / t).sum()
        (gradient,) = torch.autograd.grad(value, t)
        with pytest.raises(Unsupported, match="sin"):
            t.sin()
    witnessed = Region.where(x < sp.Rational(5, 2), y > sp.Rational(5, 2))
    ((_, found),) = cases(
        sp.Tuple(execution.read(value).item(), *execution.read(gradient)), witnessed
    )
    assert found == (y / x + sp.log(y), -y / x**2, 1 / x + 1 / y)
    assert len(list(cases(execution.read(value).item(), Region()))) == 4
