"""A head for each second-order family."""

import math

from torch import Tensor

from .._checks import positive
from .._devices import wide
from ..families.beta import Beta
from ..families.dirichlet import Dirichlet
from ..families.gamma import Gamma
from ..families.normal_inverse_gamma import NormalInverseGamma
from ..families.normal_inverse_wishart import NormalInverseWishart
from ..kernels.evaluate import Input
from .base import Activation, Head, ScalarHead, link_of, require_size


class DirichletHead(Head):
    """Predicts a `Dirichlet` with the concentrations ``lower_bound + activation(z)``.

    Args:
        in_features: As for `Head`.
        classes: K ≥ 2, which is also the number of raw outputs z.
        activation: ``"softplus"`` or ``"exp"``.
        lower_bound: Any number ≥ 0.
        dim: As for `Head`.

    >>> import torch
    >>> DirichletHead(16, classes=3)(torch.randn(8, 16))
    Dirichlet(concentration: torch.Size([8, 3]))
    """

    def __init__(
        self,
        in_features: int | None,
        classes: int,
        *,
        activation: Activation = "softplus",
        lower_bound: float = 1,
        dim: int = -1,
    ) -> None:
        super().__init__(in_features, require_size("classes", classes, 2), dim)
        self._link = link_of(activation, lower_bound)

    def forward(self, features: Tensor) -> Dirichlet:
        return Dirichlet._from_inputs([Input(self._raw(features, half=True), self._link)])


class BetaHead(ScalarHead):
    """Predicts a `Beta` with (a₁, a₀) = ``lower_bound + activation(z)``.

    Args:
        in_features: As for `Head`.
        outputs: The number of independent labels, which become a last batch axis. The raw outputs
            are all the a₁, then all the a₀. None is one label, without such an axis.
        activation: ``"softplus"`` or ``"exp"``.
        lower_bound: Any number ≥ 0.
        dim: As for `Head`.

    >>> import torch
    >>> BetaHead(16)(torch.randn(8, 16)).batch_shape
    torch.Size([8])
    """

    def __init__(
        self,
        in_features: int | None,
        outputs: int | None = None,
        *,
        activation: Activation = "softplus",
        lower_bound: float = 1,
        dim: int = -1,
    ) -> None:
        super().__init__(in_features, 2, outputs, dim)
        self._link = link_of(activation, lower_bound)

    def forward(self, features: Tensor) -> Beta:
        return Beta._from_inputs([Input(z, self._link) for z in self._blocks(features, half=True)])


class NormalInverseGammaHead(ScalarHead):
    """Predicts a `NormalInverseGamma`: γ = z₁, ν = f(z₂), α = lower_bound + f(z₃), β = f(z₄).

    The defaults give the head of Amini et al. (2020).

    Args:
        in_features: As for `Head`.
        outputs: The number of independent targets, which become a last batch axis. The raw outputs
            are all the z₁, then all the z₂, and so on. None is one target, without such an axis.
        activation: f, which is ``"softplus"`` or ``"exp"``.
        lower_bound: That of α, ≥ 0. From 1 on, the variances are finite.
        dim: As for `Head`.

    >>> import torch
    >>> NormalInverseGammaHead(16, outputs=3)(torch.randn(8, 16)).batch_shape
    torch.Size([8, 3])
    """

    def __init__(
        self,
        in_features: int | None,
        outputs: int | None = None,
        *,
        activation: Activation = "softplus",
        lower_bound: float = 1,
        dim: int = -1,
    ) -> None:
        super().__init__(in_features, 4, outputs, dim)
        plain = link_of(activation)
        self._links = None, plain, link_of(activation, lower_bound), plain

    def forward(self, features: Tensor) -> NormalInverseGamma:
        inputs = map(Input, self._blocks(features, half=True), self._links)
        return NormalInverseGamma._from_inputs(tuple(inputs))


class GammaHead(ScalarHead):
    """Predicts a `Gamma` with the concentration lower_bound + f(z₁) and the rate f(z₂).

    Args:
        in_features: As for `Head`.
        outputs: The number of independent counts, which become a last batch axis. The raw outputs
            are all the z₁, then all the z₂. None is one count, without such an axis.
        activation: f, which is ``"softplus"`` or ``"exp"``.
        lower_bound: That of the concentration, ≥ 0. From 1 on, the density is finite at θ = 0.
        dim: As for `Head`.

    >>> import torch
    >>> GammaHead(16, activation="exp")(torch.randn(8, 16)).batch_shape
    torch.Size([8])
    """

    def __init__(
        self,
        in_features: int | None,
        outputs: int | None = None,
        *,
        activation: Activation = "softplus",
        lower_bound: float = 0,
        dim: int = -1,
    ) -> None:
        super().__init__(in_features, 2, outputs, dim)
        self._links = link_of(activation, lower_bound), link_of(activation)

    def forward(self, features: Tensor) -> Gamma:
        inputs = map(Input, self._blocks(features, half=True), self._links)
        return Gamma._from_inputs(tuple(inputs))


class NormalInverseWishartHead(Head):
    """Predicts a `NormalInverseWishart` for targets [..., D].

    The raw outputs are m, then s (D each), then row by row what lies below the diagonal of a lower
    triangular U whose diagonal is 1, then z₁ and z₂. With G = U·diag(f(s)), the parameters are
    loc = m, scale = GGᵀ, df = D − 1 + 2(lower_bound + f(z₁)) and kappa = f(z₂).

    Args:
        in_features: As for `Head`.
        dimensions: D.
        activation: f, which is ``"softplus"`` or ``"exp"``.
        lower_bound: That of (df − D + 1)/2, ≥ 0. From 1 on, the covariances are finite.
        df_per_kappa: ρ > 0. The inner loss cannot tell kappa from the size of the scale. With ρ
            there is no z₂: kappa = df/ρ and scale = df·GGᵀ, as in Meinert and Lavin (2021).
        dim: As for `Head`.

    >>> import torch
    >>> NormalInverseWishartHead(16, dimensions=2)(torch.randn(8, 16)).scale.shape
    torch.Size([8, 2, 2])
    """

    def __init__(
        self,
        in_features: int | None,
        dimensions: int,
        *,
        activation: Activation = "softplus",
        lower_bound: float = 1,
        df_per_kappa: float | None = None,
        dim: int = -1,
    ) -> None:
        if df_per_kappa is not None:
            positive("df_per_kappa", df_per_kappa)
        size = require_size("dimensions", dimensions)
        super().__init__(in_features, size * (size + 3) // 2 + 1 + (df_per_kappa is None), dim)
        self.dimensions, self.df_per_kappa = size, df_per_kappa
        self._link, self._df_link = link_of(activation), link_of(activation, lower_bound)

    def forward(self, features: Tensor) -> NormalInverseWishart:
        size = self.dimensions
        sizes = [size, size, size * (size - 1) // 2, *[1] * (1 + (self.df_per_kappa is None))]
        loc, s, lower, *z = self._raw(features).split(sizes, -1)
        alpha, diagonal = Input(wide(z[0].squeeze(-1)), self._df_link), Input(s, self._link)
        if self.df_per_kappa is None:
            kappa = Input(z[1].squeeze(-1), self._link)
        else:
            log_df = (2 * alpha.positive() + (size - 1)).log()
            kappa = Input(log_df - math.log(self.df_per_kappa), "exp")
            log_d = Input(wide(s), self._link).positive().log()
            diagonal = Input(log_d + 0.5 * log_df.unsqueeze(-1), "exp")
        return NormalInverseWishart._from_head(loc, kappa, alpha, diagonal, lower)
