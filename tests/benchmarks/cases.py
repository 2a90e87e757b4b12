"""What is timed. A case's two functions take the parameters and then the targets."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
from evidential_math.verification import textbook

import evidential_math as em
from evidential_math import measures, methods

from . import baselines, peers


def positive(*shape):
    """Log-uniform on [1, 400]."""
    return (math.log(400) * torch.rand(shape)).exp()


def niw_data(rows, size):
    tril = torch.diag_embed(positive(rows, size)) + torch.randn(rows, size, size).tril(-1)
    return (
        torch.randn(rows, size),
        positive(rows),
        size + positive(rows),
        tril,
        torch.randn(rows, size),
    )


def niw(loc, kappa, df, tril, **options):
    return em.NormalInverseWishart(loc, kappa, df, scale_tril=tril, **options)


class Source(NamedTuple):
    """Where q comes from: ``data(rows, size)``, and ``build(*parameters, validate_args=)``."""

    data: Callable
    build: Callable
    size: int = 1  # K or D


def head(make):
    make = cache(make)
    return lambda raw, **_: make(raw.shape[-1])(raw)


NIG = Source(
    lambda n, _: (torch.randn(n), *(positive(n) for _ in range(3)), torch.randn(n)),
    em.NormalInverseGamma,
)
GAMMA = Source(
    lambda n, _: (positive(n), positive(n), torch.poisson(torch.full((n,), 5.0))), em.Gamma
)
BETA = Source(lambda n, _: (positive(n), positive(n), torch.randint(2, (n,))), em.Beta)
DIRICHLET = Source(lambda n, k: (positive(n, k), torch.randint(k, (n,))), em.Dirichlet, 10)
NIW = Source(niw_data, niw, 4)
# A head's outputs are positive here, so that every library's activation gives nearly the same.
NIG_HEAD = Source(
    lambda n, _: (torch.cat([torch.randn(n, 1), positive(n, 3)], 1), torch.randn(n)),
    head(lambda _: em.nn.NormalInverseGammaHead(None)),
)
DIRICHLET_HEAD = DIRICHLET._replace(build=head(partial(em.nn.DirichletHead, None)))


class Case(NamedTuple):
    source: Source
    ours: Callable  # of q and y
    textbook: Callable  # a value for each element
    peers: Callable = dict


def with_ood(method):
    return lambda q, y: method(q, y, ood=q)


def pandey(q, y, method=methods.Pandey2023()):  # noqa: B008
    return method(q, y, distance=y.new_full((), 0.25).expand(y.shape))


with_entropy = partial(em.outer_loss, entropy_weight=0.01)
sensoy, amini = partial(methods.Sensoy2018(), epoch=10), methods.Amini2020()

LOSSES = {
    "NIG inner": Case(NIG, em.inner_loss, textbook.nig_inner),
    "Dirichlet outer + entropy": Case(DIRICHLET, with_entropy, baselines.with_entropy),
    "NIG outer": Case(NIG, em.outer_loss, textbook.nig_outer),
    "Gamma inner": Case(GAMMA, em.inner_loss, textbook.gamma_inner),
    "Gamma outer": Case(GAMMA, em.outer_loss, textbook.gamma_outer),
    "Dirichlet inner": Case(DIRICHLET, em.inner_loss, textbook.dirichlet_inner),
    "Dirichlet outer": Case(DIRICHLET, em.outer_loss, textbook.dirichlet_outer),
    "Beta inner": Case(BETA, em.inner_loss, baselines.beta_inner),
    "Beta outer": Case(BETA, em.outer_loss, baselines.beta_outer),
    "NIW inner": Case(NIW, em.inner_loss, baselines.niw_inner),
    "NIW outer": Case(NIW, em.outer_loss, baselines.niw_outer),
    "head, NIG inner": Case(NIG_HEAD, em.inner_loss, baselines.nig_head(textbook.nig_inner)),
    "head, Dirichlet outer + entropy": Case(
        DIRICHLET_HEAD, with_entropy, baselines.dirichlet_head(baselines.with_entropy)
    ),
    "head, Amini2020": Case(NIG_HEAD, amini, baselines.nig_head(baselines.amini), peers.amini),
    "head, Sensoy2018": Case(
        DIRICHLET_HEAD, sensoy, baselines.dirichlet_head(baselines.sensoy), peers.sensoy
    ),
    "Liu2021": Case(NIG, methods.Liu2021(mae_weight=1, regularizer_weight=0.01), baselines.liu),
    "Pandey2023": Case(NIG, pandey, baselines.pandey),
    "Meinert2023": Case(NIG, methods.Meinert2023(power=2), baselines.meinert),
    "Charpentier2020": Case(
        DIRICHLET, methods.Charpentier2020(entropy_weight=0.01), baselines.with_entropy
    ),
    "Kopetzki2021": Case(
        DIRICHLET, methods.Kopetzki2021(regularizer_weight=0.1), baselines.kopetzki
    ),
    "Huseljic2020": Case(
        DIRICHLET, with_ood(methods.Huseljic2020(ood_weight=0.05)), baselines.huseljic
    ),
    "Malinin2018": Case(
        DIRICHLET, with_ood(methods.Malinin2018(smoothing=1e-4)), baselines.malinin2018
    ),
    "Malinin2019": Case(DIRICHLET, with_ood(methods.Malinin2019()), baselines.malinin2019),
    "Tsiligkaridis2021": Case(
        DIRICHLET,
        methods.Tsiligkaridis2021(p=4, regularizer_weight=0.1, diagonal=True),
        baselines.tsiligkaridis,
    ),
    "Bao2021": Case(DIRICHLET, partial(methods.Bao2021(), epoch=25), baselines.bao),
}
MEASURES = {
    "head, mutual_information": Case(
        DIRICHLET_HEAD,
        lambda q, _: measures.mutual_information(q),
        baselines.dirichlet_head(baselines.mutual_information),
    ),
    "head, vacuity": Case(
        DIRICHLET_HEAD,
        lambda q, _: measures.vacuity(q),
        baselines.dirichlet_head(baselines.vacuity),
    ),
    "head, NIG variance_decomposition": Case(
        NIG_HEAD,
        lambda q, _: measures.variance_decomposition(q).total,
        baselines.nig_head(baselines.total_variance),
    ),
}
CASES = LOSSES | MEASURES
