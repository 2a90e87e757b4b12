"""Turns Python source into a Triton function, and launches it."""

import hashlib
import linecache
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

WARP = 32


class Function:
    """A kernel whose blocks have so many threads. Triton compiles it at its first launch.

    By default Triton compiles again when an integer becomes 1 or a multiple of 16, when it
    outgrows 32 bits, and when a pointer's alignment changes. Here integers are declared as
    ``"name: tl.int64"``, and only the parameters in ``aligned`` are specialised.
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
        self._warps = threads // WARP

    def launch(self, blocks: int, first: Tensor, *others: Tensor | int) -> None:
        # Triton launches on the current device. Its interpreter computes with NumPy, which would
        # warn about the branches that are not taken. As on the CPU, only `multiply_add` may fuse.
        with torch.cuda.device_of(first), np.errstate(all="ignore"):
            self._function[(blocks,)](first, *others, num_warps=self._warps, enable_fp_fusion=False)
