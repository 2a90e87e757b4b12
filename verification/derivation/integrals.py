"""Integrals of densities, on the scale of logarithms.

SymPy does each of three integrals once, with free exponents. An integrand is then matched against
one of them, and refused if anything is left over.
"""

import functools

import sympy as sp

from .algebra import Expr, is_zero, normalise, simplest

_x, _p, _q = sp.symbols("x p q", positive=True)


def coefficients(expr: Expr, terms: list[Expr], variables: list[Expr]) -> list[Expr]:
    """c₀, c₁, ... such that the expression is c₀ + Σcᵢ·termᵢ, each free of the variables."""
    found = dict.fromkeys([sp.S.One, *map(normalise, terms)], sp.S.Zero)
    for term, coefficient in split(expr, variables).items():
        if term not in found:
            raise ValueError(f"the term {term} is none of {terms}")
        found[term] = coefficient
    return list(found.values())


def split(expr: Expr, variables: list[Expr]) -> dict[Expr, Expr]:
    """The expression as Σ coefficient·term, where only the terms hold the variables."""
    if not expr.has(*variables):
        return {sp.S.One: expr}
    if isinstance(expr, sp.log) and (normal := normalise(expr)) != expr:
        return split(normal, variables)
    if not (expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer and expr.exp > 1)):
        return {expr: sp.S.One}
    first, *others = [expr.base] * int(expr.exp) if expr.is_Pow else expr.args
    result = split(first, variables)
    for other in (split(arg, variables) for arg in others):
        pairs = [*result.items(), *other.items()]
        if not expr.is_Add:
            pairs = [(s * t, a * b) for s, a in result.items() for t, b in other.items()]
        result = {}
        for term, coefficient in pairs:
            result[term] = result.get(term, 0) + coefficient
    return result


@functools.cache
def _log_of(integrand: Expr, low: Expr) -> Expr:
    x = _x if low == 0 else sp.Symbol("x", real=True)
    integral = sp.integrate(integrand.subs(_x, x), (x, low, sp.oo), meijerg=True, conds="none")
    return normalise(sp.log(sp.simplify(integral)))


def _at(result: Expr, **values: Expr) -> Expr:
    return result.xreplace({s: values[s.name] for s in result.free_symbols})


def over_real_line(log_integrand: Expr, x: Expr) -> Expr:
    """ln ∫ exp(c + bx − px²) dx, after centring x on the peak."""
    c, b, p = coefficients(log_integrand, [x, x**2], [x])
    peak = simplest(-b / (2 * p))
    assert is_zero(log_integrand.diff(x).subs(x, peak))
    return c + b * peak + p * peak**2 + _at(_log_of(sp.exp(-_p * _x**2), -sp.oo), p=-p)


def over_half_line(log_integrand: Expr, x: Expr) -> Expr:
    """ln ∫₀^∞ exp(c + (p − 1) ln x − qx) dx."""
    c, power, rate = coefficients(log_integrand, [sp.log(x), x], [x])
    return c + _at(_log_of(_x ** (_p - 1) * sp.exp(-_q * _x), 0), p=power + 1, q=-rate)


def over_unit_interval(log_integrand: Expr, x: Expr) -> Expr:
    """ln ∫₀¹ exp(c + (p − 1) ln x + (q − 1) ln(1 − x)) dx, through x = u/(1 + u)."""
    c, p, q = coefficients(log_integrand, [sp.log(x), sp.log(1 - x)], [x])
    return c + _at(_log_of(_x ** (_p - 1) * (1 + _x) ** (-_p - _q), 0), p=p + 1, q=q + 1)


def gaussian_average(polynomial: Expr, log_density: Expr, x: Expr) -> Expr:
    """The mean of a polynomial in x under a log-density that is quadratic in x."""
    terms = split(polynomial, [x])
    return sp.Add(*[c * _moment(log_density, x, sp.degree(t, x)) for t, c in terms.items()])


@functools.cache
def _moment(log_density: Expr, x: Expr, order: int) -> Expr:
    h = sp.Dummy(real=True)
    log_mgf = over_real_line(log_density + h * x, x)
    cumulants = [simplest(log_mgf.diff(h, n).subs(h, 0)) for n in range(1, min(order, 2) + 1)]
    return sp.exp(sum(k * h**n / n for n, k in enumerate(cumulants, 1))).diff(h, order).subs(h, 0)
