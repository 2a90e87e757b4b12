"""The entropies of a Poisson count whose rate is Gamma(α, β), by quadrature.

They are sums over all counts, of which any number may matter. Writing ln x and ψ′(x) as Laplace
integrals lets the sums be done on paper, by the generating function E e^(−ty) = e^(−αℓ), where

    w = 1 − e^(−t),   ℓ = ln(1 + w/β),   b = t/w.

What is left is an integral over t > 0 whose terms do not cancel. In ln t the integrand is analytic
in a strip of half-width π/2, so the trapezoidal rule with step h is off by about exp(−π²/h). A
fixed number of nodes lies on the class axis, and the cost is the same at any rate.
"""

import math

from torch import Tensor

from ...kernels.evaluate import Input, evaluate
from ...special import scaled
from ...special.formula import Formula, Result, added, formula
from ...special.links import Positive
from ...special.ops import (
    Real,
    class_count,
    class_index,
    class_sum,
    exp,
    horner,
    maximum,
    minimum,
    where,
)
from ...special.scaled import Scaled

NODES = 288  # keeps h below ¼ for α and β from 1e-8 to 1e12
_MARGIN = 4.0  # from the last feature of the integrand to a tail, and the length of a tail
_SMALL = 0.25  # below this, the two series are exact in float64
# (1 − e^(−x))/x in −x, and (1/2 − 1/t + 1/(e^t − 1))/t in t², which has Bernoulli's numbers.
_SATURATION = tuple(1 / math.factorial(n) for n in range(13, 0, -1))
_BERNOULLI = (-691 / 1307674368000, 1 / 47900160, -1 / 1209600, 1 / 30240, -1 / 720, 1 / 12)


def _saturation(x: Scaled) -> tuple[Scaled, Real]:
    """1 − e^(−x) with a small relative error, and its slope in ln x."""
    value = minimum(x.value, 1e3)
    decay = exp(-value)
    series = x * Scaled(horner(_SATURATION, -minimum(value, _SMALL)))
    return scaled.where(value < _SMALL, series, 1 - decay), value * decay


def _rule(alpha: Scaled, beta: Scaled, last: Real, nodes: Real) -> tuple[Scaled, Real]:
    """Nodes t and their weights in ln t, for an integrand that only decays after ln t = last.

    It also only decays below t = min(1, β)·min(1, 1/α). Along both tails the nodes spread out
    exponentially, which makes that decay double exponential (Takahasi and Mori 1974).
    """
    low = minimum(beta.log(), 0.0) - maximum(alpha.log(), 0.0) - _MARGIN
    high = maximum(last, 0.0) + _MARGIN
    step = (high - low + 2 * _MARGIN) / (class_count(nodes) - 1)
    v = low - _MARGIN + step * class_index(nodes)
    left, right = exp(low - v), exp(v - high)
    return Positive(v - left + right, "exp"), step * (1 + left + right)


def _kernels(t: Scaled) -> tuple[Scaled, Real, Scaled]:
    """w, b − t and (1 − b + t)/t."""
    w, slope = _saturation(t)
    near, small = minimum(t.value, _SMALL), t.value < _SMALL
    series = 0.5 - near * horner(_BERNOULLI, near * near)
    excess = where(small, 1 - near * series, slope / where(small, 1.0, w.value))
    return w, excess, scaled.where(small, series, Scaled(1 - excess) / t)


def _any_event(alpha: Scaled, x: Scaled) -> tuple[Real, Real, Real]:
    """1 − (1 + x)^(−α), and its slopes in ln α and ln x."""
    log = x.log1p()
    value, slope = _saturation(alpha * log)
    return value.value, slope, slope * (x / (1 + x) / log).value


@formula(per_class=(2,), wide=True)
def aleatoric_entropy(alpha: Scaled, beta: Scaled, nodes: Real) -> Result:
    """∫[e^(−t)(1/w − 1/t)·F(w)/w + F(1 + t)/(1 + t)²] dt, with F(x) = 1 − (1 + x/β)^(−α).

    The entropy of Poisson(θ) has the slope E ln((y + 1)/θ). Frullani's integral for the
    logarithm makes it the expression above with F(x) = 1 − e^(−θx), whose mean this F is.
    """
    t, weight = _rule(alpha, beta, beta.log() - maximum(alpha.log(), 0.0), nodes)
    w, excess, deficit = _kernels(t)
    near, far = weight * excess * (1 - deficit.value), weight * (t / (1 + t) / (1 + t)).value
    pairs = zip(_any_event(alpha, w / beta), _any_event(alpha, (1 + t) / beta), strict=True)
    value, d_alpha, d_x = [class_sum(near * first + far * second) for first, second in pairs]
    return value, (d_alpha, -d_x, None)


@formula(per_class=(2,), wide=True)
def information(alpha: Scaled, beta: Scaled, nodes: Real) -> Result:
    """∫[ℓ′(1 − e^(−α(t + ℓ))) + (t − b + b′)·e^(−αt)(1 − e^(−αℓ))/t] dt.

    This is H(θ) − E H(θ | y) = ln(1 + 1/β) − E[g(α + y) − g(α)], where the entropy g of
    Gamma(x, 1) has the slope ∫(b − b′)e^(−xt) dt, with the terms of order 1/α cancelled.
    """
    t, weight = _rule(alpha, beta, -alpha.log(), nodes)
    w, excess, deficit = _kernels(t)
    x, time = w / beta, minimum((alpha * t).value, 1e3)
    event, d_alpha, d_x = _any_event(alpha, x)
    early, d_early = _saturation(alpha * t)
    late = exp(-time)
    rise = excess * (x / (1 + x)).value  # tℓ′
    kernel = rise + (deficit * t / w).value - excess  # tℓ′ + t − b + b′
    either = early.value + late * event  # 1 − e^(−α(t + ℓ))

    value = class_sum(weight * (rise * early.value + kernel * late * event))
    d_alpha = class_sum(weight * (rise * d_early + kernel * (late * d_alpha - d_early * event)))
    d_x = class_sum(weight * (rise * (1 / (1 + x)).value * either + kernel * late * d_x))
    return value, (d_alpha, -d_x, None)


total_entropy = Formula(added(aleatoric_entropy, information), per_class=(2,), wide=True)


def integrate(integral: Formula, alpha: Input, beta: Input) -> Tensor:
    """One of the three formulas above, for each element of a batch."""
    return evaluate(integral, (alpha, beta, Input(alpha.raw.new_zeros(()).expand(NODES))))
