"""An ensemble that is given as a list of its members' predictions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributions
from torch.distributions import Distribution
from torch.nn.functional import logsigmoid

from ..families import scores
from ..families.base import Family
from ..families.batched import stack
from ..families.likelihood import find, likelihood_of
from ..families.scores import Array
from ..families.targets import kind_of
from ..reference.distribution import Reference


def as_model(q: Any, name: str) -> Any:
    """An ensemble as a list of like members, or as a `Reference` that names its family."""
    while isinstance(q, distributions.Independent):
        q = q.base_dist
    if isinstance(q, Reference):
        samples = {part: q._tensor(part) for part in q.samples}
        return replace(q, samples=samples, family=q._likelihood().family)
    if not (is_ensemble(q) and len(q) > 1):
        return q[0] if is_ensemble(q) else q
    members = [as_model(x, name) for x in q]
    kinds = {f"{type(x).__name__} {[*x.batch_shape, *x.event_shape]}": x for x in members}
    if len(kinds) > 1:
        raise ValueError(f"the members of {name} must have one class and shape, got {list(kinds)}")
    if not isinstance(members[0], Family) and find(members[0]) is None:
        raise TypeError(
            f"the members of {name} must be families, or a Categorical, Bernoulli, Poisson, Normal "
            f"or MultivariateNormal each, got {type(members[0]).__name__}"
        )
    return members


def as_samples(q: Any) -> Any:
    """A list of ordinary networks' predictions as a `Reference`, and any other model as it is."""
    if not is_ensemble(q) or isinstance(q[0], Family):
        return q
    likelihood = likelihood_of(q[0])
    thetas = [likelihood._theta(x) for x in q]
    samples = {part: torch.stack([x[part] for x in thetas]) for part in likelihood.parts}
    return Reference(samples, family=likelihood.family)


def is_ensemble(q: Any) -> bool:
    return isinstance(q, list | tuple) and bool(q) and all(isinstance(x, Distribution) for x in q)


def pooled(members: Sequence[Any]) -> Distribution:
    """The mean of their predictives. Classes are pooled by their logits, which do not saturate."""
    each: Any = [q.predictive() if isinstance(q, Family) else q for q in members]
    if isinstance(each[0], distributions.Categorical | distributions.Bernoulli):
        logits = torch.stack([p.logits for p in each])
        if isinstance(each[0], distributions.Categorical):
            return distributions.Categorical(logits=logits.logsumexp(0), validate_args=False)
        odds = logsigmoid(logits).logsumexp(0) - logsigmoid(-logits).logsumexp(0)
        return distributions.Bernoulli(logits=odds, validate_args=False)
    if not isinstance(members[0], Family):
        return likelihood_of(members[0])._pooled(as_samples(members).samples)
    equal = each[0].mean.new_full((len(each),), -math.log(len(each)))
    weights = distributions.Categorical(logits=equal, validate_args=False)
    return Mixture(weights, stack(members, -1).predictive(), validate_args=False)


class Mixture(distributions.MixtureSameFamily):
    """Of equal weights. Like Student's t, one of such members has a centre but perhaps no mean."""

    @property
    def df(self) -> Tensor:
        return self.component_distribution.df.amin(-1)  # type: ignore[attr-defined]

    @property
    def loc(self) -> Tensor:
        return self.component_distribution.loc.mean(len(self.batch_shape))  # type: ignore[attr-defined]


@scores.moments.register
def _(p: Mixture) -> tuple[Array, Array]:
    centres, variances = scores.moments(p.component_distribution)
    return centres.mean(-1), variances.mean(-1) + centres.var(-1)


@scores.crps.register
def _(p: Mixture, y: Array) -> Array:
    """The cdf of members that lie far apart is a staircase, with a piece for each step."""
    if kind_of(p) == "counts":
        return scores.crps.dispatch(object)(p, y)
    members, each = p.component_distribution, np.expand_dims(y, -1)
    knots = np.concatenate(scores.interval(members, 0 * each + 0.998), -1)
    found = scores.integrated_crps(p, y, *np.moveaxis(knots, -1, 0))
    return np.where(np.isinf(scores.crps(members, each)).any(-1), math.inf, found)


@scores.elementwise.register
def _(p: Mixture) -> Any:
    if not p.event_shape:
        return p
    t = scores.elementwise(p.component_distribution)
    marginals = distributions.StudentT(t.df.mT, t.loc.mT, t.scale.mT, validate_args=False)
    return Mixture(p.mixture_distribution, marginals, validate_args=False)
