"""Adds vectors, loops and addresses to llvmlite's builder of LLVM IR."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import torch
from llvmlite import ir
from llvmlite.ir import Type, Value, VectorType

FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()
BYTE, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
POINTER = BYTE.as_pointer()
TYPES = {torch.float32: FLOAT, torch.float64: DOUBLE, torch.int64: I64}
TYPES |= {torch.float16: I16, torch.bfloat16: I16}  # as bits, which `halves` converts

Index: TypeAlias = Value | int  # an i64, which may be known before the code runs


def _i64(x: Index) -> Value:
    return I64(x) if isinstance(x, int) else x


@functools.cache  # llvmlite is slow to make a vector of constants, and to print it
def _mask(*lanes: int) -> Value:
    return VectorType(I32, len(lanes))(lanes)


def uniform(vector: VectorType, number: float) -> Value:
    """A constant with the same number in every lane."""
    constant = ir.FormattedConstant(vector.element, f"splat ({vector.element(number)})")
    constant.type = vector  # given at once, it would repeat the text for each lane
    return constant


class Builder(ir.IRBuilder):  # type: ignore[misc]
    """Writes one function that returns nothing, in a module of its own."""

    def __init__(self, name: str, *arguments: Type) -> None:
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), arguments), name)
        super().__init__(function.append_basic_block())

    # Arithmetic

    def intrinsic(self, name: str, *operands: Value, result: Type | None = None) -> Value:
        """Call ``llvm.NAME`` for the type of the last operand, which is also the default result."""
        last = operands[-1].type
        if isinstance(last, VectorType):
            suffix = f"v{last.count}{last.element.intrinsic_name}"
        else:
            suffix = last.intrinsic_name
        if (name := f"llvm.{name}.{suffix}") not in self.module.globals:
            signature = ir.FunctionType(result or last, [x.type for x in operands])
            self.module.declare_intrinsic(name, fnty=signature)
        return self.call(self.module.globals[name], operands)

    def multiply_add(self, a: Value, b: Value, c: Value) -> Value:
        """a·b + c, with a single rounding where the processor can do that."""
        return self.intrinsic("fmuladd", a, b, c)

    def larger(self, a: Value, b: Value) -> Value:
        """The larger of two floats; a if either is NaN."""
        return self.select(self.fcmp_ordered(">", b, a), b, a)

    def minimum(self, a: Index, b: Index) -> Value:
        return self.intrinsic("umin", _i64(a), _i64(b))

    def offset(self, *terms: tuple[Index, Index]) -> Value:
        """Σ index·stride, over pairs of an index and a stride."""
        total = I64(0)
        for index, stride in terms:
            total = self.add(total, self.mul(_i64(index), _i64(stride)))
        return total

    # Vectors

    def splat(self, value: Value, lanes: int) -> Value:
        """A vector with this value in every lane."""
        empty = VectorType(value.type, lanes)(ir.Undefined)
        return self.shuffle(self.insert_element(empty, value, I32(0)), empty, [0] * lanes)

    def shuffle(self, a: Value, b: Value, lanes: Iterable[int]) -> Value:
        """These lanes of two vectors, whose lanes are numbered on from a into b."""
        return self.shuffle_vector(a, b, _mask(*lanes))

    def keep_first(self, vector: Value, count: Value) -> Value:
        """The vector with zeros after its first ``count`` lanes."""
        lanes = vector.type.count
        count = self.splat(self.trunc(self.minimum(count, lanes), I32), lanes)
        kept = self.icmp_signed("<", count.type(list(range(lanes))), count)
        return self.select(kept, vector, vector.type(0))

    def convert(self, vector: Value, scalar: Type) -> Value:
        """A vector of integers, floats or doubles, as one of floats or doubles."""
        cast = {I64: self.sitofp, FLOAT: self.fpext, DOUBLE: self.fptrunc}[vector.type.element]
        return cast(vector, VectorType(scalar, vector.type.count))  # skipped between equal types

    # Memory. LLVM's pointers have no types, but llvmlite asks for the right one in a store.

    def at(self, item: Type, base: Value, index: Index) -> Value:
        """The address of ``base[index]``, in an array of items of this type."""
        return self.gep(base, [_i64(index)], source_etype=item)

    def read(self, item: Type, address: Value) -> Value:
        """Load from an address that need not be aligned."""
        return self.load(address, typ=item, align=1)

    def write(self, value: Value, address: Value) -> None:
        """Store at an address that need not be aligned."""
        self.store(value, self.bitcast(address, value.type.as_pointer()), align=1)

    def publish(self, value: Value, address: Value) -> None:
        """Store an i64 that other threads read meanwhile."""
        self.store_atomic(value, self.bitcast(address, I64.as_pointer()), "monotonic", 8)

    def gather(self, scalar: Type, addresses: list[Value]) -> Value:
        vector = VectorType(scalar, len(addresses))(ir.Undefined)
        for lane, address in enumerate(addresses):
            vector = self.insert_element(vector, self.read(scalar, address), I32(lane))
        return vector

    def scatter(self, vector: Value, addresses: list[Value]) -> None:
        for lane, address in enumerate(addresses):
            self.write(self.extract_element(vector, I32(lane)), address)

    def variable(self, item: Type, initial: Value | None = None) -> Value:
        """The address of a local variable. LLVM keeps those of the entry block in registers."""
        with self.goto_entry_block():
            self.position_at_start(self.block)
            address = self.alloca(item)
        if initial is not None:
            self.store(initial, address)
        return address

    # Control flow

    def call_at(self, address: Value, *arguments: Index) -> None:
        """Call the function of another `Builder`, whose address is given as an integer."""
        operands = list(map(_i64, arguments))
        signature = ir.FunctionType(ir.VoidType(), [x.type for x in operands])
        self.call(self.inttoptr(address, signature.as_pointer()), operands)

    @contextmanager
    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
        """A loop over ``range(start, stop, step)``, which must not be empty."""
        counter, body = self.variable(I64, _i64(start)), self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        index = self.load(counter)
        yield index
        following, after = self.add(index, _i64(step)), self.append_basic_block()
        self.store(following, counter)
        self.cbranch(self.icmp_signed("<", following, _i64(stop)), body, after)
        self.position_at_end(after)
