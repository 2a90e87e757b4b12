"""A list of evidential networks' predictions is their mixture, as its samples of θ show."""

import numpy as np
import pytest
import torch
from pytest import approx  # noqa: PT013
from scipy import integrate, stats
from torch import distributions as D

import evidential_math as em
from evidential_math.evaluation.predictions import Prediction
from evidential_math.reference import Reference


def sampled(q, draws):
    theta = q.sample((draws,))
    if isinstance(q, em.NormalInverseGamma):
        return dict(zip(("mean", "variance"), theta.unbind(-1), strict=True))
    if isinstance(q, em.NormalInverseWishart):
        mean, covariance = theta[..., 0, :], theta[..., 1:, :]
        return {"mean": mean, "variance": covariance.diagonal(0, -2, -1), "covariance": covariance}
    return {"rate" if isinstance(q, em.Gamma) else "probs": theta}


MEMBERS = {
    "classes": lambda x: em.Dirichlet(4 * x.exp()),
    "binary": lambda x: em.Beta(4 * x[:, 0].exp(), 3.0),
    "counts": lambda x: em.Gamma(9 * x[:, 0].exp(), 3.0),
    "numbers": lambda x: em.NormalInverseGamma(x[:, 0], 2.0, 6.0, 5 * x[:, 1].exp()),
    "vectors": lambda x: em.NormalInverseWishart(x[:, :2], 2.0, 14.0, 9 * torch.eye(2).double()),
}


@pytest.mark.parametrize("kind", MEMBERS)
def test_it_scores_as_many_samples_of_its_members_do(kind):
    members = [MEMBERS[kind](x) for x in 0.7 * torch.randn(3, 6, 3).double()]
    y, each = members[0].predictive().sample(), [sampled(q, 3000) for q in members]
    samples = Reference({part: torch.cat([x[part] for x in each]) for part in each[0]})
    found = em.evaluate(members, y, reference=samples).scores
    logs = torch.stack([q.predictive().log_prob(y) for q in members])
    assert found["nll"] == approx(-logs.exp().mean(0).log().mean().item())
    assert (found["width_ratio"], found["band_coverage"]) == approx((1, 0.9), abs=0.025)
    assert found["w1"] < 0.02 * found["band_width"]
    for measure in Prediction.epistemic_uncertainty, Prediction.total_uncertainty:
        assert measure(Prediction(members)).values == approx(
            measure(Prediction(samples)).values, 0.1
        )


@pytest.mark.parametrize("kind", MEMBERS)
def test_equal_members_are_one_model(kind):
    q, far = map(MEMBERS[kind], torch.randn(2, 120, 3).double() * 0.3)
    y = q.predictive().sample()
    expected = em.evaluate(q, y, ood=[far[:50], far[50:]]).scores
    for ood in [far, far], [[far[:50]] * 2, [far[50:]] * 2]:
        assert em.evaluate([q, q], y, ood=ood).scores == approx(expected, 1e-3, 1e-3)
    one, two = em.calibrate(q, y), em.calibrate([q, q], y)
    assert (two.scale, two.nonconformity) == (
        approx(one.scale, 1e-3),
        approx(one.nonconformity, 0.01),
    )
    torch.testing.assert_close(one.predictive([q, q]).log_prob(y), one.predictive(q).log_prob(y))
    assert one._apply([q, q], 0.8, None).double() == approx(
        one._apply(q, 0.8, None).double(), abs=0.01
    )


def test_ordinary_members_keep_their_logits():
    logits, y = 90 * torch.randn(30, 3), torch.randint(2, (30,))
    for q in D.Categorical(logits=logits), D.Bernoulli(logits=logits[:, 0]):
        assert em.evaluate([q, q], y).scores["nll"] == approx(em.evaluate(q, y).scores["nll"])


@pytest.mark.parametrize("gap", [5, 50])
def test_the_crps_of_members_that_lie_far_apart(gap):
    centres, x = (0.0, gap, 3.0 * gap), np.linspace(-20, 200, 220_001)
    cdf = np.mean([stats.t.cdf(x, 10, centre, 0.3) for centre in centres], 0)
    crps = integrate.trapezoid((cdf - (x >= 0.1005)) ** 2, x)
    members = [em.NormalInverseGamma(centre, 9.0, 5.0, 0.405) for centre in centres]
    assert em.evaluate(members, 0.1005).scores["crps"] == approx(crps, 1e-4)


def test_members_without_a_mean_are_calibrated():
    x, y = torch.randn(2, 200)
    members = [em.NormalInverseGamma(centre, 1.0, 0.4, 0.1) for centre in (x, -x)]
    assert 0.1 < (fix := em.calibrate(members, y)).scale < 10
    assert (
        em.evaluate([members[0], em.NormalInverseGamma(x, 1.0, 0.2, 0.1)], y).scores["crps"]
        == np.inf
    )
    assert fix.predictive(members).log_prob(y).isfinite().all()


@pytest.mark.parametrize(
    ("members", "y", "message"),
    [
        ([em.Beta([1.0], 1.0), em.Gamma([1.0], 1.0)], [0], "one class and shape"),
        ([em.Beta([1.0], 1.0), em.Beta([1.0, 2.0], 1.0)], [0], r"'Beta \[1\]', 'Beta \[2\]'"),
        ([D.Laplace(0.0, 1.0)] * 2, 0, "must be families, or"),
        ([em.Beta([1.0], 1.0)] * 2, None, "y is missing"),
        (Reference({"mean": torch.ones(2, 1), "variance": torch.ones(3, 1)}), [0], "same members"),
        ([torch.zeros(1, 2)] * 2, [0], "for logits"),
    ],
)
def test_bad_ensembles(members, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        em.evaluate(members, y)
