"""Says what to deploy, what its intervals hold, and what not to trust it for."""

from dataclasses import dataclass
from typing import Any

from evidential_math.evaluation.batches import part_name
from evidential_math.evaluation.verdicts import WELL_RANKED, Verdict, coverage_gap, judge
from evidential_math.reference.distances import LEVEL

from .conclusion import Run, faithfulness, order, shortfall, weakest
from .labels import Labels

BOOSTING, CONSTANT = "gradient boosting", "constant"
NAMES = {
    "remedy": "the remedy (a network fitted to a bootstrap ensemble)",
    "linearise": "linearise (one network, with its uncertainty scaled to refits)",
}
_ADVICE = {"failed": "Do not deploy", "undecided": "It is open whether to deploy"}
_USELESS = "it does not predict the held-out rows clearly better than a constant"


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

    def examine(self, name: str) -> dict[str, tuple[Verdict, str]]:
        """A deployable model's verdict in each test, with the words for one that is not passed."""
        runs = [run for run in self.runs if run["model"] == name]
        if "conformal" not in self.candidates.get(name, {}) or len(runs) < 2:
            return {"fitted": ("failed", "it could not be fitted")}
        useful = self._lower(name, CONSTANT, "nll" if self.labels.task.classes else "error")
        found = self.candidates[name]["conformal"]
        # It fails if it is clearly under its level, and passes if it is clearly near it.
        needed = LEVEL if found["allowed"].high < LEVEL else LEVEL - coverage_gap(LEVEL)
        return {
            "constant": ("passed" if useful else "failed", _USELESS),
            "coverage": (found["verdict"], self._holds(name, shortfall(found["allowed"], needed))),
            "faithful": faithfulness(runs),
        }

    def recommendation(self, split: dict[str, str], own_network: bool) -> dict[str, Any]:
        """In four sentences at most. ``split`` names the columns of the groups and of the time."""
        tests = {name: self.examine(name) for name in NAMES}
        found = {name: weakest(list(x.values())) for name, x in tests.items()}
        verdicts = {name: verdict for name, (verdict, _) in found.items()}
        failures = {name: why for name, (verdict, why) in found.items() if verdict != "passed"}
        passed = [name for name in NAMES if name not in failures]
        if len(passed) == 2 and self._lower(passed[1], passed[0], "nll"):
            passed.reverse()
        if best := passed[0] if passed else None:
            keep = "--save-recommended keeps it for evidential predict"
            if own_network and best == "linearise":
                keep = "it runs in your network, so read its file with em.load(path, model)"
            allowed = f"the data allow {self.candidates[best]['conformal']['allowed']:.0%}"
            lines = [
                f"Deploy {NAMES[best]}: {keep}.",
                f"I{self._holds(best, allowed)[1:]}.",
                self._limits(best, split),
            ]
        else:
            lines = [
                "The data cannot tell what to deploy for its uncertainty: more rows or --members "
                "may decide, and --save-remedy keeps the remedy as it is."
                if "undecided" in verdicts.values()
                else "Deploy none of these for its uncertainty: each failed a test on this table.",
                *(f"{_ADVICE[verdicts[x]]} {NAMES[x]}: {why}." for x, why in failures.items()),
            ]
        return {
            "model": best,
            "lines": lines + self._prediction(best),
            "failures": failures,
            "verdicts": verdicts,
            "tests": {name: {test: x[test][0] for test in x} for name, x in tests.items()},
        }

    @property
    def _kind(self) -> str:
        return "sets" if self.labels.task.classes else "intervals"

    def _lower(self, first: str, second: str, score: str) -> bool:
        ensemble = self.models.get("deep ensemble", self.models["reference"])
        return self.labels.clearly_lower(self.models[first], self.models[second], score, ensemble)

    def _holds(self, name: str, allowed: str) -> str:
        found = self.candidates[name]["conformal"]
        text = f"its calibrated {LEVEL:.0%} {self._kind} held {found['coverage']:.0%} of the labels"
        text += f" ({allowed})"
        if found["parts"]:
            worst, part = next(iter(found["parts"].items()))
            text += (
                f", {'but only' if found['short'] else 'and at worst'} "
                f"{part['coverage']:.0%} of {worst} ({part['allowed_coverage']:.0%})"
            )
        if share := found["unbounded"]:
            text += f"; {share:.1%} are unbounded, for want of calibration rows"
        return text

    def _limits(self, name: str, split: dict[str, str]) -> str:
        drift = f", after a further drift along {split['time']!r}" if "time" in split else ""
        text = f"Do not trust it on rows unlike this table's{drift}, or to show a bias"
        run = next(x for x in reversed(self.runs) if x["model"] == name)
        if judge(run["allowed"]["rank_agreement"], WELL_RANKED) != "passed":
            return f"{text}; and compare rows with care: {order(run)}."
        return f"{text} that all networks share."

    def _prediction(self, name: str | None) -> list[str]:
        """What is to be said of the prediction alone, if anything."""
        clauses = []
        if name and self.labels.task.classes:
            parts = self.candidates[name]["conformal"]["parts"]
            classes = (part_name(label=x) for x in self.labels.task.classes)
            error, worst = max((parts[x]["error"], x) for x in classes if x in parts)
            if error > 0.5:
                clauses.append(
                    f"its likeliest class misses {error:.0%} of {worst}, so use its sets"
                )
        if self._lower(BOOSTING, name or "remedy", "error"):
            clauses.append("gradient boosting is clearly better")
        return [f"For the prediction alone, {'; '.join(clauses)}."] * bool(clauses)
