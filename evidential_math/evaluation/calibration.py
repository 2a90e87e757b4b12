"""Split conformal prediction, and a temperature or scale for the predictive."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, distributions
from torch.distributions import Distribution

from ..families.scores import Array
from ..reference.archive import FORMAT_VERSION, Archive, Contents, File, load_as, write_archive
from ..reference.storage import StorageError
from .batches import (
    BY,
    Batch,
    By,
    Piece,
    Reader,
    batches,
    combined,
    each,
    joined,
    part_name,
    splits,
)
from .predictions import Model, Prediction, predictive_of
from .rounding import outward
from .stretched import ScaleFit, rescaled
from .thresholds import condensed, one_for_each_row, rows_needed, thresholds


@dataclass(frozen=True, eq=False)
class Calibration:
    """What `calibrate` learnt about one model. Give its methods that model's new predictions.

    Attributes:
        task: What the model predicts, such as ``"numbers"`` or ``"10 classes"``.
        scale: The factor of least NLL: a temperature for classes, and otherwise a multiple of
            the deviation. Above 1, the model was too sure. nan if y is a bounded number or count.
        nonconformity: How far the labels lay from their predictions, sorted: a value for each
            held-out row in each *cell*, which is a class of an output in a group.
        format_version: Version 1 was fitted to torch's own logits, which clamp ``probs``, and to
            coarser quantiles. It goes on reading those, so that its guarantee holds.
        groups: The names of the groups, if it was given any.
        shape: The numbers of groups, outputs and classes that have thresholds of their own.
        cells: Each nonconformity's flat index in that shape. None stands for zeros.
        crowd: The most classes that an output of a held-out row had.
    """

    task: str
    scale: float
    nonconformity: Tensor = field(repr=False)
    # The defaults are those of objects that were saved without these attributes.
    format_version: int = field(default=1, repr=False)
    groups: tuple[Any, ...] = field(default=(), repr=False)
    shape: tuple[int, ...] = (1, 1, 1)
    cells: Tensor | None = field(default=None, repr=False)
    crowd: int = field(default=1, repr=False)

    @torch.no_grad()
    def interval(
        self, q: Model, level: float = 0.9, *, groups: Any = None
    ) -> tuple[Tensor, Tensor]:
        """Closed intervals (low, high) that hold y with a probability of at least ``level``.

        They are the model's own 90% intervals, stretched about their medians. For vectors they
        make a box that holds the whole vector. With `too_few` held-out rows for the level they are
        unbounded, with a `RuntimeWarning`. The ends have q's dtype, or at least float32, and are
        rounded outward. If `calibrate` was given ``groups``, these are the groups of q's rows.
        """
        if self.task.endswith("classes"):
            raise TypeError("classes have no interval: use prediction_set")
        low, high = self._apply(q, level, groups).unbind(-1)
        return low.contiguous(), high.contiguous()

    @torch.no_grad()
    def prediction_set(self, q: Model, level: float = 0.9, *, groups: Any = None) -> Tensor:
        """Booleans [..., K]: sets that hold the label with a probability of at least ``level``.

        A set has the likeliest class, and each whose probability is above its own threshold
        (Sadinle, Lei and Wasserman 2019). Under one threshold for all classes, it may be empty.
        Classes with `too_few` held-out rows raise a `RuntimeWarning`. ``groups`` is as in
        `interval`.
        """
        if not self.task.endswith("classes"):
            raise TypeError(f"{self.task} have no prediction set: use interval")
        return self._apply(q, level, groups)

    def too_few(self, level: float = 0.9) -> dict[str, int]:
        """The cells that lack the held-out rows for a guarantee of their own, with their rows.

        Such classes share a threshold. A class that was never seen is in every set, and so are all
        classes of such an output or group. An interval is unbounded there.
        """
        return self._short(level, ())

    def predictive(self, q: Model) -> Distribution:
        """The distribution of y under `scale`. It has no guarantee of coverage.

        Numbers and counts keep their mean. Counts get a negative binomial, which is never narrower
        than a Poisson distribution. For numbers it computes in float64, if the device has that,
        since a stretch would magnify the rounding too.
        """
        if math.isnan(self.scale):
            raise TypeError("a predictive of bounded numbers has no scale: use interval")
        prediction = Prediction(q)
        self._require(prediction)
        if prediction.kind != "classes":
            return rescaled(prediction, self.scale, prediction.like)
        p = (
            predictive_of(prediction.given, "q")
            if self.format_version == 1
            else prediction.predictive
        )
        logits = (p.logits / self.scale).to(prediction.like)
        if isinstance(p, distributions.Categorical):
            return distributions.Categorical(logits=logits)
        limit = torch.finfo(logits.dtype).max  # torch's Bernoulli has no log_prob at ±inf
        return distributions.Bernoulli(logits=logits.clamp(-limit, limit))

    def save(self, path: File) -> None:
        """Write one ``.npz`` file of numbers and JSON, whole or not at all."""
        about, tensors = self._contents()
        write_archive(path, about | {"kind": "calibration"}, tensors)

    @classmethod
    def load(cls, path: File) -> Self:
        """`em.load`, for a file that must hold a calibration alone."""
        return load_as(cls, path)

    def _contents(self) -> Contents:
        names = "task", "format_version", "groups", "shape", "crowd"
        about = {name: getattr(self, name) for name in names}
        about["scale"] = None if math.isnan(self.scale) else self.scale
        tensors = {"nonconformity": self.nonconformity, "cells": torch.from_numpy(self._cells)}
        return {"calibration": about}, {f"calibration.{name}": x for name, x in tensors.items()}

    @classmethod
    def _from_archive(cls, archive: Archive, model: None = None) -> Self:
        with archive.parsing():
            about, stored = archive.about["calibration"], archive.under("calibration.")
            x, scale, version = stored["nonconformity"], about["scale"], about["format_version"]
            groups, shape = tuple(about.get("groups", ())), tuple(about.get("shape", cls.shape))
            more = groups, shape, stored.get("cells"), int(about.get("crowd", 1))
            new = cls(str(about["task"]), scale or math.nan, x, int(version), *more)
            if x.dim() == 1 and (x[1:] >= x[:-1]).all() and (scale is None or scale > 0):
                sizes = new._sizes
                if sizes.sum() == len(x) and sizes.ndim == 3 and len(sizes) == (len(groups) or 1):
                    return new
        raise StorageError(f"{archive.path} is damaged: its calibration is not valid")

    def _require(self, prediction: Prediction) -> None:
        if str(prediction) != self.task:
            raise ValueError(f"this calibration is for {self.task}, but q predicts {prediction}")

    @property
    def _cells(self) -> Array:
        return np.zeros(len(self.nonconformity), int) if self.cells is None else self.cells.numpy()

    @property
    def _sizes(self) -> Array:
        return np.bincount(self._cells, minlength=math.prod(self.shape)).reshape(self.shape)

    def _short(self, level: float, classes: Sequence[str]) -> dict[str, int]:
        sizes, (_, outputs, count) = self._sizes, self.shape
        found = {}
        for group, output, label in np.argwhere(sizes < rows_needed(level)).tolist():
            name = part_name(
                self.groups[group] if self.groups else None,
                output if outputs > 1 else None,
                (classes[label] if classes else label) if count > 1 else None,
            )
            found[name or "all labels"] = int(sizes[group, output, label])
        return found

    def _apply(self, q: Model, level: float, groups: Any, classes: Sequence[str] = ()) -> Tensor:
        """The sets, or the intervals' ends on a last axis. ``classes`` names them in a warning."""
        if groups is not None and not self.groups:
            raise ValueError(
                "this calibration holds for no single group: give calibrate the groups"
            )
        reader, rule, parts = Reader(), Rule(self, level, classes), []
        for piece in reader.pieces(Batch(q, groups=groups)):
            found, like = rule(piece, reader), piece.prediction.like
            if found.dtype == bool:
                parts.append(torch.tensor(found, device=like.device))
            else:
                parts.append(
                    torch.stack(outward(found[:, 0], found[:, 1], like.dtype), -1).to(like)
                )
        for caution in rule.cautions:
            warnings.warn(caution, RuntimeWarning, stacklevel=4)
        return torch.cat(parts).view(*reader.shape, parts[0].shape[-1])


