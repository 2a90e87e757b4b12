"""Maximum-likelihood fits to samples of θ, which run along axis 0.

The likelihood equations depend on ln(mean) − mean(ln), which is about 1/(2α) and so is lost to
rounding if it is computed that way. It is summed here from deviances, and the equations are solved
in r(x) = ln x − ψ(x), in float64. ρ and τ are the digamma and trigamma remainders.
"""

from typing import Any

import torch
from torch import Tensor

from .. import _checks
from ..special.deviance import deviance
from ..special.gamma import digamma_remainder, trigamma_remainder
from ..special.scaled import Scaled, sum_of_others
from .closed_form import as_parameters

_EULER = 0.5772156649015329


def as_samples(samples: Any, event: str = "") -> Tensor:
    """At least two samples. ``event`` names the length of θ's axis, if it has one."""
    (x,) = as_parameters(samples)
    fits = x.dim() >= 1 + bool(event) and len(x) >= 2
    if not fits or (event.isdigit() and x.shape[-1] != int(event)):
        shape = ", ".join(filter(None, ["n", "...", event]))
        raise ValueError(f"samples must have shape [{shape}] with n ≥ 2, got {list(x.shape)}")
    return x


def require_spread(name: str, x: Tensor, varies: Tensor) -> None:
    """Equal samples have no fit: their likelihood grows without bound with the evidence."""
    _checks.require(name, x[0], varies, "different along axis 0, not all equal")


def _log_mean_gap(x: Tensor, mean: Tensor, deviations: Tensor) -> Tensor:
    """ln(mean of x) − mean of ln x, given x less its rounded mean."""
    one, relative = Scaled(torch.ones_like(mean)), deviations / mean
    # x and its mean stay apart, since their ratio may underflow.
    tiny = x / mean < 1e-100
    near = deviance(one, Scaled(torch.where(tiny, 1.0, x / mean)), Scaled(relative))
    gaps = torch.where(tiny, mean.log() - x.log() - 1, near)
    return gaps.mean(0) - 0.5 * relative.mean(0).square()  # the last term undoes that rounding


def gamma(x: Tensor, name: str, shown: Tensor) -> tuple[Tensor, Tensor]:
    """The α with r(α) = ln(mean) − mean(ln), and β = α/mean. An error shows ``shown``."""
    mean = (x / len(x)).sum(0)
    gap = _log_mean_gap(x, mean, x - mean)
    require_spread(name, shown, (x != x[0]).any(0) & (gap > 0))
    alpha = 0.7 / gap  # within a factor of 1.5, since α·r(α) = ρ(α) lies between ½ and 1
    for _ in range(5):  # Newton's method for ln r as a function of ln α, which is nearly linear
        rho, tau = digamma_remainder(Scaled(alpha)), trigamma_remainder(Scaled(alpha))
        alpha = alpha * (rho / (alpha * gap)) ** (rho / tau)
    return alpha, alpha / mean


def normal_inverse_gamma(mean: Tensor, variance: Tensor) -> tuple[Tensor, ...]:
    """(γ, ν, α, β): weighted least squares for μ, and the Gamma fit of 1/σ²."""
    require_spread("the samples of the mean", mean, (mean != mean[0]).any(0))
    precision = 1 / variance
    alpha, beta = gamma(precision, "the samples of the variance", variance)
    # Measured from the heaviest sample, whose weight would magnify the rounding of γ.
    origin = mean.gather(0, precision.argmax(0, keepdim=True))[0]
    shift = (precision / precision.sum(0) * (mean - origin)).sum(0)
    nu = 1 / (precision * (mean - origin - shift).square()).mean(0)
    return origin + shift, nu, alpha, beta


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


def dirichlet(theta: Tensor, shown: Tensor) -> Tensor:
    """The a with ψ(aₖ) − ψ(S) = ln gₖ, where g is the geometric mean of the samples.

    Given S, each aₖ follows by itself. That they add up to S then reads Σ(aₖ/S − gₖ) = 1 − Σgₖ.
    Both sides are about (K − 1)/2S and are sums of positive terms, and Newton's method solves for
    ln S on their logarithms.
    """
    # A sum that is off by one rounding would pass for spread at high concentration.
    theta = theta / theta.sum(-1, keepdim=True)
    mean, others = theta.mean(0), sum_of_others(Scaled(theta)).value
    deviations = torch.where(mean > 0.5, others.mean(0) - others, theta - mean)
    gap = _log_mean_gap(theta, mean, deviations)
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
