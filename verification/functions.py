"""Checks of a torch function of your own, as evidence for a claim."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from hypothesis import strategies as st
from torch import Tensor

import evidential_math as em

from . import strategies
from .claim import Evidence, Settings
from .claims import all_claims
from .claims.library.closed_forms import CLOSED_FORMS
from .derivation.model import Model, Values
from .derivation.quantities import strength
from .families import all_families
from .laws import Parameters, Subject
from .numerics import contract, monte_carlo
from .numerics.oracle import derivation
from .numerics.search import counterexample
from .proof import symbolic

__all__ = ["Routes", "closed_form", "for_all"]

_MOST_CLASSES = 10


def for_all(
    summary: str,
    family: type[em.Family] | Subject,
    holds: Callable[..., Any],
    settings: Settings,
    /,
    **others: st.SearchStrategy[Any],
) -> Evidence:
    """That something holds for all members of a family, as far as Hypothesis can find.

    A counterexample is shrunk, and given with the command that repeats the search.

    Args:
        summary: The statement in words, without a full stop.
        family: A family, whose positive parameters range from 1e-8 to 1e12, or a `laws.Subject`,
            which can set another range. A Dirichlet has 2 to 10 classes, and a NIW two dimensions.
        holds: Takes q, a batch of one member in float64 whose parameters require gradients, and
            returns a bool or a tensor of them. If it has an argument ``y``, it gets a target.
        settings: Those that the claim was given.
        others: A strategy for each further argument of ``holds``.

    >>> for_all("H < 3", em.Gamma, lambda q: q.entropy() < 3, Settings()).holds
    False
    """
    subject, tried = _subject(family), []
    with_target = "y" in inspect.signature(holds).parameters and "y" not in others
    if bad := [name for name, x in others.items() if not isinstance(x, st.SearchStrategy)]:
        raise TypeError(f"{bad[0]} must be a Hypothesis strategy, such as strategies.positive()")

    @st.composite
    def cases(draw: st.DrawFn) -> tuple[Parameters, dict[str, Any]]:
        member = draw(subject.members(moderate=False))
        target = {"y": draw(_targets(subject.family(**member)))} if with_target else {}
        return member, target | {name: draw(x) for name, x in others.items()}

    def test(case: tuple[Parameters, dict[str, Any]]) -> None:
        member, arguments = case
        shown = ", ".join(f"{k} = {_plain(x)}" for k, x in (member | arguments).items())
        batch = {k: x[None].to(settings.device, copy=True) for k, x in member.items()}
        q = subject.family(**{k: x.requires_grad_(x.is_floating_point()) for k, x in batch.items()})
        if with_target:
            arguments = arguments | {"y": arguments["y"][None].to(settings.device, copy=True)}
        try:
            result = holds(q, **arguments)
        except AssertionError as error:
            raise AssertionError(f"{summary}: false at {shown}: {error}") from error
        outcome = None if result is None else torch.as_tensor(result)
        if outcome is None or outcome.dtype != torch.bool or not outcome.numel():
            raise TypeError(f"the function must return a bool or a tensor of them, got {result!r}")
        tried.append(member)
        if not outcome.all():
            raise AssertionError(f"{summary}: false at {shown}")

    failure = counterexample(test, cases(), settings, settings.pick(50, 300, 3000))
    name = subject.family.__name__
    if failure is not None:
        return Evidence("property", False, failure, scope=f"this member of {name}, in float64")
    sizes = [
        x for member in tried for v in member.values() for x in v.abs().flatten().tolist() if x
    ]
    span = f"{min(sizes, default=0):.0e} to {max(sizes, default=0):.0e}"
    return Evidence(
        "property",
        True,
        f"{summary}: Hypothesis found no counterexample.",
        figures={"inputs": len(tried)},
        scope=f"{len(tried)} members of {name} in float64, with parameters of sizes from {span}",
    )


def _subject(family: Any) -> Subject:
    subject = family if isinstance(family, Subject) else Subject(family)
    if not (isinstance(subject.family, type) and issubclass(subject.family, em.Family)):
        raise TypeError(f"family must be a class such as em.Dirichlet, got {family!r}")
    if subject.parameters is not None:
        return subject
    if subject.family is em.Dirichlet:
        return replace(subject, parameters=_any_classes)
    ours = (e.laws.parameters for e in all_families().values() if e.laws.family is subject.family)
    return replace(subject, parameters=next(ours, None))


def _any_classes(numbers: st.SearchStrategy[float]) -> st.SearchStrategy[Parameters]:
    vectors = st.lists(numbers, min_size=2, max_size=_MOST_CLASSES)
    return vectors.map(lambda a: {"concentration": torch.tensor(a, dtype=torch.float64)})


def _targets(q: em.Family) -> st.SearchStrategy[Tensor]:
    if q._observes in ("classes", "binary"):
        return st.integers(0, len(q.predictive().enumerate_support()) - 1).map(torch.tensor)
    number = strategies.count() if q._observes == "counts" else strategies.real()
    numbers = st.tuples(*[number] * q.observation_shape.numel())
    return numbers.map(lambda y: torch.tensor(y, dtype=torch.float64).view(q.observation_shape))


def _plain(x: Any) -> Any:
    return x.tolist() if isinstance(x, Tensor) else x


class Routes(NamedTuple):
    """The three checks of a closed form. ``yield from`` gives a claim all of them.

    Attributes:
        proof: The function and its gradient, run on symbols, equal SymPy's derivation.
        monte_carlo: It agrees with averages over NumPy's samplers.
        accuracy: It meets the accuracy contract, in float32 and float64. A right formula fails
            this one if it loses its digits at high evidence, as most textbook forms do.
    """

    proof: Evidence
    monte_carlo: Evidence
    accuracy: Evidence


def closed_form(
    function: Callable[..., Tensor], family: type[em.Family], quantity: str, settings: Settings
) -> Routes:
    """Give a hand-written closed form the three checks that the library's own get.

    Args:
        function: Takes a batch q and then the quantity's arguments: y for a loss, followed by λ
            if it has an entropy term; a second member for ``"kl"``; θ for ``"density"``. It
            returns one number for each member.
        family: One of the library's families.
        quantity: The last part of the id of a claim ``closed-form.*``, such as ``"entropy"``,
            ``"outer-nll"`` or ``"mutual-information"``.
        settings: Those that the claim was given.

    >>> def mean(q):
    ...     return q.concentration / q.rate
    >>> [route.holds for route in closed_form(mean, em.Gamma, "mean", Settings("quick"))]
    [True, True, True]
    """
    all_claims()
    known = {
        q.name: (q, entry) for q, entry in CLOSED_FORMS.values() if entry.laws.family is family
    }
    if not known:
        raise TypeError(f"family must be one of the library's, such as em.Gamma, got {family!r}")
    if quantity not in known:
        raise ValueError(f"quantity must be one of {sorted(known)}, got {quantity!r}")
    ours, entry = known[quantity]
    if (parts := len(derivation(ours, entry.sampled))) > 1:
        raise ValueError(f"{quantity!r} has {parts} numbers for each member, and must have one")

    def call(model: Model, values: Values) -> list[Tensor]:
        q, *arguments = (model.argument(role, values) for role in ("q", *ours.roles))
        result = function(q, *arguments, *[values[strength][0]] if ours.regularised else [])
        if not isinstance(result, Tensor) or result.shape != q.batch_shape:
            found = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
            expected = f"a tensor of q's batch shape {list(q.batch_shape)}"
            raise ValueError(f"the function must return {expected}, got {found}")
        return [result]

    theirs = replace(ours, call=call, fused=False)
    return Routes(
        symbolic.check(theirs, entry.proved[: settings.pick(1, 2, None)], settings),
        monte_carlo.check(theirs, entry.sampled, settings),
        contract.check(theirs, entry.fuzzed, settings),
    )
