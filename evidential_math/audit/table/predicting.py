"""Writes a remedy's predictions for a file of new rows, a part at a time."""

from collections import Counter
from pathlib import Path

import pandas as pd

from evidential_math._files import replacing

from .cells import Spelling
from .errors import require_columns
from .reading import Reader
from .remedy import FLAGS, Remedy

_FORMULA = "=", "+", "-", "@"  # a spreadsheet computes a cell that starts so


def write_predictions(remedy: Remedy, reader: Reader, out: Path, level: float) -> Counter[str]:
    """Copy each row with its prediction. Returns the number of ``"rows"``, and of each flag's."""
    counts: Counter[str] = Counter()
    numeric = [name for name, about in remedy._encoder.columns.items() if "levels" not in about]
    texts = [name for name in remedy.columns if name not in numeric]
    with replacing(out) as file:
        for i, (rows, spelling) in enumerate(reader.chunks(texts)):
            require_columns(rows.columns, remedy.columns)
            features = {name: reader.blanked(rows[name]) for name in remedy.columns}
            if spelling != Spelling():
                for name in numeric:
                    features[name] = spelling.plain(features[name])
                    rows[name] = rows[name].mask(_is_number(features[name]), features[name])
            found = remedy.table(pd.DataFrame(features), level)
            counts["rows"] += len(found)
            flags = found["flags"].astype(object)
            counts.update({x: int(flags.str.contains(f"(?:^|; ){x}: ").sum()) for x in FLAGS})
            while clashes := rows.columns.intersection(found.columns).tolist():
                rows = rows.rename(columns={name: f"{name}_input" for name in clashes})
            whole = pd.concat([rows, found], axis=1).apply(_as_text)
            header = i == 0 and _as_text(whole.columns.to_series()).tolist()
            whole.to_csv(file, index=False, header=header, lineterminator="\r\n")
    return counts


def _is_number(words: pd.Series) -> pd.Series:
    return pd.to_numeric(words, errors="coerce").abs() < float("inf")


def _as_text(column: pd.Series) -> pd.Series:
    """With an apostrophe before what a spreadsheet would take for a formula."""
    if column.dtype.kind == "f" or column.empty:
        return column
    risky = column.str.startswith(_FORMULA).to_numpy(copy=True)
    risky[risky] = ~_is_number(column[risky])
    return column.mask(risky, "'" + column) if risky.any() else column
