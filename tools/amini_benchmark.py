"""Run the UCI benchmark of Amini et al. (2020), scored at the last step, for docs/methods.md.

Run ``python tools/amini_benchmark.py DATA``. DATA holds the tables below as ``NAME.txt.gz``,
without a header and with the target last.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from pages import markdown
from torch import nn

import evidential_math as em
from evidential_math._reporting.numbers import with_error
from evidential_math.audit.table import read_table
from evidential_math.reference import Plan
from evidential_math.reference.shards import train_networks

SPLITS, BATCHES = 10, 100
PUBLISHED = {  # RMSE and NLL
    "concrete": (5.85, 3.01),
    "energy": (2.06, 1.39),
    "power-plant": (4.23, 2.81),
    "protein-tertiary-structure": (4.64, 2.63),
    "wine-quality-red": (0.61, 0.89),
    "yacht": (1.57, 1.03),
}


def scores(values: torch.Tensor) -> Iterator[tuple[float, float]]:
    """The RMSE and the NLL of each random split, in the target's units."""
    splits = []

    def sample_data(rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        test, training = values[rng.permutation(len(values))].tensor_split([len(values) // 10])
        deviation, mean = torch.std_mean(training, 0)
        splits.append((test, mean, deviation))
        training = (training - mean) / deviation
        return training[:, :-1], training[:, -1]

    def make_model() -> nn.Module:
        layer = nn.Linear(values.shape[1] - 1, 50)
        return nn.Sequential(layer, nn.ReLU(), em.nn.NormalInverseGammaHead(50))

    size = min(128, -(-len(values) // BATCHES))
    settings = {"epochs": 40, "learning_rate": 5e-3, "batch_size": size, "schedule": "constant"}
    plan = Plan(make_model, sample_data, None, loss=em.methods.Amini2020(), **settings)
    networks = train_networks(plan, range(SPLITS), torch.device("cpu"))
    for network, (test, mean, deviation) in zip(networks, splits, strict=True):
        q = network(((test - mean) / deviation)[:, :-1].float())
        found = em.evaluate(q.rescale(deviation[-1].item(), mean[-1].item()), test[:, -1])
        yield found.scores["error"], found.scores["nll"]


def main(data: Path) -> None:
    rows = []
    for name, published in PUBLISHED.items():
        values = torch.tensor(read_table(data / f"{name}.txt.gz", header=False).to_numpy())
        found = np.array(list(scores(values)))
        ours = map(with_error, found.mean(0), found.std(0, ddof=1) / SPLITS**0.5)
        rows.append([name, *(x for pair in zip(ours, published, strict=True) for x in pair)])
    print(markdown(["Table", "RMSE", "published", "NLL", "published"], rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
