import copy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from scipy import stats
from scipy.spatial.distance import pdist
from torch import distributions, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import evidential_math as em
from evidential_math.reference import Linearised, StorageError, archive, linearisation, linearise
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
    assert marginals["variance"].mean.item() == pytest.approx(y.var(ddof=1), rel=3 / 400)
    assert marginals["variance"].stddev.item() == pytest.approx(y.var() * 200**-0.5, rel=0.1)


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


@pytest.mark.parametrize(
    ("biases", "resamples", "count"),
    [
        ([[0, 0], [1, 1], [2, 2], [3, 3]], 4, 4),
        ([[i % 2 + i / 13, i % 2] for i in range(20)], None, None),
        ([[i % 2, 3**i] for i in range(20)], None, 10),
    ],
)
@pytest.mark.parametrize("generator", [False, True])
def test_it_refits_until_every_scale_is_known(biases, resamples, count, generator, tmp_path):
    def error(z):
        gaps = [pdist(np.delete(z, i)[:, None]).mean() for i in range(len(z))]
        return ((len(z) - 1) * np.var(gaps)) ** 0.5 / pdist(z[:, None]).mean()

    def margin(n):
        return stats.t.ppf(0.95, n - 1) * max(map(error, np.array(biases[:n]).T))

    if count is None:
        count = next(n for n in range(3, 20) if margin(n) < 0.15 * stats.norm.ppf(0.95))
        assert 4 < count < 10  # the first four pass only if their error is taken as exact
    ready = (layer_of(np.pad([bias], [(0, 2), (0, 0)]).astype(float)) for bias in biases)
    held_out = {"inputs": torch.randn(20, 2), "labels": torch.randn(20, 2)}
    refits = ready if generator else lambda x, y: next(ready)
    options = {"refits": refits, "resamples": resamples, "likelihood": "normal"}
    predictor = run(layer_of(np.ones((3, 2))), (2,), **options | held_out)
    assert len(biases) - len([*ready]) == predictor.refits == count
    predictor.save(tmp_path / "saved.npz")
    assert em.load(tmp_path / "saved.npz", predictor.model).refits == count


class Noise(nn.Module):
    """Predicts ln σ² = x₁, which is moved by these amounts where x₂ is 0 and 1."""

    def __init__(self, usual=0.0, marked=0.0):
        super().__init__()
        self.layer = layer_of(np.array([[usual, usual], [0, 1], [0, marked - usual]]))

    def forward(self, x):
        mean, log_variance = self.layer(x).unbind(-1)
        return distributions.Normal(mean, (log_variance / 2).exp())


@pytest.mark.parametrize(("rows", "level"), [(25, -8.0), (1, 20.0)], ids=["collapsed", "wild"])
def test_rows_with_an_extreme_noise_do_not_decide_the_other_rows_band(rows, level):
    x = torch.zeros(100, 2).double()
    x[:rows] = torch.tensor([level, 1])
    shifts = -0.1, 0.0, 0.1
    refits = [Noise(shift, 10 * shift) for shift in shifts]
    predictor = linearise(Noise(), x, Noise()(x).sample(), refits=refits, inputs=x)
    first, second = predictor(x[-1:]).sample((2, 20_000))[..., 1]
    gap = pdist(np.exp(shifts)[:, None]).mean()
    assert (first - second).abs().mean().item() == pytest.approx(gap, rel=0.15)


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
        ({"inputs": ["tokens"]}, "numeric array"),
        ({"y": np.ma.masked_equal(np.arange(60) % 3, 0)}, "masked entries"),
        ({"labels": torch.zeros(59)}, "inputs and labels must have one length"),
        ({"labels": torch.zeros(60)}, "predicts only means"),
        ({"damping": -1}, "damping"),
        ({"resamples": 2}, "at least 3"),
        ({"refits": nn.Linear(2, 3)}, "a function"),
        ({"refits": iter([nn.Linear(2, 3)] * 2)}, "number of refits.*at least 3"),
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
    with pytest.raises(StorageError, match="not a Linearised"):
        Linearised.load(STORED / "remedy-1.npz", nn.Linear(2, 1))
    monkeypatch.setattr(archive, "FORMAT_VERSION", 1)
    with pytest.raises(StorageError, match="format version 2"):
        Linearised.load(path, nn.Linear(2, 1))


