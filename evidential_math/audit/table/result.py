"""What `audit` returns."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from evidential_math._reporting.blocks import Block, Grid, Passage, Picture
from evidential_math._reporting.numbers import number
from evidential_math._reporting.report import Report
from evidential_math._tables.errors import listed
from evidential_math.evaluation.result import LEGEND, badge, marked, score_with_error
from evidential_math.evaluation.verdicts import (
    FAITHFUL_WIDTH,
    WIDTH_TOLERANCE,
    Range,
    judge,
    overall,
)

from . import figures
from .conclusion import WELL_COVERED, title
from .recommendation import BOOSTING, CONSTANT, NAMES
from .remedy import Remedy

REGIONS = "all", "in", "out"
_QUANTITIES = {
    "width": "Width",
    "width_ratio": "Width ratio",
    "band_coverage": "Band coverage",
    "rank_agreement": "Rank agreement",
    "w1": "W₁",
    "centred_w1": "Centred W₁",
}
_PARTS_SHOWN, _RATIO = 3, "Width ratio, {} rows"
_TERMS = (
    "A band is a model's 90% range for {}. The width ratio sets it against the spread of the "
    "reference, {} networks on resamples of the training rows. A faithful band has a ratio near 1, "
    "and lies where they do."
)
_BANDS = {"classification": "a class's probability", "counts": "the expected count"}
_SIZE = (
    "Hollow marks have {0} training rows, and filled ones {1}. The grey strip is within {2:.0%}; a "
    "triangle is off the scale. The fringe is the quarter of the held-out rows that lie farthest "
    "from their five nearest training rows. It is part of this table, and not data of another kind."
)
_ORDER = (
    "Each point is a held-out row, with {1} training rows. Points that rise from left to right are "
    "in the right order, and points on the dotted line have the right size."
)
_NEAR_ONE = " Any band is narrow near a probability of 1, which by itself gives some agreement."
_SPLITS = {
    "group": "Rows with the same {!r} lie in one part, and are resampled together.",
    "time": "The parts follow each other in {!r}, and consecutive rows are resampled together.",
}


class Audit(Report):
    """What `audit` found. A notebook shows its main tables, its conclusion and a figure.

    Attributes:
        results: The content of ``results.json``.
        remedy: The network that was fitted to the reference of the larger training set.
        recommended: The model to deploy: that one, or `linearise`'s. None if neither passed.
    """

    _template = Path(__file__).with_name("templates") / "audit.html"

    def __init__(self, results: dict[str, Any], remedy: Remedy, recommended: Remedy | None) -> None:
        super().__init__(results)
        self.remedy, self.recommended = remedy, recommended

    @property
    def candidates(self) -> pd.DataFrame:
        """Each model's scores on the held-out labels, under the names of `evaluate`."""
        return pd.DataFrame({name: x["scores"] for name, x in self["candidates"].items()}).T

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each n, model, entropy_weight and region, and a column for each quantity."""
        keys = "n", "model", "entropy_weight", "epochs"
        return pd.DataFrame(
            {key: run[key] for key in keys} | {"region": region} | run[region]
            for run in self["runs"]
            for region in REGIONS
        )

    def __repr__(self) -> str:
        return f"Audit({self['task']} of {self['target']!r}: {self['recommendation']['lines'][0]})"

    def _summary(self) -> Iterator[Block]:
        sizes, members = self["settings"]["sizes"], self["settings"]["members"]
        yield self._tests()
        yield Passage([*self["recommendation"]["lines"], self["conclusion"][0]])
        yield Passage(self["notes"], style="caution")
        terms = _TERMS.format(_BANDS.get(self["task"], "the target's mean"), members)
        yield Passage(_account(self.results), style="quiet")
        yield Passage([terms], "Whose uncertainty is faithful?", style="quiet")
        yield self._others()
        yield Picture(partial(figures.ratios, self.results), _SIZE.format(*sizes, WIDTH_TOLERANCE))

    def _values(self) -> dict[str, Any]:
        order = _ORDER.format(*self["settings"]["sizes"]) + _NEAR_ONE * bool(self["classes"])
        return {
            "findings": Passage(self["conclusion"][1:]),
            "order": Picture(partial(figures.scatter, self.results), order),
            "regions": [self._against_reference(region) for region in figures.REGIONS],
            "tolerance": f"{WIDTH_TOLERANCE:.0%}",
            "least_coverage": f"{WELL_COVERED.low:.0%}",
        }

    @property
    def _error(self) -> str:
        return "Error rate" if self["classes"] else "RMSE"

    def _column(self, name: str) -> dict[str, str]:
        """A model's cells, by their headings."""
        found, scores = self["candidates"].get(name), {self._error: "error", "NLL": "nll"}
        cells = {word: score_with_error(found, x) for word, x in scores.items() if found}
        for run in (run for run in self["runs"] if title(run) == name and run["verdict"]):
            verdict = judge(Range(*run["allowed"]["width_ratio"]), FAITHFUL_WIDTH)
            ratio = marked(number(run["all"]["width_ratio"]), verdict)
            cells[_RATIO.format(run["n"])] = ratio
        if name == "deep ensemble" and found:  # it is trained on all rows only
            size = self["settings"]["sizes"][-1]
            cells[_RATIO.format(size)] = number(found["scores"].get("width_ratio"))
        return cells

    def _tests(self) -> Grid:
        """The models that can be deployed, beside the yardsticks."""
        advice, columns = self["recommendation"], {x: self._column(x) for x in NAMES}
        held = {x: self["candidates"].get(x, {}).get("conformal") for x in NAMES}
        shown = [x for found in held.values() if found for x in [*found["parts"]][:_PARTS_SHOWN]]
        kind = "set" if self["classes"] else "interval"
        for name, cells in columns.items():
            if found := held[name]:
                cells[f"Labels in the calibrated 90% {kind}"] = f"{found['coverage']:.0%}"
                for part, x in ((part, found["parts"][part]) for part in shown):
                    cells[f"… of {part}"] = marked(
                        f"{x['coverage']:.0%} of {x['rows']}", x["verdict"]
                    )
                cells["… at the table's fringe"] = f"{found['coverage_out']:.0%}"
                cells[f"Mean size of that {kind}"] = number(found["width"])
            tests = advice["tests"][name]
            cells["Better than a constant"] = badge(tests.get("constant"))
            cells["Faithful band"] = badge(tests.get("faithful"))
            cells[f"Its {kind}s hold the labels"] = badge(tests.get("coverage"))
            cells["Verdict"] = badge(advice["verdicts"][name])
        columns |= {x: self._column(x) for x in (BOOSTING, CONSTANT)}
        rows = [[key, *(x.get(key, "") for x in columns.values())] for key in columns["remedy"]]
        caption = f"On {self['rows']['held_out']} held-out rows, ± one standard error. {LEGEND}"
        return Grid(["", *columns], rows, caption)

    def _others(self) -> Grid:
        names = (x for x in self["candidates"] if x not in (*NAMES, BOOSTING, CONSTANT))
        columns = {x: self._column(x) for x in names}
        header, rows = [*self._column("remedy")], []
        for name, cells in columns.items():
            verdicts = [run["verdict"] for run in self["runs"] if title(run) == name]
            lost = ["undecided"] * (len(verdicts) < 2)  # it diverged at the other size
            verdict = overall(verdicts + lost) if any(verdicts) else None
            rows.append([name, *(cells.get(key, "") for key in header), badge(verdict)])
        caption = "The ensembles, and an evidential model for each loss and entropy weight λ"
        return Grid(["Model", *header, "Faithful band"], rows, caption)

    def _against_reference(self, region: str) -> Grid:
        quantities, rows = _QUANTITIES | {"error": self._error}, []
        for run in self["runs"]:
            cells = {quantity: number(run[region].get(quantity)) for quantity in quantities}
            if run["model"] == "reference":
                cells["w1"] = f"({number(run[region]['chance_w1'])})"
            rows.append([title(run), str(run["n"]), *cells.values(), str(run["epochs"] or "")])
        header = ["Model", "Rows", *quantities.values(), "Epochs"]
        return Grid(header, rows, f"{figures.REGIONS[region]}, against the reference")


