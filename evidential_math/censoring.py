"""The inner loss of a target that is only known to lie in an interval."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _checks
from ._devices import placed
from ._weighting import spelled_out, weigh
from .families.gamma import Gamma
from .families.normal_inverse_gamma import NormalInverseGamma
from .families.predictives import NegativeBinomial, StudentT
from .families.scalar import double
from .kernels.evaluate import Input
from .losses import Reduction, _strength
from .special.incomplete import log_complement

__all__ = ["censored_loss"]

# An interval with less than this share of the mass that it is cut from is integrated directly.
_NARROW = 1e-3


def censored_loss(
    q: NormalInverseGamma | Gamma,
    lower: Any = -math.inf,
    upper: Any = math.inf,
    *,
    entropy_weight: float | Tensor = 0.0,
    sample_weight: Any = None,
    mask: Any = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """−ln P(lower < y ≤ upper) − λ·H(q), under the predictive of q.

    Each element has its own kind of censoring: ``upper = inf`` says that y exceeded ``lower``, and
    ``lower = -inf`` that it did not exceed ``upper``. Equal bounds say that y was observed, and
    give the `inner_loss` of that value. For counts, "5 or more" is ``lower=4``.

    The loss stays accurate where the probability underflows. It has gradients in every parameter
    of q, and in real bounds; that of an observed value goes to ``lower``.

    Args:
        q: The predicted second-order distribution.
        lower: The excluded end, of exactly q's batch shape; a q without batch axes takes any
            shape. One of the two bounds may be a scalar, common to all elements.
        upper: The included end.
        entropy_weight: λ, as a number or a scalar tensor.
        sample_weight: A non-negative weight for each element, as for `inner_loss`.
        mask: True keeps an element. The others add nothing, even if their bounds are NaN.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, as for `inner_loss`.

    Returns:
        The loss, in float64 if q or a bound is, and otherwise in float32.

    Raises:
        ValueError: If a shape or an option is wrong, or if q checks values and a kept element has
            a NaN bound, ``lower > upper``, equal infinite bounds, or for a `Gamma` a bound that is
            not a count (``lower`` may be −1). Unchecked, such an element gives NaN.

    >>> q = NormalInverseGamma(0.0, 1.0, 2.0, 1.0)
    >>> censored_loss(q, lower=2.0)
    tensor(2.8463)
    >>> time, event = torch.tensor([2.0, 2.0]), torch.tensor([True, False])
    >>> censored_loss(q, time, torch.where(event, time, math.inf), reduction="none")
    tensor([2.7137, 2.8463])
    """
    if not isinstance(q, NormalInverseGamma | Gamma):
        kind = f"{type(q).__module__}.{type(q).__qualname__}"
        raise TypeError(f"q must be an evidential_math NormalInverseGamma or Gamma, got {kind}")
    lower, upper = _aligned(q, q._as_target(lower), q._as_target(upper))
    dtype = torch.promote_types(q._like().dtype, torch.promote_types(lower.dtype, upper.dtype))
    blank = torch.zeros_like(lower, dtype=dtype)
    lower, upper = double(lower), double(upper)
    if isinstance(q, Gamma):  # counts have no gradient
        lower, upper = lower.detach(), upper.detach()
    with _checks.together(blank):
        _, weight = spelled_out(q, *weigh(q, blank, reduction, sample_weight, mask=mask))
        strength = _strength(q, blank, entropy_weight)
        if weight is not None:
            kept = double(weight) != 0
            lower, upper = lower.where(kept, -math.inf), upper.where(kept, math.inf)
        valid = _valid(q, lower, upper)

    # One conversion, so that the parts of a gradient are added before they are rounded.
    wide = q._from_inputs([Input(double(x.raw), x.link) for x in q._inputs])
    values = -_log_likelihood(wide, lower.where(valid, -math.inf), upper.where(valid, math.inf))
    values = torch.where(valid, values, math.nan).to(blank)
    if strength is not None:
        values = values - strength * q.entropy()
    if weight is not None:
        values = weight * torch.where(weight == 0, 0, values)
    return values if reduction == "none" else values.sum()


def _aligned(q: NormalInverseGamma | Gamma, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """The bounds in one shape, on q's device."""
    shapes = {x.shape for x in (lower, upper) if x.dim() > 0} or {torch.Size()}
    if len(shapes) > 1 or (q.batch_shape and shapes != {q.batch_shape}):
        raise ValueError(
            f"lower has shape {list(lower.shape)} and upper {list(upper.shape)}, but q has batch "
            f"shape {list(q.batch_shape)}; they must agree, though one bound may be a scalar"
        )
    (shape,), device = shapes, q._like().device
    return placed(lower, device).expand(shape), placed(upper, device).expand(shape)


