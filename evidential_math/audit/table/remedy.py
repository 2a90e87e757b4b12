"""A fitted network, with the coding of its table and a conformal calibration."""

import warnings
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

import evidential_math as em
from evidential_math._tables.cells import labels, normal_form
from evidential_math.evaluation import Calibration
from evidential_math.reference import Linearised
from evidential_math.reference.archive import Archive, Contents, class_of
from evidential_math.reference.predictor import Predictor, required

from . import migration
from .encoding import FLAGS, Encoder
from .features import as_frame
from .networks import Model, Networks, perceptron
from .tasks import Task


class Remedy(Predictor):
    """The `Predictor` for a table's raw rows, from `audit`: a network behind the columns' encoder.

    Its x is a DataFrame that has `columns`, in any order and among any others, or an array like the
    one that was audited. It returns a family in float64 and in the target's units. A gap or a new
    label is imputed, with a `RuntimeWarning`; `table` flags each one. `calibrate` takes y as the
    table has it.

    Attributes:
        network: The `Distilled` or `Linearised`, for encoded rows.
        caution: The test that it failed in its audit, if any.
        calibrate_by: The column that gives each row's group, where ``groups`` is not passed.
        own_network: Whether it runs in the ``model`` that `audit` was given. None if it comes from
            release 0.1, and may do so.
    """

    network: Predictor
    calibrate_by: str | None = None
    _kind = "table"

    def __init__(
        self,
        network: Predictor,
        encoder: Encoder,
        task: Task,
        calibration: Calibration | None = None,
        caution: str | None = None,
        own_network: bool | None = False,
        calibrate_by: str | None = None,
    ) -> None:
        super().__init__(None)
        self.network, self._encoder, self._task = network, encoder, task
        self.calibration, self.caution, self.own_network = calibration, caution, own_network
        self.calibrate_by = calibrate_by

    @property
    def columns(self) -> list[str]:
        """Those that it reads."""
        return list(self._encoder.columns)

    @property
    def classes(self) -> list[str]:
        """The labels, in the order of the `Dirichlet`'s last axis. Empty for other tasks."""
        return list(dict.fromkeys(map(normal_form, self._task.classes)))

    def forward(self, x: Any) -> em.Family:
        frame = as_frame(x)
        features, flags = self._encoder.read(frame)
        if len(imputed := np.argwhere((flags > 0) & (flags != FLAGS.index("far") + 1))):
            row, column = imputed[0]
            message = (
                f"{len(imputed)} cells are imputed, first {self.columns[column]!r} in row "
                f"{frame.index[row]} ({FLAGS[flags[row, column] - 1]}): `table` flags each"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return self._predict(features)

    def table(self, rows: Any, level: float = 0.9, *, groups: Any = None) -> pd.DataFrame:
        """What ``evidential predict`` adds to the rows, under their index.

        The columns are ``prediction``; ``interval_low`` and ``interval_high``, or a
        ``probability_`` for each class and the ``prediction_set``; ``aleatoric`` and
        ``epistemic``, which are standard deviations, or entropies in nats for classes; and
        ``flags``. Without a `calibration`, intervals and sets are the model's own. ``groups`` is
        for a calibration that was given some.
        """
        frame = as_frame(rows)
        features, flags = self._encoder.read(frame)
        q: Any = self._predict(features)
        found = (self._classes if self.classes else self._numbers)(
            q, level, self._groups(frame, groups)
        )
        found["flags"] = words = np.full(len(frame), "", object)
        for row, column in np.argwhere(flags):
            flag = f"{FLAGS[flags[row, column] - 1]}: {self.columns[column]}"
            words[row] += f"; {flag}" if words[row] else flag
        return pd.DataFrame({name: np.asarray(x) for name, x in found.items()}, frame.index)

    def _groups(self, x: Any, groups: Any) -> Any:
        return self._encoder.groups(as_frame(x), self.calibrate_by) if groups is None else groups

    def _labels(self, y: Any) -> Any:
        return pd.Index(self.classes).get_indexer(labels(pd.Series(y))) if self.classes else y

    def _contents(self) -> Contents:
        about, tensors = self.network._contents()
        table = {
            "columns": self._encoder.columns,
            "task": asdict(self._task),
            "caution": self.caution,
            "calibrate_by": self.calibrate_by,
            "own_network": self.own_network,
        }
        return about | {"network": self.network._kind, "table": table}, tensors

    @classmethod
    def _restored(cls, archive: Archive, model: Model | None) -> Self:
        with archive.parsing():
            if archive.about["format_version"] == 1:
                migration.upgrade(archive)
            table, kind = archive.about["table"], class_of(archive.about["network"])
            encoder, task = Encoder(table["columns"]), Task(**table["task"])
            caution, own = table["caution"], table["own_network"]
            by = (by := table.get("calibrate_by")) and encoder.labelled(by)
        network = None  # `distil` always has its own
        if kind is Linearised:
            if model is None and own is None:
                own = migration.has_own_network(archive) or None
            with torch.random.fork_rng([]):
                make = required(archive, model) if own else model or perceptron
                network = Networks(make, encoder.features, task).first_order()
        return cls(kind._restored(archive, network), encoder, task, None, caution, own, by)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_model" in state:  # saved whole by release 0.1, when this was no module
            parts = (state[x] for x in ("_model", "_encoder", "_task", "calibration", "caution"))
            Remedy.__init__(self, *parts, own_network=None)  # type: ignore[misc]
        else:
            super().__setstate__(state)

    def _predict(self, features: pd.DataFrame) -> em.Family:
        with torch.no_grad():
            q = self._task.in_target_units(self.network(self._encoder(features)))
        if len(classes := self.classes) == len(self._task.classes):
            return q
        # An older file may hold one class in two normal forms. Their concentrations add up.
        same = [[normal_form(x) == name for name in classes] for x in self._task.classes]
        return em.Dirichlet(q.concentration @ torch.tensor(same).double(), validate_args=False)

    def _numbers(self, q: Any, level: float, groups: Any) -> dict[str, Any]:
        fix, (_, aleatoric, epistemic) = self.calibration, q.variance_decomposition()
        low, high = fix.interval(q, level, groups=groups) if fix else q.predictive().interval(level)
        if fix and self._task.counts:  # the Poisson's own noise is often far too small
            aleatoric = aleatoric.maximum(fix.predictive(q).variance - epistemic)
        return {
            "prediction": q.marginals()[self._task.part].mean,
            "interval_low": low,
            "interval_high": high,
            "aleatoric": aleatoric.sqrt(),
            "epistemic": epistemic.sqrt(),
        }

    def _classes(self, q: Any, level: float, groups: Any) -> dict[str, Any]:
        names, probs = np.array(self.classes, object), q.mean
        if self.calibration:
            chosen = self.calibration._apply(q, level, groups, self.classes)
        else:  # a class is in the smallest set if the likelier ones fall short of the level
            chosen = (probs[:, None] * (probs[:, None] > probs[..., None])).sum(-1) < level
        return {
            "prediction": names[probs.argmax(-1).numpy()],
            **{f"probability_{name}": p for name, p in zip(names, probs.T, strict=True)},
            "prediction_set": np.array(["; ".join(names[x]) for x in chosen.numpy()], object),
            "aleatoric": em.measures.aleatoric_entropy(q),
            "epistemic": em.measures.mutual_information(q),
        }
