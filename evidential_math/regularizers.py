"""The terms that published objectives are composed of, and the schedules of their weights.

Each term gives one value for each element of q's batch. Targets have exactly that shape, as for
the losses. `evidential_math.methods.Method` adds masks, weights and a reduction to any sum of them.
"""

import math
from typing import Any

from torch import Tensor
from torch.distributions import Distribution, kl_divergence

from . import _checks
from ._devices import widest
from ._weighting import spelled_out, weigh
from .families.base import Family, require_family
from .families.classes import penalties
from .families.classes.family import ClassFamily
from .families.dirichlet import Dirichlet  # noqa: F401  (the examples use it)
from .families.normal_inverse_gamma import NormalInverseGamma
from .families.normal_inverse_gamma import penalties as nig_penalties
from .kernels.evaluate import Input, Term, evaluate_sum

__all__ = [
    "calibration_penalty",
    "clipped_squared_error",
    "evidence_penalty",
    "exponential_ramp",
    "forward_kl",
    "information_penalty",
    "linear_ramp",
    "lp_loss",
    "masked_kl",
    "reverse_kl",
    "standardized_evidence_penalty",
]


def reverse_kl(q: Family, prior: Distribution | None = None) -> Tensor:
    """KL(q ‖ prior), in nats.

    Args:
        q: A member of any family.
        prior: A member of the same family, whose batch shape broadcasts to q's. For a `Dirichlet`
            or a `Beta` the default is the uniform distribution.

    >>> reverse_kl(Dirichlet([2.0, 3.0, 5.0]), Dirichlet([101.0, 1.0, 1.0]))
    tensor(175.1179)
    """
    require_family("q", q)
    return q._kl_to_uniform() if prior is None else kl_divergence(q, _checked_prior(q, prior))


def forward_kl(q: Family, prior: Distribution | None = None) -> Tensor:
    """KL(prior ‖ q), in nats. The arguments are those of `reverse_kl`.

    >>> forward_kl(Dirichlet([2.0, 2.0]))
    tensor(0.2082)
    """
    require_family("q", q)
    if prior is None:
        return kl_divergence(q._uniform(), q._canonical())
    return kl_divergence(_checked_prior(q, prior), q)


def masked_kl(q: Family, y: Any) -> Tensor:
    """KL(Dirichlet(ã) ‖ uniform), where ã is the concentration with the label's set to 1.

    It penalises evidence for the wrong classes alone. Source: Sensoy et al. (2018). It computes in
    float64, to keep a small relative error near the uniform distribution. As a method's term it
    has the loss's dtype, and an error of a few eps times the penalised evidence.

    Args:
        q: A `Dirichlet` or a `Beta`.
        y: Integer labels.

    >>> masked_kl(Dirichlet([2.0, 3.0, 5.0]), 0)
    tensor(1.0664)
    """
    return _of_labels(Term(penalties.masked_kl), q, y)


def lp_loss(q: Family, y: Any, p: float) -> Tensor:
    """(E‖e − θ‖ₚᵖ)^(1/p), with e the one-hot label: an upper bound on E‖e − θ‖ₚ.

    Source: Tsiligkaridis (2021).

    Args:
        q: A `Dirichlet` or a `Beta`.
        y: Integer labels.
        p: A finite order, at least 1. With 2, the square of the result is the outer Brier score.

    >>> lp_loss(Dirichlet([2.0, 3.0, 5.0]), 0, p=4) ** 4
    tensor(0.5804)
    """
    return _of_labels(Term(penalties.lp_loss, [_checked_order(p)]), q, y)


def information_penalty(q: Family, y: Any, *, diagonal: bool) -> Tensor:
    """½dᵀJd, where d = ã − 1, ã is as in `masked_kl`, and J is the Fisher information at ã.

    It approximates a Rényi divergence from the uniform distribution to second order.
    Source: Tsiligkaridis (2021).

    Args:
        q: A `Dirichlet` or a `Beta`.
        y: Integer labels.
        diagonal: Whether to keep J's diagonal alone, which gives ½Σdₖ²(ψ′(ãₖ) − ψ′(Σã)). All of J
            gives ½[Σdₖ²ψ′(ãₖ) − (Σd)²ψ′(Σã)], which stays bounded as evidence grows.

    >>> information_penalty(Dirichlet([2.0, 3.0, 5.0]), 0, diagonal=True)
    tensor(1.3853)
    """
    return _of_labels(_information(diagonal), q, y)


def calibration_penalty(
    q: Family, y: Any, *, balance: float | Tensor, epsilon: float = 0.0
) -> Tensor:
    """−λc·ln(1 − u + ε) where the label is the likeliest class, else −(1 − λ)(1 − c)·ln(u + ε).

    c is the largest predictive probability and u = K/S the vacuity, so that right answers are
    pushed to certainty and wrong ones to doubt. Of tied classes the first counts as the likeliest.
    Source: Bao et al. (2021).

    Args:
        q: A `Dirichlet` or a `Beta` whose concentrations are at least 1.
        y: Integer labels.
        balance: λ, from 0 to 1.
        epsilon: ε ≥ 0. Without it, a right answer that has no evidence at all gives inf.

    >>> calibration_penalty(Dirichlet([2.0, 3.0, 5.0]), 2, balance=1.0)
    tensor(0.1783)
    """
    require_family("q", q, ClassFamily)
    with _checks.together(q._like()):
        return _of_labels(_calibration(q, balance, epsilon), q, y)


