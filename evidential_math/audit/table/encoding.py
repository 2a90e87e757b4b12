"""Turns a table's columns into a matrix, with scikit-learn. What it learnt fits in JSON."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from evidential_math._tables.cells import Spelling, columns_named, matched, normal_form
from evidential_math._tables.errors import TableError, listed

from .features import is_numeric, plain

FLAGS = "missing", "not a number", "new label", "far"
MOST_FEATURES = 5000
_FARTHEST = 1e6  # deviations; a feature beyond float32 would turn the prediction into NaN


@dataclass(frozen=True)
class Encoder:
    """Imputes and standardises numbers, and gives each label a column of 0 and 1.

    Attributes:
        columns: For each name, its ``levels``; or its ``mean``, ``deviation``, ``median``,
            ``low`` and ``high``. A column that had ``gaps`` gets a feature that marks them.
    """

    columns: dict[str, dict[str, Any]]

    @property
    def features(self) -> int:
        return sum(len(x.get("levels", [0])) + x["gaps"] for x in self.columns.values())

    @classmethod
    def fit(cls, features: pd.DataFrame) -> Self:
        columns = {
            name: {"gaps": bool(x.hasnans)}
            | ({} if is_numeric(x) else {"levels": sorted(x.dropna().unique())})
            for name, x in features.items()
        }
        if (total := cls(columns).features) > MOST_FEATURES:
            raise TableError(
                f"the columns make {total} features, one for each number, label and column with "
                f"gaps, and the limit is {MOST_FEATURES}: name some in --ignore"
            )
        if numeric := [name for name, about in columns.items() if "levels" not in about]:
            imputer = SimpleImputer(strategy="median", keep_empty_features=True)
            x = imputer.fit_transform(features[numeric].to_numpy())
            mean, deviation = moments(x)
            # Standardised, a bit that is seldom set would outweigh all the others.
            bits = ((x == 0) | (x == 1)).all(0)
            found = {
                "mean": mean,
                "deviation": np.where(bits, 1.0, deviation),
                "median": imputer.statistics_,
                "low": x.min(0),
                "high": x.max(0),
            }
            for i, name in enumerate(numeric):
                about: dict[str, Any] = {key: float(values[i]) for key, values in found.items()}
                columns[name] |= about
        return cls(columns)

    def read(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
        """The features, and for each cell 0 or its flag's place in `FLAGS`, from 1."""
        found, features, flags = columns_named(frame.columns, self.columns), {}, []
        for name, about in self.columns.items():
            column: Any = frame[found[name]]
            word: Any = False
            if "levels" in about:
                column = plain(column, categorical=True)
                known = matched(column.dropna().unique(), map(normal_form, about["levels"]))
                gap, new, far = column.isna(), ~column.isin(known), False
                column = column.map(known).astype(object).where(~new, column)
            else:
                values, word = Spelling().expected(column, strict=False)
                column, margin = plain(pd.Series(values)), about["deviation"]
                gap, new = column.isna() & ~word, False
                far = ~column.between(about["low"] - margin, about["high"] + margin)
            features[name] = column.array
            flags.append(np.select(np.broadcast_arrays(gap, word, new, far), [1, 2, 3, 4]))
        return pd.DataFrame(features), np.stack(flags, 1)

    def labelled(self, name: str) -> str:
        """The name of a column of labels, as it is spelled here."""
        known = [key for key, about in self.columns.items() if "levels" in about]
        if name not in (found := matched([name], known)):
            raise TableError(
                f"--calibrate-by must name a column of labels that the model reads "
                f"({listed(known) or 'it has none'}), got {name!r}: for numbers, add --categorical"
            )
        return found[name]

    def groups(self, frame: pd.DataFrame, name: str | None) -> np.ndarray | None:
        """Each row's label in that column, if one is named. Gaps are the group ''."""
        if name is None:
            return None
        return Encoder({name: self.columns[name]}).read(frame)[0][name].fillna("").to_numpy(object)

    def __call__(self, features: pd.DataFrame) -> Tensor:
        """[N, features], in the columns' order. A gap or a new label is 0 in all its columns."""
        numeric = [name for name, about in self.columns.items() if "levels" not in about]
        blocks = {}
        if numeric and len(features):
            stored = pd.DataFrame([self.columns[name] for name in numeric])
            imputer, scaler = SimpleImputer().fit([stored["median"].tolist()]), StandardScaler()
            scaler.mean_, scaler.scale_ = stored["mean"].to_numpy(), stored["deviation"].to_numpy()
            with np.errstate(over="ignore"):
                x = scaler.transform(imputer.transform(features[numeric].to_numpy(float)))
            blocks = dict(zip(numeric, x.clip(-_FARTHEST, _FARTHEST).T[..., None], strict=True))
        parts = []
        for name, about in self.columns.items():
            if "levels" in about:
                places, levels = pd.Index(map(normal_form, about["levels"]), object).factorize()
                hot = levels.get_indexer(features[name])[:, None] == places
                # An older file may hold one label in two normal forms, which then share its 1.
                parts.append(hot / hot.sum(1, keepdims=True).clip(min=1))
            else:
                parts.append(blocks.get(name, np.zeros((0, 1))))
        marked = [name for name, about in self.columns.items() if about["gaps"]]
        parts.append(features[marked].isna().to_numpy(float))
        return torch.from_numpy(np.hstack(parts, dtype=np.float32))


def moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the deviation of each column. That of a constant is its size."""
    size = np.abs(x).max(0)
    size[size == 0] = 1.0
    scaler = StandardScaler().fit(x / size)  # so that no square overflows
    return scaler.mean_ * size, scaler.scale_ * size
