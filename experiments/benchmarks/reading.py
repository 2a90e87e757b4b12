"""Says in plain sentences what the results show."""

import math
import statistics
from typing import Any

from . import peers
from .entries import CLOCKS, Entry, setting, usual
from .race import ratio

_RIVALS = {"textbook": "the textbook formula", "compiled": "its `torch.compile`"}
_RIVALS |= {name: name for name in peers.NAMES}


def findings(document: dict[str, Any]) -> list[str]:
    """What was measured."""
    loss, sentences = document.get("loss"), []
    if loss:
        sentences += [_nearest(loss["nearest"]), _float32(loss)]
    sections = "cases", "first_calls", "training_steps", "ensembles"
    backends = [entry.get("backend") for key in sections for entry in document[key]]
    if "torch" in backends:
        sentences.append(
            f"In {backends.count('torch')} of {len(backends)} measurements ours ran on the `torch` "
            "back end, in plain operations, because no kernel could run. Those are not the times "
            "of our kernels."
        )
    by_size: dict[str, list[Entry]] = {}
    for entry in sorted(usual(document["cases"]), key=lambda e: e["rows"] * e["width"]):
        by_size.setdefault(setting(entry).size, []).append(entry)
    for title, clock in CLOCKS.items():
        for size, entries in by_size.items():
            if comparison := _comparison(entries, clock, {"yours": "yours"} if loss else _RIVALS):
                sentences.append(f"{title} at {size}: {comparison}")
    for entry in document["first_calls"]:
        sentences.append(
            f"The first call of {entry['case']} takes {entry['cold']:.2g} s, as it compiles a "
            f"kernel, and {entry['again']:.2g} s in a later process."
        )
    for entry in document["training_steps"]:
        words = _RIVALS | {"ours": "our loss", "ordinary": "a loss without uncertainty"}
        times = [f"{1e3 * t[1]:.3g} ms with {words[x]}" for x, t in entry["quartiles"].items()]
        sentences.append(f"A training step ({entry['problem']}) takes {', '.join(times)}.")
    for entry in document["ensembles"]:
        sentences += [
            f"An ensemble's {name} engine ({entry['problem']}) takes {1e6 * times[1]:.3g} µs for a "
            f"network and a step, {ratio(entry['quartiles'], 'plain', name):.1f} times as fast as "
            "a plain loop."
            for name, times in entry["quartiles"].items()
            if name != "plain"
        ]
    return sentences


def notes(document: dict[str, Any]) -> list[str]:
    """The rivals that could not run, once for each cause."""
    places: dict[tuple[str, str], list[str]] = {}
    for entry in *document["cases"], *document["training_steps"], *document["ensembles"]:
        for pair in entry["left_out"].items():
            places.setdefault(pair, []).append(
                str(setting(entry)) if "case" in entry else entry["problem"]
            )
    return [
        f"Left out {rival} ({first}{f' and {len(others)} more' if others else ''}): {cause}"
        for (rival, cause), (first, *others) in places.items()
    ]


def alarms(document: dict[str, Any]) -> list[str]:
    """Why the run is incomplete, if it is."""
    failures = [f"Failed at {item['what']}: {item['cause']}" for item in document["failures"]]
    interrupted = "The run was interrupted. What it had measured is kept."
    return failures if document["finished"] else [*failures, interrupted]


def _comparison(entries: list[Entry], clock: str, rivals: dict[str, str]) -> str:
    def ratios(slower: str, faster: str) -> dict[str, float]:
        found = {e["case"]: ratio(e.get(clock, {}), slower, faster) for e in entries}
        return {case: x for case, x in found.items() if x is not None}

    parts = [
        f"{_range(found)} times as fast as {words}"
        for rival, words in rivals.items()
        if (found := ratios(rival, "ours"))
    ]
    if not parts:
        return ""
    text = f"ours is {'; '.join(parts)}."
    if checked := ratios("checked", "ours"):
        text += f" With its default validation it takes {_range(checked)} times as long as without."
    if slower := [case for case, x in ratios("textbook", "ours").items() if x < 1]:
        text += f" The textbook formula is faster than ours for {'; '.join(slower)}."
    return text


def _range(ratios: dict[str, float]) -> str:
    low, high, median = (
        f"{x:.{1 if x >= 1 else 2}f}"
        for x in (pick(ratios.values()) for pick in (min, max, statistics.median))
    )
    if low == high:
        return low
    return f"{low} to {high}" + (f" (median {median})" if len(ratios) > 4 else "")


def _nearest(nearest: dict[str, Any]) -> str:
    name, offset = nearest["case"], nearest["offset"]
    if nearest["relation"] == "same":
        constant = f", but for a term without q (here {offset:.4g})" if offset else ""
        return f"At ordinary parameters your loss is the same function as our `{name}`{constant}."
    if nearest["relation"] == "same values":
        return f"Your loss has the values of our `{name}`, but not its gradient, as after `detach`."
    gap = f"differ by {nearest['distance']:.2g} of your loss's standard deviation"
    if nearest["relation"] == "near":
        return f"Our nearest loss is `{name}`. Its values {gap}."
    return (
        f"None of our losses is near yours, so the times compare different functions. The least "
        f"far is `{name}`, whose values {gap}."
    )


def _float32(loss: dict[str, Any]) -> str:
    float32 = loss["float32"]
    if not float32["against"]:
        why = "gives different results for the same input" if loss["random"] else "casts to float32"
        return f"Its float32 results were not checked: it {why}, so there is no exact result."
    rows, first = float32["errors"], float32["wrong_from"]
    exact = "ours in float64" if float32["against"] == "ours" else "its own float64 result"
    parts = [
        f"its {part} is first off by more than {float32['bound']:.1%} at evidence {power(evidence)}"
        if evidence
        else f"its {part} stays within {float32['bound']:.1%} up to {power(rows[-1]['evidence'])}"
        for part, evidence in first.items()
    ]
    text = f"In float32, against {exact}, {', and '.join(parts)}."
    if broken := [row for row in rows if math.inf in (row["value"], row["gradient"])]:
        fault = broken[0].get("raised", "the result is not finite")
        text += f" At {power(broken[0]['evidence'])}, {fault}."
    return text


def power(x: float) -> str:
    return f"1e{round(math.log10(x))}"
