"""Particular inputs at which torch's formulas and samplers fail, with the right results."""

import math

import pytest
import scipy.stats
import torch
from torch import distributions
from torch.distributions import kl_divergence
from torch.testing import assert_close

import evidential_math as em


def test_modes_on_the_boundary():
    q = em.Beta([1, 0.5, 0.3, 0.5, 1, 1], [0.5, 1, 0.7, 0.5, 2, 1])
    assert_close(q.mode, torch.tensor([1, 0, 0, 1, 0, math.nan]), equal_nan=True)
    assert em.Dirichlet([0.1, 0.9, 0.2]).mode.tolist() == [0, 1, 0]


def test_modes_of_saturated_heads():
    logits = torch.tensor([-20.0, -18.0, -25.0])
    q = em.nn.DirichletHead(None, 3)(logits)
    assert_close(q.mode, logits.softmax(-1))
    assert q.predictive().mode == 1
    assert em.nn.BetaHead(None)(logits[:2]).predictive().mode == 0
    assert_close(em.nn.GammaHead(None, lower_bound=1)(logits[:2]).mode, torch.tensor(-2.0).exp())


def test_kl_to_a_predictive_whose_probability_rounds_to_one():
    q, exact = em.Beta(1e11, 1.0).predictive(), torch.tensor(math.log(0.5 * 1e11**0.5))
    for p in em.Beta(1.0, 1.0).predictive(), distributions.Bernoulli(0.5):
        assert_close(kl_divergence(p, q), exact)


def test_kl_with_a_label_that_is_impossible():
    ours, certain = em.Beta(1.0, 3.0).predictive(), distributions.Bernoulli(0.0)
    assert kl_divergence(ours, certain) == math.inf
    assert_close(kl_divergence(certain, ours), torch.tensor(-math.log(0.75)))


@pytest.mark.parametrize(
    ("head", "twin"),
    [
        (em.nn.BernoulliHead(None), lambda p: distributions.Bernoulli(p.probs)),
        (em.nn.CategoricalHead(None, 3), lambda p: distributions.Categorical(p.probs)),
        (em.nn.NormalHead(None), lambda p: distributions.Normal(p.loc, p.scale)),
        (em.nn.PoissonHead(None), lambda p: distributions.Poisson(p.rate)),
        (
            em.nn.MultivariateNormalHead(None, 3),
            lambda p: distributions.MultivariateNormal(p.loc, scale_tril=p.scale_tril),
        ),
    ],
)
def test_kl_and_its_gradient_are_torch_s_where_that_is_accurate(head, twin):
    raw = torch.randn(2, 3, head.raw_features, dtype=torch.float64, requires_grad=True)
    p, q = head(raw[0]), head(raw[1, 0])

    def with_gradient(p, q):
        value = kl_divergence(p, q)
        return value, torch.autograd.grad(value.sum(), raw, retain_graph=True)

    expected = with_gradient(twin(p), twin(q.expand((3,))))
    for pair in (p, q), (twin(p), q), (p, twin(q)):
        assert_close(with_gradient(*pair), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("size", "df"), [(3, 3.0), (3, 2.3), (3, 2.001), (16, 15.1)])
def test_wishart_draws_lie_in_the_support(size, df, dtype):
    q = em.NormalInverseWishart(torch.zeros(size, dtype=dtype), 1, df, torch.eye(size).to(dtype))
    assert not q.log_prob(q.sample((60_000 // size**2,))).isnan().any()


def test_draws_of_a_thousand_classes_lie_in_the_support():
    q = em.Dirichlet(torch.logspace(-8, 12, 1000) ** torch.rand(5, 1))
    assert q.log_prob(q.sample((20,))).isfinite().all()


@pytest.mark.parametrize("rate", [1e15, 1e20])
def test_counts_beyond_torch_s_sampler(rate):
    counts = em.nn.PoissonHead(None)(torch.tensor([rate], dtype=torch.float64)).sample((20_000,))
    assert scipy.stats.kstest(((counts - rate) / rate**0.5).numpy(), "norm").pvalue > 1e-6


def test_the_predictive_goes_on_where_the_inner_loss_overflows():
    def results(compute, y, dtype):
        parameters = torch.tensor([1.0, 1.0, 2.0, 0.5], dtype=dtype, requires_grad=True)
        value = compute(em.NormalInverseGamma(*parameters), torch.tensor(y, dtype=dtype))
        return value.float(), torch.autograd.grad(value, parameters)[0].float()

    def surprise(q, y):
        return -q.predictive().log_prob(y)

    for compute, y in (em.inner_loss, 2.5e19), (surprise, 2.7e19), (surprise, 3e38):
        assert_close(results(compute, y, torch.float32), results(em.inner_loss, y, torch.float64))
