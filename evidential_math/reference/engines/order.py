"""The order of a member's examples in each epoch."""

from torch import Tensor

from ...kernels.llvm.shuffle import permutations


def orders(key: int, epochs: range, n: int) -> Tensor:
    """A permutation of n ≥ 1 examples for each of one or more consecutive epochs."""
    return permutations(key, epochs, n)
