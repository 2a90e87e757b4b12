"""An evaluation's curves: reliability, risk against coverage, and uncertainty."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .._reporting import page


def draw(document: dict[str, Any]) -> Figure:
    classes = document["task"] == "classes"
    count = 3 if document["foreign_rows"] else 2
    figure = Figure(figsize=(3.3 * count, 3.4), layout="constrained")
    panels = figure.subplots(1, count)
    panels[0].plot([0, 1], [0, 1], ":", color="black")
    lines, drawn, models = [], [], len(document["models"])
    for i, model in enumerate(document["models"].values()):
        curves, colour = model["curves"], page.COLOURS[i % len(page.COLOURS)]
        # Hollow marks of other shapes, sizes and places keep equal curves apart.
        line: Any = {
            "color": colour,
            "linewidth": 1,
            "marker": "os^Dv<"[i % 6],
            "fillstyle": "none",
        }
        # A classifier may fill only a few bins, and then each needs its mark.
        marks: Any = {"markersize": 4 + 2 * (i % 4)} if classes else {"markevery": (i, models)}
        lines += panels[0].plot(*curves["reliability"], **line, **marks)
        line |= {"markersize": 5, "markevery": (20 * i // models, 20)}
        panels[1].plot(*curves["risk"], **line)
        if spread := curves.get("uncertainty"):
            for region, style in ("in", "-"), ("out", "--"):
                panels[2].plot(spread[region], spread["shares"], linestyle=style, **line)
                drawn += spread[region]
    x, y = ("Confidence", "Accuracy") if classes else ("Nominal coverage", "Real coverage")
    panels[0].set(title="Reliability", xlabel=x, ylabel=y)
    risk = "Error rate" if classes else "Mean squared error"
    panels[1].set(title="Risk against coverage", xlabel="Share kept", ylabel=risk, ylim=(0, None))
    if drawn:
        positive = [x for x in drawn if 0 < x < np.inf]
        wide = bool(positive) and max(positive) > 30 * min(positive)
        panels[2].set(
            title="Own and foreign (dashed) inputs",
            xlabel=f"Uncertainty ({'nats' if classes else 'variance'})",
            ylabel="Share of inputs below",
            xscale="log" if wide else "linear",
        )
    if len(lines) > 1:
        names = [name.replace("$", r"\$") for name in document["models"]]  # or it is mathematics
        legend = figure.legend(
            lines, ["-"] * len(lines), loc="outside lower center", ncols=count, frameon=False
        )
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_text(name)  # as a label, a name that starts with _ would be dropped
    return figure
