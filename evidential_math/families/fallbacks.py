"""Expectations over a family's predictive, for the measures that it has no closed form of."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor
from torch.distributions import Distribution

from .._checks import readable
from .._devices import seeded, widest

DRAWS = 4096
_MOST_IN_A_DRAW = 0.1
_HEAVY_TAIL = (
    "a generic measure is NaN where it depends on the far tail of the predictive, and may be "
    "infinite: give the family a method with its closed form"
)
_TAIL = 1e-8  # a cdf that is nearer to 0 or 1 may have lost half of its digits


def normal_scores(device: torch.device) -> tuple[Tensor, Tensor]:
    """Levels u in (0, 1) and weights, for ∫f(u) du as the trapezoidal rule in z, where u = Φ(z).

    The levels crowd towards 0 and 1, where a quantile function diverges, and come as close to them
    as the dtype allows.
    """
    dtype = widest(device)
    z = torch.linspace(-1, 1, 57, dtype=dtype, device=device) * (7 if dtype == torch.float64 else 5)
    return 0.5 * torch.erfc(-z / math.sqrt(2)), (-0.5 * z * z).softmax(0)


def expectation(law: Distribution, f: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """E f(y), where f takes values of y along a new axis 0. The result has the dtype of ``like``.

    It is a sum if y has finitely many values, a quadrature if y is a real number with quantiles,
    and otherwise the mean of `DRAWS` draws, which are the same at every call. The last two are
    finite whatever the truth is, so they give NaN where their extreme terms carry too much.
    """
    if law.has_enumerate_support:
        y = law.enumerate_support()
        return (law.log_prob(y).exp() * f(y)).sum(0).to(like.dtype)
    y, weights, most = _weighted_values(law, like.device)
    terms = weights * f(y)
    sizes = terms.detach().abs()
    unsure = (sizes > most * sizes.sum(0)).any(0)
    if readable(unsure) and unsure.any():
        warnings.warn(_HEAVY_TAIL, RuntimeWarning, stacklevel=2)
    return terms.sum(0).masked_fill(unsure, math.nan).to(like.dtype)


def _weighted_values(
    law: Distribution, device: torch.device
) -> tuple[Tensor, Tensor | float, Tensor | float]:
    """Values of y, their weights, and the largest share of the sum that each may carry."""
    if not law.event_shape and not getattr(law.support, "is_discrete", False):
        levels, weights = (x.view(-1, *[1] * len(law.batch_shape)) for x in normal_scores(device))
        most = torch.full_like(weights, math.inf)
        most[0] = most[-1] = 1e-4  # about as much lies beyond an end as on it
        with suppress(NotImplementedError):
            return law.icdf(levels), weights, most
    with seeded(0, device):
        y = law.rsample((DRAWS,)) if law.has_rsample else law.sample((DRAWS,))
    if law.has_rsample:
        return y, 1 / DRAWS, _MOST_IN_A_DRAW
    log_mass = law.log_prob(y)  # these weights are equal, but carry the gradient of the law
    return y, (log_mass - log_mass.detach()).softmax(0), _MOST_IN_A_DRAW


def log_interval_probability(law: Distribution, lower: Tensor, upper: Tensor) -> Tensor:
    """ln(F(upper) − F(lower)), or ln p(y) where the bounds are equal."""
    observed, inside = lower == upper, law.mean.detach()
    discrete = getattr(law.support, "is_discrete", False)
    inside = inside.round() if discrete else inside

    def cdf(x: Tensor, limit: float) -> Tensor:
        unused = observed | x.isinf()  # a harmless argument there, or the gradient would be NaN
        return torch.where(unused, limit, law.cdf(torch.where(unused, inside, x)))

    below, up_to = cdf(lower, 0.0), cdf(upper, 1.0)  # first, so that a missing cdf is the error
    right = (below > 1 - _TAIL) & (not discrete and not hasattr(law.support, "upper_bound"))
    left = (up_to < _TAIL) & (not discrete and not hasattr(law.support, "lower_bound"))
    between = torch.where(tail := right | left, 1.0, up_to - below).log()
    if not readable(tail) or tail.any():
        start = torch.where(right, lower, torch.where(left, upper, inside))
        end = torch.where(right, upper, torch.where(left, lower, inside))
        between = torch.where(tail, _log_tail(law, start, end, inside), between)
    return torch.where(observed, law.log_prob(torch.where(observed, lower, inside)), between)


def _log_tail(law: Distribution, start: Tensor, end: Tensor, mean: Tensor) -> Tensor:
    """ln ∫p(y) dy from start to an end further from the mean, which may be infinite.

    With |y − start| = t/(1 + t/width), it is the trapezoidal rule in ln t. An empty interval gives
    a finite number of no meaning.
    """
    width = (end - start).abs().masked_fill(empty := end == start, 1)
    unit = width.minimum((start - mean).abs()).detach().masked_fill(empty, 1)
    steps = torch.arange(-40, 30, 0.25, dtype=start.dtype, device=start.device)
    t = unit * steps.exp().view(-1, *[1] * start.dim())
    shrink = 1 / (1 + t / width)
    y = start + (end - start).sign() * t * shrink
    with torch.no_grad():
        vanished = ~law.log_prob(y).isfinite()  # there the gradient would be NaN
    terms = law.log_prob(torch.where(vanished, mean, y)) + (0.25 * t * shrink**2).log()
    return terms.masked_fill(vanished, -math.inf).logsumexp(0)
