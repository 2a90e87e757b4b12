"""Answers are written in the order of the questions: y for yes, n for no, - for undecided."""

import functools
import math
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import digamma, lgamma, log
from torch.distributions import kl_divergence

import evidential_math as em
from evidential_math.audit.loss import LossError, audit_loss, laws
from evidential_math.audit.loss.probe import ProbedLoss, takes_n
from evidential_math.audit.loss.risk import Risk

ROOT = Path(__file__).parents[2]
HEAVY = {"labels": "student-t:5"}
inner, outer = em.inner_loss, em.outer_loss


def bonus(loss, strength):
    return functools.partial(loss, entropy_weight=strength)


def letters(audit):
    assert list(audit.answers) == [
        "identifiable", "collapses", "bounded", "depends_on_n", "proper", "stable"
    ]  # fmt: skip
    assert all(f.summary and f.searched for f in audit.findings.values())
    assert all(f.witness for f in audit.findings.values() if f.answer is not None)
    return "".join({True: "y", False: "n", None: "-"}[a] for a in audit.answers.values())


def member(family, row):
    values = {k: torch.tensor(v, dtype=torch.float64) for k, v in row["parameters"].items()}
    return family(**values)


FAMILIES = ["dirichlet", "beta", "gamma", "nig", "niw"]
KNOWN = {
    "inner dirichlet": (inner, "dirichlet", {}, "nnynny"),
    "inner nig": (inner, "nig", HEAVY, "nnynny"),
    "inner gamma": (inner, "gamma", {}, "ynynyy"),
    **{f"outer {f}": (outer, f, {}, "-yy-ny") for f in FAMILIES},
    **{f"outer {f} with entropy": (bonus(outer, 0.01), f, {}, "ynynny") for f in FAMILIES},
    "entropy over N": (lambda q, y: bonus(outer, 1 / len(y))(q, y), "dirichlet", {}, "ynyyny"),
    "inner gamma with entropy": (bonus(inner, 0.01), "gamma", {}, "-nn-ny"),
}


@functools.cache
def known(name):
    loss, family, options, _ = KNOWN[name]
    return audit_loss(loss, family, **options)


@pytest.mark.parametrize("name", KNOWN)
def test_the_answers_known_on_paper(name):
    assert letters(known(name)) == KNOWN[name][-1]


def student(q, y):
    twice = 2 * q.beta * (1 + q.nu)
    tail = (q.alpha + 0.5) * log(q.nu * (y - q.gamma) ** 2 + twice) - q.alpha * log(twice)
    return 0.5 * log(math.pi / q.nu) + tail + lgamma(q.alpha) - lgamma(q.alpha + 0.5)


def amini(q, y):
    return (student(q, y) + 0.01 * (y - q.gamma).abs() * (2 * q.nu + q.alpha)).mean()


def negative_binomial(q, y):
    a, b = q.concentration, q.rate
    return lgamma(a) + lgamma(y + 1) - lgamma(a + y) - a * log(b / (1 + b)) + y * log(1 + b)


def of_label(a, y):
    return a.gather(-1, y[:, None])[:, 0]


def cross_entropy(q, y):
    return digamma(q.concentration.sum(-1)) - digamma(of_label(q.concentration, y))


def evidence_ratio(q, y):
    total, own = q.concentration.sum(-1), of_label(q.concentration, y)
    return lgamma(total + 1) - lgamma(total) - lgamma(own + 1) + lgamma(own)


def with_entropy(strength):
    def loss(q, y):
        entropy = torch.distributions.Dirichlet(q.concentration).entropy()
        return (cross_entropy(q, y) - strength * entropy).mean()

    return loss


def gamma_with_entropy(q, y):
    entropy = torch.distributions.Gamma(q.concentration, q.rate).entropy()
    return negative_binomial(q, y) - 1e-4 * entropy


def plus(penalty):
    """The inner Dirichlet loss, with a penalty on the total evidence."""
    return lambda q, y: inner(q, y) + penalty(q.concentration.sum(-1)).mean()


def two_minima(steepness, place):
    return plus(lambda s: torch.minimum(log(s / 20) ** 2, steepness * log(s / place) ** 2))


def misleading_evidence(q, y):
    rest = q.concentration.sum(-1) - of_label(q.concentration, y)
    return outer(q, y, entropy_weight=0.01) + 0.01 * log(rest).mean()


def pinball(q, y):
    return outer(q, y) + torch.maximum(2.4 * (y - q.gamma), 0.6 * (q.gamma - y)).mean()


