"""A model's band for θ against the reference: its size, its order and its place."""

import math
from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np
import torch

from ..families.base import Family
from ..families.beta import Beta
from ..families.scores import Array
from ..reference.distances import chance_distance, sample_width, wasserstein1
from ..reference.distribution import Reference
from . import estimates
from .estimates import Estimate, mean
from .predictions import Prediction
from .rounding import ROUNDING, Rounded
from .scores import Scored
from .verdicts import Range

_JACKKNIFE_GROUPS, _JACKKNIFE_ELEMENTS = 10, 2000
DISTANCE_ELEMENTS = 500  # W₁ costs a cdf for each member and element, so more are thinned
_LEVELS = (np.arange(25) + 0.5) / 25


class NoSpread(ValueError):
    """The reference's members all agree, so no width compares with theirs."""


class Band:
    """The central interval of one number for each element, beside the reference's samples of it.

    That number is the centre of y, or the probability of the reference's likeliest class.
    """

    def __init__(self, prediction: Prediction, reference: Reference, level: float) -> None:
        q, (theta, errors), index = prediction.q, prediction.samples(reference), prediction.index
        chosen: Any = np.s_[...]
        if theta.ndim == 3:
            likeliest = theta.mean(0).argmax(1)
            chosen = np.s_[..., np.arange(len(index)), likeliest]
            index = index * theta.shape[2] + likeliest
        self._prediction, self._index, self._level = prediction, index, level
        self._theta, self._errors, self._rows = theta[chosen], errors[chosen], prediction.rows
        if isinstance(q, Reference):
            self._own, errors = (x[chosen] for x in prediction.samples(q))
            self._width = _width(self._own, errors, level)
            centre = np.quantile(self._own, [(1 - level) / 2, (1 + level) / 2], axis=0).mean(0)
            low, high = centre - self._width / 2, centre + self._width / 2
        else:
            ends = (1 - level) / 2, (1 + level) / 2
            if prediction.members:
                self._own = prediction.draws(index)
                low, high = np.quantile(self._own, ends, axis=0, method="hazen")
            else:
                low, high = prediction.band(index, *ends)
            self._width = Rounded(high - low, ROUNDING * (high - low) + 1e-15 * np.abs(high)).tied()
        self._low, self._high = low, high

    def add_size_and_order(self, found: Scored) -> None:
        width, rows, wanted = (
            self._width,
            self._rows,
            _width(self._theta, self._errors, self._level),
        )
        if not wanted.any():
            raise NoSpread("the reference's samples have no spread at any input")
        some = _thinned(len(width), _JACKKNIFE_ELEMENTS)
        found.scores["band_width"] = mean(width, rows)
        found.curves["widths"] = wanted[some].tolist(), width[some].tolist()
        others = self._jackknife(some, lambda x: _width(x, self._errors[some], self._level))
        for name, statistic, allowed, least, most in (
            ("width_ratio", estimates.ratio, Range.of_ratio, 0, math.inf),
            ("rank_agreement", estimates.rank_correlation, Range.around, -1, 1),
        ):
            values = [statistic(width[some], x, rows[some]).value for x in others]
            found.scores[name] = x = _with_members(statistic(width, wanted, rows), values)
            df = min(x.df, len(self._theta) - 1)
            found.allowed[name] = allowed(x.value, x.error, df).within(least, most)

    def add_coverage(self, found: Scored) -> None:
        """The share of the reference's samples that lie in the band."""
        inside, members = (self._low <= self._theta) & (self._theta <= self._high), len(self._theta)
        by_row, by_member = (
            mean(inside.mean(0), self._rows),
            mean(inside.mean(1), np.arange(members)),
        )
        x = replace(by_row, terms=np.concatenate([by_row.terms, by_member.terms]))
        found.scores["band_coverage"] = x
        df = min(by_row.df, members - 1)
        found.allowed["band_coverage"] = Range.around(x.value, x.error, df).within(0, 1)

    def add_distances(self, found: Scored) -> None:
        """W₁ to the reference, as it is and with the means matched."""
        some = _thinned(len(self._width), DISTANCE_ELEMENTS)
        theta = self._theta[:, some]
        found.chance_w1 = float(chance_distance(theta).mean())
        exact = self._distances(theta, some)
        # For the members' share of the error, a normal law with the same band is close enough.
        scores = np.array([NormalDist().inv_cdf(u) for u in _LEVELS])[:, None]
        scores /= 2 * NormalDist().inv_cdf((1 + self._level) / 2)
        quantiles = (self._low + self._high)[some] / 2 + scores * self._width[some]
        gaps = np.array(self._jackknife(some, lambda x: np.quantile(x, _LEVELS, 0) - quantiles))
        rough = gaps, gaps - gaps.mean(1, keepdims=True)
        for name, values, x in zip(("w1", "centred_w1"), exact, rough, strict=True):
            whole = mean(values, self._rows[some])
            found.scores[name] = _with_members(whole, np.abs(x).mean((1, 2)))

    def _distances(self, theta: Array, some: slice) -> list[Array]:
        if not isinstance(q := self._prediction.q, Family):
            own = self._own[:, some]
            return [_between(own, x) for x in (theta, theta + own.mean(0) - theta.mean(0))]
        part = self._prediction.parameter
        size = math.prod(q.marginals()[part].batch_shape[len(q.batch_shape) :])
        members, place = map(torch.from_numpy, np.divmod(self._index[some], size))
        marginal: Any = q.to("cpu").reshape(-1)[members].marginals()[part]
        each = torch.arange(len(place)), place
        if size > 1 and hasattr(marginal, "concentration1"):  # or all classes would be measured
            a, b = marginal.concentration1[each], marginal.concentration0[each]
            marginal = Beta(a, b, validate_args=False)
        samples = torch.from_numpy(theta).reshape(-1, len(place), *[1] * (marginal.mean.dim() - 1))
        shift = (marginal.mean - samples.mean(0)).nan_to_num(0, 0, 0)
        found = (wasserstein1(x, marginal) for x in (samples, samples + shift))
        return [(x[each] if x.dim() > 1 else x).numpy() for x in found]

    def _jackknife(self, some: slice, statistic: Callable[[Array], Array]) -> list[Array]:
        """Without one group of the reference's members at a time."""
        groups = min(_JACKKNIFE_GROUPS, len(self._theta))
        group = np.arange(len(self._theta)) % groups
        return [statistic(self._theta[:, some][group != i]) for i in range(groups)]


