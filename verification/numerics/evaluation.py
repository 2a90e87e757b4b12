"""Evaluates SymPy expressions in mpmath, each distinct part once.

`sympy.lambdify` does the same, but takes longer to print a derivation than a search then runs it.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy as sp
from mpmath import mp

from ..derivation.algebra import Expr

Functions = Mapping[str, Callable[..., Any]]


def evaluator(
    symbols: Sequence[Expr], expressions: Sequence[Expr], functions: Functions
) -> Callable[..., list[Any]]:
    """The expressions as a function of the symbols, at mpmath's current precision.

    ``functions`` take the place of mpmath's own, by SymPy's names for them.
    """
    places = {symbol: i for i, symbol in enumerate(symbols)}
    steps: list[tuple[Callable[..., Any], list[int]]] = []

    def place(expr: Expr) -> int:
        if expr not in places:
            function, operands = _step(expr, functions)
            steps.append((function, list(map(place, operands))))
            places[expr] = len(symbols) + len(steps) - 1
        return places[expr]

    results = [place(sp.sympify(expr)) for expr in expressions]

    def evaluate(*point: Any) -> list[Any]:
        values = [mp.convert(x) for x, _ in zip(point, symbols, strict=True)]
        for function, operands in steps:
            values.append(function(*[values[i] for i in operands]))
        return [values[i] for i in results]

    return evaluate


def _step(expr: Expr, functions: Functions) -> tuple[Callable[..., Any], Sequence[Expr]]:
    """A function that gives the expression, and the operands that it takes."""
    if expr.is_Symbol:
        raise ValueError(f"the symbol {expr} has no value")
    if expr.is_Integer:
        number = mp.convert(expr.p)  # exact at any precision
        return lambda: number, ()
    if expr.is_Rational:
        return operator.truediv, expr.as_numer_denom()
    if expr.is_Add:
        return lambda *terms: mp.fsum(terms), expr.args
    if expr.is_Mul:
        return lambda *factors: functools.reduce(operator.mul, factors), expr.args
    if expr.is_Pow:
        return operator.pow, expr.args
    if (name := type(expr).__name__) in functions:
        return functions[name], expr.args
    if name in ("exp", "log", "loggamma"):
        return getattr(mp, name), expr.args
    # The rest is rare. A symbol's name, such as gamma, must not hide a function's.
    unnamed = {symbol: sp.Dummy(**symbol.assumptions0) for symbol in expr.free_symbols}
    modules = [dict(functions), "mpmath"]
    return sp.lambdify(list(unnamed.values()), expr.xreplace(unnamed), modules), list(unnamed)
