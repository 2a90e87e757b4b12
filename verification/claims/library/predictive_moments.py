"""The mean and the variance of each scalar predictive, and the entropy of Student's t."""

from collections.abc import Iterator

import sympy as sp

from ...derivation.algebra import Expr, simplest
from ...derivation.integrals import over_unit_interval
from ...derivation.model import Array, Model
from ...derivation.quantities import Quantity, Trial
from ...families import all_families
from .closed_forms import closed_form


def _moments(model: Model) -> list[Expr]:
    """From the likelihood's own mean and variance, by the law of total expectation."""
    first, second = (model.expectation(model.average(f)) for f in (lambda y: y, lambda y: y**2))
    return [first, second - first**2]


def _moment_estimates(trial: Trial, results: list[float]) -> Iterator[tuple[Array, float]]:
    y, twin = (trial.model.observe(theta, trial.rng) for theta in (trial.theta, trial.twin))
    return zip((1.0 * y, (y - twin) ** 2 / 2), results, strict=True)


def _entropy(model: Model) -> list[Expr]:
    """−d/dt ln ∫p(y)^(1 + t) dy at t = 0, with (y − γ)² = Ωu/(ν(1 − u)) on each side of γ."""
    (gamma, nu, _, beta), (y,) = model.symbols["q"], model.symbols["y"]
    t, u = sp.symbols("t u", cls=sp.Dummy, positive=True)
    square = 2 * beta * (1 + nu) / nu * u / (1 - u)
    residual = sp.Dummy(positive=True)
    log_density = model.log_expectation_of_exp(model.log_likelihood(y)).subs(y, gamma + residual)
    log_density = log_density.replace(sp.log, lambda x: sp.log(simplest(x)))
    log_jacobian = sp.log(simplest(square.diff(u))) - sp.log(square) / 2
    integrand = (1 + t) * log_density.subs(residual**2, square) + log_jacobian
    return [-over_unit_interval(integrand, u).diff(t).subs(t, 0)]


def _entropy_estimate(trial: Trial, results: list[float]) -> list[tuple[Array, float]]:
    y = trial.model.observe(trial.theta, trial.rng)
    return [(-trial.model.log_predictive(trial.of("q"), y), results[0])]


_MOMENTS = Quantity(
    "predictive-moments",
    "mean and variance of the predictive",
    (),
    _moments,
    lambda model, x: [(p := model.argument("q", x).predictive()).mean, p.variance],
    _moment_estimates,
    r"\mathbb{E}\,y, \quad \mathbb{E}\,y^2 - (\mathbb{E}\,y)^2",
    moments=1,
)
_ENTROPY = Quantity(
    "predictive-entropy",
    "entropy of the predictive",
    (),
    _entropy,
    lambda model, x: [model.argument("q", x).predictive().entropy()],
    _entropy_estimate,
    r"-\mathbb{E} \ln p(y)",
)

for entry in all_families().values():
    if entry.predictive:
        closed_form(_MOMENTS, entry)
closed_form(_ENTROPY, all_families()["nig"])
