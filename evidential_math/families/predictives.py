"""The predictive distributions: torch's own classes, with the inner loss as their `log_prob`.

torch's formulas lose their digits at high evidence, so each keeps the family that it came from.
"""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, distributions
from torch.distributions.utils import lazy_property

from .._checks import readable
from ..formulas import count_entropies, entropies
from ..kernels.evaluate import evaluate
from ..special import incomplete, scaled
from ..special.gamma import log_gamma_half_step
from ..special.ops import LOG_2PI
from ..special.scaled import Scaled
from .closed_form import ClosedFormFamily
from .scalar import Scalar, double, doubled, exp_or_limit, log_product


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


class ScalarPredictive(Predictive, Scalar):
    """A predictive on the real line."""

    def _like(self) -> Tensor:
        return self._family._like()

    def _checked(self) -> bool:
        return self._family._validate_args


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


class Bernoulli(ScalarPredictive, distributions.Bernoulli):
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

    def _cdf(self, x: Tensor) -> Tensor:
        one, zero = map(doubled, self._family._inputs)
        steps = torch.where(x.isnan(), math.nan, (x >= 1).to(x.dtype))
        return torch.where((x >= 0) & (x < 1), (zero / (zero + one)).value, steps)

    def _quantile(self, below: Tensor, above: Tensor) -> Tensor:
        # Rounded as `cdf` rounds it, so that icdf(cdf(0)) is 0.
        first = self._cdf(above.new_zeros(())).to(below.dtype)
        ones = (below > first) | (above == 0)
        return torch.where((below + first).isnan(), math.nan, ones.double())


