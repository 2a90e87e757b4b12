"""One view of a family, a torch distribution or an ensemble, at the elements that a mask keeps."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor, distributions
from torch.distributions import Distribution

from .. import _checks
from ..families.base import Family
from ..reference.coordinates import family_of
from ..reference.distribution import Reference
from .laws import Array, Law, array, law_of

Model = Family | Distribution | Reference


def _pooled(reference: Reference) -> Distribution:
    """The mixture of the members' distributions of y."""
    theta = {name: torch.as_tensor(x).double() for name, x in reference.samples.items()}
    family, _ = family_of({k: x.flatten(1, -2) if x.dim() > 3 else x for k, x in theta.items()})
    if family == "Dirichlet":
        return distributions.Categorical(logits=theta["probs"].mean(0).log())
    if family == "Beta":
        return distributions.Bernoulli(theta["probs"].mean(0))
    members: Distribution
    if family == "Gamma":
        _checks.require_nonnegative("the samples of 'rate'", theta["rate"])
        members = distributions.Poisson(theta["rate"].movedim(0, -1))
    elif family == "NormalInverseGamma":
        _checks.require_positive("the samples of 'variance'", theta["variance"])
        mean, variance = (theta[name].movedim(0, -1) for name in ("mean", "variance"))
        members = distributions.Normal(mean, variance.sqrt())
    else:
        members = distributions.MultivariateNormal(
            theta["mean"].movedim(0, -2), theta["covariance"].movedim(0, -3)
        )
    equal = distributions.Categorical(logits=members.mean.new_zeros(members.batch_shape[-1]))
    return distributions.MixtureSameFamily(equal, members, validate_args=False)


def predictive_of(q: Model, name: str) -> Any:
    if isinstance(q, Reference):
        return _pooled(q)
    if isinstance(q, distributions.Independent):
        return predictive_of(q.base_dist, name)
    if isinstance(q, distributions.Dirichlet):
        raise TypeError(f"{name} is torch's Dirichlet: pass em.Dirichlet({name}.concentration)")
    if not isinstance(q, Distribution):
        raise TypeError(
            f"{name} must be a family, a torch distribution of y or a Reference, got "
            f"{type(q).__name__}; for logits, pass torch.distributions.Categorical(logits=...)"
        )
    return q.predictive() if isinstance(q, Family) else q