def evidence_penalty(
    q: NormalInverseGamma,
    y: Any,
    *,
    nu_weight: float = 2.0,
    alpha_weight: float = 1.0,
    inverse_beta_weight: float = 0.0,
) -> Tensor:
    """|y − γ|·(c₁ν + c₂α + c₃/β): evidence, charged by the error.

    The three non-negative weights are c₁, c₂ and c₃. The defaults give the regulariser of Amini
    et al. (2020). The gradient flows through the error too.

    >>> evidence_penalty(NormalInverseGamma(0.5, 2.0, 3.0, 1.5), 1.7)
    tensor(8.4000)
    """
    named = {"nu": nu_weight, "alpha": alpha_weight, "inverse_beta": inverse_beta_weight}
    weights = [_checks.nonnegative(f"{name}_weight", x) for name, x in named.items()]
    require_family("q", q, NormalInverseGamma)
    return _evaluated(Term(nig_penalties.evidence, weights), q, y)


def standardized_evidence_penalty(q: NormalInverseGamma, y: Any, *, power: int) -> Tensor:
    """|(y − γ)/w|^power·(2ν + α), where w² = β(1 + ν)/(αν) is the predictive's squared scale.

    Noisy targets then no longer count against the evidence. ``power`` is 1 or 2, and the gradient
    flows through w too. Source: Meinert et al. (2023).

    >>> standardized_evidence_penalty(NormalInverseGamma(0.5, 2.0, 3.0, 1.5), 1.7, power=2)
    tensor(13.4400)
    """
    require_family("q", q, NormalInverseGamma)
    return _evaluated(Term(nig_penalties.standardized_evidence[_checked_power(power)]), q, y)


def clipped_squared_error(q: NormalInverseGamma, y: Any, *, mask: Any = None) -> Tensor:
    """r²·min(1, √U/|r|) for r = y − γ, with no gradient through the minimum.

    U is the smallest squared scale w² = β(1 + ν)/(αν) in the batch, so the gradient in γ is a
    Huber loss's. Source: Oh and Shin (2022), who also bound U by 2αw²(exp(ψ(α + ½) − ψ(α)) − 1).
    That is never the smaller bound, because ψ(α + ½) − ψ(α) > 1/(2α).

    Args:
        q: The predictions.
        y: Their targets.
        mask: Which elements count towards U, as for the losses. The others give 0.

    >>> clipped_squared_error(NormalInverseGamma(0.5, 2.0, 3.0, 1.5), 1.7)
    tensor(1.0392)
    """
    require_family("q", q, NormalInverseGamma)
    y, kept = spelled_out(q, *weigh(q, y, mask=mask))
    term = q._clipped_square(y, None if kept is None else kept != 0)
    return evaluate_sum([(1, term)], [Input(q.gamma), Input(y)], kept)


def linear_ramp(time: float | Tensor, duration: float) -> float | Tensor:
    """min(1, time/duration): a weight that rises from 0 to 1. A duration of 0 gives 1.

    ``time`` counts steps or epochs from 0, and may be fractional. As a scalar tensor it can change
    without making `torch.compile` compile again.

    >>> [linear_ramp(epoch, 10) for epoch in (0, 5, 20)]
    [0.0, 0.5, 1.0]
    """
    _checks.nonnegative("duration", duration)
    if not isinstance(time, Tensor):
        _checks.nonnegative("time", time)
    elif time.dim() > 0:
        raise ValueError(f"time must be a scalar, got shape {list(time.shape)}")
    if duration == 0:
        return 1.0
    if isinstance(time, Tensor):
        return (time.to(widest(time.device)) / duration).clamp(max=1)
    return min(1.0, time / duration)


def exponential_ramp(time: float | Tensor, duration: float, start: float) -> float | Tensor:
    """start^(1 − `linear_ramp`): a weight that rises from ``start``, in (0, 1], to 1.

    >>> [exponential_ramp(epoch, 50, 0.01) for epoch in (0, 25, 80)]
    [0.01, 0.1, 1.0]
    """
    if not 0 < start <= 1:
        raise ValueError(f"start must be above 0 and at most 1, got {start}")
    return start ** (1 - linear_ramp(time, duration))


def _checked_order(p: float) -> float:
    if not 1 <= p < math.inf:
        raise ValueError(f"p must be finite and at least 1, got {p}")
    return float(p)


def _checked_power(power: int) -> int:
    if power not in (1, 2):
        raise ValueError(f"power must be 1 or 2, got {power}")
    return int(power)


def _checked_prior(q: Family, prior: Distribution) -> Distribution:
    own, other = q.batch_shape, prior.batch_shape
    fits = all(n in (1, m) for n, m in zip(other[::-1], own[::-1], strict=False))
    if len(other) > len(own) or not fits:
        raise ValueError(f"prior has batch shape {list(other)}, but q has {list(own)}")
    return prior


def _require_labels(y: Tensor) -> None:
    if y.is_floating_point():
        raise TypeError(f"y must hold integer labels, got {y.dtype}: this term has no soft form")


def _calibration(q: Any, balance: float | Tensor, epsilon: float) -> Term:
    _checks.nonnegative("epsilon", epsilon)
    if not isinstance(balance, Tensor) and not 0 <= balance <= 1:
        raise ValueError(f"balance must be from 0 to 1, got {balance}")
    q._require_evidence()
    return Term(penalties.calibration, (balance, epsilon))


def _information(diagonal: bool) -> Term:
    return Term(penalties.diagonal_information if diagonal else penalties.full_information)


def _of_labels(term: Term, q: Any, y: Any) -> Tensor:
    require_family("q", q, ClassFamily)
    y = q._as_target(y)
    _require_labels(y)
    return _evaluated(term, q, y)


def _evaluated(term: Term, q: Any, y: Any) -> Tensor:
    """A term's value for each element, with the targets checked."""
    return q._canonical()._summed([(1, term)], weigh(q, y)[0])
