"""Rewrites the tables and the plot of docs/performance.md from docs/benchmarks.json.

Given the results.json of an `evidential bench` on the CPU, it first stores that as the latter.
"""

import json
import sys
from pathlib import Path

import matplotlib
from evidential_math.experiments.benchmarks import peers, plots, reading
from evidential_math.experiments.benchmarks.cases import CASES, MAIN, MEASURES
from evidential_math.experiments.benchmarks.entries import memory, spread
from evidential_math.experiments.benchmarks.race import ratio
from evidential_math.experiments.benchmarks.settings import BATCHES, CLASSES, DTYPES, LARGE
from pages import DOCS, fill, markdown

from evidential_math._reporting import page

STORED = DOCS / "benchmarks.json"


def find(document: dict, case: str, **changes: object) -> dict:
    """The entry of a case's usual setting but for the changes; an empty one if none was run."""
    width = changes.get("width", CASES[case].source.width)
    usual = {"case": case, "rows": LARGE // width, "width": width, "gradient": case not in MEASURES}
    wanted = usual | {"dtype": "float32", "threads": 1} | changes
    return next((e for e in document["cases"] if wanted.items() <= e.items()), {"quartiles": {}})


def number(x: float | None, digits: int = 2) -> str:
    return "" if x is None else f"{x:.{digits}f}"


def speedup(entry: dict, rival: str = "textbook", ours: str = "ours") -> str:
    value = ratio(entry["quartiles"], rival, ours)
    return number(value, 1) if value is None or value >= 1 else f"**{value:.2f}**"


def setting(document: dict) -> str:
    versions = document["versions"]
    names = "evidential-math", "python", "torch", "llvmlite", *peers.NAMES
    listed = ", ".join(f"{name} {versions[name]}" for name in names if name in versions)
    row = [document["processor"], listed, document["date"]]
    return markdown(["Processor", "Versions", "Date"], [row], 3)


def cases(document: dict) -> str:
    rows = []
    for case in dict.fromkeys(entry["case"] for entry in document["cases"]):
        entry = find(document, case)
        rows.append(
            {
                "Case": case,
                "ms": spread(entry["quartiles"]["ours"], 1e-3, 1),
                "× textbook": speedup(entry),
                "checked": speedup(entry, ours="checked"),
                "× compiled": speedup(entry, "compiled"),
                "forward alone": speedup(find(document, case, gradient=False)),
                **{f"{n} rows": speedup(find(document, case, rows=n)) for n in BATCHES[::-1]},
                "time/floor": number(ratio(entry["quartiles"], "ours", "floor"), 1),
                "memory": number(memory(entry, "ours")),
            }
        )
    return markdown(list(rows[0]), [row.values() for row in rows])


def variations(document: dict) -> str:
    def entries(**changes: object) -> list[dict]:
        return [find(document, case, **changes) for case in MAIN]

    rows = {f"× textbook, K = {k}": [speedup(e) for e in entries(width=k)] for k in CLASSES}
    rows |= {f"× textbook, {d}": [speedup(e) for e in entries(dtype=d)] for d in DTYPES}
    for rival in "compiled", *peers.NAMES:
        if rival != "compiled":
            rows[f"× {rival}"] = [speedup(e, rival) for e in entries()]
        for n in BATCHES[::-1]:
            rows[f"× {rival}, {n} rows"] = [speedup(e, rival) for e in entries(rows=n)]
    rows["two threads against one"] = [
        number(ratio(e["quartiles"], "one thread", "ours")) for e in entries(threads=2)
    ]
    rows["memory of the textbook formula"] = [number(memory(e, "textbook")) for e in entries()]
    rows["our memory, bfloat16"] = [number(memory(e, "ours")) for e in entries(dtype="bfloat16")]
    first = {entry["case"]: entry["cold"] for entry in document["first_calls"]}
    rows["first call, seconds"] = [number(first.get(case)) for case in MAIN]
    return markdown(["", *MAIN], [[label, *cells] for label, cells in rows.items() if any(cells)])


def training(document: dict) -> str:
    entries, words = document["training_steps"], {"ordinary": "squared error, or cross-entropy"}
    rows = [
        [words.get(rival, rival), *(spread(e["quartiles"][rival], 1e-3, 2) for e in entries)]
        for rival in (entries[0]["quartiles"] if entries else ())
    ]
    return markdown(["Loss", *(f"{entry['problem']}, ms" for entry in entries)], rows)


def ensemble(document: dict) -> str:
    rows = [
        [
            entry["problem"],
            *(spread(entry["quartiles"][name], 1e-6, 0) for name in ("plain", "batched", "fused")),
            *(number(ratio(entry["quartiles"], "plain", name), 1) for name in ("batched", "fused")),
        ]
        for entry in document["ensembles"]
    ]
    header = "plain loop, µs", "batched, µs", "fused, µs", "batched, × plain", "fused, × plain"
    return markdown(["Problem", *header], rows)


TABLES = {table.__name__: table for table in (setting, cases, variations, training, ensemble)}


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
    fill("performance.md", lambda name: TABLES[name](document))
    with matplotlib.rc_context(page.STYLE):
        plots.times(document["cases"]).savefig(DOCS / "figures/performance.png", dpi=130)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
