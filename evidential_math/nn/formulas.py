"""Negative log-likelihoods of the first-order models, exact for a saturated head."""

from ..families.gamma.formulas import _count, _log_factorial_remainder, _nonzero
from ..special.deviance import deviance
from ..special.formula import Result, formula
from ..special.ops import LOG_2PI, Real, class_sum, constant, where
from ..special.scaled import Scaled


@formula()
def normal_nll(mean: Real, variance: Scaled, y: Real) -> Result:
    """½[ln 2πσ² + (y − μ)²/σ²]."""
    r = Scaled(y - mean)
    d_y, misfit = (r / variance).value, (r / variance * r).value
    return 0.5 * (LOG_2PI + variance.log() + misfit), (-d_y, 0.5 * (1 - misfit), d_y)


@formula()
def normal_scale_nll(mean: Real, scale: Scaled, y: Real) -> Result:
    """The same, in σ."""
    value, (d_mean, d_variance, d_y) = normal_nll.function(mean, scale * scale, y)
    return value, (d_mean, d_variance + d_variance, d_y)


@formula()
def poisson_nll(rate: Scaled, y: Real) -> Result:
    """θ − y ln θ + ln y!, in Loader's deviance form."""
    y = _count(y)
    count = _nonzero(y)
    value = deviance(count, rate, rate - count) + _log_factorial_remainder(count)
    return where(y == 0, rate.value, value), (rate.value - y, None)


@formula(per_class=(0, 1))
def independent_nll(variance: Scaled, w: Real) -> Result:
    """The sum of `normal_nll` over the last axis, about the mean 0."""
    value, (_, d_variance, d_w) = normal_nll.function(constant(0.0, w), variance, w)
    return class_sum(value), (d_variance, d_w)
