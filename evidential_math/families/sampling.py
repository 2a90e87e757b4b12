"""Gamma draws that survive any shape parameter."""

import torch
from torch import Tensor

from .._devices import widest
from ..kernels.evaluate import Input
from ..special.links import Positive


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
