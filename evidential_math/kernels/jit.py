"""Compiles LLVM IR for this processor, with the LLVM that llvmlite ships."""

import ctypes
from typing import Any

ATTRIBUTES = '"min-legal-vector-width"="512"'  # or LLVM splits AVX-512 vectors in two


def compile_function(text: str, name: str, result: Any, *arguments: Any) -> Any:
    """The function ``name`` of a module, with these ctypes. A call releases the GIL."""
    import llvmlite.binding as llvm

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
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))
    builder.getModulePassManager().run(module, builder)
    engine = llvm.create_mcjit_compiler(module, machine, use_lmm=small or None)
    engine.finalize_object()
    function: Any = ctypes.CFUNCTYPE(result, *arguments)(engine.get_function_address(name))
    function.engine = engine  # owns the machine code
    return function
