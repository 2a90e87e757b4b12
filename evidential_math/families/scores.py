"""The cdf, quantiles and CRPS of a distribution of y, in NumPy, for scoring it.

As with torch's KL divergence, a distribution registers its closed forms, here in the ``scores.py``
of its family; they are those of Jordan, Krüger and Lerch (2019). Any other gets the generic forms.
Scores need no gradients, so SciPy's special functions serve, at a twentieth of the cost of ours.

Arguments and results have the batch shape. An element whose argument is NaN is skipped.
"""

import functools
import itertools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributions

from ._scipy import special
from .marginal import Marginal
from .targets import kind_of

Array = np.ndarray[Any, Any]


def array(x: Tensor) -> Array:
    return x.detach().cpu().double().numpy()


@functools.singledispatch
def elementwise(p: Any) -> Any:
    """The form that the functions below take: for a vector, the marginals of its coordinates."""
    if p.event_shape:
        raise TypeError(f"a {type(p).__name__} cannot be scored: a vector must be normal or t")
    return p._exact if isinstance(p, Marginal) else p


@functools.singledispatch
def stable(p: Any) -> Any:
    """The same distribution, in a form whose `log_prob` keeps its digits."""
    return p


@functools.singledispatch
def moments(p: Any) -> tuple[Array, Array]:
    """The mean, or for Student's t the centre, and the variance, which may be inf."""
    return array(p.mean), array(p.variance)


@functools.singledispatch
def cdf(p: Any, x: Array) -> Array:
    """P(y ≤ x), also outside the support."""
    like = p.mean.detach()
    harmless = like.nan_to_num().round() if kind_of(p) == "counts" else like.nan_to_num()
    values = torch.tensor(x).to(like)
    inside = p.support.check(values)
    return array(p.cdf(values.where(inside, harmless)).where(inside, (values > harmless).to(like)))


@functools.singledispatch
def quantile(p: Any, level: Array, resolution: float = 4e-4) -> Array:
    """From a Gaussian guess, steps that double until they pass the quantile, then bisection.

    That ends once the bracket holds at most the share ``resolution`` of the level's tail.
    """
    (mean, variance), counts = moments(p), kind_of(p) == "counts"
    deviation = np.where(np.isfinite(variance) & (variance > 0), np.sqrt(variance), 1.0)
    x = np.where(np.isfinite(mean), mean, 0.0) + special.ndtri(level) * deviation
    step, tolerance = deviation / 16, deviation / 2**14
    if counts:
        x, step, tolerance = np.maximum(x, 0).round(), np.ceil(step), np.ones_like(x)
    # A heavy tail makes the deviation far larger than the distances between quantiles.
    mass = math.inf if counts else resolution * np.minimum(level, 1 - level)
    low = high = below = above = np.full_like(x, math.nan)  # the bracket, and the cdf at its ends
    while (going := ~np.isnan(x)).any():
        reached = cdf(p, x)
        over, under = going & (reached >= level), going & ~(reached >= level)
        low, below = np.where(under, x, low), np.where(under, reached, below)
        high, above = np.where(over, x, high), np.where(over, reached, above)
        middle = np.floor((low + high) / 2) if counts else (low + high) / 2
        x = np.where(np.isnan(low), high - step, np.where(np.isnan(high), low + step, middle))
        stuck = ~going | (middle == low) | (middle == high) | ~np.isfinite(x + reached)
        found = (high - low <= tolerance) & (above - below <= mass)
        x, step = np.where(stuck | found, math.nan, x), 2 * step
    return high if counts else low + (high - low) * (level - below) / (above - below)


def interval(p: Any, level: Array) -> tuple[Array, Array]:
    return quantile(p, (1 - level) / 2), quantile(p, (1 + level) / 2)


@functools.singledispatch
def crps(p: Any, y: Array) -> Array:
    """∫(F(x) − [y ≤ x])² dx, by a sum for counts and by quadrature for real numbers."""
    return _summed_crps(p, y) if kind_of(p) == "counts" else integrated_crps(p, y)


def _summed_crps(p: Any, y: Array) -> Array:
    """A range of more than 256 counts is summed in blocks, with F at the middle of each."""
    start, last = interval(p, 0 * y + (1 - 1e-5))
    size = np.ceil((last - start + 1) / 256)
    total = np.maximum(start - y, 0)
    for _ in range(int(np.nanmax((last - start) // size)) + 1):
        f, below = cdf(p, start + size // 2), np.clip(y - start, 0, size)
        total, start = total + below * f**2 + (size - below) * (1 - f) ** 2, start + size
    return total + np.maximum(y - start, 0)


def integrated_crps(p: Any, y: Array, *knots: Array) -> Array:
    """Gauss's rule in u, for x = centre + scale·sinh u, in pieces that end at 0, y and knots."""
    low, high = interval(p, 0 * y + 0.5)
    centre, scale = (low + high) / 2, (high - low) / 2
    at = np.arcsinh((y - centre) / scale)
    left, right = np.minimum(at, 0), np.maximum(at, 0)
    ends = [*(left - x for x in (30, 12, 3, 0)), *(right + x for x in (0, 3, 12, 30))]
    ends += [np.arcsinh((x - centre) / scale) + 0 * at for x in knots]
    total = np.zeros_like(y)
    for a, b in itertools.pairwise(np.sort(ends, 0)):
        for node, weight in zip(*special.roots_sh_legendre(20), strict=True):
            u = a + node * (b - a)
            gap = cdf(p, centre + scale * np.sinh(u)) - (u > at)
            total += weight * (b - a) * np.cosh(u) * gap**2
    return total * scale


@cdf.register
def _(p: distributions.MixtureSameFamily, x: Array) -> Array:
    members = cdf(p.component_distribution, np.expand_dims(x, -1))
    return (array(p.mixture_distribution.probs) * members).sum(-1)


@cdf.register
def _(p: distributions.Binomial, x: Array) -> Array:
    count = array(p.total_count)
    inside = special.betainc(count - x, x + 1, 1 - array(p.probs))
    return np.where(x < 0, 0.0, np.where(x >= count, 1.0, inside))
