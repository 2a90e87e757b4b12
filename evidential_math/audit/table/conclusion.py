"""Puts the scores into words."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from evidential_math._reporting.numbers import number
from evidential_math.evaluation.verdicts import (
    FAITHFUL_WIDTH,
    Range,
    Verdict,
    judge,
    order_in_words,
    overall,
)

# Of the reference's predictions, in a band of 90%. The narrowest faithful one holds 78% if it is
# centred, and a model that is trained once has a centre of its own.
WELL_COVERED = Range(0.7, 1.0)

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
    return f"{number(ratio, 2)} times"


def weakest(checks: Sequence[tuple[Verdict, str]]) -> tuple[Verdict, str]:
    """The verdict of all checks, and the words of the first one that decides it."""
    verdict = overall(found for found, _ in checks)
    return verdict, next(words for found, words in checks if found == verdict)


def shortfall(allowed: Range, needed: float) -> str:
    """What keeps a share from passing, if anything."""
    lack = {-1: ", all short of", 0: ", so they do not rule out less than", 1: ", all above"}
    return f"the data allow {allowed:.1%}{lack[allowed.side(needed)]} the {needed:.0%} needed"


def faithfulness(runs: Iterable[Run]) -> tuple[Verdict, str]:
    """Whether a model's band has the right width and place at all these sizes, and why."""
    checks = []
    for run in sorted(runs, key=lambda run: -run["n"]):
        band, scores = f"with {run['n']} training rows, its band", run["all"]
        ratio, coverage = run["allowed"]["width_ratio"], run["allowed"]["band_coverage"]
        wide = f"is {times(scores['width_ratio'])} as wide as the reference's"
        holds = f"holds {scores['band_coverage']:.0%} of the reference's predictions"
        checks += [
            (
                judge(ratio, FAITHFUL_WIDTH),
                f"{band} {wide} (the data allow {ratio:.2f}, and a pass needs all of that within "
                f"{FAITHFUL_WIDTH})",
            ),
            (
                judge(coverage, WELL_COVERED),
                f"{band} {holds} ({shortfall(coverage, WELL_COVERED.low)})",
            ),
        ]
    return weakest(checks)


def conclude(runs: list[Run]) -> tuple[Verdict, list[str]]:
    """Passed if some evidential model is faithful, and failed if none can be; and the findings.

    The first of those is the answer, in one sentence.
    """
    by_title: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: run["n"]):
        by_title.setdefault(title(run), []).append(run)
    reference = by_title.pop("reference")
    models = {name: x for name, x in by_title.items() if len(x) == 2}  # the others diverged
    models = {name: x for name, x in models.items() if name not in ("remedy", "linearise")}
    if not models:
        return "undecided", ["Every evidential model diverged, so none could be judged."]

    found = {name: faithfulness(x) for name, x in models.items()}
    passed, undecided = ([x for x in found if found[x][0] == v] for v in ("passed", "undecided"))
    of = f"of the {len(models)} evidential models"
    verdict: Verdict = "passed" if passed else "undecided" if undecided else "failed"
    headline = {
        "passed": f"In one run of each, {len(passed)} {of} had a faithful uncertainty: "
        f"{'; '.join(passed)}",
        "undecided": f"None {of} is shown to have a faithful uncertainty: the data cannot tell for "
        f"{len(undecided)}",
        "failed": f"None {of} has a faithful uncertainty on this table",
    }[verdict]
    if (own := found.get("your loss")) and own[0] != "passed":
        headline += f"; your loss {'fails' if own[0] == 'failed' else 'is undecided'}: {own[1]}"
    lines = [f"{headline}.", *(f"Undecided ({x}): {found[x][1]}." for x in undecided)]
    return verdict, lines + _more_data(models, reference) + _weight(runs, reference[1]["n"])


def _more_data(models: dict[str, list[Run]], reference: list[Run]) -> list[str]:
    if not (changes := [x for x in (_change(*x) for x in models.values()) if not math.isnan(x)]):
        return []
    return [
        f"More data: from {reference[0]['n']} to {reference[1]['n']} rows, the reference's band "
        f"becomes {times(_change(*reference))} as wide, and the evidential bands between "
        f"{times(min(changes))} and {times(max(changes))}."
    ]


def order(run: Run) -> str:
    return (
        f"the rows' order by uncertainty {order_in_words(run['allowed']['rank_agreement'])} the "
        f"reference's (rank agreement {run['all']['rank_agreement']:z.2f})"
    )


def _weight(runs: list[Run], n: int) -> list[str]:
    """What λ does to each loss."""
    effects = []
    for name in "outer", "inner":
        own = [run for run in runs if (run["n"], run["model"]) == (n, f"{name}_reg")]
        if len(own) > 1:
            weak, strong = (f(own, key=lambda run: run["entropy_weight"]) for f in (min, max))
            effects.append(
                f"from λ = {weak['entropy_weight']:g} to {strong['entropy_weight']:g}, the {name} "
                f"loss's band becomes {times(_change(weak, strong))} as wide"
            )
    return [f"Regulariser: on the same data, {'; '.join(effects)}."] if effects else []


def _change(before: Run, after: Run) -> float:
    return after["all"]["width"] / before["all"]["width"] if before["all"]["width"] else math.nan
