"""Rewrites the generated tables of the manual. Each follows a comment ``<!-- NAME -->``."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """A table whose first columns are aligned left, and the others right."""
    rule = ["---" if i < left else "--:" for i in range(len(header))]
    lines = ([str(cell).replace("|", r"\|") for cell in row] for row in (header, rule, *rows))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def fill(page: str, table: Callable[[str], str]) -> None:
    """Put ``table(NAME)`` after each comment of a page."""
    text = re.sub(
        r"<!-- (.+) -->\n(\n(\|.*\n)+)?",
        lambda found: f"<!-- {found[1]} -->\n\n{table(found[1])}",
        (DOCS / page).read_text("utf-8"),
    )
    (DOCS / page).write_text(text, "utf-8")
