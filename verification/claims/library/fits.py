"""Each family's maximum-likelihood fit."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sympy as sp
import torch
from hypothesis import assume
from hypothesis import strategies as st
from mpmath import mp

from ...claim import Evidence, Settings, claim
from ...derivation.algebra import Expr
from ...derivation.integrals import coefficients
from ...derivation.model import Array, Draw, Model
from ...families import all_families
from ...families.base.entry import Fit
from ...numerics import monte_carlo
from ...numerics.contract import DTYPES
from ...numerics.evaluation import compile_exact
from ...numerics.search import counterexample
from ...proof import symbolic

BOUND = 1e-12  # on a parameter's relative error, for each unit of the root of the evidence


def _fit(model: Model, samples: Array, dtype: torch.dtype, device: str) -> list[float]:
    theta = torch.tensor(samples, dtype=dtype, device=device)
    q = model.family.fit(theta if theta.shape[-1] > 1 else theta[:, 0])
    return [x.item() for x in model.parameters_of(q, {})]


@functools.cache
def _score(model: Model) -> list[Expr]:
    return [model.log_density().diff(x) for x in model.symbols["q"]]


@functools.cache
def _newton(model: Model) -> Any:
    """One sample's score, followed by its Jacobian."""
    jacobian = sp.Matrix(_score(model)).jacobian(model.symbols["q"])
    return compile_exact(
        [*model.symbols["q"], *model.symbols["theta"]], [*_score(model), *jacobian]
    )


def exact_fit(model: Model, fit: Fit, samples: Array, start: Sequence[float]) -> list[Any] | None:
    """The root of the derived score, by Newton's method; None if it is not near the start.

    In its natural parameters the log-likelihood is strictly concave, so there is no other root.
    """
    rows, size = [[mp.mpf(x) for x in row] for row in samples.tolist()], len(start)
    if fit.simplex:  # rounding has taken the samples off the simplex
        rows = [[x / mp.fsum(row) for x in row] for row in rows]
    point = mp.matrix(start)
    for _ in range(12):
        sums = [mp.fsum(x) for x in zip(*(_newton(model)(*point, *r) for r in rows), strict=True)]
        jacobian = mp.matrix([sums[size * i : size * (i + 1)] for i in range(1, size + 1)])
        units = mp.diag([1 / mp.sqrt(abs(jacobian[i, i])) for i in range(size)])
        step = units * mp.lu_solve(units * jacobian * units, units * mp.matrix(sums[:size]))
        point -= step
        if all(abs(d) <= 1e-15 * abs(x) for d, x in zip(step, point, strict=True)):
            return list(point)
    return None


def error(
    model: Model, fit: Fit, samples: Array, start: list[float], dtype: torch.dtype, device: str
) -> float:
    """The largest error of a fitted parameter, in units of the bound, given the float64 fit."""
    found = (
        start if (dtype, device) == (torch.float64, "cpu") else _fit(model, samples, dtype, device)
    )
    with mp.workdps(100):
        exact = exact_fit(model, fit, samples, start)
    if exact is None:
        return math.inf
    evidence = exact[fit.evidence]
    allowed = torch.finfo(dtype).eps + BOUND * math.sqrt(1 + sum(evidence))
    sizes = [
        x if symbol.is_positive else np.abs(samples[:, 0]).max()
        for symbol, x in zip(model.symbols["q"], exact, strict=True)
    ]
    return float(
        max(abs(x - e) / (allowed * s) for x, e, s in zip(found, exact, sizes, strict=True))
    )


