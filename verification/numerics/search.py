"""A seeded Hypothesis search that reports instead of raising."""

import time
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import UnsatisfiedAssumption

from ..claim import Settings

T = TypeVar("T")
SHRINKING_SECONDS = 10.0  # Hypothesis itself would go on for five minutes


class _Enough(BaseException):
    """Ends the shrinking. Hypothesis would catch an `Exception` as one more failing input."""


def search(
    test: Callable[[T], None], inputs: st.SearchStrategy[T], seed: int, examples: int
) -> None:
    """Run the test on generated inputs, and raise its error for the simplest one that fails."""

    failures: list[tuple[float, Exception]] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),  # the "ci" profile would fix the seed
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(inputs)
    def run(x: Any) -> None:
        if failures and time.monotonic() > failures[0][0] + SHRINKING_SECONDS:
            raise _Enough
        try:
            test(x)
        except UnsatisfiedAssumption:
            raise
        except NotImplementedError as error:  # no input is simpler than another for that
            failures.append((0, error))
            raise _Enough from None
        except Exception as error:
            failures.append((time.monotonic(), error))
            raise

    try:
        with warnings.catch_warnings():
            # The pool's `gc.freeze` hides from Hypothesis 6.130 that it holds its own generator.
            warnings.filterwarnings("ignore", "It looks like `register_random` was passed")
            run()
    except _Enough:
        raise failures[-1][1] from None


def counterexample(
    test: Callable[[T], None], inputs: st.SearchStrategy[T], settings: Settings, examples: int
) -> str | None:
    """The message of the test's assertion on the shrunk input, with the command that repeats it."""
    try:
        search(test, inputs, settings.entropy, examples)
    except AssertionError as error:
        return f"{error}.{settings.repeat}"
    return None