def _valid(q: NormalInverseGamma | Gamma, lower: Tensor, upper: Tensor) -> Tensor:
    """Which elements describe a possible observation; an error for the others if q checks."""
    rules = [
        ("lower", lower, lower < math.inf, "finite or -inf"),
        ("upper", upper, upper > -math.inf, "finite or inf"),
        ("lower", lower, lower <= upper, "at most upper"),
    ]
    if isinstance(q, Gamma):
        whole = ((lower >= -1) & (lower == lower.floor())) | (lower == -math.inf)
        rules += [
            ("lower", lower, whole, "a count (0, 1, 2, ...), -1 or -inf"),
            ("upper", upper, (upper >= 0) & (upper == upper.floor()), "a count or inf"),
        ]
    if q._validate_args:
        for rule in rules:
            _checks.require(*rule)
    return torch.stack([rule[2] for rule in rules]).all(0)


def _log_likelihood(q: NormalInverseGamma | Gamma, lower: Tensor, upper: Tensor) -> Tensor:
    """ln P(lower < y ≤ upper), or ln p(y) where the bounds are equal."""
    predictive, observed = q.predictive(), lower == upper
    exact = predictive.log_prob(lower.where(observed, 0.0))
    ends = torch.stack([lower.where(~observed, -math.inf), upper.where(~observed, math.inf)])
    density: Callable[[Tensor], Tensor]
    if isinstance(predictive, StudentT):
        below, above, offsets = predictive._masses(ends)
        whole, log_rest = _from_centre(offsets, *_from_tail(below, above))
        density, spacing = predictive.log_prob, 0
    else:
        assert isinstance(predictive, NegativeBinomial)
        whole, log_rest = _from_tail(*predictive._log_tails(ends))
        density, spacing = predictive._log_mass, 1

    narrow = (log_rest > -_NARROW) & ends.isfinite().all(0)
    difference = whole + log_complement(torch.where(narrow, -1.0, log_rest))
    direct = _log_gauss_rule(
        density, ends[0].where(narrow, 0.0), ends[1].where(narrow, 1.0), spacing
    )
    return torch.where(observed, exact, torch.where(narrow, direct, difference))


def _from_tail(below: Tensor, above: Tensor) -> tuple[Tensor, Tensor]:
    """The interval's mass as m·(1 − c): ln m and ln c, for the smaller tail m that holds it."""
    left = below[1] < above[0]
    whole = torch.where(left, below[1], above[0])
    return whole, torch.where(left, below[0], above[1]) - whole


def _from_centre(offsets: Tensor, whole: Tensor, log_rest: Tensor) -> tuple[Tensor, Tensor]:
    """The same from the mass between the median and each end, where that is the smaller."""
    central = (offsets.abs() < 0.25).all(0)
    low, high = offsets
    # c is 0 unless the ends lie well to one side, where their difference may cancel.
    aside = central & (high - low < 0.5 * torch.maximum(high, -low))
    mass = torch.where(aside, torch.maximum(high, -low), (high - low).where(central, 1.0))
    rest = torch.where(aside, torch.maximum(low, -high), 1.0) / mass
    inner = torch.where(aside, rest.log(), -math.inf)
    return torch.where(central, mass.log(), whole), torch.where(central, inner, log_rest)


def _log_gauss_rule(
    log_density: Callable[[Tensor], Tensor], lower: Tensor, upper: Tensor, spacing: int
) -> Tensor:
    """ln of the integral over (lower, upper], or with spacing 1 of the sum over its integers.

    Three points, placed to match the interval's moments, are exact for a quintic.
    """
    width = upper - lower
    coarseness = (spacing / width).square() if spacing else torch.zeros_like(width)
    square = 0.15 - 0.35 * coarseness  # negative for a single count, which needs one point
    reach, outer = square.clamp(min=0).sqrt(), (1 - coarseness) / (24 * square)
    offsets = torch.stack([0.5 - reach, torch.full_like(reach, 0.5), 0.5 + reach])
    logs = log_density(lower + 0.5 * spacing + width * offsets)
    weights = torch.stack([outer, (1 - 2 * outer).abs(), outer])  # a 0 may round either way
    return width.log() + (weights.log() + logs).logsumexp(0)
