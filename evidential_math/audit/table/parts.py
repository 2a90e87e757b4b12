"""A table in its four parts, encoded as its training rows decide."""

from typing import Any

import numpy as np

from evidential_math.families.base import Family

from .encoding import Encoder
from .features import Cleaned, is_numeric
from .labels import Labels
from .splitting import clusters, remote, split
from .tasks import Task, choose


class SplitTable:
    """``roles`` names the columns of the groups and of the time, if the user gave any.

    Attributes:
        calibrate_by: The column whose labels each get thresholds of their own, if any.
        training, validation, calibration, held_out: Each part's inputs and targets.
        labels: The held-out targets, with their clusters.
        outside: Which held-out rows lie at the table's fringe.
    """

    def __init__(
        self,
        table: Cleaned,
        task: str | type[Family] | None,
        roles: dict[str, str],
        most_training: int,
        seed: int,
        calibrate_by: str | None = None,
    ) -> None:
        kind, self._reason = choose(table.target, task)
        self.table, self.roles = table, roles
        self.rows = rows = split(len(table.target), most_training, seed, table.groups, table.times)
        self.encoder = Encoder.fit(table.features.iloc[rows.training])
        self.task = Task.fit(kind, table.target, table.target.iloc[rows.training])
        self.training, self.validation, self.calibration, self.held_out = (
            (self.encoder(table.features.iloc[part]), self.task.encode(table.target.iloc[part]))
            for part in rows
        )
        self.calibrate_by = calibrate_by and self.encoder.labelled(calibrate_by)
        together = self.clusters(rows.held_out)
        self.labels = Labels(self.task, self.held_out[1], together, self._groups(rows.held_out))
        self.outside = remote(self.held_out[0], self.training[0])

    def clusters(self, rows: np.ndarray) -> list[np.ndarray]:
        return clusters(rows, self.table.groups, self.table.times)

    @property
    def calibration_labels(self) -> Labels:
        """Groups count once. Blocks of time do not, since along time nothing is guaranteed."""
        together = clusters(self.rows.calibration, self.table.groups, None)
        return Labels(self.task, self.calibration[1], together, self._groups(self.rows.calibration))

    def _groups(self, rows: np.ndarray) -> np.ndarray | None:
        return self.encoder.groups(self.table.features.iloc[rows], self.calibrate_by)

    @property
    def held_out_units(self) -> int:
        """The distinct groups or times among the held-out rows, or else those rows."""
        table, rows = self.table, self.rows.held_out
        marks = (x[rows] for x in (table.groups, table.times) if x is not None)
        return min(map(len, map(set, marks)), default=len(rows))

    def described(self) -> dict[str, Any]:
        """The table's part of ``results.json``."""
        table, total = self.table, len(self.table.target)
        counts = {name: len(part) for name, part in self.rows._asdict().items()}
        return {
            "target": table.target.name,
            "task": self.task.kind,
            "task_reason": self._reason,
            "classes": self.task.classes,
            "split": self.roles,
            "calibrate_by": self.calibrate_by,
            "rows": counts | {"complete": total, "unused": total - sum(counts.values())},
            "columns": {
                name: "numeric" if is_numeric(x) else "categorical"
                for name, x in table.features.items()
            },
            "dropped_rows": table.dropped_rows,
            "dropped_columns": table.dropped_columns,
            "held_out": {
                "rows": table.target.index[self.rows.held_out].tolist(),
                "regions": ["out" if far else "in" for far in self.outside.tolist()],
            },
        }
