"""Each published objective, against its definition composed from the derived closed forms."""

# ruff: noqa: B008 (SymPy's numbers are immutable)

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp
import torch
from mpmath import mp
from torch import Tensor

from evidential_math import kernels, methods

from ... import strategies
from ...claim import Evidence, Settings, claim
from ...derivation.algebra import Expr
from ...derivation.model import Array, Draw, Model, Role, Values
from ...derivation.quantities import Quantity, derive_kl
from ...derivation.restriction import mixed, restricted
from ...families.dirichlet import DIRICHLET, DirichletModel
from ...families.gamma import GAMMA
from ...families.normal_inverse_gamma import NIG, alpha, beta, gamma, nu, y
from ...families.normal_inverse_wishart import FACTORED_NIW
from ...numerics import contract
from ...numerics.evaluation import compile_exact
from ...numerics.oracle import derivation
from ...proof import symbolic
from ...proof.execution import number
from ...reasoning import entropy, loss
from .penalties import derive_information, derive_lp, derive_masked_kl, squared_scale

R = sp.Rational
r = y - gamma
_HUNDREDTH, _ANNEALED = R(1, 100), R(4, 10)
_CLASSES, _UNIFORM = DIRICHLET[3], (1, 1, 1)


class _AboveOne(DirichletModel):
    """Concentrations of at least 1. The label stays at index 0, which `argmax` picks in a tie."""

    _shift = 0

    def draw(self, draw: Draw, role: Role, values: Values) -> Sequence[float]:
        return [1 + draw(strategies.positive()) for _ in self.symbols[role]]

    def witnesses(self, role: Role, rng: np.random.Generator, n: int) -> Sequence[Array]:
        return [1 + x for x in super().witnesses(role, rng, n)]


class _WithFrozenCopy(Model):
    """The second member is a copy of q without gradients, for an objective that detaches q."""

    def draw(self, draw: Draw, role: Role, values: Values) -> Sequence[float]:
        if role == "other":
            return [values[x] for x in self.symbols["q"]]
        return super().draw(draw, role, values)  # type: ignore[safe-super]

    def unit(self, symbol: Expr) -> Expr | None:
        return super().unit(symbol) if symbol in self.symbols["q"] else None

    def bounds(self, role: Role) -> list[Expr]:
        if role == "other":
            return list(map(sp.Eq, self.symbols[role], self.symbols["q"]))
        return super().bounds(role)


def _frozen(model: Model) -> Model:
    return mixed(_WithFrozenCopy, model)


_WITH_EVIDENCE = restricted(_AboveOne(3), {"concentration": (1, math.inf)})
_ALPHA_ABOVE_ONE = restricted(NIG, {"alpha": (1, math.inf)})


def _at(model: Model, expr: Expr, first: Sequence[Any], second: Sequence[Any] = ()) -> Expr:
    """An expression of q and of the second member, at other parameters."""
    symbols = *model.symbols["q"], *model.symbols["other"]
    return expr.xreplace(dict(zip(symbols, map(sp.sympify, (*first, *second)), strict=False)))


def _kl(model: Model, first: Role | Sequence[Any], second: Role | Sequence[Any]) -> Expr:
    members = [model.symbols[x] if isinstance(x, str) else x for x in (first, second)]  # type: ignore[index]
    return _at(model, derive_kl(model), *members)


def _amini(model: Model, regularizer_weight: Expr = _HUNDREDTH) -> Expr:
    return loss(NIG, "inner") + regularizer_weight * abs(r) * (2 * nu + alpha)


def _fused(model: Model) -> tuple[Expr, ...]:
    gamma2, nu2, alpha2, beta2 = model.symbols["other"]
    centre = (nu * gamma + nu2 * gamma2) / (nu + nu2)
    scatter = nu * (gamma - centre) ** 2 + nu2 * (gamma2 - centre) ** 2
    return centre, nu + nu2, alpha + alpha2 + R(1, 2), beta + beta2 + scatter / 2


def _ma(model: Model) -> Expr:
    members = model.symbols["q"], model.symbols["other"], _fused(model)
    return sp.Add(*[_at(model, _amini(model), member) for member in members])


