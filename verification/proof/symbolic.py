"""Proves that torch code computes what SymPy derives from the densities."""

import functools
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
import sympy as sp
import torch
from mpmath import mp

from evidential_math.special import ops
from evidential_math.special.scaled import Scaled

from ..claim import Evidence, Settings
from ..derivation.algebra import Expr, derivative, normalise
from ..derivation.model import Model, Role, Values
from ..derivation.quantities import Quantity, strength
from ..numerics.contract import as_tensors
from ..numerics.oracle import derivation
from ..prover.notation import latex
from . import branches
from .branches import Region, cases, choose, value_at, vanishes
from .execution import SymbolicExecution, Unsupported, paths

_DIGITS = 50
_ROUNDING = 1e-13  # a smaller difference may be that of a constant in floating point
_POINTS = 300  # of the search for a counterexample on a branch
_HALVINGS = 6
_CONVENTIONS = (
    "nothing overflows, and the library takes logarithms and roots of positive numbers only",
    "a float such as ln 2π stands for the number that it rounds, and a fitted polynomial for its "
    "function, from which `closed-form.polynomials` proves it at most 2 eps away",
)
_EXPONENTS = "`Scaled.value` is m·exp(e), although it caps e at 1400, where a float overflows"
_DIVERGENCES = "a divergence, a variance or a mean square is never negative"

Difference = tuple[str, Expr, Values]  # its name, and a point of ordinary size in its domain


def compare(
    pairs: Sequence[Difference],
    subject: str,
    formula: str = "",
    domain: Region | None = None,
    nonnegative: Sequence[Expr] = (),
) -> Evidence:
    """Evidence that each named difference is zero, in every case that the domain has.

    One that the algebra cannot reduce needs a counterexample, or leaves it undecided. A branch
    below 0 of one of the ``nonnegative`` expressions is taken to be out of reach.
    """
    doubt, assumed = "", False
    for name, difference, ordinary in pairs:
        for case, leaf in cases(branches.explicit(difference), domain or Region()):
            leaf = case.plain(leaf)
            size = abs(value_at(leaf, ordinary))
            if not size >= 10.0**-_DIGITS and vanishes(leaf):
                continue
            if branches.is_below(case, nonnegative):
                assumed = True
                continue
            if branches.is_empty(case):
                continue
            place = f" on the branch where {case}" * bool(case.taken)
            if 10.0**-_DIGITS <= size < _ROUNDING:
                doubt = f"{name} differs by only {mp.nstr(size, 3)}{place}, as if by rounding"
            elif leaf.has(sp.nan):
                doubt = f"{name} may be NaN{place}"
            elif found := _counterexample(leaf, case, ordinary):
                at = ", ".join(f"{s} = {float(x):.15g}" for s, x in found[0].items())
                summary = f"{subject}: {name} differs by {mp.nstr(found[1], 3)} at {at}"
                return Evidence("high-precision", False, f"{summary}{place and ','}{place}.")
            elif size < 10.0**-_DIGITS:
                doubt = (
                    f"the difference in {name}{place} does not reduce to zero, although it "
                    f"vanishes to {_DIGITS} digits at a random point"
                )
            else:
                doubt = (
                    f"{name} has another formula{place}. That branch is not shown to be out of "
                    f"reach, and no point on it was found with an error above {_ROUNDING:g}"
                )
    return Evidence(
        "proof",
        None if doubt else True,
        f"{subject}: {doubt or 'every difference reduces to zero, on every branch'}.",
        formula=formula,
        assumptions=(*_CONVENTIONS, *[_DIVERGENCES] * assumed),
    )


