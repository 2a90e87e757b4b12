"""How much rounding error a loss has in float64, and so how far its risk can be followed."""

import copy
import math

import numpy as np

from ...families.chart import DECADE, Array, Chart
from .risk import Risk

_POWERS = np.arange(-8, 13)  # the decades of evidence
_ORDINARY = 9  # the index of the evidence 10
_ORDER = 6
_MARGIN = 8  # an error is taken to be below this many standard deviations
_EPSILON = float(np.finfo(float).eps)


def roughness(samples: Array) -> Array:
    """The standard deviation of the noise in closely and evenly spaced samples along axis 0.

    Differences of a high order remove what is smooth, and multiply the variance of what is not by
    a known factor. Source: Moré and Wild (2011), Estimating computational noise.
    """
    differences = np.diff(samples, _ORDER, axis=0)
    return np.sqrt((differences**2).mean(0) / math.comb(2 * _ORDER, _ORDER))


class Noise:
    """The rounding error of a risk's gradient at each evidence, and the range that is searched.

    A risk approaches its value at a Dirac delta as 1/evidence. The range, ``low`` to ``high`` in
    each coordinate, ends where the error would hide that slope or the loss stops being finite.
    """

    def __init__(self, risk: Risk, random: np.random.Generator) -> None:
        chart = risk.chart
        self.scale, self._epsilon = risk.loss.scale, risk.loss.epsilon
        self.high = np.full(len(chart.axes), 12 * DECADE)
        self.low = -self.high
        self._errors = []
        for axis in range(len(chart.evidence)):
            rough = _measure(risk, chart, axis, random)
            # Many a loss is undefined at low evidence. A descent finds that border by itself.
            rough[:_ORDINARY][np.isinf(rough[:_ORDINARY])] = 0
            below = np.maximum.accumulate(rough[_ORDINARY::-1])[:0:-1]
            rough = np.concatenate([below, np.maximum.accumulate(rough[_ORDINARY:])])
            usable = np.isfinite(rough) & (
                (rough * 10.0**_POWERS < 3 * self.scale) | (_POWERS <= 2)
            )
            usable[_ORDINARY] = True
            self.low[axis], self.high[axis] = DECADE * _POWERS[usable][[0, -1]]
            floor = _EPSILON * self.scale
            self._errors.append(np.log(_MARGIN * np.nan_to_num(rough, posinf=1e100) + floor))

    @property
    def swamps(self) -> bool:
        """Whether the risk is too rough to follow even at ordinary evidence."""
        return max(errors[_ORDINARY] for errors in self._errors) > math.log(1e-3 * self.scale)

    def times(self, factor: float) -> "Noise":
        """The noise of a multiple of the risk."""
        scaled = copy.copy(self)
        scaled._errors = [errors + math.log(factor) for errors in self._errors]
        return scaled

    def of_gradient(self, x: Array, magnitude: Array) -> Array:
        """A bound on the error of each component."""
        return self._measured(x)[..., None] + _MARGIN * _EPSILON * magnitude

    def of_value(self, x: Array, value: Array) -> Array:
        """The smallest difference of risks that counts."""
        return 30 * self._measured(x) + 64 * self._epsilon * (np.abs(value) + self.scale)

    def _measured(self, x: Array) -> Array:
        each = [np.interp(x[..., i], DECADE * _POWERS, e) for i, e in enumerate(self._errors)]
        return np.exp(each).sum(0)


def _measure(risk: Risk, chart: Chart, axis: int, random: np.random.Generator) -> Array:
    """The gradient's noise at each decade: a median of three points, as one may be on a kink."""
    x = np.repeat(chart.scatter(random.uniform(2, 5, 3), random)[:, None], len(_POWERS), 1)
    x[..., axis] = DECADE * _POWERS + 0.1
    steps = 1e-3 * np.arange(_ORDER + 3)[:, None, None, None] * random.uniform(0.5, 1, x.shape)
    rough = roughness(risk.gradients(x + steps)[0]).max(-1)
    return np.median(np.where(np.isnan(rough), np.inf, rough), 0)
