"""Rewrites the generated tables of the manual. Each follows a comment ``<!-- NAME -->``."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """A table whose first columns are aligned left, and the others right."""
    rule = ["---" if i < left else "--:" for i in range(len(header))]
    lines = ([str(cell).replace("|", r"\|") for cell in row] for row in (header, rule, *rows))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def fill(page: str, tables: Mapping[str, str]) -> None:
    """Put each table after the comment with its name."""
    text = (DOCS / page).read_text("utf-8")
    for name, table in tables.items():
        before, after = re.split(rf"(?<=<!-- {name} -->\n)(?:\n(?:\|.*\n)+)?", text)
        text = f"{before}\n{table}{after}"
    (DOCS / page).write_text(text, "utf-8")
