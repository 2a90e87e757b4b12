"""Predictions from a table, with a column for each parameter."""

import itertools
import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from .._files import require_unpackable
from .._tables.cells import MISSING, columns_named, labels, matched, normal_form
from .._tables.errors import TableError, listed
from .._tables.reading import TOTALS, TableReader
from ..families.likelihood import likelihood_of
from ..reference.distribution import Reference

_ROUNDING = 1e-4  # by which a probability may lie outside 0 to 1
_REAL, _POSITIVE, _PROBABILITY = "a finite number", "a positive number", "a probability"
_REQUIREMENTS: dict[str, Any] = {
    _REAL: np.isfinite,
    _POSITIVE: lambda x: np.isfinite(x) & (x > 0),
    _PROBABILITY: lambda x: x.between(-_ROUNDING, 1 + _ROUNDING),
    "a count": lambda x: (x >= 0) & (x % 1 == 0),
    "0 or 1": lambda x: x.isin([0, 1]),
}
_TARGETS = {"binary": "0 or 1", "counts": "a count"}
_PREDICTED = "prediction", "aleatoric", "epistemic"  # columns that `evidential predict` writes
_SUMMARIES = TOTALS | {"mean", "average", "avg", "median", "std", "overall"}


class PredictionFile:
    """One model's predictions. Without ``classes``, they are the names in its columns, if any.

    Attributes:
        prediction: A member of the family, or torch's distribution, that ``family`` names.
        y, mask: If it is ``labelled``: the labels, with 0 for none, and which rows have one.
        groups: Each row's text in the column ``group``, if one is named.
    """

    def __init__(
        self,
        reader: TableReader,
        family: str,
        targets: Sequence[str],
        classes: Sequence[str] = (),
        labelled: bool = True,
        group: str | None = None,
    ) -> None:
        likelihood = likelihood_of(family)
        ordinary = re.sub("[-_]", "", family.lower()) == likelihood._spellings[0]
        self._class: Any = likelihood._first_order if ordinary else likelihood.family
        self._kind, self._targets = likelihood._kind, [*map(normal_form, targets)]
        self.classes = [*map(normal_form, classes)]
        if len(targets) > 1 and self._kind != "vectors":
            raise ValueError(f"--family {family} takes only one --target")
        if classes and (self._kind != "classes" or len({*self.classes}) < len(classes)):
            raise ValueError("--classes takes distinct names, for dirichlet or categorical")
        self._group, self.groups = group and normal_form(group), list[str]()
        parts = reader.parts()
        first = next(parts)
        try:
            self._stems = self._parameters(list(first.columns))
            names = [column for stem in self._stems for column in self._columns(stem)]
            self._values = self._read(reader, [*names, *self._targets * labelled], first, parts)
            self.prediction = self._prediction()
            if labelled:
                self._label(guessed=not classes)
        except ValueError as error:
            named = f"{reader.path} " in f"{error} "
            raise TableError(str(error) if named else f"{reader.path}: {error}") from None

    def _parameters(self, names: list[str]) -> dict[str, Any]:
        """How the columns start, and the constraint of each parameter."""
        known = dict(self._class.arg_constraints)
        if self._kind == "classes":
            known |= {"probability": known["probs"]} if "probs" in known else {}
            ends = {
                stem: [x[len(stem) + 1 :] for x in names if x.lower().startswith(f"{stem}_")]
                for stem in sorted(known, key=lambda x: (x == "probability", x))
            }
            stem = next(filter(ends.get, ends), next(iter(known)))
            self.classes = self.classes or ends[stem]
            if len(self.classes) < 2:
                raise TableError(
                    f"it needs a column {stem}_CLASS for each of two or more classes, and has "
                    f"{listed(names)}"
                )
            return {stem: known[stem]}
        for other in "logits", "precision_matrix", "scale_tril":  # torch's second forms
            known.pop(other, None)
        if known.keys() <= {"loc", "scale", "rate"} and not matched(known, names):
            return dict.fromkeys(_PREDICTED, constraints.real) if "epistemic" in names else known
        return known

    def _columns(self, stem: str) -> list[str]:
        ends = itertools.product(self.classes or self._targets, repeat=self._stems[stem].event_dim)
        return ["_".join([stem, *end]) for end in ends]

    def _read(
        self,
        reader: TableReader,
        names: list[str],
        first: pd.DataFrame,
        rest: Iterable[pd.DataFrame],
    ) -> pd.DataFrame:
        """These columns as floats. A class is its place among the classes."""
        found = columns_named(first.columns, names)
        texts = self._targets if self.classes else []
        spelling = reader.spelling(first[[found[x] for x in found if x not in texts]])
        values = []
        for rows in itertools.chain([first], rest):
            filled = rows[(rows != "").any(axis=1)]
            for column in columns_named(rows.columns, filter(None, [self._group])).values():
                words = labels(reader.blanked(filled[[column]])[column])
                _require(repr(column), words.where(words != ""), words != "", "a group's name")
                self.groups += words.tolist()
            part = reader.blanked(filled[list(found.values())].set_axis(list(found), axis=1))
            numbers = spelling.numbers(part)
            for i, name in enumerate(found):
                if name in texts:
                    numbers[:, i] = self._places(labels(part[name]))
                elif np.isnan(numbers[:, i]).any():
                    numbers[:, i] = spelling.expected(part[name], strict=True)[0]
            values.append(pd.DataFrame(numbers, part.index, list(found)))
        reader.refuse_a_summary(rows, _SUMMARIES - {x.lower() for x in self.classes})
        if not sum(map(len, values)):
            raise TableError("it has no rows under its header")
        return pd.concat(values)

    def _places(self, words: pd.Series) -> pd.Series:
        places = {name: i for i, name in enumerate(self.classes)}
        codes = words.map(matched(words.unique(), places)).map(places)
        valid = codes.notna() | words.str.lower().isin(MISSING)
        _require(repr(words.name), words, valid, f"one of the classes {listed(places)}")
        return codes

    def _prediction(self) -> Distribution:
        found, size = {}, len(self.classes or self._targets)
        for stem, constraint in self._stems.items():
            positive = hasattr(getattr(constraint, "base_constraint", constraint), "lower_bound")
            need = _PROBABILITY if stem.startswith("prob") else _POSITIVE if positive else _REAL
            values = torch.stack([self._checked(x, need) for x in self._columns(stem)], -1)
            found[stem] = values.reshape(-1, *[size] * constraint.event_dim)
        if "prediction" in found:
            moments = found["prediction"], found["aleatoric"].hypot(found["epistemic"])
            return self._class(*moments[: len(self._class.arg_constraints)])
        if not self.classes:
            return self._class(**found)
        sums = pd.Series(values.sum(-1).numpy(), self._values.index)
        if need == _PROBABILITY:
            what = f"the sum of the probabilities of the classes {listed(self.classes)}"
            _require(what, sums, (sums - 1).abs() < 0.02, "1")
            return self._class(logits=values.log())
        wholes = (1,) if positive else (1, 100)  # concentrations may sum to 100
        if (values >= 0).all() and any(((sums / x - 1).abs() < 0.02).all() for x in wholes):
            raise TableError(
                f"the columns {stem}_CLASS hold probabilities, as they sum to {sums.iloc[0]:.0f} "
                "in every row. Give them from 0 to 1 as probs_CLASS, with --family categorical"
            )
        return self._class(**found)

    def _label(self, guessed: bool) -> None:
        self.mask = torch.tensor(self._values[self._targets].notna().all(axis=1).to_numpy())
        if not self.mask.any():
            raise TableError(f"no row has a label in {listed(self._targets)}")
        self._values = self._values.fillna(0)
        need = _TARGETS.get(self._kind, _REAL)
        y = torch.stack([self._checked(name, need) for name in self._targets], -1)
        self.y = y if self._kind == "vectors" else y[:, 0].long() if self.classes else y[:, 0]
        stem = next(iter(self._stems))
        if self.classes and guessed and not stem.startswith("prob"):  # those must sum to 1 anyway
            self._refuse_other_columns(stem, set(self.y[self.mask].tolist()))

    def _refuse_other_columns(self, stem: str, labelled: set[int]) -> None:
        """A class may lack rows, but so does a column such as ``logits_max``, which is none.

        It passes for a class if it is numbered like one that has rows, and is not the largest in
        every row, as a total called ``concentration_0`` is.
        """
        values = self._values[self._columns(stem)].to_numpy()
        largest = (values >= values.max(1, keepdims=True)).all(0)
        forms = [re.sub(r"\d+", "0", name) for name in self.classes]
        known = {forms[i] for i in labelled}
        for i, name in enumerate(self.classes):
            if i not in labelled and (largest[i] or forms[i] not in known):
                raise TableError(
                    f"no row has the label {name!r}, so the column '{stem}_{name}' may not be a "
                    "class. List the classes with --classes"
                )

    def _checked(self, name: str, need: str) -> Tensor:
        column = self._values[name]
        _require(repr(name), column, _REQUIREMENTS[need](column), need)
        values = torch.tensor(column.to_numpy())
        last, above = values[-1], values[:-1]
        many = need == _POSITIVE and len(above) >= 10 and last > 2 * above.max()
        if many and abs(last / above.sum() - 1) < 1e-3:
            raise TableError(f"the last row holds the total of the column {name!r}: delete it")
        return values.clamp(0, 1) if need == _PROBABILITY else values


def _require(what: str, cells: pd.Series, valid: pd.Series, requirement: str) -> None:
    if len(wrong := cells[~valid]):
        got = "nothing" if wrong.iloc[:1].hasnans else repr(wrong.tolist()[0])
        raise TableError(f"in row {wrong.index[0]}, {what} must be {requirement}, got {got}")


def read_reference(path: Path) -> Reference:
    """From an ``.npz`` file with the arrays of `Reference.samples`."""
    with path.open("rb") as file:
        require_unpackable(file)
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                return Reference({name: torch.from_numpy(stored[name]) for name in stored})
        except (zipfile.BadZipFile, EOFError, TypeError, ValueError):
            raise ValueError(f"{path} is not an .npz file of numeric arrays") from None
