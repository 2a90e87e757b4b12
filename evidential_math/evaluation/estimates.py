"""Statistics with standard errors, from their influence functions.

To first order a statistic's error is a sum of independent terms, one for each row. Two statistics
of the same rows then have a paired difference, and nothing has to be resampled.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

from .laws import Array


@dataclass(frozen=True)
class Estimate:
    value: float
    terms: Array

    @property
    def error(self) -> float:
        return float(np.linalg.norm(self.terms))

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.terms - other.terms)


def estimate(value: float, influence: Array, rows: Array) -> Estimate:
    """``influence`` is each element's, up to a constant. ``rows`` is sorted."""
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    sums, n = np.add.reduceat(influence - influence.mean(), starts) / len(rows), len(starts)
    return Estimate(float(value), sums * (math.sqrt(n / (n - 1)) if n > 1 else math.nan))


def mean(values: Array, rows: Array) -> Estimate:
    return estimate(values.mean(), values.astype(float), rows)


def ratio(above: Array, below: Array, rows: Array) -> Estimate:
    """The ratio of two means."""
    value = above.mean() / below.mean()
    return estimate(value, (above - value * below) / below.mean(), rows)


def _sums_from(rank: Array, values: Array) -> Array:
    """For each element, the sum of the values whose rank is higher, and half of those that tie."""
    sums = np.bincount(rank, values)
    return (sums[::-1].cumsum()[::-1] - sums / 2)[rank]


def _dense_rank(x: Array) -> Array:
    return np.unique(x, return_inverse=True)[1]


def selective_risk(loss: Array, uncertainty: Array, rows: Array) -> tuple[Estimate, Array]:
    """The mean loss of the k most certain elements for each k, and the mean of that over k.

    Elements of equal uncertainty count as if they came in a random order.
    """
    rank, k = _dense_rank(uncertainty), np.arange(1, len(loss) + 1)
    ties = np.bincount(rank)
    place = np.repeat(np.arange(len(ties)), ties)
    risks = (np.bincount(rank, loss) / ties)[place].cumsum() / k
    weight = (np.bincount(place, (1 / k)[::-1].cumsum()[::-1]) / ties)[rank]
    # An element adds its own loss, and pushes every less certain one further back.
    influence = loss * weight - _sums_from(rank, loss * (np.bincount(place, 1 / k) / ties)[rank])
    return estimate(risks.mean(), influence, rows), risks


def auroc(inside: Array, rows: Array, outside: Array, outside_rows: Array) -> Estimate:
    """P(outside > inside), with half for a tie, and the error of DeLong et al. (1988)."""
    rank = _dense_rank(np.concatenate([inside, outside]))
    foreign = np.arange(len(rank)) >= len(inside)
    first = mean(_sums_from(rank, foreign)[~foreign] / len(outside), rows)
    second = mean(1 - _sums_from(rank, ~foreign)[foreign] / len(inside), outside_rows)
    return Estimate(first.value, np.concatenate([first.terms, second.terms]))


def rank_correlation(a: Array, b: Array, rows: Array) -> Estimate:
    """Spearman's; nan if either is constant."""
    u, v = ((stats.rankdata(x) - (len(x) + 1) / 2) / len(x) for x in (a, b))
    moved = (_sums_from(_dense_rank(a), v) + _sums_from(_dense_rank(b), u)) / len(a)
    scale = u.std() * v.std()
    return estimate((u * v).mean() / scale, (u * v + moved) / scale, rows)


def sample_width(samples: Array, level: float) -> Array:
    """The width of the central interval of the law that the samples on axis 0 come from.

    The quantiles of few samples lie too close: 5 normal ones span 0.63 of their law's 90% interval.
    That share is divided out, as it is for a normal law, by the order statistics of Blom (1958).
    """
    ends, d = [(1 - level) / 2, (1 + level) / 2], len(samples)
    typical = stats.norm.ppf((np.arange(1, d + 1) - 3 / 8) / (d + 1 / 4))
    share = np.quantile(typical, ends[1]) / stats.norm.ppf(ends[1])
    low, high = np.quantile(samples, ends, axis=0)
    return (high - low) / share
