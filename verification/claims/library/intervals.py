"""Each family's marginals, the cdf and quantiles of its predictive, and its censored loss."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from unittest import mock

import numpy as np
import sympy as sp
import torch
from mpmath import mp

from evidential_math.censoring import censored_loss
from evidential_math.special import incomplete

from ...claim import Evidence, Settings, claim
from ...derivation.algebra import Expr, normalise, simplest
from ...derivation.model import Array, Values
from ...families import all_families
from ...families.base.entry import Entry, ScalarLaw
from ...families.beta import BETA
from ...families.gamma import GAMMA
from ...numerics import monte_carlo
from ...numerics.evaluation import compile_exact
from ...numerics.exact_tails import DIGITS
from ...proof import symbolic
from ...proof.branches import Region, cases
from ...proof.execution import SymbolicExecution
from ...prover.notation import latex
from . import cdf_bounds
from .cdf_bounds import leaves

_LEVELS = (0.02, 0.3, 0.5, 0.9)
_TANGENT = (
    "within 3e-9 scales of its centre, where the cdf is its tangent, that is exact to rounding"
)


@functools.cache
def _log_density(law: ScalarLaw) -> Expr:
    return law.derive()


@functools.cache
def _log_density_of_w(infinite: bool) -> tuple[Expr, tuple[Expr, Expr, Expr]]:
    """The log-density of W, the one variable whose tails every cdf of the library reduces to.

    W = ln(bX/(a(1 − X))) for X ~ Beta(a, b). If b is infinite, W = ln(X/a) for X ~ Gamma(a, 1).
    """
    a, b, ratio = sp.symbols("a b r", cls=sp.Dummy, positive=True)  # the ratio is exp(w)
    model, other, x = (
        (GAMMA, 1, a * ratio) if infinite else (BETA[1], b, a * ratio / (b + a * ratio))
    )
    known = dict(zip((*model.symbols["q"], *model.symbols["theta"]), (a, other, x), strict=True))
    return model.log_density().xreplace(known) + sp.log(ratio * x.diff(ratio)), (a, b, ratio)


class _Reached(Exception):
    """The library has asked for a tail of W."""


def _on_symbols(point: Values, domain: Region) -> tuple[SymbolicExecution, list[torch.Tensor]]:
    execution = SymbolicExecution(domain)
    inputs = leaves(list(point.values()), torch.float64, "cpu")
    for x, symbol in zip(inputs, point, strict=True):
        execution.write(x, symbol)
    return execution, inputs


def _implied(law: ScalarLaw, point: Values, domain: Region) -> Iterator[tuple[Expr, Expr]]:
    """On each branch, the log-density of W at the arguments that the cdf passes, and their w."""
    execution, inputs = _on_symbols(point, domain)
    with mock.patch.object(incomplete, "log_tails", side_effect=_Reached) as log_tails:  # noqa: SIM117
        with suppress(_Reached), execution.following():
            law.call("cdf", inputs[:-1], inputs[-1])
    arguments = sp.Tuple(*(execution.read(x).flat[0] for x in log_tails.call_args.args))
    for _, (a, b, w) in cases(arguments, domain):
        if law.width and not w.has(law.variable):  # the branch that `_TANGENT` names
            continue
        density, symbols = _log_density_of_w(b == sp.Rational(incomplete.INFINITE_SHAPE))
        yield density.xreplace(dict(zip(symbols, (a, b, sp.exp(w)), strict=True))), w


def _point(law: ScalarLaw, settings: Settings) -> Values:
    rng = settings.generator()
    point = dict(zip(law.parameters, law.model.witnesses("q", rng, 1), strict=True))
    return {s: float(x[0]) for s, x in point.items()} | {law.variable: 3 if law.discrete else 0.4}


def _at(point: Values) -> str:
    return ", ".join(f"{symbol} = {x:.3g}" for symbol, x in point.items())


def _derived(law: ScalarLaw, settings: Settings) -> Evidence:
    """The library's log-density, and the slope of its cdf, against the joint density's marginal."""
    x = symbolic.with_zero(law.variable, law.model)
    exact = _log_density(law).xreplace({law.variable: x})
    point = dict(zip((*law.parameters, x), _point(law, settings).values(), strict=True))
    domain = Region.where(*[x < 1] if law.key == "probs" else [])
    subject = (
        f"For {law.title}, the library's code on symbols against SymPy's integral of the joint"
    )
    execution, inputs = _on_symbols(point, domain)
    scope = f"{law.model.size}: " * bool(law.model.size)
    scope += domain.describe(law.parameters if law.binary else list(point))
    if law.binary:
        with execution.following():
            cdf = law.call("cdf", inputs[:-1], torch.zeros(1))
        pairs = [("the cdf at 0", sp.log(execution.read(cdf)[0]) - exact, point)]
        return symbolic.compare(pairs, subject + " density").within(scope)

    with execution.following():
        log_prob = law.call("log_prob", inputs[:-1], inputs[-1])
    pairs = [("the log-density", execution.read(log_prob)[0] - exact, point)]
    for density, w in _implied(law, point, domain):
        if law.discrete:
            # F(k) − F(k − 1) and p(k) have the same limit as β grows, so they are equal if their
            # derivatives in β are.
            rate = law.parameters[1]
            share, previous = (
                sp.exp(sp.expand_mul(normalise(f - exact))) * w.diff(rate)
                for f in (density, density.subs(x, x - 1))
            )
            pairs.append(("the step of the cdf", share - previous - exact.diff(rate), point))
        else:  # W is a function of |t|, so each side of a Student's t has half its mass
            slope = simplest(w.diff(x)) / (2 if law.width else 1)
            pairs.append(("the slope of the cdf", density + sp.log(slope) - exact, point))
    subject += " density (the cdf up to its call of the incomplete beta function)"
    return symbolic.compare(pairs, subject, latex(normalise(exact)), domain).within(
        scope,
        "the incomplete beta function is right and the cdf has the right limits, both of which "
        "the searches below check numerically",
        *[_TANGENT] * bool(law.width),
    )


def _oracle_agrees(law: ScalarLaw, settings: Settings) -> Evidence:
    """That the mpmath cdf, which the searches trust, is the cdf of the derived density."""
    point = _point(law, settings)
    density = compile_exact(list(point), [sp.exp(_log_density(law))])
    with mp.workdps(DIGITS):
        *parameters, x = map(mp.mpf, point.values())
        x, step = (0, 1) if law.binary else (x, 1 if law.discrete else 1e-25)
        # The larger tail is close to 1, and a difference of it would lose digits.
        here, before = law.tails(*parameters, x), law.tails(*parameters, x - step)
        mass = here[0] - before[0] if here[0] < here[1] else before[1] - here[1]
        error = float(abs(mass / step / density(*parameters, x)[0] - 1))
    summary = f"For {law.title}, the slope or step of the mpmath cdf is the derived density"
    found = Evidence("high-precision", error < 1e-20, f"{summary}, to {error:.1g}.")
    return found.within(f"one random point, {_at(point)}")


def _cases(law: ScalarLaw, settings: Settings) -> Iterator[tuple[list[torch.Tensor], Array, Array]]:
    """For each example: q's parameters, draws of the variable, and cuts from a few other draws."""
    for trial in monte_carlo.trials(law.model, settings):
        draws = law.draws(trial)
        cuts = np.unique(np.quantile(draws[:1000], _LEVELS, method="lower")).astype(float)
        yield leaves(trial.of("q"), torch.float64, settings.device), draws[1000:], cuts


