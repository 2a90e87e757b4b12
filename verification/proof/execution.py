"""Evaluates the library's own code on SymPy symbols.

The public call runs on ordinary tensors that hold one numerical input, the witness. Beside it, each
torch operation is repeated on an expression for every element, backward pass included. A `where`
takes the branch that the witness takes, so one run yields the formula on one set of branches.

A fitted polynomial stands for the function that it approximates, and a float such as 1/3 or
½ ln 2π for the number that it is the rounding of.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from typing import Any
from unittest import mock

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from evidential_math import kernels
from evidential_math._torch_internals import (
    TorchDispatchMode,
    tree_leaves,
    tree_map_only,
    without_dispatch_modes,
)
from evidential_math.special import gamma, ops

from ..derivation.algebra import Expr, derivative, simplest

_HALF = sp.Rational(1, 2)
# What `evidential_math.special.coefficients` claims to approximate, as functions of x = 1/t − 1.
FITTED: dict[str, Callable[[Expr], Expr]] = {
    "log_gamma": lambda x: sp.loggamma(x + 1) - (x + _HALF) * sp.log(x + 1) + x,
    "digamma": lambda x: (x + 1) * (sp.log(x + 1) - sp.digamma(x + 1)),
    "trigamma": lambda x: x**2 * sp.trigamma(x) - x,
    "log_gamma_half": lambda x: sp.loggamma(x + 1) - sp.loggamma(x + _HALF) - sp.log(x + 1) / 2,
    "digamma_half": lambda x: x * (sp.digamma(x + _HALF) - sp.digamma(x)),
}
_NAMED = {
    math.pi: sp.pi,
    math.log(math.pi): sp.log(sp.pi),
    ops.LOG_2PI: sp.log(2 * sp.pi),
    1 + ops.LOG_2PI: 1 + sp.log(2 * sp.pi),
    math.sqrt(2): sp.sqrt(2),
    math.sqrt(math.pi): sp.sqrt(sp.pi),
    math.sqrt(2 * math.pi): sp.sqrt(2 * sp.pi),
    **{math.log(k): sp.log(k) for k in (2, 3, 4)},
    **{math.lgamma(k): sp.loggamma(k) for k in (3, 4)},
}
_CONSTANTS = {
    factor * x: sp.Rational(factor) * exact
    for x, exact in _NAMED.items()
    for factor in (1, -1, 0.5, -0.5, 2, -2)
}

_ARITHMETIC: dict[str, Callable[..., Expr]] = {
    "add": lambda a, b, alpha=1: a + alpha * b,
    "sub": lambda a, b, alpha=1: a - alpha * b,
    "rsub": lambda a, b, alpha=1: b - alpha * a,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": sp.Abs,
    "pow": operator.pow,
    "reciprocal": lambda x: 1 / x,
    "sqrt": sp.sqrt,
    "exp": sp.exp,
    "log": sp.log,
    "log1p": lambda x: sp.log(1 + x),
    "expm1": lambda x: sp.exp(x) - 1,
    "rsqrt": lambda x: 1 / sp.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + sp.exp(-x)),
    "softplus": lambda x, *_: sp.log(1 + sp.exp(x)),
    "softplus_backward": lambda upstream, x, *_: upstream / (1 + sp.exp(-x)),
    "xlogy": lambda x, y: x * sp.log(y),
    "lgamma": sp.loggamma,
    "digamma": sp.digamma,
    "polygamma": sp.polygamma,
}


def _each_matrix(rule: Callable[..., Any], *arrays: Any) -> Any:
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in arrays))
    arrays = tuple(np.broadcast_to(x, batch + x.shape[-2:]) for x in arrays)
    return np.array([rule(*(sp.Matrix(x[i]) for x in arrays)).tolist() for i in np.ndindex(batch)])


def _solve_triangular(a: Any, b: Any, *, upper: bool, left: bool = True, **_: Any) -> Any:
    def solve(a: Any, b: Any) -> Any:
        a = a.upper_triangular() if upper else a.lower_triangular()
        a, b = (a, b) if left else (a.T, b.T)
        x = a.upper_triangular_solve(b) if upper == left else a.lower_triangular_solve(b)
        return x if left else x.T

    return _each_matrix(solve, a, b)


def _cholesky(a: Any) -> Any:
    lower = a.lower_triangular()  # torch reads this half alone
    return (lower + lower.T - sp.diag(*a.diagonal())).cholesky(hermitian=False)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes=None, *_, **__: function(x, tuple(axes) if axes else None)


def _softmax(x: Any, axis: int, *_: Any) -> Any:
    powers = np.frompyfunc(sp.exp, 1, 1)(x)
    return powers / powers.sum(axis, keepdims=True)


def _scatter_add(x: Any, axis: int, index: Any, source: Any) -> Any:
    total = x.copy()
    for place in np.ndindex(index.shape):
        target = list(place)
        target[axis] = int(index[place])
        total[tuple(target)] += source[place]
    return total


def _index_put(x: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    result = x.copy()
    places: Any = tuple(slice(None) if i is None else i.astype(int) for i in indices)
    if accumulate:
        np.add.at(result, places, values)
    else:
        result[places] = values
    return result


# Rules on whole arrays of expressions.
_ARRAYS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), np.matmul),
    "sum": _reduction(np.sum),
    "mean": _reduction(np.mean),
    "_softmax": _softmax,
    "scatter_add": _scatter_add,
    "index_put": _index_put,
    "linalg_cholesky_ex": lambda a, **_: _each_matrix(_cholesky, a),
    "linalg_solve_triangular": _solve_triangular,
}
# These return one of their operands' elements; the witness says which.
_SELECTIONS = {
    "amax",
    "amin",
    "clamp",
    "clamp_max",
    "clamp_min",
    "max",
    "maximum",
    "min",
    "minimum",
}
# These only move elements about. Running one on the elements' indices shows where each one goes.
_MOVEMENTS = {
    *("_to_copy", "_unsafe_view", "cat", "clone", "constant_pad_nd", "copy", "flip", "gather"),
    *("index", "index_select", "masked_fill", "repeat", "roll", "select_backward"),
    *("diag_embed", "diagonal_backward", "slice_backward", "stack", "tril", "triu", "where"),
}
# These feed only comparisons, or are constant around the witness.
_BLIND = {"aminmax", "floor", "remainder", "sgn", "sign"}


class Unsupported(Exception):
    """The code used an operation that has no symbolic rule here."""


@functools.lru_cache(maxsize=1 << 10)
def _number(x: float) -> Expr:
    """A float as the constant or the short fraction that rounds to it, or else as it is."""
    if not math.isfinite(x):
        return sp.sympify(x)
    short = Fraction(x).limit_denominator(1000)
    return _CONSTANTS.get(x) or sp.Rational(short if float(short) == x else x)


class SymbolicExecution(TorchDispatchMode):
    """Repeats each torch operation on SymPy expressions, inside `following`.

    `write` gives a tensor its expressions, and `read` returns those of a result. They are kept for
    each element of a tensor's storage, so that views share them without any rule of their own.

    Attributes:
        fitted: The names of the polynomials that it has taken as exact.
        sloped: Those of them whose `fitted_slope` it has taken as their divided difference.
    """

    def __init__(self) -> None:
        super().__init__()
        self._storages: dict[int, tuple[Tensor, Any]] = {}
        self.fitted, self.sloped = set[str](), set[str]()

    @contextmanager
    def following(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(kernels.use_backend("torch"))
            stack.enter_context(mock.patch.object(gamma, "fitted", self._fitted))
            stack.enter_context(mock.patch.object(gamma, "fitted_slope", self._fitted_slope))
            stack.enter_context(self)
            yield

    def write(self, x: Tensor, expressions: Any) -> None:
        if not self._is_symbolic(x):
            size = x.untyped_storage().nbytes() // x.element_size()
            whole = x.numel() == size and x.is_contiguous()
            with without_dispatch_modes():  # what lies beside a part keeps its value
                rest = np.empty(size, object) if whole else self.read(x.as_strided([size], [1], 0))
            # Holding the tensor keeps its address from being used again.
            self._storages[x.untyped_storage().data_ptr()] = x, rest
        self._storages[x.untyped_storage().data_ptr()][1][self._places(x)] = expressions

    def read(self, x: Tensor | float) -> Any:
        """An array of expressions of x's shape."""
        if isinstance(x, Tensor) and self._is_symbolic(x):
            return np.asarray(
                self._storages[x.untyped_storage().data_ptr()][1][self._places(x)], object
            )
        values = np.array(x.tolist() if isinstance(x, Tensor) else x, dtype=float)
        return np.array([_number(float(x)) for x in values.flat], object).reshape(values.shape)

    def _is_symbolic(self, x: Any) -> bool:
        return (
            isinstance(x, Tensor)
            and x.numel() > 0
            and x.untyped_storage().data_ptr() in self._storages
        )

    @staticmethod
    def _places(x: Tensor) -> Any:
        indices = np.indices(x.shape)
        return x.storage_offset() + sum(i * s for i, s in zip(indices, x.stride(), strict=True))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.rstrip("_")
        in_place = name != func.overloadpacket.__name__ and args[0].is_floating_point()
        if in_place and any(map(self._is_symbolic, tree_leaves(args))):
            self.write(args[0], self.read(args[0]))  # before its numbers are overwritten
        result = func(*args, **kwargs)
        floating = [
            x for x in tree_leaves(result) if isinstance(x, Tensor) and x.is_floating_point()
        ]
        if name == "new_full" and floating and self._is_symbolic(args[0]):
            self.write(result, self.read(result))  # or 1/K and the like would be rounded
        blind = name in _BLIND or name.startswith("new_") or name.endswith("_like")
        if (
            func.is_view
            or blind
            or not floating
            or not any(map(self._is_symbolic, tree_leaves(args)))
        ):
            return result
        if name in _ARITHMETIC:
            rule = np.frompyfunc(lambda *x: _ARITHMETIC[name](*x, **kwargs), len(args), 1)
            self.write(result, rule(*map(self.read, args)))
        elif name == "index_put" and any(i is not None and i.dtype == torch.bool for i in args[1]):
            raise Unsupported("no symbolic rule for an index that is a mask")
        elif name in _ARRAYS:
            arrays = tree_map_only(Tensor, self.read, args)
            self.write(floating[0], np.reshape(_ARRAYS[name](*arrays, **kwargs), floating[0].shape))
        elif name in _SELECTIONS:
            self.write(floating[0], self._select(floating[0], args))
        elif name in _MOVEMENTS:
            self.write(result, self._move(func, args, kwargs))
        else:
            raise Unsupported(f"no symbolic rule for {func}")
        return result

    def _select(self, result: Tensor, args: Any) -> Any:
        known: dict[float, Expr] = {}
        for x in filter(self._is_symbolic, args):
            known |= zip(x.flatten().tolist(), self.read(x).flat, strict=True)
        chosen = [known[x] if x in known else _number(x) for x in result.flatten().tolist()]
        return np.array(chosen, dtype=object).reshape(result.shape)

    def _move(self, func: Any, args: Any, kwargs: Any) -> Any:
        pool = [sp.S.Zero]  # number 0, which is what padding is

        def numbered(x: Tensor) -> Tensor:
            if not x.is_floating_point():
                return x
            pool.extend(self.read(x).flat)
            return torch.arange(len(pool) - x.numel(), len(pool), dtype=x.dtype).view(x.shape)

        numbers = func(*tree_map_only(Tensor, numbered, args), **kwargs)
        return np.array(pool, dtype=object)[numbers.long().numpy()]

    def _fitted(self, name: str, t: Tensor) -> Tensor:
        self.fitted.add(name)
        return _Fitted.apply(self, name, t, 0)

    def _fitted_slope(self, name: str, s: Tensor, t: Tensor) -> Tensor:
        self.sloped.add(name)
        difference = self._fitted(name, s) - self._fitted(name, t)
        return torch.where(s == t, _Fitted.apply(self, name, t, 1), difference / (s - t))