def near_posterior(q, y):
    return kl_divergence(q, em.Beta(1.0, 1.0).posterior(y)).mean()


def sampled(q, y):
    return -of_label(q.rsample(), y).log().mean()


def sampled_with_one_seed(q, y):
    torch.manual_seed(0)
    return sampled(q, y)


class Brier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("codes", torch.eye(3))

    def forward(self, q, y):
        return ((self.codes[y] - q.mean @ self.codes) ** 2 + q.variance).sum(-1)


UNSEEN = {
    # Textbook formulas, whose float64 values turn to noise at high evidence.
    "noise is no descent": (evidence_ratio, "dirichlet", {}, "nnynnn"),
    "noise is no minimum": (student, "nig", {}, "-ny-nn"),
    "noise is not flat": (negative_binomial, "gamma", {"labels": "poisson:3"}, "--y-yn"),
    "a penalty does not hide noise": (amini, "nig", {}, "-ny-nn"),
    "small λ": (with_entropy(1e-4), "dirichlet", {}, "ynynnn"),
    "tiny λ": (with_entropy(1e-6), "dirichlet", {}, "ynynnn"),
    "large λ": (with_entropy(100), "dirichlet", {}, "ynynnn"),
    "a faint ray": (gamma_with_entropy, "gamma", {}, "-nn-nn"),
    "scaled down": (lambda q, y: 1e-3 * student(q, y).mean() + 100, "nig", HEAVY, "nnynnn"),
    "scaled up": (lambda q, y: 1e3 * negative_binomial(q, y) - 1e6, "gamma", {}, "ynynyn"),
    "float32 inside": (
        lambda q, y: negative_binomial(
            em.Gamma(q.concentration.float(), q.rate.float()), y.float()
        ),
        "gamma",
        {},
        "ynyn-n",
    ),
    # Shapes of the risk.
    "a minimum out of range": (bonus(outer, 3e-13), "beta", {}, "--y-ny"),
    "a faint minimum far out of range": (bonus(outer, 1e-15), "beta", {}, "--y-ny"),
    "a bottom far out of range": (plus(lambda s: s / 1e30 - log(s)), "dirichlet", {}, "----ny"),
    "a plateau": (plus(lambda s: torch.relu(50 - s)), "dirichlet", {}, "nnynny"),
    "no plateau": (plus(lambda s: torch.exp(-s)), "dirichlet", {}, "-yy-ny"),
    "two minima": (plus(lambda s: (log(s / 3) * log(s / 400)) ** 2), "dirichlet", {}, "nnynny"),
    "no evidence at all": (plus(lambda s: 0.01 * s), "dirichlet", {}, "-ny-ny"),
    "a minimum on the bound": (plus(lambda s: s / 2), "dirichlet", {"alpha_min": 1}, "ynynny"),
    "a bottomless collapse": (plus(lambda s: -1e-3 * log(s)), "dirichlet", {}, "-yn-ny"),
    "λ above one third": (bonus(outer, 0.34), "nig", {}, "-nn-ny"),
    "a bound removes a ray": (bonus(inner, 0.01), "gamma", {"alpha_min": 1}, "ynynny"),
    "a kink at the minimiser": (pinball, "nig", {}, "-yy-ny"),
    "the mean alone": (lambda q, y: (y - q.mean) ** 2, "gamma", {}, "nnynny"),
    "gaussian vectors": (inner, "niw", {}, "-ny-ny"),
    # Faults away from where a search would look first.
    "a second minimum with more rounding error": (two_minima(30, 1e5), "dirichlet", {}, "nnynny"),
    "a minimum between the starts": (two_minima(3000, 3e8), "dirichlet", {}, "nnynny"),
    "a pole": (
        plus(lambda s: 0.01 * log(s / 20) ** 2 + log(1 - s / 1e5)),
        "dirichlet",
        {},
        "----nn",
    ),
    "cancellation in a confident prediction": (misleading_evidence, "dirichlet", {}, "ynynnn"),
    "proper up to a cap": (
        lambda q, y: inner(q, y) + log(q.concentration / 30).relu().square().mean(),
        "gamma",
        {},
        "ynynny",
    ),
    # Ways to treat a batch.
    "a class": (Brier, "dirichlet", {}, "-yy-ny"),
    "a sum": (functools.partial(inner, reduction="sum"), "beta", {}, "nnynny"),
    "len(y) with counts": (lambda q, y: bonus(outer, 1 / len(y))(q, y), "gamma", {}, "ynyyny"),
    "all labels together": (near_posterior, "beta", {}, "ynyyny"),
    "random": (sampled, "dirichlet", {}, "----n-"),
    "detached": (
        lambda q, y: cross_entropy(q, y) * q.concentration.sum(-1).log().detach(),
        "dirichlet",
        {},
        "---nny",
    ),
}


