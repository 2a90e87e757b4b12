"""The reports of `verify` and `accuracy`."""

import functools
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from evidential_math._reporting import page

_COMMANDS: Any = {
    TextPath.MOVETO: "M",
    TextPath.LINETO: "L",
    TextPath.CURVE3: "Q",
    TextPath.CURVE4: "C",
}
_LONGEST_FORMULA = 600  # characters of LaTeX; longer ones stay in results.json


@functools.cache
def _typeset(latex: str) -> Markup:
    """A formula as the outlines of its glyphs, so that it needs no font and no script."""
    source = re.sub(r"\\t?frac", r"\\dfrac", latex)
    try:
        outline = TextPath((0, 0), f"${source}$", size=170)
    except ValueError:  # Matplotlib typesets only a subset of LaTeX
        return Markup("<code>{}</code>").format(latex)
    segments: Any = outline.iter_segments(Affine2D().scale(1, -1), simplify=False)
    steps = "".join(
        "Z" if code == outline.CLOSEPOLY else _COMMANDS[code] + " ".join(f"{x:.0f}" for x in points)
        for points, code in segments
    )
    vertices = np.asarray(outline.vertices)
    (left, bottom), (right, top) = vertices.min(0) - 10, vertices.max(0) + 10
    box = f"{left:.0f} {-top:.0f} {right - left:.0f} {top - bottom:.0f}"
    svg = '<svg role="img" aria-label="{}" viewBox="{}" width="{:.0f}"><path d="{}"/></svg>'
    return Markup(svg).format(latex, box, (right - left) / 10, steps)


def accuracy_table(
    rows: list[dict[str, Any]],
) -> dict[tuple[str, str, str], dict[tuple[str, str], Any]]:
    """The rows by (function, region, back end), and then by (dtype, part)."""
    table: dict[Any, dict[Any, Any]] = defaultdict(dict)
    for row in rows:
        table[row["function"], row["region"], row["backend"]][row["dtype"], row["part"]] = row
    return table


def write(document: dict[str, Any], folder: Path) -> None:
    """Write ``report.html`` for the results of `verify` or of `accuracy`."""
    template = Path(__file__).with_name("templates") / f"{document['command']}.html"
    values = document | {"longest_formula": _LONGEST_FORMULA}
    page.write(
        template, values, folder, typeset=_typeset, tally=Counter, accuracy_table=accuracy_table
    )
