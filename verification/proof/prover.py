"""Proves identities and inequalities for all real values that the symbols may take.

A rule is used only where its conditions are shown: ln ab is split if ab is known to be positive,
and then into ln|a| + ln|b|. The points at which an expression is not finite are left out.
"""

from collections.abc import Sequence

import sympy as sp

from ..derivation.algebra import Expr, Signs, is_zero, normalise, simplest
from .signs import NEGATIVE, POSITIVE, signs


def proves_zero(expr: Expr, given: Sequence[Expr] = ()) -> bool:
    """Whether the expression is shown to vanish wherever the given inequalities hold."""
    return is_zero(_unconstrained(expr, given), signs)


def proved_signs(expr: Expr, given: Sequence[Expr] = ()) -> Signs:
    """A set that has every sign of the expression there; None if it may not be real."""
    expr = _unconstrained(expr, given)
    found = [s for s in (signs(expr), signs(normalise(expr, signs))) if s is not None]
    return frozenset.intersection(*found) if found else None


def _unconstrained(expr: Expr, given: Sequence[Expr]) -> Expr:
    """The expression in new symbols, whose signs alone make the inequalities hold.

    Each is solved for a symbol: α > 1 gives α = 1 + t, and θ < 1 for a positive θ gives
    θ = 1/(1 + t). One that cannot be solved is dropped, which only asks more of the proof.
    """
    margins = [(x.gts - x.lts, x.rel_op in ("<", ">")) for x in given]
    while margins:
        margin, strict = margins.pop(0)
        slack = sp.Dummy(positive=True) if strict else sp.Dummy(nonnegative=True)
        if change := _solved(margin, slack):
            expr = expr.xreplace(change)
            margins = [(m.xreplace(change), strict) for m, strict in margins]
    return expr


def _solved(margin: Expr, slack: Expr) -> dict[Expr, Expr]:
    lines = [
        (x, slope, root)
        for x in sp.ordered(margin.free_symbols)
        if margin.is_polynomial(x) and not (slope := margin.diff(x)).has(x)
        if signs(slope) in (POSITIVE, NEGATIVE)
        and signs(root := simplest(-margin.subs(x, 0) / slope))
    ]
    # These two keep the symbol's own sign, which the last one forgets.
    for x, slope, root in lines:
        if signs(slope) == POSITIVE and -1 not in (signs(root) or {-1}):
            return {x: root + slack / slope}
    for x, slope, root in lines:
        if signs(slope) == NEGATIVE and x.is_positive:
            return {x: root / (1 + slack)}
    return {x: root + slack / slope for x, slope, root in lines[:1]}
