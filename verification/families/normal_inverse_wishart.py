"""NIW(m, κ, v, Ψ) over the mean μ and the covariance Σ of a Gaussian in a few dimensions."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import sympy as sp
import torch
from hypothesis import strategies as st
from scipy import stats
from torch import Tensor
from torch.distributions import Transform, constraints

import evidential_math as em

from .. import laws, strategies
from ..derivation.algebra import Expr, normalise, simplest
from ..derivation.integrals import (
    coefficients,
    gaussian_average,
    over_half_line,
    over_real_line,
    split,
)
from ..derivation.model import Array, Draw, Moments, Role, Values, log_uniform
from ..derivation.quantities import derive_kl
from ..reasoning import double, loss
from .base.entry import Entry, HeadCase, SingleInput
from .base.observations import Function, GaussianModel
from .gamma import GAMMA

MAX_CONDITION = 1e4
_TILTS = st.just(0.0) | strategies.positive(1e-9, 10) | strategies.positive(0.1, 10)


def draw_scale(draw: Draw, size: int, low: float, high: float) -> Array:
    """A positive definite matrix from Hypothesis, with a condition number up to 1e4."""
    largest = draw(strategies.positive(low * MAX_CONDITION, high))
    ratios = [1.0] + [draw(strategies.positive(1, MAX_CONDITION)) for _ in range(size - 1)]
    # From nearly diagonal to fully rotated.
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    rotation = np.linalg.qr(np.eye(size) + draw(_TILTS) * rng.normal(size=(size, size)))[0]
    return rotation @ np.diag(largest / rng.permutation(ratios)) @ rotation.T


class NormalInverseWishartModel(GaussianModel):
    """D dimensions, with the entries of Ψ, or those of its Cholesky factor, as parameters.

    A symmetric matrix is given by its lower triangle, row by row, and an observation is a tuple.
    Integrals run over μ, T and p, where Σ⁻¹ = Tᵀ·diag(p)·T and T is unit lower triangular. The
    density is then Gaussian in each entry of μ and T, and a Gamma density in each entry of p.
    """

    name, title, family = "niw", "normal-inverse-Wishart", em.NormalInverseWishart
    # v is large enough for every estimate to have a fourth moment.
    examples = (
        {
            "q": (0.3, -0.2, 2, 25, 30, 9, 16),
            "other": (0.2, 0, 1, 14, 15, 4, 9),
            "y": (1, 0.5),
            "data": (1, 0.5, 0.2, -0.9, -0.5, 0),
        },
    )

    def __init__(self, dimension: int, factored: bool) -> None:
        self.dimension, self.factored = dimension, factored
        self.size = f"D = {dimension}"
        self.pairs = [(i, j) for i in range(dimension) for j in range(i + 1)]

        def vector(letter: str) -> list[Expr]:
            return [sp.Symbol(f"{letter}_{i + 1}", real=True) for i in range(dimension)]

        def triangle(letter: str) -> list[Expr]:
            signs = [{"positive" if i == j else "real": True} for i, j in self.pairs]
            names = [f"{letter}_{i + 1}{j + 1}" for i, j in self.pairs]
            return [sp.Symbol(name, **sign) for name, sign in zip(names, signs, strict=True)]

        def member(mark: str) -> tuple[Expr, ...]:
            evidence = sp.symbols(f"kappa{mark} v{mark}", positive=True)
            return *vector(f"m{mark}"), *evidence, *triangle(("L" if factored else "Psi") + mark)

        self.symbols = {"q": member(""), "other": member("0"), "y": tuple(vector("y"))}
        self.symbols["theta"] = (*vector("mu"), *triangle("Sigma"))
        self.symbols["data"] = (*vector("y1"), *vector("y2"), *vector("y3"))

        self._mu, covariance = sp.Matrix(vector("mu")), self.symmetric(triangle("Sigma"))
        self._determinant = covariance.det()
        self._precision = covariance.adjugate() / self._determinant
        natural = self._precision * self._mu
        self.statistics = (
            *(sp.log(self._determinant), *self.lower(self._precision)),
            *(*natural, self._mu.dot(natural)),
        )

        entries = triangle("T")
        self._pivots = [x for x in entries if x.is_positive]
        slopes = [x for x in entries if not x.is_positive]
        root = self.triangular([1 if x.is_positive else x for x in entries]).inv()
        rebuilt = self.lower(root * sp.diag(*[1 / p for p in self._pivots]) * root.T)
        self._change = dict(zip(triangle("Sigma"), rebuilt, strict=True))
        self._change[self._determinant] = 1 / sp.prod(self._pivots)
        self._jacobian = simplest(sp.Matrix(rebuilt).jacobian(entries).det(method="berkowitz"))
        self._gaussian = [*self._mu[::-1], *slopes]  # in the order of integration

    # Matrices

    def triangular(self, entries: Sequence[Any]) -> Any:
        known = dict(zip(self.pairs, entries, strict=True))
        return sp.Matrix(self.dimension, self.dimension, lambda i, j: known.get((i, j), 0))

    def symmetric(self, entries: Sequence[Any]) -> Any:
        lower = self.triangular(entries)
        return lower + lower.T - sp.diag(*lower.diagonal())

    def lower(self, matrix: Any) -> list[Any]:
        return [matrix[pair] for pair in self.pairs]

    def parts(self, parameters: Sequence[Any]) -> tuple[Any, Any, Any, Any]:
        """m, κ, v and Ψ."""
        kappa, df, *entries = parameters[self.dimension :]
        tril = self.triangular(entries)
        scale = tril * tril.T if self.factored else self.symmetric(entries)
        return sp.Matrix(parameters[: self.dimension]), kappa, df, scale

    # The definitions

    def _log_normal(self, x: Any, evidence: Expr) -> Expr:
        r = sp.Matrix(x) - self._mu
        return -self.statistics[0] / 2 - evidence * r.dot(self._precision * r) / 2

    def _log_kernel(self, loc: Any, kappa: Expr, df: Expr, scale: Any) -> Expr:
        power = (df + self.dimension + 1) / 2
        wishart = -power * self.statistics[0] - (scale * self._precision).trace() / 2
        return self._log_normal(loc, kappa) + wishart

    def log_kernel(self, parameters: Sequence[Expr]) -> Expr:
        return self._log_kernel(*self.parts(parameters))

    def log_likelihood(self, y: Sequence[Expr]) -> Expr:
        return self._log_normal(y, sp.S.One) - self.dimension * sp.log(2 * sp.pi) / 2

    def errors(self, y: Sequence[Expr]) -> list[tuple[Expr, Expr]]:
        return [(1, x - mu) for x, mu in zip(y, self._mu, strict=True)]

    def targets(self, role: Role) -> list[tuple[Expr, Any]]:
        symbols, size = self.symbols[role], self.dimension
        return [(sp.S.One, symbols[i : i + size]) for i in range(0, len(symbols), size)]

    @functools.cache  # noqa: B019 (the models live as long as the program)
    def unit(self, symbol: Expr) -> Expr | None:
        if symbol.is_positive:
            return symbol
        letter, index = symbol.name.split("_")
        i, j = int(index[0]) - 1, int(index[-1]) - 1
        if letter == "Sigma":
            variances = self.symmetric(self.symbols["theta"][self.dimension :])
            return sp.sqrt(variances[i, i] * variances[j, j])
        _, kappa, df, scale = self.parts(self.symbols["other" if letter in ("L0", "Psi0") else "q"])
        if i != j:  # an entry off the diagonal may be 0, so it is measured by those on it
            return sp.sqrt(scale[i, i] * (1 if self.factored else scale[j, j]))
        return sp.sqrt(scale[i, i] * (1 + kappa) / (kappa * (df - self.dimension + 1)))

    def moment_margin(self, order: int) -> Expr:
        return self.symbols["q"][self.dimension + 1] - self.dimension + 1 - 2 * order

    # What follows from them

    def _terms(self, expr: Expr) -> dict[Expr, Expr]:
        """The coefficient of each product of the variables of integration and their logarithms."""
        terms = split(expr.xreplace(self._change), [*self._gaussian, *self._pivots])
        return {term: c if term == 1 else simplest(c) for term, c in terms.items()}

    def _collected(self, expr: Expr) -> Expr:
        return sp.Add(*[c * term for term, c in self._terms(expr).items()])

    @functools.cache  # noqa: B019
    def _stages(self, log_integrand: Expr) -> list[Expr]:
        """The log-integrand before each Gaussian variable is integrated out, and after all."""
        stages = [self._collected(log_integrand + sp.log(self._jacobian))]
        for x in self._gaussian:
            stages.append(self._collected(over_real_line(stages[-1], x)))
        return stages

    def log_integral(self, parameters: Sequence[Expr], tilt: Expr) -> Expr:
        result = self._stages(self.log_kernel(parameters) + tilt)[-1]
        return functools.reduce(over_half_line, self._pivots, result)

    def expectation(self, expr: Expr) -> Expr:
        terms = self._terms(sp.sympify(expr))
        return sp.Add(*[c * self._expectation_of(term) for term, c in terms.items()])

    @functools.cache  # noqa: B019
    def _expectation_of(self, term: Expr) -> Expr:
        """Averages over one variable of integration at a time, given those that remain."""
        *stages, last = self._stages(self.log_kernel(self.symbols["q"]))
        for x, stage in zip(self._gaussian, stages, strict=True):
            term = gaussian_average(term, stage, x)
        for p in self._pivots:
            term = sp.Add(*[c * _gamma_moment(last, p, t) for t, c in split(term, [p]).items()])
        return simplest(term)

    def match_kernel(self, log_kernel: Expr) -> list[Expr]:
        """As m, κ, v and the entries of Ψ, solved for one at a time."""
        size = self.dimension
        unknown = [sp.Dummy(real=True) for _ in self.symbols["q"]]
        member = unknown[:size], *unknown[size : size + 2], self.symmetric(unknown[size + 2 :])
        gap = self._terms(self._log_kernel(*member) - log_kernel)
        equations, solution = [c for term, c in gap.items() if term != 1], {}
        while equations := [e for e in equations if e != 0]:
            equation = min(equations, key=lambda e: len(e.free_symbols & set(unknown)))
            (x,) = equation.free_symbols & set(unknown)
            constant, slope = coefficients(equation, [x], [x])
            solution[x] = simplest(-constant / slope)
            equations = [simplest(e.xreplace(solution)) for e in equations]
        return [solution[x] for x in unknown]

    # Averages over an observation

    def average(self, f: Function) -> Expr:
        """For an f of degree 2 at most, whose average needs only y's mean and covariance."""
        y = self.symbols["y"]
        covariance, mean = self._covariance_and_mean()
        result = f(y)
        if sp.Poly(sp.Add(*split(result, list(y))), *y).total_degree() > 2:
            raise ValueError(f"{result} is not quadratic")
        spread = (sp.hessian(result, y) * covariance).trace() / 2
        return result.xreplace(dict(zip(y, mean, strict=True))) + spread

    @functools.cache  # noqa: B019
    def _covariance_and_mean(self) -> tuple[Any, Any]:
        """Those of y given θ, from the curvature and the peak of the log-likelihood."""
        y = self.symbols["y"]
        log_likelihood = self.log_likelihood(y)
        covariance = (-sp.hessian(log_likelihood, y)).inv(method="ADJ").applyfunc(simplest)
        slopes = sp.Matrix([log_likelihood.diff(x) for x in y])
        return covariance, (sp.Matrix(y) + covariance * slopes).applyfunc(simplest)

    def moments(self) -> list[list[Moments]]:
        covariance, mean = self._covariance_and_mean()
        second = covariance + mean * mean.T
        return [[Moments(1, mean[i], mean[j], second[i, j])] for i, j in self.pairs]

    def variance_entries(self, x: Tensor) -> list[Tensor]:
        return [x[..., i, j] for i, j in self.pairs]

    def variance_draws(self, y: Array, other: Array) -> list[Array]:
        return [(y - other)[:, i] * (y - other)[:, j] / 2 for i, j in self.pairs]

    # Inputs

    def _entries(self, scale: Array, role: Role) -> list[float]:
        factored = self.factored and role != "theta"
        return [float(x) for x in self.lower(np.linalg.cholesky(scale) if factored else scale)]

    def draw(self, draw: Draw, role: Role, values: Values) -> Sequence[float]:
        size, low, high = self.dimension, strategies.SMALLEST, strategies.LARGEST
        least = max(low, 1e-6 * (size - 1))  # of v − D + 1, so that float32 keeps it positive
        if role == "q":
            df = size - 1 + draw(strategies.positive(least))
            entries = self._entries(draw_scale(draw, size, low, high), role)
            loc = [draw(strategies.real()) for _ in range(size)]
            return [*loc, draw(strategies.positive()), df, *entries]
        member = [values[x] for x in self.symbols["q"]]
        loc, (kappa, df), tril = member[:size], member[size : size + 2], np.zeros((size, size))
        tril[np.tril_indices(size)] = member[size + 2 :]
        scale = tril @ tril.T if self.factored else tril + np.tril(tril, -1).T
        free, near = df - size + 1, functools.partial(strategies.draw_near, draw)

        def location(i: int) -> float:
            width = math.sqrt(scale[i, i] * (1 + kappa) / (kappa * free))
            return loc[i] + near(width, 0, strategies.MAX_RESIDUAL, or_else=strategies.real())

        def matrix(multiple: float) -> list[float]:
            """Any matrix, or nearly a multiple of Ψ."""
            if draw(st.booleans()):
                return self._entries(draw_scale(draw, size, low, high), role)
            stretch = [math.sqrt(near(multiple, 1e-12)) for _ in range(size)]
            return self._entries(scale * np.outer(stretch, stretch), role)

        if role in ("y", "data"):
            return [location(i % size) for i in range(len(self.symbols[role]))]
        locations = [location(i) for i in range(size)]
        if role == "theta":
            return [*locations, *matrix(1 / df)]
        kappa0 = near(kappa, or_else=strategies.positive())
        df0 = size - 1 + near(free, least, or_else=strategies.positive(least))
        return [*locations, kappa0, df0, *matrix(df0 / df)]

    def bounds(self, role: Role) -> list[Expr]:
        symbols = self.symbols[role]
        if role == "theta":
            return self._definite(self.symmetric(symbols[self.dimension :]))
        if role not in ("q", "other"):
            return []
        _, _, df, scale = self.parts(symbols)
        return [df > self.dimension - 1, *([] if self.factored else self._definite(scale))]

    def divergences(self) -> list[Expr]:
        """Those of the Gamma laws in Bartlett's decomposition, given the Cholesky factors."""

        def law(role: Role, i: int) -> tuple[Expr, Expr]:
            _, df, *entries = self.symbols[role][self.dimension :]
            return (df - self.dimension + 1 + i) / 2, self.triangular(entries)[i, i] ** 2

        symbols = *GAMMA.symbols["q"], *GAMMA.symbols["other"]
        return [
            derive_kl(GAMMA).xreplace(
                dict(zip(symbols, law("q", i) + law("other", i), strict=True))
            )
            for i in range(self.dimension * self.factored)
        ]

    def _definite(self, matrix: Any) -> list[Expr]:
        return [matrix[:i, :i].det() > 0 for i in range(1, self.dimension + 1)]

    def witnesses(self, role: Role, rng: np.random.Generator, n: int) -> Sequence[Array]:
        def column(symbol: Expr) -> Array:
            if symbol.name.startswith("v"):
                return self.dimension - 1 + log_uniform(rng, 0.2, 20, n)
            if symbol.name.startswith(("L", "Psi", "Sigma")):  # diagonally dominant
                if symbol.is_positive:
                    return log_uniform(rng, 0.5, 5, n)
                return rng.uniform(-0.2, 0.2, n)
            return log_uniform(rng, 0.1, 10, n) if symbol.is_positive else rng.normal(size=n)

        return [column(symbol) for symbol in self.symbols[role]]

    def argument(self, role: Role, values: Values) -> Any:
        size, tensors = self.dimension, [values[symbol] for symbol in self.symbols[role]]

        def matrix(entries: Sequence[Tensor], triangular: bool) -> Tensor:
            known = dict(zip(self.pairs, entries, strict=True))
            for (i, j), x in list(known.items()):
                known.setdefault((j, i), torch.zeros_like(x) if triangular else x)
            return torch.stack([known[key] for key in sorted(known)], -1).unflatten(-1, (size, -1))

        vector = torch.stack(tensors[:size], -1)
        if role == "y":
            return vector
        if role == "data":
            return torch.stack(tensors, -1).unflatten(-1, (-1, size)).movedim(-2, 0)
        if role == "theta":
            return torch.cat([vector.unsqueeze(-2), matrix(tensors[size:], False)], -2)
        kappa, df, *entries = tensors[size:]
        name = "scale_tril" if self.factored else "scale"
        scale: Any = {name: matrix(entries, self.factored)}
        return em.NormalInverseWishart(vector, kappa, df, **scale)

    def components(self, x: Tensor, values: Values) -> list[Tensor]:
        return [*x[..., 0, :].unbind(-1), *(x[..., i + 1, j] for i, j in self.pairs)]

    def parameters_of(self, q: Any, values: Values) -> list[Tensor]:
        return [*q.loc.unbind(-1), q.kappa, q.df, *(q.scale[..., i, j] for i, j in self.pairs)]

    # Monte Carlo, at D = 2 and in the entries of Ψ. Σ is split into the variance of the first
    # coordinate, the slope of the second on it, and the variance that is left.

    def sample(self, parameters: Sequence[float], rng: np.random.Generator, n: int) -> Array:
        m1, m2, kappa, df, a, b, c = parameters
        first, left = a / rng.chisquare(df - 1, n), (c - b * b / a) / rng.chisquare(df, n)
        slope = rng.normal(b / a, np.sqrt(left / a))
        covariance = [first, slope * first, left + slope * slope * first]
        return np.stack([*_normal((m1, m2), covariance, kappa, rng), *covariance], -1)

    def observe(self, theta: Array, rng: np.random.Generator) -> Array:
        return np.stack(_normal(theta.T[:2], theta.T[2:], 1.0, rng), -1)

    def logpdf(self, parameters: Sequence[float], theta: Array) -> Array:
        m1, m2, kappa, df, a, b, c = parameters
        first, slope, left = _regression(theta.T[2:])
        return (
            stats.invgamma.logpdf(first, (df - 1) / 2, scale=a / 2)
            + stats.invgamma.logpdf(left, df / 2, scale=(c - b * b / a) / 2)
            + stats.norm.logpdf(slope, b / a, np.sqrt(left / a))
            - np.log(first)  # the Jacobian
            + _log_normal(theta.T[:2], (m1, m2), theta.T[2:] / kappa)
        )

    def loglik(self, y: Any, theta: Array) -> Array:
        return _log_normal(np.transpose(y), theta.T[:2], theta.T[2:])

    def log_predictive(self, parameters: Sequence[float], y: Array) -> Array:
        m1, m2, kappa, df, a, b, c = parameters
        shape = np.array([[a, b], [b, c]]) * (1 + kappa) / (kappa * (df - 1))
        return stats.multivariate_t.logpdf(y, (m1, m2), shape, df - 1)


