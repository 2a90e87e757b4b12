"""The shared part of the families over class probabilities."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from .. import _checks
from ..formulas import dirichlet as formulas
from ..formulas.definition import Formula
from ..special import scaled
from .closed_form import ClosedFormFamily
from .sampling import inside, log_gamma_draws


class ClassFamily(ClosedFormFamily):
    """What the Dirichlet and the Beta share: their formulas, on concentrations [..., K]."""

    _formulas = formulas

    def _formula(self, name: str, y: Tensor) -> Formula:
        return super()._formula(f"soft_{name}" if y.is_floating_point() else name, y)

    def _check_labels(self, y: Tensor, name: str) -> None:
        classes = self._classes
        assert classes is not None
        _checks.require_between(name, y, -1, classes, f"a class label from 0 to {classes - 1}")

    def _moments(self) -> tuple[Tensor, Tensor]:
        """The mean p and the variance p(1 − p)/(S + 1) of each class's probability."""
        a = self._operands()[0].positive()
        total = scaled.class_sum(a)
        return (a / total).value, (
            a / total * (scaled.sum_of_others(a) / total) / (1 + total)
        ).value

    def _draws(self, sample_shape: Sequence[int]) -> Tensor:
        (a,) = self._operands()
        logs = log_gamma_draws(a, torch.Size((*sample_shape, *a.raw.shape)))
        return inside(logs.softmax(-1), a.raw.dtype)

    def posterior(self, observations: Tensor) -> Self:
        """Add the count of each class to its concentration.

        Args:
            observations: Labels or soft labels, as for the losses, along an extra axis 0.
        """
        y = self._observed(observations, "observations", skip=1)
        if not y.is_floating_point():
            chosen = y.unsqueeze(-1) == torch.arange(self._classes or 0, device=y.device)
            y = torch.where(chosen.any(-1, keepdim=True), chosen.float(), torch.nan)
        return self._updated(y)
