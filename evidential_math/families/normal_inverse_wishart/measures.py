"""The entropies of NIW(m, κ, v, Ψ), as functions of (κ, α, d); `formulas` has the notation."""

from ...special import ops
from ...special.formula import Formula, Result, added, formula
from ...special.gamma import Step, digamma_half_step
from ...special.ops import class_count, constant
from ...special.scaled import Scaled, over
from ..normal_inverse_gamma import measures as scalar
from .formulas import shapes


@formula(per_class=(2,))
def aleatoric_entropy(kappa: Scaled, alpha: Scaled, d: Scaled) -> Result:
    """½[D(1 + ln π) + ln|Ψ| − Σψ(αⱼ)]."""
    shape, share, _ = shapes(alpha, d)
    values, (_, d_shape, _) = scalar.aleatoric_entropy.function(kappa, shape, 0.5 * d * d)
    value = ops.class_sum(values)
    return value, (constant(0.0, value), ops.class_sum(share * d_shape), constant(1.0, values))


@formula(per_class=(2,))
def information(kappa: Scaled, alpha: Scaled, d: Scaled) -> Result:
    """The sum of that of each NIG(κ, αⱼ), plus ½Σ(ψ(αⱼ) − ψ(α)) = Σcⱼ(ψ(αⱼ + ½) − ψ(αⱼ))."""
    shape, share, c = shapes(alpha, d)
    values, (d_kappa, d_shape, zero) = scalar.information.function(kappa, shape, d)
    # αⱼ²(ψ′(αⱼ) − ψ′(αⱼ + ½))
    drop = Step(shape, Scaled(0.5)).trigamma() + (shape / (2 * shape + 1)).value
    value = ops.class_sum(values + over(c * digamma_half_step(shape), shape))
    d_alpha = ops.class_sum(share * (d_shape - over(c * drop, shape)))
    return value, (class_count(d.mantissa) * d_kappa, d_alpha, zero)


total_entropy = Formula(added(aleatoric_entropy, information), (2,))
