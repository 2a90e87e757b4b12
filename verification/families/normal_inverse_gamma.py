"""NIG(γ, ν, α, β) over the mean μ and the variance s of a Gaussian."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp
import torch
from mpmath import mp
from scipy import stats
from torch import Tensor

import evidential_math as em

from .. import laws, strategies
from ..derivation.algebra import Expr
from ..derivation.integrals import over_half_line, over_real_line
from ..derivation.model import Array, Draw, Role, Values
from ..derivation.quantities import derive_kl
from ..numerics import exact_tails
from ..reasoning import double, loss
from .base.entry import Entry, Fit, HeadCase, ScalarLaw, SingleInput, derive_likelihood
from .base.observations import GaussianModel
from .gamma import GAMMA

gamma, gamma0, mu, y, *data = sp.symbols("gamma gamma_0 mu y y_1:4", real=True)
nu, alpha, beta, s = sp.symbols("nu alpha beta s", positive=True)
nu0, alpha0, beta0 = sp.symbols("nu_0 alpha_0 beta_0", positive=True)


class NormalInverseGammaModel(GaussianModel):
    name, title, family = "nig", "normal-inverse-gamma", em.NormalInverseGamma
    symbols = {
        "q": (gamma, nu, alpha, beta),
        "other": (gamma0, nu0, alpha0, beta0),
        "theta": (mu, s),
        "y": (y,),
        "data": tuple(data),
    }
    statistics = (sp.log(s), 1 / s, mu / s, mu**2 / s)
    # α is large enough for every estimate to have a fourth moment.
    examples = (
        {"q": (0.5, 2, 12, 9), "other": (0.3, 1, 6, 5), "y": (1.7,), "data": (1, 0.2, -0.5)},
        {"q": (-3, 0.4, 20, 50), "other": (-2.5, 0.2, 9, 25), "y": (-4,), "data": (-1, -2, -4)},
    )

    def log_kernel(self, parameters: Sequence[Expr]) -> Expr:
        location, evidence, shape, scale = parameters
        normal = -sp.log(s) / 2 - evidence * (mu - location) ** 2 / (2 * s)
        return normal - (shape + 1) * sp.log(s) - scale / s

    def log_likelihood(self, y: Expr) -> Expr:
        return -sp.log(2 * sp.pi * s) / 2 - (y - mu) ** 2 / (2 * s)

    def log_integral(self, parameters: Sequence[Expr], tilt: Expr) -> Expr:
        precision = sp.Dummy(positive=True)  # s = 1/precision, with the Jacobian 1/precision²
        integrand = (self.log_kernel(parameters) + tilt).subs(s, 1 / precision)
        return over_half_line(over_real_line(integrand, mu) - 2 * sp.log(precision), precision)

    def errors(self, y: Expr) -> list[tuple[Expr, Expr]]:
        return [(1, y - mu)]

    def unit(self, symbol: Expr) -> Expr | None:
        return symbol if symbol.is_positive else sp.sqrt(beta * (1 + nu) / (alpha * nu))

    def moment_margin(self, order: int) -> Expr:
        return alpha - order

    def divergences(self) -> list[Expr]:
        return [derive_kl(GAMMA)]  # of the laws of 1/σ², whose symbols have the same names

    def draw(self, draw: Draw, role: Role, values: Values) -> Sequence[float]:
        if role == "q":
            return [draw(strategies.real()), *(draw(strategies.positive()) for _ in range(3))]
        width = math.sqrt(values[beta] * (1 + values[nu]) / (values[alpha] * values[nu]))
        near = functools.partial(strategies.draw_near, draw)

        def location() -> float:
            return values[gamma] + near(
                width, 0, strategies.MAX_RESIDUAL, or_else=strategies.real()
            )

        if role == "other":
            others = (near(values[x], or_else=strategies.positive()) for x in (nu, alpha, beta))
            return [location(), *others]
        if role == "theta":
            anywhere = strategies.positive(1e-20, 1e20)
            return location(), near(values[beta] / values[alpha], 1e-20, 1e20, or_else=anywhere)
        return [location() for _ in self.symbols[role]]

    def sample(self, parameters: Sequence[float], rng: np.random.Generator, n: int) -> Array:
        location, evidence, shape, scale = parameters
        variance = scale / rng.gamma(shape, size=n)
        return np.stack([rng.normal(location, np.sqrt(variance / evidence)), variance], -1)

    def observe(self, theta: Array, rng: np.random.Generator) -> Array:
        return rng.normal(theta[:, 0], np.sqrt(theta[:, 1]))

    def logpdf(self, parameters: Sequence[float], theta: Array) -> Array:
        location, evidence, shape, scale = parameters
        normal = stats.norm.logpdf(theta[:, 0], location, np.sqrt(theta[:, 1] / evidence))
        return normal + stats.invgamma.logpdf(theta[:, 1], shape, scale=scale)

    def loglik(self, y: float, theta: Array) -> Array:
        return stats.norm.logpdf(y, theta[:, 0], np.sqrt(theta[:, 1]))

    def log_predictive(self, parameters: Sequence[float], y: Array) -> Array:
        location, evidence, shape, scale = parameters
        width = np.sqrt(scale * (1 + evidence) / (shape * evidence))
        return stats.t.logpdf(y, 2 * shape, location, width)


NIG = NormalInverseGammaModel()


def _affine(q: em.NormalInverseGamma, y: Tensor, k: int) -> tuple[em.Family, Tensor, float]:
    """x ↦ (−2)ᵏ(x − y), which rounds only as the residual itself does."""
    factor = (-2.0) ** k
    image = em.NormalInverseGamma(factor * (q.gamma - y), q.nu, q.alpha, factor**2 * q.beta)
    return image, torch.zeros_like(y), math.log(abs(factor))


def log_marginal_of_mean() -> Expr:
    precision = sp.Dummy(positive=True)
    joint = NIG.log_density().subs(s, 1 / precision) - 2 * sp.log(precision)
    return over_half_line(joint, precision)


def _student(key: str | None, variable: Expr, derive: Callable[[], Expr], noise: int) -> ScalarLaw:
    """The law of μ if ``noise`` is 0, and that of y, which adds σ² to μ's variance, if it is 1."""

    def width(nu: Any, alpha: Any, beta: Any) -> Any:
        return (beta / alpha * (noise + 1 / nu)) ** 0.5

    def tails(gamma: Any, nu: Any, alpha: Any, beta: Any, x: Any) -> exact_tails.Tails:
        return exact_tails.student(alpha, (x - gamma) / width(nu, alpha, beta))

    return ScalarLaw(NIG, key, variable, derive, tails, width)


