"""Registers the KL divergences of the first-order heads' outputs, from logarithms.

torch's formulas need the parameters themselves, which a saturated head rounds to 0 or inf.
"""

from typing import Any

import torch
from torch import Tensor, distributions

from .._devices import wide
from ..families.classes.labels import register_label_kl
from ..families.divergence import deviance_of_logs, register_with_twin, rounded
from ..families.sampling import widened
from ..special.scaled import Scaled
from . import likelihoods


def _log_rate(law: Any) -> Tensor:
    ours = isinstance(law, likelihoods.Poisson)
    return widened(law._inputs[0]).log() if ours else wide(law.rate).log()


def _log_deviation(law: Any) -> Tensor:
    if not isinstance(law, likelihoods.Normal):
        return wide(law.scale).log()
    return widened(law._inputs[1]).log() * (1.0 if law._is_scale else 0.5)


def _factors(law: Any) -> tuple[Tensor, Tensor]:
    """U and ln d, where the covariance has the Cholesky factor U·diag(d)."""
    if isinstance(law, likelihoods.MultivariateNormal):
        return wide(law._unit_tril), 0.5 * widened(law._variances).log()
    tril = wide(law.scale_tril)
    diagonal = tril.diagonal(dim1=-2, dim2=-1)
    return tril / diagonal.unsqueeze(-2), diagonal.log()


def _gaussian(shift: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """KL(N(shift, p²) ‖ N(0, q²)) = ½[(shift/q)² + p²/q² − 1 − ln(p²/q²)]."""
    gap = 2 * (log_p - log_q)
    return 0.5 * (Scaled(shift, -log_q).value.square() + (gap.expm1() - gap))


def _normal(p: Any, q: Any) -> Tensor:
    divergence = _gaussian(wide(p.loc) - wide(q.loc), _log_deviation(p), _log_deviation(q))
    return rounded(divergence, p.loc, q.loc)


def _multivariate_normal(p: Any, q: Any) -> Tensor:
    """That of each of q's innovations, plus the correlation that p leaves among them."""
    if p.event_shape != q.event_shape:
        shapes = f"{list(p.event_shape)} and {list(q.event_shape)}"
        raise ValueError(f"the distributions' event shapes must be equal, got {shapes}")
    (unit_p, log_p), (unit_q, log_q) = _factors(p), _factors(q)
    differences = (wide(p.loc) - wide(q.loc)).unsqueeze(-1), unit_p - unit_q
    shift, shear = (torch.linalg.solve_triangular(unit_q, x, upper=False) for x in differences)
    correlation = Scaled(shear, log_p.unsqueeze(-2) - log_q.unsqueeze(-1)).value.square().sum(-1)
    divergence = (_gaussian(shift.squeeze(-1), log_p, log_q) + 0.5 * correlation).sum(-1)
    return rounded(divergence, p.loc, q.loc)


def _poisson(p: Any, q: Any) -> Tensor:
    return rounded(deviance_of_logs(_log_rate(p), _log_rate(q)), p.rate, q.rate)


def _bernoulli_poisson(p: Any, q: Any) -> Tensor:
    log_rate = _log_rate(q)
    return rounded(log_rate.exp() - p.probs * log_rate - p.entropy(), p.probs, q.rate)


distributions.register_kl(distributions.Bernoulli, likelihoods.Poisson)(_bernoulli_poisson)
register_label_kl(likelihoods.Bernoulli, distributions.Bernoulli)
register_label_kl(likelihoods.Categorical, distributions.Categorical)
register_with_twin(likelihoods.Normal, distributions.Normal, _normal)
register_with_twin(likelihoods.Poisson, distributions.Poisson, _poisson)
register_with_twin(
    likelihoods.MultivariateNormal, distributions.MultivariateNormal, _multivariate_normal
)