def _oh(model: Model, regularizer_weight: Expr = R(1, 10**4)) -> Expr:
    width = sp.sqrt(squared_scale())
    clip = _at(model, width / sp.Max(width, abs(r)), model.symbols["other"])
    return _amini(model, regularizer_weight) + r**2 * clip


def _bao(model: Model) -> Expr:
    a, balance, epsilon = model.symbols["q"], R(1, 10), R(1, 10**10)  # λ = 0.01^(1 − 25/50)
    p, u = [model.expectation(x) for x in model.symbols["theta"]], 3 / sum(a)
    wrong = -(1 - balance) * sp.log(u + epsilon)
    return loss(_CLASSES, "inner") + sp.Piecewise(
        (-balance * p[0] * sp.log(1 - u + epsilon), (a[0] >= a[1]) & (a[0] >= a[2])),
        ((1 - p[1]) * wrong, a[1] >= a[2]),
        ((1 - p[2]) * wrong, True),
    )


def _malinin2020(model: Any) -> Expr:
    """For targets of mean ½ and variance 4, halfway up the ramp."""
    size, kappa = model.dimension, R(1, 100)
    df = kappa + size + 2
    prior = *[R(1, 2)] * size, kappa, df, *model.lower(sp.sqrt(4 * df) * sp.eye(size))
    return loss(model, "outer") + (_kl(model, "q", prior) + _kl(model, "other", prior) / 2) / 100


def _sensoy(model: Model, regularizer_weight: Expr = _ANNEALED) -> Expr:
    return loss(_CLASSES, "outer", "squared") + regularizer_weight * derive_masked_kl(_CLASSES)


def _pandey_yu(model: Model, regularizer_weight: Expr = R(4, 1000)) -> Expr:
    correct = 3 / sum(model.symbols["other"]) * sp.log(model.symbols["q"][0] - 1)
    return loss(_CLASSES, "inner") + regularizer_weight * derive_masked_kl(_CLASSES) - correct


def _deng(
    model: Model, fisher_weight: Expr = R(1, 20), regularizer_weight: Expr = _ANNEALED
) -> Expr:
    """The determinant is that of the whole Fisher matrix, and not by the rank-one lemma."""
    a, total = model.symbols["q"], sum(model.symbols["q"])
    trigamma = [sp.polygamma(1, x) for x in a]
    squares = [
        model.expectation((int(k == 0) - x) ** 2) for k, x in enumerate(model.symbols["theta"])
    ]
    fisher = sp.diag(*trigamma) - sp.polygamma(1, total) * sp.ones(len(a))
    data = sp.Add(*[x * y for x, y in zip(squares, trigamma, strict=True)])
    information = sp.log(fisher.det(method="laplace"))
    return data - fisher_weight * information + regularizer_weight * derive_masked_kl(model)


def _chen(model: Model, lower_bound: Expr = R(1, 8), regularizer_weight: Expr = R(1, 2)) -> Expr:
    level = [lower_bound] * 3
    masked = level[0], *model.symbols["q"][1:]
    return loss(model, "inner", "squared") + regularizer_weight * _kl(model, masked, level)


def _combined(model: Model) -> list[Expr]:
    """Dempster's rule as Han et al. print it, on beliefs b and uncertainties u."""
    (b, u), (c, v) = (
        ([(x - 1) / sum(a) for x in a], 3 / sum(a))
        for a in (model.symbols["q"], model.symbols["other"])
    )
    agreement = 1 - sum(b[i] * c[j] for i in range(3) for j in range(3) if i != j)
    total = 3 * agreement / (u * v)
    return [1 + total * (x * y + x * v + y * u) / agreement for x, y in zip(b, c, strict=True)]


def _views(model: Model, fused: Sequence[Expr]) -> Expr:
    each = loss(_CLASSES, "outer") + R(4, 10) * derive_masked_kl(_CLASSES)
    return sp.Add(
        *[_at(model, each, a) for a in (model.symbols["q"], model.symbols["other"], fused)]
    )