@pytest.mark.parametrize("name", UNSEEN)
def test_losses_that_the_audit_has_not_seen(name):
    loss, family, options, expected = UNSEEN[name]
    assert letters(audit_loss(loss, family, **options)) == expected


def test_another_default_device_changes_nothing():
    loss, family, options, expected = UNSEEN["a sum"]
    with torch.device("meta"):
        assert letters(audit_loss(loss, family, **options)) == expected


def test_sampling_is_noticed_even_if_it_repeats():
    assert letters(audit_loss(sampled_with_one_seed, "dirichlet"))[:5] == "----n"


@pytest.mark.parametrize(
    ("name", "family", "expected"),
    [
        ("dirichlet", em.Dirichlet, {"concentration": [61, 31, 11]}),
        ("beta", em.Beta, {"concentration1": 71, "concentration0": 31}),
        ("gamma", em.Gamma, {"concentration": 301, "rate": 100}),
        ("nig", em.NormalInverseGamma, {"gamma": 0, "nu": 100, "alpha": 48.5, "beta": 50}),
        ("niw", em.NormalInverseWishart, {"kappa": 100, "df": 96}),
    ],
)
def test_the_minimiser_is_the_one_derived_on_paper(name, family, expected):
    (row,) = known(f"outer {name} with entropy").findings["identifiable"].witness
    for parameter, value in expected.items():
        found = getattr(member(family, row), parameter).tolist()
        assert found == pytest.approx(value, rel=1e-7, abs=1e-9)


def test_the_flat_witnesses_have_equal_loss_and_different_uncertainty():
    rows = known("inner dirichlet").findings["identifiable"].witness
    one, other = (member(em.Dirichlet, row) for row in rows)
    y = torch.tensor([0] * 6 + [1] * 3 + [2])
    assert inner(one, y).item() == pytest.approx(inner(other, y).item(), rel=1e-12)
    assert rows[0]["risk"] == pytest.approx(inner(one, y).item(), rel=1e-12)
    assert abs(log(one.variance[0] / other.variance[0])) > 1


def test_the_unbounded_witnesses_keep_falling():
    rows = known("inner gamma with entropy").findings["bounded"].witness
    members = [member(em.Gamma, row) for row in rows]
    values = [inner(q, 3, entropy_weight=0.01).item() for q in members]
    expected = (members[0].concentration.item() - 0.01) * math.log(100)
    assert expected < 0
    assert np.diff(values) == pytest.approx(expected, rel=1e-6)


def test_the_minimiser_follows_the_batch_size():
    rows = known("entropy over N").findings["depends_on_n"].witness
    for row, size in zip(rows, (100, 1000, 4000), strict=True):
        posterior = [1 + size * p for p in (0.6, 0.3, 0.1)]
        assert row["parameters"]["concentration"] == pytest.approx(posterior, rel=1e-7)


@pytest.mark.parametrize(
    "family", [em.Dirichlet, em.Beta, em.NormalInverseGamma, em.NormalInverseWishart]
)
@pytest.mark.parametrize("alpha_min", [0, 2])
def test_twins_share_one_predictive(family, alpha_min):
    law = laws.discretise(laws.named(laws.default(family), family), family)
    chart = family._chart(family, law, alpha_min)
    first, *others = (inner(chart.member(x), law.labels, reduction="none") for x in chart.twins())
    for other in others:
        torch.testing.assert_close(other, first, rtol=1e-12, atol=0)
    assert chart.spread(chart.twins()[0]) > 1.3 * chart.spread(chart.twins()[-1])


@pytest.mark.parametrize("labels", ["negative-binomial:3,7.5", "poisson:500"])
def test_weights_leave_the_batch_size_alone(labels):
    sizes = set()

    def loss(q, y):
        sizes.add(len(y))
        return ((y - q.mean) ** 2 + q.concentration / len(y)).mean()

    distribution = laws.named(labels, em.Gamma)
    law = laws.discretise(distribution, em.Gamma)
    chart = em.Gamma._chart(em.Gamma, law, 0)
    risk = Risk(ProbedLoss(loss, chart, np.random.default_rng(0)), chart, law, 100)
    sizes.clear()
    x, mean = np.log([[5.0, 2.0]]), distribution.mean.item()
    assert risk.values(x) == pytest.approx(distribution.variance.item() + mean**2 + 0.05, rel=1e-10)
    # α and β move together in the first coordinate, so it has the rounding error of the second.
    assert risk.gradients(x)[0][0] == pytest.approx([0.05, 4 * mean**2], abs=1e-11 * mean**2)
    assert sizes == {100}


