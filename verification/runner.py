"""Runs claims, each under a time limit, on all cores."""

import _thread
import fnmatch
import signal
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from evidential_math._devices import seeded

from .claim import REGISTRY, Basis, Claim, Evidence, Settings, Verdict
from .claims import PAPER, all_claims
from .pool import spread


@dataclass(frozen=True)
class Result:
    """What a claim's checks found."""

    claim: Claim
    evidence: list[Evidence]
    seconds: float

    @property
    def verdict(self) -> Verdict:
        return self.claim.verdict(self.evidence)

    @property
    def basis(self) -> Basis | None:
        return self.claim.basis(self.evidence)

    @property
    def as_expected(self) -> bool:
        return self.verdict == self.claim.expected


def select(pattern: str = "*") -> list[Claim]:
    """The claims whose id matches a shell-style pattern or, failing that, contains it."""
    claims, text = all_claims(), pattern.lower()
    exact = [claim for claim in claims if fnmatch.fnmatchcase(claim.id.lower(), text)]
    selected = exact or [claim for claim in claims if text in claim.id.lower()]
    if not selected:
        raise ValueError(
            f"no claim's id matches {pattern!r}; `evidential verify --list` shows them"
        )
    return selected


def examine(claim: Claim, settings: Settings, limit: float | None = None) -> Result:
    """Run one claim's checks, on the main thread. A crash or a time-out decides nothing."""
    settings = replace(settings, claim=claim.id)
    limit = limit or settings.pick(120.0, 300.0, 1800.0)
    evidence: list[Evidence] = []
    start, timer = time.monotonic(), threading.Timer(limit, _thread.interrupt_main)
    # A background job ignores SIGINT, and the timer's interrupt with it.
    if ignored := signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        timer.start()
        with seeded(settings.entropy % 2**64, settings.device):
            items = claim.check(settings)
            if items is None:
                raise TypeError("a claim's function must yield its evidence")
            for item in [items] if isinstance(items, Evidence) else items:
                if not isinstance(item, Evidence):
                    raise TypeError(f"a claim must yield Evidence, got {type(item).__name__}")
                evidence.append(item)  # one by one, to keep what came before a time-out
    except KeyboardInterrupt:
        if time.monotonic() - start < limit:
            raise
        evidence.append(Evidence("numerical", None, f"The checks timed out after {limit:g} s."))
    except (Exception, SystemExit) as error:
        cause = traceback.format_exception_only(error)[0].strip()
        summary = f"A check raised {cause}.{settings.repeat}"
        evidence.append(Evidence("numerical", None, summary))
    finally:
        timer.cancel()
        if ignored:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    return Result(claim, evidence, time.monotonic() - start)


def _work(id: str, settings: Settings) -> tuple[str, list[Evidence], float]:
    if id not in REGISTRY:  # a new process
        all_claims()
    result = examine(REGISTRY[id], settings)
    return id, result.evidence, result.seconds


def _neighbourhood(id: str) -> tuple[int, str]:
    """An order in which claims follow those whose derivations and kernels they can use again."""
    id = id.replace("beta", "dirichlet")  # the two share their kernels
    families = (i for i, name in enumerate(("dirichlet", "gamma", "nig", "niw")) if name in id)
    return next(families, 4), id


def run(claims: Sequence[Claim], settings: Settings) -> Iterator[Result]:
    """The results of registered claims as they finish, but those of the paper before all others."""
    paper = [claim.id for claim in claims if claim.id.startswith(PAPER)]
    rest = sorted((claim.id for claim in claims if claim.id not in paper), key=_neighbourhood)
    found = spread(_work, paper + rest, settings, len(paper))
    results = (Result(REGISTRY[id], evidence, seconds) for id, evidence, seconds in found)
    return _first(set(paper), results)


def _first(awaited: set[str], results: Iterator[Result]) -> Iterator[Result]:
    """Hold back the other results until those with the awaited ids have come."""
    held = []
    while awaited:
        if (result := next(results)).claim.id in awaited:
            awaited.remove(result.claim.id)
            yield result
        else:
            held.append(result)
    yield from held
    yield from results