def _xu(model: Model) -> Expr:
    pairs = list(zip(a := model.symbols["q"], b := model.symbols["other"], strict=True))
    distance = sum(abs(x / sum(a) - y / sum(b)) for x, y in pairs) / 2
    conflict = 2 * distance * (1 - 3 / sum(a)) * (1 - 3 / sum(b))
    return _views(model, [(x + y) / 2 for x, y in pairs]) / 3 + conflict


def _bayesian(model: Model, entropy_weight: Expr = R(1, 10**5)) -> Expr:
    return loss(model, "outer") - entropy_weight * entropy(model)


@dataclass(frozen=True)
class Definition:
    """A method's definition, for one element.

    Attributes:
        formula: The objective in LaTeX, with the numbers that the check uses.
        models: The families to check it on; only a thorough run goes past the first.
        derive: The objective as an expression of a model's symbols. If it needs only q and y, it
            takes the method's weights by name, and defaults to those of the formula.
        call: The library's loss, from the method's class, q, y and a second member.
        second: Whether that member is used: for other inputs, or another modality.
        within_contract: Whether the sum meets the accuracy contract, as each of its parts does.
    """

    formula: str
    models: tuple[Model, ...]
    derive: Callable[..., Expr]
    call: Callable[[Any, Any, Tensor, Any], Tensor] = lambda kind, q, y, _: kind()(q, y)
    second: bool = False
    within_contract: bool = True


