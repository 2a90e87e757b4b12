"""Limits and continuity of expressions in the digamma function, as the evidence c varies."""

import functools
from typing import NamedTuple

import sympy as sp
from mpmath import mp

from ...claim import Evidence
from ...derivation.algebra import Expr, normalise, simplest
from ...derivation.integrals import split
from ...reasoning import numerical, positive

c = sp.Symbol("c", positive=True)
BINET = "Binet's formula: for x > 0, ψ(x) = ln x − 1/(2x) − t/(12x²) with 0 < t < 1"


class Limit(NamedTuple):
    """``value`` is the limit if all ``remainders`` are 0."""

    value: Expr
    remainders: list[Expr]


def _binet(x: Expr, t: Expr) -> Expr:
    return sp.log(x) - 1 / (2 * x) - t / (12 * x**2)


def limit(expr: Expr) -> Limit:
    """As c → ∞, for an expression that is linear in its digammas.

    Each ψ gets an unknown t of its own. It lies in (0, 1), so it drops out of the limit if its
    coefficient tends to 0.
    """
    expr = normalise(expr)
    terms = split(expr, list(expr.atoms(sp.log, sp.polygamma)))
    expr = sp.Add(*[simplest(coefficient) * term for term, coefficient in terms.items()])
    unknowns = {f: sp.Dummy() for f in sp.ordered(expr.atoms(sp.polygamma)) if f.has(c)}
    if bad := [f for f in unknowns if f.args[0] != 0 or not _grows(f.args[1])]:
        raise ValueError(f"{bad[0]} is no digamma of an argument that grows with c")
    exact = expr.xreplace({f: _binet(simplest(f.args[1]), t) for f, t in unknowns.items()})
    coefficients = [exact.diff(t) for t in unknowns.values()]
    if any(x.has(*unknowns.values()) for x in coefficients):
        raise ValueError(f"{expr} is not linear in its digammas")
    leading = exact.xreplace(dict.fromkeys(unknowns.values(), 0))
    return Limit(_at_infinity(leading), [_at_infinity(x) for x in coefficients])


def _grows(x: Expr) -> bool:
    slope = x.diff(c)
    return bool(slope.is_positive) and not slope.has(c)


def _at_infinity(expr: Expr) -> Expr:
    """SymPy is slow with many symbols, so it gets each term in c that has a finite limit alone."""
    finite, others = sp.S.Zero, sp.S.Zero
    for term, coefficient in split(normalise(expr), [c]).items():
        if (end := _limit_of(term)).is_finite:
            finite += coefficient * end
        else:
            others += simplest(coefficient) * term
    return finite + _limit_of(others)


@functools.cache
def _limit_of(expr: Expr) -> Expr:
    return sp.limit(expr, c, sp.oo)


def binet_holds() -> Evidence:
    """That the formula which `limit` puts in for ψ is the true one."""
    x, t = sp.symbols("x t", positive=True)
    unknown = (sp.digamma(x) - _binet(x, 0)) / _binet(x, t).diff(t)
    function = sp.lambdify(x, unknown, "mpmath")
    with mp.workdps(80):
        values = [function(mp.mpf(2) ** power) for power in range(-27, 41)]
        holds = all(0 < value < 1 for value in values)
    summary = "By mpmath, the t of Binet's formula for ψ(x) lies between 0 and 1."
    return numerical(holds, summary).within("the powers of 2 from 1e-8 to 1e12")


def continuous(summary: str, expr: Expr) -> Evidence:
    """That an expression is continuous for c ≥ 0, as all that it is built from is."""
    arguments = set()
    for part in sp.preorder_traversal(expr):
        if not part.has(c) or part == c or part.is_Add or part.is_Mul:
            continue
        if isinstance(part, sp.log | sp.polygamma):
            arguments.add(part.args[-1])
        elif part.is_Pow and not part.exp.has(c):
            arguments |= set() if part.exp.is_Integer and part.exp > 0 else {part.base}
        else:
            raise ValueError(f"no rule says where {part} is continuous")
    at_zero = {x.subs(c, 0) for x in arguments}
    found = positive(summary, sp.S.One, *sp.ordered(arguments | at_zero))
    return found.within("c ≥ 0", "ψ, ln and powers are continuous where their argument is positive")
