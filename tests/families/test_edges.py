"""What the contract's range leaves out: boundaries, bad input, and the reference values."""

import math

import mpmath
import pytest
import torch
from torch.distributions import kl_divergence
from torch.testing import assert_close

import evidential_math as em


def leaf(x, dtype=torch.float64):
    return torch.tensor(x, dtype=dtype, requires_grad=True)


def nig(*parameters):
    return em.NormalInverseGamma(*parameters)


@pytest.mark.parametrize(
    ("compute", "expected", "tolerance"),
    [
        (lambda: em.outer_loss(em.Dirichlet([2, 3, 5]), 0), 1.828968254, 1e-6),
        (lambda: em.outer_loss(em.Dirichlet([2, 3, 5]), 0, base="squared"), 1.036363636, 1e-6),
        (lambda: kl_divergence(em.Dirichlet([2, 3, 5]), em.Dirichlet([101, 1, 1])), 175.1179, 1e-4),
        (lambda: em.outer_loss(nig(0.5, 2, 3, 1.5), 1.7), 2.350278920, 1e-6),
        (lambda: nig(0.5, 2, 3, 1.5).entropy(), 1.221180278, 1e-6),
        (lambda: em.outer_loss(em.Gamma(3, 2), 2), 1.733872872, 1e-6),
        (lambda: em.Dirichlet([1e4, 0.01, 0.01]).entropy(), -208.31, 5e-3),
        (lambda: em.inner_loss(nig(0, 1e-10, 2, 1), 0.0), 12.147, 5e-4),
        (lambda: em.inner_loss(nig(0, 10, 10, 0.01), 0.0), -2.4748, 5e-5),
        (lambda: em.outer_loss(em.Dirichlet([2, 2]), 0, base="squared"), 0.6, 1e-7),
    ],
)
def test_reference_values_in_float32(compute, expected, tolerance):
    assert compute().item() == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("step", [1e-4, 1e-9, 1e-15, 0])
def test_kl_near_the_prior(dtype, step):
    ones = torch.ones(4, 300, dtype=dtype)
    near = ones + step * torch.randn_like(ones)
    for make in (
        em.Dirichlet,
        lambda x: em.Gamma(*x[:2]),
        lambda x: nig(*x),
        lambda x: em.Dirichlet(x.T),
    ):
        kl = kl_divergence(make(near), make(ones))
        assert (kl >= 0).all()
        rounding = 2.0**-52 if step else 0  # of the two sums of concentrations
        assert (kl <= 1000 * step**2 + rounding).all()


def test_kl_keeps_its_digits_between_nearly_proportional_members_in_float32():
    a = 1e11 * (1 + 9 * torch.rand(2, 200))
    for make in em.Gamma, em.Beta, lambda *x: nig(0, 1, *x):
        narrow, wide = (
            kl_divergence(make(*x), make(*(0.3 * a).to(x.dtype))) for x in (a, a.double())
        )
        assert_close(narrow.double(), wide, rtol=1e-6, atol=0)


def test_densities_keep_their_digits_at_the_mode_in_float32():
    a = 1e11 * (1 + 9 * torch.rand(2, 200))
    for make in em.Gamma, lambda *x: em.Dirichlet(torch.stack(x, -1)), lambda *x: nig(0, 1, *x):
        theta = make(*a).mean
        assert_close(make(*a).log_prob(theta), make(*a.double()).log_prob(theta.double()).float())


def test_kl_when_one_class_dominates_both_members():
    a, b = [1e-8, 1e12], [1e-8, 3e-4]
    with mpmath.workdps(60):
        p, q = ([mpmath.mpf(x) for x in v] for v in (a, b))
        exact = mpmath.log(mpmath.beta(*q) / mpmath.beta(*p))
        exact += (p[1] - q[1]) * (mpmath.digamma(p[1]) - mpmath.digamma(sum(p)))
    assert abs(kl_divergence(em.Dirichlet(leaf(a)), em.Dirichlet(leaf(b))).item() - exact) < 4e-16


