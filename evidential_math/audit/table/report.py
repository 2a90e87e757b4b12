"""Shows an audit's results, as a page and on the console."""

import math
from pathlib import Path
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from rich.console import Group
from rich.table import Table
from rich.text import Text

from evidential_math._reporting import console, page

from .conclusion import HIGH, LOW, Run, title

_TEMPLATE = Path(__file__).with_name("templates") / "audit.html"
_COLOURS = dict(zip(("outer", "inner", "remedy", "own"), page.COLOURS, strict=False))
_HEADINGS = ["Rows", "Model (region in)", "Width", "Ratio", "W1", "Coverage", "Rank", "Epochs"]
_CAVEAT = "The reference is a bootstrap, which only approximates retraining on fresh data."


def write(document: dict[str, Any], folder: Path) -> None:
    with matplotlib.rc_context(page.STYLE):
        figures = {"ratios": _ratios(document), "scatter": _scatter(document)}
    values = document | figures | {"low": LOW, "high": HIGH, "account": account(document)}
    page.write(_TEMPLATE, values, folder, name=title, number=_number)


def view(document: dict[str, Any]) -> str:
    with matplotlib.rc_context(page.STYLE):
        figure = _ratios(document)
    return page.view([*document["conclusion"], _CAVEAT], _HEADINGS, _rows(document), figure)


def announce(document: dict[str, Any], folder: Path, as_json: bool) -> None:
    table = Table(*_HEADINGS[:2], box=None, pad_edge=False)
    for heading in _HEADINGS[2:]:
        table.add_column(heading, justify="right")
    for row in _rows(document):
        table.add_row(*row)
    opening = Text("\n- ".join([*document["conclusion"], _CAVEAT]) + "\n")
    lines = [*account(document), *document["notes"]]
    console.announce(document, Group(opening, table), lines, folder, as_json)


def _rows(document: dict[str, Any]) -> list[list[str]]:
    quantities = "width", "width_ratio", "w1", "coverage", "rank_agreement"
    return [
        [
            str(run["n"]),
            title(run),
            *(_number(run["in"].get(quantity)) for quantity in quantities),
            str(run["epochs"] or ""),
        ]
        for run in document["runs"]
    ]


def account(document: dict[str, Any]) -> list[str]:
    """The task, and what became of every row and column."""
    rows = document["rows"]
    lines = [
        f"Task: {document['task']} of {document['target']!r}, because {document['task_reason']}. "
        "Change it with --task.",
        f"Of {rows['complete']} complete rows, {rows['training']} train, {rows['validation']} "
        f"validate and {rows['held_out']} are held out.",
    ]
    if rows["unused"]:
        lines.append(
            f"That is a random sample: {rows['unused']} rows are not used, to bound the time. "
            "Raise --max-rows to train on more."
        )
    for group in document["dropped_rows"]:
        count, shown = len(group["rows"]), ", ".join(map(str, group["rows"][:20]))
        more = " and more (results.json lists all)" * (count > 20)
        lines.append(
            f"Dropped {count} row{'s' * (count > 1)} where {group['reason']}: {shown}{more}."
        )
    lines += [
        f"Dropped column {x['column']!r}: {x['reason']}." for x in document["dropped_columns"]
    ]
    return lines


def _number(x: float | None) -> str:
    if x is None or math.isnan(x):
        return "" if x is None else "–"
    return "∞" if x == math.inf else f"{x:.0f}" if 99.95 <= abs(x) < 1e6 else f"{x:#.3g}"


def _colour(run: Run) -> str:
    return _COLOURS[run["model"].removesuffix("_reg")]


def _ratios(document: dict[str, Any]) -> Markup:
    runs = [run for run in document["runs"] if run["model"] != "reference"]
    names, (small, large) = list(dict.fromkeys(map(title, runs))), document["settings"]["sizes"]
    figure = Figure(figsize=(8.2, 1.3 + 0.24 * len(names)), layout="constrained")
    for axes, region in zip(
        figure.subplots(1, 2, sharey=True, sharex=True), ("in", "out"), strict=True
    ):
        axes.axvspan(LOW, HIGH, color="0.88")
        for run in runs:
            ratio, marker = run[region]["width_ratio"], "o"
            if not 1e-3 <= ratio <= 1e3 and not math.isnan(ratio):
                ratio, marker = (1e3, ">") if ratio > 1 else (1e-3, "<")
            fill = _colour(run) if run["n"] == large else "none"
            axes.plot(ratio, names.index(title(run)), marker, color=_colour(run), mfc=fill)
        axes.set(xscale="log", xlabel="width / the reference's width", title=f"Region {region}")
        axes.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.grid(axis="y", color="0.93")
        axes.spines[["top", "right"]].set_visible(False)
    return page.image(figure, f"Each model's width ratio with {small} and {large} training rows")


def _scatter(document: dict[str, Any]) -> Markup:
    settings = document["settings"]
    reference, *runs = (
        run
        for run in document["runs"]
        if run["n"] == settings["sizes"][-1]
        and run["entropy_weight"] in (None, settings["summary_entropy_weight"] or 0)
    )
    figure = Figure(figsize=(min(8.2, 2.8 * len(runs)), 2.7), layout="constrained")
    panels = figure.subplots(1, len(runs), sharex=True, sharey=True, squeeze=False)[0]
    for axes, run in zip(panels, runs, strict=True):
        pairs = zip(reference["widths"], run["widths"], strict=True)
        points = [pair for pair in pairs if all(0 < x < math.inf for x in pair)]
        if points:
            x, y = zip(*points, strict=True)
            axes.loglog(x, y, ".", color=_colour(run), markersize=4, alpha=0.6)
            axes.plot([min(x), max(x)], [min(x), max(x)], ":", color="black")
        axes.set(title=title(run), xlabel="the reference's width")
        axes.tick_params(which="minor", labelbottom=False, labelleft=False)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("the model's width")
    return page.image(figure, "Each held-out row's width, against the reference's")
