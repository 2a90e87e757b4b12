"""Evaluates SymPy expressions at mpmath's current precision, each distinct part once.

Arb's ball arithmetic tries first, since it is far quicker, and its results stand if their radii
prove every digit, or 60 of them. mpmath takes the rest: poles, complex numbers, rare functions, and
sums that cancel to 0. `sympy.lambdify` would take longer to print a derivation than this runs it.

A logarithm is that of the absolute value, since `normalise` drops the signs of its factors.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy as sp
from flint import arb, ctx
from mpmath import mp

from ..derivation.algebra import Expr
from ..prover.balls import polygamma

Step = tuple[Callable[..., Any], Sequence[Expr]]  # a function, and the operands that it takes
_GUARD_BITS, _ENOUGH_BITS = 64, 200


@functools.lru_cache(maxsize=256)
def _polygamma(order: int, x: Any, precision: int) -> Any:
    return mp.psi(order, x)


@functools.lru_cache(maxsize=256)
def _polygamma_around(order: int, middle: arb, radius: arb, precision: int) -> arb:
    return polygamma(order, arb(middle, radius))


def _polygamma_ball(order: arb, x: arb) -> arb:
    if not (x > 0 and x.is_finite()):
        return arb.nan()
    return _polygamma_around(int(order.unique_fmpz()), x.mid(), x.rad(), ctx.prec)


# By SymPy's names
_IN_MPMATH: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: mp.fsum(terms),
    "Mul": lambda *factors: functools.reduce(operator.mul, factors),
    "Pow": operator.pow,
    "exp": mp.exp,
    "log": lambda x: mp.log(abs(x)),
    "loggamma": mp.loggamma,
    "polygamma": lambda order, x: _polygamma(int(order), x, mp.prec),
}
_IN_BALLS: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Pi": arb.pi,
    "Pow": operator.pow,
    "exp": arb.exp,
    "log": lambda x: abs(x).log(),
    "loggamma": arb.lgamma,
    "polygamma": _polygamma_ball,
    "sign": arb.sgn,
}


def compile_exact(symbols: Sequence[Expr], expressions: Sequence[Expr]) -> Any:
    """The expressions as a function of the symbols, which gives a list of mpmath's numbers."""
    in_balls = _program(symbols, expressions, _step_in_balls)
    in_mpmath = functools.cache(lambda: _program(symbols, expressions, _step_in_mpmath))

    def evaluate(*point: Any) -> list[Any]:
        values = [mp.convert(x) for x, _ in zip(point, symbols, strict=True)]
        if all(isinstance(x, mp.mpf) for x in values):
            with ctx.workprec(mp.prec + _GUARD_BITS):
                balls = in_balls(list(map(arb, values)))
            needed = min(mp.prec, _ENOUGH_BITS)
            if all(x.is_finite() and x.rel_accuracy_bits() >= needed for x in balls):
                return [mp.make_mpf(x._mpf_) for x in balls]
        return in_mpmath()(values)

    return evaluate


def _program(
    symbols: Sequence[Expr], expressions: Sequence[Expr], step: Callable[[Expr], Step]
) -> Callable[[list[Any]], list[Any]]:
    places = {symbol: i for i, symbol in enumerate(symbols)}
    steps: list[tuple[Callable[..., Any], list[int]]] = []

    def place(expr: Expr) -> int:
        if expr not in places:
            if expr.is_Symbol:
                raise ValueError(f"the symbol {expr} has no value")
            if expr.is_Rational and not expr.is_Integer:
                function, operands = operator.truediv, expr.as_numer_denom()
            else:
                function, operands = step(expr)
            steps.append((function, list(map(place, operands))))
            places[expr] = len(symbols) + len(steps) - 1
        return places[expr]

    results = [place(sp.sympify(expr)) for expr in expressions]

    def run(values: list[Any]) -> list[Any]:
        for function, operands in steps:
            values.append(function(*[values[i] for i in operands]))
        return [values[i] for i in results]

    return run


def _step_in_balls(expr: Expr) -> Step:
    if expr.is_Integer:
        return functools.partial(arb, expr.p), ()
    function = _IN_BALLS.get(type(expr).__name__)
    return (function, expr.args) if function else (arb.nan, ())


def _step_in_mpmath(expr: Expr) -> Step:
    if expr.is_Integer:
        number = mp.convert(expr.p)  # exact at any precision
        return lambda: number, ()
    if function := _IN_MPMATH.get(type(expr).__name__):
        return function, expr.args
    # The rest is rare. A symbol's name, such as gamma, must not hide a function's.
    unnamed = {symbol: sp.Dummy(**symbol.assumptions0) for symbol in expr.free_symbols}
    modules = [_IN_MPMATH, "mpmath"]
    return sp.lambdify(list(unnamed.values()), expr.xreplace(unnamed), modules), list(unnamed)
