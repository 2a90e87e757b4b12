"""Classes, outputs and groups each get their own threshold and scores, from any batches."""

import math
import re

import numpy as np
import pytest
import torch
from pytest import approx  # noqa: PT013
from sklearn import metrics
from torch import distributions as D
from torch.multiprocessing.reductions import StorageWeakRef

import evidential_math as em
from evidential_math.evaluation import indexing, scores, stretched, thresholds
from evidential_math.reference import Reference, StorageError
from evidential_math.reference.archive import write_archive


def imbalanced(*shape, shares=(0.9, 0.08, 0.02), signal=1.2):
    """Labels with their true posterior."""
    shares = torch.tensor(shares).double()
    y = D.Categorical(shares).sample(shape)
    x = torch.randn(*shape, len(shares)).double() + signal * torch.eye(len(shares))[y]
    return D.Categorical(logits=signal * x + shares.log()), y


def two_targets(rows):
    x = 9 * torch.randn(rows, 2).double()
    return D.Normal(x, 1.0), x + torch.tensor([0.5, 3]) * torch.randn(rows, 2)


def held(fix, q, y, **options):
    if y.is_floating_point():
        low, high = fix.interval(q, **options)
        return ((low <= y) & (y <= high)).double()
    return fix.prediction_set(q, **options).gather(-1, y[..., None])[..., 0].double()


def test_the_rare_class_is_covered_and_the_advice_comes_to_an_end():
    rows, (q, y) = imbalanced(20_000), imbalanced(20_000)
    fix, one = em.calibrate(*rows), em.calibrate(*rows, by=None)
    assert [held(fix, q, y)[y == k].mean() > 0.85 for k in range(3)] == [True] * 3
    assert held(one, q, y)[y == 2].mean() < 0.2
    assert fix.prediction_set(q).gather(1, q.logits.argmax(1, True)).all()

    own, pooled, each = (em.evaluate(q, y, calibration=x) for x in (None, one, fix))
    assert (own.verdict, pooled.verdict, each.verdict) == ("failed", "failed", "passed")
    assert re.match(r"It covers only \d+% of class 2", own.conclusion)
    assert "calibration=" in own.conclusion
    assert "em.calibrate" not in pooled.conclusion + each.conclusion
    assert each.parts["class 2"]["coverage"] == approx(held(fix, q, y)[y == 2].mean())
    assert each.scores["width"] == approx(fix.prediction_set(q).sum(1).double().mean())


def test_each_threshold_is_that_of_its_cell_alone():
    (q, y), sites = two_targets(120), np.array(["north", "south", "south"] * 40)
    _, high = em.calibrate(q, y, groups=sites).interval(q, groups=sites)
    for site, output in (("north", 0), ("north", 1), ("south", 0), ("south", 1)):
        gaps = (y - q.mean)[sites == site, output].abs().sort().values
        expected = gaps[math.ceil(0.9 * (len(gaps) + 1)) - 1]
        assert (high - q.mean)[sites == site, output] == approx(expected.item(), 1e-5)


def test_each_class_of_each_task_is_covered_where_labels_have_gaps():
    def tasks():
        logits = torch.randn(6000, 3).double() * 2 - torch.tensor([0, 3, 5])
        y = D.Bernoulli(logits=logits).sample().where(torch.rand(6000, 3) > 0.2, math.nan)
        return D.Bernoulli(logits=logits), y

    fix = em.calibrate(*tasks(), ignore_index=math.nan)
    found = em.evaluate(*tasks(), calibration=fix, ignore_index=math.nan)
    assert len(found.parts) == 2 + 3 + 6
    assert min(x["coverage"] for x in found.parts.values()) > 0.8


@pytest.mark.filterwarnings("ignore:the level")
@pytest.mark.parametrize("level", [0.6, 0.75, 0.9])
def test_the_guarantee_for_a_class_in_images_by_counting(level):
    q, y = imbalanced(12, 4, 4, shares=(0.8, 0.15, 0.05))
    logits, shares = q.logits + 2 * torch.randn(12, 1, 1, 3), [[], [], []]
    for new in torch.eye(12, dtype=torch.bool):
        fix = em.calibrate(D.Categorical(logits=logits[~new]), y[~new])
        inside = held(fix, D.Categorical(logits=logits[new]), y[new], level=level)
        for k in y[new].unique():
            shares[k].append(inside[y[new] == k].mean())
    assert min(np.mean(x) for x in shares) >= level


