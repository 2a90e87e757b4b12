"""Closed forms of NIW(m, κ, v, Ψ) in D dimensions, once the linear algebra is done.

Ψ = U·diag(d²)·Uᵀ with U unit lower triangular, and w = U⁻¹(y − m). The coordinates j = 0, ...,
D − 1 lie on the class axis, and each contributes nearly what an NIG with the shape αⱼ = α + j/2
and the scale βⱼ = dⱼ²/2 would, where α = (v − D + 1)/2. What is left over is a multiple of
cⱼ = v/2 − αⱼ. ρ and τ are the digamma and trigamma remainders.
"""

import math

from ...special import ops, scaled
from ...special.deviance import deviance
from ...special.formula import Result, formula
from ...special.gamma import (
    digamma_half_step,
    digamma_remainder,
    gamma_entropy_remainder,
    gamma_entropy_slope,
    log_gamma_half_step,
    trigamma_remainder,
)
from ...special.ops import LOG_2PI, Real, class_count, class_index, class_sum, constant, maximum
from ...special.scaled import Scaled, over
from ..gamma import formulas as gamma_forms


def shapes(alpha: Scaled, d: Scaled) -> tuple[Scaled, Real, Real]:
    """αⱼ, its slope ∂ ln αⱼ/∂ ln α, and cⱼ."""
    j = class_index(d.mantissa)
    shape = alpha + Scaled(0.5 * j)
    return shape, (alpha / shape).value, 0.5 * (class_count(d.mantissa) - 1 - j)


@formula(per_class=(2, 3))
def inner_nll(kappa: Scaled, alpha: Scaled, d: Scaled, w: Real) -> Result:
    """lnΓ(α) − lnΓ(α + D/2) + (D/2) ln(π(1 + κ)/κ) + ½ ln|Ψ| + (α + D/2) ln(1 + z).

    Here z = Σzⱼ, with zⱼ = κwⱼ²/((1 + κ)dⱼ²). The log-gammas telescope into the D half steps
    lnΓ(αⱼ) − lnΓ(αⱼ + ½). Each of them and its share of the next two terms is the ``peak`` of the
    NIG's inner loss, which is derived there.
    """
    (shape, share, _), half = shapes(alpha, d), 0.5 * class_count(w)
    prior_share = 1 / (1 + kappa)
    precision = kappa * prior_share / (d * d)
    parts = precision * Scaled(w) * Scaled(w)
    z = scaled.class_sum(parts)
    log_z, damping = z.log1p(), 1 / (1 + z)
    tail = (alpha * log_z).value

    log_width = ((1 + shape) / (2 * precision * shape) / shape).log()
    peak = class_sum(0.5 * (LOG_2PI + log_width) + log_gamma_half_step(shape))
    d_kappa = (prior_share * (alpha * z - Scaled(half)) * damping).value
    d_alpha = tail - class_sum(share * digamma_half_step(shape))
    # 1 − (v + 1)zⱼ/(1 + z), in which the ones would cancel where zⱼ is large.
    df = 2 * alpha + Scaled(2 * half - 1)
    d_d = ((1 + scaled.sum_of_others(parts) - df * parts) * damping).value
    d_w = ((df + 1) * precision * damping * Scaled(w)).value
    return peak + tail + half * log_z.value, (d_kappa, d_alpha, d_d, d_w)


@formula(per_class=(2, 3))
def outer_nll(kappa: Scaled, alpha: Scaled, d: Scaled, w: Real) -> Result:
    """½[vΣwⱼ²/dⱼ² + D/κ + ln|Ψ| + D ln π − Σψ(αⱼ)].

    ln|Ψ| = Σ ln dⱼ² and ψ(x) = ln x − ρ(x)/x, so coordinate j adds ln 2π + ln(dⱼ²/2αⱼ) + ρ(αⱼ)/αⱼ.
    """
    (shape, share, _), size = shapes(alpha, d), class_count(w)
    df, pull = 2 * alpha + Scaled(size - 1), Scaled(w) / (d * d)
    square = pull * Scaled(w)
    misfit, spread = (df * square).value, size * (1 / kappa).value
    log_variance = (d * d / (2 * shape)).log() + over(digamma_remainder(shape), shape)
    value = 0.5 * (class_sum(misfit + LOG_2PI + log_variance) + spread)
    slope = share * (1 + over(trigamma_remainder(shape), shape))
    d_alpha = class_sum((alpha * square).value - 0.5 * slope)
    return value, (-0.5 * spread, d_alpha, 1 - misfit, (df * pull).value)


