"""The user's rows as batches (x, y), whether they come as arrays or from a loader."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils import data

from ..._torch_internals import tree_leaves
from ..plan import as_data

Batch = tuple[Any, Any]  # y is a tensor, or None without labels
LABELS = "labels"  # the key of y in Hugging Face's batches
# What a loader over some of the rows takes over from the user's.
_SETTINGS = (
    "collate_fn",
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


@dataclass(frozen=True)
class Arrays:
    """Tensors or arrays, which are not copied, so that a memory map stays on the disk."""

    x: Any
    y: Any
    size: int

    def __len__(self) -> int:
        return len(self.x)

    def __iter__(self) -> Iterator[Batch]:
        for start in range(0, len(self), self.size):
            some = self[start : start + self.size]
            yield as_data(some.x), None if some.y is None else as_data(some.y)

    def __getitem__(self, rows: Any) -> "Arrays":
        return replace(self, x=self.x[rows], y=None if self.y is None else self.y[rows])

    def for_fit(self) -> tuple[Any, ...]:
        return self.x, self.y


@dataclass(frozen=True)
class Indexed:
    """Rows of a `DataLoader`'s data set, which are read in a fixed order."""

    name: str
    loader: Any
    rows: Any
    size: int

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Batch]:
        return iter(Stream(self.name, self._loader()))

    def __getitem__(self, rows: Any) -> "Indexed":
        return replace(self, rows=self.rows[rows])

    def for_fit(self) -> tuple[Any, ...]:
        shuffle = type(self.loader.sampler) is not data.SequentialSampler
        options = {name: getattr(self.loader, name) for name in ("drop_last", "generator")}
        return (self._loader(shuffle=shuffle, **options),)

    def _loader(self, **options: Any) -> Any:
        options |= {name: getattr(self.loader, name) for name in _SETTINGS}
        subset = data.Subset(self.loader.dataset, self.rows.tolist())
        return data.DataLoader(subset, self.size, **options)


@dataclass(frozen=True)
class Stream:
    """Any other iterable of batches, of which no single row can be asked for."""

    name: str
    batches: Iterable[Any]

    def __iter__(self) -> Iterator[Batch]:
        labelled = None
        for number, batch in enumerate(self.batches):
            place = f"batch {number} of {self.name}"
            x, y = split(batch, place)
            if labelled not in (None, labelled := y is not None):
                raise ValueError(f"{place}: all batches must have labels, or none")
            yield x, y
        if labelled is None:
            raise ValueError(f"{self.name} yields no batch: a generator can be read only once")


Rows = Arrays | Indexed | Stream


def arrays(names: tuple[str, str], x: Any, y: Any, size: int) -> Arrays:
    rows = Arrays(_array(names[0], x), None if y is None else _array(names[1], y), size)
    if y is not None and len(rows.y) != len(rows):
        raise ValueError(
            f"{' and '.join(names)} must have one length, got {len(rows)} and {len(rows.y)}"
        )
    return rows


def is_loader(values: Any) -> bool:
    whole = isinstance(values, Mapping | str) or hasattr(values, "shape")
    return isinstance(values, Iterable) and not whole


def loaded(name: str, loader: Any) -> Indexed | Stream:
    """Indexed if it is torch's own, and yields each of its rows once in a pass."""
    if type(loader).__iter__ is data.DataLoader.__iter__ and loader.batch_size:
        sampler, rows = loader.sampler, None
        if type(sampler) is data.SubsetRandomSampler:
            rows = np.array([int(row) for row in sampler.indices])
        elif type(sampler) is data.SequentialSampler or (
            type(sampler) is data.RandomSampler and not sampler.replacement
        ):
            rows = np.arange(len(loader.dataset))
        if rows is not None and len(rows) == len(sampler) > 0:
            return Indexed(name, loader, rows, loader.batch_size)
    return Stream(name, loader)


def split(batch: Any, place: str) -> Batch:
    if isinstance(batch, tuple | list):
        if len(batch) not in (1, 2):
            raise TypeError(
                f"{place} has {len(batch)} parts: yield (x, y), with several inputs as a tuple x"
            )
        x, y = (*batch, None)[:2]
    else:  # a batch of PyTorch Geometric's graphs holds its y too
        x, y = batch, batch.get(LABELS) if isinstance(batch, Mapping) else getattr(batch, "y", None)
    x = dict(x) if isinstance(x, Mapping) else as_data(x) if isinstance(x, np.ndarray) else x
    return x, None if y is None else as_data(_array(f"the y in {place}", y))


def spaced(rows: Rows, most: int) -> Rows:
    """At most so many rows, evenly spaced. Of a stream, whole batches, and at least one."""
    if not isinstance(rows, Stream):
        return rows[:: math.ceil(len(rows) / most)]
    kept, sizes, step = [], [], 1
    for number, (x, y) in enumerate(rows):
        if number % step == 0:
            kept.append((x, y))
            tensors = (z for z in tree_leaves((y, x)) if isinstance(z, Tensor) and z.dim())
            sizes.append(len(next(tensors, [x])))
        if sum(sizes) > most and len(kept) > 1:
            kept, sizes, step = kept[::2], sizes[::2], 2 * step
    return Stream(rows.name, kept)


def _array(name: str, values: Any) -> Any:
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        raise ValueError(
            f"{name} has masked entries: leave their rows out, or mark gaps in y by NaN"
        )
    if isinstance(values, data.Dataset | data.DataLoader | Mapping):
        raise TypeError(f"{name} is a {type(values).__name__}: pass a loader, and y in its batches")
    rows = values.detach() if isinstance(values, Tensor) else np.asarray(values)
    if isinstance(rows, np.ndarray) and rows.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a tensor or numeric array, got {type(values).__name__}")
    if rows.ndim == 0 or len(rows) == 0:
        raise ValueError(f"{name} must have rows on axis 0, got the shape {list(rows.shape)}")
    return rows
