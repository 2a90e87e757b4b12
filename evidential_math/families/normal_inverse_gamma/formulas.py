"""Closed forms of NIG(γ, ν, α, β): σ² ~ InvGamma(α, β) and μ ~ N(γ, σ²/ν).

r = y − γ, and ρ and τ are the digamma and trigamma remainders.
"""

from ...special.deviance import deviance
from ...special.formula import Result, formula
from ...special.gamma import (
    digamma_half_step,
    digamma_remainder,
    gamma_entropy_remainder,
    log_gamma_half_step,
    trigamma_remainder,
)
from ...special.links import Positive
from ...special.ops import LOG_2PI, Real, class_count, class_sum, constant, maximum, where
from ...special.scaled import Scaled, over, over_excess
from ..gamma import formulas as gamma_forms


@formula()
def inner_nll(gamma: Real, nu: Scaled, alpha: Scaled, beta: Scaled, y: Real) -> Result:
    """½ ln(πΩ/ν) + (α + ½) ln(1 + z) + lnΓ(α) − lnΓ(α + ½), with Ω = 2β(1 + ν), z = νr²/Ω.

    With the shrinkage s = ν/(1 + ν), πΩ/ν = 2πβ/s and z = sr²/2β. The log-gammas differ by
    h(α) + ½ ln((1 + α)/α²), where h is `log_gamma_half_step`. So the loss is

        ½[ln 2π + ln(β(1 + α)/(α²s)) + ln(1 + z)] + α ln(1 + z) + h(α).

    The second logarithm is ``log_width``, α ln(1 + z) is ``tail``, and 1/(1 + z) is ``damping``.
    """
    r = Scaled(y - gamma)
    prior_share = 1 / (1 + nu)
    shrinkage = nu * prior_share
    precision = shrinkage / beta
    z = precision * r * (0.5 * r)
    log_z, damping = z.log1p(), 1 / (1 + z)
    tail = (alpha * log_z).value

    log_width = (beta / alpha).log() + ((1 + alpha) / (alpha * shrinkage)).log()
    value = 0.5 * (LOG_2PI + log_width + log_z.value) + tail + log_gamma_half_step(alpha)
    d_y = ((alpha + 0.5) * precision * damping * r).value
    d_beta = 0.5 * damping.value - (alpha * (z * damping)).value
    d_nu = -(prior_share * Scaled(d_beta)).value
    return value, (-d_y, d_nu, tail - digamma_half_step(alpha), d_beta, d_y)


@formula()
def outer_nll(gamma: Real, nu: Scaled, alpha: Scaled, beta: Scaled, y: Real) -> Result:
    """½[αr²/β + 1/ν + ln(2πβ) − ψ(α)].

    Since ψ(α) = ln α − ρ(α)/α, ln β − ψ(α) is −ln(α/β) plus the ``gap`` ρ(α)/α.
    """
    r = Scaled(y - gamma)
    precision = alpha / beta
    d_y = (precision * r).value
    misfit, spread = (precision * r * (0.5 * r)).value, (0.5 / nu).value
    gap = over(digamma_remainder(alpha), alpha)
    value = misfit + spread + 0.5 * (LOG_2PI - precision.log() + gap)
    d_alpha = misfit - 0.5 * (1 + over(trigamma_remainder(alpha), alpha))
    return value, (-d_y, -spread, d_alpha, 0.5 - misfit, d_y)


@formula()
def inner_squared(gamma: Real, nu: Scaled, alpha: Scaled, beta: Scaled, y: Real) -> Result:
    """r²."""
    r = y - gamma
    zero = constant(0.0, r)
    return r * r, (-2 * r, zero, zero, zero, 2 * r)


@formula()
def outer_squared(gamma: Real, nu: Scaled, alpha: Positive, beta: Scaled, y: Real) -> Result:
    """r² + β/((α − 1)ν); inf for α ≤ 1."""
    r, excess = y - gamma, alpha.minus_one()
    variance = over_excess(beta / nu, excess)
    d_alpha = -variance * over_excess(alpha, excess)
    return r * r + variance, (-2 * r, -variance, d_alpha, variance, 2 * r)


