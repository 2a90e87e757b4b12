"""The normal-inverse-Wishart family, beside SciPy, the NIG and published values."""

import copy
import math

import numpy as np
import pytest
import scipy.stats
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.distributions import kl_divergence
from torch.testing import assert_close

import evidential_math as em
from evidential_math.kernels.evaluate import Input

NIW = em.NormalInverseWishart
EYE = [[1.0, 0.0], [0.0, 1.0]]


def double(x):
    return torch.as_tensor(x, dtype=torch.float64)


def draw(*batch, size=3, dtype=torch.float64):
    root = torch.randn(*batch, size, size + 4, dtype=dtype)
    kappa, excess = 0.5 + 3 * torch.rand(2, *batch, dtype=dtype)
    return [torch.randn(*batch, size, dtype=dtype), kappa, size + 3 + excess, root @ root.mT]


def test_reference_values(backend):
    q, y = NIW(double([0.3, -0.2]), 2, 7, [[2, 0.5], [0.5, 1]]), [1.0, 0.5]
    prior = NIW(double([0, 0]), 0.5, 4, [[1, -0.2], [-0.2, 3]])
    results = em.inner_loss(q, y), em.outer_loss(q, y), kl_divergence(q, prior)
    assert [x.item() for x in results] == pytest.approx(
        [2.000354098, 2.871567292, 8.239155843], abs=1e-9
    )


@pytest.mark.parametrize("size", [1, 3, 16])
def test_agrees_with_scipy(size):
    parameters = draw(size=size)
    q, (loc, kappa, df, scale) = NIW(*parameters), (x.numpy()[()] for x in parameters)
    theta, y, free = q.sample().numpy(), torch.randn(size).double(), df - size + 1
    wishart = scipy.stats.invwishart(df, scale)
    normal = scipy.stats.multivariate_normal(loc, theta[1:] / kappa)
    assert q.log_prob(theta).item() == pytest.approx(
        wishart.logpdf(theta[1:]) + normal.logpdf(theta[0]), rel=1e-11
    )
    assert np.allclose(q.mean[1:], wishart.mean(), rtol=1e-13, atol=0)
    assert np.allclose(q.variance[1:], wishart.var(), rtol=1e-13, atol=0)

    shape, ours = scale * (1 + kappa) / (kappa * free), q.predictive()
    theirs = scipy.stats.multivariate_t(loc, shape, free)
    assert ours.log_prob(y).item() == pytest.approx(theirs.logpdf(y), rel=1e-12)
    assert ours.entropy().item() == pytest.approx(theirs.entropy(), rel=1e-12)
    assert_close((ours.scale_tril @ ours.scale_tril.T).numpy(), shape)
    assert_close(ours.covariance_matrix.numpy(), shape * free / (free - 2))
    assert ours.df.item() == pytest.approx(free)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_equals_the_nig_in_one_dimension(dtype):
    def pair():
        gamma = torch.randn(40, dtype=dtype)
        nu, alpha, beta = 10 ** (12 * torch.rand(3, 40, dtype=dtype) - 3)
        niw = NIW(gamma[:, None], nu, 2 * alpha, 2 * beta[:, None, None])
        return em.NormalInverseGamma(gamma, nu, alpha, beta), niw

    (nig, niw), (prior, niw_prior), y = pair(), pair(), torch.randn(5, 40, dtype=dtype)
    theta = torch.stack([y[0], y[1].exp()], -1)

    def results(q, prior, y, theta):
        return [
            loss(q, y[0], base=base, entropy_weight=0.1, reduction="none")
            for loss in (em.inner_loss, em.outer_loss)
            for base in ("nll", "squared")
        ] + [
            *(q.entropy(), q.log_prob(theta), kl_divergence(q, prior), q.posterior(y).entropy()),
            *(q.mean, q.variance, q.predictive().entropy(), q.predictive().variance),
            q.marginals()["mean"].cdf(y[0]),
            *(em.measures.mutual_information(q), em.measures.expected_pairwise_kl(q)),
        ]

    expected, tolerance = results(nig, prior, y, theta), 200 * torch.finfo(dtype).eps
    found = results(niw, niw_prior, y[..., None], theta[..., None])
    for a, b in zip(found, expected, strict=True):
        assert_close(a.reshape(b.shape), b, rtol=tolerance, atol=tolerance, equal_nan=True)


def everything(q, prior, y, theta):
    losses = em.inner_loss(q, y, entropy_weight=0.3) + em.outer_loss(q, y)
    rest = kl_divergence(q, prior) + q.log_prob(theta) + q.predictive().entropy()
    return losses + em.outer_loss(q, y, base="squared") + rest.sum()


