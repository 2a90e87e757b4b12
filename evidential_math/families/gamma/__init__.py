"""All that the library knows of the `Gamma` family."""

from .distribution import Gamma

__all__ = ["Gamma"]
