"""Minimises the library's losses over the members of a family."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize
from torch import Tensor

import evidential_math as em
from evidential_math import kernels

from ...derivation.model import Array
from ...families import all_families
from ...families.base.entry import Problem
from ...reasoning import double, with_gradient

PROBLEMS = {name: entry.problem for name, entry in all_families().items() if entry.problem}
# Which coordinate is ln α. Unless α ≥ 1, the regularised inner loss has no minimum there.
_LOG_ALPHA = {"gamma": 0, "nig": 2, "niw": 5}
NO_WEIGHT: Any = double(0)  # as a tensor, λ = 0 needs no kernel of its own
_STEP = 1e-4  # of the differences that give the Hessian


def compiled() -> AbstractContextManager[None]:
    """The default back end, for a formula that is called often."""
    return kernels.use_backend(kernels.available_backends()[0])


def fit(
    family: str,
    loss: Callable[..., Tensor],
    weight: float,
    labels: Tensor | None = None,
    *,
    start: Sequence[float] | None = None,
    tolerance: float = 1e-10,
) -> em.Family:
    """The member at which the mean loss less ``weight`` times the entropy is stationary.

    Without labels, it is for the fixed sample of the family's `Problem`.

    Raises:
        RuntimeError: If the gradient is not brought below the tolerance. A member that is wide
            only because the optimiser stopped early must not count as evidence.
    """
    problem: Problem = PROBLEMS[family]
    problem = problem if labels is None else replace(problem, labels=labels)
    function = with_gradient(problem.objective(loss, weight or NO_WEIGHT))
    low, high = np.full(problem.size, -40.0), np.full(problem.size, 40.0)
    if loss is em.inner_loss and family in _LOG_ALPHA:
        low[_LOG_ALPHA[family]] = 0
    options = {"ftol": 0, "gtol": tolerance, "maxcor": 30}
    x = np.full(problem.size, 0.5) if start is None else np.array(start)
    with compiled():
        bounds = optimize.Bounds(low, high)
        x = optimize.minimize(function, x, jac=True, bounds=bounds, options=options).x
        # L-BFGS stalls once rounding hides the fall of the value. The gradient still shows it.
        for _ in range(30):
            gradient = function(x)[1]
            free = np.where(gradient > 0, x > low, x < high)
            if np.abs(gradient[free]).max() <= tolerance:
                return problem.member(double(x))
            x = np.clip(x - _newton_step(function, x, gradient, free), low, high)
    raise RuntimeError(f"the optimiser stopped with the gradient {gradient} for the {family}")


def _newton_step(function: Callable[[Array], Any], x: Array, gradient: Array, free: Array) -> Array:
    ways = np.eye(len(x))[free]
    columns = [function(x + _STEP * way)[1] - function(x - _STEP * way)[1] for way in ways]
    hessian = np.transpose(columns)[free] / (2 * _STEP)
    step = np.linalg.lstsq(hessian, gradient[free], rcond=1e-13)[0]
    return step / max(1, np.abs(step).max()) @ ways


@functools.cache
def fitted(family: str, loss: Callable[..., Tensor], weight: float) -> em.Family:
    """`fit` on the family's fixed sample, which several claims share."""
    return fit(family, loss, weight)