def test_keeping_fewer_distances_of_an_image_only_widens_and_hardly(monkeypatch):
    q, y = imbalanced(19, 80, 80)
    fix = em.calibrate(q, y)
    monkeypatch.setattr(thresholds, "MOST_DISTANCES", 80 * 80)
    more = held(fix, q, y) - held(em.calibrate(q, y), q, y)
    assert more.min() == 0
    assert (fix.nonconformity >= em.calibrate(q, y).nonconformity).all()
    assert not fix.nonconformity.equal(em.calibrate(q, y).nonconformity)
    assert more[y == 0].mean() <= 1 / 250


def test_a_class_with_few_rows_shares_and_one_without_is_in_every_set():
    own = [0.5] * 20 + [0.4] * 6 + [0.3] * 5 + [0.01]
    y = torch.tensor([0] * 20 + [1] * 6 + [2] * 5 + [3])
    probs = torch.stack([(1 - torch.tensor(own)) / 4] * 5, 1).scatter(
        1, y[:, None], torch.tensor(own)[:, None]
    )
    fix = em.calibrate(D.Categorical(probs), y)
    assert fix.too_few(0.9) == {"class 1": 6, "class 2": 5, "class 3": 1, "class 4": 0}
    assert fix.too_few(0.8) == {"class 3": 1, "class 4": 0}
    new = D.Categorical(torch.tensor([[0.965, 0.005, 0.015, 0.015, 0]]))
    with pytest.warns(RuntimeWarning, match="needs 9 held-out rows, and there were 6 for class 1"):
        assert fix.prediction_set(new).tolist() == [[True, False, True, True, True]]


def test_what_the_calibration_does_not_know_is_wider_or_refused():
    (q, y), sites = two_targets(43), ["a"] * 40 + ["b"] * 3
    fix = em.calibrate(q, y, groups=sites)
    with pytest.warns(RuntimeWarning) as said:
        low, _ = fix.interval(q, groups=["a", "b"] + ["c"] * 41)
    assert low.isfinite().all(1).tolist() == [True] + [False] * 42
    assert "3 for output 0 in group 'b'" in str(said[0].message)
    assert "group 'c' had no held-out rows" in str(said[1].message)
    found = em.evaluate(q, y, groups=sites, calibration=fix)
    assert (found.verdict, "Calibrate it on more rows" in found.conclusion) == ("failed", True)
    with pytest.raises(ValueError, match="pass groups"):
        fix.interval(q)
    fix = em.calibrate(q, y)
    with pytest.raises(ValueError, match="no single group"):
        fix.interval(q, groups=sites)
    with pytest.warns(RuntimeWarning, match="widest output's"):
        _, high = fix.interval(D.Normal(torch.zeros(2), 1.0))  # two rows, or two outputs?
    assert high == approx((fix.interval(q)[1] - q.mean).max().item(), 1e-5)


def test_the_cells_are_saved(tmp_path):
    (q, y), sites = imbalanced(4000, 2), torch.arange(4000) % 2 + 7
    (fix := em.calibrate(q, y, groups=sites)).save(path := tmp_path / "a.npz")
    assert (loaded := em.load(path)).groups == (7, 8)
    assert loaded.prediction_set(q, groups=sites).equal(fix.prediction_set(q, groups=sites))
    about, tensors = fix._contents()
    for cells in fix.cells + 1, fix.cells[1:], fix.cells - 1, fix.cells.double():
        write_archive(path, about | {"kind": "calibration"}, tensors | {"calibration.cells": cells})
        with pytest.raises(StorageError, match="damaged"):
            em.load(path)