@pytest.mark.parametrize("shape", [0.5, 1.0, 2.0])
def test_densities_on_the_boundary_have_torch_s_value_and_gradient(shape):
    for family, parameters, theta in [
        ("Gamma", [leaf(shape), leaf(2.5)], 0.0),
        ("Dirichlet", [leaf([shape, 2.0, 3.0])], [0.0, 0.25, 0.75]),
    ]:
        theta = torch.tensor(theta, dtype=torch.float64)
        ours, theirs = (
            getattr(m, family)(*parameters).log_prob(theta) for m in (em, torch.distributions)
        )
        assert_close(ours, theirs)
        gradients = [
            torch.cat([g.reshape(-1) for g in torch.autograd.grad(v, parameters)])
            for v in (ours, theirs)
        ]
        assert gradients[0][0] == -math.inf
        assert_close(gradients[0][1:], gradients[1][1:])


def test_off_the_simplex_the_density_is_torch_s_formula():
    """Rounding puts every θ there."""
    a, theta = leaf([0.5, 2.0, 3.0]), leaf([0.2, 0.3, 0.7])
    values = [
        m.Dirichlet(a, validate_args=False).log_prob(theta) for m in (em, torch.distributions)
    ]
    assert_close(*values)
    assert_close(*[torch.autograd.grad(value, [a, theta]) for value in values])


def test_the_outer_loss_of_a_saturated_head_is_finite_where_the_exact_one_is():
    q = em.nn.NormalInverseGammaHead(None, lower_bound=0)(torch.tensor([0.01, 0, 1, -94]))
    exact = 0.5 * math.log1p(math.e) * 1e-4 * math.exp(94)
    assert em.outer_loss(q, 0.0).item() == pytest.approx(exact, rel=1e-5)


def test_the_masked_kl_keeps_its_digits_near_the_prior_in_float32():
    a, y = 1 + 1e-3 * torch.rand(200, 3), torch.zeros(200, dtype=torch.long)
    narrow, wide = (em.regularizers.masked_kl(em.Dirichlet(x), y) for x in (a, a.double()))
    assert_close(narrow, wide.float(), rtol=1e-6, atol=0)


def test_the_slope_in_theta_on_the_boundary():
    theta = leaf(0.0)
    assert torch.autograd.grad(em.Gamma(1.0, 2.5).log_prob(theta), theta)[0] == -2.5
    assert torch.autograd.grad(em.Beta(1.0, 2.5).log_prob(theta), theta)[0] == -1.5


@pytest.mark.parametrize("base", ["nll", "squared"])
def test_unchecked_bad_targets_give_nan(loss, base):
    def nans(q, y):
        return loss(q, torch.tensor(y), base=base, reduction="none").isnan().tolist()

    classes = em.Dirichlet([1.0, 2.0, 3.0], validate_args=False)
    assert nans(classes, [0, 2, 3, -1]) == [False, False, True, True]
    assert nans(classes, [[0.0, 0.0, 1.0], [-0.5, 0.5, 1.0]]) == [False, True]
    assert nans(em.Gamma(1.0, 2.0, validate_args=False), [0.0, 0.5, -1.0]) == [False, True, True]


def test_an_absent_class_may_have_an_infinite_loss():
    a, y = leaf([1e-39, 2.0], torch.float32), torch.tensor([0.0, 1.0])
    value = em.outer_loss(em.Dirichlet(a), y)
    assert 0 <= value < 1e-38
    assert torch.autograd.grad(value, a)[0].isfinite().all()


def test_second_derivatives_survive_the_branches_not_taken():
    parameters = [leaf([1e-8, 3.0, 1e12]), leaf([1e-20, 2.0, 1e-8])]
    value = em.inner_loss(em.Gamma(*parameters), torch.tensor([0, 0, 1]))
    first = torch.autograd.grad(value, parameters, create_graph=True)
    assert all(g.isfinite().all() for g in torch.autograd.grad(sum(first).sum(), parameters))


