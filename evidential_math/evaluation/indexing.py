"""Takes some of a model's predictions, so that no more than those are copied or kept."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributions
from torch.distributions import Distribution

from ..families.predictive import Predictive
from ..reference.distribution import Reference

Index = tuple[slice | Tensor, ...]
_PIECE = 2**17  # numbers, of which the arithmetic holds about ten copies in float64
# Each of their tensors starts with the batch axes.
_PLAIN = (
    distributions.Bernoulli,
    distributions.Categorical,
    distributions.Chi2,
    distributions.Laplace,
    distributions.NegativeBinomial,
    distributions.Normal,
    distributions.Poisson,
    distributions.StudentT,
)
# Each is built from the parameters that its `arg_constraints` name.
_REBUILT = (
    distributions.Exponential,
    distributions.Gamma,
    distributions.Gumbel,
    distributions.HalfNormal,
    distributions.LogNormal,
    distributions.LowRankMultivariateNormal,
    distributions.Pareto,
    distributions.Uniform,
    distributions.Weibull,
)


def layout(q: Any) -> tuple[torch.Size, int]:
    """The batch shape, and the numbers in each element. What cannot be indexed has no axes."""
    if isinstance(q, Reference):
        likelihood = q._likelihood()
        if (mean := q.samples.get(part := likelihood._mean_part)) is not None and mean.dim() > 1:
            axes = mean.dim() - max(likelihood.parts[part].event_dim, likelihood._kind == "classes")
            if all(x.shape[:axes] == mean.shape[:axes] for x in q.samples.values()):
                each = sum(len(x) * x.shape[axes:].numel() for x in q.samples.values())
                return mean.shape[1:axes], each
    elif isinstance(q, list):
        shape, size = layout(q[0])
        return shape, len(q) * size
    elif isinstance(q, Predictive):
        return layout(q._family)
    elif type(q) is distributions.MixtureSameFamily:
        shape, size = layout(q.component_distribution)
        return shape[:-1], shape[-1:].numel() * size
    elif type(q) in (*_PLAIN, *_REBUILT, distributions.MultivariateNormal) or (
        isinstance(q, Distribution) and hasattr(q, "__getitem__")
    ):
        classes = isinstance(q, distributions.Categorical)
        return q.batch_shape, q.param_shape[-1] if classes else q.event_shape.numel()
    return torch.Size(), 1


def taken(q: Any, where: Index) -> Any:
    """With the very parameters that q was given, which torch's constructors would change."""
    if isinstance(q, Reference):
        return replace(q, samples={name: x[(slice(None), *where)] for name, x in q.samples.items()})
    if isinstance(q, list):
        return [taken(member, where) for member in q]
    if type(q) is distributions.MultivariateNormal:
        return type(q)(q.loc[where], scale_tril=q.scale_tril[where], validate_args=False)
    if type(q) in _REBUILT:
        return type(q)(**{x: getattr(q, x)[where] for x in q.arg_constraints}, validate_args=False)
    if type(q) is distributions.MixtureSameFamily:
        weights = taken(q.mixture_distribution.expand(q.batch_shape), where)
        return type(q)(weights, taken(q.component_distribution, where), validate_args=False)
    if type(q) not in _PLAIN:
        return q._family[where].predictive() if isinstance(q, Predictive) else q[where]
    block = copy.copy(q)
    for name, x in vars(q).items():
        if isinstance(x, Tensor) or type(x) in _PLAIN:
            vars(block)[name] = taken(x, where)
    shape = torch.empty((), device="cpu").expand(q.batch_shape)[where].shape
    Distribution.__init__(block, shape, validate_args=False)
    return block


def blocks(q: Any) -> Iterator[tuple[tuple[slice, ...], Any]]:
    """Of consecutive elements."""
    shape, size = layout(q)
    size = max(size, 4)  # an element has its scores too
    if not shape or shape.numel() * size <= _PIECE:
        yield (), q
        return
    axis = sum(shape[i:].numel() * size > _PIECE for i in range(1, len(shape)))
    step = max(_PIECE // (shape[axis + 1 :].numel() * size), 1)
    for *outer, block in np.ndindex(*shape[:axis], math.ceil(shape[axis] / step)):
        last = slice(block * step, min((block + 1) * step, shape[axis]))
        where = *(slice(i, i + 1) for i in outer), last
        yield where, taken(q, where)
