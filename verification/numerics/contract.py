"""The accuracy contract, and Hypothesis's search for an input that breaks it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import torch
from hypothesis import strategies as st
from mpmath import mp

from evidential_math import kernels

from .. import strategies
from ..claim import Evidence, Settings
from ..derivation.model import Draw, Model, Role, Values
from ..derivation.quantities import Quantity, strength
from .oracle import ExactResults, oracles
from .search import counterexample

BOUNDS = {"value": 32.0, "gradient": 64.0}  # in eps, relative to the scale
DTYPES = (torch.float32, torch.float64)


@dataclass(frozen=True)
class Error:
    """How far one result is from the exact one."""

    part: Literal["value", "gradient"]
    backend: str
    size: float  # in eps, relative to the scale
    bound: float
    row: int
    name: str
    result: float
    exact: Any

    def __str__(self) -> str:
        place = f" on the {self.backend} back end" * bool(self.backend)
        return (
            f"the {self.name}{place} is {self.result!r}, not "
            f"{mp.nstr(self.exact, 17)}: off by {self.size:.3g} eps, with {self.bound:g} allowed"
        )


def rounded(values: Values, model: Model, dtype: torch.dtype) -> Values:
    return {
        s: x if s in model.sizes else torch.tensor(x, dtype=dtype).item() for s, x in values.items()
    }


def as_tensors(model: Model, rows: Sequence[Values], dtype: torch.dtype, device: str) -> Values:
    """A leaf tensor [batch] for each real symbol."""

    def leaf(symbol: Any) -> torch.Tensor:
        x = torch.tensor([row[symbol] for row in rows], dtype=dtype, device=device)
        return x.requires_grad_(model.unit(symbol) is not None)

    return {s: x if s in model.sizes else leaf(s) for s, x in rows[0].items()}


def exact_results(
    quantity: Quantity, model: Model, rows: Sequence[Values]
) -> list[dict[int, ExactResults]]:
    """For each component, the oracle's results on the rows where the quantity exists."""
    finite = [i for i, row in enumerate(rows) if quantity.exists(model, row)]
    return [{i: oracle.at(rows[i]) for i in finite} for oracle in oracles(quantity, model)]


def errors(
    quantity: Quantity,
    model: Model,
    rows: Sequence[Values],
    dtype: torch.dtype,
    device: str = "cpu",
    *,
    lazy: bool = False,
    references: list[dict[int, ExactResults]] | None = None,
) -> Iterator[Error]:
    """The error of each value and gradient, on each back end, for a batch of rounded inputs.

    A gradient's scale needs second derivatives, which are slow. With ``lazy``, a lower bound on it
    serves as soon as the error is then within the contract. That can only overstate the error.
    """
    limits, floorless = torch.finfo(dtype), quantity.floorless(model)
    references = exact_results(quantity, model, rows) if references is None else references

    def size(
        part: str, result: float, exact: Any, unit: Any, scales: Iterable[Any]
    ) -> float | None:
        sizes = abs(float(exact)), abs(float(exact * unit))
        if max(sizes) > limits.max:
            return None
        if not math.isfinite(result):
            return math.inf
        if abs(result) <= 2 * limits.tiny and min(sizes) < limits.tiny:
            return None
        floor = 0 if part in floorless or (part == "value" and quantity.relative) else 1
        if not (error := mp.fsub(result, exact, exact=True) * unit):
            return 0.0
        for scale in (max(floor, x) for x in scales):
            in_eps = abs(float(error / scale)) / limits.eps if scale else math.inf
            if in_eps <= BOUNDS[part]:
                break
        return in_eps

    for backend in kernels.available_backends(device) if quantity.fused else [""]:
        tensors = as_tensors(model, rows, dtype, device)
        with kernels.use_backend(backend) if backend else nullcontext():  # type: ignore[arg-type]
            results = quantity.call(model, tensors)
        for oracle, exacts, result in zip(
            oracles(quantity, model), references, results, strict=True
        ):
            if result.dtype != dtype:
                raise AssertionError(f"{dtype} inputs gave a {result.dtype} result")
            # λ is common to the batch, so its gradient is not any one row's.
            checked = [j for j in oracle.checked if oracle.symbols[j] != strength]
            leaves = [tensors[oracle.symbols[j]] for j in checked]
            found = torch.autograd.grad(
                result.sum(), leaves, retain_graph=True, materialize_grads=True
            )
            values, *slopes = (x.tolist() for x in (result, *found))
            for i, exact in exacts.items():
                value = values[i]
                scale = abs(exact.value) if quantity.relative else exact.scale
                error = size("value", value, exact.value, 1, [scale])
                if error is None and abs(exact.value) > 1:
                    continue  # the value overflows
                error = math.inf if quantity.nonnegative and value < 0 else error
                if error is not None:
                    bound = quantity.relative or BOUNDS["value"]
                    yield Error("value", backend, error, bound, i, "value", value, exact.value)
                for j, slope in zip(checked, slopes, strict=True):
                    compared = "gradient", slope[i], exact.slopes[j], exact.units[j]
                    scales = exact.rising_to_scale(j) if lazy else [exact.gradient_scales[j]]
                    error = size(*compared, scales)
                    if error is not None:
                        name = f"derivative in {oracle.symbols[j].name}"
                        yield Error(
                            "gradient", backend, error, BOUNDS["gradient"], i, name, *compared[1:3]
                        )


