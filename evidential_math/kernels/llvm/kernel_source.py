"""Writes a loss kernel: the loop that feeds tensors through a graph and stores the results.

The function is ``void kernel(i64* table)``. Any number of threads may call it at once: each takes
chunks of elements until none is left. The table holds the fields of `HEADER`, then four entries
for each input: its address, its strides over elements and over classes, and the address of its
gradient. It ends with a double for each chunk, the sum of its values. Outputs are contiguous.

With planes an input has two more entries, its own and its gradient's strides over the planes, and
the number of elements in a plane follows the last input. "rows" then counts whole vectors for each
plane.
"""

from typing import Any

from llvmlite.ir import ArrayType, Value, VectorType

from ..graph import Graph, Signature
from . import halves
from .arrays import Array, Elements, Scratch
from .builder import DOUBLE, FLOAT, I16, I64, POINTER, TYPES, Builder, Index
from .reductions import Sum
from .walker import LoopingWalker

# The first two count the chunks and the parts of the scratch space that threads have taken.
# "failed" is set if an assumption of a moderate program did not hold.
# "callees" is the address of the addresses of `KernelSource.callees`, which differ by process.
HEADER = (
    *("next_chunk", "next_scratch", "failed"),
    *("rows", "chunk", "classes", "values", "scratch", "callees"),
)


