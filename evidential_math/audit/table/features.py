"""Chooses the rows and columns that are used, and turns them into a matrix."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .reading import MISSING, TableError, listed, require_columns, require_distinct, typed

FEWEST_ROWS = 50
MOST_LEVELS = 100
MOST_FEATURES = 1000
_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|index|idx|row|key|no\.?|#)|unnamed: \d+)|.*[a-z]I[dD]"
)


@dataclass(frozen=True, eq=False)
class Table:
    """Complete rows, in columns of floats or of text, and an account of what was left out."""

    features: pd.DataFrame
    target: pd.Series
    dropped_rows: list[dict[str, Any]]  # a reason, and the rows' labels
    dropped_columns: list[dict[str, str]]
    notes: list[str]


def as_frame(data: Any) -> pd.DataFrame:
    """A DataFrame with text for names. An array's columns are x0, x1 and so on."""
    if not isinstance(data, pd.DataFrame):
        values = data.numpy(force=True) if isinstance(data, Tensor) else data
        if np.ndim(values) not in (1, 2):
            shape = list(np.shape(values))
            raise TableError(f"data must be a DataFrame or have shape [N, features], got {shape}")
        data = pd.DataFrame(values)
        data.columns = [f"x{i}" for i in range(data.shape[1])]
    names = [str(name) for name in data.columns]
    require_distinct(names)
    return data.set_axis(names, axis=1)


def labels(column: pd.Series) -> pd.Series:
    """Values as text, with 2.0 as "2" so that it does not matter how they were stored."""

    def label(value: Any) -> str:
        whole = isinstance(value, float | np.floating) and float(value).is_integer()
        return str(int(value)) if whole else str(value).strip()

    return column.astype(object).map(label, na_action="ignore").fillna("").astype(object)


def plain(column: pd.Series, categorical: bool = False) -> pd.Series:
    """Floats or text, with NaN for what is missing or infinite."""
    kinds = pd.api.types
    if categorical or isinstance(column.dtype, pd.CategoricalDtype) or kinds.is_bool_dtype(column):
        text = labels(column)
        return text.where(text != "")
    if kinds.is_complex_dtype(column):
        raise TableError(f"column {column.name!r} holds complex numbers: split it in two")
    column = column.astype(float) if kinds.is_numeric_dtype(column) else typed(labels(column))
    return column.where(np.isfinite(column)) if is_numeric(column) else column


def is_numeric(column: pd.Series) -> bool:
    return bool(pd.api.types.is_float_dtype(column))


def clean(data: Any, target: Any, categorical: Collection[Any], ignore: Collection[Any]) -> Table:
    frame = as_frame(data)
    if np.ndim(target) == 0:
        name = str(target)
        require_columns(frame, [name])
    else:
        values: Any = target.numpy(force=True) if isinstance(target, Tensor) else target
        if np.shape(values) not in ((len(frame),), (len(frame), 1)):
            raise TableError(f"target must have shape [{len(frame)}], got {list(np.shape(values))}")
        indexed = isinstance(data, pd.DataFrame) and isinstance(values, pd.Series | pd.DataFrame)
        if indexed and not values.index.equals(frame.index):
            raise TableError("data and target have different indices: align them first")
        name = str(getattr(values, "name", None) or "y")
        require_distinct([*frame.columns, name])
        frame = frame.copy()
        frame[name] = pd.DataFrame(values).iloc[:, 0].array
    categorical, ignore = ([str(x) for x in names] for names in (categorical, ignore))
    require_columns(frame, [*categorical, *ignore])
    if name in ignore:
        raise TableError(f"the target {name!r} cannot be named in --ignore")
    if len(frame) < FEWEST_ROWS:
        raise TableError(f"the table has {len(frame)} rows, and an audit needs {FEWEST_ROWS}")

    used = frame.drop(columns=ignore)
    frame = pd.DataFrame({key: plain(x, key in categorical) for key, x in used.items()})
    reasons = dict.fromkeys(ignore, "ignored on request")
    for key, column in frame.drop(columns=name).items():
        if reason := _useless(column, key in categorical):
            reasons[key] = reason
    frame = frame.drop(columns=[key for key in reasons if key not in ignore])
    if frame.shape[1] < 2:
        causes = "; ".join(f"{key!r}: {why}" for key, why in list(reasons.items())[:5])
        raise TableError(f"no column is left to predict {name!r} from ({causes or 'no other'})")

    dropped = []
    for key in dict.fromkeys([name, *frame.columns]):
        if (gaps := frame[key].isna()).any():
            rows = [x if isinstance(x, int) else str(x) for x in frame.index[gaps].tolist()]
            dropped.append({"reason": f"{key!r} is missing or infinite", "rows": rows})
            frame = frame[~gaps]
    if len(frame) < FEWEST_ROWS:
        worst = max(dropped, key=lambda group: len(group["rows"]))
        raise TableError(
            f"{len(frame)} complete rows are left, and an audit needs {FEWEST_ROWS}: "
            f"{worst['reason']} in {len(worst['rows'])} rows; fill them, or use --ignore"
        )
    columns = [{"column": key, "reason": why} for key, why in reasons.items()]
    return Table(frame.drop(columns=name), frame[name], dropped, columns, _doubts(frame, name))


