"""Runs a program as one kernel that computes the values and their gradients together."""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .._devices import placed
from .._memory import require_memory
from .._torch_internals import direct_apply, is_transformed
from . import backends, chores, columns, plain
from .backends import Backend
from .columns import Arrangement
from .fallback import Guarded
from .graph import Signature, Slot
from .planes import FEWEST_ON_CPU, Planes
from .program import Program

_MODULES = {"llvm": ".llvm.kernel", "triton": ".triton.kernel"}
# The values or their sum, each element's gradient for the inputs that need one, and the arrays in
# which those lie.
Launched: TypeAlias = tuple[Tensor, list[Tensor | None], list[Tensor]]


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


def align(program: Program, tensors: list[Tensor]) -> list[Tensor]:
    """Broadcast all tensors but the scalars.

    A kernel reads memory where these say, so nothing may reach it that disagrees with them. The
    first tensor ends up on the device of the call, and so do all others but constant CPU scalars.
    """
    shape, classes = layout(program, tensors)
    device = next(
        iter([x.device for x in tensors if x.dim() > 0 or not x.is_cpu]), tensors[0].device
    )
    aligned, per_class, widths = [], program.per_class, program.widths
    for i, x in enumerate(tensors):
        if x.device != device:
            if x.dim() > 0 or not x.is_cpu:  # as in torch, a CPU scalar goes with anything
                raise ValueError(f"expected all tensors on one device, got {device} and {x.device}")
            if i == 0 or x.requires_grad:
                x = placed(x, device)
        full = (*shape, widths.get(i, classes)) if i in per_class else shape
        aligned.append(x if x.dim() == 0 or x.shape == full else x.expand(full))
    return aligned


def _planes(
    arrangement: Arrangement, backend: Backend, shape: torch.Size, channels: int, total: bool
) -> Planes | None:
    """The planes of a call, if rows would take a copy or lie far from their other channels."""
    # Only a sum may take its elements in another order: the values are contiguous.
    planes = Planes.of(shape, arrangement.strides, reorder=total)
    if planes is None or (backend == "llvm" and planes.inner < FEWEST_ON_CPU):
        return None
    return planes if planes.number * channels > 1 else None


class Call:
    """A program on one back end, for aligned inputs with the shapes and dtypes of ``like``.

    With the ``arrangement`` of those, the gradients lie as the first inputs do. Without, they are
    contiguous.
    """

    def __init__(
        self,
        program: Program,
        backend: Backend,
        dtype: torch.dtype,
        like: Sequence[Tensor],
        needed: Sequence[bool],
        total: bool = False,
        arrangement: Arrangement | None = None,
    ) -> None:
        self.program, self.dtype, self.needed = program, dtype, needed
        self.backend, self._total, self._arrangement = backend, total, arrangement
        self._facts = [(x.dtype, x.shape, x.device) for x in like]
        self._shape, self._classes = layout(program, like)
        self._rows, per_class = self._shape.numel(), program.per_class
        axes = [x.shape[-1:] if i in per_class else torch.Size() for i, x in enumerate(like)]
        self.rounds_gradients = any(
            x.itemsize == 2 and need for x, need in zip(like, needed, strict=True)
        )
        self._chained: Call | None = None
        self._flattened = {
            i: (self._rows, *axes[i])
            for i, x in enumerate(like)
            if x.dim() not in (0, 1 + len(axes[i]))
        }

        self._planes, self._columns = None, 0  # the first inputs, whose gradients share an array
        if arrangement is not None and like[0].dim() > 0:
            count = 0 if any(axes[: arrangement.columns]) else arrangement.columns
            channels = count or axes[0].numel()
            self._planes = _planes(arrangement, backend, self._shape, channels, total)
            self._columns = count if self._planes or arrangement.interleaved else 0
        self._interleaved = 0 if self._planes else self._columns
        self._columns *= needed[0]
        if self._columns:
            axes[0] = torch.Size([self._columns])
        rows = Planes.rows(self._shape)
        self._values = rows.shape, rows.strides(())
        self._allocated = [
            (i, (*self._shape, *axes[i]), (self._planes or rows).strides(axes[i]), x.dtype)
            for i, x in enumerate(like)
            if needed[i] and i not in range(1, self._columns)
        ]

        slots = tuple(
            Slot(x.dtype, x.dim() == 0 and x.is_cpu, need)
            for x, need in zip(like, needed, strict=True)
        )
        options = total, self._interleaved, self._planes is not None
        self._kernel = _kernel(backend, Signature(program, slots, dtype, *options))

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor:
        return _apply(self, *inputs) if True in self.needed else self.launch(inputs)[0]

    def fits(self, inputs: Sequence[Tensor]) -> bool:
        """Whether the kernel can read these tensors as it would read ``like``."""
        return (
            not is_transformed(inputs)
            and [(x.dtype, x.shape, x.device) for x in inputs] == self._facts
            and (not self._interleaved or columns.arrangement(inputs) == self._arrangement)
        )

    def launch(self, inputs: Sequence[Tensor]) -> Launched:
        require_memory("a parameter, target or weight", *inputs)
        allocate = inputs[0].new_empty_strided
        gradients: list[Any] = [None] * len(inputs)
        arrays = []
        for i, shape, strides, dtype in self._allocated:
            gradients[i] = array = allocate(shape, strides, dtype=dtype)
            arrays.append(array)
        if self._columns:
            gradients[: self._columns] = gradients[0].unbind(-1)
        values = None if self._total else allocate(*self._values, dtype=self.dtype)
        written = gradients
        if planes := self._planes:
            inputs = [planes.flat(x) if x.dim() > 0 else x for x in inputs]
            written = [None if x is None else planes.flat(x) for x in gradients]
        elif shapes := self._flattened:
            inputs = [x.reshape(shapes[i]) if i in shapes else x for i, x in enumerate(inputs)]
        return self._kernel(inputs, written, values, self._rows, self._classes), gradients, arrays

    def gradients(self, inputs: Sequence[Tensor], upstream: Tensor) -> list[Tensor | None]:
        """Those of `launch`, computed anew and multiplied by the gradient of its result."""
        if not self.rounds_gradients:
            _, gradients, arrays = self.launch(inputs)
            self.scale(arrays, upstream)
            return gradients
        inputs = [*inputs, upstream]
        if self._chained is None:
            program, needed = dataclasses.replace(self.program, chained=True), [*self.needed, False]
            options = self._total, self._arrangement
            self._chained = Call(program, self.backend, self.dtype, inputs, needed, *options)
        return self._chained.launch(inputs)[1][:-1]

    def scale(self, arrays: Sequence[Tensor], upstream: Tensor) -> None:
        """Multiply the arrays of `launch` by the gradient of its result, in place."""
        if self._total and self.backend == "llvm" and upstream.item() == 1:
            return
        if self._total:
            chores.scale(self.backend, arrays, upstream)
            return
        for array in arrays:
            array.mul_(upstream.unsqueeze(-1) if array.dim() > upstream.dim() else upstream)


