"""The cost of `calibrate` and `evaluate` on images, and that of a threshold for each class.

    python tools/measure_evaluation.py [images] [ensembles] [numbers] [classes]

It prints the figures of docs/evaluate.md. The memory is measured as Linux reports it.
"""

import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import torch
from torch.distributions import Categorical, Normal

import evidential_math as em

PIXELS, CLASSES, MEMBERS = (4, 512, 512), 19, 3  # of a batch


def peak() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def batch(kind: str, pixels: tuple[int, ...]):
    """(q, y), its bytes, and a function that refills it in place, and so leaves no peak."""
    if kind == "numbers":
        x, y = torch.ones(2, *pixels), torch.ones(pixels)
        q = Normal(x[0], x[1], validate_args=False)
        return (q, y), x.nbytes + y.nbytes, lambda: y.normal_().add_(x[0].normal_())
    x = torch.ones(MEMBERS if kind == "ensembles" else 1, *pixels, CLASSES)
    y, signal = torch.ones(pixels, dtype=torch.long), torch.tensor(3.0).expand(*pixels, 1)
    q = Categorical(logits=torch.zeros(CLASSES)).expand(pixels)
    q.logits = x[0]

    def refill():
        y.random_(CLASSES)
        for member in x:
            member.normal_().scatter_add_(-1, y[..., None], signal)
            if kind == "ensembles":
                member.exp_().div_(member.sum(-1, keepdim=True))

    q = em.reference.Reference({"probs": x}) if kind == "ensembles" else q
    return (q, y), x.nbytes + y.nbytes, refill


def cost(name: str, kind: str, images: int) -> tuple[int, int, float]:
    """A batch's bytes, the growth of this process's peak memory, and the CPU seconds."""
    small, _, refill = batch(kind, (40, 2, 2))
    refill()
    getattr(em, name)(*small)  # loads the libraries
    (given, size, refill), making = batch(kind, PIXELS), [0.0]

    def loader():
        for _ in range(images // PIXELS[0]):
            start = time.process_time()
            refill()
            making[0] += time.process_time() - start
            yield given

    before, start = peak(), time.process_time()
    getattr(em, name)(loader())
    return size, peak() - before, time.process_time() - start - making[0]


def images(kind: str) -> None:
    print(f"| {kind} | Images | Batch, MB | Extra memory, MB | CPU seconds an image |")
    counts = (8, 20) if kind == "ensembles" else (20, 100)
    for name, count in ((name, count) for name in ("evaluate", "calibrate") for count in counts):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            size, extra, seconds = fresh.submit(cost, name, kind, count).result()
        cells = f"{size / 1e6:.0f} | {extra / 1e6:.0f} | {seconds / count:.2f}"
        print(f"| `{name}` | {count} | {cells} |", flush=True)


def classes() -> None:
    def draw(rows, shares, signal):
        y = Categorical(shares).sample((rows,))
        x = torch.randn(rows, len(shares)) + signal * torch.eye(len(shares))[y]
        return Categorical(logits=signal * x + shares.log()), y

    print("| Classes | Held-out rows | Worst class: one threshold | each | Set size: one | each |")
    for name, shares, signal, rows in [
        ("90%, 8% and 2%", torch.tensor([0.9, 0.08, 0.02]), 1.2, 2000),
        ("the same", torch.tensor([0.9, 0.08, 0.02]), 1.2, 200),
        ("10 even", torch.ones(10), 2.5, 500),
        ("100 by Zipf's law", 1 / torch.arange(1, 101), 3.0, 2000),
    ]:
        found = []
        for _ in range(30):
            held, (q, y) = draw(rows, shares, signal), draw(10_000, shares, signal)
            for options in {"by": None}, {}:
                with warnings.catch_warnings(action="ignore"):  # of classes with too few rows
                    sets = em.calibrate(*held, **options).prediction_set(q).float()
                each = y.bincount(sets[range(len(y)), y]) / y.bincount()
                found.append([each.nan_to_num(1).min(), sets.sum(1).mean()])
        means = np.reshape(found, (-1, 2, 2)).mean(0).T.ravel()
        print(f"| {name} | {rows} | {' | '.join(f'{x:.2f}' for x in means)} |", flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    for table in sys.argv[1:] or ["images", "ensembles", "numbers", "classes"]:
        classes() if table == "classes" else images(table)
