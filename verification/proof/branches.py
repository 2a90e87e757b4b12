"""Expressions that branch, and the cases into which they divide a domain.

A case is left out only where its conditions are shown to contradict each other or the domain, so
what holds in every case holds on the whole domain, in every combination of the branches.
"""

import functools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import sympy as sp
from mpmath import mp

from ..derivation.algebra import Expr, is_zero, normalise, simplest
from ..derivation.model import Values
from ..numerics.evaluation import compile_exact
from ..numerics.oracle import digits_for
from ..prover.statements import evident_signs

Signs = frozenset[int]
Facts = tuple[tuple[Expr, Signs], ...]  # expressions, each with the signs that it may have
ANY, POSITIVE, ZERO = frozenset({-1, 0, 1}), frozenset({1}), frozenset({0})
_RELATIONS = {(1,): sp.Gt, (0, 1): sp.Ge, (0,): sp.Eq, (-1, 0): sp.Le, (-1,): sp.Lt, (-1, 1): sp.Ne}
_MOST_ROWS = 400  # of one step of an elimination
_MOST_MERGED = 16  # cases of one choice


class Choice(sp.Function):  # type: ignore[misc]
    """Choice(a, b, x, y) is x where a > b, and y elsewhere. A condition is one that is 1 or 0."""

    @classmethod
    def eval(cls, a: Expr, b: Expr, x: Expr, y: Expr) -> Expr:
        if a == b or x == y:
            return y
        return (
            (x if a > b else y)
            if a.is_number and b.is_number and a.is_comparable and b.is_comparable
            else None
        )

    def _eval_derivative(self, symbol: Expr) -> Expr:
        return Choice(*self.args[:2], *(x.diff(symbol) for x in self.args[2:]))


class Removable(sp.Function):  # type: ignore[misc]
    """Removable(gap, x, y) is y, whose limit is x where the gap is 0. The code has no branch."""

    @classmethod
    def eval(cls, gap: Expr, x: Expr, y: Expr) -> Expr:
        return x if gap == 0 else None


def choose(condition: Expr, x: Expr, y: Expr) -> Expr:
    if isinstance(condition, Removable):
        return Removable(condition.args[0], x, y)
    return Choice(condition, 0, x, y)


def unequal(a: Expr, b: Expr, x: Expr = 1, y: Expr = 0) -> Expr:
    return Choice(a, b, x, Choice(b, a, x, y))


def absolute(x: Expr) -> Expr:
    return Choice(x, 0, x, -x)


def sign(x: Expr) -> Expr:
    return Choice(x, 0, 1, Choice(0, x, -1, 0))


def explicit(expr: Expr) -> Expr:
    """The expression with SymPy's own |x| and sign x as choices."""
    expr = sp.sympify(expr)
    kinked = _has(expr, sp.Abs) or _has(expr, sp.sign)
    return expr.replace(sp.Abs, absolute).replace(sp.sign, sign) if kinked else expr


def exactly(expr: Expr) -> Expr:
    """The expression with a branch for each limit, so that it has no removable pole."""
    if not _has(expr, Removable):
        return expr
    return expr.replace(Removable, lambda gap, x, y: unequal(gap, 0, y, x))


def value_at(expr: Expr, point: Values) -> Any:
    """The value in mpmath, or NaN at a pole."""
    if _has(expr, sp.zoo.func) or _has(expr, sp.nan.func):
        return mp.nan
    with mp.workdps(20 + digits_for(list(point.values()))):
        try:
            return compile_exact(list(point), [expr])(*point.values())[0]
        except (ArithmeticError, ValueError):
            return mp.nan