@formula(per_class=(2,))
def entropy(kappa: Scaled, alpha: Scaled, d: Scaled) -> Result:
    """(D/2)(1 + ln(2π/κ) + v) + lnΓ_D(v/2) − (v/2)Σψ(αⱼ) + (D/2 + 1)Σ(ln βⱼ − ψ(αⱼ)).

    v/2 = αⱼ + cⱼ, and lnΓ_D(v/2) = Σ(lnΓ(αⱼ) + cⱼ ln π). Coordinate j then has the entropy of
    Gamma(αⱼ, 1) and −(D/2 + 2 + cⱼ)ψ(αⱼ), whose logarithms are taken out as for the NIG.
    """
    (shape, share, c), size = shapes(alpha, d), class_count(d.mantissa)
    power = 0.5 * size + 1
    values = (
        0.5 * (1 + LOG_2PI - (kappa * shape).log())
        + power * (d * d / (2 * shape)).log()
        + c * (1 + (math.pi / shape).log())
        + gamma_entropy_remainder(shape)
        + (power + 1 + c) * over(digamma_remainder(shape), shape)
    )
    trigamma = 1 + over(trigamma_remainder(shape), shape)
    d_alpha = class_sum(share * (gamma_entropy_slope(shape) - (power + 1 + c) * trigamma))
    return class_sum(values), (-0.5 * size, d_alpha, constant(2.0, values) * power)


@formula(per_class=(2, 3))
def log_density(kappa: Scaled, alpha: Scaled, d: Scaled, s: Scaled) -> Result:
    """ln q(μ, Σ) at μ = m and Σ = U·diag(s²)·Uᵀ. Elsewhere it is less by two sums of squares."""
    (shape, share, c), size = shapes(alpha, d), class_count(d.mantissa)
    x = 0.5 * (d / s) * (d / s)
    values, d_shape, d_x = gamma_forms.log_density_of_log(shape, x)
    values = values + c * (x / math.pi).log() + 0.5 * (kappa.log() - LOG_2PI) - (size + 2) * s.log()
    d_d = 2 * (d_x + c)
    return class_sum(values), (0.5 * size, class_sum(share * d_shape), d_d, -d_d - (size + 2))


@formula(per_class=(2, 5))
def kl(
    kappa: Scaled, alpha: Scaled, d: Scaled, kappa0: Scaled, alpha0: Scaled, d0: Scaled
) -> Result:
    """The KL divergence if m = m₀ and U = U₀. Otherwise it is more by two sums of squares.

    With g(t) = t − 1 − ln t, it is Σ[KL(Gamma(αⱼ, βⱼ) ‖ Gamma(α₀ⱼ, β₀ⱼ)) + cⱼg(β₀ⱼ/βⱼ) + ½g(κ₀/κ)].
    """
    (shape, share, c), (shape0, share0, _) = shapes(alpha, d), shapes(alpha0, d0)
    values, (d_shape, d_beta, d_shape0, _) = gamma_forms.kl.function(shape, d * d, shape0, d0 * d0)

    def gap(x: Scaled, x0: Scaled) -> tuple[Real, Real]:
        """g(x₀/x) and its slope in ln x₀. The maximum removes only rounding error."""
        excess = (x0 - x) / x
        one = Scaled(constant(1.0, excess.mantissa))
        return maximum(deviance(one, x0 / x, excess), 0.0), excess.value

    (stretch, d_stretch), (spread, d_spread) = gap(d * d, d0 * d0), gap(kappa, kappa0)
    half = 0.5 * class_count(d.mantissa)
    # The last coordinate has c = 0, and adds nothing even if its ratio overflows.
    stretch, d_stretch = (ops.where(c == 0, 0.0, c * x) for x in (stretch, d_stretch))
    d_d = 2 * (d_beta - d_stretch)
    return class_sum(values + stretch) + half * spread, (
        *(-half * d_spread, class_sum(share * d_shape), d_d),
        *(half * d_spread, class_sum(share0 * d_shape0), -d_d),
    )