@functools.cache
def _gamma_moment(log_density: Expr, p: Expr, term: Expr) -> Expr:
    """The mean of a power of p, or of ln p."""
    h = sp.Dummy(real=True)
    log_mellin = over_half_line(log_density + h * sp.log(p), p)
    if term == sp.log(p):
        return normalise(log_mellin.diff(h).subs(h, 0))
    power = simplest(p * term.diff(p) / term)
    return simplest(normalise(sp.exp(log_mellin.subs(h, power) - log_mellin.subs(h, 0))))


def _regression(covariance: Iterable[Array]) -> tuple[Array, Array, Array]:
    a, b, c = covariance
    return a, b / a, c - b * b / a


def _normal(mean: Any, covariance: Any, evidence: float, rng: np.random.Generator) -> list[Array]:
    first, slope, left = _regression(covariance)
    step = rng.normal(0, np.sqrt(first / evidence))
    return [mean[0] + step, rng.normal(mean[1] + slope * step, np.sqrt(left / evidence))]


def _log_normal(x: Any, mean: Any, covariance: Any) -> Array:
    first, slope, left = _regression(covariance)
    second = stats.norm.logpdf(x[1], mean[1] + slope * (x[0] - mean[0]), np.sqrt(left))
    return stats.norm.logpdf(x[0], mean[0], np.sqrt(first)) + second


