"""Decides whether an expression in logarithms and gamma functions is identically zero.

Logarithms are split over irreducible factors, and lnΓ, ψ and ψ′ are shifted by their recurrences
to one argument out of each x + ℤ. What remains is a rational function of the symbols and of those
terms, which exact polynomial arithmetic reduces. Zero is therefore a proof; anything else only
means that these rules do not suffice.

The derivations read every logarithm as ln|·|, which lets them split it whatever the signs of its
factors. Statements about signs go to the `prover`, which has no such convention.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import sympy as sp
from flint import fmpq, fmpq_mpoly_ctx

Expr: TypeAlias = Any
Polynomial: TypeAlias = Any  # FLINT's
_MOST_PRODUCTS, _HIGHEST_DEGREE = 10**7, 500  # no time limit can interrupt an operation of FLINT


@functools.lru_cache(maxsize=1 << 16)
def normalise(expr: Expr) -> Expr:
    """The same function, with every logarithm and gamma function in its standard form."""
    if not expr.args:
        return expr
    args = [normalise(arg) for arg in expr.args]
    if isinstance(expr, sp.log):
        return _log(args[0])
    if isinstance(expr, sp.loggamma):
        return _shifted(-1, args[0])
    if isinstance(expr, sp.polygamma) and args[0].is_Integer and args[0] >= 0:
        return _shifted(int(args[0]), args[1])
    if isinstance(expr, sp.exp):
        return _exp(args[0])
    return expr if args == list(expr.args) else expr.func(*args)


def _exp(x: Expr) -> Expr:
    """exp(x) as a product, whose factors cancel against those of other exponentials."""
    return sp.Mul(*map(sp.exp, sp.Add.make_args(sp.expand_mul(x))))


@functools.lru_cache(maxsize=1 << 14)
def _log(x: Expr) -> Expr:
    """ln|x| as a sum."""
    if x.is_Rational:
        return sp.Add(*[power * sp.log(prime) for prime, power in sp.factorrat(abs(x)).items()])
    if x.is_Mul:
        return sp.Add(*[_log(factor) for factor in x.args])
    if isinstance(x, sp.Abs):
        return _log(x.args[0])
    if x.is_Pow:
        return x.exp * _log(x.base)
    if isinstance(x, sp.exp):
        return x.args[0]
    if isinstance(x, sp.gamma):
        return _shifted(-1, x.args[0])
    factored = simplest(x)
    if factored != x and not factored.is_Add:
        return _log(factored)
    content, factor = factored.as_content_primitive()
    factor = -factor if factor.could_extract_minus_sign() else factor
    return _log(content) + sp.log(factor)


@functools.lru_cache(maxsize=1 << 14)
def _shifted(order: int, x: Expr) -> Expr:
    """The derivative of lnΓ of order ``order + 1`` at x, from that at x less an integer."""
    x = sp.expand(simplest(x))
    steps = int(sp.floor(x.as_coeff_Add()[0])) if x.free_symbols else 0
    base = x - steps
    value = sp.loggamma(base) if order < 0 else sp.polygamma(order, base)
    if not x.free_symbols:
        return normalise(value) if isinstance(value, sp.log) else value
    for z in (base + i for i in range(min(steps, 0), max(steps, 0))):
        step = _log(z) if order < 0 else (-1) ** order * sp.factorial(order) / z ** (order + 1)
        value += sp.sign(steps) * step
    return value


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    if len(a) * len(b) > _MOST_PRODUCTS or a.total_degree() + b.total_degree() > _HIGHEST_DEGREE:
        raise ValueError("the formulas grow too long")
    return a * b


def _fraction(expr: Expr) -> tuple[Polynomial, Polynomial, list[Expr]]:
    """The top and the bottom in lowest terms, and the terms that their variables stand for."""
    found: list[Expr] = []

    @functools.cache
    def collect(e: Expr) -> None:
        if e.is_Add or e.is_Mul or (e.is_Pow and e.exp.is_Integer):
            for arg in e.args:
                collect(arg)
        elif not e.is_Rational:
            found.append(e)

    collect(expr)
    # The order decides the sign of each factor.
    terms = sorted(found, key=lambda e: (not e.is_Symbol, getattr(e, "name", "")))
    context = fmpq_mpoly_ctx.get(("x", len(terms)), "lex")
    variables, one = dict(zip(terms, context.gens(), strict=True)), context.constant(1)

    @functools.cache
    def convert(e: Expr) -> tuple[Polynomial, Polynomial]:
        if e.is_Rational or e in variables:
            return context.constant(fmpq(e.p, e.q)) if e.is_Rational else variables[e], one
        if e.is_Pow:
            a, b = convert(e.base) if e.exp > 0 else convert(e.base)[::-1]
            if b.is_zero():
                raise ZeroDivisionError(f"{e.base} is 0")
            a, b = (functools.reduce(_product, itertools.repeat(x, abs(e.exp.p))) for x in (a, b))
            return a, b
        a, b = convert(e.args[0])
        for c, d in map(convert, e.args[1:]):
            if e.is_Mul:
                a, b = _product(a, c), _product(b, d)
            else:
                common = b.gcd(d)
                a, b = _product(a, d / common) + _product(c, b / common), _product(b, d / common)
            common = a.gcd(b)
            a, b = a / common, b / common
        return a, b

    return *convert(expr), terms


def _monomial(coefficient: fmpq, terms: Sequence[Expr], powers: Sequence[int]) -> Expr:
    factors = [x ** int(n) for x, n in zip(terms, powers, strict=True) if n]
    return sp.Mul(sp.Rational(int(coefficient.p), int(coefficient.q)), *factors)


@functools.lru_cache(maxsize=1 << 12)
def simplest(expr: Expr) -> Expr:
    """A rational function of symbols and other terms, cancelled and factored."""
    top, bottom, terms = _fraction(expr)
    (c, above), (d, below) = top.factor(), bottom.factor()
    factors = [sp.Add(*[_monomial(k, terms, n) for n, k in p.terms()]) for p, _ in above + below]
    return _monomial(c / d, factors, [n for _, n in above] + [-int(n) for _, n in below])


@functools.lru_cache(maxsize=1 << 16)
def derivative(expr: Expr, x: Expr) -> Expr:
    """`expr.diff(x)`, but with each distinct part differentiated once, and only if it holds x."""
    if not expr.has_free(x):
        return sp.S.Zero
    if expr.is_Add:
        return sp.Add(*[derivative(term, x) for term in expr.args])
    if expr.is_Mul:
        parts = [(i, d) for i, f in enumerate(expr.args) if (d := derivative(f, x)) != 0]
        return sp.Add(*[sp.Mul(*expr.args[:i], d, *expr.args[i + 1 :]) for i, d in parts])
    if expr.is_Pow and not expr.exp.has_free(x):
        return expr.exp * expr.base ** (expr.exp - 1) * derivative(expr.base, x)
    if isinstance(expr, sp.log | sp.exp | sp.loggamma | sp.polygamma):
        *order, argument = expr.args
        if not any(n.has_free(x) for n in order):
            return expr.fdiff(len(expr.args)) * derivative(argument, x)
    return expr.diff(x)


def is_zero(expr: Expr) -> bool:
    """Whether the expression reduces to exactly zero."""
    expr = normalise(sp.sympify(expr))
    return not expr.has(sp.nan, sp.zoo, sp.oo, -sp.oo) and _vanishes(expr)


def _vanishes(expr: Expr) -> bool:
    """Whether the numerator is zero, once (√b)² = b has brought it to the form A + B·√b."""
    top, _, terms = _fraction(expr)
    roots = [x for x in terms if x.is_Pow and x.exp.is_Rational and x.exp.q == 2]
    if top.is_zero() or not roots:
        return top.is_zero()
    base, parts = roots[0].base, [[sp.S.Zero], [sp.S.Zero]]
    halves = [x.exp.p if x in roots and x.base == base else 0 for x in terms]
    for powers, coefficient in top.terms():
        pairs = list(zip(map(int, powers), halves, strict=True))
        whole, odd = divmod(sum(n * half for n, half in pairs), 2)
        others = [0 if half else n for n, half in pairs]
        parts[odd].append(_monomial(coefficient, [base, *terms], [whole, *others]))
    return all(_vanishes(sp.Add(*part)) for part in parts)
