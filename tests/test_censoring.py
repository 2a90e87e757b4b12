"""The loss of censored targets."""

import math
from math import inf, nan

import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import evidential_math as em
from evidential_math.censoring import censored_loss
from evidential_math.kernels.evaluate import Input

NIG = em.NormalInverseGamma
# Left, right, two-sided, observed, unbounded, and a single count.
LOWER = torch.tensor([-inf, 2, 1, 3, -inf, 4], dtype=torch.float64)
UPPER = torch.tensor([1, inf, 6, 3, inf, 5], dtype=torch.float64)


def double(*values):
    return [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in values]


@pytest.fixture(params=[NIG, em.Gamma])
def family(request):
    return request.param


@pytest.fixture
def parameters(family):
    return [(0.3 + 3 * torch.rand(6).double()).requires_grad_() for _ in family.arg_constraints]


def test_reference_value_with_gradients():
    parameters = [torch.tensor(x, requires_grad=True) for x in (0.0, 1.0, 2.0, 1.0)]
    loss = censored_loss(NIG(*parameters), lower=2.0)
    assert_close(loss, torch.tensor(2.84631))
    assert all(g.isfinite() and g != 0 for g in torch.autograd.grad(loss, parameters))


def test_every_kind_in_one_batch(family, parameters):
    *location, alpha, beta = (x.detach().numpy() for x in parameters)
    if family is NIG:
        law = stats.t(2 * alpha, location[0], (beta / alpha * (1 + 1 / location[1])) ** 0.5)
    else:
        law = stats.nbinom(alpha, beta / (1 + beta))
    expected = torch.tensor(law.cdf(UPPER) - law.cdf(LOWER))
    expected[3] = (law.pdf if family is NIG else law.pmf)(3)[3]
    losses = censored_loss(family(*parameters), LOWER, UPPER, reduction="none")
    assert_close(losses, -expected.log(), rtol=1e-10, atol=0)


def test_first_and_second_derivatives(family, parameters):
    def losses(*parameters):
        return censored_loss(family(*parameters), LOWER, UPPER, reduction="none")

    assert torch.autograd.gradcheck(losses, parameters)
    assert torch.autograd.gradgradcheck(losses, parameters, fast_mode=True)


def test_gradient_in_real_bounds():
    q, bounds = NIG(*double(0.0, 1.0, 0.7, 1.0)), double([-3, 0, 0.1, 5], [-1, 0.2, 0.15, 5.001])
    assert torch.autograd.gradcheck(lambda *x: censored_loss(q, *x), bounds, eps=1e-8)


def test_observed_values_give_the_inner_loss_with_its_options(family, parameters):
    q, y = family(*parameters), torch.arange(6.0)
    options = {"entropy_weight": 0.2, "sample_weight": torch.rand(6), "mask": y != 2}
    for reduction in "mean", "sum", "none":
        expected = em.inner_loss(q, y, reduction=reduction, **options)
        assert_close(censored_loss(q, y, y, reduction=reduction, **options), expected)


@pytest.mark.parametrize("kept", [5, 0])
def test_masked_bounds_may_be_nan(family, parameters, kept):
    mask = torch.arange(6) < kept
    loss = censored_loss(
        family(*parameters), LOWER.where(mask, nan), UPPER.where(mask, nan), mask=mask
    )
    rest = family(*(x[:kept] for x in parameters))
    assert_close(loss, censored_loss(rest, LOWER[:kept], UPPER[:kept]))
    gradients = torch.stack(torch.autograd.grad(loss, parameters))
    assert gradients.isfinite().all()
    assert (gradients[:, kept:] == 0).all()


def test_where_the_probability_underflows():
    # At this evidence the predictive is Gaussian; a Gamma with α = 1 gives a geometric law.
    assert censored_loss(NIG(0.0, 1e12, 1e12, 1e12), 300.0).item() == pytest.approx(
        -stats.norm.logsf(300), rel=1e-6
    )
    assert censored_loss(em.Gamma(1.0, 3.0), 10**9).item() == pytest.approx((1e9 + 1) * math.log(4))


