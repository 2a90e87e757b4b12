"""The scalar laws under verification: each marginal, and each scalar predictive."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy as sp
import torch
from mpmath import mp
from torch import Tensor

from ..algebra import Expr
from ..models.base import Array, Model
from ..models.beta import BETA
from ..models.dirichlet import DIRICHLET
from ..models.gamma import GAMMA
from ..models.integrals import over_half_line, over_real_line, over_unit_interval
from ..models.normal_inverse_gamma import NIG
from ..quantities import Trial
from . import exact_tails


@dataclass(frozen=True)
class Law:
    """One law of a family, from its densities.

    Attributes:
        model: The family.
        key: The law's name in `marginals`; None for the predictive.
        variable: The symbol of its value.
        derive: Its log-density, or log-mass, by integrating the rest out of the joint density.
        tails: Its two tails in mpmath, from the family's parameters and a value.
        width: For a law with a location, which is the first parameter, its scale.
        discrete: Whether its values are whole numbers.
    """

    model: Model
    key: str | None
    variable: Expr
    derive: Callable[[], Expr]
    tails: Callable[..., exact_tails.Tails]
    width: Callable[..., Any] | None = None
    discrete: bool = False

    @property
    def title(self) -> str:
        return f"the marginal {self.key!r}" if self.key else "the predictive"

    @property
    def parameters(self) -> tuple[Expr, ...]:
        return self.model.symbols["q"]

    def family(self, parameters: Sequence[Tensor]) -> Any:
        return self.model.argument("q", dict(zip(self.parameters, parameters, strict=True)))

    def call(self, method: str, parameters: Sequence[Tensor], x: Tensor) -> Tensor:
        """A method of the library's law; for a Dirichlet, that of the first class."""
        q = self.family(parameters)
        law = q.marginals()[self.key] if self.key else q.predictive()
        if q.batch_shape == law.batch_shape:
            return getattr(law, method)(x)
        return getattr(law, method)(x.unsqueeze(-1))[..., 0]

    def draws(self, trial: Trial) -> Array:
        """Draws of the variable, by NumPy's samplers for the joint law."""
        if self.key is None:
            return self.model.observe(trial.theta, trial.rng)
        return trial.theta[:, self.model.symbols["theta"].index(self.variable)]

    def units(self, point: Sequence[Any]) -> list[Any]:
        """The factor that makes each slope the contract's gradient: x, or a location's scale."""
        if self.width is None:
            return list(point)
        width = self.width(*point[1:4])
        return [x if 1 <= i <= 3 else width for i, x in enumerate(point)]


def leaves(values: Sequence[float], dtype: torch.dtype, device: str) -> list[Tensor]:
    return [torch.tensor([x], dtype=dtype, device=device, requires_grad=True) for x in values]


_first, _second, _third = DIRICHLET[3].symbols["theta"]
_mu, _variance = NIG.symbols["theta"]


def _first_class() -> Expr:
    share = sp.Dummy(positive=True)  # the second class's share of what the first leaves
    rest = {_second: (1 - _first) * share, _third: (1 - _first) * (1 - share)}
    return over_unit_interval(DIRICHLET[3].log_density().xreplace(rest) + sp.log(1 - _first), share)


def _mean() -> Expr:
    precision = sp.Dummy(positive=True)
    joint = NIG.log_density().subs(_variance, 1 / precision) - 2 * sp.log(precision)
    return over_half_line(joint, precision)


def _student(key: str | None, variable: Expr, derive: Callable[[], Expr], noise: int) -> Law:
    def width(nu: Any, alpha: Any, beta: Any) -> Any:
        return (beta / alpha * (noise + 1 / nu)) ** 0.5

    def tails(gamma: Any, nu: Any, alpha: Any, beta: Any, x: Any) -> exact_tails.Tails:
        return exact_tails.student(alpha, (x - gamma) / width(nu, alpha, beta))

    return Law(NIG, key, variable, derive, tails, width)


def _predictive(model: Model, y: Any) -> Callable[[], Expr]:
    return lambda: model.log_expectation_of_exp(model.log_likelihood(y))


def _bernoulli(one: Any, zero: Any, x: Any) -> exact_tails.Tails:
    if 0 <= x < 1:
        return zero / (zero + one), one / (zero + one)
    return (mp.zero, mp.one) if x < 0 else (mp.one, mp.zero)


_real, _count = NIG.symbols["y"][0], GAMMA.symbols["y"][0]

MARGINALS = {
    "dirichlet": [
        Law(
            DIRICHLET[3],
            "probs",
            _first,
            _first_class,
            lambda a, b, c, x: exact_tails.beta(a, b + c, x, 1 - x),
        )
    ],
    "beta": [
        Law(
            BETA[1],
            "probs",
            BETA[1].symbols["theta"][0],
            BETA[1].log_density,
            lambda a, b, x: exact_tails.beta(a, b, x, 1 - x),
        )
    ],
    "gamma": [
        Law(
            GAMMA,
            "rate",
            GAMMA.symbols["theta"][0],
            GAMMA.log_density,
            lambda a, rate, x: exact_tails.gamma(a, rate * x),
        )
    ],
    "nig": [
        _student("mean", _mu, _mean, noise=0),
        Law(
            NIG,
            "variance",
            _variance,
            lambda: over_real_line(NIG.log_density(), _mu),
            lambda _, __, a, scale, x: exact_tails.gamma(a, scale / x if x > 0 else mp.inf)[::-1],
        ),
    ],
}
PREDICTIVES = {
    "beta": Law(BETA[1], None, sp.Symbol("y"), _predictive(BETA[1], 0), _bernoulli, discrete=True),
    "gamma": Law(
        GAMMA,
        None,
        _count,
        _predictive(GAMMA, _count),
        exact_tails.negative_binomial,
        discrete=True,
    ),
    "nig": _student(None, _real, _predictive(NIG, _real), noise=1),
}
