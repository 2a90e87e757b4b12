"""A user's family gets the measures, censoring, distances and the loss audit from its basics."""

import json
import math
import re
from pathlib import Path

import pytest
import torch
from evidential_math.experiments.benchmarks import race, run, settings
from scipy import integrate, stats
from torch.distributions import constraints
from torch.testing import assert_close

import evidential_math as em
from evidential_math import measures
from evidential_math.audit.loss import audit_loss, laws

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
SOURCE = re.findall(r"^```python\n(.*?)^```", PAGE, re.S | re.M)[0]
exec(SOURCE, MANUAL := {})
NormalMean = MANUAL["NormalMean"]
MEASURES = {
    "total": measures.total_entropy,
    "aleatoric": measures.aleatoric_entropy,
    "information": measures.mutual_information,
    "pairwise": measures.expected_pairwise_kl,
    "variance": lambda q: measures.variance_decomposition(q).epistemic,
}


def bare(family):
    """One of our families as a user would write it: with none of its further closed forms."""

    class Bare(em.Family):
        arg_constraints = family.arg_constraints

        def __init__(self, *parameters, **named):
            self.inner = family(*parameters, **named)
            vars(self).update(self.inner._parameters())
            super().__init__(self.inner.batch_shape, self.inner.event_shape, validate_args=False)

    for name in "predictive", "expected_log_likelihood", "posterior", "entropy", "rsample":
        setattr(Bare, name, lambda self, *x, name=name: getattr(self.inner, name)(*x))
    return Bare


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", MEASURES)
def test_the_manuals_family_has_the_measures(name, dtype):
    scale = torch.tensor([0.1, 1.0, 3.0], dtype=dtype, requires_grad=True)
    noise = 0.5 * math.log(2 * math.pi * math.e)
    information = 0.5 * scale.square().log1p()
    expected = {"total": noise + information, "aleatoric": noise + 0 * scale}
    expected = expected.get(name, information if name == "information" else scale.square())
    found = MEASURES[name](NormalMean(torch.full_like(scale, 2), scale))
    assert_close(found, expected)
    assert_close(*[torch.autograd.grad(x.sum(), scale) for x in (found, expected)])


@pytest.mark.parametrize("name", MEASURES)
@pytest.mark.parametrize(
    ("family", "parameters", "tolerance"),
    [
        (em.Beta, [2.0, 3.0], 1e-12),  # a sum
        (em.NormalInverseGamma, [0.5, 2.0, 6.0, 1.5], 1e-7),  # a quadrature
        (em.Gamma, [6.0, 2.0], 0.15),  # 4096 draws
    ],
)
def test_the_generic_measures_agree_with_the_closed_forms(name, family, parameters, tolerance):
    x = torch.tensor(parameters, dtype=torch.float64, requires_grad=True)
    state, found = torch.get_rng_state(), MEASURES[name](bare(family)(*x))
    assert torch.equal(state, torch.get_rng_state())
    # Ours count both classes of a Beta.
    expected = MEASURES[name](family(*x)) / (2 if (family, name) == (em.Beta, "variance") else 1)
    assert_close(found, expected, rtol=tolerance, atol=0)
    slopes = [torch.autograd.grad(value, x)[0] for value in (found, expected)]
    assert (slopes[0] - slopes[1]).norm() <= 2 * tolerance * slopes[1].norm()


@pytest.mark.parametrize("quantiles", [True, False])
def test_a_generic_measure_is_not_finite_where_the_true_one_is_infinite(quantiles, monkeypatch):
    """Var μ = β/((α − 1)ν) exists only for α > 1."""
    q = bare(em.NormalInverseGamma)(0.0, 1.0, torch.tensor([0.6, 1.0, 5.0]).double(), 4.0)
    if not quantiles:
        monkeypatch.setattr(type(q.predictive()), "icdf", torch.distributions.Distribution.icdf)
    with pytest.warns(RuntimeWarning, match="far tail"):
        found = measures.variance_decomposition(q).epistemic
    assert found[:2].isnan().all()
    assert found[2].item() == pytest.approx(1, rel=0.1 if not quantiles else 1e-6)


