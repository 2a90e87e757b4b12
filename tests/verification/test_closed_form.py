"""`closed_form` on a user's own code, definitions and families."""

import math
import re
import runpy
from pathlib import Path

import pytest
import torch
from evidential_math.verification import laws, strategies
from evidential_math.verification.claim import Settings
from evidential_math.verification.functions import closed_form
from evidential_math.verification.numerics import monte_carlo
from torch import distributions
from torch.distributions import kl_divergence
from torch.nn.functional import one_hot

import evidential_math as em

QUICK = Settings("quick")
ABOVE_ONE = strategies.positive(1)
FLEXIBLE = runpy.run_path(str(Path(__file__).with_name("flexible_dirichlet.py")))
FlexibleDirichlet = FLEXIBLE["FlexibleDirichlet"]


@pytest.fixture(autouse=True)
def no_shrinking(monkeypatch):
    monkeypatch.setattr("evidential_math.verification.numerics.search.SHRINKING_SECONDS", 0)


def at_label(x, y):
    return x.gather(-1, y[:, None])[:, 0]


def test_the_laws_skip_by_name_what_a_family_lacks():
    subject = laws.Subject(FlexibleDirichlet, positive=strategies.positive(0.1, 100))
    with pytest.warns(UserWarning, match="not tested on kl"):
        skipped = laws.check(subject, examples=4)
    assert skipped == {"kl": "kl_divergence", "conjugacy": "posterior"}


@pytest.mark.parametrize("error", [0, 0.01])
def test_a_family_of_the_user_s_gets_quadrature_and_monte_carlo(error):
    subject = laws.Subject(FlexibleDirichlet, positive=strategies.positive(0.1, 100))
    routes = closed_form(
        lambda q, y: q.expected_log_likelihood(y) + error * q.tau,
        subject,
        lambda theta, y: at_label(theta, y).log(),
        QUICK,
    )
    assert routes.proof.holds is None
    assert [x.kind for x in routes] == ["numerical", "monte-carlo", "property"]
    assert routes.quadrature.holds is routes.monte_carlo.holds is bool(routes) is (not error)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda q: 1e-3 * q.beta.sqrt(), "the value is"),
        (lambda q: 0.1 * (q.nu - q.nu.detach()), "the derivative is"),
    ],
)
def test_a_wrong_outer_crps_of_a_nig(change, words):
    page = (Path(__file__).parents[2] / "docs/own-loss.md").read_text("utf-8")
    exec(re.search(r"^```python\n(import math.*?)^@claim", page, re.S | re.M)[1], manual := {})
    outer_crps, normal_crps = manual["outer_crps"], manual["normal_crps"]
    subject = laws.Subject(em.NormalInverseGamma, positive={"alpha": ABOVE_ONE})
    with em.kernels.use_backend("torch"):
        routes = closed_form(lambda q, y: outer_crps(q, y) + change(q), subject, normal_crps, QUICK)
    assert words in routes.quadrature.summary


def test_a_named_quantity_of_a_dirichlet_takes_a_narrower_range():
    def inner(q, y):
        a = 1 + (q.concentration - 1).relu()
        return a.sum(-1).log() - at_label(a, y).log()

    routes = closed_form(inner, laws.Subject(em.Dirichlet, positive=ABOVE_ONE), "inner-nll", QUICK)
    assert routes.proof.holds is routes.monte_carlo.holds is True


def test_a_mean_that_does_not_exist_is_no_pass():
    subject = laws.Subject(em.Gamma, positive=strategies.positive(0.5, 1))
    routes = closed_form(lambda q: q.rate, subject, lambda theta: (2 * theta).exp(), QUICK)
    assert not routes.quadrature


def test_an_integrand_is_proved_where_its_integral_converges():
    def squared_error(q, y):
        return (y - q.gamma) ** 2 + q.beta / (q.nu * (q.alpha - 1))

    routes = closed_form(
        squared_error, em.NormalInverseGamma, lambda theta, y: (y - theta[:, 0]) ** 2, QUICK
    )
    assert [(x.kind, x.holds) for x in routes][:2] == [("proof", True), ("monte-carlo", True)]
    assert routes.proof.scope.endswith("with alpha > 1")


@pytest.mark.parametrize("quantity", ["inner-squared", lambda theta, y: at_label(theta, y)])
def test_a_proof_covers_every_label(quantity):
    def first_class_only(q, y):
        if callable(quantity):
            return q.mean[:, 0]
        return em.inner_loss(q, 0 * y, base="squared", reduction="none")

    assert closed_form(first_class_only, em.Dirichlet, quantity, QUICK).proof.holds is False


def sensoy(q, y):
    """As it is often published: from the evidence, with a `relu`, and as a mean over the batch."""
    a = (q.concentration - 1).relu() + 1
    hot, total = one_hot(y, a.shape[-1]), a.sum(-1, keepdim=True)
    brier = ((hot - a / total) ** 2 + a * (total - a) / (total**2 * (total + 1))).sum(-1)
    masked = distributions.Dirichlet(hot + (1 - hot) * a)
    return (brier + 0.5 * kl_divergence(masked, distributions.Dirichlet(1 + 0 * a))).mean()


