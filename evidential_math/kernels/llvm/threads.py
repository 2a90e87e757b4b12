"""Calls a machine-code function on several threads at once."""

import ctypes
import functools
import os
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from ..._torch_internals import openmp_entry

_PROCESS = os.getpid()


@functools.cache
def _openmp() -> Any:
    """The entry of torch's own OpenMP runtime that GCC emits for ``omp parallel``, or None.

    Its threads spin for a while after each of torch's operations, and would take the cores from
    any others.
    """
    return openmp_entry()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="evidential_math")


def call(function: Any, address: int, count: int) -> None:
    """Call ``function(address)`` on at most so many threads, and wait for all of them."""
    if count == 1:
        function(address)
    elif os.getpid() == _PROCESS and _openmp():  # its threads do not survive a fork
        _openmp()(function, ctypes.c_void_p(address), count, 0)
    else:
        others = [_pool(os.getpid()).submit(function, address) for _ in range(count - 1)]
        try:
            function(address)
        finally:  # even on an interrupt, the buffers must outlive the threads that write to them
            wait(others)
