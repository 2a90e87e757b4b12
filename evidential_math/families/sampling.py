"""Draws that survive any parameter, and stay in their support once they are rounded."""

import math

import torch
from torch import Tensor

from .._devices import wide, widest
from ..kernels.evaluate import Input
from ..special.links import Positive
from ..special.scaled import Scaled
from .scalar import exp_or_limit

# torch's Poisson sampler loses its accuracy above this rate, and wraps around at 2⁶³.
_LARGEST_RATE = 2.0**40


def widened(parameter: Input) -> Positive:
    """A positive parameter in the widest dtype of its device."""
    return Input(parameter.raw.to(widest(parameter.raw.device)), parameter.link).positive()


def log_gamma_draws(concentration: Input, shape: torch.Size) -> Tensor:
    """Reparameterised draws of ln G for G ~ Gamma(α, 1), in the widest dtype.

    G itself underflows for small α, so this uses G = G′·U^(1/α) with G′ ~ Gamma(α + 1, 1) and U
    uniform (Marsaglia and Tsang 2000).
    """
    alpha = widened(concentration).value.expand(shape)
    boosted = torch.distributions.Gamma(alpha + 1, 1.0, validate_args=False).rsample()
    return boosted.log() + torch.log1p(-torch.rand_like(alpha)) / alpha


def inside(draws: Tensor, dtype: torch.dtype) -> Tensor:
    """Positive draws in ``dtype``. As in torch, one that would round to 0 or inf stays finite."""
    limits = torch.finfo(dtype)
    return draws.clamp(limits.tiny, limits.max).to(dtype)


def exponentials(logs: Tensor, dtype: torch.dtype) -> Tensor:
    """Positive draws in ``dtype`` from their logarithms, as `inside` rounds them."""
    return inside(exp_or_limit(logs), dtype)


def displaced(loc: Tensor, offset: Scaled) -> Tensor:
    """loc + offset in loc's dtype. What would overflow is the largest number, with gradient 0."""
    largest, mantissa = torch.finfo(loc.dtype).max, offset.mantissa.detach()
    if offset.exponent is not None:
        huge = mantissa.abs().log() + offset.exponent > math.log(largest) + 1
        bounded = Scaled(offset.mantissa, torch.where(huge, 0.0, offset.exponent))
        offset = Scaled(torch.where(huge, mantissa * math.inf, bounded.value))
    return (loc + offset.value).clamp(-largest, largest).to(loc.dtype)


def poisson_draws(rate: Tensor) -> Tensor:
    """Counts in the rate's dtype. One that would overflow is the largest number.

    Above 2⁴⁰ a draw at that rate is stretched to the right mean and variance. Both laws are normal
    to within a skewness of 1e-6.
    """
    exact = wide(rate).clamp(max=torch.finfo(rate.dtype).max)
    counts = torch.poisson(exact.clamp(max=_LARGEST_RATE))
    stretched = (exact + (counts - _LARGEST_RATE) * (exact / _LARGEST_RATE).sqrt()).round()
    return torch.where(exact > _LARGEST_RATE, stretched, counts).to(rate.dtype)
