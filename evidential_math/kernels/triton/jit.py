"""Turns Python source into a Triton function, and launches it."""

import hashlib
import linecache
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.runtime import driver

WARP = 32
_REGISTERS = 1 << 16  # that a block may have


def compiles_to_ptx() -> bool:
    """False in Triton's interpreter, and on AMD's GPUs, which torch also calls CUDA."""
    return not triton.knobs.runtime.interpret and torch.version.hip is None


class Function:
    """A kernel whose blocks have so many threads. Triton compiles it at its first launch.

    By default Triton compiles again when an integer becomes 1 or a multiple of 16, when it
    outgrows 32 bits, and when a pointer's alignment changes. Here integers are declared as
    ``"name: tl.int64"``, and only the pointers in ``aligned`` are specialised: they must be the
    start of an allocation. Every launch must bring the same dtypes, so that one compilation serves
    a device and no launch has to search for it.
    """

    def __init__(
        self,
        parameters: Sequence[str],
        body: Sequence[str],
        threads: int,
        aligned: Sequence[str] = (),
    ) -> None:
        text = f"def kernel({', '.join(parameters)}):\n" + "".join(f"    {x}\n" for x in body)
        # Triton reads a function's source through `inspect`, which looks in `linecache`.
        name = f"evidential_math_{hashlib.sha256(text.encode()).hexdigest()[:16]}.py"
        linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
        scope: dict[str, Any] = {"tl": tl, "__name__": __name__}
        exec(compile(text, name, "exec"), scope)
        general = [x.split(":")[0] for x in parameters if x not in aligned]
        self._function = triton.jit(scope["kernel"], do_not_specialize=general)
        self._compiled: dict[int, Any] = {}  # by the device's index
        # As on the CPU, only `multiply_add` may fuse.
        self._options = {"num_warps": threads // WARP, "enable_fp_fusion": False}
        if compiles_to_ptx():  # or the assembler may spill a few registers to fit more blocks
            self._options["maxnreg"] = min(255, _REGISTERS // threads)

    def launch(self, blocks: int, *arguments: Any) -> None:
        """The first argument is a tensor, which decides the device."""
        device = arguments[0].get_device()
        if (kernel := self._compiled.get(device)) is None:
            # The interpreter computes with NumPy, which would warn about branches not taken.
            with torch.cuda.device_of(arguments[0]), np.errstate(all="ignore"):
                kernel = self._function[(blocks,)](*arguments, **self._options)
            if compiles_to_ptx():
                self._compiled[device] = kernel
        elif device != (active := driver.active).get_current_device():
            with torch.cuda.device_of(arguments[0]):  # Triton launches on the current device
                kernel[blocks, 1, 1](*arguments)
        else:  # what that call comes to, without the hooks of Triton's profiler and their metadata
            stream, sizes = active.get_current_stream(device), kernel.packed_metadata
            kernel.run(blocks, 1, 1, stream, kernel.function, sizes, None, None, None, *arguments)


def blocks_for(items: int, in_a_block: int) -> int:
    """`triton.cdiv`, without its microseconds."""
    return -(-items // in_a_block)
