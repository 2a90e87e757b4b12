"""Gives the runner an audit's estimators at two training sizes, and judges what comes back."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import torch

from evidential_math._reporting import results
from evidential_math.evaluation.verdicts import Range
from evidential_math.reference import Objective
from evidential_math.reference.distances import LEVEL

from .cautions import cautions
from .conclusion import Run, conclude, faithfulness, title
from .estimators import ESTIMATORS, Estimator, evidential
from .networks import Networks, perceptron
from .parts import SplitTable
from .recommendation import BOOSTING, CONSTANT, Judge
from .remedy import Remedy
from .result import REGIONS, Audit
from .runner import Round, run
from .trainer import Loss, TableTrainer

_PAPER_WEIGHT = 0.01
_JUDGED = "width_ratio", "rank_agreement", "band_coverage"
Key = dict[str, Any]  # a run's model and entropy_weight


@dataclass(frozen=True)
class AuditOptions:
    """Arguments of `audit`, checked."""

    entropy_weights: list[float]
    members: int
    epochs: int | None
    learning_rate: float
    seed: int
    device: torch.device | str


def examine(
    parts: SplitTable, networks: Networks, loss: Loss | None, settings: AuditOptions, progress: bool
) -> Audit:
    compared = list(_compared(loss, settings.entropy_weights))
    models = {title(key): estimator for key, estimator in compared}
    few = models | {CONSTANT: ESTIMATORS["constant"]}
    many = (
        models | {"deep ensemble": ESTIMATORS["ensemble"], BOOSTING: ESTIMATORS["boosting"]} | few
    )
    n, own = len(parts.rows.training), networks.model is not perceptron
    rounds = [_round(parts, networks, settings, *x) for x in ((n // 4, few), (n, many))]
    run(rounds, "Auditing" if progress else None)
    for x, name in ((x, name) for x in rounds for name in ("reference", "remedy", CONSTANT)):
        if name in x.left_out:
            raise ValueError(f"the {name} cannot be scored: {x.left_out[name]}")

    runs = [_run(x, key) for x in rounds for key, _ in compared if title(key) in x.scored]
    candidates = {name: _candidate(rounds[-1], name) for name in rounds[-1].scored}
    predictors = dict(_predictors(parts, rounds[-1], own))
    predictions = {name: x.q for name, x in rounds[-1].trained.items()}
    for name, remedy in predictors.items():
        candidates[name]["conformal"] = parts.labels.conformal(
            remedy.calibration, predictions[name], parts.outside, parts.held_out_units
        )
    advice = Judge(parts.labels, predictions, candidates, runs).recommendation(parts.roles, own)
    predictors["remedy"].caution = advice["failures"].get("remedy")

    notes = [*parts.table.notes, *candidates["remedy"]["conformal"]["cautions"]]
    notes += [note for x in rounds for note in _notes(x)]
    document = _header(settings, [n // 4, n], own) | parts.described()
    document |= {"recommendation": advice, "candidates": candidates}
    document |= _findings(runs, document["settings"]["summary_entropy_weight"])
    document["notes"] = notes + cautions(runs, settings.epochs is None, parts.task)
    return Audit(document, predictors["remedy"], predictors.get(advice["model"]))


def _compared(loss: Loss | None, weights: list[float]) -> Iterator[tuple[Key, Estimator]]:
    """The models that are set against the reference, after that itself."""
    for model, name in ("reference", "bootstrap"), ("remedy", "distil"), ("linearise",) * 2:
        yield {"model": model, "entropy_weight": None}, ESTIMATORS[name]
    if loss is not None:
        yield {"model": "own", "entropy_weight": None}, evidential("Your loss", loss)
    for position in "outer", "inner":
        for weight in 0, *weights:
            key = {"model": position + "_reg" * (weight > 0), "entropy_weight": weight}
            yield key, evidential(title(key), Objective(position, weight))


def _round(
    parts: SplitTable,
    networks: Networks,
    settings: AuditOptions,
    n: int,
    estimators: dict[str, Estimator],
) -> Round:
    """On the first n training rows."""
    trainer = TableTrainer(
        networks,
        (parts.training[0][:n], parts.training[1][:n]),
        parts.validation,
        parts.held_out[0],
        learning_rate=settings.learning_rate,
        seed=settings.seed,
        device=settings.device,
        epochs=settings.epochs,
        resamples=settings.members,
        clusters=parts.clusters(parts.rows.training[:n]),
    )
    regions = {"in": ~parts.outside, "out": parts.outside}
    return Round(trainer, parts.labels, estimators, regions=regions)


def _run(found: Round, key: Key) -> Run:
    """One model against the reference, at one size."""
    name = title(key)
    entries = {region: x["models"]["model"] for region, x in found.scored[name].items()}
    run: Run = {"n": len(found.trainer.training[0]), **key, "epochs": found.trained[name].epochs}
    for region, entry in entries.items():
        scores = entry["scores"]
        run[region] = {"width": scores.get("band_width", math.nan), "error": scores["error"]}
        if name == "reference":
            run[region]["chance_w1"] = entry["chance_w1"] or math.nan
            run[region]["baseline_error"] = found.scored[CONSTANT][region].scores["error"]
        else:
            run[region] |= {x: scores.get(x, math.nan) for x in ("w1", "centred_w1", *_JUDGED)}
    _, widths = entries["all"]["curves"].get("widths", [[math.nan] * len(found.labels.y)] * 2)
    run["widths"] = [float(f"{x:.4g}") for x in found.labels.by_row(widths)]
    if name == "reference":
        return run | {"verdict": None}
    run["allowed"] = {x: Range(*entries["all"]["allowed"].get(x, [math.nan] * 2)) for x in _JUDGED}
    return run | {"verdict": faithfulness([run])[0]}


def _candidate(found: Round, name: str) -> dict[str, Any]:
    """A model's scores on all held-out rows. The reference is not set against itself."""
    evaluation = found.scored[name]["all"]
    if name == "reference":
        evaluation = found.labels.evaluate(found.trained[name].q)
    kept = evaluation.scores if found.estimators[name].epistemic else ["error"]
    if name == CONSTANT and found.labels.task.classes:  # its probabilities count too
        kept = ["error", "nll"]
    return {
        "scores": {score: evaluation.scores[score] for score in kept},
        "standard_errors": {score: evaluation.standard_errors[score] for score in kept},
    }


