"""The order of a member's examples in each epoch."""

from torch import Tensor


def orders(key: int, epochs: range, n: int) -> Tensor:
    """A permutation of n ≥ 1 examples for each of one or more consecutive epochs."""
    from ...kernels.llvm.shuffle import permutations  # llvmlite loads on first use

    return permutations(key, epochs, n)
