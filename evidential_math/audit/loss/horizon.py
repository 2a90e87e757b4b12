"""Looks beyond the searched range, for a reason to doubt that a risk falls to a Dirac delta.

Inside the range, a risk whose minimiser lies far beyond it looks like one that collapses.
"""

from typing import NamedTuple

import numpy as np

from ...families.chart import DECADE, Array
from .noise import Noise
from .risk import Risk

NEAREST, FARTHEST = 16 * DECADE, 100 * DECADE  # the loss must be finite up to the first


class Obstacle(NamedTuple):
    """What ends a fall, in words, and the logarithm of the evidence at which it does."""

    cause: str
    place: float


def obstacle(risk: Risk, noise: Noise, start: Array, ways: Array) -> Obstacle | None:
    """None if the risk never rises along one of the ways; else what ends the longest fall."""
    found = []
    for way in ways:
        if (end := _along(risk, noise, start, way)) is None:
            return None
        found.append(end)
    return max(found, key=lambda end: end.place)


def _along(risk: Risk, noise: Noise, start: Array, way: Array) -> Obstacle | None:
    x = start + np.arange(0, FARTHEST, DECADE / 2)[:, None] * way
    x = x[np.abs(x).max(-1) < FARTHEST]
    gradient, magnitude = risk.gradients(x)
    # In units of the error at ordinary evidence, so that an error that grows counts as a rise.
    slope = gradient @ way / (noise.of_gradient(np.full_like(x, DECADE), magnitude) @ np.abs(way))
    place = np.abs(x[:, way != 0]).max(-1)
    finite = np.logical_and.accumulate(np.isfinite(slope))
    slope = slope[finite]
    rises = slope > 2
    # The mean of many slopes shows a rise that is too faint for any one of them.
    if not rises.any() and len(slope) > 64 and slope[-64:].mean() > 0.25:
        rises = slope > 0.25
    if rises.any():
        first = int(rises.argmax())
        steady = (slope[first : first + 8] > 0).all()
        return Obstacle("it rises" if steady else "rounding error hides its slope", place[first])
    if not finite.all() and (last := place[finite.argmin()]) < NEAREST:
        return Obstacle("the loss raises or is not finite", last)
    return None
