import copy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from torch import nn

import evidential_math as em
from evidential_math.reference import Linearised, StorageError, linearisation, linearise
from evidential_math.reference.linearisation import sandwich

STORED = Path(__file__).parents[1] / "released/stored"


def network(head):
    return nn.Sequential(nn.Linear(2, 5), nn.Tanh(), head(5))


def jittered(model, size=0.03, count=3):
    """Stand-ins for refits."""
    copies = [copy.deepcopy(model) for _ in range(count)]
    for parameter in nn.ModuleList(copies).parameters():
        parameter.data += size * torch.randn_like(parameter)
    return copies


def run(model, shape=(), **changes):
    x, y = torch.randn(60, 2), torch.randint(2, (60, *shape))
    return linearise(model, **{"x": x, "y": y, "refits": jittered(model), "inputs": x} | changes)


def layer_of(weights):
    weights = torch.tensor(weights).view(len(weights), -1).T
    layer = nn.Linear(2, len(weights), dtype=torch.float64)
    layer.weight.data, layer.bias.data = weights[:, 1:], weights[:, 0]
    return layer


@pytest.mark.parametrize("likelihood", ["normal", "bernoulli", "poisson", "categorical"])
def test_a_linear_model_has_the_sandwich_of_statsmodels(likelihood):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    y = (x[:, 0] + rng.normal(size=200)).clip(0, 1 if likelihood == "bernoulli" else 2).round()
    design = sm.add_constant(x)
    kind = {"normal": sm.OLS, "bernoulli": sm.Logit, "poisson": sm.Poisson}
    fitted = kind.get(likelihood, sm.MNLogit)(y, design).fit(cov_type="HC0", disp=0)
    classes = likelihood == "categorical"
    model = layer_of(np.pad(fitted.params, [(0, 0), (1, 0)]) if classes else fitted.params)
    predictor = linearise(
        model, x, y, refits=jittered(model), inputs=x, likelihood=likelihood, damping=0
    )
    (found,) = predictor.covariance(torch.tensor(x)).values()
    if classes:  # statsmodels measures the logits from the first
        contrasts = torch.tensor([[-1.0, 1, 0], [-1, 0, 1]]).double()
        found = contrasts @ found @ contrasts.T
    blocks = fitted.cov_params().reshape(found.shape[1], 3, -1, 3)
    np.testing.assert_allclose(found, np.einsum("ni,aibj,nj->nab", design, blocks, design), 1e-6)


def test_the_width_of_a_mean_is_its_standard_error():
    def fit(x, y):
        return layer_of(np.array([y.mean(), 0, 0]))

    x, y = np.zeros((400, 2)), np.random.default_rng(0).normal(5, 30, 400)
    predictor = linearise(
        fit(x, y), x, y, refits=fit, inputs=x[:1], likelihood="normal", resamples=200, damping=0
    )
    marginals = predictor(torch.tensor(x[:1])).marginals()
    assert marginals["mean"].stddev.item() == pytest.approx(y.std() / 20, rel=0.15)
    assert predictor.scale["mean"] == pytest.approx(1, rel=0.15)
    assert predictor.scale_error["mean"] == pytest.approx(400**-0.5, rel=0.3)
    assert marginals["variance"].mean.item() == pytest.approx(y.var())
    assert marginals["variance"].stddev.item() == pytest.approx(((y - y.mean()) ** 2).std() / 20)


@pytest.mark.parametrize("most_weights", [1024, 1], ids=["whole", "factored"])
@pytest.mark.parametrize(
    ("head", "shape", "family"),
    [
        (partial(em.nn.CategoricalHead, classes=3), (), em.Dirichlet),
        (partial(em.nn.DirichletHead, classes=3), (), em.Dirichlet),
        (partial(em.nn.BernoulliHead, outputs=2), (2,), em.Beta),
        (em.nn.BetaHead, (), em.Beta),
        (partial(em.nn.NormalHead, outputs=2), (2,), em.NormalInverseGamma),
        (em.nn.NormalInverseGammaHead, (), em.NormalInverseGamma),
        (partial(em.nn.PoissonHead, outputs=2), (2,), em.Gamma),
        (em.nn.GammaHead, (), em.Gamma),
    ],
)
def test_draws_differ_as_refits_do(head, shape, family, most_weights, monkeypatch):
    monkeypatch.setattr(sandwich, "MOST_WEIGHTS", most_weights)
    model, inputs = network(head).requires_grad_(False), torch.randn(40, 2)
    refits = jittered(model)
    q = run(model, shape, refits=refits, inputs=inputs)(inputs)
    assert (type(q), q.batch_shape) == (family, (40, *shape))

    def centre(network):
        p = network(inputs)
        return p.probs if hasattr(p, "probs") else getattr(p, "gamma", p.mean)

    a, b, c = map(centre, refits)
    draws = q.sample((2, 500))
    first, second = draws[..., 0] if family is em.NormalInverseGamma else draws
    gap = torch.stack([a - b, b - c, a - c]).abs().mean()
    assert (first - second).abs().mean().item() == pytest.approx(gap.item(), rel=0.03)
    torch.testing.assert_close(first.mean(0), centre(model), atol=0.02, rtol=0.02)


