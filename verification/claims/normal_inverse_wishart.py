"""The closed forms of the normal-inverse-Wishart family, and its flat valley."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp
import torch

import evidential_math as em

from .. import monte_carlo
from ..algebra import Expr
from ..claim import Evidence, Settings, claim
from ..models import NIW_MODELS
from ..models.base import Array
from ..models.normal_inverse_wishart import NIW
from ..quantities import Quantity, Trial, quantities_of
from ..reasoning import curves, double, identity, loss, numerical
from ..routes import closed_form

_EXCESS = {"mean": 1, "outer-squared": 1, "variance": 3}  # of v over D, for these to exist


def _derive_posterior(model: Any) -> list[Expr]:
    likelihood = sp.Add(*[model.log_likelihood(y) for _, y in model.targets("data")])
    return model.conjugate(model.log_kernel(model.symbols["q"]) + likelihood)


def _for_vectors(quantity: Quantity) -> Quantity:
    """A quantity of the scalar families, with what differs for this one."""

    def estimate(trial: Trial, results: list[float]) -> Iterable[tuple[Array, float]]:
        roles = [role for role in quantity.roles if role in ("y", "data")]
        observations = [y for role in roles for _, y in trial.model.targets(role)]
        vectors = {y: tuple(trial.values[x] for x in y) for y in observations}
        return quantity.estimate(replace(trial, values=trial.values | vectors), results)

    def exists(model: Any) -> Expr:
        return model.df_above(_EXCESS[quantity.name]) if quantity.name in _EXCESS else sp.S.One

    derive = _derive_posterior if quantity.name == "posterior" else quantity.derive
    return replace(quantity, derive=derive, estimate=estimate, exists=exists)


for quantity in quantities_of(NIW):
    closed_form(_for_vectors(quantity), NIW_MODELS, light=True)


def _sampler_estimates(trial: Trial) -> Iterator[tuple[Array, float]]:
    n, q = len(trial.theta), NIW.argument("q", trial.tensors())
    theta = torch.stack(NIW.components(q.sample((n,))[:, 0], trial.values), -1).numpy(force=True)
    for statistic in NIW.statistics:
        yield trial.at(statistic, theta) - trial.at(statistic, trial.theta), 0.0
    ours = q.predictive().sample((n,))[:, 0].numpy(force=True)
    theirs = NIW.observe(trial.theta, trial.rng)
    for corner in np.quantile(NIW.observe(trial.twin, trial.rng), [0.05, 0.5, 0.8], axis=0):
        yield (ours <= corner).all(-1).astype(float) - (theirs <= corner).all(-1), 0.0


@claim(
    "closed-form.niw.sampling",
    "The library",
    f"The library draws θ and y with the right distribution for the {NIW.title} family.",
)
def sampling(settings: Settings) -> Iterator[Evidence]:
    estimates = (e for t in monte_carlo.trials(NIW, settings) for e in _sampler_estimates(t))
    subject = "The sufficient statistics of θ and the cdf of y, against NumPy's samplers"
    yield monte_carlo.compare(estimates, subject)


@claim(
    "extension.niw",
    "Beyond the paper: Theorem 3.2 for vectors",
    "All (κ, Ψ) with the same Ψ(1 + κ)/κ give one predictive, while Cov μ sweeps an interval.",
    formula=r"\frac{\Psi(1+\kappa)}{\kappa} = C \;\Rightarrow\;"
    r" \mathrm{Cov}\,\mu = \frac{C}{(v-D-1)(1+\kappa)}",
)
def valley(settings: Settings) -> Iterator[Evidence]:
    m, _, kappa, df, *entries = NIW.symbols["q"]
    kappa0, fixed = NIW.symbols["other"][2], NIW.symbols["other"][4:]
    along = {x: c * kappa / (1 + kappa) for x, c in zip(entries, fixed, strict=True)}
    at = dict(zip((*entries, *fixed), (2.0, 0.5, 1.0) * 2, strict=True))  # positive definite
    inner, summary = loss(NIW, "inner"), "At D = 2 and fixed {}, the derived ln p(y) is free of κ"
    on_valley = inner.xreplace(along)
    change = on_valley - on_valley.xreplace({kappa: kappa0})
    yield identity(summary.format("Ψ(1 + κ)/κ"), change, at=at)
    yield identity(summary.format("Ψ"), inner - inner.xreplace({kappa: kappa0}), at=at).as_control()
    variance = NIW.expectation((NIW.symbols["theta"][0] - m) ** 2).xreplace(along)
    summary = "There, Var μ₁ falls from C₁₁/(v − 3) to 0 as κ grows"
    yield identity(summary, variance - fixed[0] / ((df - 3) * (1 + kappa)), at=at)

    rng, kappas = settings.generator(), torch.logspace(-3, 3, 25, dtype=torch.float64)
    root, y = double(rng.normal(size=(5, 12))), double(rng.normal(size=5))
    scale = root @ root.T * (kappas / (1 + kappas))[:, None, None]
    q = em.NormalInverseWishart(torch.zeros_like(y), kappas, 9, scale)
    losses = -q.predictive().log_prob(y)
    label, spread = "κ, with Ψ(1 + κ)/κ fixed and D = 5", losses.max() - losses.min()
    plot = curves(label, "", kappas, "x", inner_loss=losses, variance_of_μ1=q.variance[:, 0, 0])
    summary = f"Along the valley at D = 5 the library's loss varies by {spread:.1g}."
    yield numerical(spread < 1e-13, summary, plot)
