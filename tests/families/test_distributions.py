"""The families as torch distributions, beside their counterparts in torch and SciPy."""

import copy
import math

import pytest
import scipy.stats
import torch
from torch import distributions
from torch.distributions import kl_divergence
from torch.testing import assert_close

import evidential_math as em

TWINS = ["Dirichlet", "Beta", "Gamma"]


def twins(name, *batch):
    shape = (1, *batch, 4) if name == "Dirichlet" else (2, *batch)
    parameters = 0.5 + 3 * torch.rand(shape, dtype=torch.float64)
    return getattr(em, name)(*parameters), getattr(distributions, name)(*parameters)


@pytest.mark.parametrize("name", TWINS)
def test_agrees_with_torch_where_torch_is_accurate(backend, name):
    (ours, theirs), (prior, their_prior) = twins(name, 5, 1), twins(name, 2)
    theta = theirs.sample((3,))
    assert (ours.batch_shape, ours.event_shape) == (theirs.batch_shape, theirs.event_shape)
    assert_close(ours.log_prob(theta), theirs.log_prob(theta))
    assert_close(ours.entropy(), theirs.entropy())
    assert_close((ours.mean, ours.variance, ours.mode), (theirs.mean, theirs.variance, theirs.mode))
    assert_close(kl_divergence(ours, prior), kl_divergence(theirs, their_prior))


@pytest.mark.parametrize("name", TWINS)
def test_kl_with_a_twin_uses_our_formula(name):
    shape = (1, 50, 3) if name == "Dirichlet" else (2, 50)
    a, b = 1e7 * (1 + torch.rand(shape)), 1 + torch.rand(shape)
    ours, theirs = getattr(em, name), getattr(distributions, name)
    expected = kl_divergence(ours(*a), ours(*b))
    assert torch.equal(kl_divergence(ours(*a), theirs(*b)), expected)
    assert torch.equal(kl_divergence(theirs(*a), ours(*b)), expected)


@pytest.mark.parametrize("a", [0.5, 1.0, 2.0])
def test_densities_on_the_boundary(backend, a):
    for theta in 0.0, 1.0:
        expected = scipy.stats.beta(a, a).logpdf(theta)
        assert em.Beta(a, a).log_prob(theta).item() == pytest.approx(expected, abs=1e-6)
    assert em.Beta(a, 3.0).log_prob(0.0).item() == pytest.approx(scipy.stats.beta(a, 3).logpdf(0))
    expected = scipy.stats.gamma(a, scale=0.5).logpdf(0)
    assert em.Gamma(a, 2.0).log_prob(0.0).item() == pytest.approx(expected)


def test_predictives_agree_with_scipy():
    alpha = torch.tensor([0.4, 0.8, 3.0], dtype=torch.float64)
    t = em.NormalInverseGamma(0.5, 2.0, alpha, 1.5).predictive()
    expected = scipy.stats.t(2 * alpha.numpy(), 0.5, (1.5 * 3 / (2 * alpha)).sqrt().numpy())
    assert isinstance(t, distributions.StudentT)
    assert_close(t.log_prob(2.0).numpy(), expected.logpdf(2.0))
    assert_close(t.entropy().numpy(), expected.entropy())
    assert_close(t.variance.numpy(), expected.var(), equal_nan=True)

    counts, expected = em.Gamma(alpha, 3.0).predictive(), scipy.stats.nbinom(alpha.numpy(), 0.75)
    assert isinstance(counts, distributions.NegativeBinomial)
    assert_close(counts.log_prob(4).numpy(), expected.logpmf(4))
    assert_close((counts.mean.numpy(), counts.variance.numpy()), expected.stats())


def test_class_predictives_are_not_clamped():
    categorical = em.Dirichlet([1e12, 1e-8]).predictive()
    expected = torch.tensor([-1e-20, math.log(1e-20)])
    assert_close(categorical.log_prob(torch.tensor([0.0, 1.0])), expected, atol=0, rtol=1e-6)
    assert_close(categorical.logits, expected, atol=0, rtol=1e-6)
    bernoulli = em.Beta(1e12, 1e-8).predictive()
    assert bernoulli.variance.item() == pytest.approx(1e-20, rel=1e-6, abs=0)
    assert bernoulli.entropy().item() == pytest.approx(
        1e-20 * (1 - math.log(1e-20)), rel=1e-6, abs=0
    )


def test_moments_that_do_not_exist():
    q = em.NormalInverseGamma(1.0, 4.0, torch.tensor([0.5, 1.0, 2.0, 3.0]), 1.0)
    inf, nan = math.inf, math.nan
    assert_close(q.mean, torch.tensor([[nan, inf], [1, inf], [1, 1], [1, 0.5]]), equal_nan=True)
    assert_close(q.variance, torch.tensor([[inf, inf], [inf, inf], [0.25, inf], [0.125, 0.25]]))