def test_scale_tril_gives_the_same_values_and_gradients():
    (*rest, scale), prior, y = draw(2), NIW(*draw()), torch.randn(2, 3).double()
    tril, theta = torch.linalg.cholesky(scale).requires_grad_(), prior.sample()
    results = []
    for q in NIW(*rest, tril @ tril.mT), NIW(*rest, scale_tril=tril):
        value = everything(q, prior, y, theta) + kl_divergence(prior, q).sum()
        results.append([value, torch.autograd.grad(value, tril)[0].tril(), q.scale, q.scale_tril])
    assert_close(*results)


def test_two_derivatives_in_both_modes():
    inputs = [*draw(size=2), *draw(size=2), torch.randn(2).double(), NIW(*draw(size=2)).sample()]

    def function(*x):
        q, prior = NIW(*x[:4], validate_args=False), NIW(*x[4:8], validate_args=False)
        return everything(q, prior, *x[8:]) + q.posterior(x[9]).entropy()

    inputs = [x.requires_grad_() for x in inputs]
    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


def test_vmap_and_compile():
    parameters, y = [x.requires_grad_() for x in draw(4)], torch.randn(4, 3).double()

    def function(parameters, y):
        return em.inner_loss(NIW(*parameters), y, entropy_weight=0.1, reduction="sum")

    expected = torch.autograd.grad(function(parameters, y), parameters)
    assert_close(tuple(torch.vmap(torch.func.grad(function))(parameters, y)), expected)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_close(torch.autograd.grad(compiled(parameters, y), parameters), expected)


@pytest.mark.parametrize("base", ["nll", "squared"])
def test_masks_and_weights_cover_the_entropy(loss, base):
    parameters = [x.requires_grad_() for x in draw(4)]
    q, y, weight = NIW(*parameters), torch.randn(4, 3).double(), double([1, 2, 3, 4])
    each = loss(q, y, base=base, reduction="none") - 0.2 * q.entropy()
    y[1], mask = math.nan, torch.tensor([True, False, True, True])
    value = loss(q, y, base=base, entropy_weight=0.2, sample_weight=weight, mask=mask)
    assert_close(value, (each * weight)[mask].sum() / 8)
    for gradient in torch.autograd.grad(value, parameters):
        assert gradient.isfinite().all()
        assert (gradient[1] == 0).all()
    assert loss(q, y, base=base, mask=torch.zeros(4, dtype=torch.bool)) == 0


def test_squared_losses():
    q = NIW([0.0, 1.0], 4.0, torch.tensor([5.0, 3.0]), [[2.0, 0.5], [0.5, 6.0]])
    y = torch.tensor([[1.0, 3.0]] * 2)
    assert em.inner_loss(q, y, base="squared", reduction="none").tolist() == [5, 5]
    assert em.outer_loss(q, y, base="squared", reduction="none").tolist() == [6, math.inf]


@pytest.mark.parametrize("link", ["softplus", "exp"])
@pytest.mark.parametrize("level", [-110.0, -2000.0])
def test_a_saturated_head_stays_finite_and_trainable(link, level):
    raw, lower = torch.full((18,), level, requires_grad=True), torch.randn(120)
    held = Input(raw[0], link), Input(raw[1], f"1+{link}"), Input(raw[2:], link)
    value = em.inner_loss(NIW._from_head(torch.zeros(16), *held, lower), torch.ones(16))
    value.backward()
    assert value.dtype == torch.float32
    assert value.isfinite()
    assert raw.grad.isfinite().all()
    assert raw.grad[0].abs() > 0.5
    assert raw.grad[2:].sum().abs() > 1


def test_a_saturated_head_is_exact():
    """At D = 1 this is NIG(0, softplus(−110), 2, 1) with a residual of 1."""
    two, root = (Input(torch.tensor(x), "identity") for x in (2.0, [2**0.5]))
    kappa, zero = Input(torch.tensor(-110.0), "softplus"), torch.zeros(1, 1)
    q = NIW._from_head(zero[0], kappa, two, root, zero[0, :0]).expand((3,))
    assert em.inner_loss(q, torch.ones(3, 1)).item() == pytest.approx(55.634, abs=1e-3)
    q = NIW._from_head(zero[0], two, Input(torch.tensor(-17.0), "1+softplus"), root, zero[0, :0])
    assert q.mean[1, 0].item() == pytest.approx(math.exp(17), rel=1e-6)


def test_a_head_gives_its_factor_in_units_of_the_diagonal():
    one, lower = Input(torch.zeros(()), "exp"), torch.tensor([0.5])
    q = NIW._from_head(
        torch.zeros(2), one, one, Input(torch.tensor([2.0, 3.0]).log(), "exp"), lower
    )
    assert_close(q.scale_tril, torch.tensor([[2.0, 0.0], [1.0, 3.0]]))
    same = NIW(q.loc, q.kappa, q.df, q.scale)
    assert_close((q.variance, q.entropy()), (same.variance, same.entropy()))
    assert kl_divergence(q, same) + kl_divergence(same, q) < 1e-12