def test_the_manuals_family_has_a_censored_loss():
    loc = torch.zeros(4, dtype=torch.float64, requires_grad=True)
    lower, upper = [1.0, -math.inf, -1.0, 0.5], [math.inf, 0.3, 2.0, 0.5]
    q, law = NormalMean(loc, torch.ones_like(loc)), stats.norm(0, math.sqrt(2))
    found = em.censored_loss(q, lower, upper, reduction="none")
    expected = law.sf(1), law.cdf(0.3), law.cdf(2) - law.cdf(-1), law.pdf(0.5)
    assert found.tolist() == pytest.approx([-math.log(p) for p in expected], rel=1e-12)
    assert torch.autograd.grad(found.sum(), loc)[0].isfinite().all()


@pytest.mark.parametrize(
    ("make", "law", "edge"),
    [
        (torch.distributions.Normal, stats.norm, 8.0),
        (torch.distributions.Normal, stats.norm, -300.0),
        (torch.distributions.Laplace, stats.laplace, 50.0),
        (torch.distributions.Gumbel, stats.gumbel_r, -4.0),
    ],
)
def test_a_censored_loss_keeps_its_digits_far_out_in_a_tail(make, law, edge):
    class Own(NormalMean):
        def predictive(self):
            return make(self.loc, self.scale)

    loc, far = torch.zeros(3, dtype=torch.float64, requires_grad=True), 1.001 * edge
    ends = torch.tensor([[edge, edge * math.inf], [edge, far], [0, 1]], dtype=torch.float64)
    found = em.censored_loss(Own(loc, torch.ones_like(loc)), *ends.aminmax(dim=1), reduction="none")
    beyond = law.logsf if edge > 0 else law.logcdf
    part = math.log(-math.expm1(beyond(far) - beyond(edge)))
    expected = beyond(edge), beyond(edge) + part, math.log(law.cdf(1) - law.cdf(0))
    assert (-found).tolist() == pytest.approx(expected, rel=1e-9)
    (gradient,) = torch.autograd.grad(found.sum(), loc)
    assert gradient.isfinite().all()
    assert gradient[0].abs().item() == pytest.approx(math.exp(law.logpdf(edge) - beyond(edge)))


@pytest.mark.parametrize(
    ("marginal", "law"),
    [
        (torch.distributions.Normal(0.5, 2.0), stats.norm(0.5, 2)),
        (torch.distributions.Exponential(0.5), stats.expon(scale=2)),
    ],
)
def test_any_marginal_has_a_distance(marginal, law):
    samples = [0.2, 1.0, 1.5, 6.0]
    edges = [-40, *samples, 100]
    expected = sum(
        integrate.quad(lambda x, i=i: abs(law.cdf(x) - i / 4), *edges[i : i + 2], epsabs=1e-11)[0]
        for i in range(5)
    )
    assert em.reference.wasserstein1(samples, marginal).item() == pytest.approx(expected, rel=1e-7)
    width = em.reference.compare(samples, marginal, level=0.9).width.item()
    assert width == pytest.approx(law.ppf(0.95) - law.ppf(0.05))


def test_what_has_no_generic_form_names_the_method_to_write():
    q = NormalMean(torch.zeros(()), torch.ones(()))
    with pytest.raises(TypeError, match=r"NormalMean needs the method pseudo_counts\(\)"):
        measures.pseudo_counts(q)
    with pytest.raises(TypeError, match="NormalMean needs the method implied_optimum"):
        em.implied_optimum(NormalMean, [1.0, 2.0], entropy_weight=0.1)
    with pytest.raises(NotImplementedError, match=r"Bare needs the method marginals\(\)"):
        bare(em.Gamma)(1.0, 1.0).marginals()