class Parts(Call):
    """The values of a sum and of each summand, without gradients.

    A summand's value is the derivative in its coefficient, which the call itself sets to 1.
    """

    def __init__(self, program: Program, like: Sequence[Tensor]) -> None:
        dtype, backend = like[0].dtype, backends.choose(like[0].device)
        self._ones = [torch.ones((), dtype=dtype, device="cpu")] * len(program.summands)
        needed = [False] * len(like) + [True] * len(self._ones)
        inputs = [*like, *self._ones]
        super().__init__(program, backend, dtype, inputs, needed, False, columns.arrangement(like))

    def __call__(self, inputs: Sequence[Tensor]) -> Any:
        total, slopes, _ = self.launch([*inputs, *self._ones])
        return total, *slopes[len(inputs) :]


def call_for(
    program: Program,
    dtype: torch.dtype,
    inputs: Sequence[Tensor],
    needed: Sequence[bool] | None = None,
    total: bool = False,
) -> Call:
    """The call for these aligned inputs; by default with the gradients that autograd needs."""
    if needed is None:
        recording = torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
        needed = [recording and x.requires_grad for x in inputs]
    backend = backends.choose(inputs[0].device)
    return Call(program, backend, dtype, inputs, needed, total, columns.arrangement(inputs))


def chain(
    slopes: Iterable[Tensor], upstream: Tensor, needed: Sequence[bool], shapes: Sequence[torch.Size]
) -> list[Tensor | None]:
    """Each input's gradient, from that of the values and each element's for the needed inputs."""
    results: list[Tensor | None] = [None] * len(needed)
    for i, slope in zip([i for i, need in enumerate(needed) if need], slopes, strict=True):
        factor = upstream.unsqueeze(-1) if slope.dim() > upstream.dim() else upstream
        results[i] = (slope * factor).sum_to_size(shapes[i]).to(slope.dtype)
    return results


class Fused(torch.autograd.Function):
    """Keeps the kernel's gradients for the backward pass, which scales them in place."""

    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Tensor) -> Tensor:
        result, ctx.gradients, ctx.arrays = call.launch(inputs)
        ctx.call = call
        ctx.save_for_backward(*inputs)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        call, inputs, needed = ctx.call, ctx.saved_tensors, ctx.call.needed
        # Giving the buffers away lets autograd adopt them as `.grad` without a copy. A second
        # backward pass through a retained graph computes them again.
        gradients, arrays = ctx.gradients, ctx.arrays
        ctx.gradients = ctx.arrays = None
        by_torch = torch.is_grad_enabled() or is_transformed([upstream])
        if not by_torch:
            require_memory("the gradient of the result", upstream)
            # A gradient in half precision must be scaled before it is rounded, or it may underflow.
            if gradients is not None and not (call.rounds_gradients and upstream.item() != 1):
                call.scale(arrays, upstream)
                return None, *gradients
        # A hook on saved tensors, or `x.data = ...`, may have changed the inputs meanwhile.
        if by_torch or not call.fits(inputs):
            return None, *plain.gradients(call.program, call.dtype, inputs, needed, upstream)
        del gradients, arrays
        return None, *call.gradients(inputs, upstream)


_apply = direct_apply(Fused)
