"""Unconstrained coordinates for the members of each family.

The first coordinates are the logarithms of the evidence parameters. The others set the predictive,
and stay finite on the way to a Dirac delta. A risk is nearly flat in the first and steep in the
others, so keeping them apart helps the search.

Points are NumPy arrays with the coordinates on the last axis.
"""

import itertools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

import evidential_math as em

from .laws import Array, Law

DECADE = math.log(10)


class Chart:
    """The members whose α is above ``alpha_min``, scaled to a law of labels."""

    evidence: tuple[str, ...]  # what the first coordinates are the logarithms of
    others: tuple[str, ...]  # what each further coordinate sets
    signed: tuple[str, ...] = ()  # the parameters that are not positive

    def __init__(self, family: type[em.Family], law: Law, alpha_min: float) -> None:
        self.family: Any = family  # each has a constructor of its own
        self.law, self.alpha_min = law, alpha_min
        self.alpha = f"α − {alpha_min:g}" if alpha_min else "α"

    @property
    def axes(self) -> tuple[str, ...]:
        return self.evidence + self.others

    def parameters(self, x: Tensor) -> dict[str, Tensor]:
        """The arguments of the family's constructor."""
        raise NotImplementedError

    def spreads(self, x: Array) -> Array:
        """The width of each part of θ, in units of the labels' own; all 0 at a Dirac delta."""
        raise NotImplementedError

    def twins(self) -> Array | None:
        """Members that differ in evidence and share one predictive, if the family has any."""
        return None

    def _scales(self) -> list[Array]:
        """Sets of directions, whose sums and differences scale one parameter or several."""
        return [np.eye(len(self.axes))]

    def directions(self) -> Array:
        """The directions of the rays along which the risk is followed to infinity."""
        found = [np.eye(len(self.axes)), -np.eye(len(self.axes))]
        for scales in self._scales():
            signs = np.array(list(itertools.product((-1, 0, 1), repeat=len(scales))))
            found.append(signs[signs.any(-1)] @ scales)
        return np.unique(np.concatenate(found) + 0.0, axis=0)

    def scatter(self, evidence: Array, random: np.random.Generator, width: float = 0.5) -> Array:
        """Points with the given evidence, and a predictive near the labels' law."""
        others = random.uniform(-width, width, (len(evidence), len(self.others)))
        logs = np.log(evidence).reshape(len(evidence), -1) + np.zeros(len(self.evidence))
        return np.concatenate([logs, others], -1)

    def member(self, x: Array) -> em.Family:
        return self.family(**self.parameters(torch.tensor(x)))

    def values(self, x: Array) -> dict[str, Any]:
        return {name: p.tolist() for name, p in self.parameters(torch.tensor(x)).items()}

    def spread(self, x: Array) -> float:
        return float(np.linalg.norm(self.spreads(x)))

    def distance(self, x: Array, other: Array) -> float:
        """The largest relative difference between the parameters of two members.

        Coordinates would not do: near the bound on α they differ widely for nearly equal members.
        """
        one, two = (self.parameters(torch.tensor(point)) for point in (x, other))
        gaps = [
            (one[name] / two[name]).log().abs().max() for name in one if name not in self.signed
        ]
        if self.signed:  # the predictive's coordinates have no bound
            gaps.append(torch.tensor(np.abs(x - other)[len(self.evidence) :].max()))
        return float(max(gaps))


class Classes(Chart):
    """a = α_min + K·eᵗ·softmax(z, 0)."""

    def __init__(self, family: type[em.Family], law: Law, alpha_min: float) -> None:
        super().__init__(family, law, alpha_min)
        self.classes = len(law.weights)
        self.evidence = (f"the mean of {self.alpha}",)
        self.others = tuple(f"the odds of class {k}" for k in range(self.classes - 1))

    def _concentration(self, x: Tensor) -> Tensor:
        shares = torch.nn.functional.pad(x[..., 1:], (0, 1)).softmax(-1)
        return self.alpha_min + self.classes * x[..., :1].exp() * shares

    def parameters(self, x: Tensor) -> dict[str, Tensor]:
        a = self._concentration(x)
        if self.family is em.Beta:
            return {"concentration1": a[..., 1], "concentration0": a[..., 0]}
        return {"concentration": a}

    def spreads(self, x: Array) -> Array:
        variance = em.Dirichlet(self._concentration(torch.tensor(x)), validate_args=False).variance
        return variance.mean(-1, keepdim=True).sqrt().numpy()

    def twins(self) -> Array:
        p = self.law.weights
        excess = np.outer([2, 20, 200], p / p.min()) * max(1, self.alpha_min) - self.alpha_min
        return np.log(np.column_stack([excess.mean(-1), excess[:, :-1] / excess[:, -1:]]))

    def _scales(self) -> list[Array]:
        total, *odds = np.eye(self.classes)
        return [np.stack([total, one]) for one in (*odds, np.sum(odds, 0))]


