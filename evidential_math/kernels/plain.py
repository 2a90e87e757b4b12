"""Runs a program as plain torch operations: on any device, and under any transform.

Derivatives come from the formula's own gradient, because differentiating its value would bring
back the cancellations. Higher derivatives differentiate that gradient.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._devices import placed, widest
from .._memory import require_dense
from .._torch_internals import forward_mode_enabled
from .graph import Signature
from .program import Program


def _run(
    program: Program, dtype: torch.dtype, inputs: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor | None]]:
    """The program's results; everything has a last axis for the classes, if of length one."""
    require_dense("a parameter, target or weight", *inputs)
    device, per_class = inputs[0].device, program.per_class
    working = widest(device) if program.wide else dtype
    operands = [x.to(working) if x.device == device else placed(x, device, working) for x in inputs]
    return program.run(*[x if i in per_class else x.unsqueeze(-1) for i, x in enumerate(operands)])


class Kernel:
    """Stands in for a fused kernel, with the same arguments."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature

    def __call__(
        self,
        inputs: Sequence[Tensor],
        gradients: Sequence[Tensor | None],
        values: Tensor | None,
        rows: int,
        classes: int,
    ) -> Tensor:
        """Fill the gradients and the values; without ``values``, return their sum instead."""
        program, dtype = self._signature.program, self._signature.dtype
        value, slopes = _run(program, dtype, inputs)
        batch = inputs[0].shape[:2] if self._signature.planes else (rows,)
        for i, (gradient, slope) in enumerate(zip(gradients, slopes, strict=True)):
            if gradient is not None and slope is None:
                gradient.zero_()
            elif gradient is not None and slope is not None:
                width = program.widths.get(i, classes) if i in program.per_class else 1
                gradient.copy_(slope.expand(*batch, width).reshape(gradient.shape))
        value = value.expand(*batch, 1)
        return value.sum().to(dtype) if values is None else values.copy_(value.reshape_as(values))


def gradients(
    program: Program,
    dtype: torch.dtype,
    inputs: Sequence[Tensor],
    needed: Sequence[bool],
    upstream: Tensor,
    slopes: Sequence[Tensor | None] | None = None,
) -> list[Tensor | None]:
    """The gradient of each input that needs one, given that of the values or of their sum."""
    upstream = upstream.to_dense() if upstream.layout is not torch.strided else upstream
    require_dense("the gradient of the result", upstream)
    if slopes is None:
        slopes = _run(program, dtype, inputs)[1]
    else:  # a slope may be a view of an input that has been freed since
        require_dense("a parameter, target or weight", *inputs)
    results: list[Tensor | None] = []
    for i, slope in enumerate(slopes):
        if slope is None or not needed[i]:  # as in a kernel, a count has the gradient 0
            results.append(torch.zeros_like(inputs[i]) if needed[i] else None)
            continue
        x = inputs[i] if i in program.per_class else inputs[i].unsqueeze(-1)
        gradient = slope * upstream.unsqueeze(-1)
        if inputs[i].dim() > 0:
            gradient = gradient.expand(x.shape)
        results.append(gradient.sum_to_size(x.shape).reshape(inputs[i].shape).to(x.dtype))
    return results


def _directional(
    program: Program, value: Tensor, slopes: Sequence[Tensor | None], steps: Sequence[Tensor | None]
) -> Tensor:
    """The first-order change of each value when the inputs move by ``steps``."""
    change = torch.zeros_like(value).squeeze(-1)
    for i, (slope, step) in enumerate(zip(slopes, steps, strict=True)):
        if slope is not None and step is not None:
            per_class = i in program.per_class
            change = change + (slope * (step if per_class else step.unsqueeze(-1))).sum(-1)
    return change


def hessian_products(
    program: Program,
    dtype: torch.dtype,
    inputs: Sequence[Tensor],
    needed: Sequence[bool],
    steps: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """The gradient of the values' total change under ``steps``, for each input that needs one."""

    def change(moving: dict[int, Tensor]) -> Tensor:
        value, slopes = _run(program, dtype, [moving.get(i, x) for i, x in enumerate(inputs)])
        return _directional(program, value, slopes, steps).sum()

    found = torch.func.grad(change)({i: x for i, x in enumerate(inputs) if needed[i]})
    return [found.get(i) for i in range(len(inputs))]


class Eager(torch.autograd.Function):
    """The values outside any transform. Like a kernel, it keeps the slopes for `backward`."""

    @staticmethod
    def forward(ctx: Any, program: Program, dtype: torch.dtype, *inputs: Tensor) -> Tensor:
        value, slopes = _run(program, dtype, inputs)
        ctx.program, ctx.dtype = program, dtype
        pairs = zip(slopes, ctx.needs_input_grad[2:], strict=True)
        ctx.slopes = [slope if needed else None for slope, needed in pairs]
        ctx.save_for_backward(*inputs)
        return value.squeeze(-1).to(dtype, copy=True)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        slopes, ctx.slopes = None if torch.is_grad_enabled() else ctx.slopes, None
        arguments = ctx.program, ctx.dtype, ctx.saved_tensors, ctx.needs_input_grad[2:]
        return None, None, *gradients(*arguments, upstream, slopes)


class Reverse(torch.autograd.Function):
    """The values, differentiable in reverse mode. `torch.compile` accepts no more than this."""

    generate_vmap_rule = True

    @staticmethod
    def forward(program: Program, dtype: torch.dtype, *inputs: Tensor) -> Tensor:
        return _run(program, dtype, inputs)[0].squeeze(-1).to(dtype, copy=True)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.program, ctx.dtype = inputs[:2]
        ctx.save_for_backward(*inputs[2:])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad[2:]
        return None, None, *gradients(ctx.program, ctx.dtype, ctx.saved_tensors, needed, upstream)


class BothModes(Reverse):
    """The values, differentiable in forward mode too."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        Reverse.setup_context(ctx, inputs, output)
        ctx.save_for_forward(*inputs[2:])

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        # torch switches forward mode off in here, which would make jacfwd(jacfwd(f)) zero.
        with forward_mode_enabled():
            primals = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
            value, slopes = _run(ctx.program, ctx.dtype, primals)
            return _directional(ctx.program, value, slopes, tangents[2:]).to(ctx.dtype)


def without_custom_rules(program: Program, dtype: torch.dtype, inputs: Sequence[Tensor]) -> Tensor:
    """The values without a custom function, for `functionalize` and for compiled `torch.func`.

    f(x) = f(x₀) + ∫∇f along the segment from x₀, a detached copy of x. The segment has length 0,
    and Gauss's two-point rule for the integral has the right derivatives up to the fourth.
    """
    steps = [x - x.detach() for x in inputs]
    change: Tensor | float = 0.0
    for node in 0.5 - 3**0.5 / 6, 0.5 + 3**0.5 / 6:
        points = [
            x.detach() + node * step if x.is_floating_point() else x
            for x, step in zip(inputs, steps, strict=True)
        ]
        value, slopes = _run(program, dtype, points)
        change = change + 0.5 * _directional(program, value, slopes, steps)
    return (value.detach().squeeze(-1) + change).to(dtype)
