"""Reads predictions and their labels, a batch at a time and a large batch in pieces."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributions
from torch.distributions import Distribution

from ..families.scores import Array
from ..reference.distribution import Reference
from .indexing import blocks, layout
from .mixtures import as_model, is_ensemble
from .predictions import Prediction

By = str | Collection[str] | None
BY = "class", "output"
MOST_OUTPUTS = 2000  # a longer axis is taken for positions


class Batch(NamedTuple):
    """``place`` names it in a message, and is empty for the only one."""

    q: Any
    y: Any = None
    groups: Any = None
    mask: Any = None
    place: str = ""


def batches(q: Any, y: Any, groups: Any, mask: Any) -> Iterator[Batch]:
    """The arguments as one batch; or without y, the batches that q yields."""
    if y is not None:
        yield Batch(q, y, groups, mask)
        return
    whole = isinstance(q, Distribution | Reference | Mapping | Tensor) or is_ensemble(q)
    if whole or not isinstance(q, Iterable):
        raise TypeError("y is missing: pass the labels, or an iterable of batches (q, y)")
    if groups is not None or mask is not None:
        raise TypeError("each batch has its own: yield (q, y, groups), and mask by ignore_index")
    place = ""
    for number, batch in enumerate(q):
        place = f" of batch {number}"
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3) or batch[1] is None:
            raise TypeError(f"the parts{place} must be (q, y) or (q, y, groups)")
        yield Batch(*batch)._replace(place=place)
    if not place:
        raise ValueError("q yields no batch: a generator can be read only once")


def splits(by: By) -> set[str]:
    chosen = {by} if isinstance(by, str) else set(by or ())
    if not chosen <= {*BY}:
        raise ValueError(f'by must be "class", "output", both or None, got {by!r}')
    return chosen


class Piece(NamedTuple):
    """Elements of a batch, each with its label and the numbers of its row, group and output."""

    prediction: Prediction
    y: Array
    rows: Array
    groups: Array
    outputs: Array


class Reader:
    """Numbers the rows and the groups of one model's batches, and checks that they fit together.

    Attributes:
        task, kind, size: As a `Prediction` has them.
        groups: The number of each group's name, in the order in which they came.
        shape: That of the last batch's y.
        widths: The numbers of outputs that the batches had.
    """

    def __init__(self, name: str = "q", ignore_index: float | None = None) -> None:
        self.name, self._ignored = name, ignore_index
        self.task, self.kind, self.size, self.groups = "", "", 1, dict[Any, int]()
        self.shape, self._rows, self.widths = torch.Size(), 0, set[int]()

    @property
    def outputs(self) -> int:
        """M if every y had the shape [rows, M], and otherwise 1: the other axes are positions."""
        return max(self.widths) if len(self.widths) == 1 else 1

    def pieces(self, batch: Batch, cut: bool = True) -> Iterator[Piece]:
        """In the order of y's elements. Without labels, a piece's are empty."""
        q, start = as_model(batch.q, self.name + batch.place), 0
        if isinstance(q, distributions.OneHotCategorical):
            batch = batch._replace(y=_from_one_hot(batch.y, q))
            q = q._categorical
        for where, part in blocks(q) if cut else [((), q)]:
            at = ", ".join(f"{x.start}:{x.stop}" for x in where)
            place = f"[{at}]" * bool(at) + batch.place
            prediction = Prediction(part, self.name + place)
            if not start:
                whole = layout(q)[0] if where else prediction.predictive.batch_shape
                y, mask, groups = self._begin(batch, prediction, whole)
                event, first = prediction.predictive.event_shape, self._rows
                self._rows += whole[0] if whole else 1
            kept = mask[where]
            if y is not None and self._ignored is not None:
                values = y[where].double()  # an unsigned dtype would wrap −100 around
                gaps = values.isnan() if math.isnan(self._ignored) else values == self._ignored
                kept = kept & ~gaps.reshape(*kept.shape, event.numel()).any(-1)
            prediction.keep(kept)
            flat, start = start + prediction.index, start + prediction.shape.numel()
            if batch.y is None or len(flat):
                yield Piece(
                    prediction,
                    flat[:0] if y is None else prediction.labels(y[where], f"y{place}"),
                    first + flat // max(whole[1:].numel() * event.numel(), 1),
                    groups[where].ravel()[prediction.index // event.numel()],
                    flat % _width(self.shape),
                )

    def _begin(
        self, batch: Batch, prediction: Prediction, shape: torch.Size
    ) -> tuple[Tensor | None, Tensor, Array]:
        """A batch's labels, mask and groups, in its shape."""
        if self.task and self.task != str(prediction):
            raise ValueError(f"{prediction.name} predicts {prediction}, and not {self.task}")
        if self._rows and bool(self.groups) != (batch.groups is not None) and shape.numel():
            raise ValueError(f"the groups{batch.place}: all batches must have them, or none")
        self.task, self.kind, self.size = str(prediction), prediction.kind, prediction.size
        self.shape = shape + prediction.predictive.event_shape
        if shape.numel():
            self.widths.add(_width(self.shape))
        y = None if batch.y is None else _tensor(batch.y, f"y{batch.place}")
        mask = torch.ones((), dtype=torch.bool, device="cpu").expand(shape)
        if batch.mask is not None:
            masked = np.ma.is_masked(batch.mask)
            mask = _tensor(np.ma.filled(batch.mask, False) if masked else batch.mask, "mask")
            if mask.dtype != torch.bool or mask.shape != shape:
                raise ValueError(
                    f"mask must be boolean with the shape {list(shape)}, got {mask.dtype} with "
                    f"{list(mask.shape)}"
                )
        if y is not None and y.shape != self.shape:
            raise ValueError(
                f"y{batch.place} must have the shape {list(self.shape)}, as {self.name} predicts "
                f"{prediction} with the batch shape {list(shape)}, got {list(y.shape)}"
            )
        if np.ma.is_masked(batch.y):
            mask = mask & ~_tensor(np.ma.getmaskarray(batch.y).reshape(*shape, -1).any(-1), "y")
        return y, mask, self._numbered(batch, shape)

    def _numbered(self, batch: Batch, shape: torch.Size) -> Array:
        if batch.groups is None:
            return np.broadcast_to(np.zeros((), int), shape)
        given = batch.groups
        listed = given.tolist() if hasattr(given, "tolist") else given
        names = np.array(listed)
        if names.dtype.kind not in "biufU" or ((x := np.array(listed, object)) != x).any():
            raise ValueError(f"groups{batch.place} must be strings or numbers, without gaps")
        names = names.reshape(-1, *[1] * (len(shape) - 1)) if names.ndim == 1 and shape else names
        if names.ndim not in (0, len(shape)) or not all(
            a in (1, b) for a, b in zip(names.shape, shape, strict=False)
        ):
            raise ValueError(
                f"groups{batch.place} must have one name for each row, or broadcast to the batch "
                f"shape {list(shape)}, got {list(np.shape(given))}"
            )
        distinct, inverse = np.unique(names, return_inverse=True)
        numbers = [self.groups.setdefault(name, len(self.groups)) for name in distinct.tolist()]
        return np.broadcast_to(np.array(numbers, int)[inverse].reshape(names.shape), shape)


