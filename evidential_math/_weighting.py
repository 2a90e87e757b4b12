"""Turns a loss's targets, masks, weights and reduction into one weight for each element."""

from typing import Any

import torch
from torch import Tensor

from . import _checks
from .families.base import Family


def weigh(
    q: Family,
    y: Any,
    reduction: str,
    sample_weight: Any,
    class_weight: Any,
    mask: Any,
    ignore_index: int,
) -> tuple[Tensor, Tensor | None]:
    """The encoded targets, and the factor of each element's loss (None if all are 1).

    A dropped element has the factor 0 and a harmless target.
    """
    if not isinstance(q, Family):
        kind = f"{type(q).__module__}.{type(q).__qualname__}"
        raise TypeError(f"q must be an evidential_math family, got {kind}")
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    y = q._as_target(y)
    shape = _elements(q, y)
    dtype = torch.promote_types(q._like().dtype, y.dtype)

    kept = _kept(q, y, shape, mask, ignore_index)
    if kept is not None:
        y = torch.where(kept.reshape(kept.shape + (1,) * (y.dim() - len(shape))), y, 0)
    if q._validate_args:
        q._check_target(y)
    y = q._encode(y)

    weight = None if kept is None else kept.to(dtype)
    if sample_weight is not None:
        weight = _per_element("sample_weight", sample_weight, shape, y.device, dtype)
        weight = weight if kept is None else torch.where(kept, weight, 0)
        if q._validate_args:
            _checks.require_nonnegative("sample_weight", weight)
    if class_weight is not None:
        y, factor = _weigh_classes(
            q, y, torch.as_tensor(class_weight, dtype=dtype, device=y.device)
        )
        weight = factor if weight is None else weight * factor

    if reduction != "mean":
        return y, weight
    if weight is None:
        return y, y.new_full((), 1 / max(shape.numel(), 1), dtype=dtype)
    total = weight.expand(shape).sum()
    return y, weight / torch.where(total == 0, 1, total)


def _elements(q: Family, y: Tensor) -> torch.Size:
    """The shape of the elements that the loss is taken over. Targets never broadcast."""
    event = q._event_of(y)
    shape = y.shape[: max(y.dim() - len(event), 0)]
    if y.shape[len(shape) :] != event or (len(q.batch_shape) > 0 and shape != q.batch_shape):
        classes = q._classes is not None and len(q.event_shape) > 0
        raise ValueError(
            f"y has shape {list(y.shape)}, but q has batch shape {list(q.batch_shape)} and needs "
            f"targets of shape {list(q.batch_shape + event)}"
            + ("; labels must be integers, and soft or one-hot labels floating-point" * classes)
        )
    return shape


def _per_element(
    name: str, value: Any, shape: torch.Size, device: torch.device, dtype: torch.dtype | None
) -> Tensor:
    x = torch.as_tensor(value, dtype=dtype, device=device)
    # Fewer axes would be ambiguous: is [N] meant for the rows or the columns of [N, N]?
    fits = x.dim() == len(shape) and all(n in (1, m) for n, m in zip(x.shape, shape, strict=True))
    if x.dim() > 0 and not fits:
        raise ValueError(f"{name} has shape {list(x.shape)}, but the loss has shape {list(shape)}")
    return x


def _kept(q: Family, y: Tensor, shape: torch.Size, mask: Any, ignore_index: int) -> Tensor | None:
    """Which elements count, or None if all do."""
    if mask is not None:
        mask = _per_element("mask", mask, shape, y.device, None)
        if mask.dtype != torch.bool:
            raise TypeError(f"mask must be boolean, got {mask.dtype}; weights go in sample_weight")
    if q._classes is None or y.is_floating_point():
        return mask
    # Looking costs little on the CPU; on another device it would wait for the queue.
    looks = mask is None and y.is_cpu and _checks.readable(y)
    if looks and (y.numel() == 0 or y.min().item() > ignore_index):
        return None
    labelled = y != ignore_index
    if looks and labelled.all():
        return None
    return labelled if mask is None else labelled & mask


def _weigh_classes(q: Family, y: Tensor, class_weight: Tensor) -> tuple[Tensor, Tensor]:
    """Targets and element weights whose product gives class k its weight wₖ."""
    classes = q._classes
    if classes is None:
        raise ValueError(f"class_weight needs a family over classes, got {type(q).__name__}")
    if class_weight.shape != (classes,):
        raise ValueError(
            f"class_weight must have shape [{classes}], got {list(class_weight.shape)}"
        )
    if q._validate_args:
        _checks.require_nonnegative("class_weight", class_weight)
    if not y.is_floating_point():
        valid = (y >= 0) & (y < classes)  # an unchecked bad label must still give NaN
        chosen = class_weight.index_select(0, torch.where(valid, y, 0).flatten()).view(y.shape)
        return y, torch.where(valid, chosen, 1)
    weighted, mass = y * class_weight, y.sum(-1)
    factor = weighted.sum(-1) / torch.where(mass == 0, 1, mass)
    return weighted / torch.where(factor == 0, 1, factor).unsqueeze(-1), factor
