import json
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from without_gpu.device import Device

import evidential_math as em
from evidential_math.nn.twins import second_head
from evidential_math.reference import Distilled, Reference, StorageError, distil

X = torch.linspace(0, 1, 40).unsqueeze(-1)
SAMPLE = Path(__file__).parents[1] / "released/stored/remedy-1.npz"


def truth(name, x):
    """Evidence in the thousands, which changes tenfold along x, and targets in odd units."""
    x = x[:, 0].double()
    n = 1000 * 10**x
    p = 0.2 + 0.5 * x
    pair = torch.stack([p, 0.9 - p], -1)
    scale = torch.tensor([[1e4, 6.0], [6.0, 0.01]]).double() * (n * (1 + x))[:, None, None]
    return {
        "Beta": lambda: em.Beta(n * p, n * (1 - p)),
        "two labels": lambda: em.Beta(n[:, None] * pair, n[:, None] * (1 - pair)),
        "Dirichlet": lambda: em.Dirichlet(n[:, None] * torch.stack([p, 0.9 - p, 0.1 + 0 * p], -1)),
        "Gamma": lambda: em.Gamma(n, n / (500 + 300 * x)),
        "NIG": lambda: em.NormalInverseGamma(5000 + 200 * x, n, n / 4, 900 * n * (1 + x)),
        "NIW": lambda: em.NormalInverseWishart(torch.stack([50 * x, -x / 9], -1), n, n, scale),
    }[name]()


def reference_of(q, members=400):
    theta = q.sample((members,)).float()
    if isinstance(q, em.NormalInverseGamma):
        return Reference({"mean": theta[..., 0], "variance": theta[..., 1]})
    if isinstance(q, em.NormalInverseWishart):
        covariance = theta[..., 1:, :]
        variance = covariance.diagonal(dim1=-2, dim2=-1)
        return Reference({"mean": theta[..., 0, :], "variance": variance, "covariance": covariance})
    return Reference({next(iter(q.marginals())): theta})


@pytest.fixture
def rates():
    return reference_of(truth("Gamma", X), 20)


def body(width=8):
    return torch.nn.Sequential(
        torch.nn.Linear(1, width), torch.nn.BatchNorm1d(width), torch.nn.Dropout(0.1)
    )


@pytest.mark.parametrize("name", ["Beta", "two labels", "Dirichlet", "Gamma", "NIG", "NIW"])
def test_it_recovers_the_law_of_the_samples_between_the_inputs(name):
    model = distil(reference_of(truth(name, X)), X, steps=400, batch_size=40)
    between = torch.tensor([[0.11], [0.5], [0.93]])
    with torch.no_grad():
        q, expected = model(between), truth(name, between)
    assert type(q) is type(expected)
    for part, law in expected.marginals().items():
        (low, high), (bottom, top) = q.marginals()[part].interval(0.95), law.interval(0.95)
        assert ((high - low) / (top - bottom) - 1).abs().max() < 0.1
        assert ((high + low - top - bottom) / 2 / (top - bottom)).abs().max() < 0.15
    if name == "NIW":
        torch.testing.assert_close(
            q.mean[:, 1, 1], expected.mean[:, 1, 1].float(), rtol=0.02, atol=0
        )


@pytest.mark.parametrize("name", ["Beta", "Dirichlet", "Gamma", "NIG", "NIW"])
def test_few_members_do_not_make_it_too_narrow(name):
    """Each of many copies of one input has 10 members of its own, and a fit without a network."""
    q = truth(name, torch.zeros(2000, 1))
    likelihood, samples = reference_of(q, 10)._checked()
    goal = likelihood._coordinates({k: torch.atleast_3d(x.double()) for k, x in samples.items()})
    size = {"Dirichlet": 3, "NIW": 2}.get(name)
    fitted = second_head(likelihood, None, size)(goal.to_raw(goal.values))
    for part, law in q.marginals().items():
        (low, high), (bottom, top) = fitted.marginals()[part].interval(0.95), law.interval(0.95)
        assert ((high - low) / (top - bottom)).mean().item() == pytest.approx(1, abs=0.04)


