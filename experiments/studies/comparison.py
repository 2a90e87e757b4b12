"""Scores the estimators against the true reference, and on labels, on whole populations."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from evidential_math._reporting import console
from evidential_math._reporting.numbers import with_error
from evidential_math.audit.table.estimators import ESTIMATORS, Estimator, evidential, takes_epoch
from evidential_math.audit.table.runner import Round, run
from evidential_math.evaluation.verdicts import FAITHFUL_WIDTH
from evidential_math.reference import Ensemble, Plan, Reference

from . import drawing
from .base import Design, Findings
from .memory import Memory
from .methods import fitted
from .population import Population, Table, simulated

_SCORES = {
    "trainings": "Trainings",
    "width_ratio": "Width ratio",
    "rank_agreement": "Rank agreement",
    "nll": "NLL",
    "error": "Error",
    "coverage": "Holds y (90%)",
}
# The other estimators are evidential, and purple. Added methods are red.
_COLOURS = dict.fromkeys(["dropout", "laplace", "ensemble", "bootstrap"], drawing.BLUE)
_COLOURS |= dict.fromkeys(["linearise", "distil"], drawing.GREEN)
Scores = dict[str, dict[str, list[float]]]  # by estimator and score, a value for each data set
Outcomes = dict[str, Any]  # by estimator, its scores on one data set, or why it has none


@dataclass(frozen=True)
class Sampling:
    """The settings of the comparison. Without ``tables`` it takes the paper's two problems."""

    n: int
    members: int
    data_sets: int
    learning_rate: float = 5e-3
    tables: Mapping[str, Table] = field(default_factory=dict)
    methods: Mapping[str, Any] = field(default_factory=dict)
    folder: Path | None = None
    device: Any = "cpu"
    progress: bool = False


class SideBySide(Design):
    def __init__(self, name: str, protocol: Sampling, seed: int) -> None:
        self.name, self.protocol = name, protocol
        tables = protocol.tables or {x: simulated(x) for x in ("classification", "regression")}
        self._memory = Memory(protocol.folder and protocol.folder / name / "scores.json")
        settings = protocol.n, protocol.learning_rate, seed, protocol.device, self._memory
        self._populations = {key: Population(x, *settings) for key, x in tables.items()}
        self._entrants = {key: self._entrants_of(x) for key, x in self._populations.items()}
        self.suited = {name for entrants in self._entrants.values() for name in entrants}

    def plans(self) -> dict[str, Plan]:
        members = self.protocol.members
        return {self._path(key): x.reference(members) for key, x in self._populations.items()}

    def analyse(self, ensembles: Mapping[str, Ensemble]) -> Findings:
        found: dict[str, list[Outcomes]] = {key: [] for key in self._populations}
        work: Iterable[Any] = [(key, i) for key in found for i in range(self.protocol.data_sets)]
        if self.protocol.progress:
            work = console.progress(work, "Comparing", len(found) * self.protocol.data_sets)
        for key, index in work:
            found[key].append(self._outcomes(key, index, ensembles[self._path(key)]))
        scores = {key: _collected(own) for key, own in found.items()}
        names = dict.fromkeys([*ESTIMATORS, *self.protocol.methods])
        known = {name: x for own in self._entrants.values() for name, (x, _) in own.items()}
        shown = {name: known[name] for name in names if any(name in x for x in scores.values())}
        findings = Findings(figures={self.name: _figure(scores, shown)})
        for key, own in scores.items():
            self._record(findings, key, own)
            causes = Counter(
                x for each in found[key] for x in each.items() if isinstance(x[1], str)
            )
            findings.notes += [
                f"{key}: {model} is left out on {count} data set{'s' * (count > 1)}: {cause}."
                for (model, cause), count in causes.items()
            ]
        return findings

    def _entrants_of(self, population: Population) -> dict[str, tuple[Estimator, str]]:
        """The estimators that suit it, each with what tells it from an earlier one of its name."""
        task, y = population.task, population.labels.y[:32]
        entrants = {
            name: (x, "")
            for name, x in ESTIMATORS.items()
            if x.epistemic and (not x.tasks or task.kind in x.tasks)
        }
        for name, loss in self.protocol.methods.items():
            added = fitted(name, loss, task.second_head, len(task.classes) or None, y)
            if added and name not in entrants:
                bound = added.bound(self.protocol.n)
                estimator = evidential(name, bound, added.head, takes_epoch(loss))
                entrants[name] = estimator, added.fingerprint
        return entrants

    def _outcomes(self, key: str, index: int, reference: Ensemble) -> Outcomes:
        """On one data set. Only what the memory lacks is trained."""
        population, entrants = self._populations[key], self._entrants[key]
        where = f"{population.identity} {self.protocol.members} {index}"
        keys = {name: f"{where} {name} {mark}" for name, (_, mark) in entrants.items()}
        if new := {name: x for name, (x, _) in entrants.items() if keys[name] not in self._memory}:
            trainer, true = population.trainer(index), Reference(reference.predictions)
            run([done := Round(trainer, population.labels, new, true)])
            for name in new:
                self._memory[keys[name]] = done.left_out.get(name) or _scores(done, name)
            self._memory.save()
        return {name: self._memory[x] for name, x in keys.items()}

    def _path(self, population: str) -> str:
        return f"{self.name}/{population}/reference"

    def _record(self, findings: Findings, key: str, scores: Scores) -> None:
        rows, sampling = [], self.protocol
        for model, own in scores.items():
            estimator, cells = self._entrants[key][model][0], []
            for score, values in own.items():
                mean, error = _mean_and_error(values)
                about = {"population": key, "standard_error": error, "by_data_set": values}
                findings.record(sampling.n, model, "in", {score: mean}, **about)
                cells.append(with_error(mean, error))
            lost = sampling.data_sets - len(own["nll"])
            title = estimator.title + f" ({lost} left out)" * bool(lost)
            rows.append([title, *cells])
        task = self._populations[key].task
        caption = (
            f"{key}: {task.kind}, with the mean and its standard error over "
            f"{sampling.data_sets} data sets of {sampling.n} rows. "
            f"Error is the {'error rate' if task.classes else 'RMSE'}."
        )
        findings.tabulate(caption, ["Estimator", *_SCORES.values()], rows)


