"""Searches the domains of an expression's symbols for a point at which a statement is false."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import sympy as sp
from mpmath import mp

from ..derivation.algebra import Expr
from ..derivation.model import Values
from .evaluation import evaluator
from .oracle import digits_for

_SIMPLE = 1.0, 2.0, 0.0, -1.0, 0.5, 3.0, -2.0, -0.5, 10.0, -10.0
_PROPERTIES = "positive", "negative", "zero", "integer", "even", "odd", "prime"
_UNDEFINED = ArithmeticError, TypeError, ValueError, mp.NoConvergence
DECADES = 30


def _bounded(function: Callable[..., Any], low: float, high: float) -> Callable[..., Any]:
    """The function, refusing the arguments on which mpmath would take hours."""

    def call(*arguments: Any) -> Any:
        if not low < mp.re(arguments[-1]) < high or abs(mp.im(arguments[-1])) > high:
            raise OverflowError
        return function(*arguments)

    return call


_FUNCTIONS = {
    **{name: _bounded(getattr(mp, name), -1e5, 1e5) for name in ("exp", "sinh", "cosh", "gamma")},
    "polygamma": _bounded(mp.psi, -1e3, math.inf),
}


class Search:
    """For a real point that meets the given inequalities, and gives the expression a wrong value.

    Args:
        expr: The expression, with SymPy's principal branches.
        given: The inequalities.
        wrong: Whether a value, which may be complex, contradicts the statement.

    Attributes:
        tried: At how many points the expression has been found finite so far.
    """

    def __init__(self, expr: Expr, given: Sequence[Expr], wrong: Callable[[Any], bool]) -> None:
        self._expr, self._given, self._wrong, self.tried = expr, given, wrong, 0
        self._symbols = list(sp.ordered(sp.Tuple(expr, *given).free_symbols))
        self._value, self._holds = (
            evaluator(self._symbols, x, _FUNCTIONS) for x in ([expr], given)
        )

    def near_one(self, at: Values) -> Iterator[Values]:
        """A few points of ordinary size without any symmetry, with the values of ``at``."""
        rng = random.Random(0)
        for _ in range(200):
            yield {s: _draw(s, lambda: _signed(rng, 1)) for s in self._symbols} | {
                s: float(x) for s, x in at.items() if s in self._symbols
            }

    def everywhere(self, count: int) -> Iterator[Values]:
        """Simple numbers, and then any size, ties, and the neighbours of the constants."""
        simple = [[x for x in _SIMPLE if _allows(s, x)] for s in self._symbols]
        for values in itertools.islice(itertools.product(*simple), count // 4):
            yield dict(zip(self._symbols, values, strict=True))
        rng, whole = random.Random(1), sp.Tuple(self._expr, *self._given)
        constants = [
            float(x) for x in sp.ordered(whole.atoms(sp.Rational)) if 1e-99 < abs(x) < 1e99
        ]

        def number(drawn: Values) -> float:
            if rng.random() < 0.6:
                return _signed(rng, rng.choice([1, 3, 12, DECADES]))
            centre = rng.choice([1.0, *constants, *drawn.values()]) * rng.choice([1, 1, -1])
            centre = 1 / centre if centre and rng.random() < 0.2 else centre
            return centre * (1 + rng.choice([0, 1, -1]) * 10 ** rng.uniform(-12, 0))

        for _ in range(count if self._symbols else 0):
            point: Values = {}
            for s in rng.sample(self._symbols, len(self._symbols)):
                point[s] = _draw(s, lambda point=point: number(point))  # type: ignore[misc]
            yield {s: point[s] for s in self._symbols}

    def counterexample(self, points: Iterator[Values], most: int) -> tuple[Values, Any] | None:
        """The first of the points that refutes, made simple, and the value there."""
        for point in points:
            if (value := self._refutation(point)) is not None:
                return self._simplified(point, value)
            if self.tried >= most:
                break
        return None

    def _simplified(self, point: Values, value: Any) -> tuple[Values, Any]:
        for s in self._symbols * 2:
            rounded = [float(f"{point[s]:.{digits}g}") for digits in (1, 2, 4, 8)]
            simpler = itertools.takewhile(point[s].__ne__, (*_SIMPLE, *rounded))
            for x in simpler:
                if (found := self._refutation(point | {s: x})) is not None:
                    point, value = point | {s: x}, found
                    break
        return point, value

    def _refutation(self, point: Values) -> Any:
        """The value at a point, if it is certainly wrong; else None."""
        if not all(map(_allows, point, point.values())):
            return None
        numbers = list(point.values())
        digits, values = 20 + digits_for(numbers), []
        with suppress(*_UNDEFINED):
            for precision in digits, 2 * digits:
                with mp.workdps(precision):
                    if not all(self._holds(*numbers)):
                        return None
                    values.append(mp.convert(*self._value(*numbers)))
            if not mp.isfinite(values[1]):
                return None
            self.tried += 1
            # What is left of a cancellation changes with the precision, and a true value does not.
            settled = values[1] != 0 and abs(values[0] / values[1] - 1) < 1e-15
            return self._confirmed(point, values[1] if settled else mp.zero, digits)
        return None

    def _confirmed(self, point: Values, value: Any, digits: int) -> Any:
        """A term can be lost at both precisions, so SymPy, which tracks that, has to agree."""
        if not self._wrong(value):
            return None
        exact = {s: sp.Rational(x) for s, x in point.items()}
        floats = {s: sp.Float(x, 4 * digits) for s, x in exact.items()}
        # At a large rational, SymPy would multiply a gamma function out, factor by factor.
        gammas = self._expr.atoms(sp.gamma, sp.loggamma, sp.polygamma, sp.factorial)
        large = any(abs(complex(f.args[-1].xreplace(floats))) > 3000 for f in gammas)
        if value == 0:
            small = not large and all(max(abs(x.p), x.q) <= 1024 for x in exact.values())
            return value if small and self._expr.xreplace(exact) == 0 else None
        again = self._expr.evalf(20, subs=floats if large else exact, maxn=4 * digits, strict=True)
        again = mp.mpc(*map(mp.mpf, again.as_real_imag()))
        return value if abs(again / value - 1) < 1e-10 else None


def _signed(rng: random.Random, decades: float) -> float:
    return float(rng.choice([1, -1]) * 10 ** rng.uniform(-decades, decades))


def _draw(symbol: Expr, number: Callable[[], float]) -> float:
    """A number that the symbol's assumptions allow, if a few tries give one."""
    for _ in range(20):
        x = float(round(number())) if symbol.is_integer else number()
        if _allows(symbol, x):
            break
    return x


def _allows(symbol: Expr, x: float) -> bool:
    number = sp.Rational(x)
    known = ((name, getattr(symbol, f"is_{name}")) for name in _PROPERTIES)
    return all(fact is None or getattr(number, f"is_{name}") == fact for name, fact in known)
