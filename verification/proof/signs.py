"""Which signs an expression can take, by rules that never leave one out."""

import functools

import sympy as sp

from ..derivation.algebra import Expr, Signs, simplest

POSITIVE, NEGATIVE, _ANY = frozenset({1}), frozenset({-1}), frozenset({-1, 0, 1})


@functools.lru_cache(maxsize=1 << 12)
def signs(expr: Expr) -> Signs:
    """A set that has the expression's sign wherever that is finite; None if it may not be real."""
    found = _by_parts(expr)
    if found is None or len(found) == 1 or not (expr.is_Add or expr.is_Mul):
        return found
    if (factored := simplest(expr)).is_Add:
        return found & _by_discriminant(factored)
    return found & (_by_parts(factored) or _ANY)


def _by_parts(expr: Expr) -> Signs:
    if expr.is_Add or expr.is_Mul:
        parts = [part for part in map(signs, expr.args) if part is not None]
        if len(parts) == len(expr.args):
            return functools.reduce(_sum if expr.is_Add else _product, parts)
    elif expr.is_Pow and (base := signs(expr.base)) is not None:
        if expr.exp.is_Integer:
            return frozenset(s ** abs(int(expr.exp)) for s in base if s or expr.exp > 0) or _ANY
        if -1 not in base and signs(expr.exp) is not None:
            return base | {1}
    elif isinstance(expr, sp.exp) and signs(expr.args[0]) is not None:
        return POSITIVE
    elif isinstance(expr, sp.log) and -1 not in (signs(expr.args[0]) or _ANY):
        return signs(expr.args[0] - 1)
    elif isinstance(expr, sp.loggamma) and signs(expr.args[0]) == POSITIVE:
        return _ANY
    elif (
        isinstance(expr, sp.polygamma)
        and expr.args[0].is_Integer
        and signs(expr.args[1]) == POSITIVE
    ):
        return frozenset({1 if expr.args[0] % 2 else -1}) if expr.args[0] > 0 else _ANY
    if not expr.is_real:
        return None
    facts = {-1: expr.is_negative, 0: expr.is_zero, 1: expr.is_positive}
    return frozenset(sign for sign, fact in facts.items() if fact is not False)


def _product(first: frozenset[int], second: frozenset[int]) -> frozenset[int]:
    return frozenset(s * t for s in first for t in second)


def _sum(first: frozenset[int], second: frozenset[int]) -> frozenset[int]:
    return (
        _ANY if -1 in _product(first, second) else frozenset(s or t for s in first for t in second)
    )


def _by_discriminant(expr: Expr) -> frozenset[int]:
    """The signs of ax² + bx + c = a·((x + b/2a)² + (4ac − b²)/4a²), for a ≠ 0."""
    for x in sorted(sp.ordered(expr.free_symbols), key=lambda x: bool(x.is_nonnegative)):
        if x.is_real and expr.is_polynomial(x) and (quadratic := sp.Poly(expr, x)).degree() == 2:
            a, b, c = quadratic.all_coeffs()
            if 0 in (leading := signs(a) or _ANY) or signs(b) is None:
                continue
            rest = signs(simplest(4 * a * c - b**2)) or _ANY
            return _product(leading, _sum(frozenset({0, 1}), rest))
    return _ANY
