"""The marginals that are not families themselves."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import constraints

from .. import _checks
from ..special.gamma import digamma_remainder
from ..special.scaled import over, over_excess, where
from .gamma import Gamma
from .scalar import Scalar, double, exp_or_limit


class InverseGamma(Scalar):
    """The law of 1/X for X ~ Gamma(α, β), with the density β^α x^(−α − 1) e^(−β/x)/Γ(α)."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.positive
    has_rsample = True

    def __init__(self, reciprocal: Gamma) -> None:
        self._reciprocal = reciprocal
        super().__init__(reciprocal.batch_shape, validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return type(self)(self._reciprocal.expand(batch_shape))

    @property
    def concentration(self) -> Tensor:
        return self._reciprocal.concentration

    @property
    def rate(self) -> Tensor:
        return self._reciprocal.rate

    @property
    def mean(self) -> Tensor:
        """β/(α − 1); inf for α ≤ 1."""
        alpha, beta = (x.positive() for x in self._reciprocal._inputs)
        return over_excess(beta, alpha.minus_one())

    @property
    def variance(self) -> Tensor:
        """β²/((α − 1)²(α − 2)); inf for α ≤ 2."""
        alpha, beta = (x.positive() for x in self._reciprocal._inputs)
        excess = alpha.minus_one()
        mean = beta / where(excess.mantissa > 0, excess, 1.0)
        slack = excess - 1.0  # divided first, since the square of the mean may overflow
        return over_excess(mean, slack) * where(slack.mantissa > 0, mean, 1.0).value

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return 1 / self._reciprocal.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._reciprocal.log_prob(1 / value) - 2 * value.log()

    def entropy(self) -> Tensor:
        """That of X, less 2·E ln X."""
        alpha, beta = (x.positive() for x in self._reciprocal._inputs)
        gap = over(digamma_remainder(alpha), alpha)  # ln α − ψ(α)
        return self._reciprocal.entropy() - 2 * ((alpha / beta).log() - gap)

    def _like(self) -> Tensor:
        return self._reciprocal._like()

    def _cdf(self, x: Tensor) -> Tensor:
        return self._reciprocal._log_tails(x, inverse=True)[1].exp()

    def _quantile(self, below: Tensor, above: Tensor) -> Tensor:
        return exp_or_limit(-self._reciprocal._log_quantile(above, double(below)))


class Marginal(Scalar):
    """A distribution held in float64, whose results have the dtype of the family it came from.

    Its parameters are sums or ratios of the family's, which float32 would round, or for a
    saturated head could not hold. They are attributes, under their names in torch.
    """

    has_rsample = True

    def __init__(self, exact: Scalar, like: Tensor, validate_args: bool) -> None:
        self._exact, self._empty = exact, like.new_empty(0)
        super().__init__(exact.batch_shape, validate_args=False)
        self._validate_args = validate_args

    def __getattr__(self, name: str) -> Tensor:
        if name.startswith("_") or name not in self.arg_constraints:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._exact, name).to(self._empty)

    def __repr__(self) -> str:
        return f"Marginal({type(self._exact).__name__}, batch_shape: {self.batch_shape})"

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return type(self)(self._exact.expand(tuple(batch_shape)), self._empty, self._validate_args)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return self._exact.arg_constraints

    @property
    def support(self) -> Any:
        return self._exact.support

    @property
    def mean(self) -> Tensor:
        return self._exact.mean.to(self._empty)

    @property
    def variance(self) -> Tensor:
        return self._exact.variance.to(self._empty)

    def entropy(self) -> Tensor:
        return self._exact.entropy().to(self._empty)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Independent draws. One that would round to an end of the support stays inside it."""
        limits = torch.finfo(self._empty.dtype)
        low = limits.tiny if hasattr(self.support, "lower_bound") else limits.min
        high = 1 - limits.eps / 2 if hasattr(self.support, "upper_bound") else limits.max
        return self._exact.rsample(torch.Size(sample_shape)).clamp(low, high).to(self._empty)

    def log_prob(self, value: Any) -> Tensor:
        x, dtype = self._argument("value", value)
        if self._validate_args:
            _checks.require("value", x, self.support.check(x), f"in the support, {self.support}")
        return self._exact.log_prob(double(x)).to(self._empty.device, dtype)

    def _like(self) -> Tensor:
        return self._empty

    def _cdf(self, x: Tensor) -> Tensor:
        return self._exact._cdf(x)

    def _quantile(self, below: Tensor, above: Tensor) -> Tensor:
        return self._exact._quantile(below, above)
