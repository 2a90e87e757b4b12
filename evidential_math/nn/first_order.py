"""The first-order twin of each head: it predicts θ itself, and so a distribution of y.

Train one on ``-distribution.log_prob(y).mean()``. As in torch, `log_prob` broadcasts.
"""

from typing import Literal

import torch
from torch import Tensor, distributions

from ..families.normal_inverse_wishart.factors import strictly_lower
from ..kernels.evaluate import Input
from . import divergences, likelihoods  # noqa: F401  (the first registers itself with torch)
from .base import Activation, Head, ScalarHead, link_of, require_size


class CategoricalHead(Head):
    """The twin of `DirichletHead`, with its arguments: the raw outputs are the logits.

    >>> CategoricalHead(16, classes=3)(torch.randn(8, 16))
    Categorical(logits: torch.Size([8, 3]))
    """

    def __init__(self, in_features: int | None, classes: int, *, dim: int = -1) -> None:
        super().__init__(in_features, require_size("classes", classes, 2), dim)

    def forward(self, features: Tensor) -> distributions.Categorical:
        return likelihoods.Categorical(logits=self._raw(features), validate_args=False)


class BernoulliHead(ScalarHead):
    """The twin of `BetaHead`, with its arguments: the raw outputs are the logits.

    >>> BernoulliHead(None)(torch.zeros(1)).log_prob(torch.tensor(1))
    tensor(-0.6931)
    """

    def __init__(
        self, in_features: int | None, outputs: int | None = None, *, dim: int = -1
    ) -> None:
        super().__init__(in_features, 1, outputs, dim)

    def forward(self, features: Tensor) -> distributions.Bernoulli:
        return likelihoods.Bernoulli(logits=self._blocks(features)[0], validate_args=False)


class NormalHead(ScalarHead):
    """The twin of `NormalInverseGammaHead`, with its arguments: mean z₁, variance f(z₂).

    With ``predicts="scale"``, f(z₂) is the standard deviation.

    >>> NormalHead(None, activation="exp")(torch.tensor([0.0, 200.0])).log_prob(1.0)
    tensor(-100.9189)
    """

    def __init__(
        self,
        in_features: int | None,
        outputs: int | None = None,
        *,
        activation: Activation = "softplus",
        predicts: Literal["variance", "scale"] = "variance",
        dim: int = -1,
    ) -> None:
        if predicts not in ("variance", "scale"):
            raise ValueError(f"predicts must be 'variance' or 'scale', got {predicts!r}")
        super().__init__(in_features, 2, outputs, dim)
        self._link, self.predicts = link_of(activation), predicts

    def forward(self, features: Tensor) -> distributions.Normal:
        loc, spread = self._blocks(features)
        return likelihoods.Normal(loc, Input(spread, self._link), self.predicts == "scale")


class PoissonHead(ScalarHead):
    """The twin of `GammaHead`, with its arguments: the rate is f(z).

    The `log_prob` of anything but a count is NaN.

    >>> PoissonHead(None)(torch.tensor([-200.0])).log_prob(1)
    tensor(-200.)
    """

    def __init__(
        self,
        in_features: int | None,
        outputs: int | None = None,
        *,
        activation: Activation = "softplus",
        dim: int = -1,
    ) -> None:
        super().__init__(in_features, 1, outputs, dim)
        self._link = link_of(activation)

    def forward(self, features: Tensor) -> distributions.Poisson:
        return likelihoods.Poisson(Input(self._blocks(features)[0], self._link))


class MultivariateNormalHead(Head):
    """The twin of `NormalInverseWishartHead`, with its arguments: N(m, U·diag(f(s))·Uᵀ).

    The raw outputs are m, then s, then row by row what lies below the diagonal of the lower
    triangular U, whose diagonal is 1. f(s) holds the variance of each target given those before.

    >>> MultivariateNormalHead(16, dimensions=2)(torch.randn(8, 16)).covariance_matrix.shape
    torch.Size([8, 2, 2])
    """

    def __init__(
        self,
        in_features: int | None,
        dimensions: int,
        *,
        activation: Activation = "softplus",
        dim: int = -1,
    ) -> None:
        size = require_size("dimensions", dimensions)
        super().__init__(in_features, size * (size + 3) // 2, dim)
        self.dimensions, self._link = size, link_of(activation)

    def forward(self, features: Tensor) -> distributions.MultivariateNormal:
        raw, size = self._raw(features), self.dimensions
        loc, variances, below = raw.tensor_split([size, 2 * size], -1)
        unit = strictly_lower(below, size) + torch.eye(size, dtype=raw.dtype, device=raw.device)
        return likelihoods.MultivariateNormal(loc, unit, Input(variances, self._link))