@dataclass(frozen=True)
class Region:
    """A part of a domain.

    Attributes:
        domain: Expressions with the signs that they have on the whole domain.
        taken: Those with the signs that they have in this part of it.
    """

    domain: Facts = ()
    taken: Facts = ()

    @classmethod
    def where(cls, *relations: Expr) -> "Region":
        signs = {relation: frozenset(s) for s, relation in _RELATIONS.items()}
        return cls(tuple((x.lhs - x.rhs, signs[type(x)]) for x in relations if x is not sp.true))

    @property
    def facts(self) -> Facts:
        return self.domain + self.taken

    @functools.cached_property
    def ties(self) -> dict[Expr, Expr]:
        """Its equations, each solved for a symbol in which it is linear."""
        ties: dict[Expr, Expr] = {}
        for margin in (margin for margin, signs in self.facts if signs == ZERO):
            for x, root in roots(_standard(margin.xreplace(ties))[1])[-1:]:
                ties = {s: value.xreplace({x: root}) for s, value in ties.items()} | {x: root}
        return ties

    def plain(self, expr: Expr) -> Expr:
        """An expression without choices, with this case's equations applied."""
        return _without_limits(expr.xreplace(self.ties))

    def signs(self, margin: Expr) -> Signs:
        """A set with every sign that the margin has here."""
        return _signs(self, margin)

    def given(self, margin: Expr, signs: Signs) -> "Region":
        return replace(self, taken=(*self.taken, (margin, signs)))

    def contains(self, point: Values) -> bool:
        """Whether the point lies here, once the equations have set their symbols."""
        if any(
            x < 0 if s.is_nonnegative and not s.is_positive else s.is_positive and x <= 0
            for s, x in point.items()
        ):
            return False
        relevant = (fact for fact in self.domain if fact[0].free_symbols & point.keys())
        margins = ((self.plain(margin), signs) for margin, signs in (*relevant, *self.taken))
        values = ((0 if s == ZERO and vanishes(m) else value_at(m, point), s) for m, s in margins)
        return all(
            mp.isfinite(x) and not x.imag and mp.sign(x.real) in signs for x, signs in values
        )

    def describe(self, symbols: Sequence[Expr]) -> str:
        """The domain in words."""
        kinds: dict[str, list[str]] = {}
        for s in symbols:
            kind = "positive" if s.is_positive else "non-negative" if s.is_nonnegative else "real"
            kinds.setdefault(kind + " whole" * bool(s.is_integer), []).append(s.name)
        listed = " and ".join(f"{kind} {', '.join(names)}" for kind, names in kinds.items())
        return f"all {listed}" + f" with {conditions(self.domain)}" * bool(self.domain)

    def __str__(self) -> str:
        return conditions(self.taken)


def relation(margin: Expr, signs: Signs) -> Expr:
    return _RELATIONS[tuple(sorted(signs))](margin, 0, evaluate=False)


def conditions(facts: Facts) -> str:
    """Facts as a reader would write them, such as "a > 100 and b = 0"."""

    def written(margin: Expr, signs: Signs) -> str:
        constant, rest = _without_limits(margin).as_coeff_Add()
        factor, rest = rest.as_coeff_Mul()
        signs = _times(signs, int(sp.sign(factor)))
        relation = _RELATIONS[tuple(sorted(signs))].rel_op.replace("==", "=")
        text = str(rest)
        return f"{text[:120]}{'…' * bool(text[120:])} {relation} {float(-constant / factor):.12g}"

    return " and ".join(written(*fact) for fact in facts)


@functools.lru_cache(maxsize=1 << 12)
def roots(margin: Expr) -> list[tuple[Expr, Expr]]:
    """Each symbol of which the numerator is a linear function, and where that is 0."""
    top = sp.numer(sp.together(margin))
    slopes = ((x, top.diff(x)) for x in sp.ordered(top.free_symbols) if top.is_polynomial(x))
    return [
        (x, -top.subs(x, 0) / slope) for x, slope in slopes if slope.is_nonzero and not slope.has(x)
    ]


@functools.lru_cache(maxsize=1 << 16)
def _has(expr: Expr, kind: Any) -> bool:
    return isinstance(expr, kind) or any(_has(arg, kind) for arg in expr.args)


@functools.lru_cache(maxsize=1 << 14)
def _without_limits(expr: Expr) -> Expr:
    if not _has(expr, Removable):
        return expr
    if isinstance(expr, Removable):
        return _without_limits(expr.args[1 if is_zero(_without_limits(expr.args[0])) else 2])
    return expr.func(*map(_without_limits, expr.args))


def _times(signs: Signs, factor: int) -> Signs:
    return frozenset(factor * s for s in signs)


