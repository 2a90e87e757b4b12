"""Writes LLVM IR as text: vectors, cells, loops and sums."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple


class Cell(NamedTuple):
    """A mutable local, which LLVM keeps in registers."""

    address: str
    type: str


class Builder:
    """The body of one function. Values are IR names, and types are the names of scalars."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.lines: list[str] = []  # where instructions go
        self._blocks = [self.lines]
        self._names = 0

    def text(self) -> str:
        return "\n".join(line for block in self._blocks for line in block)

    def vector(self, scalar: str) -> str:
        return f"<{self.lanes} x {scalar}>"

    @contextmanager
    def vectors_of(self, lanes: int) -> Iterator[int]:
        """Another length of vectors, for a while."""
        before, self.lanes = self.lanes, lanes
        yield lanes
        self.lanes = before

    def intrinsic(self, name: str, scalar: str) -> str:
        return f"@llvm.{name}.v{self.lanes}f{32 if scalar == 'float' else 64}"

    def literal(self, value: float, scalar: str) -> str:
        if scalar.startswith("i"):
            return f"splat ({scalar} {int(value)})"
        rounded = struct.unpack("f", struct.pack("f", value))[0] if scalar == "float" else value
        return f"splat ({scalar} {self.bits(rounded)})"

    def bits(self, value: float) -> str:
        """A floating-point constant."""
        return f"0x{struct.pack('>d', value).hex()}"

    def emit(self, line: str) -> None:
        self.lines.append(line)

    def let(self, instruction: str) -> str:
        name = self._name()
        self.emit(f"{name} = {instruction}")
        return name

    def apply(self, code: str, scalar: str, a: str, b: str) -> str:
        return self.let(f"{code} {self.vector(scalar)} {a}, {b}")

    def select(self, condition: str, scalar: str, a: str, b: str) -> str:
        vector = self.vector(scalar)
        return self.let(f"select {self.vector('i1')} {condition}, {vector} {a}, {vector} {b}")

    def minimum(self, a: str, b: int | str) -> str:
        return self.let(f"call i64 @llvm.umin.i64(i64 {a}, i64 {b})")

    def first_lanes(self, count: str) -> str:
        """A condition that holds in the first ``count`` lanes."""
        count = self.let(f"trunc i64 {self.minimum(count, self.lanes)} to i32")
        lanes = ", ".join(f"i32 {lane}" for lane in range(self.lanes))
        return self.apply("icmp slt", "i32", f"<{lanes}>", self.splat(count, "i32"))

    def splat(self, value: str, scalar: str) -> str:
        vector, zeros = self.vector(scalar), f"{self.vector('i32')} zeroinitializer"
        first = self.let(f"insertelement {vector} poison, {scalar} {value}, i32 0")
        return self.let(f"shufflevector {vector} {first}, {vector} poison, {zeros}")

    def shuffle(self, scalar: str, a: str, b: str, lanes: Sequence[int]) -> str:
        """These lanes of the two vectors, which are numbered on from a into b."""
        vector, mask = self.vector(scalar), ", ".join(f"i32 {lane}" for lane in lanes)
        return self.let(f"shufflevector {vector} {a}, {vector} {b}, <{len(lanes)} x i32> <{mask}>")

    def convert(self, value: str, source: str, target: str) -> str:
        if source == target:
            return value
        code = {"i64": "sitofp", "float": "fpext", "double": "fptrunc"}[source]
        return self.let(f"{code} {self.vector(source)} {value} to {self.vector(target)}")

    # Memory

    def pointer(self, address: str) -> str:
        return self.let(f"inttoptr i64 {address} to ptr")

    def take(self, counter: str) -> str:
        """The next number from a counter that threads share."""
        return self.let(f"atomicrmw add ptr {counter}, i64 1 monotonic")

    def at(self, item: str, base: str, index: int | str) -> str:
        return self.let(f"getelementptr {item}, ptr {base}, i64 {index}")

    def load(self, scalar: str, address: str) -> str:
        return self.let(f"load {self.vector(scalar)}, ptr {address}, align 1")

    def store(self, value: str, scalar: str, address: str) -> None:
        self.emit(f"store {self.vector(scalar)} {value}, ptr {address}, align 1")

    def gather(self, scalar: str, addresses: Sequence[str]) -> str:
        value, vector = "poison", self.vector(scalar)
        for lane, address in enumerate(addresses):
            item = self.let(f"load {scalar}, ptr {address}")
            value = self.let(f"insertelement {vector} {value}, {scalar} {item}, i32 {lane}")
        return value

    def scatter(self, value: str, scalar: str, addresses: Sequence[str]) -> None:
        for lane, address in enumerate(addresses):
            item = self.let(f"extractelement {self.vector(scalar)} {value}, i32 {lane}")
            self.emit(f"store {scalar} {item}, ptr {address}")

    def cell(self, type: str, initial: str | None = "zeroinitializer") -> Cell:
        cell = Cell(self._name(), type)
        self._blocks[0].insert(0, f"{cell.address} = alloca {type}")
        if initial:
            self.write(cell, initial)
        return cell

    def read(self, cell: Cell) -> str:
        return self.let(f"load {cell.type}, ptr {cell.address}")

    def write(self, cell: Cell, value: str) -> None:
        self.emit(f"store {cell.type} {value}, ptr {cell.address}")

    # Control flow

    @contextmanager
    def loop(self, start: str, stop: str, step: int | str) -> Iterator[str]:
        """A loop that runs at least once. Its body's `lines` can still be added to afterwards."""
        cell, label = self.cell("i64", start), self._name()
        self.emit(f"br label {label}.body\n{label[1:]}.body:")
        counter = self.read(cell)
        yield counter
        self.lines = []
        self._blocks.append(self.lines)
        following = self.let(f"add i64 {counter}, {step}")
        self.write(cell, following)
        more = self.let(f"icmp slt i64 {following}, {stop}")
        self.emit(f"br i1 {more}, label {label}.body, label {label}.done\n{label[1:]}.done:")

    def branches(self, condition: str) -> Iterator[bool]:
        """Yields True while the branch that is taken is being written, then False."""
        label = self._name()
        self.emit(f"br i1 {condition}, label {label}.True, label {label}.False")
        for taken in (True, False):
            self.emit(f"{label[1:]}.{taken}:")
            yield taken
            self.emit(f"br label {label}.end")
        self.emit(f"{label[1:]}.end:")

    def _name(self) -> str:
        self._names += 1
        return f"%v{self._names}"


