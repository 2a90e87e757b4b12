"""An audit's figures: the size of each model's uncertainty, and its order."""

import math
from typing import Any

from matplotlib.figure import Figure

from evidential_math._reporting import page
from evidential_math.evaluation.verdicts import FAITHFUL_WIDTH

from .conclusion import Run, title

REGIONS = {"all": "All held-out rows", "out": "The fringe"}
_COLOURS = dict(zip(("outer", "inner", "remedy", "own", "linearise"), page.COLOURS, strict=False))


def _colour(run: Run) -> str:
    return _COLOURS[run["model"].removesuffix("_reg")]


def ratios(document: dict[str, Any]) -> Figure:
    runs = [run for run in document["runs"] if run["model"] != "reference"]
    names, large = list(dict.fromkeys(map(title, runs))), document["settings"]["sizes"][-1]
    figure = Figure(figsize=(8.2, 1.3 + 0.28 * len(names)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True, sharex=True)
    for axes, (region, heading) in zip(panels, REGIONS.items(), strict=True):
        axes.axvspan(*FAITHFUL_WIDTH, color="0.88")
        axes.update_datalim([(0.1, 0), (10, 0)])  # or 1 could be the only tick with a label
        for run in runs:
            ratio, marker = run[region]["width_ratio"], "o"
            if not 1e-3 <= ratio <= 1e3 and not math.isnan(ratio):
                ratio, marker = (1e3, ">") if ratio > 1 else (1e-3, "<")
            fill, shift = (_colour(run), 0.2) if run["n"] == large else ("none", -0.2)
            place = names.index(title(run)) + shift  # or one mark could hide the other
            axes.plot(ratio, place, marker, color=_colour(run), mfc=fill, markersize=5)
        axes.set(xscale="log", xlabel="width / the reference's width", title=heading)
        axes.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.grid(axis="y", color="0.93")
    return figure


def scatter(document: dict[str, Any]) -> Figure:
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
    panels[0].set_ylabel("the model's width")
    return figure
