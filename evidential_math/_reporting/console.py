"""What a command prints. Only its result goes to stdout, so that ``--json`` can be piped."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console, RenderableType
from rich.progress import track
from rich.status import Status

from . import results

T = TypeVar("T")


def progress(items: Iterable[T], label: str, total: int) -> Iterable[T]:
    return track(items, label, total, console=Console(stderr=True))


def working(label: str) -> Status:
    """A spinner, for work that has no steps to count. It shows only on a terminal."""
    return Console(stderr=True).status(label)


def announce(
    document: dict[str, Any],
    table: RenderableType,
    summary: Iterable[RenderableType],
    out: Path,
    as_json: bool,
) -> None:
    """Print the table or else the document, then the summary and where the files are."""
    console = Console(stderr=as_json, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:  # a log has no width to wrap at
        console.width = 120
    if as_json:
        print(results.text(document))
    else:
        console.print(table, "")
    for line in (*summary, f"Wrote {out / 'report.html'} and {out / 'results.json'}"):
        console.print(line, soft_wrap=True)
