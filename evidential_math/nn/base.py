"""What all heads share: the linear layer, the channel axis and the activations."""

import operator
from numbers import Integral
from typing import Literal

import torch
from torch import Tensor

from .._checks import nonnegative
from .._memory import require_dense
from ..families.closed_form import may_stay_half
from ..kernels import columns
from ..special.links import Link

Activation = Literal["softplus", "exp"]
_FULL = torch.float32, torch.float64


def link_of(activation: Activation, lower_bound: float = 0) -> Link:
    if activation not in ("softplus", "exp"):
        raise ValueError(f"activation must be 'softplus' or 'exp', got {activation!r}")
    bound = nonnegative("lower_bound", lower_bound)
    return f"{bound:.17g}+{activation}" if bound else activation


def require_size(name: str, value: int, smallest: int = 1) -> int:
    """The value, which may be one of NumPy's integers, as Python's."""
    if not isinstance(value, Integral) or isinstance(value, bool) or value < smallest:
        raise ValueError(f"{name} must be an integer of at least {smallest}, got {value!r}")
    return int(value)


def at_least_float32(x: Tensor) -> Tensor:
    return x if x.dtype in _FULL else x.float()


class Head(torch.nn.Module):
    """A linear layer, followed by the map from its raw outputs to a distribution.

    The distribution keeps the raw outputs, so its losses and their gradients stay exact when an
    activation saturates. Its values are not checked, and half precision becomes float32.

    A result that the dtype cannot hold is 0 or ±inf, and so is such a parameter of a `posterior`.
    A cdf or a quantile is nan for a shape parameter that float64 cannot hold. In float32 a loss or
    a `log_prob` may be infinite or nan for a count above 1e30 or a residual above 1e11, and may
    take a residual below 1e-11 for 0.

    Args:
        in_features: The size of the input along ``dim``. With None there is no linear layer, and
            the input is the raw outputs of a layer of your own, such as a convolution.
        raw_features: How many raw outputs the distribution needs.
        dim: The axis of the input that holds the features, such as 1 for [N, C, H, W]. The other
            axes, in their order, are the distribution's batch axes.

    Attributes:
        linear: The `torch.nn.Linear` layer, or None.

    >>> import evidential_math as em
    >>> head = em.nn.DirichletHead(None, classes=5, dim=1)
    >>> model = torch.nn.Sequential(torch.nn.Conv2d(3, head.raw_features, 3), head)
    >>> model(torch.randn(8, 3, 32, 32)).concentration.shape
    torch.Size([8, 30, 30, 5])
    """

    def __init__(self, in_features: int | None, raw_features: int, dim: int = -1) -> None:
        super().__init__()
        self.in_features, self.raw_features = in_features, raw_features
        self.dim = operator.index(dim)
        self.linear = None
        if in_features is not None:
            self.in_features = require_size("in_features", in_features)
            self.linear = torch.nn.Linear(self.in_features, raw_features)

    def _raw(self, features: Tensor, half: bool = False) -> Tensor:
        """The raw outputs, on the last axis. With ``half`` they may stay in half precision."""
        if self.linear is None:
            require_dense("features", features)
        size = self.raw_features if self.in_features is None else self.in_features
        shape, dim = features.shape, self.dim
        if not -len(shape) <= dim < len(shape) or shape[dim] != size:
            raise ValueError(
                f"features must have size {size} on axis {dim}, got shape {list(shape)}"
            )
        x = features if dim == -1 else features.movedim(dim, -1)
        raw = x if self.linear is None else self.linear(x)
        return raw if raw.dtype in _FULL or (half and may_stay_half(raw)) else raw.float()


class ScalarHead(Head):
    """A head for one or several independent scalar targets, with a block for each parameter."""

    def __init__(
        self, in_features: int | None, parameters: int, outputs: int | None, dim: int
    ) -> None:
        targets = 1 if outputs is None else require_size("outputs", outputs)
        super().__init__(in_features, parameters * targets, dim)
        self.outputs = None if outputs is None else targets

    def _blocks(self, features: Tensor, half: bool = False) -> tuple[Tensor, ...]:
        """The raw outputs of each parameter."""
        raw = self._raw(features, half)
        if self.outputs is None:
            return columns.unbind(raw, -1)
        blocks = self.raw_features // self.outputs, self.outputs
        return columns.unbind(raw.unflatten(-1, blocks), -2)
