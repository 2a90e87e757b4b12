"""Runs a program as one kernel that computes the values and their gradients together."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..formulas.definition import Formula
from . import columns, reference
from .choice import Backend, is_transformed
from .graph import Signature, Slot
from .program import Program


@functools.cache
def _kernel(backend: Backend, signature: Signature) -> Any:
    module = importlib.import_module(".llvm" if backend == "llvm" else ".cuda", __package__)
    return module.Kernel(signature)


def layout(formula: Formula, tensors: Sequence[Tensor]) -> tuple[torch.Size, int]:
    """The shape of the elements that the inputs broadcast to, and K (1 without classes)."""
    per_class = formula.per_class
    shapes = [x.shape[:-1] if i in per_class else x.shape for i, x in enumerate(tensors)]
    shape = shapes[0]
    if any(len(s) > 0 and s != shape for s in shapes):
        shape = torch.broadcast_shapes(*shapes)
    return shape, tensors[per_class[0]].shape[-1] if per_class else 1


def interleaving(formula: Formula, tensors: Sequence[Tensor], shape: torch.Size) -> int:
    """How many of the first inputs are the columns of one array: 0, 2 or 4."""
    if shape.numel() < columns.WORTHWHILE or formula.per_class or tensors[0].dim() == 0:
        return 0
    count = tensors[0].stride(-1)
    first = tensors[:count]
    alike = count in (2, 4) and len(first) == count and len({x.requires_grad for x in first}) == 1
    return count if alike and columns.are_columns(first) else 0


class Call:
    """A program on one back end, for aligned inputs with the shapes and dtypes of ``like``."""

    def __init__(
        self,
        program: Program,
        backend: Backend,
        dtype: torch.dtype,
        like: Sequence[Tensor],
        needed: Sequence[bool],
        total: bool = False,
        interleaved: int = 0,
    ) -> None:
        self.program, self.dtype, self.needed = program, dtype, needed
        self.total, self.interleaved = total, interleaved
        self._shape, self._classes = layout(program.formula, like)
        self._rows = self._shape.numel()
        axes = [
            (self._classes,) if i in program.formula.per_class else () for i in range(len(like))
        ]
        self._flattened = {
            i: (-1, *axes[i]) for i, x in enumerate(like) if x.dim() not in (0, 1 + len(axes[i]))
        }
        self._allocated = {
            i: (*self._shape, *axes[i]) for i in range(interleaved, len(like)) if needed[i]
        }
        slots = (Slot(x.dtype, x.dim() == 0, need) for x, need in zip(like, needed, strict=True))
        self._kernel = _kernel(backend, Signature(program, tuple(slots), dtype, total, interleaved))

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor:
        return Fused.apply(self, *inputs) if True in self.needed else self.launch(inputs)[0]

    def launch(self, inputs: Sequence[Tensor]) -> tuple[Tensor, list[Tensor | None]]:
        """The values or their sum, and each element's gradient for the inputs that need one."""
        first, flat = inputs[0], list(inputs)
        gradients: list[Tensor | None] = [None] * len(inputs)
        for i, shape in self._flattened.items():
            flat[i] = inputs[i].reshape(shape)
        for i, shape in self._allocated.items():
            gradients[i] = inputs[i].new_empty(size=shape)
        if self.interleaved and self.needed[0]:
            together = first.new_empty(*self._shape, self.interleaved)
            gradients[: self.interleaved] = together.unbind(-1)
        values = None if self.total else first.new_empty(size=self._shape, dtype=self.dtype)
        return self._kernel(flat, gradients, values, self._rows, self._classes), gradients


class Fused(torch.autograd.Function):
    """Keeps the kernel's gradients for the backward pass, which scales them in place."""

    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Tensor) -> Tensor:
        result, ctx.gradients = call.launch(inputs)
        ctx.call = call
        ctx.save_for_backward(*inputs)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        call, inputs, needed = ctx.call, ctx.saved_tensors, ctx.call.needed
        # Giving the buffers away lets autograd adopt them as `.grad` without a copy. A second
        # backward pass through a retained graph computes them again.
        gradients, ctx.gradients = ctx.gradients, None
        if torch.is_grad_enabled() or is_transformed([upstream]):
            return None, *reference.gradients(call.program, call.dtype, inputs, needed, upstream)
        if gradients is None:
            gradients = call.launch(inputs)[1]
        if not (call.total and upstream.is_cpu and upstream.item() == 1):
            if call.interleaved and gradients[0] is not None:
                columns.joined(gradients[0], call.interleaved).mul_(upstream.unsqueeze(-1))
            for i, gradient in enumerate(gradients):
                if gradient is not None and i >= call.interleaved:
                    per_class = i in call.program.formula.per_class
                    gradient.mul_(upstream.unsqueeze(-1) if per_class else upstream)
        return None, *gradients
