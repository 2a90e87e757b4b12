"""Compiles LLVM IR for this processor, with the LLVM that llvmlite ships."""

import ctypes
import os
import threading
from typing import Any

from llvmlite import ir

from .builder import FLOAT, I64, POINTER

_CTYPES = {POINTER: ctypes.c_void_p, I64: ctypes.c_int64, FLOAT: ctypes.c_float}

# A fork waits until no other thread compiles. The child would otherwise inherit llvmlite's own
# lock in the hands of a thread that it does not have, and hang at its first compilation.
_COMPILING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_COMPILING.acquire,
        after_in_parent=_COMPILING.release,
        after_in_child=_COMPILING.release,
    )


def compile_function(function: ir.Function) -> Any:
    """The function of a `Builder`, callable through ctypes. A call releases the GIL."""
    text = str(function.module)
    with _COMPILING:
        engine = _compile_module(text)
        address = engine.get_function_address(function.name)
    compiled: Any = ctypes.CFUNCTYPE(None, *(_CTYPES[x.type] for x in function.args))(address)
    compiled.engine = engine  # owns the machine code
    return compiled


def _compile_module(text: str) -> Any:
    import llvmlite.binding as llvm  # loads LLVM itself, which is slow

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The small code model addresses a constant in one instruction. It needs the constants near
    # the code, which llvmlite's own memory manager ensures. Other systems keep LLVM's choice.
    triple = llvm.get_process_triple()
    small = triple.startswith("x86_64") and "linux" in triple
    machine = llvm.Target.from_triple(triple).create_target_machine(
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
        reloc="pic" if small else "default",
        codemodel="small" if small else "jitdefault",
        jit=True,
    )
    module = llvm.parse_assembly(text)
    module.verify()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))
    passes.getModulePassManager().run(module, passes)
    engine = llvm.create_mcjit_compiler(module, machine, use_lmm=small or None)
    engine.finalize_object()
    return engine
