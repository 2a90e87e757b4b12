"""The terms that published objectives add to a loss of NIG(γ, ν, α, β)."""

import math

from ...special import ops, scaled
from ...special.formula import Formula, Result, formula
from ...special.links import Positive
from ...special.ops import Real, where
from ...special.scaled import Scaled

_EXPM1_RATIO = [1 / math.factorial(k) for k in range(19, 0, -1)]  # (eˣ − 1)/x, to 1e-18 on [0, 1]


def _charged(r: Real, nu: Scaled, alpha: Scaled, beta: Scaled | None = None) -> Result:
    """|r|·(ν + α + β), for terms that already carry their weights."""
    terms = [nu, alpha] if beta is None else [nu, alpha, beta]
    evidence, size = sum(terms[1:], nu), Scaled(abs(r))
    d_y = where(r == 0, 0.0, where(r < 0, -evidence.value, evidence.value))
    return (size * evidence).value, (d_y, *[(size * x).value for x in terms])


@formula()
def evidence(
    gamma: Real, nu: Scaled, alpha: Scaled, beta: Scaled, y: Real, c1: Real, c2: Real, c3: Real
) -> Result:
    """|y − γ|·(c₁ν + c₂α + c₃/β)."""
    terms = Scaled(c1) * nu, Scaled(c2) * alpha, Scaled(c3) / beta
    value, (d_y, d_nu, d_alpha, d_inverse) = _charged(y - gamma, *terms)
    return value, (-d_y, d_nu, d_alpha, -d_inverse, d_y, None, None, None)


@formula()
def amini_evidence(gamma: Real, nu: Scaled, alpha: Scaled, beta: Scaled, y: Real) -> Result:
    """|y − γ|·(2ν + α)."""
    value, (d_y, d_nu, d_alpha) = _charged(y - gamma, 2 * nu, alpha)
    return value, (-d_y, d_nu, d_alpha, None, d_y)


def _standardized(power: int) -> Formula:
    """|(y − γ)/w|^power·(2ν + α), where w² = β(1 + ν)/(αν)."""

    def function(gamma: Real, nu: Scaled, alpha: Scaled, beta: Scaled, y: Real) -> Result:
        r, prior_share = y - gamma, 1 / (1 + nu)
        precision = alpha / beta * (nu * prior_share)
        factor = precision.sqrt() if power == 1 else precision * Scaled(abs(r))
        value, (d_y, d_nu, d_alpha) = _charged(r, 2 * nu * factor, alpha * factor)
        through_w = 0.5 * power * value
        d_nu = d_nu + (Scaled(through_w) * prior_share).value
        return value, (-power * d_y, d_nu, d_alpha + through_w, -through_w, power * d_y)

    return Formula(function)


standardized_evidence = {power: _standardized(power) for power in (1, 2)}


@formula()
def absolute_error(gamma: Real, nu: Scaled, alpha: Scaled, beta: Scaled, y: Real) -> Result:
    """|y − γ|."""
    r = y - gamma
    sign = where(r == 0, 0.0, where(r < 0, ops.constant(-1.0, r), 1.0))
    return abs(r), (-sign, None, None, None, sign)


@formula()
def remote_evidence(gamma: Real, nu: Scaled, distance: Real) -> Result:
    """ν·distance."""
    value = (nu * Scaled(distance)).value
    return value, (None, value, nu)


@formula(wide="alone")
def predictive_scale(nu: Scaled, alpha: Scaled, beta: Scaled) -> Result:
    """w = √(β(1 + ν)/(αν)), as a constant."""
    return (beta / alpha * (1 + 1 / nu)).sqrt().value, (None, None, None)


@formula(wide="alone")
def clipped_square(gamma: Real, y: Real, limit: Real) -> Result:
    """r²·min(1, limit/|r|) for r = y − γ, with no gradient through the minimum."""
    r = y - gamma
    size = abs(r).detach()
    clipped = r * where(size > limit, limit / size, 1.0)
    return r * clipped, (-2 * clipped, 2 * clipped, None)


@formula()
def low_evidence(gamma: Real, nu: Scaled, alpha: Positive, beta: Scaled, y: Real) -> Result:
    """−|y − γ|·ln(eˣ − 1), with x = α − 1.

    The logarithm is x + ln(1 − e⁻ˣ) above 1, and below it ln x + ln((eˣ − 1)/x), by the series.
    Its derivative is 1 + 1/(eˣ − 1).
    """
    r, x = y - gamma, alpha.minus_one()
    large = x.value > 1
    decay = ops.exp(-ops.maximum(x.value, 1.0))
    grown = scaled.where(large, 1.0, x) * Scaled(
        ops.horner(_EXPM1_RATIO, ops.minimum(x.value, 1.0))
    )
    log = where(large, x.value + ops.log1p(-decay), grown.log())
    slope = 1 + scaled.where(large, decay / (1 - decay), 1 / grown)
    d_y = where(r == 0, 0.0, where(r < 0, log, -log))
    return -abs(r) * log, (-d_y, None, Scaled(-abs(r)) * alpha * slope, None, d_y)


@formula()
def precise_square(
    gamma: Real, nu: Scaled, alpha: Positive, beta: Scaled, y: Real, floor: Real
) -> Result:
    """(y − γ)²·max(floor, ν(α − 1)/(β(ν + 1))), with no gradient through the second factor."""
    r, precision = y - gamma, alpha.minus_one() / beta / (1 + 1 / nu)
    precision = scaled.where(precision.value < floor, floor, precision)
    exponent = None if precision.exponent is None else precision.exponent.detach()
    pull = Scaled(r) * Scaled(precision.mantissa.detach(), exponent)
    return (pull * Scaled(r)).value, (-2 * pull, None, None, None, 2 * pull, None)
