"""The families under verification. An entry in `FAMILIES` gets a claim for every quantity."""

from typing import NamedTuple

from .base import Model
from .beta import BETA
from .dirichlet import DIRICHLET, MANY_CLASSES
from .gamma import GAMMA
from .normal_inverse_gamma import NIG
from .normal_inverse_wishart import FACTORED_NIW, NIW


class Models(NamedTuple):
    """The models of one family that each route uses. A quick run proves the first alone."""

    proved: tuple[Model, ...]
    sampled: Model
    fuzzed: tuple[Model, ...]


FAMILIES = {
    "dirichlet": Models(
        tuple(DIRICHLET.values()), DIRICHLET[3], (DIRICHLET[2], DIRICHLET[3], MANY_CLASSES)
    ),
    "beta": Models((BETA[1], BETA[0]), BETA[1], (BETA[1], BETA[0])),
    "nig": Models((NIG,), NIG, (NIG,)),
    "gamma": Models((GAMMA,), GAMMA, (GAMMA,)),
}
# Its observations are vectors, so its own module registers its claims. Proofs take the Cholesky
# factor as the parameter, which keeps square roots out of them.
NIW_MODELS = Models((FACTORED_NIW[2], FACTORED_NIW[1]), NIW, (NIW,))
