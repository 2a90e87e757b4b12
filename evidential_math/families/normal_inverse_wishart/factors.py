"""Positive definite matrices as Cholesky factors whose diagonal may be saturated."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor

from ... import _checks
from ..._devices import wide
from ...kernels.evaluate import Input
from ...special import scaled
from ...special.scaled import Scaled
from ..closed_form import stretched


def unsqueezed(x: Scaled, dim: int = -1) -> Scaled:
    return Scaled(
        x.mantissa.unsqueeze(dim), None if x.exponent is None else x.exponent.unsqueeze(dim)
    )


def identity(like: Tensor) -> Tensor:
    """The identity matrix of the size of the last axis."""
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def strictly_lower(entries: Tensor, size: int) -> Tensor:
    """Matrices [..., size, size] that hold the entries below their diagonal, row by row."""
    index = torch.arange(size, device=entries.device)
    rows = index.unsqueeze(-1)
    places = torch.where(index < rows, rows * (rows - 1) // 2 + index + 1, 0)
    return torch.nn.functional.pad(entries, (1, 0))[..., places]


def cholesky(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The factor of the symmetric part, and that part; NaN if it is not positive definite."""
    matrix = 0.5 * (wide(matrix) + wide(matrix).mT)
    tril, failure = torch.linalg.cholesky_ex(matrix)
    valid = (failure == 0)[..., None, None]
    return torch.where(valid, tril, math.nan), torch.where(valid, matrix, math.nan)


def is_positive_definite(matrix: Tensor) -> Tensor:
    """Whether each matrix is finite, symmetric up to rounding, and positive definite."""
    tolerance, matrix = math.sqrt(torch.finfo(matrix.dtype).eps), wide(matrix.detach())
    root = matrix.diagonal(dim1=-2, dim2=-1).sqrt()
    symmetric = (matrix - matrix.mT).abs() <= tolerance * root.unsqueeze(-1) * root.unsqueeze(-2)
    factored = torch.linalg.cholesky_ex(0.5 * (matrix + matrix.mT)).info == 0
    return symmetric.flatten(-2).all(-1) & factored


