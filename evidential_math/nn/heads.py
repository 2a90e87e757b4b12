"""A head for each second-order family."""

from torch import Tensor

from ..families.beta import Beta
from ..families.dirichlet import Dirichlet
from ..families.gamma import Gamma
from ..families.normal_inverse_gamma import NormalInverseGamma
from ..kernels.evaluate import Input
from .base import Activation, Head, ScalarHead, link_of, require_size


class DirichletHead(Head):
    """Predicts a `Dirichlet` with the concentrations ``lower_bound + activation(z)``.

    Args:
        in_features: As for `Head`.
        classes: K ≥ 2, which is also the number of raw outputs z.
        activation: ``"softplus"`` or ``"exp"``.
        lower_bound: 1 or 0.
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
        lower_bound: int = 1,
        dim: int = -1,
    ) -> None:
        super().__init__(in_features, require_size("classes", classes, 2), dim)
        self._link = link_of(activation, lower_bound)

    def forward(self, features: Tensor) -> Dirichlet:
        return Dirichlet._from_inputs([Input(self._raw(features), self._link)])


class BetaHead(ScalarHead):
    """Predicts a `Beta` with (a₁, a₀) = ``lower_bound + activation(z)``.

    Args:
        in_features: As for `Head`.
        outputs: The number of independent labels, which become a last batch axis. The raw outputs
            are all the a₁, then all the a₀. None is one label, without such an axis.
        activation: ``"softplus"`` or ``"exp"``.
        lower_bound: 1 or 0.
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
        lower_bound: int = 1,
        dim: int = -1,
    ) -> None:
        super().__init__(in_features, 2, outputs, dim)
        self._link = link_of(activation, lower_bound)

    def forward(self, features: Tensor) -> Beta:
        return Beta._from_inputs([Input(z, self._link) for z in self._blocks(features)])


class NormalInverseGammaHead(ScalarHead):
    """Predicts a `NormalInverseGamma`: γ = z₁, ν = f(z₂), α = lower_bound + f(z₃), β = f(z₄).

    The defaults give the head of Amini et al. (2020).

    Args:
        in_features: As for `Head`.
        outputs: The number of independent targets, which become a last batch axis. The raw outputs
            are all the z₁, then all the z₂, and so on. None is one target, without such an axis.
        activation: f, which is ``"softplus"`` or ``"exp"``.
        lower_bound: That of α: 1, which keeps the variances finite, or 0.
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
        lower_bound: int = 1,
        dim: int = -1,
    ) -> None:
        super().__init__(in_features, 4, outputs, dim)
        positive = link_of(activation)
        self._links = None, positive, link_of(activation, lower_bound), positive

    def forward(self, features: Tensor) -> NormalInverseGamma:
        pairs = zip(self._blocks(features), self._links, strict=True)
        return NormalInverseGamma._from_inputs([Input(z, link) for z, link in pairs])


class GammaHead(ScalarHead):
    """Predicts a `Gamma` with the concentration lower_bound + f(z₁) and the rate f(z₂).

    Args:
        in_features: As for `Head`.
        outputs: The number of independent counts, which become a last batch axis. The raw outputs
            are all the z₁, then all the z₂. None is one count, without such an axis.
        activation: f, which is ``"softplus"`` or ``"exp"``.
        lower_bound: That of the concentration: 0, or 1, which keeps the density finite at θ = 0.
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
        lower_bound: int = 0,
        dim: int = -1,
    ) -> None:
        super().__init__(in_features, 2, outputs, dim)
        self._links = link_of(activation, lower_bound), link_of(activation)

    def forward(self, features: Tensor) -> Gamma:
        pairs = zip(self._blocks(features), self._links, strict=True)
        return Gamma._from_inputs([Input(z, link) for z, link in pairs])
