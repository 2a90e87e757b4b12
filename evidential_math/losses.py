"""The two second-order losses of Jürgens et al. (2024), equations 2 and 3."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from . import _checks
from ._devices import placed
from ._memory import require_dense
from ._weighting import may_occur, result_dtype, spelled_out, weigh
from .families.base import Base, Family, Position, require_family
from .kernels import cache

__all__ = ["inner_loss", "outer_loss"]

Reduction = Literal["mean", "sum", "none"]
_Options = tuple[Position, Base, Reduction, int]  # the last is the ignored label


def inner_loss(
    q: Family,
    y: Any,
    *,
    base: Base = "nll",
    entropy_weight: float | Tensor = 0.0,
    sample_weight: Any = None,
    class_weight: Any = None,
    mask: Any = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Tensor:
    """L(y, E p(· | θ)) − λ·H(q): the base loss of the predictive, with an entropy bonus.

    With the NLL this is −ln p(y), the negative log marginal likelihood. For real targets it is
    the logarithm of a density, so it may be negative. For a NIG it is inf, with nan in its
    gradient, once ν(y − γ)²/(2β(1 + ν)) overflows: in float32 from |y − γ| = 2.6e19·√(β(1 + ν)/ν).
    ``q.predictive().log_prob(y)`` has no such limit.

    Args:
        q: The predicted second-order distribution.
        y: Targets of exactly q's batch shape, followed by that of one observation; a q without
            batch axes takes any number. For classes, integers are labels and floating-point
            values are soft labels, whose loss is Σyₖ·loss(k).
        base: ``"nll"``, or ``"squared"``: the Brier score for classes, and the squared error of
            the mean for real values and counts.
        entropy_weight: λ, as a number or a scalar tensor.
        sample_weight: A non-negative weight for each element. It has as many axes as the
            elements, and may have length 1 along any of them.
        class_weight: K non-negative weights. An element takes that of its label. A soft label's
            loss is Σwₖyₖ·loss(k), and it counts as Σwₖyₖ in the mean.
        mask: Booleans, shaped like ``sample_weight``: True keeps an element. The others add
            nothing to the loss or its gradient, even if their target is NaN.
        ignore_index: An integer class label that is dropped like a masked element.
        reduction: ``"mean"`` divides by the kept elements' total weight, and gives 0 if there is
            none. ``"sum"`` does not divide. ``"none"`` returns each element's weighted loss.

    Returns:
        The loss, in float64 if q or y is, and otherwise in float32. Masks and weights cover the
        entropy term too.

    Raises:
        ValueError: If a shape or an option is wrong, or if q checks values and a kept target or
            a weight is invalid. Unchecked, a bad label or count gives NaN.

    >>> import evidential_math as em
    >>> inner_loss(em.NormalInverseGamma(0.5, 2.0, 3.0, 1.5), 1.7)
    tensor(1.7883)
    """
    options: _Options = "inner", base, reduction, ignore_index
    return _loss(q, y, options, entropy_weight, sample_weight, class_weight, mask)


def outer_loss(
    q: Family,
    y: Any,
    *,
    base: Base = "nll",
    entropy_weight: float | Tensor = 0.0,
    sample_weight: Any = None,
    class_weight: Any = None,
    mask: Any = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Tensor:
    """E L(y, p(· | θ)) − λ·H(q): the expected base loss, with an entropy bonus.

    With the NLL this is −E ln p(y | θ). It is never below the inner loss. The arguments are those
    of `inner_loss`. The squared loss of a `NormalInverseGamma` is inf for α ≤ 1, where μ has no
    variance.

    >>> import evidential_math as em
    >>> outer_loss(em.Dirichlet([2.0, 2.0]), 0, base="squared")
    tensor(0.6000)
    """
    options: _Options = "outer", base, reduction, ignore_index
    return _loss(q, y, options, entropy_weight, sample_weight, class_weight, mask)


def _loss(
    q: Any,
    y: Any,
    options: _Options,
    entropy_weight: float | Tensor,
    sample_weight: Any,
    class_weight: Any,
    mask: Any,
) -> Tensor:
    position, base, reduction, label = options
    if base not in ("nll", "squared"):
        raise ValueError(f"base must be 'nll' or 'squared', got {base!r}")
    caller = None
    # A call without weights goes straight to the kernel that its like came to before.
    if (
        sample_weight is class_weight is mask is None
        and not torch.compiler.is_compiling()
        and getattr(q, "_held", None)
        and type(y) is Tensor
        and type(reduction) is str
        and type(label) is int
        and type(entropy_weight) is float
        and math.isfinite(entropy_weight)
    ):
        require_dense("y", y)
        parameters, links = zip(*q._held, strict=True)
        tensors, ignoring = [*parameters, y], may_occur(label, q, y)
        name = type(q), links, options, entropy_weight == 0, ignoring
        if known := cache.CALLS.get(key := cache.key_of(name, tensors)):
            numbers = {len(tensors): -entropy_weight} if entropy_weight else {}
            if q._validate_args:
                with _checks.together(y):
                    q._check_target(y.masked_fill(y == label, 0) if ignoring else y)
            if ignoring and reduction == "mean":
                tensors.append(known.share(y, label))
            return known(tensors, numbers)
        caller = cache.Caller(key, tensors)

    require_family("q", q)
    with _checks.together(q._as_held()):
        y, weight = weigh(q, y, reduction, sample_weight, class_weight, mask, label, True)
        strength = _strength(q, y, entropy_weight)
    total = reduction != "none"
    if q._elementwise:
        return q._summed(q._terms(position, base, y, strength), y, weight, total, caller)
    y, weight = spelled_out(q, y, weight)
    return q._loss(position, base, y, strength, weight, total)


def _strength(q: Family, y: Tensor, entropy_weight: float | Tensor) -> float | Tensor | None:
    """λ, checked, or None if the entropy is not needed."""
    if not isinstance(entropy_weight, Tensor):
        if not -math.inf < entropy_weight < math.inf:
            raise ValueError(f"entropy_weight must be finite, got {entropy_weight}")
        return None if entropy_weight == 0 else float(entropy_weight)
    require_dense("entropy_weight", entropy_weight)
    if entropy_weight.dim() > 0:
        raise ValueError(f"entropy_weight must be a scalar, got shape {list(entropy_weight.shape)}")
    if q._validate_args:
        _checks.require_finite("entropy_weight", entropy_weight)
    return placed(entropy_weight, q._as_held().device, result_dtype(q, y))