class KernelSource:
    """The IR `function` of a signature, its `lanes`, and a thread's `scratch_bytes` per class."""

    def __init__(self, signature: Signature) -> None:
        self._signature, self._graph = signature, Graph(signature)
        self._per_class, self._widths = self._graph.looped, signature.program.widths
        self._nodes = self._graph.schedule()
        # A vector fills a cache line. The tensors are aligned alike and evict each other from the
        # cache, so a line that was used only in part would have to be fetched again.
        self.lanes = Scratch.LINE // self._graph.dtype.itemsize
        self._vector = VectorType(TYPES[self._graph.dtype], self.lanes)
        self._builder = Builder("kernel", POINTER)
        self.function = self._builder.function
        self.callees: list[Any] = []
        self._read_table()
        self._take_chunks()
        self.scratch_bytes = self._scratch.bytes_per_class

    def _read_table(self) -> None:
        b, slots, planes = self._builder, self._signature.slots, self._signature.planes
        each = 6 if planes else 4
        size = len(HEADER) + each * len(slots) + planes
        places = [b.at(I64, self.function.args[0], i) for i in range(size + 1)]
        self._next_chunk, next_scratch, self._failed, *fields, self._chunk_sums = places
        self._rows, self._chunk, classes, values, scratch, callees, *entries = (
            b.read(I64, field) for field in fields
        )
        self._callees = b.inttoptr(callees, POINTER)
        self._inner = entries[-1] if planes else I64(0)
        scalar, values = TYPES[self._signature.dtype], b.inttoptr(values, POINTER)
        self._values = Array(scalar, values, I64(1), plane_stride=self._inner)
        self._inputs, self._gradients = [], []
        for i, slot in enumerate(slots):
            address, stride, class_stride, gradient, *across = entries[each * i : each * (i + 1)]
            scalar = TYPES[slot.dtype]
            address, gradient = b.inttoptr(address, POINTER), b.inttoptr(gradient, POINTER)
            self._inputs.append(Array(scalar, address, stride, class_stride, *across[:1]))
            width = self._widths.get(i, len(self._columns(i)))
            stride = classes if i in self._per_class else I64(width)
            strides = (I64(1), self._inner, across[1]) if planes else (stride,)
            self._gradients.append(Array(scalar, gradient, *strides))
        self._scratch = Scratch(b, b.inttoptr(scratch, POINTER), self._take(next_scratch), classes)

    def _address_of(self, callee: Any) -> Value:
        if callee not in self.callees:
            self.callees.append(callee)
        b = self._builder
        return b.read(I64, b.at(I64, self._callees, self.callees.index(callee)))

    def _take(self, counter: Value) -> Value:
        """The next number from a counter that the threads share."""
        return self._builder.atomic_rmw("add", counter, I64(1), "monotonic")

    def _take_chunks(self) -> None:
        b, lanes = self._builder, self._vector.count
        self._loaded = {  # the vectors of the inputs without classes
            i: b.convert(b.splat(b.read(x.scalar, x.address), lanes), self._vector.element)
            for i, x in enumerate(self._inputs)
            if self._signature.slots[i].uniform
        }
        take = b.append_basic_block()
        b.branch(take)
        b.position_at_end(take)
        number = self._take(self._next_chunk)
        start = b.mul(number, self._chunk)
        with b.if_then(b.icmp_unsigned("<", start, self._rows)):
            total = Sum(b, self._vector)
            self._walker = LoopingWalker(b, self._vector, self._scratch, self._read_input)
            stop = b.minimum(b.add(start, self._chunk), self._rows)
            with b.loop(start, stop, lanes) as row:
                plane, first, end = self._located(row, stop)
                last = b.sub(end, I64(1))
                self._elements = Elements(b, lanes, first, last, plane, self._address_of)
                self._compute_vector(total, b.sub(end, first))
            sums = total.in_float64()
            result = b.intrinsic("vector.reduce.fadd", DOUBLE(0), sums, result=DOUBLE)
            b.write(result, b.at(DOUBLE, self._chunk_sums, number))
            with b.if_then(b.not_(self._walker.assumption_failed())):
                b.branch(take)
            b.publish(I64(1), self._failed)
            b.publish(self._rows, self._next_chunk)  # stops the other threads
        b.ret_void()

    def _located(self, row: Value, stop: Value) -> tuple[Value | None, Value, Value]:
        """A vector's plane, its first element there, and where the elements end."""
        if not self._signature.planes:
            return None, row, stop
        b = self._builder
        padded = b.and_(b.add(self._inner, I64(self.lanes - 1)), I64(-self.lanes))
        return b.udiv(row, padded), b.urem(row, padded), self._inner

    def _compute_vector(self, total: Sum, remaining: Value) -> None:
        """Compute and store one vector of elements, of which so many remain."""
        b, graph, walker, scratch = self._builder, self._graph, self._walker, self._scratch
        # All loads come before the arithmetic and all stores after it. They have branches, and
        # LLVM schedules instructions only within the stretches between branches.
        inputs = [node for node in self._nodes if node.op == "input"]
        for i in (int(node.data) for node in inputs if node.per_class):
            self._elements.transpose(self._inputs[i], scratch.classes, scratch.buffer(("input", i)))
        self._entries = {i: self._on_stack(i) for i in self._widths}
        for i, buffer in self._entries.items():
            self._elements.transpose(self._inputs[i], self._widths[i], buffer)
        walker.compute([node for node in inputs if not node.per_class])

        walker.reduce(self._nodes)
        by_class = {i: node for i, node in graph.gradients.items() if i in self._per_class}
        by_element = {i: node for i, node in graph.gradients.items() if i not in by_class}
        if by_class:
            with walker.class_loop(list(by_class.values())) as k:
                for i in by_class:
                    gradient = self._gradient(i, k)
                    b.write(gradient, scratch.entry(("gradient", i), gradient.type, k))
        walker.compute([node for node in graph.results() if not node.per_class])
        for i, nodes in graph.entries.items():  # in the place of the input, which has been read
            for j, node in enumerate(nodes):
                entry = self._as_stored(i, walker.value(node))
                b.write(entry, b.at(entry.type, self._entries[i], j))

        outputs = [
            (self._gradients[i], [self._gradient(j) for j in self._columns(i)])
            for i in by_element
            if i == self._columns(i)[0]
        ]
        value = walker.value(graph.value)
        if self._signature.total:
            total.add(b.keep_first(value, remaining))
        else:
            outputs.append((self._values, [b.convert(value, self._values.scalar)]))
        self._elements.store(outputs)
        for i in by_class:
            buffer = scratch.buffer(("gradient", i))
            self._elements.transpose(self._gradients[i], scratch.classes, buffer, back=True)
        for i in graph.entries:
            self._elements.transpose(
                self._gradients[i], self._widths[i], self._entries[i], back=True
            )

    def _on_stack(self, i: int) -> Value:
        """A buffer with a vector for each entry of input i."""
        vector = VectorType(self._inputs[i].scalar, self._vector.count)
        return self._builder.variable(ArrayType(vector, self._widths[i]))

    def _columns(self, i: int) -> range:
        """The inputs that are the columns of one array with input i, or else i alone."""
        interleaved = range(self._signature.interleaved)
        return interleaved if i in interleaved else range(i, i + 1)

    def _read_input(self, i: int, k: Index) -> Value:
        b, vector = self._builder, VectorType(self._inputs[i].scalar, self._vector.count)
        if i in self._per_class:
            value = b.read(vector, self._scratch.entry(("input", i), vector, k))
        elif i in self._widths:
            value = b.read(vector, b.at(vector, self._entries[i], k))
        else:
            if i not in self._loaded:
                columns = self._columns(i)
                vectors = self._elements.load(self._inputs[columns[0]], len(columns))
                self._loaded.update(zip(columns, vectors, strict=True))
            value = self._loaded[i]
        dtype = self._signature.slots[i].dtype
        return halves.widened(b, value, dtype) if vector.element == I16 else value

    def _gradient(self, i: int, k: Index = 0) -> Value:
        return self._as_stored(i, self._walker.value(self._graph.gradients[i], k))

    def _as_stored(self, i: int, gradient: Value) -> Value:
        b, scalar = self._builder, self._gradients[i].scalar
        if scalar == I16:
            return halves.narrowed(b, b.convert(gradient, FLOAT), self._signature.slots[i].dtype)
        return b.convert(gradient, scalar)
