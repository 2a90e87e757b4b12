"""The reports of `verify` and `accuracy`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evidential_math._reporting.blocks import Block, Grid, Marked, Passage
from evidential_math._reporting.report import Report

from .typesetting import typeset

_TEMPLATES = Path(__file__).with_name("templates")
_BASES = {"proved": "proved", "not proved": "qualified"}
_SHORT = {"high-precision": "high precision", "monte-carlo": "MC"}
_MOST_LISTED = 25  # of the library's claims; more than that are shown by group
_LONGEST_FORMULA = 600  # characters of LaTeX; longer ones stay in results.json
_COLUMNS = [(dtype, part) for dtype in ("float32", "float64") for part in ("value", "gradient")]
Entry = dict[str, Any]


class Verification(Report):
    """The verdicts on some claims."""

    @property
    def _template(self) -> Path:
        return _TEMPLATES / ("verify-file.html" if "file" in self.results else "verify.html")

    def _values(self) -> dict[str, Any]:
        return {"longest_formula": _LONGEST_FORMULA, "typeset": typeset, "tally": Counter}

    def _summary(self) -> Iterator[Block]:
        claims = self["claims"]
        yield _verdicts(claims)
        surprises = [claim for claim in claims if claim["verdict"] != claim["expected"]]
        for claim in surprises:
            heading = f"{claim['id']}: {claim['verdict']}, expected {claim['expected']}"
            yield Passage([heading, *causes(claim)], style="alarm")

        for claim in claims if "file" in self.results else ():
            if claim["basis"] not in (None, "proved"):
                yield Passage([f"{claim['id']} was checked on:", *_reach(claim)])

        def counted(key: str) -> str:
            counts = Counter(claim[key] for claim in claims if claim[key])
            return ", ".join(f"{name} {n}" for name, n in counts.most_common())

        lines = [f"Verdicts: {counted('verdict')}. Not as expected: {len(surprises)}."]
        if bases := {claim["basis"] for claim in claims} - {None}:
            lines.append(f"Of those that hold or are qualified: {counted('basis')}.")
            if bases != {"proved"}:
                lines[-1] += " What is not proved rests on a search or another numerical check."
        if (sampling := self["monte_carlo"])["comparisons"]:
            lines.append(
                f"Monte Carlo (MC): {sampling['comparisons']} comparisons, with a false-alarm rate "
                f"of at most {sampling['false_alarm_rate']:.1g} for the whole run. The smallest "
                f"error that they would detect is {sampling['median_detectable_error']:.2g} for "
                "the median claim; the report has it for each."
            )
        yield Passage(lines)


def _verdicts(claims: list[Entry]) -> Grid:
    """Many claims of the library share a row under the pattern that selects them."""
    grouped = sum(claim["place"] == "The library" for claim in claims) > _MOST_LISTED
    groups = defaultdict(list)
    for claim in claims:
        name, verdict = claim["id"], Marked(claim["verdict"], claim["verdict"])
        if verdict != claim["expected"]:
            verdict = Marked(f"{verdict} (!)", "alarm")
        elif grouped and claim["place"] == "The library":
            parts = name.split(".")
            name = ".".join(parts[: 2 if parts[0] == "closed-form" else 1]) + ".*"
        groups[name, verdict, claim["basis"] or ""].append(claim)
    rows = []
    for (name, verdict, basis), members in groups.items():
        names = f"{name} ({len(members)} claims)" if members[1:] else members[0]["id"]
        kinds = dict.fromkeys(item["kind"] for claim in members for item in claim["evidence"])
        evidence = ", ".join(_SHORT.get(kind, kind) for kind in kinds)
        rows.append([names, verdict, Marked(basis, _BASES.get(basis, "")), evidence])
    return Grid(["Claim", "Verdict", "Basis", "Evidence"], rows, left=4)


def _reach(claim: Entry) -> Iterator[str]:
    for item in claim["evidence"]:
        if item["holds"] and item["about"] != "control":
            lost = item["figures"].get("undecidable")
            doubt = f"; at {lost:.0f} of them it is false by rounding or overflow" if lost else ""
            yield f"  [{item['kind']}] {item['scope'] or 'a range that it does not state'}{doubt}"


def causes(claim: Entry) -> Iterator[str]:
    """Why a verdict is not the expected one."""
    subjects = {item["about"] for item in claim["evidence"]}
    if "statement" not in subjects:
        yield "  It gave no evidence about its statement."
    elif claim["id"].startswith("theorem") and "control" not in subjects:
        yield "  A theorem needs a control: a false statement, marked with .as_control()."
    for item in claim["evidence"]:
        if item["holds"] is None or item["holds"] == (item["about"] == "control"):
            yield f"  [{item['kind']}, {item['about']}] {item['summary']}"


class Accuracy(Report):
    """The errors of the closed forms against their derivations."""

    _template = _TEMPLATES / "accuracy.html"

    def _summary(self) -> Iterator[Block]:
        rows = self["errors"]
        if weak := [row["function"] for row in rows if row["weak"]]:
            names = ", ".join(dict.fromkeys(weak))
            line = f"{len(weak)} of {len(rows)} entries exceed their bound, in {names}."
            yield Passage([line], style="alarm")
        else:
            yield Passage([f"All {len(rows)} entries are within their bounds."])
        yield _errors(rows, "function")

    def _values(self) -> dict[str, Any]:
        return {"by_region": lambda rows: _errors(rows, "region", "backend")}


def _errors(entries: list[Entry], *keys: str) -> Grid:
    """The largest error among the entries that agree in the keys, and that entry's mean."""

    def cell(own: list[Entry]) -> str:
        if not (worst := max(own, key=lambda entry: entry["max"], default=None)):
            return ""
        return Marked(f"{worst['max']:.2f} ({worst['mean']:.2f})", "alarm" * bool(worst["weak"]))

    groups: dict[tuple[str, ...], dict[Any, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        groups[tuple(entry[key] for key in keys)][entry["dtype"], entry["part"]].append(entry)
    return Grid(
        [*map(str.capitalize, keys), *map(" ".join, _COLUMNS)],
        [[*names, *(cell(own[column]) for column in _COLUMNS)] for names, own in groups.items()],
        "The largest error in eps, and in brackets the mean in its region",
        left=len(keys),
    )
