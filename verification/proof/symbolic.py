"""Proves that torch code computes what SymPy derives from the densities."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp
import torch
from mpmath import mp

from evidential_math import kernels
from evidential_math.special import ops

from ..claim import Evidence, Settings
from ..derivation.algebra import Expr, derivative, is_zero, normalise
from ..derivation.model import Model, Role, Values
from ..derivation.quantities import Quantity, strength
from ..numerics.contract import as_tensors
from ..numerics.oracle import compile_exact, derivation, digits_for
from .execution import Branches, SymbolicExecution, Unsupported
from .notation import latex

_DIGITS = 50
_ROUNDING = 1e-13  # a smaller difference may be that of a constant in floating point
_CONVENTIONS = (
    "each logarithm is of a positive number",
    "a float such as ln 2π stands for the number that it rounds",
)
POLYNOMIALS = "the fitted polynomials are exact, whose error `closed-form.polynomials` bounds"

Difference = tuple[str, Expr, Values]  # its name, and a point on its branches


def witnesses(quantity: Quantity, model: Model, rng: np.random.Generator) -> list[Values]:
    """A few points that between them take every branch that 512 random ones take."""
    roles: tuple[Role, ...] = ("q", *quantity.roles)
    columns = {strength: np.full(512, 0.3)} if quantity.regularised else {}
    for role in roles:
        columns |= zip(model.symbols[role], model.witnesses(role, rng, 512), strict=True)
    rows = [{s: float(column[i]) for s, column in columns.items()} for i in range(512)]
    rows = [row for row in rows if quantity.exists(model, row)]
    with kernels.use_backend("torch"), Branches(len(rows)) as branches:
        quantity.call(model, as_tensors(model, rows, torch.float64, "cpu"))
    return [rows[i] for i in branches.cover()]


def on_symbols(
    quantity: Quantity, model: Model, witness: Values, execution: SymbolicExecution | None = None
) -> list[tuple[Expr, Values]]:
    """The library's value and gradients for each component, on the witness's branches."""
    execution = execution or SymbolicExecution()
    tensors = as_tensors(model, [witness], torch.float64, "cpu")
    for symbol, x in tensors.items():
        if witness[symbol] != 0:  # a count of 0 has a branch of its own
            execution.write(x, symbol)
    leaves = {symbol: x for symbol, x in tensors.items() if x.requires_grad}
    with execution.following():
        results = [
            (
                x,
                torch.autograd.grad(
                    x, list(leaves.values()), retain_graph=True, materialize_grads=True
                ),
            )
            for x in quantity.call(model, tensors)
        ]
    return [
        (
            execution.read(x)[0],
            {s: execution.read(g)[0] for s, g in zip(leaves, slopes, strict=True)},
        )
        for x, slopes in results
    ]


def _value_at(expr: Expr, point: Values) -> Any:
    with mp.workdps(20 + digits_for(list(point.values()))):
        return compile_exact(list(point), [expr])(*point.values())[0]


def agrees_at(difference: Expr, point: Values) -> bool:
    """Whether the expression vanishes to 50 digits at a point."""
    return bool(abs(_value_at(difference, point)) < 10.0**-_DIGITS)


def _on_branch(expr: Expr, point: Values) -> Expr:
    """The expression with |x| and sign x as they are around a point."""
    kinks = sp.sympify(expr).atoms(sp.Abs, sp.sign)
    sides = {f: int(mp.sign(_value_at(f.args[0], point))) for f in kinks}
    change = {f: s * (f.args[0] if isinstance(f, sp.Abs) else sp.S.One) for f, s in sides.items()}
    return _on_branch(expr.xreplace(change), point) if change else expr


def compare(pairs: Sequence[Difference], subject: str, formula: str = "") -> Evidence:
    """Evidence that each named difference is zero, on the branches that its point takes.

    One that vanishes at its point, but that the algebra cannot reduce, leaves it undecided.
    """
    doubt = ""
    for name, difference, point in pairs:
        if not (size := abs(_value_at(difference, point))) < _ROUNDING:
            summary = f"{subject}: {name} differs by {mp.nstr(size, 3)} at {point}."
            return Evidence("high-precision", False, summary)
        if size >= 10.0**-_DIGITS:
            doubt = f"{name} differs by {mp.nstr(size, 3)}, as it does if a constant is rounded"
    if not doubt and (unproved := sum(not is_zero(_on_branch(d, at)) for _, d, at in pairs)):
        doubt = (
            f"{unproved} of {len(pairs)} differences do not reduce to zero, although they vanish "
            f"to {_DIGITS} digits at a random point"
        )
    summary = f"{subject}: {doubt or f'all {len(pairs)} differences reduce to zero'}."
    holds = None if doubt else True
    return Evidence("proof", holds, summary, formula=formula, assumptions=_CONVENTIONS)


@functools.cache
def divided_difference(name: str, dtype: torch.dtype = torch.float64) -> Difference:
    """(s − t)·`fitted_slope` less the change of `fitted`, as a polynomial in s and t."""
    ring, *variables = sp.ring("s t", sp.QQ)
    s, t = (_Polynomial(x, dtype) for x in variables)
    gap = ops.fitted_slope(name, s, t) * (s - t) - (ops.fitted(name, s) - ops.fitted(name, t))
    point = dict(zip(ring.symbols, (0.3, 0.8), strict=True))
    return f"the slope of the polynomial `{name}`", gap.exact.as_expr(), point


class _Polynomial:
    """An operand of `ops` that computes exactly."""

    def __init__(self, exact: Any, dtype: torch.dtype) -> None:
        self.exact, self.dtype = exact, dtype

    def multiply_add(self, a: Any, c: Any) -> "_Polynomial":
        a, c = (
            x.exact if isinstance(x, _Polynomial) else sp.QQ(*x.as_integer_ratio()) for x in (a, c)
        )
        return _Polynomial(self.exact * a + c, self.dtype)

    def __mul__(self, other: Any) -> "_Polynomial":
        return self.multiply_add(other, 0.0)

    __rmul__ = __mul__

    def __sub__(self, other: Any) -> "_Polynomial":
        return self.multiply_add(1.0, -1.0 * other)


def check(quantity: Quantity, models: Sequence[Model], settings: Settings) -> Evidence:
    """Tie the derivation to the public call and its backward pass."""
    pairs: list[Difference] = []
    points, fitted, sloped = 0, set[str](), set[str]()
    subject = "The value and the gradients, run on symbols, against SymPy's derivation"
    for model in models:
        for witness in witnesses(quantity, model, settings.generator()):
            points, execution = points + 1, SymbolicExecution()
            try:
                results = on_symbols(quantity, model, witness, execution)
            except Unsupported as error:
                return Evidence("proof", None, f"{subject}: there is {error}.")
            fitted, sloped = fitted | execution.fitted, sloped | execution.sloped
            zeros = {symbol: 0 for symbol, x in witness.items() if x == 0}
            for exact, (value, slopes) in zip(derivation(quantity, model), results, strict=True):
                exact = exact.subs(zeros)
                if quantity.logarithmic:
                    slopes = {s: g / value for s, g in slopes.items()}
                    value, exact = sp.log(value), normalise(sp.log(exact))
                pairs.append(("the value", value - exact, witness))
                pairs += [
                    (f"the derivative in {s}", g - derivative(exact, s), witness)
                    for s, g in slopes.items()
                ]
    pairs += map(divided_difference, sorted(sloped))
    sizes = "".join(f"{size}; " for size in dict.fromkeys(m.size for m in models) if size)
    return compare(pairs, subject, latex(*derivation(quantity, models[0]))).within(
        f"{sizes}all real inputs on the branches that 512 random ones of ordinary size take, in "
        f"{points} combination{'s' * (points > 1)}",
        *[POLYNOMIALS] * bool(fitted),
    )
