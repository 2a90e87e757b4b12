"""The scores against SciPy, scikit-learn and their definitions, and their errors by simulation."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from pytest import approx  # noqa: PT013
from scipy import integrate, stats
from sklearn import metrics
from torch import distributions as D

import evidential_math as em
from evidential_math.evaluation.bands import Band, add_faithfulness
from evidential_math.evaluation.batches import Batch, Reader
from evidential_math.evaluation.predictions import Prediction
from evidential_math.evaluation.scores import Scored, Tally, add_detection, against_labels
from evidential_math.reference import Reference

N = 40


def uniform(low, high, *shape):
    return low + (high - low) * torch.rand(shape or N, dtype=torch.float64)


class Mixed:
    def __init__(self, members):
        self.members = members

    def __getattr__(self, name):
        return lambda *x: np.mean([getattr(m, name)(*x) for m in self.members], 0)


def scalar_cases():
    a, b, c, d = uniform(-1, 1, 3), uniform(1, 3, 3), uniform(1, 3, 3), uniform(1, 3, 3)
    yield em.NormalInverseGamma(a, b, c, d), stats.t(2 * c, a, (d * (1 + b) / (c * b)).sqrt())
    yield (
        em.NormalInverseGamma(a, b, 1e14 * c, 1e14 * d),
        stats.norm(a, (d * (1 + b) / c / b) ** 0.5),
    )
    yield D.Normal(a, b), stats.norm(a, b)
    yield D.Laplace(a, b), stats.laplace(a, b)
    yield D.LogNormal(a, b / 4), stats.lognorm(b / 4, scale=a.exp())
    yield D.Gamma(3 * b, c), stats.gamma(3 * b, scale=1 / c)
    yield em.Gamma(5 * b, c / 2), stats.nbinom(5 * b, c / (2 + c))
    yield em.Gamma(b / 20, c / 50), stats.nbinom(b / 20, c / (50 + c))
    yield em.Gamma(1e17 * b, 1e16 * c), stats.poisson(10 * b / c)
    yield D.Poisson(4 * b), stats.poisson(4 * b)
    members = Mixed([stats.norm(a, b), stats.norm(c, d), stats.norm(d, b)])
    yield (
        Reference({"mean": torch.stack([a, c, d]), "variance": torch.stack([b, d, b]) ** 2}),
        members,
    )
    yield Reference({"rate": torch.stack([b, 9 * c])}), Mixed([*map(stats.poisson, (b, 9 * c))])
    members = Mixed(
        [stats.t(2 * x, centre, (2 * d / x).sqrt()) for x, centre in ((b, a), (c, 2 * d))]
    )
    yield [em.NormalInverseGamma(a, 1, b, d), em.NormalInverseGamma(2 * d, 1, c, d)], members
    yield [em.Gamma(b, 1), em.Gamma(9 * c, 1)], Mixed([stats.nbinom(x, 0.5) for x in (b, 9 * c)])
    yield (D.Normal(a, b), D.Normal(c, d)), Mixed([stats.norm(a, b), stats.norm(c, d)])


@pytest.mark.parametrize("case", range(15))
def test_numbers_and_counts_match_scipy(case):
    q, law = list(scalar_cases())[case]
    counts, y = case in (6, 7, 8, 9, 11, 13), np.array([1.0, 3.0, 14.0])
    if counts:
        x = np.arange(3000)[:, None]
        crps = ((law.cdf(x) - (y <= x)) ** 2).sum(0)
        low, high = ((law.cdf(x) >= p).argmax(0) for p in (0.1, 0.9))
    else:
        t = np.linspace(-8, 8, 4001)[:, None]
        steps = np.exp(3 * t)  # distances from y
        both = law.cdf(y - steps) ** 2 + law.sf(y + steps) ** 2
        crps = integrate.trapezoid(3 * steps * both, t, axis=0)
        x = np.linspace(-20, 20, 20001)
        cdfs = law.cdf(x[:, None]).T
        low, high = (np.array([np.interp(p, cdf, x) for cdf in cdfs]) for p in (0.1, 0.9))
    expected = {
        "nll": -np.log(law.pmf(y) if counts else law.pdf(y)).mean(),
        "error": metrics.root_mean_squared_error(y, law.mean()),
        "crps": crps.mean(),
        "coverage": ((low <= y) & (y <= high)).mean(),
        "width": (high - low).mean(),
    }
    scores = em.evaluate(q, y, level=0.8).scores
    assert {name: scores[name] for name in expected} == approx(expected, rel=2e-5)


@pytest.mark.parametrize(
    ("kind", "parameters", "law", "y"),
    [
        *((D.StudentT, [df], stats.t(df), 2.0) for df in (0.6, 0.99995, 1, 1 + 1e-12, 1.0002)),
        (D.Cauchy, [0, 1], stats.cauchy(), 2.0),
        (D.Gamma, [0.01, 2], stats.gamma(0.01, scale=0.5), 1e-30),
        (D.Beta, [0.1, 0.3], stats.beta(0.1, 0.3), 0.3),
    ],
)
def test_the_crps_of_heavy_tails_and_sharp_peaks(kind, parameters, law, y):
    def integrand(u):  # u is the logarithm of the distance from y
        return np.exp(u) * (law.cdf(y - np.exp(u)) ** 2 + law.sf(y + np.exp(u)) ** 2)

    kinks = np.log([0.3, 0.7, 2.0, 1e4, 1e12])
    crps = integrate.quad(integrand, -40, 120, points=kinks, limit=200, epsrel=1e-9)[0]
    q = kind(*torch.tensor(parameters, dtype=torch.float64))
    assert em.evaluate(q, y).scores["crps"] == approx(crps, rel=1e-7)


def test_quantiles_are_found_where_the_deviation_dwarfs_them():
    low, high = Prediction(D.LogNormal(0.0, 5.0)).interval(0.9)
    assert (*low, *high) == approx(stats.lognorm(5).interval(0.9), rel=1e-5)


def test_masked_labels_are_left_out():
    y = np.ma.masked_equal([[1.0, -1], [1, -999], [-1, 1], [7, 7]], -999)
    mask = np.array([True, True, True, False])
    q = D.MultivariateNormal(torch.zeros(4, 2), torch.eye(2))
    assert em.evaluate(q, y, mask=mask).scores["error"] == 1
    q = D.Normal(torch.zeros(3, 2), 1.0)
    assert em.evaluate(q, y[:3]).scores["error"] == 1
    assert em.calibrate(q, y[:3]).scale == approx(1, rel=1e-3)


def test_a_label_outside_the_support_is_impossible():
    q = D.Exponential(torch.ones(2), validate_args=False)
    assert em.evaluate(q, [-5, 1]).scores["nll"] == np.inf


def test_classes_match_scikit_learn_and_the_definitions():
    q, foreign = em.Dirichlet(uniform(0.1, 2, 200, 4) ** 3), em.Dirichlet(uniform(0.1, 3, 70, 4))
    y = torch.randint(4, (200,))
    p, right = q.mean.numpy(), (q.mean.argmax(1) == y).numpy()
    bins = np.digitize(p.max(1), np.linspace(0, 1, 16))
    sets = [np.argsort(-row)[: np.searchsorted(np.sort(row)[::-1].cumsum(), 0.9) + 1] for row in p]
    wrong = ~right[np.argsort(stats.entropy(p, axis=1))]

    def auroc(measure):
        return metrics.roc_auc_score(
            [0] * 200 + [1] * 70, torch.cat([measure(q), measure(foreign)])
        )

    found = em.evaluate(q, y, ood=foreign)
    assert found.scores == approx(
        {
            "nll": metrics.log_loss(y, p),
            "error": metrics.zero_one_loss(y, p.argmax(1)),
            "brier": ((p - np.eye(4)[y]) ** 2).sum(1).mean(),
            "coverage": np.mean(
                [label in chosen for label, chosen in zip(y.numpy(), sets, strict=True)]
            ),
            "width": np.mean([*map(len, sets)]),
            "calibration_error": sum(abs((right - p.max(1))[bins == b].sum()) for b in range(17))
            / 200,
            "aurc": np.mean([wrong[:k].mean() for k in range(1, 201)]),
            "ood_auroc": auroc(em.measures.mutual_information),
            "ood_auroc_total": auroc(em.measures.total_entropy),
        }
    )
    assert found.standard_errors["error"] == approx(stats.sem(right))


def test_binary_labels_are_two_classes():
    a, y = uniform(1, 9, N, 2), torch.rand(N) < 0.5
    scores = em.evaluate(em.Dirichlet(a), y).scores
    p = a[:, 1] / a.sum(1)
    for q in em.Beta(a[:, 1], a[:, 0]), D.Bernoulli(p), Reference({"probs": torch.stack([p, p])}):
        assert em.evaluate(q, y).scores == approx(scores)


def test_an_ensemble_of_classifiers_has_its_mutual_information():
    own, foreign = (torch.randn(5, N, 3).double().mul(s).softmax(-1) for s in (1, 1.3))
    both = torch.cat([own, foreign], 1)
    information = stats.entropy(both.mean(0), axis=-1) - stats.entropy(both, axis=-1).mean(0)
    found = em.evaluate(Reference({"probs": own}), [0] * N, ood=Reference({"probs": foreign}))
    assert found.scores["ood_auroc"] == approx(
        metrics.roc_auc_score([0] * N + [1] * N, information)
    )


def test_vectors_have_a_joint_nll_and_marginal_intervals():
    scale, y = np.array([[2.0, 1.0], [1.0, 5.0]]), uniform(-3, 3, N, 2)
    q = em.NormalInverseWishart(0 * y, 1.0, 5.0, scale)
    scores = em.evaluate(q, y, ood=em.NormalInverseWishart(0 * y, 0.01, 5.0, scale)).scores
    assert scores["nll"] == approx(-stats.multivariate_t([0, 0], scale / 2, 4).logpdf(y).mean())
    assert scores["width"] == approx(2 * stats.t(4, 0, np.sqrt([1, 2.5])).ppf(0.95).mean())
    assert scores["ood_auroc"] == 1
    samples = {"mean": 0 * y, "variance": np.diag(scale) + 0 * y.numpy(), "covariance": scale}
    samples = {
        k: torch.as_tensor(x).expand(2, N, *[2] * (1 + (k[0] == "c"))) for k, x in samples.items()
    }
    gaussian = em.evaluate(D.MultivariateNormal(0 * y, torch.tensor(scale)), y).scores
    assert em.evaluate(Reference(samples), y).scores == approx(gaussian, rel=1e-5)


def test_a_users_family():
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
    exec(re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)[0], manual := {})
    loc, scale, y = uniform(-1, 1), uniform(1, 2), uniform(-3, 3)
    q, foreign = (manual["NormalMean"](loc, s) for s in (scale, scale + 2))
    expected = em.evaluate(D.Normal(loc, (1 + scale**2).sqrt()), y).scores
    scores = em.evaluate(q, y, ood=foreign).scores
    assert scores == approx(expected | {"ood_auroc": 1, "ood_auroc_total": 1})


@pytest.mark.parametrize("family", ["Dirichlet", "Beta", "Gamma", "NormalInverseGamma"])
def test_faithfulness_matches_compare(family):
    shapes = {"Dirichlet": [(N, 3)], "NormalInverseGamma": [(N,)] * 4}.get(family, [(N,)] * 2)
    q = getattr(em, family)(*(uniform(2, 30, *shape) for shape in shapes))
    name, marginal = next(iter(q.marginals().items()))
    reference = Reference({name: (q if family == "Dirichlet" else marginal).sample((60,))})
    compared = em.reference.compare(reference.samples[name], marginal, level=0.9)
    assert compared.ratio_of_mean_widths == approx(1, abs=0.15)
    ours, theirs = compared.width, compared.reference_width
    if family == "Dirichlet":
        likeliest = reference.samples[name].mean(0).argmax(1, keepdim=True)
        ours, theirs = (x.gather(1, likeliest)[:, 0] for x in (ours, theirs))
    found = em.evaluate(q, [1] * N, reference=reference)
    assert found.scores["width_ratio"] == approx(float(ours.mean() / theirs.mean()), 0.005)
    assert found.scores["rank_agreement"] == approx(stats.spearmanr(ours, theirs).statistic)
    assert "): within 25%" in found.conclusion
    narrow = Reference({name: (reference.samples[name] + marginal.mean) / 2})
    assert "too wide" in em.evaluate(q, [1] * N, reference=narrow).conclusion


@pytest.mark.parametrize(("ours", "theirs"), [(3, 200), (5, 200), (200, 10)])
def test_few_members_of_the_same_law_have_its_width(ours, theirs):
    q, reference = (
        Reference({"mean": torch.randn(d, 4000), "variance": torch.ones(d, 4000)})
        for d in (ours, theirs)
    )
    add_faithfulness(found := Scored(), Prediction(q), reference, 0.9)
    assert found.scores["width_ratio"].value == approx(1, abs=0.05)


def test_standard_errors_match_the_spread_over_data_sets():
    runs, n = [], 200
    for _ in range(300):  # without the report around the scores, which would double the time
        scale = uniform(0.5, 2, n)
        q, y = em.NormalInverseGamma(0.0, 2.0, 4.0, scale), scale.sqrt() * torch.randn(n)
        # The members move together at all inputs, as retrained networks do.
        samples = uniform(0.5, 1, n) * scale * (torch.randn(60, 1) + torch.randn(60, n))
        foreign = em.NormalInverseGamma(0.0, 2.0, 4.0, uniform(1, 2.5, 100))
        ours, theirs = (Tally(Reader(), 0.9, True, None) for _ in range(2))
        own, _ = ours.add(Batch(q, y)), theirs.add(Batch(foreign))
        ours.close(), theirs.close()
        add_detection(found := against_labels(ours), ours, theirs)
        (band := Band(own, Reference({"mean": samples}), 0.9)).add_size_and_order(found)
        band.add_coverage(found)
        runs.append([(x.value, x.error) for x in found.scores.values()])
    values, errors = np.transpose(runs)
    # A deviation from 300 runs is itself uncertain by 4%.
    assert np.sqrt((errors**2).mean(1)) / values.std(1) == approx(1, abs=0.25)


@pytest.mark.parametrize("kind", ["classes", "counts", "vectors", "ensemble"])
def test_distances_and_band_coverage_match_scipy(kind):
    a, b, kept = uniform(2, 9, 6, 3), uniform(1, 2, 6), torch.arange(6) != 2
    if kind == "classes":
        q, y, theta = em.Dirichlet(a), [0] * 6, {"probs": D.Dirichlet(a.flip(1)).sample((15,))}
        top = torch.arange(6), theta["probs"].mean(0).argmax(1)
        x, law = theta["probs"][:, top[0], top[1]], stats.beta(a[top], a.sum(1) - a[top])
    elif kind == "vectors":
        q, y = em.NormalInverseWishart(a, b, 7.0, torch.eye(3).double()), a
        theta = {"mean": (x := a + uniform(-1, 1, 15, 6, 3))}
        law = stats.t(5, a, (5 * b[:, None]) ** -0.5)
    else:
        q, y, theta = em.Gamma(a[:, 0], b), [1] * 6, {"rate": (x := uniform(1, 8, 15, 6))}
        law = stats.gamma(a[:, 0], scale=1 / b)
    quantiles = law.ppf(((np.arange(4000) + 0.5) / 4000).reshape(-1, *[1] * (x.dim() - 1)))
    low, high = law.interval(0.9)
    inside = ((low <= x.numpy()) & (x.numpy() <= high))[:, kept].mean()
    if kind == "ensemble":
        q = Reference({"rate": torch.tensor(quantiles[20::40])})
        quantiles = quantiles[20::40]
    found = em.evaluate(q, y, reference=Reference(theta), mask=kept).scores
    ours, theirs = (np.asarray(z)[:, kept].reshape(len(z), -1).T for z in (quantiles, x))
    for name, share in ("w1", 0), ("centred_w1", 1):
        moved = theirs + share * (ours.mean(1) - theirs.mean(1))[:, None]
        assert found[name] == approx(np.mean([*map(stats.wasserstein_distance, ours, moved)]), 2e-3)
    assert found["band_coverage"] == approx(inside, abs=0.06 * (kind == "ensemble") + 1e-12)


def test_the_errors_of_the_distances_include_the_members():
    runs = []
    for _ in range(100):
        scale = uniform(0.5, 2, 20)
        samples = 1 + scale * (torch.randn(20, 1) + torch.randn(20, 20) / 3)
        own = Prediction(em.NormalInverseGamma(0.0, 2.0, 4.0, scale))
        Band(own, Reference({"mean": samples}), 0.9).add_distances(found := Scored())
        runs.append([(x.value, x.error) for x in found.scores.values()])
    values, errors = np.transpose(runs)
    # A deviation from 100 runs is itself uncertain by 7%.
    assert np.sqrt((errors**2).mean(1)) / values.std(1) == approx(1, abs=0.25)


def test_differences_are_paired():
    y, loc = uniform(-3, 3), uniform(-1, 1)
    found = em.evaluate({"a": D.Normal(loc, 1.0), "b": D.Normal(loc, 1.1)}, y)
    gaps = stats.norm(loc, 1.1).logpdf(y) - stats.norm(loc, 1).logpdf(y)
    assert found.difference("a", "b") == approx((gaps.mean(), stats.sem(gaps)))


def test_the_calibration_error_of_numbers_is_a_mean_gap_in_coverage():
    y, levels = uniform(-3, 3).numpy(), np.linspace(0.05, 0.95, 19)
    real = [np.mean(abs(y) <= stats.norm.interval(level)[1]) for level in levels]
    found = em.evaluate(D.Normal(torch.zeros(N), 1.0), y)
    assert found.scores["calibration_error"] == approx(abs(real - levels).mean())


def test_copies_along_other_axes_add_no_certainty():
    loc, y = uniform(-1, 1, N, 1), uniform(-1, 1, N, 1)
    once, copied = (em.evaluate(D.Normal(loc.expand(N, k), 1.0), y.expand(N, k)) for k in (1, 9))
    assert copied.standard_errors["crps"] == approx(once.standard_errors["crps"])
    assert copied.scores["aurc"] == approx(copied.scores["error"] ** 2)  # all uncertainties tie


def test_a_mask_hides_bad_labels_and_predictions():
    logits, y, mask = torch.randn(N, 3), torch.randint(3, (N,)), torch.arange(N) > 4
    expected = em.evaluate(D.Categorical(logits=logits[mask]), y[mask]).scores
    logits[0], y[1] = torch.nan, -100
    q = D.Categorical(logits=logits, validate_args=False)
    assert em.evaluate(q, y, mask=mask).scores == approx(expected)


@pytest.mark.parametrize("kind", ["classes", "counts", "numbers"])
def test_the_conclusion_tells_a_true_model_from_an_overconfident_one(kind):
    x = uniform(0.2, 4, 3000)
    true, sure = {
        "classes": (D.Bernoulli(logits=2 * x - 4.2), D.Bernoulli(logits=8 * x - 16.8)),
        "counts": (D.NegativeBinomial(x, 0.8), D.Poisson(4 * x)),
        "numbers": (D.Normal(0, x), D.Normal(0, x / 2)),
    }[kind]
    found = em.evaluate({"true": true, "sure": sure}, true.sample())
    assert "prefer “true”" in found.conclusion
    advice = {name: x["conclusion"][-1] for name, x in found.results["models"].items()}
    assert advice["sure"].startswith("Do not use")
    assert not advice["true"].startswith("Do not use")
    assert "reference" not in found.conclusion


def test_no_difference_is_claimed_within_the_error():
    y = torch.randn(500)
    y = torch.cat([y, -y])
    found = em.evaluate({"a": D.Normal(0 * y + 0.1, 1), "b": D.Normal(0 * y - 0.11, 1)}, y)
    assert found.difference("a", "b")[0] < 0 < found.difference("b", "a")[0]
    assert "cannot be told from" in found.conclusion
    assert "prefer" not in found.conclusion


def test_cautions(tmp_path):
    q = em.NormalInverseGamma(0.0, 1.0, 0.2, 1.0)
    found = em.evaluate(q, 2.0, ood=q)  # its curves of uncertainty have no finite point
    assert "so few rows (1)" in found.cautions[0]
    assert "infinite crps" in found.cautions[-1]
    assert "too few rows to tell" in found.conclusion
    found.write(tmp_path)
    stored = json.loads((tmp_path / "results.json").read_text())
    assert stored["models"]["model"]["scores"]["crps"] == "inf"


NORMAL, CLASSES = D.Normal(torch.zeros(3), 1.0), em.Dirichlet(torch.ones(3, 2))
BROKEN = D.Normal(torch.tensor([0, torch.nan, 0]), 1.0, validate_args=False)
COUNTS, GAPS = em.Gamma(torch.ones(3), 1.0), np.ma.masked_equal(np.eye(3), 1)
PROBS = torch.arange(30.0).reshape(5, 3, 2).sin().softmax(-1)


@pytest.mark.parametrize(
    ("q", "y", "options", "message"),
    [
        (NORMAL, torch.zeros(3, 1), {}, r"y must have the shape \[3\]"),
        (NORMAL, [0, np.nan, 0], {}, r"y must be finite .*, got nan at index \[1\]"),
        ({"a": BROKEN}, [0, 0, 0], {}, r"q\['a'\] is NaN or infinite at index \[1\]"),
        (NORMAL, [0, 0, 0], {"ood": BROKEN}, "ood is NaN"),
        (CLASSES, [0, 1, 2], {}, "class label from 0 to 1, got 2"),
        (CLASSES, ["a", "b", "a"], {}, "y must hold numbers"),
        (D.Poisson(torch.ones(3)), [0, 0.5, 1], {}, "must be a count"),
        (torch.zeros(3, 2), [0, 0, 0], {}, "for logits"),
        (D.Geometric(torch.ones(3) / 2), [0, 0, 0], {}, "Geometric needs cdf"),
        ({}, [0], {}, "no model"),
        ({"a": NORMAL, "b": CLASSES}, [0, 0, 0], {}, "predicts 2 classes"),
        (NORMAL, [0, 0, 0], {"ood": CLASSES}, "ood predicts 2 classes"),
        ({"a": NORMAL}, [0, 0, 0], {"ood": NORMAL}, "ood must be a dict"),
        (NORMAL, [0, 0, 0], {"level": 90}, "level must be"),
        (NORMAL, [0, 0, 0], {"mask": [1, 0, 1]}, "mask must be boolean"),
        (NORMAL, [0, 0, 0], {"mask": [False] * 3}, "keeps none"),
        (NORMAL, [0, 0, 0], {"reference": Reference({"mean": torch.ones(5, 4)})}, "at the inputs"),
        (NORMAL, [0, 0, 0], {"reference": Reference({"rate": torch.ones(5, 3)})}, "hold 'mean'"),
        (CLASSES, [0, 0, 0], {"reference": Reference({"probs": PROBS.log()})}, "from 0 to 1"),
        (CLASSES, [0, 0, 0], {"reference": Reference({"probs": PROBS / 2})}, "sum of the ref"),
        (COUNTS, [0, 0, 0], {"reference": Reference({"rate": -PROBS[..., 0]})}, "non-negative"),
        (COUNTS, [0, 0, 0], {"reference": Reference({"rate": GAPS})}, "masked entries"),
    ],
)
def test_bad_input(q, y, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        em.evaluate(q, y, **options)


def test_a_saturated_head_whose_mean_overflows_is_named():
    q = em.nn.GammaHead(None)(torch.tensor([[1.0, 1.0], [1.0, -1000.0], [2.0, 1.0]]))
    with pytest.raises(ValueError, match=r"q predicts an infinite mean at index \[1\]"):
        em.evaluate(q, [1, 2, 3])