def test_a_file_of_the_first_format_predicts_what_it_did():
    loaded = Linearised.load(STORED / "linearised-1.npz", network(em.nn.NormalHead))
    found = loaded(torch.tensor(loaded.metadata["x"]))._parameters()
    expected = {name: torch.tensor(x) for name, x in loaded.metadata["parameters"].items()}
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-6)


def test_a_predictor_that_the_first_version_saved_whole_predicts_what_it_did():
    # A pickle can run code. This one is our own.
    predictor, x, expected = torch.load(STORED / "linearised-whole.pt", weights_only=False)
    torch.testing.assert_close(predictor(x)._parameters(), expected)


class Made(nn.Module):
    """A model from a function of x and its layers."""

    def __init__(self, compute, *layers):
        super().__init__()
        self.compute, self.layers = compute, nn.ModuleList(layers)

    def forward(self, x):
        return self.compute(x, *self.layers)


def perceptron(activation=nn.ReLU, head=em.nn.NormalHead):
    return nn.Sequential(nn.Linear(2, 8), activation(), head(8))


@pytest.mark.parametrize(
    "other",
    [
        partial(perceptron, nn.Tanh),
        partial(perceptron, nn.GELU),
        partial(perceptron, head=partial(em.nn.NormalHead, predicts="scale")),
        partial(perceptron, head=lambda size: em.nn.BernoulliHead(size, 2)),
    ],
)
def test_another_network_with_the_same_weights_is_refused(other, tmp_path):
    run(perceptron()).save(tmp_path / "saved.npz")
    for dtype in torch.float64, torch.float16, torch.bfloat16:  # rounding is no difference
        Linearised.load(tmp_path / "saved.npz", perceptron().to(dtype)).save(tmp_path / "again.npz")
        Linearised.load(tmp_path / "again.npz", perceptron())
    Linearised.load(tmp_path / "saved.npz", perceptron()).save(tmp_path / "again.npz")
    for name in "saved.npz", "again.npz":
        with pytest.raises(ValueError, match="does not compute what"):
            Linearised.load(tmp_path / name, other())


def test_the_file_holds_no_value_of_the_data(tmp_path):
    x = torch.stack([torch.rand(60), torch.full((60,), 1.2345)], -1)
    run(perceptron(), x=x, inputs=x).save(tmp_path / "saved.npz")
    with np.load(tmp_path / "saved.npz") as stored:
        assert len(stored["probe.inputs"]) > 1
        assert not any(np.isin(stored[name], x).any() for name in stored)


def test_made_up_rows_do_not_overflow_a_network_of_sparse_rows(tmp_path):
    model = Made(lambda x, a: normal(a(x[:, :1]), -a(x.sum(-1, True))), nn.Linear(1, 1))
    nn.init.ones_(model.layers[0].weight)
    x = (torch.rand(60, 500) < 0.02).float()
    run(model, x=x, inputs=x).save(tmp_path / "saved.npz")
    assert Linearised.load(tmp_path / "saved.npz", model).example.sum(-1).max() < 60


def test_made_up_tokens_are_valid(tmp_path):
    x, model = torch.randint(9, (60, 3)), Text()
    predictor = run(model, x=x, inputs=x, likelihood="categorical")
    predictor.save(tmp_path / "saved.npz")
    loaded = Linearised.load(tmp_path / "saved.npz", Text())
    assert torch.equal(loaded(x).concentration, predictor(x).concentration)


