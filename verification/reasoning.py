"""The small arguments from which the checks of a claim are put together."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp
import torch
from mpmath import mp
from scipy import optimize
from torch import Tensor

import evidential_math as em

from .claim import Evidence, Panel
from .derivation.algebra import Expr
from .derivation.model import Array, Model, Values
from .derivation.quantities import derive_entropy, derive_loss
from .numerics.witness import DECADES, Search
from .proof.prover import proved_signs, proves_zero
from .proof.signs import POSITIVE

__all__ = ["entropy", "identity", "loss", "numerical", "positive"]

_POINTS = 400  # of a search over the whole domain


@functools.cache
def entropy(model: Model) -> Expr:
    """The entropy of a family's model, as SymPy derives it from the density."""
    return derive_entropy(model)


@functools.cache
def loss(model: Model, position: str, base: str = "nll") -> Expr:
    """The derived loss for the model's own target: the first class, or the symbol y.

    ``position`` is ``"inner"`` or ``"outer"``, and ``base`` is ``"nll"`` or ``"squared"``.
    """
    if position not in ("inner", "outer") or base not in ("nll", "squared"):
        expected = "position must be 'inner' or 'outer', and base 'nll' or 'squared'"
        raise ValueError(f"{expected}, got {position!r} and {base!r}")
    return derive_loss(model, position, base, model.targets("y")[0][1])


def identity(
    summary: str, *differences: Expr, at: Values | None = None, given: Sequence[Expr] = ()
) -> Evidence:
    """That each expression is zero wherever it is finite.

    It is true if there is a proof, false if a search finds a counterexample, and else undecided.
    A symbol takes every real value that its assumptions allow. A float stands for its decimal.

    Args:
        summary: The statement in words, without a full stop.
        differences: SymPy expressions.
        at: Values to try first.
        given: Inequalities that narrow the domain, such as ``[alpha > 1]``.

    >>> x = sp.Symbol("x", real=True)
    >>> identity("ln x² = 2 ln x", sp.log(x**2) - 2 * sp.log(x)).summary
    'ln x² = 2 ln x: false at x = -1, where the difference is not real.'
    >>> identity("ln x² = 2 ln x", sp.log(x**2) - 2 * sp.log(x), given=[x > 0]).holds
    True
    """
    return _decide(summary, differences, at or {}, given, proves_zero, bool, "difference")


def positive(summary: str, *expressions: Expr, given: Sequence[Expr] = ()) -> Evidence:
    """That each expression is positive wherever it is finite. It is decided as `identity` is.

    >>> a, b = sp.symbols("a b", positive=True)
    >>> positive("a exceeds b", a - b).summary
    'a exceeds b: false at a = 1, b = 1, where the expression is 0.'
    """

    def proves(expr: Expr, given: Sequence[Expr]) -> bool:
        return proved_signs(expr, given) == POSITIVE

    def wrong(value: Any) -> bool:
        return not _is_real(value) or value.real <= 0

    return _decide(summary, expressions, {}, given, proves, wrong, "expression")


def _decide(
    summary: str,
    expressions: Sequence[Expr],
    at: Values,
    given: Sequence[Expr],
    proves: Callable[[Expr, Sequence[Expr]], bool],
    wrong: Callable[[Any], bool],
    noun: str,
) -> Evidence:
    expressions, given, at = _read(expressions, given, at)
    scope, doubt = _domain(expressions, given), ""
    for expr in expressions:
        search = Search(expr, given, wrong)
        # One point exposes most false statements, and shows that the domain is not empty.
        found = search.counterexample(search.near_one(at), most=1)
        proved = not found and proves(expr, given)
        if not found and not (proved and search.tried):
            found = search.counterexample(search.everywhere(_POINTS), most=2 * _POINTS)
        if found:
            point, value = found
            place = ", ".join(f"{s} = {x!r}".removesuffix(".0") for s, x in point.items())
            shown = mp.nstr(value.real, 6).removesuffix(".0") if _is_real(value) else "not real"
            text = f"{summary}: false{f' at {place}' * bool(place)}, where the {noun} is {shown}."
            return Evidence("high-precision", False, text, scope=scope)
        if not search.tried:
            doubt = f"no point was found at which the conditions hold and the {noun} is finite"
        elif not proved:
            doubt = (
                f"no proof was found, and no counterexample at {search.tried} points with sizes "
                f"from 1e-{DECADES} to 1e{DECADES}"
            )
    if doubt:
        return Evidence("proof", None, f"{summary}: undecided; {doubt}.", scope=scope)
    return Evidence("proof", True, f"{summary}.", scope=scope)


