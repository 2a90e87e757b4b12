"""The LLVM instruction for each operation of a graph."""

from collections.abc import Sequence

import torch

from .graph import Node
from .llvm_builder import Builder

TYPES = {torch.float32: "float", torch.float64: "double", torch.int64: "i64"}
_FLOAT_OPS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "ne": "fcmp une"} | {
    op: f"fcmp o{op}" for op in ("lt", "le", "gt", "ge", "eq")
}
_INT_OPS = {"add": "add", "sub": "sub", "and": "and", "or": "or", "shl": "shl", "shr": "lshr"}
_INTRINSICS = {"fma": "fmuladd", "floor": "floor", "abs": "fabs", "sqrt": "sqrt"}


def _scalar(node: Node) -> str:
    integer = "i64" if node.dtype == torch.float64 else "i32"
    return {"float": TYPES[node.dtype], "int": integer, "bool": "i1"}[node.kind]


def arithmetic(ir: Builder, node: Node, operands: Sequence[str]) -> str:
    """A node that reads no input and knows nothing of the classes."""
    scalar = _scalar(node)
    pairs = zip(node.args, operands, strict=True)
    typed = ", ".join(f"{ir.vector(_scalar(arg))} {name}" for arg, name in pairs)
    if node.op in _INTRINSICS:
        function = ir.intrinsic(_INTRINSICS[node.op], scalar)
        return ir.let(f"call {ir.vector(scalar)} {function}({typed})")
    match node.op:
        case "constant":
            return ir.literal(node.data, scalar)
        case "bitcast":
            return ir.let(f"bitcast {typed} to {ir.vector(scalar)}")
        case "where":
            return ir.let(f"select {typed}")
        case "neg":
            return ir.let(f"fneg {typed}")
    codes = _FLOAT_OPS if node.args[0].kind == "float" else _INT_OPS
    return ir.apply(codes[node.op], _scalar(node.args[0]), *operands)


class Assumptions:
    """Collects the sign bits of a moderate program's margins."""

    def __init__(self, ir: Builder, dtype: torch.dtype) -> None:
        self._ir, self._scalar = ir, f"i{8 * dtype.itemsize}"
        self._signs = ir.cell(ir.vector(self._scalar))

    def add(self, value: str, margin: str) -> str:
        ir = self._ir
        ir.write(self._signs, ir.apply("or", self._scalar, ir.read(self._signs), margin))
        return value

    def broken(self) -> str:
        ir = self._ir
        lanes = ir.apply("icmp slt", self._scalar, ir.read(self._signs), "zeroinitializer")
        bits = ir.let(f"bitcast {ir.vector('i1')} {lanes} to i{ir.lanes}")
        return ir.let(f"icmp ne i{ir.lanes} {bits}, 0")
