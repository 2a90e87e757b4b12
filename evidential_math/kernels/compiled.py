"""Shows a fused kernel to `torch.compile` as one operator.

Traced operation by operation, a loss would take the compiler most of a minute.
"""

from typing import Any

import torch
from torch import Tensor

from ..formulas.definition import FORMULAS
from . import choice, fused, reference
from .program import Program


def _serves(tensors: list[Tensor]) -> bool:
    """Whether the operator can stand in. An exported graph should need nothing but torch."""
    return tensors[0].device.type in ("cpu", "cuda") and not torch.compiler.is_exporting()


def evaluate(program: Program, dtype: torch.dtype, tensors: list[Tensor]) -> Tensor:
    """The program's values for aligned inputs, in a form that the compiler can trace."""
    if torch._C._are_functorch_transforms_active():
        return reference.without_custom_rules(program, dtype, tensors)
    if not _serves(tensors):
        # The compiler refuses a custom function that gets one tensor twice, as KL(q‖q) does.
        return reference.Reverse.apply(program, dtype, *[x.view_as(x) for x in tensors])
    needed = [torch.is_grad_enabled() and x.requires_grad for x in tensors]
    formula, bonus = program.formula.number, program.bonus and program.bonus.number
    links = ",".join([link or "" for link in program.links])
    return _operator(formula, bonus, links, program.weighted, dtype, needed, tensors)[0]


@torch.library.custom_op("evidential_math::fused", mutates_args=())
def _operator(
    formula: int,
    bonus: int | None,
    links: str,
    weighted: bool,
    dtype: torch.dtype,
    needed: list[bool],
    inputs: list[Tensor],
) -> list[Tensor]:
    """The values, then each element's gradient for the inputs that need one."""
    held: Any = tuple(link or None for link in links.split(","))
    program = Program(FORMULAS[formula], held, None if bonus is None else FORMULAS[bonus], weighted)
    shape, classes = fused.layout(program.formula, inputs)
    gradients: list[Any]
    if 0 in shape or (backend := choice.choose(inputs, classes)) == "torch":
        full = [x.expand(shape) if x.dim() == 0 else x for x in inputs]
        values = reference.Reverse.forward(program, dtype, *full)
        slopes = reference.gradients(program, dtype, full, needed, torch.ones_like(values))
        gradients = [
            torch.zeros_like(x) if g is None else g for x, g in zip(full, slopes, strict=True)
        ]
    else:
        values, gradients = fused.Call(program, backend, dtype, inputs, needed).launch(inputs)
    wanted: list[Any] = [g for g, need in zip(gradients, needed, strict=True) if need]
    return [x.contiguous() for x in (values, *wanted)]


@_operator.register_fake
def _shapes(
    formula: int,
    bonus: int | None,
    links: str,
    weighted: bool,
    dtype: torch.dtype,
    needed: list[bool],
    inputs: list[Tensor],
) -> list[Tensor]:
    shape, _ = fused.layout(FORMULAS[formula], inputs)
    pairs = zip(inputs, needed, strict=True)
    gradients = [x.new_empty(x.shape or shape) for x, need in pairs if need]
    return [inputs[0].new_empty(shape, dtype=dtype), *gradients]


def _keep(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.needed, ctx.shapes = inputs[-2], [x.shape for x in inputs[-1]]
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*output[1:])


def _backward(ctx: Any, upstreams: list[Tensor]) -> tuple[Any, ...]:
    upstream, saved = upstreams[0], iter(ctx.saved_tensors)
    results = []
    for need, shape in zip(ctx.needed, ctx.shapes, strict=True):
        gradient = next(saved) if need else None
        if gradient is not None:
            factor = upstream.unsqueeze(-1) if gradient.dim() > upstream.dim() else upstream
            gradient = (gradient * factor).sum_to_size(shape).to(gradient.dtype)
        results.append(gradient)
    return *[None] * 6, results


_operator.register_autograd(_backward, setup_context=_keep)