@pytest.mark.parametrize("start", [0.0, 1.0, 50.0])
def test_narrow_interval_is_the_density_times_its_width(start):
    parameters = double(0.3, 1.0, 2.0, 1.0)
    q, (lower, upper) = NIG(*parameters), double(start, math.nextafter(start + 1e-200, inf))
    loss, expected = censored_loss(q, lower, upper), em.inner_loss(q, lower) - (upper - lower).log()
    assert_close(loss, expected, rtol=1e-13, atol=0)
    assert_close(torch.autograd.grad(loss, parameters), torch.autograd.grad(expected, parameters))


@pytest.mark.parametrize("width", [1, 2, 3, 20, 2000])
def test_a_few_counts_among_a_billion(width):
    q = em.Gamma(*double(1e4, 1e-5))
    counts = 10**9 + torch.arange(1, width + 1)
    expected = -q.predictive().log_prob(counts).logsumexp(0)
    assert_close(censored_loss(q, counts[0] - 1, counts[-1]), expected, rtol=1e-10, atol=0)


@pytest.mark.parametrize("link", ["identity", "softplus"])
def test_finite_over_the_whole_range(family, link):
    n = 300
    raws = [
        (10 ** (20 * torch.rand(n) - 8) if link == "identity" else 240 * torch.rand(n) - 120)
        for _ in family.arg_constraints
    ]
    inputs = [Input(x.requires_grad_(), link) for x in raws]
    if family is NIG:
        inputs[0] = Input(raws[0])
    lower, width = (10 ** (7 * torch.rand(2, n) - 1)).round()
    kind = torch.rand(n)
    bounds = lower.where(kind > 0.2, -inf), (lower + width).where(kind < 0.8, inf)
    loss = censored_loss(family._from_inputs(inputs), *bounds)
    assert loss.dtype == torch.float32
    assert loss.isfinite()
    assert torch.stack(torch.autograd.grad(loss, raws)).isfinite().all()


def test_training_corrects_for_a_detection_limit():
    y = 1 + torch.randn(400)
    lower, upper = y.where(y > 1, -inf), y.clamp(min=1)
    raw = torch.zeros(2, requires_grad=True)
    optimiser = torch.optim.LBFGS([raw], line_search_fn="strong_wolfe")

    def closure():
        optimiser.zero_grad()
        loss = censored_loss(NIG(raw[0], 1e3, 1e3, 1e3 * raw[1].exp()), lower, upper)
        loss.backward()
        return loss

    optimiser.step(closure)
    assert_close(raw.detach(), torch.tensor([1.0, 0.0]), rtol=0, atol=0.2)
    assert upper.mean() > 1.3  # what taking the limit for the value would give


@pytest.mark.parametrize(
    ("family", "lower", "upper", "message"),
    [
        (NIG, 2.0, 1.0, "lower must be at most upper, got 2"),
        (NIG, nan, 1.0, "lower must be finite or -inf, got nan"),
        (NIG, inf, inf, "lower must be finite or -inf, got inf"),
        (NIG, 0.0, nan, "upper must be finite or inf, got nan"),
        (em.Gamma, 0.5, 2, r"lower must be a count .* got 0\.5"),
        (em.Gamma, -2, 2, "lower must be a count .* got -2"),
        (em.Gamma, -inf, -1, "upper must be a count or inf, got -1"),
    ],
)
def test_bad_bounds(family, lower, upper, message):
    ones = [1.0] * len(family.arg_constraints)
    with pytest.raises(ValueError, match=message):
        censored_loss(family(*ones), lower, upper)
    assert censored_loss(family(*ones, validate_args=False), lower, upper).isnan()


def test_bounds_do_not_broadcast(family, parameters):
    q = family(*parameters)
    assert censored_loss(q, -1, UPPER, reduction="none").shape == (6,)
    with pytest.raises(ValueError, match=r"lower has shape \[6, 1\] .* batch shape \[6\]"):
        censored_loss(q, LOWER.unsqueeze(-1))
    with pytest.raises(ValueError, match=r"lower has shape \[\] and upper \[\]"):
        censored_loss(q, 1)


def test_bad_options():
    with pytest.raises(TypeError, match=r"NormalInverseGamma or Gamma, got .*Beta"):
        censored_loss(em.Beta(1.0, 1.0), 0)
    with pytest.raises(ValueError, match=r"reduction must be .* got 'avg'"):
        censored_loss(em.Gamma(1.0, 1.0), 0, reduction="avg")