def test_a_confident_classifier_keeps_its_classes_and_its_spread():
    model = nn.Linear(2, 3).requires_grad_(False)
    model.weight *= 300
    x = torch.randn(200, 2)
    refits = jittered(model, 30)
    q = run(model, refits=refits, inputs=x, likelihood="categorical")(x)
    assert torch.equal(q.predictive().logits.argmax(-1), model(x).argmax(-1))
    assert em.measures.mutual_information(q).max() > 0.01


def test_the_factored_form_is_exact_for_outputs_that_differ_by_a_factor(monkeypatch):
    model, x = nn.Linear(2, 2, dtype=torch.float64), torch.randn(60, 2).double()
    y = model(x).detach() + torch.randn(60, 1) * torch.tensor([1.0, 7.0]).double()
    variances = []
    for most in 1024, 1:
        monkeypatch.setattr(sandwich, "MOST_WEIGHTS", most)
        predictor = run(model, x=x, y=y, likelihood="normal", damping=0)
        variances.append(predictor.covariance(x)["mean"].diagonal(dim1=1, dim2=2))
    torch.testing.assert_close(*variances)


def test_many_classes_need_one_matrix_over_the_features():
    model = nn.Sequential(nn.Linear(2, 256), nn.ReLU(), nn.Linear(256, 1000))
    predictor = run(model, likelihood="categorical")
    assert sum(x.numel() for x in predictor.buffers()) <= 257**2 + 1000
    assert predictor(torch.randn(4, 2)).entropy().isfinite().all()


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = nn.Linear(4, 2)  # defined first, and called last
        self.body = nn.Sequential(
            nn.Embedding(9, 2), nn.Flatten(), nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Dropout()
        )

    def forward(self, tokens):
        return SimpleNamespace(logits=self.last(self.body(tokens)))


def test_the_models_are_left_as_they_were_and_batches_do_not_matter():
    model, x, y = Text(), torch.randint(9, (60, 3)), torch.randint(2, (60,))
    models = nn.ModuleList([model, *jittered(model)])
    model.body[4].eval()
    model(x).logits.sum().backward()

    def state():
        return (
            [(m.training, len(m._forward_hooks)) for m in models.modules()],
            [x.tolist() for x in models.state_dict().values()],
            [(p.requires_grad, p.grad is None or p.grad.tolist()) for p in models.parameters()],
        )

    before = state()
    call = partial(linearise, model, x, y, refits=models[1:], inputs=x, likelihood="categorical")
    torch.testing.assert_close(call()(x).concentration, call(batch_size=7)(x).concentration)
    assert state() == before


def never(x, y):
    pytest.fail("bad input must be refused before any training")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"likelihood": None}, "`likelihood` names"),
        ({"likelihood": "gaussian"}, "must be one of"),
        ({"likelihood": "normal"}, "predicts 3 for a row"),
        ({"y": torch.full((60,), 3)}, "a class from 0 to 2"),
        ({"y": torch.zeros(59)}, "one length"),
        ({"x": torch.full((60, 2), torch.nan)}, "predictions at x must be finite"),
        ({"x": torch.zeros(60, 4, 2)}, r"\[rows, outputs\]"),
        ({"inputs": torch.full((1, 2), torch.nan)}, "at inputs must be finite"),
        ({"inputs": torch.zeros(0, 2)}, "must have rows"),
        ({"inputs": {"tokens": 1}}, "numeric array"),
        ({"damping": -1}, "damping"),
        ({"resamples": 2}, "at least 3"),
        ({"refits": nn.Linear(2, 3)}, "a function"),
        ({"refits": [nn.Linear(2, 3)] * 3}, "all predict the same"),
        ({"refits": [nn.Linear(2, 4)] * 3}, "the same shape"),
        ({"refits": lambda x, y: None}, "a refit must be a torch.nn.Module"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(nn.Linear(2, 3), **{"refits": never, "likelihood": "categorical"} | changes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_is_saved_and_loaded(dtype, tmp_path, monkeypatch):
    path, x = tmp_path / "saved.npz", torch.randn(5, 2, dtype=dtype)
    predictor = run(nn.Linear(2, 1, dtype=dtype), likelihood="normal")
    predictor.metadata["unit"] = "MW"
    predictor.save(path)
    loaded = Linearised.load(path, nn.Linear(2, 1, dtype=dtype))
    assert (loaded.metadata, loaded.scale_error) == ({"unit": "MW"}, predictor.scale_error)
    torch.testing.assert_close(loaded(x)._parameters(), predictor(x)._parameters(), rtol=0, atol=0)
    with pytest.raises(ValueError, match="model does not fit"):
        Linearised.load(path, nn.Linear(3, 1))
    with pytest.raises(StorageError, match="not from linearise"):
        Linearised.load(STORED / "remedy-1.npz", nn.Linear(2, 1))
    monkeypatch.setattr(linearisation.predictor, "FORMAT_VERSION", 0)
    with pytest.raises(StorageError, match="format version 1"):
        Linearised.load(path, nn.Linear(2, 1))


def test_a_file_of_the_first_format_predicts_what_it_did():
    loaded = Linearised.load(STORED / "linearised-1.npz", network(em.nn.NormalHead))
    found = loaded(torch.tensor(loaded.metadata["x"]))._parameters()
    expected = {name: torch.tensor(x) for name, x in loaded.metadata["parameters"].items()}
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-6)
