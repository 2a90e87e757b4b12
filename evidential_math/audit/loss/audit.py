"""Puts the six questions to a loss."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution

import evidential_math as em

from ..._devices import seeded
from ...families.chart import DECADE
from ...families.likelihood import family_named
from ...nn.base import require_size
from . import horizon, laws, minimiser, propriety, stability
from .finding import Finding, power
from .landscape import Landscape, Section, survey
from .noise import Noise
from .probe import LossError, ProbedLoss, told
from .result import QUESTIONS, LossAudit
from .risk import Risk

_RANDOM = (
    "The loss is erratic, as when it samples or keeps a state, and that would hide the small "
    "slopes that decide this. Audit its expectation instead."
)
_FOLLOWED = (
    f" The fall was then followed on towards {power(horizon.FARTHEST)}, as far as the loss is "
    "finite, and no rise exceeds the rounding error."
)
_DETACHED = (
    "The loss's gradient is not the derivative of its value, as after `detach()`, so training "
    "does not minimise its risk."
)
_TIED = " All {} views had the same q."


def audit_loss(
    loss: Callable[..., Any],
    family: str | type[em.Family],
    *,
    labels: str | Distribution | None = None,
    alpha_min: float | None = None,
    views: int | None = None,
    seed: int = 0,
) -> LossAudit:
    """Examine what a second-order loss rewards, from its expected value at one input.

    The risk R(q) = E loss(q, y) is searched over the free parameters of q, in float64 on the CPU.
    The answers are numerical checks over a stated range, and None where the search cannot tell.

    Args:
        loss: A function or a module, or a class to be made without arguments. ``loss(q, y)`` gets
            a q of batch shape [N] and N labels, which are integers for classes and floating-point
            otherwise. It returns the batch mean or N values. If it has an argument ``n`` whose
            default is missing or None, that gets the number of observations N.
        family: One of the five classes, or its name in any case, with or without hyphens;
            ``"nig"`` and ``"niw"`` also serve. Or a `Family` of your own whose parameters are
            numbers or vectors, each real, above a bound or on the simplex.
        labels: The law of y: a torch distribution, or ``"categorical:P0,P1,..."``,
            ``"bernoulli:P"``, ``"negative-binomial:MEAN,VARIANCE"``, ``"poisson:MEAN"``,
            ``"log-normal:MU,SIGMA"``, ``"normal:MEAN,SD"`` or ``"student-t:DF"``. By default the
            classes (0.6, 0.3, 0.1), a coin with 0.7, counts with mean 3 and variance 7.5, or a
            standard Gaussian, and its exponential if y cannot be negative. For the NIW the last
            two texts give two dimensions with the correlation ½.
        alpha_min: The lower bound on α: on each concentration, on the Gamma's shape, on the NIG's
            α, or on (df − D + 1)/2. By default 1 for the NIG and the NIW, and otherwise 0.
        views: For an objective over several views of the examples, their number. The loss then
            gets a list that holds the same q once for each. By default 2 for a `Method` that
            ``takes_views``.
        seed: Seeds the starting points. The caller's random state is left as it was.

    Raises:
        LossError: If at ordinary parameters the loss raises, is not finite, or returns something
            other than a tensor of the right shape with a gradient.
        ValueError: If another argument is wrong.

    >>> audit_loss(em.outer_loss, "dirichlet").answers["collapses"]
    True
    """
    kind, seed = _family(family), require_size("seed", seed, 0)
    views = views if views is None else require_size("views", views, 2)
    if alpha_min is None:
        alpha_min = kind._chart.usual_alpha_min
    if not 0 <= alpha_min <= 1000:
        raise ValueError(f"alpha_min must be from 0 to 1000, got {alpha_min}")
    labels = laws.default(kind) if labels is None else labels
    if not isinstance(labels, str | Distribution):
        raise ValueError(f"labels must be a text or a distribution, got a {type(labels).__name__}")

    with (
        seeded(seed),
        nullcontext() if torch.empty(0).is_cpu else torch.device("cpu"),  # it slows every call
        torch.enable_grad(),
        np.errstate(all="ignore"),  # NaN marks where the loss is undefined
    ):
        random = np.random.default_rng(seed)
        law = laws.discretise(laws.named(labels, kind) if isinstance(labels, str) else labels, kind)
        chart = kind._chart(kind, law, alpha_min)
        risk = Risk(ProbedLoss(_instance(loss), chart, random, views), chart, law)
        findings, plots = _examine(risk, random)
    setting = {
        "loss": _name(loss),
        "family": kind.__name__,
        "labels": str(labels),
        "alpha_min": alpha_min,
        "batch_size": risk.size,
        "takes_n": risk.loss.takes_n,
        "views": risk.loss.views,
        "seed": seed,
    }
    return LossAudit({q: _judged(q, f) for q, f in findings.items()}, setting, plots)


def _judged(question: str, finding: Finding) -> Finding:
    if finding.verdict or finding.forced_by_family:
        return finding
    if finding.answer is None:
        return replace(finding, verdict="undecided")
    good = finding.answer == QUESTIONS[question][1]
    return replace(finding, verdict="passed" if good else "failed")


def _examine(
    risk: Risk, random: np.random.Generator
) -> tuple[dict[str, Finding], dict[str, list[dict[str, Any]]]]:
    questions = ("identifiable", "collapses", "bounded", "depends_on_n", "proper")
    plots, twins = {}, risk.chart.twins()
    noise = None if risk.loss.random else Noise(risk, random)
    if noise is None or noise.swamps or not _has_true_gradient(risk, noise, random):
        reason = _RANDOM if noise is None or noise.swamps else _DETACHED
        findings = dict.fromkeys(questions, Finding(None, reason, [], "Nothing was searched."))
        if reason is _DETACHED and not risk.loss.depends_on_size:
            findings["depends_on_n"] = minimiser.same_gradient(risk)
    else:
        land = survey(risk, noise, random)
        findings = {
            "identifiable": minimiser.identifiable(risk, land),
            "collapses": minimiser.collapses(risk, land),
            "bounded": minimiser.bounded(risk, land),
            "depends_on_n": minimiser.depends_on_n(risk, noise, land),
        }
        searched = _searched(risk, noise, land)
        findings = {k: replace(f, searched=f.searched or searched) for k, f in findings.items()}
        if findings["collapses"].answer:
            findings["collapses"] = replace(findings["collapses"], searched=searched + _FOLLOWED)
        if twins is None:
            findings["proper"] = propriety.by_search(risk, noise, random)
        if not land.rays.falling:
            plots["profiles"] = _profiles(risk, noise, land)
    if twins is not None:
        findings["proper"] = propriety.by_twins(risk, twins)
    findings["stable"], plot = stability.stable(risk, random)
    return findings, plots | ({"precision": [plot]} if plot else {})


def _has_true_gradient(risk: Risk, noise: Noise, random: np.random.Generator) -> bool:
    """Whether autograd matches central differences at 3 of 5 points; some may lie on a kink."""
    x, step = risk.chart.scatter(random.uniform(3, 10, 5), random), 1e-3
    way = random.uniform(0.5, 1, x.shape) * random.choice([-1, 1], x.shape)
    ahead, behind = risk.values(x + step * way), risk.values(x - step * way)
    gap = np.abs((ahead - behind) / (2 * step) - (risk.gradients(x)[0] * way).sum(-1))
    return bool((gap <= 3e-5 * noise.scale + noise.of_value(x, ahead) / step).sum() >= 3)


def _searched(risk: Risk, noise: Noise, land: Landscape) -> str:
    ranges = ", ".join(
        f"{name} from {power(noise.low[i])} to {power(noise.high[i])}"
        for i, name in enumerate(risk.chart.evidence)
    )
    cut = noise.high.min() < 11.5 * DECADE
    searched = (
        f"{land.starts} descents, a scan of each coordinate and {land.rays.tried} rays, with "
        f"{ranges}, and any predictive, wherever the loss is finite."
    ) + " Above that, the loss's own rounding error in float64 would hide a collapse." * bool(cut)
    return searched + _TIED.format(risk.loss.views) * bool(risk.loss.views)


def _profiles(risk: Risk, noise: Noise, land: Landscape) -> list[dict[str, Any]]:
    """A plot for each evidence parameter: the lowest risk against that parameter's value."""
    panels = []
    for axis, name in enumerate(risk.chart.evidence):
        centre = float(np.clip(land.best[axis], 0, 3 * DECADE))
        positions = centre + DECADE * np.arange(-2.75, 3, 0.5)
        x = Section(risk, noise, axis).profile(land.best, positions).x
        excess = risk.values(x) - land.value
        excess[np.abs(excess) <= noise.of_value(x, excess + land.value)] = 0
        panels.append(
            {
                "curves": {"risk": (np.exp(x[:, axis]).tolist(), excess.tolist())},
                "x_label": name,
                "y_label": "risk − lowest risk",
                "log": "xy" if (excess > 0).all() else "x",
            }
        )
    return panels


def _family(family: str | type[em.Family], module: object = None) -> type[em.Family]:
    """A name may also be that of a family in the user's module."""
    if isinstance(family, str) and isinstance(own := getattr(module, family, None), type):
        family = own
    if isinstance(family, type) and issubclass(family, em.Family):
        return family
    return family_named(str(family))


def _instance(loss: Any) -> Callable[..., Any]:
    if isinstance(loss, type):
        try:
            loss = loss()
        except Exception as error:
            raise LossError(
                f"the class {loss.__name__} raised {told(error)}; give an instance of it instead"
            ) from error
    if not callable(loss):
        raise LossError(f"the loss must be callable as loss(q, y), got a {type(loss).__name__}")
    return loss


def _name(loss: Any) -> str:
    while isinstance(loss, functools.partial):
        loss = loss.func
    return getattr(loss, "__name__", type(loss).__name__)
