"""The predictive distributions: torch's own classes, with the inner loss as their `log_prob`.

torch's formulas lose their digits at high evidence, so each keeps the family that it came from.
"""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, distributions

from ..special import scaled
from ..special.gamma import digamma_half_step, log_gamma_half_step
from ..special.ops import LOG_2PI
from .closed_form import ClosedFormFamily


class Predictive(distributions.Distribution):
    """p(y) = E p(y | θ), for θ from a family."""

    _family: ClosedFormFamily

    def __init__(self, family: ClosedFormFamily, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs, validate_args=False)  # type: ignore[misc]
        self._family = family

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return self._family.expand(batch_shape).predictive()  # type: ignore[return-value]

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._family._loss("inner", "nll", self._family._observed(value, "value"))


def _class_probabilities(family: ClosedFormFamily) -> tuple[Tensor, Tensor]:
    """p = a/S, and ln p with a small relative error even where p is nearly 1."""
    a = family._operands()[0].positive()
    return (a / scaled.class_sum(a)).value, -(scaled.sum_of_others(a) / a).log1p().value


class Categorical(Predictive, distributions.Categorical):
    """Categorical(a/S), the predictive of a Dirichlet."""

    def __init__(self, family: ClosedFormFamily) -> None:
        probs, logits = _class_probabilities(family)
        super().__init__(family, probs=probs)
        self.probs, self.logits = probs, logits  # torch would clamp the probabilities

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._family._as_target(value)
        if value.is_floating_point():  # as in torch, these are class indices, not soft labels
            value = torch.where(value == value.floor(), value, -1).long()
        return super().log_prob(value)


class Bernoulli(Predictive, distributions.Bernoulli):
    """Bernoulli(a₁/(a₁ + a₀)), the predictive of a Beta."""

    def __init__(self, family: ClosedFormFamily) -> None:
        self._pair, self._log_pair = _class_probabilities(family)
        super().__init__(family, probs=self._pair[..., 1])
        self.logits = self._log_pair[..., 1] - self._log_pair[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._pair[..., 0] * self._pair[..., 1]

    def entropy(self) -> Tensor:
        return -(self._pair * self._log_pair).sum(-1)


class StudentT(Predictive, distributions.StudentT):
    """Student's t with 2α degrees of freedom, centre γ and squared scale β(1 + ν)/(αν)."""

    def __init__(self, family: ClosedFormFamily) -> None:
        nu, self._alpha, beta = (x.positive() for x in family._inputs[1:])
        self._square = beta / self._alpha * ((1 + nu) / nu)
        super().__init__(family, 2 * self._alpha.value, family._like(), self._square.sqrt().value)

    @property
    def variance(self) -> Tensor:
        """β(1 + ν)/((α − 1)ν); inf for ½ < α ≤ 1, and nan for α ≤ ½, as in torch."""
        variance = scaled.over_excess(self._square * self._alpha, self._alpha.minus_one())
        return torch.where(self.df > 1, variance, torch.nan)

    def entropy(self) -> Tensor:
        """½ ln(2πβ(1 + ν)/ν) + lnΓ(α) − lnΓ(α + ½) + (α + ½)(ψ(α + ½) − ψ(α))."""
        alpha, step = self._alpha, digamma_half_step(self._alpha)
        peak = 0.5 * (LOG_2PI + (self._square * (1 + 1 / alpha)).log()) + log_gamma_half_step(alpha)
        return peak + step + scaled.over(0.5 * step, alpha)


class NegativeBinomial(Predictive, distributions.NegativeBinomial):
    """The negative binomial with mean α/β and variance α(1 + β)/β², the predictive of a Gamma."""

    def __init__(self, family: ClosedFormFamily) -> None:
        self._alpha, self._beta = (x.positive() for x in family._inputs)
        super().__init__(family, self._alpha.value, logits=-self._beta.log())
        self.probs = (1 / (1 + self._beta)).value

    @property
    def mean(self) -> Tensor:
        return (self._alpha / self._beta).value

    @property
    def variance(self) -> Tensor:
        return (self._alpha / self._beta * (1 + 1 / self._beta)).value

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return torch.poisson(self._family.sample(torch.Size(sample_shape)))