def _account(document: dict[str, Any]) -> list[str]:
    """The task, and what became of every row and column."""
    rows = document["rows"]
    lines = [
        f"Task: {document['task']} of {document['target']!r}, because {document['task_reason']}. "
        "Change it with --task.",
        f"Of {rows['complete']} rows, {rows['training']} train, {rows['validation']} validate, "
        f"{rows['calibration']} calibrate and {rows['held_out']} are held out.",
    ]
    lines += [_SPLITS[role].format(name) for role, name in document["split"].items()] or [
        "If rows belong together in a way that the split misses, use --group or --time."
    ]
    if rows["unused"]:
        cause = "to keep the parts apart and " * (len(document["split"]) == 2)
        lines.append(
            f"{rows['unused']} rows are not used, {cause}to bound the time. Raise --max-rows to "
            "train on more."
        )
    for group in document["dropped_rows"]:
        count, shown = len(group["rows"]), ", ".join(map(str, group["rows"][:20]))
        more = " and more (results.json lists all)" * (count > 20)
        lines.append(
            f"Dropped {count} row{'s' * (count > 1)} where {group['reason']}: {shown}{more}."
        )
    reasons: dict[str, list[str]] = {}
    for dropped in document["dropped_columns"]:
        reasons.setdefault(dropped["reason"], []).append(dropped["column"])
    for reason, names in reasons.items():
        lines.append(f"Dropped column{'s' * (len(names) > 1)} {listed(names)}: {reason}.")
    return lines
