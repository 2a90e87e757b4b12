"""Marginals, and the cdf, quantiles and intervals of every scalar law."""

import copy
import math

import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import evidential_math as em
from evidential_math.kernels.evaluate import Input
from evidential_math.special import incomplete

NIG = em.NormalInverseGamma


def student(gamma, nu, alpha, beta, noise=0):
    return stats.t(2 * alpha, gamma, (beta / alpha * (noise + 1 / nu)) ** 0.5)


class Law:
    """One of the library's scalar laws, with SciPy's counterpart."""

    def __init__(self, family, key, reference):
        self.family, self.key, self.reference = family, key, reference

    def __call__(self, *parameters, **options):
        return self.of(self.family(*parameters, **options))

    def of(self, q):
        return q.marginals()[self.key] if self.key else q.predictive()

    def parameters(self, low=0.3, high=20, rows=4, dtype=torch.float64):
        """Shaped so that the law's batch is [rows, 3]."""
        logs = torch.empty(len(self.family.arg_constraints), rows, 3, dtype=torch.float64)
        return list(logs.uniform_(math.log(low), math.log(high)).exp().to(dtype))


CONTINUOUS = {
    "class": Law(em.Dirichlet, "probs", lambda a: stats.beta(a, a.sum(-1, keepdims=True) - a)),
    "probability": Law(em.Beta, "probs", stats.beta),
    "rate": Law(em.Gamma, "rate", lambda a, b: stats.gamma(a, scale=1 / b)),
    "mean": Law(NIG, "mean", student),
    "variance": Law(NIG, "variance", lambda _, __, a, b: stats.invgamma(a, scale=b)),
    "real": Law(NIG, None, lambda *x: student(*x, noise=1)),
}
DISCRETE = {
    "label": Law(em.Beta, None, lambda a, b: stats.bernoulli(a / (a + b))),
    "count": Law(em.Gamma, None, lambda a, b: stats.nbinom(a, b / (1 + b))),
}


def each(laws):
    return pytest.mark.parametrize("law", laws.values(), ids=laws)


every_law, continuous = each(CONTINUOUS | DISCRETE), each(CONTINUOUS)


def agree(ours, theirs, rtol=1e-10):
    assert_close(ours, torch.as_tensor(theirs), rtol=rtol, atol=0)


@every_law
def test_agrees_with_scipy(law):
    parameters = law.parameters(low=0.6)
    ours, theirs = law(*parameters), law.reference(*(x.numpy() for x in parameters))
    p = torch.tensor([1e-9, 0.03, 0.4, 0.77], dtype=torch.float64).view(4, 1, 1)
    x = ours.icdf(p)
    assert isinstance(ours, torch.distributions.Distribution)
    assert (ours.batch_shape, x.shape) == ((4, 3), (4, 4, 3))
    agree(x, theirs.ppf(p.numpy()), rtol=1e-8)
    agree(ours.cdf(x), theirs.cdf(x.numpy()))
    agree(torch.stack(ours.interval(0.8)), torch.stack([ours.icdf(0.1), ours.icdf(0.9)]))
    log_density = theirs.logpmf if law in DISCRETE.values() else theirs.logpdf
    agree(ours.log_prob(x), log_density(x.numpy()))
    agree(ours.mean, theirs.mean())
    agree(ours.variance, theirs.var())


@every_law
def test_entropy(law):
    parameters = law.parameters(low=1, high=4)
    agree(
        law(*parameters).entropy(), law.reference(*(x.numpy() for x in parameters)).entropy(), 1e-8
    )


@continuous
def test_draws_follow_the_cdf(law):
    ours = law(*law.parameters(low=1, rows=1))
    assert stats.kstest(ours.cdf(ours.sample((1000,))).flatten(), "uniform").pvalue > 1e-4


def test_draws_of_a_class_stay_inside_the_support():
    probs = em.Dirichlet([1e-4, 1e-4]).marginals()["probs"]
    assert probs.log_prob(probs.sample((100,))).isfinite().all()


@pytest.mark.parametrize(
    ("alpha", "half_width"), [(2.0, 2.776445), (1.0, 2**0.5 * 4.302653), (0.5, 2 * 12.706205)]
)
def test_predictive_interval(alpha, half_width):
    low, high = NIG(0.0, 1.0, alpha, 1.0).predictive().interval()
    expected = torch.tensor(half_width)
    assert_close((low, high), (-expected, expected))


@pytest.mark.parametrize("alpha", [1 + 1e-7, 1 - 1e-7, 0.1, 0.03])
def test_intervals_are_finite_where_the_variance_is_not(alpha):
    q = NIG(0.0, 1.0, alpha, 1.0)
    for law in q.predictive(), q.marginals()["mean"]:
        assert torch.stack(law.interval(0.9)).isfinite().all()


def test_a_quantile_out_of_range_is_rounded():
    assert NIG(0.0, 1.0, 1e-8, 1.0).predictive().interval() == (-math.inf, math.inf)
    assert em.Gamma(1e-8, 1.0).icdf(0.5) == 0


def test_a_dominant_class_keeps_the_others():
    probs = em.Dirichlet([1e12, 0.5, 0.5]).marginals()["probs"]
    assert_close(probs.concentration0, torch.tensor([1.0, 1e12, 1e12]))
    x = torch.tensor(1 - 2.0**-40, dtype=torch.float64)
    assert probs.cdf(x)[0].item() == pytest.approx(math.exp(-probs.concentration1[0] * 2.0**-40))


