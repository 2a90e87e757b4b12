"""The simulation studies of Jürgens et al. (2024), and four that go beyond them."""

from .catalogue import STUDIES
from .runner import run_experiment

__all__ = ["STUDIES", "run_experiment"]