def test_an_optimum_of_ones_own_is_used():
    class WithOptimum(NormalMean):
        @classmethod
        def implied_optimum(cls, observations, count):
            return cls(observations.mean(0), count.rsqrt())

    y = torch.tensor([1.0, 2.0, 6.0], dtype=torch.float64)
    q = em.implied_optimum(WithOptimum, y, entropy_weight=0.04)
    assert (q.loc.item(), q.scale.item()) == pytest.approx((3, 0.2))


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (em.outer_loss, {"collapses": True, "bounded": True, "proper": False}),
        # The risk ½E(y − loc)² + ½scale² − λ ln scale is lowest at scale = √λ.
        (
            lambda q, y: em.outer_loss(q, y, entropy_weight=0.04),
            {"identifiable": True, "collapses": False, "depends_on_n": False, "proper": False},
        ),
        (em.inner_loss, {"identifiable": True, "collapses": False, "proper": True}),
    ],
)
def test_the_manuals_family_can_be_audited(loss, expected):
    audit = audit_loss(loss, NormalMean, labels="normal:1,2")
    assert {question: audit.answers[question] for question in expected} == expected
    if "depends_on_n" in expected:
        (minimiser,) = audit.findings["identifiable"].witness
        assert minimiser["parameters"] == pytest.approx({"loc": 1, "scale": 0.2}, rel=1e-5)


@pytest.mark.parametrize("weight", [0, 0.01])
def test_the_generic_search_agrees_with_the_familys_own(weight):
    def loss(q, y):
        return em.outer_loss(q, y, entropy_weight=weight)

    own, generic = (audit_loss(loss, family).answers for family in (em.Gamma, bare(em.Gamma)))
    decided = {question: answer for question, answer in generic.items() if answer is not None}
    assert len(decided) >= 3
    assert decided.items() <= own.items()


def test_the_command_finds_a_family_in_the_file(command, tmp_path):
    (tmp_path / "mine.py").write_text(f"{SOURCE}\nloss = em.outer_loss\n")
    status, out, _ = command("audit-loss", "mine.py:loss", "--family", "NormalMean", "--json")
    assert (status, '"family": "NormalMean"' in out) == (0, True)


FLEXIBLE = (Path(__file__).parents[1] / "verification/flexible_dirichlet.py").read_text("utf-8")


def test_a_family_with_vectors_and_no_entropy_is_audited(command, tmp_path):
    (tmp_path / "mine.py").write_text(f"{FLEXIBLE}\nloss = em.outer_loss\n", "utf-8")
    status, out, _ = command("audit-loss", "mine.py:loss", "--family=FlexibleDirichlet", "--json")
    found = json.loads(out)["findings"]
    answers = [found[key]["answer"] for key in ("collapses", "bounded", "proper", "stable")]
    assert (status, answers) == (0, [True, True, False, True])
    # By Jensen's and Gibbs's inequalities, the risk falls to the entropy of the labels.
    (lowest,) = found["bounded"]["evidence"]["witness"]
    assert lowest["risk"] == pytest.approx(stats.entropy([0.6, 0.3, 0.1]))


def test_a_family_with_vectors_and_no_entropy_is_timed(command, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "LARGE", 2048)
    monkeypatch.setattr(run, "QUICK", race.Effort(2, 0, False))
    (tmp_path / "mine.py").write_text(f"{FLEXIBLE}\nloss = em.inner_loss\n", "utf-8")
    options = "--family=FlexibleDirichlet", "--labels=categorical:.4,.3,.2,.1", "--quick", "--json"
    status, out, _ = command("bench", "mine.py:loss", *options)
    found = json.loads(out)
    nearest = found["loss"]["nearest"]
    assert (status, nearest["case"], nearest["relation"]) == (0, "FlexibleDirichlet inner", "same")
    assert {(case["width"], case["seconds"] > 0) for case in found["cases"]} == {(4, True)}