@st.composite
def _samples(draw: Draw, model: Model, fit: Fit) -> Array:
    """A few of NumPy's draws, from a member anywhere in the contract's range."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    with np.errstate(all="ignore"):
        samples = model.sample(model.draw(draw, "q", {}), rng, draw(st.integers(2, 6)))
    # A tiny shape gives draws that round to an end of the support. Those are moved inside.
    for column, symbol in zip(samples.T, model.symbols["theta"], strict=True):
        high = min(fit.upper - 1e-15, 1e20)
        inside = (column > (1e-20 if symbol.is_positive else -high)) & (column < high)
        column[~inside] = 10 ** rng.uniform(-20, -10, (~inside).sum())
    return samples


def _fittable(fit: Fit, samples: Array) -> bool:
    """Whether rounding has left the samples inside the support, and different."""
    if (samples == fit.upper).any():
        return False
    varies = np.ptp(samples, axis=0) > 0
    return bool(varies.any() if fit.simplex else varies.all())


def _search(model: Model, fit: Fit, settings: Settings) -> Evidence:
    errors: dict[torch.dtype, list[float]] = {dtype: [] for dtype in DTYPES}

    def test(drawn: Array) -> None:
        assume(_fittable(fit, drawn))
        for dtype in DTYPES:
            samples = torch.tensor(drawn, dtype=dtype).double().numpy()
            if not _fittable(fit, samples):
                continue
            start = _fit(model, samples, torch.float64, "cpu")
            limits, sizes = torch.finfo(dtype), np.abs(start)
            if ((sizes > limits.max) | ((sizes > 0) & (sizes < limits.tiny))).any():
                continue  # the bound, like the contract, is for results that are normal numbers
            errors[dtype].append(error(model, fit, samples, start, dtype, settings.device))
            if not errors[dtype][-1] <= 1:
                size = f"{errors[dtype][-1]:.3g} times its bound"
                raise AssertionError(f"In {dtype}, the fit to {samples.tolist()} is off by {size}")

    failure = counterexample(test, _samples(model, fit), settings, settings.pick(3, 25, 400))
    count, worst = len(errors[torch.float64]), max(errors[torch.float64], default=0.0)
    summary = (
        "The fit is the root of the score that SymPy derives, as mpmath finds it. The largest "
        f"float64 error is {worst:.2g} of the stated bound."
    )
    figures = {"inputs": count, "share_of_bound": worst}
    holds = failure is None if failure or count else None
    return Evidence("property", holds, failure or summary, figures=figures).within(
        f"{count} sets of 2 to 6 samples from the contract's whole range, in float32 and float64",
        "the log-likelihood of an exponential family is concave, so the root is the maximum",
    )


def _moment_matching(model: Model, settings: Settings) -> Evidence:
    """That the score is linear in (statistic − its mean), so that a fit matches those means."""
    rng, theta = settings.generator(), model.symbols["theta"]
    point = model.witness(("q", "theta"), rng)
    pairs = []
    for parameter, score in zip(model.symbols["q"], _score(model), strict=True):
        slopes = coefficients(score, list(model.statistics), list(theta))[1:]
        terms = zip(slopes, model.statistics, strict=True)
        matched = sp.Add(*[c * (f - model.expectation(f)) for c, f in terms])
        pairs.append((f"the score in {parameter}", score - matched, point))
    subject = "The score against a combination of the sufficient statistics less their means"
    size = f"{model.size}; " * bool(model.size)
    scope = f"{size}all parameters and all θ; it is about the derivation, and runs no library code"
    return symbolic.compare(pairs, subject).within(scope)


def _matched(model: Model, settings: Settings) -> Iterator[tuple[Array, float]]:
    for trial in monte_carlo.trials(model, settings):
        samples = trial.theta[:20]
        parameters = _fit(model, samples, torch.float64, settings.device)
        draws = model.sample(parameters, trial.rng, len(trial.theta))
        for statistic in model.statistics:
            yield trial.at(statistic, draws), trial.at(statistic, samples).mean()


def _checks(model: Model, fit: Fit, settings: Settings) -> Iterator[Evidence]:
    yield _moment_matching(model, settings)
    subject = "The statistics of NumPy's draws from the fit, against those of the fitted samples"
    scope = f"20 samples from each of {monte_carlo.examples_of(model)}"
    yield monte_carlo.compare(_matched(model, settings), subject, scope)
    yield _search(model, fit, settings)


for name, entry in all_families().items():
    if entry.fit:
        claim(
            f"closed-form.{name}.fit",
            "The library",
            "The library's fit to samples of θ maximises the likelihood in the "
            f"{entry.sampled.title} family.",
            formula=r"\arg\max_q \sum_i \ln q(\theta_i)",
        )(functools.partial(_checks, entry.sampled, entry.fit))
