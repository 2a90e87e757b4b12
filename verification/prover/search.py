"""Looks for a proof. Only the checker accepts what it finds.

It follows the most promising move at each goal, and with a growing allowance the others too: a
move costs the more, the more moves came before it.
"""

import functools
import itertools
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from .checker import Inference, Invalid, Proof, infer
from .forms import Beyond, Form
from .moves import Move, Moves, special
from .samples import Samples
from .signs import nonnegative, sign

_LONGEST_CHAIN = 40  # of moves that follow from each other, which may go in a circle


class _Found(NamedTuple):
    proof: Proof
    strict: bool


class Search:
    """Remembers what it has proved and tried. It raises `TimeoutError` at a `time.process_time`."""

    def __init__(self, deadline: float) -> None:
        self._deadline, self._samples = deadline, Samples()
        self._moves = Moves(self._samples)
        self._proved: dict[Form, _Found] = {}
        self._failed: dict[tuple[Form, bool], int] = {}
        self._viable: dict[Form, Iterator[Move]] = {}
        self._step, self._depth = functools.cache(self._plausible), 0

    def prove(self, f: Form, strict: bool, allowance: int) -> Proof | None:
        """A proof of f > 0, or of f ≥ 0. With no allowance, it is one from the signs alone."""
        with suppress(Beyond):
            return (found := self._prove(f, strict, allowance)) and found.proof
        return None

    def _plausible(self, f: Form, move: Move) -> Inference | None:
        """The move's premises, unless samples speak against them or against what must follow."""
        if move.rule != "signs" and time.process_time() > self._deadline:
            raise TimeoutError
        if self._depth >= _LONGEST_CHAIN:
            return None
        self._depth += 1
        try:
            step = infer(f, move.rule, move.arguments)
            if all(self._samples.allows(p, p in step.positive) for p in step.premises):
                following = ((p, move.then(p)) for p in step.premises)
                return step if all(self._step(p, then) for p, then in following if then) else None
        except (Invalid, Beyond, ZeroDivisionError):
            pass
        finally:
            self._depth -= 1
        return None

    def _ranked(self, f: Form) -> Iterator[Move]:
        for group in self._moves.of(f):
            viable = (move for move in group if self._step(f, move))
            yield from sorted(viable, key=lambda move: self._left(f, move))

    def _left(self, f: Form, move: Move | None) -> float:
        """A guess at the work that remains after a move."""
        if move and (step := self._step(f, move)):
            return sum(0.5 + self._left(p, move.then(p)) for p in step.premises)
        if not f.variables or nonnegative(f):
            return 0
        degrees = (
            m.top.total_degree() for p, n in f.factors[1] if not sign(p) for m in p.collect(special)
        )
        weights = [
            1 + (x.kind in ("psi", "exp")) + int(x.inner.top.total_degree()) / 4
            for x in f.all_atoms
            if special(x)
        ]
        scale = len(f.variables) * int(max((1, *degrees)))
        return (1 + sum(weights)) * scale + math.sqrt(len(f.top))

    def _prove(
        self, f: Form, strict: bool, allowance: int, move: Move | None = None
    ) -> _Found | None:
        if f not in self._proved and (found := self._attempt(f, Move("signs"), False, 0)):
            self._proved[f] = found
        if (found := self._proved.get(f)) and found.strict >= strict:
            return found
        if move:
            return self._attempt(f, move, strict, allowance)
        if self._failed.get((f, strict), 0) >= allowance or not self._samples.allows(f, strict):
            return None
        self._failed[f, strict] = allowance  # now, so that no proof goes in a circle
        self._viable[f], moves = itertools.tee(self._viable.get(f) or self._ranked(f))
        for rank, move in enumerate(itertools.islice(moves, allowance)):
            if found := self._attempt(f, move, strict, allowance - rank - move.cost):
                self._proved[f] = found
                return found
        return None

    def _attempt(self, f: Form, move: Move, strict: bool, allowance: int) -> _Found | None:
        if not (step := self._step(f, move)):
            return None
        count, results = len(step.goals), []
        needs = [strict and step.strict is all] * count + [True] * len(step.positive)
        needs += [False] * len(step.nonnegative)
        for premise, need in zip(step.premises, needs, strict=True):
            if not (found := self._prove(premise, need, allowance, move.then(premise))):
                return None
            results.append(found)
        for i, goal in enumerate(step.goals if strict else ()):
            if not step.strict(r.strict for r in results[:count]):
                results[i] = self._prove(goal, True, allowance, move.then(goal)) or results[i]
        reached = step.strict(r.strict for r in results[:count])
        proof = Proof(move.rule, move.arguments, tuple(r.proof for r in results))
        return _Found(proof, reached) if reached >= strict else None