def test_the_audit_finds_the_minimiser_of_real_and_positive_vectors():
    class Means(em.Family):
        arg_constraints = {
            "loc": constraints.real_vector,
            "scale": constraints.independent(constraints.positive, 1),
        }

        def __init__(self, loc, scale):
            self.loc, self.scale = loc, scale
            super().__init__(loc.shape[:-1], loc.shape[-1:], validate_args=False)

        def sample(self, shape=()):
            return self.loc + self.scale * torch.randn(*shape, *self.loc.shape)

        def predictive(self):
            variance = torch.diag_embed(1 + self.scale**2)
            return torch.distributions.MultivariateNormal(self.loc, variance)

    def loss(q, y):  # lowest at the mean of y, and at scale² = weight
        weight = y.new_tensor([0.04, 0.25])
        return (((y - q.loc) ** 2 + q.scale**2) / 2 - weight * q.scale.log()).sum(-1)

    (found,) = audit_loss(loss, Means, labels="normal:1,2").findings["identifiable"].witness
    assert found["parameters"]["scale"] == pytest.approx([0.2, 0.5], rel=1e-5)
    assert found["parameters"]["loc"] == pytest.approx([1, 1], abs=0.06)  # the mean of draws


def test_parameters_that_the_audit_cannot_search_are_refused():
    class OnTheSimplex(em.Family):
        arg_constraints = {"probs": constraints.simplex}

    with pytest.raises(ValueError, match=r"OnTheSimplex\.arg_constraints"):
        audit_loss(em.outer_loss, OnTheSimplex)


class Waiting(em.Family):
    """A Gamma over the rate of an exponential waiting time. Its predictive is a Lomax."""

    arg_constraints = {"shape": constraints.positive, "rate": constraints.positive}

    def __init__(self, shape, rate, validate_args=None):
        self.shape, self.rate = torch.broadcast_tensors(shape, rate)
        super().__init__(self.rate.shape, validate_args=False)

    def sample(self, shape=()):
        return torch.distributions.Gamma(self.shape, self.rate).sample(shape)

    def predictive(self):
        return Lomax(self.shape, self.rate)


class Lomax(torch.distributions.Distribution):
    arg_constraints, support = {}, constraints.nonnegative

    def __init__(self, a, b):
        self.a, self.b = a, b
        super().__init__(a.shape, validate_args=False)

    @property
    def mean(self):
        return self.b / (self.a - 1).clamp(min=0)

    @property
    def variance(self):
        return self.mean**2 * self.a / (self.a - 2).clamp(min=0)

    def log_prob(self, y):
        return (self.a / self.b).log() - (self.a + 1) * (y / self.b).log1p()

    def icdf(self, p):
        return self.b * (-(-p).log1p() / self.a).expm1()


class LightTailed(Waiting):
    arg_constraints = {"shape": constraints.greater_than(3), "rate": constraints.positive}


@pytest.mark.parametrize(
    "law",
    [
        torch.distributions.Exponential(0.25),
        torch.distributions.Gamma(0.5, 3.0),
        torch.distributions.LogNormal(5.0, 0.01),
        torch.distributions.Pareto(2.0, 5.0),
        torch.distributions.Uniform(1.0, 3.0),
        torch.distributions.Beta(1.0, 4.0),
        *(
            torch.distributions.MixtureSameFamily(
                torch.distributions.Categorical(torch.ones(2)), kind(torch.tensor([1.0, 2.0]), 1.0)
            )
            for kind in (torch.distributions.Gamma, torch.distributions.Normal)
        ),
    ],
    ids=lambda law: type(law).__name__,
)
def test_real_labels_keep_their_mean_and_variance(law):
    found = laws.discretise(law, NormalMean)
    y = found.labels.numpy()
    moments = found.weights @ y, found.weights @ (y - found.weights @ y) ** 2
    assert moments == pytest.approx((law.mean.item(), law.variance.item()), rel=1e-5)


def test_the_log_score_of_positive_labels_is_proper():
    assert audit_loss(em.inner_loss, LightTailed).answers["proper"] is True


def test_a_truth_without_a_variance_leaves_propriety_undecided():
    proper = audit_loss(em.inner_loss, Waiting).findings["proper"]
    assert proper.answer is None
    assert "could be tried: labels must have a finite variance" in proper.summary


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("normal:0,1", "support of the predictive of a Waiting"),
        (torch.distributions.Gamma(0.01, 1.0), "little mass right at its edge"),
    ],
)
def test_labels_that_cannot_serve_a_positive_family_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        audit_loss(em.inner_loss, Waiting, labels=labels)