class Rule:
    """A calibration at one level. It makes sets [elements, K] or intervals [elements, 2].

    Attributes:
        cautions: Where they were wider for want of held-out rows, as its keys.
    """

    def __init__(self, calibration: Calibration, level: float, classes: Sequence[str] = ()) -> None:
        self._fix = fix = calibration
        found = thresholds(fix.nonconformity.numpy(), fix._cells, fix._sizes, level, fix.crowd)
        self._thresholds = np.concatenate([found, np.full_like(found[:1], math.inf)])  # a new group
        self._known = {name: i for i, name in enumerate(fix.groups)}
        self._wide = "the intervals are unbounded"
        if fix.task.endswith("classes"):
            self._wide = "the sets hold every class"
        self.cautions: dict[str, None] = {}
        if short := fix._short(level, classes):
            listed = [
                f"{rows} for {name}".removesuffix(" for all labels") for name, rows in short.items()
            ]
            listed[5:] = [f"too few for {len(listed) - 5} more"] * (len(listed) > 5)
            result, outputs = f"there {self._wide}", fix.shape[1] > 1
            if fix.shape[2] > 1:
                result = "such classes share a threshold, or else are in every set"
            self.cautions[
                f"the level {level} needs {rows_needed(level)} held-out rows, and there were "
                f"{', '.join(listed)}: {result}"
                + ' (if axis 1 holds positions and not outputs, calibrate with by="class")'
                * outputs
            ] = None

    @np.errstate(all="ignore")
    def __call__(self, piece: Piece, reader: Reader) -> Array:
        prediction, old = piece.prediction, self._fix.format_version == 1
        self._fix._require(prediction)
        limits = self._limits(piece, reader)
        if prediction.kind == "classes":
            logs = prediction.log_probs
            if old:
                logs = prediction.log_probs_under(predictive_of(prediction.given, "q"))
            likeliest = logs == logs.max(1, keepdims=True) if limits.shape[1] > 1 else False
            return (-logs <= limits) | likeliest
        median, *reaches = _reaches(prediction, *[math.inf] * old)
        down, up = (np.nan_to_num(limits[:, 0] * x, nan=np.inf, posinf=np.inf) for x in reaches)
        low, high = median - down, median + up
        if prediction.kind == "counts":
            low, high = np.ceil(low).clip(min=0) + 0.0, np.floor(high)
        return np.stack([low, high], -1)

    def _limits(self, piece: Piece, reader: Reader) -> Array:
        """Each element's thresholds: one, or one for each class."""
        table, groups = self._thresholds, piece.groups
        if self._known and not reader.groups and len(groups):
            raise ValueError("this calibration has thresholds for each group: pass groups")
        if self._known:
            groups = np.array([self._known.get(name, -1) for name in reader.groups], int)[groups]
            for name in (name for name in reader.groups if name not in self._known):
                self.cautions[f"group {name!r} had no held-out rows: there {self._wide}"] = None
        else:
            groups = 0 * groups
        if (outputs := table.shape[1]) > 1 and reader.shape[1:] == (outputs,):
            return table[groups, piece.outputs]
        if outputs > 1:
            self.cautions[
                f"this calibration is for the shape [rows, {outputs}], and q has "
                f"{list(reader.shape)}: every element gets the widest output's threshold"
            ] = None
        return table.max(1)[groups]


