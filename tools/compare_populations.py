"""Run the study ``comparison`` on five populations, for docs/comparison.md and the README.

Run ``python tools/compare_populations.py DATA [FOLDER]``. DATA holds MNIST's ``t10k-*-ubyte.gz``,
and UCI's ``power-plant.txt.gz`` and ``protein-tertiary-structure.txt.gz``, without a header and
with the target last.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
from document_experiments import shrink
from evidential_math.experiments.studies import Table, run_experiment
from evidential_math.experiments.studies.population import simulated
from pages import DOCS, fill, markdown

from evidential_math.audit.table import read_table


def uci(path: Path) -> Table:
    frame = read_table(path, header=False)
    return Table(frame, frame.columns[-1], "regression")


def mnist(data: Path) -> Table:
    """The means of 2 × 2 pixels, but for those that are blank in 99% of the images."""

    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((data / f"t10k-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    pixels = read("images-idx3", 16).reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(-1, 196)
    return Table(pixels[:, (pixels > 0).mean(0) > 0.01], read("labels-idx1", 8), "classification")


def main(data: Path, folder: Path = Path("evidential-results/populations")) -> None:
    tables = {
        "power plant": uci(data / "power-plant.txt.gz"),
        "protein": uci(data / "protein-tertiary-structure.txt.gz"),
        "MNIST": mnist(data),
        **{f"paper's {name}": simulated(name) for name in ("regression", "classification")},
    }
    found = run_experiment("comparison", out=folder, preset="paper", tables=tables, progress=True)
    by_name = dict(zip(tables, found["studies"][0]["tables"], strict=True))
    fill("comparison.md", lambda name: markdown(by_name[name]["header"], by_name[name]["rows"]))
    shrink(folder / "figures/comparison.png", DOCS / "figures/comparison.png")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
