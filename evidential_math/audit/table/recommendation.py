"""Says what to deploy, what its intervals hold, and what not to trust it for."""

import math
from dataclasses import dataclass
from typing import Any

from .candidates import BOOSTING, CONSTANT, Labels
from .conclusion import Run, fault

NAMES = {
    "remedy": "the remedy (a network fitted to the bootstrap ensemble)",
    "linearise": "linearise (one network, with its uncertainty scaled to three refits)",
}
_WELL_RANKED = 0.6


def _is_close(scores: dict[str, float]) -> bool:
    """Whether a band that is 15% wider or narrower, or holds 0.1 more or less, is judged anew."""
    ratio, coverage = scores["width_ratio"], scores["coverage"]
    nearby = [
        {"width_ratio": ratio * factor, "coverage": coverage + shift}
        for factor in (0.85, 1, 1.15)
        for shift in (-0.1, 0.1)
    ]
    return len({fault(x) is None for x in nearby}) == 2


@dataclass(frozen=True, eq=False)
class Judge:
    """The evidence on the held-out rows.

    Attributes:
        models: Each candidate's prediction, by name. ``candidates`` has their scores.
        runs: The comparisons with the reference, at both sizes.
    """

    labels: Labels
    models: dict[str, Any]
    candidates: dict[str, dict[str, Any]]
    runs: list[Run]

    def failure(self, name: str) -> str | None:
        """The first test that a deployable model fails."""
        if "conformal" not in self.candidates.get(name, {}):
            return "it could not be fitted"
        if not self._lower(name, CONSTANT, "nll" if self.labels.task.classes else "error"):
            return "it does not predict the held-out rows clearly better than a constant"
        for run in reversed(self.runs):
            if run["model"] == name and (why := fault(run["in"])):
                return f"with {run['n']} training rows, {why}"
        conformal = self.candidates[name]["conformal"]
        if conformal["too_low"]:
            return (
                f"its calibrated {self._kind} held only {conformal['coverage']:.0%} of the labels"
            )
        return None

    def recommendation(self, split: dict[str, str]) -> dict[str, Any]:
        """``split`` names the columns of the groups and of the time, if there are any."""
        failures = {name: why for name in NAMES if (why := self.failure(name))}
        passed = [name for name in NAMES if name not in failures]
        if len(passed) == 2 and self._lower(passed[1], passed[0], "nll"):
            passed.reverse()
        if passed:
            best = passed[0]
            lines = [self._deploy(best), self._holds(best), self._limits(best, split)]
        else:
            lines = ["Deploy none of these for its uncertainty: each failed a test on this table."]
        lines += [f"Do not deploy {NAMES[name]}: {why}." for name, why in failures.items()]
        if any(_is_close(run["in"]) for run in self.runs if run["model"] in NAMES):
            lines.append(
                "A band is near the limit of its test: another --seed may decide otherwise."
            )
        lines.append(self._yardstick(passed[0] if passed else "reference"))
        if not passed and self._lower(BOOSTING, CONSTANT, "error"):
            lines.append(
                f"For {self._kind} that hold y, pass any model's predictions to em.calibrate. They "
                "say nothing of what more data would change."
            )
        return {"model": passed[0] if passed else None, "lines": lines, "failures": failures}

    @property
    def _kind(self) -> str:
        return "sets" if self.labels.task.classes else "intervals"

    def _lower(self, first: str, second: str, score: str) -> bool:
        ensemble = self.models.get("deep ensemble", self.models["reference"])
        return self.labels.clearly_lower(self.models[first], self.models[second], score, ensemble)

    def _deploy(self, name: str) -> str:
        return (
            f"Deploy {NAMES[name]}: it predicts clearly better than a constant, and its epistemic "
            "band is within 25% of the reference's at both training sizes. --save-recommended "
            "keeps it for evidential predict."
        )

    def _holds(self, name: str) -> str:
        found = self.candidates[name]["conformal"]
        if found["width"] == math.inf:
            return f"Its {found['level']:.0%} intervals are unbounded: too few rows calibrate them."
        size = "classes" if self.labels.task.classes else "wide"
        return (
            f"Its calibrated {found['level']:.0%} {self._kind} held {found['coverage']:.0%} ± "
            f"{found['standard_error']:.0%} of the held-out labels ({found['coverage_out']:.0%} at "
            f"the table's fringe), and are {found['width']:.3g} {size} on average."
        )

    def _limits(self, name: str, split: dict[str, str]) -> str:
        text = "Do not trust it on rows unlike this table's, or to show a bias of all networks."
        if "time" in split:
            text += f" Its coverage lasts only if the data drift no more along {split['time']!r}."
        if not split:
            text += " All this assumes independent rows; if they are not, use --group or --time."
        rank = next(x for x in reversed(self.runs) if x["model"] == name)["in"]["rank_agreement"]
        if not rank >= _WELL_RANKED:
            text += f" It ranks the rows' epistemic uncertainty poorly (agreement {rank:z.2f})."
        return text

    def _yardstick(self, name: str) -> str:
        ours, boosting, constant = (
            f"{self.candidates[x]['scores']['error']:.3g}" for x in (name, BOOSTING, CONSTANT)
        )
        verdict = "The gap to boosting is one that other rows or another seed could undo."
        if self._lower(BOOSTING, name, "error"):
            verdict = "For the prediction alone, gradient boosting is clearly better."
        elif self._lower(name, BOOSTING, "error"):
            verdict = "That is clearly better than gradient boosting with its defaults."
        whose = "The bootstrap ensemble's" if name == "reference" else "The recommended model's"
        score = "error rate" if self.labels.task.classes else "RMSE"
        return (
            f"{whose} {score} is {ours}, against {boosting} for gradient boosting and {constant} "
            f"for a constant. {verdict}"
        )
