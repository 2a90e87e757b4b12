"""What the maximum-likelihood fits share. Their samples of θ run along axis 0.

The likelihood equations depend on ln(mean) − mean(ln), which is about 1/(2α) and so is lost to
rounding if it is computed that way. It is summed here from deviances, and the equations are solved
in r(x) = ln x − ψ(x), in float64. ρ and τ are the digamma and trigamma remainders.
"""

from typing import Any

import torch
from torch import Tensor

from .. import _checks
from ..special.deviance import deviance
from ..special.scaled import Scaled
from .closed_form import as_parameters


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


def log_mean_gap(x: Tensor, mean: Tensor, deviations: Tensor) -> Tensor:
    """ln(mean of x) − mean of ln x, given x less its rounded mean."""
    one, relative = Scaled(torch.ones_like(mean)), deviations / mean
    # x and its mean stay apart, since their ratio may underflow.
    tiny = x / mean < 1e-100
    near = deviance(one, Scaled(torch.where(tiny, 1.0, x / mean)), Scaled(relative))
    gaps = torch.where(tiny, mean.log() - x.log() - 1, near)
    return gaps.mean(0) - 0.5 * relative.mean(0).square()  # the last term undoes that rounding


def centred(y: Tensor) -> Tensor:
    """y − ȳ, by way of the first observation, so that equal ones give exactly 0."""
    return y - y[0] - (y - y[0]).mean(0)
