"""Searches a statement's domain for a point at which ball arithmetic shows that it is false."""

import functools
import itertools
import math
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

import sympy as sp
from flint import acb, arb, ctx, fmpq
from scipy import optimize

from .balls import ball, side
from .calculus import substitute
from .forms import Beyond, Expr, Form, form
from .reading import Branch, FormReader, Unbounded, allowed
from .statements import Statement, Subcase

Point = dict[Expr, Expr]  # a rational number for each symbol
DECADES = 30
_SIMPLE = [sp.Rational(x) for x in (1, 2, 0, -1, 0.5, 3, -2, -0.5, 10, -10)]
# Of p/q in lowest terms. SymPy would deduce all that it knows of each new number.
_PROPERTIES: dict[str, Callable[[int, int], bool]] = {
    "positive": lambda p, q: p > 0,
    "negative": lambda p, q: p < 0,
    "zero": lambda p, q: p == 0,
    "integer": lambda p, q: q == 1,
    "even": lambda p, q: q == 1 and p % 2 == 0,
    "odd": lambda p, q: q == 1 and p % 2 == 1,
    "prime": lambda p, q: q == 1 and sp.isprime(p),
}
_UNDEFINED = ZeroDivisionError, Beyond, Branch
_CONSTANTS = {sp.pi: arb.pi, sp.E: arb.const_e, sp.EulerGamma: arb.const_euler, sp.I: lambda: 1j}
_ALIKE = "exp", "log", "gamma", "erf", "erfc", "zeta"  # in SymPy and in Arb
_TRIGONOMETRIC = "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(sp, name): getattr(acb, name) for name in (*_ALIKE, *_TRIGONOMETRIC)},
    sp.Add: lambda *terms: sum(terms),
    sp.Mul: lambda *factors: math.prod(factors),
    sp.Pow: acb.__pow__,
    sp.Abs: abs,
    sp.loggamma: acb.lgamma,
    sp.factorial: lambda x: (x + 1).gamma(),
    sp.polygamma: lambda n, x: x.polygamma(n) if x.real > -1000 and n.real >= 0 else math.nan,
    sp.Max: lambda *xs: functools.reduce(arb.max, map(_real, xs)),
    sp.Min: lambda *xs: functools.reduce(arb.min, map(_real, xs)),
}


class Counterexample(NamedTuple):
    """A point, and what goes wrong there, such as "the difference is -0.25"."""

    point: Point
    outcome: str


def _real(x: acb) -> arb:
    return x.real if x.imag.is_zero() else arb.nan()


def _exactly(point: Point) -> FormReader:
    return FormReader({s: form(fmpq(x.p, x.q)) for s, x in point.items()})


def _ball(e: Expr, known: dict[Expr, Any], point: Point) -> acb:
    """The expression itself, with SymPy's principal branches, and not the prover's form of it."""
    if e not in known:
        if e.is_Symbol or e.is_Rational:
            exact: Expr = point.get(e, e)
            value: Any = fmpq(exact.p, exact.q)
        elif e in _CONSTANTS:
            value = _CONSTANTS[e]()
        elif type(e) in _FUNCTIONS:
            value = _FUNCTIONS[type(e)](*(_ball(x, known, point) for x in e.args))
        elif isinstance(e, sp.Piecewise):
            chosen = next((x for x, test in e.args if _exactly(point).holds(test)), sp.nan)
            value = _ball(chosen, known, point)
        elif isinstance(e, sp.Limit | Unbounded | sp.sign):
            reader = _exactly(point)
            value = reader.limit(e) if isinstance(e, sp.Limit) else reader.read(e)
            value = ball(value, {}) if isinstance(value, Form) else value
            value = value if all(ball(u, {}) > 0 for u in reader.conditions) else math.nan
        else:
            value = math.nan
        known[e] = acb(value)
    return known[e]


def _value(e: Expr, point: Point, exact: bool) -> acb:
    """With enough bits to tell its sign. If ``exact``, a value that is shown to be 0 is 0."""
    size = max((abs(x.p).bit_length() + x.q.bit_length() for x in point.values()), default=0)
    for bits in 64 + size, 256 + 4 * size:
        with ctx.workprec(bits):
            if (value := _ball(e, {}, point)).is_finite() and value.rel_accuracy_bits() > 30:
                return value
    with suppress(*_UNDEFINED):
        if exact and value.contains(0) and value.is_finite():
            reader = _exactly(point)
            if not reader.read(e) and all(ball(u, {}) > 0 for u in reader.conditions):
                return acb(0)
    return value