def _counterexample(leaf: Expr, case: Region, ordinary: Values) -> tuple[Values, Any] | None:
    """A point of the case at which the expression is clearly not 0, and its size there."""
    rng = random.Random(0)
    edges = [edge for margin, _ in case.taken for edge in branches.roots(case.plain(margin))]
    for attempt in range(_POINTS):
        reach = rng.choice([1, 3, 12]) if attempt > 20 or not edges else 0.5
        point = {
            s: float(f"{x * 10 ** rng.uniform(-reach, reach):.3g}")
            if attempt and rng.random() < 0.6
            else x
            for s, x in ordinary.items()
        }
        for s, root in rng.sample(edges, rng.randint(0, len(edges))) if attempt else ():
            edge, step = mp.re(value_at(root, point)), 10 ** -rng.randint(0, attempt // 20) / 2
            point[s] = float(edge + rng.choice([step, -step]) * (abs(edge) or 1))
        if not all(map(mp.isfinite, point.values())):
            continue
        for _ in range(_HALVINGS):  # towards the branch's edge, as an error may fade beyond it
            point |= {s: round(x) for s, x in point.items() if s.is_integer}
            point |= {s: mp.re(value_at(root, point)) for s, root in case.ties.items()}
            if not case.contains(point):
                break
            if _ROUNDING < (size := abs(value_at(leaf, point))) < mp.inf:
                return point, size
            point = {s: float(x + ordinary[s]) / 2 for s, x in point.items()}
    return None


@functools.cache
def divided_difference(name: str, dtype: torch.dtype = torch.float64) -> Difference:
    """(s − t)·`fitted_slope` less the change of `fitted`, as a polynomial in s and t."""
    ring, *variables = sp.ring("s t", sp.QQ)
    s, t = (_Polynomial(x, dtype) for x in variables)
    gap = ops.fitted_slope(name, s, t) * (s - t) - (ops.fitted(name, s) - ops.fitted(name, t))
    point = dict(zip(ring.symbols, (0.3, 0.8), strict=True))
    return f"the slope of the polynomial `{name}`", gap.exact.as_expr(), point


class _Polynomial:
    """An operand of `ops` that computes exactly."""

    def __init__(self, exact: Any, dtype: torch.dtype) -> None:
        self.exact, self.dtype = exact, dtype

    def multiply_add(self, a: Any, c: Any) -> "_Polynomial":
        a, c = (
            x.exact if isinstance(x, _Polynomial) else sp.QQ(*x.as_integer_ratio()) for x in (a, c)
        )
        return _Polynomial(self.exact * a + c, self.dtype)

    def __mul__(self, other: Any) -> "_Polynomial":
        return self.multiply_add(other, 0.0)

    __rmul__ = __mul__

    def __sub__(self, other: Any) -> "_Polynomial":
        return self.multiply_add(1.0, -1.0 * other)


def with_zero(symbol: Expr, model: Model) -> Expr:
    """The derivations take a count or a soft label's weight as positive, but it may be 0 too."""
    if symbol in model.discrete:
        return sp.Symbol(symbol.name, nonnegative=True, integer=True)
    soft = symbol in model.symbols.get("soft", ())
    return sp.Symbol(symbol.name, nonnegative=True) if soft else symbol


class _Call:
    """A quantity's call for one model, on symbols.

    Attributes:
        witness: An input of ordinary size, which the tensors hold meanwhile.
        domain: The inputs for which the quantity is stated, and ``scope`` the same in words.
        sloped: As in `SymbolicExecution`, over all runs.
        scaled: Whether a number with a separate exponent was evaluated.
    """

    def __init__(self, quantity: Quantity, model: Model, rng: np.random.Generator) -> None:
        self._quantity, self._model = quantity, model
        roles: tuple[Role, ...] = ("q", *quantity.roles)
        columns = {strength: np.full(64, 0.3)} if quantity.regularised else {}
        for role in roles:
            columns |= zip(model.symbols[role], model.witnesses(role, rng, 64), strict=True)
        rows = ({s: float(column[i]) for s, column in columns.items()} for i in range(64))
        self._numbers = next(row for row in rows if quantity.exists(model, row))
        self._symbols = {s: with_zero(s, model) for s in self._numbers}
        self.witness = {self._symbols[s]: x for s, x in self._numbers.items()}
        bounds = [x for role in roles for x in model.bounds(role)]
        bounds += [x > 0 for x in quantity.conditions(model)]
        self.domain = Region.where(*(x.xreplace(self._symbols) for x in bounds))
        self.scope = f"{model.size}: " * bool(model.size) + self.domain.describe(list(self.witness))
        self.exact = [x.xreplace(self._symbols) for x in derivation(quantity, model)]
        self.sloped, self.scaled = set[str](), False

    def differences(self) -> Iterator[Difference]:
        """The call less the derivation, from a run for each way through its Python branches."""
        start = functools.partial(SymbolicExecution, self.domain)
        for execution, path, gaps in paths(start, lambda x: list(self._gaps(x))):
            self.sloped |= execution.sloped
            if not isinstance(gaps, Exception):
                yield from ((name, choose(path, gap, 0), self.witness) for name, gap in gaps)
                continue
            if not execution.asked:
                raise gaps
            for case, taken in cases(path, self.domain):
                if taken and not branches.is_empty(case):
                    cause = gaps if isinstance(gaps, Unsupported) else f"the error {gaps!r}"
                    raise Unsupported(f"{cause} on the branch where {case}")

    def _uncapped(self, x: Scaled) -> Any:
        self.scaled |= x.exponent is not None
        return x.mantissa if x.exponent is None else x.mantissa * x.exponent.exp()

    def _gaps(self, execution: SymbolicExecution) -> Iterator[tuple[str, Expr]]:
        tensors = as_tensors(self._model, [self._numbers], torch.float64, "cpu")
        for symbol, x in tensors.items():
            execution.write(x, self._symbols[symbol])
        leaves = {self._symbols[s]: x for s, x in tensors.items() if x.requires_grad}
        with execution.following(), mock.patch.object(Scaled, "value", property(self._uncapped)):
            results = self._quantity.call(self._model, tensors)
            gradients = [
                torch.autograd.grad(
                    x, list(leaves.values()), retain_graph=True, materialize_grads=True
                )
                if x.requires_grad
                else [torch.zeros(1)] * len(leaves)
                for x in results
            ]
        for exact, result, gradient in zip(self.exact, results, gradients, strict=True):
            value, *slopes = (execution.read(x)[0] for x in (result, *gradient))
            if self._quantity.logarithmic:
                slopes = [slope / value for slope in slopes]
                value, exact = sp.log(value), normalise(sp.log(exact))
            yield "the value", value - exact
            for s, slope in zip(leaves, slopes, strict=True):
                yield f"the derivative in {s}", slope - derivative(exact, s)


def check(quantity: Quantity, models: Sequence[Model], settings: Settings) -> Evidence:
    """Tie the derivation to the public call and its backward pass, on the whole domain."""
    subject = "The value and the gradients, run on symbols, against SymPy's derivation"
    calls = [_Call(quantity, model, settings.generator()) for model in models]
    outcomes = []
    for model, call in zip(models, calls, strict=True):
        known = [*call.exact * quantity.nonnegative, *getattr(model, "divergences", tuple)()]
        try:
            pairs = [*call.differences(), *map(divided_difference, sorted(call.sloped))]
        except Unsupported as error:
            return Evidence("proof", None, f"{subject}: there is {error}.", scope=call.scope)
        outcomes.append(compare(pairs, subject, latex(*calls[0].exact), call.domain, known))
        if outcomes[-1].holds is False:
            return replace(outcomes[-1], scope=call.scope)
    assumptions = [x for found in outcomes for x in found.assumptions]
    assumptions += [_EXPONENTS for call in calls if call.scaled]
    return replace(
        next((found for found in outcomes if not found), outcomes[-1]),
        scope="; ".join(dict.fromkeys(call.scope for call in calls)),
        assumptions=tuple(dict.fromkeys(assumptions)),
    )
