"""The NLL losses and the count draws of the heads, from ordinary raw outputs to deep saturation.

A head turns a raw output z into a parameter x = link(z). The bounds are the accuracy contract's,
with two changes. Since z is a rounded number too, max(|x|, |z·dx/dz|) takes the place of |x| in a
scale. And the gradient that is checked is ∂f/∂z, whose scale has no floor of 1.

A result within a factor of 4 of overflow is left out: the outer losses compute the squared error
before they halve it, and overflow there.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from hypothesis import strategies as st
from mpmath import mp
from torch import Tensor

import evidential_math as em

from ... import strategies
from ...claim import Evidence, Settings, claim
from ...derivation.model import Array, Draw
from ...families import all_families
from ...families.base.entry import HeadCase
from ...numerics import monte_carlo
from ...numerics.contract import BOUNDS, DTYPES
from ...numerics.evaluation import compile_exact
from ...numerics.oracle import ExactResults, digits_for
from ...numerics.search import counterexample


@functools.cache
def _derived(case: HeadCase, kind: str) -> Any:
    """The loss and its slopes, as a function of the activations and the target."""
    symbols, expr = case.derive(case.model, kind)
    symbols = [*symbols, *case.model.symbols["y"]]
    return compile_exact(symbols, [expr, *(expr.diff(x) for x in symbols)])


def _library(
    case: HeadCase, kind: str, options: dict[str, Any], raw: Tensor, y: Sequence[float]
) -> Tensor:
    q = case.head(None, *case.size, **options)(raw)
    target = raw.new_tensor(y) if case.label is None else raw.new_tensor(case.label).long()
    if kind == "first-order":
        return -q.log_prob(target[0])
    target = target.reshape(q.observation_shape)
    return (em.inner_loss if kind == "inner" else em.outer_loss)(q, target)


@st.composite
def _inputs(draw: Draw, cases: Sequence[HeadCase], depth: float) -> tuple[Any, ...]:
    case = draw(st.sampled_from(cases))
    options = {"activation": draw(st.sampled_from(["softplus", "exp"]))}
    if "b" in case.layout:
        options["lower_bound"] = draw(st.sampled_from([0, 1, 0.1, 0.8, 2.5]))
    sizes = strategies.positive(0.1, 40) | strategies.positive(10, depth) | st.floats(0, depth)
    raw = st.builds(math.copysign, sizes, st.sampled_from([1, -1]))
    raw |= strategies.positive(1) if options["activation"] == "softplus" else st.nothing()
    real = strategies.real(10) | strategies.real()
    targets = [
        draw(strategies.count() if y in case.model.discrete else real)
        for y in case.model.symbols["y"]
    ]
    return case, options, [draw(real if c == "r" else raw) for c in case.layout], targets


def _activate(z: Any, letter: str, options: dict[str, Any]) -> tuple[Any, Any]:
    """x and dx/dz."""
    if letter == "r":
        return z, mp.one
    if options["activation"] == "exp":
        x, slope = mp.exp(z), mp.exp(z)
    else:
        x, slope = max(z, 0) + mp.log1p(mp.exp(-abs(z))), mp.sigmoid(z)
    return x + (options["lower_bound"] if letter == "b" else 0), slope


def _errors(
    case: HeadCase,
    kind: str,
    options: dict[str, Any],
    raw: Tensor,
    y: list[float],
    backends: Sequence[Any],
) -> Iterator[tuple[str, float, str]]:
    """Each part's error in eps, with a description, wherever the exact result is in range."""
    limits, letters = torch.finfo(raw.dtype), case.layout + "r" * len(y)
    zs, largest = list(map(mp.mpf, (*raw.tolist(), *y))), limits.max / 4
    activate = functools.partial(_activate, options=options)
    digits = digits_for([x for x, _ in map(activate, zs, letters)])
    with mp.workdps(digits):
        xs, rates = zip(*map(activate, zs, letters), strict=True)

        def function(*x: Any) -> tuple[Any, list[Any], list[Any]]:
            value, *slopes = _derived(case, kind)(*x)
            return value, slopes, list(rates)

        real = range(len(raw) if case.model.discrete else len(zs))
        sizes = {j: max(abs(xs[j]), abs(zs[j] * rates[j])) for j in real}
        exact = ExactResults(function, xs, sizes, digits)
        if abs(exact.value) > largest:
            return

        for backend in backends:
            with em.kernels.use_backend(backend):
                result = _library(case, kind, options, raw, y)
            shown = f"on the {backend} back end is {{!r}}, not {{}}"
            error = abs(result.item() - exact.value) / max(1, exact.scale) / limits.eps
            text = f"the loss {shown.format(result.item(), mp.nstr(exact.value, 17))}"
            yield "value", float(error), text
            for i, found in enumerate(torch.autograd.grad(result, raw)[0].tolist()):
                slope, positive = exact.slopes[i] * rates[i], letters[i] != "r"
                if max(abs(slope), abs(exact.slopes[i] * xs[i]) * positive) > largest:
                    continue
                # The kernel computes x·∂f/∂x first, and either that or the gradient may underflow.
                floor = limits.tiny * max(1, rates[i] / xs[i] if positive else 0)
                error = abs(found - slope) / limits.eps
                for scale in (max(x, floor / limits.eps) for x in exact.rising_to_scale(i)):
                    if error <= BOUNDS["gradient"] * scale:
                        break
                text = f"the derivative in raw output {i} {shown.format(found, mp.nstr(slope, 17))}"
                yield "gradient", float(error / scale), text