class Prediction:
    """A model's predictions as a flat list of elements. Each coordinate of a vector is one.

    Attributes:
        predictive: The torch distribution of y, for the whole batch.
        kind: "classes", "counts", "numbers" or "vectors".
        size: The number of classes or of coordinates; otherwise 1.
        index: Where each element lies in the flattened y.
        rows: Its index on axis 0. Rows are taken to be independent, and their elements not.
    """

    def __init__(self, q: Model, mask: Any = None, name: str = "q") -> None:
        self.q, self.name = q, name
        self.predictive = p = predictive_of(q, name)
        self.shape = p.batch_shape + p.event_shape
        self.kind, self.size = "numbers", math.prod(p.event_shape)
        if isinstance(p, distributions.Categorical):
            self.kind, self.size = "classes", p.param_shape[-1]
        elif isinstance(p, distributions.Bernoulli):
            self.kind, self.size = "classes", 2
        elif p.event_shape:
            self.kind = "vectors"
        elif getattr(p.support, "is_discrete", False):
            self.kind = "counts"
        self._kept = torch.ones(p.batch_shape, dtype=torch.bool, device="cpu")
        if mask is not None:
            self._kept = _tensor(mask, "mask")
            if self._kept.dtype != torch.bool or self._kept.shape != p.batch_shape:
                raise ValueError(
                    f"mask must be boolean with the shape {list(p.batch_shape)}, got "
                    f"{self._kept.dtype} with {list(self._kept.shape)}"
                )
        self.index = np.flatnonzero(self._per_element(self._kept))
        self.rows = self.index // max(math.prod(self.shape[1:]), 1)

    def __str__(self) -> str:
        sized = {"classes": f"{self.size} classes", "vectors": f"vectors of {self.size}"}
        return sized.get(self.kind, self.kind)

    @property
    def like(self) -> Tensor:
        """A tensor with the predictive's dtype and device."""
        return self.predictive.logits if self.kind == "classes" else self.predictive.mean

    @cached_property
    def log_probs(self) -> Array:
        """[elements, classes]."""
        logits = array(self.predictive.logits)
        if isinstance(self.predictive, distributions.Bernoulli):
            logits = special.log_expit(np.stack([-logits, logits], -1))
        logits = logits.reshape(-1, self.size)[self.index]
        self._require(~np.isnan(logits).any(1))
        return logits

    @cached_property
    def law(self) -> Law:
        law = law_of(self.predictive, self.index)
        centre, variance = law.moments()
        self._require(~np.isinf(centre), "predicts an infinite mean")
        self._require(~np.isnan(centre) & ~np.isnan(variance))
        return law

    def labels(self, y: Any) -> Array:
        """The observation of each element, checked."""
        y = _tensor(y, "y")
        if y.shape != self.shape:
            raise ValueError(
                f"y must have the shape {list(self.shape)}, as {self.name} predicts {self} with "
                f"the batch shape {list(self.predictive.batch_shape)}, got {list(y.shape)}"
            )
        if not len(self.index):
            raise ValueError(f"{self.name} has no rows, or the mask keeps none")
        y = y.double()
        valid, wanted = y.isfinite(), "finite"
        if self.kind in ("classes", "counts"):
            valid, wanted = valid & (y >= 0) & (y == y.floor()), "a count"
        if self.kind == "classes":
            valid, wanted = valid & (y < self.size), f"a class label from 0 to {self.size - 1}"
        _checks.require("y", y, valid | ~self._per_element(self._kept), wanted)
        values = y.numpy().ravel()[self.index]
        return values.astype(int) if self.kind == "classes" else values

    def nll(self, y: Array, under: Any = None) -> Array:
        """−ln p(y), by the predictive or by ``under``. A vector's coordinates share its value."""
        if self.kind == "classes":
            return -self.log_probs[np.arange(len(y)), y]
        whole = np.full(math.prod(self.shape), y[0])
        whole[self.index] = y
        p = self.predictive if under is None else under
        logs = p.log_prob(torch.from_numpy(whole).view(self.shape).to(self.like))
        values = -self._elements(self._per_element(logs))
        self._require(~np.isnan(values))
        return values

    def total_uncertainty(self) -> Array:
        """The predictive's entropy for classes, and its variance otherwise."""
        if self.kind == "classes":
            return special.entr(np.exp(self.log_probs)).sum(1)
        return self.law.moments()[1]

    def epistemic_uncertainty(self) -> Array | None:
        """The mutual information for classes, and the variance of E(y | θ) otherwise."""
        q = self.q
        if isinstance(q, Family):
            if self.kind == "classes":
                return self._elements(q.mutual_information())
            variance = q.variance_parts()[1]
            square = variance.dim() > len(self.shape)
            return self._elements(variance.diagonal(dim1=-2, dim2=-1) if square else variance)
        if not isinstance(q, Reference):
            return None
        theta = self.samples(q)
        if self.kind != "classes":
            return theta.var(0)
        aleatoric = special.entr(theta).sum(-1) if theta.ndim == 3 else _binary_entropy(theta)
        return self.total_uncertainty() - aleatoric.mean(0)

    @property
    def parameter(self) -> str:
        """The part of θ that is the centre of y, by its name among the marginals."""
        return {"classes": "probs", "counts": "rate"}.get(self.kind, "mean")

    def samples(self, reference: Reference) -> Array:
        """An ensemble's values of `parameter`: [members, elements], and perhaps the classes."""
        if self.parameter not in reference.samples:
            raise ValueError(
                f"{self.name} predicts {self}, so the reference must hold {self.parameter!r}, "
                f"got {list(reference.samples)}"
            )
        theta = torch.as_tensor(reference.samples[self.parameter])
        classes = [self.size] if isinstance(self.predictive, distributions.Categorical) else []
        if list(theta.shape[1:]) != (shape := [*self.shape, *classes]) or len(theta) < 2:
            raise ValueError(
                f"the reference must hold 2 or more members of the shape {shape}, at the inputs "
                f"of {self.name}, got {list(theta.shape)}"
            )
        _checks.require_finite("the reference's samples", theta)
        return array(theta).reshape(len(theta), -1, *classes)[:, self.index]

    def _per_element(self, x: Tensor) -> Tensor:
        return x[(..., *[None] * len(self.predictive.event_shape))].expand(self.shape)

    def _elements(self, x: Tensor) -> Array:
        return array(x).ravel()[self.index]

    def _require(self, valid: Any, fault: str = "is NaN or infinite") -> None:
        if not valid.all():
            place = [int(i) for i in np.unravel_index(self.index[valid.argmin()], self.shape)]
            raise ValueError(
                f"{self.name} {fault} at index {place}, and at {(~valid).sum() - 1} more"
            )


def _binary_entropy(p: Array) -> Array:
    return special.entr(p) + special.entr(1 - p)


def _tensor(x: Any, name: str) -> Tensor:
    if isinstance(x, Tensor):
        return x.detach().cpu()
    values = np.array(x)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, got the dtype {values.dtype}")
    return torch.from_numpy(values)


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, got {level}")
