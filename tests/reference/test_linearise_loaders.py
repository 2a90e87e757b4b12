import copy
from collections import UserDict
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close
from torch.utils import data
from torch.utils.data import DataLoader, TensorDataset

import evidential_math as em
from evidential_math.reference import linearisation, linearise


class Pair(nn.Module):
    """Takes the two columns of x apart, and changes one in place."""

    def __init__(self, layer, activation=torch.clone):
        super().__init__()
        self.layer, self.activation = layer, activation

    def forward(self, a, b):
        return self.layer(self.activation(torch.stack([a.add_(1) - 1, b], -1)))


@dataclass
class Graphs:
    """Two nodes for each graph, so that no tensor of x has one entry for each row."""

    nodes: torch.Tensor
    y: torch.Tensor


class OfGraphs(Pair):
    def forward(self, graphs):
        return super().forward(*graphs.nodes.view(-1, 2).T)


class OfList(Pair):
    def forward(self, rows):
        return super().forward(*torch.stack(rows).T)


FORMS = {
    "tensor": (lambda layer: layer, lambda x, y: (x, y)),
    "keywords": (Pair, lambda x, y: ({"b": x[:, 1], "a": x[:, 0]}, y)),
    "labels": (Pair, lambda x, y: UserDict(b=x[:, 1], labels=y, a=x[:, 0])),
    "tuple": (Pair, lambda x, y: (x.unbind(1), y)),
    "collated tuple": (Pair, lambda x, y: [[*x.T], y]),
    "list": (OfList, lambda x, y: ([*x], y)),
    "graphs": (OfGraphs, lambda x, y: Graphs(x.flatten(), y)),
}


def least_squares(x, y):
    """Each output on its own labelled rows."""
    y, design = y.reshape(len(y), -1), nn.functional.pad(x, (0, 1), value=1.0)
    weights = torch.stack([design[z == z].pinverse() @ z[z == z] for z in y.T])
    layer = nn.Linear(2, len(weights), dtype=torch.float64).requires_grad_(False)
    layer.weight[:], layer.bias[:] = weights[:, :2], weights[:, 2]
    return layer


def sample(rows=60):
    x = torch.randn(rows, 2).double()
    return x, x[:, 0] + torch.randn(rows)


def jittered(model):
    copies = [copy.deepcopy(model) for _ in range(3)]
    for parameter in nn.ModuleList(copies).parameters():
        parameter.data += 0.03 * torch.randn_like(parameter)
    return copies


def never(loader):
    pytest.fail("bad input must be refused before any training")


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_a_loader_gives_what_its_tensors_do(form, labelled, tmp_path):
    (wrap, batch), (x, y), (inputs, labels) = FORMS[form], sample(), sample(30)

    def loader(x, y, **options):
        def collate(rows):
            return batch(*data.default_collate(rows))

        return DataLoader(TensorDataset(x, y), 7, collate_fn=collate, **options)

    def x_of(batch):
        return batch[0] if isinstance(batch, tuple | list) else batch

    def fit(resample):
        assert (resample.batch_size, type(resample.sampler)) == (7, data.RandomSampler)
        return wrap(least_squares(*resample.dataset[:]))

    model, held_out = least_squares(x, y), loader(inputs, labels, shuffle=True)
    if not labelled:
        held_out, labels = [(x_of(batch(some, None)),) for some in inputs.split(8)], None
    call = partial(linearise, likelihood="normal")
    expected = call(model, x, y, refits=least_squares, inputs=inputs, labels=labels)
    found = call(wrap(model), loader(x, y, shuffle=True), refits=fit, inputs=held_out)
    found.save(tmp_path / "saved.npz")
    for predictor in found, em.load(tmp_path / "saved.npz", wrap(nn.Linear(2, 1).double())):
        assert_close(predictor(x_of(batch(x.clone(), y)))._parameters(), expected(x)._parameters())
    if wrap is Pair:
        with pytest.raises(ValueError, match="does not compute what"):
            em.load(tmp_path / "saved.npz", Pair(model, torch.tanh))
    found.calibrate(loader(x, y))
    assert_close(found.interval(x_of(batch(x.clone(), y))), expected.calibrate(x, y).interval(x))


