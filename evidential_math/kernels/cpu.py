"""Compiles and runs the fused CPU kernels, with the LLVM that llvmlite ships."""

import ctypes
import functools
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import torch
from torch import Tensor

from .graph import Signature
from .llvm_source import Source

_GRAIN = 1 << 16  # fewer values than this do not repay waking a thread
_PROTOTYPE = ctypes.CFUNCTYPE(  # a call through CFUNCTYPE releases the GIL
    ctypes.c_double, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p
)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="evidential_math")


if hasattr(os, "register_at_fork"):  # threads do not survive a fork
    os.register_at_fork(after_in_child=_pool.cache_clear)


class Kernel:
    """Machine code for one signature, on this processor."""

    def __init__(self, signature: Signature) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), jit=True
        )
        source = Source(signature)
        module = llvm.parse_assembly(source.text)
        module.verify()
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))
        builder.getModulePassManager().run(module, builder)
        self._engine = llvm.create_mcjit_compiler(module, machine)  # owns the machine code
        self._engine.finalize_object()
        self._function = _PROTOTYPE(self._engine.get_function_address("kernel"))
        self._scratch_bytes = source.scratch_bytes
        self._dtype = signature.dtype

    def __call__(
        self,
        inputs: Sequence[Tensor],
        gradients: Sequence[Tensor | None],
        values: Tensor | None,
        rows: int,
        classes: int,
    ) -> Tensor:
        """Fill the gradients and the values; without ``values``, return their sum instead."""
        entries = [classes, 0 if values is None else values.data_ptr()]
        for x, gradient in zip(inputs, gradients, strict=True):
            strides = (*x.stride(), 0, 0)
            entries += x.data_ptr(), *strides[:2], 0 if gradient is None else gradient.data_ptr()
        table = (ctypes.c_int64 * len(entries))(*entries)

        def run(start: int, stop: int) -> float:
            size = self._scratch_bytes * classes
            scratch = (ctypes.c_char * size)() if size else None
            return float(self._function(table, start, min(stop, rows), scratch))

        threads = max(1, min(torch.get_num_threads(), rows * classes // _GRAIN))
        share = math.ceil(rows / threads)
        others = [_pool().submit(run, i, i + share) for i in range(share, rows, share)]
        try:
            total = run(0, share)
        finally:  # even on an interrupt, the buffers must outlive the threads that write to them
            parts = [other.result() for other in others]
        if values is not None:
            return values
        return torch.scalar_tensor(total + sum(parts), dtype=torch.float64, device="cpu").to(
            self._dtype
        )
