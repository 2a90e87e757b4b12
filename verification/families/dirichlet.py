"""Dirichlet(a) over class probabilities: at a fixed K, and at any K in groups of equal classes."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp
import torch
from hypothesis import strategies as st
from scipy import stats
from torch import Tensor

import evidential_math as em

from .. import laws, strategies
from ..derivation.algebra import Expr, simplest
from ..derivation.every_k import EveryK
from ..derivation.integrals import coefficients, over_unit_interval
from ..derivation.model import Array, Draw, Model, Role, Values, log_uniform
from ..numerics import exact_tails
from .base.entry import Entry, Fit, HeadCase, ScalarLaw, SingleInput
from .base.observations import ClassModel

shift = sp.Symbol("shift", integer=True)  # the index at which the library gets the first class
_WEIGHTS = st.just(0.0) | strategies.positive(high=1)
_FACTORS = st.just(1.0) | strategies.positive(1e-4, 1e4)


class DirichletModel(ClassModel):
    """K classes. A hard label is the first class, and the observations are classes 1, 2 and 1."""

    name, title, family = "dirichlet", "Dirichlet", em.Dirichlet
    sizes: tuple[Expr, ...] = (shift,)
    _shift: int | None = None  # if it is fixed

    def __init__(self, classes: int) -> None:
        def vector(letter: str) -> tuple[Expr, ...]:
            return sp.symbols(f"{letter}_1:{classes + 1}", positive=True)

        self.theta, self.size = vector("theta"), f"K = {classes}"
        self.symbols = {"q": vector("a"), "other": vector("b"), "theta": self.theta}
        self.symbols |= {"y": (), "soft": vector("y"), "data": ()}
        self.statistics = tuple(map(sp.log, self.theta))
        self.counts = (sp.S.One,) * classes
        self.examples = [
            {"q": q[:classes], "other": other[:classes], "soft": (0.2, 0.7, 0.1, 0)[:classes]}
            for q, other in (((2, 3, 5, 4), (1, 2, 3, 2)), ((0.7, 6, 1.2, 2), (0.4, 3, 1, 5)))
        ]

    def log_kernel(self, parameters: Sequence[Expr]) -> Expr:
        terms = zip(self.counts, parameters, self.theta, strict=True)
        return sp.Add(*[count * (a - 1) * sp.log(x) for count, a, x in terms])

    def log_likelihood(self, y: int) -> Expr:
        return sp.log(self.theta[y])

    def log_integral(self, parameters: Sequence[Expr], tilt: Expr) -> Expr:
        # Breaking a stick maps the unit cube onto the simplex.
        cuts = sp.symbols(f"v_1:{len(self.theta)}", cls=sp.Dummy)
        pieces = [v * sp.prod(1 - u for u in cuts[:i]) for i, v in enumerate([*cuts, 1])]
        jacobian = simplest(sp.Matrix(pieces[:-1]).jacobian(cuts).det())
        integrand = self.log_kernel(parameters) + tilt
        result = integrand.xreplace(dict(zip(self.theta, pieces, strict=True))) + sp.log(jacobian)
        for cut in cuts:
            result = over_unit_interval(result, cut)
        return result

    def errors(self, y: int) -> list[tuple[Expr, Expr]]:
        others = [(count - int(k == y), self.theta[k]) for k, count in enumerate(self.counts)]
        return [(1, 1 - self.theta[y]), *others]

    def targets(self, role: Role) -> list[tuple[Expr, Any]]:
        if role == "soft":
            return [(self.counts[k] * y, k) for k, y in enumerate(self.symbols[role])]
        return [(sp.S.One, k) for k in ((0,) if role == "y" else (0, 1, 0))]

    def bounds(self, role: Role) -> list[Expr]:
        return [sp.Eq(sum(self.theta), 1)] if role == "theta" else []

    def draw_sizes(self, draw: Draw) -> Sequence[int]:
        return [draw(st.integers(0, len(self.theta) - 1)) if self._shift is None else self._shift]

    def for_each_label(self) -> Sequence[Model]:
        models = [copy.copy(self) for _ in self.theta]
        for k, model in enumerate(models):
            model._shift, model.size = k, f"{self.size}, with a_1 at the label's index {k}"
        return models

    def draw(self, draw: Draw, role: Role, values: Values) -> Sequence[float]:
        if role in ("y", "data"):
            return ()
        if role == "soft":
            return [draw(_WEIGHTS) for _ in self.theta]
        if role == "q" or draw(st.booleans()):
            drawn = [draw(strategies.positive()) for _ in self.theta]
        else:  # nearly proportional to q
            factor = draw(_FACTORS)
            drawn = [strategies.draw_near(draw, factor * values[a]) for a in self.symbols["q"]]
        total = sum(x * count for x, count in zip(drawn, self._counts(values), strict=True))
        return [x / total for x in drawn] if role == "theta" else drawn

    def witnesses(self, role: Role, rng: np.random.Generator, n: int) -> Sequence[Array]:
        drawn = log_uniform(rng, 0.1, 10, len(self.symbols[role]), n)
        return list(drawn / drawn.sum(0) if role == "theta" else drawn)

    def _first(self, values: Values) -> int:
        return int(values.get(shift, self._shift or 0))

    def _counts(self, values: Values) -> list[int]:
        return [int(values[count] if count.is_Symbol else count) for count in self.counts]

    def argument(self, role: Role, values: Values) -> Any:
        like, counts = values[self.symbols["q"][0]], self._counts(values)
        if role in ("y", "data"):
            labels = [(k + self._first(values)) % sum(counts) for _, k in self.targets(role)]
            stacked = torch.stack([torch.full_like(like, k, dtype=torch.long) for k in labels])
            return stacked[0] if role == "y" else stacked
        pairs = zip(self.symbols[role], counts, strict=True)
        vector = torch.cat([values[x].unsqueeze(-1).expand(-1, count) for x, count in pairs], -1)
        vector = vector.roll(self._first(values), -1)
        return em.Dirichlet(vector) if role in ("q", "other") else vector

    def components(self, x: Tensor, values: Values) -> list[Tensor]:
        starts = np.cumsum([0, *self._counts(values)[:-1]])
        return [x[..., (start + self._first(values)) % x.shape[-1]] for start in starts]

    def parameters_of(self, q: Any, values: Values) -> list[Tensor]:
        return self.components(q.concentration, values)

    def sample(self, parameters: Sequence[float], rng: np.random.Generator, n: int) -> Array:
        return rng.dirichlet(parameters, n)

    def observe(self, theta: Array, rng: np.random.Generator) -> Array:
        return rng.multinomial(1, theta).argmax(-1)

    def logpdf(self, parameters: Sequence[float], theta: Array) -> Array:
        return stats.dirichlet.logpdf(theta.T, parameters)

    def loglik(self, y: Any, theta: Array) -> Array:
        return np.log(np.choose(y, theta.T))

    def log_predictive(self, parameters: Sequence[float], y: Array) -> Array:
        one_hot = np.eye(len(parameters), dtype=int)
        return stats.dirichlet_multinomial.logpmf(one_hot, parameters, 1)[y]


class ManyClassesModel(DirichletModel):
    """Two single classes and two groups of equal ones, up to K = 1000.

    The contract's scale needs K² second derivatives, which symmetry reduces to a few. A symbol
    of θ stands for one class of its group.
    """

    def __init__(self) -> None:
        super().__init__(4)
        self.counts = (sp.S.One, sp.S.One, *sp.symbols("m_3 m_4", positive=True, integer=True))
        self.sizes, self.size = (*self.counts[2:], shift), "K up to 1000 in four groups"

    def log_integral(self, parameters: Sequence[Expr], tilt: Expr) -> Expr:
        """Dirichlet's integral, which the models of fixed K derive."""
        constant, *powers = coefficients(tilt, list(self.statistics), list(self.theta))
        terms = list(zip(self.counts, parameters, powers, strict=True))
        top = sp.Add(*[(m - 1) * sp.loggamma(a) + sp.loggamma(a + n) for m, a, n in terms])
        return constant + top - sp.loggamma(sp.Add(*[m * a + n for m, a, n in terms]))

    def unit(self, symbol: Expr) -> Expr | None:
        # A group's gradient is not checked: autograd would sum it over the group's classes, in
        # float32, and that rounding error is not the library's.
        return symbol if symbol.name.endswith(("_1", "_2")) else None

    def draw_sizes(self, draw: Draw) -> Sequence[int]:
        classes = draw(
            st.sampled_from([10, 100, strategies.MAX_CLASSES])
            | st.integers(4, strategies.MAX_CLASSES)
        )
        first = draw(st.integers(1, classes - 3))
        return first, classes - 2 - first, draw(st.integers(0, classes - 1))


