"""The matrix products of a linear layer, forward and backward, for the trainer.

A group is 16 examples, and activations are stored as [group][unit][example]. Products then run on
whole vectors, in blocks whose sizes keep eight sums of 256 bits in registers.
"""

from collections.abc import Iterator
from typing import NamedTuple

from llvmlite.ir import Value, VectorType

from .builder import FLOAT, Builder, Index

GROUP = 16
VECTOR = VectorType(FLOAT, GROUP)
_SUMS = 8  # that stay in registers, and the lanes of each
_HALF_VECTOR = VectorType(FLOAT, _SUMS)
_ROWS = 4  # of a product that are computed together; each takes two registers
_UNROLLED = 8  # terms of a product in one pass through its loop


class Units(NamedTuple):
    """A number for each of a layer's ``width`` units and each example."""

    address: Value
    width: int

    def at(self, builder: Builder, group: Value, *unit: Index) -> Value:
        """The address of one unit's vector in a group. The unit's number is the sum of ``unit``."""
        terms = (group, self.width * GROUP), *((part, GROUP) for part in unit)
        return builder.at(FLOAT, self.address, builder.offset(*terms))


class Products:
    """Products over one or more groups of examples. Weights are stored as in `torch.nn.Linear`."""

    def __init__(self, builder: Builder, groups: Value) -> None:
        self._builder, self._groups = builder, groups

    def forward(self, out: Units, weights: Value, bias: Value, x: Units) -> None:
        """out = weights·x + bias."""
        for total, address in self._product(out, weights, (x.width, 1), x, bias):
            self._builder.write(total, address)

    def backward(self, slopes: Units, weights: Value, delta: Units) -> None:
        """slopes *= weightsᵀ·delta, entry by entry."""
        b = self._builder
        for total, address in self._product(slopes, weights, (1, slopes.width), delta, None):
            b.write(b.fmul(total, b.read(VECTOR, address)), address)

    def accumulate(self, gradient: Value, delta: Units, x: Units | None) -> None:
        """gradient += delta·xᵀ, a sum over the examples. Without x, as for a bias, x is 1."""
        b, width = self._builder, x.width if x else 1
        across = min(width, max(4, _SUMS // delta.width))  # the columns of a block
        for top, rows in self._blocks(delta.width, _SUMS // across):
            for left, columns in self._blocks(width, across):
                sums = self._add_lanes(self._dots(delta, top, rows, x, left, columns))
                corner = b.at(FLOAT, gradient, b.offset((top, width), (left, 1)))
                # A block of whole rows is one run in memory; otherwise each row is a run.
                runs = 1 if across == width else len(rows)
                length = len(rows) * len(columns) // runs
                for run in range(runs):
                    part = b.shuffle(sums, sums, range(run * length, (run + 1) * length))
                    place = b.at(FLOAT, corner, run * width)
                    b.write(b.fadd(b.read(part.type, place), part), place)

    def _blocks(self, length: int, size: int) -> Iterator[tuple[Index, range]]:
        """The start and the offsets of the full blocks, inside their loop, then of the rest."""
        rest = length % size
        if length >= size:
            with self._builder.loop(0, length - rest, size) as start:
                yield start, range(size)
        if rest:
            yield length - rest, range(rest)

    def _broadcast(self, base: Value, index: Index) -> Value:
        b = self._builder
        return b.splat(b.read(FLOAT, b.at(FLOAT, base, index)), GROUP)

    def _product(
        self, out: Units, weights: Value, strides: tuple[int, int], x: Units, bias: Value | None
    ) -> Iterator[tuple[Value, Value]]:
        """Inside the loops, each vector of weights·x + bias and the address that it has in out."""
        b, (row_stride, column_stride) = self._builder, strides
        with b.loop(0, self._groups) as group:
            for top, rows in self._blocks(out.width, _ROWS):
                sums = [b.variable(VECTOR, VECTOR(0)) for _ in rows]
                if bias is not None:
                    for row in rows:
                        b.store(self._broadcast(bias, b.offset((top, 1), (row, 1))), sums[row])
                for left, columns in self._blocks(x.width, _UNROLLED):
                    corner = b.offset((top, row_stride), (left, column_stride))
                    corner, units = b.at(FLOAT, weights, corner), x.at(b, group, left)
                    for column in columns:
                        unit = b.read(VECTOR, b.at(FLOAT, units, column * GROUP))
                        for row, total in zip(rows, sums, strict=True):
                            index = row * row_stride + column * column_stride
                            weight = self._broadcast(corner, index)
                            b.store(b.multiply_add(weight, unit, b.load(total)), total)
                for row in rows:
                    yield b.load(sums[row]), out.at(b, group, top, row)

    def _dots(
        self, delta: Units, top: Index, rows: range, x: Units | None, left: Index, columns: range
    ) -> list[Value]:
        """For each row and column of a block, a vector whose lanes add up to their dot product."""
        b = self._builder
        sums = {(i, j): b.variable(_HALF_VECTOR, _HALF_VECTOR(0)) for i in rows for j in columns}

        def read(address: Value, half: int) -> Value:
            return b.read(_HALF_VECTOR, b.at(FLOAT, address, half))

        with b.loop(0, self._groups) as group:
            for half in 0, _SUMS:
                factors = [
                    read(x.at(b, group, left, j), half) if x else _HALF_VECTOR(1) for j in columns
                ]
                for i in rows:
                    row = read(delta.at(b, group, top, i), half)
                    for j in columns:
                        b.store(b.multiply_add(row, factors[j], b.load(sums[i, j])), sums[i, j])
        return [b.load(total) for total in sums.values()]

    def _add_lanes(self, vectors: list[Value]) -> Value:
        """One vector, whose lane i is the sum of vector i. Each round halves their number."""
        b, vectors = self._builder, vectors + [_HALF_VECTOR(0)] * (_SUMS - len(vectors))
        neighbours = (0, 2, 8, 10, 4, 6, 12, 14), (1, 3, 9, 11, 5, 7, 13, 15)
        halves = (0, 1, 2, 3, 12, 13, 14, 15), (4, 5, 6, 7, 8, 9, 10, 11)
        for masks in neighbours, neighbours, halves:
            vectors = [
                b.fadd(*(b.shuffle(x, y, mask) for mask in masks))
                for x, y in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors[0]
