"""Compiles LLVM IR for this processor, with the LLVM that llvmlite ships.

Machine code is kept on disk under the IR's whole text. A shorter key, such as a formula's name or a
file's source, would spare writing the IR, but would miss a change made in a running process.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Sequence
from typing import Any

import llvmlite
from llvmlite import ir

from . import disk
from .builder import FLOAT, I64, POINTER

_CTYPES = {POINTER: ctypes.c_void_p, I64: ctypes.c_int64, FLOAT: ctypes.c_float}
_SPEED_LEVEL = 1  # of LLVM's whole pipeline
_FEW_PASSES = "sroa", "simplify_cfg"  # which put the variables in registers

# A fork waits until no other thread compiles. The child would otherwise inherit llvmlite's own
# lock in the hands of a thread that it does not have, and hang at its first compilation.
_COMPILING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_COMPILING.acquire,
        after_in_parent=_COMPILING.release,
        after_in_child=_COMPILING.release,
    )


def compile_function(function: ir.Function, *, nested_loops: bool = False) -> Any:
    """The function of a `Builder`, callable through ctypes. A call releases the GIL.

    LLVM's whole pipeline doubles the time to compile, and pays only for ``nested_loops``. A graph
    has each operation once already.
    """
    text = str(function.module)
    with _COMPILING:
        engine = _engine(text, None if nested_loops else _FEW_PASSES)
        address = engine.get_function_address(function.name)
    compiled: Any = ctypes.CFUNCTYPE(None, *(_CTYPES[x.type] for x in function.args))(address)
    compiled.address, compiled.engine = address, engine  # which owns the machine code
    return compiled


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm  # loads LLVM itself, which is slow

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def _engine(text: str, passes: Sequence[str] | None) -> Any:
    """An engine with the machine code for this IR, from the disk or else compiled."""
    llvm = _llvm()
    # The small code model addresses a constant in one instruction. It needs the constants near
    # the code, which llvmlite's own memory manager ensures. Other systems keep LLVM's choice.
    triple = llvm.get_process_triple()
    small = triple.startswith("x86_64") and "linux" in triple
    options = {
        "cpu": llvm.get_host_cpu_name(),
        "features": llvm.get_host_cpu_features().flatten(),
        "reloc": "pic" if small else "default",
        "codemodel": "small" if small else "jitdefault",
    }
    machine = llvm.Target.from_triple(triple).create_target_machine(**options, jit=True)
    compiler = llvmlite.__version__, llvm.llvm_version_info, _SPEED_LEVEL, passes
    key = f"{compiler} {triple} {options}\n{text}".encode()
    stored, made = disk.read(key), []
    module = llvm.parse_assembly("") if stored else _optimised(text, machine, passes)
    engine = llvm.create_mcjit_compiler(module, machine, use_lmm=small or None)
    engine.set_object_cache(lambda _, code: made.append(code), lambda _: stored)
    engine.finalize_object()
    if made:
        disk.write(key, made.pop())
    return engine


def _optimised(text: str, machine: Any, passes: Sequence[str] | None) -> Any:
    llvm = _llvm()
    module = llvm.parse_assembly(text)
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(_SPEED_LEVEL))
    manager = llvm.create_new_module_pass_manager() if passes else builder.getModulePassManager()
    for name in passes or ():
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, builder)
    return module
