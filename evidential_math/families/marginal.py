"""A marginal that computes in float64, whatever the dtype of its family."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import constraints

from .. import _checks
from .partial_moments import Moments, partial_moments
from .scalar import Scalar, double


class Marginal(Scalar):
    """A distribution held in float64, whose results have the dtype of the family it came from.

    Its parameters are sums or ratios of the family's, which float32 would round, or for a
    saturated head could not hold. They are attributes, under their names in torch.
    """

    has_rsample = True

    def __init__(self, exact: Scalar, like: Tensor, validate_args: bool) -> None:
        self._exact, self._empty = exact, like.new_empty(0)
        super().__init__(exact.batch_shape, validate_args=False)
        self._validate_args = validate_args

    def __getattr__(self, name: str) -> Tensor:
        if name.startswith("_") or name not in self.arg_constraints:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._exact, name).to(self._empty)

    def __repr__(self) -> str:
        return f"Marginal({type(self._exact).__name__}, batch_shape: {self.batch_shape})"

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return type(self)(self._exact.expand(tuple(batch_shape)), self._empty, self._validate_args)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return self._exact.arg_constraints

    @property
    def support(self) -> Any:
        return self._exact.support

    @property
    def mean(self) -> Tensor:
        return self._exact.mean.to(self._empty)

    @property
    def variance(self) -> Tensor:
        return self._exact.variance.to(self._empty)

    @property
    def stddev(self) -> Tensor:
        return self._exact.stddev.to(self._empty)

    def entropy(self) -> Tensor:
        return self._exact.entropy().to(self._empty)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Independent draws. One that would round to an end of the support stays inside it."""
        limits = torch.finfo(self._empty.dtype)
        low = limits.tiny if hasattr(self.support, "lower_bound") else limits.min
        high = 1 - limits.eps / 2 if hasattr(self.support, "upper_bound") else limits.max
        return self._exact.rsample(torch.Size(sample_shape)).clamp(low, high).to(self._empty)

    def log_prob(self, value: Any) -> Tensor:
        x, dtype = self._argument("value", value)
        if self._validate_args:
            _checks.require("value", x, self.support.check(x), f"in the support, {self.support}")
        return self._exact.log_prob(double(x)).to(self._empty.device, dtype)

    def _like(self) -> Tensor:
        return self._empty

    def _cdf(self, x: Tensor) -> Tensor:
        return self._exact._cdf(x)

    def _quantile(self, below: Tensor, above: Tensor) -> Tensor:
        return self._exact._quantile(below, above)


@partial_moments.register
def _moments(marginal: Marginal) -> Moments:
    return partial_moments(marginal._exact)
