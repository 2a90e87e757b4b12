"""Writes a graph as an LLVM function on explicit vectors.

A vector holds one value from each of several consecutive elements, so a formula with classes is
a few plain loops over K, and its sums need no shuffles. The last vector repeats the last element
in its spare lanes, which then store the same result again: no access is ever out of bounds.

The function is ``double kernel(i64* table, i64 start, i64 stop, void* scratch)``. It handles the
elements in [start, stop) and returns the sum of their values. The table holds K and the address
of the values, then four entries for each input: its address, its strides over elements and over
classes, and the address of its gradient. Outputs are contiguous.
"""

import torch

from .graph import REDUCTIONS, Graph, Node, Signature, ancestors
from .jit import ATTRIBUTES
from .llvm_arithmetic import TYPES, arithmetic
from .llvm_builder import Builder, Maximum, Sum


class Source:
    """The IR of one kernel in `text`, and the scratch space that it needs for each class."""

    def __init__(self, signature: Signature) -> None:
        self._signature, self._graph = signature, Graph(signature)
        self._float = TYPES[self._graph.dtype]
        # A whole cache line at a time: the arrays are aligned alike and evict each other. The
        # loops over classes keep an address for each lane, and there are registers for eight.
        wide = self._float == "float" and not signature.program.formula.per_class
        self._ir = Builder(lanes=16 if wide else 8)
        self._values: dict[int, str] = {}  # of the nodes that are in scope
        self._homes: dict[int, tuple[list[str], str, str]] = {}  # of nodes from finished loops
        self._spilled: dict[int, int] = {}
        self._write()
        self.scratch_bytes = len(self._spilled) * self._ir.lanes * self._graph.dtype.itemsize
        self.text = (
            "define double @kernel(ptr %table, i64 %start, i64 %stop, ptr noalias %scratch) "
            f"{ATTRIBUTES} {{\n{self._ir.text()}\n}}\n"
        )

    def _write(self) -> None:
        ir, graph, slots = self._ir, self._graph, self._signature.slots
        nodes, per_class = graph.schedule(), self._signature.program.formula.per_class
        entries = range(2 + 4 * len(slots))
        self._table = [ir.let(f"load i64, ptr {ir.at('i64', '%table', i)}") for i in entries]
        self._classes = self._table[0]
        self._compute([n for n in nodes if n.op == "input" and slots[int(n.data)].uniform])
        total, last = Sum(ir, self._float), ir.let("sub i64 %stop, 1")

        with ir.loop("%start", "%stop", ir.lanes) as row:
            lanes = [ir.let(f"add i64 {row}, {lane}") for lane in range(ir.lanes)]
            self._rows = [row, *(ir.minimum(i, last) for i in lanes[1:])]
            self._full = ir.let(f"icmp ule i64 {lanes[-1]}, {last}")
            for stage in range(1, max(n.stage for n in nodes) + 1):
                self._class_loop([n for n in nodes if n.op in REDUCTIONS and n.stage == stage], {})
            if stored := {i: node for i, node in graph.gradients.items() if i in per_class}:
                self._class_loop([], stored)
            # All arithmetic before any store, whose branch would cut it into separate blocks.
            others = {i: node for i, node in graph.gradients.items() if i not in per_class}
            self._compute([graph.value, *others.values()])
            for i, node in others.items():
                self._store(node, self._table[5 + 4 * i], slots[i].dtype)
            if self._signature.total:
                total.add(self._without_spare_lanes(self._value(graph.value), row))
            else:
                self._store(graph.value, self._table[1], self._signature.dtype)

        add, lanes_sum = ir.intrinsic("vector.reduce.fadd", "double"), total.wide()
        result = ir.let(f"call double {add}(double 0.0, {ir.vector('double')} {lanes_sum})")
        ir.emit(f"ret double {result}")

    def _class_loop(self, reductions: list[Node], gradients: dict[int, Node]) -> None:
        """One pass over the classes, which makes some reductions and stores some gradients."""
        ir, roots = self._ir, [n.args[0] for n in reductions] + list(gradients.values())
        self._compute([n for n in ancestors(roots, self._is_known) if not n.per_class])
        running = [(Sum if n.op == "class_sum" else Maximum)(ir, self._float) for n in reductions]
        outside = set(self._values)
        with ir.loop("0", self._classes, 1) as self._k:
            self._compute(roots)
            for node, reduction in zip(reductions, running, strict=True):
                reduction.add(self._value(node.args[0]))
            for i, node in gradients.items():
                dtype = self._signature.slots[i].dtype
                self._store(node, self._table[5 + 4 * i], dtype, per_class=True)
            for number in self._values.keys() - outside:
                self._homes.setdefault(number, (ir.lines, self._values.pop(number), self._k))
        for node, reduction in zip(reductions, running, strict=True):
            self._values[node.number] = reduction.result()

    def _is_known(self, node: Node) -> bool:
        worth_keeping = node.kind == "float" and node.op != "class_index"
        return node.number in self._values or (node.number in self._homes and worth_keeping)

    def _compute(self, roots: list[Node]) -> None:
        for node in ancestors(roots, self._is_known):
            self._values[node.number] = self._instruction(node)

    def _value(self, node: Node) -> str:
        """A node's value; if an earlier loop computed it, that loop now leaves it in scratch."""
        ir = self._ir
        if node.number not in self._values:
            if node.number not in self._spilled:
                self._spilled[node.number], here = len(self._spilled), ir.lines
                ir.lines, name, k = self._homes[node.number]
                ir.store(name, self._float, self._scratch(node, k))
                ir.lines = here
            self._values[node.number] = ir.load(self._float, self._scratch(node, self._k))
        return self._values[node.number]

    def _scratch(self, node: Node, k: str) -> str:
        ir = self._ir
        start = ir.let(f"mul i64 {self._classes}, {self._spilled[node.number]}")
        return ir.at(ir.vector(self._float), "%scratch", ir.let(f"add i64 {start}, {k}"))

    def _instruction(self, node: Node) -> str:
        ir = self._ir
        if node.op == "input":
            return self._load(node)
        if node.op in ("class_index", "class_count"):
            integer = self._k if node.per_class else self._classes
            return ir.splat(ir.let(f"sitofp i64 {integer} to {self._float}"), self._float)
        return arithmetic(ir, node, [self._value(arg) for arg in node.args])

    def _load(self, node: Node) -> str:
        ir, i = self._ir, int(node.data)
        slot = self._signature.slots[i]
        address, stride, class_stride = self._table[2 + 4 * i : 5 + 4 * i]
        scalar, base = TYPES[slot.dtype], ir.let(f"inttoptr i64 {address} to ptr")
        if slot.uniform:
            loaded = ir.splat(ir.let(f"load {scalar}, ptr {base}"), scalar)
        elif node.per_class:
            column = ir.at(scalar, base, ir.let(f"mul i64 {self._k}, {class_stride}"))
            loaded = ir.gather(scalar, self._lanes(scalar, column, stride))
        else:
            cell, unit = ir.cell(ir.vector(scalar)), ir.let(f"icmp eq i64 {stride}, 1")
            for dense in ir.branches(ir.let(f"and i1 {unit}, {self._full}")):
                if dense:
                    ir.write(cell, ir.load(scalar, ir.at(scalar, base, self._rows[0])))
                else:
                    ir.write(cell, ir.gather(scalar, self._lanes(scalar, base, stride)))
            loaded = ir.read(cell)
        return ir.convert(loaded, scalar, self._float)

    def _store(self, node: Node, address: str, dtype: torch.dtype, per_class: bool = False) -> None:
        ir, scalar = self._ir, TYPES[dtype]
        value = ir.convert(self._value(node), self._float, scalar)
        base = ir.let(f"inttoptr i64 {address} to ptr")
        if per_class:
            column = ir.at(scalar, base, self._k)
            ir.scatter(value, scalar, self._lanes(scalar, column, self._classes))
            return
        for dense in ir.branches(self._full):
            if dense:
                ir.store(value, scalar, ir.at(scalar, base, self._rows[0]))
            else:
                ir.scatter(value, scalar, self._lanes(scalar, base, "1"))

    def _lanes(self, scalar: str, base: str, stride: str) -> list[str]:
        """The address of each lane's element."""
        return [
            self._ir.at(scalar, base, self._ir.let(f"mul i64 {i}, {stride}")) for i in self._rows
        ]

    def _without_spare_lanes(self, value: str, row: str) -> str:
        ir = self._ir
        used = ir.first_lanes(ir.let(f"sub i64 %stop, {row}"))
        return ir.select(used, self._float, value, "zeroinitializer")
