"""Run the study ``comparison`` on five populations, print its tables, and redraw its figure.

Run ``python tools/compare_populations.py DATA [FOLDER]``. populations.py says what DATA holds.
The study's report is in FOLDER.
"""

import sys
from pathlib import Path

import pandas as pd
from evidential_math.experiments.studies import Table, run_experiment
from evidential_math.experiments.studies.population import simulated
from pages import keep_figure, markdown
from populations import UCI, mnist, uci

from evidential_math.audit.table.estimators import ESTIMATORS


def populations(data: Path) -> dict[str, Table]:
    frames, (images, labels) = {name: uci(data, name) for name in UCI}, mnist(data)
    inked = images[:, (images > 0).mean(0) > 0.01]  # the other pixels are blank in 99% of them
    return {
        **{name: Table(x, x.columns[-1], "regression") for name, x in frames.items()},
        "MNIST": Table(inked, labels, "classification"),
        **{f"paper's {name}": simulated(name) for name in ("regression", "classification")},
    }


def main(data: Path, folder: Path = Path("evidential-results/populations")) -> None:
    tables = populations(data)
    found = run_experiment("comparison", out=folder, preset="paper", tables=tables, progress=True)
    keep_figure(folder / "figures/comparison.png", "comparison.png")
    means = pd.DataFrame(found["summary"]).pivot_table("value", "model", ["quantity", "population"])
    summary = (
        [
            ESTIMATORS[model].title,
            f"{row['trainings'].mean():.2g}",
            *("" if pd.isna(x) else f"{x:.2f}" for x in row["width_ratio"][list(tables)]),
        ]
        for model, row in means.reindex(list(ESTIMATORS)).dropna(how="all").iterrows()
    )
    print(markdown(["Width ratio", "Trainings", *tables], summary))
    for table in found["studies"][0]["tables"]:
        print(table["caption"], markdown(table["header"], table["rows"]), sep="\n\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