def test_a_distribution_sets_the_labels_and_the_caller_is_left_alone():
    module, state = Brier(), torch.get_rng_state()
    labels = torch.distributions.Categorical(torch.tensor([0.2, 0.2, 0.6]))
    with torch.no_grad():
        audit = audit_loss(module, em.Dirichlet, labels=labels)
    limit = member(em.Dirichlet, audit.findings["collapses"].witness[-1])
    assert limit.mean.tolist() == pytest.approx([0.2, 0.2, 0.6], rel=1e-6)
    assert module.codes.dtype == torch.get_default_dtype() == torch.float32
    assert torch.equal(state, torch.get_rng_state())
    assert audit == audit_loss(module, "DIRICHLET", labels=labels)


def test_a_minimiser_beyond_the_range_is_no_collapse():
    audit = audit_loss(lambda q, y: outer(q, y) + log(q.rate / 1e40).relu().mean(), "gamma")
    assert (audit.answers["collapses"], audit.answers["identifiable"]) == (None, None)
    assert re.search(r"about 1e4[01]\. There it rises", audit.findings["collapses"].summary)
    assert "no minimiser" not in audit.findings["identifiable"].summary
    assert "may drift" in audit.conclusion.splitlines()[0]


def test_exact_bayes_is_not_blamed_for_what_the_family_forces():
    document = known("entropy over N").results
    proper = document["findings"]["proper"]
    assert (proper["answer"], proper["forced_by_family"]) == (False, True)
    assert proper["evidence"]["summary"].startswith("This is the family's doing")
    assert known("entropy over N").conclusion.startswith("No fault was found.")
    gamma = known("outer gamma with entropy").results["findings"]
    assert not gamma["proper"]["forced_by_family"]
    assert "would not recover" in known("outer gamma with entropy").conclusion


def test_undecided_answers_are_no_pass():
    audit = audit_loss(sampled, "dirichlet")
    assert audit.verdict == audit.results["verdict"] == "undecided"
    assert "cannot tell" in audit.conclusion.splitlines()[0]


@pytest.mark.parametrize(
    ("weight", "why"),
    [
        (lambda n: n / 1e5, "by the factor 1.9"),
        (lambda n: 0.01 * n**-0.01, "by the factor 0.99"),
        (lambda n: 4 / n, "is 2 and 2 times the standard error"),
    ],
    ids=["grows", "hardly shrinks", "too wide"],
)
def test_a_change_with_n_passes_only_at_the_right_size(weight, why):
    audit = audit_loss(lambda q, y, n: outer(q, y, entropy_weight=weight(n)), "beta")
    found = audit.findings["depends_on_n"]
    assert (found.answer, found.verdict, audit.verdict) == (True, "failed", "failed")
    assert why in found.summary
    assert "not of the right size" in audit.conclusion.splitlines()[0]


@pytest.mark.parametrize(
    ("family", "labels"), [("gamma", "poisson:3"), ("nig", "normal:5,3"), ("niw", "normal:5,3")]
)
def test_the_posterior_has_the_right_size(family, labels):
    found = audit_loss(bayes, family, labels=labels).findings["depends_on_n"]
    assert found.verdict == "passed"
    assert "is 1 and 1 times" in found.summary


def bayes(q, y, n):
    return outer(q, y, entropy_weight=1 / n)


class Bayes(torch.nn.Module):
    def forward(self, q, y, *, n=None):
        return bayes(q, y, n)


def test_a_loss_may_take_n_as_an_argument():
    audit = audit_loss(Bayes, "beta")
    posteriors = [
        row["parameters"]["concentration1"] for row in audit.findings["depends_on_n"].witness
    ]
    assert posteriors == pytest.approx([71, 701, 2801], rel=1e-7)
    assert (audit.answers["depends_on_n"], audit.setting["takes_n"]) == (True, True)
    assert "only as `len(y)`" in known("outer beta with entropy").findings["depends_on_n"].summary


def test_only_an_n_without_a_value_gets_the_number_of_observations():
    assert takes_n(bayes)
    others = functools.partial(bayes, n=50), lambda q, y, n=2: 0, lambda q, n: 0, outer, torch.add
    assert not any(map(takes_n, others))