class Sample:
    """Columns of numbers for all elements that are added, or for ``most`` of them at random.

    The choice depends only on how many there are, so it is the same for any batches and any model.
    """

    def __init__(self, most: int) -> None:
        self._most, self._parts = most, list[dict[str, Array]]()
        self._rng, self._bar, self._size = np.random.default_rng(0), 1.0, 0

    def add(self, **columns: Array) -> None:
        keys = self._rng.random(len(next(iter(columns.values()))))
        new = np.flatnonzero(keys <= self._bar)
        self._parts.append({name: x[new] for name, x in (columns | {"key": keys}).items()})
        self._size += len(new)
        if self._size > 1.25 * self._most:
            self._parts = [self.columns()]

    def columns(self) -> dict[str, Array]:
        """Those with the least keys, in the order in which they came. It empties the sample."""
        found = joined(self._parts)
        if self._size > self._most:
            self._bar = np.partition(found["key"], self._most - 1)[self._most - 1]
            kept, self._size = found["key"] <= self._bar, self._most
            for name, x in found.items():
                found[name] = x[kept]
        return found


def joined(parts: list[dict[str, Array]]) -> dict[str, Array]:
    """Whole columns. Their parts are given up one column at a time, which saves memory."""
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}


def combined(keys: Iterable[Array]) -> Array:
    """One number for each combination of whole numbers, in their lexical order."""
    flat: Any = 0
    for x in keys:
        flat = np.add(flat * (int(x.max()) + 1), x, dtype=np.int64)
    return flat


def each(numbers: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct number with its positions, in their order."""
    order = np.argsort(numbers, kind="stable")
    for some in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        yield int(numbers[some[0]]), some


def part_name(group: Any = None, output: int | None = None, label: Any = None) -> str:
    """Such as "class 1 of output 3 in group 'north'"."""
    named = (("class", label), ("output", output))
    inner = " of ".join(f"{word} {x!r}" for word, x in named if x is not None)
    return " in ".join(filter(None, [inner, f"group {group!r}" * (group is not None)]))


def _width(shape: torch.Size) -> int:
    return shape[1] if len(shape) == 2 and 0 < shape[1] <= MOST_OUTPUTS else 1


def _from_one_hot(y: Any, q: distributions.OneHotCategorical) -> Tensor | None:
    """A vector that is not one-hot becomes the label −1, which is refused unless it is left out."""
    if y is None:
        return None
    if (y := _tensor(np.ma.filled(y, -1) if np.ma.is_masked(y) else y, "y")).shape != q.param_shape:
        raise ValueError(f"y must be one-hot with the shape {[*q.param_shape]}, got {[*y.shape]}")
    return y.byte().argmax(-1).where(q.support.check(y), -1)


def _tensor(x: Any, name: str) -> Tensor:
    if isinstance(x, Tensor):
        return x.detach().cpu()
    values = np.array(x)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, got the dtype {values.dtype}")
    return torch.from_numpy(values)
