"""The probability of an interval, with its digits kept in a far tail and for a narrow interval."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..special.incomplete import log_complement

# An interval with less than this share of the mass that it is cut from is integrated directly.
_NARROW = 1e-3


class Cut(NamedTuple):
    """An interval's mass as m·(1 − c): a larger mass m, from which the share c is cut off."""

    log_whole: Tensor  # ln m
    log_rest: Tensor  # ln c
    log_density: Callable[[Tensor], Tensor]
    spacing: int  # 1 for counts, and 0 for real numbers


def log_probability(predictive: Any, lower: Tensor, upper: Tensor) -> Tensor:
    """ln P(lower < y ≤ upper), or ln p(y) where they are equal, by the predictive's ``_cut``."""
    observed = lower == upper
    exact = predictive.log_prob(lower.where(observed, 0.0))
    ends = torch.stack([lower.where(~observed, -math.inf), upper.where(~observed, math.inf)])
    whole, log_rest, density, spacing = predictive._cut(ends)
    narrow = (log_rest > -_NARROW) & ends.isfinite().all(0)
    difference = whole + log_complement(torch.where(narrow, -1.0, log_rest))
    direct = _log_gauss_rule(
        density, ends[0].where(narrow, 0.0), ends[1].where(narrow, 1.0), spacing
    )
    return torch.where(observed, exact, torch.where(narrow, direct, difference))


def cut_from_tail(below: Tensor, above: Tensor) -> tuple[Tensor, Tensor]:
    """ln m and ln c of a `Cut`, where m is the smaller of the two tails that hold the interval."""
    left = below[1] < above[0]
    whole = torch.where(left, below[1], above[0])
    return whole, torch.where(left, below[0], above[1]) - whole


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