def test_the_parts_and_the_constant_match_scikit_learn():
    (q, y), sites = imbalanced(900), np.arange(900) % 2
    found, guess = em.evaluate(q, y, groups=sites, classes="abc"), q.logits.argmax(1)
    recalls = [1 - found.parts[f"class '{k}'"]["error"] for k in "abc"]
    assert recalls == approx(metrics.recall_score(y, guess, average=None))
    some = (sites == 1) & (y == 1).numpy()
    assert found.parts["class 'b' in group 1"]["nll"] == approx(-q.logits[some, 1].mean())
    shares = (y.bincount() / 900).double()
    assert found.constant == approx(
        {
            "nll": metrics.log_loss(y, shares.expand(900, 3)),
            "error": 1 - shares.max().item(),
            "brier": (shares - torch.eye(3)[y]).square().sum(1).mean().item(),
        },
        1e-5,
    )

    q, y = two_targets(200)
    found, gaps = em.evaluate(q, y), (y - q.mean).abs()
    assert found.parts["output 1"]["error"] == approx(gaps[:, 1].square().mean().sqrt())
    crps = (y - y[:, None]).abs().mean().item() / 2
    assert found.constant == approx({"error": y.var(0, False).mean().sqrt().item(), "crps": crps})
    widest = gaps.where(gaps < 1.6448536, 0).max(0).values
    assert found.results["models"]["model"]["constant_width"] == approx(2 * widest.mean())


def test_a_useless_model_is_told_so_first():
    y = torch.randn(2000)
    found = em.evaluate(D.Normal(0 * y, 1.0), y)
    assert found.conclusion.startswith("It predicts no better than a constant.")
    assert (found.verdict, "Use" in found.conclusion) == ("failed", False)
    _, y = imbalanced(4, 16, 16)
    found = em.evaluate(D.Categorical(torch.tensor([0.9, 0.08, 0.02])).expand(y.shape), y)
    assert found.conclusion.startswith("It never predicts class 1 or class 2")


def test_a_model_that_knows_only_the_noise_or_ignores_the_prior_is_of_use():
    scale = torch.randn(3000).exp()
    q, y = imbalanced(3000)
    balanced = D.Categorical(logits=q.logits - torch.tensor([0.9, 0.08, 0.02]).log())
    for found in (
        em.evaluate(D.Normal(0, scale), scale * torch.randn(3000)),
        em.evaluate(balanced, y),
    ):
        assert found.results["models"]["model"]["verdicts"]["constant"] == "passed"


def test_foreign_inputs_are_ranked_by_the_row():
    own, foreign = (torch.rand(50, 30).double() + x for x in (0.1, 0.2))
    found = em.evaluate(D.Normal(0, own), 0 * own, ood=(D.Normal(0, x) for x in foreign.split(20)))
    rows = torch.cat([own, foreign]).square().mean(1)
    expected = metrics.roc_auc_score([0] * 50 + [1] * 50, rows)
    assert found.scores["ood_auroc_total"] == approx(expected)


def test_one_hot_labels_are_classes():
    q, y = imbalanced(500)
    hot, vectors = D.OneHotCategorical(logits=q.logits), torch.eye(3)[y]
    assert em.evaluate(hot, vectors).scores == approx(em.evaluate(q, y).scores)
    with pytest.raises(ValueError, match="class label"):
        em.evaluate(hot, vectors / 2)