def test_a_network_that_takes_no_made_up_rows_is_saved_with_an_example(tmp_path):
    def compute(x, layer):
        # It refuses all but 0 and 1. torch.compile switches the default validation off for good.
        distributions.Categorical(torch.ones(2), validate_args=True).log_prob(x)
        return layer(x)

    model, x = Made(compute, nn.Linear(2, 1)), torch.randint(2, (60, 2)).float()
    predictor = run(model, x=x, inputs=x, likelihood="bernoulli")
    with pytest.raises(ValueError, match="set `example`"):
        predictor.save(tmp_path / "saved.npz")
    predictor.example = torch.eye(2)
    predictor.save(tmp_path / "saved.npz")
    assert torch.equal(Linearised.load(tmp_path / "saved.npz", model)(x).mean, predictor(x).mean)


@pytest.mark.parametrize(
    ("likelihood", "outputs", "last"),
    [
        ("bernoulli", 1, torch.sigmoid),
        ("bernoulli", 1, nn.functional.logsigmoid),
        ("categorical", 3, partial(torch.softmax, dim=-1)),
        ("categorical", 3, lambda z: SimpleNamespace(logits=z.sigmoid())),
        ("poisson", 1, torch.exp),
        ("poisson", 1, nn.functional.softplus),
    ],
)
def test_probabilities_and_rates_do_not_pass_for_logits(likelihood, outputs, last):
    model = Made(lambda x, layer: last(layer(x)), nn.Linear(2, outputs))
    with pytest.raises(ValueError, match="cannot change its sign"):
        run(model, refits=never, likelihood=likelihood)


@pytest.mark.parametrize(
    ("likelihood", "outputs", "last", "meaning"),
    [
        ("categorical", 3, partial(torch.log_softmax, dim=-1), partial(torch.softmax, dim=-1)),
        ("categorical", 3, lambda z: 30 * (z / 30).tanh(), partial(torch.softmax, dim=-1)),
        ("poisson", 1, lambda z: z + 5, torch.exp),
        ("normal", 1, torch.sigmoid, lambda mean: mean),
        (None, 1, lambda z: distributions.Bernoulli(z.sigmoid()), lambda p: p.probs),
    ],
)
def test_other_last_steps_keep_the_prediction(likelihood, outputs, last, meaning):
    model, x = Made(lambda x, layer: last(layer(x)), nn.Linear(2, outputs)), torch.randn(9, 2)
    found = run(model, likelihood=likelihood)(x).predictive()
    found = found.probs if likelihood == "categorical" else found.mean
    torch.testing.assert_close(found, meaning(model(x)).view_as(found), rtol=0.02, atol=0)


def hc0(x, residuals):
    """The variance of least squares at its own rows."""
    design = sm.add_constant(np.asarray(x))
    hat = design @ np.linalg.pinv(design)
    return torch.from_numpy(hat**2 @ np.asarray(residuals) ** 2)


def normal(mean, log_scale):
    return distributions.Normal(mean[:, 0], log_scale[..., 0].exp())


@pytest.mark.parametrize(
    ("compute", "columns"),
    [
        (lambda x, a, b: normal(a(x[:, :1]), b(x[:, 1:])), [[0], [1]]),
        (lambda x, a, b: normal(a(x[:, :1]), a(x[:, 1:])), [[0], [1]]),
        (lambda x, a, b: normal(a(x[:, :1]), b.bias), [[0], []]),
        (lambda x, a, b: (a(x[:, :1]), b(x[:, 1:]))[0], [[0]]),
        (lambda x, a, b: a(x[:, :1]) + b(x[:, 1:]), [[0, 1]]),
        (lambda x, a, b: b(a(x[:, 1:]).relu_() * 0 + x[:, :1]), [[0]]),
    ],
    ids=["two layers", "one called twice", "constant noise", "unrelated", "a sum", "hidden"],
)
def test_each_part_follows_its_own_features(compute, columns, tmp_path):
    model = Made(compute, nn.Linear(1, 1), nn.Linear(1, 1)).double().requires_grad_(False)
    x, y = torch.randn(60, 2).double(), torch.randn(60).double()
    run(model, x=x, y=y, likelihood="normal", damping=0).save(tmp_path / "saved.npz")
    found = Linearised.load(tmp_path / "saved.npz", model).covariance(x)
    p = model(x)
    if isinstance(p, torch.Tensor):
        residuals = [y - p[:, 0]]
    else:  # the score of ln σ², over its information
        residuals = [y - p.loc, ((y - p.loc) / p.scale) ** 2 - 1]
    for variance, own, residual in zip(found.values(), columns, residuals, strict=True):
        torch.testing.assert_close(variance.flatten(), hc0(x[:, own], residual))