def test_the_wishart_kl_has_the_gradient_of_both_cholesky_factors():
    def kl(*trils):
        members = (
            em.NormalInverseWishart(torch.zeros(2).double(), 2.0, df, scale_tril=tril.tril())
            for df, tril in zip((5.0, 3.0), trils, strict=True)
        )
        return kl_divergence(*members)

    assert torch.autograd.gradcheck(kl, [leaf([[1.0, 0], [0.5, 2]]), leaf([[3.0, 0], [-1, 0.7]])])


def test_the_wishart_kl_has_the_gradient_of_both_heads():
    head = em.nn.NormalInverseWishartHead(None, 2)
    raw = torch.randn(2, head.raw_features, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda raw: kl_divergence(head(raw[0]), head(raw[1])), raw)


@pytest.mark.parametrize("classes", [3, 1000])
def test_the_fused_kl_has_an_error_that_vanishes_with_the_wrong_evidence(classes):
    raw, y = torch.randn(50, classes) - 12, torch.zeros(50, dtype=torch.long)
    raw[:, 0] = 1e8
    method, head = em.methods.Sensoy2018(annealing_epochs=0), em.nn.DirichletHead(None, classes)
    results = []
    for x in raw.clone().requires_grad_(), raw.double().requires_grad_():
        values = method(head(x), y, reduction="none")
        slopes = torch.autograd.grad(values.sum(), x)[0] / x.sigmoid()
        results.append(torch.cat([values[:, None], slopes[:, 1:]], 1).detach())
    wrong_evidence = raw[:, 1:].exp().sum(1, keepdim=True)
    assert ((results[0] - results[1]).abs() < 8 * 2**-23 * wrong_evidence).all()


@pytest.mark.parametrize("activation", [torch.exp, torch.nn.functional.softplus])
def test_a_normal_head_can_predict_the_scale(activation):
    raw, y = torch.randn(9, 2).double().requires_grad_(), torch.randn(9).double().requires_grad_()
    ours = em.nn.NormalHead(None, activation=activation.__name__, predicts="scale")(raw)
    theirs = torch.distributions.Normal(raw[:, 0], activation(raw[:, 1]))
    assert_close(ours.expand((2, 9)).scale[1], theirs.scale)
    values = ours.log_prob(y), theirs.log_prob(y)
    assert_close(*values)
    assert_close(*[torch.autograd.grad(value.sum(), [raw, y]) for value in values])


@pytest.mark.parametrize("weights", [(2, 1, 0), (0, 0, 3)])
def test_the_evidence_penalty_has_no_slope_at_its_kink(weights):
    names = "nu_weight", "alpha_weight", "inverse_beta_weight"
    gamma = leaf([-0.5, 0.0, 0.5])
    q = em.NormalInverseGamma(gamma, 2.0, 3.0, 1.5)
    options = dict(zip(names, weights, strict=True))
    em.regularizers.evidence_penalty(q, torch.zeros(3), **options).sum().backward()
    evidence = 2 * weights[0] + 3 * weights[1] + weights[2] / 1.5
    assert gamma.grad.tolist() == [-evidence, 0, evidence]


def test_the_kl_to_the_uniform_keeps_its_digits_near_it_in_float32():
    a = 1 + 1e-3 * torch.rand(200, 3)
    narrow, wide = (em.regularizers.reverse_kl(em.Dirichlet(x)) for x in (a, a.double()))
    assert_close(narrow, wide.float(), rtol=1e-6, atol=0)


def test_a_variance_that_diverges_has_no_gradient():
    alpha, beta = leaf([0.5, 1.0]), leaf([2.0, 2.0])
    parts = em.measures.variance_decomposition(em.NormalInverseGamma(0.0, 1.0, alpha, beta))
    assert parts.total.isinf().all()
    assert not torch.stack(torch.autograd.grad(parts.total.sum(), [alpha, beta])).any()
