"""Each family of the library against the suite of laws."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

import evidential_math as em

from .. import laws
from ..claim import Evidence, Settings, claim


def _rotate(q: em.Dirichlet, y: Tensor, k: int) -> tuple[em.Family, Tensor, float]:
    return em.Dirichlet(q.concentration.roll(k, -1)), (y + k) % q.event_shape[0], 0.0


def _reverse(q: em.Dirichlet, y: Tensor, k: int) -> tuple[em.Family, Tensor, float]:
    return em.Dirichlet(q.concentration.flip(-1)), q.event_shape[0] - 1 - y, 0.0


def _swap(q: em.Beta, y: Tensor, k: int) -> tuple[em.Family, Tensor, float]:
    return em.Beta(q.concentration0, q.concentration1), 1 - y, 0.0


def _as_dirichlet(q: em.Beta, y: Tensor, k: int) -> tuple[em.Family, Tensor, float]:
    return em.Dirichlet(torch.stack([q.concentration1, q.concentration0], -1)), 1 - y.long(), 0.0


def _affine(q: em.NormalInverseGamma, y: Tensor, k: int) -> tuple[em.Family, Tensor, float]:
    """x ↦ (−2)ᵏ(x − y), which rounds only as the residual itself does."""
    factor = (-2.0) ** k
    image = em.NormalInverseGamma(factor * (q.gamma - y), q.nu, q.alpha, factor**2 * q.beta)
    return image, torch.zeros_like(y), math.log(abs(factor))


SUBJECTS = {
    # Rotations and a reversal generate every permutation of three classes.
    "dirichlet": laws.Subject(em.Dirichlet, symmetries={"rotation": _rotate, "reversal": _reverse}),
    "beta": laws.Subject(
        em.Beta, symmetries={"swapping": _swap, "writing as a Dirichlet": _as_dirichlet}
    ),
    "nig": laws.Subject(em.NormalInverseGamma, symmetries={"shifting and scaling": _affine}),
    "gamma": laws.Subject(em.Gamma),
}


def _register(name: str, subject: laws.Subject) -> None:
    @claim(
        f"laws.{name}", "The library", f"{subject.family.__name__} obeys the laws of every family."
    )
    def check(settings: Settings) -> Iterator[Evidence]:
        examples = settings.pick(3, 20, 300)
        for law, statement in laws.LAWS.items():
            if law == "symmetries":
                if not subject.symmetries:
                    continue
                statement = f"{statement[:-1]}: {', '.join(subject.symmetries)}."
            try:
                laws.check(
                    subject, [law], examples=examples, seed=settings.entropy, device=settings.device
                )
            except AssertionError as error:
                yield Evidence("property", False, f"{error}.{settings.repeat}")
            else:
                yield Evidence("property", True, statement, figures={"examples": examples})


for _name, _subject in SUBJECTS.items():
    _register(_name, _subject)