@torch.no_grad()
@np.errstate(all="ignore")
def calibrate(
    q: Model | Iterable[Any],
    y: Any = None,
    *,
    by: By = BY,
    groups: Any = None,
    mask: Any = None,
    ignore_index: float | None = None,
) -> Calibration:
    """Mend a model's prediction for y, by split conformal prediction (Lei et al. 2018).

    If the held-out rows and a new one are exchangeable, its interval or set holds its label with
    at least the probability asked for, however wrong the model is. That holds for each class, each
    output and each group (Vovk 2012). It is an average over their rows, and not a promise for each
    input. It says nothing about the uncertainty of θ.

    Rows lie on axis 0. The elements of a row, such as an image's pixels, may depend on each other
    in any way, and the promise is then about the share of a new row's labels of a class.

    Args:
        q: A model's predictions or batches of them, as for `evaluate`, on rows that it was not
            fitted to.
        by: What gets thresholds of its own: ``"class"``, ``"output"`` or both. If y has the shape
            [rows, M], it has M outputs. None gives one threshold, which may miss a rare class.
        groups: A name or number for each row, such as its site. Each group gets its own too.
        y, mask, ignore_index: As for `evaluate`.

    A model that claims the deviation 1, where it is 3:

    >>> q = torch.distributions.Normal(torch.zeros(20_000), 1.0)
    >>> fix = calibrate(q, 3 * torch.randn(20_000))
    >>> round(fix.scale), fix.interval(torch.distributions.Normal(0.0, 1.0), 0.9)[1].round()
    (3, tensor(5.))
    """
    chosen, reader, scale = splits(by), Reader("q", ignore_index), ScaleFit()
    parts, pending = [], list[dict[str, Array]]()
    for piece in (x for batch in batches(q, y, groups, mask) for x in reader.pieces(batch)):
        if "output" in chosen and len(reader.widths) > 1:
            raise ValueError(
                f"y's number of outputs changes, at a batch of the shape {list(reader.shape)}: if "
                'axis 1 holds positions, such as tokens, pass by="class"'
            )
        scale.add(piece.prediction, piece.y)
        if pending and pending[-1]["rows"][-1] < piece.rows[0]:
            parts.append(_condensed(pending))
        pending.append(_distances(piece, "class" in chosen))
    parts += [_condensed(pending)] if pending else []
    if not parts:
        raise ValueError("q has no rows, or the mask keeps none")
    distances, rows, group, output, label, counts = joined(parts).values()
    outputs = reader.outputs if "output" in chosen and reader.kind != "vectors" else 1
    classes = reader.size if "class" in chosen and reader.kind == "classes" else 1
    shape, found = (len(reader.groups) or 1, outputs, classes), []
    for cell, some in each(np.ravel_multi_index((group, output % outputs, label), shape)):
        values = one_for_each_row(distances[some], counts[some], rows[some])
        cells = np.full(len(values), cell)
        found.append({"values": values, "cells": cells, "rows": np.unique(rows[some])})
    values, cells, rows = joined(found).values()
    crowd = int(np.unique(combined([rows, cells // classes]), return_counts=True)[1].max())
    order = np.argsort(values, kind="stable")
    layout = tuple(reader.groups), shape, torch.from_numpy(cells[order]), crowd
    nonconformity = torch.from_numpy(values[order])
    return Calibration(reader.task, scale.best(), nonconformity, FORMAT_VERSION, *layout)


def _distances(piece: Piece, by_class: bool) -> dict[str, Array]:
    """How far each label lies from its prediction, and where it belongs. A vector counts once."""
    prediction, y, step = piece.prediction, piece.y, 1
    if prediction.kind == "classes":
        distances = prediction.nll(y)
    else:
        (median, down, up), step = _reaches(prediction), prediction.size
        distances = np.abs(y - median) / np.where(y < median, down, up)
        distances = np.where(y == median, 0, distances).reshape(-1, step).max(1)
    places = {"rows": piece.rows, "groups": piece.groups, "outputs": piece.outputs}
    places["labels"] = y if by_class and prediction.kind == "classes" else 0 * piece.rows
    return {"distances": distances} | {key: x[::step].astype(np.int32) for key, x in places.items()}


def _condensed(pending: list[dict[str, Array]]) -> dict[str, Array]:
    """What is kept of some whole rows. It empties the list."""
    distances, *places = (columns := joined(pending)).values()
    pending.clear()
    kept, counts = condensed(distances, combined(places))
    return {name: x[kept] for name, x in columns.items()} | {"counts": counts}


def _reaches(prediction: Prediction, *resolution: float) -> tuple[Array, Array, Array]:
    """The median, and its distances to the ends of the 90% interval.

    Labels are measured in these, since the cdf of a model that is far too sure rounds to 1.
    """
    median = prediction.quantile(0.5, *resolution)
    low, high = prediction.interval(0.9, *resolution)
    margin = 0.5 if prediction.kind == "counts" else 0.0
    return median, median - low + margin, high - median + margin
