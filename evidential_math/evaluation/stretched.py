"""The temperature, or the multiple of its deviation, that suits a predictive best."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import optimize
from torch import Tensor, distributions
from torch.distributions import Distribution, constraints

from ..families.gamma import Gamma
from ..families.scores import Array, array, cdf, crps, elementwise, moments, quantile
from .batches import Sample
from .indexing import layout, taken
from .predictions import Prediction

_STEP, _STEPS = math.log(100), 70  # of the search for a scale, whose square must not overflow
_PROBABILITIES, _FEWEST = 2**20, 500  # that a temperature is fitted to, and the fewest elements
_NUMBERS = 5000, 50_000  # the same for numbers: as many elements of a large ensemble, and the most


class _Labelled(NamedTuple):
    """Predictions of numbers with their labels. The keys are random, and inf where masked."""

    q: Any
    y: Array
    keys: Array

    def below(self, bar: float) -> "_Labelled":
        if not layout(self.q)[0]:
            return self._replace(keys=np.where(self.keys <= bar, self.keys, math.inf))
        where = np.nonzero(self.keys <= bar)
        q = taken(self.q, tuple(map(torch.from_numpy, where)))
        return _Labelled(q, self.y[where], self.keys[where])

    def prediction(self) -> tuple[Prediction, Array]:
        (found := Prediction(self.q)).keep(torch.tensor(np.isfinite(self.keys)))
        return found, self.y.ravel()[found.index]


class ScaleFit:
    """Collects what the scale of least NLL depends on, from a sample of the elements."""

    def __init__(self) -> None:
        self._classes: Sample | None = None
        self._numbers: list[_Labelled] = []
        self._rng, self._bar, self._size, self._most = np.random.default_rng(0), 1.0, 0, 0

    def add(self, prediction: Prediction, y: Array) -> None:
        if prediction.kind != "classes":
            self._add_numbers(prediction, y)
            return
        self._classes = self._classes or Sample(max(_PROBABILITIES // prediction.size, _FEWEST))
        logs = prediction.log_probs - prediction.log_probs.max(1, keepdims=True)
        own = logs[np.arange(len(y)), y]
        possible = np.isfinite(own)  # no temperature helps a label of probability 0
        self._classes.add(logs=logs[possible], own=own[possible])

    def _add_numbers(self, prediction: Prediction, y: Array) -> None:
        step, keys = prediction.size, np.full(prediction.predictive.batch_shape, math.inf)
        keys.flat[prediction.index[::step] // step] = self._rng.random(len(y) // step)
        if new := int((keys <= self._bar).sum()):
            labelled = _Labelled(prediction.given, prediction.whole(y), keys)
            self._numbers.append(labelled.below(self._bar))
        self._size += new
        self._most = int(np.clip(_PROBABILITIES // layout(prediction.given)[1], *_NUMBERS))
        if self._size > 1.25 * self._most:
            self._thin()

    def _thin(self) -> None:
        """Keep those with the least keys."""
        if self._size > self._most:
            keys = np.concatenate([x.keys[np.isfinite(x.keys)] for x in self._numbers])
            self._bar, self._size = np.partition(keys, self._most - 1)[self._most - 1], self._most
            self._numbers = [x.below(self._bar) for x in self._numbers if x.keys.min() <= self._bar]

    def best(self) -> float:
        """It is nan for bounded numbers or counts."""
        if self._classes:
            logs, own, _ = self._classes.columns().values()
            if not (own < 0).any():  # without an error, the NLL falls until the scale is 0
                return 1.0
            return _least(lambda t: (np.log(np.exp(logs / t).sum(1)) - own / t).mean())
        self._thin()
        numbers = [x.prediction() for x in self._numbers]
        first, lowest = numbers[0][0], 0.0
        if not _unbounded(first.predictive.support):
            return math.nan
        if first.kind == "counts":  # below this bound, all rows would be Poisson
            lowest = min(np.nanmin(np.divide(*p.moments), initial=1.0) for p, _ in numbers)
        count = sum(len(y) for _, y in numbers)
        return _least(
            lambda scale: sum(p.nll(y, rescaled(p, scale)).sum() for p, y in numbers) / count,
            math.sqrt(lowest),
        )


def rescaled(prediction: Prediction, scale: float, like: Tensor | None = None) -> Distribution:
    p = prediction.predictive
    if prediction.kind != "counts":
        moved = like is not None and like.device != p.mean.device
        return Stretched(prediction.on_device if moved else p, scale)
    like = p.mean if like is None else like
    mean = p.mean.clamp(min=torch.finfo(like.dtype).tiny)
    rate = 1 / (scale**2 * p.variance / mean - 1).clamp(min=1e-8)
    return Gamma((mean * rate).to(like), rate.to(like), validate_args=False).predictive()


def _least(nll: Callable[[float], float], lowest: float = 0.0) -> float:
    def f(log_scale: float) -> float:
        return nll(math.exp(log_scale))

    if (near := _descend(f)) is None:  # as when every label is its prediction
        return 1.0
    bounds = min(max(float(np.log(lowest)), near - _STEP), near), near + _STEP
    return math.exp(optimize.minimize_scalar(f, bounds=bounds, options={"xatol": 1e-4}).x)


def _descend(f: Callable[[float], float]) -> float | None:
    """A point within a step of the minimum of a unimodal function, or None if it keeps falling."""
    x, value = 0.0, f(0.0)
    for step in _STEP, -_STEP:
        while (following := f(x + step)) < value - 1e-10 or value == math.inf:
            x, value = x + step, following
            if abs(x) > _STEPS * _STEP:
                return None
        if x:
            break
    return x


def _unbounded(support: Any) -> bool:
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support is constraints.real or (
        support.is_discrete and not hasattr(support, "upper_bound")
    )


class Stretched(distributions.TransformedDistribution):
    """A distribution whose distances from its centre are multiplied by a factor."""

    def __init__(self, base: Any, factor: float) -> None:
        self.centre, self.factor = base.loc if hasattr(base, "df") else base.mean, factor
        shift = self.centre * (1 - factor)
        stretch = distributions.AffineTransform(shift, factor, event_dim=len(base.event_shape))
        super().__init__(base, stretch, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance * self.factor**2


@elementwise.register
def _(p: Stretched) -> Any:
    return Stretched(elementwise(p.base_dist), p.factor)


@moments.register
def _(p: Stretched) -> tuple[Array, Array]:
    return array(p.centre), moments(p.base_dist)[1] * p.factor**2


@cdf.register
def _(p: Stretched, x: Array) -> Array:
    return cdf(p.base_dist, _scaled(p, x, 1 / p.factor))


@quantile.register
def _(p: Stretched, level: Array, *resolution: float) -> Array:
    return _scaled(p, quantile(p.base_dist, level, *resolution), p.factor)


@crps.register
def _(p: Stretched, y: Array) -> Array:
    return p.factor * crps(p.base_dist, _scaled(p, y, 1 / p.factor))


def _scaled(p: Stretched, x: Array, factor: float) -> Array:
    return array(p.centre) + (x - array(p.centre)) * factor