def _register(name: str, cases: Sequence[HeadCase]) -> None:
    title = cases[0].head.__name__
    statement = f"The NLL through a {title} and its gradient are exact at any saturation."

    @claim(f"method.head.{name}", "The library", statement)
    def check(settings: Settings) -> Iterator[Evidence]:
        depth, worst, inputs = settings.pick(120, 200, 800), {"value": 0.0, "gradient": 0.0}, []

        # Each combination of activations is a kernel of its own, which a quick run does not build.
        backends = em.kernels.available_backends(settings.device)[settings.pick(-1, 0, 0) :]

        def test(drawn: tuple[Any, ...]) -> None:
            case, options, numbers, targets = drawn
            inputs.append(drawn)
            for dtype in DTYPES:
                raw = torch.tensor(numbers, dtype=dtype, device=settings.device, requires_grad=True)
                y = raw.new_tensor(targets).tolist()
                for kind in ("inner", "outer") if "b" in case.layout else ("first-order",):
                    for part, error, text in _errors(case, kind, options, raw, y, backends):
                        if not error <= BOUNDS[part]:
                            raise AssertionError(
                                f"For the {kind} NLL in {dtype} with {options}, at the raw outputs "
                                f"{raw.tolist()} and the target {y or case.label}, {text}: off "
                                f"by {error:.3g} eps"
                            )
                        worst[part] = max(worst[part], error)

        strategy = _inputs(cases[: settings.pick(1, 1, None)], depth)
        failure = counterexample(test, strategy, settings, settings.pick(4, 20, 300))
        yield Evidence(
            "property",
            failure is None,
            failure
            or "Values and gradients meet the contract's bounds against the derivation. The "
            f"largest error of a value is {worst['value']:.2g} eps.",
            figures={"inputs": len(inputs), "value_error_eps": worst["value"]},
            scope=f"{len(inputs)} inputs with raw outputs up to ±{depth}, in float32 and float64, "
            f"on the back ends {', '.join(backends)}; no result within a factor of 4 of overflow",
        )


for entry in all_families().values():
    for name, cases in entry.heads.items():
        _register(name, cases)


_RATES = 30.0, 1e3, 1e4, 1e9, 5e9, 1e12, 1e15


def _count_moments(settings: Settings) -> Iterator[tuple[Array, float]]:
    """Of a Poisson(θ), and of the predictive of Gamma(θ, 1), whose cumulants are θ, 2θ and 6θ."""
    for rate in _RATES:
        raw = torch.tensor([math.log(rate), 0], dtype=torch.float64, device=settings.device)
        poisson = em.nn.PoissonHead(None, activation="exp")(raw[:1])
        mixture = em.nn.GammaHead(None, activation="exp")(raw).predictive()
        for law, variance, third in (poisson, rate, rate), (mixture, 2 * rate, 6 * rate):
            counts = law.sample((monte_carlo.draws(settings),)).cpu().numpy()
            z = (counts - rate) / math.sqrt(variance)
            yield from ((z, 0), (z**2, 1), (z**3, third / variance**1.5), (counts % 2, 0.5))


@claim("method.head.count-draws", "The library", "Draws of a count have its law at any rate.")
def count_draws(settings: Settings) -> Iterator[Evidence]:
    yield monte_carlo.compare(
        _count_moments(settings),
        "Three standardised moments, and the share of odd counts",
        f"a Poisson and a negative binomial with means from {_RATES[0]:g} to {_RATES[-1]:g}, in "
        "float64",
    )
