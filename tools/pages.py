"""Rewrites the manual's figures, and its tables that follow a comment ``<!-- NAME -->``."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from PIL import Image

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


def keep_figure(source: Path, name: str) -> None:
    """Store a smaller copy among the manual's figures."""
    with Image.open(source) as image:
        image.thumbnail((1400, image.height), Image.Resampling.LANCZOS)
        image.convert("RGB").quantize(256).save(DOCS / "figures" / name, optimize=True)
