"""The fusion of several views' Dirichlets, and losses of it. A view's evidence is v = a − 1."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ...special import ops
from ...special.formula import EVERY_PARAMETER, Formula, Result, formula
from ...special.ops import Real, class_count, where
from ...special.scaled import Scaled, class_sum
from . import formulas, penalties

# From the views' evidence: that of their fusion, and its derivative in each of theirs.
Rule = Callable[[Sequence[Scaled]], tuple[Scaled, list[Scaled]]]


def dempster(views: Sequence[Scaled]) -> tuple[Scaled, list[Scaled]]:
    """1 + v/K = Π(1 + vⁱ/K): the rule of Han et al. (2021), without its division by 1 − C."""
    classes, fused = Scaled(class_count(views[0].mantissa)), views[0]
    for v in views[1:]:
        fused = fused + v + fused * v / classes
    return fused, [(classes + fused) / (classes + v) for v in views]


def average(views: Sequence[Scaled]) -> tuple[Scaled, list[Scaled]]:
    """Xu et al. (2024): each view in turn is averaged with the fusion of those before it."""
    weights = [0.5 ** (len(views) - max(i, 1)) for i in range(len(views))]
    terms = [weight * v for weight, v in zip(weights, views, strict=True)]
    return sum(terms[1:], terms[0]), [Scaled(weight) for weight in weights]


RULES: dict[str, Rule] = {"dempster": dempster, "average": average}


class _Fused(Scaled):
    """A concentration that knows its evidence, as a `Positive` does."""

    def __init__(self, evidence: Scaled) -> None:
        self._evidence, whole = evidence, 1 + evidence
        super().__init__(whole.mantissa, whole.exponent)

    def minus_one(self) -> Scaled:
        return self._evidence


def _over_views(loss: Formula, rule: Rule) -> Formula:
    """A loss of (a, y), summed over some views and their fusion. Its inputs are theirs, then y."""

    def function(*inputs: Any) -> Result:
        views, y = inputs[:-1], inputs[-1]
        evidence, derivatives = rule([a.minus_one() for a in views])
        total, (d_fused, _) = loss.function(fused := _Fused(evidence), y)
        gradients = []
        for a, derivative in zip(views, derivatives, strict=True):
            value, (d_a, _) = loss.function(a, y)
            total = total + value
            gradients.append(d_a + d_fused * (derivative * a / fused).value)
        return total, (*gradients, None)

    # A product of four concentrations of 1e12 is beyond float32.
    return Formula(function, EVERY_PARAMETER, wide=rule is dempster)


outer_nll = {name: _over_views(formulas.outer_nll, rule) for name, rule in RULES.items()}
masked_kl = {name: _over_views(penalties.masked_kl, rule) for name, rule in RULES.items()}


@formula(per_class=EVERY_PARAMETER, wide=True)
def conflict(*inputs: Any) -> Result:
    """ΣᵢΣⱼ ½‖pⁱ − pʲ‖₁·cⁱcʲ, with the certainty c = 1 − K/S = Σv/S. The last input, y, is not used.

    With s the signs of pⁱ − pʲ, aₖ∂‖pⁱ − pʲ‖₁/∂aₖ = pₖ(sₖ − Σsp), and aₖ∂c/∂aₖ = pₖK/S.
    """
    views = inputs[:-1]
    p = [(a / class_sum(a)).value for a in views]
    c = [(class_sum(a.minus_one()) / class_sum(a)).value for a in views]
    u = [(Scaled(class_count(a.mantissa)) / class_sum(a)).value for a in views]
    value: Real = 0.0
    gradients: list[Real] = [0.0] * len(views)
    for i, j in itertools.permutations(range(len(views)), 2):
        gap = p[i] - p[j]
        sign = where(gap == 0, 0.0, where(gap < 0, ops.constant(-1.0, gap), 1.0))
        distance = ops.class_sum(abs(gap))
        value = value + 0.5 * distance * c[i] * c[j]
        slope = (sign - ops.class_sum(sign * p[i])) * c[i] + distance * u[i]
        gradients[i] = gradients[i] + p[i] * slope * c[j]
    return value, (*gradients, None)
