"""Closed forms of the measures that are ratios of a family's parameters.

For a Dirichlet(a), S = Σa and p = a/S.
"""

from collections.abc import Callable

from ..special.links import Positive
from ..special.ops import Real, class_count, where
from ..special.scaled import Scaled, class_sum, over, over_excess, sum_of_others
from .definition import Formula, Result, formula


@formula(per_class=(0,))
def total(a: Scaled) -> Result:
    """S."""
    return class_sum(a).value, (a.value,)


def _over_total(numerator: Callable[[Real], Real]) -> Formula:
    def function(a: Scaled) -> Result:
        total = class_sum(a)
        ratio = Scaled(numerator(class_count(a.mantissa))) / total
        return ratio.value, (-(ratio * (a / total)).value,)

    return Formula(function, per_class=(0,))


vacuity = _over_total(lambda classes: classes)
class_pairwise_kl = _over_total(lambda classes: classes - 1)


def _label_variance(a: Scaled) -> tuple[Scaled, Real, Scaled, Scaled]:
    """V = Σpₖ(1 − pₖ), the slopes of ln V, p and S."""
    total = class_sum(a)
    p = a / total
    terms = p * (sum_of_others(a) / total)
    variance = class_sum(terms)
    return variance, 2 * (p * (sum_of_others(p * p) - terms) / variance).value, p, total


@formula(per_class=(0,))
def class_aleatoric_variance(a: Scaled) -> Result:
    """V·S/(S + 1)."""
    variance, slope, p, total = _label_variance(a)
    value = (variance / (1 + 1 / total)).value
    return value, (value * (slope + (p / (1 + total)).value),)


@formula(per_class=(0,))
def class_epistemic_variance(a: Scaled) -> Result:
    """V/(S + 1)."""
    variance, slope, _, total = _label_variance(a)
    value = (variance / (1 + total)).value
    return value, (value * (slope - (a / (1 + total)).value),)


def _moment(numerator: Scaled, alpha: Positive) -> tuple[Real, Real, Real]:
    """numerator/(α − 1), and its slopes in the numerator and in α; inf, 0 and 0 for α ≤ 1."""
    excess = alpha.minus_one()
    value, diverges = over_excess(numerator, excess), excess.mantissa <= 0
    slope = where(diverges, 0.0, value)
    return value, slope, -slope * where(diverges, 0.0, over_excess(alpha, excess))


@formula()
def normal_aleatoric_variance(alpha: Positive, beta: Scaled) -> Result:
    """β/(α − 1)."""
    value, d_beta, d_alpha = _moment(beta, alpha)
    return value, (d_alpha, d_beta)


@formula()
def normal_epistemic_variance(nu: Scaled, alpha: Positive, beta: Scaled) -> Result:
    """β/((α − 1)ν)."""
    value, d_beta, d_alpha = _moment(beta / nu, alpha)
    return value, (-d_beta, d_alpha, d_beta)


@formula()
def normal_pairwise_kl(kappa: Scaled, alpha: Positive, size: Real) -> Result:
    """D/κ + D(D + 1)(1 + 1/κ)/(4(α − 1))."""
    of_mean = over(size, kappa)
    of_variance, slope, d_alpha = _moment(Scaled(0.25 * size * (size + 1)) * (1 + 1 / kappa), alpha)
    return of_mean + of_variance, (-of_mean - over(slope, 1 + kappa), d_alpha, None)
