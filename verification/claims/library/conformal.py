"""The coverage of `calibrate`, by counting and without sampling error.

If n + 1 rows are exchangeable then, given the set of them, each is equally likely to be the new
one. So the coverage is the share of the rows that are covered when each in turn is left out.
"""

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
            fix = em.calibrate(family(*(x[rest] for x in values)), y[rest])
            cases.append((fix, family(*(x[i] for x in values)), y[i]))
        yield cases


@claim(
    "conformal.coverage",
    "The library",
    "After `calibrate` on n exchangeable rows, an interval or set holds a new label with at least "
    "the probability asked for, whatever the model. Without ties it adds less than 1/(n + 1).",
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
