"""Lets Triton bind, specialise and compile each launch as it would for a real device.

It needs a process in which ``TRITON_INTERPRET`` was not set when Triton was imported, and one
for each compute capability.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from evidential_math.kernels import backends


class Launch(NamedTuple):
    kernel: Any  # Triton's CompiledKernel
    blocks: int
    arguments: tuple[Any, ...]


_runs: list[Callable[[Launch], object]] = []  # a kernel outlives the block that compiled it


class _Driver:
    def __init__(self, capability: int) -> None:
        self._capability = capability

    def get_current_device(self) -> int:
        return -1  # the index of a CPU tensor's device

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self._capability, 32)


def as_on_a_device() -> AbstractContextManager[object]:
    """Tensors deny being on the CPU, but for the numbers that a kernel takes by value."""
    is_number = property(lambda x: x.dtype is torch.float64 and x.dim() == 0)
    return mock.patch.object(torch.Tensor, "is_cpu", is_number)


@contextmanager
def compiling(capability: int, run: Callable[[Launch], object]) -> Iterator[None]:
    """Calls on CPU tensors take the Triton back end, and ``run`` gets each launch."""
    triton.runtime.driver.set_active(_Driver(capability))
    real = JITFunction.run

    def launch(self: JITFunction, *arguments: Any, grid: Any, warmup: bool, **options: Any) -> Any:
        kernel = real(self, *arguments, grid=grid, warmup=True, **options)

        def again(blocks: int, *rest: Any) -> None:
            arguments = rest[8:]  # after the grid, the stream, the code, its metadata and the hooks
            chosen = real(self, *arguments, grid=(blocks,), warmup=True, **options)
            assert chosen is kernel, "a kernel was launched again where Triton compiles another"
            _runs[-1](Launch(kernel, blocks, arguments))

        run(Launch(kernel, grid[0], arguments))
        return SimpleNamespace(run=again, function=None, packed_metadata=None)

    _runs.append(run)
    with (
        as_on_a_device(),
        mock.patch.object(JITFunction, "run", launch),
        mock.patch.object(backends, "available_backends", return_value=("triton", "llvm")),
        backends.use_backend("triton"),
    ):
        yield
