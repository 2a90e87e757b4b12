"""The heads of the families, and their first-order twins."""

import math

import pytest
import torch
from torch import distributions
from torch.nn.functional import softplus
from torch.testing import assert_close

import evidential_math as em

# The size argument of each head, and a target for one element.
SECOND_ORDER = {
    em.nn.DirichletHead: (3, 1),
    em.nn.BetaHead: (2, [1, 0]),
    em.nn.NormalInverseGammaHead: (2, [0.5, -1.0]),
    em.nn.GammaHead: (2, [0, 3]),
    em.nn.NormalInverseWishartHead: (2, [0.5, -1.0]),
}
FIRST_ORDER = {
    em.nn.CategoricalHead: (3, 1),
    em.nn.BernoulliHead: (2, [1, 0]),
    em.nn.NormalHead: (2, [0.5, -1.0]),
    em.nn.PoissonHead: (2, [0, 3]),
    em.nn.MultivariateNormalHead: (2, [0.5, -1.0]),
}
HEADS = SECOND_ORDER | FIRST_ORDER
ACTIVATIONS = {"softplus": softplus, "exp": torch.exp}


def nll(kind, prediction):
    predictive = prediction.predictive() if kind in SECOND_ORDER else prediction
    return -predictive.log_prob(torch.tensor(HEADS[kind][1]))


@pytest.mark.parametrize("lower_bound", [0, 1])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_layout_of_the_raw_outputs(activation, lower_bound):
    def head(kind, size):
        made = kind(None, size, activation=activation, lower_bound=lower_bound)
        return made(z[:, : made.raw_features])

    z = torch.randn(5, 11)
    f = ACTIVATIONS[activation](z)
    bounded = lower_bound + f
    assert_close(head(em.nn.DirichletHead, 3).concentration, bounded[:, :3])
    q = head(em.nn.BetaHead, None)
    assert_close([q.concentration1, q.concentration0], [bounded[:, 0], bounded[:, 1]])
    q = head(em.nn.GammaHead, 1)
    assert_close([q.concentration, q.rate], [bounded[:, :1], f[:, 1:2]])
    q = head(em.nn.NormalInverseGammaHead, 2)
    assert_close(
        [q.gamma, q.nu, q.alpha, q.beta], [z[:, :2], f[:, 2:4], bounded[:, 4:6], f[:, 6:8]]
    )
    q, unit = head(em.nn.NormalInverseWishartHead, 3), torch.eye(3).repeat(5, 1, 1)
    unit[:, [1, 2, 2], [0, 0, 1]] = z[:, 6:9]
    assert_close(
        [q.loc, q.scale_tril, q.df, q.kappa],
        [z[:, :3], unit * f[:, None, 3:6], 2 + 2 * bounded[:, 9], f[:, 10]],
    )


@pytest.mark.parametrize("size", [1, 3])
def test_the_tied_wishart_head(size):
    free = em.nn.NormalInverseWishartHead(None, size)
    z = torch.randn(5, free.raw_features)
    q, tied = free(z), em.nn.NormalInverseWishartHead(None, size, df_per_kappa=4)(z[:, :-1])
    assert_close([tied.df, tied.kappa], [q.df, q.df / 4])
    assert_close(tied.scale, q.df[:, None, None] * q.scale)


@pytest.mark.parametrize("kind", HEADS)
def test_a_convolution_of_ones_own_equals_the_linear_layer(kind):
    head, bare = kind(4, HEADS[kind][0], dim=1), kind(None, HEADS[kind][0], dim=1)
    x = torch.randn(2, 4, 3, 5)
    raw = torch.conv2d(x, head.linear.weight[..., None, None], head.linear.bias)
    assert head(x).batch_shape[:3] == (2, 3, 5)
    assert_close(nll(kind, bare(raw)), nll(kind, head(x)))
    assert not list(bare.parameters())


@pytest.mark.parametrize("kind", HEADS)
def test_half_precision_gives_float32(kind):
    head, x = kind(4, HEADS[kind][0]), torch.randn(6, 4)
    with torch.autocast("cpu", torch.bfloat16):
        value, raw = nll(kind, head(x)), head.linear(x)
    assert raw.dtype == torch.bfloat16
    assert_close(value, nll(kind, kind(None, HEADS[kind][0])(raw.float())))


@pytest.mark.parametrize("level", [-200.0, 200.0])
@pytest.mark.parametrize("kind", SECOND_ORDER)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_saturation_in_float32_agrees_with_float64(kind, activation, level):
    head = kind(None, HEADS[kind][0], activation=activation, lower_bound=0)
    raw = level + torch.randn(4, head.raw_features)
    results = []
    for z in raw.clone().requires_grad_(), raw.double().requires_grad_():
        value = nll(kind, head(z))
        results.append([value.float(), torch.autograd.grad(value.sum(), z)[0].float()])
    assert all(x.isfinite().all() for x in results[0])
    assert_close(*results, rtol=1e-3, atol=1e-4)