def _useless(column: pd.Series, categorical: bool) -> str | None:
    present = column.dropna()
    distinct = present.nunique()
    if len(present) < len(column) / 2:
        return f"missing in {len(column) - len(present)} of {len(column)} rows"
    if distinct == 1:
        return "constant"
    if is_numeric(column):
        named = _IDENTIFIER.fullmatch(str(column.name))
        unique = distinct == len(present) and (present % 1 == 0).all()
        return "an identifier: a different whole number in each row" if named and unique else None
    if distinct > min(MOST_LEVELS, len(present) / 2) and not categorical:
        return f"text with {distinct} different values, such as {present.iloc[0][:40]!r}"
    return None


def _doubts(frame: pd.DataFrame, target: str) -> list[str]:
    """Notes on cells and columns that are used as they are, but may be mistakes in the table."""
    notes = []
    for name, column in frame.items():
        if not is_numeric(column):
            levels = pd.Series(column.unique(), dtype=object)
            if (alike := levels.str.casefold().duplicated(keep=False)).any():
                notes.append(f"In {name!r}, {listed(levels[alike])} count as different labels.")
            if len(blanks := levels[levels.str.lower().isin(MISSING)]):
                notes.append(
                    f"In {name!r}, {blanks.iloc[0]!r} counts as a label. If it stands for no "
                    "value, name it in --missing."
                )
        elif (far := _far_off(column)).any():
            notes.append(
                f"{name!r} is {column[far].iloc[0]:g} in row {column.index[far][0]}, far from all "
                "usual values. If that stands for no value, name it in --missing."
            )
        elif name != target and (np.diff(np.sort(column)) == 1).all():
            notes.append(f"{name!r} numbers the rows. If it is an identifier, name it in --ignore.")
    if (copies := int(frame.duplicated().sum())) > len(frame) / 20:
        notes.append(
            f"{copies} rows repeat another, so some held-out rows have a twin in training."
        )
    return notes


def _far_off(column: pd.Series) -> pd.Series:
    """Values such as 999999, which would squeeze all others together once standardised."""
    low, middle, high = column.quantile([0.1, 0.5, 0.9])
    return ((column - middle).abs() > 100 * (high - low)) & (high > low)


@dataclass(frozen=True)
class Encoder:
    """Standardises numbers, and gives each label a column of 0 and 1.

    Attributes:
        columns: For each name, its ``mean`` and ``deviation``, or its ``levels``.
    """

    columns: dict[str, dict[str, Any]]

    @classmethod
    def fit(cls, features: pd.DataFrame) -> Self:
        columns = {
            name: moments(x) if is_numeric(x) else {"levels": sorted(x.unique())}
            for name, x in features.items()
        }
        sizes = {name: len(x.get("levels", [0])) for name, x in columns.items()}
        if (total := sum(sizes.values())) > MOST_FEATURES:
            raise TableError(
                f"the columns make {total} features, one for each number or label, and the limit "
                f"is {MOST_FEATURES}: name some in --ignore"
            )
        return cls(columns)

    def __call__(self, features: pd.DataFrame) -> Tensor:
        """[N, features]. A label that `fit` did not see is 0 in all of its columns."""
        blocks = [
            features[name].to_numpy(object)[:, None] == np.array(about["levels"], object)
            if "levels" in about
            else (features[[name]].to_numpy() - about["mean"]) / about["deviation"]
            for name, about in self.columns.items()
        ]
        return torch.tensor(np.hstack(blocks)).float()


def moments(column: pd.Series) -> dict[str, Any]:
    size = column.abs().max() or 1.0  # so that no square overflows
    deviation = (column / size).std(ddof=0) * size if column.nunique() > 1 else size
    return {"mean": float((column / size).mean() * size), "deviation": float(deviation)}
