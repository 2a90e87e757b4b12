"""What every second-order family offers, and what the losses ask of it."""

from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor
from torch.distributions import Distribution

from .. import _checks
from .._devices import placed
from .scalar import Scalar

Position = Literal["inner", "outer"]
Base = Literal["nll", "squared"]


class Family(Distribution):
    """A distribution q(θ) over the parameters θ of a likelihood p(y | θ).

    To write a new family, subclass this as you would `torch.distributions.Distribution` and
    implement `predictive`, `expected_log_likelihood`, `entropy` and `posterior`.
    `inner_loss` and `outer_loss` then work on it with the NLL as their base loss.
    """

    @property
    def observation_shape(self) -> torch.Size:
        """The shape of one observation y."""
        return torch.Size()

    def predictive(self) -> Distribution:
        """The distribution of an observation, p(y) = E p(y | θ)."""
        raise NotImplementedError

    def expected_log_likelihood(self, y: Tensor) -> Tensor:
        """E ln p(y | θ), in nats. y broadcasts with the batch shape."""
        raise NotImplementedError

    def posterior(self, observations: Tensor) -> "Family":
        """The conjugate update, for observations that run along axis 0."""
        raise NotImplementedError

    def marginals(self) -> dict[str, Scalar]:
        """The exact law of each part of θ, by name, with `cdf`, `icdf` and `interval`."""
        raise NotImplementedError

    @classmethod
    def fit(cls, samples: Any) -> Self:
        """The maximum-likelihood member for samples of θ along axis 0; other axes are a batch."""
        raise NotImplementedError

    # The rest serves the losses.

    # Whether each loss is a formula of `_operands` and y alone, so that terms can share a kernel.
    _elementwise: ClassVar[bool] = False

    @property
    def _classes(self) -> int | None:
        """K, if observations are classes."""
        return None

    def _like(self) -> Tensor:
        """A parameter, for its dtype and device."""
        return getattr(self, next(iter(self.arg_constraints)))

    def _as_target(self, y: Any) -> Tensor:
        """y as a tensor of float32, float64 or int64."""
        like = self._like()
        if not isinstance(y, Tensor):
            floating = (
                not hasattr(y, "dtype") and torch.as_tensor(y, device="cpu").is_floating_point()
            )
            y = placed(y, like.device, like.dtype if floating else None)
        if y.is_complex():
            raise TypeError(f"y must be real, got dtype {y.dtype}")
        if not y.is_floating_point():
            return y.long()
        return y if y.dtype == torch.float64 else y.float()

    def _event_of(self, y: Tensor) -> torch.Size:
        """The trailing shape that one observation has in y."""
        return self.observation_shape

    def _check_target(self, y: Tensor, name: str = "y") -> None:
        _checks.require_finite(name, y)

    def _encode(self, y: Tensor) -> Tensor:
        """y as `_loss` takes it."""
        return y

    def _loss(
        self,
        position: Position,
        base: Base,
        y: Tensor,
        entropy_weight: float | Tensor | None = None,
        weight: Any = None,
        total: bool = False,
    ) -> Tensor:
        """weight·(loss − entropy_weight·entropy) for each element, or its sum.

        The weight is a tensor or None or, if the family is elementwise, any that a kernel takes.
        """
        if base != "nll":
            raise NotImplementedError(f"{type(self).__name__} has no {base!r} loss")
        inner = position == "inner"
        values = -(self.predictive().log_prob(y) if inner else self.expected_log_likelihood(y))
        return self._objective(values, entropy_weight, weight, total)

    def _objective(
        self,
        values: Tensor,
        entropy_weight: float | Tensor | None,
        weight: Tensor | None,
        total: bool,
    ) -> Tensor:
        """What `_loss` returns, from the loss of each element."""
        if entropy_weight is not None:
            values = values - entropy_weight * self._entropy()
        if weight is not None:
            values = weight * torch.where((weight == 0) & ~values.isfinite(), 0, values)
        return values.sum() if total else values

    def _entropy(self) -> Tensor:
        """The entropy, before any rounding to the family's dtype."""
        return self.entropy()

    def _harmless(self, kept: Tensor) -> Self:
        """With ordinary parameters where it is not kept, since 0 times an overflow is NaN."""
        return self
