"""The published training objectives, each a `Method` named after its first author and year."""

from .base import Method
from .classification import (
    Bao2021,
    Huseljic2020,
    Kopetzki2021,
    Malinin2018,
    Malinin2019,
    Sensoy2018,
    Tsiligkaridis2021,
)
from .fusion import fuse
from .multivariate import Malinin2020, MeinertLavin2021
from .posterior_networks import Charpentier2020, Charpentier2022, Kotelevskii2023
from .regression import Amini2020, Liu2021, Ma2021, Meinert2023, Oh2022, Pandey2023

__all__ = [
    "Amini2020",
    "Bao2021",
    "Charpentier2020",
    "Charpentier2022",
    "Huseljic2020",
    "Kopetzki2021",
    "Kotelevskii2023",
    "Liu2021",
    "Ma2021",
    "Malinin2018",
    "Malinin2019",
    "Malinin2020",
    "Meinert2023",
    "MeinertLavin2021",
    "Method",
    "Oh2022",
    "Pandey2023",
    "Sensoy2018",
    "Tsiligkaridis2021",
    "fuse",
]