@pytest.mark.parametrize("size", [1e-8, 1e-3, 1.0, 1e12])
def test_draws_stay_in_the_support(problem, size):
    parameters = [size * x for x in problem.draw(3, dtype=torch.float32)[0]]
    q = problem.family(*parameters)
    theta = q.rsample((200,))
    assert theta.shape == (200, 3, *q.event_shape)
    assert theta.isfinite().all()
    assert not q.log_prob(theta).isnan().any()


def test_tiny_concentrations_draw_the_corners_in_proportion():
    theta = em.Dirichlet([1e-8, 3e-8]).sample((4000,))
    assert (theta.amax(-1) == 1).all()
    assert scipy.stats.binomtest(int((theta[:, 1] == 1).sum()), 4000, 0.75).pvalue > 1e-6


def test_draws_are_reparameterised():
    parameters = torch.tensor([0.7, 2.0], dtype=torch.float64, requires_grad=True)
    em.Gamma(*parameters).rsample((200_000,)).mean().backward()
    assert_close(parameters.grad, torch.tensor([1 / 2, -0.7 / 4]).double(), rtol=0.02, atol=0)


def test_updating_in_two_steps_equals_updating_once(problem):
    q, y = problem.family(*problem.draw(2)[0]), problem.draw(7, 2)[1]
    once, twice = q.posterior(y), q.posterior(y[:3]).posterior(y[3:3]).posterior(y[3:])
    assert type(once) is type(q)
    for name in q.arg_constraints:
        assert_close(getattr(once, name), getattr(twice, name))


def test_a_batch_can_share_its_observations(problem):
    q, y = problem.family(*problem.draw(2)[0]), problem.draw(7)[1]
    assert_close(q.posterior(y).entropy(), q.posterior(torch.stack([y, y], 1)).entropy())


def test_copies_and_repr(problem):
    q = problem.family(*[x.detach() for x in problem.draw(2)[0]])
    assert torch.equal(copy.deepcopy(q).entropy(), q.entropy())
    assert all(name in repr(q) for name in q.arg_constraints)
    assert q.predictive().expand((3, 2)).sample().shape == (3, 2)


def test_dtype_follows_the_tensors():
    single, double = torch.ones(2), torch.ones(2, dtype=torch.float64)
    assert em.Gamma(single, double).entropy().dtype == torch.float64
    assert em.Gamma(single, double[0]).entropy().dtype == torch.float32
    assert em.Gamma(double, 0.1).rate[0].item() == 0.1
    assert em.Dirichlet(torch.tensor([1, 2])).entropy().dtype == torch.float32


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: em.Dirichlet([[1, 2], [3, 0]]), r"concentration .* got 0 at index \[1, 1\]"),
        (lambda: em.Dirichlet([1.0]), r"K ≥ 2, got \[1\]"),
        (lambda: em.Dirichlet(1.0, validate_args=False), r"K ≥ 2, got \[\]"),
        (lambda: em.Beta(1, -2), "concentration0 .* got -2"),
        (lambda: em.Gamma(math.inf, 1), "concentration .* got inf"),
        (lambda: em.NormalInverseGamma(0, math.nan, 1, 1), "nu .* got nan"),
        (lambda: em.NormalInverseGamma(math.inf, 1, 1, 1), "gamma .* got inf"),
        (lambda: em.Gamma(torch.ones(2), torch.ones(3)), r"concentration \[2\], rate \[3\]"),
        (lambda: em.Gamma(torch.ones(2), torch.ones(2, device="meta")), "one device"),
        (lambda: em.Gamma(1, 1).log_prob(-1.0), "value must be in the support.* got -1"),
        (lambda: em.NormalInverseGamma(0, 1, 1, 1).log_prob([0.0, -1.0]), "support"),
        (lambda: em.Dirichlet([1, 1, 1]).log_prob([0.5, 0.5]), r"\[..., 3\], got \[2\]"),
        (lambda: em.Dirichlet([1, 1]).predictive().log_prob(2), "value must be a class label"),
        (lambda: em.Gamma([1, 1], 1).expected_log_likelihood([1, 2, 3]), r"\[3\].*\[2\]"),
        (lambda: em.Gamma(1, 1).posterior(3), r"observations must have shape \[n, ...\]"),
        (lambda: em.Gamma(1, 1).posterior([1, -3]), "observations must be a count.* -3"),
        (lambda: kl_divergence(em.Dirichlet([1, 1]), em.Dirichlet([1, 1, 1])), r"\[2\] and \[3\]"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