def _predictors(parts: SplitTable, found: Round, own_network: bool) -> Iterator[tuple[str, Any]]:
    """The networks that can be saved, each with its calibration."""
    for name, (_, _, network) in found.trained.items():
        if network is not None:
            with torch.no_grad():
                fix = parts.calibration_labels.calibrate(network(parts.calibration[0]))
            own = own_network and name == "linearise"
            yield (
                name,
                Remedy(network, parts.encoder, parts.task, fix, None, own, parts.calibrate_by),
            )


def _notes(found: Round) -> Iterator[str]:
    size = f"With {len(found.trainer.training[0])} rows,"
    if lost := len(found.trainer.bootstrap[0].diverged):
        yield f"{size} {lost} reference networks diverged and are left out."
    for name, cause in found.left_out.items():
        yield f"{size} one model is left out: {name}: {cause}."


def _header(settings: AuditOptions, sizes: list[int], own_network: bool) -> dict[str, Any]:
    weights = settings.entropy_weights
    shown = min(weights, key=lambda w: abs(math.log(w / _PAPER_WEIGHT)), default=None)
    header = results.header("audit", settings.seed, str(settings.device))
    header["versions"] |= {name: version(name) for name in ("pandas", "scikit-learn")}
    header["settings"] = {
        "sizes": sizes,
        "members": settings.members,
        "epochs": settings.epochs,
        "learning_rate": settings.learning_rate,
        "schedule": "cosine",
        "level": LEVEL,
        "entropy_weights": weights,
        "summary_entropy_weight": shown,
        "own_model": own_network,
    }
    return header


def _findings(runs: list[Run], shown_weight: float | None) -> dict[str, Any]:
    verdict, conclusion = conclude(runs)
    return {
        "faithful": verdict == "passed",
        "verdict": verdict,
        "conclusion": conclusion,
        "summary": [
            {"n": run["n"], "model": run["model"], "region": region, "quantity": q, "value": value}
            for run in runs
            if run["entropy_weight"] in (None, 0, shown_weight)
            for region in REGIONS
            for q, value in run[region].items()
        ],
        "runs": runs,
    }
