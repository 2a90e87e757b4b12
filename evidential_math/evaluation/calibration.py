"""Split conformal prediction, and a temperature or scale for the predictive."""

import math
import os
import warnings
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Self

import numpy as np
import torch
from scipy import optimize
from torch import Tensor, distributions
from torch.distributions import Distribution, constraints

from ..families.gamma import Gamma
from ..reference.archive import read_archive, write_archive
from ..reference.storage import StorageError
from .laws import Array, Law, Stretched
from .predictions import Model, Prediction, require_level

FORMAT_VERSION = 1
_LOG_RANGE = math.log(1e4)  # a scale is sought between 1/10,000 and 10,000


@dataclass(frozen=True, eq=False)
class Calibration:
    """What `calibrate` learnt about one model. Give its methods that model's new predictions.

    Attributes:
        task: What the model predicts, such as ``"numbers"`` or ``"10 classes"``.
        scale: The factor of least NLL: a temperature for classes, and otherwise a multiple of
            the deviation. Above 1, the model was too sure. nan if y is a bounded real number.
        nonconformity: How far each held-out label lay from its prediction, sorted.
    """

    task: str
    scale: float
    nonconformity: Tensor = field(repr=False)

    @torch.no_grad()
    def interval(self, q: Model, level: float = 0.9) -> tuple[Tensor, Tensor]:
        """Closed intervals (low, high) that hold y with a probability of at least ``level``.

        They are the model's own 90% intervals, stretched about their medians. For vectors they
        make a box that holds the whole vector. With too few held-out rows for the level they are
        unbounded, with a `RuntimeWarning`.
        """
        prediction = self._prediction(q)
        if prediction.kind == "classes":
            raise TypeError("classes have no interval: use prediction_set")
        # The margin outweighs the rounding in a nonconformity, so that tied counts stay inside.
        threshold = self._threshold(level, "the intervals are unbounded") * (1 + 1e-12)
        with np.errstate(all="ignore"):
            median, *reaches = _reaches(prediction.law)
            down, up = (np.nan_to_num(threshold * x, nan=np.inf, posinf=np.inf) for x in reaches)
        low, high = median - down, median + up
        if prediction.kind == "counts":
            low, high = np.ceil(low).clip(min=0) + 0.0, np.floor(high)
        like = prediction.like
        lower, upper = (torch.tensor(x).to(like).view(prediction.shape) for x in (low, high))
        return lower, upper

    @torch.no_grad()
    def prediction_set(self, q: Model, level: float = 0.9) -> Tensor:
        """Booleans [..., K]: sets that hold the label with a probability of at least ``level``.

        A set has every class above one probability (Sadinle, Lei and Wasserman 2019), and may be
        empty. With too few held-out rows for the level it is full, with a `RuntimeWarning`.
        """
        prediction = self._prediction(q)
        if prediction.kind != "classes":
            raise TypeError(f"{prediction.kind} have no prediction set: use interval")
        chosen = -prediction.log_probs <= self._threshold(level, "the sets hold every class")
        shape = *prediction.shape, prediction.size
        return torch.tensor(chosen, device=prediction.like.device).view(shape)

    def predictive(self, q: Model) -> Distribution:
        """The distribution of y under `scale`. It has no guarantee of coverage.

        Numbers and counts keep their mean. Counts get a negative binomial, which is never narrower
        than a Poisson distribution.
        """
        if math.isnan(self.scale):
            raise TypeError("a predictive of bounded real numbers has no scale: use interval")
        return _rescaled(self._prediction(q), self.scale)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one ``.npz`` archive of numbers and JSON, whole or not at all."""
        about = {"task": self.task, "scale": None if math.isnan(self.scale) else self.scale}
        write_archive(path, FORMAT_VERSION, about, {"nonconformity": self.nonconformity})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. The file holds no code, and none is run.

        Raises:
            StorageError: If the file is damaged, or has a newer format.
        """
        about, tensors = read_archive(path, FORMAT_VERSION)
        match about | tensors:
            case {
                "task": str(task),
                "scale": float() | None as scale,
                "nonconformity": Tensor() as x,
            }:
                if x.dim() == 1 and (x[1:] >= x[:-1]).all() and (scale is None or scale > 0):
                    return cls(task, scale or math.nan, x)
        raise StorageError(f"{path} is damaged, or is not a saved calibration")

    def _prediction(self, q: Model) -> Prediction:
        prediction = Prediction(q)
        if str(prediction) != self.task:
            raise ValueError(f"this calibration is for {self.task}, but q predicts {prediction}")
        return prediction

    def _threshold(self, level: float, otherwise: str) -> float:
        """The ⌈(n + 1)·level⌉-th smallest of the n nonconformities."""
        require_level(level)
        exact, n = Fraction(str(float(level))), len(self.nonconformity)  # 0.55·100 is not 55.0
        if (rank := math.ceil((n + 1) * exact)) <= n:
            return self.nonconformity[rank - 1].item()
        needed = math.ceil(exact / (1 - exact))
        message = f"the level {level} needs {needed} held-out rows, and there were {n}: {otherwise}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
        return math.inf