def test_a_resample_holds_only_the_rows_of_the_sampler():
    (x, y), seen = sample(), []

    def fit(resample):
        rows = [*map(torch.cat, zip(*resample, strict=True))]
        seen.append(rows[1])
        return least_squares(*rows)

    loader = DataLoader(TensorDataset(x, y), 8, sampler=data.SubsetRandomSampler(range(20, 60)))
    linearise(least_squares(x, y), loader, refits=fit, inputs=x[:20], likelihood="normal")
    assert len(seen) >= 3
    for labels in seen:
        assert len(labels) == 40 > len(labels.unique())
        assert torch.isin(labels, y[20:]).all()


def test_a_long_stream_is_thinned_evenly(monkeypatch):
    monkeypatch.setattr(linearisation.fit, "_MOST_INPUTS", 20)
    (x, y), (inputs, _) = sample(), sample(80)
    model = least_squares(x, y)
    call = partial(linearise, model, refits=jittered(model), likelihood="normal")
    found = call([*zip(x.split(9), y.split(9), strict=True)], inputs=iter(inputs.split(5)))
    expected = call(x, y, inputs=torch.cat(inputs.split(5)[::4]))
    assert_close(found(x)._parameters(), expected(x)._parameters())


def test_training_rows_are_known_under_another_padding(tmp_path):
    def loader(rows, size):
        def collate(rows):
            tokens, y = zip(*rows, strict=True)
            return pad_sequence(tokens, batch_first=True, padding_value=1), torch.stack(y)

        return DataLoader(rows, size, shuffle=True, collate_fn=collate)

    lengths = torch.randint(3, 30, (200,)).tolist()
    rows = [(torch.randint(2, 50, (n,)), torch.randint(2, ())) for n in lengths]
    model = nn.Sequential(nn.EmbeddingBag(50, 4, padding_idx=1), nn.Linear(4, 1))
    call = partial(linearise, model, loader(rows[:100], 9), likelihood="normal")
    call(refits=jittered(model), inputs=loader(rows[100:], 2)).save(tmp_path / "saved.npz")
    with pytest.raises(ValueError, match="are training rows"):
        call(refits=never, inputs=loader(rows[:100], 2))


@pytest.mark.parametrize("likelihood", ["normal", "bernoulli", "poisson", "categorical"])
def test_a_row_with_a_gap_counts_as_no_row(likelihood):
    model = nn.Linear(2, 3 if likelihood == "categorical" else 1).double()
    (x, inputs), y = torch.randn(2, 60, 2).double(), torch.randint(2, (60,)).double()
    y[::3] = torch.nan
    call = partial(linearise, model, refits=jittered(model), inputs=inputs, likelihood=likelihood)
    found, expected = call(x, y, batch_size=1), call(x[y == y], y[y == y])
    assert_close(found(x)._parameters(), expected(x)._parameters())


@pytest.mark.parametrize("labelled", [True, False])
def test_each_output_has_the_sandwich_and_the_noise_of_its_own_labels(labelled):
    (x, inputs), noise = torch.randn(2, 4000, 2).double(), torch.tensor([0.5, 30]).double()
    gaps = torch.rand(2, 4000, 2) < torch.tensor([0.2, 0.7])
    y, labels = (noise * torch.randn(2, 4000, 2)).masked_fill(gaps, torch.nan)
    model, options = least_squares(x, y), {"likelihood": "normal", "damping": 0}
    predictor = linearise(
        model,
        x,
        y,
        refits=least_squares,
        inputs=inputs,
        labels=labels if labelled else None,
        **options,
    )
    design, residuals = nn.functional.pad(x, (0, 1), value=1.0), y - model(x)
    for output, own in enumerate(~gaps[0].T):
        hc0 = (design[:9] @ design[own].pinverse()).square() @ residuals[own, output].square()
        assert_close(predictor.covariance(x[:9])["mean"][:, output, output], hc0)
    found = predictor(x[:1]).marginals()["variance"]
    counts = np.array([0.8, 0.3]) * (2000 if labelled else 4000 * (1 - (1 - np.exp(-1)) ** 3))
    np.testing.assert_allclose(found.mean[0], noise**2, rtol=3 * (2 / counts.min()) ** 0.5)
    np.testing.assert_allclose((found.stddev / found.mean)[0], (2 / counts) ** 0.5, rtol=0.2)
    _, high = predictor.calibrate(DataLoader(TensorDataset(inputs, labels), 1000)).interval(x[:1])
    np.testing.assert_allclose(high[0], 1.645 * noise, rtol=0.15)


