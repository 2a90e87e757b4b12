"""What is timed: each of our losses and measures, with its inputs and its textbook formula."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

import evidential_math as em
from evidential_math import measures, methods
from evidential_math.families.chart import Chart

from .. import textbook
from ..textbook import Function
from . import peers
from .peers import Peers


class Origin(NamedTuple):
    """Where q comes from."""

    draw: Callable[[int, int], tuple[Tensor, ...]]  # rows, width → the parameters and the targets
    build: Callable[..., Any]  # the parameters and `validate_args` → q
    width: int = 1  # K or D


class Case(NamedTuple):
    source: Origin
    ours: Function  # of q and y; a loss gives its mean
    textbook: Function  # of the parameters and y; a value for each row
    peers: Peers = {}


def _positive(*shape: int) -> Tensor:
    """Log-uniform on [1, 400]."""
    return (math.log(400) * torch.rand(shape)).exp()


def _draw_niw(rows: int, width: int) -> tuple[Tensor, ...]:
    loc, y = torch.randn(rows, width), torch.randn(rows, width)
    tril = torch.diag_embed(_positive(rows, width)) + torch.randn(rows, width, width).tril(-1)
    return loc, _positive(rows), width + _positive(rows), tril, y


def _niw(loc: Tensor, kappa: Tensor, df: Tensor, tril: Tensor, **options: Any) -> em.Family:
    return em.NormalInverseWishart(loc, kappa, df, scale_tril=tril, **options)


def _head(make: Callable[[int], torch.nn.Module]) -> Callable[..., Any]:
    make = cache(make)
    return lambda raw, **_: make(raw.shape[1])(raw)


def _in_images(source: Origin, head: Callable[..., torch.nn.Module], width: int) -> Origin:
    """The source's rows as the pixels of two images, with the raw outputs in [2, C, H, W]."""

    def draw(rows: int, width: int) -> tuple[Tensor, ...]:
        raw, y = source.draw(rows, width)
        y = y.view(2, math.gcd(rows // 2, 256), -1)
        return raw.view(*y.shape, -1).movedim(-1, 1).contiguous(), y

    return Origin(draw, _head(partial(head, dim=1)), width)


NIG = Origin(
    lambda n, _: (torch.randn(n), *(_positive(n) for _ in range(3)), torch.randn(n)),
    em.NormalInverseGamma,
)
GAMMA = Origin(
    lambda n, _: (_positive(n), _positive(n), torch.poisson(torch.full((n,), 5.0))), em.Gamma
)
BETA = Origin(lambda n, _: (_positive(n), _positive(n), torch.randint(2, (n,))), em.Beta)
DIRICHLET = Origin(lambda n, k: (_positive(n, k), torch.randint(k, (n,))), em.Dirichlet, 10)
NIW = Origin(_draw_niw, _niw, 4)
# A head's outputs are positive here, so that every library's activation gives nearly the same.
NIG_HEAD = Origin(
    lambda n, _: (torch.cat([torch.randn(n, 1), _positive(n, 3)], 1), torch.randn(n)),
    _head(lambda _: em.nn.NormalInverseGammaHead(None)),
)
DIRICHLET_HEAD = DIRICHLET._replace(build=_head(partial(em.nn.DirichletHead, None)))
SEGMENTATION = _in_images(DIRICHLET_HEAD, partial(em.nn.DirichletHead, None), 16)
DEPTH = _in_images(NIG_HEAD, lambda _, dim: em.nn.NormalInverseGammaHead(None, dim=dim), 1)

NIW_HEAD = Origin(
    lambda n, d: (
        torch.cat([torch.randn(n, d), _positive(n, d), torch.randn(n, 6), _positive(n, 2)], 1),
        torch.randn(n, d),
    ),
    _head(lambda _: em.nn.NormalInverseWishartHead(None, 4)),
    4,
)
# q is a pair here: the predictions for the data, and those for as many inputs from elsewhere.
WITH_OOD = Origin(
    lambda n, k: (_positive(n, k), *DIRICHLET.draw(n, k)),
    lambda *both, **options: [em.Dirichlet(a, **options) for a in both],
    10,
)

SOURCES: dict[type[em.Family], Origin] = {
    em.NormalInverseGamma: NIG,
    em.Gamma: GAMMA,
    em.Beta: BETA,
    em.Dirichlet: DIRICHLET,
    em.NormalInverseWishart: NIW,
}
_ENTROPIES: dict[Origin, Function] = {
    NIG: textbook.nig_entropy,
    GAMMA: textbook.gamma_entropy,
    BETA: textbook.beta_entropy,
    DIRICHLET: textbook.dirichlet_entropy,
}


def _with_entropy(case: Case, weight: float) -> Case:
    formula = textbook.with_entropy(case.textbook, _ENTROPIES[case.source], weight)
    return Case(case.source, partial(case.ours, entropy_weight=weight), formula)


def _from_head(case: Case, others: Peers | None = None) -> Case:
    """The same case, from a network's raw output."""
    source, head = {
        NIG: (NIG_HEAD, textbook.nig_head),
        DIRICHLET: (DIRICHLET_HEAD, textbook.dirichlet_head),
        NIW: (NIW_HEAD, textbook.niw_head),
    }[case.source]
    return Case(source, case.ours, head(case.textbook), others or {})


def _channels_first(case: Case, source: Origin) -> Case:
    """The same case, from a convolution's output. Moving an axis copies nothing in torch."""
    formula = _from_head(case).textbook
    return Case(source, case.ours, lambda raw, y: formula(raw.movedim(1, -1), y))


def _amini(weight: float) -> Case:
    return Case(NIG, methods.Amini2020(weight), textbook.amini(weight))


def _meinert(weight: float) -> Case:
    method = methods.Meinert2023(power=2, regularizer_weight=weight)
    return Case(NIG, method, textbook.meinert(weight))


def _sensoy(weight: float, loss: Literal["brier", "inner", "outer"] = "brier") -> Case:
    method = methods.Sensoy2018(regularizer_weight=weight, loss=loss)
    return Case(DIRICHLET, partial(method, epoch=10), textbook.sensoy(weight, loss))


def _kopetzki(weight: float) -> Case:
    method = methods.Kopetzki2021(regularizer_weight=weight)
    return Case(DIRICHLET, method, textbook.kopetzki(weight))


def _with_ood(method: methods.Method, formula: Function) -> Case:
    return Case(WITH_OOD, lambda q, y: method(q[0], y, ood=q[1]), formula)


class _Own(methods.Method):
    """`Sensoy2018` as a user would write it."""

    def compose(self, q: em.Dirichlet, y: Tensor) -> dict[str, tuple[float, Tensor]]:
        brier = em.outer_loss(q, y, base="squared", reduction="none")
        return {"brier": (1, brier), "kl": (1, em.regularizers.masked_kl(q, y))}


def _with_distance(method: methods.Method) -> Function:
    return lambda q, y: method(q, y, distance=y.new_full((), 0.25).expand(y.shape))


_PLAIN = {
    "NIG inner": Case(NIG, em.inner_loss, textbook.nig_inner),
    "NIG outer": Case(NIG, em.outer_loss, textbook.nig_outer),
    "Gamma inner": Case(GAMMA, em.inner_loss, textbook.gamma_inner),
    "Gamma outer": Case(GAMMA, em.outer_loss, textbook.gamma_outer),
    "Dirichlet inner": Case(DIRICHLET, em.inner_loss, textbook.dirichlet_inner),
    "Dirichlet outer": Case(DIRICHLET, em.outer_loss, textbook.dirichlet_outer),
    "Beta inner": Case(BETA, em.inner_loss, textbook.beta_inner),
    "Beta outer": Case(BETA, em.outer_loss, textbook.beta_outer),
    "NIW inner": Case(NIW, em.inner_loss, textbook.niw_inner),
    "NIW outer": Case(NIW, em.outer_loss, textbook.niw_outer),
}
_BAYESIAN = _with_entropy(_PLAIN["Dirichlet outer"], 0.01)

LOSSES = {
    "NIG inner": _PLAIN["NIG inner"],  # the two main cases come first
    "Dirichlet outer + entropy": _BAYESIAN,
    **_PLAIN,
    "NIW inner, D = 16": _PLAIN["NIW inner"]._replace(source=NIW._replace(width=16)),
    "head, NIW inner": _from_head(_PLAIN["NIW inner"]),
    "head, NIG inner": _from_head(_PLAIN["NIG inner"]),
    "head, Dirichlet outer + entropy": _from_head(_BAYESIAN),
    "head, Amini2020": _from_head(_amini(0.01), peers.AMINI),
    "head, Sensoy2018": _from_head(_sensoy(1.0), peers.SENSOY),
    "head, a subclass of Method": _from_head(_sensoy(1.0)._replace(ours=_Own())),
    "segmentation, Dirichlet outer + entropy": _channels_first(_BAYESIAN, SEGMENTATION),
    "depth map, Amini2020": _channels_first(_amini(0.01), DEPTH),
    "Liu2021": Case(NIG, methods.Liu2021(mae_weight=1, regularizer_weight=0.01), textbook.liu),
    "Pandey2023": Case(NIG, _with_distance(methods.Pandey2023()), textbook.pandey),
    "Meinert2023": _meinert(0.01),
    "Charpentier2020": _BAYESIAN._replace(ours=methods.Charpentier2020(entropy_weight=0.01)),
    "Kopetzki2021": _kopetzki(0.1),
    "Huseljic2020": _with_ood(methods.Huseljic2020(ood_weight=0.05), textbook.huseljic),
    "Malinin2018": _with_ood(methods.Malinin2018(smoothing=1e-4), textbook.malinin2018),
    "Malinin2019": _with_ood(methods.Malinin2019(), textbook.malinin2019),
    "Tsiligkaridis2021": Case(
        DIRICHLET,
        methods.Tsiligkaridis2021(p=4, regularizer_weight=0.1, diagonal=True),
        textbook.tsiligkaridis,
    ),
    "Bao2021": Case(DIRICHLET, partial(methods.Bao2021(), epoch=25), textbook.bao),
}
MEASURES = {
    "head, mutual_information": _from_head(
        Case(DIRICHLET, lambda q, _: measures.mutual_information(q), textbook.mutual_information)
    ),
    "head, vacuity": _from_head(
        Case(DIRICHLET, lambda q, _: measures.vacuity(q), textbook.vacuity)
    ),
    "head, NIG variance_decomposition": _from_head(
        Case(NIG, lambda q, _: measures.variance_decomposition(q).total, textbook.total_variance)
    ),
}
CASES = LOSSES | MEASURES
MAIN = "NIG inner", "Dirichlet outer + entropy", "head, Amini2020", "head, Sensoy2018"

# Losses that are linear in one weight, which is fitted when a user's loss is matched to ours.
WEIGHTED: dict[str, Callable[[float], Case]] = {
    **{
        f"{name}, entropy_weight": partial(_with_entropy, case)
        for name, case in _PLAIN.items()
        if case.source in _ENTROPIES
    },
    "Amini2020, regularizer_weight": _amini,
    "Meinert2023, power=2, regularizer_weight": _meinert,
    "Sensoy2018, regularizer_weight": _sensoy,
    "Sensoy2018, loss='inner', regularizer_weight": partial(_sensoy, loss="inner"),
    "Sensoy2018, loss='outer', regularizer_weight": partial(_sensoy, loss="outer"),
    "Kopetzki2021, regularizer_weight": _kopetzki,
}


def candidates(chart: Chart) -> tuple[dict[str, Case], dict[str, Callable[[float], Case]]]:
    """The part of `LOSSES` and of `WEIGHTED` for a family. A user's has the plain losses."""
    family = chart.family
    if source := SOURCES.get(family):
        losses = {name: case for name, case in LOSSES.items() if case.source is source}
        return losses, {name: make for name, make in WEIGHTED.items() if make(0.0).source is source}

    def draw(rows: int, _: int) -> tuple[Tensor, ...]:
        evidence = _positive(rows, len(chart.evidence)).double().numpy()
        q = chart.member(chart.scatter(evidence, np.random.default_rng(0)))
        return *q._parameters().values(), q.predictive().sample()

    def build(*parameters: Tensor, **options: Any) -> Any:
        return family(**dict(zip(family.arg_constraints, parameters, strict=True)), **options)

    def case(loss: Function, weight: float) -> Case:
        def definition(*inputs: Tensor) -> Tensor:
            q, y = build(*inputs[:-1], validate_args=False), inputs[-1]
            fit = q.predictive().log_prob if loss is em.inner_loss else q.expected_log_likelihood
            return -fit(y) - weight * q.entropy() if weight else -fit(y)

        return Case(Origin(draw, build), partial(loss, entropy_weight=weight), definition)

    plain = {f"{family.__name__} inner": em.inner_loss, f"{family.__name__} outer": em.outer_loss}
    losses = {name: case(loss, 0.0) for name, loss in plain.items()}
    return losses, {f"{name}, entropy_weight": partial(case, loss) for name, loss in plain.items()}
