"""Draws a check's inputs with Hypothesis, so that the library can take them in one batch."""

from typing import TypeVar

from hypothesis import strategies as st

from ...claim import Settings
from ...numerics.search import search

T = TypeVar("T")


def drawn(inputs: st.SearchStrategy[T], settings: Settings, examples: int) -> list[T]:
    """Generated inputs. The first is the simplest one, and the others depend on the seed."""
    found: list[T] = []
    search(found.append, inputs, settings.entropy, examples)
    return found
