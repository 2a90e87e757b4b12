"""Each family of the library against the suite of laws."""

import math
from collections.abc import Iterator

import torch
from hypothesis import strategies as st
from torch import Tensor
from torch.distributions import Transform, constraints

import evidential_math as em

from .. import laws, strategies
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


def _affine_in_the_plane(
    q: em.NormalInverseWishart, y: Tensor, k: int
) -> tuple[em.Family, Tensor, float]:
    """As `_affine`, with the factors 2ᵏ and −½ for the two coordinates."""
    factors = y.new_tensor([2.0**k, -0.5])
    tril = factors.unsqueeze(-1) * q.scale_tril * factors.sign()
    image = em.NormalInverseWishart(factors * (q.loc - y), q.kappa, q.df, scale_tril=tril)
    return image, torch.zeros_like(y), (k - 1) * math.log(2)


def _bivariate(numbers: st.SearchStrategy[float]) -> st.SearchStrategy[laws.Parameters]:
    def member(nig: laws.Parameters, shear: float, aspect: float) -> laws.Parameters:
        shape = torch.tensor([[1, 0], [shear, aspect]], dtype=torch.float64)
        return {
            "loc": nig["gamma"] * shape[:, 0],
            "kappa": nig["nu"],
            "df": 1 + 2 * nig["alpha"],
            "scale_tril": nig["beta"].sqrt() * shape,
        }

    nig = strategies.parameters(em.NormalInverseGamma, numbers)
    return st.builds(member, nig, st.floats(-2, 2), strategies.positive(0.1, 10))


class _FromFiveNumbers(Transform):
    """(μ₁, μ₂, ln Σ₁₁, ln Σ₂₂, atanh ρ) ↦ θ."""

    domain, codomain = constraints.real_vector, em.NormalInverseWishart.support

    def _call(self, x: Tensor) -> Tensor:
        first, second = x[..., 2:4].exp().unbind(-1)
        covariance = x[..., 4].tanh() * (first * second).sqrt()
        entries = [x[..., 0], x[..., 1], first, covariance, covariance, second]
        return torch.stack(entries, -1).unflatten(-1, (3, 2))

    def _inverse(self, y: Tensor) -> Tensor:
        variances = y[..., 1:, :].diagonal(dim1=-2, dim2=-1)
        correlation = y[..., 1, 1:] / variances.prod(-1, keepdim=True).sqrt()
        return torch.cat([y[..., 0, :], variances.log(), correlation.atanh()], -1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 1.5 * x[..., 2:4].sum(-1) - 2 * x[..., 4].cosh().log()


SUBJECTS = {
    # Rotations and a reversal generate every permutation of three classes.
    "dirichlet": laws.Subject(em.Dirichlet, symmetries={"rotation": _rotate, "reversal": _reverse}),
    "beta": laws.Subject(
        em.Beta, symmetries={"swapping": _swap, "writing as a Dirichlet": _as_dirichlet}
    ),
    "nig": laws.Subject(em.NormalInverseGamma, symmetries={"shifting and scaling": _affine}),
    "gamma": laws.Subject(em.Gamma),
    "niw": laws.Subject(
        em.NormalInverseWishart,
        _bivariate,
        {"shifting and scaling": _affine_in_the_plane},
        unconstrained=_FromFiveNumbers(),
    ),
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
