"""The small arguments from which the checks of the paper's claims are put together."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp
import torch
from scipy import optimize
from torch import Tensor

import evidential_math as em

from .claim import Evidence, Panel
from .derivation.algebra import Expr, is_zero, normalise, simplest
from .derivation.model import Array, Model, Values
from .derivation.quantities import derive_entropy, derive_loss
from .proof.symbolic import agrees_at

entropy = functools.cache(derive_entropy)


@functools.cache
def loss(model: Model, position: str, base: str = "nll") -> Expr:
    """The derived loss for the model's own target: the first class, or the symbol y."""
    return derive_loss(model, position, base, model.targets("y")[0][1])


def identity(summary: str, *differences: Expr, at: Values | None = None) -> Evidence:
    """That each expression is identically zero.

    True if SymPy reduces them all, false if one is not zero at a point, and otherwise undecided.
    """
    for difference in map(sp.sympify, differences):
        symbols = sp.ordered(difference.free_symbols)
        point = {s: 1.5 + (i + 2) ** 0.5 for i, s in enumerate(symbols)} | (at or {})
        if not agrees_at(difference, point):
            place = ", ".join(f"{s} = {x:g}" for s, x in point.items() if difference.has(s))
            return Evidence(
                "high-precision", False, f"{summary}: false{f' at {place}' * bool(place)}."
            )
        if not is_zero(difference):
            return Evidence("proof", None, f"{summary}: SymPy could not reduce the difference.")
    return Evidence("proof", True, f"{summary}.")


def positive(summary: str, *expressions: Expr) -> Evidence:
    """That each expression is positive wherever its symbols are; undecided if SymPy cannot tell."""
    signs = [simplest(normalise(sp.sympify(e))).is_positive for e in expressions]
    holds = False if False in signs else None if None in signs else True
    return Evidence(
        "proof", holds, summary + {True: ".", False: ": false.", None: ": undecided."}[holds]
    )


def negated(evidence: Evidence) -> Evidence:
    """A fact that contradicts the statement, as evidence against it."""
    holds = None if not evidence.holds else False  # failing to contradict it proves nothing
    return Evidence(evidence.kind, holds, evidence.summary)


def numerical(holds: Any, summary: str, *plot: Panel, **figures: Any) -> Evidence:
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
