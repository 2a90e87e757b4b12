"""The mode and the KL divergence of a label's distribution, from logits.

torch's work from the probabilities, which high evidence rounds to 0, ½ or 1.
"""

import math
from typing import Any

import torch
from torch import Tensor, distributions
from torch.nn.functional import logsigmoid

from ..._devices import wide
from ..._torch_internals import is_given_by_probs
from ..closed_form import broadcast
from ..divergence import deviance_of_logs, register_with_twin, rounded
from ..predictive import Predictive


def likelier_label(margin: Tensor) -> Tensor:
    """1 where the margin is positive, 0 where it is negative, and nan for a tie."""
    return torch.where(margin.abs() > 0, (margin > 0).to(margin.dtype), math.nan)


def register_label_kl(ours: type, twin: type) -> None:
    """Use our formula between a Bernoulli or a Categorical of ours and any other of its kind."""
    register_with_twin(ours, twin, _kl)


def _kl(p: Any, q: Any) -> Tensor:
    log_p, log_q = _log_probabilities(p), _log_probabilities(q)
    if log_p.shape != log_q.shape:
        broadcast({"p's probabilities": log_p.shape, "q's": log_q.shape})
    return rounded(deviance_of_logs(log_p, log_q).sum(-1), p.probs, q.probs)


def _log_probabilities(law: Any) -> Tensor:
    """Those of all the labels, on the last axis and in the widest dtype."""
    binary = isinstance(law, distributions.Bernoulli)
    if isinstance(law, Predictive) or not is_given_by_probs(law):
        logits = wide(law.logits)
        return logsigmoid(torch.stack([-logits, logits], -1)) if binary else logits
    probs = wide(law.probs)  # torch would clamp them before it takes their logits
    probs = torch.stack([1 - probs, probs], -1) if binary else probs
    return torch.where(probs == 0, -math.inf, torch.where(probs == 0, 1.0, probs).log())