def is_rational(expr: Expr) -> bool:
    return not _has(expr, sp.Function)


@functools.lru_cache(maxsize=1 << 14)
def _standard(margin: Expr) -> tuple[int, Expr]:
    """±1 and an expression whose product has the margin's sign, alike for alike conditions."""
    if margin.as_coeff_Add()[0].is_infinite:
        return 1, sp.sign(margin.as_coeff_Add()[0])
    if is_rational(margin):
        factor, margin = simplest(margin).as_coeff_Mul()
        margin = sp.Mul(
            *[x for x in sp.Mul.make_args(margin) if not x.is_positive], sp.sign(factor)
        )
    return (-1, -margin) if margin.could_extract_minus_sign() else (1, margin)


@functools.lru_cache(maxsize=1 << 14)
def _signs(case: Region, margin: Expr) -> Signs:
    found, (factor, standard) = ANY, _standard(margin)
    for known, signs in case.facts:
        if _standard(known)[1] == standard:
            found &= _times(signs, _standard(known)[0])
    # Other margins are slow, and wait for `is_empty`. The domain may hide what shows without it,
    # since the prover solves it for a symbol.
    for form in dict.fromkeys([standard, case.plain(standard)]) if is_rational(standard) else ():
        for facts in dict.fromkeys([(), case.domain]):
            found &= _proved(form, facts) if len(found) > 1 else ANY
    found = _times(found, factor)
    if len(found) == 1 or not case.facts or _has(margin, sp.loggamma):
        return found
    return frozenset(s for s in found if not _contradict((*case.facts, (margin, frozenset({s})))))


@functools.lru_cache(maxsize=1 << 12)
def _forms(margin: Expr) -> list[dict[Expr, Fraction]]:
    """The coefficient of each term, as the margin stands and in its expanded standard form."""
    factor, standard = _standard(margin)
    forms = dict.fromkeys(
        [margin, sp.expand(factor * standard)] if is_rational(margin) else [margin]
    )
    return [
        {term: Fraction(c.p, c.q) for term, c in form.as_coefficients_dict().items() if c}
        for form in forms
        if not form.as_coeff_Add()[0].is_infinite
    ]


def _contradict(facts: Facts) -> bool:
    """Whether a sum of multiples of the facts says 0 > 0, by Fourier–Motzkin elimination.

    Each term, such as ab², counts as a variable of its own, of which only the sign is known.
    """
    rows = [  # each is positive, or not negative
        ({term: factor * c for term, c in form.items()}, 0 not in signs)
        for margin, signs in facts
        for form in _forms(margin)
        for factor in (1, -1)
        if -factor not in signs and not _has(margin, sp.loggamma)
    ]
    terms = list(dict.fromkeys(term for row, _ in rows for term in row))
    known = ((x, _proved(x, ())) for x in terms if not _has(x, Removable))
    rows += [({x: Fraction(1)}, 0 not in signs) for x, signs in known if -1 not in signs]
    for term in terms:
        above, below = ([(r, s) for r, s in rows if k * r.get(term, 0) > 0] for k in (1, -1))
        if len(above) * len(below) > _MOST_ROWS:
            return False
        rows = [(row, strict) for row, strict in rows if not row.get(term)] + [
            ({x: b.get(x, 0) * a[term] - a.get(x, 0) * b[term] for x in a | b}, s or t)
            for a, s in above
            for b, t in below
        ]
    return any(strict for _, strict in rows)


@functools.lru_cache(maxsize=1 << 14)
def _proved(margin: Expr, facts: Facts) -> Signs:
    given = [
        relation(known, signs)
        for known, signs in facts
        if is_rational(known) and signs not in (ZERO, ANY - ZERO)
    ]
    return evident_signs(margin, given) or ANY


def is_empty(case: Region) -> bool:
    """Whether one of the case's conditions is shown to contradict the others."""
    for i, (margin, signs) in enumerate(case.taken):
        others = case.domain + case.taken[:i] + case.taken[i + 1 :]
        margin = case.plain(margin) if signs != ZERO else _without_limits(margin)
        if not signs & _by_tangent(margin, others) or not signs & _proved(margin, others):
            return True
    return False