@pytest.mark.parametrize("likelihood", ["normal", "categorical"])
def test_a_fit_that_ignores_its_resample_is_refused(likelihood):
    x, y = sample()
    both, classes = torch.stack([-y, y], 1), likelihood == "categorical"

    def fit(*_):
        model = least_squares(x, both + 1e-3 * torch.randn_like(both))
        model.bias += classes * torch.randn(())  # a shift of all logits means nothing
        return model

    targets = (y > 0).long() if classes else both
    with pytest.raises(ValueError, match="its own resample"):
        linearise(fit(), x, targets, refits=fit, inputs=sample()[0], likelihood=likelihood)


def test_a_linear_layer_must_return_a_tensor():
    class Head(nn.Linear):
        def forward(self, x):
            return torch.distributions.Bernoulli(logits=super().forward(x))

    with pytest.raises(TypeError, match=r"Head is a torch\.nn\.Linear, but returns a Bernoulli"):
        linearise(Head(2, 2), X, Y, refits=never, inputs=X)


X, Y = torch.linspace(-1, 1, 40).view(20, 2), torch.arange(20.0).view(20, 1).expand(20, 2) % 2
ROWS = TensorDataset(X, Y)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": X}, "y is missing"),
        ({"x": ROWS}, "y is missing"),
        ({"y": Y}, "x is a DataLoader"),
        ({"labels": Y}, "its batches must hold the labels"),
        ({"inputs": ROWS}, "inputs is a TensorDataset"),
        ({"inputs": {"input": X}}, "inputs is a dict: pass a loader"),
        ({"inputs": iter([])}, "inputs yields no batch"),
        ({"inputs": [(X, Y), (X,)]}, "batch 1 of inputs: all batches must have labels"),
        ({"inputs": [((X, X), Y)]}, "several arguments, or neither"),
        ({"x": iter([(X, Y)])}, "a generator"),
        ({"x": DataLoader(X, 5)}, "x yields no labels"),
        ({"x": DataLoader(TensorDataset(X, X, Y), 5)}, "batch 0 of x has 3 parts"),
        ({"x": DataLoader([(x, "yes") for x in X], 5)}, "the y in batch 0 of x must be a tensor"),
        ({"x": DataLoader(ROWS, 5, collate_fn=lambda _: (X, Y[:3]))}, "y has 3 rows, but the"),
        ({"x": X, "y": Y * torch.tensor([1, torch.nan])}, "only gaps for output 1"),
        ({"x": X, "y": Y + torch.inf}, "batch from row 0"),
        ({"x": [(X, Y)]}, "only a plain DataLoader"),
        ({"x": DataLoader(ROWS, 5, sampler=data.WeightedRandomSampler([1] * 20, 20))}, "only a"),
        ({"x": DataLoader(ROWS, 5, sampler=data.RandomSampler(ROWS, num_samples=9))}, "only a"),
    ],
)
def test_a_bad_loader_is_named(changes, message):
    given = {"x": DataLoader(ROWS, 5), "inputs": DataLoader(X, 5)} | changes
    with pytest.raises((TypeError, ValueError), match=message):
        linearise(nn.Linear(2, 2), refits=never, likelihood="bernoulli", **given)
