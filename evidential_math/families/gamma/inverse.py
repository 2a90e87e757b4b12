"""The inverse Gamma distribution, which is the marginal of a Gaussian family's variance."""

from collections.abc import Sequence
from typing import Any, Self

from torch import Tensor, distributions
from torch.distributions import constraints

from ...special.gamma import digamma_remainder
from ...special.scaled import over, over_excess, root_over_excess, where
from ..partial_moments import Pearson, on_host, partial_moments
from ..sampling import exponentials, widened
from ..scalar import Scalar, double, exp_or_limit
from .distribution import Gamma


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

    @property
    def stddev(self) -> Tensor:
        alpha, beta = (widened(x) for x in self._reciprocal._inputs)
        excess = alpha.minus_one()
        mean = beta / where(excess.mantissa > 0, excess, 1.0)
        return root_over_excess(mean * mean, excess - 1.0).to(self._like().dtype)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return exponentials(-self._reciprocal._log_draws(sample_shape), self._like().dtype)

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


@partial_moments.register(InverseGamma)
@partial_moments.register(distributions.InverseGamma)
def _moments(marginal: Any) -> Pearson:
    a, b = on_host(marginal, "concentration", "rate")
    law = InverseGamma(Gamma(a, b, validate_args=False))
    return Pearson(law, law.mean, lambda x: x * x / (a - 1))
