"""Reads a CSV file, and decides which of its columns hold numbers."""

import csv
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

MOST_BYTES = 100_000_000
MOST_COLUMNS = 2000
_EVIDENCE = 5000  # rows that decide the decimal mark; a later one that disagrees is an error
_SEPARATORS = ",", ";", "\t", "|"
MISSING = "", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "?", "-", "–", "—", "."
_GROUPED = r"[-+]?[1-9]\d{{0,2}}({0}\d{{3}})+({1}\d*)?"  # 1,234.5
_DRESSED = r"[-+(]?[$€£¥<>~']? ?[-+]?\d[\d.,' \u00a0\u202f]*[%$€£¥)-]?"  # $1,200, 12% and 1 200
_ADVICE = "check the quotes, --separator, and --skip-rows for lines above the header"


class TableError(ValueError):
    """A table cannot be audited as it stands. The message names the cause and what settles it.

    Options are spelled as on the command line: ``--skip-rows`` is the argument ``skip_rows``.
    """


def read_table(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8-sig",
    skip_rows: int = 0,
    missing: Collection[str] = (),
    categorical: Collection[str] = (),
    ignore: Collection[str] = (),
) -> pd.DataFrame:
    """A CSV file of at most 100 MB, with float columns for numbers and text for the rest.

    Names and cells lose the spaces around them. An empty cell is missing. So is ``NA``, ``null``,
    ``?`` or the like in a column of numbers, but among text it is a label like any other. The
    index holds each row's number as a spreadsheet shows it.

    Args:
        path: The file, with a header.
        separator: By default, that of comma, semicolon, tab and ``|`` which the header has most of.
        decimal: ``"."`` or ``","``. By default a comma if numbers such as 0,5 leave no doubt.
        thousands: The character between groups of three digits, if there is one.
        encoding: Of the file's text.
        skip_rows: Lines above the header.
        missing: More words that stand for a missing value, in any column.
        categorical: Columns to keep as text, even if they look like numbers.
        ignore: Columns that are kept as text too, since they will not be used.

    Raises:
        TableError: If the file could be read in two ways, or in none.
    """
    if (size := Path(path).stat().st_size) > MOST_BYTES:
        raise TableError(
            f"{path} has {size / 1e6:.0f} MB, and the limit is {MOST_BYTES / 1e6:.0f} MB: "
            "pass a random sample of its rows"
        )
    if decimal not in (None, ".", ","):
        raise TableError(f"--decimal must be '.' or ',', got {decimal!r}")
    if thousands is not None and thousands not in {",", ".", "'", " "} - {decimal}:
        raise TableError(
            "--thousands must be a comma, point, apostrophe or space, and not the decimal mark, "
            f"got {thousands!r}"
        )
    raw, separator = _parse(path, "\t" if separator == r"\t" else separator, encoding, skip_rows)
    cells = _cells(raw, path)
    cells = cells.mask(cells.isin([word.strip() for word in missing]), "")
    require_columns(cells, [*categorical, *ignore])
    texts = {*categorical, *ignore}
    if decimal is None:
        free = cells.drop(columns=list(texts))
        decimal = {",": ".", ".": ","}.get(thousands or "") or _decimal(free, separator)
    return pd.DataFrame(
        {
            name: column.where(column != "") if name in texts else typed(column, decimal, thousands)
            for name, column in cells.items()
        }
    )


def typed(text: pd.Series, decimal: str = ".", thousands: str | None = None) -> pd.Series:
    """A column of stripped text as floats if it holds numbers, or else with NaN where empty."""
    codes, distinct = pd.factorize(text)  # so that each distinct word is parsed once
    words = pd.Series(distinct, dtype=object)
    plain = words
    if thousands:
        plain = plain.str.replace("[\u00a0\u202f]", " ", regex=True)
        grouped = plain.str.fullmatch(_GROUPED.format(f"[{thousands}]", f"[{decimal}]"))
        plain = plain.mask(grouped, plain.str.replace(thousands, ""))
    if decimal == ",":
        plain = plain.str.translate(str.maketrans(",.", ".,"))
    numbers = pd.to_numeric(plain.str.replace("−", "-"), errors="coerce").astype(float)
    other = words[numbers.isna()]
    other = other[~other.str.lower().isin(MISSING)]
    if other.empty and numbers.notna().any():
        return pd.Series(numbers.to_numpy()[codes], text.index, name=text.name)
    dressed = other[other.str.fullmatch(_DRESSED)]
    numeric = np.isin(codes, [*numbers.dropna().index, *dressed.index]).sum()
    if numeric <= np.isin(codes, other.index.difference(dressed.index)).sum():
        return text.where(text != "")
    stray = text[np.isin(codes, other.index)]
    place = f"column {text.name!r} holds numbers, but row {stray.index[0]} has {stray.iloc[0]!r}"
    if other.index[0] in dressed.index:
        raise TableError(
            f"{place}: set --decimal or --thousands, or remove the unit, or name the column in "
            "--categorical or --ignore"
        )
    raise TableError(
        f"{place}: correct it, or pass --missing {stray.iloc[0]!r}, or name the column in "
        "--categorical or --ignore"
    )