def _scores(done: Round, name: str) -> dict[str, float]:
    refits = getattr(done.trained[name].network, "refits", 0)
    return {"trainings": done.estimators[name].trainings + refits} | done.scored[name]["all"].scores


def _collected(outcomes: list[Outcomes]) -> Scores:
    scores: Scores = {}
    for model in outcomes[0]:
        if found := [x[model] for x in outcomes if not isinstance(x[model], str)]:
            scores[model] = {score: [x.get(score, math.nan) for x in found] for score in _SCORES}
    return scores


def _mean_and_error(values: list[float]) -> tuple[float, float]:
    with np.errstate(invalid="ignore"):
        deviation = np.std(values, ddof=1) if len(values) > 1 else math.nan
        return float(np.mean(values)), float(deviation / math.sqrt(len(values)))


def _figure(scores: dict[str, Scores], estimators: dict[str, Estimator]) -> Figure:
    """A row of panels for each score, and a dot for each data set."""
    models = list(estimators)
    size = min(10, 3.5 + 2 * len(scores)), 1.0 + 0.53 * len(models)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(3, len(scores), squeeze=False, sharey=True)
    for (width, rank, nll), (key, own) in zip(grid.T, scores.items(), strict=True):
        least = min(np.mean(x["nll"]) for x in own.values())
        for model, x in own.items():
            colour = _COLOURS.get(
                model, drawing.PURPLE if model in ESTIMATORS else drawing.VERMILION
            )
            style: Any = {"color": colour, "alpha": 0.6, "ms": 4}
            place = [models.index(model)] * len(x["nll"])
            width.plot(np.clip(x["width_ratio"], 0.03, 30), place, "o", **style)
            rank.plot(x["rank_agreement"], place, "o", **style)
            nll.plot(np.clip(np.subtract(x["nll"], least), None, 0.5), place, "o", **style)
        width.axvspan(*FAITHFUL_WIDTH, color="0.88", zorder=0)
        width.set(xscale="log", xlim=(0.024, 38), xlabel="width / the reference's")
        width.set_xticks([0.1, 1, 10], ["0.1", "1", "10"])
        width.set_title(key, parse_math=False)
        rank.set(xlim=(-1.05, 1.05), xlabel="rank agreement")
        nll.set(xlabel="NLL − the best mean")
    titles = []
    for model, estimator in estimators.items():
        costs = [
            cost for own in scores.values() if model in own for cost in own[model]["trainings"]
        ]
        titles.append(f"{estimator.title} ({np.mean(costs):.0f})")
    for axes in grid.flat:
        axes.set(yticks=range(len(models)), yticklabels=titles, ylim=(len(models) - 0.4, -0.6))
        axes.grid(axis="y", color="0.93")
        axes.set_axisbelow(True)
    return figure
