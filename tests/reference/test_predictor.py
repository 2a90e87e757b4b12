"""Every kind of predictor calibrates, and comes back from one file."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import evidential_math as em
from evidential_math.reference import Reference, StorageError, distil, linearise

RELEASED = Path(__file__).parents[1] / "released/a2edae0"


def body(activation=nn.Tanh):
    return nn.Sequential(nn.Linear(2, 4), activation(), nn.Dropout(0.5))


def network(activation=nn.Tanh, head=em.nn.NormalInverseGammaHead):
    return nn.Sequential(body(activation), head(4))


def predictor_and_architecture(kind, x, y):
    if kind == "network":
        return em.Predictor(network()), network
    if kind == "linearised":
        refits = [network() for _ in range(3)]
        return linearise(network(), x, y, refits=refits, inputs=x), network
    samples = {"mean": torch.randn(9, len(x)), "variance": 1 + torch.rand(9, len(x))}
    return distil(Reference(samples), x, network=body(), steps=3), body


@pytest.mark.parametrize("kind", ["network", "linearised", "distilled"])
def test_one_file_holds_the_network_and_its_calibration(kind, tmp_path):
    x, y, path = torch.randn(99, 2), 5 * torch.randn(99), tmp_path / "model.npz"
    predictor, make = predictor_and_architecture(kind, x, y)
    with pytest.raises(ValueError, match="call calibrate"):
        predictor.interval(x)
    predictor.calibrate(x, y).save(path)
    loaded = em.load(path, make()).train()  # which must not switch its dropout on
    low, high = loaded.interval(x, 0.8)
    assert type(loaded) is type(predictor)
    assert ((low <= y) & (y <= high)).sum() == 80  # the rank ⌈(99 + 1)·0.8⌉
    assert torch.equal(high, predictor.interval(x, 0.8)[1])
    with pytest.raises(ValueError, match=r"em\.load\(path, model\)"):
        em.load(path)
    with pytest.raises(ValueError, match="does not compute what"):
        em.load(path, make(nn.ReLU))
    with pytest.raises(StorageError, match="not a Calibration"):
        em.evaluation.Calibration.load(path)


def test_a_first_order_network_gives_sets_and_is_left_as_it_was(tmp_path):
    def make():
        return network(head=lambda features: em.nn.CategoricalHead(features, 5))

    model, x, y = make(), torch.randn(99, 2), torch.randint(5, (99,))
    loader = DataLoader(TensorDataset(x, y), 40)
    em.Predictor(model).calibrate(loader, by=None).save(tmp_path / "model.npz")
    sets = em.load(tmp_path / "model.npz", make()).prediction_set(x, 0.7)
    assert sets[range(99), y].sum() == 70
    assert model.training


def test_a_table_s_predictor_is_calibrated_anew_by_its_labels():
    predictor = em.load(RELEASED / "remedy-classification-distilled.npz")
    rows, y = pd.DataFrame({"x": range(99), "kind": "a"}), ["w"] * 99
    assert predictor.calibrate(rows, y, by=None).prediction_set(rows, 0.6)[:, 2].sum() == 60
    with pytest.warns(RuntimeWarning, match="0 for class 'u', 0 for class 'v'"):
        assert predictor.calibrate(rows, y).table(rows).prediction_set.str.contains("u; v").all()
    with pytest.raises(ValueError, match="class label"):
        predictor.calibrate(rows, ["other"] * 99)


class Functional(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.function = getattr(nn.functional, name)

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize(
    ("saved", "other"),
    [
        (nn.ReLU(), nn.Tanh()),
        (nn.ReLU(), nn.ReLU6()),
        (nn.ReLU(), nn.LeakyReLU(1e-4)),
        (nn.LeakyReLU(), nn.LeakyReLU(0.011)),
        (Functional("relu"), Functional("gelu")),
    ],
)
def test_another_activation_is_refused(saved, other, calibrated, tmp_path):
    predictor, path = em.Predictor(network(lambda: saved)), tmp_path / "model.npz"
    if calibrated:
        predictor.calibrate(torch.randn(99, 2), torch.randn(99))
    predictor.save(path)
    em.load(path, network(lambda: saved))
    with pytest.raises(ValueError, match="does not compute what"):
        em.load(path, network(lambda: other))


def test_the_made_up_rows_reach_the_tails_and_admit_the_same_function(tmp_path):
    model, path = network(nn.ReLU), tmp_path / "model.npz"
    model[0][0].weight.data, model[0][0].bias.data = torch.eye(2).repeat(2, 1), torch.zeros(4)
    em.Predictor(model).calibrate(4 * torch.randn(500, 2), torch.randn(500)).save(path)
    for same in nn.ReLU(inplace=True), Functional("relu"):
        em.load(path, network(lambda same=same: same))
    with pytest.raises(ValueError, match="does not compute what"):
        em.load(path, network(lambda: Functional("relu6")))


def test_a_network_that_could_not_be_recognised_is_not_saved(tmp_path):
    predictor = em.Predictor(nn.Sequential(nn.Conv1d(1, 1, 1), nn.Flatten(), network()))
    with pytest.raises(ValueError, match="call calibrate first, or set `example`"):
        predictor.save(tmp_path / "model.npz")
