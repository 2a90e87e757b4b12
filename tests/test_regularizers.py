"""The shared terms: reference values, limits and errors. The verification has their accuracy."""

import math

import pytest
import torch
from torch.distributions import kl_divergence
from torch.testing import assert_close

import evidential_math as em
from evidential_math import regularizers as r

A = em.Dirichlet(torch.tensor([2.0, 3.0, 5.0], dtype=torch.float64))
NIG = em.NormalInverseGamma(torch.tensor(0.5, dtype=torch.float64), 2.0, 3.0, 1.5)
OF_LABELS = {
    "masked_kl": r.masked_kl,
    "lp": lambda q, y: r.lp_loss(q, y, 4),
    "diagonal": lambda q, y: r.information_penalty(q, y, diagonal=True),
    "full": lambda q, y: r.information_penalty(q, y, diagonal=False),
    "calibration": lambda q, y: r.calibration_penalty(q, y, balance=0.25),
}
OF_REALS = {
    "evidence": r.evidence_penalty,
    "standardized": lambda q, y: r.standardized_evidence_penalty(q, y, power=1),
    "clipped": r.clipped_squared_error,
}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("masked_kl", 1.066445187),
        ("lp", 0.580419580**0.25),
        ("diagonal", 1.385331633),
        ("full", 0.445235515),
        ("calibration", -0.75 * 0.5 * math.log(0.3)),
    ],
)
def test_reference_values(backend, name, expected):
    q = em.Dirichlet(torch.tensor([2.0, 3.0, 5.0], dtype=torch.float64))
    assert OF_LABELS[name](q, 0).item() == pytest.approx(expected, abs=1e-9)


def test_both_directions_of_the_kl():
    prior = em.Dirichlet([101.0, 1.0, 1.0])
    assert r.reverse_kl(A, prior).item() == pytest.approx(175.1179141, abs=1e-7)
    assert r.forward_kl(prior, A) == r.reverse_kl(A, prior)
    assert_close(r.reverse_kl(A), -A.entropy() - math.lgamma(3))
    assert_close(r.forward_kl(em.Beta(2.0, 5.0)), kl_divergence(em.Beta(1, 1), em.Beta(2, 5)))


@pytest.mark.parametrize("classes", [2, 3, 100, 1000])
def test_no_wrong_evidence_costs_nothing_and_a_little_is_never_negative(classes):
    y = torch.arange(50) % classes
    own = torch.nn.functional.one_hot(y, classes)
    for term in OF_LABELS["masked_kl"], OF_LABELS["diagonal"], OF_LABELS["full"]:
        assert term(em.Dirichlet(1 + 1e9 * own), y).abs().max() < 1e-20
        assert (term(em.Dirichlet(1 + 1e-4 * torch.rand(50, classes)), y) >= 0).all()


def test_the_lp_loss_at_orders_one_and_two():
    q, y = em.Dirichlet(10 ** (12 * torch.rand(100, 4) - 4)), torch.randint(4, (100,))
    miss = 1 - q.mean.gather(-1, y[:, None])[:, 0]
    assert_close(r.lp_loss(q, y, 1), 2 * miss)
    assert_close(r.lp_loss(q, y, 2) ** 2, em.outer_loss(q, y, base="squared", reduction="none"))


@pytest.mark.parametrize("name", OF_LABELS)
def test_a_beta_is_a_dirichlet_of_two(name):
    a, y = 1 + 5 * torch.rand(6, 2), torch.randint(2, (6,))
    term = OF_LABELS[name]
    assert_close(term(em.Beta(a[:, 1], a[:, 0]), y), term(em.Dirichlet(a), y))


