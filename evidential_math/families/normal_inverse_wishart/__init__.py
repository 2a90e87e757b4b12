"""All that the library knows of the `NormalInverseWishart` family."""

from .distribution import NormalInverseWishart

__all__ = ["NormalInverseWishart"]