def require_positive_definite(name: str, matrix: Tensor) -> None:
    if _checks.readable(matrix):
        _checks.require(name, matrix, is_positive_definite(matrix), "symmetric positive definite")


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
        matrix: Ψ itself, unless a head gave U and d. Rebuilding it from them would put rounding
            errors in the derivatives that are exactly 0.
    """

    unit: Tensor
    diagonal: Input
    matrix: Tensor | None = None

    @classmethod
    def of_tril(cls, tril: Tensor, matrix: Tensor | None = None) -> Self:
        tril = wide(tril).tril()
        diagonal = tril.diagonal(dim1=-2, dim2=-1)
        unit = tril.tril(-1) / diagonal.unsqueeze(-2) + identity(tril)
        return cls(unit, Input(diagonal, "identity"), tril @ tril.mT if matrix is None else matrix)

    @classmethod
    def of_matrix(cls, matrix: Tensor) -> Self:
        return cls.of_tril(*cholesky(matrix))

    def batch_shapes(self) -> list[torch.Size]:
        return [self.unit.shape[:-2], self.diagonal.raw.shape[:-1]]

    def expand(self, batch_shape: torch.Size) -> "Factor":
        size, (raw, link) = self.unit.shape[-1], self.diagonal
        unit = self.unit.expand(*batch_shape, size, size)
        matrix = None if self.matrix is None else self.matrix.expand_as(unit)
        return Factor(unit, Input(raw.expand(*batch_shape, size), link), matrix)

    def rescaled(self, s: Tensor) -> "Factor":
        """The factor of diag(s)·Ψ·diag(s), for s of shape [..., D]."""
        rows, columns = s.unsqueeze(-1), s.unsqueeze(-2)
        matrix = None if self.matrix is None else self.matrix * (rows * columns)
        return Factor(self.unit * (rows / columns), stretched(self.diagonal, s), matrix)

    def tril(self, multiple: Scaled | None = None) -> Tensor:
        """The Cholesky factor of Ψ, or of Ψ times a positive number for each matrix."""
        root: Scaled = self.diagonal.positive()
        root = root if multiple is None else root * unsqueezed(multiple.sqrt())
        return (Scaled(self.unit) * unsqueezed(root, -2)).value

    def full(self, multiple: Scaled | None = None) -> Tensor:
        """Ψ, or Ψ times a positive number for each matrix, which may bring it back in range."""
        if self.matrix is None:
            tril = self.tril(multiple)
            return tril @ tril.mT
        if multiple is None:
            return self.matrix
        return (Scaled(self.matrix) * unsqueezed(unsqueezed(multiple))).value

    def variances(self) -> Scaled:
        """The diagonal of Ψ, of shape [..., D]."""
        if self.matrix is not None:
            return Scaled(self.matrix.diagonal(dim1=-2, dim2=-1))
        d = self.diagonal.positive()
        squares = Scaled(self.unit * self.unit) * unsqueezed(d * d, -2)
        total = scaled.class_sum(squares)
        return Scaled(
            total.mantissa[..., 0], None if total.exponent is None else total.exponent[..., 0]
        )

    def correlations(self) -> Tensor:
        """Ψᵢⱼ/√(ΨᵢᵢΨⱼⱼ)."""
        tril = Scaled(self.unit) * unsqueezed(self.diagonal.positive(), -2)
        rows = (tril / unsqueezed(self.variances().sqrt())).value
        return rows @ rows.mT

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

    def frozen(
        self, other: "Factor", weight: Scaled, power: Scaled
    ) -> tuple["Factor", Tensor | float]:
        """This factor as a constant, and a zero with the slope of weight·tr(Ψ₀⁻¹Ψ) − power·ln|Ψ|.

        That expression keeps its value's digits only when it is split along the factor of Ψ. Its
        derivative in Ψ is the other way round: the parts of the trace have slopes that cancel.
        """
        if self.matrix is None:
            return self, 0.0
        d, step = self.diagonal.raw, self.matrix - self.matrix.detach()
        whitened = other._solve(other._solve(step).mT).diagonal(dim1=-2, dim2=-1)
        d0 = other.diagonal.positive()
        trace = (unsqueezed(weight) * Scaled(whitened) / (d0 * d0)).value.sum(-1)
        log_determinant = 2 * (d.log() - d.detach().log()).sum(-1)
        constant = Factor(self.unit.detach(), Input(d.detach(), "identity"))
        return constant, trace - (power * Scaled(log_determinant)).value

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
        unit = torch.stack(columns, -1) + identity(rows)
        return Factor(unit, diagonal, self.full() + rows.mT @ rows)

    def _solve(self, x: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.unit, x, upper=False)


class Given(NamedTuple):
    """Ψ as it was given. A loss's kernel reads that, and all else asks for its `Factor`.

    Attributes:
        form: Whether ``entries`` is Ψ, its Cholesky factor, or what lies below the diagonal of U.
        entries: Of shape [..., D, D], or from a head [..., D(D − 1)/2].
        diagonal: d, if it is from a head.
    """

    form: Literal["matrix", "tril", "head"]
    entries: Tensor
    diagonal: Input | None = None

    def factor(self) -> Factor:
        if self.diagonal is None:
            return (Factor.of_tril if self.form == "tril" else Factor.of_matrix)(self.entries)
        raw, link = self.diagonal
        below = strictly_lower(wide(self.entries), raw.shape[-1])
        return Factor(below + identity(below), Input(wide(raw), link))

    def batch_shapes(self) -> list[torch.Size]:
        if self.diagonal is None:
            return [self.entries.shape[:-2]]
        return [self.entries.shape[:-1], self.diagonal.raw.shape[:-1]]

    def expand(self, batch_shape: torch.Size) -> "Given":
        if self.diagonal is None:
            return Given(self.form, expanded(self.entries, batch_shape, 2))
        diagonal = Input(expanded(self.diagonal.raw, batch_shape, 1), self.diagonal.link)
        return Given(self.form, expanded(self.entries, batch_shape, 1), diagonal)

    def inputs(self) -> list[Input]:
        """For the adapter of this form."""
        if self.diagonal is None:
            return [Input(self.entries.flatten(-2), "identity")]
        return [self.diagonal, *[Input(self.entries)] * (self.entries.shape[-1] > 0)]


def expanded(x: Tensor, batch_shape: Sequence[int], axes: int = 0) -> Tensor:
    """x with so many axes of its own at a batch shape, and x itself if it has that already."""
    shape = (*batch_shape, *x.shape[x.dim() - axes :])
    return x if x.shape == shape else x.expand(shape)
