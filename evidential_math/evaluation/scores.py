"""One model's scores: against labels, on foreign inputs, and against the reference."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..families.base import Family
from ..reference.distribution import Reference
from . import estimates
from .estimates import Estimate, estimate, mean, sample_width
from .laws import Array, law_of
from .predictions import Prediction

BINS = 15
LEVELS = np.arange(1, 20) / 20
_POINTS = 100  # on a curve
_JACKKNIFE_GROUPS, _JACKKNIFE_ELEMENTS = 10, 2000


@dataclass
class Scored:
    """What is known of one model.

    Attributes:
        scores: By their public names.
        promised: The mean probability that the model gives its own intervals or sets. For classes
            and counts it exceeds the level.
        checks: Differences that are 0 for a calibrated model ("coverage", "calibration") or for
            an uncertainty that ranks no better than chance ("selection"), each with its error.
        curves: The points (x, y) of the figures.
    """

    scores: dict[str, Estimate] = field(default_factory=dict)
    promised: float = math.nan
    checks: dict[str, tuple[float, float]] = field(default_factory=dict)
    curves: dict[str, Any] = field(default_factory=dict)


def against_labels(prediction: Prediction, y: Array, level: float) -> Scored:
    found, rows = Scored(), prediction.rows
    measure = _classes if prediction.kind == "classes" else _numbers
    loss, covered, promised, width = measure(found, prediction, y, level)
    found.scores |= {"coverage": mean(covered, rows), "width": mean(width, rows)}
    found.scores["nll"] = mean(prediction.nll(y), rows)
    found.promised = float(promised.mean())
    # If every label is covered the rows show no spread, so the model's own promise is a floor.
    gap, floor = mean(covered - promised, rows), _binomial_error(promised)
    found.checks["coverage"] = gap.value, max(gap.error, floor)

    found.scores["aurc"], risks = estimates.selective_risk(
        loss, prediction.total_uncertainty(), rows
    )
    gain = mean(loss, rows) - found.scores["aurc"]
    rounding = 1e-9 * risks[-1]  # all that is left of both if every uncertainty is the same
    found.checks["selection"] = gain.value, max(gain.error, rounding)
    kept = np.unique(np.ceil(np.arange(1, _POINTS + 1) * len(y) / _POINTS).astype(int))
    found.curves["risk"] = (kept / len(y)).tolist(), risks[kept - 1].tolist()
    return found


def _binomial_error(p: Array) -> float:
    """The deviation of the mean of independent events with these probabilities."""
    return math.sqrt(max((p * (1 - p)).sum(), 0)) / len(p)


def _classes(found: Scored, prediction: Prediction, y: Array, level: float) -> tuple[Array, ...]:
    probs, rows, each = np.exp(prediction.log_probs), prediction.rows, np.arange(len(y))
    own, confidence = probs[each, y], probs.max(1).clip(max=1)
    wrong = (probs.argmax(1) != y).astype(float)
    found.scores["error"] = mean(wrong, rows)
    found.scores["brier"] = mean(np.einsum("ik,ik->i", probs, probs) - 2 * own + 1, rows)

    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    excess = 1 - wrong - confidence
    gaps, counts = np.bincount(bins, excess), np.bincount(bins)
    error = estimate(np.abs(gaps).sum() / len(y), np.sign(gaps)[bins] * excess, rows)
    noise = np.sqrt(np.bincount(bins, confidence * (1 - confidence))).sum() / len(y)
    _calibration(found, error, noise, _binomial_error(confidence))
    shown = counts >= min(10, counts.max())  # a bin of fewer elements shows only noise
    found.curves["reliability"] = [
        (np.bincount(bins, x)[shown] / counts[shown]).tolist() for x in (confidence, 1 - wrong)
    ]

    # The smallest set takes the likeliest classes, and of equal ones the first.
    mass = np.sort(probs)[:, ::-1].cumsum(1)
    size = (mass[:, :-1] < level - 1e-6).sum(1) + 1  # a mass of `level` may be rounded down
    earlier = np.arange(prediction.size) < y[:, None]
    ahead = ((probs > own[:, None]) | ((probs == own[:, None]) & earlier)).sum(1)
    return wrong, ahead < size, mass[each, size - 1].clip(max=1), size


def _numbers(found: Scored, prediction: Prediction, y: Array, level: float) -> tuple[Array, ...]:
    law, rows = prediction.law, prediction.rows
    squares = (y - law.moments()[0]) ** 2
    root = math.sqrt(squares.mean())
    found.scores["error"] = estimate(root, squares / (2 * root or 1), rows)
    found.scores["crps"] = mean(law.crps(y), rows)

    # A count stands for the whole step of the cdf at it (Czado, Gneiting and Held 2009).
    top = law.cdf(y)
    bottom = law.cdf(y - 1) if law.discrete else top
    real, influence = [], np.zeros(len(y))
    for nominal in LEVELS:
        inside = np.abs(top - 0.5) <= nominal / 2
        if law.discrete:
            shared = np.minimum(top, 0.5 + nominal / 2) - np.maximum(bottom, 0.5 - nominal / 2)
            inside = np.where(top > bottom, shared.clip(min=0) / (top - bottom), inside)
        real.append(float(inside.mean()))
        influence += np.sign(real[-1] - nominal) * inside / len(LEVELS)
    noise = np.sqrt(LEVELS * (1 - LEVELS) / len(y)).mean()
    error = estimate(np.abs(real - LEVELS).mean(), influence, rows)
    _calibration(found, error, noise, 1 / math.sqrt(12 * len(y)))
    found.curves["reliability"] = LEVELS.tolist(), real

    low, high = law.interval(level)
    promised = law.cdf(high) - law.cdf(low - 1) if law.discrete else np.full(len(y), level)
    return squares, (low <= y) & (y <= high), promised, high - low


def _calibration(found: Scored, error: Estimate, noise: float, floor: float) -> None:
    """A calibrated model shows gaps too: one of deviation ``noise`` has the mean √(2/π)·noise."""
    found.scores["calibration_error"] = error
    chance = math.sqrt(2 / math.pi) * float(noise)
    found.checks["calibration"] = error.value - chance, max(error.error, floor)


def add_detection(found: Scored, own: Prediction, foreign: Prediction) -> None:
    """How well each kind of uncertainty tells foreign inputs from the model's own."""
    if str(own) != str(foreign):
        raise ValueError(f"{own.name} predicts {own}, but {foreign.name} predicts {foreign}")
    if not len(foreign.index):
        raise ValueError(f"{foreign.name} has no rows")
    kinds = {
        "ood_auroc_total": (own.total_uncertainty(), foreign.total_uncertainty()),
        "ood_auroc": (own.epistemic_uncertainty(), foreign.epistemic_uncertainty()),
    }
    for name, (inside, outside) in kinds.items():
        if inside is None or outside is None:
            continue
        found.scores[name] = estimates.auroc(inside, own.rows, outside, foreign.rows)
        shares = (np.arange(_POINTS) + 0.5) / _POINTS
        found.curves["uncertainty"] = {
            "kind": "epistemic" if name == "ood_auroc" else "total",
            "shares": shares.tolist(),
            "in": np.quantile(inside, shares, method="nearest").tolist(),
            "out": np.quantile(outside, shares, method="nearest").tolist(),
        }


