"""Sets a second-order prediction against the reference, on the held-out rows."""

import math
from typing import Any

import torch
from scipy.stats import spearmanr
from torch import Tensor

import evidential_math as em
from evidential_math.evaluation.estimates import sample_width
from evidential_math.reference import chance_distance, compare

from .tasks import Task

Scores = dict[str, dict[str, float]]  # by region, then by quantity


class Scorer:
    """Examines one number a row: μ, the rate, or the probability of the reference's top class.

    Args:
        task: The target's coding.
        samples: The reference at the held-out rows, as its networks give it.
        y: Those rows' encoded targets.
        outside: Which of them make up the region ``out``.
    """

    def __init__(self, task: Task, samples: dict[str, Tensor], y: Tensor, outside: Tensor) -> None:
        self._task, self._y, self._regions = task, y, {"in": ~outside, "out": outside}
        self._unit = task.unit
        self._part = next(name for name in ("probs", "rate", "mean") if name in samples)
        self._samples = samples[self._part].double()
        self._centre = self._samples.mean(0)
        if task.classes:
            self._top = torch.nn.functional.one_hot(self._centre.argmax(-1), len(task.classes))
            self._samples = (self._samples * self._top).sum(-1)
        self.reference_width = self._unit * torch.tensor(sample_width(self._samples.numpy(), 0.95))

    def reference(self, training: Tensor) -> Scores:
        """Also the error of a constant that is fitted to the targets ``training``."""
        constant = training.double().mean()
        if self._task.classes:
            constant = training.bincount(minlength=len(self._task.classes))
        baseline = self._errors(constant.expand_as(self._centre))
        chance = self._unit * chance_distance(self._samples)
        return {
            region: {
                "width": float(self.reference_width[rows].mean()),
                "chance_w1": float(chance[rows].mean()),
                "error": self._error(self._errors(self._centre)[rows]),
                "baseline_error": self._error(baseline[rows]),
            }
            for region, rows in self._regions.items()
        }

    def __call__(self, q: Any) -> tuple[Scores, Tensor]:
        """The scores, and the width at each row."""
        p = [getattr(q, name).double() for name in q.arg_constraints]
        family: Any
        if self._task.classes:
            a = torch.stack(p[::-1], -1) if isinstance(q, em.Beta) else p[0]
            centre, family = a, em.Beta
            p = [(a * self._top).sum(-1), (a * (1 - self._top)).sum(-1)]
        else:
            centre, family = p[0] / p[1] if isinstance(q, em.Gamma) else p[0], type(q)
        found = compare(self._samples, family(*p, validate_args=False).marginals()[self._part])
        width, errors = self._unit * found.width, self._errors(centre)
        scores = {
            region: {
                "width": float(width[rows].mean()),
                "width_ratio": float(width[rows].mean() / self.reference_width[rows].mean()),
                "w1": self._unit * float(found.w1[rows].mean()),
                "centred_w1": self._unit * float(found.centred_w1[rows].mean()),
                "coverage": float(found.coverage[rows].mean()),
                "rank_agreement": _rank_agreement(width[rows], self.reference_width[rows]),
                "error": self._error(errors[rows]),
            }
            for region, rows in self._regions.items()
        }
        return scores, width

    def _errors(self, centre: Tensor) -> Tensor:
        if self._task.classes:
            return (centre.argmax(-1) != self._y).double()
        return (centre - self._y).square()

    def _error(self, errors: Tensor) -> float:
        """The share of wrong classes, or the root mean square."""
        return float(errors.mean() if self._task.classes else self._unit * errors.mean().sqrt())


def _rank_agreement(a: Tensor, b: Tensor) -> float:
    """Spearman's correlation, which a constant does not have."""
    if (a == a[0]).all() or (b == b[0]).all():
        return math.nan
    return float(spearmanr(a.numpy(), b.numpy()).statistic)
