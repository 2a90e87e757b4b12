"""The manual's family goes through everything above the core, with no edit to the library."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from evidential_math.experiments.benchmarks import race, run, settings
from pytest import approx  # noqa: PT013
from scipy import special, stats
from torch import distributions as D
from torch.distributions import constraints

import evidential_math as em
from evidential_math.audit.table import audit, trainer
from evidential_math.families.likelihood import family_named, likelihood_of
from evidential_math.reference import Reference, bootstrap, distil, linearise

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
BLOCKS = re.findall(r"^```python\n(.*?)^```", PAGE, re.S | re.M)
SOURCE = "\n".join(x for x in BLOCKS if re.search(r"^class (NormalMean|UnitNormal)", x, re.M))


@pytest.fixture
def family():
    """Defined anew, since a file's name refers to the latest likelihood that has it."""
    exec(SOURCE, manual := {})
    return manual["NormalMean"]


def least_squares(x, y):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(model.weight, x[:, 0] @ y / x.square().sum())
    return model


def test_it_is_evaluated_against_labels_and_a_reference_and_calibrated(family):
    loc, scale = torch.randn(300).double(), 0.2 + torch.rand(300).double()
    q, law = family(loc, scale), stats.norm(loc, (1 + scale**2).sqrt())
    reference = Reference({"mean": q.sample((200,))}, family=family)
    y = q.predictive().sample()
    scores = em.evaluate({"q": q, "ensemble": reference}, y, reference=reference).scores
    assert scores["q"]["nll"] == approx(-law.logpdf(y).mean())
    mixture = stats.norm(reference.samples["mean"], 1).pdf(y).mean(0)
    assert scores["ensemble"]["nll"] == approx(-np.log(mixture).mean())
    assert scores["q"]["width_ratio"] == approx(1, abs=0.02)
    assert scores["q"]["band_coverage"] == approx(0.9, abs=0.01)
    deviation = np.sqrt((((y - loc).numpy() / law.std()) ** 2).mean())
    assert em.calibrate(q, loc + 3 * (y - loc)).scale == approx(3 * deviation, 1e-3)


def test_it_is_distilled_from_trained_networks_and_saved(family, tmp_path):
    class Mean(torch.nn.Linear):
        def forward(self, x):
            return D.Normal(super().forward(x)[..., 0], 1.0)

    x, y = torch.zeros(100, 1), 1 + torch.randn(100)
    training = {"members": 20, "epochs": 20, "learning_rate": 0.2, "batch_size": 100}
    reference = em.reference.reference_distribution(
        lambda: Mean(1, 1), bootstrap(x, y), x[:4], family=family, **training
    )
    distil(reference, x[:4], steps=50).calibrate(x, y).save(tmp_path / "model.npz")
    q = em.load(tmp_path / "model.npz")(x[:1])
    assert type(q) is family
    samples = reference.samples["mean"][:, 0]
    unbiased = (
        samples.std().item() * np.sqrt(19 / 2) / special.poch(19 / 2, 0.5)
    )  # for a normal law
    assert (q.loc.item(), q.scale.item()) == approx((samples.mean().item(), unbiased), 1e-3)


def test_it_is_linearised_with_the_sandwich_of_least_squares(family, tmp_path):
    x = torch.randn(400, 1)
    y = 2 * x[:, 0] + torch.randn(400)
    model = least_squares(x, y)
    options = {"refits": least_squares, "resamples": 200, "likelihood": family, "damping": 0}
    linearise(model, x, y, inputs=x, **options).save(tmp_path / "model.npz")
    predictor = em.load(tmp_path / "model.npz", torch.nn.Linear(1, 1, bias=False))
    residuals = y - model(x)[:, 0].detach()
    sandwich = ((x[:, 0] * residuals).square().sum() / x.square().sum() ** 2).item()
    one = torch.ones(1, 1)
    assert predictor.covariance(one)["mean"].item() == approx(sandwich, rel=1e-4)
    assert type(predictor(one)) is family
    assert predictor(one).scale.item() == approx(sandwich**0.5, rel=0.2)


