"""Moves values between tensors and vectors that hold one value from each of several elements.

The last vector repeats the last element in its spare lanes: no access is ever out of bounds.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .llvm_builder import Builder

_SIDE = 8  # of the square blocks that are transposed in registers
# Three rounds, each on the pairs of rows at a distance, in the shuffles that AVX has.
_TRANSPOSE = (
    (1, (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)),
    (2, (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)


class Array(NamedTuple):
    """A tensor: its type, and as IR values its address and its strides."""

    scalar: str
    address: str
    stride: str
    class_stride: str = "1"


class Elements:
    """The elements from ``first`` on that one vector holds, none of them beyond ``last``."""

    def __init__(self, ir: Builder, first: str, last: str) -> None:
        self._ir, self._first, self._last = ir, first, last
        self._full = ir.let(f"icmp ule i64 {ir.let(f'add i64 {first}, {ir.lanes - 1}')}, {last}")

    def load(self, x: Array, columns: int = 1) -> list[str]:
        """A vector for each of the consecutive values that an element has."""
        ir = self._ir
        cells = [ir.cell(ir.vector(x.scalar)) for _ in range(columns)]
        adjacent = ir.let(f"icmp eq i64 {x.stride}, {columns}")
        for dense in ir.branches(ir.let(f"and i1 {adjacent}, {self._full}")):
            if dense:
                with ir.vectors_of(ir.lanes * columns) as lanes:
                    whole = ir.load(x.scalar, self._row(x, self._first))
                    values = [
                        ir.shuffle(x.scalar, whole, whole, range(i, lanes, columns))
                        for i in range(columns)
                    ]
            else:
                values = [ir.gather(x.scalar, self._lanes(x, i)) for i in range(columns)]
            for cell, value in zip(cells, values, strict=True):
                ir.write(cell, value)
        return [ir.read(cell) for cell in cells]

    def store(self, outputs: Sequence[tuple[Array, Sequence[str]]]) -> None:
        """Write to contiguous arrays, each with a vector for each of its 1, 2 or 4 columns.

        A vector with spare lanes goes by way of the stack. Had each store a branch of its own,
        LLVM would move the arithmetic in between them, where it overlaps less.
        """
        ir, copies = self._ir, []
        for x, columns in outputs:
            whole = self._interleaved(x.scalar, columns)
            with ir.vectors_of(ir.lanes * len(columns)):
                spare, target = (
                    ir.cell(ir.vector(x.scalar), None).address,
                    self._row(x, self._first),
                )
                ir.store(
                    whole, x.scalar, ir.let(f"select i1 {self._full}, ptr {target}, ptr {spare}")
                )
            copies.append((x.scalar, spare, target, len(columns)))
        for full in ir.branches(self._full):
            for scalar, spare, target, columns_count in () if full else copies:
                rows = ir.let(f"sub i64 {ir.let(f'add i64 {self._last}, 1')}, {self._first}")
                with ir.loop("0", ir.let(f"mul i64 {rows}, {columns_count}"), 1) as i:
                    item = ir.let(f"load volatile {scalar}, ptr {ir.at(scalar, spare, i)}")
                    ir.emit(f"store {scalar} {item}, ptr {ir.at(scalar, target, i)}")

    def _interleaved(self, scalar: str, columns: Sequence[str]) -> str:
        ir, lanes = self._ir, self._ir.lanes
        parts, width = list(columns), lanes
        while len(parts) > 1:
            with ir.vectors_of(width):
                pairs = zip(parts[::2], parts[1::2], strict=True)
                parts = [ir.shuffle(scalar, a, b, range(2 * width)) for a, b in pairs]
            width *= 2
        with ir.vectors_of(width):
            order = [i for lane in range(lanes) for i in range(lane, width, lanes)]
            return ir.shuffle(scalar, parts[0], parts[0], order)

    def transpose(self, x: Array, classes: str, vectors: str, *, back: bool = False) -> None:
        """Copy the elements' classes to a vector for each class at ``vectors``, or ``back``."""
        ir, vector = self._ir, self._ir.vector(x.scalar)
        adjacent = ir.let(f"icmp eq i64 {x.class_stride}, 1")
        enough = ir.let(f"icmp uge i64 {classes}, {_SIDE}")
        for blocks in ir.branches(ir.let(f"and i1 {adjacent}, {enough}")):
            with ir.loop("0", classes, _SIDE if blocks else 1) as k:
                if blocks:  # the last one overlaps the one before
                    k = ir.minimum(k, ir.let(f"sub i64 {classes}, {_SIDE}"))
                    self._transpose_blocks(x, k, ir.at(vector, vectors, k), back)
                    continue
                lanes = self._lanes(x, ir.let(f"mul i64 {k}, {x.class_stride}"))
                if back:
                    ir.scatter(ir.load(x.scalar, ir.at(vector, vectors, k)), x.scalar, lanes)
                else:
                    ir.store(ir.gather(x.scalar, lanes), x.scalar, ir.at(vector, vectors, k))

    def _transpose_blocks(self, x: Array, k: str, vectors: str, back: bool) -> None:
        ir, rows, lanes = self._ir, self._lanes(x, k), self._ir.lanes
        with ir.vectors_of(_SIDE):
            for first in range(0, lanes, _SIDE):
                columns = [ir.at(x.scalar, vectors, i * lanes + first) for i in range(_SIDE)]
                sources, targets = (rows[first : first + _SIDE], columns)[:: -1 if back else 1]
                block = [ir.load(x.scalar, source) for source in sources]
                for distance, *masks in _TRANSPOSE:
                    for i in (i for i in range(_SIDE) if not i & distance):
                        pair = block[i], block[i + distance]
                        block[i], block[i + distance] = (
                            ir.shuffle(x.scalar, *pair, m) for m in masks
                        )
                for i, target in zip((0, 2, 1, 3, 4, 6, 5, 7), targets, strict=True):
                    ir.store(block[i], x.scalar, target)

    def _row(self, x: Array, row: str) -> str:
        return self._ir.at(x.scalar, x.address, self._ir.let(f"mul i64 {row}, {x.stride}"))

    def _lanes(self, x: Array, offset: int | str) -> list[str]:
        """The address of each lane's element, plus an offset."""
        ir = self._ir
        rows = (
            ir.minimum(ir.let(f"add i64 {self._first}, {i}"), self._last) for i in range(ir.lanes)
        )
        return [ir.at(x.scalar, self._row(x, row), offset) for row in rows]
