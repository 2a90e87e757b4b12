"""Shows a fused kernel to `torch.compile` as one operator.

Traced operation by operation, a loss would take the compiler most of a minute.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from .._torch_internals import constant_when_compiled, in_torch_func, is_transformed
from ..special.formula import ADAPTERS, FORMULAS
from . import backends, fused, plain
from .program import Program, Summand


@constant_when_compiled
def _is_exporting() -> bool:
    """In torch 2.11 the compiler takes `is_exporting` for True, unless it really makes the call."""
    return torch.compiler.is_exporting()


def evaluate(program: Program, dtype: torch.dtype, tensors: list[Tensor]) -> Tensor:
    """The program's values for aligned inputs, in a form that the compiler can trace."""
    if in_torch_func():
        return plain.without_custom_rules(program, dtype, tensors)
    # An exported graph should need nothing but torch.
    if tensors[0].device.type not in ("cpu", "cuda") or _is_exporting():
        # The compiler refuses a custom function that gets one tensor twice, as KL(q‖q) does.
        return plain.Reverse.apply(program, dtype, *[x.view_as(x) for x in tensors])
    needed = [torch.is_grad_enabled() and x.requires_grad for x in tensors]
    return _operator(_describe(program), dtype, needed, tensors)[0]


def _describe(program: Program) -> str:
    """The program as text, since an operator takes no objects."""
    summands = [f"{f.number} {own} {int(scaled)}" for f, own, scaled in program.summands]
    links = [link or "" for link in program.links]
    adapter = "" if program.adapter is None else program.adapter.number
    options = f"{int(program.weighted)};{int(program.ignoring)};{adapter}"
    return f"{','.join(summands)};{','.join(links)};{options}"


@functools.cache
def _program(description: str) -> Program:
    summands, links, weighted, ignoring, adapter = description.split(";")
    triples = [map(int, summand.split()) for summand in summands.split(",")]
    return Program(
        tuple(Summand(FORMULAS[number], own, bool(scaled)) for number, own, scaled in triples),
        tuple(link or None for link in links.split(",")),
        weighted == "1",
        ignoring == "1",
        adapter=ADAPTERS[int(adapter)] if adapter else None,
    )


@torch.library.custom_op("evidential_math::fused_sum", mutates_args=())
def _operator(
    description: str, dtype: torch.dtype, needed: list[bool], inputs: list[Tensor]
) -> list[Tensor]:
    """The values, then each element's gradient for the inputs that need one."""
    program = _program(description)
    by_torch = 0 in fused.layout(program, inputs)[0] or is_transformed(inputs)
    backend = "torch" if by_torch else backends.choose(inputs[0].device)
    values, gradients, _ = fused.Call(program, backend, dtype, inputs, needed).launch(inputs)
    return [values, *(gradient for gradient in gradients if gradient is not None)]


@_operator.register_fake
def _shapes(
    description: str, dtype: torch.dtype, needed: list[bool], inputs: list[Tensor]
) -> list[Tensor]:
    shape, _ = fused.layout(_program(description), inputs)
    pairs = zip(inputs, needed, strict=True)
    gradients = [x.new_empty(x.shape or shape) for x, need in pairs if need]
    return [inputs[0].new_empty(shape, dtype=dtype), *gradients]


def _keep(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.needed, ctx.shapes = inputs[-2], [x.shape for x in inputs[-1]]
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*output[1:])


def _backward(ctx: Any, upstreams: list[Tensor]) -> tuple[Any, ...]:
    return None, None, None, fused.chain(ctx.saved_tensors, upstreams[0], ctx.needed, ctx.shapes)


_operator.register_autograd(_backward, setup_context=_keep)
