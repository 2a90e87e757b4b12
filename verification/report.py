"""Renders a results document as one HTML page that needs no network."""

import base64
import functools
import io
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from markupsafe import Markup, escape
from matplotlib.figure import Figure
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

_STYLE: Any = {"font.size": 9, "mathtext.fontset": "cm", "svg.hashsalt": "evidential-math"}
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")
_COMMANDS: Any = {
    TextPath.MOVETO: "M",
    TextPath.LINETO: "L",
    TextPath.CURVE3: "Q",
    TextPath.CURVE4: "C",
}
_LONGEST_FORMULA = 600  # characters of LaTeX; longer ones stay in results.json


def _uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", transparent=True, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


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


def draw(panels: list[dict[str, Any]], columns: int = 2) -> Figure:
    """A figure of `Panel`s, given as dictionaries."""
    columns = min(columns, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure(
        figsize=(5.4 if columns == 1 else 4.1 * columns, 2.8 * rows), layout="constrained"
    )
    for axes, panel in zip(
        figure.subplots(rows, columns, squeeze=False).flat, panels, strict=False
    ):
        for i, (name, (x, y)) in enumerate(panel["curves"].items()):
            style: Any = {
                "color": _COLOURS[i % len(_COLOURS)],
                "linestyle": ("-", "--", "-.")[i % 3],
            }
            if name in ("bound", "reference"):
                style = {"color": "black", "linestyle": ":"}
            axes.plot(x, [float(value) for value in y], label=name, **style)
        axes.set(xlabel=panel["x_label"], ylabel=panel["y_label"], title=panel.get("title", ""))
        axes.set(**{f"{axis}scale": "log" for axis in panel["log"]})
        axes.spines[["top", "right"]].set_visible(False)
        if len(panel["curves"]) > 1:
            axes.legend(edgecolor="none", framealpha=0.85)
    return figure


def _plot(panels: list[dict[str, Any]]) -> Markup:
    described = "; ".join(f"{', '.join(p['curves'])} against {p['x_label']}" for p in panels)
    return Markup('<img class="plot" src="{}" alt="{}">').format(_uri(draw(panels)), described)


def _prose(text: str) -> Markup:
    """Text, with what stands between backticks as code."""
    parts = text.split("`")
    return Markup("").join(
        Markup("<code>{}</code>").format(p) if i % 2 else escape(p) for i, p in enumerate(parts)
    )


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
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters.update(
        typeset=_typeset, plot=_plot, prose=_prose, tally=Counter, accuracy_table=accuracy_table
    )
    with matplotlib.rc_context(_STYLE):
        template = environment.get_template(f"{document['command']}.html")
        page = template.render(document, longest_formula=_LONGEST_FORMULA)
    (folder / "report.html").write_text(page, encoding="utf-8")
