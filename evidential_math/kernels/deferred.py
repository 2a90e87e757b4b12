"""Lets code that evaluates its terms one by one have them summed in one kernel after all.

Inside `collecting`, a formula of q's parameters returns a `Promise`: a tensor whose values are
computed when something first needs them. Sums and multiples of promises are promises too.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeGuard

import torch
from torch import Tensor

from .._torch_internals import is_transformed, tensor_without_storage, tree_map_only
from . import plain
from .evaluate import DEFER, Ignoring, Input, Terms, Weight, align, evaluate_sum, flattened
from .program import Program

_FACTS = {getattr(Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim")}
_FACTS |= {Tensor.dim, Tensor.size, Tensor.numel, Tensor.__len__}
_SIGNS = {Tensor.add: 1, Tensor.__add__: 1, Tensor.sub: -1, Tensor.__sub__: -1}
_PRODUCTS = Tensor.mul, Tensor.__mul__, Tensor.__rmul__


class Promise(Tensor):
    """Σ coefficient·term of the ``shared`` inputs. Any use but a linear one computes it."""

    terms: Terms
    shared: Sequence[Input]
    computed: Tensor | None = None

    def value(self) -> Tensor:
        if self.computed is None:
            with _deferring(None), torch.enable_grad():
                self.computed = evaluate_sum(self.terms, self.shared)
        return self.computed

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _FACTS:
            return super().__torch_function__(func, types, args, kwargs)
        if not kwargs and torch.is_grad_enabled() and (terms := _linear(func, args)):
            return _promise(terms, args[0].shared)
        args, kwargs = tree_map_only(Promise, Promise.value, (args, kwargs or {}))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """For callers that skip the above, such as TorchScript. Autograd then asks `_Promised`."""

        def values(x: Promise) -> Tensor:
            with _deferring(None), torch.no_grad():
                return evaluate_sum(x.terms, x.shared)

        args, kwargs = tree_map_only(Promise, values, (args, kwargs or {}))
        return func(*args, **kwargs)


def is_open(x: Any, shared: Sequence[Input]) -> TypeGuard[Promise]:
    """Whether x is a promise of these inputs that nothing has computed, and so none has changed."""
    return isinstance(x, Promise) and x.shared is shared and x.computed is None


def times(factor: Tensor | float, terms: Terms) -> Terms:
    return [(factor if isinstance(c, int) and c == 1 else factor * c, x) for c, x in terms]


def _linear(func: Callable[..., Any], args: Sequence[Any]) -> Terms | None:
    first, *others = args or (None,)
    if not (isinstance(first, Promise) and is_open(first, first.shared)):
        return None
    if func in (Tensor.neg, Tensor.__neg__, torch.neg):
        return times(-1.0, first.terms)
    if len(others) == 1 and func in _SIGNS and is_open(others[0], first.shared):
        return [*first.terms, *times(_SIGNS[func], others[0].terms)]
    if len(others) == 1 and func in _PRODUCTS and type(others[0]) in (int, float):
        return times(others[0], first.terms) if 0 < abs(others[0]) < math.inf else None
    return None


class _Promised(plain.Reverse):
    """The gradient for whoever takes a promise's place in the graph, as a custom function does."""

    @staticmethod
    def forward(program: Program, dtype: torch.dtype, *inputs: Tensor) -> Tensor:
        shape = inputs[0].shape[:-1] if 0 in program.per_class else inputs[0].shape
        return tensor_without_storage(Promise, shape, dtype, inputs[0].device)


def _promise(terms: Terms, shared: Sequence[Input]) -> Promise:
    recipe, tensors = flattened(terms, shared)
    program = Program(*recipe)
    dtype = torch.float64 if any(x.raw.dtype == torch.float64 for x in shared) else torch.float32
    promise: Promise = _Promised.apply(program, dtype, *align(program, tensors)[0])
    promise.terms, promise.shared = terms, shared
    return promise


def _defer(
    shared: Sequence[Input], ignored: int, terms: Terms, inputs: Sequence[Input], weight: Weight
) -> Promise | None:
    """A promise, if each term takes the first of ``shared`` and beside them only numbers."""
    unweighted = weight is None or (isinstance(weight, Ignoring) and weight == (ignored, 1.0))
    pairs = zip(inputs, shared, strict=False)
    if not (unweighted and torch.is_grad_enabled() and len(inputs) <= len(shared)):
        return None
    if not all(x.raw is y.raw and x.link == y.link for x, y in pairs):
        return None
    if is_transformed([shared[0].raw]) or len(inputs) < len(shared) - 1:
        return None
    # A tensor could be changed in place before the promise is kept. The target decides the dtype.
    numbers = not any(isinstance(x, Tensor | Input) for c, term in terms for x in (c, *term.own))
    wider = shared[-1].raw.dtype == torch.float64 != shared[0].raw.dtype
    if not numbers or wider or any(term.formula.arity is None for _, term in terms):
        return None
    return _promise(terms, shared)


@contextmanager
def _deferring(defer: Any) -> Iterator[None]:
    token = DEFER.set(defer)
    try:
        yield
    finally:
        DEFER.reset(token)


def collecting(shared: Sequence[Input], ignored: int) -> Any:
    """A context that defers formulas of these parameters and this target, which come last.

    The target must not hold the label ``ignored``.
    """
    return _deferring(functools.partial(_defer, shared, ignored))
