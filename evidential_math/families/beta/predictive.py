"""The predictive of a Beta."""

import math

import torch
from torch import Tensor, distributions

from ..classes.family import ClassFamily
from ..classes.labels import likelier_label, register_label_kl
from ..predictive import ScalarPredictive
from ..scalar import doubled


class Bernoulli(ScalarPredictive, distributions.Bernoulli):
    """Bernoulli(a₁/(a₁ + a₀)), the predictive of a Beta."""

    def __init__(self, family: ClassFamily) -> None:
        self._pair, self._log_pair = family._probabilities()
        super().__init__(family, probs=self._pair[..., 1])
        self.logits = self._log_pair[..., 1] - self._log_pair[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._pair[..., 0] * self._pair[..., 1]

    @property
    def stddev(self) -> Tensor:
        one, zero = (x.positive() for x in self._family._inputs)
        return (one / (one + zero) * (zero / (one + zero))).sqrt().value

    @property
    def mode(self) -> Tensor:
        """The likelier label; nan for a tie, as in torch."""
        one, zero = self._family._inputs
        return likelier_label(one.raw - zero.raw)

    def entropy(self) -> Tensor:
        return -(self._pair * self._log_pair).sum(-1)

    def _cdf(self, x: Tensor) -> Tensor:
        one, zero = map(doubled, self._family._inputs)
        steps = torch.where(x.isnan(), math.nan, (x >= 1).to(x.dtype))
        return torch.where((x >= 0) & (x < 1), (zero / (zero + one)).value, steps)

    def _quantile(self, below: Tensor, above: Tensor) -> Tensor:
        # Rounded as `cdf` rounds it, so that icdf(cdf(0)) is 0.
        first = self._cdf(above.new_zeros(())).to(below.dtype)
        ones = (below > first) | (above == 0)
        return torch.where((below + first).isnan(), math.nan, ones.double())


register_label_kl(Bernoulli, distributions.Bernoulli)