_INNER, _OUTER, _KL = r"L_\text{inner}", r"L_\text{outer}", r"\mathrm{KL}"
OBJECTIVES = {
    "Sensoy2018": Definition(
        rf"\mathbb{{E}}\Vert e - \theta\Vert^2 + 0.4\,{_KL}(\tilde a \Vert 1)",
        (_CLASSES,),
        _sensoy,
        lambda kind, q, y, _: kind()(q, y, epoch=4),
    ),
    "Malinin2018": Definition(
        rf"{_KL}(970e + 10 \Vert a) + {_KL}(1 \Vert a_\text{{ood}}) + 2{_INNER}",
        (_CLASSES,),
        lambda m: _kl(m, (980, 10, 10), "q") + _kl(m, _UNIFORM, "other") + 2 * loss(m, "inner"),
        lambda kind, q, y, ood: kind(nll_weight=2)(q, y, ood=ood),
        second=True,
    ),
    "Malinin2019": Definition(
        rf"[{_KL}(a \Vert 1 + 100e) + {_KL}(a_\text{{ood}} \Vert 1)]/100",
        (_CLASSES,),
        lambda m: (_kl(m, "q", (101, 1, 1)) + _kl(m, "other", _UNIFORM)) / 100,
        lambda kind, q, y, ood: kind()(q, y, ood=ood),
        second=True,
    ),
    "Charpentier2020": Definition(rf"{_OUTER} - 10^{{-5}} H", (_CLASSES,), _bayesian),
    "Huseljic2020": Definition(
        rf"0.95\,{_INNER} + 0.05\,{_KL}(a_\text{{ood}} \Vert 1)",
        (_CLASSES,),
        lambda m: (19 * loss(m, "inner") + _kl(m, "other", _UNIFORM)) / 20,
        lambda kind, q, y, ood: kind(ood_weight=0.05)(q, y, ood=ood),
        second=True,
    ),
    "Malinin2020": Definition(
        rf"{_OUTER} + 0.01\,{_KL}(q \Vert q_0) + 0.005\,{_KL}(q_\text{{ood}} \Vert q_0)",
        tuple(FACTORED_NIW.values()),
        _malinin2020,
        lambda kind, q, y, ood: kind(
            target_mean=[0.5] * y.shape[-1], target_variance=[4.0] * y.shape[-1]
        )(q, y, ood=ood, step=15000),
        second=True,
    ),
    "Amini2020": Definition(rf"{_INNER} + 0.01\,|r|(2\nu + \alpha)", (NIG,), _amini),
    "Ma2021": Definition(
        rf"\sum_{{q_1, q_2, q_1 \oplus q_2}} {_INNER} + 0.01\,|r|(2\nu + \alpha)",
        (NIG,),
        _ma,
        lambda kind, q, y, second: kind()([q, second], y),
        second=True,
        # Its gradients can cancel between the members, and between the fused γ and ν.
        within_contract=False,
    ),
    "Tsiligkaridis2021": Definition(
        r"(\mathbb{E}\Vert e - \theta\Vert_4^4)^{1/4} + 0.5\,R_\text{diag}",
        (_CLASSES,),
        lambda m, p=R(4), regularizer_weight=R(1, 2), diagonal=True: (
            derive_lp(m, p) + regularizer_weight * derive_information(m, diagonal)
        ),
        lambda kind, q, y, _: kind(p=4, regularizer_weight=0.5, diagonal=True)(q, y),
    ),
    "Kopetzki2021": Definition(
        rf"\mathbb{{E}}\Vert e - \theta\Vert^2 + 0.1\,{_KL}(a \Vert 1)",
        (_CLASSES,),
        lambda m, regularizer_weight=R(1, 10): (
            loss(m, "outer", "squared") + regularizer_weight * _kl(m, "q", _UNIFORM)
        ),
        lambda kind, q, y, _: kind(regularizer_weight=0.1)(q, y),
    ),
    "Bao2021": Definition(
        rf"{_INNER} - 0.1\,c \ln(1 - u) \text{{ if right, else }} {_INNER} - 0.9\,(1 - c) \ln u",
        (_AboveOne(3),),
        _bao,
        lambda kind, q, y, _: kind()(q, y, epoch=25),
    ),
    "Liu2021": Definition(
        rf"{_INNER} + 3|r| + 0.5\,|r|(\nu + 2\alpha)",
        (NIG,),
        lambda m, mae_weight=3, regularizer_weight=R(1, 2): (
            loss(m, "inner") + abs(r) * (mae_weight + regularizer_weight * (nu + 2 * alpha))
        ),
        lambda kind, q, y, _: kind(mae_weight=3, regularizer_weight=0.5)(q, y),
    ),
    "Charpentier2022": Definition(rf"{_OUTER} - 10^{{-5}} H", (NIG, GAMMA, _CLASSES), _bayesian),
    "Oh2022": Definition(
        rf"{_INNER} + 10^{{-4}} |r|(2\nu + \alpha) + r^2\,\mathrm{{sg}}(\min(1, w/|r|))",
        (_frozen(NIG),),
        _oh,
        second=True,
    ),
    "Pandey2023": Definition(
        rf"{_INNER} + 0.1\,|r|(\nu + \alpha + 1/\beta) + 0.25\,\nu",
        (NIG,),
        lambda m: loss(m, "inner") + abs(r) * (nu + alpha + 1 / beta) / 10 + nu / 4,
        lambda kind, q, y, _: kind()(q, y, distance=[0.25]),
    ),
    "Kotelevskii2023": Definition(
        rf"{_OUTER} - 0.5\,H - 0.01 \ln n, \quad \ln n = 3",
        (_CLASSES,),
        lambda m: loss(m, "outer") - entropy(m) / 2 - R(3, 100),
        lambda kind, q, y, _: kind(entropy_weight=0.5)(q, y, log_evidence=[3.0]),
    ),
    "MeinertLavin2021": Definition(
        _INNER, tuple(FACTORED_NIW.values()), lambda m: loss(m, "inner")
    ),
    "Meinert2023": Definition(
        rf"{_INNER} + 0.01\,|r/w|(2\nu + \alpha)",
        (NIG,),
        lambda m, power=1, regularizer_weight=_HUNDREDTH: (
            loss(m, "inner")
            + regularizer_weight * (abs(r) / sp.sqrt(squared_scale())) ** power * (2 * nu + alpha)
        ),
        lambda kind, q, y, _: kind(power=1)(q, y),
    ),
    "Deng2023": Definition(
        r"\sum_k \mathbb{E}(e_k - \theta_k)^2 \psi'(a_k) - 0.05 \ln\det I"
        rf" + 0.4\,{_KL}(\tilde a \Vert 1)",
        (_CLASSES,),
        _deng,
        lambda kind, q, y, _: kind()(q, y, epoch=4),
    ),
    "PandeyYu2023": Definition(
        rf"{_INNER} + 0.004\,{_KL}(\tilde a \Vert 1) - \mathrm{{sg}}(K/S) \ln(a_y - 1)",
        (_frozen(_WITH_EVIDENCE),),
        _pandey_yu,
        lambda kind, q, y, _: kind()(q, y, epoch=4),
        second=True,
    ),
    "Chen2024": Definition(
        rf"\Vert e - p\Vert^2 + 0.5\,{_KL}(\tilde a \Vert 0.125)",
        (_CLASSES,),
        _chen,
        lambda kind, q, y, _: kind(lower_bound=0.125)(q, y, epoch=5),
    ),
    "Chen2025": Definition(
        r"\Vert e - p\Vert^2", (_CLASSES,), lambda m: loss(m, "inner", "squared")
    ),
    "Ye2024": Definition(
        rf"{_INNER} + 0.01\,|r|(2\nu + \alpha) - 0.125\,|r| \ln(e^{{\alpha - 1}} - 1)",
        (_ALPHA_ABOVE_ONE,),
        lambda m, uncertainty_weight=R(1, 8), regularizer_weight=_HUNDREDTH: (
            _amini(m, regularizer_weight)
            - uncertainty_weight * abs(r) * sp.log(sp.exp(alpha - 1) - 1)
        ),
        lambda kind, q, y, _: kind(uncertainty_weight=0.125)(q, y),
    ),
    "Wu2024": Definition(
        rf"{_INNER} + 0.01\,|r|(2\nu + \alpha) + 0.125\,r^2\,\mathrm{{sg}}(1/\mathrm{{Var}}\,y)",
        (_frozen(_ALPHA_ABOVE_ONE),),
        lambda m, squared_weight=R(1, 8), regularizer_weight=_HUNDREDTH: (
            _amini(m, regularizer_weight)
            + squared_weight
            * r**2
            * _at(m, nu * (alpha - 1) / (beta * (nu + 1)), m.symbols["other"])
        ),
        lambda kind, q, y, _: kind(squared_weight=0.125)(q, y),
        second=True,
    ),
    "Han2021": Definition(
        rf"\sum_{{a_1, a_2, a_1 \oplus a_2}} {_OUTER} + 0.4\,{_KL}(\tilde a \Vert 1)",
        (_AboveOne(3),),
        lambda m: _views(m, _combined(m)),
        lambda kind, q, y, second: kind()([q, second], y, epoch=20),
        second=True,
    ),
    "Xu2024": Definition(
        r"\frac{1}{3} \sum_{a_1, a_2, (a_1 + a_2)/2}"
        rf"[{_OUTER} + 0.4\,{_KL}(\tilde a \Vert 1)]"
        r" + \Vert p_1 - p_2\Vert_1 (1 - u_1)(1 - u_2)",
        (_AboveOne(3),),
        _xu,
        lambda kind, q, y, second: kind()([q, second], y, epoch=20),
        second=True,
    ),
}


