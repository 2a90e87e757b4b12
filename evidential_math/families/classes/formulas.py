"""Closed forms of Dirichlet(a), with S = Σa and p = a/S.

ρ and τ are the digamma and trigamma remainders, and R(x) = lnΓ(x) − x ln x + x. S − aₖ is always
the sum of the other classes, never a subtraction that aₖ could swamp.
"""

import math
from collections.abc import Callable

from ...special import ops, scaled
from ...special.deviance import deviance, log_ratio
from ...special.formula import Formula, Result, formula
from ...special.gamma import (
    Step,
    digamma_remainder,
    gamma_entropy,
    gamma_entropy_remainder,
    gamma_entropy_slope,
    log_gamma_remainder,
    trigamma_remainder,
)
from ...special.ops import Real, class_count, class_index, is_count, maximum, where
from ...special.scaled import Scaled, class_sum, over, sum_of_others
from ..gamma.formulas import log_gamma_step, power_at_zero

# From (a_y, S − a_y, S): the loss of class y, −a_y·∂/∂a_y, and S·∂/∂aₖ for any other class k.
_ClassLoss = Callable[[Scaled, Scaled, Scaled], tuple[Real, Real, Scaled]]


def _inner_nll(own: Scaled, rest: Scaled, total: Scaled) -> tuple[Real, Real, Scaled]:
    """ln S − ln a_y."""
    return (rest / own).log1p().value, (rest / total).value, Scaled(1.0)


def _outer_nll(own: Scaled, rest: Scaled, total: Scaled) -> tuple[Real, Real, Scaled]:
    """ψ(S) − ψ(a_y): the inner loss plus Jensen's gap.

    With r(x) = ln x − ψ(x), the gap is r(a_y) − r(S), which `Step` gives without subtracting.
    """
    value, pull, _ = _inner_nll(own, rest, total)
    step = Step(own, rest)
    push = 1 + Scaled(trigamma_remainder(total)) / total
    return value + over(step.digamma(), own), pull + over(step.trigamma(), own), push


def _label(a: Scaled, y: Real) -> tuple[Real, Real]:
    """Whether each class is the label, and a factor that is NaN if none is."""
    valid = is_count(y) & (y < class_count(a.mantissa))
    return class_index(a.mantissa) == y, where(valid, ops.constant(1.0, y), math.nan)


def _soft_label(y: Real) -> tuple[Real, Real]:
    """The weight of each class, NaN if negative, and that of the others."""
    y = where(y >= 0, y, math.nan)
    return y, sum_of_others(Scaled(y)).value


def _with_labels(loss: _ClassLoss) -> Formula:
    def function(a: Scaled, y: Real) -> Result:
        chosen, valid = _label(a, y)
        own = class_sum(scaled.where(chosen, a, 0.0)) * Scaled(valid)
        rest = class_sum(scaled.where(chosen, 0.0, a))
        total = own + rest
        value, pull, push = loss(own, rest, total)
        return value, (where(chosen, -pull, (a * (push / total)).value), None)

    return Formula(function, per_class=(0,))


def _with_soft_labels(loss: _ClassLoss) -> Formula:
    def function(a: Scaled, y: Real) -> Result:
        (y, others), total = _soft_label(y), class_sum(a)
        value, pull, push = loss(a, sum_of_others(a), total)
        absent = y == 0  # such a class counts for nothing, even if its loss overflows
        d_a = (a * (push / total) * Scaled(others)).value - where(absent, 0.0, y * pull)
        return ops.class_sum(where(absent, 0.0, y * value)), (d_a, value)

    return Formula(function, per_class=(0, 1))


inner_nll, soft_inner_nll = _with_labels(_inner_nll), _with_soft_labels(_inner_nll)
outer_nll, soft_outer_nll = _with_labels(_outer_nll), _with_soft_labels(_outer_nll)