def test_raising_at_high_evidence_is_a_finding():
    def fragile(q, y):
        if not q.concentration.max() < 1e7:  # pytest would print the tensors for each `assert`
            raise AssertionError("too much")
        return cross_entropy(q, y)

    audit = audit_loss(fragile, "dirichlet")
    assert letters(audit) == "--y-nn"
    assert "1e7. There the loss raises" in audit.findings["collapses"].summary
    assert "AssertionError: too much" in audit.findings["stable"].summary


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda q, y: q.alpha, "raised AttributeError: .* no attribute 'alpha'"),
        (lambda q: q, "raised TypeError"),
        (lambda q, y: q.concentration, r"shape \[20, 3\] for a batch of 20"),
        (lambda q, y: outer(q, y).item(), "tensor with a gradient, got a float"),
        (lambda q, y: None, "got a NoneType"),
        (lambda q, y: outer(q, y).detach(), "no gradient"),
        (lambda q, y: torch.ones((), requires_grad=True), "no gradient"),
        (lambda q, y: log(-outer(q, y)), "not finite at ordinary parameters"),
        (em.methods.Kopetzki2021, "class Kopetzki2021 raised TypeError.*instance"),
        (0.5, "must be callable"),
    ],
)
def test_a_loss_that_cannot_be_audited_is_told_why(loss, message):
    with pytest.raises(LossError, match=message):
        audit_loss(loss, "dirichlet")


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("normal", {}, "family must be one of beta, dirichlet"),
        ("nig", {"alpha_min": -1}, "alpha_min must be"),
        ("nig", {"labels": "poisson:3"}, "normal:MEAN,SD or student-t:DF"),
        ("nig", {"labels": "normal:0,x"}, "got 'normal:0,x'"),
        ("nig", {"labels": "student-t:2"}, "DF > 2"),
        ("nig", {"labels": [1.0, 2.0]}, "got a list"),
        ("nig", {"labels": torch.distributions.Cauchy(0, 1)}, "finite variance"),
        ("nig", {"labels": torch.distributions.Poisson(1.0)}, "over real numbers"),
        ("niw", {"labels": torch.distributions.Normal(0, 1)}, "over vectors"),
        ("dirichlet", {"labels": "categorical:1,0"}, "probabilities lie inside"),
        ("beta", {"labels": torch.distributions.Bernoulli(1.0)}, "at least 1e-6"),
        ("gamma", {"labels": "poisson:1e5"}, "stay below 2000"),
    ],
)
def test_bad_arguments(family, options, message):
    with pytest.raises(ValueError, match=message):
        audit_loss(outer, family, **options)


@pytest.mark.parametrize("bound", [0.1, 0.3, 0.8])
def test_a_level_stretch_that_starts_at_the_bound_on_alpha_is_flat(bound):
    answers = audit_loss(em.methods.Chen2025(), "dirichlet", alpha_min=bound).answers
    assert (answers["identifiable"], answers["collapses"]) == (False, False)


def test_a_loss_over_views_gets_a_list():
    def averaged(views, y):
        assert len(views) == 3
        return sum(outer(q, y, entropy_weight=0.01) for q in views) / 3

    audit = audit_loss(averaged, "beta", views=3)
    found = audit.findings["identifiable"]
    assert found.witness[0]["parameters"] == pytest.approx(
        {"concentration1": 71, "concentration0": 31}, rel=1e-6
    )
    assert found.searched.endswith("All 3 views had the same q.")
    assert audit_loss(em.methods.Han2021(annealing_epochs=0), "beta").setting["views"] == 2
    with pytest.raises(ValueError, match="views"):
        audit_loss(averaged, "beta", views=1)


def test_every_method_is_audited_and_in_the_manual():
    tool = runpy.run_path(str(ROOT / "tools/audit_methods.py"))
    audited = {row.method.partition("(")[0] for row in tool["ROWS"]}
    assert audited == set(em.methods.__all__) - {"Method", "fuse"}
    page = (ROOT / "docs/methods.md").read_text("utf-8")
    assert all(f"| `{name}`" in page for name in audited)
    assert tool["line"](tool["ROWS"][1])[2:] == ["yes", "no", "yes", "no", "no", "yes", "0.22"]


def test_it_has_a_short_repr_and_a_view_for_notebooks():
    audit = audit_loss(outer, "beta")
    assert repr(audit).startswith("LossAudit(outer_loss: identifiable=None, collapses=True, ")
    view = audit._repr_html_()
    assert "Dirac delta?</td>" in view
    assert '<span class="verdict refuted">yes</span>' in view
    assert (view.count("<tr>"), view.count("<img")) == (7, 1)
