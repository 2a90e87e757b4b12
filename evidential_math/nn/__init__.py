"""Last layers that return a distribution, and stay exact and trainable when they saturate."""

from .base import Head
from .density import FederatedPosteriorHead, NaturalPosteriorHead, PosteriorNetworkHead
from .first_order import (
    BernoulliHead,
    CategoricalHead,
    MultivariateNormalHead,
    NormalHead,
    PoissonHead,
)
from .heads import (
    BetaHead,
    DirichletHead,
    GammaHead,
    NormalInverseGammaHead,
    NormalInverseWishartHead,
)

__all__ = [
    "BernoulliHead",
    "BetaHead",
    "CategoricalHead",
    "DirichletHead",
    "FederatedPosteriorHead",
    "GammaHead",
    "Head",
    "MultivariateNormalHead",
    "NaturalPosteriorHead",
    "NormalHead",
    "NormalInverseGammaHead",
    "NormalInverseWishartHead",
    "PoissonHead",
    "PosteriorNetworkHead",
]
