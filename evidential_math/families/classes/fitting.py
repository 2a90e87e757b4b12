"""The maximum-likelihood Dirichlet, with r(x) = ln x − ψ(x)."""

import torch
from torch import Tensor

from ... import _checks
from ...special.gamma import digamma_remainder, trigamma_remainder
from ...special.scaled import Scaled, sum_of_others
from ..fitting import log_mean_gap, require_spread

_EULER = 0.5772156649015329


def _concentrations(log_total: Tensor, log_geometric: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For a given S: the a with ψ(a) = ψ(S) + ln g, e = ln(a/(Sg)) = r(a) − r(S), and de/d ln S."""
    total, start = Scaled(log_total.exp()), log_total + log_geometric
    r, r_slope = (f(total) / total.value for f in (digamma_remainder, trigamma_remainder))
    # ψ(a) is about ln(a − ½) for large a, and −1/a less Euler's constant for small a.
    digamma = start - r
    guess = torch.where(digamma > -2, digamma.exp() + 0.5, -1 / (digamma.clamp(max=-2) + _EULER))
    excess = guess.log() - start
    for _ in range(5):
        a = (start + excess).exp()
        slope = trigamma_remainder(Scaled(a)) / a
        excess = excess - (excess + r - digamma_remainder(Scaled(a)) / a) / (1 + slope)
    return (start + excess).exp(), excess, (r_slope - slope) / (1 + slope)


def maximum_likelihood(theta: Tensor, shown: Tensor) -> Tensor:
    """The a with ψ(aₖ) − ψ(S) = ln gₖ, where g is the geometric mean of the samples.

    Given S, each aₖ follows by itself. That they add up to S then reads Σ(aₖ/S − gₖ) = 1 − Σgₖ.
    Both sides are about (K − 1)/2S and are sums of positive terms, and Newton's method solves for
    ln S on their logarithms.
    """
    # A sum that is off by one rounding would pass for spread at high concentration.
    theta = theta / theta.sum(-1, keepdim=True)
    mean, others = theta.mean(0), sum_of_others(Scaled(theta)).value
    deviations = torch.where(mean > 0.5, others.mean(0) - others, theta - mean)
    gap = log_mean_gap(theta, mean, deviations)
    shortfall = -(mean * (-gap).expm1()).sum(-1, keepdim=True)  # 1 − Σg
    require_spread("samples", shown, (theta != theta[0]).any(0).any(-1) & (shortfall[..., 0] > 0))

    log_geometric, log_total = mean.log() - gap, (0.5 * (theta.shape[-1] - 1) / shortfall).log()
    for _ in range(30):  # about 10 at worst
        a, excess, slope = _concentrations(log_total, log_geometric)
        surplus = -(a * (-excess).expm1()).sum(-1, keepdim=True)  # Σ(aₖ − Sgₖ)
        miss = (surplus / shortfall).log() - log_total
        step = -miss * surplus / (a * slope).sum(-1, keepdim=True)
        log_total = log_total + step
        if _checks.readable(step) and not (step.abs() > 1e-10).any():
            break
    return _concentrations(log_total, log_geometric)[0]
