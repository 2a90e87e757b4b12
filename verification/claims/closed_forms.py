"""Each family's density, moments, entropy, KL, conjugate update, losses and samplers."""

from collections.abc import Iterator

import numpy as np
import torch

from .. import monte_carlo
from ..claim import Evidence, Settings, claim
from ..models import FAMILIES
from ..models.base import Array, Model
from ..quantities import Trial, quantities_of
from ..routes import closed_form


def _sampler_estimates(trial: Trial) -> Iterator[tuple[Array, float]]:
    model, n = trial.model, len(trial.theta)
    q = model.argument("q", trial.tensors())
    theta = torch.stack(model.components(q.sample((n,))[:, 0], trial.values), -1).numpy(force=True)
    for statistic in model.statistics:
        yield trial.at(statistic, theta) - trial.at(statistic, trial.theta), 0.0
    ours = q.predictive().sample((n,))[:, 0].numpy(force=True)
    theirs = model.observe(trial.theta, trial.rng)
    for threshold in np.unique(
        np.quantile(model.observe(trial.twin, trial.rng), [0.1, 0.5, 0.8], method="lower")
    ):
        gap = (ours <= threshold).astype(float) - (theirs <= threshold)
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
        yield monte_carlo.compare(estimates, subject)


for models in FAMILIES.values():
    _sampling(models.sampled)
    for quantity in quantities_of(models.sampled):
        closed_form(quantity, models)
