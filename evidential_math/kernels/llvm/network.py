"""What the trainer is compiled for."""

from typing import NamedTuple

from ...special.formula import Formula
from ..program import Program


class Network(NamedTuple):
    """A multilayer perceptron and its loss.

    Attributes:
        widths: The numbers of inputs, of units in each hidden layer, and of raw outputs.
        activations: One for each hidden layer.
        loss: Its inputs are some parameters, the target, and −λ if it has an entropy.
        outputs: For each of those parameters, its raw output, or one for each class. −1 stands
            for the constant 0.
    """

    widths: tuple[int, ...]
    activations: tuple[Formula, ...]
    loss: Program
    outputs: tuple[tuple[int, ...], ...]
