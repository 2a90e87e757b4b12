"""The distilled network together with the coding of the table that it was fitted to."""

import os
from dataclasses import asdict
from typing import Any, Self

import pandas as pd
import torch

import evidential_math as em
from evidential_math.reference import Distilled, StorageError

from .features import Encoder, as_frame, is_numeric, plain
from .reading import TableError, listed, require_columns
from .tasks import Task

FORMAT_VERSION = 1


class Remedy:
    """Gives the bootstrap ensemble's uncertainty for raw rows, in one forward pass.

    It comes from `audit`, or from `Remedy.load`.
    """

    def __init__(self, model: Distilled, encoder: Encoder, task: Task) -> None:
        self._model, self._encoder, self._task = model, encoder, task

    @property
    def columns(self) -> list[str]:
        """Those that `predict` reads."""
        return list(self._encoder.columns)

    @property
    def classes(self) -> list[str]:
        """The labels, in the order of the `Dirichlet`'s last axis. Empty for other tasks."""
        return list(self._task.classes)

    def predict(self, rows: Any) -> em.Family:
        """A `Dirichlet`, `NormalInverseGamma` or `Gamma`, in float64 and the target's units.

        Args:
            rows: A DataFrame that has `columns`, in any order and among any others, or an array
                like the one that was audited.

        Raises:
            TableError: If a column or a cell is missing, or a label was in no training row.
        """
        frame = as_frame(rows)
        require_columns(frame, self.columns)
        features = {}
        for name, about in self._encoder.columns.items():
            column = features[name] = plain(frame[name], "levels" in about)
            if "levels" in about:
                bad, wanted = ~column.isin(about["levels"]), f"one of {listed(about['levels'])}"
            else:
                bad, wanted = column.isna() | (not is_numeric(column)), "a finite number"
            if bad.any():
                row, value = next(iter(frame[name][bad].astype(object).items()))
                raise TableError(f"column {name!r} must be {wanted}, but row {row} has {value!r}")
        with torch.no_grad():
            return self._task.in_target_units(self._model(self._encoder(pd.DataFrame(features))))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one ``.npz`` archive, as `Distilled.save` does, with the coding as its metadata."""
        coding = {"columns": self._encoder.columns, "task": asdict(self._task)}
        self._model.metadata = {"table": {"format_version": FORMAT_VERSION} | coding}
        self._model.save(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote.

        Raises:
            StorageError: If the file is damaged, has a newer format, or is not from an audit.
        """
        model = Distilled.load(path)
        try:
            table = model.metadata["table"]
            if (version := table["format_version"]) == FORMAT_VERSION:
                return cls(model, Encoder(table["columns"]), Task(**table["task"]))
        except (KeyError, TypeError):
            raise StorageError(
                f"{path} describes no table: read it with em.reference.Distilled.load"
            ) from None
        raise StorageError(
            f"{path} has format version {version}, and this release reads {FORMAT_VERSION}"
        )