@pytest.mark.parametrize(
    ("numbers", "weights", "holds"),
    [
        (ABOVE_ONE, {"regularizer_weight": 0.5}, True),
        (ABOVE_ONE, {}, False),
        (strategies.positive(), {"regularizer_weight": 0.5}, False),
    ],
)
def test_a_published_objective_on_its_own_domain(numbers, weights, holds):
    subject = laws.Subject(em.Dirichlet, positive=numbers)
    routes = closed_form(sensoy, subject, "Sensoy2018", QUICK, **weights)
    assert routes.proof.holds is holds
    if holds:
        assert routes.monte_carlo
        assert "a_1 > 1" in routes.proof.scope
        assert routes.accuracy.summary.startswith("The formula is right, but it loses digits.")
        assert 1e3 <= routes.accuracy.figures["float32_fails_from"] <= 1e7


@pytest.mark.parametrize("stopped", [True, False])
def test_an_objective_that_stops_a_gradient(stopped):
    def oh(q, y):
        t, error = q.predictive(), (y - q.gamma).abs()
        clip = t.scale / torch.maximum(t.scale, error)
        clip = clip.detach() if stopped else clip
        return -t.log_prob(y) + 1e-4 * error * (2 * q.nu + q.alpha) + error**2 * clip

    routes = closed_form(oh, em.NormalInverseGamma, "Oh2022", QUICK)
    assert routes.accuracy.holds is stopped
    assert routes.monte_carlo or not stopped


def test_a_batch_must_give_the_mean_of_its_members():
    routes = closed_form(lambda q: q.mean.mean() * len(q.rate) ** 2, em.Gamma, "mean", QUICK)
    assert "neither the mean nor the sum" in routes.accuracy.summary


def test_an_error_of_torch_s_own_trigamma_is_named():
    subject = laws.Subject(em.Gamma, positive=strategies.positive(0.5, 3))
    routes = closed_form(
        lambda q: q.concentration.digamma() - q.rate.log(), subject, torch.log, QUICK
    )
    assert routes.proof
    assert not routes
    assert routes.accuracy.summary.startswith("The fault is in torch's own `polygamma`")


def entropy(q):
    a = q.concentration
    return a - q.rate.log() + a.lgamma() + (1 - a) * a.digamma()


def outer_nll(q, y):
    squares = q.alpha / q.beta * (y - q.gamma) ** 2 + 1 / q.nu
    return 0.5 * math.log(2 * math.pi) + (squares + q.beta.log() - q.alpha.digamma()) / 2


def inner_nll(q, y):
    return -q.mean[torch.arange(len(y)), y].log()


@pytest.mark.parametrize(
    ("function", "family", "quantity", "proof", "sampled"),
    [
        (entropy, em.Gamma, "entropy", True, True),
        (outer_nll, em.NormalInverseGamma, "outer-nll", True, True),
        (inner_nll, em.Dirichlet, "inner-nll", True, True),
        (lambda q: entropy(q) + 0.1, em.Gamma, "entropy", False, False),
        (lambda q: entropy(q) + 1e-9, em.Gamma, "entropy", False, True),
        (lambda q: entropy(q) + (q.rate - q.rate.detach() * 1), em.Gamma, "entropy", False, True),
        (
            lambda q: entropy(q) + (q.rate.clamp(min=0.12) - q.rate),
            em.Gamma,
            "entropy",
            False,
            True,
        ),
        (lambda q: entropy(q) + 0 * q.rate.atan(), em.Gamma, "entropy", None, True),
        (
            lambda q: entropy(q) + (7 * q.rate / q.rate).log() - math.log(7),
            em.Gamma,
            "entropy",
            None,
            True,
        ),
    ],
)
def test_a_hand_written_closed_form(function, family, quantity, proof, sampled):
    routes = closed_form(function, family, quantity, QUICK)
    assert (routes.proof.holds, routes.monte_carlo.holds) == (proof, sampled)
    assert proof is not False or routes.accuracy.summary.startswith("The formula is wrong")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((entropy, em.Gamma, "enthalpy"), "one of .*'entropy'"),
        ((entropy, "gamma", "entropy"), "such as em.Gamma"),
        ((entropy, em.Gamma, "posterior"), "2 numbers"),
        ((lambda q: entropy(q)[:, None], em.Gamma, "entropy"), "batch shape"),
        ((entropy, em.Gamma, lambda theta: theta.sum()), "the integrand must return"),
        ((entropy, em.Gamma, "Amini2020"), "defined for a NormalInverseGamma"),
        ((entropy, em.Dirichlet, "Malinin2019"), "more than q and y"),
        ((entropy, em.Dirichlet, "Kopetzki2021"), "regularizer_weight"),
        ((entropy, FlexibleDirichlet, "entropy"), "give an integrand"),
        ((entropy, laws.Subject(em.Gamma, positive={"beta": ABOVE_ONE}), "entropy"), "'rate'"),
    ],
)
def test_closed_form_names_bad_input(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        closed_form(*arguments, QUICK)


@pytest.mark.parametrize(("most", "holds"), [(5, False), (200, False), (None, True)])
def test_an_integrand_is_compared_at_many_classes_too(most, holds):
    def miss(q, y):
        a = q.concentration
        return (a[:, :most].sum(-1) - a.gather(-1, y[:, None])[:, 0]) / a.sum(-1)

    def integrand(theta, y):
        return 1 - theta.gather(-1, y[:, None])[:, 0]

    assert closed_form(miss, em.Dirichlet, integrand, QUICK).monte_carlo.holds is holds


def test_draws_that_are_all_equal_refute_only_a_wrong_value():
    for value, holds in (0.0, True), (1e-9, False):
        assert monte_carlo.compare([(torch.zeros(9).double().numpy(), value)], "It").holds is holds
