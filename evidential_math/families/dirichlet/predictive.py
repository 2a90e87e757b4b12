"""The predictive of a Dirichlet."""

import torch
from torch import Tensor, distributions

from ..classes.family import ClassFamily
from ..classes.labels import register_label_kl
from ..predictive import Predictive


class Categorical(Predictive, distributions.Categorical):
    """Categorical(a/S), the predictive of a Dirichlet."""

    def __init__(self, family: ClassFamily) -> None:
        probs, logits = family._probabilities()
        super().__init__(family, probs=probs)
        self.probs, self.logits = probs, logits  # torch would clamp the probabilities

    @property
    def mode(self) -> Tensor:
        """The likeliest class, even where the probabilities round to a tie."""
        return self._family._inputs[0].raw.argmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._family._as_target(value)
        if value.is_floating_point():  # as in torch, these are class indices, not soft labels
            value = torch.where(value == value.floor(), value, -1).long()
        return super().log_prob(value)


register_label_kl(Categorical, distributions.Categorical)
