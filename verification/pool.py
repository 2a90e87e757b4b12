"""Spreads tasks over the cores, so that neighbouring tasks share a process and its caches."""

import gc
import multiprocessing
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import joblib
import torch

from evidential_math._workers import local_pool, watch_parent

from .claim import Settings

T = TypeVar("T")
Shares = dict[Any, deque[str]]  # the ids that wait for each worker, by its pipe
_MOST_ON_A_DEVICE = 4
_GARBAGE = 500_000  # new objects between collections: SymPy makes many, and few cycles


def spread(
    function: Callable[[str, Settings], T], ids: Sequence[str], settings: Settings, urgent: int = 0
) -> Iterator[T]:
    """A function's result for each id, as they finish. The first ``urgent`` ids start first."""
    # Each worker derives and compiles for itself, so there is at most one for every eight tasks.
    workers = max(1, min(joblib.cpu_count(), len(ids) // 8))
    if settings.device != "cpu":  # each worker opens the device, and takes some of its memory
        workers = min(workers, _MOST_ON_A_DEVICE)
    if workers == 1 or sys.platform != "linux" or settings.device != "cpu":
        return local_pool(workers)(joblib.delayed(_task)(function, id, settings) for id in ids)
    # A fork spares each worker the imports. It happens now, before the caller starts a thread.
    torch.compiler.disable(print)  # imports the compiler, as the gradient of every cdf would
    context, pipes, processes = multiprocessing.get_context("fork"), [], []
    for _ in range(workers):
        ours, theirs = context.Pipe()
        processes.append(context.Process(target=_serve, args=(theirs, function, settings)))
        processes[-1].daemon = True
        processes[-1].start()
        theirs.close()
        pipes.append(ours)
    return _collect([_shares(part, pipes) for part in (ids[:urgent], ids[urgent:])], processes)


@contextmanager
def little_collection() -> Iterator[None]:
    """Keep the garbage collector to a block's own objects, and off torch and SymPy's caches."""
    gc.freeze()
    thresholds = gc.get_threshold()
    gc.set_threshold(_GARBAGE)
    try:
        yield
    finally:
        gc.collect()
        gc.set_threshold(*thresholds)
        gc.unfreeze()


def _task(function: Callable[[str, Settings], T], id: str, settings: Settings) -> T:
    with little_collection():
        return function(id, settings)


def _shares(ids: Sequence[str], pipes: list[Any]) -> Shares:
    ends = [i * len(ids) // len(pipes) for i in range(len(pipes) + 1)]
    return {pipe: deque(ids[ends[i] : ends[i + 1]]) for i, pipe in enumerate(pipes)}


def _serve(pipe: Connection, function: Callable[[str, Settings], Any], settings: Settings) -> None:
    watch_parent()
    torch.set_num_threads(1)
    try:
        while True:
            pipe.send((_task(function, pipe.recv(), settings), None))
    except KeyboardInterrupt:
        pass  # the parent has it too
    except Exception:
        pipe.send((None, traceback.format_exc()))


def _collect(rounds: list[Shares], processes: list[Any]) -> Iterator[Any]:
    """In each round a worker goes through its share, and then takes from the end of the longest."""
    running: dict[Any, str] = {}

    def assign(pipe: Any) -> None:
        for shares in rounds:
            if longest := max(shares.values(), key=len):
                running[pipe] = shares[pipe].popleft() if shares[pipe] else longest.pop()
                pipe.send(running[pipe])
                return

    try:
        for first in rounds[0]:
            assign(first)
        while running:
            pipe: Any = wait(list(running))[0]
            id = running.pop(pipe)
            try:
                result, failure = pipe.recv()
            except EOFError:
                failure = "its process has ended, perhaps for lack of memory"
            if failure:
                raise RuntimeError(f"the work on {id} failed: {failure}")
            assign(pipe)
            yield result
    finally:
        for process in processes:
            process.kill()
            process.join()
        for pipe in rounds[0]:
            pipe.close()
