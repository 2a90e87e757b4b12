"""The law of the labels, as a few weighted labels."""

import torch
from torch import Tensor, distributions
from torch.distributions import Distribution, constraints

import evidential_math as em

from ...families.chart import ConstraintChart, WeightedLabels, _ordinary
from ...families.targets import Kind

MOST_CLASSES, MOST_DIMENSIONS, LARGEST_COUNT = 10, 3, 2000
_FORMS: dict[Kind, tuple[str, ...]] = {
    "classes": ("categorical:P0,P1,...",),
    "binary": ("bernoulli:P",),
    "counts": ("negative-binomial:MEAN,VARIANCE", "poisson:MEAN"),
    "numbers": ("log-normal:MU,SIGMA", "normal:MEAN,SD", "student-t:DF"),
    "vectors": ("normal:MEAN,SD", "student-t:DF"),
}
_DEFAULTS: dict[Kind, str] = {
    "classes": "categorical:0.6,0.3,0.1",
    "binary": "bernoulli:0.7",
    "counts": "negative-binomial:3,7.5",
    "numbers": "normal:0,1",
    "vectors": "normal:0,1",
}


def default(family: type[em.Family]) -> str:
    """The usual law of a family's labels."""
    positive = not _allows(family, -torch.ones(()))
    return "log-normal:0,1" if positive else _DEFAULTS[family._chart.observations(family)]


def _allows(family: type[em.Family], labels: Tensor) -> bool:
    """False for real labels outside the support of the family's predictive."""
    if not issubclass(family._chart, ConstraintChart):
        return True
    q = _ordinary(family, 3)
    support = q.predictive().support
    return q._observes != "numbers" or support is None or bool(support.check(labels).all())


def named(text: str, family: type[em.Family]) -> Distribution:
    """The distribution that a text such as ``"student-t:5"`` stands for."""
    kind = family._chart.observations(family)
    name, _, listed = text.lower().partition(":")
    wrong = ValueError(f"labels must be {' or '.join(_FORMS[kind])}, got {text!r}")
    if not any(form.startswith(f"{name}:") for form in _FORMS[kind]):
        raise wrong
    try:
        numbers = torch.tensor([float(x) for x in listed.split(",")], dtype=torch.float64)
    except ValueError:
        raise wrong from None
    if not numbers.isfinite().all():
        raise wrong
    vector = kind == "vectors"
    shape = numbers.new_tensor([[1.0, 0.5], [0.5, 1.0]])
    match name, list(numbers):
        case "categorical", [_, _, *_] if numbers.min() > 0 and abs(numbers.sum() - 1) < 0.02:
            return distributions.Categorical(numbers)
        case "bernoulli", [p] if 0 < p < 1:
            return distributions.Bernoulli(p)
        case "poisson", [mean] if mean > 0:
            return distributions.Poisson(mean)
        case "negative-binomial", [mean, variance] if 0 < mean < variance:
            return em.Gamma(mean**2 / (variance - mean), mean / (variance - mean)).predictive()
        case "normal", [mean, sd] if sd > 0 and vector:
            return distributions.MultivariateNormal(mean.expand(2), sd**2 * shape)
        case "normal", [mean, sd] if sd > 0:
            return distributions.Normal(mean, sd)
        case "log-normal", [mu, sigma] if sigma > 0:
            return distributions.LogNormal(mu, sigma)
        case "student-t", [df] if df > 2 and vector:
            return em.NormalInverseWishart(0 * shape[0], 1, df + 1, df / 2 * shape).predictive()
        case "student-t", [df] if df > 2:
            return em.NormalInverseGamma(0, 1, df / 2, df / 4).predictive()
    raise ValueError(
        f"{wrong}; probabilities lie inside (0, 1) and sum to 1, a count's variance exceeds its "
        "positive mean, SD > 0, SIGMA > 0 and DF > 2"
    )


def discretise(law: Distribution, family: type[em.Family]) -> WeightedLabels:
    """The weighted labels that stand for a distribution."""
    observations = family._chart.observations(family)
    vector, classes = observations == "vectors", observations in ("binary", "classes")
    if law.batch_shape or len(law.event_shape) != vector:
        raise ValueError(
            f"labels must be one distribution over {'vectors' if vector else 'scalars'}, got batch "
            f"shape {list(law.batch_shape)} and event shape {list(law.event_shape)}"
        )
    support = law.support
    assert support is not None
    discrete = classes or observations == "counts"
    if support.is_discrete != discrete or (classes and not law.has_enumerate_support):
        kind = "classes" if classes else "counts" if discrete else "real numbers"
        raise ValueError(f"labels must be a distribution over {kind}, got {type(law).__name__}")
    if classes:
        return _classes(law, 2 if observations == "binary" else MOST_CLASSES)
    found = _counts(law, support) if discrete else _vectors(law) if vector else _reals(law, support)
    if not _allows(family, found.labels):
        raise ValueError(
            f"labels must lie in the support of the predictive of a {family.__name__}, got some "
            f"from {found.labels.min():.3g} to {found.labels.max():.3g}"
        )
    return found


