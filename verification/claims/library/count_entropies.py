"""The entropies of a count, which have no closed form and come from a quadrature."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from hypothesis import strategies as st
from mpmath import mp

import evidential_math as em

from ... import strategies
from ...claim import Evidence, Settings, claim
from ...derivation.quantities import Quantity, derive_loss
from ...families.gamma import GAMMA
from ...numerics import monte_carlo
from ...numerics.contract import DTYPES
from ...numerics.evaluation import compile_exact
from ...numerics.search import counterexample
from .measures import MEASURES, RELATIVE

_NAMES = ("total-entropy", "aleatoric-entropy", "mutual-information")
_MODERATE = ((3.0, 2.0), (0.125, 4.0), (40.0, 8.0))  # where some tens of counts hold all the mass


@functools.cache
def by_malmsten(alpha: Any, beta: Any) -> tuple[Any, Any, Any]:
    """H(y), H(y | θ) and their difference, to about 25 digits.

    Malmstén's integral for lnΓ gives E lnΓ(c + y) − lnΓ(c) from the generating function of y.
    Unlike the library's integrals, these cancel to many digits, and are computed with that many.
    """
    logs = [abs(math.log(x)) for x in (alpha / beta, min(alpha, 1), 1 + alpha)]
    depth = 45 + max(logs)  # the trapezoidal rule in ln t is off by exp(−π²/step)
    low = min(0, math.log(beta)) - max(0, math.log(alpha)) - 4
    step, tail = math.pi**2 / depth, math.log(3 * depth)
    high = max(0, -math.log(alpha)) + tail
    with mp.workdps(45 + math.ceil(sum(logs) / 2)):
        a, b = mp.mpf(alpha), mp.mpf(beta)
        mean, factorial, rising = a / b, mp.zero, mp.zero
        for k in range(math.floor(-tail / step), math.ceil((high - low) / step)):
            v = mp.mpf(step) * k
            stretch = mp.exp(-v)  # hastens the decay towards t = 0
            t, weight = mp.exp(low + v - stretch), step * (1 + stretch)
            w = -mp.expm1(-t)
            events, decay = -mp.expm1(-a * mp.log1p(w / b)) / w, mp.exp(-t)
            factorial += weight * decay * (mean - events)
            rising += weight * (decay * mean - mp.exp(-a * t) * events)
        total = factorial - rising + a * mp.log1p(1 / b) + mean * mp.log1p(b)
        aleatoric = factorial + mean * (1 - mp.psi(0, a + 1) + mp.log(b))
        return total, aleatoric, total - aleatoric


@functools.cache
def by_summation(alpha: float, beta: float) -> tuple[Any, Any, Any]:
    """The same from the definitions, as sums over the counts of SymPy's predictive."""
    (y,), (theta,) = GAMMA.symbols["y"], GAMMA.symbols["theta"]
    # Apart from ln y!, the log-likelihood is linear in y, whose mean given θ is θ.
    constant = GAMMA.log_likelihood(y).as_independent(theta)[0]
    linear = GAMMA.expectation((GAMMA.log_likelihood(y) - constant).subs(y, theta))
    terms = [derive_loss(GAMMA, "inner", "nll", y), constant, linear]
    exact = compile_exact([*GAMMA.symbols["q"], y], terms)
    with mp.workdps(40):
        rows = [exact(mp.mpf(alpha), mp.mpf(beta), mp.mpf(count)) for count in range(90)]
        total = mp.fsum(mp.exp(-loss) * loss for loss, _, _ in rows)
        aleatoric = -rows[0][2] - mp.fsum(mp.exp(-loss) * c for loss, c, _ in rows)
        return total, aleatoric, total - aleatoric


def _library(quantity: Quantity, x: Any) -> torch.Tensor:
    return quantity.call(GAMMA, dict(zip(GAMMA.symbols["q"], x, strict=True)))[0]


def _against_sums(quantity: Quantity, settings: Settings) -> Evidence:
    part, errors = _NAMES.index(quantity.name), []
    for point in _MODERATE[: settings.pick(1, 3, 3)]:
        exact = by_summation(*point)[part]
        ours = _library(quantity, torch.tensor(point, dtype=torch.float64, device=settings.device))
        errors.append([float(abs(x / exact - 1)) for x in (ours.item(), by_malmsten(*point)[part])])
    library, oracle = map(max, zip(*errors, strict=True))
    summary = (
        f"Against the defining sums over the counts at {len(errors)} moderate points, the library "
        f"is off by {library:.1g} and the oracle of the next check by {oracle:.1g}."
    )
    return Evidence("high-precision", library < 1e-14 and oracle < 1e-18, summary).within(
        f"(α, β) = {' and '.join(map(str, _MODERATE[: len(errors)]))}, in float64",
        "the counts from 90 on add nothing at these points",
    )


def _within_bound(quantity: Quantity, settings: Settings) -> Evidence:
    part, worst, points = _NAMES.index(quantity.name), [0.0], []

    def test(case: tuple[float, float, int]) -> None:
        point, i = torch.tensor(case[:2]).tolist(), case[2]  # as float32 holds it
        moved = [x * (1 + 2.0**-20) if j == i else x for j, x in enumerate(point)]
        points.append(point)
        exact, shifted = by_malmsten(*point)[part], by_malmsten(*moved)[part]
        slope = (shifted - exact) / math.log(moved[i] / point[i])
        for dtype in DTYPES:
            for backend in em.kernels.available_backends(settings.device):
                x = torch.tensor(point, dtype=dtype, device=settings.device, requires_grad=True)
                with em.kernels.use_backend(backend):
                    value = _library(quantity, x)
                ours = point[i] * torch.autograd.grad(value, x)[0][i].item()
                place = f"In {dtype} at (α, β) = {point} on the {backend} back end"
                worst.append(float(abs(value.item() / exact - 1)) / torch.finfo(dtype).eps)
                assert worst[-1] <= RELATIVE, f"{place}, the value is off by {worst[-1]:.3g} eps"
                assert abs(ours - slope) <= 1e-5 * exact, f"{place}, a slope is {ours}, not {slope}"

    cases = st.tuples(strategies.positive(), strategies.positive(), st.integers(0, 1))
    failure = counterexample(test, cases, settings, settings.pick(2, 8, 200))
    summary = (
        f"The relative error against mpmath is at most {max(worst):.2g} eps, with {RELATIVE:g} "
        "allowed. Slopes agree with its differences to 1e-5 of the value."
    )
    figures = {"inputs": len(points), "value_error_eps": max(worst)}
    return Evidence("property", failure is None, failure or summary, figures=figures).within(
        f"{len(points)} inputs from 1e-8 to 1e12, in float32 and float64, on every back end",
        "the oracle, Malmstén's integral, is as accurate there as at the moderate points",
    )


def _register(quantity: Quantity) -> None:
    statement = f"The library's {quantity.title} for the Gamma family is within its bound."

    @claim(f"closed-form.gamma.{quantity.name}", "The library", statement, formula=quantity.formula)
    def check(settings: Settings) -> Iterator[Evidence]:
        yield _against_sums(quantity, settings)
        yield monte_carlo.check(quantity, GAMMA, settings)
        yield _within_bound(quantity, settings)


for measure in MEASURES:
    if measure.name in _NAMES:
        _register(measure)
