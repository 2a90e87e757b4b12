"""The terms of I-EDL (Deng et al. 2023), which use the Fisher information I of Dirichlet(a).

I = diag ψ′(a) − ψ′(S)·11ᵀ. With the trigamma remainder τ, ψ′(x) = (x + τ)/x².
"""

from ...special import ops, scaled
from ...special.formula import Result, formula
from ...special.gamma import trigamma_remainder, trigamma_remainder_slope
from ...special.ops import Real, fitted, fitted_derivative_slope, fitted_slope
from ...special.scaled import Scaled, class_sum, sum_of_others
from .formulas import _label


def _trigamma(x: Scaled) -> tuple[Scaled, Real]:
    """ψ′(x), and −xψ″(x)/ψ′(x), which falls from 2 to 1."""
    tau = trigamma_remainder(x)
    fall = 1 + (Scaled(tau - trigamma_remainder_slope(x)) / (x + Scaled(tau))).value
    return (1 + Scaled(tau) / x) / x, fall


@formula(per_class=(0,), wide=True)
def weighted_brier(a: Scaled, y: Real) -> Result:
    """Σwₖψ′(aₖ), with wₖ = (eₖ − pₖ)² + pₖ(1 − pₖ)/(S + 1).

    aⱼ∂pₖ/∂aⱼ is pⱼ(1 − pⱼ) for k = j, and −pⱼpₖ otherwise. ``pull`` is ψ′(aₖ)·∂wₖ/∂pₖ.
    """
    chosen, valid = _label(a, y)
    total, (trigamma, fall) = class_sum(a), _trigamma(a)
    p, miss = a / total, sum_of_others(a) / total
    error = scaled.where(chosen, -miss, p)
    variances = p * miss / (1 + total) * trigamma
    terms = error * error * trigamma + variances
    pull = (2 * error + (miss - p) / (1 + total)) * trigamma
    dominates = p.value > 0.6
    own = pull * p  # for a class that dominates, the others are summed and not found by subtracting
    others = scaled.where(
        dominates, class_sum(scaled.where(dominates, 0.0, own)), class_sum(own) - own
    )
    d_a = p * (miss * pull - others) - terms * Scaled(fall) - a / (1 + total) * class_sum(variances)
    return class_sum(terms).value * valid, (d_a * Scaled(valid), None)


@formula(per_class=(0,), wide=True)
def negative_log_determinant(a: Scaled) -> Result:
    """−ln det I = −Σ ln ψ′(aₖ) − ln(1 − Σψ′(S)/ψ′(aₖ)).

    1/ψ′(x) = x − u(x), with u = xτ/(x + τ). The x cancel, so the last logarithm is of Dψ′(S), where
    D = Σu(aₖ) − u(S) = Σaₖ(v(aₖ) − v(S)) with the falling v = u/x: no term is negative. And
    ∂D/∂aₖ = u′(aₖ) − u′(S). Both differences are divided differences in t = 1/(1 + x), in which
    v = τA and u′ = A²N, with A = t/(1 − t + tτ) and N = τ² − (1 − t)²·dτ/dt.
    """
    total = class_sum(a)
    s, t = 1 / (1 + a.value), 1 / (1 + total.value)
    tau_s, tau_t = fitted("trigamma", s), fitted("trigamma", t)
    m_s, m_t = 1 - s + s * tau_s, 1 - t + t * tau_t
    step_tau, tangent = fitted_slope("trigamma", s, t), fitted_slope("trigamma", s, s)
    step_a = (m_t - t * (tau_s - 1 + t * step_tau)) / (m_s * m_t)
    step_n = (tau_s + tau_t) * step_tau + (2 - s - t) * tangent
    step_n = step_n - (1 - t) * (1 - t) * fitted_derivative_slope("trigamma", s, t)
    a_s, a_t, n_s = s / m_s, t / m_t, tau_s * tau_s - (1 - s) * (1 - s) * tangent

    gap = a / (1 + a) * (sum_of_others(a) / (1 + total))  # aₖ(s − t)
    d = class_sum(gap * Scaled(step_tau * a_s + tau_t * step_a))
    d_d = gap * Scaled((a_s + a_t) * step_a * n_s + a_t * a_t * step_n)
    (own, own_fall), (whole, whole_fall) = _trigamma(a), _trigamma(total)
    value = -ops.class_sum(own.log()) - (d * whole).log()
    return value, (own_fall + (a / total).value * whole_fall - (d_d / d).value,)
