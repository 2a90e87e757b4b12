"""Scores every model on the held-out labels, beside gradient boosting and a constant."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from torch import Tensor

from evidential_math.evaluation import Calibration, evaluate
from evidential_math.evaluation.estimates import mean
from evidential_math.reference import Reference

from .splitting import packed
from .tasks import Task

LEVEL = 0.9
BOOSTING, CONSTANT = "gradient boosting", "constant"
_CLEAR = 3  # deviations, beyond which a difference counts


def yardsticks(task: Task, x: Tensor, y: Tensor, held_out: Tensor) -> dict[str, Reference]:
    """scikit-learn's models with their defaults, as ensembles. Only their centres count."""
    if task.classes:
        models = HistGradientBoostingClassifier, DummyClassifier()
    else:
        models = HistGradientBoostingRegressor, DummyRegressor()
    found = {}
    boosting = models[0](early_stopping=False, random_state=0)
    for name, model in (BOOSTING, boosting), (CONSTANT, models[1]):
        model.fit(x.numpy(), y.numpy())
        if task.classes:  # a class may be missing from the training rows
            probs = np.full((len(held_out), len(task.classes)), 1e-9)
            probs[:, model.classes_] += model.predict_proba(held_out.numpy())
            theta = {"probs": probs / probs.sum(1, keepdims=True)}
        else:
            centre = model.predict(held_out.numpy())
            theta = {"mean": centre, "variance": np.ones_like(centre)}
            theta = {"rate": centre.clip(min=1e-9)} if task.kind == "counts" else theta
        found[name] = _alone({part: torch.tensor(v) for part, v in theta.items()})
    return found


def _alone(theta: dict[str, Tensor]) -> Reference:
    """One model in the form of an ensemble, which needs two members."""
    return Reference({part: torch.stack([x, x]) for part, x in theta.items()})


@dataclass(frozen=True, eq=False)
class Labels:
    """The held-out rows' encoded targets. Errors allow for the dependence within a cluster."""

    task: Task
    y: Tensor
    clusters: list[np.ndarray]

    def scores(self, model: Any, reference: Reference | None = None) -> dict[str, Any]:
        """`evaluate`'s scores and their errors, in the target's units."""
        found = self._evaluate(model, reference)
        return {"scores": found.scores, "standard_errors": found.standard_errors}

    def clearly_lower(self, first: Any, second: Any, score: str, ensemble: Reference) -> bool:
        """Whether the first model's score is below the second's, for other rows and seeds too.

        The spread of the score over a deep ensemble's members stands for that of another training.
        """
        members = {
            str(i): _alone({part: x[i] for part, x in ensemble.samples.items()})
            for i in range(len(next(iter(ensemble.samples.values()))))
        }
        found = self._evaluate({"first": first, "second": second} | members)
        gap, error = found.difference("second", "first", score)
        training = np.std([found.scores[name][score] for name in members], ddof=1)
        return bool(gap > _CLEAR * math.sqrt(error**2 + 2 * training**2))

    def conformal(self, calibration: Calibration, q: Any, outside: Tensor) -> dict[str, Any]:
        """What the calibrated intervals or sets hold. ``outside`` marks the region ``out``."""
        q, y = self.task.in_target_units(q), self.task.in_target_units(self.y)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of too few rows
            if self.task.classes:
                sets = calibration.prediction_set(q, LEVEL)
                held, size = sets[torch.arange(len(y)), y], sets.sum(-1).double()
            else:
                low, high = calibration.interval(q, LEVEL)
                held, size = (low <= y) & (y <= high), high - low
        positions, filled = packed(len(y), self.clusters)
        coverage = mean(held[positions[filled]].numpy(), filled.nonzero()[:, 0].numpy())
        error = max(coverage.error, math.sqrt(LEVEL * (1 - LEVEL) / len(y)))
        # The calibration's own rows leave its threshold uncertain too.
        chance = math.sqrt(error**2 * (1 + len(y) / len(calibration.nonconformity)))
        return {
            "level": LEVEL,
            "coverage": coverage.value,
            "standard_error": error,
            "coverage_out": float(held[outside].double().mean()),
            "width": float(size.mean()),
            "too_low": coverage.value < LEVEL - _CLEAR * chance,
        }

    def _evaluate(self, models: Any, reference: Reference | None = None) -> Any:
        positions, filled = packed(len(self.y), self.clusters)

        def arranged(q: Any) -> Any:
            if isinstance(q, dict):
                return {name: arranged(x) for name, x in q.items()}
            q = self.task.in_target_units(q)
            if isinstance(q, Reference):
                return Reference({part: x[:, positions] for part, x in q.samples.items()})
            return q[positions]

        reference = reference and arranged(reference)
        y = arranged(self.y)
        return evaluate(arranged(models), y, reference=reference, level=LEVEL, mask=filled)
