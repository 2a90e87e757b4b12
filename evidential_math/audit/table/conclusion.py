"""Puts the scores into words."""

import math
from typing import Any

LOW, HIGH = 0.75, 1.25  # width ratios that count as the right size
_WELL_RANKED, _WELL_COVERED = 0.6, 0.8

Run = dict[str, Any]


def title(run: Run) -> str:
    name = run["model"].removesuffix("_reg")
    if name in ("inner", "outer"):
        weight = run["entropy_weight"]
        return f"{name} loss, λ = {weight:g}" if weight else f"{name} loss"
    return {"own": "your loss"}.get(name, name)


def times(ratio: float) -> str:
    if not math.isfinite(ratio):
        return "infinitely many times" if ratio > 0 else "an undefined number of times"
    return f"{ratio:.0f} times" if 9.95 <= ratio < 1e6 else f"{ratio:#.2g} times"


def conclude(runs: list[Run]) -> tuple[bool, list[str]]:
    """Whether some evidential model is faithful in the region ``in``, and the findings."""
    small, large = min(run["n"] for run in runs), max(run["n"] for run in runs)
    scores: dict[str, dict[int, dict[str, float]]] = {}
    for run in runs:
        scores.setdefault(title(run), {})[run["n"]] = run["in"]
    reference, remedy = scores.pop("reference"), scores.pop("remedy")
    linearised = scores.pop("linearise", {})
    models = {name: x for name, x in scores.items() if len(x) == 2}  # the others diverged
    sized = [name for name, x in models.items() if all(map(_right_size, x.values()))]
    faithful = [name for name in sized if not any(map(fault, models[name].values()))]

    sizes = f"with both {small} and {large} training rows"
    if not models:
        lines = ["Every evidential model diverged, so none could be judged."]
    elif faithful:
        lines = [
            f"The uncertainty of {len(faithful)} of the {len(models)} evidential models is "
            f"faithful on this table, {sizes}: {'; '.join(faithful)}. That is one run of each, "
            "which another seed may undo."
        ]
    elif sized:
        lines = [
            f"None of the {len(models)} evidential models is faithful on this table. Some bands "
            f"have the right width ({'; '.join(sized)}), but they miss the reference."
        ]
    else:
        lines = [
            f"None of the {len(models)} evidential models is faithful on this table: no band "
            f"stays within 25% of the reference's width from {small} to {large} training rows."
        ]
    if "your loss" in models:
        lines.append(_account("Your loss", models["your loss"], small, large))
    if models:
        lines += _findings(models, reference, small, large)
    lines += _weight(runs, large)
    lines.append(_account("The remedy, a network fitted to the reference,", remedy, small, large))
    if len(linearised) == 2:
        name = "linearise, one network with three refits,"
        lines.append(_account(name, linearised, small, large))
    return bool(faithful), lines


def fault(scores: dict[str, float]) -> str | None:
    """Why a model's band is not faithful at one size, if it is not."""
    if not _right_size(scores):
        return f"its band is {times(scores['width_ratio'])} as wide as the reference's"
    if not scores["coverage"] >= _WELL_COVERED:
        return f"its band holds only {scores['coverage']:.0%} of the reference's predictions"
    return None


def _right_size(scores: dict[str, float]) -> bool:
    return LOW <= scores["width_ratio"] <= HIGH


def _account(name: str, scores: dict[int, dict[str, float]], small: int, large: int) -> str:
    few, many = scores[small], scores[large]
    count = _right_size(few) + _right_size(many)
    verdict = ("at neither size", "at one size only", "at both sizes")[count]
    return (
        f"{name} has the right width {verdict}: {times(few['width_ratio'])} the reference's with "
        f"{small} rows and {times(many['width_ratio'])} with {large}, where its band holds "
        f"{many['coverage']:.0%} of the reference's predictions."
    )


def _findings(
    models: dict[str, dict[int, dict[str, float]]],
    reference: dict[int, dict[str, float]],
    small: int,
    large: int,
) -> list[str]:
    def of(quantity: str) -> dict[str, float]:
        values = {name: x[large][quantity] for name, x in models.items()}
        return {name: x for name, x in values.items() if not math.isnan(x)}

    lines = []
    if ratios := of("width_ratio"):
        least, most = (f(ratios, key=ratios.__getitem__) for f in (min, max))
        lines.append(
            f"Size: with {large} rows, their 95% bands run from {times(ratios[least])} the "
            f"reference's width ({least}) to {times(ratios[most])} ({most})."
        )
    changes = [_ratio(x[large]["width"], x[small]["width"]) for x in models.values()]
    if changes := [x for x in changes if not math.isnan(x)]:
        own = _ratio(reference[large]["width"], reference[small]["width"])
        lines.append(
            f"More data: from {small} to {large} rows, the reference's band becomes {times(own)} "
            f"as wide, and the evidential bands between {times(min(changes))} and "
            f"{times(max(changes))}."
        )
    if ranks := of("rank_agreement"):
        best = max(ranks, key=ranks.__getitem__)
        figure = f"rank agreement {ranks[best]:z.2f}"
        if ranks[best] < _WELL_RANKED:
            lines.append(
                "Order: none ranks the rows by uncertainty much as the reference does; the best "
                f"in this run has the {figure} ({best})."
            )
        else:
            size = "is right too" if _right_size(models[best][large]) else "is still wrong"
            lines.append(
                "Order: the best model in this run ranks the rows by uncertainty much as the "
                f"reference does ({best}; {figure}), and its size {size}."
            )
    return lines


def _weight(runs: list[Run], n: int) -> list[str]:
    """What λ does to each loss."""
    effects = []
    for name in "outer", "inner":
        own = [run for run in runs if (run["n"], run["model"]) == (n, f"{name}_reg")]
        if len(own) > 1:
            weak, strong = (f(own, key=lambda run: run["entropy_weight"]) for f in (min, max))
            effects.append(
                f"from λ = {weak['entropy_weight']:g} to {strong['entropy_weight']:g}, the {name} "
                f"loss's band becomes {times(_ratio(strong['in']['width'], weak['in']['width']))} "
                "as wide"
            )
    return [f"Regulariser: on the same data, {'; '.join(effects)}."] if effects else []


def _ratio(a: float, b: float) -> float:
    return a / b if b else math.nan
