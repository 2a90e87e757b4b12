"""Moves values between tensors and vectors that hold one value from each of several elements.

The last vector repeats the last element in its spare lanes: no access is ever out of bounds.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from llvmlite.ir import ArrayType, GlobalVariable, Type, Value, VectorType

from .builder import BYTE, I64, POINTER, Builder, Index
from .transposition import transposition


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

    If there are planes, the elements are counted within the one that is given. ``address_of`` makes
    a compiled function available to the kernel.
    """

    def __init__(
        self,
        builder: Builder,
        lanes: int,
        first: Value,
        last: Value,
        plane: Value | None,
        address_of: Callable[[Any], Value],
    ) -> None:
        self._plane, self._address_of = plane, address_of
        self._builder, self._lanes, self._first, self._last = builder, lanes, first, last
        self._full = builder.icmp_unsigned("<=", builder.add(first, I64(lanes - 1)), last)

    def load(self, x: Array, columns: int) -> list[Value]:
        """A vector for each of the consecutive values that an element has."""
        b, size = self._builder, self._lanes * columns
        vector = VectorType(x.scalar, self._lanes)
        results = [b.variable(vector) for _ in range(columns)]
        adjacent = b.icmp_unsigned("==", x.stride, I64(columns))
        with b.if_else(b.and_(adjacent, self._full), likely=True) as (contiguous, scattered):
            with contiguous:
                whole = b.read(VectorType(x.scalar, size), self._address(x, self._first))
                for i, result in enumerate(results):
                    b.store(b.shuffle(whole, whole, range(i, size, columns)), result)
            with scattered:
                buffer = b.variable(ArrayType(vector, columns))
                self.transpose(x._replace(class_stride=I64(1)), columns, buffer)
                for i, result in enumerate(results):
                    b.store(b.read(vector, b.at(vector, buffer, i)), result)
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
            stack = b.bitcast(b.variable(whole.type), POINTER)
            b.write(whole, b.select(self._full, target, stack))
            copies.append((x, stack, target))
        with b.if_then(b.not_(self._full)):
            count = b.sub(b.add(self._last, I64(1)), self._first)
            for x, stack, target in copies:
                with b.loop(0, b.mul(count, x.stride)) as i:
                    b.write(b.read(x.scalar, b.at(x.scalar, stack, i)), b.at(x.scalar, target, i))

    def _interleave(self, columns: Sequence[Value]) -> Value:
        """One vector that has the first lane of each column, then the second, and so on."""
        b, parts, size = self._builder, columns, self._lanes * len(columns)
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [b.shuffle(x, y, range(2 * x.type.count)) for x, y in pairs]
        order = [i for lane in range(self._lanes) for i in range(lane, size, self._lanes)]
        return b.shuffle(parts[0], parts[0], order)

    def transpose(self, x: Array, classes: Index, buffer: Value, *, back: bool = False) -> None:
        """Copy the elements' classes to a vector for each class in a buffer, or ``back``."""
        b, last = self._builder, self._builder.sub(self._last, self._first)
        places = self._address(x, self._first), buffer
        function = self._address_of(transposition(x.scalar, self._lanes, classes, back))
        b.call_at(function, *places, x.stride, x.class_stride, last, classes)

    def _address(self, x: Array, element: Value) -> Value:
        b = self._builder
        offset = b.mul(element, x.stride)
        if self._plane is not None:
            offset = b.add(offset, b.mul(self._plane, x.plane_stride))
        return b.at(x.scalar, x.address, offset)