def _brier(a: Scaled, y: Real, others: Real, *, outer: bool) -> Result:
    """Σₖ yₖ‖eₖ − p‖², plus Σy·(1 − ‖p‖²)/(S + 1) if the expectation is outside.

    The first is Σ[yₖ(1 − pₖ)² + othersₖ·pₖ²], and 1 − ‖p‖² = Σpₖ(1 − pₖ). For a class that
    dominates, 1 − pₖ is the sum of the rest. Its terms are added apart, so that no sum waits for
    another but S: each such wait costs a kernel one more pass over the classes.
    """
    total = class_sum(a)
    p = (a / total).value
    dominates = p > 0.6
    minor = where(dominates, 0.0, p)
    top, rest = ops.class_sum(p - minor), ops.class_sum(minor)
    value = ops.class_sum(where(dominates, 0.0, y * (1 - p) * (1 - p)) + others * p * p)
    value = value + ops.class_sum(where(dominates, y, 0.0)) * rest * rest
    weight, miss = ops.class_sum(y), where(dominates, rest, 1 - p)
    squares = ops.class_sum(minor * minor) + where(dominates, 0.0, top * top - p * p)  # Σⱼ≠ₖ pⱼ²
    d_y = miss * miss + squares
    # The loss is Σy − 2y·p + Σy·‖p‖²; these are the slopes of its two parts that move.
    d_match, d_norm = -2 * p * (y - ops.class_sum(y * p)), 2 * p * (p * miss - squares)
    if not outer:
        return value, (d_match + weight * d_norm, d_y)
    variance = over(ops.class_sum(minor * (1 - minor)) + top * rest, 1 + total)
    d_a = d_match + weight * (total / (1 + total)).value * (d_norm - p * variance)
    return value + weight * variance, (d_a, d_y + variance)


def _brier_with_labels(*, outer: bool) -> Formula:
    def function(a: Scaled, y: Real) -> Result:
        chosen, valid = _label(a, y)
        one_hot = where(chosen, valid, 0 * valid)
        value, (d_a, _) = _brier(a, one_hot, valid - one_hot, outer=outer)
        return value, (d_a, None)

    return Formula(function, per_class=(0,))


def _brier_with_soft_labels(*, outer: bool) -> Formula:
    return Formula(lambda a, y: _brier(a, *_soft_label(y), outer=outer), per_class=(0, 1))


inner_squared = _brier_with_labels(outer=False)
outer_squared = _brier_with_labels(outer=True)
soft_inner_squared = _brier_with_soft_labels(outer=False)
soft_outer_squared = _brier_with_soft_labels(outer=True)


@formula(per_class=(0,))
def entropy(a: Scaled) -> Result:
    """Σg(aₖ) − g(S) − (K − 1)ψ(S), with g the entropy of Gamma(·, 1).

    g(S) is ½ ln S plus a remainder, and ψ(S) = ln S − ρ(S)/S. Their logarithms add up to
    (K − ½) ln S, and ``whole`` holds their remainders.
    """
    total, free = class_sum(a), class_count(a.mantissa) - 1
    parts = ops.class_sum(gamma_entropy(a))
    whole = gamma_entropy_remainder(total) - over(free * digamma_remainder(total), total)
    d_total = gamma_entropy_slope(total) + free * (1 + over(trigamma_remainder(total), total))
    d_a = gamma_entropy_slope(a) - (a * (1 / total)).value * d_total
    return parts - whole - (free + 0.5) * total.log(), (d_a,)


def _shortfall(a: Scaled, b: Scaled) -> tuple[Scaled, Scaled]:
    """B·p, which is a scaled to the sum of b, and B·p − b without cancelling a dominant class."""
    total = class_sum(a)
    return class_sum(b) * (a / total), (a * sum_of_others(b) - b * sum_of_others(a)) / total