class Hunt:
    """The search for a counterexample to one statement, until a `time.process_time`.

    Attributes:
        tried: At how many points of the domain the expression has been found finite.
    """

    def __init__(self, claim: Statement, cases: Sequence[Subcase], deadline: float) -> None:
        self._claim, self._cases, self._deadline = claim, cases, deadline
        self._symbols, self._rng = claim.symbols, random.Random(0)
        self._seen: list[tuple[float, Point]] = []
        self._first: Counterexample | None = None

    @property
    def tried(self) -> int:
        return len(self._seen)

    def at_one_point(self, at: Point) -> Counterexample | None:
        """Of ordinary size, or with the values of ``at``. It shows that the domain is not empty."""
        points = (p | at for _ in range(50) for p in self._around(lambda _: self._size(1)))
        return self._search(itertools.takewhile(lambda _: not self.tried, points))

    def everywhere(self, count: int) -> Counterexample | None:
        """Simple numbers, and then any size, ties, and the neighbours of the constants."""
        whole, rng = sp.Tuple(self._claim.expr, *self._claim.given), self._rng
        constants = [x for x in sp.ordered(whole.atoms(sp.Rational)) if x]

        def number(drawn: Iterable[Expr]) -> Expr:
            if rng.random() < 0.6:
                return self._size(rng.choice([1, 3, 12, DECADES]))
            centre = rng.choice([sp.S.One, *constants, *drawn]) * rng.choice([1, 1, -1])
            centre = 1 / centre if centre and rng.random() < 0.2 else centre
            return centre * (1 + rng.choice([0, 1, -1]) * _decimal(10 ** rng.uniform(-12, 0), 2))

        fitting = [[x for x in _SIMPLE if self._admits({s: x})] for s in self._symbols]
        grids = (itertools.product(*(xs[:n] for xs in fitting)) for n in (2, 4, len(_SIMPLE)))
        simple = dict.fromkeys(xs for grid in grids for xs in itertools.islice(grid, count // 8))
        grid = (dict(zip(self._symbols, xs, strict=True)) for xs in simple)
        drawn = (p for _ in range(count * bool(self._symbols)) for p in self._around(number))
        return self._search(itertools.chain(grid, drawn))

    def downhill(self) -> Counterexample | None:
        """From the points at which it came closest to failing, for a thin region."""
        ordinary = [x for x in self._seen if all(1e-3 < abs(v) < 1e3 for v in x[1].values())]
        for group in ordinary, self._seen[:]:
            for _, start in sorted(group, key=lambda x: x[0])[:3]:

                def margin(step: Any, start: Point = start) -> float:
                    moved = zip(start.items(), step.clip(-200, 200), strict=True)
                    point = {s: _rounded(s, _decimal(x * math.exp(d))) for (s, x), d in moved}
                    count = self.tried
                    if self._first or self._search([point]):
                        raise StopIteration
                    return self._seen[-1][0] if self.tried > count else 1e300

                steps = [[0.3 * (i == j) for i in range(len(start))] for j in range(-1, len(start))]
                options = {"maxfev": 200, "initial_simplex": steps, "xatol": 1e-14, "fatol": 0}
                with suppress(StopIteration):
                    optimize.minimize(margin, steps[0], method="Nelder-Mead", options=options)
        return self._first

    def _size(self, decades: float) -> Expr:
        return _decimal(self._rng.choice([1, -1]) * 10 ** self._rng.uniform(-decades, decades), 4)

    def _around(self, number: Callable[[Iterable[Expr]], Expr]) -> Iterator[Point]:
        """A point from the symbols' own ranges; and one from a case, for a narrow domain."""
        point: Point = {}
        for s in self._rng.sample(self._symbols, len(self._symbols)):
            x = _rounded(s, number(point.values()))
            point[s] = x if _fits(s, x) else -x
        for x in self._claim.given:  # scaled to meet an equation, such as that a sum is 1
            if x.rel_op == "==" and _rational(margin := x.lhs - x.rhs):
                free = [s for s in self._symbols if margin.has(s) and not s.is_integer]
                free = self._rng.sample(free, self._rng.choice([min(1, len(free)), len(free)]))
                low, high = (
                    margin.xreplace(point | at) for at in (dict.fromkeys(free, sp.S.Zero), {})
                )
                point |= {s: point[s] * low / (low - high) for s in free if low != high}
        yield {s: point[s] for s in self._symbols}
        if self._claim.given and self._cases:
            values, drawn = self._rng.choice(self._cases).values, {}
            for v in sorted({v for f in values.values() for v in f.variables}, key=lambda v: v.key):
                x = number(())
                drawn[v] = fmpq(abs(x.p) if v.kind == "positive" else x.p, x.q)
            with suppress(*_UNDEFINED, ValueError, TypeError):
                yield {s: _rounded(s, _number(substitute(f, drawn))) for s, f in values.items()}

    def _search(self, points: Iterable[Point]) -> Counterexample | None:
        for point in points:
            if time.process_time() > self._deadline and self.tried:
                break
            if found := self._refutation(point):
                self._first = self._simplified(found)
                break
        return self._first

    def _simplified(self, found: Counterexample) -> Counterexample:
        for s in self._symbols * 2:
            rounded = [_decimal(found.point[s], digits) for digits in (1, 2, 4, 8)]
            simpler = itertools.takewhile(found.point[s].__ne__, (*_SIMPLE, *rounded))
            others = (self._refutation(found.point | {s: x}) for x in simpler)
            found = next(filter(None, others), found)
        return found

    def _admits(self, point: Point) -> bool:
        """Whether it is shown to meet all assumptions and conditions on its symbols."""
        if not all(map(_fits, point, point.values())):
            return False
        for x in (x for x in self._claim.given if x.free_symbols <= point.keys()):
            try:
                margin = _real(_value(x.lhs - x.rhs, point, exact=True))
            except _UNDEFINED:
                return False
            if not (side(margin) or margin.is_zero()) or side(margin) not in allowed(x):
                return False
        return True

    def _refutation(self, point: Point) -> Counterexample | None:
        expr, relation, *_ = self._claim
        if not self._admits(point):
            return None
        with suppress(*_UNDEFINED):
            value = _value(expr, point, exact=relation == ">")
            if value.real.is_nan() or not (value.is_finite() or expr.has(sp.Limit)):
                return None
            self._seen.append((_closeness(value.real), point))
            if side(value.imag):
                return Counterexample(point, "the difference is not real")
            sign = side(value.real)
            if sign < 0 or (relation == "==" and sign) or (relation == ">" and value.is_zero()):
                shown = f"the difference is {_shown(value.real)}"
                return Counterexample(point, "the limit differs" if expr.has(Unbounded) else shown)
        return None


def _rational(e: Expr) -> bool:
    """Whether it is a polynomial with rational coefficients."""
    return bool(e.free_symbols and e.is_polynomial() and e.as_poly(*e.free_symbols, domain="QQ"))


def _closeness(x: arb) -> float:
    return float(abs(x).log().mid()) if side(x) else 1e300


def _shown(x: arb) -> str:
    if not x.is_finite():
        return "∞" if x > 0 else "−∞"
    return f"{float(x):.6g}" if x.is_zero() or 1e-300 < abs(x) < 1e300 else x.str(6, radius=False)


def _decimal(x: Any, digits: int = 17) -> Expr:
    return sp.Rational(f"{min(max(float(x), -1e300), 1e300):.{digits}g}")


def _number(f: Form) -> Expr:
    x = f.number
    return _decimal(ball(f, {})) if x is None else sp.Rational(int(x.p), int(x.q))


def _rounded(symbol: Expr, x: Expr) -> Expr:
    return sp.Integer(round(Fraction(x.p, x.q))) if symbol.is_integer else x


def _fits(symbol: Expr, x: Expr) -> bool:
    known = ((has, getattr(symbol, f"is_{name}")) for name, has in _PROPERTIES.items())
    return all(fact is None or has(x.p, x.q) == fact for has, fact in known)