def is_below(case: Region, nonnegative: Sequence[Expr]) -> bool:
    """Whether the case asks that one of these expressions, or twice one, be negative."""
    gaps = (
        case.plain(min(signs) * margin + factor * known)
        for margin, signs in case.taken
        if len(signs - ZERO) == len(signs) == 1
        for known in nonnegative
        for factor in (1, 2)
    )
    return any(may_vanish(gap) and vanishes(gap) for gap in gaps)


def _by_tangent(margin: Expr, facts: Facts) -> Signs:
    """The signs that ln u ≤ u − 1 leaves to a rational function less ln u, or to its negative."""
    for factor in 1, -1:
        terms = sp.Add.make_args(sp.expand_mul(normalise(factor * margin)))
        logs = [x.as_coeff_Mul() for x in terms if not is_rational(x)]
        if all(isinstance(x, sp.log) and _proved(x.args[0], facts) == POSITIVE for _, x in logs):
            u = sp.Mul(*[x.args[0] ** -power for power, x in logs])
            if -1 not in _proved(sp.Add(*filter(is_rational, terms)) - (u - 1), facts):
                return _times(ZERO | POSITIVE, factor)
    return ANY


@functools.lru_cache(maxsize=1 << 16)
def _resolved(expr: Expr, case: Region) -> tuple[Expr, Expr | None]:
    """The expression with the choices that the case settles, and the margin of one left open."""
    if not _has(expr, Choice):
        return expr, None
    if not isinstance(expr, Choice):
        args, margins = zip(*[_resolved(arg, case) for arg in expr.args], strict=True)
        return expr.func(*args), next((m for m in margins if m is not None), None)
    (a, first), (b, second) = (_resolved(arg, case) for arg in expr.args[:2])
    if first is not None or second is not None:
        return expr, second if first is None else first
    if sp.nan in (a, b):
        return sp.nan, None
    margin = a - b if a != b else sp.S.Zero
    if (signs := case.signs(margin)) > POSITIVE:
        return expr, margin
    return _resolved(expr.args[2 if signs == POSITIVE else 3], case)


def cases(expr: Expr, case: Region) -> Iterator[tuple[Region, Expr]]:
    """Cases that make up the given one, each with the expression as it is there."""
    expr, margin = _resolved(sp.sympify(expr), case)
    if margin is None:
        yield case, expr
        return
    for signs in case.signs(margin) - POSITIVE, POSITIVE:
        yield from cases(expr, case.given(margin, signs))


@functools.lru_cache(maxsize=1 << 14)
def merged(expr: Expr, case: Region) -> Expr:
    """One formula for a choice between forms of the same function, and else the choice.

    Most branches of careful code are of that kind, and their combinations would be too many.
    """
    for i, inner in enumerate(expr.args[:2] if isinstance(expr, Choice) else ()):
        if isinstance(inner, Choice) and expr.args[1 - i].is_number:  # as in min(a, b, c) > 0
            sides = (Choice(*expr.args[:i], x, *expr.args[i + 1 :]) for x in inner.args[2:])
            expr = Choice(*inner.args[:2], *(merged(side, case) for side in sides))
            break
    expr, found = _resolved(expr, case)[0], list[tuple[Region, Expr]]()
    for part, leaf in cases(expr, case):
        found.append((part, leaf))
        if len(found) > _MOST_MERGED or not all(is_rational(margin) for margin, _ in part.taken):
            return expr
    common = min(found, key=lambda pair: len(pair[0].ties))[1]
    gaps = [part.plain(common - leaf) for part, leaf in found if leaf != common]
    return common if all(map(may_vanish, gaps)) and all(map(vanishes, gaps)) else expr


def may_vanish(expr: Expr) -> bool:
    """A quick test at one point, which spares the algebra most expressions that are not 0."""
    point = {x: random.Random(x.name).uniform(1, 2) for x in sp.ordered(expr.free_symbols)}
    return bool(abs(value_at(expr, point)) < 1e-40)


vanishes = functools.lru_cache(maxsize=1 << 12)(is_zero)
