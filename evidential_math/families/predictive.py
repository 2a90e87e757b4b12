"""The bases of the predictives, which are torch's own classes.

torch's formulas lose their digits at high evidence, so each keeps the family that it came from, and
has its inner loss as `log_prob`.
"""

from collections.abc import Sequence
from typing import Any, Self

from torch import Tensor, distributions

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
