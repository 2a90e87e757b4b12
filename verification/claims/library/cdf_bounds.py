"""The stated error bounds of cdfs, quantiles and censored losses, and the search for a breach.

Each check returns its errors in units of its bound, so that 1 is the most allowed.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from hypothesis import strategies as st
from mpmath import mp
from torch import Tensor

from evidential_math.censoring import censored_loss

from ... import strategies
from ...claim import Evidence, Settings
from ...derivation.model import Draw
from ...families.base.entry import ScalarLaw
from ...numerics.contract import DTYPES
from ...numerics.exact_tails import DIGITS
from ...numerics.oracle import ExactResults
from ...numerics.search import counterexample

VALUE, GRADIENT = 1e-12, 1e-8  # of a cdf or a quantile
LOSS_VALUE, LOSS_GRADIENT = 1e-8, 1e-6  # of a censored loss
# Below this cdf, autograd's products of it and a ratio of the parameters may underflow in float64.
SMALLEST_DIFFERENTIATED = 1e-200
_STEP = 1e-28  # of the differences that give the exact gradients
_TAILS = st.one_of(
    *[strategies.positive(low, 0.5) for low in (1e-3, 1e-16, 1e-300)], strategies.near(0.5, 0, 0.5)
)

Errors = dict[str, float]
Check = Callable[[ScalarLaw, Sequence[float], torch.dtype, str], Errors]


def leaves(values: Sequence[float], dtype: torch.dtype, device: str) -> list[Tensor]:
    return [torch.tensor([x], dtype=dtype, device=device, requires_grad=True) for x in values]


def _exact(f: Callable[..., Any], law: ScalarLaw, point: Sequence[Any]) -> ExactResults:
    """f at a point, with slopes by differences. A count and an infinite bound have no slope."""
    parameters = len(law.parameters)
    real = point[:parameters] if law.discrete else point

    def differences(*point: Any) -> tuple[Any, list[Any], list[Any]]:
        value, units, slopes = f(*point), law.units(point), []
        for i, x in enumerate(point[: len(real)]):
            step = _STEP * max(abs(units[i]), 1e-8 * abs(x))
            if i >= parameters and len(point) == parameters + 2:
                step = min(step, _STEP * (point[-1] - point[-2]))  # a bound of a narrow interval
            moved = [*point[:i], x + step, *point[i + 1 :]]
            slopes.append((f(*moved) - value) / step if step and mp.isfinite(x) else 0)
        return value, slopes, units

    sizes = {i: abs(x) for i, x in enumerate(real) if mp.isfinite(x)}
    return ExactResults(differences, point, sizes, DIGITS)


def _gradient_error(
    exact: ExactResults, result: Tensor, inputs: list[Tensor], factor: Any, bound: float
) -> float:
    """The worst error in the gradients of a result whose slopes are ``factor`` times the exact."""
    limits, worst = torch.finfo(result.dtype), 0.0
    found = torch.autograd.grad(result, inputs[: len(exact.slopes)], materialize_grads=True)
    for ours, slope, unit in zip(found, exact.slopes, exact.units, strict=False):
        if abs(factor * slope) < limits.max:
            slack = bound * max(abs(slope), max(1, exact.scale) / abs(unit)) if unit else 0
            allowed = abs(factor) * (slack + limits.eps * abs(slope)) + limits.tiny
            worst = max(worst, _ratio(ours.item(), factor * slope, allowed))
    return worst


def _ratio(result: float, exact: Any, allowed: Any) -> float:
    return float(abs(result - exact) / allowed) if math.isfinite(result) else math.inf


def _point(inputs: Sequence[Tensor]) -> list[Any]:
    return [mp.mpf(x.item()) for x in inputs]


def cdf_errors(law: ScalarLaw, values: Sequence[float], dtype: torch.dtype, device: str) -> Errors:
    inputs, limits = leaves(values, dtype, device), torch.finfo(dtype)
    result, point = law.call("cdf", inputs[:-1], inputs[-1]), _point(inputs)
    cdf, above = law.tails(*point)
    if cdf < limits.tiny or above == 0:
        return {"cdf": _ratio(result.item(), cdf, 2 * limits.tiny)}
    exact = _exact(lambda *x: mp.log(law.tails(*x)[0]), law, point)
    errors = {"cdf": _ratio(result.item(), cdf, cdf * (VALUE * max(1, exact.scale) + limits.eps))}
    if cdf >= SMALLEST_DIFFERENTIATED:
        errors["gradient of the cdf"] = _gradient_error(exact, result, inputs, cdf, GRADIENT)
    return errors


def quantile_errors(
    law: ScalarLaw, values: Sequence[float], dtype: torch.dtype, device: str
) -> Errors:
    """A quantile is right if the exact cdf crosses the probability very close to it."""
    inputs, limits = leaves(values, dtype, device), torch.finfo(dtype)
    result = law.call("icdf", inputs[:-1], inputs[-1])
    (*parameters, p), x = _point(inputs), mp.mpf(result.item())
    if mp.isnan(x) or p in (0, 1):
        return {"quantile": math.inf if mp.isnan(x) else 0}
    side, tail = (0, p) if p < 0.5 else (1, 1 - p)
    inside = max(min(x, limits.max), limits.min)
    reach = (VALUE + limits.eps) * (abs(inside) + bool(law.width) * abs(parameters[0]))
    reach += limits.tiny
    before, after = (
        (law.tails(*parameters, end)[side] - tail) * (-1) ** side
        for end in (min(x, inside) - reach, max(x, inside) + reach)
    )
    slack = VALUE * tail * (1 - mp.log(tail)) + law.discrete * limits.eps * p
    errors = {"quantile": float(max(before, -after, 0) / slack)}

    # The exact gradient is taken at the result, which says nothing if rounding has moved it far.
    if not law.discrete and after - before < 1e-9 * tail and reach < 1e-9 * abs(inside):
        exact = _exact(lambda *x: mp.log(law.tails(*x)[side]), law, [*parameters, x])
        *slopes, rate = exact.slopes
        exact.slopes, exact.units = [*slopes, -((-1) ** side) / tail], [*exact.units[:-1], tail]
        errors["gradient of the quantile"] = _gradient_error(
            exact, result, inputs, -1 / rate, GRADIENT
        )
    return errors


def exact_loss(law: ScalarLaw, *point: Any) -> Any:
    """−ln P(lower < y ≤ upper), for the parameters followed by the two bounds."""
    (below, above), (through, beyond) = (law.tails(*point[:-2], end) for end in point[-2:])
    return -mp.log(through - below if through < above else above - beyond)


def loss_errors(law: ScalarLaw, values: Sequence[float], dtype: torch.dtype, device: str) -> Errors:
    inputs = leaves(values, dtype, device)
    if inputs[-2] == inputs[-1]:  # an observed value, which the claims on the inner loss cover
        return {}
    result = censored_loss(law.family(inputs[:-2]), *inputs[-2:])
    exact = _exact(lambda *x: exact_loss(law, *x), law, _point(inputs))
    allowed = LOSS_VALUE * max(1, exact.scale) + torch.finfo(dtype).eps * abs(exact.value)
    return {
        "loss": _ratio(result.item(), exact.value, allowed) if result >= 0 else math.inf,
        "gradient of the loss": _gradient_error(exact, result, inputs, 1, LOSS_GRADIENT),
    }


def _probability(draw: Draw) -> float:
    tail = draw(_TAILS)
    return 1 - tail if tail > 1e-16 and draw(st.booleans()) else tail


def _value(draw: Draw, law: ScalarLaw, parameters: Sequence[float]) -> float:
    """Anywhere in the contract's range, or where the law has its mass, however sharp it is."""
    known = dict(zip(law.parameters, parameters, strict=True))
    if law.binary:
        return float(draw(st.integers(-1, 1)))
    if draw(st.booleans()):
        inputs = leaves([*parameters, _probability(draw)], torch.float64, "cpu")
        x = law.call("icdf", inputs[:-1], inputs[-1]).item()
        if 1e-30 < abs(x) <= (strategies.MAX_COUNT if law.discrete else 1e30):
            return x
    if law.key is None:
        return law.model.draw(draw, "y", known)[0]
    return law.model.draw(draw, "theta", known)[law.model.symbols["theta"].index(law.variable)]