class Sum:
    """A running sum in each lane: float32 terms add up in float64, and float64 terms carry the
    error of each addition (Knuth's two-sum)."""

    def __init__(self, builder: Builder, scalar: str) -> None:
        self._ir, self.scalar = builder, scalar
        self._total = builder.cell(builder.vector("double"))
        self._error = builder.cell(builder.vector("double"))

    def add(self, term: str) -> None:
        ir = self._ir
        term, old = ir.convert(term, self.scalar, "double"), ir.read(self._total)
        new = ir.apply("fadd", "double", old, term)
        ir.write(self._total, new)
        if self.scalar == "double":
            added = ir.apply("fsub", "double", new, old)
            kept = ir.apply("fsub", "double", new, added)
            for exact, rounded in ((old, kept), (term, added)):
                lost = ir.apply("fsub", "double", exact, rounded)
                ir.write(self._error, ir.apply("fadd", "double", ir.read(self._error), lost))

    def wide(self) -> str:
        ir = self._ir
        total, error = ir.read(self._total), ir.read(self._error)
        overflowed = ir.apply("fcmp uno", "double", error, error)
        return ir.select(overflowed, "double", total, ir.apply("fadd", "double", total, error))

    def result(self) -> str:
        return self._ir.convert(self.wide(), "double", self.scalar)


class Maximum:
    """A running maximum in each lane."""

    def __init__(self, builder: Builder, scalar: str) -> None:
        self._ir, self.scalar = builder, scalar
        self._best = builder.cell(builder.vector(scalar), builder.literal(float("-inf"), scalar))

    def add(self, term: str) -> None:
        best = self.result()
        wins = self._ir.apply("fcmp ogt", self.scalar, term, best)
        self._ir.write(self._best, self._ir.select(wins, self.scalar, term, best))

    def result(self) -> str:
        return self._ir.read(self._best)