def _frequencies(law: ScalarLaw, settings: Settings) -> Iterator[tuple[Array, float]]:
    for parameters, draws, cuts in _cases(law, settings):

        def call(method: str, x: float, parameters: Any = parameters) -> float:
            return law.call(method, parameters, parameters[0].new_tensor([x])).item()

        for cut in cuts[cuts < draws.max()]:
            yield 1.0 * (draws <= cut), call("cdf", cut)
        for level in _LEVELS:
            x = call("icdf", level)
            share = 1.0
            if law.discrete:  # the cdf steps over the level at x, so a share of that step fills it
                before = call("cdf", x - 1)
                share = np.clip((level - before) / (call("cdf", x) - before), 0, 1)
            yield (draws < x) + share * (draws == x), level


def _checks(laws: Sequence[ScalarLaw], settings: Settings) -> Iterator[Evidence]:
    for law in laws:
        yield _derived(law, settings)
        yield _oracle_agrees(law, settings)
        subject = f"The cdf and quantiles of {law.title}, against NumPy's draws of the joint law"
        scope = f"{monte_carlo.examples_of(law.model)}; the levels {_LEVELS}"
        yield monte_carlo.compare(_frequencies(law, settings), subject, scope)
        yield cdf_bounds.search(cdf_bounds.cdf_errors, cdf_bounds.values(law), law, settings)
        yield cdf_bounds.search(
            cdf_bounds.quantile_errors, cdf_bounds.probabilities(law), law, settings
        )


