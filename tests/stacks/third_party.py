"""ONNX Runtime, Lightning, Hugging Face, timm and PyTorch Geometric, for ``nox -s stacks``.

The manual's blocks that need them are marked ``python3``, which `test_docs.py` passes over.
"""

import itertools
import re
from pathlib import Path

import onnxruntime
import pytest
import timm
import torch
import torch_geometric as pyg
import transformers
from sklearn.datasets import load_digits
from torch.testing import assert_close
from torch.utils._pytree import tree_structure, tree_unflatten
from torch.utils.data import DataLoader

import evidential_math as em

# They advise on data loaders, and use names of torch's that it deprecates.
pytestmark = pytest.mark.filterwarnings("default")


def test_the_manual_s_examples_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/stacks.md").read_text("utf-8")
    first = re.search(r"^```python\n(.*?)^```", page, re.S | re.M)[1]
    blocks = re.findall(r"^```python3\n(.*?)^```", page, re.S | re.M)
    assert len(blocks) == 3
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join([first, *blocks]), "stacks.md", "exec"), {"__name__": __name__})


def test_linearise_on_a_frozen_pretrained_backbone():
    """ResNet-18 is by Wightman et al. (2021), and the digits by Alpaydin and Kaynak (1998)."""
    torch.manual_seed(0)
    pixels, y = map(torch.as_tensor, load_digits(n_class=7, return_X_y=True))
    images = torch.nn.functional.interpolate(pixels.view(-1, 1, 8, 8) / 16, 64, mode="bilinear")
    backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    x = backbone.requires_grad_(False)(images.float().expand(-1, 3, -1, -1))
    train, spare, test = torch.randperm(len(x)).tensor_split([200, 300])

    def fit(x, y):
        layer = torch.nn.Linear(512, 7)
        optimizer = torch.optim.Adam(layer.parameters(), lr=0.02)
        for _ in range(100):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(layer(x), y).backward()
            optimizer.step()
        return layer

    rows = x[train], y[train]
    predictor = em.reference.linearise(
        fit(*rows), *rows, refits=fit, inputs=x[spare], likelihood="categorical"
    )
    assert em.evaluate(predictor(x[test]), y[test]).scores["error"] < 0.15


def test_a_fine_tuned_sentence_encoder_is_linearised_from_its_own_batches(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    things = "film", "soup", "hotel by the station", "second act", "new keyboard", "service"
    verdicts = "awful", "dull", "a waste of money", "poor", "superb", "lovely", "a real joy", "good"
    torch.manual_seed(0)
    rows = [
        tokenizer(f"The {thing} {verb} {verdict}.") | {"label": int(verdict in verdicts[4:])}
        for thing, verb, verdict in itertools.product(things, ("was", "is, I think,"), verdicts)
    ]
    rows = [rows[i] for i in torch.randperm(len(rows))]
    for row in rows[:64:8]:  # wrong labels, on which refits disagree
        row["label"] = 1 - row["label"]
    options = {"batch_size": 16, "collate_fn": transformers.DataCollatorWithPadding(tokenizer)}
    loader = DataLoader(rows[:64], shuffle=True, **options)
    held_out, trained = DataLoader(rows[64:], **options), []

    def pretrained(**changes):
        return transformers.AutoModelForSequenceClassification.from_pretrained(name, **changes)

    def fit(loader):
        model = pretrained().train()
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4)
        for batch in itertools.chain(loader, loader, loader):
            optimizer.zero_grad()
            model(**batch).loss.backward()
            optimizer.step()
        trained.append(model.eval().requires_grad_(False))
        return model

    predictor = em.reference.linearise(
        fit(loader), loader, refits=fit, inputs=held_out, likelihood="categorical", resamples=3
    )
    model, a, b, c = (torch.cat([m(**x).logits.softmax(-1) for x in held_out]) for m in trained)
    q = em.Dirichlet(torch.cat([predictor(batch).concentration for batch in held_out]))
    assert torch.equal(q.mean.argmax(-1), model.argmax(-1))
    assert (q.mean.argmax(-1) == torch.cat([x["labels"] for x in held_out])).float().mean() > 0.8
    first, second = q.sample((2, 2000))
    gap = torch.stack([a - b, b - c, a - c]).abs().mean()
    assert_close((first - second).abs().mean(), gap, rtol=0.03, atol=0)

    predictor.calibrate(held_out).save(tmp_path / "encoder.npz")
    loaded = em.load(tmp_path / "encoder.npz", pretrained())
    new = tokenizer(
        ["What a delight.", "Never again, not for free."], padding=True, return_tensors="pt"
    )
    assert_close(loaded(new).concentration, predictor(new).concentration)
    assert torch.equal(loaded.prediction_set(new, 0.8), predictor.prediction_set(new, 0.8))
    with pytest.raises(ValueError, match="does not compute what"):
        em.load(tmp_path / "encoder.npz", pretrained(num_attention_heads=4))


class GraphNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.last = pyg.nn.GCNConv(3, 8), torch.nn.Linear(8, 1)

    def forward(self, graphs):
        nodes = self.convolution(graphs.x, graphs.edge_index).tanh()
        return self.last(pyg.nn.global_mean_pool(nodes, graphs.batch))[:, 0]


def test_a_graph_network_is_linearised_from_its_own_batches(tmp_path):
    def graph(size):
        x, edges = torch.randn(size, 3), torch.randint(size, (2, size))
        return pyg.data.Data(x, edges, y=x.mean(0)[:1] + 0.5 * torch.randn(1))

    def fit(loader):
        model = GraphNetwork()
        optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
        for batch in itertools.chain(*[loader] * 10):
            optimizer.zero_grad()
            (model(batch) - batch.y).square().mean().backward()
            optimizer.step()
        trained.append(model.requires_grad_(False))
        return model

    torch.manual_seed(0)
    graphs, trained = [graph(3 + i % 7) for i in range(400)], []
    loader = pyg.loader.DataLoader(graphs[:200], 50, shuffle=True)
    held_out, batch = (
        pyg.loader.DataLoader(graphs[200:], 50),
        pyg.data.Batch.from_data_list(graphs[200:]),
    )
    predictor = em.reference.linearise(
        fit(loader), loader, refits=fit, inputs=held_out, likelihood="normal"
    )
    q, (model, *refits) = predictor(batch), (m(batch) for m in trained)
    assert_close(q.gamma, model)
    assert_close(
        q.predictive().variance.mean(), (model - batch.y).square().mean(), rtol=0.05, atol=0
    )
    first, second = q.sample((2, 500))[..., 0]
    gap = torch.stack([a - b for a, b in itertools.combinations(refits, 2)]).abs().mean()
    assert_close((first - second).abs().mean(), gap, rtol=0.03, atol=0)

    predictor.calibrate(held_out).save(tmp_path / "graphs.npz")
    assert_close(em.load(tmp_path / "graphs.npz", GraphNetwork())(batch).nu, q.nu)


@pytest.mark.parametrize(
    "head",
    [
        em.nn.DirichletHead(None, 3, activation="exp"),
        em.nn.BetaHead(None),
        em.nn.GammaHead(None),
        em.nn.NormalInverseGammaHead(None),
        em.nn.NormalInverseWishartHead(None, 2),
        em.nn.CategoricalHead(None, 3),
        em.nn.BernoulliHead(None),
        em.nn.NormalHead(None),
        em.nn.PoissonHead(None),
        em.nn.MultivariateNormalHead(None, 2),
    ],
    ids=lambda head: type(head).__name__,
)
def test_a_saturated_head_passes_through_onnx_runtime(head, tmp_path):
    example, raw = torch.randn(5, head.raw_features), 110 * torch.randn(7, head.raw_features)
    file, rows = tmp_path / "head.onnx", [{0: "rows"}]
    torch.onnx.export(head.eval(), (example,), file, input_names=["raw"], dynamic_shapes=rows)
    leaves = onnxruntime.InferenceSession(file).run(None, {"raw": raw.numpy()})
    q = tree_unflatten(map(torch.from_numpy, leaves), tree_structure(head(example)))
    assert q.batch_shape == (7,)
    laws = [x.predictive() if isinstance(x, em.Family) else x for x in (q, head(raw))]
    assert_close(*[law.log_prob(torch.ones(law.event_shape)) for law in laws])


def test_onnx_runtime_keeps_the_digits_of_a_small_variance(tmp_path):
    class Deviation(em.nn.NormalHead):
        def forward(self, raw):
            return super().forward(raw).scale

    raw, file = torch.tensor([[0, z] for z in (3.0, -8, -12, -15, -20, -60)]), tmp_path / "sd.onnx"
    torch.onnx.export(Deviation(None).eval(), (raw,), file, input_names=["raw"])
    (found,) = onnxruntime.InferenceSession(file).run(None, {"raw": raw.numpy()})
    expected = raw[:, 1].double().exp().log1p().sqrt()
    assert_close(torch.from_numpy(found).double(), expected, rtol=1e-5, atol=0)
