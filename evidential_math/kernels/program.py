"""One fused computation: a formula, what is added to it, and how its inputs are held."""

from dataclasses import dataclass

from ..formulas.definition import Formula
from ..special.links import Link, Positive, saturation
from ..special.ops import Real, where


@dataclass(frozen=True)
class Program:
    """weight·(formula − λ·entropy), as a function of raw inputs.

    The inputs are those of the formula, then λ if there is an entropy, then the weight if the
    program is weighted.

    Attributes:
        formula: The data term.
        links: For each input of the formula, its link if it is a positive parameter, else None.
        entropy: A formula of all the inputs of the data term but the last, which is the target.
        weighted: Whether a weight follows. An element of weight 0 gives exactly 0.
        moderate: Whether to assume that no activation saturates. The results are then valid only
            where none of the `saturations` holds.
    """

    formula: Formula
    links: tuple[Link | None, ...]
    entropy: Formula | None = None
    weighted: bool = False
    moderate: bool = False

    def saturations(self, *inputs: Real) -> list[Real]:
        """The conditions under which a moderate program is wrong."""
        pairs = zip(inputs, self.links if self.moderate else (), strict=False)
        return [saturation(x, link) for x, link in pairs if link and link != "identity"]

    def run(self, *inputs: Real) -> tuple[Real, list[Real | None]]:
        """The value, and its derivative in each raw input (None for a discrete one)."""
        arguments = [
            x if link is None else Positive(x, link, self.moderate)
            for x, link in zip(inputs, self.links, strict=False)
        ]
        value, slopes = self.formula.function(*arguments)
        gradients = list(slopes)
        if self.entropy is not None:
            strength = inputs[len(arguments)]
            entropy, slopes = self.entropy.function(*arguments[:-1])
            value = value - strength * entropy
            for i, slope in enumerate(slopes):
                gradients[i] = gradients[i] - strength * slope
            gradients.append(-entropy)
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
