"""The shared part of the families over class probabilities."""

from collections.abc import Sequence
from typing import ClassVar, Self

import torch
from torch import Tensor

from ... import _checks
from ...kernels.evaluate import Input, evaluate, evaluate_parts
from ...special import scaled
from ...special.formula import Formula
from ...special.links import lower_bound_of
from ...special.scaled import Scaled
from ..base import Decomposition, summed
from ..closed_form import ClosedFormFamily
from ..sampling import inside, simplex_draws, widened
from ..scalar import doubled
from . import formulas, fusion, measures, penalties, wasserstein


class ClassFamily(ClosedFormFamily):
    """What the Dirichlet and the Beta share: their formulas, on concentrations [..., K]."""

    _formulas, _description = formulas, "Dirichlet or Beta"
    _dirichlet: ClassVar[type["ClassFamily"]]  # set by that class, which is built on the Beta

    def _canonical(self) -> "ClassFamily":
        if type(self) is self._dirichlet:
            return self
        return self._dirichlet._from_inputs(self._operands(), self._validate_args)

    def _formula(self, name: str, y: Tensor) -> Formula:
        return super()._formula(f"soft_{name}" if y.is_floating_point() else name, y)

    def _check_labels(self, y: Tensor, name: str) -> None:
        classes = self._classes
        assert classes is not None
        _checks.require_between(name, y, -1, classes, f"a class label from 0 to {classes - 1}")

    def _moments(self) -> tuple[Scaled, Scaled]:
        """The mean p and the variance p(1 − p)/(S + 1) of each class's probability."""
        a = self._operands()[0].positive()
        total = scaled.class_sum(a)
        return a / total, a / total * (scaled.sum_of_others(a) / total) / (1 + total)

    def _draws(self, sample_shape: Sequence[int]) -> Tensor:
        (a,) = self._operands()
        shape = torch.Size((*sample_shape, *a.raw.shape))
        return inside(simplex_draws(widened(a), shape), a.raw.dtype)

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

    def pseudo_counts(self) -> Tensor:
        return evaluate(measures.pseudo_counts, self._operands())

    def total_entropy(self) -> Tensor:
        return evaluate(measures.total_entropy, self._operands())

    def aleatoric_entropy(self) -> Tensor:
        return evaluate(measures.aleatoric_entropy, self._operands())

    def mutual_information(self) -> Tensor:
        return evaluate(measures.information, self._operands())

    def expected_pairwise_kl(self) -> Tensor:
        return evaluate(measures.pairwise_kl, self._operands())

    def variance_decomposition(self) -> Decomposition:
        parts = measures.aleatoric_variance, measures.epistemic_variance
        return Decomposition(*evaluate_parts(parts, self._operands()))

    def _class_variances(self) -> Decomposition:
        """Each class's term of `variance_decomposition`."""
        variance, _, total = measures.class_variances(self._operands()[0].positive())
        return summed((variance / (1 + 1 / total)).value, (variance / (1 + total)).value)

    def _vacuity(self) -> Tensor:
        return evaluate(measures.vacuity, self._operands())

    def _wasserstein(self) -> Decomposition:
        distances = wasserstein.distances(doubled(self._operands()[0]).value)
        return Decomposition(*(x.to(self._like()) for x in distances))

    def _uniform(self) -> "ClassFamily":
        flat = Input(self._like().new_ones(self._classes or 0), "identity")
        return self._dirichlet._from_inputs([flat])

    def _kl_to_uniform(self) -> Tensor:
        return evaluate(penalties.uniform_kl, self._operands())

    def _head_bound(self) -> float | None:
        """The concentration at which its head has no evidence; None if it was given directly."""
        link = self._held[0].link
        return None if link is None or link == "identity" else lower_bound_of(link)

    def _require_uniform_prior(self, masked: bool = False) -> None:
        """A term that is least at a = 1 needs a head that can get there.

        A ``masked`` one also takes a = 1 for no evidence, which another prior contradicts.
        """
        bound = self._head_bound() or 1  # a head that is bounded by 0 has no prior of its own
        if bound > 1 or (masked and bound < 1):
            raise ValueError(
                "this method's prior is the uniform Dirichlet, but the head has "
                f"lower_bound={bound:g}: give it lower_bound=1, or use Chen2024, which follows it"
            )

    def _require_evidence(self) -> None:
        """A term that reads a − 1 as evidence needs that to start at 0."""
        if (bound := self._head_bound()) is None:
            if self._validate_args:
                a = self._operands()[0].raw
                _checks.require("concentration", a, a >= 1, "at least 1")
        elif bound < 1:
            raise ValueError(
                f"concentration must be at least 1, got a head with lower_bound={bound:g}"
            )
        elif bound > 1:
            raise ValueError(
                "concentration − 1 counts as evidence here, so the head needs lower_bound=1, got "
                f"{bound:g}"
            )

    def _fused(self, others: Sequence[Self], rule: str | None) -> Self:
        if (rule := "dempster" if rule is None else rule) not in fusion.RULES:
            raise ValueError(f"rule must be 'dempster' or 'average', got {rule!r}")
        for q in self, *others:
            q._require_evidence()
        views = [q._operands()[0] for q in (self, *others)]
        evidence, _ = fusion.RULES[rule]([widened(a).minus_one() for a in views])
        dtype = torch.float64 if any(a.raw.dtype == torch.float64 for a in views) else torch.float32
        # In logarithms, since a product may be out of range. Only a head's evidence is never 0.
        if any(a.link != "identity" for a in views):
            return self._from_operands([evidence.log().to(dtype)], "1+exp")
        return self._from_operands([evidence.log1p().value.to(dtype)], "exp")

    def _probabilities(self) -> tuple[Tensor, Tensor]:
        """p = a/S, and ln p with a small relative error even where p is nearly 1."""
        a = self._operands()[0].positive()
        return (a / scaled.class_sum(a)).value, -(scaled.sum_of_others(a) / a).log1p().value


def densest(concentration: Input) -> Tensor:
    """The mode of a Dirichlet, as `Dirichlet.mode` describes it."""
    excess, raw = concentration.positive().minus_one(), concentration.raw
    # Every link rises, so the raw outputs order the classes even where the concentrations tie.
    vertex = torch.arange(raw.shape[-1], device=raw.device) == raw.argmax(-1, keepdim=True)
    on_vertex = (excess.mantissa <= 0).all(-1, keepdim=True)
    weights = scaled.where(excess.mantissa <= 0, (vertex & on_vertex).to(raw.dtype), excess)
    uniform = (excess.mantissa == 0).all(-1, keepdim=True)
    return torch.where(uniform, torch.nan, (weights / scaled.class_sum(weights)).value)
