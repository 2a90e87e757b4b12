"""One fused computation: a weighted sum of formulas, and how its inputs are held."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..special.formula import EVERY_PARAMETER, Adapter, Formula
from ..special.links import Link, Positive
from ..special.ops import Real, where
from ..special.scaled import Scaled


class Summand(NamedTuple):
    """A formula in a program. It takes as many shared inputs as it needs, and then its own."""

    formula: Formula
    own: int = 0  # the number of inputs that it does not share
    scaled: bool = False  # whether a coefficient follows them


@dataclass(frozen=True)
class Program:
    """weight·Σ coefficient·formula, as a function of raw inputs.

    The shared inputs come first: a family's parameters, and then the target. Each summand's own
    inputs and its coefficient follow, then the ignored label, the weight, and last the upstream
    gradient.

    Attributes:
        summands: The formulas.
        links: For each input of the summands, its link if it is a positive parameter, else None.
        weighted: Whether there is a weight. An element of weight 0 gives exactly 0.
        ignoring: Whether there is a label that gives its elements the weight 0.
        moderate: Whether to assume that no activation saturates and that logarithms meet only
            normal numbers. Only a graph can run such a program, and check that it may.
        adapter: What stands between the first inputs and the formulas.
        chained: Whether there is an upstream gradient, by which the gradients are multiplied.
    """

    summands: tuple[Summand, ...]
    links: tuple[Link | None, ...]
    weighted: bool = False
    ignoring: bool = False
    moderate: bool = False
    adapter: Adapter | None = None
    chained: bool = False

    @property
    def widths(self) -> dict[int, int]:
        """The fixed length of the last axis, for each input of an adapted program that has one."""
        if (adapter := self.adapter) is None:
            return {}
        made, shift = len(adapter.sources), len(adapter.widths) - len(adapter.sources)
        later = {i + shift: adapter.classes for i in self._behind(adapter).per_class if i >= made}
        return {i: width for i, width in enumerate(adapter.widths) if width} | later

    @property
    def per_class(self) -> list[int]:
        """The positions of the inputs that have a last axis beside the batch axes."""
        if self.adapter is not None:
            return list(self.widths)
        found: list[int] = []
        for formula, at, _ in self._wiring():
            every = formula.per_class == EVERY_PARAMETER
            found += at[:-1] if every else [at[i] for i in formula.per_class]
        return sorted(set(found))

    @property
    def wide(self) -> bool:
        """Whether float32 inputs must be evaluated in float64."""
        first, *others = [summand.formula.wide for summand in self.summands]
        return bool(first) or True in others

    def run(self, *raw: Real) -> tuple[Real, list[Real | None]]:
        """The value, and its derivative in each raw input (None for a discrete one)."""
        if not self.chained:
            return self._weighted(list(raw))
        value, gradients = self._weighted(list(raw[:-1]))
        return value, [*[None if g is None else g * raw[-1] for g in gradients], None]

    def _weighted(self, inputs: list[Real]) -> tuple[Real, list[Real | None]]:
        if self.ignoring:
            target = self._shared() - 1
            ignored = inputs[target] == inputs[-2]
            inputs[target] = where(ignored, 0.0, inputs[target])
            inputs[-1] = where(ignored, 0.0, inputs[-1])
        value, gradients = self._sum(inputs)
        if not self.weighted:
            return value, gradients
        weight = inputs[-1]
        dropped = weight == 0
        weighted = [None if g is None else where(dropped, 0.0, weight * g) for g in gradients]
        finite = value - value == 0
        d_weight = where(dropped, where(finite, value, 0.0), value)
        rest = [None, None] if self.ignoring else [d_weight]
        return where(dropped, 0.0, weight * value), weighted + rest

    def _sum(self, inputs: list[Real]) -> tuple[Real, list[Real | None]]:
        if (adapter := self.adapter) is not None:
            made, pull_back = adapter.function(*inputs[: len(adapter.widths)])
            value, behind = self._behind(adapter)._sum([*made, *inputs[len(adapter.widths) :]])
            return value, [*pull_back(*behind[: len(made)]), *behind[len(made) :]]
        arguments = [
            x if link is None else Positive(x, link, self.moderate)
            for x, link in zip(inputs, self.links, strict=False)
        ]
        total: Real = None
        slopes: dict[int, Scaled] = {}
        for formula, at, coefficient in self._wiring():
            value, parts = formula.function(*[arguments[i] for i in at])
            if coefficient is not None:
                slopes[coefficient], value = Scaled(value), inputs[coefficient] * value
            total = value if total is None else total + value
            for i, part in zip(at, parts, strict=True):
                if part is not None:
                    slope = part if isinstance(part, Scaled) else Scaled(part)
                    slope = slope if coefficient is None else Scaled(inputs[coefficient]) * slope
                    slopes[i] = slopes[i] + slope if i in slopes else slope
        gradients: list[Real | None] = [None] * len(arguments)
        for i, slope in slopes.items():
            gradients[i] = arguments[i].raw_gradient(slope) if self.links[i] else slope.value
        return total, gradients

    def _behind(self, adapter: Adapter) -> "Program":
        """The sum as a function of the adapter's results."""
        links = *[self.links[i] for i in adapter.sources], *self.links[len(adapter.widths) :]
        return Program(self.summands, links, moderate=self.moderate)

    def _shared(self) -> int:
        return len(self.links) - sum([own + int(scaled) for _, own, scaled in self.summands])

    def _wiring(self) -> Iterator[tuple[Formula, list[int], int | None]]:
        """Each formula, with the positions of its arguments and of its coefficient."""
        start = shared = self._shared()
        for formula, own, scaled in self.summands:
            taken = shared if formula.arity is None else min(shared, formula.arity - own)
            stop = start + own
            yield formula, [*range(taken), *range(start, stop)], stop if scaled else None
            start = stop + int(scaled)
