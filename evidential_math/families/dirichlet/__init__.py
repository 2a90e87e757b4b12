"""All that the library knows of the `Dirichlet` family."""

from .distribution import Dirichlet

__all__ = ["Dirichlet"]