def test_a_saturated_nu_has_the_exact_loss_and_comes_back(backend):
    one = math.log(math.e - 1)
    raw = torch.tensor([0.0, -110.0, one, one], requires_grad=True)
    loss = em.inner_loss(em.nn.NormalInverseGammaHead(None)(raw), 1.0)
    loss.backward()
    assert loss.item() == pytest.approx(55.634, abs=1e-3)
    assert raw.grad[1].item() == pytest.approx(-0.5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("level", [-17.0, -60.0])
def test_alpha_minus_one_survives(activation, level):
    raw = torch.tensor([0.0, 0.0, level, 0.0], requires_grad=True)
    q = em.nn.NormalInverseGammaHead(None, activation=activation)(raw)
    assert (q.beta / q.mean[1]).item() == pytest.approx(math.exp(level), rel=1e-5, abs=0)
    slope = torch.autograd.grad(q.alpha, raw)[0][2]
    assert slope.item() == pytest.approx(math.exp(level), rel=1e-5, abs=0)


def test_a_gradient_survives_a_slope_that_underflows(backend):
    raw = torch.tensor([1.0, 0.0, -120.0, -60.0], requires_grad=True)
    em.outer_loss(em.nn.NormalInverseGammaHead(None, activation="exp")(raw), 0.0).backward()
    assert raw.grad[2].item() == pytest.approx(0.5 * math.exp(-60), rel=1e-5, abs=0)


def test_a_large_softplus_keeps_its_slope_under_autograd():
    raw = torch.tensor([3e7, 12345.6], requires_grad=True)
    em.nn.GammaHead(None)(raw).mean.log().backward()
    assert_close(raw.grad * raw, torch.tensor([1.0, -1.0]))


@pytest.mark.parametrize("level", [-1.0, -20.0, -80.0])
def test_negative_logits_keep_a_gradient(loss, level):
    raw = torch.full((3,), level, requires_grad=True)
    loss(em.nn.DirichletHead(None, 3)(raw), 0).backward()
    assert raw.grad.sign().tolist() == [-1, 1, 1]


@pytest.mark.parametrize("kind", FIRST_ORDER)
def test_a_twin_agrees_with_torch(kind):
    head = kind(None, HEADS[kind][0])
    z = torch.randn(5, head.raw_features, dtype=torch.float64, requires_grad=True)
    ours = head(z)
    theirs = {
        em.nn.CategoricalHead: lambda: distributions.Categorical(logits=z),
        em.nn.BernoulliHead: lambda: distributions.Bernoulli(logits=z),
        em.nn.NormalHead: lambda: distributions.Normal(z[:, :2], softplus(z[:, 2:]).sqrt()),
        em.nn.PoissonHead: lambda: distributions.Poisson(softplus(z)),
        em.nn.MultivariateNormalHead: lambda: distributions.MultivariateNormal(
            z[:, :2], ours.covariance_matrix
        ),
    }[kind]()
    y = theirs.sample((3,))
    values = ours.expand((3, *ours.batch_shape)).log_prob(y), theirs.log_prob(y)
    assert isinstance(ours, type(theirs))
    assert_close(*values)
    assert_close(*[torch.autograd.grad(x.sum(), z, retain_graph=True) for x in values])
    assert_close(ours.variance, theirs.variance, equal_nan=True)


@pytest.mark.parametrize("gap", [0, 1e-16, 1e-12])
@pytest.mark.parametrize("kind", HEADS)
def test_the_kl_keeps_its_curvature_where_it_vanishes(kind, gap):
    """That is the Fisher information, which natural gradients and trust regions take from it."""
    head = kind(None, HEADS[kind][0])
    raw, direction = torch.randn(2, 50, head.raw_features, dtype=torch.float64)

    def kl(step):
        moved = head(raw + step[:, None] * direction)
        return distributions.kl_divergence(head(raw), moved).reshape(50, -1).sum(-1)

    step, h = raw.new_full((50,), gap, requires_grad=True), raw.new_full((50,), 2e-4)
    (slope,) = torch.autograd.grad(kl(step).sum(), step, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), step)
    assert_close(curvature, (kl(h) + kl(-h)) / h**2, rtol=1e-5, atol=1e-6)


def test_the_multivariate_twin_at_saturation():
    z = torch.tensor([0.0, 0.0, 300.0, -300.0, 2.0], requires_grad=True)
    p = em.nn.MultivariateNormalHead(None, 2, activation="exp")(z)
    value = -p.log_prob(torch.tensor([1.0, 2.0]))
    assert value.item() == pytest.approx(math.log(2 * math.pi), abs=1e-4)
    assert torch.autograd.grad(value, z)[0].tolist() == [0, 0, 0.5, 0.5, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: em.nn.DirichletHead(4, 1), "classes .* at least 2, got 1"),
        (lambda: em.nn.GammaHead(0), "in_features .* got 0"),
        (lambda: em.nn.GammaHead(4, 1.5), "outputs .* got 1.5"),
        (lambda: em.nn.BetaHead(4, activation="relu"), "activation .* got 'relu'"),
        (lambda: em.nn.BetaHead(4, lower_bound=-2), "lower_bound .* got -2"),
        (lambda: em.nn.NormalInverseWishartHead(4, 2, df_per_kappa=0), "df_per_kappa .* got 0"),
        (lambda: em.nn.GammaHead(4)(torch.ones(2, 5)), r"size 4 on axis -1, got shape \[2, 5\]"),
        (lambda: em.nn.GammaHead(None, dim=1)(torch.ones(2)), r"on axis 1, got shape \[2\]"),
        (lambda: em.nn.PoissonHead(None, 2)(torch.ones(2)).log_prob([1, 2, 3]), r"value \[3\]"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
