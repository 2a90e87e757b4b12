"""The Wasserstein decomposition for classes, whose parts come from quadrature and quantiles."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from hypothesis import strategies as st
from scipy import integrate, optimize, special

import evidential_math as em

from ... import strategies
from ...claim import Evidence, Settings, claim
from ...derivation.model import Array, Model
from ...derivation.quantities import Trial
from ...families import all_families
from ...numerics import monte_carlo
from ...numerics.search import counterexample

BOUND = 1e-9
_RANGE = 0.05, 1e6  # of the concentrations, where SciPy itself is well within that bound


def by_scipy(concentration: Sequence[float]) -> tuple[float, float, float]:
    """The three distances, from SciPy's incomplete gamma and beta functions."""
    a = np.array(concentration)
    total, rest = a.sum(), np.array([np.delete(a, k).sum() for k in range(len(a))])
    # θ = G/ΣG is independent of ΣG, for Gₖ ~ Gamma(aₖ, 1).
    top, width = a.max(), 12 * np.sqrt(a.max()) + 40
    edges = np.unique(np.clip([top - width, top - width / 4, top, top + width], 0, None))
    largest, options = edges[0], {"epsabs": 1e-12 * total, "epsrel": 1e-12, "limit": 200}
    for ends in itertools.pairwise(edges):
        largest += integrate.quad(lambda x: 1 - special.gammainc(a, x).prod(), *ends, **options)[0]
    u = optimize.brentq(
        lambda u: special.betaincinv(a, rest, u).sum() - 1, 1e-4, 1 - 1e-4, xtol=1e-15
    )
    # ½E‖θ − g‖₁ = ΣE(gₖ − θₖ)⁺. For a gₖ near 1, the same follows from 1 − θₖ.
    g, h = special.betaincinv(a, rest, u), special.betaincinv(rest, a, 1 - u)
    below = a / total * (u - special.betainc(a + 1, rest, g))
    above = rest / total * (1 - u - special.betainc(rest + 1, a, h))
    return rest.min() / total, 1 - largest / total, np.where(g < 0.5, below, above).sum()


def _library(model: Model, x: torch.Tensor) -> list[float]:
    q = em.Beta(*x) if model.name == "beta" else em.Dirichlet(x)
    return [part.item() for part in em.measures.wasserstein_decomposition(q)]


def _estimates(trial: Trial) -> Iterator[tuple[Array, float]]:
    theta, twin = (
        np.hstack([x, 1 - x]) if x.shape[1] == 1 else x for x in (trial.theta, trial.twin)
    )
    # The second set of draws chooses the likeliest class and the point g of least mean distance,
    # so that the estimates from the first set are not biased by that choice.
    ranked = np.sort(twin, 0)
    centre = ranked[np.abs(ranked.sum(1) - 1).argmin()]
    distance = np.abs(theta - centre / centre.sum()).sum(1) / 2
    draws = 1 - theta[:, twin.mean(0).argmax()], 1 - theta.max(1), distance
    x = torch.tensor(trial.of("q"), dtype=torch.float64, device=trial.device)
    yield from zip(draws, _library(trial.model, x), strict=True)


def _within_bound(model: Model, settings: Settings) -> Evidence:
    worst = [0.0]

    def test(a: list[float]) -> None:
        ours = _library(model, torch.tensor(a, dtype=torch.float64, device=settings.device))
        exact = by_scipy(a)
        errors = abs(ours[0] - exact[0]), abs(ours[1] - exact[1]), abs(ours[2] / exact[2] - 1)
        worst.append(max(errors))
        assert all(e <= BOUND for e in errors), f"At {a} the parts are {ours}, not {exact}"

    @st.composite
    def concentrations(draw: st.DrawFn) -> list[float]:
        first = draw(strategies.positive(*_RANGE))
        other = strategies.positive(*_RANGE) | strategies.near(first, *_RANGE)
        return [
            first,
            *draw(st.lists(other, min_size=1, max_size=1 if model.name == "beta" else 7)),
        ]

    failure = counterexample(test, concentrations(), settings, settings.pick(3, 20, 400))
    summary = f"The parts differ from SciPy's by at most {max(worst):.1g}, with {BOUND:g} allowed."
    figures = {"largest_error": max(worst)}
    return Evidence("property", failure is None, failure or summary, figures=figures).within(
        f"{len(worst) - 1} inputs with concentrations from {_RANGE[0]:g} to {_RANGE[1]:g}, in "
        "float64; values only",
        "SciPy's incomplete gamma and beta functions are within that bound there",
    )


def _register(model: Model) -> None:
    @claim(
        f"closed-form.{model.name}.wasserstein-decomposition",
        "The library",
        f"The library's Wasserstein decomposition of a {model.title} is within its bound.",
        formula=r"1 - \max_k \mathbb{E}\,\theta_k, \quad 1 - \mathbb{E} \max_k \theta_k, \quad"
        r" \frac{1}{2} \min_g \mathbb{E}\,\Vert \theta - g \Vert_1",
    )
    def check(settings: Settings) -> Iterator[Evidence]:
        estimates = (e for trial in monte_carlo.trials(model, settings) for e in _estimates(trial))
        scope = monte_carlo.examples_of(model)
        yield monte_carlo.compare(estimates, "Against NumPy's samplers", scope)
        yield _within_bound(model, settings)


for name in "dirichlet", "beta":
    _register(all_families()[name].sampled)
