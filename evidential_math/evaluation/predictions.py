"""One view of a family, a torch distribution or an ensemble, at the elements that a mask keeps."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor, distributions
from torch.distributions import Distribution

from .. import _checks
from .._devices import wide
from ..families import scores
from ..families.base import Family
from ..families.likelihood import Likelihood, find, of_kind
from ..families.scores import Array, array
from ..families.targets import Kind, kind_of
from ..reference.distribution import Reference
from .mixtures import as_model, as_samples, is_ensemble, pooled
from .rounding import ROUNDING, Rounded, in_float64

Model = Distribution | Sequence[Distribution] | Reference
_DRAWS = 100  # evenly spaced quantiles that stand for a member's distribution of θ


def _epsilon(x: Tensor) -> float:
    return torch.finfo(x.dtype).eps if x.is_floating_point() else 0.0


def predictive_of(q: Any, name: str, cast: Callable[[Tensor], Tensor] = in_float64) -> Any:
    """``cast`` is for an ensemble's samples, before they are pooled."""
    if isinstance(q, Reference):
        likelihood, samples = q._checked(name)
        return likelihood._pooled({part: cast(x) for part, x in samples.items()})
    if is_ensemble(q):
        return pooled(q)
    if isinstance(q, distributions.OneHotCategorical):
        return q._categorical
    if isinstance(q, distributions.Dirichlet):
        raise TypeError(f"{name} is torch's Dirichlet: pass em.Dirichlet({name}.concentration)")
    if isinstance(q, distributions.MixtureSameFamily) and isinstance(
        q.component_distribution, distributions.Categorical | distributions.Bernoulli
    ):
        raise TypeError(
            f"{name} is a mixture of classifiers: pass a list of its members, or if their weights "
            "differ, one Categorical or Bernoulli with their mean probabilities"
        )
    if not isinstance(q, Distribution):
        raise TypeError(
            f"{name} must be a family, a torch distribution of y, a list of them or a Reference, "
            f"got {type(q).__name__}; for logits, use torch.distributions.Categorical(logits=...), "
            "and for means, Normal(means, deviation)"
        )
    return q.predictive() if isinstance(q, Family) else q