# Mean 1 and variance 9.
PROBLEM = SingleInput(
    lambda x: em.NormalInverseGamma(x[0], *x[1:].exp()),
    4,
    double([-4, -1, 0, 1, 2, 3, 6, 1, -2, 4]) * (90 / 78) ** 0.5 + 1 - (90 / 78) ** 0.5,
    lambda ys: -stats.norm.logpdf(ys, *stats.norm.fit(ys)).mean(),
)
ENTRY = Entry(
    proved=(NIG,),
    sampled=NIG,
    fuzzed=(NIG,),
    laws=laws.Subject(em.NormalInverseGamma, symmetries={"shifting and scaling": _affine}),
    heads={
        "nig": [HeadCase(em.nn.NormalInverseGammaHead, NIG, "rpbp")],
        "normal": [HeadCase(em.nn.NormalHead, NIG, "rp", derive_likelihood)],
    },
    problem=PROBLEM,
    marginals=[
        _student("mean", mu, log_marginal_of_mean, noise=0),
        ScalarLaw(
            NIG,
            "variance",
            s,
            lambda: over_real_line(NIG.log_density(), mu),
            lambda _, __, a, scale, x: exact_tails.gamma(a, scale / x if x > 0 else mp.inf)[::-1],
        ),
    ],
    predictive=_student(None, y, lambda: -loss(NIG, "inner"), noise=1),
    fit=Fit(evidence=slice(2, 3)),
)