def as_quantity(name: str, objective: Definition) -> Quantity:
    def one(model: Model, x: Values) -> Tensor:
        second = model.argument("other", x) if objective.second else None
        q, y = model.argument("q", x), model.argument("y", x)
        return objective.call(getattr(methods, name), q, y, second)

    def call(model: Model, x: Values) -> list[Tensor]:
        """Each input as a batch of its own, since some terms mix a batch's elements."""
        rows = [
            {s: v[i : i + 1] if isinstance(v, Tensor) else v for s, v in x.items()}
            for i in range(len(x[model.symbols["q"][0]]))
        ]
        return [torch.stack([one(model, row) for row in rows])]

    roles: tuple[Role, ...] = ("other", "y") if objective.second else ("y",)
    return Quantity(
        name, name, roles, lambda m: [objective.derive(m)], call, lambda *_: (), objective.formula
    )


def published(name: str, family: type, **weights: Any) -> tuple[Quantity, Model]:
    """An objective of q and y alone, after any annealing. Its weights default to the library's."""
    objective, defaults = OBJECTIVES[name], inspect.signature(getattr(methods, name)).parameters
    _, *names = inspect.signature(objective.derive).parameters
    if not names and objective.call is not Definition.call:
        raise ValueError(f"{name} needs more than q and y; check each of its terms instead")
    if not (models := [model for model in objective.models if model.family is family]):
        families = " or ".join(dict.fromkeys(m.family.__name__ for m in objective.models))
        raise ValueError(f"{name} is defined for a {families}, and not for a {family.__name__}")
    given = {k: defaults[k].default for k in names} | weights
    if given.keys() != set(names) or not all(isinstance(x, int | float) for x in given.values()):
        raise TypeError(f"{name} takes a number for each of {names}, got {weights}")
    exact = {k: x if isinstance(x, bool) else number(x) for k, x in given.items()}
    derive = functools.partial(objective.derive, **exact)
    title = name + "".join(f", {k} = {x:g}" for k, x in given.items())
    return as_quantity(title, replace(objective, derive=derive)), models[0]


