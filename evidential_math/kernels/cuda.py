"""Writes a graph as a Triton kernel, and runs it.

A block is a tile of elements by classes; what is common to the classes has one column.
"""

import hashlib
import linecache
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from .graph import Graph, Node, Signature

_TILE = 1024
# Only `multiply_add` may fuse, as on the CPU.
OPTIONS = {"enable_fp_fusion": False}

_SYMBOLS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "shl": "<<"},
    **{"shr": ">>", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
}
_TEMPLATES = {op: f"{{0}} {symbol} {{1}}" for op, symbol in _SYMBOLS.items()} | {
    "neg": "-{0}",
    "abs": "tl.abs({0})",
    "floor": "tl.floor({0})",
    "where": "tl.where({0}, {1}, {2})",
    "class_sum": "tl.sum(tl.where(k < classes, {0}, 0.0), 1, keep_dims=True)",
    "class_max": "tl.max(tl.where(k < classes, {0}, float('-inf')), 1, keep_dims=True)",
}


def source(signature: Signature) -> str:
    """The Python source of the kernel."""
    graph, per_class = Graph(signature), signature.program.formula.per_class
    bits = 8 * graph.dtype.itemsize
    types = {"float": f"tl.float{bits}", "int": f"tl.int{bits}", "bool": "tl.int1"}

    def expression(node: Node) -> str:
        names, i = [f"v{arg.number}" for arg in node.args], int(node.op == "input" and node.data)
        match node.op:
            case "input" if node.per_class:
                address = f"x{i} + row * stride{i} + k.to(tl.int64) * class_stride{i}"
                return f"tl.load({address}, mask=tile, other=1).to({types['float']})"
            case "input":
                address = f"x{i} + row * stride{i}"
                return f"tl.load({address}, mask=row < rows, other=1).to({types['float']})"
            case "constant":
                value = repr(node.data) if math.isfinite(node.data) else f"float('{node.data}')"
                return f"tl.full((1, 1), {value}, {types[node.kind]})"
            case "class_index":
                return f"k.to({types['float']})"
            case "class_count":
                return f"(tl.zeros((1, 1), tl.int32) + classes).to({types['float']})"
            case "bitcast":
                return f"{names[0]}.to({types[node.kind]}, bitcast=True)"
            case "div" if bits == 32:  # `/` is approximate in float32
                return f"tl.div_rn({names[0]}, {names[1]})"
            case "sqrt":  # likewise
                return f"tl.{'sqrt_rn' if bits == 32 else 'sqrt'}({names[0]})"
            case "fma":  # unlike the operators, it does not broadcast its operands
                shape = f"(ROWS, {'CLASSES' if node.per_class else 1})"
                return f"tl.fma({', '.join(f'tl.broadcast_to({n}, {shape})' for n in names)})"
        return _TEMPLATES[node.op].format(*names)

    lines = [
        "row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]",
        "k = tl.arange(0, CLASSES)[None, :]",
        "tile = (row < rows) & (k < classes)",
        *(f"v{node.number} = {expression(node)}" for node in graph.schedule()),
    ]
    for i, node in graph.gradients.items():
        row = f"row * {signature.interleaved}" if i < signature.interleaved else "row"
        address, mask = ("row * classes + k", "tile") if i in per_class else (row, "row < rows")
        lines.append(f"tl.store(g{i} + {address}, v{node.number}, mask={mask})")
    value = f"v{graph.value.number}"
    if signature.total:
        total = f"tl.sum(tl.where(row < rows, {value}, 0.0))"
        lines.append(f"tl.store(values + tl.program_id(0), {total})")
    else:
        lines.append(f"tl.store(values + row, {value}, mask=row < rows)")

    parameters = ["values", "rows", "classes"]
    for i, slot in enumerate(signature.slots):
        parameters += f"x{i}", f"stride{i}", f"class_stride{i}", *[f"g{i}"] * slot.gradient
    head = f"def kernel({', '.join(parameters)}, ROWS: tl.constexpr, CLASSES: tl.constexpr):\n"
    return head + "".join(f"    {line}\n" for line in lines)


def tile(classes: int) -> dict[str, int]:
    """The size of a block."""
    width = triton.next_power_of_2(classes)
    return {"ROWS": max(1, _TILE // width), "CLASSES": width}


class Kernel:
    """The Triton function for one signature. Triton compiles it when it is first launched."""

    def __init__(self, signature: Signature) -> None:
        text = source(signature)
        # Triton reads a function's source through `inspect`, which looks in `linecache`.
        name = f"evidential_math_{hashlib.sha256(text.encode()).hexdigest()[:16]}.py"
        linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
        scope: dict[str, Any] = {"tl": tl, "__name__": __name__}
        exec(compile(text, name, "exec"), scope)
        self.function = triton.jit(scope["kernel"])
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
        sizes = tile(classes)
        blocks = triton.cdiv(rows, sizes["ROWS"])
        out = inputs[0].new_empty(blocks, dtype=self._dtype) if values is None else values
        arguments: list[Tensor | int] = [out, rows, classes]
        for x, gradient in zip(inputs, gradients, strict=True):
            arguments += x, *(*x.stride(), 0, 0)[:2], *([] if gradient is None else [gradient])
        # Triton launches on the current device. Its interpreter computes with NumPy, which would
        # warn about the branches that are not taken.
        with torch.cuda.device_of(out), np.errstate(all="ignore"):
            self.function[(blocks,)](*arguments, **sizes, **OPTIONS)
        return out.sum() if values is None else values
