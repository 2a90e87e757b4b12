"""Turns the nodes of a graph into LLVM instructions, for the loss kernels and for the trainer.

A vector holds one value from each of several elements, and each class has a vector of its own, so
a sum over the classes needs no shuffles.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from llvmlite.ir import Block, IntType, Value, VectorType

from ..graph import REDUCTIONS, Node, ancestors
from .arrays import Scratch
from .builder import FLOAT, I32, I64, Builder, Index, uniform
from .reductions import Maximum, Sum

_FLOAT_OPERATIONS = {
    "add": Builder.fadd,
    "sub": Builder.fsub,
    "mul": Builder.fmul,
    "div": Builder.fdiv,
    "neg": Builder.fneg,
    "fma": Builder.multiply_add,
    "where": Builder.select,
}
_INTEGER_OPERATIONS = {
    "add": Builder.add,
    "sub": Builder.sub,
    "and": Builder.and_,
    "or": Builder.or_,
    "shl": Builder.shl,
    "shr": Builder.lshr,
}
_INTRINSICS = {"abs": "fabs", "floor": "floor", "sqrt": "sqrt"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}


class Walker:
    """Writes each node once, or once for each class if it differs between the classes.

    Args:
        builder: Where the instructions go.
        vector: The type to compute in.
        classes: K.
        read: Gives the vector of an input from its position and a class or an entry, which is 0
            for an input without a last axis.
    """

    def __init__(
        self,
        builder: Builder,
        vector: VectorType,
        classes: Index,
        read: Callable[[int, Index], Value],
    ) -> None:
        self._builder, self._classes, self._read = builder, classes, read
        integers = VectorType(I32 if vector.element == FLOAT else I64, vector.count)
        self._types = {"float": vector, "int": integers}
        self._values: dict[tuple[int, Index], Value] = {}  # by the node's number and the class
        self._margins = builder.variable(integers, integers(0))  # the bitwise or of all of them

    def compute(self, roots: Sequence[Node]) -> None:
        """Write these nodes, and those that they need and that are not written yet."""
        for node in ancestors(roots, self._is_known):
            for k in self._current_classes() if node.per_class else [0]:
                self._values[node.number, k] = self._instruction(node, k)

    def value(self, node: Node, k: Index = 0) -> Value:
        """The vector of a computed node, for class k."""
        return self._values[node.number, k if node.per_class else 0]

    def assumption_failed(self) -> Value:
        """Whether a margin of `Node.assuming` was negative in any lane, which voids the results."""
        b, integers = self._builder, self._types["int"]
        negative = b.icmp_signed("<", b.load(self._margins), integers(0))
        bits = b.bitcast(negative, IntType(integers.count))
        return b.icmp_unsigned("!=", bits, bits.type(0))

    def _current_classes(self) -> Sequence[Index]:
        return range(self._classes)

    def _is_known(self, node: Node) -> bool:
        return (node.number, 0) in self._values

    def _instruction(self, node: Node, k: Index) -> Value:
        b, vector = self._builder, self._types["float"]
        if node.op in REDUCTIONS:
            terms = [self.value(node.args[0], j) for j in self._current_classes()]
            return functools.reduce(b.fadd if node.op == "class_sum" else b.larger, terms)
        operands = [self.value(arg, k) for arg in node.args]
        match node.op:
            case "input":
                return b.convert(self._read(int(node.data), k), vector.element)
            case "entry":
                return b.convert(self._read(*node.data), vector.element)
            case "constant":
                return uniform(self._types[node.kind], node.data)
            case "class_index" | "class_count":
                number = k if node.per_class else self._classes
                if isinstance(number, int):
                    return vector(number)
                return b.splat(b.sitofp(number, vector.element), vector.count)
            case "assume":
                value, margin = operands
                b.store(b.or_(b.load(self._margins), margin), self._margins)
                return value
            case "bitcast":
                return b.bitcast(*operands, self._types[node.kind])
            case "ne":  # the only comparison that holds for NaN
                return b.fcmp_unordered("!=", *operands)
            case op if op in _COMPARISONS:
                return b.fcmp_ordered(_COMPARISONS[op], *operands)
            case op if op in _INTRINSICS:
                return b.intrinsic(_INTRINSICS[op], *operands)
        operations = _FLOAT_OPERATIONS if node.kind == "float" else _INTEGER_OPERATIONS
        return operations[node.op](b, *operands)


class LoopingWalker(Walker):
    """A walker for a K that is known only when the code runs.

    Nodes with classes are written inside `class_loop`. If a later loop needs such a node again,
    the loop that computed it is made to leave it in the scratch space.
    """

    def __init__(
        self,
        builder: Builder,
        vector: VectorType,
        scratch: Scratch,
        read: Callable[[int, Index], Value],
    ) -> None:
        super().__init__(builder, vector, scratch.classes, read)
        self._scratch = scratch
        self._k: Value | None = None  # the counter of the loop that is being written
        # By a node's number: the body and the counter of the first loop that computed it.
        self._origins: dict[int, tuple[Block, Value]] = {}

    def reduce(self, nodes: Sequence[Node]) -> None:
        """Compute the sums and maxima among these nodes, with one loop for each stage."""
        b, vector = self._builder, self._types["float"]
        for stage in range(1, max(node.stage for node in nodes) + 1):
            due = [node for node in nodes if node.op in REDUCTIONS and node.stage == stage]
            running = [(Sum if node.op == "class_sum" else Maximum)(b, vector) for node in due]
            with self.class_loop([node.args[0] for node in due]) as k:
                for node, reduction in zip(due, running, strict=True):
                    reduction.add(self.value(node.args[0], k))
            for node, reduction in zip(due, running, strict=True):
                self._values[node.number, 0] = reduction.result()

    @contextmanager
    def class_loop(self, roots: Sequence[Node]) -> Iterator[Value]:
        """A loop over the classes k, in which ``value(root, k)`` has been computed."""
        self.compute([node for node in ancestors(roots, self._is_known) if not node.per_class])
        with self._builder.loop(0, self._classes) as self._k:
            self.compute(roots)
            yield self._k
            for number, k in self._values:
                if k is self._k:
                    self._origins.setdefault(number, (self._builder.block, k))
        self._k = None

    def value(self, node: Node, k: Index = 0) -> Value:
        b, vector, number = self._builder, self._types["float"], node.number
        if node.per_class and (number, k) not in self._values:
            if number not in self._scratch:
                body, earlier = self._origins[number]
                with b.goto_block(body):
                    place = self._scratch.entry(number, vector, earlier)
                    b.write(self._values[number, earlier], place)
            self._values[number, k] = b.read(vector, self._scratch.entry(number, vector, k))
        return super().value(node, k)

    def _current_classes(self) -> Sequence[Index]:
        return [self._k]

    def _is_known(self, node: Node) -> bool:
        if not node.per_class:
            return super()._is_known(node)
        # Scratch holds floats only, and these three cost no more to repeat than to load.
        worth_keeping = node.kind == "float" and node.op not in ("class_index", "input", "assume")
        in_this_loop = (node.number, self._k) in self._values
        return in_this_loop or (worth_keeping and node.number in self._origins)
