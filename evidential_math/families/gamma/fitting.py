"""The maximum-likelihood Gamma, with r(x) = ln x − ψ(x) = ρ(x)/x."""

from torch import Tensor

from ...special.gamma import digamma_remainder, trigamma_remainder
from ...special.scaled import Scaled
from ..fitting import log_mean_gap, require_spread


def maximum_likelihood(x: Tensor, name: str, shown: Tensor) -> tuple[Tensor, Tensor]:
    """The α with r(α) = ln(mean) − mean(ln), and β = α/mean. An error shows ``shown``."""
    mean = (x / len(x)).sum(0)
    gap = log_mean_gap(x, mean, x - mean)
    require_spread(name, shown, (x != x[0]).any(0) & (gap > 0))
    alpha = 0.7 / gap  # within a factor of 1.5, since α·r(α) = ρ(α) lies between ½ and 1
    for _ in range(5):  # Newton's method for ln r as a function of ln α, which is nearly linear
        rho, tau = digamma_remainder(Scaled(alpha)), trigamma_remainder(Scaled(alpha))
        alpha = alpha * (rho / (alpha * gap)) ** (rho / tau)
    return alpha, alpha / mean
