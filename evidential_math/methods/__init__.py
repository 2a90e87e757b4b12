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
from .regression import Amini2020, Liu2021, Ma2021, Meinert2023, Oh2022, Pandey2023, Wu2024, Ye2024
from .relaxed import Chen2024, Chen2025, Deng2023, PandeyYu2023
from .views import Han2021, Xu2024

__all__ = [
    "Amini2020",
    "Bao2021",
    "Charpentier2020",
    "Charpentier2022",
    "Chen2024",
    "Chen2025",
    "Deng2023",
    "Han2021",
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
    "PandeyYu2023",
    "Sensoy2018",
    "Tsiligkaridis2021",
    "Wu2024",
    "Xu2024",
    "Ye2024",
    "fuse",
]
