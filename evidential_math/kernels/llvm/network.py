"""What the trainer is compiled for."""

from typing import NamedTuple

import torch

from ...special.formula import Formula
from ..program import Program

ZERO = -1


class Loss(NamedTuple):
    """An example's loss: the mean of a program over one or more independent targets.

    Attributes:
        program: Its inputs are some parameters, the target, and numbers such as coefficients.
        dtype: In which it is computed.
        targets: How many columns y has.
        sources: For each independent target and each input, where its value is, or that of each
            class. The raw outputs are counted first, then the columns of y, then the numbers.
            `ZERO` is the constant 0.
    """

    program: Program
    dtype: torch.dtype
    targets: int
    sources: tuple[tuple[tuple[int, ...], ...], ...]


class Network(NamedTuple):
    """A multilayer perceptron and its loss.

    Attributes:
        widths: The numbers of inputs, of units in each hidden layer, and of raw outputs.
        activations: One for each hidden layer.
    """

    widths: tuple[int, ...]
    activations: tuple[Formula, ...]
    loss: Loss
