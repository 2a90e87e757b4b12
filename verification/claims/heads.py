"""The NLL losses through the heads, from ordinary raw outputs to deep saturation.

The bounds are the accuracy contract's, in the activations x = link(z), with two changes. A raw
output counts as rounded too, so x's share of a scale is multiplied by max(1, |z·d ln x/dz|). And
the gradient in z, divided by d ln x/dz, takes the place of x·∂f/∂x; it has no
floor of 1. A result within a factor of 4 of overflow is left out: the outer losses overflow there,
before they halve their misfit.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from hypothesis import strategies as st
from mpmath import mp
from torch import Tensor

import evidential_math as em

from .. import strategies
from ..algebra import Expr
from ..claim import Evidence, Settings, claim
from ..contract import BOUNDS, DTYPES
from ..models.base import Draw, Model
from ..models.beta import BETA
from ..models.dirichlet import DIRICHLET
from ..models.gamma import GAMMA
from ..models.normal_inverse_gamma import NIG
from ..models.normal_inverse_wishart import FACTORED_NIW
from ..oracle import compile_exact
from ..reasoning import loss
from ..search import counterexample


@dataclass(frozen=True, eq=False)
class Subject:
    """A head, and the loss that it should give.

    Attributes:
        head: Makes it from its options.
        model: The family, for the symbols of the target.
        layout: A letter for each raw output: r for real, p for positive, b for ``lower_bound``.
        derive: From the kind of loss, the symbols of the activations and the loss in them.
        label: The target, if it is a class.
    """

    head: Callable[..., Any]
    model: Model
    layout: str
    derive: Callable[[Any, str], tuple[Sequence[Expr], Expr]] = lambda model, kind: (
        model.symbols["q"],
        loss(model, kind),
    )
    label: int | None = None

    @property
    def kinds(self) -> tuple[str, ...]:
        return ("inner", "outer") if "b" in self.layout else ("first-order",)

    @functools.cache  # noqa: B019 (the subjects live as long as the program)
    def exact(self, kind: str) -> Any:
        """The loss and its slopes, as a function of the activations and the target."""
        symbols, expr = self.derive(self.model, kind)
        symbols = [*symbols, *self.model.symbols["y"]]
        return compile_exact(symbols, [expr, *(expr.diff(x) for x in symbols)])

    def loss(self, kind: str, options: dict[str, Any], raw: Tensor, y: Sequence[float]) -> Tensor:
        q = self.head(**options)(raw)
        target = raw.new_tensor(y) if self.label is None else raw.new_tensor(self.label).long()
        if kind == "first-order":
            return -q.log_prob(target[0])
        target = target.reshape(q.observation_shape)
        return (em.inner_loss if kind == "inner" else em.outer_loss)(q, target)


def _derive_wishart(model: Any, kind: str) -> tuple[Sequence[Expr], Expr]:
    """With the symbol v standing for (v − D + 1)/2, and Lᵢⱼ for Lᵢⱼ/Lⱼⱼ below the diagonal."""
    size = model.dimension
    kappa, df, *entries = model.symbols["q"][size:]
    tril = model.triangular(entries)
    below = {tril[i, j]: tril[i, j] * tril[j, j] for i, j in model.pairs if i > j}
    symbols = *model.symbols["q"][:size], *tril.diagonal(), *below, df, kappa
    return symbols, loss(model, kind).xreplace({**below, df: 2 * df + size - 1})


def _derive_likelihood(model: Model, _: str) -> tuple[Sequence[Expr], Expr]:
    return model.symbols["theta"], -model.log_likelihood(*model.symbols["y"])


def _bare(kind: Any, *size: int) -> Callable[..., Any]:
    return functools.partial(kind, None, *size)


SUBJECTS = {
    "dirichlet": [Subject(_bare(em.nn.DirichletHead, 3), DIRICHLET[3], "bbb", label=0)],
    "beta": [Subject(_bare(em.nn.BetaHead), BETA[k], "bb", label=k) for k in (1, 0)],
    "nig": [Subject(_bare(em.nn.NormalInverseGammaHead), NIG, "rpbp")],
    "gamma": [Subject(_bare(em.nn.GammaHead), GAMMA, "bp")],
    "niw": [
        Subject(_bare(em.nn.NormalInverseWishartHead, d), FACTORED_NIW[d], layout, _derive_wishart)
        for d, layout in ((1, "rpbp"), (2, "rrpprbp"))
    ],
    "normal": [Subject(_bare(em.nn.NormalHead), NIG, "rp", _derive_likelihood)],
    "poisson": [Subject(_bare(em.nn.PoissonHead), GAMMA, "p", _derive_likelihood)],
}


@st.composite
def _inputs(draw: Draw, subjects: Sequence[Subject], depth: float) -> tuple[Any, ...]:
    subject = draw(st.sampled_from(subjects))
    options = {"activation": draw(st.sampled_from(["softplus", "exp"]))}
    if "b" in subject.layout:
        options["lower_bound"] = draw(st.integers(0, 1))
    sizes = strategies.positive(0.1, 40) | strategies.positive(10, depth) | st.floats(0, depth)
    raw = st.builds(math.copysign, sizes, st.sampled_from([1, -1]))
    raw |= strategies.positive(1) if options["activation"] == "softplus" else st.nothing()
    real = strategies.real(10) | strategies.real()
    targets = [
        draw(strategies.count() if y in subject.model.discrete else real)
        for y in subject.model.symbols["y"]
    ]
    return subject, options, [draw(real if c == "r" else raw) for c in subject.layout], targets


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
    subject: Subject,
    kind: str,
    options: dict[str, Any],
    raw: Tensor,
    y: list[float],
    backends: Sequence[Any],
) -> Iterator[tuple[str, float, str]]:
    """Each part's error in eps, with a description, wherever the exact result is in range."""
    limits, function = torch.finfo(raw.dtype), subject.exact(kind)
    zs = [*map(mp.mpf, raw.tolist()), *map(mp.mpf, y)]
    letters = subject.layout + "r" * len(y)
    largest = limits.max / 4
    real = range(len(raw) if subject.model.discrete else len(zs))
    sizes = [
        0,
        *(
            mp.log10(abs(_activate(z, c, options)[0] or 1))
            for z, c in zip(zs, letters, strict=True)
        ),
    ]
    # As in the oracle, the textbook forms cancel about twice the digits that the inputs span.
    with mp.workdps(60 + 2 * int(max(sizes) - min(sizes))):
        xs, rates = zip(
            *(_activate(z, c, options) for z, c in zip(zs, letters, strict=True)), strict=True
        )
        reach = [max(abs(x), abs(z * rate)) for x, z, rate in zip(xs, zs, rates, strict=True)]
        value, *slopes = function(*xs)
        if abs(value) > largest:
            return

        @functools.cache
        def moved(j: int) -> list[Any]:
            """How the slopes change, per unit of input j's reach."""
            step = mp.mpf(10) ** -25
            changed = function(*[x + step * reach[j] * (i == j) for i, x in enumerate(xs)])[1:]
            return [abs(new - old) / step for new, old in zip(changed, slopes, strict=True)]

        for backend in backends:
            with em.kernels.use_backend(backend):
                result = subject.loss(kind, options, raw, y)
            gradient = torch.autograd.grad(result, raw)[0].tolist()
            scale = max(1, abs(value), mp.fsum(abs(reach[j] * slopes[j]) for j in real))
            shown = f"on the {backend} back end is {{!r}}, not {{}}"
            error = abs(result.item() - value) / scale / limits.eps
            yield (
                "value",
                float(error),
                f"the loss {shown.format(result.item(), mp.nstr(value, 17))}",
            )
            for i, found in enumerate(gradient):
                exact = slopes[i] * rates[i]
                if max(abs(exact), abs(slopes[i] * xs[i]) * (letters[i] != "r")) > largest:
                    continue
                # What underflows is lost, in the gradient or in x·∂f/∂x on the way to it.
                floor = limits.tiny * max(1, 0 if letters[i] == "r" else rates[i] / xs[i])
                error = abs(found - exact) / limits.eps
                scale = max(abs(exact), floor / limits.eps)
                if not error <= BOUNDS["gradient"] * scale:
                    scale = max(scale, rates[i] * mp.fsum(moved(j)[i] for j in real))
                text = f"the derivative in raw output {i} {shown.format(found, mp.nstr(exact, 17))}"
                yield "gradient", float(error / scale), text


