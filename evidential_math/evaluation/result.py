"""What `evaluate` returns."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._reporting.blocks import Block, Grid, Marked, Passage, Picture
from .._reporting.numbers import number, with_error
from .._reporting.report import Report
from .parts import worst
from .verdicts import Verdict, overall

# Each score in the order of the table, with its meaning: for classes and for numbers, if two.
MEANINGS = {
    "nll": ["negative log-likelihood"],
    "error": ["error rate", "root mean squared error"],
    "brier": ["squared error of the probabilities"],
    "crps": ["continuous ranked probability score"],
    "coverage": ["labels in the {level} set", "labels in the {level} interval"],
    "width": ["classes in that set", "length of that interval"],
    "calibration_error": ["mean gap to the diagonal of reliability"],
    "aurc": ["mean risk as ever fewer, surer predictions are kept"],
    "ood_auroc": ["foreign inputs, by epistemic uncertainty; chance is 0.5"],
    "ood_auroc_total": ["foreign inputs, by total uncertainty"],
    "band_width": [f"length of the {{level}} band for the {x}" for x in ("probability", "mean")],
    "width_ratio": ["that over the reference's; ideally 1"],
    "rank_agreement": ["Spearman's correlation of the two widths"],
    "band_coverage": ["the reference's samples in the band"],
    "w1": ["Wasserstein distance to the reference; chance gives {chance}"],
    "centred_w1": ["the same, with the means matched"],
}
_STYLES = {"passed": "holds", "failed": "alarm", "undecided": "qualified"}
_MARKS, LEGEND = {"failed": "✗", "undecided": "?"}, "✗ fails its check, and ? has too little data"
_CHECKS = {"constant": "better than a constant", "parts": "covers each class, output and group"}
_PARTS_SHOWN, _MODELS_EXPLAINED = 8, 2
_CURVES = (
    "Below the diagonal, a model is too sure of itself. Risk is the error on the predictions that "
    "are kept, the most certain first."
)
_FOREIGN = (
    " A dashed curve should lie to the right of its solid one. They show epistemic uncertainty, or "
    "total uncertainty for a model that has no other."
)


class Evaluation(Report):
    """What `evaluate` found. A notebook shows it with its table and figures.

    Attributes:
        scores: A float for each score's name. For a dict of models, such a dict for each.
        standard_errors: Their standard errors, in the same layout.
        parts: For each class, output and group, by a name such as ``"class 2"``: its ``rows``, the
            scores that are means, their ``standard_errors``, and the ``verdict`` on its coverage.
            For a dict of models, such a dict for each.
        constant: The scores of the best prediction that ignores the inputs.
        results: All that ``results.json`` holds.
    """

    _template = Path(__file__).with_name("templates") / "evaluate.html"

    def __init__(self, results: dict[str, Any], several: bool) -> None:
        super().__init__(results)

        def each(part: str) -> dict[str, Any]:
            found = {name: model[part] for name, model in results["models"].items()}
            return found if several else found["model"]

        self.scores, self.standard_errors = each("scores"), each("standard_errors")
        self.parts, self.constant = each("parts"), results["constant"]["scores"]

    @property
    def verdict(self) -> Verdict:
        """``"passed"`` if every check of every model did, else ``"failed"`` or ``"undecided"``."""
        return self.results["verdict"]

    @property
    def cautions(self) -> list[str]:
        """What limits the scores, such as too few rows."""
        return self.results["cautions"]

    def difference(self, first: str, second: str, score: str = "nll") -> tuple[float, float]:
        """One model's score less another's, and the standard error of that, paired by row."""
        for row in self.results["differences"]:
            if row["score"] == score and {row["first"], row["second"]} == {first, second}:
                return row["value"] * (1 if row["first"] == first else -1), row["standard_error"]
        raise KeyError(f"{first!r} and {second!r} are not two models with the score {score!r}")

    def __repr__(self) -> str:
        listed = "; ".join(
            f"{name}: "
            + ", ".join(f"{key}={model['scores'][key]:.3g}" for key in ("nll", "error", "coverage"))
            for name, model in self["models"].items()
        )
        return f"Evaluation({self['rows']} rows; {listed})"

    def _summary(self) -> Iterator[Block]:
        scores = self._scores()
        if len(self["models"]) > _MODELS_EXPLAINED:  # there is no room for the meanings
            header, *rows = (
                [_CHECKS.get(x[0], x[0]), *x[2:]] for x in (scores.header, *scores.rows)
            )
            scores = Grid(header, rows, scores.caption)
        yield scores
        yield from (Passage(part["lines"], part["heading"]) for part in self["conclusion"])
        yield Passage(self.cautions, style="caution")
        if (parts := self._parts(_PARTS_SHOWN)).rows:
            yield parts
        if classes := self.results.get("classes"):
            yield Passage([f"The {len(classes)} classes: {', '.join(classes)}"], style="quiet")
        yield Picture(self._draw, _CURVES + _FOREIGN * bool(self["foreign_rows"]))

    def _scores(self) -> Grid:
        models, level = self["models"].values(), f"{100 * self['interval_level']:g}%"
        chance = number(max((x["chance_w1"] or 0) for x in models))
        which, rows = 0 if self["task"] == "classes" else -1, list[list[str]]()
        for score in self["score_names"]:
            cells = (marked(score_with_error(x, score), x["verdicts"].get(score)) for x in models)
            meaning = MEANINGS[score][which].format(level=level, chance=chance)
            rows.append([score, meaning, *cells, score_with_error(self["constant"], score)])
            if score == "width" and which:
                widths = (number(x["constant_width"]) for x in models)
                rows.append(
                    ["constant_width", "the same coverage with one width for all rows", *widths, ""]
                )
        for check, meaning in _CHECKS.items():
            if all(found := [x["verdicts"].get(check) for x in models]):
                rows.append([check, meaning, *map(badge, found), ""])
        verdicts = (overall(x["verdicts"].values()) for x in models)
        rows.append(["verdict", "of all checks", *map(badge, verdicts), ""])
        caption = f"Scores on {self['rows']} rows, ± one standard error. {LEGEND}"
        return Grid(["Score", "Meaning", *self["models"], "a constant"], rows, caption, left=2)

    def _parts(self, most: int | None = None) -> Grid:
        """Those of the least coverage first. Of several models, it shows the coverage alone."""
        models = {name: x["parts"] for name, x in self["models"].items()}
        names = [*dict.fromkeys(itertools.chain(*zip(*map(worst, models.values()), strict=True)))]
        others, rows = ["width", "error", "nll"] * (len(models) == 1), []
        for name in names[:most]:
            first, *_ = parts = [x[name] for x in models.values()]
            rows.append(
                [name, str(first["rows"])]
                + [marked(_part_score(x, "coverage"), x["verdict"]) for x in parts]
                + [_part_score(first, score) for score in others]
            )
        caption = "Coverage by class, output and group, the least first"
        caption += f": {len(rows)} of {len(names)}" * (len(rows) < len(names))
        return Grid(["Part", "Rows", *(["coverage", *others] if others else models)], rows, caption)

    def _draw(self) -> Any:
        from . import figure  # matplotlib is slow to load

        return figure.draw(self.results)

    def _values(self) -> dict[str, Any]:
        rows = [
            [x["first"], x["second"], x["score"], with_error(x["value"], x["standard_error"])]
            for x in self["differences"]
        ]
        paired = Grid(["First", "Second", "Score", "First less second"], rows, left=3)
        parts, meanings = self._parts(), [row[:2] for row in self._scores().rows]
        return {
            "paired": paired,
            "all_parts": len(parts.rows) > _PARTS_SHOWN and parts,
            "meanings": len(self["models"]) > _MODELS_EXPLAINED
            and Grid(["Score", "Meaning"], meanings, left=2),
        }


def marked(text: str, verdict: str | None) -> str:
    return Marked(f"{text} {_MARKS[verdict]}", _STYLES[verdict]) if verdict in _MARKS else text


def badge(verdict: str | None) -> str:
    return Marked(verdict, _STYLES[verdict]) if verdict else ""


def _part_score(part: dict[str, Any], score: str) -> str:
    return with_error(part[score], part["standard_errors"][score])


def score_with_error(model: dict[str, Any], score: str) -> str:
    """From a model's entry in the results; blank if it has no such score."""
    if score not in model["scores"]:
        return ""
    return with_error(model["scores"][score], model["standard_errors"][score])
