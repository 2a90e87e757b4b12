"""Measure `em.reference.linearise` against Definition 3.1, and print the tables.

Run ``python tools/measure_linearise.py DATA [FOLDER] [--only PROBLEM ...]``. populations.py says
what DATA holds. The references are kept in FOLDER.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pages import markdown
from populations import SYMBOLS, UCI, Setup, count, faithful, listed, mnist, reference, uci
from scipy.stats import spearmanr
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

import evidential_math as em
from evidential_math.audit.table.tasks import Task
from evidential_math.reference import bootstrap, linearise
from evidential_math.reference.linearisation.fit import MOST_REFITS

SIZES = 500, 2000
RESAMPLES, DATA_SETS = 30, 5
HELD_OUT = 500  # rows that set the scale, and as many others that are scored
Case = tuple[Setup, Tensor]  # with inputs that no training set contains


def simulated(name: str, epochs: int) -> Case:
    setup = Setup.simulated(name, epochs)
    return setup, setup.draw(2 * HELD_OUT, np.random.default_rng(0))[0]


def of_rows(x: Tensor, y: Tensor, *training: Any) -> Case:
    held_out, rest = np.split(np.random.default_rng(0).permutation(len(x)), [2 * HELD_OUT])
    rows = x[rest], y[rest]
    return Setup(lambda n, rng: bootstrap(*rows, size=n)(rng), *training), x[held_out]


def table(name: str, data: Path) -> Case:
    def network() -> nn.Module:
        layers = nn.Linear(values.shape[1] - 1, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU()
        return nn.Sequential(*layers, em.nn.NormalHead(32))

    values = torch.tensor(uci(data, name).to_numpy(float)).contiguous()
    values = ((values - values.mean(0)) / values.std(0)).float()
    return of_rows(values[:, :-1], values[:, -1], network, Task("regression"), 100)


def digits(data: Path) -> Case:
    def network() -> nn.Module:
        return nn.Sequential(
            *(nn.Conv2d(1, 8, 4, stride=2), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(8 * 6 * 6, 32), nn.ReLU(), em.nn.CategoricalHead(32, 10)),
        )

    images, labels = map(torch.tensor, mnist(data))
    return of_rows(
        (images[:, None] / 255).float(), labels.long(), network, Task("classification"), 15
    )


CASES: dict[str, Callable[[Path], Case]] = {
    **{name: partial(table, name) for name in UCI},
    "regression": lambda _: simulated("regression", 300),
    "classification": lambda _: simulated("classification", 100),
    "counts": lambda _: simulated("counts", 100),
    "MNIST": digits,
}


def by_row(values: Tensor) -> Tensor:
    """The mean over the classes, if there are several."""
    return values.reshape(len(values), -1).mean(-1).double()


def operations(model: nn.Module, x: Tensor) -> int:
    with FlopCounterMode(display=False) as counter:
        model(x)
    return counter.get_total_flops()


@torch.no_grad()
def measure(name: str, case: Case, n: int, folder: Path) -> Iterator[dict[str, Any]]:
    setup, (inputs, scored) = case[0], case[1].split(HELD_OUT)
    true = setup.true(n, scored, folder / f"{name}-{n}-true")
    for index in range(1, DATA_SETS + 1):
        trainer, path = setup.trainer(n, index, scored, inputs), f"{name}-{n}-bootstrap-{index}"
        # The bootstrap's first members. They train faster together, though not all may be used.
        refits = iter(trainer.first_order(range(MOST_REFITS), resampled=True))
        predictor = linearise(
            trainer.ensemble[0],
            *trainer.training,
            refits=refits,
            inputs=inputs,
            likelihood=setup.task.likelihood.family,
        )
        q = predictor(scored)
        resampled = reference(trainer, RESAMPLES, folder / path)
        theirs = resampled.compare(q, level=0.95)
        for part, found in true.compare(q, level=0.95).items():
            goal, widths = by_row(found.reference_width), by_row(theirs[part].reference_width)
            # The quantiles of 30 are noisy, so the bootstrap gets the better of two rankings.
            rankings = widths, by_row(resampled.samples[part].double().std(0))
            yield {
                "problem": f"{name}, {SYMBOLS[part]}",
                "n": n,
                "true": float(goal.mean()),
                "ratio": float(found.ratio_of_mean_widths),
                "bootstrap_ratio": float(widths.mean() / goal.mean()),
                "rank": spearmanr(by_row(found.width), goal).statistic,
                "bootstrap_rank": max(spearmanr(x, goal).statistic for x in rankings),
                "error": predictor.scale_error[part],
                "refits": predictor.refits,
                "cost": operations(predictor, scored) / operations(trainer.ensemble[0], scored),
            }


def summary(name: str, cases: pd.DataFrame) -> list[str]:
    ranked = count(cases["rank"] >= cases.bootstrap_rank - 0.1)
    widths = faithful(cases.ratio), faithful(cases.bootstrap_ratio)
    return [name, *widths, ranked, f"{cases.refits.mean():.1f}"]


def details(cases: pd.DataFrame) -> dict[str, str]:
    """Of one problem and N. A list has a number for each data set, and the others are means."""
    mean = cases.mean(numeric_only=True)
    return {
        "True width": f"{mean.true:.3g}",
        "Width ratio": listed(cases.ratio),
        "Bootstrap's ratio": f"{mean.bootstrap_ratio:.2f}",
        "`scale_error`": f"{mean.error:.2f}",
        "Refits": f"{mean.refits:.1f}",
        "Rank agreement": listed(cases["rank"]),
        "Bootstrap's agreement": f"{mean.bootstrap_rank:.2f}",
        "Cost of a prediction": f"{mean.cost:.1f}",
    }


def show(cases: pd.DataFrame) -> None:
    header = "Problem", "Width within 25%", "Bootstrap of 30", "Ranks about as well", "Refits"
    problems = [*cases.groupby("problem", sort=False), ("All", cases)]
    print(markdown(header, (summary(*problem) for problem in problems)))
    groups = cases.groupby(["problem", "n"], sort=False)
    rows = ([*key, *details(group).values()] for key, group in groups)
    print(markdown(["Problem", "N", *details(cases)], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path, nargs="?", default="evidential-results/linearise")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    rows: list[dict[str, Any]] = []
    for name in options.only:
        case = CASES[name](options.data)
        for n in SIZES:
            print(f"{name}, N = {n}", file=sys.stderr)
            rows += measure(name, case, n, options.folder)
    show(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
