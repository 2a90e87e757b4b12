"""The measures of uncertainty of NIG(γ, ν, α, β), as functions of (ν, α, β).

The mutual information vanishes as evidence grows, so it is a sum of positive terms, and not the
difference of two entropies. ρ and τ are the digamma and trigamma remainders.
"""

from ...special.formula import Formula, Result, added, formula
from ...special.gamma import Step, digamma_remainder, trigamma_remainder
from ...special.links import Positive
from ...special.ops import LOG_2PI, Real, constant, where
from ...special.scaled import Scaled, over, over_excess


@formula()
def aleatoric_entropy(nu: Scaled, alpha: Scaled, beta: Scaled) -> Result:
    """½(1 + ln(2πβ) − ψ(α))."""
    value = 0.5 * (1 + LOG_2PI + (beta / alpha).log() + over(digamma_remainder(alpha), alpha))
    d_alpha = -0.5 * (1 + over(trigamma_remainder(alpha), alpha))
    return value, (constant(0.0, value), d_alpha, constant(0.5, value))


@formula()
def information(nu: Scaled, alpha: Scaled, beta: Scaled) -> Result:
    """½ ln(1 + 1/ν) + G(α + ½) − G(α), where G(x) = xψ(x) − lnΓ(x) − x has the slope τ(x)/x.

    G(x) = −ρ(x) − R(x), with R(x) = lnΓ(x) − x ln x + x. `Step` gives the drops of R and of ρ(x)/x
    from α to α + ½ without subtracting.
    """
    step, end = Step(alpha, Scaled(0.5)), alpha + 0.5
    rise = step.log_gamma() + step.digamma() - over(0.5 * digamma_remainder(end), end)
    d_alpha = over(0.5 * (alpha / end).value * trigamma_remainder(end), end) - step.trigamma()
    value = 0.5 * (1 / nu).log1p().value + rise
    return value, (-0.5 * (1 / (1 + nu)).value, d_alpha, constant(0.0, value))


total_entropy = Formula(added(aleatoric_entropy, information))


def _moment(numerator: Scaled, alpha: Positive) -> tuple[Real, Real, Real]:
    """numerator/(α − 1), and its slopes in the numerator and in α; inf, 0 and 0 for α ≤ 1."""
    excess = alpha.minus_one()
    value, diverges = over_excess(numerator, excess), excess.mantissa <= 0
    slope = where(diverges, 0.0, value)
    return value, slope, -slope * where(diverges, 0.0, over_excess(alpha, excess))


@formula()
def aleatoric_variance(alpha: Positive, beta: Scaled) -> Result:
    """β/(α − 1)."""
    value, d_beta, d_alpha = _moment(beta, alpha)
    return value, (d_alpha, d_beta)


@formula()
def epistemic_variance(alpha: Positive, beta: Scaled, nu: Scaled) -> Result:
    """β/((α − 1)ν)."""
    value, d_beta, d_alpha = _moment(beta / nu, alpha)
    return value, (d_alpha, d_beta, -d_beta)


@formula()
def pairwise_kl(kappa: Scaled, alpha: Positive, size: Real) -> Result:
    """D/κ + D(D + 1)(1 + 1/κ)/(4(α − 1))."""
    of_mean = over(size, kappa)
    of_variance, slope, d_alpha = _moment(Scaled(0.25 * size * (size + 1)) * (1 + 1 / kappa), alpha)
    return of_mean + of_variance, (-of_mean - over(slope, 1 + kappa), d_alpha, None)