def _is_real(value: Any) -> bool:
    return bool(abs(value.imag) <= 1e-40 * abs(value))


def _read(
    expressions: Sequence[Expr], given: Sequence[Expr], at: Values
) -> tuple[list[Expr], list[Expr], Values]:
    """The arguments, checked, with real symbols and exact numbers."""
    if not expressions:
        raise ValueError("there is no expression to check")
    expressions = [sp.sympify(x, strict=True) for x in expressions]
    if bad := [x for x in expressions if not isinstance(x, sp.Expr) or x.is_Matrix]:
        raise TypeError(f"expected an expression, such as left - right, got {bad[0]}")
    given = [x for x in given if x is not sp.true]  # as x > 0 is, for a positive symbol
    if bad := [x for x in given if not isinstance(x, sp.Gt | sp.Ge | sp.Lt | sp.Le)]:
        raise TypeError(f"given must list inequalities that can hold, such as x > 1, got {bad[0]}")
    whole = sp.Tuple(*expressions, *given)
    change = {x: sp.Rational(repr(float(x))) for x in whole.atoms(sp.Float)}
    change |= {x: sp.Rational(x) for x in change if sp.Rational(x) != sp.Rational(float(x))}
    for s in whole.free_symbols:
        if not s.is_real:
            change[s] = sp.Symbol(s.name, **s.assumptions0 | {"real": True})
    return (
        [x.xreplace(change) for x in expressions],
        [x for x in (x.xreplace(change) for x in given) if x is not sp.true],
        {change.get(s, s): x for s, x in at.items()},
    )


def _domain(expressions: Sequence[Expr], given: Sequence[Expr]) -> str:
    kinds: dict[str, list[str]] = {}
    for s in sp.ordered(sp.Tuple(*expressions).free_symbols):
        names = "positive", "negative", "nonnegative", "nonpositive", "nonzero", "real"
        kind = next(name for name in names if getattr(s, f"is_{name}"))
        kinds.setdefault(kind + " integer" * bool(s.is_integer), []).append(s.name)
    if not kinds:
        return "these exact numbers"
    listed = " and ".join(f"{kind} {', '.join(names)}" for kind, names in kinds.items())
    return f"all {listed}" + f" with {', '.join(map(str, given))}" * bool(given)


def negated(evidence: Evidence) -> Evidence:
    """A fact that contradicts the statement, as evidence against it."""
    holds = None if not evidence.holds else False  # failing to contradict it proves nothing
    return replace(evidence, holds=holds)


def numerical(holds: Any, summary: str, *plot: Panel, **figures: Any) -> Evidence:
    """The outcome of a computation of your own, with its measured numbers by name."""
    numbers = {name: float(x) for name, x in figures.items()}
    return Evidence("numerical", bool(holds), summary, figures=numbers, plot=plot)


def curves(x_label: str, y_label: str, x: Any, log: str, **named: Any) -> Panel:
    """A panel whose curves share their abscissae; a name's underscores are spaces."""
    xs = np.asarray(x, float).tolist()
    lines = {
        name.replace("_", " "): (xs, np.asarray(y, float).tolist()) for name, y in named.items()
    }
    return Panel(x_label, y_label, lines, log)


def double(x: Any) -> Tensor:
    return torch.as_tensor(x, dtype=torch.float64)


def with_gradient(objective: Callable[[Tensor], Tensor]) -> Callable[[Array], tuple[float, Array]]:
    """A torch function in the form that SciPy's optimisers take."""

    def function(point: Array) -> tuple[float, Array]:
        x = double(point).requires_grad_()
        value = objective(x)
        return value.item(), torch.autograd.grad(value, x)[0].numpy()

    return function


def minimise(
    objective: Callable[[Tensor], Tensor],
    start: Sequence[float],
    bounds: Sequence[tuple[float, float]] | None = None,
) -> Tensor:
    """A local minimiser, by L-BFGS until no step helps. The default bounds keep exp(x) finite."""
    options = {"ftol": 0, "gtol": 1e-13, "maxiter": 500}
    bounds = bounds or [(-40, 40)] * len(start)
    function = with_gradient(objective)
    for _ in range(
        3
    ):  # in a long valley the curvature estimate goes stale, and a restart resets it
        start = optimize.minimize(function, start, jac=True, bounds=bounds, options=options).x
    return double(start)


def parameters(q: em.Family) -> Tensor:
    return torch.cat([getattr(q, name).reshape(-1) for name in q.arg_constraints])


def show(q: em.Family) -> str:
    return "(" + ", ".join(f"{x:.6g}" for x in parameters(q)) + ")"
