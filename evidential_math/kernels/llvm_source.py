"""Writes a graph as an LLVM function on explicit vectors.

A vector holds one value from each of several consecutive elements, so a formula with classes is
a few plain loops over K, and its sums need no shuffles.

The function is ``void kernel(i64* table)``. Any number of threads may call it at once: each takes
chunks of elements until none is left. The table holds the fields of `HEADER`, then four entries
for each input: its address, its strides over elements and over classes, and the address of its
gradient. It ends with a double for each chunk, the sum of its values. Outputs are contiguous.
"""

from .graph import REDUCTIONS, Graph, Node, Signature, ancestors
from .jit import ATTRIBUTES
from .llvm_arithmetic import TYPES, Assumptions, arithmetic
from .llvm_arrays import Array, Elements
from .llvm_builder import Builder, Maximum, Sum

# The first two count what threads have taken. "failed" is set if an assumption did not hold.
HEADER = "next_chunk", "next_scratch", "failed", "rows", "chunk", "classes", "values", "scratch"


class Source:
    """The IR of one kernel in `text`, and the scratch space that a thread needs for each class."""

    def __init__(self, signature: Signature) -> None:
        self._signature, self._graph = signature, Graph(signature)
        self._float = TYPES[self._graph.dtype]
        # A whole cache line at a time: the arrays are aligned alike and evict each other.
        self._ir = ir = Builder(lanes=16 if self._float == "float" else 8)
        self._values: dict[int, str] = {}  # of the nodes that are in scope
        self._homes: dict[int, tuple[list[str], str, str]] = {}  # of nodes from finished loops
        self._buffers: dict[object, int] = {}  # of scratch, each with a vector for each class
        self._write()
        self.scratch_bytes = len(self._buffers) * ir.lanes * self._graph.dtype.itemsize
        self.text = (
            f"@scratch_bytes = private constant i64 {self.scratch_bytes}\n"
            f"define void @kernel(ptr %table) {ATTRIBUTES} {{\n{ir.text()}\n}}\n"
        )

    def _write(self) -> None:
        ir, slots = self._ir, self._signature.slots
        places = [ir.at("i64", "%table", i) for i in range(len(HEADER) + 4 * len(slots) + 1)]
        shared = dict(zip(HEADER[:3], places, strict=False))
        entries = [ir.let(f"load i64, ptr {place}") for place in places[3:-1]]
        rows, chunk, self._classes, values, scratch, *entries = entries
        self._result = Array(TYPES[self._signature.dtype], ir.pointer(values), "1")
        self._inputs, self._gradients = [], []
        for i, slot in enumerate(slots):
            address, stride, class_stride, gradient = entries[4 * i : 4 * i + 4]
            self._inputs.append(Array(TYPES[slot.dtype], ir.pointer(address), stride, class_stride))
            per_class = i in self._signature.program.per_class
            stride = self._classes if per_class else str(len(self._columns(i)))
            self._gradients.append(Array(TYPES[slot.dtype], ir.pointer(gradient), stride))

        size = ir.let(f"mul i64 {ir.let('load i64, ptr @scratch_bytes')}, {self._classes}")
        offset = ir.let(f"mul i64 {ir.take(shared['next_scratch'])}, {size}")
        self._scratch = ir.at("i8", ir.pointer(scratch), offset)
        nodes = self._graph.schedule()
        self._compute([n for n in nodes if n.op == "input" and slots[int(n.data)].uniform])

        ir.emit("br label %next\nnext:")
        number = ir.take(shared["next_chunk"])
        start = ir.let(f"mul i64 {number}, {chunk}")
        ir.emit(f"br i1 {ir.let(f'icmp ult i64 {start}, {rows}')}, label %work, label %end\nwork:")
        total, self._assumptions = Sum(ir, self._float), Assumptions(ir, self._graph.dtype)
        stop = ir.minimum(ir.let(f"add i64 {start}, {chunk}"), rows)
        with ir.loop(start, stop, ir.lanes) as row:
            self._elements = Elements(ir, row, ir.let(f"sub i64 {stop}, 1"))
            self._vector(nodes, total, ir.let(f"sub i64 {stop}, {row}"))
        add, lanes_sum = ir.intrinsic("vector.reduce.fadd", "double"), total.wide()
        result = ir.let(f"call double {add}(double 0.0, {ir.vector('double')} {lanes_sum})")
        ir.emit(f"store double {result}, ptr {ir.at('double', places[-1], number)}")
        ir.emit(f"br i1 {self._assumptions.broken()}, label %fail, label %next\nfail:")
        for name, stored in ("failed", "1"), ("next_chunk", rows):
            ir.emit(f"store atomic i64 {stored}, ptr {shared[name]} monotonic, align 8")
        ir.emit("br label %end\nend:\nret void")

    def _vector(self, nodes: list[Node], total: Sum, left: str) -> None:
        """Compute and store one vector of elements, of which so many are left in the chunk."""
        ir, graph = self._ir, self._graph
        per_class = self._signature.program.per_class
        # All loads before the arithmetic and all stores after it, or their branches would cut it.
        for i in (int(n.data) for n in nodes if n.op == "input" and n.per_class):
            self._elements.transpose(self._inputs[i], self._classes, self._buffer(("input", i)))
        self._loaded: dict[int, str] = {}
        self._compute([n for n in nodes if n.op == "input" and not n.per_class])
        for stage in range(1, max(n.stage for n in nodes) + 1):
            self._class_loop([n for n in nodes if n.op in REDUCTIONS and n.stage == stage], {})
        if stored := {i: node for i, node in graph.gradients.items() if i in per_class}:
            self._class_loop([], stored)
        self._compute([graph.value, *(n for i, n in graph.gradients.items() if i not in stored)])
        outputs = [
            (self._gradients[i], [self._gradient(j) for j in self._columns(i)])
            for i in graph.gradients
            if i not in stored and i == self._columns(i)[0]
        ]
        value = self._value(graph.value)
        if self._signature.total:
            total.add(ir.select(ir.first_lanes(left), self._float, value, "zeroinitializer"))
        else:
            outputs.append((self._result, [ir.convert(value, self._float, self._result.scalar)]))
        self._elements.store(outputs)
        for i in stored:
            buffer = self._buffer(("gradient", i))
            self._elements.transpose(self._gradients[i], self._classes, buffer, back=True)

    def _columns(self, i: int) -> range:
        """The inputs that are interleaved with input i."""
        interleaved = range(self._signature.interleaved)
        return interleaved if i in interleaved else range(i, i + 1)

    def _gradient(self, i: int) -> str:
        value = self._value(self._graph.gradients[i])
        return self._ir.convert(value, self._float, self._gradients[i].scalar)

    def _class_loop(self, reductions: list[Node], gradients: dict[int, Node]) -> None:
        """One pass over the classes, which makes some reductions and some gradients."""
        ir, roots = self._ir, [n.args[0] for n in reductions] + list(gradients.values())
        self._compute([n for n in ancestors(roots, self._is_known) if not n.per_class])
        running = [(Sum if n.op == "class_sum" else Maximum)(ir, self._float) for n in reductions]
        outside = set(self._values)
        with ir.loop("0", self._classes, 1) as self._k:
            self._compute(roots)
            for node, reduction in zip(reductions, running, strict=True):
                reduction.add(self._value(node.args[0]))
            for i in gradients:
                scalar = self._gradients[i].scalar
                ir.store(self._gradient(i), scalar, self._entry(("gradient", i), scalar, self._k))
            for number in self._values.keys() - outside:
                self._homes.setdefault(number, (ir.lines, self._values.pop(number), self._k))
        for node, reduction in zip(reductions, running, strict=True):
            self._values[node.number] = reduction.result()

    def _is_known(self, node: Node) -> bool:
        worth_keeping = node.kind == "float" and node.op not in ("class_index", "input", "assume")
        return node.number in self._values or (node.number in self._homes and worth_keeping)

    def _compute(self, roots: list[Node]) -> None:
        for node in ancestors(roots, self._is_known):
            self._values[node.number] = self._instruction(node)

    def _value(self, node: Node) -> str:
        """A node's value; if an earlier loop computed it, that loop now leaves it in scratch."""
        ir = self._ir
        if node.number not in self._values:
            if node.number not in self._buffers:
                here, (ir.lines, name, k) = ir.lines, self._homes[node.number]
                ir.store(name, self._float, self._entry(node.number, self._float, k))
                ir.lines = here
            place = self._entry(node.number, self._float, self._k)
            self._values[node.number] = ir.load(self._float, place)
        return self._values[node.number]

    def _buffer(self, key: object) -> str:
        ir, number = self._ir, self._buffers.setdefault(key, len(self._buffers))
        return ir.at(
            ir.vector(self._float), self._scratch, ir.let(f"mul i64 {self._classes}, {number}")
        )

    def _entry(self, key: object, scalar: str, k: str) -> str:
        return self._ir.at(self._ir.vector(scalar), self._buffer(key), k)

    def _instruction(self, node: Node) -> str:
        ir = self._ir
        if node.op == "input":
            return ir.convert(self._load(node), self._inputs[int(node.data)].scalar, self._float)
        if node.op in ("class_index", "class_count"):
            integer = self._k if node.per_class else self._classes
            return ir.splat(ir.let(f"sitofp i64 {integer} to {self._float}"), self._float)
        operands = [self._value(arg) for arg in node.args]
        if node.op == "assume":
            return self._assumptions.add(*operands)
        return arithmetic(ir, node, operands)

    def _load(self, node: Node) -> str:
        ir, i = self._ir, int(node.data)
        x = self._inputs[i]
        if self._signature.slots[i].uniform:
            return ir.splat(ir.let(f"load {x.scalar}, ptr {x.address}"), x.scalar)
        if node.per_class:
            return ir.load(x.scalar, self._entry(("input", i), x.scalar, self._k))
        if i not in self._loaded:
            columns = self._columns(i)
            vectors = self._elements.load(self._inputs[columns[0]], len(columns))
            self._loaded.update(zip(columns, vectors, strict=True))
        return self._loaded[i]