@torch.no_grad()
def calibrate(q: Model, y: Any, *, mask: Any = None) -> Calibration:
    """Mend a model's prediction for y, by split conformal prediction (Lei et al. 2018).

    If the held-out rows and a new one are exchangeable, its interval or set holds its label with
    at least the probability asked for, however wrong the model is. That is an average over rows,
    and not a promise for each input. It says nothing about the uncertainty of θ.

    Args:
        q: A family, a torch distribution of y, or a `Reference`, on rows that it was not fitted to.
        y, mask: As for `evaluate`.

    A model that claims the deviation 1, where it is 3:

    >>> q = torch.distributions.Normal(torch.zeros(20_000), 1.0)
    >>> fix = calibrate(q, 3 * torch.randn(20_000))
    >>> round(fix.scale), fix.interval(torch.distributions.Normal(0.0, 1.0), 0.9)[1].round()
    (3, tensor(5.))
    """
    prediction = Prediction(q, mask)
    labels = prediction.labels(y)
    with np.errstate(all="ignore"):
        if prediction.kind == "classes":
            distances = prediction.nll(labels)
        else:
            median, down, up = _reaches(prediction.law)
            distances = np.abs(labels - median) / np.where(labels < median, down, up)
            distances = np.where(labels == median, 0, distances).reshape(-1, prediction.size).max(1)
        scale = _best_scale(prediction, labels)
    return Calibration(str(prediction), scale, torch.from_numpy(np.sort(distances)))


def _reaches(law: Law) -> tuple[Array, Array, Array]:
    """The median, and its distances to the ends of the 90% interval.

    Labels are measured in these, since the cdf of a model that is far too sure rounds to 1.
    """
    median, (low, high) = law.quantile(0.5), law.interval(0.9)
    margin = 0.5 if law.discrete else 0.0
    return median, median - low + margin, high - median + margin


def _rescaled(prediction: Prediction, scale: float) -> Distribution:
    p = prediction.predictive
    if prediction.kind == "classes":
        kind = distributions.Bernoulli
        return (kind if isinstance(p, kind) else distributions.Categorical)(logits=p.logits / scale)
    if prediction.kind != "counts":
        return Stretched(p, scale)
    mean = p.mean.clamp(min=torch.finfo(p.mean.dtype).tiny)
    rate = 1 / (scale**2 * p.variance / mean - 1).clamp(min=1e-8)
    return Gamma(mean * rate, rate, validate_args=False).predictive()


def _best_scale(prediction: Prediction, y: Array) -> float:
    lowest = -_LOG_RANGE
    if prediction.kind == "classes":
        own = -prediction.nll(y)
        possible = np.isfinite(own)  # no temperature helps a label of probability 0
        logs, own = prediction.log_probs[possible], own[possible]
        if not (own < logs.max(1)).any():  # without an error, the NLL falls until the scale is 0
            return 1.0
        top = logs.max(1, keepdims=True)
        logs, own = logs - top, own - top[:, 0]
    elif prediction.kind == "counts":
        mean, variance = prediction.law.moments()  # below this bound, all rows would be Poisson
        lowest = max(lowest, math.log(np.nanmin(mean / variance, initial=1.0)) / 2)
    elif not _unbounded(prediction.predictive.support):
        return math.nan

    def nll(log_scale: float) -> float:
        scale = math.exp(log_scale)
        if prediction.kind == "classes":
            return (np.log(np.exp(logs / scale).sum(1)) - own / scale).mean()
        return prediction.nll(y, _rescaled(prediction, scale)).mean()

    best = optimize.minimize_scalar(nll, bounds=(lowest, _LOG_RANGE), options={"xatol": 1e-4})
    return math.exp(best.x)


def _unbounded(support: Any) -> bool:
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support is constraints.real
