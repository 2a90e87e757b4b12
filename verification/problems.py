"""One input with a fixed sample of labels, and a free member of a family to fit to them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

import evidential_math as em

from .reasoning import double, minimise


@dataclass(frozen=True)
class Problem:
    """Labels, and a map from unconstrained numbers to a member of a family."""

    family: type[em.Family]
    member: Callable[[Tensor], em.Family]
    size: int
    labels: Tensor

    def repeated(self, times: int) -> "Problem":
        return replace(self, labels=self.labels.repeat(times))

    def objective(self, loss: Any, strength: float) -> Callable[[Tensor], Tensor]:
        return lambda x: loss(self.member(x), self.labels, entropy_weight=strength)

    def solve(self, loss: Any, strength: float, start: Any = None) -> em.Family:
        """The member that an optimiser reaches."""
        start = [0.5] * self.size if start is None else start
        return self.member(minimise(self.objective(loss, strength), start))


def parameters(q: em.Family) -> Tensor:
    return torch.cat([getattr(q, name).reshape(-1) for name in q.arg_constraints])


def show(q: em.Family) -> str:
    return "(" + ", ".join(f"{x:.6g}" for x in parameters(q)) + ")"


def coin(heads: int, tails: int) -> Problem:
    return Problem(em.Beta, lambda x: em.Beta(*x.exp()), 2, torch.tensor([1] * heads + [0] * tails))


PROBLEMS = {
    "dirichlet": Problem(
        em.Dirichlet, lambda x: em.Dirichlet(x.exp()), 3, torch.tensor([0] * 6 + [1] * 3 + [2])
    ),
    "beta": coin(7, 3),
    # Mean 1 and variance 9.
    "nig": Problem(
        em.NormalInverseGamma,
        lambda x: em.NormalInverseGamma(x[0], *x[1:].exp()),
        4,
        double([-4, -1, 0, 1, 2, 3, 6, 1, -2, 4]) * (90 / 78) ** 0.5 + 1 - (90 / 78) ** 0.5,
    ),
    # Mean 3.
    "gamma": Problem(em.Gamma, lambda x: em.Gamma(*x.exp()), 2, torch.tensor([0, 0, 1, 2, 4, 11])),
}
