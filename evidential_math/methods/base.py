"""Masks, weights and the reduction, for any objective that is a sum of terms."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias

import torch
from torch import Tensor

from .._weighting import weigh
from ..families.base import Family
from ..families.classes import ClassFamily
from ..families.gamma import Gamma
from ..families.normal_inverse_gamma import NormalInverseGamma
from ..formulas.definition import Formula
from ..kernels.evaluate import Input, evaluate
from ..losses import Reduction, _strength
from ..regularizers import _as_dirichlet, _require_family, _require_nonnegative

Terms: TypeAlias = Mapping[str, tuple[float | Tensor, Tensor]]
_WEIGHTING: dict[str, Any] = {
    "reduction": "mean",
    "sample_weight": None,
    "class_weight": None,
    "mask": None,
    "ignore_index": -100,
}


class Fusion(NamedTuple):
    """data − strength·bonus, where ``data`` names one of the family's formulas."""

    data: str
    bonus: Formula
    strength: float | Tensor


class Method(torch.nn.Module):
    """A training objective: a weighted sum of named terms.

    Call it as ``method(q, y)`` for the loss, or ``method.terms(q, y)`` for its parts. Both take
    ``sample_weight``, ``class_weight``, ``mask``, ``ignore_index`` and ``reduction`` as
    `evidential_math.inner_loss` does, and whatever further keywords the method lists. A method
    keeps no count of steps or epochs, so that it is the same after a restart.

    To write one, subclass this and implement `compose`.

    Attributes:
        families: The classes that q may have.

    >>> import evidential_math as em
    >>> class BrierWithKL(Method):
    ...     families = (em.Dirichlet,)
    ...     def compose(self, q, y):
    ...         brier = em.outer_loss(q, y, base="squared", reduction="none")
    ...         return {"brier": (1, brier), "kl": (0.1, em.regularizers.reverse_kl(q))}
    >>> BrierWithKL().terms(em.Dirichlet([2.0, 2.0]), 0)
    {'brier': tensor(0.6000), 'kl': tensor(0.0125)}
    """

    families: ClassVar[tuple[type[Family], ...]] = (Family,)
    _needs_kept: ClassVar[bool] = False  # whether `compose` has a statistic of the whole batch

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A kernel stands for its own class's terms, and not for those of a subclass or a mixin.
        owner: Any = next(base for base in cls.__mro__ if "_fusion" in vars(base))
        if cls.compose is not owner.compose or cls.terms is not owner.terms:
            cls._fusion = Method._fusion  # type: ignore[method-assign]

    def compose(self, q: Any, y: Tensor, /, *args: Any, **inputs: Any) -> Terms:
        """The coefficient of each term, and its value for each element or one value for all.

        q has the batch shape of the elements, and a `Beta` arrives as the equal `Dirichlet`.
        Dropped elements hold harmless parameters and targets.
        """
        raise NotImplementedError

    def _fusion(self, q: Any, y: Tensor, /, *args: Any, **inputs: Any) -> Fusion | None:
        """The sum of the terms of `compose` as a single kernel, where there is one."""
        return None

    def forward(self, q: Any, y: Any, **options: Any) -> Tensor:
        """The loss: the sum of `terms`, which takes the same arguments."""
        inputs = {name: x for name, x in options.items() if name not in _WEIGHTING}
        elementwise = isinstance(q, ClassFamily | Gamma | NormalInverseGamma)
        fusion = (
            elementwise
            and isinstance(q, self.families)
            and self._fusion(q, q._as_target(y), **inputs)
        )
        if not fusion:
            first, *others = self.terms(q, y, **options).values()
            return sum(others, first)
        y, weight = weigh(q, y, *[options.get(name, x) for name, x in _WEIGHTING.items()])
        strength = _strength(q, y, fusion.strength)
        return evaluate(
            q._formula(fusion.data, y),
            (*q._operands(), Input(y)),
            bonus=None if strength is None else (fusion.bonus, strength),
            weight=weight,
            total=options.get("reduction") != "none",
        )

    def terms(
        self,
        q: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        class_weight: Any = None,
        mask: Any = None,
        ignore_index: int = -100,
        reduction: Reduction = "mean",
        **inputs: Any,
    ) -> dict[str, Tensor]:
        """Each term times its coefficient, by name, all reduced over the same elements.

        A term of an out-of-distribution batch is averaged over that batch, whatever its size, and
        the average counts once for each element of q.
        """
        _require_family("q", q, *self.families)
        y, weight = weigh(q, y, reduction, sample_weight, class_weight, mask, ignore_index)
        dtype = torch.promote_types(q._like().dtype, y.dtype)
        q = _as_dirichlet(q) if isinstance(q, ClassFamily) else q
        shape = y.shape[: y.dim() - len(q._event_of(y))]
        q = q if q.batch_shape == shape else q.expand(shape)

        kept = None
        given = any(x is not None for x in (sample_weight, class_weight, mask))
        if weight is not None and (given or weight.dim() > 0 or not shape):
            kept = (weight != 0).expand(shape)
            q = q._harmless(kept)
        if self._needs_kept:
            inputs["kept"] = kept

        results = {}
        for name, (coefficient, values) in self.compose(q, y, **inputs).items():
            if values.dim() > 0 and values.shape != shape:
                raise ValueError(
                    f"the term {name!r} has shape {list(values.shape)}, "
                    f"but the loss has shape {list(shape)}"
                )
            values = values.expand(shape).to(dtype)
            if not isinstance(coefficient, Tensor) and coefficient == 0:
                values = torch.zeros_like(values)  # even where the term overflows
            if kept is not None:
                values = torch.where(kept, values, 0)
            values = values if weight is None else weight * values
            values = values if reduction == "none" else values.sum()
            results[name] = (coefficient * values).to(dtype)
        return results

    def extra_repr(self) -> str:
        settings = [(k, v) for k, v in vars(self).items() if k[0] != "_" and k != "training"]
        return ", ".join(f"{name}={value!r}" for name, value in settings)


def nonnegative(name: str, value: float) -> float:
    """A method's setting, checked."""
    _require_nonnegative(**{name: value})
    return value


def positive(name: str, value: float) -> float:
    """A method's setting, checked."""
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive and finite, got {value}")
    return value


def same_kind(ood: Any, q: Family) -> Any:
    """The predictions for out-of-distribution inputs, checked against those for the data."""
    _require_family("ood", ood, ClassFamily if isinstance(q, ClassFamily) else type(q))
    ood = _as_dirichlet(ood) if isinstance(ood, ClassFamily) else ood
    if ood.event_shape != q.event_shape:
        shapes = f"{list(ood.event_shape)}, but q has {list(q.event_shape)}"
        raise ValueError(f"ood has event shape {shapes}")
    return ood


def average(values: Tensor) -> Tensor:
    """The mean, and 0 for an empty batch."""
    return values.sum() / max(values.numel(), 1)


def per_element(name: str, x: Any, q: Family) -> Tensor:
    """A further input that has one value for each element."""
    x = x if isinstance(x, Tensor) else q._like().new_tensor(x)
    if x.shape != q.batch_shape:
        raise ValueError(
            f"{name} has shape {list(x.shape)}, but the loss has shape {list(q.batch_shape)}"
        )
    return x