@pytest.mark.parametrize("name", OF_LABELS)
def test_bad_labels(name):
    term, a = OF_LABELS[name], torch.full((2, 3), 2.0)
    with pytest.raises(ValueError, match=r"y must be a class label from 0 to 2, got 3"):
        term(em.Dirichlet(a), torch.tensor([0, 3]))
    with pytest.raises(ValueError, match=r"shape \[2, 1\].*batch shape \[2\]"):
        term(em.Dirichlet(a), torch.zeros(2, 1, dtype=torch.long))
    with pytest.raises(TypeError, match="integer labels"):
        term(em.Dirichlet(a), a / 6)
    with pytest.raises(TypeError, match="Dirichlet or Beta"):
        term(NIG, 0)
    unchecked = term(em.Dirichlet(a, validate_args=False), torch.tensor([0, 3]))
    assert unchecked.isnan().tolist() == [False, True]
    assert term(em.Dirichlet(a[0], validate_args=False), torch.tensor(-(2**63))).isnan()


@pytest.mark.parametrize("name", OF_REALS)
def test_real_targets_do_not_broadcast(name):
    q = em.NormalInverseGamma(torch.zeros(4, 1), 1.0, 2.0, 1.0)
    with pytest.raises(ValueError, match=r"shape \[4\].*batch shape \[4, 1\]"):
        OF_REALS[name](q, torch.zeros(4))


def test_the_clipped_square_has_a_huber_gradient_set_by_the_kept_elements():
    gamma = torch.zeros(4, requires_grad=True)
    beta = torch.tensor([1.5, 6.0, 6.0, 1e-4], requires_grad=True)  # w² = β/2
    y, mask = torch.tensor([0.5, -3.0, 0.0, math.nan]), torch.tensor([True, True, True, False])
    value = r.clipped_squared_error(em.NormalInverseGamma(gamma, 2.0, 3.0, beta), y, mask=mask)
    d_gamma, d_beta = torch.autograd.grad(value.sum(), [gamma, beta], allow_unused=True)
    limit = 0.75**0.5
    assert_close(value, torch.tensor([0.25, 3 * limit, 0, 0]))
    assert_close(d_gamma, torch.tensor([-1, 2 * limit, 0, 0]))
    assert d_beta is None


def test_the_clip_is_where_the_nll_stops_raising_evidence():
    """Its slope in ν changes sign at r² = 0.75, and that in α only later."""
    parameters = torch.tensor([[0.0, 2.0, 3.0, 1.5]] * 2, dtype=torch.float64, requires_grad=True)
    y = torch.tensor([0.75, 0.889484295], dtype=torch.float64).sqrt()
    em.inner_loss(em.NormalInverseGamma(*parameters.T), y).backward()
    assert abs(parameters.grad[0, 1]) < 1e-15
    assert abs(parameters.grad[1, 2]) < 1e-9
    assert r.clipped_squared_error(NIG, 10.5).item() == pytest.approx(10 * y[0].item())


@pytest.mark.parametrize("time", [0, 2.5, 10, 99])
def test_ramps_take_tensors(time):
    assert r.linear_ramp(torch.tensor(time), 10) == r.linear_ramp(time, 10) == min(1, time / 10)
    expected = pytest.approx(0.01 ** max(0, 1 - time / 10))
    assert r.exponential_ramp(torch.tensor(time), 10, 0.01).item() == expected
    assert r.linear_ramp(time, 0) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: r.lp_loss(A, 0, 0.5), "p must be .* got 0.5"),
        (lambda: r.lp_loss(A, 0, math.inf), "p must be .* got inf"),
        (lambda: r.standardized_evidence_penalty(NIG, 0.0, power=3), "power .* got 3"),
        (lambda: r.evidence_penalty(NIG, 0.0, nu_weight=-1), "nu_weight .* got -1"),
        (lambda: r.calibration_penalty(A, 0, balance=2), "balance .* got 2"),
        (lambda: r.calibration_penalty(em.Beta(0.5, 2), 0, balance=1), "at least 1, got 0.5"),
        (lambda: r.reverse_kl(A, A.expand((4,))), r"prior has batch shape \[4\], but q has \[\]"),
        (lambda: r.reverse_kl(NIG), "prior is required"),
        (lambda: r.linear_ramp(-1, 10), "time .* got -1"),
        (lambda: r.linear_ramp(torch.ones(2), 10), r"time .* shape \[2\]"),
        (lambda: r.exponential_ramp(1, 10, 0), "start .* got 0"),
    ],
)
def test_bad_settings(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