class Prediction:
    """A model's predictions as a flat list of elements. Each coordinate of a vector is one.

    Attributes:
        predictive: The torch distribution of y, for the whole batch and in float64.
        kind: Of the targets. Binary labels count as two classes.
        size: The number of classes or of coordinates; otherwise 1.
        index: Where each element lies in the flattened y.
        rows: Its index on axis 0. Rows are taken to be independent, and their elements not.
    """

    def __init__(self, q: Model, name: str = "q") -> None:
        self.given, self.name = as_model(q, name), name
        exact = in_float64(self.given) if isinstance(self.given, Family | list) else self.given
        self.q = as_samples(exact)
        self.predictive = p = scores.stable(in_float64(predictive_of(exact, name)))
        self.shape = p.batch_shape + p.event_shape
        self.kind: Kind = kind_of(p)
        self.size = math.prod(p.event_shape)
        if self.kind in ("binary", "classes"):
            self.size = 2 if self.kind == "binary" else p.param_shape[-1]
            self.kind = "classes"
        self.keep(torch.ones(p.batch_shape, dtype=torch.bool, device="cpu"))

    def keep(self, mask: Tensor) -> None:
        """Leave out what is False in a mask of the batch shape, before anything is computed."""
        self._kept = self._per_element(mask)
        self.index = np.flatnonzero(self._kept)
        self.rows = self.index // max(math.prod(self.shape[1:]), 1)

    @cached_property
    def members(self) -> list["Prediction"]:
        """Those of an ensemble of families, at the same elements."""
        members = [Prediction(q, self.name) for q in self.q] if isinstance(self.q, list) else []
        for member in members:
            member.index = self.index
        return members

    def __str__(self) -> str:
        sized = {"classes": f"{self.size} classes", "vectors": f"vectors of {self.size}"}
        return sized.get(self.kind, self.kind)

    @cached_property
    def on_device(self) -> Any:
        """The predictive where the model is. `predictive` leaves a device that has no float64."""
        return predictive_of(self.given, self.name, wide)

    @cached_property
    def like(self) -> Tensor:
        """An empty tensor on the model's device, and in its dtype or at least in float32."""
        mean = self.on_device.mean
        return mean.new_empty(0, dtype=torch.promote_types(mean.dtype, torch.float32))

    @cached_property
    def log_probs(self) -> Array:
        """[elements, classes], normalised anew, since torch did that in the model's dtype."""
        logs = self.log_probs_under(self.predictive)
        logs -= logs.max(1, keepdims=True)
        others = np.exp(logs)
        others[np.arange(len(logs)), logs.argmax(1)] = 0
        logs -= np.log1p(others.sum(1, keepdims=True))
        self._require(~np.isnan(logs).any(1))
        return logs

    def log_probs_under(self, p: Any) -> Array:
        """[elements, classes], as p has them."""
        logits = array(p.logits)
        if isinstance(p, distributions.Bernoulli):
            logits = special.log_expit(np.stack([-logits, logits], -1))
        logits = logits.reshape(-1, self.size)[self.index]
        self._require(~np.isnan(logits).any(1))
        return logits

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """The centre and the variance of y."""
        centre, variance = map(self._chosen, scores.moments(self._elementwise))
        return centre, variance

    def cdf(self, x: Array) -> Array:
        return self._chosen(scores.cdf(self._elementwise, self.whole(x)))

    def crps(self, y: Array) -> Array:
        return self._chosen(scores.crps(self._elementwise, self.whole(y)))

    def quantile(self, level: float, *resolution: float) -> Array:
        return self._chosen(scores.quantile(self._elementwise, self.whole(level), *resolution))

    def interval(self, level: float, *resolution: float) -> tuple[Array, Array]:
        return self.quantile((1 - level) / 2, *resolution), self.quantile(
            (1 + level) / 2, *resolution
        )

    def band(self, index: Array, *levels: float) -> Array:
        """The family's quantiles of `parameter`, at some indices of its flattened shape."""
        marginal = scores.elementwise(self.q.marginals()[self.parameter])
        chosen = np.full(marginal.batch_shape, math.nan)
        chosen.flat[index] = 1
        return np.array([np.ravel(scores.quantile(marginal, x * chosen))[index] for x in levels])

    def draws(self, index: Array) -> Array:
        """The quantiles of each of the `members`, which together are samples of their mixture."""
        levels = (np.arange(_DRAWS) + 0.5) / _DRAWS
        return np.concatenate([x.band(index, *levels) for x in self.members])

    def labels(self, y: Tensor, name: str = "y") -> Array:
        """The observation of each element, checked."""
        y = y.double()
        valid, wanted = y.isfinite(), "finite"
        if self.kind in ("classes", "counts"):
            valid, wanted = valid & (y >= 0) & (y == y.floor()), "a count"
        if self.kind == "classes":
            valid, wanted = valid & (y < self.size), f"a class label from 0 to {self.size - 1}"
        if (y.isnan() & self._kept).any():
            wanted += " (for gaps, pass ignore_index=math.nan)"
        _checks.require(name, y, valid | ~self._kept, wanted)
        values = y.numpy().ravel()[self.index]
        return values.astype(int) if self.kind == "classes" else values

    def nll(self, y: Array, under: Any = None) -> Array:
        """−ln p(y), by the predictive or by ``under``. A vector's coordinates share its value."""
        if self.kind == "classes":
            return -self.log_probs[np.arange(len(y)), y]
        p = self.predictive if under is None else under
        value = torch.from_numpy(self.whole(y, y[0])).to(p.mean)
        logs = p.log_prob(value)
        if p.support is not None:  # unvalidated, torch's formulas go on beyond it
            logs = logs.where(p.support.check(value) | logs.isnan(), -math.inf)
        values = -self._chosen(array(self._per_element(logs)))
        self._require(~np.isnan(values))
        return values

    def total_uncertainty(self) -> Rounded:
        """The predictive's entropy for classes, and its variance otherwise."""
        if self.kind != "classes":
            variance = self.moments[1]
            errors = ROUNDING * variance
            if isinstance(self.q, Reference | list):
                errors += self._disagreement().errors
            return Rounded(variance, errors)
        surprise = np.minimum(-self.log_probs, 1e3)  # a probability of 0 adds nothing
        probs = np.exp(-surprise)
        entropy = np.einsum("ik,ik->i", probs, surprise)
        # ∂H/∂ln p = p(−ln p − H), and ln p is rounded in proportion to 1 − ln p.
        slopes = np.einsum("ik,ik,ik->i", probs, np.abs(surprise - entropy[:, None]), 1 + surprise)
        return Rounded(entropy, ROUNDING * slopes + 1e-14 * entropy)

    def epistemic_uncertainty(self) -> Rounded | None:
        """The mutual information for classes, and the variance of E(y | θ) otherwise."""
        q = self.q
        if isinstance(q, Reference | list):
            # Both split into what the members disagree on, and the mean of their own.
            own: Any = [x.epistemic_uncertainty() for x in self.members]
            return Rounded(*np.add(self._disagreement(), np.mean(own, 0) if own else 0))
        if not isinstance(q, Family):
            return None
        x = q.mutual_information() if self.kind == "classes" else q.variance_decomposition()[2]
        x = x.diagonal(dim1=-2, dim2=-1) if x.dim() > len(self.shape) else x
        values = self._chosen(array(x))
        self._require(~np.isnan(values), "has an epistemic uncertainty of NaN")
        return Rounded(values, ROUNDING * values)

    def _disagreement(self) -> Rounded:
        if self.members:
            classes = self.kind == "classes"
            theta = np.array(
                [np.exp(x.log_probs) if classes else x.moments[0] for x in self.members]
            )
            errors = _epsilon(self.like) * np.abs(theta).max(0)
        else:
            theta, errors = self.samples(self.q)
        if self.kind != "classes":
            return Rounded(theta.var(0), (2 * theta.std(0) + errors) * errors)
        theta = theta if theta.ndim == 3 else np.stack([1 - theta, theta], -1)
        # The members' mean KL from their mean. As a difference of entropies it would cancel.
        centre = theta.mean(0)
        r = np.nan_to_num((theta - centre) / centre)
        information = (centre * (special.xlog1py(1 + r, r) - r)).mean(0).sum(-1)
        errors = ROUNDING * np.abs(theta - centre).mean(0).sum(-1) + ROUNDING**2 * centre.min(-1)
        return Rounded(information, errors)

    @property
    def parameter(self) -> str:
        """The part of θ that is the centre of y, by its name among the marginals."""
        return self.likelihood._mean_part

    @cached_property
    def likelihood(self) -> Likelihood:
        """The model's own if it has one, and otherwise the library's for such targets."""
        own = self.given[0] if isinstance(self.given, list) else self.given
        own = own.family if isinstance(own, Reference) else own
        return find(own) or of_kind(self.kind)

    def samples(self, reference: Reference) -> Rounded:
        """An ensemble's values of `parameter`: [members, elements], and perhaps the classes.

        The errors are the largest among the members, and lack their axis.
        """
        theta = reference._part(self.likelihood, self.parameter)
        classes = [self.size] if isinstance(self.predictive, distributions.Categorical) else []
        if list(theta.shape[1:]) != (shape := [*self.shape, *classes]) or len(theta) < 2:
            raise ValueError(
                f"the reference must hold 2 or more members of the shape {shape}, at the inputs "
                f"of {self.name}, got {list(theta.shape)}"
            )
        if classes:
            sums = theta.sum(-1)
            valid = (sums - 1).abs() < 0.02  # a file may have few digits
            _checks.require("the sum of the reference's probabilities", sums, valid, "1")
        values = array(theta).reshape(len(theta), -1, *classes)[:, self.index]
        return Rounded(values, _epsilon(theta) * np.abs(values).max(0))

    def _per_element(self, x: Tensor) -> Tensor:
        return x[(..., *[None] * len(self.predictive.event_shape))].expand(self.shape)

    @cached_property
    def _elementwise(self) -> Any:
        """The predictive as `scores` takes it, if it can be scored."""
        p = scores.elementwise(self.predictive)
        try:
            centre, variance = map(self._chosen, scores.moments(p))
            scores.cdf(p, np.full(self.shape, math.nan))
        except NotImplementedError:
            name = type(p).__name__
            raise TypeError(f"a {name} needs cdf, mean and variance to be scored") from None
        self._require(~np.isinf(centre), "predicts an infinite mean")
        self._require(~np.isnan(centre) & ~np.isnan(variance))
        return p

    def whole(self, values: Array | float, otherwise: float = math.nan) -> Array:
        """The elements' values, in the shape of y."""
        whole = np.full(math.prod(self.shape), otherwise, float)
        whole[self.index] = values
        return whole.reshape(self.shape)

    def _chosen(self, whole: Array) -> Array:
        return np.broadcast_to(whole, self.shape).ravel()[self.index]

    def _require(self, valid: Any, fault: str = "is NaN or infinite") -> None:
        if not valid.all():
            place = [int(i) for i in np.unravel_index(self.index[valid.argmin()], self.shape)]
            raise ValueError(
                f"{self.name} {fault} at index {place}, and at {(~valid).sum() - 1} more"
            )


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, got {level}")