def require_columns(table: pd.DataFrame, names: Iterable[Any]) -> None:
    for name in names:
        if name not in table.columns:
            raise TableError(f"there is no column {name!r}: the table has {listed(table.columns)}")


def require_distinct(names: list[str]) -> None:
    if repeated := [name for name, n in pd.Series(names).value_counts().items() if n > 1]:
        raise TableError(f"several columns are called {repeated[0]!r}: rename all but one")


def listed(items: Iterable[Any], most: int = 12) -> str:
    shown = [repr(item) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def _parse(
    path: Any, separator: str | None, encoding: str, skip_rows: int
) -> tuple[pd.DataFrame, str]:
    """The rows from the header on, as text with None for absent cells, and the separator."""
    if separator is not None and len(separator) != 1:
        raise TableError(f"--separator must be one character, got {separator!r}")
    try:
        with Path(path).open(encoding=encoding) as file:
            lines = ((i, line) for i, line in enumerate(file) if i >= skip_rows)
            start, header = next(((i, s) for i, s in lines if s.strip(",;\t| \n")), (0, ""))
            if not header:
                raise TableError(f"{path} has no header and no rows")
            if "\0" in header:
                raise UnicodeError
            separator = separator or max(
                _SEPARATORS, key=lambda s: len(next(csv.reader([header], delimiter=s)))
            )
            if header.count(separator) >= MOST_COLUMNS:
                raise TableError(f"{path} has more than {MOST_COLUMNS} columns, which is the limit")
            file.seek(0)
            # Only the Python engine tells a row that is too short from one with empty cells.
            raw = pd.read_csv(
                file,
                sep=separator,
                header=None,
                skiprows=start,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                engine="python",
            )
    except UnicodeError:
        raise TableError(
            f"{path} is not text in {encoding.removesuffix('-sig')}: save it as CSV in UTF-8, or "
            "pass --encoding, such as cp1252 or utf-16"
        ) from None
    except LookupError:
        raise TableError(f"--encoding {encoding!r} is not known") from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise TableError(f"{path} is not a table: {str(error).rstrip('.')}; {_ADVICE}") from None
    raw.index += start + 1
    return raw, separator


def _cells(raw: pd.DataFrame, path: Any) -> pd.DataFrame:
    """Stripped text under the header's names, without the empty rows and columns."""
    cells = raw.fillna("").map(str.strip)
    filled = cells != ""
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    if cells.shape[1] < 2:
        raise TableError(f"{path} has only one column, {raw.iloc[0, 0][:80]!r}: {_ADVICE}")
    if (short := raw.loc[cells.index, cells.columns].isna().any(axis=1)).any():
        row = short.idxmax()
        raise TableError(
            f"row {row} of {path} has {raw.loc[row].count()} cells, and the header has "
            f"{raw.shape[1]}: complete or delete that row"
        )
    names = [name or f"Unnamed: {i}" for i, name in cells.iloc[0].items()]
    if (cells.iloc[0] == "").mean() > 0.5:
        raise TableError(f"row {cells.index[0]} of {path} names few of the columns: {_ADVICE}")
    require_distinct(names)
    for column, word in cells.iloc[-1].items():
        if word.lower().rstrip(":") in ("total", "sum") and (cells[column] == word).sum() == 1:
            raise TableError(f"row {cells.index[-1]} of {path} is a {word!r} row: delete it")
    return cells.iloc[1:].set_axis(names, axis=1)


def _decimal(cells: pd.DataFrame, separator: str) -> str:
    """The decimal mark. A comma needs a number such as 0,5: for 1,234 alone, `typed` raises."""
    words = pd.Series(pd.unique(cells.head(_EVIDENCE).to_numpy().ravel()), dtype=object)
    marked, sure = {}, {}
    for mark in ",.":
        marked[mark] = words[words.str.fullmatch(rf"[-+−]?\d*[{mark}]\d+([eE][-+]?\d+)?")]
        sure[mark] = (~marked[mark].str.fullmatch(_GROUPED.format(f"[{mark}]", "$"))).sum()
    if separator == ";" and len(marked["."]) and not sure["."] and not sure[","]:
        raise TableError(
            f"between semicolons, the point in {marked['.'].iloc[0]!r} could mark decimals or "
            "thousands: pass --decimal . or --thousands ."
        )
    return "," if sure[","] > sure["."] else "."
