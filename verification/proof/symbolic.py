"""Proves that the library's code computes what SymPy derives from the densities."""

from collections.abc import Sequence

import numpy as np
import sympy as sp
import torch
from mpmath import mp

from evidential_math import kernels

from ..claim import Evidence, Settings
from ..derivation.algebra import Expr, is_zero
from ..derivation.model import Model, Role, Values
from ..derivation.quantities import Quantity, strength
from ..numerics.contract import as_tensors
from ..numerics.oracle import compile_exact, derivation
from .execution import Branches, SymbolicExecution

_DIGITS = 50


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


def on_symbols(quantity: Quantity, model: Model, witness: Values) -> list[tuple[Expr, Values]]:
    """The library's value and gradients for each component, on the witness's branches."""
    execution, tensors = SymbolicExecution(), as_tensors(model, [witness], torch.float64, "cpu")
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


def agrees_at(difference: Expr, point: Values) -> bool:
    """Whether the expression vanishes to 50 digits at a point."""
    with mp.workdps(_DIGITS + 30):
        (value,) = compile_exact(list(point), [difference])(*map(mp.mpf, point.values()))
        return bool(abs(value) < mp.mpf(10) ** -_DIGITS)


def compare(pairs: Sequence[tuple[str, Expr, Values]], subject: str, formula: str = "") -> Evidence:
    """Evidence that each named difference is zero, on the branches that its point takes."""
    for name, difference, point in pairs:
        if not agrees_at(difference, point):
            return Evidence("high-precision", False, f"{subject}: {name} differs at {point}.")
    unproved = [name for name, difference, _ in pairs if not is_zero(difference)]
    if not unproved:
        return Evidence(
            "proof",
            True,
            f"{subject}: all {len(pairs)} differences reduce to zero.",
            formula=formula,
        )
    summary = (
        f"{subject}: {len(unproved)} of {len(pairs)} differences do not reduce to zero, and were "
        f"only found to vanish to {_DIGITS} digits at a random point."
    )
    return Evidence("high-precision", True, summary, formula=formula)


def check(quantity: Quantity, models: Sequence[Model], settings: Settings) -> Evidence:
    """Tie the derivation to the public call and its backward pass."""
    pairs, points = [], 0
    for model in models:
        for witness in witnesses(quantity, model, settings.generator()):
            points += 1
            zeros = {symbol: 0 for symbol, x in witness.items() if x == 0}
            results = on_symbols(quantity, model, witness)
            for exact, (value, slopes) in zip(derivation(quantity, model), results, strict=True):
                exact = exact.subs(zeros)
                pairs.append(("the value", value - exact, witness))
                pairs += [
                    (f"the derivative in {s}", g - exact.diff(s), witness)
                    for s, g in slopes.items()
                ]
    sizes = ", ".join(dict.fromkeys(model.size for model in models))
    subject = (
        "The library's value and gradients, evaluated on symbols, against SymPy's derivation from "
        f"the densities ({sizes + '; ' if sizes else ''}branch combinations: {points})"
    )
    shown = r",\quad ".join(sp.latex(e, ln_notation=True) for e in derivation(quantity, models[0]))
    return compare(pairs, subject, shown)
