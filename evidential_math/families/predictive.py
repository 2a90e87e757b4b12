"""The bases of the predictives, which are torch's own classes.

torch's formulas lose their digits at high evidence, so each keeps the family that it came from, and
has its inner loss as `log_prob`.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, distributions

from .._checks import readable
from .._devices import wide
from .closed_form import ClosedFormFamily
from .scalar import Scalar


class Predictive(distributions.Distribution):
    """p(y) = E p(y | θ), for θ from a family."""

    _family: ClosedFormFamily

    def __init__(self, family: ClosedFormFamily, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs, validate_args=False)  # type: ignore[misc]
        self._family = family

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return self._family.expand(batch_shape).predictive()  # type: ignore[return-value]

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._family._loss("inner", "nll", self._family._observed(value, "value"))


class ScalarPredictive(Predictive, Scalar):
    """A predictive on the real line."""

    def _like(self) -> Tensor:
        return self._family._like()

    def _checked(self) -> bool:
        return self._family._validate_args


def student_log_prob(
    family: ClosedFormFamily, value: Tensor, fall: Callable[[Tensor], Tensor]
) -> Tensor:
    """The log-density of a Gaussian family's predictive, at any finite value.

    The inner loss squares the residual, and a heavy tail has draws whose square overflows. For
    those it is taken at the centre, and ``fall`` gives the rest from the residual.
    """
    y, loc = family._observed(value, "value"), family._like()
    loc = loc.to(torch.promote_types(y.dtype, loc.dtype))
    far = (y - loc).abs() > torch.finfo(loc.dtype).max ** 0.25
    if far.is_cpu and readable(far) and not far.any():
        return -family._loss("inner", "nll", y)
    far = far.any(-1, keepdim=True) if family.observation_shape else far
    near = -family._loss("inner", "nll", torch.where(far, loc, y))
    rest = fall(torch.where(far, wide(y) - wide(loc), 1.0))
    return near - torch.where(far.reshape(near.shape), rest, 0.0).to(near.dtype)
