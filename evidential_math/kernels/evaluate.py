"""The one entry through which the library evaluates a closed form."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ..formulas.definition import Formula
from ..special.links import Link, Positive
from ..special.scaled import Scaled
from . import choice, columns, compiled, fused, reference
from .program import Program

_CALLS: dict[tuple[object, ...], fused.Call] = {}
_MOST_CALLS = 512


class Input(NamedTuple):
    """An input of a formula: link(raw) for a positive parameter, and raw itself otherwise."""

    raw: Tensor
    link: Link | None = None

    def positive(self) -> Positive:
        """A positive parameter, in a form that no saturation takes out of range."""
        assert self.link is not None
        return Positive(self.raw, self.link)

    def value(self) -> Tensor:
        """The input as a tensor, rounded to 0 or inf if it is out of range."""
        if self.link is None or self.link == "identity":
            return self.raw
        if self.link.endswith("exp"):
            x = Scaled(1.0, self.raw).value  # unlike exp, it has the gradient 0 under a mask
        else:
            x = softplus(self.raw, threshold=40)  # from there on it is linear in float64 too
        return 1 + x if self.link.startswith("1+") else x


def evaluate(
    formula: Formula,
    inputs: Sequence[Input],
    *,
    bonus: tuple[Formula, Tensor] | None = None,
    weight: Tensor | None = None,
    total: bool = False,
) -> Tensor:
    """weight·(formula − λ·bonus) for each element, or the sum over the elements.

    Args:
        formula: The closed form.
        inputs: Its inputs, in float32, float64 or int64. They broadcast, but for the class axis.
        bonus: An entropy's formula and λ, or a penalty's and −λ.
        weight: A factor for each element.
        total: Whether to return the sum.
    """
    tensors = [x.raw for x in inputs]
    if bonus is not None:
        tensors.append(bonus[1])
    if weight is not None:
        tensors.append(weight)
    recipe = formula, tuple([x.link for x in inputs]), bonus and bonus[0], weight is not None

    compiling = torch.compiler.is_compiling()
    if plain := not compiling and not choice.is_transformed(tensors):
        # A small call costs less than deciding how to make it, so the decision is remembered.
        facts = [(x.dtype, x.shape, x.device, x.requires_grad) for x in tensors]
        key = recipe, total, torch.is_grad_enabled(), choice.forced(), *facts
        if call := _CALLS.get(key):
            return call(tensors)

    program = Program(*recipe)
    dtype = torch.float64 if any(x.raw.dtype == torch.float64 for x in inputs) else torch.float32
    aligned, shape, classes = _align(formula, tensors)
    if compiling:
        values = compiled.evaluate(program, dtype, aligned)
    elif not plain or 0 in shape or (backend := choice.choose(aligned, classes)) == "torch":
        values = reference.BothModes.apply(program, dtype, *aligned)
    else:
        needed = [torch.is_grad_enabled() and x.requires_grad for x in aligned]
        interleaved = fused.interleaving(formula, aligned, shape)
        call = fused.Call(program, backend, dtype, aligned, needed, total, interleaved)
        if shape.numel() < columns.WORTHWHILE and all(map(operator.is_, aligned, tensors)):
            if len(_CALLS) >= _MOST_CALLS:
                _CALLS.clear()
            _CALLS[key] = call
        return call(aligned)
    return values.sum() if total else values


def _align(formula: Formula, tensors: list[Tensor]) -> tuple[list[Tensor], torch.Size, int]:
    """Broadcast all tensors but the scalars, and find the elements' shape and K.

    A kernel reads memory where these say, so nothing may reach it that disagrees with them.
    """
    shape, classes = fused.layout(formula, tensors)
    device = next(
        iter([x.device for x in tensors if x.dim() > 0 or not x.is_cpu]), tensors[0].device
    )
    aligned = []
    for i, x in enumerate(tensors):
        if x.device != device:
            if x.dim() > 0 or not x.is_cpu:  # as in torch, a CPU scalar goes with anything
                raise ValueError(f"expected all tensors on one device, got {device} and {x.device}")
            x = x.to(device)
        full = (*shape, classes) if i in formula.per_class else shape
        aligned.append(x if x.dim() == 0 or x.shape == full else x.expand(full))
    return aligned, shape, classes
