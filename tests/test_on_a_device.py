"""Ensembles, evaluation and predictors give the CPU's results on a simulated accelerator."""

import copy

import pytest
import torch
from torch import distributions as D
from torch import nn
from torch.testing import assert_close

pytest.importorskip("triton")

from without_gpu.device import Device

import evidential_math as em
from evidential_math.evaluation import indexing
from evidential_math.reference import Reference, bootstrap, linearise, reference_distribution


def everywhere(run, rtol=1e-4):
    """``run(place)`` returns numbers or tensors on the host."""
    with em.kernels.use_backend("torch"):
        expected = run(torch.device("cpu"))
        for kind in "cuda", "mps":
            with Device(kind).running() as device:
                found = run(device.device)
            assert device.launches
            assert_close(found, expected, rtol=rtol, atol=1e-5, check_dtype=False, equal_nan=True)


def home(place, *tensors):
    assert {x.device for x in tensors} == {place}
    return [x.cpu() for x in tensors]


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_the_simulation_moves_a_module_and_refuses_what_a_device_does(kind):
    model, x = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), torch.ones(3, 2)
    with Device(kind).running() as device:
        there = copy.deepcopy(model.to(kind))
        assert all(map(device.holds, there.state_dict().values()))
        with pytest.raises(RuntimeError, match="two devices"):
            there(x)
        with pytest.raises(TypeError, match="to numpy"):
            there(x.to(device=kind)).detach().numpy()
        assert not any(map(device.holds, there.cpu().state_dict().values()))


MODELS = {
    "Dirichlet": lambda x: em.nn.DirichletHead(None, 4)(x),
    "Beta": lambda x: em.nn.BetaHead(None)(x[:, :2]),
    "Gamma": lambda x: em.nn.GammaHead(None)(x[:, :2]),
    "NIG": lambda x: em.nn.NormalInverseGammaHead(None)(x + 2),
    "NIW": lambda x: em.nn.NormalInverseWishartHead(None, 2)(torch.cat([x, x[:, :3] + 3], 1)),
    "NormalHead": lambda x: em.nn.NormalHead(None)(x[:, :2]),
    "PoissonHead": lambda x: em.nn.PoissonHead(None)(x[:, :1]),
    "BernoulliHead": lambda x: em.nn.BernoulliHead(None)(x[:, :1]),
    "vectors": lambda x: em.nn.MultivariateNormalHead(None, 2)(torch.cat([x, x[:, :1]], 1)),
    "Categorical": lambda x: D.Categorical(x.softmax(1)),
    "Normal": lambda x: D.Normal(x[:, 0], x[:, 1].exp()),
    "Laplace": lambda x: D.Laplace(x[:, 0], x[:, 1].exp()),
    "Reference": lambda x: Reference({"mean": x.T, "variance": x.T.exp()}),
    "Dirichlets": lambda x: [MODELS["Dirichlet"](z) for z in (x, -x)],
    "Normals": lambda x: [MODELS["Normal"](z) for z in (x, -x)],
    "NIGs": lambda x: [MODELS["NIG"](z) for z in (x, -x)],
}


@pytest.mark.parametrize("name", MODELS)
def test_evaluate_and_calibrate(name, monkeypatch):
    monkeypatch.setattr(indexing, "_PIECE", 160 if name in ("Normal", "Reference") else 2000)
    make, x = MODELS[name], torch.randn(50, 4) / 2
    y, sites = (
        torch.randint(2, (50, 2) if name in ("NIW", "vectors") else (50,)),
        torch.arange(50) % 2,
    )
    parts = {"Dirichlet": ("probs", x.softmax(1)), "Gamma": ("rate", x[:, 0].exp())}
    parts |= {
        "NIG": ("mean", x[:, 0]),
        "NIGs": ("mean", x[:, 0]),
        "Beta": ("probs", x[:, 0].sigmoid()),
    }

    def run(place):
        q, labels, groups = make(x.to(place)), y.to(place), sites.to(place)
        fix = em.calibrate([(q, labels, groups)], by=None)
        options = {"groups": groups, "mask": labels.reshape(50, -1)[:, 0] >= 0}
        if name in parts:
            part, theta = parts[name]
            samples = torch.stack([theta, theta.flip(0), theta.roll(1, 0)]).to(place)
            options["reference"] = Reference({part: samples})
        found = em.evaluate(q, labels, ood=make(2 * x.to(place)), calibration=fix, **options)
        made = fix._apply(q, 0.9, groups), fix.predictive(q).log_prob(labels.float())
        return found.scores, fix.scale, home(place, *made)

    everywhere(run, rtol=1e-3)


@pytest.mark.parametrize("engine", ["batched", "loop"])
@pytest.mark.parametrize("head", [em.nn.NormalHead, em.nn.BernoulliHead])
def test_ensembles(engine, head):
    x, y = torch.randn(16, 2), torch.randint(2, (16,)).float()

    def make_model():
        return nn.Sequential(nn.Linear(2, 4), nn.Tanh(), head(4))

    def run(place):
        options = {
            "members": 2,
            "epochs": 2,
            "learning_rate": 0.01,
            "engine": engine,
            "device": place,
        }
        return reference_distribution(
            make_model, bootstrap(x.to(place), y), x.to(place), **options
        ).samples

    everywhere(run)


@pytest.mark.parametrize("likelihood", ["normal", "bernoulli", "poisson", "categorical"])
def test_linearise_from_a_loader_to_its_file(likelihood, tmp_path):
    x = torch.randn(40, 2)
    y = (x > 0)[:, 0].long() if likelihood == "categorical" else (x > 0).float()
    model = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 2)).eval()
    refits = [copy.deepcopy(model) for _ in range(3)]
    for refit in refits:
        refit[-1].weight.data += 0.1 * torch.randn(2, 4)

    def run(place):
        own, *others = (copy.deepcopy(network).to(place) for network in (model, *refits))
        loader = list(zip(x.split(20), y.split(20), strict=True))  # on the host, as a DataLoader's
        made = linearise(own, loader, refits=others, inputs=[(x + 0.1, y)], likelihood=likelihood)
        made.calibrate(x.to(place), y).save(tmp_path / "saved.npz")
        loaded = em.load(tmp_path / "saved.npz", own)
        moved = nn.Sequential(em.load(tmp_path / "saved.npz", model)).to(place)[0]
        found = []
        for predictor in made, loaded, moved:
            q = predictor(x.to(place))
            found += home(
                place, *q._parameters().values(), predictor.calibration._apply(q, 0.6, None)
            )
        return found

    everywhere(run, rtol=2e-3)