@every_law
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_whole_range_is_ordered_with_finite_gradients(law, dtype):
    parameters = [x.requires_grad_() for x in law.parameters(1e-8, 1e12, 60, dtype)]
    ours = law(*parameters)
    x = ours.icdf(torch.tensor([1e-20, 0.01, 0.5, 0.9], dtype=dtype).view(4, 1, 1)).detach()
    assert (x[1:] >= x[:-1]).all()
    cdf = ours.cdf(torch.cat([x, torch.rand(1, 60, 3, dtype=dtype) ** 8]))
    assert cdf.dtype == x.dtype == dtype
    assert ((cdf >= 0) & (cdf <= 1)).all()
    for gradient in torch.autograd.grad(cdf.sum(), parameters, materialize_grads=True):
        assert gradient.isfinite().all()


@every_law
@pytest.mark.parametrize("link", ["exp", "softplus"])
def test_saturated_head(law, link):
    raws = [(240 * torch.rand(40, 3) - 120).requires_grad_() for _ in law.family.arg_constraints]
    inputs = [Input(x, link) for x in raws]
    if law.family is NIG:
        inputs[0] = Input(raws[0])
    ours = law.of(law.family._from_inputs(inputs))
    low, high = ours.interval()
    assert (low <= high).all()
    gradients = torch.autograd.grad(ours.cdf(0.3).sum(), raws, materialize_grads=True)
    assert torch.stack(gradients).isfinite().all()


@every_law
def test_ends_of_the_support(law):
    parameters = [x.requires_grad_() for x in law.parameters()]
    ours = law(*parameters)
    low, high = law.reference(*(x.detach().numpy() for x in parameters)).support()
    assert (ours.icdf(0) == torch.as_tensor(low)).all()
    assert (ours.icdf(1) == torch.as_tensor(high)).all()
    below, above = ours.cdf(-math.inf), ours.cdf(math.inf)
    assert (below == 0).all()
    assert (above == 1).all()
    gradients = torch.autograd.grad((below + above).sum(), parameters, materialize_grads=True)
    assert (torch.stack(gradients) == 0).all()


@each(DISCRETE)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_quantile_of_a_step_is_that_step(law, dtype):
    ours = law(*law.parameters(rows=30, dtype=dtype))
    k = ours.icdf(0.6)
    assert torch.equal(ours.icdf(ours.cdf(k)), k)
    assert torch.equal(ours.cdf(k + 0.5), ours.cdf(k))


@continuous
@pytest.mark.parametrize("method", ["cdf", "icdf"])
def test_first_and_second_derivatives(law, method):
    inputs = [x.requires_grad_() for x in (*law.parameters(high=3, rows=1), torch.rand(3).double())]

    def function(*inputs):
        return getattr(law(*inputs[:-1]), method)(inputs[-1])

    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_derivatives_at_the_centre_of_students_t():
    predictive = NIG(1.0, 1.0, 2.0, 4.0).predictive()
    x, p = torch.tensor(1.0, requires_grad=True), torch.tensor(0.5, requires_grad=True)
    (predictive.cdf(x) + predictive.icdf(p)).backward()
    assert_close((x.grad, p.grad), (torch.tensor(3 / 16), torch.tensor(16 / 3)))


def test_gradient_of_a_cdf_near_underflow():
    beta = torch.tensor(680.0, dtype=torch.float64, requires_grad=True)
    cdf = NIG(0.0, 1.0, 1.0, beta).marginals()["variance"].cdf(1.0)  # exp(−β)
    assert_close(torch.autograd.grad(cdf, beta)[0], -(-beta).exp(), rtol=1e-10, atol=0)


def test_function_transforms():
    def median(alpha):
        return em.Gamma(alpha, 2.0).icdf(0.5)

    alpha = torch.tensor([0.4, 7.0], requires_grad=True)
    (expected,) = torch.autograd.grad(median(alpha).sum(), alpha)
    assert_close(torch.func.vmap(torch.func.grad(median))(alpha), expected)


@pytest.mark.parametrize("method", ["cdf", "icdf"])
def test_blocks_change_nothing(method, monkeypatch):
    parameters = [x.requires_grad_() for x in CONTINUOUS["probability"].parameters()]

    def run():
        result = getattr(em.Beta(*parameters), method)(0.3)
        return result, torch.autograd.grad(result.square().sum(), parameters)

    whole = run()
    monkeypatch.setattr(incomplete, "_BLOCK", 5)
    assert_close(run(), whole, rtol=1e-12, atol=0)


@every_law
def test_shapes_dtypes_and_devices(law):
    ours = law(*law.parameters(dtype=torch.bfloat16))
    assert ours.cdf(0.5).dtype == ours.icdf(0.5).dtype == ours.mean.dtype == torch.float32
    assert ours.cdf(torch.ones(3).double()).dtype == torch.float64
    assert ours.interval(torch.tensor([0.5, 0.9]).view(2, 1, 1))[0].shape == (2, 4, 3)
    assert torch.equal(ours.expand((2, 4, 3)).cdf(0.5)[1], copy.deepcopy(ours).cdf(0.5))
    assert law(*law.parameters(rows=0)).icdf(0.5).shape == (0, 3)
    assert law(*(x.to("meta") for x in law.parameters())).cdf(0.5).is_meta


@every_law
def test_bad_arguments(law):
    parameters = law.parameters()
    ours = law(*parameters)
    with pytest.raises(ValueError, match=r"value must be a probability, got 1\.5"):
        ours.icdf(1.5)
    with pytest.raises(ValueError, match="level must be a probability, got 95"):
        ours.interval(95)
    with pytest.raises(ValueError, match="value must be a number, got nan"):
        ours.cdf(math.nan)
    with pytest.raises(ValueError, match=r"value \[4\], batch \[4, 3\]"):
        ours.cdf(torch.zeros(4))
    unchecked = law(*parameters, validate_args=False)
    assert unchecked.icdf(1.5).isnan().all()
    assert unchecked.cdf(math.nan).isnan().all()