def test_kl_is_zero_at_equality_and_never_negative():
    loc, kappa, df, scale = draw(200, dtype=torch.float32)
    q = NIW(loc, 1e9 * kappa, 1e9 * df, scale)
    assert (kl_divergence(q, q) == 0).all()
    nearby = NIW(loc, q.kappa * (1 + 2e-7), q.df * (1 + 2e-7), scale * (1 + 2e-7))
    assert (kl_divergence(q, nearby) > 0).all()


def test_moments_that_do_not_exist():
    q = NIW([1.0, 1.0], 1.0, torch.tensor([2.0, 3.0, 5.0, 6.0]), EYE)
    assert q.mean[:, 0, 0].isnan().tolist() == [True, False, False, False]
    assert_close(
        q.mean[1, 1:], torch.tensor([[math.inf, math.nan], [math.nan, math.inf]]), equal_nan=True
    )
    assert q.variance[:, 0, 0].isinf().tolist() == [True, True, False, False]
    assert q.variance[:, 2, 0].isinf().tolist() == [True, True, True, False]
    expected = torch.tensor([math.nan, math.inf, 1, 2 / 3])
    assert_close(q.predictive().variance[:, 0], expected, equal_nan=True)


def test_draws_have_the_right_marginals_and_gradients():
    parameters = draw(size=4)
    df = parameters[2].requires_grad_()
    q = NIW(*parameters)
    theta = q.rsample((20_000,))
    parts = {"mean": theta[:, 0], "variance": theta[:, 1:].diagonal(dim1=-2, dim2=-1)}
    for name, marginal in q.marginals().items():
        assert marginal.batch_shape == (4,)
        levels = double([[0.1], [0.5], [0.9]])
        shares = (parts[name][:, None] <= marginal.icdf(levels)).double().mean(0)
        assert_close(shares, levels.expand(3, 4), atol=0.018, rtol=0)  # 5 standard errors
    # E Σ⁻¹ = vΨ⁻¹
    (slope,) = torch.autograd.grad((theta[:, 1:].inverse().mean(0) @ parameters[3]).trace(), df)
    assert slope.item() == pytest.approx(4, rel=0.02)


@pytest.mark.parametrize("excess", [1e-6, 1e-3, 1e12])
def test_draws_are_finite(excess):
    q = NIW([0.0, 0.0], 1e-8, 1 + excess, [[1e12, 1e11], [1e11, 1e12]])
    assert q.sample((300,)).isfinite().all()
    assert q.predictive().sample((300,)).isfinite().all()


def test_posterior():
    (loc, kappa, df, scale), y = draw(2), torch.randn(7, 3).double()
    q, gap = NIW(loc, kappa, df, scale), (y.mean(0) - loc).unsqueeze(-1)
    expected = scale + 6 * y.T.cov() + (7 * kappa / (7 + kappa))[:, None, None] * gap @ gap.mT
    for updated in q.posterior(y), q.posterior(y[:3]).posterior(y[3:3]).posterior(y[3:]):
        assert_close((updated.kappa, updated.df, updated.scale), (kappa + 7, df + 7, expected))
        assert_close(updated.loc, (kappa[:, None] * loc + y.sum(0)) / (kappa[:, None] + 7))
        assert_close(updated.scale_tril, torch.linalg.cholesky(expected))


def test_a_far_observation_keeps_the_posterior_positive_definite():
    updated = NIW([0.0, 0.0], 1.0, 3.0, 1e-8 * torch.eye(2)).posterior([[1e6, 1e6]])
    # The determinant of εI + rrᵀ/2 is ε(ε + ‖r‖²/2).
    assert updated.scale_tril.diagonal().prod().item() == pytest.approx(100, rel=1e-6)


@pytest.mark.parametrize("evidence", [1.0, 1e10])
def test_fit_recovers_the_parameters(evidence):
    loc, kappa, df, scale = draw(2)
    q = NIW(loc, evidence * kappa, evidence * df, evidence * scale)
    fitted = NIW.fit(q.sample((4000,)))
    assert fitted.batch_shape == (2,)
    assert (kl_divergence(q, fitted) < 0.01).all()  # about 11 parameters/(2·4000) is expected


def test_fit_is_a_stationary_point_of_the_likelihood():
    theta = NIW(*draw()).sample((6,))
    fitted = NIW.fit(theta)
    parameters = [getattr(fitted, name).requires_grad_() for name in fitted.arg_constraints]
    for gradient in torch.autograd.grad(NIW(*parameters).log_prob(theta).mean(), parameters):
        assert gradient.abs().max() < 1e-11


