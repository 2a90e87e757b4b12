"""The terms that published objectives add to a loss of Dirichlet(a).

ã is the concentration with the label's set to 1, and τ is the trigamma remainder.
"""

import math

from ...special import ops, scaled
from ...special.deviance import log_ratio
from ...special.formula import Result, formula
from ...special.gamma import (
    Step,
    digamma_remainder,
    gamma_entropy_step,
    trigamma_remainder,
    trigamma_remainder_slope,
)
from ...special.links import Positive
from ...special.ops import Real, class_count, class_index, class_max, maximum, where
from ...special.scaled import Scaled, class_sum, over, sum_of_others
from ..gamma.formulas import log_gamma_step
from .formulas import _label, kl, kl_by_steps


def _uniform_kl(a: Scaled, excess: Scaled) -> Result:
    """−H − lnΓ(K), given a − 1. Each part is measured from a = 1, where they cancel.

    −lnΓ(K) is the entropy at a = 1, so this is G(S) − G(K) − Σ(g(aₖ) − g(1)). Here g is the entropy
    of Gamma(·, 1), and G(x) = g(x) + (K − 1)ψ(x) = K ln x + R(x) + (x − K)ρ(x)/x, with
    R(x) = lnΓ(x) − x ln x + x and the digamma remainder ρ.
    """
    classes, total = Scaled(class_count(a.mantissa)), class_sum(a)
    surplus = class_sum(excess)  # S − K
    share = (surplus / total).value
    whole = classes.value * log_ratio(total, classes, surplus).value
    whole = whole + log_gamma_step(classes, total, surplus) + share * digamma_remainder(total)
    value = whole - ops.class_sum(gamma_entropy_step(a, excess))
    d_a = ((classes * excess - surplus) / total).value + (excess / a).value * trigamma_remainder(a)
    d_a = d_a - (a / total).value * (share * trigamma_remainder(total))
    # The maximum removes only rounding error: the exact value is never negative.
    return maximum(value, 0.0), (d_a,)


# Near the prior these two are of second order in a − 1 and their parts of first order. That needs
# float64 for the term by itself, but not for its sum with a data term.


@formula(per_class=(0,), wide="alone")
def uniform_kl(a: Positive) -> Result:
    """KL(Dirichlet(a) ‖ Dirichlet(1, ..., 1))."""
    return _uniform_kl(a, a.minus_one())


@formula(per_class=(0,), wide="alone")
def masked_kl(a: Positive, y: Real) -> Result:
    """The same, of ã."""
    chosen, valid = _label(a, y)
    value, (d_a,) = _uniform_kl(*_masked(a, chosen))
    return value * valid, (where(chosen, 0.0, d_a * valid), None)


def _peak(a: Scaled, y: Real, own: Real, others: Real) -> Scaled:
    """The concentration ``own`` for the label, and ``others`` elsewhere."""
    chosen, valid = _label(a, y)
    return Scaled(where(chosen, own, others * valid))


class _PeakStep(Step):
    """The `Step` from each class of a peak to its sum. It has two values, so two are computed."""

    def __init__(self, a: Scaled, y: Real, own: Real, others: Real) -> None:
        self._chosen, valid = _label(a, y)
        rest = (class_count(a.mantissa) - 2) * others * valid
        self._own = Step(Scaled(own), Scaled(rest + others))
        self._others = Step(Scaled(others), Scaled(rest + own))

    def digamma(self) -> Real:
        return where(self._chosen, self._own.digamma(), self._others.digamma())

    def trigamma(self) -> Real:
        return where(self._chosen, self._own.trigamma(), self._others.trigamma())


@formula(per_class=(0,), wide=True)
def kl_to_peak(a: Scaled, y: Real, own: Real, others: Real) -> Result:
    """KL(Dirichlet(a) ‖ Dirichlet(b)), where b is ``own`` for the label and else ``others``."""
    steps = Step(a, sum_of_others(a)), _PeakStep(a, y, own, others)
    value, (d_a, _) = kl_by_steps(a, _peak(a, y, own, others), *steps)
    return value, (d_a, None, None, None)