class StudentT(ScalarPredictive, distributions.StudentT):
    """Student's t with 2α degrees of freedom, centre γ and squared scale β(1 + ν)/(αν)."""

    def __init__(self, family: ClosedFormFamily) -> None:
        nu, self._alpha, beta = (x.positive() for x in family._inputs[1:])
        self._spread = beta * (1 + 1 / nu)
        self._family, self.df, self.loc = family, 2 * self._alpha.value, family._like()
        self.scale = (self._spread / self._alpha).sqrt().value
        distributions.Distribution.__init__(self, family.batch_shape, validate_args=False)

    @lazy_property
    def _chi2(self) -> distributions.Chi2:
        """What torch's sampler draws from. Its constructor would build this with a copy from the
        host, check it, and refuse a saturated α that rounds to 0."""
        return distributions.Chi2(self.df, validate_args=False)

    @property
    def mean(self) -> Tensor:
        """γ; nan for α ≤ ½."""
        return torch.where(self.df > 1, self.loc, torch.nan)

    @property
    def variance(self) -> Tensor:
        """β(1 + ν)/((α − 1)ν); inf for ½ < α ≤ 1, and nan for α ≤ ½, as in torch."""
        variance = scaled.over_excess(self._spread, self._alpha.minus_one())
        return torch.where(self.df > 1, variance, torch.nan)

    def entropy(self) -> Tensor:
        """½ ln(2πβ(1 + ν)/ν) + lnΓ(α) − lnΓ(α + ½) + (α + ½)(ψ(α + ½) − ψ(α))."""
        return evaluate(entropies.normal_total, self._family._inputs[1:])

    def _standard(self) -> tuple[Tensor, Tensor, Scaled, Tensor]:
        """In float64: α, γ, the scale, and the density at the centre times the scale."""
        nu, alpha, beta = map(doubled, self._family._inputs[1:])
        peak = (-0.5 * (LOG_2PI + (1 / alpha).log1p().value) - log_gamma_half_step(alpha)).exp()
        return alpha.value, double(self._like()), (beta / alpha * (1 + 1 / nu)).sqrt(), peak

    def _masses(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """ln P(y ≤ x), ln P(y > x) and P(y ≤ x) − ½, each with a small relative error."""
        alpha, centre, scale, peak = self._standard()
        r = x - centre
        # ln t², whose tails these are, has no derivative at the centre, where the cdf is linear.
        linear = (r / scale.value).square() * (1 + 1 / alpha) < 1e-17
        w = 2 * log_product(1 / scale, torch.where(linear | r.isinf(), 1.0, r.abs()))
        w = torch.where(r.isinf(), math.inf, w)
        inside, outside = incomplete.log_tails(w.new_full((), 0.5), alpha, w)
        tangent = peak * (Scaled(torch.where(linear, r, 0.0)) / scale).value
        offset = torch.where(linear, tangent, 0.5 * r.sign() * inside.exp())
        tail = torch.where(linear, (-2 * tangent).log1p(), outside) - math.log(2)
        rest, left = (-tail.exp()).log1p(), (r < 0) & ~linear
        return torch.where(left, tail, rest), torch.where(left, rest, tail), offset

    def _cdf(self, x: Tensor) -> Tensor:
        below, _, offset = self._masses(x)
        return torch.where(offset < -0.25, below.exp(), 0.5 + offset)

    def _quantile(self, below: Tensor, above: Tensor) -> Tensor:
        alpha, centre, scale, peak = self._standard()
        left = double(below) < above
        tail = torch.where(left, double(below), above)
        tangent = (0.5 - tail) / peak
        linear = tangent.square() * (1 + 1 / alpha) < 1e-17
        outside = torch.where(linear, 0.5, 2 * tail)
        w = incomplete.quantile(tail.new_full((), 0.5), alpha, 1 - outside, outside)
        r = torch.where(linear, tangent * scale.value, exp_or_limit(0.5 * w + scale.log()))
        return centre + torch.where(left, -r, r)


class NegativeBinomial(ScalarPredictive, distributions.NegativeBinomial):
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

    def entropy(self) -> Tensor:
        """By quadrature, in bounded time at any rate; see `measures.total_entropy`."""
        return count_entropies.integrate(count_entropies.total, *self._family._inputs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return torch.poisson(self._family.sample(torch.Size(sample_shape)))

    def _log_tails(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """ln P(y ≤ x) and ln P(y > x). The first is ln I_p(α, ⌊x⌋ + 1), with p = β/(1 + β)."""
        alpha, beta = map(doubled, self._family._inputs)
        outside = (x < 0) | (x == math.inf)
        following = torch.where(outside, 1.0, x.floor() + 1)
        w = torch.where(outside, x.detach() * math.inf, log_product(beta / alpha, following))
        return incomplete.log_tails(alpha.value, following, w)

    def _log_mass(self, k: Tensor) -> Tensor:
        """ln p(k), continued to every real k > 0."""
        alpha, beta = map(doubled, self._family._inputs)
        return incomplete.log_density(alpha.value, k, log_product(beta / alpha, k)) - k.log()

    def _cdf(self, x: Tensor) -> Tensor:
        return self._log_tails(x)[0].exp()

    @torch.no_grad()
    def _quantile(self, below: Tensor, above: Tensor) -> Tensor:
        """By bisection, between a count whose cdf is too small and one whose cdf is not."""
        alpha, beta = map(doubled, self._family._inputs)
        mean, deviation = (alpha / beta).value, (alpha * (1 + beta)).sqrt() / beta
        odds = (double(below).sqrt() / above.sqrt()).where((below > 0) & (above > 0), 1.0)
        # Cantelli's inequality
        low = (mean - deviation.value / odds).floor().clamp(min=0) - 1
        high = (mean + deviation.value * odds).ceil()
        for _ in range(66):  # 10 steps find the exponent, and the rest the digits
            geometric = (low + 2).sqrt() * high.sqrt()
            middle = torch.where(high > 4 * (low + 2), geometric, 0.5 * (low + high)).floor()
            between = (low < middle) & (middle < high)
            if readable(between) and not between.any():
                break
            # Rounded as `cdf` rounds it, so that icdf(cdf(k)) is k.
            reached = self._cdf(middle).to(below.dtype) >= below
            low = torch.where(between & ~reached, middle, low)
            high = torch.where(between & reached, middle, high)
        high = torch.where(below == 0, 0.0, torch.where(above == 0, math.inf, high))
        return torch.where(below.isnan(), math.nan, high)