def test_each_target_follows_its_own_features():
    def compute(x, a, b):
        return torch.cat([a(x[:, :1]), b(x[:, 1:])], -1)

    model = Made(compute, nn.Linear(1, 1), nn.Linear(1, 1)).double().requires_grad_(False)
    x, y = torch.randn(2, 60, 2).double()
    predictor = run(model, x=x, y=y, likelihood="normal", damping=0)
    expected = torch.stack([hc0(x[:, i], (y - model(x))[:, i]) for i in range(2)], -1)
    torch.testing.assert_close(predictor.covariance(x)["mean"], expected.diag_embed())
    scaled = expected * torch.tensor(predictor.scale["mean"]) ** 2
    torch.testing.assert_close(predictor(x).marginals()["mean"].variance, scaled)


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda x, a: a(x.unsqueeze(-1)).sum(1), "pool before it"),
        (lambda x, a: x[:, 0], "must end in a torch.nn.Linear"),
        (lambda x, a: normal(x, a(x[:, :1])), "must come from a torch.nn.Linear"),
    ],
)
def test_an_output_without_a_layer_of_its_own_is_refused(compute, message):
    with pytest.raises(ValueError, match=message):
        run(Made(compute, nn.Linear(1, 1)), refits=never, likelihood="normal")


@pytest.mark.parametrize(("level", "unit"), [(2015, 3), (1.7e9, 1e3), (0, 1e-9), (0, 1e9)])
def test_the_sandwich_does_not_depend_on_the_level_or_unit_of_a_feature(level, unit):
    z, y = np.random.default_rng(0).normal(size=(2, 500))
    x = np.stack([level + unit * z, np.zeros(500)], -1)
    predictor = run(
        layer_of(np.zeros(3)), x=x, y=y, inputs=x, labels=-y, likelihood="normal", damping=0
    )
    found = predictor.covariance(torch.tensor(x))["mean"].flatten()
    torch.testing.assert_close(found, hc0(z, y), rtol=1e-6, atol=0)


def test_the_damped_sandwich_is_its_formula():
    model, x = nn.Linear(2, 1).double().requires_grad_(False), 3 + torch.randn(60, 2).double()
    y, design = torch.randint(2, (60, 1)), nn.functional.pad(x, (0, 1), value=1.0)
    p = model(x).sigmoid()
    inverse = (design.T @ (p * (1 - p) * design) + 7 * torch.eye(3)).inverse()
    expected = (design @ inverse @ (design * (y - p)).T).square().sum(-1)
    found = run(model, x=x, y=y, likelihood="bernoulli", damping=7).covariance(x)["probs"]
    torch.testing.assert_close(found.flatten(), expected)


@pytest.mark.parametrize("most_weights", [1024, 1], ids=["whole", "factored"])
@pytest.mark.parametrize("where", ["in the layer", "after it"])
def test_the_units_of_a_target_change_nothing_else(where, most_weights, monkeypatch):
    monkeypatch.setattr(sandwich, "MOST_WEIGHTS", most_weights)
    model = perceptron(head=lambda size: nn.Linear(size, 2)).double().requires_grad_(False)
    x, y = torch.randn(2, 60, 2).double()
    refits = jittered(model)

    def widths(units):
        def convert(network):
            if where == "after it":
                return Made(lambda x, network: network(x) * units, network)
            network = copy.deepcopy(network)
            network[2].weight *= units.unsqueeze(-1)
            network[2].bias *= units
            return network

        options = {"refits": list(map(convert, refits)), "inputs": x, "likelihood": "normal"}
        q = linearise(convert(model), x, y * units, **options)(x)
        return torch.stack(q.variance_decomposition()).sqrt() / units

    torch.testing.assert_close(widths(torch.tensor([1e-4, 1e5]).double()), widths(torch.ones(2)))