@formula(per_class=(0,), wide=True)
def kl_from_peak(a: Scaled, y: Real, own: Real, others: Real) -> Result:
    """KL(Dirichlet(b) ‖ Dirichlet(a)), for the same b."""
    steps = _PeakStep(a, y, own, others), Step(a, sum_of_others(a))
    value, (_, d_a) = kl_by_steps(_peak(a, y, own, others), a, *steps)
    return value, (d_a, None, None, None)


@formula(per_class=(0,), wide="alone")
def calibration(a: Positive, y: Real, balance: Real, epsilon: Real) -> Result:
    """−λc·ln(1 − u + ε) if the label is the likeliest class, else −(1 − λ)(1 − c)·ln(u + ε).

    Both are −weight·share·ln(certainty). The share is c or 1 − c: the mass of the likeliest class
    or of the others. With E = Σ(aₖ − 1)/K, u = 1/(1 + E) and 1 − u = E·u, so nothing cancels. The
    slopes are aₖ∂share = pₖ([k counts] − share) and aₖ∂u = −pₖu.
    """
    index, (_, valid) = class_index(a.raw), _label(a, y)
    # Every link is increasing. Of tied classes, the first has the largest −index.
    likeliest = -class_max(where(a.raw == class_max(a.raw), -index, -math.inf))
    right, top = likeliest == y, index == likeliest
    first, rest = class_sum(scaled.where(top, a, 0.0)), class_sum(scaled.where(top, 0.0, a))
    total = first + rest
    share = (scaled.where(right, first, rest) / total).value
    evidence = class_sum(a.minus_one()) / Scaled(class_count(a.raw))
    vacuity = 1 / (1 + evidence)
    certainty = scaled.where(right, evidence, 1.0) * vacuity + Scaled(epsilon)
    weight, log = valid * where(right, balance, 1 - balance), certainty.log()

    sign = where(right, valid, -valid)
    d_confidence = where(top, (rest / total).value, -(first / total).value)
    slope = Scaled(d_confidence * log) + Scaled(share) * vacuity / certainty
    d_a = a / total * slope * Scaled(-weight * sign)
    return -weight * share * log, (d_a, None, -sign * share * log, None)


def _rising_remainder(x: Scaled, d: Scaled) -> Real:
    """lnΓ(x + d) − lnΓ(x) − d ln(x + d) + d, which lies between 0 and d for x ≥ 1."""
    return (x * (d / x).log1p()).value - Step(x, d).log_gamma()


def _rising_slope(x: Scaled, d: Scaled) -> Real:
    """x·(ψ(x + d) − ψ(x))."""
    return (x * (d / x).log1p()).value + Step(x, d).digamma()


@formula(per_class=(0,))
def lp_loss(a: Scaled, y: Real, p: Real) -> Result:
    """M^(1/p), where M = Σ(xₖ)_p/(S)_p, with xₖ = S − aₖ for the label and aₖ otherwise.

    The rising factorial (x)_p = Γ(x + p)/Γ(x) is x·(x + p)^(p − 1) times a bounded factor.
    """
    chosen, valid = _label(a, y)
    total, rest = class_sum(a), class_sum(scaled.where(chosen, 0.0, a))
    x, power, extra = scaled.where(chosen, rest, a), Scaled(p), Scaled(p - 1)
    growth = (p - 1) * ((x + power) / (total + power)).log() + _rising_remainder(1 + x, extra)
    terms = x / total * Scaled(valid, growth - _rising_remainder(1 + total, extra))
    moment = class_sum(terms)
    value = ops.exp(moment.log() / p)

    slopes = (terms / moment).value * _rising_slope(x, power)
    through_rest = ops.class_sum(where(chosen, slopes, 0.0)) * (x / rest).value
    d_log = where(chosen, 0.0, slopes + through_rest)
    d_log = d_log - (a / total).value * _rising_slope(total, power)
    return value, (value / p * d_log, None, None)


