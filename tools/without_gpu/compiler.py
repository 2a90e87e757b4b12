"""Lets Triton bind, specialise and compile each launch as it would for a real device.

It needs a process in which ``TRITON_INTERPRET`` was not set when Triton was imported.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from evidential_math.kernels import backends


class Launch(NamedTuple):
    kernel: Any  # Triton's CompiledKernel
    blocks: int
    arguments: tuple[Any, ...]


class _Driver:
    def __init__(self, capability: int) -> None:
        self._capability = capability

    def get_current_device(self) -> int:
        return self._capability  # Triton keeps one cache for each device

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self._capability, 32)


@contextmanager
def compiling(capability: int, run: Callable[[Launch], None]) -> Iterator[None]:
    """Calls on CPU tensors take the Triton back end, and ``run`` gets each launch."""
    triton.runtime.driver.set_active(_Driver(capability))
    real = JITFunction.run

    def launch(self: JITFunction, *arguments: Any, grid: Any, warmup: bool, **options: Any) -> None:
        run(Launch(real(self, *arguments, grid=grid, warmup=True, **options), grid[0], arguments))

    with (
        mock.patch.object(JITFunction, "run", launch),
        mock.patch.object(backends, "available_backends", return_value=("triton", "llvm")),
        backends.use_backend("triton"),
    ):
        yield