DIRICHLET = {classes: DirichletModel(classes) for classes in (2, 3, 4)}
MANY_CLASSES = ManyClassesModel()
EVERY_K = EveryK(DIRICHLET[2])


def _rotate(q: em.Dirichlet, y: Tensor, k: int) -> tuple[em.Family, Tensor, float]:
    return em.Dirichlet(q.concentration.roll(k, -1)), (y + k) % q.event_shape[0], 0.0


def _reverse(q: em.Dirichlet, y: Tensor, k: int) -> tuple[em.Family, Tensor, float]:
    return em.Dirichlet(q.concentration.flip(-1)), q.event_shape[0] - 1 - y, 0.0


def _first_class() -> Expr:
    """The log-density of θ₁ at K = 3."""
    first, second, third = DIRICHLET[3].theta
    share = sp.Dummy(positive=True)  # the second class's share of what the first leaves
    rest = {second: (1 - first) * share, third: (1 - first) * (1 - share)}
    return over_unit_interval(DIRICHLET[3].log_density().xreplace(rest) + sp.log(1 - first), share)


ENTRY = Entry(
    proved=tuple(DIRICHLET.values()),
    sampled=DIRICHLET[3],
    fuzzed=(DIRICHLET[2], DIRICHLET[3], MANY_CLASSES),
    # Rotations and a reversal generate every permutation of three classes.
    laws=laws.Subject(em.Dirichlet, symmetries={"rotation": _rotate, "reversal": _reverse}),
    heads={"dirichlet": [HeadCase(em.nn.DirichletHead, DIRICHLET[3], "bbb", size=(3,), label=0)]},
    problem=SingleInput(
        lambda x: em.Dirichlet(x.exp()),
        3,
        torch.tensor([0] * 6 + [1] * 3 + [2]),
        lambda ys: stats.entropy(np.bincount(ys)),
    ),
    marginals=[
        ScalarLaw(
            DIRICHLET[3],
            "probs",
            DIRICHLET[3].theta[0],
            _first_class,
            lambda a, b, c, x: exact_tails.beta(a, b + c, x, 1 - x),
        )
    ],
    fit=Fit(simplex=True),
)
