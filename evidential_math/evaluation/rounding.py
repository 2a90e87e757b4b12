"""Keeps rounding out of the results: float64 copies, ends that round outward, and ties."""

import copy
import math
import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributions
from torch.distributions.utils import probs_to_logits

from .._devices import widest
from .._torch_internals import tree_leaves
from ..families.base import Family
from ..families.batched import Indexable
from ..families.scalar import double
from ..families.scores import Array

# A few roundings in float32. Numbers in float64, or in a file, have often been through them too.
ROUNDING = 1e-6
_BY_PROBS_OR_LOGITS = (
    distributions.Categorical,
    distributions.Bernoulli,
    distributions.NegativeBinomial,
)


class _Pareto(distributions.GeneralizedPareto):
    """torch's own raises in float64."""

    def log_survival_function(self, value: Tensor) -> Tensor:
        z, shape = (value - self.loc) / self.scale, self.concentration
        return torch.where(shape == 0, -z, -(shape * z).log1p() / shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return (1 + self.concentration) * self.log_survival_function(value) - self.scale.log()


def in_float64(x: Any, copies: dict[int, Any] | None = None) -> Any:
    """A copy of a distribution that computes in float64, from the parameters that it was given.

    In its own dtype it would round the labels, and its logarithms would cancel at large counts.
    """
    copies = {} if copies is None else copies  # a transform and its inverse hold each other
    if id(x) in copies:
        return copies[id(x)]
    if isinstance(x, Tensor):
        return double(x) if x.is_floating_point() else x
    if isinstance(x, Indexable):  # a family, or what one of our heads returns
        devices = [leaf.device for leaf in tree_leaves(x) if isinstance(leaf, Tensor)]
        x = x.cpu() if torch.float32 in map(widest, devices) else x
    if isinstance(x, Family):
        return x.to(torch.float64)
    if isinstance(x, torch.nn.Module):
        return copy.deepcopy(x).double()
    if type(x) in (list, tuple):
        return type(x)(in_float64(part, copies) for part in x)
    if not isinstance(x, distributions.Distribution | distributions.Transform):
        return None if isinstance(x, weakref.ref) else x  # an older torch's cached inverse
    if isinstance(getattr(x, "_family", None), Family):  # one of our predictives
        return in_float64(x._family).predictive()  # type: ignore[union-attr]
    if type(x) is distributions.Gumbel:  # its base is cut, and checked, at the dtype's epsilon
        return distributions.Gumbel(double(x.loc), double(x.scale), validate_args=False)
    if type(x) is distributions.GeneralizedPareto:
        return _Pareto(double(x.loc), double(x.scale), double(x.concentration), validate_args=False)
    new = copies[id(x)] = object.__new__(type(x))
    vars(new).update({name: in_float64(part, copies) for name, part in vars(x).items()})
    if isinstance(x, _BY_PROBS_OR_LOGITS) and (logits := _logits(x)) is not None:
        vars(new).pop("probs", None)
        vars(new)["logits"] = logits
    return new


def _logits(p: Any) -> Tensor | None:
    """Without torch's clamp, which takes every probability for at least its dtype's epsilon."""
    probs, logits = vars(p).get("probs"), vars(p).get("logits")
    if probs is None:
        return None
    binary = not isinstance(p, distributions.Categorical)
    # Each is cached once it is read, so the values must tell which of them was given.
    if logits is not None and not logits.allclose(probs_to_logits(probs, binary), 0, 0, True):
        return double(logits)
    probs = double(probs)
    if isinstance(p, distributions.NegativeBinomial):  # its log_prob multiplies the logits by 0
        probs = probs.clamp(min=torch.finfo(probs.dtype).tiny)
    return probs.logit() if binary else probs.log()


def outward(low: Array, high: Array, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The narrowest interval in the dtype that holds this one."""
    exact = torch.from_numpy(np.stack([-low, high]))
    ends = exact.to(dtype)
    ends = torch.where(ends < exact, ends.nextafter(torch.full_like(ends, math.inf)), ends)
    return -ends[0], ends[1]


class Rounded(NamedTuple):
    """Values, and how far rounding may have moved each."""

    values: Array
    errors: Array

    @np.errstate(invalid="ignore")  # inf − inf joins nothing, and those are equal already
    def tied(self) -> Array:
        """The values, with those that differ only by rounding made equal.

        Neighbours are joined only into groups that rounding can explain as a whole, since among
        many values each has a close neighbour. A group that is too wide is cut at its larger gaps.
        """
        order = np.argsort(self.values)
        x = self.values[order]
        errors = np.nan_to_num(self.errors[order], nan=0, posinf=0)
        gaps, near = np.diff(x), errors[1:] + errors[:-1]
        joined = np.zeros(len(x), bool)  # to the value before
        for share in 4.0 ** -np.arange(4):
            close = np.append(False, gaps <= share * near)
            starts = np.flatnonzero(~close)
            spans = np.maximum.reduceat(x, starts) - x[starts]
            joined |= (
                close & (spans <= 2 * np.maximum.reduceat(errors, starts))[np.cumsum(~close) - 1]
            )
        group, result = np.cumsum(~joined) - 1, np.empty_like(x)
        result[order] = (np.bincount(group, x) / np.bincount(group))[group]
        return result