def _normalised(labels: Tensor, weights: Tensor, centre: Tensor, width: Tensor) -> WeightedLabels:
    if len(labels) < 2 or not (width > 0).all():
        raise ValueError("labels must not be degenerate, got a distribution with one value")
    return WeightedLabels(labels, (weights / weights.sum()).detach().numpy(), centre, width)


def _density(law: Distribution, support: constraints.Constraint, labels: Tensor) -> Tensor:
    inside, density = support.check(labels), torch.zeros_like(labels)
    density[inside] = law.log_prob(labels[inside]).detach().double().exp()
    return density


def _classes(law: Distribution, most: int) -> WeightedLabels:
    labels = law.enumerate_support()
    weights = law.log_prob(labels).detach().double().exp()
    if not 2 <= len(labels) <= most or weights.min() < 1e-6:
        raise ValueError(
            f"labels must have from 2 to {most} classes, each with a probability of at least 1e-6, "
            f"got {len(labels)} with a smallest of {weights.min():.3g}"
        )
    return _normalised(labels.long(), weights, weights, torch.ones(()))


def _counts(law: Distribution, support: constraints.Constraint) -> WeightedLabels:
    labels = torch.arange(LARGEST_COUNT + 1, dtype=torch.float64)
    weights = _density(law, support, labels)
    if weights[-1] > 1e-12 or weights.sum() < 0.999:
        raise ValueError(f"labels must be counts that stay below {LARGEST_COUNT}")
    mean, kept = weights @ labels, weights > 1e-15
    return _normalised(labels[kept], weights[kept], mean, mean)


def _reals(law: Distribution, support: constraints.Constraint) -> WeightedLabels:
    """The trapezoidal rule in t, where y = T(middle + spread·sinh t) and T maps onto the support.

    For a smooth density its error falls exponentially with the step. A jump at the edge of the
    support would spoil that, so T moves the edge to infinity. No label lies at the centre, where a
    term such as |y − γ| would put a kink at the minimiser.
    """
    centre, width = law.mean.detach().double(), law.stddev.detach().double()
    if not width.isfinite():
        raise ValueError(f"labels must have a finite variance, got {float(width) ** 2}")
    edges = getattr(support, "base_constraint", support)  # a mixture wraps its members'
    bounded = hasattr(edges, "lower_bound") or hasattr(edges, "upper_bound")
    onto = distributions.biject_to(edges if bounded else constraints.real)
    middle = onto.inv(centre)
    spread = width / onto.log_abs_det_jacobian(middle, centre).exp()
    step, spread = (0.1, spread.clamp(max=1)) if bounded else (0.2, spread)
    t = step * (torch.arange(-50, 50, dtype=torch.float64) + 0.5)
    labels = onto(z := middle + spread * t.sinh())
    weights = _density(law, support, labels) * t.cosh() * onto.log_abs_det_jacobian(z, labels).exp()
    if bounded and not abs(step * spread * weights.sum() - 1) < 1e-4:
        raise ValueError("labels must have a smooth density, with little mass right at its edge")
    kept = weights * t.cosh() ** 2 > 1e-14 * weights.sum()
    return _normalised(labels[kept], weights[kept], centre, width)


def _vectors(law: Distribution, size: int = 50) -> WeightedLabels:
    """Draws at evenly spaced quantiles of the radius, moved to the mean and covariance of many."""
    if law.event_shape[0] > MOST_DIMENSIONS:
        dimensions = law.event_shape[0]
        raise ValueError(f"labels must have at most {MOST_DIMENSIONS} dimensions, got {dimensions}")

    def whitened(y: Tensor) -> tuple[Tensor, Tensor]:
        root = torch.linalg.cholesky(torch.atleast_2d(y.T.cov(correction=0)))
        return torch.linalg.solve_triangular(root, (y - y.mean(0)).T, upper=False).T, root

    draws = law.sample(torch.Size([400 * size])).double()
    standard, root = whitened(draws)
    ranks = 400 * torch.arange(size) + torch.randint(180, 220, (4000, size))
    choices = standard[standard.norm(dim=-1).argsort()[ranks]]
    # Of 4000 candidate sets, the one that is nearest to mean 0 and covariance I is distorted least.
    second = choices.mT @ choices / size - torch.eye(draws.shape[-1])
    chosen = choices[(choices.mean(1).square().sum(-1) + second.square().sum((1, 2))).argmin()]
    labels = draws.mean(0) + whitened(chosen)[0] @ root.T
    return _normalised(labels, labels.new_ones(size), draws.mean(0), draws.std(0))
