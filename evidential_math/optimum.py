"""The minimiser of the entropy-regularised outer loss, in closed form."""

import math
from typing import Any, TypeVar

import torch
from torch import Tensor

from . import _checks
from .families.base import Family
from .families.beta import Beta
from .families.closed_form import as_parameters
from .families.dirichlet import Dirichlet
from .families.factors import require_positive_definite
from .families.gamma import Gamma
from .families.normal_inverse_gamma import NormalInverseGamma
from .families.normal_inverse_wishart import NormalInverseWishart

__all__ = ["implied_optimum"]

F = TypeVar("F", bound=Family)


def implied_optimum(
    family: type[F],
    observations: Any,
    *,
    entropy_weight: float | Tensor,
    classes: int | None = None,
) -> F:
    """The q that minimises ``outer_loss(q, observations, entropy_weight=λ)``.

    It is what a flexible network converges to at an input with these labels. It is proportional to
    the likelihood raised to 1/(Nλ), so it acts as if it had seen 1/λ observations, whatever N is.
    With class frequencies p, mean ȳ and biased variance s²:

    - Dirichlet and Beta: a = 1 + p/λ.
    - Gamma: α = 1 + ȳ/λ and β = 1/λ.
    - NIG: γ = ȳ, ν = 1/λ, α = 1/(2λ) − 3/2 and β = s²/(2λ), for λ < ⅓ and s² > 0.
    - NIW: loc = ȳ, κ = 1/λ, df = 1/λ − D − 2 and scale = S/λ, for λ < 1/(2D + 1) and a biased
      covariance S that is positive definite.

    Args:
        family: The class, such as `Dirichlet`.
        observations: Targets as for the losses, along axis 0. Further axes are batch axes.
        entropy_weight: λ > 0.
        classes: K, for a Dirichlet with integer labels. By default, the largest label plus one.

    Raises:
        ValueError: If there is no minimiser, because the objective is unbounded or collapses.

    >>> q = implied_optimum(Beta, [1, 1, 1, 0], entropy_weight=0.01)
    >>> q.concentration1, q.concentration0
    (tensor(76.), tensor(26.))
    """
    if family not in _SOLUTIONS:
        known = ", ".join(f.__name__ for f in _SOLUTIONS)
        raise TypeError(f"family must be one of the classes {known}, got {family!r}")
    y = torch.as_tensor(observations)
    if y.dim() == 0 or len(y) == 0:
        raise ValueError(f"observations must have shape [n, ...] with n > 0, got {list(y.shape)}")
    if family is Dirichlet and not y.is_floating_point():
        classes = max(int(y.max()) + 1, 2) if classes is None else classes
        y = torch.nn.functional.one_hot(_checked(Dirichlet(torch.ones(classes)), y), classes)
    elif classes is not None:
        raise ValueError("classes applies only to a Dirichlet with integer labels")
    # Python numbers are converted anew, so that they keep their digits in float64.
    y, strength = as_parameters(observations if y.is_floating_point() else y, entropy_weight)
    if strength.dim() > 0:
        raise ValueError(f"entropy_weight must be a scalar, got shape {list(strength.shape)}")
    _checks.require_positive("entropy_weight", strength)
    return _SOLUTIONS[family](y, 1 / strength)


def _checked(example: Family, y: Tensor) -> Tensor:
    example._check_target(y, "observations")
    return y if y.is_floating_point() else y.long()


def _dirichlet(y: Tensor, n: Tensor) -> Dirichlet:
    if y.dim() < 2:
        raise ValueError(
            f"observations must be integers or have shape [n, ..., K], got {list(y.shape)}"
        )
    return Dirichlet(1 + n * _checked(Dirichlet([1.0, 1.0]), y).mean(0))


def _beta(y: Tensor, n: Tensor) -> Beta:
    return Beta(1 + n * _checked(Beta(1, 1), y).mean(0), 1 + n * (1 - y).mean(0))


def _gamma(y: Tensor, n: Tensor) -> Gamma:
    return Gamma(1 + n * _checked(Gamma(1, 1), y).mean(0), n)


def _normal_inverse_gamma(y: Tensor, n: Tensor) -> NormalInverseGamma:
    _checks.require_finite("observations", y)
    _checks.require("entropy_weight", 1 / n, n > 3, "below 1/3, or the objective has no minimum")
    variance = _centred(y).square().mean(0)
    _checks.require_between("the observations' variance", variance, 0, math.inf, "positive")
    return NormalInverseGamma(y.mean(0), n, (n - 3) / 2, n * variance / 2)


def _normal_inverse_wishart(y: Tensor, n: Tensor) -> NormalInverseWishart:
    if y.dim() < 2 or len(y) <= y.shape[-1]:
        raise ValueError(
            f"observations must have shape [n, ..., D] with n > D, got {list(y.shape)}"
        )
    _checks.require_finite("observations", y)
    size = y.shape[-1]
    requirement = f"below 1/{2 * size + 1}, or the objective has no minimum"
    _checks.require("entropy_weight", 1 / n, n > 2 * size + 1, requirement)
    centred = _centred(y)
    covariance = (centred.unsqueeze(-1) * centred.unsqueeze(-2)).mean(0)
    require_positive_definite("the observations' covariance", covariance)
    return NormalInverseWishart(y.mean(0), n, n - size - 2, n * covariance)


def _centred(y: Tensor) -> Tensor:
    """y − ȳ, by way of the first observation, so that equal ones give exactly 0."""
    return y - y[0] - (y - y[0]).mean(0)


_SOLUTIONS: dict[type[Family], Any] = {
    Dirichlet: _dirichlet,
    Beta: _beta,
    Gamma: _gamma,
    NormalInverseGamma: _normal_inverse_gamma,
    NormalInverseWishart: _normal_inverse_wishart,
}