def at_ordinary_inputs(quantity: Quantity, model: Model, settings: Settings) -> Evidence:
    """The value, and the derivative along a random direction, in float64."""
    rng, points, symbols = settings.generator(), settings.pick(2, 8, 50), quantity.symbols(model)
    roles: tuple[Role, ...] = ("q", *quantity.roles)
    columns = [x for role in roles for x in model.witnesses(role, rng, points)]
    if isinstance(model, _WithFrozenCopy):
        size = len(model.symbols["q"])
        columns[size : 2 * size] = columns[:size]
    rows = [dict(zip(symbols, map(float, row), strict=True)) for row in zip(*columns, strict=True)]
    tensors = contract.as_tensors(model, rows, torch.float64, settings.device)
    direction = {s: rng.normal() for s, x in tensors.items() if x.requires_grad}
    with kernels.use_backend("torch"):
        (values,) = quantity.call(model, tensors)
    gradients = torch.autograd.grad(
        values.sum(), [tensors[s] for s in direction], materialize_grads=True
    )
    slopes = torch.stack([g * d for g, d in zip(gradients, direction.values(), strict=True)]).sum(0)

    exact, errors = compile_exact(symbols, derivation(quantity, model)), []
    with mp.workdps(40):
        step = mp.mpf(10) ** -20
        for row, value, slope in zip(rows, values.tolist(), slopes.tolist(), strict=True):
            here, there = (
                exact(*[row[s] + t * direction.get(s, 0) for s in symbols])[0]
                for t in (mp.zero, step)
            )
            for found, expected in (value, here), (slope, (there - here) / step):
                errors.append(float(abs(found - expected) / max(1, abs(expected))))
    summary = (
        "The value and a directional derivative differ from the formula's by at most "
        f"{np.max(errors):.1g}, with 1e-11 allowed."
    )
    return Evidence("numerical", np.max(errors) < 1e-11, summary).within(
        f"{points} random inputs of ordinary size{f' at {model.size}' * bool(model.size)}, in "
        "float64, on the torch back end, with the weights in the formula",
        "the formula is the published objective, as nothing here reads the publication",
    )


def _register(name: str, objective: Definition) -> None:
    quantity = as_quantity(name, objective)
    statement = f"The library's {name} computes its published objective."

    @claim(f"method.{name.lower()}", "The library", statement, formula=objective.formula)
    def check(settings: Settings) -> Iterator[Evidence]:
        models = objective.models[: settings.pick(1, 1, None)]
        for model in models:
            yield at_ordinary_inputs(quantity, model, settings)
        if objective.within_contract and settings.level != "quick":
            # Each term has a full search in its own claim, so the sum gets a shorter one.
            shorter = replace(settings, light=True)
            yield contract.check(quantity, models, shorter)


for name, objective in OBJECTIVES.items():
    _register(name, objective)


def _fuse(model: Model, x: Values) -> list[Tensor]:
    members = model.argument("q", x), model.argument("other", x)
    return model.parameters_of(methods.fuse(members), x)


_FUSION = Quantity("fusion", "fusion", ("other",), _fused, _fuse, lambda *_: (), r"q_1 \oplus q_2")


@claim("method.term.fusion", "The library", "The library's fusion of two NIGs is exact.")
def fusion(settings: Settings) -> Iterator[Evidence]:
    yield symbolic.check(_FUSION, [NIG], settings)
    yield contract.check(_FUSION, [NIG], settings)
