"""Hands rows that no model saw to `evaluate` and `calibrate`, with their units and clusters."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evidential_math.evaluation import Calibration, Evaluation, calibrate, evaluate
from evidential_math.evaluation.estimates import Estimate
from evidential_math.evaluation.indexing import taken
from evidential_math.evaluation.parts import worst
from evidential_math.evaluation.verdicts import Range, coverage_gap, judge_coverage, overall
from evidential_math.reference import Reference
from evidential_math.reference.distances import LEVEL

from .splitting import packed
from .tasks import Task

_COMPARISONS = 4  # of scores, in one recommendation
_MOST_UNBOUNDED = 0.1  # of the rows, which add a point at most to the coverage


def alone(theta: dict[str, Tensor]) -> Reference:
    """One model in the form of an ensemble, which needs two members."""
    return Reference({part: torch.stack([x, x]) for part, x in theta.items()})


@dataclass(frozen=True, eq=False)
class Labels:
    """The encoded targets of rows that no model saw. Errors allow for dependence in a cluster.

    Attributes:
        groups: A name for each row, if each group is to be covered on its own.
    """

    task: Task
    y: Tensor
    clusters: list[np.ndarray]
    groups: np.ndarray | None = None

    def by_row(self, values: list[float]) -> list[float]:
        """A value for each of `evaluate`'s elements, put back into the order of the rows."""
        positions, filled = packed(len(self.y), self.clusters)
        return [values[i] for i in positions[filled].argsort()]

    def clearly_lower(self, first: Any, second: Any, score: str, ensemble: Reference) -> bool:
        """Whether the first model's score is below the second's, for other rows and seeds too.

        The spread of the score over a deep ensemble's members stands for that of another training.
        """
        members = {
            str(i): alone({part: x[i] for part, x in ensemble.samples.items()})
            for i in range(len(next(iter(ensemble.samples.values()))))
        }
        found = self.evaluate({"first": first, "second": second} | members)
        gap, error = found.difference("second", "first", score)
        training = np.std([found.scores[name][score] for name in members], ddof=1)
        error = math.sqrt(error**2 + 2 * training**2)
        return Range.around(gap, error, found["rows"] - 1, _COMPARISONS).side() > 0

    def calibrate(self, q: Any) -> Calibration:
        """In the target's units. A cluster counts once, so the guarantee is for a new cluster."""
        return calibrate(**self._arranged(q=q, y=self.y), **self._parts)

    def conformal(self, fix: Calibration, q: Any, outside: Tensor, units: int) -> dict[str, Any]:
        """What the calibrated intervals or sets hold, with their classes and groups, worst first.

        ``outside`` marks the region ``out``, and ``units`` counts the distinct groups or times.
        """
        options: Any = self._parts | {"calibration": fix, "classes": self.task.classes}
        found, fringe = (
            evaluate(**self._arranged(rows, q=q, y=self.y), **options) for rows in (None, outside)
        )
        share, error, rows = (
            found.scores["coverage"],
            found.standard_errors["coverage"],
            len(self.y),
        )
        allowed = Estimate(share, np.array([error])).allowed_share(units)
        if not self.clusters:
            # The split is random, so the calibration's rows are evidence too. Among all rows the
            # threshold has a known rank, and the share below it a beta distribution (Wilks 1941).
            own = len(fix.nonconformity)
            rank = min(math.ceil(round((own + 1) * LEVEL, 6)), own) + round(share * rows)
            low = Range.of_share(rank / (own + rows), own + rows).low
            allowed = Range(min(low, share), allowed.high)
        parts = {name: found.parts[name] for name in worst(found.parts)}
        # A part has too few rows to pass, but it has its guarantee: it counts if it falls short.
        short = [
            x["verdict"]
            for x in parts.values()
            if x["verdict"] == "failed" or x["coverage"] < LEVEL - 2 * coverage_gap(LEVEL)
        ]
        verdict = judge_coverage(allowed.within(0, LEVEL), LEVEL, LEVEL)  # it promises no less
        # Unbounded intervals always hold the label. Those of a small group do not condemn the rest.
        sizes = list(parts.values()) or [{"width": found.scores["width"], "rows": rows}]
        unbounded = np.average(
            [math.isinf(x["width"]) for x in sizes], weights=[x["rows"] for x in sizes]
        )
        verdict = "failed" if unbounded > _MOST_UNBOUNDED else overall([verdict, *short])
        return {
            "level": LEVEL,
            "coverage": share,
            "standard_error": error,
            "allowed": allowed,
            "verdict": verdict,
            "coverage_out": fringe.scores["coverage"],
            "width": found.scores["width"],
            "unbounded": float(unbounded),
            "parts": parts,
            "short": len(short),
            "cautions": [x for x in found.cautions if x.startswith(("In the calib", "No label"))],
        }

    def evaluate(
        self, models: Any, reference: Reference | None = None, rows: Tensor | None = None
    ) -> Evaluation:
        """In the target's units, on the rows that ``rows`` marks, or on all."""
        given = self._arranged(rows, q=models, y=self.y, reference=reference)
        return evaluate(**given, level=LEVEL, by=None)

    @property
    def _parts(self) -> dict[str, Any]:
        positions, _ = packed(len(self.y), self.clusters)
        return {
            "by": "class",
            "groups": None if self.groups is None else self.groups[positions.numpy()],
        }

    def _arranged(self, rows: Tensor | None = None, **given: Any) -> dict[str, Any]:
        """In the target's units, with a cluster on each line, and the ``mask`` of these rows."""
        positions, filled = packed(len(self.y), self.clusters)

        def arranged(q: Any) -> Any:
            if isinstance(q, dict):
                return {name: arranged(x) for name, x in q.items() if x is not None}
            q = self.task.in_target_units(q)
            return q[positions] if isinstance(q, Tensor) else taken(q, (positions,))

        return arranged(given) | {"mask": filled if rows is None else filled & rows[positions]}
