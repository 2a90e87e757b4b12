"""Exact, fast closed forms for evidential deep learning."""

from . import kernels, measures, methods, nn, reference, regularizers
from .censoring import censored_loss
from .families.base import Family
from .families.batched import cat, stack
from .families.beta import Beta
from .families.dirichlet import Dirichlet
from .families.gamma import Gamma
from .families.normal_inverse_gamma import NormalInverseGamma
from .families.normal_inverse_wishart import NormalInverseWishart
from .losses import inner_loss, outer_loss
from .optimum import implied_optimum

__version__ = "0.1.0"

__all__ = [
    "Beta",
    "Dirichlet",
    "Family",
    "Gamma",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "cat",
    "censored_loss",
    "implied_optimum",
    "inner_loss",
    "kernels",
    "measures",
    "methods",
    "nn",
    "outer_loss",
    "reference",
    "regularizers",
    "stack",
]
