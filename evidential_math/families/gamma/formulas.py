"""Closed forms of Gamma(α, rate β) over a Poisson rate θ.

ρ and τ are the digamma and trigamma remainders, and R(x) = lnΓ(x) − x ln x + x.
"""

import math

from ...special import scaled
from ...special.deviance import deviance, log_ratio
from ...special.formula import Result, formula
from ...special.gamma import (
    Step,
    digamma_remainder,
    gamma_entropy_remainder,
    gamma_entropy_slope,
    log_gamma_remainder,
    trigamma_remainder,
)
from ...special.ops import Real, class_count, class_sum, constant, is_count, maximum, where
from ...special.scaled import Scaled, over


def _count(y: Real) -> Real:
    return where(is_count(y), y, math.nan)


def _nonzero(y: Real) -> Scaled:
    """y, with 1 for 0: an argument for terms that are dropped at y = 0."""
    return Scaled(where(y == 0, 1.0, y))


def _log_factorial_remainder(y: Scaled) -> Real:
    """ln y! − y ln y + y."""
    return 0.5 * y.log() + log_gamma_remainder(y)


def log_gamma_step(x: Scaled, y: Scaled, difference: Scaled | None = None) -> Real:
    """R(y) − R(x), with an error that vanishes with y − x, which the caller may know better."""
    difference = y - x if difference is None else difference
    up = difference.mantissa > 0
    drop = Step(scaled.where(up, x, y), scaled.where(up, difference, -difference)).log_gamma()
    return where(up, -drop, drop)


def power_at_zero(x: Scaled, otherwise: Real) -> Real:
    """ln 0^(x − 1) + otherwise: a density's factor θ^(x − 1) on the boundary."""
    return where(x.value == 1, otherwise, (1 - x.value) * math.inf)


@formula()
def inner_nll(alpha: Scaled, beta: Scaled, y: Real) -> Result:
    """lnΓ(α) + ln y! − lnΓ(α + y) + α ln(1 + 1/β) + y ln(1 + β), in Loader's deviance form.

    With n = α + y and p = β/(1 + β), it is −α ln(np/α) − y ln(n(1 − p)/y) + remainders.
    """
    y = _count(y)
    count, step = _nonzero(y), Step(alpha, Scaled(y))
    failures = (alpha + Scaled(y)) / (1 + beta)
    surplus = (beta * Scaled(y) - alpha) / (1 + beta)  # np − α
    alpha_term = (alpha * log_ratio(failures * beta, alpha, surplus)).value
    count_term = _log_factorial_remainder(count) - y * log_ratio(failures, count, -surplus).value
    value = where(y == 0, 0.0, count_term + step.log_gamma()) - alpha_term
    return value, (-alpha_term - step.digamma(), surplus.value, None)


@formula()
def outer_nll(alpha: Scaled, beta: Scaled, y: Real) -> Result:
    """α/β − y(ψ(α) − ln β) + ln y!, as the Poisson loss at the mean α/β plus y·ρ(α)/α.

    Put ψ(α) = ln α − ρ(α)/α and m = α/β. What is left, m − y ln m + ln y!, is the deviance
    y ln(y/m) + m − y plus ln y! − y ln y + y, and neither has large terms that cancel.
    """
    y = _count(y)
    count, mean = _nonzero(y), alpha / beta
    poisson = deviance(count, mean, mean - count) + _log_factorial_remainder(count)
    value = where(y == 0, mean.value, poisson) + over(y * digamma_remainder(alpha), alpha)
    miss = mean.value - y
    return value, (miss - over(y * trigamma_remainder(alpha), alpha), -miss, None)


@formula()
def inner_squared(alpha: Scaled, beta: Scaled, y: Real) -> Result:
    """(y − α/β)²."""
    mean = (alpha / beta).value
    miss = mean - _count(y)
    return miss * miss, (2 * miss * mean, -2 * miss * mean, None)


@formula()
def outer_squared(alpha: Scaled, beta: Scaled, y: Real) -> Result:
    """(y − α/β)² + α/β²."""
    value, (d_alpha, d_beta, _) = inner_squared.function(alpha, beta, y)
    variance = (alpha / beta / beta).value
    return value + variance, (d_alpha + variance, d_beta - 2 * variance, None)


@formula()
def entropy(alpha: Scaled, beta: Scaled) -> Result:
    """α − ln β + lnΓ(α) + (1 − α)ψ(α).

    By Stirling's series the terms in α grow only as ½ ln α, and the rest is a remainder.
    """
    value = 0.5 * alpha.log() - beta.log() + gamma_entropy_remainder(alpha)
    return value, (gamma_entropy_slope(alpha), constant(-1.0, value))


def log_density_of_log(alpha: Scaled, x: Scaled) -> tuple[Real, Real, Real]:
    """α ln x − x − lnΓ(α), the density of ln x under Gamma(α, 1), and its slopes in ln α, ln x.

    With lnΓ(α) = (α − ½) ln α − α + a remainder, it is ½ ln α, less that remainder and the
    deviance α ln(α/x) + x − α.
    """
    difference = x - alpha
    value = 0.5 * alpha.log() - log_gamma_remainder(alpha) - deviance(alpha, x, difference)
    d_alpha = (alpha * log_ratio(x, alpha, difference)).value + digamma_remainder(alpha)
    return value, d_alpha, -difference.value


@formula(wide=True)
def log_density(alpha: Scaled, beta: Scaled, theta: Real) -> Result:
    """α ln β − lnΓ(α) + (α − 1) ln θ − βθ."""
    inside, edge = _nonzero(theta), theta == 0
    value, d_alpha, d_x = log_density_of_log(alpha, beta * inside)
    return where(edge, power_at_zero(alpha, beta.log()), value - inside.log()), (
        where(edge, -math.inf, d_alpha),
        where(edge, alpha.value, d_x),
        where(edge, -beta.value, over(d_x - 1, inside)),
    )


@formula(wide=True)
def kl(alpha: Scaled, beta: Scaled, alpha0: Scaled, beta0: Scaled) -> Result:
    """(α − α₀)ψ(α) − lnΓ(α) + lnΓ(α₀) + α₀ ln(β/β₀) + α(β₀ − β)/β.

    Put lnΓ(x) = x ln x − x + R(x), ψ(α) = ln α − ρ(α)/α and m = αβ₀/β. The large terms gather in
    the deviance α₀ ln(α₀/m) + m − α₀, which leaves R(α₀) − R(α) + (α₀ − α)ρ(α)/α.
    """
    matched = alpha * (beta0 / beta)  # the shape with this mean at the rate β₀
    difference, gap = matched - alpha0, (alpha0 - alpha) / alpha
    rho = digamma_remainder(alpha)
    value = deviance(alpha0, matched, difference) + log_gamma_step(alpha, alpha0) + gap.value * rho
    d_alpha0 = (alpha0 / alpha).value * rho - digamma_remainder(alpha0)
    # The maximum removes only rounding error: the exact value is never negative.
    return maximum(value, 0.0), (
        difference.value - gap.value * trigamma_remainder(alpha),
        -difference.value,
        d_alpha0 - (alpha0 * log_ratio(matched, alpha0, difference)).value,
        difference.value,
    )


def posterior(alpha: Real, beta: Real, counts: Real) -> tuple[Real, Real]:
    """(α + Σy, β + n), with the n observations on the last axis."""
    return alpha + class_sum(counts), beta + class_count(counts)