@formula()
def entropy(gamma: Real, nu: Scaled, alpha: Scaled, beta: Scaled) -> Result:
    """½(1 + ln(2π/ν)) + (3/2) ln β + α + lnΓ(α) − (α + 3/2)ψ(α).

    The last three terms are g(α) − (5/2)ψ(α), where g(α) = ½ ln α + a remainder is the entropy of
    Gamma(α, 1). With ψ(α) = ln α − ρ(α)/α they come to −2 ln α + the remainder + (5/2)ρ(α)/α.
    """
    remainder = gamma_entropy_remainder(alpha) + 2.5 * over(digamma_remainder(alpha), alpha)
    value = 0.5 * (1 + LOG_2PI - (nu * alpha).log()) + 1.5 * (beta / alpha).log() + remainder
    tau = trigamma_remainder(alpha)
    d_alpha = -tau - 1.5 * (1 + over(tau, alpha))
    return value, (constant(0.0, value), constant(-0.5, value), d_alpha, constant(1.5, value))


@formula(wide=True)
def log_density(
    gamma: Real, nu: Scaled, alpha: Scaled, beta: Scaled, mean: Real, variance: Scaled
) -> Result:
    """ln N(μ; γ, σ²/ν) + ln InvGamma(σ²; α, β).

    x = β/σ² is Gamma(α, 1), so the second is the log-density of ln x, less ln σ².
    """
    r, precision = Scaled(mean - gamma), nu / variance
    d_gamma, misfit = (precision * r).value, (precision * r * (0.5 * r)).value
    value, d_alpha, d_beta = gamma_forms.log_density_of_log(alpha, beta / variance)
    value = value - variance.log() + 0.5 * (precision.log() - LOG_2PI) - misfit
    return value, (d_gamma, 0.5 - misfit, d_alpha, d_beta, -d_gamma, misfit - 1.5 - d_beta)


@formula(wide=True)
def kl(
    gamma: Real,
    nu: Scaled,
    alpha: Scaled,
    beta: Scaled,
    gamma0: Real,
    nu0: Scaled,
    alpha0: Scaled,
    beta0: Scaled,
) -> Result:
    """KL of the Gamma laws of 1/σ², plus ½[ν₀α(γ − γ₀)²/β + ν₀/ν − 1 − ln(ν₀/ν)]."""
    value, (d_alpha, d_beta, d_alpha0, d_beta0) = gamma_forms.kl.function(
        alpha, beta, alpha0, beta0
    )
    r, precision = Scaled(gamma - gamma0), nu0 * alpha / beta
    d_gamma, shift = (precision * r).value, (precision * r * (0.5 * r)).value
    excess = (nu0 - nu) / nu
    spread = deviance(Scaled(constant(1.0, shift)), nu0 / nu, excess)
    d_nu = -0.5 * excess.value
    return value + shift + 0.5 * maximum(spread, 0.0), (
        *(d_gamma, d_nu, d_alpha + shift, d_beta - shift),
        *(-d_gamma, shift - d_nu, d_alpha0, d_beta0),
    )


def posterior_location(gamma: Real, nu: Real, y: Real) -> tuple[Real, Real]:
    """γ′ = (νγ + Σy)/(ν + n), and γ′ − γ without the rounding of γ′, for n observations."""
    n = class_count(y)
    shift = class_sum(y - gamma) / (nu + n)
    # Starting from the heavier side keeps the digits of γ′ and of its derivative in ν.
    return where(nu > n, gamma + shift, (nu * gamma + class_sum(y)) / (nu + n)), shift


def posterior(gamma: Real, nu: Real, alpha: Real, beta: Real, y: Real) -> tuple[Real, ...]:
    """The conjugate update, with the n observations on the last axis.

    (γ′, ν + n, α + n/2, β + ½Σ(y − γ′)² + ½ν(γ′ − γ)²), with the location γ′.
    """
    n, (location, shift) = class_count(y), posterior_location(gamma, nu, y)
    scatter = class_sum((y - location) * (y - location))
    return location, nu + n, alpha + 0.5 * n, beta + 0.5 * (scatter + nu * shift * shift)