def test_it_touches_no_gpu_for_a_network_on_the_cpu(rates):
    with (
        mock.patch("torch.cuda.device_count", return_value=2),
        mock.patch("torch.cuda.get_rng_state", side_effect=RuntimeError("the driver is too old")),
        mock.patch("torch.cuda.manual_seed_all") as reseeding,
    ):
        distil(rates, X, steps=1)
    reseeding.assert_not_called()


@pytest.mark.parametrize("name", ["Beta", "NIG"])
def test_a_reference_may_lie_on_a_device_without_float64(name):
    q = truth(name, X)
    parameters = {key: x.float() for key, x in q._parameters().items()}
    q, reference = type(q)(**parameters), reference_of(q, 20)
    expected = reference.compare(q), distil(reference, X, steps=3)(X).mean
    with Device("mps").running() as device:
        there = Reference({key: device.put(x.clone()) for key, x in reference.samples.items()})
        found = there.compare(type(q)(**{k: device.put(x.clone()) for k, x in parameters.items()}))
        mean = distil(there, X.to("mps"), steps=3)(X.to("mps")).mean.cpu()
    for part, comparison in expected[0].items():
        torch.testing.assert_close(vars(found[part]), vars(comparison))
    torch.testing.assert_close(mean, expected[1])


def test_the_seed_decides_and_the_global_generator_is_left_alone(rates):
    state = torch.get_rng_state()
    with torch.no_grad():
        a, b, c = (distil(rates, X.numpy(), steps=5, seed=seed)(X).rate for seed in (1, 1, 2))
    assert torch.equal(a, b)
    assert not torch.equal(a, c)
    assert torch.equal(state, torch.get_rng_state())


def test_a_network_is_copied_and_its_frozen_weights_stay(rates):
    network = body().double()
    network[0].requires_grad_(False)
    model = distil(rates, X, network=network, steps=20)
    assert torch.equal(model.network[0].weight, network[0].weight)
    assert (network[1].weight == 1).all()
    assert (model.network[1].weight != 1).any()
    assert model(X.double()).rate.dtype == torch.float64


def test_probabilities_that_round_to_one_are_fitted_or_named():
    probs = torch.sigmoid(8 + 40 * X[:, 0] + 3 * torch.randn(50, 40))
    assert ((probs == 1).any(0) & (probs < 1).any(0)).any()
    with pytest.warns(RuntimeWarning, match=f"{int((probs == 1).all(0).sum())} of 40 inputs"):
        model = distil(Reference({"probs": probs}), X, steps=50)
    assert (model(X).mean > 0.9).all()


def test_far_from_the_inputs_the_default_network_stays_finite(rates):
    q = distil(rates, X, steps=50)(torch.tensor([[1e9], [-1e9]]))
    assert ((q.variance > 0) & q.variance.isfinite()).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": X[:5]}, r"40 inputs, got the shape \[5, 1\]"),
        ({"inputs": X[:, 0]}, r"\[N, features\]"),
        ({"inputs": X / 0}, "inputs must be finite"),
        ({"network": em.nn.GammaHead(1)}, "without a head, got Gamma"),
        ({"reference": Reference({"output": torch.rand(5, 40)})}, r"got \['output'\]"),
        ({"reference": Reference({"rate": torch.ones(5, 40)})}, "no spread"),
        ({"reference": Reference({"rate": torch.rand(1, 40)})}, "d ≥ 2"),
        ({"reference": Reference({"probs": 1 + torch.rand(5, 40)})}, "from 0 to 1"),
        ({"steps": 0}, "steps"),
        ({"learning_rate": 0}, "learning_rate"),
    ],
)
def test_bad_arguments_are_named(rates, change, message):
    with pytest.raises(ValueError, match=message):
        distil(**{"reference": rates, "inputs": X, "steps": 1} | change)