@formula(per_class=(0, 1), wide=True)
def log_density(a: Scaled, theta: Real) -> Result:
    """Σ(aₖ − 1) ln θₖ − ln B(a), as a deviance about the mean.

    ln B(a) = Σaₖ ln pₖ + ΣR(aₖ) − R(S), and on the simplex Σaₖ ln(θₖ/pₖ) is minus the sum of the
    deviances aₖ ln(aₖ/Sθₖ) + Sθₖ − aₖ. θ is divided by its sum, the ``mass``, which rounding has
    moved from 1; the last term undoes that.
    """
    total, mass, edge = class_sum(a), ops.class_sum(theta), theta == 0
    inside = Scaled(where(edge, mass, theta))
    expected, difference = _shortfall(Scaled(theta), a)
    expected, difference = scaled.where(edge, a, expected), scaled.where(edge, 0.0, difference)
    kernel = -deviance(a, expected, difference) - (inside / Scaled(mass)).log()
    kernel = where(edge, power_at_zero(a, total.log() + 1), kernel)
    value = (
        ops.class_sum(kernel + 0.5 * a.log() - log_gamma_remainder(a))
        - (0.5 * total.log() - log_gamma_remainder(total))
        + (total.value - class_count(theta)) * ops.log(mass)  # 0 on the simplex
    )
    log_share = log_ratio(expected, a, difference) + Scaled(ops.log(mass))
    d_a = (a * log_share).value + Step(a, sum_of_others(a)).digamma()
    return value, (where(edge, -math.inf, d_a), ((a - 1.0) / inside).value)


@formula(per_class=(0, 1), wide=True)
def kl(a: Scaled, b: Scaled) -> Result:
    """ln B(b) − ln B(a) + Σ(aₖ − bₖ)(ψ(aₖ) − ψ(S)), as B·KL(b/B ‖ a/S) plus remainders.

    Put ln B(a) = Σaₖ ln pₖ + ΣR(aₖ) − R(S), and ψ(x) = ln x − r(x). The logarithms gather in the
    deviances of bₖ about B·pₖ, where B = Σb. That leaves the differences of R, and
    Σ(bₖ − aₖ)(r(aₖ) − r(S)).
    """
    return kl_by_steps(a, b, Step(a, sum_of_others(a)), Step(b, sum_of_others(b)))


def kl_by_steps(a: Scaled, b: Scaled, step: Step, step_b: Step) -> Result:
    """`kl`, given the drops of the remainders from each aₖ to S and from each bₖ to B."""
    total, total_b = class_sum(a), class_sum(b)
    rest, rest_b = sum_of_others(a), sum_of_others(b)
    matched, difference = _shortfall(a, b)
    gap = ((b - a) / a).value

    # Σ(R(bₖ) − R(aₖ)) − (R(B) − R(S)). A class that dominates both sums cancels against them.
    dominates = ((a - 2 * rest).mantissa > 0) & ((b - 2 * rest_b).mantissa > 0)
    paired = ops.class_max(where(dominates, ops.constant(1.0, gap), 0.0)) > 0

    def drop(x: Scaled) -> Real:
        own = scaled.where(paired, class_sum(scaled.where(dominates, x, 0.0)), 1.0)
        return Step(own, class_sum(scaled.where(dominates, 0.0, x))).log_gamma()

    remainders = where(dominates, 0.0, log_gamma_step(a, b))
    value = ops.class_sum(deviance(b, matched, difference) + remainders + gap * step.digamma())
    value = value + where(paired, drop(b) - drop(a), -log_gamma_step(total, total_b))

    rest_gap = (a / total * ((rest_b - rest) / total)).value
    d_a = difference.value - gap * step.trigamma() + rest_gap * trigamma_remainder(total)
    d_b = (b / a).value * step.digamma() - step_b.digamma()
    # The maximum removes only rounding error: the exact value is never negative.
    return maximum(value, 0.0), (d_a, d_b - (b * log_ratio(matched, b, difference)).value)


def posterior(a: Real, one_hot: Real) -> tuple[Real]:
    """a + Σe_y, with the observations on the last axis and the classes before it."""
    return (a + ops.class_sum(one_hot),)
