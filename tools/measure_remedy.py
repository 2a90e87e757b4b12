"""Measure the bootstrap and `em.reference.distil` against Definition 3.1, and print the tables.

Run ``python tools/measure_remedy.py [FOLDER]``. The ensembles are kept in the folder, so that a
second run only repeats the distillation. Nothing is tuned to N.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from evidential_math.experiments.problems import PROBLEMS
from pages import markdown
from populations import SYMBOLS, UNITS, Setup, faithful, listed, reference, standardised

from evidential_math.reference import Reference, distil

SIZES = 500, 1000, 4000
DATA_SETS = 4
EPOCHS = {"classification": 400, "regression": 1500}


@torch.no_grad()
def measure(name: str, n: int, folder: Path) -> Iterator[dict[str, Any]]:
    setup, inside = Setup.simulated(name, EPOCHS[name], 4e-3), PROBLEMS[name].inside
    grid, stem = standardised(name, PROBLEMS[name].grid), f"{name}-{n}"
    true, first = setup.true(n, grid, folder / f"{stem}-true"), setup.trainer(n, 1, grid)
    # The control: what initial weights and batches spread by themselves.
    fixed = reference(first, 30, folder / f"{stem}-fixed", lambda _: first.training)
    for index in range(1, DATA_SETS + 1):
        trainer, path = setup.trainer(n, index, grid), folder / f"{stem}-bootstrap-{index}"
        resampled = reference(trainer, 100, path)
        near = Reference({part: x[:, inside] for part, x in resampled.samples.items()})
        q = distil(resampled, grid)(grid)
        local = true.compare(distil(near, grid[inside])(grid), level=0.95)
        own, control = (x.compare(q, level=0.95) for x in (resampled, fixed))
        for part, found in true.compare(q, level=0.95).items():
            for region, where in ("inside", inside), ("outside", ~inside):
                goal = found.reference_width[where].mean()
                yield {
                    "problem": f"{name}, {SYMBOLS[part]}",
                    "region": region,
                    "n": n,
                    "true": float(goal) * UNITS[name] ** (2 if part == "variance" else 1),
                    "bootstrap": float(own[part].reference_width[where].mean() / goal),
                    "remedy": float(found.width[where].mean() / goal),
                    "local": float(local[part].width[where].mean() / goal),
                    "coverage": float(found.band_coverage[where].mean()),
                    "own_coverage": float(own[part].band_coverage[where].mean()),
                    "fixed": float(control[part].reference_width[where].mean() / goal),
                }


def details(cases: pd.DataFrame) -> dict[str, str]:
    """Of one problem, region and N. A list has a number for each data set."""
    return {
        "True width": f"{cases.true.mean():.3g}",
        "Bootstrap": listed(cases.bootstrap),
        "`distil`": listed(cases.remedy),
        "`distil`, taught inside only": listed(cases.local),
        "Fixed data": f"{cases.fixed.mean():.2f}",
        "Holds the reference": f"{cases.coverage.mean():.0%}",
        "Holds the bootstrap": f"{cases.own_coverage.mean():.0%}",
    }


def main(folder: Path = Path("evidential-results/remedy")) -> None:
    rows: list[dict[str, Any]] = []
    for name in EPOCHS:
        for n in SIZES:
            print(f"{name}, N = {n}", file=sys.stderr)
            rows += measure(name, n, folder)
    cases = pd.DataFrame(rows)
    header = "Training region", "Problem", "Bootstrap within 25%", "`distil` within 25%"
    groups = cases.groupby(["region", "problem"])
    summary = ([*key, faithful(x.bootstrap), faithful(x.remedy)] for key, x in groups)
    print(markdown(header, summary, left=2))
    lines = ([*key, *details(x).values()] for key, x in cases.groupby(["region", "problem", "n"]))
    print(markdown([*header[:2], "N", *details(cases)], lines, left=2))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