@pytest.mark.parametrize("name", ["Beta", "Dirichlet", "NIG", "NIW"])
def test_a_reloaded_model_predicts_the_same(name, tmp_path):
    model = distil(reference_of(truth(name, X), 20), X, steps=5)
    model.metadata["unit"] = "µm"
    model.save(tmp_path / "model.npz")
    loaded = Distilled.load(tmp_path / "model.npz")
    assert torch.equal(loaded(X).mean, model(X).mean)
    assert torch.equal(loaded(X).entropy(), model(X).entropy())
    assert loaded.metadata == {"unit": "µm"}


def test_a_network_of_ones_own_is_needed_again(rates, tmp_path):
    model, path = distil(rates, X, network=body(), steps=5), tmp_path / "model.npz"
    model.save(path)
    assert torch.equal(Distilled.load(path, body())(X).rate, model(X).rate)
    with pytest.raises(ValueError, match=r"em\.load\(path, model\)"):
        Distilled.load(path)
    with pytest.raises(ValueError, match=r"does not fit.*size mismatch"):
        Distilled.load(path, body(9))


def test_a_network_with_another_activation_is_refused(rates, tmp_path):
    def network(activation):
        return torch.nn.Sequential(torch.nn.Linear(1, 8), activation)

    path = tmp_path / "model.npz"
    distil(rates, X, network=network(torch.nn.ReLU()), steps=5).save(path)
    Distilled.load(path, network(torch.nn.ReLU())).save(path)  # which keeps the check
    with pytest.raises(ValueError, match="does not compute what"):
        Distilled.load(path, network(torch.nn.Tanh()))


def test_a_file_of_format_1_still_loads():
    """It was fitted to rates of the mean 1 + x and the standard deviation 0.1."""
    q = Distilled.load(SAMPLE, torch.nn.Identity())(torch.tensor([[0.5]]))
    assert q.mean.item() == pytest.approx(1.5, abs=0.05)
    assert q.stddev.item() == pytest.approx(0.1, abs=0.01)


def test_a_damaged_file_is_named(tmp_path):
    content, path = SAMPLE.read_bytes(), tmp_path / "model.npz"
    with zipfile.ZipFile(SAMPLE) as archive:
        end = archive.infolist()[1].header_offset  # of the first array's data
    flipped = content[: end - 1] + bytes([content[end - 1] ^ 1]) + content[end:]
    for damaged in b"", b"x,y\n", content[:-40], flipped:
        path.write_bytes(damaged)
        with pytest.raises(StorageError, match=r"model\.npz is damaged"):
            Distilled.load(path, torch.nn.Identity())


@pytest.mark.parametrize(
    ("about", "arrays", "message"),
    [
        ({"format_version": 3}, {}, "format version 3, and this release reads"),
        ({"layout": {"family": "Cauchy", "size": None, "features": 1}}, {}, "damaged"),
        ({}, {"head.linear.bias": np.array([{}], object)}, "damaged"),
    ],
)
def test_a_newer_or_altered_file_is_named(about, arrays, message, tmp_path):
    with np.load(SAMPLE) as stored:
        text = json.dumps(json.loads(stored["about.json"].tobytes()) | about)
        content = dict(stored) | arrays | {"about.json": np.frombuffer(text.encode(), np.uint8)}
    np.savez(tmp_path / "model.npz", **content)
    with pytest.raises(StorageError, match=message):
        Distilled.load(tmp_path / "model.npz", torch.nn.Identity())


def test_a_full_disk_leaves_the_old_file(rates, tmp_path, monkeypatch):
    def fail(file, **_):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model.npz").write_bytes(b"old")
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match=r"model\.npz"):
        distil(rates, X, steps=1).save(path)
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("model.npz", b"old")]
