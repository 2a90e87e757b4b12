"""Says in words what the scores show, and nothing that lies within their errors."""

import math
from collections.abc import Iterator

from scipy import stats

from .scores import Scored

FEWEST_ROWS = 30  # for the normal approximation behind a standard error
FEWEST_MEMBERS = 30
_FAITHFUL = 0.75, 1.25  # the width ratios that count as the right size, as in the table's audit
_HARMLESS = 0.01  # a gap in coverage or calibration that is not worth mending
_ADVICE = {
    True: "Its epistemic uncertainty has the right size on average, for inputs like these.",
    False: "Do not read its epistemic uncertainty as a size: take that from the reference, or "
    "from em.reference.linearise or em.reference.distil.",
    None: "To judge its epistemic uncertainty, give the reference more members or rows.",
}
Section = tuple[str, list[str]]


def with_error(value: float, error: float) -> str:
    """With the error to two digits, and the value to the same place."""
    if not (math.isfinite(value) and 1e-9 * abs(value) < error < math.inf):
        return f"{value:.4g}"
    places = 1 - math.floor(math.log10(error))
    if not -4 < places < 8:
        return f"{value:.3g} ± {error:.2g}"
    return " ± ".join(f"{round(x, places):.{max(places, 0)}f}" for x in (value, error))


def _sign(difference: float, error: float, tests: int = 1) -> int:
    """0 within the error. By chance, one of ``tests`` such signs is not 0 once in a hundred."""
    clear = abs(difference) > stats.norm.isf(0.005 / tests) * error
    return int(math.copysign(1, difference)) if clear else 0


def _shown(model: Scored, score: str) -> str:
    return with_error(model.scores[score].value, model.scores[score].error)


def _labels(model: Scored, sets: str, level: float) -> tuple[str, bool]:
    """What the labels say, and whether the predictive needs mending."""
    gap, error = model.checks["coverage"]
    side = _sign(gap, error)
    verdict = ("fewer than", "within the error of", "more than")[side + 1]
    text = (
        f"Its {100 * level:g}% {sets} hold {model.scores['coverage'].value:.1%} ± {error:.1%} of "
        f"the labels, {verdict} the {model.promised:.1%} that it expects. "
    )
    excess, error = model.checks["calibration"]
    miscalibrated = _sign(excess, error) > 0
    text += f"Its calibration error, {_shown(model, 'calibration_error')}, is "
    text += "more than chance explains. " if miscalibrated else "no more than chance explains. "
    text += (
        "Its most certain predictions are its worse ones.",
        "These rows do not show that its uncertainty picks out its errors.",
        "Its most certain predictions are its better ones.",
    )[_sign(*model.checks["selection"]) + 1]
    mend = (side != 0 and abs(gap) > _HARMLESS) or (miscalibrated and excess > _HARMLESS)
    return text, mend


def _ranking(models: dict[str, Scored]) -> tuple[str, str | None]:
    """The comparison by NLL, and the model that is better than all others, if there is one."""
    nll = {name: model.scores["nll"] for name, model in models.items()}
    best = min(nll, key=lambda name: nll[name].value)
    if not math.isfinite(nll[best].value):
        return "No model has a finite NLL, so it does not rank them.", None
    pairs, parts, ahead = math.comb(len(nll), 2), [], True
    for name in (name for name in nll if name != best):
        gap = nll[name] - nll[best]
        clear = gap.value == math.inf or _sign(gap.value, gap.error, pairs) > 0
        relation = "is better than" if clear else "cannot be told from"
        parts.append(f"{relation} “{name}” (difference {with_error(gap.value, gap.error)})")
        ahead &= clear
    return f"By NLL on the same rows, “{best}” {', and '.join(parts)}.", best if ahead else None


def _detection(model: Scored) -> tuple[str, bool]:
    """What the foreign inputs say, and whether the model's uncertainty detects them."""
    name = "ood_auroc" if "ood_auroc" in model.scores else "ood_auroc_total"
    area = model.scores[name]
    side = _sign(area.value - 0.5, area.error)
    verdict = ("is lower on", "does not detectably rise on", "is higher on")[side + 1]
    kind = "epistemic" if name == "ood_auroc" else "total"
    text = f"Its {kind} uncertainty {verdict} the foreign inputs (AUROC {_shown(model, name)})."
    if name == "ood_auroc":
        gain = area - model.scores["ood_auroc_total"]
        relation = ("better", "no differently, within the error", "worse")
        text += f" Total uncertainty does {relation[_sign(gain.value, gain.error) + 1]}"
        text += f" ({_shown(model, 'ood_auroc_total')})."
    return text, side > 0