@st.composite
def batches(draw: Draw, quantity: Quantity, models: Sequence[Model]) -> tuple[Model, list[Values]]:
    """A model, and a few inputs of one size from anywhere in the contract's range."""
    model = draw(st.sampled_from(models))
    common = dict(zip(model.sizes, model.draw_sizes(draw), strict=True))
    if quantity.regularised:
        common[strength] = draw(strategies.positive(1e-6, 10))
    rows = _rows(model, ("q", *quantity.roles), common)
    return model, draw(st.lists(rows, min_size=1, max_size=8))


@st.composite
def _rows(draw: Draw, model: Model, roles: Sequence[Role], common: Values) -> Values:
    values = dict(common)
    for role in roles:
        values |= zip(model.symbols[role], model.draw(draw, role, values), strict=True)
    return values


def check(quantity: Quantity, models: Sequence[Model], settings: Settings) -> Evidence:
    """Search for a value or a gradient outside the contract, in both dtypes, on each back end."""
    worst, inputs, sizes = {"value": 0.0, "gradient": 0.0}, [], set()

    def test(batch: tuple[Model, list[Values]]) -> None:
        model, drawn = batch
        inputs.extend(drawn)
        sizes.add(f", {model.size}" * bool(model.size))
        for dtype in DTYPES:
            rows = [rounded(row, model, dtype) for row in drawn]
            for error in errors(quantity, model, rows, dtype, settings.device, lazy=True):
                worst[error.part] = max(worst[error.part], error.size)
                if error.size > error.bound:
                    raise AssertionError(f"In {dtype} at {rows[error.row]}, {error}")

    failure = counterexample(test, batches(quantity, models), settings, settings.pick(6, 30, 400))
    backends = f", on the back ends {', '.join(kernels.available_backends(settings.device))}"
    scope = (
        f"{len(inputs)} inputs from the contract's whole range{''.join(sorted(sizes))}, in float32 "
        f"and float64{backends * quantity.fused}"
    )
    if failure is not None:
        return Evidence("property", False, failure, scope=scope)
    return Evidence(
        "property",
        True,
        "Values and gradients meet the accuracy contract against SymPy's derivation at high "
        f"precision. The largest error of a value is {worst['value']:.2g} eps.",
        figures={"inputs": len(inputs), "value_error_eps": worst["value"]},
        scope=scope,
    )
