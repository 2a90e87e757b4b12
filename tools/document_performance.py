"""Rewrites the tables and the plot of docs/performance.md from docs/benchmarks.json.

Given the results.json of an `evidential bench` on the CPU, it first stores that as the latter.
"""

import json
import sys
from pathlib import Path

import matplotlib
from evidential_math.experiments.benchmarks import peers, plots, reading
from evidential_math.experiments.benchmarks.cases import CASES, MAIN, MEASURES
from evidential_math.experiments.benchmarks.race import ratio
from evidential_math.experiments.benchmarks.settings import BATCHES, LARGE
from pages import DOCS, fill, markdown

from evidential_math._reporting import page

STORED = DOCS / "benchmarks.json"


def find(document: dict, case: str, **changes: object) -> dict:
    """The entry of a case's usual setting but for the changes; an empty one if none was run."""
    width = changes.get("width", CASES[case].source.width)
    usual = {"case": case, "rows": LARGE // width, "width": width, "gradient": case not in MEASURES}
    wanted = usual | {"dtype": "float32", "threads": 1} | changes
    return next((e for e in document["cases"] if wanted.items() <= e.items()), {"quartiles": {}})


def number(x: float | None, digits: int = 1) -> str:
    return "" if x is None else f"{x:.{digits}f}"


def speedup(entry: dict, rival: str = "textbook", ours: str = "ours") -> str:
    value = ratio(entry["quartiles"], rival, ours)
    return number(value) if value is None or value >= 1 else f"**{value:.2f}**"


def setting(document: dict) -> str:
    versions = document["versions"]
    names = "evidential-math", "python", "torch", "llvmlite", *peers.NAMES
    listed = ", ".join(f"{name} {versions[name]}" for name in names if name in versions)
    row = [document["processor"], listed, document["date"]]
    return markdown(["Processor", "Versions", "Date"], [row], 3)


def main_cases(document: dict) -> str:
    def row(rival: str = "textbook", ours: str = "ours", **changes: object) -> list[str]:
        return [speedup(find(document, case, **changes), rival, ours) for case in MAIN]

    rows = {"textbook formula": row(), "the same, with our checks of values": row(ours="checked")}
    rows |= {f"the same, {n} rows": row(rows=n) for n in BATCHES[::-1]}
    rows |= {"the same, 1000 classes": row(width=1000), "the same, float64": row(dtype="float64")}
    for rival in "compiled", *peers.NAMES:
        rows |= {rival: row(rival), f"{rival}, 128 rows": row(rival, rows=128)}
    return markdown(["Against", *MAIN], [[name, *x] for name, x in rows.items() if any(x)])


def all_cases(document: dict) -> str:
    names, rows = {entry["case"] for entry in document["cases"]}, []
    for size, changes in {"2²⁰ values": {}, **{f"{n} rows": {"rows": n} for n in BATCHES}}.items():
        entries = {case: find(document, case, **changes) for case in sorted(names)}
        found = {case: ratio(x["quartiles"], "textbook", "ours") for case, x in entries.items()}
        gains = sorted((gain, case) for case, gain in found.items() if gain is not None)
        least, middle, most = (gains[i] for i in (0, len(gains) // 2, -1))
        rows.append([size, f"{least[0]:.2f} ({least[1]})", number(middle[0]), number(most[0])])
    return markdown(["Size", "Least", "Median", "Most"], rows)


def training(document: dict) -> str:
    entries, words = document["training_steps"], {"ordinary": "squared error, or cross-entropy"}
    rows = [
        [words.get(rival, rival), *(number(1e3 * e["quartiles"][rival][1], 2) for e in entries)]
        for rival in (entries[0]["quartiles"] if entries else ())
    ]
    return markdown(["Loss", *(f"{entry['problem']}, ms" for entry in entries)], rows)


def ensemble(document: dict) -> str:
    engines = "batched", "fused"
    rows = [
        [entry["problem"], *(speedup(entry, "plain", engine) for engine in engines)]
        for entry in document["ensembles"]
    ]
    return markdown(["Problem", *(f"`{engine}`" for engine in engines)], rows)


def tables(document: dict) -> dict[str, str]:
    return {f.__name__: f(document) for f in (setting, main_cases, all_cases, training, ensemble)}


def compact(document: dict) -> str:
    """JSON with a line for each measurement, so that a diff can be read."""

    def text(item: object) -> str:
        if isinstance(item, list) and item and isinstance(item[0], dict):
            return "[\n" + ",\n".join(map(json.dumps, item)) + "\n]"
        return json.dumps(item)

    return "{\n" + ",\n".join(f'"{key}": {text(x)}' for key, x in document.items()) + "\n}\n"


def main(results: Path = STORED) -> None:
    document = json.loads(results.read_bytes())
    if not document.get("cases") or "loss" in document or document["device"] != "cpu":
        sys.exit(f"{results} is not from an `evidential bench` of our cases on the CPU")
    if alarms := reading.alarms(document):
        sys.exit("\n".join(alarms))
    for note in reading.notes(document):
        print(note)
    STORED.write_text(compact(document), "utf-8")
    fill("performance.md", tables(document))
    with matplotlib.rc_context(page.STYLE):
        plots.times(document["cases"]).savefig(DOCS / "figures/performance.png", dpi=130)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
