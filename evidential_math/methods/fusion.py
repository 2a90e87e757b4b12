"""The summation of normal-inverse-gamma distributions."""

from collections.abc import Sequence

import torch

from .._devices import wide
from ..families.normal_inverse_gamma import NormalInverseGamma
from ..families.normal_inverse_gamma.fusion import Member, fused
from ..families.sampling import widened
from ..kernels.evaluate import Input
from ..regularizers import _require_family


def fuse(members: Sequence[NormalInverseGamma]) -> NormalInverseGamma:
    """One prediction from those of several modalities, in any order. Source: Ma et al. (2021).

    For two, ν = ν₁ + ν₂, γ = (ν₁γ₁ + ν₂γ₂)/ν, α = α₁ + α₂ + ½ and β = β₁ + β₂ + ½Σνᵢ(γᵢ − γ)².
    The operation is associative, which defines it for more.

    Args:
        members: At least two predictions, of one batch shape.

    >>> fuse([NormalInverseGamma(0.0, 1.0, 2.0, 1.0), NormalInverseGamma(4.0, 3.0, 2.0, 1.0)])
    NormalInverseGamma(gamma: 3.0, nu: 4.0, alpha: 4.5, beta: 8.0)
    """
    require_modalities(members)
    gamma, nu, alpha, beta = fused(
        [Member(wide(q.gamma), *map(widened, q._inputs[1:])) for q in members]
    )
    double = any(q.gamma.dtype == torch.float64 for q in members)
    dtype = torch.float64 if double else torch.float32
    inputs = [Input(gamma.to(dtype))]
    for x in nu, alpha, beta:
        plain = x.exponent is None  # otherwise a head may have taken it out of range
        inputs.append(
            Input(x.value.to(dtype), "identity") if plain else Input(x.log().to(dtype), "exp")
        )
    return NormalInverseGamma._from_inputs(inputs, all(q._validate_args for q in members))


def require_modalities(members: Sequence[NormalInverseGamma]) -> None:
    if not isinstance(members, Sequence):
        raise TypeError(f"fusion needs a sequence of predictions, got {type(members).__name__}")
    if len(members) < 2:
        raise ValueError(f"fusion needs at least two predictions, got {len(members)}")
    for q in members:
        _require_family("each prediction", q, NormalInverseGamma)
    if any(q.batch_shape != members[0].batch_shape for q in members):
        shapes = [list(q.batch_shape) for q in members]
        raise ValueError(f"the predictions must have one batch shape, got {shapes}")