def _register(name: str, subjects: Sequence[Subject]) -> None:
    title = subjects[0].head.func.__name__  # type: ignore[attr-defined]
    statement = f"The NLL through a {title} and its gradient are exact at any saturation."

    @claim(f"method.head.{name}", "The library", statement)
    def check(settings: Settings) -> Iterator[Evidence]:
        depth, worst, inputs = settings.pick(120, 200, 800), {"value": 0.0, "gradient": 0.0}, []

        # Each combination of activations is a kernel of its own, which a quick run does not build.
        backends = em.kernels.available_backends(settings.device)[settings.pick(-1, 0, 0) :]

        def test(drawn: tuple[Any, ...]) -> None:
            subject, options, numbers, targets = drawn
            inputs.append(drawn)
            for dtype in DTYPES:
                raw = torch.tensor(numbers, dtype=dtype, device=settings.device, requires_grad=True)
                y = raw.new_tensor(targets).tolist()
                for kind in subject.kinds:
                    for part, error, text in _errors(subject, kind, options, raw, y, backends):
                        if not error <= BOUNDS[part]:
                            raise AssertionError(
                                f"For the {kind} NLL in {dtype} with {options}, at the raw outputs "
                                f"{raw.tolist()} and the target {y or subject.label}, {text}: off "
                                f"by {error:.3g} eps"
                            )
                        worst[part] = max(worst[part], error)

        strategy = _inputs(subjects[: settings.pick(1, 1, None)], depth)
        failure = counterexample(test, strategy, settings, settings.pick(4, 20, 300))
        yield Evidence(
            "property",
            failure is None,
            failure
            or f"Values and gradients meet the contract's bounds against mpmath at {len(inputs)} "
            f"inputs with raw outputs up to ±{depth}, in float32 and float64, on the back ends "
            f"{', '.join(backends)}. The largest error of a value is {worst['value']:.2g} eps. "
            "Results within a factor of 4 of overflow are not checked.",
            figures={"inputs": len(inputs), "value_error_eps": worst["value"]},
        )


for name, subjects in SUBJECTS.items():
    _register(name, subjects)