def add_faithfulness(
    found: Scored, prediction: Prediction, reference: Reference, level: float
) -> None:
    """All scores against the reference, if the model has an uncertainty about θ."""
    if not isinstance(prediction.q, Family | Reference | list):
        prediction.samples(reference)  # a reference that does not fit is refused all the same
        return
    band = Band(prediction, reference, level)
    band.add_size_and_order(found)
    band.add_coverage(found)
    band.add_distances(found)


def _with_members(whole: Estimate, jackknife: Any) -> Estimate:
    """Other members move the reference at all inputs together, which more rows do not mend."""
    terms = (np.mean(jackknife) - np.array(jackknife)) * math.sqrt(1 - 1 / len(jackknife))
    return replace(whole, terms=np.concatenate([whole.terms, terms]))


def _between(a: Array, b: Array) -> Array:
    """W₁ between two sets of samples on axis 0: the area between their quantile functions."""
    steps = np.union1d(np.arange(len(a) + 1) * len(b), np.arange(len(b) + 1) * len(a))
    gaps = np.sort(a, 0)[steps[:-1] // len(b)] - np.sort(b, 0)[steps[:-1] // len(a)]
    return np.diff(steps) @ np.abs(gaps) / steps[-1]


def _thinned(count: int, most: int) -> slice:
    return slice(None, None, -(-count // most))


def _width(samples: Array, errors: Array, level: float) -> Array:
    return Rounded(sample_width(samples, level), 2 * errors).tied()