def _faithfulness(model: Scored) -> tuple[str, bool | None]:
    """What the reference says, and whether the size is right; None if that is open."""
    if "width_ratio" not in model.scores:
        return "It reports no uncertainty about θ.", None
    ratio, rank = model.scores["width_ratio"], model.scores["rank_agreement"]
    sides = tuple(_sign(ratio.value - bound, ratio.error) for bound in _FAITHFUL)
    verdict, right = "which leaves open whether they are within 25%", None
    if sides == (1, -1):
        verdict, right = "within 25%", True
    elif sides[0] < 0 or sides[1] > 0 or ratio.value == math.inf:
        verdict, right = "too narrow" if sides[0] < 0 else "too wide", False
    order = ("runs against", "shows no link to", "follows")[_sign(rank.value, rank.error) + 1]
    text = (
        f"Its intervals for θ are {_shown(model, 'width_ratio')} times as wide as the "
        f"reference's, {verdict}. Their order over the inputs {order} the reference's"
    )
    agreement = f" (rank agreement {_shown(model, 'rank_agreement')})"
    return f"{text}{agreement if math.isfinite(rank.value) else ''}.", right


def conclude(
    models: dict[str, Scored], kind: str, level: float, rows: int, foreign: int, members: int
) -> list[Section]:
    """Headings with their paragraphs. ``foreign`` and ``members`` count those given, if any."""
    first, second = "Is the prediction for y right?", "Is the uncertainty about θ faithful?"
    if rows < FEWEST_ROWS:
        return [
            *((question, ["There are too few rows to say."]) for question in (first, second)),
            ("What to do", [f"Score at least {FEWEST_ROWS} held-out rows, and better 1000."]),
        ]
    sets = "sets" if kind == "classes" else "intervals"
    labels, detection, faithful, advice = [], [], [], []
    for name, model in models.items():
        who = f"“{name}”: " if len(models) > 1 else ""
        text, mend = _labels(model, sets, level)
        labels.append(who + text)
        steps = [
            f"Calibrate it with em.calibrate, on held-out rows, before you use its {sets}."
            if mend
            else f"These rows show no fault in its {sets} that is worth mending. Use them on data "
            "like this, or em.calibrate for a guarantee."
        ]
        if "ood_auroc_total" in model.scores and foreign >= FEWEST_ROWS:
            text, detects = _detection(model)
            detection.append(who + text)
            steps += [] if detects else ["Do not rely on that uncertainty to flag foreign inputs."]
        if members:
            text, right = _faithfulness(model)
            faithful.append(who + text)
            if "width_ratio" in model.scores:
                steps.append(_ADVICE[right])
        advice.append(who + " ".join(steps))
    if len(models) > 1:
        text, best = _ranking(models)
        labels.append(text)
        choice = f"To predict y, prefer “{best}”." if best else "No model is clearly best for y."
        advice.insert(0, choice)
    if not members:
        faithful.append("Not tested. Labels cannot answer this; only a reference can.")
        advice.append(
            "Before you read epistemic uncertainty as a size, compare it with a reference: the "
            "same network, trained on resamples of the data."
        )
    sections = [(first, labels), ("Does it notice foreign inputs?", detection), (second, faithful)]
    return [section for section in sections if section[1]] + [("What to do", advice)]


def cautions(models: dict[str, Scored], rows: int, foreign: int, members: int) -> Iterator[str]:
    if rows < FEWEST_ROWS:
        yield f"With so few rows ({rows}), the standard errors are themselves unreliable."
    elif rows < 200:
        yield f"With {rows} rows, only a large miscalibration can show."
    if 0 < foreign < FEWEST_ROWS:
        yield f"There are too few foreign rows ({foreign}) to judge their detection."
    if 0 < members < FEWEST_MEMBERS:
        yield f"The reference has only {members} members, so its widths are rough."
    for name, model in models.items():
        if infinite := [score for score, x in model.scores.items() if math.isinf(x.value)]:
            yield (
                f"“{name}” has an infinite {' and '.join(infinite)}: it rules out a label, or its "
                "tails are too heavy for a mean."
            )
