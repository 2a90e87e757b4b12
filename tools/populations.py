"""Where the measuring scripts draw their training sets from, and how they train on them.

A folder DATA holds MNIST's ``t10k-*-ubyte.gz``, and UCI's ``power-plant.txt.gz`` and
``protein-tertiary-structure.txt.gz``, without a header and with the target last.
"""

import gzip
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from evidential_math.experiments.problems import PROBLEMS
from torch import Tensor, nn

from evidential_math.audit.table import read_table
from evidential_math.audit.table.tasks import Task
from evidential_math.audit.table.trainer import TableTrainer
from evidential_math.evaluation.verdicts import FAITHFUL_WIDTH
from evidential_math.reference import Reference, bootstrap, train_ensembles
from evidential_math.reference.plan import Simulator

UCI = {"power plant": "power-plant.txt.gz", "protein": "protein-tertiary-structure.txt.gz"}
SYMBOLS = {"probs": "θ", "rate": "θ", "mean": "μ", "variance": "σ²"}
UNITS = {"classification": 1, "regression": 24, "counts": 1}  # 24 is the deviation of x³
_LIKELIHOODS = {"classification": "bernoulli", "regression": "normal", "counts": "poisson"}
Data = tuple[Tensor, Tensor]


def uci(data: Path, name: str) -> pd.DataFrame:
    return read_table(data / UCI[name], header=False)


def mnist(data: Path) -> tuple[np.ndarray, np.ndarray]:
    """The test set's images, as the means [N, 14, 14] of 2 × 2 pixels, and their labels."""
    images, labels = (
        np.frombuffer(gzip.decompress((data / name).read_bytes()), np.uint8, offset=header)
        for name, header in (("t10k-images-idx3-ubyte.gz", 16), ("t10k-labels-idx1-ubyte.gz", 8))
    )
    return images.reshape(-1, 14, 2, 14, 2).mean((2, 4)), labels


def count(met: pd.Series) -> str:
    return f"{met.sum()} of {len(met)}"


def faithful(ratios: pd.Series) -> str:
    """How many widths are within 25% of the reference's, and their range."""
    return f"{count(ratios.between(*FAITHFUL_WIDTH))} ({ratios.min():.2f} to {ratios.max():.2f})"


def listed(values: pd.Series) -> str:
    return " ".join(f"{x:.2f}" for x in values)


def standardised(name: str, x: Tensor) -> Tensor:
    low, high = PROBLEMS[name].region
    return (x - (low + high) / 2) / ((high - low) / 12**0.5)


@dataclass(frozen=True)
class Setup:
    """``draw(n, rng)`` is a training set. It serves a `TableTrainer` as its networks too."""

    draw: Callable[[int, np.random.Generator], Data]
    first_order: Callable[[], nn.Module]
    task: Task
    epochs: int
    learning_rate: float = 0.01

    @classmethod
    def simulated(cls, name: str, epochs: int, learning_rate: float = 0.01) -> "Setup":
        def draw(n: int, rng: np.random.Generator) -> Data:
            x, y = PROBLEMS[name].simulator(n)(rng)
            return standardised(name, x), y if UNITS[name] == 1 else y / UNITS[name]

        task = Task(_LIKELIHOODS[name])
        return cls(draw, PROBLEMS[name].first_order, task, epochs, learning_rate)

    def trainer(
        self, n: int, index: int, scored: Tensor, inputs: Tensor | None = None
    ) -> TableTrainer:
        """On the data set of this index. Ten batches an epoch train every N equally far."""
        data = self.draw(n, np.random.default_rng([n, index]))
        settings = {"epochs": self.epochs, "learning_rate": self.learning_rate, "batches": 10}
        return _Published(self, data, (inputs, None), scored, seed=index, **settings)

    def true(self, n: int, scored: Tensor, folder: Path) -> Reference:
        """Definition 3.1, with 100 members."""
        return reference(self.trainer(n, 0, scored), 100, folder, partial(self.draw, n))


class _Published(TableTrainer):
    """With the seeds of the manual's tables."""

    @cached_property
    def ensemble(self) -> list[nn.Module]:
        return replace(self, seed=100 + self.seed).first_order(range(1))


def reference(
    trainer: TableTrainer, members: int, folder: Path, data: Simulator | None = None
) -> Reference:
    """At the scored rows, by default of the trainer's resamples. It is kept in the folder."""
    plan = trainer.reference_plan(data or bootstrap(*trainer.training), trainer.held_out, members)
    (ensemble,) = train_ensembles({folder.name: plan}, folder=folder.parent).values()
    return Reference(ensemble.predictions)