@st.composite
def values(draw: Draw, law: ScalarLaw) -> list[float]:
    parameters = law.model.draw(draw, "q", {})
    return [*parameters, _value(draw, law, parameters)]


@st.composite
def probabilities(draw: Draw, law: ScalarLaw) -> list[float]:
    return [*law.model.draw(draw, "q", {}), _probability(draw)]


@st.composite
def intervals(draw: Draw, law: ScalarLaw) -> list[float]:
    *parameters, x = draw(values(law))
    kind = draw(st.sampled_from(["above", "below", "wide", "narrow"]))
    if kind == "narrow":
        unit = abs(x) + (law.width(*parameters[1:]) if law.width else 0)
        step = unit * draw(strategies.positive(1e-10, 1))
        other = x + (math.ceil(step) if law.discrete else step)
    elif kind == "wide":
        other = _value(draw, law, parameters)
    else:
        other = math.inf if kind == "above" else -math.inf
    return [*parameters, *sorted([x, other])]


def search(
    check: Check, inputs: st.SearchStrategy[list[float]], law: ScalarLaw, settings: Settings
) -> Evidence:
    """Search for an input on which a check's errors exceed their bounds, in either dtype."""
    worst: dict[torch.dtype, Errors] = {dtype: {} for dtype in DTYPES}
    tried = []

    def test(point: list[float]) -> None:
        tried.append(point)
        for dtype in DTYPES:
            with mp.workdps(DIGITS):
                errors = check(law, point, dtype, settings.device)
            for name, error in errors.items():
                if not error <= 1:
                    raise AssertionError(
                        f"In {dtype} at {point}, the {name} is off by {error:.3g} times its bound"
                    )
                worst[dtype][name] = max(worst[dtype].get(name, 0), error)

    failure = counterexample(test, inputs, settings, settings.pick(3, 40, 500))
    scope = f"{len(tried)} inputs from the contract's whole range, in float32 and float64"
    if failure is not None:
        return Evidence("property", False, failure, scope=scope)
    listed = ", ".join(f"{name} {error:.2g}" for name, error in worst[torch.float64].items())
    return Evidence(
        "property",
        True,
        f"For {law.title}, the stated bounds hold against mpmath. The largest float64 errors, as "
        f"shares of their bounds: {listed}.",
        scope=scope,
        figures={"inputs": len(tried), "share_of_bound": max([0, *worst[torch.float64].values()])},
    )
