"""The maximum-likelihood NIW for samples of (μ, Σ), which run along axis 0."""

import torch
from torch import Tensor

from ..._devices import wide
from ...kernels.evaluate import Input
from ...special.deviance import deviance
from ...special.gamma import digamma_remainder, trigamma_remainder
from ...special.scaled import Scaled, over
from ..fitting import require_spread
from .factors import Factor
from .formulas import shapes


def maximum_likelihood(mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor, Tensor, Factor]:
    """m, κ, α = (v − D + 1)/2 and the factor of Ψ, in the widest dtype.

    m is the least-squares fit under the weights Σ⁻¹, and Ψ is v times the harmonic mean of Σ.
    """
    require_spread("the samples of the mean", mean, (mean != mean[0]).any(0).any(-1))
    factors, mean, size = Factor.of_matrix(covariance), wide(mean), mean.shape[-1]
    precision = torch.cholesky_inverse(factors.tril())
    harmonic = Factor.of_matrix(torch.cholesky_inverse(Factor.of_matrix(precision.mean(0)).tril()))

    one, loc = Scaled(mean.new_ones(())), mean[0]
    for _ in range(2):  # the second pass removes what the first lost to the heaviest sample
        pull = (precision @ (mean - loc).unsqueeze(-1)).mean(0)
        loc = loc + (harmonic.full() @ pull).squeeze(-1)
    kappa = size / factors.distance(mean - loc, one).mean(0)

    # ln|mean Σ⁻¹| − mean ln|Σ⁻¹| is about D(D + 1)/(2v), and is summed from positive terms.
    pivots, pivot = (Scaled(x.diagonal.raw.square()) for x in (factors, harmonic))
    stretch = deviance(one, pivot / pivots, (pivot - pivots) / pivots).sum(-1)
    gap = (stretch + factors.shear(harmonic, one)).mean(0)
    varies = (covariance != covariance[0]).any(0).flatten(-2).any(-1)
    require_spread("the samples of the covariance", covariance, varies & (gap > 0))

    alpha = _shape(gap.unsqueeze(-1), pivot).squeeze(-1)
    df = (2 * alpha + (size - 1)).unsqueeze(-1)
    diagonal = Input(harmonic.diagonal.raw * df.sqrt(), "identity")
    return loc, kappa, alpha, Factor(harmonic.unit, diagonal, harmonic.full() * df.unsqueeze(-1))


def _shape(gap: Tensor, like: Scaled) -> Tensor:
    """The α with Σ(ln(v/2) − ψ(αⱼ)) = gap, by Newton's method on the logarithms of both."""
    size = like.mantissa.shape[-1]
    alpha = size * (size + 1) / (4 * gap)  # the solution for large α
    for _ in range(8):
        shape, share, c = shapes(Scaled(alpha), like)
        terms = over(c, shape).log1p() + over(digamma_remainder(shape), shape)
        slopes = share * (over(c, shape + Scaled(c)) + over(trigamma_remainder(shape), shape))
        value, slope = terms.sum(-1, keepdim=True), slopes.sum(-1, keepdim=True)
        alpha = alpha * (value / gap) ** (value / slope)
    return alpha
