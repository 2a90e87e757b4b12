"""The coverage of `calibrate`, by counting and without sampling error.

If n + 1 rows are exchangeable then, given the set of them, each is equally likely to be the new
one. So the coverage is the share of the rows that are covered when each in turn is left out.
"""

import warnings
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

import evidential_math as em

from ...claim import Evidence, Settings, claim

LEVELS = Fraction(1, 2), Fraction(4, 5), Fraction(9, 10)


def _problems(rng: np.random.Generator, rows: int) -> Iterator[tuple[Any, list[Any], Any]]:
    """Each family with parameters, and labels that have nothing to do with them."""

    def positive(*shape: int) -> Any:
        return rng.uniform(1, 9, (rows, *shape))

    yield em.Dirichlet, [positive(4)], rng.integers(4, size=rows)
    yield em.Beta, [positive(), positive()], rng.integers(2, size=rows)
    yield em.NormalInverseGamma, [positive() for _ in range(4)], 30 * rng.standard_cauchy(rows)
    matrices = positive(2, 1) * np.eye(2)
    vectors = rng.normal(size=(rows, 2))
    yield em.NormalInverseWishart, [positive(2), positive(), 2 + positive(), matrices], vectors
    yield em.Gamma, [positive(), positive()], rng.geometric(0.2, rows) - 1


def _holds(fix: Any, q: em.Family, y: Tensor, level: Fraction) -> bool:
    if isinstance(q, em.Dirichlet | em.Beta):
        return bool(fix.prediction_set(q, float(level))[y])
    low, high = fix.interval(q, float(level))
    return bool(((low <= y) & (y <= high)).all())


def _left_out(settings: Settings, rows: int) -> Iterator[list[tuple[Any, em.Family, Tensor]]]:
    """For each family and row: the calibration on the other rows, and the row's own q and y."""
    for family, parameters, labels in _problems(settings.generator(), rows):
        *values, y = (torch.tensor(x, device=settings.device) for x in (*parameters, labels))
        cases = []
        for i in range(rows):
            rest = torch.arange(rows, device=settings.device) != i
            fix = em.calibrate(family(*(x[rest] for x in values)), y[rest], by=None)
            cases.append((fix, family(*(x[i] for x in values)), y[i]))
        yield cases


@claim(
    "conformal.coverage",
    "The library",
    "After `calibrate` on n exchangeable rows, an interval or set holds a new label with at least "
    "the probability asked for, whatever the model. With one threshold and no ties, it adds less "
    "than 1/(n + 1).",
    formula=r"\ell \leq P(y \in C_\ell(x)) < \ell + 1/(n + 1)",
)
def coverage(settings: Settings) -> Iterator[Evidence]:
    rows = settings.pick(11, 11, 101)
    with em.kernels.use_backend("torch"):  # no kernel is worth compiling for so few rows
        problems = list(_left_out(settings, rows))

    def check(subject: str, asked: Callable[[Fraction], Fraction]) -> Evidence:
        wrong = []
        for cases in problems:
            for level in LEVELS:
                share = Fraction(sum(_holds(*case, asked(level)) for case in cases), rows)
                q = cases[0][1]
                most = 2 if isinstance(q, em.Gamma) else level + Fraction(1, rows)  # counts tie
                if not level <= share < most:
                    wrong.append(f"{type(q).__name__} covers {share} at the level {level}")
        summary = f"{subject}, leaving out each of {rows} rows of {len(problems)} wrong models: "
        found = wrong[0] if wrong else f"all {len(LEVELS)} levels are met"
        return Evidence("numerical", not wrong, f"{summary}{found}.").within(
            f"one set of {rows} rows for each family, at the levels {', '.join(map(str, LEVELS))}",
            "the rows are exchangeable, so that each is equally likely to be the new one",
        )

    yield check("The ⌈(n + 1)ℓ⌉-th nonconformity", lambda level: level)
    yield check("The plain quantile, ⌈nℓ⌉", lambda level: level * (rows - 1) / rows).as_control()


def _held(
    q: em.Family, y: Tensor, groups: Tensor, level: Fraction, pooled: bool
) -> Iterator[Tensor]:
    """For each row, which of its labels a calibration on the other rows holds."""
    for new in torch.eye(len(y), dtype=torch.bool, device=y.device):
        options: Any = {"by": None} if pooled else {"groups": groups[~new]}
        fix, own = em.calibrate(q[~new], y[~new], **options), None if pooled else groups[new]
        if isinstance(q, em.Dirichlet):
            sets = fix.prediction_set(q[new], float(level), groups=own)
            yield sets.gather(-1, y[new][..., None])[0, ..., 0]
        else:
            low, high = fix.interval(q[new], float(level), groups=own)
            yield ((low <= y[new]) & (y[new] <= high))[0]


@claim(
    "conformal.each-class",
    "The library",
    "By default that holds within each class, each output and each group that has ℓ/(1 − ℓ) "
    "held-out rows. The classes that have fewer are covered together.",
    formula=r"P(y_j \in C_\ell(x)_j \mid y_j = k, g) \geq \ell",
)
def each_class(settings: Settings) -> Iterator[Evidence]:
    level, rng = Fraction(4, 5), settings.generator()
    counts = [settings.pick(12, 12, 120), 7, 4, 3, 2, 1]  # the last four lack the 4 other rows
    labels = np.repeat(np.arange(len(counts)), counts)
    # The model favours the common class. One output and one group are far noisier than it says.
    favour = rng.uniform(1, 2, (len(labels), len(counts))) * [50, 9, 1, 2, 3, 4]
    third = np.arange(len(labels)) % 3 == 0
    errors = rng.normal(size=(len(labels), 2)) * [1, 30] * (1 + 30 * third[:, None])
    evidence, y, noise, sites = (
        torch.tensor(x, device=settings.device) for x in (favour, labels, errors, third)
    )
    numbers = em.NormalInverseGamma(0 * noise, 1.0, 2.0, 1.0)

    def check(subject: str, pooled: bool) -> Evidence:
        with em.kernels.use_backend("torch"), warnings.catch_warnings(action="ignore"):
            sets = torch.stack([*_held(em.Dirichlet(evidence), y, 0 * y, level, pooled)])
            intervals = torch.stack([*_held(numbers, noise, sites, level, pooled)])
        cells = {"class 0": sets[y == 0], "class 1": sets[y == 1], "the rare classes": sets[y > 1]}
        for output, site in np.ndindex(2, 2):
            cells[f"output {output} in group {site}"] = intervals[sites == site, output]
        shares = {name: Fraction(int(x.sum()), len(x)) for name, x in cells.items()}
        least = min(shares, key=shares.__getitem__)
        summary = f"{subject}, leaving out each of {len(y)} rows: the least coverage is "
        return Evidence(
            "numerical", shares[least] >= level, f"{summary}{shares[least]}, of {least}."
        ).within(
            f"one set of {len(y)} rows for two wrong models, at the level {level}",
            "the rows are exchangeable, so that each is equally likely to be the new one",
        )

    yield check("A threshold for each", False)
    yield check("One threshold for all", True).as_control()