class Counts(Chart):
    """α = α_min + eᵗ, and the mean α/β."""

    def __init__(self, family: type[em.Family], law: Law, alpha_min: float) -> None:
        super().__init__(family, law, alpha_min)
        self.evidence, self.others = (self.alpha,), ("the mean",)

    def parameters(self, x: Tensor) -> dict[str, Tensor]:
        alpha = self.alpha_min + x[..., 0].exp()
        return {"concentration": alpha, "rate": alpha / (self.law.centre * x[..., 1].exp())}

    def spreads(self, x: Array) -> Array:
        return np.exp(x[..., 1:]) / np.sqrt(self.alpha_min + np.exp(x[..., :1]))


class Gaussian(Chart):
    """ν (or κ), α = α_min + eᵗ, and the centre and the squared scale of the Student-t predictive.

    For vectors α = (df − D + 1)/2, and the predictive's shape has the factor (I + N)·diag(d).
    """

    def __init__(self, family: type[em.Family], law: Law, alpha_min: float) -> None:
        super().__init__(family, law, alpha_min)
        self.vector, self.size = law.labels.dim() > 1, law.centre.numel()
        self.evidence = ("κ" if self.vector else "ν", self.alpha)
        self.signed = ("loc", "scale_tril") if self.vector else ("gamma",)
        self.others = (
            *["the predictive's centre"] * self.size,
            *["the predictive's scale"] * self.size,
            *["the predictive's correlation"] * math.comb(self.size, 2),
        )
        self._squares = slice(2 + self.size, 2 + 2 * self.size)

    def parameters(self, x: Tensor) -> dict[str, Tensor]:
        size, width = self.size, self.law.width
        nu, alpha = x[..., 0].exp(), self.alpha_min + x[..., 1].exp()
        loc = self.law.centre + width * x[..., 2 : 2 + size].sinh()
        squares = (alpha * nu / (1 + nu)).unsqueeze(-1) * x[..., self._squares].exp()
        if not self.vector:
            beta = width**2 * squares[..., 0]
            return {"gamma": loc[..., 0], "nu": nu, "alpha": alpha, "beta": beta}
        unit = torch.eye(size, dtype=x.dtype).repeat(*nu.shape, 1, 1)
        rows, columns = torch.tril_indices(size, size, -1)
        unit[..., rows, columns] = x[..., 2 + 2 * size :].sinh()
        tril = width.unsqueeze(-1) * unit * (2 * squares).sqrt().unsqueeze(-2)
        return {"loc": loc, "kappa": nu, "df": 2 * alpha + (size - 1), "scale_tril": tril}

    def spreads(self, x: Array) -> Array:
        """The scale of μ's Student-t law, and β/α^(3/2) for σ²: unlike variances, both exist.

        Below α = 1 the tails matter more than the scale: quantiles of σ² grow as 2^(1/α).
        """
        nu, alpha = np.exp(x[..., 0]), self.alpha_min + np.exp(x[..., 1])
        square = np.exp(x[..., self._squares]).mean(-1) / (1 + nu)
        square = square * 2 ** np.clip(1 / alpha - 1, 0, 900)
        return np.stack([np.sqrt(square), square * nu / np.sqrt(alpha)], -1)

    def twins(self) -> Array:
        x = np.zeros((3, len(self.axes)))
        x[:, 0], x[:, 1] = np.log([0.5, 5, 50]), math.log(3)
        return x

    def _scales(self) -> list[Array]:
        unit = np.eye(len(self.axes))
        return [np.stack([unit[0], unit[1], unit[self._squares].sum(0)])]


CHARTS: dict[type[em.Family], type[Chart]] = {
    em.Dirichlet: Classes,
    em.Beta: Classes,
    em.Gamma: Counts,
    em.NormalInverseGamma: Gaussian,
    em.NormalInverseWishart: Gaussian,
}
