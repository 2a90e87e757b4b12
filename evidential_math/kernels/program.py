"""One fused computation: a formula, what is added to it, and how its inputs are held."""

from dataclasses import dataclass

from ..formulas.definition import Formula
from ..special.links import Link, Positive
from ..special.ops import Real, where


@dataclass(frozen=True)
class Program:
    """weight·(formula − λ·bonus), as a function of raw inputs.

    The inputs are those of the formula, then λ if there is a bonus, then the weight if the
    program is weighted.

    Attributes:
        formula: The data term.
        links: For each input of the formula, its link if it is a positive parameter, else None.
        bonus: An entropy, or with a negative λ a penalty. It takes as many of the data term's
            inputs as it has arguments, and is computed in the data term's precision.
        weighted: Whether a weight follows. An element of weight 0 gives exactly 0.
        moderate: Whether to assume that no activation saturates and that logarithms meet only
            normal numbers. Only a graph can run such a program, and check that it may.
    """

    formula: Formula
    links: tuple[Link | None, ...]
    bonus: Formula | None = None
    weighted: bool = False
    moderate: bool = False

    def run(self, *inputs: Real) -> tuple[Real, list[Real | None]]:
        """The value, and its derivative in each raw input (None for a discrete one)."""
        arguments = [
            x if link is None else Positive(x, link, self.moderate)
            for x, link in zip(inputs, self.links, strict=False)
        ]
        value, slopes = self.formula.function(*arguments)
        gradients = list(slopes)
        if self.bonus is not None:
            strength = inputs[len(arguments)]
            bonus, slopes = self.bonus.function(*arguments[: self.bonus.arity])
            value = value - strength * bonus
            for i, slope in enumerate(slopes):
                gradients[i] = gradients[i] if slope is None else gradients[i] - strength * slope
            gradients.append(-bonus)
        for i, argument in enumerate(arguments):
            if isinstance(argument, Positive):
                gradients[i] = argument.raw_gradient(gradients[i])
        if not self.weighted:
            return value, gradients
        weight = inputs[-1]
        dropped = weight == 0
        weighted = [None if g is None else where(dropped, 0.0, weight * g) for g in gradients]
        finite = value - value == 0
        d_weight = where(dropped, where(finite, value, 0.0), value)
        return where(dropped, 0.0, weight * value), [*weighted, d_weight]