def _censored_frequencies(law: ScalarLaw, settings: Settings) -> Iterator[tuple[Array, float]]:
    for parameters, draws, cuts in _cases(law, settings):
        q = law.family(parameters)
        for bounds in (
            (-math.inf, cuts[1]),
            (cuts[-1], math.inf),
            *itertools.pairwise(cuts),
        ):
            loss = censored_loss(q, *parameters[0].new_tensor(bounds).unsqueeze(-1))
            yield 1.0 * ((bounds[0] < draws) & (draws <= bounds[1])), math.exp(-loss.item())


def _integrated(law: ScalarLaw, settings: Settings) -> Evidence:
    """The loss against the derived predictive density, summed or integrated over the interval."""
    point = _point(law, settings)
    density, worst = compile_exact(list(point), [sp.exp(_log_density(law))]), 0.0
    parameters = list(point.values())[:-1]
    q = law.family(leaves(parameters, torch.float64, settings.device))
    for lower, upper in (-1, 2), (3, 4), (40, 60):
        with mp.workdps(25):

            def at(y: Any) -> Any:
                return density(*map(mp.mpf, (*parameters, y)))[0]

            counts = range(lower + 1, upper + 1)
            mass = (
                mp.fsum(map(at, counts))
                if law.discrete
                else mp.quad(at, [lower, *counts[::2], upper])
            )
            loss = censored_loss(q, *leaves([lower, upper], torch.float64, settings.device)).item()
            worst = max(worst, float(abs(loss + mp.log(mass)) / max(1, loss)))
    summary = (
        "On three intervals, the loss is −ln of the integral or sum of the predictive density that "
        f"SymPy derives, to {worst:.1g}."
    )
    scope = f"one random member, {_at(dict(zip(law.parameters, parameters, strict=True)))}"
    return Evidence("numerical", worst <= cdf_bounds.LOSS_VALUE, summary, scope=scope)


def _censored(law: ScalarLaw, settings: Settings) -> Iterator[Evidence]:
    yield _integrated(law, settings)
    subject = "exp(−loss), against how often NumPy's draws of y fall in the interval"
    scope = monte_carlo.examples_of(law.model)
    yield monte_carlo.compare(_censored_frequencies(law, settings), subject, scope)
    yield cdf_bounds.search(cdf_bounds.loss_errors, cdf_bounds.intervals(law), law, settings)


def _register(entry: Entry) -> None:
    def add(name: str, statement: str, formula: str, check: Any, laws: Any) -> None:
        id = f"closed-form.{entry.sampled.name}.{name}"
        statement = f"The library's {statement} for the {entry.sampled.title} family."
        claim(id, "The library", statement, formula=formula)(functools.partial(check, laws))

    if entry.marginals:
        statement = "marginals, with their cdfs and quantiles, are exact"
        formula = r"q(\theta_i) = \int q(\theta)\,d\theta_{-i}"
        add("marginals", statement, formula, _checks, entry.marginals)
    if entry.predictive:
        statement = "cdf and quantiles of the predictive are exact"
        formula = r"P(y \leq x) = \mathbb{E}\,P(y \leq x \mid \theta)"
        add("predictive-cdf", statement, formula, _checks, [entry.predictive])
    if entry.predictive and not entry.predictive.binary:
        formula = r"-\ln \mathbb{E}\,P(l < y \leq u \mid \theta)"
        add("censored", "censored loss is exact", formula, _censored, entry.predictive)


for entry in all_families().values():
    _register(entry)
