"""What the Bernoulli and the categorical likelihood share. Their centre is the logits."""

import math

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from .._scipy import half_step
from ..coordinates import excess, relative
from ..likelihood import Likelihood, Parts

_LARGEST_LEAD = 20.0  # of one logit over the next, at which float64 still resolves 1 − p


class ClassLikelihood(Likelihood):
    parts = {"probs": constraints.unit_interval}
    _centre_is = "logits"

    def _pooled(self, samples: Parts) -> Distribution:
        return self.distribution({"probs": samples["probs"].mean(0)})

    def _has_spread(self, samples: Parts) -> Tensor:
        valid = [x.isfinite() for x in self._moments(samples["probs"].double())]
        return torch.stack([x.reshape(len(x), -1).all(-1) for x in valid]).all(0)

    def _moments(self, probs: Tensor) -> tuple[Tensor, Tensor]:
        """ln p and ln S, where Var θₖ = pₖ(1 − pₖ)/(S + 1) holds in the sum over the classes.

        Moments, because a classifier's samples round to 0 and 1, where they have no likelihood.
        """
        total = (probs * (1 - probs)).mean(0).sum(-1) / probs.var(0, correction=0).sum(-1)
        return probs.mean(0).log(), total.log() - excess(len(probs))


def add_up(probs: Tensor) -> bool:
    """Whether samples [members, inputs, ..., K] are of K classes, and not of K binary labels."""
    slack = max(1e-3, torch.finfo(probs.dtype).eps if probs.is_floating_point() else 0)
    several = probs.dim() > 2 and probs.shape[-1] > 1
    return several and all(((x.cpu().double().sum(-1) - 1).abs() < slack).all() for x in probs)


def logit_deviation(log_mean: Tensor, log_total: Tensor) -> Tensor:
    """1/√(Sp(1 − p)), up to 1."""
    return relative(log_total + log_mean + (-log_mean.expm1()).log())


def unsaturated(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The probabilities once the largest logit's lead is capped, and how much was taken off it."""
    first, second = logits.topk(2).values.split(1, -1)
    capped = logits.minimum(second + _LARGEST_LEAD)
    return capped.softmax(-1), (first - second - _LARGEST_LEAD).relu()


def log_concentrations(logits: Tensor, variance: Tensor) -> Tensor:
    """The Dirichlet for normal logits, any two of which differ with this variance v.

    Its mean p is MacKay's (1992) approximation of theirs. With H = diag p − ppᵀ, their total
    variance in p is about v·tr(H²)/2, and a Dirichlet's is about tr(H)/S. That gives its total S.
    """
    logits = logits / (1 + math.pi / 8 * variance).sqrt()
    p, excess = unsaturated(logits)
    # tr(H²) in positive terms: the diagonal, and twice the pairs j < k.
    squares = p.square()
    pairs = squares[..., 1:] * squares.cumsum(-1)[..., :-1]
    trace_of_square = (p * (1 - p)).square().sum(-1, True) + 2 * pairs.sum(-1, True)
    total = 2 * (p * (1 - p)).sum(-1, True) / (variance * trace_of_square)
    return total.log() + excess + logits.log_softmax(-1)


def beta_gaps(logs: Tensor) -> Tensor:
    """Gini's mean difference of each marginal of a Dirichlet."""
    a = logs.clamp(-300, 300).exp()
    total = a.sum(-1, keepdim=True)
    steps = half_step(a) * half_step(total - a) / half_step(total)
    return 2 / math.sqrt(math.pi) * steps / total
