"""The normal-inverse-gamma family, over the mean and the variance of a Gaussian."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import constraints

from ... import _checks
from ..._devices import placed, wide
from ...kernels.evaluate import Input, Term, evaluate, evaluate_parts
from ...special.links import lower_bound_of
from ...special.scaled import Scaled, over_excess, root_over_excess
from .. import intervals
from ..base import Decomposition
from ..closed_form import ClosedFormFamily, stretched
from ..fitting import as_samples, centred
from ..gamma import Gamma
from ..gamma.inverse import InverseGamma
from ..marginal import Marginal
from ..partial_moments import Pearson, on_host, partial_moments
from ..sampling import displaced, exponentials, log_gamma_draws, widened
from ..scalar import Scalar, double
from . import fitting, formulas, fusion, measures, penalties
from .chart import GaussianChart
from .predictive import StudentT


class NormalInverseGamma(ClosedFormFamily):
    """NIG(γ, ν, α, β) over θ = (μ, σ²), the mean and the variance of a Gaussian likelihood.

    σ² ~ InvGamma(α, β) and μ | σ² ~ N(γ, σ²/ν). θ has shape [..., 2]; an observation is a real
    number. Any α > 0 is allowed, but the variances exist only for α > 1.

    Args:
        gamma: The location γ.
        nu: ν > 0, the evidence for the mean.
        alpha: α > 0; 2α is the evidence for the variance.
        beta: The scale β > 0.
        validate_args: Whether to check values. They are checked unless this is False.

    >>> q = NormalInverseGamma(0.5, 2.0, 3.0, 1.5)
    >>> q.predictive().log_prob(1.7)
    tensor(-1.7883)
    """

    arg_constraints = {
        "gamma": constraints.real,
        "nu": constraints.positive,
        "alpha": constraints.positive,
        "beta": constraints.positive,
    }
    support = constraints.independent(
        constraints.cat([constraints.real, constraints.positive], dim=-1), 1
    )
    _formulas, _natural_size = formulas, 2
    _observes, _chart = "numbers", GaussianChart

    def __init__(
        self, gamma: Any, nu: Any, alpha: Any, beta: Any, validate_args: bool | None = None
    ) -> None:
        super().__init__(gamma, nu, alpha, beta, validate_args=validate_args)

    @classmethod
    def fit(cls, samples: Any) -> Self:
        """The maximum-likelihood member for n ≥ 2 samples of (μ, σ²), of shape [n, ..., 2].

        Raises:
            ValueError: If a sample is not finite or its σ² is not positive, or if all the μ or all
                the σ² of an element are equal.

        >>> q = NormalInverseGamma.fit([[0.0, 1.0], [1.0, 0.5], [3.0, 0.25]])
        >>> q.gamma, q.nu, q.alpha, q.beta
        (tensor(2.), tensor(0.3000), tensor(3.4012), tensor(1.4577))
        """
        theta = as_samples(samples, "2")
        _checks.require_finite("samples", theta)
        _checks.require_positive("the samples of the variance", theta[..., 1])
        fitted = fitting.maximum_likelihood(*double(theta).unbind(-1))
        gamma, nu, alpha, beta = (x.to(theta) for x in fitted)
        return cls(gamma, nu, alpha, beta)

    @classmethod
    def implied_optimum(cls, observations: Tensor, count: Tensor) -> Self:
        """NIG(ȳ, count, (count − 3)/2, count·s²/2), with the biased variance s²."""
        _checks.require_finite("observations", observations)
        requirement = "below 1/3, or the objective has no minimum"
        _checks.require("entropy_weight", 1 / count, count > 3, requirement)
        variance = centred(observations).square().mean(0)
        _checks.require_between("the observations' variance", variance, 0, math.inf, "positive")
        return cls(observations.mean(0), count, (count - 3) / 2, count * variance / 2)

    @classmethod
    def _natural_posterior(cls, log_n: Tensor, z: Tensor) -> Self:
        """ν = 1 + n, γ = n·z₁/ν, α = ν/2 and β = ½(100 + n·exp(−z₂) + n·z₁²/ν)."""
        (mean, log_precision), nu = z.unbind(-1), Input(log_n, "1+exp")
        gamma = log_n.sigmoid() * mean
        log_scatter = torch.logaddexp((100 + gamma * mean).log(), log_n - log_precision)
        alpha, beta = (Input(x - math.log(2), "exp") for x in (nu.positive().log(), log_scatter))
        return cls._from_inputs([Input(gamma), nu, alpha, beta])

    @property
    def gamma(self) -> Tensor:
        return self._inputs[0].value()

    @property
    def nu(self) -> Tensor:
        return self._inputs[1].value()

    @property
    def alpha(self) -> Tensor:
        return self._inputs[2].value()

    @property
    def beta(self) -> Tensor:
        return self._inputs[3].value()

    @property
    def mean(self) -> Tensor:
        """(γ, β/(α − 1)). The first is nan for α ≤ ½, and the second inf for α ≤ 1."""
        _, alpha, beta = (x.positive() for x in self._inputs[1:])
        location = torch.where(alpha.value > 0.5, self.gamma, math.nan)
        return torch.stack([location, over_excess(beta, alpha.minus_one())], -1)

    @property
    def variance(self) -> Tensor:
        """(β/((α − 1)ν), β²/((α − 1)²(α − 2))): inf for α ≤ 1 and for α ≤ 2 respectively."""
        nu, alpha, beta = (x.positive() for x in self._inputs[1:])
        noise = InverseGamma(Gamma._from_inputs(self._inputs[2:]))
        return torch.stack([over_excess(beta / nu, alpha.minus_one()), noise.variance], -1)

    @property
    def stddev(self) -> Tensor:
        nu, alpha, beta = (x.positive() for x in self._inputs[1:])
        noise = InverseGamma(Gamma._from_inputs(self._inputs[2:]))
        return torch.stack([root_over_excess(beta / nu, alpha.minus_one()), noise.stddev], -1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws of (μ, σ²). One that would overflow, as for α near 0, is the largest number."""
        gamma, nu, alpha, beta = self._inputs
        dtype, shape = gamma.raw.dtype, torch.Size((*sample_shape, *self.batch_shape))
        log_variance = widened(beta).log() - log_gamma_draws(widened(alpha), shape)
        log_deviation = 0.5 * (log_variance - widened(nu).log())
        mean = displaced(gamma.raw, Scaled(torch.randn_like(log_deviation), log_deviation))
        return torch.stack([mean, exponentials(log_variance, dtype)], -1)

    def log_prob(self, value: Tensor) -> Tensor:
        """ln N(μ; γ, σ²/ν) + ln InvGamma(σ²; α, β), for (μ, σ²) on the last axis."""
        mean, variance = self._point(value).unbind(-1)
        theta = Input(mean), Input(variance, "identity")
        return evaluate(formulas.log_density, (*self._inputs, *theta))

    def predictive(self) -> StudentT:
        """Student's t with 2α degrees of freedom, centre γ and squared scale β(1 + ν)/(αν)."""
        return StudentT(self)

    def posterior(self, observations: Tensor) -> Self:
        """The conjugate update for n real observations along axis 0.

        ν grows by n and α by n/2, γ moves to (νγ + nȳ)/(ν + n), and β grows by
        ½Σ(y − ȳ)² + ½nν(ȳ − γ)²/(ν + n).
        """
        return self._updated(self._observed(observations, "observations", skip=1))

    def rescale(self, scale: Any, shift: Any = 0.0) -> Self:
        """The same belief about the targets sy + m: γ becomes sγ + m, and β becomes s²β.

        It takes a model of standardised targets back to their units. The result has q's dtype.

        Args:
            scale: s ≠ 0, such as the targets' standard deviation. It broadcasts with the batch.
            shift: m, such as their mean.

        >>> NormalInverseGamma(0.5, 2.0, 3.0, 1.5).rescale(10.0, 100.0)
        NormalInverseGamma(gamma: 105.0, nu: 2.0, alpha: 3.0, beta: 150.0)
        """
        s, m = self._units(scale, shift)
        gamma, nu, alpha, beta = self._inputs
        location = Input((s * gamma.raw.to(s.dtype) + m).to(gamma.raw.dtype))
        return self._from_inputs([location, nu, alpha, stretched(beta, s, 2)], self._validate_args)

    def marginals(self) -> dict[str, Scalar]:
        """The laws of μ and of σ².

        ``"mean"`` is Student's t with 2α degrees of freedom, centre γ and squared scale β/(αν).
        ``"variance"`` is InvGamma(α, β).

        >>> marginals = NormalInverseGamma(0.0, 4.0, 2.0, 1.0).marginals()
        >>> marginals["mean"].interval(0.95)
        (tensor(-0.9816), tensor(0.9816))
        >>> marginals["variance"].icdf(0.5)
        tensor(0.5958)
        """
        gamma, nu, alpha, beta = (Input(double(x.raw), x.link) for x in self._inputs)
        # μ has the law of an observation under NIG(γ, 1, α, β/2ν).
        one = Input(torch.ones_like(gamma.raw), "identity")
        scale = Input.of(0.5 * beta.positive() / nu.positive())
        laws = {
            "mean": StudentT(self._from_inputs([gamma, one, alpha, scale])),
            "variance": InverseGamma(Gamma._from_inputs([alpha, beta])),
        }
        return {name: Marginal(x, self._like(), self._validate_args) for name, x in laws.items()}

    def pseudo_counts(self) -> Tensor:
        return self.nu

    def total_entropy(self) -> Tensor:
        return evaluate(measures.total_entropy, self._inputs[1:])

    def aleatoric_entropy(self) -> Tensor:
        return evaluate(measures.aleatoric_entropy, self._inputs[1:])

    def mutual_information(self) -> Tensor:
        return evaluate(measures.information, self._inputs[1:])

    def expected_pairwise_kl(self) -> Tensor:
        _, nu, alpha, _ = self._inputs
        return evaluate(measures.pairwise_kl, (nu, alpha, Input(nu.raw.new_ones(()))))

    def variance_decomposition(self) -> Decomposition:
        _, nu, alpha, beta = self._inputs
        parts = measures.aleatoric_variance, measures.epistemic_variance
        return Decomposition(*evaluate_parts(parts, (alpha, beta, nu)))

    def censored_log_likelihood(self, lower: Tensor, upper: Tensor) -> Tensor:
        return intervals.log_probability(self._doubled().predictive(), lower, upper)

    def _require_evidence(self, strictly: bool = False) -> None:
        """A term that reads α − 1 as evidence needs that not to be negative."""
        (alpha, link), wanted = self._held[2], "above 1" if strictly else "at least 1"
        if link is None or link == "identity":
            if self._validate_args:
                _checks.require("alpha", alpha, alpha > 1 if strictly else alpha >= 1, wanted)
        elif (bound := lower_bound_of(link)) < 1:
            raise ValueError(f"alpha must be {wanted}, got a head with lower_bound={bound:g}")

    def _clipped_square(self, y: Tensor, kept: Tensor | None) -> Term:
        """The term of `regularizers.clipped_squared_error`."""
        fixed = [Input(x.detach(), link) for x, link in self._inputs[1:]]
        widths = evaluate(penalties.predictive_scale, fixed)
        widths = widths if kept is None else torch.where(kept, widths, math.inf)
        return Term(penalties.clipped_square, (y, widths.amin() if widths.numel() else 0.0))

    def _fused(self, others: Sequence[Self], rule: str | None) -> Self:
        if rule is not None:
            raise ValueError(f"a NormalInverseGamma has one rule of fusion, got rule={rule!r}")
        members = self, *others
        gamma, *positive = fusion.fused(
            [fusion.View(wide(q.gamma), *map(widened, q._inputs[1:])) for q in members]
        )
        precise = any(q.gamma.dtype == torch.float64 for q in members)
        dtype = torch.float64 if precise else torch.float32
        inputs = [Input(x.to(dtype), link) for x, link in (Input(gamma), *map(Input.of, positive))]
        return self._from_inputs(inputs)

    def _prior(self, mean: Tensor, variance: Tensor, kappa: float) -> Self:
        """That of `NormalInverseWishart` at D = 1, for each output."""
        alpha = 0.5 * (kappa + 3)
        numbers = [placed(x, variance.device, variance.dtype) for x in (kappa, alpha)]
        inputs = [Input(x, "identity") for x in (*numbers, alpha * variance)]
        location = mean if mean.dtype == torch.float64 else mean.float()
        return self._from_inputs([Input(location), *inputs])

    def _event(self, shape: torch.Size) -> torch.Size:
        return torch.Size((2,))


NormalInverseGamma._register_kl()


@partial_moments.register(torch.distributions.StudentT)
def _moments(marginal: Any) -> Pearson:
    df, loc, scale = on_host(marginal, "df", "loc", "scale")
    t = NormalInverseGamma(loc, 1, df / 2, df * scale**2 / 4, validate_args=False).predictive()
    return Pearson(t, t.mean, lambda x: (df * scale**2 + (x - loc) ** 2) / (df - 1))
