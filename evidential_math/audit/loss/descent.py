"""Minimises a risk from many starts at once, by Newton steps that need gradients only.

A loss that returns a batch mean gives one value for each call, but a gradient for each example. So
one call yields the gradients at all the starts, and at the nearby points that give their Hessians.
A gradient also shows a slope that is too small to change the rounded value.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...families.chart import Array
from .noise import Noise
from .risk import Risk

_STEP = 0.01  # of the differences that give the Hessian; wide, so that noise matters little
_LONGEST, _SHORTEST = 4.0, 1e-8
_ITERATIONS = 120


class Ends(NamedTuple):
    """Where each descent ended. ``error`` bounds the gradient's error; inf if not converged."""

    x: Array
    gradient: Array
    error: Array


def descend(risk: Risk, noise: Noise, starts: Array, held: tuple[int, ...] = ()) -> Ends:
    """Descend between ``noise.low`` and ``noise.high``. The coordinates ``held`` do not move.

    Each coordinate has a radius that bounds its step, and shrinks when it oscillates. At a kink,
    such as that of |y − γ|, that stops the one coordinate and lets the others go on.
    """
    x = np.clip(starts, noise.low, noise.high)
    size = x.shape[-1]
    fixed = np.isin(np.arange(size), held)
    stencil = _STEP * np.concatenate([np.zeros((1, size)), np.eye(size), -np.eye(size)])
    radius, last = np.ones_like(x), np.zeros_like(x)
    streak = np.zeros_like(x)
    gradient, error = np.full_like(x, np.nan), np.full_like(x, np.inf)
    active = np.arange(len(x))

    for _ in range(_ITERATIONS):
        around, magnitude = risk.gradients(x[active, None] + stencil)
        defined = np.isfinite(around).all((1, 2))
        lost, i = active[~defined], active[defined]
        last[lost] /= 2  # the last step ended where the loss is undefined: undo half of it
        radius[lost] /= 4
        x[lost] -= last[lost]
        lost = lost[np.abs(last[lost]).max(-1) > 1e-3]

        around, gradient[i] = around[defined], around[defined, 0]
        hessian = (around[:, 1 : size + 1] - around[:, size + 1 :]) / (2 * _STEP)
        hessian = (hessian + hessian.swapaxes(1, 2)) / 2
        bound = noise.of_gradient(x[i], magnitude[defined, 0])
        pressed = np.where(gradient[i] > 0, x[i] <= noise.low, x[i] >= noise.high)
        slope = np.where(np.abs(gradient[i]) > bound, gradient[i], 0)
        at_kink = radius[i] < _SHORTEST
        step = _newton(hessian, slope, bound, radius[i], fixed | pressed | at_kink)

        turned = (step * last[i] < 0) & (np.abs(step) > np.maximum(0.2 * np.abs(last[i]), 1e-9))
        streak[i] = np.where(step * last[i] > 0, streak[i] + 1, 0)
        hindered = (streak[i] > 1) & (np.abs(step) > 0.25 * radius[i])
        grown = np.minimum(np.where(hindered, 2, 1) * radius[i], _LONGEST)
        radius[i] = np.where(turned, np.minimum(radius[i] / 3, 3 * np.abs(step)), grown)
        # On an exponential slope every Newton step has the same length: take several at once.
        steady = (streak[i] > 2) & (np.abs(step) > 0.25) & (np.abs(step) > 0.3 * np.abs(last[i]))
        step = np.where(steady.any(-1, keepdims=True), 2 * step, step)
        step = np.clip(step, -radius[i], radius[i])

        settled = (np.abs(step) < 1e-11).all(-1)
        residual = (np.abs(hessian) @ np.abs(step)[..., None])[..., 0]
        error[i[settled]] = (bound + residual)[settled]
        i, step = i[~settled], step[~settled]
        moved = np.clip(x[i] + step, noise.low, noise.high)
        x[i], last[i] = moved, moved - x[i]
        if not len(active := np.concatenate([i, lost])):
            break
    return Ends(x, gradient, error)


def _newton(
    hessian: Array, slope: Array, bound: Array, radius: Array, fixed: NDArray[np.bool_]
) -> Array:
    """−(|H| + diag(|g|/radius))⁻¹g over the free coordinates; |H| has H's curvatures, unsigned."""
    free, unit = np.logical_not(fixed), np.eye(slope.shape[-1])
    damping = np.abs(slope) / radius + bound / (5 * _STEP)  # the second is the Hessian's noise
    units = np.sqrt(np.abs(hessian.diagonal(0, 1, 2)) + damping)
    weight = free / units  # curvatures differ by up to 1e12, and this evens them out
    curvatures, basis = np.linalg.eigh(hessian * weight[:, None] * weight[..., None])
    positive = (basis * np.abs(curvatures)[:, None]) @ basis.swapaxes(1, 2)
    matrix = positive + unit * np.where(free, damping / units**2 + 1e-13, 1)[:, None]
    return -weight * np.linalg.solve(matrix, (weight * slope)[..., None])[..., 0]
