"""Total entropy, aleatoric entropy and mutual information, where they have a closed form.

The mutual information is the difference of the other two, and vanishes as evidence grows. It is
therefore written as a sum of positive terms of its own. ρ and τ are the digamma and trigamma
remainders.
"""

from collections.abc import Callable

from ..special import ops
from ..special.gamma import Step, digamma_half_step, digamma_remainder, trigamma_remainder
from ..special.ops import LOG_2PI, Real, class_count, constant
from ..special.scaled import Scaled, class_sum, over, sum_of_others
from .definition import Formula, Result, formula
from .normal_inverse_wishart import shapes

# Dirichlet(a), with S = Σa and p = a/S. Each measure is Σpₖ(φ(aₖ) − φ(S)) for some φ.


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
def class_total(a: Scaled) -> Result:
    """−Σpₖ ln pₖ: φ(x) = −ln x."""
    return _average(a, (sum_of_others(a) / a).log1p(), 0.0)


@formula(per_class=(0,))
def class_aleatoric(a: Scaled) -> Result:
    """Σpₖ(ψ(S + 1) − ψ(aₖ + 1)): φ(x) = −ψ(x + 1)."""
    rest = sum_of_others(a)
    return _average(a, (rest / (1 + a)).log1p() + _shifted_digamma_step(a, rest), _bend(a))


@formula(per_class=(0,))
def class_information(a: Scaled) -> Result:
    """The difference of the two: φ(x) = ln(1 + 1/x) − (ln(x + 1) − ψ(x + 1))."""
    rest = sum_of_others(a)
    log_step = (rest / (1 + a + rest) / a).log1p()  # at least twice what is taken from it
    return _average(a, log_step - _shifted_digamma_step(a, rest), -_bend(a))


# NIG(γ, ν, α, β), as functions of (ν, α, β), and NIW, as functions of (κ, α, d).


@formula()
def normal_aleatoric(nu: Scaled, alpha: Scaled, beta: Scaled) -> Result:
    """½(1 + ln(2πβ) − ψ(α))."""
    value = 0.5 * (1 + LOG_2PI + (beta / alpha).log() + over(digamma_remainder(alpha), alpha))
    d_alpha = -0.5 * (1 + over(trigamma_remainder(alpha), alpha))
    return value, (constant(0.0, value), d_alpha, constant(0.5, value))


@formula()
def normal_information(nu: Scaled, alpha: Scaled, beta: Scaled) -> Result:
    """½ ln(1 + 1/ν) + G(α + ½) − G(α), where G(x) = xψ(x) − lnΓ(x) − x has the slope τ(x)/x."""
    step, end = Step(alpha, Scaled(0.5)), alpha + 0.5
    rise = step.log_gamma() + step.digamma() - over(0.5 * digamma_remainder(end), end)
    d_alpha = over(0.5 * (alpha / end).value * trigamma_remainder(end), end) - step.trigamma()
    value = 0.5 * (1 / nu).log1p().value + rise
    return value, (-0.5 * (1 / (1 + nu)).value, d_alpha, constant(0.0, value))


@formula(per_class=(2,))
def multivariate_aleatoric(kappa: Scaled, alpha: Scaled, d: Scaled) -> Result:
    """½[D(1 + ln π) + ln|Ψ| − Σψ(αⱼ)]."""
    shape, share, _ = shapes(alpha, d)
    values, (_, d_shape, _) = normal_aleatoric.function(kappa, shape, 0.5 * d * d)
    value = ops.class_sum(values)
    return value, (constant(0.0, value), ops.class_sum(share * d_shape), constant(1.0, values))


@formula(per_class=(2,))
def multivariate_information(kappa: Scaled, alpha: Scaled, d: Scaled) -> Result:
    """The sum of that of each NIG(κ, αⱼ), plus ½Σ(ψ(αⱼ) − ψ(α)) = Σcⱼ(ψ(αⱼ + ½) − ψ(αⱼ))."""
    shape, share, c = shapes(alpha, d)
    values, (d_kappa, d_shape, zero) = normal_information.function(kappa, shape, d)
    # αⱼ²(ψ′(αⱼ) − ψ′(αⱼ + ½))
    drop = Step(shape, Scaled(0.5)).trigamma() + (shape / (2 * shape + 1)).value
    value = ops.class_sum(values + over(c * digamma_half_step(shape), shape))
    d_alpha = ops.class_sum(share * (d_shape - over(c * drop, shape)))
    return value, (class_count(d.mantissa) * d_kappa, d_alpha, zero)


def added(aleatoric: Formula, information: Formula) -> Callable[..., Result]:
    """The definition of a total entropy as the sum of its two parts."""

    def function(*inputs: Real) -> Result:
        (a, d_a), (b, d_b) = aleatoric.function(*inputs), information.function(*inputs)
        pairs = zip(d_a, d_b, strict=True)
        return a + b, tuple([None if x is None else x + y for x, y in pairs])

    return function


normal_total = Formula(added(normal_aleatoric, normal_information))
multivariate_total = Formula(added(multivariate_aleatoric, multivariate_information), (2,))