def test_each_output_has_the_scale_of_its_own_refits():
    model, x = nn.Linear(2, 3).requires_grad_(False), torch.randn(60, 2)
    refits, gaps = [copy.deepcopy(model) for _ in range(3)], torch.tensor([0.1, 0.001, 0.0])
    for step, refit in enumerate(refits):
        refit.bias += 0.75 * step * gaps  # the pairs are 1, 1 and 2 steps apart
    q = run(model, (3,), refits=refits, inputs=x, likelihood="normal")(x)
    found = 2 / np.sqrt(np.pi) * q.marginals()["mean"].stddev.mean(0)
    torch.testing.assert_close(found.float(), gaps, rtol=1e-3, atol=1e-9)


def interpolating(x, y):
    """Least squares on 600 new random features, which all but passes through 300 rows."""
    model = nn.Sequential(nn.Linear(8, 600), nn.ReLU(), nn.Linear(600, 1, bias=False))
    features = model.double().requires_grad_(False)[:2](x)
    gram = features @ features.T + 1e-3 * torch.eye(len(x))
    model[2].weight[0] = features.T @ torch.linalg.solve(gram, y)
    return model


def test_an_overfitted_model_gets_its_noise_from_rows_that_it_did_not_see():
    x = torch.randn(3300, 8).double()
    y = x[:, 0].sin() + x[:, 1] / 2 + 0.5 * torch.randn(3300)
    (x, inputs, new), (y, labels, truth) = (values.tensor_split([300, 1300]) for values in (x, y))
    model = interpolating(x, y)
    assert (model(x)[:, 0] - y).std() < 0.05
    refits = [interpolating(x[rows], y[rows]) for rows in torch.randint(300, (3, 300))]
    call = partial(linearise, model, x, y, inputs=inputs, likelihood="normal")
    for predictor in call(refits=interpolating), call(refits=refits, labels=labels):
        low, high = predictor(new).predictive().interval(0.9)
        assert ((low < truth) & (truth < high)).float().mean() == pytest.approx(0.9, abs=0.04)
    for networks in refits, [interpolating(x, y) for _ in range(3)]:
        with pytest.raises(ValueError, match="Pass the y of those inputs as `labels`"):
            call(refits=networks)
    for rows in 0, 900:
        mixed = {"inputs": torch.cat([x, inputs[:rows]]), "labels": torch.cat([y, labels[:rows]])}
        with pytest.raises(ValueError, match=f"{300 / (300 + rows):.0%} of .* are training rows"):
            call(refits=never, **{name: z.float().numpy() for name, z in mixed.items()})


@pytest.mark.parametrize("levels", [2, 8, 20])
def test_held_out_rows_may_recur_by_chance(levels):
    (x, inputs), (y, labels) = torch.randint(levels, (2, 500, 2)), torch.randint(5, (2, 500))
    rows = {"x": x.float(), "y": y, "inputs": inputs.float(), "labels": labels}
    assert run(nn.Linear(2, 1), likelihood="normal", **rows).noise.isfinite().all()


@pytest.mark.parametrize("source", ["left out", "labels", "training rows"])
def test_the_noise_of_least_squares_is_found(source):
    def fit(x, y):
        return layer_of(np.linalg.lstsq(sm.add_constant(x), y, rcond=None)[0])

    rng = np.random.default_rng(0)
    (x, inputs), (y, labels) = rng.normal(size=(2, 2000, 2)), rng.normal(0, [0.5, 30], (2, 2000, 2))
    refits = [fit(x[rows], y[rows]) for rows in rng.integers(2000, size=(3, 2000))]
    options = {"left out": {"refits": fit}, "labels": {"labels": labels}}.get(source, {})
    predictor = run(
        fit(x, y), x=x, y=y, inputs=inputs, likelihood="normal", **{"refits": refits} | options
    )
    noise = predictor(torch.tensor(x[:1])).marginals()["variance"]
    np.testing.assert_allclose(noise.mean[0], [0.25, 900], rtol=0.11)  # three standard errors
    np.testing.assert_allclose(noise.stddev / noise.mean, 1000**-0.5, rtol=0.25)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": torch.full((60,), torch.inf)}, "labels must be finite"),
        ({"labels": torch.full((60,), torch.nan)}, "number of labels"),
        ({"labels": torch.zeros(60, 2)}, "rows like those of y"),
        ({"labels": torch.zeros(3), "inputs": torch.randn(3, 2)}, "number of labels"),
        ({"x": torch.randn(5, 2), "y": torch.randn(5)}, "without labels, the number of rows"),
    ],
)
def test_too_little_for_a_noise_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        run(nn.Linear(2, 1), refits=never, likelihood="normal", **changes)


