"""Rewrites the tables and the plot of docs/performance.md from docs/benchmarks.json."""

import json

import matplotlib
from pages import DOCS, fill, markdown

from evidential_math._reporting import page

SMALL, LARGE = 1024, 2**20
DOCUMENT = json.loads((DOCS / "benchmarks.json").read_bytes())
MAIN = "NIG inner", "Dirichlet outer + entropy", "head, Amini2020", "head, Sensoy2018"


def select(**wanted: object) -> list[dict]:
    return [row for row in DOCUMENT["rows"] if wanted.items() <= row.items()]


def one(case: str, **changes: object) -> dict:
    """The case's usual setting but for the changes; the usual K comes first in the file."""
    usual = {"size": LARGE, "dtype": "float32", "threads": 1, "mode": "wall"}
    return select(case=case, **usual | changes)[0]


def median(row: dict, name: str = "ours") -> float:
    return row["quartiles_ms"][name][1]


def ratio(row: dict, rival: str = "textbook", ours: str = "ours") -> str:
    if rival not in row["quartiles_ms"]:
        return ""
    value = median(row, rival) / median(row, ours)
    return f"{value:.1f}" if value >= 1 else f"**{value:.2f}**"


def timing(row: dict) -> str:
    low, middle, high = row["quartiles_ms"]["ours"]
    return f"{middle:.1f} ± {(high - low) / 2:.1f}"


def setting() -> str:
    versions = DOCUMENT["versions"]
    names = [name for name in versions if name in ("python", "torch", "llvmlite") or "-" in name]
    listed = ", ".join(f"{name} {versions[name]}" for name in names)
    return markdown(
        ["Processor", "Versions", "Date"], [[DOCUMENT["processor"], listed, DOCUMENT["date"]]], 3
    )


def cases() -> str:
    header = [
        "Case",
        "ms",
        "× textbook",
        "checked",
        "× compiled",
        "forward alone",
        "1024 rows",
        "time/floor",
        "memory",
    ]
    rows = []
    for case in dict.fromkeys(row["case"] for row in select(mode="wall")):
        row = one(case)
        memory = row["peak_bytes"]["ours"] / row["parameter_bytes"]
        rows.append(
            [
                *(
                    case,
                    timing(row),
                    ratio(row),
                    ratio(row, ours="checked"),
                    ratio(row, "compiled"),
                ),
                *(ratio(one(case, gradient=False)), ratio(one(case, size=SMALL))),
                *(f"{median(row) / median(row, 'copy'):.1f}", f"{memory:.2f}"),
            ]
        )
    return markdown(header, rows)


def variations() -> str:
    def cell(case: str, rival: str = "textbook", **changes: object) -> str:
        return (
            ratio(one(case, **changes), rival)
            if "classes" not in changes or case in MAIN[1::2]
            else ""
        )

    def memory(case: str, name: str, **changes: object) -> str:
        row = one(case, **changes)
        return f"{row['peak_bytes'][name] / row['parameter_bytes']:.2f}"

    rows = [[f"× textbook, K = {k}", *(cell(c, classes=k) for c in MAIN)] for k in (2, 100, 1000)]
    rows += [
        [f"× textbook, {d}", *(cell(c, dtype=d) for c in MAIN)] for d in ("float64", "bfloat16")
    ]
    rows.append(["× compiled, 1024 rows", *(cell(c, "compiled", size=SMALL) for c in MAIN)])
    for peer in "edl-pytorch", "torch-uncertainty":
        for label, size in ("", LARGE), (", 1024 rows", SMALL):
            rows.append([f"× {peer}{label}", *(cell(c, peer, size=size) for c in MAIN)])
    rows.append(
        [
            "two threads against one",
            *(
                f"{median(one(c, threads=2), 'one thread') / median(one(c, threads=2)):.2f}"
                for c in MAIN
            ),
        ]
    )
    rows.append(["memory of the textbook formula", *(memory(c, "textbook") for c in MAIN)])
    rows.append(["our memory, bfloat16", *(memory(c, "ours", dtype="bfloat16") for c in MAIN)])
    first = {row["case"]: row["seconds"]["cold"] for row in select(mode="first call")}
    rows.append(["first call, seconds", *(f"{first[c]:.2f}" if c in first else "" for c in MAIN)])
    return markdown(["", *MAIN], rows)


def ensemble() -> str:
    (row,) = select(case="ensemble")
    steps = {
        name: [1e3 * t / count for t in row["quartiles_ms"][name]]
        for name, count in row["network_steps"].items()
    }
    rows = [
        [name, f"{mid:.0f} ± {(high - low) / 2:.0f}", f"{steps['plain'][1] / mid:.1f}"]
        for name, (low, mid, high) in steps.items()
    ]
    return markdown(["Engine", "µs for a network and a step", "× plain loop"], rows)


def plot() -> None:
    panels = []
    for case in MAIN:
        sizes = sorted({row["size"] for row in select(case=case, mode="wall")})
        rows = [one(case, size=size) for size in sizes]
        values = [row["size"] * (row["classes"] if row["size"] == SMALL else 1) for row in rows]
        curves = {
            "floor" if name == "copy" else name: (
                values,
                [1e6 * median(r, name) / n for r, n in zip(rows, values, strict=True)],
            )
            for name in ("ours", "textbook", "compiled", "edl-pytorch", "torch-uncertainty", "copy")
            if name in rows[0]["quartiles_ms"]
        }
        panels.append(
            {
                "title": case,
                "curves": curves,
                "x_label": "values",
                "y_label": "ns for a value",
                "log": "xy",
            }
        )
    with matplotlib.rc_context(page.STYLE):
        figure = page.draw(panels)
        for axes in figure.axes:
            axes.get_legend().remove()
        lines = figure.axes[-1].get_lines()
        figure.legend(handles=lines, loc="outside lower center", ncols=len(lines), frameon=False)
        figure.savefig(DOCS / "figures/performance.png", dpi=130)


TABLES = {table.__name__: table for table in (setting, cases, variations, ensemble)}

if __name__ == "__main__":
    fill("performance.md", lambda name: TABLES[name]())
    plot()