NIW = NormalInverseWishartModel(2, factored=False)
FACTORED_NIW = {size: NormalInverseWishartModel(size, factored=True) for size in (1, 2)}


def _affine_in_the_plane(
    q: em.NormalInverseWishart, y: Tensor, k: int
) -> tuple[em.Family, Tensor, float]:
    """Moves y to the origin, and scales the two coordinates by 2ᵏ and −½, which round nothing."""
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


def _derive_through_head(model: Any, kind: str) -> tuple[Sequence[Expr], Expr]:
    """The loss in the head's outputs: v stands for (v − D + 1)/2, and Lᵢⱼ for Lᵢⱼ/Lⱼⱼ if i > j."""
    size = model.dimension
    kappa, df, *entries = model.symbols["q"][size:]
    tril = model.triangular(entries)
    below = {tril[i, j]: tril[i, j] * tril[j, j] for i, j in model.pairs if i > j}
    symbols = *model.symbols["q"][:size], *tril.diagonal(), *below, df, kappa
    return symbols, loss(model, kind).xreplace({**below, df: 2 * df + size - 1})


ENTRY = Entry(
    # With the Cholesky factor as the parameter, the proofs meet no square roots.
    proved=(FACTORED_NIW[2], FACTORED_NIW[1]),
    sampled=NIW,
    fuzzed=(NIW,),
    laws=laws.Subject(
        em.NormalInverseWishart,
        _bivariate,
        {"shifting and scaling": _affine_in_the_plane},
        unconstrained=_FromFiveNumbers(),
    ),
    heads={
        "niw": [
            HeadCase(
                em.nn.NormalInverseWishartHead, FACTORED_NIW[d], layout, _derive_through_head, (d,)
            )
            for d, layout in ((1, "rpbp"), (2, "rrpprbp"))
        ]
    },
    problem=SingleInput(
        # Through the head, which keeps v − 1 where the sum with 1 would round it away.
        em.nn.NormalInverseWishartHead(None, 2, activation="exp", lower_bound=0),
        7,
        double([[-4, 1], [-1, -2], [0, 0], [1, 3], [2, -1], [3, 2], [6, 4], [1, 1]]),
        lambda ys: (
            -stats.multivariate_normal.logpdf(ys, ys.mean(0), np.cov(ys.T, bias=True)).mean()
        ),
    ),
    light=True,
)
