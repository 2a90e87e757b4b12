"""The reference distribution, on problems where it is known, and its errors."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import evidential_math as em
from evidential_math.reference import Objective, bootstrap, reference_distribution

ZERO = torch.zeros(1, 1)


def coin(rng):
    return torch.zeros(50, 1), rng.random(50) < 0.7


def fit(sample_data=coin, make_model=lambda: em.nn.BernoulliHead(1), **options):
    settings = {"members": 2, "epochs": 1, "learning_rate": 0.02} | options
    return reference_distribution(make_model, sample_data, ZERO, **settings)


def test_the_reference_of_a_coin_is_binomial():
    reference = fit(members=300, epochs=800, learning_rate=0.04)
    heads = 50 * reference.samples["probs"][:, 0].numpy()
    assert np.abs(heads - heads.round()).max() < 1e-3
    k = np.arange(51)
    gap = np.abs((heads.round()[:, None] <= k).mean(0) - stats.binom.cdf(k, 50, 0.7)).max()
    assert gap < math.sqrt(math.log(2 / 1e-4) / (2 * 300))  # Dvoretzky–Kiefer–Wolfowitz

    # Beta(Np, N(1 − p)) has nearly the variance of that law, and ten times the evidence has not.
    right, narrow = (reference.compare(em.Beta(35.0 * c, 15.0 * c))["probs"] for c in (1, 10))
    assert right.ratio_of_mean_widths.item() == pytest.approx(1, abs=0.15)
    assert narrow.ratio_of_mean_widths.item() == pytest.approx(10**-0.5, abs=0.05)
    assert right.w1 < 3 * right.chance_w1 < narrow.w1


def test_the_bootstrap_of_a_mean_has_its_standard_error():
    y = torch.randn(80)
    draw = bootstrap(torch.zeros(80, 1), y)
    means = fit(draw, lambda: em.nn.NormalHead(1), members=200, epochs=300, batch_size=80)
    variance = y.var(correction=0).item() / 80
    low, high = stats.chi2.interval(1 - 1e-4, 199)
    assert low < 199 * means.samples["mean"].var() / variance < high


def test_the_default_reference_has_no_jitter_of_adam():
    """The mean of N standard normal numbers has the variance 1/N."""

    def draw(rng):
        return torch.zeros(20_000, 1), rng.normal(size=20_000)

    def chi_square(**options):
        found = fit(draw, lambda: em.nn.NormalHead(1), members=30, epochs=20, **options)
        return 29 * 20_000 * found.samples["mean"].var()

    low, high = stats.chi2.interval(1 - 1e-3, 29)
    assert low < chi_square() < high < chi_square(schedule="constant")


SHARED = em.nn.BernoulliHead(1)
MISTAKES = {
    "not be one": {"make_model": SHARED},
    "no shared weights": {"make_model": lambda: SHARED},
    "must return a torch.nn.Module": {"make_model": lambda: None},
    "no parameter to train": {"make_model": lambda: em.nn.BernoulliHead(None)},
    "first-order head": {"make_model": lambda: torch.nn.Linear(1, 1)},
    "returned a Beta": {"make_model": lambda: em.nn.BetaHead(1)},
    r"a pair \(x, y\)": {"sample_data": lambda rng: ZERO},
    "one positive length": {"sample_data": lambda rng: (ZERO, [0, 1])},
    r"y has shape \[1, 1\]": {"sample_data": lambda rng: (ZERO, ZERO)},
    "member 0's y must be from 0 to 1, got 2": {"sample_data": lambda rng: (ZERO, [2])},
    "all 2 members diverged": {"sample_data": lambda rng: (ZERO * math.nan, [1])},
    "members must be an integer": {"members": 0},
    "seed must be an integer": {"seed": -1},
    "learning_rate must be positive": {"learning_rate": 0},
    "engine must be": {"engine": "fast"},
    "jobs must be": {"jobs": 0},
    "first-order head by its likelihood": {"engine": "fused", "loss": lambda p, y: -p.log_prob(y)},
    "unexpected keyword argument 'lr'": {"lr": 1},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        fit(**MISTAKES[message])


def test_other_mistakes_are_named():
    with pytest.raises(ValueError, match=r"x must be finite, got nan at index \[1\]"):
        bootstrap([0.0, math.nan], [0, 1])
    with pytest.raises(ValueError, match="no masked values"):
        bootstrap([0.0, 1.0], np.ma.masked_equal([0, -999], -999))
    with pytest.raises(ValueError, match=r"shape \[3, 1\], but the reference's \[3\]"):
        em.reference.Reference({"probs": torch.rand(5, 3)}).compare(em.Beta(torch.ones(3, 1), 1.0))
    with pytest.raises(ValueError, match="entropy_weight needs"):
        Objective("likelihood", 0.1)
    with pytest.raises(ValueError, match=r"a Gamma is about \['rate'\]"):
        fit().compare(em.Gamma(1.0, 1.0))


def line(rows, level=0, unit=1):
    def draw(rng):
        x = rng.normal(size=(rows, 1))
        return x, level + unit * (2 * x[:, 0] + rng.normal(size=rows))

    return lambda: em.nn.NormalHead(1), draw, torch.tensor([[0.0], [1.0]])


@pytest.mark.parametrize("rows", [100, 400])
def test_the_default_networks_are_those_of_least_squares(rows):
    means = reference_distribution(*line(rows)).samples["mean"]
    errors = (torch.tensor([1, 2]) / rows).sqrt()
    assert ((means.mean(0) - torch.tensor([0, 2])).abs() < 0.5 * errors).all()
    assert (means.std(0) / errors).tolist() == pytest.approx([1, 1], abs=0.25)


@pytest.mark.parametrize("units", [(50, 1), (1e6, 1), (0, 1000)])
def test_default_networks_that_cannot_come_to_rest_are_refused(units):
    with pytest.raises(ValueError, match="standardise x and y, or pass more epochs"):
        reference_distribution(*line(100, *units))


@pytest.mark.parametrize("epochs", [1, 2, 20])
def test_too_few_epochs_are_refused(epochs):
    with pytest.raises(ValueError, match=f"far from rest after {epochs} epochs"):
        reference_distribution(*line(100), epochs=epochs)


def test_epochs_that_reach_only_the_mean_of_y_are_refused():
    def draw(rng):
        x = rng.uniform(size=(500, 1))
        return x, rng.random(500) < 0.5 + 0.4 * np.sin(3 * x[:, 0])

    def make_model():
        layers = nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh()
        return nn.Sequential(*layers, em.nn.BernoulliHead(32))

    with pytest.raises(ValueError, match="far from rest"):
        reference_distribution(make_model, draw, ZERO, epochs=2)


@pytest.mark.parametrize("options", [{}, {"epochs": 300}])
def test_a_plan_without_a_rate_reaches_least_squares_on_its_one_training_set(options):
    make_model, draw, inputs = line(100)
    x, y = draw(np.random.default_rng(0))
    plan = em.reference.Plan(make_model, lambda _: (x, y), inputs, members=20, **options)
    (found,) = em.reference.train_ensembles({"": plan}).values()
    expected = np.polyval(np.polyfit(x[:, 0], y, 1), inputs[:, 0].numpy())
    squares = np.square(found.predictions["mean"].numpy() - expected).mean(0)
    # What the pilot allows: half of the variance of least squares itself.
    assert (squares < 0.5 * np.array([1, 2]) / 100).all()


def test_a_stored_ensemble_keeps_its_rate(tmp_path):
    options = {"members": 2, "epochs": 5, "folder": tmp_path}
    expected = reference_distribution(*line(100), learning_rate=0.001, **options)
    found = reference_distribution(*line(100), **options)
    assert found.learning_rate == 0.001
    assert torch.equal(found.samples["mean"], expected.samples["mean"])
