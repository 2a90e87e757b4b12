"""Runs a program as one kernel that computes the values and their gradients together."""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._memory import require_memory
from .._torch_internals import direct_apply, is_transformed
from . import chores, columns, plain
from .backends import Backend
from .fallback import Guarded
from .graph import Signature, Slot
from .program import Program

_MODULES = {"llvm": ".llvm.kernel", "triton": ".triton.kernel"}


@functools.cache
def _kernel(backend: Backend, signature: Signature) -> Callable[..., Tensor]:
    by_torch = plain.Kernel(signature)
    if backend == "torch":
        return by_torch
    return Guarded(
        lambda: importlib.import_module(_MODULES[backend], __package__).Kernel(signature), by_torch
    )


def layout(program: Program, tensors: Sequence[Tensor]) -> tuple[torch.Size, int]:
    """The shape of the elements that the inputs broadcast to, and K (1 if no loop needs it)."""
    per_class = program.per_class
    shapes = [x.shape[:-1] if i in per_class else x.shape for i, x in enumerate(tensors)]
    shape = shapes[0]
    if any(len(s) > 0 and s != shape for s in shapes):
        shape = torch.broadcast_shapes(*shapes)
    return shape, tensors[per_class[0]].shape[-1] if per_class and program.adapter is None else 1


def interleaving(tensors: Sequence[Tensor]) -> int:
    """How many of the first inputs are the columns of one array: 0, 2 or 4."""
    if not columns.is_worthwhile(tensors[0]) or tensors[0].dim() == 0:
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
        self._backend, self._total, self._interleaved = backend, total, interleaved
        self._facts = [(x.dtype, x.shape, x.device) for x in like]
        self._shape, self._classes = layout(program, like)
        self._rows, self._per_class = self._shape.numel(), program.per_class
        axes = [x.shape[-1:] if i in self._per_class else () for i, x in enumerate(like)]
        self.rounds_gradients = any(
            x.itemsize == 2 and need for x, need in zip(like, needed, strict=True)
        )
        self._chained: Call | None = None
        self._flattened = {
            i: (self._rows, *axes[i])
            for i, x in enumerate(like)
            if x.dim() not in (0, 1 + len(axes[i]))
        }
        self._allocated = {
            i: (*self._shape, *axes[i]) for i in range(interleaved, len(like)) if needed[i]
        }
        slots = tuple(
            Slot(x.dtype, x.dim() == 0 and x.is_cpu, need)
            for x, need in zip(like, needed, strict=True)
        )
        self._kernel = _kernel(backend, Signature(program, slots, dtype, total, interleaved))

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor:
        return _apply(self, *inputs) if True in self.needed else self.launch(inputs)[0]

    def fits(self, inputs: Sequence[Tensor]) -> bool:
        """Whether the kernel can read these tensors as it would read ``like``."""
        return (
            not is_transformed(inputs)
            and [(x.dtype, x.shape, x.device) for x in inputs] == self._facts
            and self._interleaved in (0, interleaving(inputs))
        )

    def launch(self, inputs: Sequence[Tensor]) -> tuple[Tensor, list[Tensor | None]]:
        """The values or their sum, and each element's gradient for the inputs that need one."""
        require_memory("a parameter, target or weight", *inputs)
        first, flat = inputs[0], list(inputs)
        gradients: list[Tensor | None] = [None] * len(inputs)
        for i, shape in self._flattened.items():
            flat[i] = inputs[i].reshape(shape)
        for i, shape in self._allocated.items():
            gradients[i] = inputs[i].new_empty(size=shape)
        if self._interleaved and self.needed[0]:
            together = first.new_empty(*self._shape, self._interleaved)
            gradients[: self._interleaved] = together.unbind(-1)
        values = None if self._total else first.new_empty(size=self._shape, dtype=self.dtype)
        return self._kernel(flat, gradients, values, self._rows, self._classes), gradients

    def gradients(self, inputs: Sequence[Tensor], upstream: Tensor) -> list[Tensor | None]:
        """Those of `launch`, computed anew and multiplied by the gradient of its result."""
        if not self.rounds_gradients:
            self.scale(gradients := self.launch(inputs)[1], upstream)
            return gradients
        inputs = [*inputs, upstream]
        if self._chained is None:
            program, needed = dataclasses.replace(self.program, chained=True), [*self.needed, False]
            options = self._total, self._interleaved
            self._chained = Call(program, self._backend, self.dtype, inputs, needed, *options)
        return self._chained.launch(inputs)[1][:-1]

    def scale(self, gradients: Sequence[Any], upstream: Tensor) -> None:
        """Multiply the gradients of `launch` by that of its result, in place."""
        if self._total and self._backend == "llvm" and upstream.item() == 1:
            return
        arrays = [(gradients[i], i in self._per_class) for i in self._allocated]
        if self._interleaved and self.needed[0]:
            arrays.append((columns.joined(gradients[0], self._interleaved), True))
        if self._total:
            chores.scale(self._backend, [array for array, _ in arrays], upstream)
            return
        for array, has_last_axis in arrays:
            array.mul_(upstream.unsqueeze(-1) if has_last_axis else upstream)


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
        by_torch = torch.is_grad_enabled() or is_transformed([upstream])
        if not by_torch:
            require_memory("the gradient of the result", upstream)
            # A gradient in half precision must be scaled before it is rounded, or it may underflow.
            if gradients is not None and not (call.rounds_gradients and upstream.item() != 1):
                call.scale(gradients, upstream)
                return None, *gradients
        # A hook on saved tensors, or `x.data = ...`, may have changed the inputs meanwhile.
        if by_torch or not call.fits(inputs):
            return None, *plain.gradients(call.program, call.dtype, inputs, needed, upstream)
        del gradients
        return None, *call.gradients(inputs, upstream)


_apply = direct_apply(Fused)
