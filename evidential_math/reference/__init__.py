"""The reference distribution of Jürgens et al. (2024), Definition 3.1, and distances to it.

It is the law of a first-order model's prediction θ(x) over training sets of one size: what a
second-order model would report, if its uncertainty were faithful.
"""

from .distances import Comparison, chance_distance, compare, wasserstein1
from .distribution import Reference, bootstrap, reference_distribution
from .ensembles import Ensemble, train_ensembles
from .linearisation import Linearised, linearise
from .plan import Objective, Plan
from .remedy import Distilled, distil
from .storage import StorageError

__all__ = [
    "Comparison",
    "Distilled",
    "Ensemble",
    "Linearised",
    "Objective",
    "Plan",
    "Reference",
    "StorageError",
    "bootstrap",
    "chance_distance",
    "compare",
    "distil",
    "linearise",
    "reference_distribution",
    "train_ensembles",
    "wasserstein1",
]
