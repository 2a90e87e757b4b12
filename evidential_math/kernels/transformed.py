"""Runs the fused kernels under `torch.vmap` and the reverse mode of `torch.func`.

torch calls a custom function's ``forward`` on ordinary tensors, once it has taken off every
transform. One kernel gives the values and another the first derivatives. Higher derivatives, and
all of forward mode, are left to `plain`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._devices import placed
from .._memory import require_dense
from .._torch_internals import in_functionalize, is_only_batched_or_reversed, is_transformed
from . import backends, fused, plain
from .program import Program


def evaluate(program: Program, dtype: torch.dtype, inputs: Sequence[Tensor]) -> Tensor:
    """The program's values for aligned inputs, under any transform."""
    if in_functionalize():
        return plain.without_custom_rules(program, dtype, inputs)
    if is_transformed(inputs):
        return (_Values if has_kernel(inputs) else _Plain).apply(program, dtype, *inputs)
    if not has_kernel(inputs):
        return plain.Eager.apply(program, dtype, *inputs)
    return fused.call_for(program, dtype, inputs)(inputs)


def has_kernel(tensors: Sequence[Tensor]) -> bool:
    """Whether a fused kernel serves these tensors, under the transforms that are running."""
    return is_only_batched_or_reversed(tensors) and backends.choose(tensors[0].device) != "torch"


def _as_one_batch(
    program: Program, dims: Sequence[int | None], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """The aligned inputs of a `vmap`, with its axis as the first of the batch."""
    require_dense("a parameter, target or weight", *inputs)
    per_class, device = program.per_class, inputs[0].device
    pairs = list(zip(inputs, dims, strict=True))
    axes = max(x.dim() - (dim is not None) - (i in per_class) for i, (x, dim) in enumerate(pairs))
    moved = []
    for x, dim in pairs:
        if dim is None:
            moved.append(x)
        elif x.dim() == 1:  # a scalar for each member, which may be on the host
            moved.append(placed(x, device).view(len(x), *[1] * axes))
        else:
            moved.append(x.movedim(dim, 0))
    return fused.align(program, moved)


class _Plain(plain.BothModes):
    """The rule for `vmap` that torch would generate fails inside a `jvp`."""

    generate_vmap_rule = False

    @staticmethod
    def vmap(
        info: Any, dims: Sequence[int | None], program: Program, dtype: torch.dtype, *inputs: Tensor
    ) -> tuple[Tensor, int]:
        return evaluate(program, dtype, _as_one_batch(program, dims[2:], inputs)), 0


class _Values(_Plain):
    @staticmethod
    def forward(program: Program, dtype: torch.dtype, *inputs: Tensor) -> Tensor:
        return fused.call_for(program, dtype, inputs, [False] * len(inputs)).launch(inputs)[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        inputs, needed = ctx.saved_tensors, ctx.needs_input_grad[2:]
        if not has_kernel([*inputs, upstream]):  # other transforms may have begun meanwhile
            return None, None, *plain.gradients(ctx.program, ctx.dtype, inputs, needed, upstream)
        slopes = _Slopes.apply(ctx.program, ctx.dtype, needed, *inputs)
        return None, None, *fused.chain(slopes, upstream, needed, [x.shape for x in inputs])


class _Slopes(torch.autograd.Function):
    """Each element's gradient, for the inputs that need one."""

    @staticmethod
    def forward(
        program: Program, dtype: torch.dtype, needed: Sequence[bool], *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        slopes = fused.call_for(program, dtype, inputs, needed).launch(inputs)[1]
        return tuple(slope for slope in slopes if slope is not None)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.program, ctx.dtype, ctx.needed = inputs[:3]
        ctx.save_for_backward(*inputs[3:])
        ctx.set_materialize_grads(False)  # 0 times an infinite derivative would be NaN

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], *arguments: Any) -> tuple[Any, int]:
        inputs = _as_one_batch(arguments[0], dims[3:], arguments[3:])
        return _Slopes.apply(*arguments[:3], *inputs), 0

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor | None) -> tuple[Tensor | None, ...]:
        given = iter(upstreams)
        steps = [next(given) if need else None for need in ctx.needed]
        inputs, wanted = ctx.saved_tensors, ctx.needs_input_grad[3:]
        products = plain.hessian_products(ctx.program, ctx.dtype, inputs, wanted, steps)
        return None, None, None, *products
