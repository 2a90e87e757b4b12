"""The heads whose evidence is a density."""

import copy
import math

import pytest
import torch
from torch.distributions import Independent, MultivariateNormal, Uniform
from torch.testing import assert_close

import evidential_math as em

FAMILIES = {em.Dirichlet: 3, em.Beta: None, em.Gamma: None, em.NormalInverseGamma: None}


def gaussian(centre=0.0):
    return MultivariateNormal(torch.full((2,), centre), torch.eye(2))


def test_postnet_counts_each_class():
    h, densities = torch.randn(5, 2), [gaussian(-1.0), gaussian(1.0)]
    q = em.nn.PosteriorNetworkHead(densities, [30, 70])(h)
    expected = torch.stack([d.log_prob(h).exp() for d in densities], -1) * torch.tensor([30, 70])
    assert_close(q.concentration, 1 + expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_natpn_updates_the_prior(family):
    head = em.nn.NaturalPosteriorHead(2, gaussian(), family, classes=FAMILIES[family])
    h = torch.randn(5, 2)
    q, z, n = head(h), head.linear(h), 4 * math.pi * gaussian().log_prob(h).exp()
    first, last = z[:, 0], z[:, -1]
    expected = {
        em.Dirichlet: [1 + n[:, None] * z.softmax(-1)],
        em.Beta: [1 + n * first.sigmoid(), 1 + n * (-first).sigmoid()],
        em.Gamma: [1 + n * first.exp(), 1 + n],
        em.NormalInverseGamma: [
            *(n * first / (1 + n), 1 + n, (1 + n) / 2),
            (100 + n / last.exp() + n * first**2 / (1 + n)) / 2,
        ],
    }[family]
    assert_close([getattr(q, name) for name in q.arg_constraints], expected)


def test_the_clip_passes_gradients():
    h = torch.tensor([20.0, 0.0], requires_grad=True)
    clipped = em.nn.NaturalPosteriorHead(2, gaussian(), em.Gamma).log_evidence(h)
    free = em.nn.NaturalPosteriorHead(2, gaussian(), em.Gamma, log_evidence_limit=math.inf)
    assert clipped == -30
    assert free.log_evidence(h).item() == pytest.approx(math.log(2) - 200)
    assert_close(torch.autograd.grad(clipped, h)[0], -h)


@pytest.mark.parametrize("limit", [30.0, math.inf])
def test_outside_a_bounded_density_there_is_only_the_prior(limit):
    box = Independent(Uniform(torch.zeros(2), 1.0, validate_args=False), 1, validate_args=False)
    for head in (
        em.nn.PosteriorNetworkHead([box, box], [5, 5]),
        em.nn.NaturalPosteriorHead(2, box, em.Dirichlet, classes=2, log_evidence_limit=limit),
        em.nn.FederatedPosteriorHead(2, [box, box], [5, 5], log_evidence_limit=limit),
    ):
        q = head(torch.full((1, 2), 9.0))
        value = em.outer_loss(q, torch.tensor([0]), entropy_weight=0.1)
        assert_close(q.concentration, torch.ones(1, 2))
        assert value.item() == pytest.approx(1, abs=1e-6)
        if parameters := list(head.parameters()):
            assert all(g.isfinite().all() for g in torch.autograd.grad(value, parameters))


def test_fedpn_scores_by_the_label_or_the_mixture():
    h, densities = torch.randn(3, 2), [gaussian(-1.0), gaussian(1.0)]
    head = em.nn.FederatedPosteriorHead(2, densities, [30, 70])
    each = 4 * math.pi * torch.stack([d.log_prob(h).exp() for d in densities], -1)
    mixture, y = each @ torch.tensor([0.3, 0.7]), torch.tensor([1, 0, -100])
    n = torch.stack([each[0, 1], each[1, 0], mixture[2]])
    assert_close(head.log_evidence(h).exp(), mixture)
    assert_close(head(h, y).concentration, 1 + n[:, None] * head.linear(h).softmax(-1))


def test_fedpn_trains_its_flows_by_the_density_term_alone():
    zuko = pytest.importorskip("zuko")
    flows = [zuko.flows.MAF(2, transforms=1, hidden_features=[4]) for _ in range(2)]
    head = copy.deepcopy(em.nn.FederatedPosteriorHead(2, flows, [1, 1])).double()
    h, y = torch.randn(6, 2, dtype=torch.float64, requires_grad=True), torch.arange(6) % 2
    terms = em.methods.Kotelevskii2023().terms(head(h, y), y, log_evidence=head.log_evidence(h, y))
    terms["nll"].backward()
    assert all(x.grad is None for x in head.densities.parameters())
    assert torch.autograd.gradcheck(lambda h: head(h, y).concentration, [h], fast_mode=True)
    terms["density"].backward()
    assert all(x.grad.any() for x in head.densities.parameters())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: em.nn.PosteriorNetworkHead([gaussian()] * 2, [1]), r"shape \[2\], got \[1\]"),
        (lambda: em.nn.PosteriorNetworkHead([gaussian()] * 2, [1, -1]), "class_counts .* got -1"),
        (lambda: em.nn.PosteriorNetworkHead([1, 2], [1, 1]), "needs log_prob, got int"),
        (lambda: em.nn.NaturalPosteriorHead(2, gaussian(), em.Dirichlet), "classes .* got None"),
        (lambda: em.nn.NaturalPosteriorHead(2, gaussian(), "normal"), "family .* got normal"),
        (
            lambda: em.nn.NaturalPosteriorHead(2, Uniform(-9, 9), em.Beta)(torch.ones(3, 2)),
            r"log_prob must have shape \[3\].*got \[3, 2\]",
        ),
        (
            lambda: em.nn.FederatedPosteriorHead(2, [gaussian()] * 2, [1, 1])(
                torch.ones(3, 2), torch.ones(3, 1, dtype=torch.long)
            ),
            r"labels of shape \[3\].*\[3, 1\]",
        ),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
