"""Copies between a tensor's rows and vectors that hold one value from each of several rows.

All kernels call these few functions. Written into each kernel, they would be most of its source.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite.ir import Type, Value, VectorType

from .builder import I64, POINTER, Builder, Index
from .jit import compile_function

_CLOSE = 4  # the largest stride at which shuffles pick out a column
_SIDE = 8  # of the square blocks that are transposed in registers
# A transposition in the shuffles that AVX has. Each round replaces every pair of rows at some
# distance by two shuffles of the pair, and the last leaves the columns in `_TRANSPOSED_ORDER`.
_TRANSPOSE_ROUNDS = (
    (1, (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)),
    (2, (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)
_TRANSPOSED_ORDER = 0, 2, 1, 3, 4, 6, 5, 7


def transposition(scalar: Type, lanes: int, classes: Index, back: bool) -> Any:
    """The compiled ``void f(array, buffer, stride, class_stride, last, classes)``.

    It copies rows 0 to ``lanes`` − 1 of the array to a vector for each class in the buffer, or
    ``back``. The row ``last`` stands in for any beyond it. It is written for ``classes`` if that is
    a number, and else for any.
    """
    return _compiled(scalar, lanes, classes if isinstance(classes, int) else None, back)


@functools.cache
def _compiled(scalar: Type, lanes: int, classes: int | None, back: bool) -> Any:
    return compile_function(_Source(scalar, lanes, classes, back).function)


class _Source:
    """The IR `function` for a fixed number of classes, or for any."""

    def __init__(self, scalar: Type, lanes: int, classes: int | None, back: bool) -> None:
        self._scalar, self._lanes, self._back = scalar, lanes, back
        self._builder = b = Builder("transposition", POINTER, POINTER, *[I64] * 4)
        self.function, self._vector = b.function, VectorType(scalar, lanes)
        self._array, self._buffer, stride, self._class_stride, last, count = self.function.args
        self._classes = I64(classes) if classes else count
        self._may_fill_a_block = classes is None or classes >= _SIDE
        adjacent = b.icmp_unsigned("==", self._class_stride, I64(1))

        with b.if_then(b.icmp_unsigned(">=", last, I64(lanes - 1))):
            with self._if(b.icmp_unsigned("==", stride, I64(1))):
                self._in_vectors()
            if classes and classes < _SIDE:
                # Rows with short gaps, such as some columns of a head's output, can only be read.
                for close in range(max(classes, 2), max(classes, 0 if back else _CLOSE) + 1):
                    with self._if(b.and_(adjacent, b.icmp_unsigned("==", stride, I64(close)))):
                        self._by_shuffles(classes, close)
            self._copy([b.mul(I64(i), stride) for i in range(lanes)], adjacent)
        self._copy([b.mul(b.minimum(i, last), stride) for i in range(lanes)], adjacent)

    def _copy(self, offsets: list[Value], adjacent: Value) -> None:
        b = self._builder
        self._rows = [b.at(self._scalar, self._array, offset) for offset in offsets]
        if self._may_fill_a_block:
            with self._if(b.and_(adjacent, b.icmp_unsigned(">=", self._classes, I64(_SIDE)))):
                self._in_blocks()
        self._one_by_one()
        b.ret_void()

    @contextmanager
    def _if(self, condition: Value) -> Iterator[None]:
        """A branch that returns."""
        with self._builder.if_then(condition):
            yield
            self._builder.ret_void()

    def _in_vectors(self) -> None:
        b = self._builder
        with b.loop(0, self._classes) as k:
            in_array = b.at(self._scalar, self._array, b.mul(k, self._class_stride))
            source, target = self._ends(in_array, b.at(self._vector, self._buffer, k))
            b.write(b.read(self._vector, source), target)

    def _by_shuffles(self, classes: int, stride: int) -> None:
        places = [i * stride + k for k in range(classes) for i in range(self._lanes)]
        order = sorted(range(len(places)), key=places.__getitem__) if self._back else places
        b, (source, target) = self._builder, self._ends(self._array, self._buffer)
        whole = b.read(VectorType(self._scalar, places[-1] + 1), source)
        b.write(b.shuffle(whole, whole, order), target)

    def _one_by_one(self) -> None:
        b = self._builder
        with b.loop(0, self._classes) as k:
            addresses = self._entries(b.mul(k, self._class_stride))
            if self._back:
                b.scatter(b.read(self._vector, b.at(self._vector, self._buffer, k)), addresses)
            else:
                b.write(b.gather(self._scalar, addresses), b.at(self._vector, self._buffer, k))

    def _in_blocks(self) -> None:
        b, lanes = self._builder, self._lanes
        with b.loop(0, self._classes, _SIDE) as k:
            # If the side does not divide K, the last block overlaps the one before it.
            k = b.minimum(k, b.sub(self._classes, I64(_SIDE)))
            vectors, rows = b.at(self._vector, self._buffer, k), self._entries(k)
            for lane in range(0, lanes, _SIDE):
                in_buffer = [b.at(self._scalar, vectors, i * lanes + lane) for i in range(_SIDE)]
                self._transpose_block(*self._ends(rows[lane : lane + _SIDE], in_buffer))

    def _ends(self, in_array: Value, in_buffer: Value) -> tuple[Value, Value]:
        """The source and the target of a copy."""
        return (in_buffer, in_array) if self._back else (in_array, in_buffer)

    def _entries(self, offset: Index) -> list[Value]:
        """The address of each lane's row, plus an offset."""
        return [self._builder.at(self._scalar, row, offset) for row in self._rows]

    def _transpose_block(self, sources: list[Value], targets: list[Value]) -> None:
        b = self._builder
        rows = [b.read(VectorType(self._scalar, _SIDE), source) for source in sources]
        for distance, *masks in _TRANSPOSE_ROUNDS:
            for i in (i for i in range(_SIDE) if not i & distance):
                pair = rows[i], rows[i + distance]
                rows[i], rows[i + distance] = (b.shuffle(*pair, mask) for mask in masks)
        for i, target in zip(_TRANSPOSED_ORDER, targets, strict=True):
            b.write(rows[i], target)