def test_training_mode_and_casts_change_nothing_that_was_measured():
    x = torch.randint(9, (60, 3))
    predictor = run(Text(), x=x, inputs=x, likelihood="categorical")
    before, root = predictor(x).concentration, predictor.sandwiches["probs"].root.clone()
    parent = nn.Sequential(predictor).train()
    assert predictor.training
    assert torch.equal(parent(x).concentration, before)
    assert torch.equal(parent.eval()(x).concentration, before)
    assert parent.half()[0].model.last.weight.dtype == torch.float16
    torch.testing.assert_close(predictor.sandwiches["probs"].root, root, rtol=0, atol=0)


class Largest(TorchDispatchMode):
    """The most bytes in any tensor that an operation returned."""

    bytes = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        sizes = (x.nbytes for x in tree_leaves(result) if isinstance(x, torch.Tensor))
        self.bytes = max([self.bytes, *sizes])
        return result


@pytest.mark.parametrize("most_weights", [1024, 1], ids=["whole", "factored"])
@pytest.mark.parametrize("classes", [5, 21])
def test_a_prediction_needs_no_larger_tensor_than_the_network(classes, most_weights, monkeypatch):
    monkeypatch.setattr(sandwich, "MOST_WEIGHTS", most_weights)
    model, x = (
        nn.Sequential(nn.Linear(2, 20), nn.ReLU(), nn.Linear(20, classes)),
        torch.randn(3000, 2),
    )
    predictor = run(model, likelihood="categorical")
    at_once = predictor(x).concentration
    monkeypatch.setattr(linearisation.predictor, "_MOST_NUMBERS", 1 << 14)
    with Largest() as own:
        model(x)
    with Largest() as ours:
        found = predictor(x).concentration
    assert ours.bytes == own.bytes
    torch.testing.assert_close(found, at_once)
    assert predictor(x[:0]).batch_shape == (0,)


def test_a_prediction_has_the_gradient_in_x():
    predictor = run(perceptron(nn.Tanh).double())
    x = torch.randn(3, 2).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: predictor(x).variance_decomposition(), x)


@pytest.mark.parametrize("likelihood", ["normal", "bernoulli", "poisson", "categorical"])
def test_it_works_on_a_device_without_float64(likelihood, tmp_path):
    pytest.importorskip("triton")
    from without_gpu.device import Device

    model = perceptron(head=lambda size: nn.Linear(size, 2))
    x = np.random.default_rng(0).normal(size=(60, 2))
    y = (x > 0)[:, 0] if likelihood == "categorical" else x > 0
    refits, new = jittered(model), torch.randn(5, 2)
    call = partial(linearise, model, x, y, refits=refits, inputs=x, likelihood=likelihood)
    on_host = call()
    expected = on_host(new)._parameters()
    with Device("mps").running() as mps:
        model, refits[:] = model.to("mps"), [refit.to("mps") for refit in refits]
        made = call()
        made.save(tmp_path / "saved.npz")
        loaded = Linearised.load(tmp_path / "saved.npz", model)
        found = []
        for predictor in made, loaded, on_host.to("mps"):
            parameters = predictor(mps.put(new.clone()))._parameters()
            assert all(map(mps.holds, parameters.values()))
            found.append({name: values.cpu() for name, values in parameters.items()})
    torch.testing.assert_close(found, [expected] * 3)
