"""The maximum-likelihood NIG for samples of (μ, σ²)."""

from torch import Tensor

from ..fitting import require_spread
from ..gamma import fitting as gamma_fitting


def maximum_likelihood(mean: Tensor, variance: Tensor) -> tuple[Tensor, ...]:
    """(γ, ν, α, β): weighted least squares for μ, and the Gamma fit of 1/σ²."""
    require_spread("the samples of the mean", mean, (mean != mean[0]).any(0))
    precision = 1 / variance
    alpha, beta = gamma_fitting.maximum_likelihood(
        precision, "the samples of the variance", variance
    )
    # Measured from the heaviest sample, whose weight would magnify the rounding of γ.
    origin = mean.gather(0, precision.argmax(0, keepdim=True))[0]
    shift = (precision / precision.sum(0) * (mean - origin)).sum(0)
    nu = 1 / (precision * (mean - origin - shift).square()).mean(0)
    return origin + shift, nu, alpha, beta
