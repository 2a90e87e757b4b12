"""torch's distributions of y, with a `log_prob` that works from a head's raw outputs.

torch's own need the parameter itself, which a saturated head rounds to 0 or inf.
"""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, distributions
from torch.nn.functional import logsigmoid

from .._devices import convertible, placed
from ..families.batched import Batched
from ..families.closed_form import broadcast
from ..kernels.evaluate import Input, evaluate
from ..special.formula import Formula
from . import formulas


def _observed(value: Any, like: Tensor) -> Tensor:
    """Observations that broadcast with a parameter, in a dtype that holds both."""
    y = convertible(value, "value")
    y = y if isinstance(y, Tensor) else placed(y, like.device, like.dtype)
    if y.shape != like.shape:
        broadcast({"value": y.shape, "the parameters": like.shape})
    return y.to(torch.promote_types(y.dtype, like.dtype))


def _expanded(x: Input, shape: Sequence[int]) -> Input:
    return Input(x.raw.expand(shape), x.link)


class Categorical(Batched, distributions.Categorical):
    """torch's own, whose logits lose nothing."""


class Bernoulli(Batched, distributions.Bernoulli):
    """Takes integer and boolean labels too, as `Beta` does."""

    def log_prob(self, value: Tensor) -> Tensor:
        y = _observed(value, self.logits)
        return y * logsigmoid(self.logits) + (1 - y) * logsigmoid(-self.logits)


class Normal(Batched, distributions.Normal):
    """``spread`` is the variance, or with ``is_scale`` its square root."""

    def __init__(self, loc: Tensor, spread: Input, is_scale: bool) -> None:
        scale = spread.value() if is_scale else spread.positive().sqrt().value
        super().__init__(loc, scale, validate_args=False)
        self._inputs, self._is_scale = (Input(loc), spread), is_scale

    @property
    def _nll(self) -> Formula:
        return formulas.normal_scale_nll if self._is_scale else formulas.normal_nll

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        loc, spread = (_expanded(x, batch_shape) for x in self._inputs)
        return type(self)(loc.raw, spread, self._is_scale)

    def log_prob(self, value: Tensor) -> Tensor:
        return -evaluate(self._nll, [*self._inputs, Input(_observed(value, self.loc))])


class Poisson(Batched, distributions.Poisson):
    _nll = formulas.poisson_nll

    def __init__(self, rate: Input) -> None:
        super().__init__(rate.value(), validate_args=False)
        self._inputs = (rate,)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        return type(self)(_expanded(self._inputs[0], batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return -evaluate(self._nll, [*self._inputs, Input(_observed(value, self.rate))])


class MultivariateNormal(Batched, distributions.MultivariateNormal):
    """N(loc, U·diag(variances)·Uᵀ), for a lower triangular U with ones on its diagonal."""

    def __init__(self, loc: Tensor, unit_tril: Tensor, variances: Input) -> None:
        scale_tril = unit_tril * variances.positive().sqrt().value.unsqueeze(-2)
        super().__init__(loc, scale_tril=scale_tril, validate_args=False)
        self._unit_tril, self._variances = unit_tril, variances

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        shape = (*batch_shape, *self.event_shape)
        unit_tril = self._unit_tril.expand(*shape, -1)
        return type(self)(self.loc.expand(shape), unit_tril, _expanded(self._variances, shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y = _observed(value, self.loc)
        if y.shape[-1:] != self.event_shape:
            size = self.event_shape[0]
            raise ValueError(f"value must have shape [..., {size}], got {list(y.shape)}")
        innovations = torch.linalg.solve_triangular(
            self._unit_tril.to(y.dtype), (y - self.loc).unsqueeze(-1), upper=False
        ).squeeze(-1)
        inputs = [Input(y.new_zeros(())), self._variances, Input(innovations)]
        return -evaluate(formulas.normal_nll, inputs).sum(-1)
