"""Positive definite matrices as Cholesky factors whose diagonal may be saturated."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from .. import _checks
from ..kernels.evaluate import Input
from ..kernels.reference import widest
from ..special import scaled
from ..special.scaled import Scaled


def wide(x: Tensor) -> Tensor:
    """x in the widest dtype of its device."""
    return x.to(widest(x.device))


def unsqueezed(x: Scaled, dim: int = -1) -> Scaled:
    return Scaled(
        x.mantissa.unsqueeze(dim), None if x.exponent is None else x.exponent.unsqueeze(dim)
    )


def identity(like: Tensor) -> Tensor:
    """The identity matrix of the size of the last axis."""
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def is_positive_definite(matrix: Tensor) -> Tensor:
    """Whether each matrix is finite, symmetric up to rounding, and positive definite."""
    tolerance, matrix = math.sqrt(torch.finfo(matrix.dtype).eps), wide(matrix.detach())
    root = matrix.diagonal(dim1=-2, dim2=-1).sqrt()
    symmetric = (matrix - matrix.mT).abs() <= tolerance * root.unsqueeze(-1) * root.unsqueeze(-2)
    factored = torch.linalg.cholesky_ex(0.5 * (matrix + matrix.mT)).info == 0
    return symmetric.flatten(-2).all(-1) & factored


def require_lower_cholesky(name: str, tril: Tensor) -> None:
    _checks.require_finite(name, tril)
    _checks.require(name, tril, tril.triu(1) == 0, "lower triangular")
    _checks.require(name, tril, (tril > 0) | (identity(tril) == 0), "positive on its diagonal")


class Factor(NamedTuple):
    """Ψ = U·diag(d²)·Uᵀ, whose Cholesky factor is U·diag(d), in the widest dtype.

    Solving with U divides by nothing, so that no size of d can make it overflow.

    Attributes:
        unit: U, unit lower triangular, of shape [..., D, D].
        diagonal: d > 0, of shape [..., D].
    """

    unit: Tensor
    diagonal: Input

    @classmethod
    def of_tril(cls, tril: Tensor) -> Self:
        tril = wide(tril)
        diagonal = tril.diagonal(dim1=-2, dim2=-1)
        unit = tril.tril(-1) / diagonal.unsqueeze(-2) + identity(tril)
        return cls(unit, Input(diagonal, "identity"))

    @classmethod
    def of_matrix(cls, matrix: Tensor) -> Self:
        """The factor of the symmetric part; NaN if that is not positive definite."""
        matrix = wide(matrix)
        tril, failure = torch.linalg.cholesky_ex(0.5 * (matrix + matrix.mT))
        return cls.of_tril(torch.where((failure == 0)[..., None, None], tril, math.nan))

    def expand(self, batch_shape: torch.Size) -> "Factor":
        size, (raw, link) = self.unit.shape[-1], self.diagonal
        diagonal = Input(raw.expand(*batch_shape, size), link)
        return Factor(self.unit.expand(*batch_shape, size, size), diagonal)

    def tril(self) -> Tensor:
        return (Scaled(self.unit) * unsqueezed(self.diagonal.positive(), -2)).value

    def times(self, multiple: Scaled) -> Tensor:
        """Ψ times a positive number for each matrix, which may bring it back in range."""
        root = self.diagonal.positive() * unsqueezed(multiple.sqrt())
        tril = (Scaled(self.unit) * unsqueezed(root, -2)).value
        return tril @ tril.mT

    def variances(self) -> Scaled:
        """The diagonal of Ψ, of shape [..., D]."""
        d = self.diagonal.positive()
        squares = Scaled(self.unit * self.unit) * unsqueezed(d * d, -2)
        total = scaled.class_sum(squares)
        return Scaled(
            total.mantissa[..., 0], None if total.exponent is None else total.exponent[..., 0]
        )

    def decorrelate(self, x: Tensor) -> Tensor:
        """U⁻¹x, for vectors x."""
        return self._solve(x.unsqueeze(-1)).squeeze(-1)

    def distance(self, x: Tensor, weight: Scaled) -> Tensor:
        """weight·xᵀΨ⁻¹x."""
        z = Scaled(self.decorrelate(x)) / self.diagonal.positive()
        return (unsqueezed(weight) * z * z).value.sum(-1)

    def shear(self, other: "Factor", weight: Scaled) -> Tensor:
        """weight·(tr(Ψ⁻¹Ψ₀) − Σd₀²/d²) ≥ 0, which is exactly 0 if U₀ = U."""
        z = Scaled(self._solve(other.unit - self.unit)) * unsqueezed(other.diagonal.positive(), -2)
        z = z / unsqueezed(self.diagonal.positive())
        return (unsqueezed(unsqueezed(weight)) * z * z).value.sum((-2, -1))

    def updated(self, rows: Tensor) -> "Factor":
        """The factor of Ψ + RᵀR, for rows R of shape [..., n, D] with this batch shape.

        The sum may be too ill-conditioned to factor although Ψ is not. Gram-Schmidt on the
        columns of [Lᵀ; R] never forms it, and leaves no pivot below the old one.
        """
        rest = torch.cat([self.tril().mT, rows], -2)
        pivots, columns = [], []
        for j in range(rest.shape[-1]):
            first, rest = rest[..., :1], rest[..., 1:]
            pivots.append((first * first).sum(-2))
            slopes = (first * rest).sum(-2) / pivots[-1]
            rest = rest - first * slopes.unsqueeze(-2)
            columns.append(torch.nn.functional.pad(slopes, (j + 1, 0)))
        diagonal = Input(torch.cat(pivots, -1).sqrt(), "identity")
        return Factor(torch.stack(columns, -1) + identity(rows), diagonal)

    def _solve(self, x: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.unit, x, upper=False)
