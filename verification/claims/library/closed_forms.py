"""Each family's density, moments, entropy, KL, conjugate update, losses and samplers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from ...claim import Evidence, Settings, claim
from ...derivation.model import Array, Model
from ...derivation.quantities import Quantity, Trial, quantities_of
from ...families import all_families
from ...families.base.entry import Entry
from ...numerics import contract, monte_carlo
from ...proof import symbolic

# Every closed form under verification, by the id of its claim; the accuracy tables list them.
CLOSED_FORMS: dict[str, tuple[Quantity, Entry]] = {}


def closed_form(quantity: Quantity, entry: Entry, *, light: bool = False) -> None:
    """Register the claim that the library computes a quantity correctly for a family.

    It gets three independent checks: a proof, Monte Carlo, and a search for a breach of the
    accuracy contract. To save time, a ``light`` claim gets only Monte Carlo in a quick run, and
    all three at a quick run's effort by default. So does every claim of a light family.
    """
    model, light = entry.sampled, light or entry.light
    id = f"closed-form.{model.name}.{quantity.name}"
    CLOSED_FORMS[id] = quantity, entry
    statement = f"The library's {quantity.title} is exact for the {model.title} family."

    @claim(id, "The library", statement, formula=quantity.formula)
    def check(settings: Settings) -> Iterator[Evidence]:
        if light and settings.level == "quick":
            yield monte_carlo.check(quantity, model, settings)
            return
        settings = replace(settings, light=light)
        yield symbolic.check(quantity, entry.proved[: settings.pick(1, 2, None)], settings)
        yield monte_carlo.check(quantity, model, settings)
        yield contract.check(quantity, entry.fuzzed, settings)


def _sampler_estimates(trial: Trial) -> Iterator[tuple[Array, float]]:
    model, n = trial.model, len(trial.theta)
    q = model.argument("q", trial.tensors())
    theta = torch.stack(model.components(q.sample((n,))[:, 0], trial.values), -1).numpy(force=True)
    for statistic in model.statistics:
        yield trial.at(statistic, theta) - trial.at(statistic, trial.theta), 0.0
    ours = q.predictive().sample((n,))[:, 0].numpy(force=True)
    theirs = model.observe(trial.theta, trial.rng)
    corners = np.quantile(model.observe(trial.twin, trial.rng), [0.1, 0.5, 0.8], 0, method="lower")
    for corner in np.unique(corners, axis=0):
        below = [(y <= corner).reshape(n, -1).all(-1) for y in (ours, theirs)]
        gap = below[0].astype(float) - below[1]
        if gap.any():
            yield gap, 0.0


def _sampling(model: Model) -> None:
    @claim(
        f"closed-form.{model.name}.sampling",
        "The library",
        f"The library draws θ and y with the right distribution for the {model.title} family.",
    )
    def check(settings: Settings) -> Iterator[Evidence]:
        estimates = (e for t in monte_carlo.trials(model, settings) for e in _sampler_estimates(t))
        subject = "The sufficient statistics of θ and the cdf of y, against NumPy's samplers"
        yield monte_carlo.compare(estimates, subject, monte_carlo.examples_of(model))


for entry in all_families().values():
    _sampling(entry.sampled)
    for quantity in quantities_of(entry.sampled):
        closed_form(quantity, entry)
