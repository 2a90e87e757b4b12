"""The 95% bands of the reference and of the four second-order models: Figures 2 and 5."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from evidential_math._reporting.numbers import number
from evidential_math.reference import Ensemble, chance_distance, compare
from evidential_math.reference.distances import sample_width

from . import drawing
from .base import LEVEL, Findings, Simulation, interval

_SYMBOLS = {"probs": "θ", "rate": "θ", "mean": "μ", "variance": "σ²"}
_COLUMNS = {
    "Width": ("in", "width"),
    "Width ratio": ("in", "width_ratio"),
    "W₁": ("in", "w1"),
    "Centred W₁": ("in", "centred_w1"),
    "Band coverage": ("in", "band_coverage"),
    "RMSE": ("in", "rmse"),
    "Width outside": ("out", "width"),
    "W₁ outside": ("out", "w1"),
}


class _Band(NamedTuple):
    low: Tensor
    mean: Tensor
    high: Tensor
    width: Tensor  # for the reference, a little more than the span of its members' quantiles


class _Row(NamedTuple):
    """A row of panels shows one coordinate of one part of θ, for one N."""

    n: int
    part: str
    coordinate: int | None
    error: bool = False  # the truth is subtracted

    def of(self, x: Tensor) -> Tensor:
        return x if self.coordinate is None else x[..., self.coordinate]

    @property
    def symbol(self) -> str:
        name = _SYMBOLS[self.part]
        index = "" if self.coordinate is None else f"$_{{{self.coordinate + 1}}}$"
        return name[0] + index + name[1:] + " − truth" * self.error


class Bands(Simulation):
    def analyse(self, ensembles: Mapping[str, Ensemble]) -> Findings:
        findings, sizes = Findings(), self.protocol.sizes
        self._truth = {
            k: x for k, x in self.problem.truth(self.problem.grid).items() if k in _SYMBOLS
        }
        self._bands: dict[tuple[int, str, str], _Band] = {}
        for part in self._truth:
            for n in sizes:
                self._measure(findings, ensembles, n, part)
            self._tabulate(findings, part)

        coordinates: list[Any] = [
            (part, i)
            for part, x in self._truth.items()
            for i in (range(x.shape[1]) if x.dim() > 1 else [None])
        ]
        if ("mean", None) in coordinates:  # on the scale of x³, a band is thinner than a line
            coordinates.insert(1, ("mean", None, True))
        if len(coordinates) == 1:
            findings.figures[self.name] = self._draw([_Row(n, *coordinates[0]) for n in sizes])
        else:
            for n in sizes:
                findings.figures[f"{self.name}-{n}"] = self._draw(
                    [_Row(n, *c) for c in coordinates]
                )
        return findings

    def _measure(
        self, findings: Findings, ensembles: Mapping[str, Ensemble], n: int, part: str
    ) -> None:
        samples = ensembles[self.path(n, "reference")].predictions[part].double()
        low, high = samples.quantile(samples.new_tensor([1 - LEVEL, 1 + LEVEL]) / 2, 0)
        width = torch.from_numpy(sample_width(samples.numpy(), LEVEL))
        reference = _Band(low, samples.mean(0), high, width)
        for model in self.models:
            if model == "reference":
                band = reference
                pointwise = {"chance_w1": chance_distance(samples), "raw_width": high - low}
            else:
                marginals = self.averaged(model, ensembles[self.path(n, model)]).marginals()
                if (marginal := marginals.get(part)) is None:  # a user's family may know it
                    continue
                bottom, top = interval(marginal)
                band = _Band(bottom, marginal.mean, top, top - bottom)
                found = compare(samples, marginal, level=LEVEL)
                pointwise = {
                    name: getattr(found, name) for name in ("w1", "centred_w1", "band_coverage")
                }
            self._bands[n, model, part] = band
            pointwise = {"width": band.width, "mean": band.mean} | pointwise
            for region, mask in self.regions():
                values = {name: x[mask].mean() for name, x in pointwise.items()}
                values["width_ratio"] = values["width"] / width[mask].mean()
                values["rmse"] = (band.mean - self._truth[part])[mask].square().mean().sqrt()
                findings.record(n, model, region, {_named(part, k): x for k, x in values.items()})

    def _tabulate(self, findings: Findings, part: str) -> None:
        def cell(n: int, model: str, region: str, quantity: str) -> str:
            if (model, quantity) == ("reference", "w1"):
                quantity = "chance_w1"
            return findings.cell(n=n, model=model, region=region, quantity=_named(part, quantity))

        runs = self.protocol.runs
        averaged = f" A model's parameters are the means of {runs} runs." * (runs > 1)
        findings.tabulate(
            f"{_SYMBOLS[part]}: means over the training region, and outside it. "
            f"The reference's W₁ is what a perfect model would score.{averaged}",
            ["Model", "N", *_COLUMNS],
            (
                [self.label(model), str(n), *(cell(n, model, *key) for key in _COLUMNS.values())]
                for model in self.models
                for n in self.protocol.sizes
            ),
        )

    def _draw(self, rows: list[_Row]) -> Figure:
        figure, grid = drawing.panels(len(rows), len(self.models), sharey="row")
        for row, line in zip(rows, grid, strict=True):
            for model, axes in zip(self.models, line, strict=True):
                self._panel(axes, row, model)
            line[0].set(ylabel=f"{row.symbol},  N = {row.n}", **self._scale(row))
            self._scatter(line[0], row)
        ticks = sorted({0, *self.problem.region, *self.problem.span})
        for model, top, bottom in zip(self.models, grid[0], grid[-1], strict=True):
            top.annotate(self.label(model), (0.5, 1.13), xycoords="axes fraction", ha="center")
            bottom.set_xlabel("x")
            bottom.set_xticks(ticks, [f"{x:g}".replace("-", "−") for x in ticks])
        drawing.legend(figure, marker_scale=3)
        return figure

    def _panel(self, axes: Axes, row: _Row, model: str) -> None:
        if (row.n, model, row.part) not in self._bands:
            return
        x = self.problem.grid[:, 0]
        *band, widths = self._bands[row.n, model, row.part]
        curves = [row.of(y) for y in (self._truth[row.part], *band)]
        truth, low, mean, high = (y - curves[0] if row.error else y for y in curves)
        own = (drawing.GREY, "reference") if model == "reference" else (drawing.PURPLE, "model")
        axes.plot(x, truth, "--", color=drawing.GREEN, label="Truth")
        axes.plot(x, mean, color=drawing.BLUE, lw=1, label="Mean")
        label = f"{LEVEL:.0%} band of the {own[1]}"
        axes.fill_between(x, low, high, color=own[0], alpha=0.35, lw=0, label=label)
        drawing.shade_outside(axes, self.problem)
        width = row.of(widths)[self.problem.inside].mean()
        note = "diverged" if mean.isnan().all() else f"width {number(float(width))}"
        over = sum(self.problem.region) / 2, 1.01
        coordinates = axes.get_xaxis_transform()
        axes.text(*over, note, transform=coordinates, ha="center", va="bottom", size=8, alpha=0.7)

    def _scale(self, row: _Row) -> dict[str, Any]:
        """Limits that ignore how far a band grows where there are no data."""
        if row.part == "variance":
            bands = (x for (n, _, part), x in self._bands.items() if (n, part) == row[:2])
            ends = torch.cat(
                [row.of(x)[self.problem.inside] for b in bands for x in (b.low, b.high)]
            )
            low, high = map(float, ends[(ends > 0) & ends.isfinite()].aminmax())
            return {"yscale": "log", "ylim": (low / 2, high * 2)}
        if row.error:
            reach = 3 * float(self._truth["variance"].max().sqrt())
            return {"ylim": (-reach, reach)}
        low, high = map(float, row.of(self._truth[row.part]).aminmax())
        margin = max(0.1 * (high - low), 1.5)
        limits = {"probs": (-0.03, 1.03), "rate": (-0.4, 2 * high)}
        return {"ylim": limits.get(row.part, (low - margin, high + margin))}

    def _scatter(self, axes: Axes, row: _Row) -> None:
        """One training set, on the scale of the parameter that is its mean."""
        if row.part == "variance" or row.error:
            return
        x, y = self.protocol.data(row.n, self.seed)
        y = y == row.coordinate if row.part == "probs" and row.coordinate is not None else row.of(y)
        axes.plot(
            x, y, ".", color="black", ms=2, mew=0, alpha=0.6, zorder=0.5, label="One data set"
        )


def _named(part: str, quantity: str) -> str:
    """Regression has two parts of θ, and the plain names go to the mean."""
    return f"variance_{quantity}" if part == "variance" else quantity
