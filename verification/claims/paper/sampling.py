"""Laws of labels, the reference distribution of Definition 3.1, and distances to it.

All is about the first component of θ: a class's probability, the rate, or a mean. Two laws of θ
differ if that marginal does. Its first-order fit is the average of the labels' first component.
"""

import bisect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import strategies as st
from torch import Tensor

import evidential_math as em

from ...derivation.model import Array
from ...families import all_families
from ...numerics.monte_carlo import FALSE_ALARM_RATE

DRAWS = 20_000  # of θ, which stand for a second-order distribution
Generator = np.random.Generator
Sampler = Callable[[Generator, int], Array]


@dataclass(frozen=True)
class Law:
    """A law of the labels at one input. ``first`` draws the first of several components."""

    name: str
    draw: Sampler
    first: Sampler | None = None

    def labels(self, rng: Generator, n: int) -> Tensor:
        return torch.from_numpy(self.draw(rng, n))

    def reference(self, rng: Generator, n: int, members: int) -> Array:
        """The first-order fits to fresh data sets of size n."""
        return (self.first or self.draw)(rng, members * n).reshape(members, n).mean(1)


def coin(p: float = 0.7) -> Law:
    return Law(f"Bernoulli({p:.3g})", lambda rng, n: (rng.random(n) < p).astype(np.int64))


def classes(*weights: float) -> Law:
    p = np.array(weights or (6, 3, 1)) / sum(weights or (10,))
    return Law(
        f"Categorical({', '.join(f'{x:.3g}' for x in p)})",
        lambda rng, n: np.searchsorted(p.cumsum()[:-1], rng.random(n)),
        coin(p[0]).draw,
    )


def counts(mean: float = 3.0, excess: float = 0.0) -> Law:
    """Poisson, or negative binomial with the variance mean·(1 + excess)."""

    def draw(rng: Generator, n: int) -> Array:
        return rng.poisson(rng.gamma(mean / excess, excess, n) if excess else mean, n).astype(float)

    return Law(f"counts of mean {mean:.3g} and variance {mean * (1 + excess):.3g}", draw)


_NOISES: dict[str, Sampler] = {
    "Gaussian": lambda rng, n: rng.standard_normal(n),
    "uniform": lambda rng, n: rng.uniform(-2, 2, n),
    "exponential": lambda rng, n: rng.standard_exponential(n),
    "Laplace": lambda rng, n: rng.laplace(size=n),
}


def reals(noise: str = "Gaussian", shift: float = 1.0, scale: float = 3.0) -> Law:
    return Law(
        f"{shift:z.2f} + {scale:.3g}·{noise}", lambda rng, n: shift + scale * _NOISES[noise](rng, n)
    )


def pairs(first: Law | None = None, slope: float = 0.5) -> Law:
    """The second component is the first times the slope, plus a standard Gaussian."""
    law = first or reals()

    def draw(rng: Generator, n: int) -> Array:
        y = law.draw(rng, n)
        return np.stack([y, slope * y + rng.standard_normal(n)], -1)

    return Law(f"pairs of {law.name} and slope {slope:z.2f}", draw, law.draw)


def _between(low: float, high: float) -> st.SearchStrategy[float]:
    return st.floats(low, high, allow_subnormal=False)


_REALS = st.builds(reals, st.sampled_from(list(_NOISES)), _between(-3, 3), _between(0.3, 3))
# For each family, a law that its likelihood describes, and laws of which some are misspecified.
USUAL = {"beta": coin(), "dirichlet": classes(), "gamma": counts(), "nig": reals(), "niw": pairs()}
LAWS = {
    "beta": st.builds(coin, _between(0.1, 0.9)),
    "dirichlet": st.builds(classes, *[_between(1, 4)] * 3),
    "gamma": st.builds(counts, _between(1, 20), st.just(0.0) | _between(0.1, 1)),
    "nig": _REALS,
    "niw": st.builds(pairs, _REALS, _between(-1, 1)),
}
RANGES = (
    "2 or 3 classes with probabilities from 0.1; Poisson or negative binomial counts with means "
    "from 1 to 20; Gaussian, uniform, exponential or Laplace reals, alone and in pairs"
)


def draws(family: str, q: em.Family, rng: Generator) -> Array:
    """The first component of θ under q, by NumPy's samplers."""
    model = all_families()[family].sampled
    return model.sample([x.item() for x in model.parameters_of(q, {})], rng, DRAWS)[:, 0]


def width(sample: Array) -> float:
    """E|θ − median|, which is the Wasserstein-1 distance to the nearest Dirac delta."""
    return float(np.abs(sample - np.median(sample)).mean())


def distance(reference: Array, sample: Array) -> float:
    """The Kolmogorov distance sup|F − G|, after the shift that makes it smallest; rounded down.

    The shift is free because a model of one data set is centred on its own estimate. Even the
    Bayes posterior would otherwise count as different.
    """
    x, d = np.sort(reference), len(reference)
    quantiles = np.sort(sample)[np.arange(1, d) * len(sample) // d]

    def within(k: int) -> bool:
        """Whether a shift takes each xᵢ between the quantiles at (i − k)/d and (i − 1 + k)/d."""
        return bool((quantiles[: d - k] - x[k:]).max() <= (quantiles[k - 1 :] - x[: d - k]).min())

    return bisect.bisect_left(range(1, d), True, key=within) / d


def chance(members: int) -> float:
    """The `distance` that two samples of one law, whichever it is, exceed with probability 1e-6.

    By the Dvoretzky–Kiefer–Wolfowitz inequality, n draws have P(sup|F̂ − F| > ε) ≤ 2·exp(−2nε²).
    """
    return float(sum(np.sqrt(np.log(4 / FALSE_ALARM_RATE) / (2 * n)) for n in (members, DRAWS)))
