"""Maximum-likelihood fits to samples of θ."""

import math

import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import evidential_math as em

NIG = em.NormalInverseGamma


def members(evidence):
    n = torch.as_tensor(evidence, dtype=torch.float64)
    return [
        em.Dirichlet(n.unsqueeze(-1) * torch.tensor([0.2, 0.3, 0.5])),
        em.Beta(0.7 * n, 0.3 * n),
        em.Gamma(n, 0.5 * n),
        NIG(3.0, n, n, 2 * n),
    ]


def parameters(q):
    return [getattr(q, name) for name in q.arg_constraints]


every_family = pytest.mark.parametrize("index", range(4), ids=["Dirichlet", "Beta", "Gamma", "NIG"])


@every_family
def test_recovers_the_parameters_at_any_evidence(index):
    q = members([0.5, 10, 1e6, 1e12])[index]
    fitted = type(q).fit(q.sample((20_000,)))
    assert fitted.batch_shape == (4,)
    assert_close(parameters(fitted), parameters(q), rtol=0.05, atol=0)


@every_family
def test_float32_samples_at_high_evidence(index):
    q = members(1e10)[index]
    fitted = type(q).fit(q.sample((20_000,)).float())
    assert_close(parameters(fitted), [x.float() for x in parameters(q)], rtol=0.05, atol=0)


@every_family
def test_the_score_vanishes(index):
    q = members([0.7, 30])[index]
    samples = q.sample((6,))
    leaves = [x.requires_grad_() for x in parameters(type(q).fit(samples))]
    for score in torch.autograd.grad(type(q)(*leaves).log_prob(samples).sum(), leaves):
        assert score.abs().max() < 1e-9


def test_agrees_with_scipy():
    samples = torch.rand(50, dtype=torch.float64).numpy()
    shape, _, scale = stats.gamma.fit(samples, floc=0)
    assert parameters(em.Gamma.fit(samples)) == pytest.approx([shape, 1 / scale])
    expected = stats.beta.fit(samples, floc=0, fscale=1)[:2]
    assert parameters(em.Beta.fit(samples)) == pytest.approx(expected)


def test_many_classes_from_a_float32_softmax():
    samples = (0.1 * torch.randn(50, 1000)).softmax(-1)
    assert em.Dirichlet.fit(samples).concentration.mean().item() == pytest.approx(100, rel=0.05)


def test_a_class_that_rounds_to_one():
    others = torch.tensor([1e-30, 2e-30, 4e-30], dtype=torch.float64)
    fitted = em.Dirichlet.fit(torch.stack([1 - others, others], -1)).concentration
    limit = em.Gamma.fit(others)  # Beta(a, b) tends to Gamma(a, b) as b grows
    assert_close(fitted, torch.stack([limit.rate, limit.concentration]), rtol=1e-10, atol=0)


@every_family
def test_gradient_in_the_samples(index):
    q = members(8.0)[index]
    samples = q.sample((4,)).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: type(q).fit(x).mean, samples, fast_mode=True)
    assert torch.autograd.gradcheck(lambda x: type(q).fit(x).entropy(), samples, fast_mode=True)


@every_family
def test_equal_samples_have_no_fit(index):
    q = members([5, 5, 5])[index]
    samples = q.sample((7,))
    samples[:, 1] = samples[0, 1]
    with pytest.raises(ValueError, match=r"not all equal, got .* at index \[1\]"):
        type(q).fit(samples)
    with pytest.raises(ValueError, match=r"with n ≥ 2, got \[1, 3"):
        type(q).fit(samples[:1])


@pytest.mark.parametrize(
    ("family", "samples", "message"),
    [
        (em.Gamma, [1.0, 0.0], r"samples must be positive and finite, got 0 at index \[1\]"),
        (em.Gamma, 1.0, r"shape \[n, \.\.\.\] with n ≥ 2, got \[\]"),
        (em.Beta, [0.5, 1.0], "strictly between 0 and 1, got 1"),
        (em.Dirichlet, [[0.5, 0.5], [1.0, 0.0]], "positive and finite, got 0"),
        (em.Dirichlet, [[0.5, 0.5], [2.0, 1.0]], "sum of a sample must be 1, got 3"),
        (em.Dirichlet, [0.5, 0.5], r"shape \[n, \.\.\., K\]"),
        (em.Dirichlet, [[1.0], [1.0]], "K ≥ 2"),
        (NIG, [[0.0, 1.0], [math.nan, 2.0]], "finite, got nan"),
        (NIG, [[0.0, 1.0], [1.0, -2.0]], "variance must be positive and finite, got -2"),
        (NIG, [[0.0, 1.0], [1.0, 1.0]], "samples of the variance must be different"),
        (NIG, [[0.0, 1.0], [0.0, 2.0]], "samples of the mean must be different"),
        (NIG, torch.ones(4, 3), r"shape \[n, \.\.\., 2\] with n ≥ 2, got \[4, 3\]"),
    ],
)
def test_bad_samples(family, samples, message):
    with pytest.raises(ValueError, match=message):
        family.fit(samples)
