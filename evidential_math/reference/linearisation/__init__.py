"""The reference from one linearised network, which gives its shape, and a few refits."""

from .fit import linearise
from .predictor import Linearised

__all__ = ["Linearised", "linearise"]