MAKERS = {
    "logits": lambda x: D.Categorical(logits=x),
    "binary": lambda x: D.Bernoulli(x[..., 0].sigmoid()),
    "family": lambda x: em.Dirichlet(x.exp()),
    "predictive": lambda x: em.Dirichlet(x.exp()).predictive(),
    "head": lambda x: em.nn.CategoricalHead(None, 3)(x),
    "ensemble": lambda x: Reference({"probs": torch.stack([x.softmax(-1), (2 * x).softmax(-1)])}),
    "members": lambda x: [em.Dirichlet(x.exp()), em.Dirichlet(1 + x**2)],
    "ensemble of numbers": lambda x: [D.Normal(x[..., 0], 1.0), D.Normal(x[..., 1], 2.0)],
    "members of counts": lambda x: [em.Gamma(z.exp(), 1.0) for z in x.unbind(-1)],
    "t": lambda x: D.StudentT(3.0, x[..., 0], 1.0),
    "rebuilt": lambda x: D.Gumbel(x[..., 0], 1.0),
    "mixture": lambda x: D.MixtureSameFamily(D.Categorical(x.new_ones(3)), D.Normal(x, 1.0)),
    "not indexed": lambda x: type("Own", (D.Laplace,), {})(x[..., 0], 1.0),
    "numbers": lambda x: em.NormalInverseGamma(x[..., 0], 1.0, 2.0, x[..., 1].exp()),
    "vectors": lambda x: D.MultivariateNormal(x[..., :2], torch.eye(2).double()),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_batches_and_pieces_give_the_results_of_the_whole(kind, monkeypatch):
    make, x, sites = MAKERS[kind], torch.randn(32, 5, 4, 3).double(), torch.arange(32) % 2
    y = torch.randint(2 if kind == "binary" else 3, (32, 5, 4, 2)[: 3 + (kind == "vectors")])
    y[3], y[5, :2] = 255, 255
    mask = y.reshape(32, 5, 4, -1)[..., 0] != 255
    monkeypatch.setattr(scores, "MOST_ELEMENTS", 200)
    monkeypatch.setattr(stretched, "_NUMBERS", (60, 60))
    fix = em.calibrate(make(x), y, groups=sites, mask=mask)
    whole = em.evaluate(make(x), y, groups=sites, mask=mask, calibration=fix)
    given = fix._apply(make(x), 0.9, sites)

    monkeypatch.setattr(indexing, "_PIECE", 50 if kind in ("logits", "numbers") else 200)
    some = [(make(x[i]), y[i], sites[i]) for i in torch.arange(32).split(14)]
    new = em.calibrate(iter(some), ignore_index=255)
    assert (new.nonconformity, new.scale) == (approx(fix.nonconformity), approx(fix.scale, 1e-3))
    torch.testing.assert_close(new._apply(make(x), 0.9, sites), given)
    found = em.evaluate(iter(some), ignore_index=255, calibration=new)
    assert found.scores == approx(whole.scores)
    assert found.standard_errors == approx(whole.standard_errors)
    assert found.conclusion == whole.conclusion


def test_a_sample_is_a_fair_one(monkeypatch):
    q, y = imbalanced(50, 20, 20)
    q = D.Categorical(logits=q.logits * torch.linspace(1, 3, 50)[:, None, None, None])
    whole = em.evaluate(q, y).scores
    monkeypatch.setattr(scores, "MOST_ELEMENTS", 5000)
    found = em.evaluate(q, y)
    for name in "aurc", "calibration_error":
        assert 0 < abs(found.scores[name] - whole[name]) < 3 * found.standard_errors[name]
    assert found.scores["nll"] == whole["nll"]


def test_a_scale_from_a_sample_is_near_that_of_all(monkeypatch):
    q, y = D.Normal(torch.zeros(20, 500), 1.0), torch.arange(20)[:, None] * torch.randn(20, 500)
    monkeypatch.setattr(stretched, "_NUMBERS", (2000, 2000))
    scale = em.calibrate(
        zip([D.Normal(x, 1.0) for x in q.loc.split(1)], y.split(1), strict=True)
    ).scale
    assert 1e-4 < abs(scale / y.square().mean().sqrt() - 1) < 0.08


@pytest.mark.parametrize("function", [em.calibrate, em.evaluate])
@pytest.mark.parametrize(
    "make",
    [
        lambda x: (q := D.Categorical(logits=x), q.logits),
        lambda x: (q := D.Normal(x[..., 0], 1.0), q.loc),
        lambda x: (q := D.LogNormal(x[..., 0], 1.0), q.loc),
        lambda x: (D.MixtureSameFamily(D.Categorical(logits=x), D.Normal(x, 1.0)), x),
        lambda x: (Reference({"rate": (rate := x.exp().movedim(-1, 0))}), rate),
    ],
)
def test_no_batch_is_kept(function, make):
    seen = []

    def loader():
        for _ in range(5):
            assert sum(not x.expired() for x in seen) <= 1
            q, parameter = make(torch.randn(4, 3, 3, 3).double())
            seen.append(StorageWeakRef(parameter.untyped_storage()))
            yield q, torch.randint(1, 3, (4, 3, 3))

    function(loader())
    assert len(seen) == 5


@pytest.mark.parametrize("kind", indexing._REBUILT)
def test_a_rebuilt_distribution_keeps_its_density(kind):
    a, where = 1 + torch.rand(4, 3, 2), (torch.tensor([3, 0]), torch.tensor([1, 2]))
    parameters = [a, a + 1][: 1 if kind in (D.Exponential, D.HalfNormal) else 2]
    q = kind(*[a, a[..., None], a] if kind is D.LowRankMultivariateNormal else parameters)
    y = q.sample()
    assert indexing.layout(q)[0] == q.batch_shape
    torch.testing.assert_close(indexing.taken(q, where).log_prob(y[where]), q.log_prob(y)[where])


def test_outputs_are_pooled_only_on_request():
    rows = [imbalanced(200, length) for length in (5, 7)]
    assert em.calibrate(rows, by="class").shape == (1, 1, 3)
    with pytest.raises(ValueError, match=r'shape \[200, 7\].*by="class"'):
        em.calibrate(rows)
    empty = D.Normal(torch.zeros(0), 1.0), torch.zeros(0)
    assert em.calibrate([empty, two_targets(20)]).shape == (1, 2, 1)


Q, Y = D.Categorical(torch.ones(4, 3)), torch.tensor([0, 1, 2, 0])


@pytest.mark.parametrize("function", [em.calibrate, em.evaluate])
@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ([Q], {}, "y is missing"),
        ([[]], {}, "yields no batch"),
        ([[(Q, Y), Q]], {}, r"batch 1 must be \(q, y\)"),
        ([[(Q, Y), (Q, Y[:3])]], {}, r"y of batch 1 must have the shape \[4\]"),
        ([[(Q, Y), (Q, Y + 1)]], {}, "y of batch 1 must be a class label"),
        ([[(Q, Y), (D.Bernoulli(Y / 2), Y)]], {}, "batch 1 predicts 2 classes, and not 3"),
        ([[(Q, Y), (Q, Y, Y)]], {}, "all batches must have them"),
        ([[(Q, Y, Y), (Q, Y)]], {}, "all batches must have them"),
        ([[(Q, Y)]], {"groups": Y}, "each batch has its own"),
        ([[(Q, 0 * Y)]], {"ignore_index": 0}, "keeps none"),
        ([Q, Y], {"groups": [1, 2]}, "one name for each row"),
        ([Q, Y], {"groups": ["a", None, "b", "b"]}, "without gaps"),
        ([Q, Y], {"groups": ["a", math.nan, "b", "b"]}, "without gaps"),
        ([Q, Y], {"groups": [1, math.nan, 2, 2]}, "without gaps"),
        ([Q, Y / Y], {}, "for gaps, pass ignore_index"),
        ([D.MixtureSameFamily(D.Categorical(torch.ones(4)), Q), 0], {}, "mixture of classifiers"),
        ([Q, Y], {"by": "site"}, "by must be"),
    ],
)
def test_bad_batches(function, given, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        function(*given, **options)


@pytest.mark.parametrize("count", [1, 4])
def test_the_report_is_short_and_keeps_names_as_text(count, tmp_path):
    q, y = imbalanced(600)
    models = {f"<m{i}>": em.Dirichlet(0.01 + 9 * q.probs ** (1 + i)) for i in range(count)}
    reference = Reference({"probs": models["<m0>"].sample((30,))})
    found = em.evaluate(models, y, ood=models, reference=reference, groups=["<a>", "b"] * 300)
    assert len(found.results["conclusion"][0]["lines"]) <= 5
    found.write(tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.index("<table") < page.index("the data allow")
    assert "✗" in page
    assert not re.search("θ|<m0>|<a>", page)
