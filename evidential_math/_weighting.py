"""Turns a loss's targets, masks, weights and reduction into one weight for each element."""

from typing import Any

import torch
from torch import Tensor

from . import _checks
from ._devices import convertible, placed
from ._memory import require_dense
from ._torch_internals import has_values, is_transformed
from .families.base import Family, require_family
from .families.closed_form import may_stay_half
from .kernels import chores
from .kernels.evaluate import Ignoring, Weight

_EXACT_LABELS = 1 << 24  # a kernel compares labels in float32
_FEW_LABELS = 256  # which Python searches sooner than torch starts a reduction


def weigh(
    q: Family,
    y: Any,
    reduction: str = "none",
    sample_weight: Any = None,
    class_weight: Any = None,
    mask: Any = None,
    ignore_index: int | None = None,
    half: bool = False,
) -> tuple[Tensor, Weight]:
    """The encoded targets, and the factor of each element's loss (None if all are 1).

    The factor is a tensor only if there is a mask or a weight. A dropped element then has the
    factor 0 and a harmless target. The other forms cost a kernel no launch; see `spelled_out`.
    With ``half``, targets that a kernel reads as they are may stay in half precision.
    """
    require_family("q", q)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    if half and isinstance(y, Tensor) and q._elementwise and not q._classes and may_stay_half(y):
        require_dense("y", y)
    else:
        y = q._as_target(y)
    shape = _elements(q, y)
    ignored = ignore_index if may_occur(ignore_index, q, y) else None

    plain = sample_weight is None and class_weight is None and mask is None
    if plain and ignored is None:
        if q._validate_args:
            q._check_target(y)
        return q._encode(y), 1 / max(shape.numel(), 1) if reduction == "mean" else None
    dtype = result_dtype(q, y)
    if plain and ignored is not None and abs(ignored) < _EXACT_LABELS:
        if q._validate_args:
            q._check_target(y.masked_fill(y == ignored, 0))
        return y, Ignoring(ignored, chores.share(y, ignored, dtype) if reduction == "mean" else 1.0)

    kept = _kept(y, shape, mask, ignored)
    if kept is not None:
        y = torch.where(kept.reshape(kept.shape + (1,) * (y.dim() - len(shape))), y, 0)
    if q._validate_args:
        q._check_target(y)
    y = q._encode(y)

    weight = None if kept is None else kept.to(dtype)
    if sample_weight is not None:
        weight = per_element("sample_weight", sample_weight, shape, y.device, dtype)
        weight = weight if kept is None else torch.where(kept, weight, 0)
        if q._validate_args:
            _checks.require_nonnegative("sample_weight", weight)
    if class_weight is not None:
        y, factor = _weigh_classes(q, y, placed(class_weight, y.device, dtype))
        weight = factor if weight is None else weight * factor

    assert weight is not None
    if reduction != "mean":
        return y, weight
    total = weight.expand(shape).sum()
    return y, weight / torch.where(total == 0, 1, total)


def spelled_out(q: Family, y: Tensor, weight: Weight) -> tuple[Tensor, Tensor | None]:
    """The results of `weigh` for code that is no kernel: harmless targets, and a tensor."""
    if weight is None or isinstance(weight, Tensor):
        return y, weight
    dtype = result_dtype(q, y)
    if not isinstance(weight, Ignoring):
        return y, y.new_full((), weight, dtype=dtype)
    ignored = y == weight.label
    return y.masked_fill(ignored, 0), torch.where(ignored, 0.0, weight.others).to(dtype)


def result_dtype(q: Family, y: Tensor) -> torch.dtype:
    dtype = torch.promote_types(q._as_held().dtype, y.dtype)
    return torch.promote_types(dtype, torch.float32) if q._elementwise else dtype


def _elements(q: Family, y: Tensor) -> torch.Size:
    """The shape of the elements that the loss is taken over. Targets never broadcast."""
    event = q._event_of(y)
    if not event and y.shape == q.batch_shape:
        return y.shape
    shape = y.shape[: max(y.dim() - len(event), 0)]
    if y.shape[len(shape) :] != event or (len(q.batch_shape) > 0 and shape != q.batch_shape):
        classes = q._classes is not None and len(q.event_shape) > 0
        raise ValueError(
            f"y has shape {list(y.shape)}, but q has batch shape {list(q.batch_shape)} and needs "
            f"targets of shape {list(q.batch_shape + event)}"
            + ("; labels must be integers, and soft or one-hot labels floating-point" * classes)
        )
    return shape


def per_element(
    name: str, value: Any, shape: torch.Size, device: torch.device, dtype: torch.dtype | None
) -> Tensor:
    x = placed(convertible(value, name), device, dtype)
    # Fewer axes would be ambiguous: is [N] meant for the rows or the columns of [N, N]?
    fits = x.dim() == len(shape) and all(n in (1, m) for n, m in zip(x.shape, shape, strict=True))
    if x.dim() > 0 and not fits:
        raise ValueError(f"{name} has shape {list(x.shape)}, but the loss has shape {list(shape)}")
    return x


def may_occur(label: int | None, q: Family, y: Tensor) -> bool:
    """Whether y may hold this class label."""
    if label is None or q._classes is None or y.is_floating_point():
        return False
    # Looking costs little on the CPU; on another device it would wait for the queue.
    if not y.is_cpu or torch.compiler.is_compiling():
        return True
    if not is_transformed([y]) and y.dim() == 1 and y.numel() <= _FEW_LABELS:
        return label in y.tolist()
    if not has_values(y):
        return True
    return y.numel() > 0 and y.min().item() <= label and bool((y == label).any())


def _kept(y: Tensor, shape: torch.Size, mask: Any, ignored: int | None) -> Tensor | None:
    """Which elements count, or None if all do."""
    if mask is not None:
        mask = per_element("mask", mask, shape, y.device, None)
        if mask.dtype != torch.bool:
            raise TypeError(f"mask must be boolean, got {mask.dtype}; weights go in sample_weight")
    if ignored is None:
        return mask
    return y != ignored if mask is None else (y != ignored) & mask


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
