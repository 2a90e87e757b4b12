"""All that the library knows of the `NormalInverseGamma` family."""

from .distribution import NormalInverseGamma

__all__ = ["NormalInverseGamma"]
