"""What a command prints. Only its result goes to stdout, so that ``--json`` can be piped."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import rich.table
from rich.console import Console
from rich.progress import Progress
from rich.status import Status
from rich.text import Text

from .blocks import Block, Grid, Passage

T = TypeVar("T")
_COLOURS = {
    "holds": "green",
    "proved": "bold green",
    "qualified": "yellow",
    "caution": "yellow",
    "refuted": "magenta",
    "inconclusive": "red",
    "alarm": "bold red",
}


def progress(
    items: Iterable[T], label: str, total: int, line: Callable[[T], Sequence[str]] | None = None
) -> Iterator[T]:
    """The items, with a bar on stderr. Above it, each gets a ``line`` of cells as it comes."""
    with Progress(console=Console(stderr=True)) as bar:
        for item in bar.track(items, total, description=label):
            if line:
                bar.print(*map(_cell, line(item)), soft_wrap=True)
            yield item


def working(label: str) -> Status:
    """A spinner, for work that has no steps to count. It shows only on a terminal."""
    return Console(stderr=True).status(label)


def show(blocks: Iterable[Block], beside_json: bool) -> None:
    """Print the passages and the tables. Beside JSON, only the passages, and on stderr."""
    console = Console(stderr=beside_json, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:  # a log has no width to wrap at
        console.width = 120
    for block in blocks:
        if isinstance(block, Grid) and not beside_json:
            console.print(f"\n{block.caption}".rstrip(), _grid(block), sep="\n")
        elif isinstance(block, Passage) and block.lines:
            console.print(f"\n{block.heading}".rstrip(), style="bold")
            for line in block.lines:
                console.print(line, style=_COLOURS.get(block.style), soft_wrap=True)


def _grid(table: Grid) -> rich.table.Table:
    grid = rich.table.Table(box=None, pad_edge=False)
    for i, heading in enumerate(table.header):
        grid.add_column(Text(heading), justify="left" if i < table.left else "right", no_wrap=not i)
    for row in table.rows:
        grid.add_row(*map(_cell, row))
    return grid


def _cell(text: str) -> Text:
    return Text(text, _COLOURS.get(getattr(text, "style", ""), ""))
