"""Moves values between tensors and vectors that hold one value from each of several elements.

The last vector repeats the last element in its spare lanes: no access is ever out of bounds.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from llvmlite.ir import GlobalVariable, Type, Value, VectorType

from .builder import BYTE, FLOAT, I16, I64, Builder, Index

_SIDE = 8  # of the square blocks that are transposed in registers
# A transposition in the shuffles that AVX has. Each round replaces every pair of rows at some
# distance by two shuffles of the pair, and the last leaves the columns in `_TRANSPOSED_ORDER`.
_TRANSPOSE_ROUNDS = (
    (1, (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)),
    (2, (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)
_TRANSPOSED_ORDER = 0, 2, 1, 3, 4, 6, 5, 7


class Array(NamedTuple):
    """A tensor: its type, its address, and its strides over elements, classes and planes."""

    scalar: Type
    address: Value
    stride: Value
    class_stride: Value = I64(1)
    plane_stride: Value = I64(0)


class Scratch:
    """One thread's part of the scratch space: buffers with a cache line for each class.

    A buffer is added when its key is first used.
    """

    LINE = 64  # bytes

    def __init__(self, builder: Builder, address: Value, thread: Value, classes: Value) -> None:
        self._builder, self.classes = builder, classes
        self._numbers: dict[Hashable, int] = {}
        # The number of buffers is known only at the end, so the code reads it from a constant.
        self._size = GlobalVariable(builder.module, I64, "scratch_bytes_per_class")
        self._size.linkage, self._size.global_constant = "private", True
        self._size.initializer = I64(0)
        thread_bytes = builder.mul(builder.read(I64, self._size), classes)
        self._address = builder.at(BYTE, address, builder.mul(thread, thread_bytes))

    def __contains__(self, key: Hashable) -> bool:
        return key in self._numbers

    @property
    def bytes_per_class(self) -> int:
        return len(self._numbers) * self.LINE

    def buffer(self, key: Hashable) -> Value:
        b, number = self._builder, self._numbers.setdefault(key, len(self._numbers))
        self._size.initializer = I64(self.bytes_per_class)
        return b.at(VectorType(BYTE, self.LINE), self._address, b.mul(self.classes, I64(number)))

    def entry(self, key: Hashable, vector: VectorType, k: Index) -> Value:
        """The address of the vector of class k in a buffer."""
        return self._builder.at(vector, self.buffer(key), k)


class Elements:
    """The elements from ``first`` on that one vector holds, none of them beyond ``last``.

    If there are planes, the elements are counted within the one that is given.
    """

    def __init__(
        self, builder: Builder, lanes: int, first: Value, last: Value, plane: Value | None = None
    ) -> None:
        self._plane = plane
        self._builder, self._lanes, self._first, self._last = builder, lanes, first, last
        self._full = builder.icmp_unsigned("<=", builder.add(first, I64(lanes - 1)), last)

    def load(self, x: Array, columns: int) -> list[Value]:
        """A vector for each of the consecutive values that an element has."""
        b, size = self._builder, self._lanes * columns
        results = [b.variable(VectorType(x.scalar, self._lanes)) for _ in range(columns)]
        adjacent = b.icmp_unsigned("==", x.stride, I64(columns))
        with b.if_else(b.and_(adjacent, self._full)) as (contiguous, scattered):
            with contiguous:
                whole = b.read(VectorType(x.scalar, size), self._address(x, self._first))
                for i, result in enumerate(results):
                    b.store(b.shuffle(whole, whole, range(i, size, columns)), result)
            with scattered:
                for i, result in enumerate(results):
                    b.store(b.gather(x.scalar, self._lane_addresses(x, i)), result)
        return [b.load(result) for result in results]

    def store(self, outputs: Sequence[tuple[Array, Sequence[Value]]]) -> None:
        """Write to contiguous arrays, each with a vector for each of its 1, 2 or 4 columns.

        A vector with spare lanes goes to the stack, and one branch at the end copies the lanes in
        use from there. Had each store a branch of its own, LLVM would move the arithmetic in
        between the branches, where the processor overlaps less of it.
        """
        b, copies = self._builder, []
        for x, columns in outputs:
            whole, target = self._interleave(columns), self._address(x, self._first)
            stack = b.at(x.scalar, b.variable(whole.type), 0)
            b.write(whole, b.select(self._full, target, stack))
            copies.append((x, stack, target))
        with b.if_then(b.not_(self._full)):
            count = b.sub(b.add(self._last, I64(1)), self._first)
            for x, stack, target in copies:
                with b.loop(0, b.mul(count, x.stride), rare=True) as i:
                    # Atomic only so that LLVM does not turn the loop into a call of memcpy.
                    size = {I16: 2, FLOAT: 4}.get(x.scalar, 8)
                    item = b.load_atomic(b.at(x.scalar, stack, i), "monotonic", size, typ=x.scalar)
                    b.write(item, b.at(x.scalar, target, i))

    def _interleave(self, columns: Sequence[Value]) -> Value:
        """One vector that has the first lane of each column, then the second, and so on."""
        b, parts, size = self._builder, columns, self._lanes * len(columns)
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [b.shuffle(x, y, range(2 * x.type.count)) for x, y in pairs]
        order = [i for lane in range(self._lanes) for i in range(lane, size, self._lanes)]
        return b.shuffle(parts[0], parts[0], order)

    def transpose(self, x: Array, classes: Value, buffer: Value, *, back: bool = False) -> None:
        """Copy the elements' classes to a vector for each class in a buffer, or ``back``."""
        if self._plane is None:
            return self._transpose_rows(x, classes, buffer, back)
        b, vector = self._builder, VectorType(x.scalar, self._lanes)
        adjacent = b.icmp_unsigned("==", x.stride, I64(1))
        with b.if_else(b.and_(adjacent, self._full)) as (in_vectors, in_rows):
            with in_vectors, b.loop(0, classes) as k:
                in_array = b.at(x.scalar, self._address(x, self._first), b.mul(k, x.class_stride))
                in_buffer = b.at(vector, buffer, k)
                source, target = (in_buffer, in_array) if back else (in_array, in_buffer)
                b.write(b.read(vector, source), target)
            with in_rows:
                self._transpose_rows(x, classes, buffer, back)

    def _transpose_rows(self, x: Array, classes: Value, buffer: Value, back: bool) -> None:
        b, vector = self._builder, VectorType(x.scalar, self._lanes)
        adjacent = b.icmp_unsigned("==", x.class_stride, I64(1))
        enough = b.icmp_unsigned(">=", classes, I64(_SIDE))
        with b.if_else(b.and_(adjacent, enough)) as (in_blocks, one_by_one):
            with in_blocks, b.loop(0, classes, _SIDE) as k:
                # If the side does not divide K, the last block overlaps the one before it.
                k = b.minimum(k, b.sub(classes, I64(_SIDE)))
                vectors, rows = b.at(vector, buffer, k), self._lane_addresses(x, k)
                for lane in range(0, self._lanes, _SIDE):
                    in_array = rows[lane : lane + _SIDE]
                    in_buffer = [
                        b.at(x.scalar, vectors, i * self._lanes + lane) for i in range(_SIDE)
                    ]
                    sources, targets = (in_buffer, in_array) if back else (in_array, in_buffer)
                    self._transpose_block(x.scalar, sources, targets)
            with one_by_one, b.loop(0, classes) as k:
                addresses = self._lane_addresses(x, b.mul(k, x.class_stride))
                if back:
                    b.scatter(b.read(vector, b.at(vector, buffer, k)), addresses)
                else:
                    b.write(b.gather(x.scalar, addresses), b.at(vector, buffer, k))

    def _transpose_block(self, scalar: Type, sources: list[Value], targets: list[Value]) -> None:
        b = self._builder
        rows = [b.read(VectorType(scalar, _SIDE), source) for source in sources]
        for distance, *masks in _TRANSPOSE_ROUNDS:
            for i in (i for i in range(_SIDE) if not i & distance):
                pair = rows[i], rows[i + distance]
                rows[i], rows[i + distance] = (b.shuffle(*pair, mask) for mask in masks)
        for i, target in zip(_TRANSPOSED_ORDER, targets, strict=True):
            b.write(rows[i], target)

    def _address(self, x: Array, element: Value) -> Value:
        b = self._builder
        offset = b.mul(element, x.stride)
        if self._plane is not None:
            offset = b.add(offset, b.mul(self._plane, x.plane_stride))
        return b.at(x.scalar, x.address, offset)

    def _lane_addresses(self, x: Array, offset: Index) -> list[Value]:
        """The address of each lane's element, plus an offset."""
        b = self._builder
        elements = (b.minimum(b.add(self._first, I64(i)), self._last) for i in range(self._lanes))
        return [b.at(x.scalar, self._address(x, element), offset) for element in elements]