@functools.lru_cache(maxsize=1 << 12)
def _exactly(name: str, order: int, t: Expr) -> Expr:
    """The derivative in t, of some order, of the function that a polynomial approximates."""
    x = sp.Symbol("x", positive=True)
    exact = FITTED[name](x)
    for _ in range(order):
        exact = -((1 + x) ** 2) * derivative(exact, x)
    return exact.xreplace({x: simplest(1 / t - 1)})


class _Fitted(torch.autograd.Function):
    """A fitted polynomial or its derivative in t, which on symbols is the exact function itself."""

    @staticmethod
    def forward(ctx: Any, execution: SymbolicExecution, name: str, t: Tensor, order: int) -> Tensor:
        ctx.arguments = execution, name, t, order + 1
        with without_dispatch_modes():
            value = ops.fitted_slope(name, t, t) if order else ops.fitted(name, t)
            at = np.frompyfunc(functools.partial(_exactly, name, order), 1, 1)
            execution.write(value, at(execution.read(t)))
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, None, Tensor, None]:
        return None, None, upstream * _Fitted.apply(*ctx.arguments), None


class Branches(TorchDispatchMode):
    """Records which way each `where`, `abs` and clamp goes, for each row or each class in it."""

    def __init__(self, rows: int, each_class: bool = False) -> None:
        super().__init__()
        self._rows, self._each_class = rows, each_class
        self._conditions: list[Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        branches = name in ("where", "abs", *_SELECTIONS) and isinstance(result, Tensor)
        if (
            branches
            and args[0].shape[:1] == (self._rows,)
            and (name == "where" or result.shape == args[0].shape)
        ):
            condition = (args[0] if name == "where" else result == args[0]).reshape(self._rows, -1)
            self._conditions += condition.split(1, 1) if self._each_class else [condition]
        return result

    def cover(self) -> list[int]:
        """A few rows that between them take every branch that any row takes."""
        sides = [side.any(1) for c in self._conditions for side in (c, ~c)]
        taken = torch.stack([torch.ones(self._rows, dtype=torch.bool), *sides], 1)
        rows = []
        while taken.any():
            rows.append(int(taken.sum(1).argmax()))
            taken = taken & ~taken[rows[-1]]
        return rows