def test_shapes_dtypes_and_copies(loss):
    loc, kappa, df, scale = draw(dtype=torch.float32)
    q = NIW(loc.expand(5, 1, 3), kappa.expand(2), df, scale)
    assert (q.batch_shape, q.event_shape, q.observation_shape) == ((5, 2), (4, 3), (3,))
    assert q.expand((7, 5, 2)).sample((6,)).shape == (6, 7, 5, 2, 4, 3)
    assert q.predictive().expand((7, 5, 2)).sample().shape == (7, 5, 2, 3)
    assert q.expected_log_likelihood(torch.zeros(9, 1, 1, 3)).shape == (9, 5, 2)
    assert torch.equal(q.scale[0, 0], scale)
    assert torch.equal(copy.deepcopy(q).entropy(), q.entropy())
    assert all(name in repr(q) for name in ("loc", "kappa", "df", "scale"))
    assert loss(q, torch.zeros(5, 2, 3).double()).dtype == torch.float64
    assert loss(NIW(*draw(0)), torch.zeros(0, 3)) == 0
    half = NIW(*[torch.tensor(x, dtype=torch.bfloat16) for x in ([0], 100, 200, [[200]])])
    assert_close(em.inner_loss(half, [1]), torch.tensor(1.42), atol=5e-3, rtol=0)


def test_unchecked_a_bad_scale_gives_nan():
    q = NIW([0.0, 0.0], 1.0, 3.0, [EYE, [[1.0, 2.0], [2.0, 1.0]]], validate_args=False)
    assert em.inner_loss(q, torch.ones(2, 2), reduction="none").isnan().tolist() == [False, True]


GOOD = NIW([0, 0], 1, [3, 4, 5], EYE)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: NIW([0, 0], 1, 3, [EYE, [[1, 2], [2, 1]]]), r"scale .*definite.*2.0.*index \[1\]"),
        (lambda: NIW([0, 0], 1, 3, [[1, 0.5], [0, 1]]), "scale must be symmetric"),
        (lambda: NIW([0, 0], 1, 3, [[1, 0], [0, math.inf]]), "scale .*inf"),
        (lambda: NIW([0, 0], 1, 3, scale_tril=[[1, 2], [0, 1]]), "scale_tril .*triangular, got 2"),
        (lambda: NIW([0, 0], 1, 3, scale_tril=[[1, 0], [0, -1]]), "scale_tril .*diagonal, got -1"),
        (lambda: NIW([0, 0], 1, 1, EYE), "df must be above D − 1 = 1, got 1"),
        (lambda: NIW([0, 0], 0, 3, EYE), "kappa .* got 0"),
        (lambda: NIW([0, math.nan], 1, 3, EYE), "loc .* got nan"),
        (lambda: NIW([0, 0], 1, 3), "exactly one"),
        (lambda: NIW([0, 0], 1, 3, EYE, EYE), "exactly one"),
        (lambda: NIW(0, 1, 3, EYE), r"loc must have shape \[..., D\]"),
        (lambda: NIW([0], 1, 3, EYE, validate_args=False), r"\[..., 1, 1\].*\[2, 2\]"),
        (lambda: NIW([0, 0], [1, 1], [3, 3, 3], EYE), r"kappa \[2\], df \[3\]"),
        (lambda: em.inner_loss(GOOD, torch.zeros(3, 1)), r"\[3, 1\].*\[3, 2\]"),
        (lambda: em.outer_loss(GOOD, torch.zeros(2)), r"\[2\].*\[3, 2\]"),
        (lambda: em.inner_loss(GOOD, torch.full((3, 2), math.nan)), "y must be finite"),
        (lambda: GOOD.log_prob([[0, 0], [1, 2], [2, 1]]), "value must be in the support"),
        (lambda: GOOD.predictive().log_prob([0, 0, 0]), r"\[..., 2\], got \[3\]"),
        (lambda: kl_divergence(GOOD, NIW([0], 1, 3, [[1]])), r"\[3, 2\] and \[2, 1\]"),
        (lambda: kl_divergence(GOOD, NIW([0, 0], 1, [3, 3], EYE)), r"p \[3\], q \[2\]"),
        (lambda: NIW.fit(torch.ones(5, 2, 2)), r"D \+ 1, D\] with n ≥ 2, got \[5, 2, 2\]"),
        (lambda: NIW.fit(torch.ones(5, 3, 2)), "covariance must be symmetric positive definite"),
        (lambda: NIW.fit([[[0], [1]], [[1], [1]]]), "covariance must be different"),
        (lambda: NIW.fit([[[0], [1]], [[0], [2]]]), "mean must be different"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
