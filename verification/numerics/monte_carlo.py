"""Compares closed forms with averages of draws, at a known false-alarm rate."""

import functools
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from scipy import stats

from ..claim import Evidence, Settings
from ..derivation.model import Array, Model, Values
from ..derivation.quantities import Quantity, Trial, strength
from .contract import as_tensors

# The chance that one comparison fails on correct code, as far as a mean of many draws is Gaussian.
# A run reports this times its number of comparisons, which bounds the chance of any false alarm.
FALSE_ALARM_RATE = 1e-6
THRESHOLD = float(stats.norm.isf(FALSE_ALARM_RATE / 2))
POWER = 0.99


def draws(settings: Settings) -> int:
    return settings.pick(50_000, 400_000, 4_000_000)


def examples_of(model: Model) -> str:
    """The scope of a check on a model's `trials`."""
    members = " and ".join(str(tuple(example["q"])) for example in model.examples)
    sizes = [abs(x) for example in model.examples for x in example["q"]]
    return (
        f"only the parameters {members}{f' at {model.size}' * bool(model.size)}, in float64; "
        f"it cannot see an error at sizes below {min(sizes):g} or above {max(sizes):g}"
    )


def compare(estimates: Iterable[tuple[Array, float]], subject: str, scope: str = "") -> Evidence:
    """Evidence that each set of independent draws has the mean that stands beside it."""
    scores, errors, n = [], [], 0
    for sample, claimed in estimates:
        n, mean = len(sample), sample.mean()
        deviations = sample - mean
        rounding = 1e-12 * abs(mean) + 1e-150  # the error of draws that are all equal
        variance = np.einsum("i,i", deviations, deviations) / (n - 1)
        errors.append(np.maximum(np.sqrt(variance / n), rounding))
        scores.append(abs(mean - claimed) / errors[-1])
    worst, detectable = np.max(scores), (THRESHOLD + stats.norm.ppf(POWER)) * np.array(errors)
    summary = (
        f"{subject}: the worst of {len(scores)} means of {n:,} draws is {worst:.2g} standard "
        f"errors off, with {THRESHOLD:.1f} allowed. An error of {detectable.max():.2g} in any of "
        f"them would be detected with probability {POWER}."
    )
    figures = {"comparisons": len(scores), "worst_z": worst, "detectable_error": detectable.max()}
    found = Evidence("monte-carlo", worst <= THRESHOLD, summary, figures=figures)
    return found.within(scope, "each mean is Gaussian, as far as the false-alarm rate goes")


@functools.lru_cache(maxsize=6)
def _thetas(model: Model, example: int, n: int, seed: int) -> list[Array]:
    """Two sets of draws of θ for all of a family's claims: a union bound needs no independence."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[example]))
    both = [model.sample(model.examples[example]["q"], rng, n) for _ in range(2)]
    for theta in both:
        theta.flags.writeable = False
    return both


def trials(model: Model, settings: Settings) -> Iterable[Trial]:
    rng, seed = settings.generator(), replace(settings, claim=model.name).entropy
    thetas = _thetas.__wrapped__ if settings.level == "thorough" else _thetas  # too many to keep
    for i, example in enumerate(model.examples):
        values = {strength: 0.3}
        for role, numbers in example.items():
            values |= zip(model.symbols[role], numbers, strict=True)
        theta, twin = thetas(model, i, draws(settings), seed)
        values |= zip(model.symbols["theta"], theta[0], strict=True)
        yield Trial(model, values, theta, twin, rng, settings.device)


def check(quantity: Quantity, model: Model, settings: Settings) -> Evidence:
    def leaves(trial: Trial) -> Values:
        """With gradients, so that the kernel is the one that the contract's check compiles."""
        return as_tensors(model, [trial.values], torch.float64, trial.device)

    estimates = (
        estimate
        for trial in trials(model, settings)
        for estimate in quantity.estimate(
            trial, [x.item() for x in quantity.call(model, leaves(trial))]
        )
    )
    return compare(estimates, "Against NumPy's samplers and SciPy's densities", examples_of(model))