def add_faithfulness(
    found: Scored, prediction: Prediction, reference: Reference, level: float
) -> None:
    """The model's widths for θ against the reference's, if the model has any."""
    q, theta, index = prediction.q, prediction.samples(reference), prediction.index
    chosen: Any = np.s_[:]
    if theta.ndim == 3:  # the probability of the class that the reference finds likeliest
        likeliest = theta.mean(0).argmax(1)
        chosen, index = (
            np.s_[:, np.arange(len(index)), likeliest],
            index * theta.shape[2] + likeliest,
        )
    if isinstance(q, Reference):
        width = sample_width(prediction.samples(q)[chosen], level)
    elif isinstance(q, Family):
        low, high = law_of(q.marginals()[prediction.parameter], index).interval(level)
        width = high - low
    else:
        return
    theta = theta[chosen]
    wanted = sample_width(theta, level)
    if not wanted.any():
        raise ValueError("the reference's samples have no spread at any input")

    # Other members would move the reference at all inputs together, so more rows do not average
    # that error away. A jackknife over groups of members adds it.
    some = np.s_[:: -(-len(width) // _JACKKNIFE_ELEMENTS)]
    groups = min(_JACKKNIFE_GROUPS, len(theta))
    others = [
        sample_width(theta[:, some][np.arange(len(theta)) % groups != group], level)
        for group in range(groups)
    ]
    statistics = {"width_ratio": estimates.ratio, "rank_agreement": estimates.rank_correlation}
    for name, statistic in statistics.items():
        whole = statistic(width, wanted, prediction.rows)
        values = np.array([statistic(width[some], x, prediction.rows[some]).value for x in others])
        terms = (values.mean() - values) * math.sqrt(1 - 1 / groups)
        found.scores[name] = replace(whole, terms=np.concatenate([whole.terms, terms]))
