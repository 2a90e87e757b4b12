"""The experiments of Jürgens et al. (2024)."""

from evidential_math import _moved

_moved.forward(__name__)
