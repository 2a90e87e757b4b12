"""Theorem 3.4 with inputs and a network, on the classification problem of Section 4.1."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from scipy import stats

import evidential_math as em
from evidential_math.reference import Objective, Plan, train_ensembles

from ...claim import Evidence, Settings
from ...derivation.model import Array
from ...reasoning import curves
from . import sampling
from .fitting import compiled

SIZE, MEMBERS, WEIGHT, UNITS = 3000, 200, 0.1, 8
INPUTS = np.linspace(0.05, 0.45, 9)
SCOPE = (
    f"the Beta family; N = {SIZE} inputs x on [0, ½] with θ(x) = ½ + 0.4 sin 2πx; one hidden layer "
    f"of {UNITS} tanh units; {len(INPUTS)} values of x from 0.05 to 0.45"
)
ADAM = "the weights that Adam reaches stand for the minimiser, as in the paper's experiments"


def _truth(x: Array) -> Array:
    return 0.5 + 0.4 * np.sin(2 * np.pi * x)


def _features(x: Array) -> Array:
    return (8 * x - 2)[:, None]


def _data(rng: np.random.Generator) -> tuple[Array, Array]:
    x = rng.uniform(0, 0.5, SIZE)
    return _features(x), rng.binomial(1, _truth(x))


def _train(
    head: Callable[[int], em.nn.Head], loss: Objective, members: int, rng: np.random.Generator
) -> dict[str, Array]:
    """What each network predicts at the inputs, after training on a data set of its own."""
    plan = Plan(
        lambda: torch.nn.Sequential(torch.nn.Linear(1, UNITS), torch.nn.Tanh(), head(UNITS)),
        _data,
        _features(INPUTS),
        loss=loss,
        members=members,
        seed=int(rng.integers(2**31)),
        epochs=20,
        learning_rate=0.05,
        schedule="cosine",
    )
    with compiled():
        predictions = train_ensembles({"networks": plan})["networks"].predictions
    return {name: x.double().numpy() for name, x in predictions.items()}


def _second_order(kind: Literal["inner", "outer"], rng: np.random.Generator) -> Array:
    head = functools.partial(em.nn.BetaHead, activation="exp", lower_bound=0)
    found = _train(head, Objective(kind, WEIGHT), 1, rng)
    shape = sampling.DRAWS, len(INPUTS)
    return rng.beta(found["concentration1"], found["concentration0"], shape)


def _differs(name: str, sample: Array, reference: Array) -> Evidence:
    distances = [sampling.distance(*pair) for pair in zip(reference.T, sample.T, strict=True)]
    chance = sampling.chance(len(reference))
    summary = (
        f"{name} lies at a distance of {min(distances):.2f} to {max(distances):.2f} from "
        f"{len(reference)} first-order networks, where chance allows {chance:.2f}."
    )
    holds = min(distances) > chance
    figures = {"distance": min(distances), "chance": chance}
    # An untrained network differs from the reference too, and shows nothing.
    if min(np.corrcoef(x.mean(0), _truth(INPUTS))[0, 1] for x in (sample, reference)) < 0.9:
        return Evidence("monte-carlo", None, f"{name}, or the reference, has not learnt θ(x).")
    return Evidence("monte-carlo", holds, summary, figures=figures)


def mismatch(settings: Settings) -> Iterator[Evidence]:
    rng = settings.generator()
    reference = _train(em.nn.BernoulliHead, Objective(), MEMBERS, rng)["probs"]
    inner, outer = _second_order("inner", rng), _second_order("outer", rng)
    samples = {"reference": reference, "inner_loss": inner, "outer_loss": outer}
    widths = {name: [sampling.width(x) for x in sample.T] for name, sample in samples.items()}
    plot = curves("x", "E|θ − median|", INPUTS, "y", **widths)
    name = f"A network trained on `{{}}` with λ = {WEIGHT:g}"
    yield _differs(name.format("inner_loss"), inner, reference).within(SCOPE, ADAM)
    found = _differs(name.format("outer_loss"), outer, reference).within(SCOPE, ADAM)
    yield replace(found, plot=(plot,))
    deviations = stats.iqr(reference, axis=0, scale="normal")
    faithful = rng.normal(np.median(reference, 0), deviations, inner.shape)
    yield (
        _differs("A Gaussian with their quartiles", faithful, reference).within(SCOPE).as_control()
    )
