"""Which cases a run times, and at which sizes, dtypes and numbers of threads."""

import fnmatch
from collections.abc import Iterator
from typing import NamedTuple

import joblib
import torch

from .cases import CASES, LOSSES, MAIN, MEASURES

TRAINING, ENSEMBLE = "training step", "ensemble"
BATCHES = 128, 1024  # in rows
MEDIUM, LARGE, LARGER, LARGEST = 2**15, 2**20, 2**23, 2**25  # in values: rows times K or D
CLASSES = 2, 100, 1000
DTYPES = "float64", "bfloat16"


class Setting(NamedTuple):
    case: str
    rows: int
    width: int  # K or D, and otherwise 1
    gradient: bool = True
    dtype: str = "float32"
    threads: int = 1
    compiled: bool = False  # whether `torch.compile` of the textbook formula takes part
    peers: bool = True  # whether the other libraries do

    def __str__(self) -> str:
        return f"{self.case}, {self.details}"

    @property
    def size(self) -> str:
        """Such as "128 rows" or "2²⁰ values"."""
        if self.rows in BATCHES:
            return f"{self.rows} rows"
        power = str((self.rows * self.width - 1).bit_length())
        return f"2{power.translate(str.maketrans('0123456789', '⁰¹²³⁴⁵⁶⁷⁸⁹'))} values"

    @property
    def variations(self) -> list[str]:
        """How this differs from the case's usual setting."""
        usual_width = CASES[self.case].source.width if self.case in CASES else self.width
        differences = {
            f"K = {self.width}": self.width != usual_width,
            "forward alone": not self.gradient and self.case not in MEASURES,
            self.dtype: self.dtype != "float32",
            f"{self.threads} threads": self.threads > 1,
        }
        return [text for text, differs in differences.items() if differs]

    @property
    def details(self) -> str:
        return ", ".join([self.size, *self.variations])


def select(pattern: str | None, quick: bool) -> list[str]:
    """The names that contain the pattern or match it as a glob, in upper or lower case."""
    names = [*CASES, TRAINING, ENSEMBLE]
    if pattern is None:
        return list(MAIN) if quick else names
    text = pattern.lower()
    found = [n for n in names if text in n.lower() or fnmatch.fnmatchcase(n.lower(), text)]
    if not found:
        raise ValueError(f"no case matches {pattern!r}; the cases are {'; '.join(names)}")
    return found


def sizes(name: str, width: int, device: torch.device, compiled: bool) -> Iterator[Setting]:
    """The settings that every case has. Compiling takes seconds, so only the large ones do."""
    gradient = name not in MEASURES
    for rows in BATCHES:
        yield Setting(name, rows, width, gradient)
    for values in (LARGE, LARGEST) if device.type == "cuda" else (LARGE,):
        yield Setting(name, values // width, width, gradient, compiled=compiled)


def plan(name: str, device: torch.device, quick: bool) -> list[Setting]:
    """The settings of one of our cases."""
    width = CASES[name].source.width
    settings = list(sizes(name, width, device, compiled=not quick or name in MAIN[:2]))
    if quick:
        return settings
    usual = Setting(name, LARGE // width, width, peers=False)
    variations = [usual._replace(gradient=False)] if name in LOSSES else []
    if name in MAIN:
        settings.append(Setting(name, MEDIUM // width, width))
        settings = [setting._replace(compiled=True) for setting in settings]
        settings = sorted([*settings, usual._replace(rows=LARGER // width)])
        variations += [usual._replace(rows=LARGE // k, width=k) for k in CLASSES if width > 1]
        dtypes = [d for d in DTYPES if (device.type, d) != ("mps", "float64")]
        variations += [usual._replace(dtype=dtype) for dtype in dtypes]
        if device.type == "cpu" and joblib.cpu_count() > 1:
            variations.append(usual._replace(threads=2))
    return settings + variations