def test_it_is_a_table_s_task(family, monkeypatch, tmp_path):
    monkeypatch.setattr(trainer, "_TRANSFER", 100)
    monkeypatch.setattr(trainer, "_REMEDY_STEPS", 150)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": (x := rng.normal(size=200)), "y": 500 + 3 * x + rng.normal(size=200)}
    )
    options = {"members": 10, "epochs": 4, "learning_rate": 0.03, "entropy_weights": ()}
    found = audit(table, "y", task=family, **options)
    found.write(tmp_path)
    errors = found.candidates["error"]
    assert errors[["reference", "remedy", "linearise"]].max() < errors["constant"] / 2
    assert not [note for note in found.results["notes"] if "left out" in note]
    found.remedy.save(tmp_path / "model.npz")
    loaded = em.load(tmp_path / "model.npz")
    assert type(loaded(table)) is family
    rows = loaded.table(table)
    assert rows.aleatoric.tolist() == approx([1] * 200)
    assert table.y.between(rows.interval_low, rows.interval_high).mean() > 0.75


def test_its_loss_is_matched_and_timed(command, monkeypatch, tmp_path):
    monkeypatch.setattr(settings, "LARGE", 2048)
    monkeypatch.setattr(run, "QUICK", race.Effort(2, 0, False))
    loss = "def loss(q, y):\n    return ((y - q.loc) ** 2 + q.scale**2) / 2 - 0.1 * q.scale.log()\n"
    (tmp_path / "mine.py").write_text(f"{SOURCE}\n{loss}", "utf-8")
    status, out, _ = command("bench", "mine.py:loss", "--family", "NormalMean", "--quick", "--json")
    found = json.loads(out)
    nearest = found["loss"]["nearest"]
    assert (status, found["failures"], nearest["relation"]) == (0, [], "same")
    assert nearest["case"] == "NormalMean outer, entropy_weight=0.1"
    assert [case["agrees"] for case in found["cases"]] == [True] * 3


@pytest.mark.parametrize("name", ["bernoulli", "poisson", "normal"])
def test_the_derivatives_by_hand_are_those_of_autograd(name):
    likelihood = likelihood_of(name)
    centre = {part: torch.randn(9, 2).double() for part in likelihood.parts}
    y = likelihood._at(centre).sample()
    generic = em.Likelihood._derivatives(likelihood, centre, y)
    torch.testing.assert_close(likelihood._derivatives(centre, y), generic)


def test_every_spelling_names_one_family():
    for name in "nig", "NIG", "normal-inverse-gamma", "normal_inverse_gamma", "NormalInverseGamma":
        assert family_named(name) is likelihood_of(name).family is em.NormalInverseGamma


def test_what_is_missing_is_named():
    class Alone(em.Family):
        arg_constraints = {}

    with pytest.raises(TypeError, match=r"Alone needs a subclass of em\.Likelihood"):
        distil(Reference({"mean": torch.randn(5, 3)}, family=Alone), torch.randn(3, 1))
    with pytest.raises(ValueError, match="'Normal' is the library's"):
        type("Normal", (em.Likelihood,), {"family": Alone, "parts": {"mean": constraints.real}})


def test_a_rate_does_not_pass_for_the_mean():
    class Rates(em.Family):
        arg_constraints = {}

    class Waiting(em.Likelihood):
        family, parts = Rates, {"rate": constraints.positive}

        def distribution(self, theta):
            return D.Exponential(theta["rate"])

    x, y = np.random.default_rng(0).exponential(5, (2, 100))
    with pytest.raises(ValueError, match=r"first of Waiting\.parts must be the mean of y"):
        audit(pd.DataFrame({"x": x, "y": y}), "y", task=Rates)
    with pytest.raises(ValueError, match="must be the mean of y"):
        em.evaluate(Reference({"rate": 1 + torch.rand(5, 100)}, family=Rates), y)