def _masked(a: Positive, chosen: Real) -> tuple[Scaled, Scaled]:
    """ã and ã − 1."""
    return scaled.where(chosen, 1.0, a), scaled.where(chosen, 0.0, a.minus_one())


@formula(per_class=(0,))
def diagonal_information(a: Positive, y: Real) -> Result:
    """½Σ(ãₖ − 1)²(ψ′(ãₖ) − ψ′(T)), with T = Σã.

    With uₖ = 1 − 1/ãₖ each term is uₖ² times the ``information`` ãₖ²(ψ′(ãₖ) − ψ′(T)). By
    x²ψ′(x) = x + τ(x), that is ãₖ(1 − pₖ) + τ(ãₖ) − pₖ²τ(T), where p = ã/T.
    """
    chosen, valid = _label(a, y)
    x, excess = _masked(a, chosen)
    total = class_sum(x)
    u, p, miss = (excess / x).value, (x / total).value, sum_of_others(x) / total
    tau, slope = trigamma_remainder(total), trigamma_remainder_slope(total)
    information = (x * miss).value + trigamma_remainder(x) - p * p * tau  # x²(ψ′(x) − ψ′(T))

    own = (x * miss * miss).value + trigamma_remainder_slope(x)
    own = own - p * p * (2 * miss.value * tau + p * slope)
    others = sum_of_others(excess / total * (excess / total)) * (x + Scaled(p * (2 * tau - slope)))
    d_a = over(u * information, x) + 0.5 * (u * u * own + others.value)
    value = 0.5 * ops.class_sum(u * u * information)
    return value * valid, (where(chosen, 0.0, d_a * valid), None)


@formula(per_class=(0,), wide=True)
def full_information(a: Positive, y: Real) -> Result:
    """½[Σ(ãₖ − 1)²ψ′(ãₖ) − (T − K)²ψ′(T)], with T = Σã.

    The leading terms 1/x of ψ′ leave Σ(K·ãₖ/T − 1)²/ãₖ.
    """
    chosen, valid = _label(a, y)
    x, excess = _masked(a, chosen)
    total, classes = class_sum(x), class_count(a.mantissa)
    u, p = (excess / x).value, (x / total).value
    whole, uneven = ops.class_sum((excess / total).value), classes * p - 1
    tau, tau_total = trigamma_remainder(x), trigamma_remainder(total)
    value = ops.class_sum(over(uneven * uneven, x) + u * u * tau) - whole * whole * tau_total

    d_total = over(2 * classes * tau_total, total) + whole * trigamma_remainder_slope(total)
    d_a = over(uneven * (uneven + 2) + 2 * u * tau, x) + u * u * trigamma_remainder_slope(x)
    d_a = 0.5 * (d_a - p * whole * d_total)
    # The maximum removes only rounding error: the exact value is never negative.
    return maximum(0.5 * value, 0.0) * valid, (where(chosen, 0.0, d_a * valid), None)


@formula(per_class=(0,), wide=True)
def masked_kl_to_level(a: Scaled, y: Real, level: Real) -> Result:
    """KL(Dirichlet(ã) ‖ Dirichlet(λ, ..., λ)), where ã has the ``level`` λ for the label."""
    chosen, valid = _label(a, y)
    prior = _peak(a, y, level, level)
    value, (d_a, _) = kl.function(scaled.where(chosen, prior, a), prior)
    return value * valid, (where(chosen, 0.0, d_a * valid), None, None)


@formula(per_class=(0,))
def correct_evidence(a: Positive, y: Real) -> Result:
    """−(K/S)·ln(a_y − 1), with no gradient through the vacuity K/S."""
    chosen, valid = _label(a, y)
    vacuity = Scaled(valid * class_count(a.raw)) / class_sum(a)
    evidence = scaled.where(chosen, a.minus_one(), 1.0)
    weight = vacuity.value.detach()
    d_a = Scaled(where(chosen, -weight, 0 * weight)) * (a / evidence)
    return -weight * ops.class_sum(evidence.log()), (d_a, None)
