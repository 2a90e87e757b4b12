"""The one entry through which the library evaluates closed forms."""

import operator
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, cast

import torch
from torch import Tensor
from torch.nn.functional import softplus

from .._devices import placed, widest
from .._torch_internals import is_transformed
from ..special.formula import Adapter, Formula
from ..special.links import Link, Positive, lower_bound_of
from ..special.scaled import Scaled
from . import backends, cache, compiled, fused, transformed
from .program import Program, Summand

_READ_BY_KERNELS = torch.float32, torch.float64, torch.int64


class Input(NamedTuple):
    """An input of a formula: link(raw) for a positive parameter, and raw itself otherwise."""

    raw: Tensor
    link: Link | None = None

    @classmethod
    def of(cls, x: Scaled) -> "Input":
        """A positive parameter: by its logarithm, if a head may have taken it out of range."""
        return cls(x.value, "identity") if x.exponent is None else cls(x.log(), "exp")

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
        return lower_bound_of(self.link) + x if "+" in self.link else x


class Term(NamedTuple):
    """A formula in a sum, with the last of its inputs: those that it shares with no other."""

    formula: Formula
    own: Sequence[Input | Tensor | float] = ()


class Ignoring(NamedTuple):
    """The weight 0 for the elements whose target is ``label``, and ``others`` for the rest."""

    label: int
    others: Tensor | float


Weight: TypeAlias = Tensor | float | Ignoring | None
Terms: TypeAlias = Sequence[tuple[Tensor | float, Term]]
# The first fields of a `Program`, in plain tuples, which are quicker to make.
Recipe: TypeAlias = tuple[
    tuple[tuple[Formula, int, bool], ...], tuple[Link | None, ...], bool, bool
]


def evaluate(formula: Formula, inputs: Sequence[Input]) -> Tensor:
    """A closed form for each element; the inputs are as for `evaluate_sum`."""
    caller = None
    if not torch.compiler.is_compiling():
        tensors, links = zip(*inputs)  # noqa: B905
        if known := cache.CALLS.get(key := cache.key_of((formula, links), tensors)):
            return known.call(tensors)
        caller = cache.Caller(key, tensors)
    return evaluate_sum([(1, Term(formula))], inputs, caller=caller)


def evaluate_parts(formulas: tuple[Formula, ...], inputs: Sequence[Input]) -> Sequence[Tensor]:
    """The sum of some closed forms and then each of them: in one kernel, if without gradients.

    The inputs have one shape and dtype, and each formula takes as many of them as it needs.
    """
    tensors, links = zip(*inputs)  # noqa: B905
    key = None if torch.compiler.is_compiling() else cache.key_of((formulas, links), tensors)
    if key and (known := cache.CALLS.get(key)):
        return cast(fused.Parts, known.call)(tensors)
    recording = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    if key and not recording and transformed.has_kernel(tensors):
        summands = tuple(Summand(formula, scaled=True) for formula in formulas)
        call = fused.Parts(Program(summands, links + (None,) * len(formulas)), tensors)
        cache.remember(key, call, {})
        return call(tensors)
    first, *others = [evaluate(formula, inputs[: formula.arity]) for formula in formulas]
    return sum(others, first), first, *others


def evaluate_sum(
    terms: Terms,
    shared: Sequence[Input],
    weight: Weight = None,
    total: bool = False,
    adapter: Adapter | None = None,
    caller: cache.Caller | None = None,
) -> Tensor:
    """weight·Σ coefficient·term for each element, in one kernel.

    Args:
        terms: Each term after its coefficient. One whose coefficient is the number 0 is left out,
            even if it overflows.
        shared: A family's parameters and then the target, as floats or in int64. Each term takes
            as many as it needs. The result is in float64 if one of them is, and else in float32.
            All inputs broadcast, but for the class axis.
        weight: A factor for each element.
        total: Whether to return the sum over the elements.
        adapter: What makes the terms' first inputs from the first of ``shared``.
        caller: A public call that looks for its kernel in `cache` before it makes its terms.
    """
    compiling, key = torch.compiler.is_compiling(), None
    recipe, tensors, numbers = flattened(terms, shared, weight)
    if not compiling:
        key = caller and caller.key_for(tensors)
        key = key or cache.key_of((recipe, total, adapter, *numbers), tensors)
        if known := cache.CALLS.get(key):
            return known(tensors, numbers)

    # A kernel takes a number from the host, which saves a launch. The compiler wants one device.
    for position, x in numbers.items():
        tensors.insert(position, _beside(shared[0].raw, x) if compiling else cache.on_host(x))
    program, eager = program_of(recipe, adapter), key is not None
    dtype = torch.float64 if any(x.raw.dtype == torch.float64 for x in shared) else torch.float32
    aligned = fused.align(program, tensors)
    if halves := [i for i, x in enumerate(tensors) if x.itemsize == 2]:
        # Only the CPU kernel reads half precision, and only a gradient that nothing sums may be.
        whole = all(aligned[i] is tensors[i] and tensors[i].dim() > 0 for i in halves)
        if not (total and whole and runs_as_machine_code(tensors)):
            aligned = fused.align(program, [x.float() if x.itemsize == 2 else x for x in tensors])
    if compiling:
        values = compiled.evaluate(program, dtype, [placed(x, aligned[0].device) for x in aligned])
    elif not (eager and transformed.has_kernel(aligned)):
        values = transformed.evaluate(program, dtype, aligned)
    else:
        call = fused.call_for(program, dtype, aligned, total=total)
        if all(map(operator.is_, aligned, tensors)):
            cache.remember(key, call, numbers)
        return call(aligned)
    return values.sum() if total else values


def runs_as_machine_code(tensors: Sequence[Tensor]) -> bool:
    """Whether the CPU kernel would serve a call on these tensors."""
    if torch.compiler.is_compiling() or is_transformed(tensors):
        return False
    return all(x.is_cpu for x in tensors) and backends.forced() in (None, "llvm")


def flattened(
    terms: Terms, shared: Sequence[Input], weight: Weight = None
) -> tuple[Recipe, list[Tensor], dict[int, float]]:
    """What decides a sum's program, and its inputs: the tensors, and the numbers by position."""
    raws, links = zip(*shared, strict=True)
    tensors, summands = list(raws), []
    others: list[Input | Tensor | float] = []
    for coefficient, (formula, own) in terms:
        if isinstance(coefficient, Tensor) or coefficient != 0:
            scaled = not isinstance(coefficient, int) or coefficient != 1
            summands.append((formula, len(own), scaled))
            for x in [*own, coefficient] if scaled else own:
                others.append(x)
                links += (x.link if isinstance(x, Input) else None,)
    ignoring = isinstance(weight, Ignoring)
    if weight is not None:
        others += [*weight] if isinstance(weight, Ignoring) else [weight]

    numbers = {}
    for position, x in enumerate(others, len(shared)):
        if isinstance(x, Input):
            tensors.append(x.raw)
        elif isinstance(x, Tensor):
            tensors.append(x if x.dtype in _READ_BY_KERNELS else x.float())
        else:
            numbers[position] = x
    return (tuple(summands), links, weight is not None, ignoring), tensors, numbers


def program_of(recipe: Recipe, adapter: Adapter | None) -> Program:
    summands, links, weighted, ignoring = recipe
    made = tuple([Summand(*summand) for summand in summands])
    return Program(made, links, weighted, ignoring, adapter=adapter)


def _beside(x: Tensor, number: float) -> Tensor:
    return torch.full((), number, dtype=widest(x.device), device=x.device)
