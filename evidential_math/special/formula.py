"""What a closed form consists of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from .ops import Real, constant

Result: TypeAlias = tuple[Real, tuple[Real, ...]]
Width: TypeAlias = bool | Literal["alone"]
EVERY_PARAMETER = (-1,)  # as `per_class`: all inputs but the last, however many there are

FORMULAS: list["Formula"] = []  # so that a compiled graph can name one by a plain number
ADAPTERS: list["Adapter"] = []


@dataclass(frozen=True, eq=False)
class Formula:
    """A function of some inputs that returns its value and one gradient for each input.

    A positive parameter x arrives as a `Positive`, and its gradient is x·∂f/∂x, which stays
    bounded where x or ∂f/∂x does not. Any other input arrives bare and gets the plain ∂f/∂x, or
    ``None`` if it is discrete. A gradient that may be out of range is returned as a `Scaled`.

    Attributes:
        function: The definition, in the operations of `evidential_math.special.ops`.
        per_class: The positions of the inputs that have a class axis.
        wide: Whether float32 inputs must be evaluated in float64. A term such as S·δ², with S the
            evidence and δ a ratio's distance from one, turns one float32 rounding of δ into an
            error of 1e12·eps², which no rearrangement removes. ``"alone"`` says that the formula
            needs float64 for its own digits, but not as a later term in a sum.
        arity: The number of inputs, or None if the function takes any number.
    """

    function: Callable[..., Result]
    per_class: tuple[int, ...] = ()
    wide: Width = False
    number: int = field(init=False, default_factory=FORMULAS.__len__)
    arity: int | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "arity", self.function.__code__.co_argcount or None)
        FORMULAS.append(self)


def formula(
    *, per_class: tuple[int, ...] = (), wide: Width = False
) -> Callable[[Callable[..., Result]], Formula]:
    """Decorate a definition to make it a `Formula`."""
    return lambda function: Formula(function, per_class, wide)


@dataclass(frozen=True, eq=False)
class Adapter:
    """Makes a formula's first inputs from tensors as the user holds them, inside the kernel.

    The number of classes is then fixed, and a kernel writes out each class in turn.

    Attributes:
        function: Takes the tensors. It returns the formula's inputs, and a function from their
            gradients to those of the tensors.
        widths: The length of each tensor's last axis, or 0 if it has only the batch axes.
        sources: For each input of the formula, the tensor whose link it has.
        classes: K.
    """

    function: Callable[..., tuple[list[Real], Callable[..., list[Real]]]]
    widths: tuple[int, ...]
    sources: tuple[int, ...]
    classes: int
    number: int = field(init=False, default_factory=ADAPTERS.__len__)

    def __post_init__(self) -> None:
        ADAPTERS.append(self)


def added(first: Formula, second: Formula) -> Callable[..., Result]:
    """The definition of the sum of two formulas with the same inputs."""

    def function(*inputs: Real) -> Result:
        (a, d_a), (b, d_b) = first.function(*inputs), second.function(*inputs)
        pairs = zip(d_a, d_b, strict=True)
        return a + b, tuple([None if x is None else x + y for x, y in pairs])

    return function


@formula()
def given(x: Real) -> Result:
    """x: a term that was computed elsewhere."""
    return x, (constant(1.0, x),)
