"""All that the library knows of the `Beta` family."""

from .distribution import Beta

__all__ = ["Beta"]
