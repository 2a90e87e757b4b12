"""The public suite of laws, on a family written as a user would write it."""

import math

import pytest
import torch
from evidential_math.verification import laws, strategies
from torch.distributions import Normal, constraints, register_kl

import evidential_math as em


class NormalMean(em.Family):
    """N(loc, variance) over the mean of a Gaussian of variance 1."""

    arg_constraints = {"loc": constraints.real, "variance": constraints.positive}
    support = constraints.real
    variance = None

    def __init__(self, loc, variance, validate_args=None):
        dtype = torch.promote_types(loc.dtype, torch.float32)
        self.loc, self.variance = torch.broadcast_tensors(loc.to(dtype), variance.to(dtype))
        self.normal = Normal(self.loc, self.variance.sqrt())
        super().__init__(self.loc.shape, validate_args=validate_args)

    def expand(self, shape):
        return type(self)(self.loc.expand(shape), self.variance.expand(shape))

    def rsample(self, shape=()):
        return self.normal.rsample(shape)

    def log_prob(self, value):
        return self.normal.log_prob(value)

    def entropy(self):
        return self.normal.entropy()

    def predictive(self):
        return Normal(self.loc, (1 + self.variance).sqrt())

    def expected_log_likelihood(self, y):
        return -0.5 * ((y - self.loc) ** 2 + self.variance + math.log(2 * math.pi))

    def posterior(self, observations):
        variance = 1 / (1 / self.variance + len(observations))
        return type(self)(variance * (self.loc / self.variance + observations.sum(0)), variance)


@register_kl(NormalMean, NormalMean)
def _kl(p, q):
    return torch.distributions.kl_divergence(p.normal, q.normal) + getattr(p, "kl_offset", 0)


def shift(q, y, k):
    return type(q)(q.loc - y, q.variance), 0 * y, 0.0


def subject(family):
    return laws.Subject(
        family, symmetries={"shifting": shift}, positive=strategies.positive(0.1, 100)
    )


def test_a_correct_family_passes():
    laws.check(subject(NormalMean), examples=8)


def on_torch():
    return em.kernels.backends.choose(torch.device("cpu")) == "torch"


FAULTS = {
    "kl": {"kl_offset": 1e-9},
    "jensen": {"expected_log_likelihood": lambda q, y: Normal(q.loc, 1).log_prob(y)},
    "normalisation": {"log_prob": lambda q, x: q.normal.log_prob(x) + 0.1},
    "conjugacy": {"posterior": lambda q, y: type(q)(y.mean(0), q.variance / 2)},
    "symmetries": {"predictive": lambda q: Normal(1.01 * q.loc, 1 + q.variance)},
    "batch-independence": {"entropy": lambda q: q.normal.entropy() + q.variance.mean()},
    "shapes": {"log_prob": lambda q, x: q.normal.log_prob(x).sum(-1)},
    "dtypes": {"entropy": lambda q: q.normal.entropy().double()},
    "backends": {"entropy": lambda q: q.normal.entropy() + 1e-9 * on_torch()},
    "gradients": {"entropy": lambda q: q.normal.entropy() + q.variance.detach()},
}


@pytest.mark.parametrize("law", laws.LAWS)
def test_each_law_catches_its_fault(law, monkeypatch):
    monkeypatch.setattr("evidential_math.verification.numerics.search.SHRINKING_SECONDS", 0)
    with pytest.raises(AssertionError, match=f"Faulty breaks the law '{law}' at"):
        laws.check(subject(type("Faulty", (NormalMean,), FAULTS[law])), [law])


def test_an_unknown_law_is_named():
    with pytest.raises(ValueError, match="'jenson'"):
        laws.check(subject(NormalMean), ["jenson"])


def test_the_losses_serve_a_new_family():
    loc = torch.zeros(3, requires_grad=True)
    q, y = NormalMean(loc, torch.ones(3)), torch.tensor([1.0, math.nan, 3.0])
    value = em.outer_loss(q, y, mask=y.isfinite(), entropy_weight=0.5)
    assert value.item() == pytest.approx(3 + 0.25 * math.log(2 * math.pi) - 0.25)
    assert torch.autograd.grad(value, loc)[0].tolist() == [-0.5, 0, -1.5]
    with pytest.raises(NotImplementedError, match="NormalMean has no 'squared' loss"):
        em.outer_loss(q, torch.ones(3), base="squared")
