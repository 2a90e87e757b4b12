"""The measures of uncertainty of Dirichlet(a), with S = Σa and p = a/S.

Each entropy is Σpₖ(φ(aₖ) − φ(S)) for some φ. The mutual information is the difference of the other
two, and vanishes as evidence grows, so it is written as a sum of positive terms of its own. τ is
the trigamma remainder.
"""

from collections.abc import Callable

from ...special import ops
from ...special.formula import Formula, Result, formula
from ...special.gamma import Step, trigamma_remainder
from ...special.ops import Real, class_count
from ...special.scaled import Scaled, class_sum, over, sum_of_others


def _average(a: Scaled, drop: Scaled, bend: Real) -> Result:
    """Σpₖ·dropₖ, from the drop of φ and that of x·φ′(x), both from aₖ to S."""
    p = a / class_sum(a)
    terms = (p * drop).value
    value = ops.class_sum(terms)
    return value, (terms + p.value * (bend - value),)


def _bend(a: Scaled) -> Real:
    """The drop of 1 − x·ψ′(x + 1) from aₖ to S."""

    def at(x: Scaled) -> Real:
        return over(1 - (x / (1 + x)).value * trigamma_remainder(1 + x), 1 + x)

    return at(a) - at(class_sum(a))


def _shifted_digamma_step(a: Scaled, rest: Scaled) -> Scaled:
    """The drop of ln(x + 1) − ψ(x + 1) from a to a + rest."""
    return Scaled(Step(1 + a, rest).digamma()) / (1 + a)


@formula(per_class=(0,))
def total_entropy(a: Scaled) -> Result:
    """−Σpₖ ln pₖ: φ(x) = −ln x."""
    return _average(a, (sum_of_others(a) / a).log1p(), 0.0)


@formula(per_class=(0,))
def aleatoric_entropy(a: Scaled) -> Result:
    """Σpₖ(ψ(S + 1) − ψ(aₖ + 1)): φ(x) = −ψ(x + 1)."""
    rest = sum_of_others(a)
    return _average(a, (rest / (1 + a)).log1p() + _shifted_digamma_step(a, rest), _bend(a))


@formula(per_class=(0,))
def information(a: Scaled) -> Result:
    """The difference of the two: φ(x) = ln(1 + 1/x) − (ln(x + 1) − ψ(x + 1))."""
    rest = sum_of_others(a)
    log_step = (rest / (1 + a + rest) / a).log1p()  # at least twice what is taken from it
    return _average(a, log_step - _shifted_digamma_step(a, rest), -_bend(a))


@formula(per_class=(0,))
def pseudo_counts(a: Scaled) -> Result:
    """S."""
    return class_sum(a).value, (a.value,)


def _over_total(numerator: Callable[[Real], Real]) -> Formula:
    def function(a: Scaled) -> Result:
        total = class_sum(a)
        ratio = Scaled(numerator(class_count(a.mantissa))) / total
        return ratio.value, (-(ratio * (a / total)).value,)

    return Formula(function, per_class=(0,))


vacuity = _over_total(lambda classes: classes)


pairwise_kl = _over_total(lambda classes: classes - 1)


def class_variances(a: Scaled) -> tuple[Scaled, Scaled, Scaled]:
    """pₖ(1 − pₖ) for each class, p and S."""
    total = class_sum(a)
    p = a / total
    return p * (sum_of_others(a) / total), p, total


def _label_variance(a: Scaled) -> tuple[Scaled, Real, Scaled, Scaled]:
    """V = Σpₖ(1 − pₖ), the slopes of ln V, p and S."""
    terms, p, total = class_variances(a)
    variance = class_sum(terms)
    return variance, 2 * (p * (sum_of_others(p * p) - terms) / variance).value, p, total


@formula(per_class=(0,))
def aleatoric_variance(a: Scaled) -> Result:
    """V·S/(S + 1)."""
    variance, slope, p, total = _label_variance(a)
    value = (variance / (1 + 1 / total)).value
    return value, (value * (slope + (p / (1 + total)).value),)


@formula(per_class=(0,))
def epistemic_variance(a: Scaled) -> Result:
    """V/(S + 1)."""
    variance, slope, _, total = _label_variance(a)
    value = (variance / (1 + total)).value
    return value, (value * (slope - (a / (1 + total)).value),)
