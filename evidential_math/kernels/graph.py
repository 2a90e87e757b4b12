"""Records a program as a graph of machine operations, from which the kernels are generated."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch

from . import elementary
from .program import Program

Kind = Literal["float", "int", "bool"]
REDUCTIONS = ("class_sum", "class_max")


class Slot(NamedTuple):
    """What a kernel is specialised on, for one input."""

    dtype: torch.dtype
    uniform: bool  # one value for all elements, on the host
    gradient: bool


class Signature(NamedTuple):
    """Everything that selects a kernel."""

    program: Program
    slots: tuple[Slot, ...]
    dtype: torch.dtype  # of the result
    total: bool  # sum the values, and do not store them
    interleaved: int = 0  # so many inputs are the columns of one array, as are their gradients
    planes: bool = False  # whether the elements have two axes, as in `planes`


def _operator(op: str, kind: Kind | None = None, *, swap: bool = False) -> Callable[..., Node]:
    def method(self: Node, other: Node | float) -> Node:
        other = self.graph.lift(other, self.kind)
        return self.graph.add(op, kind or self.kind, *((other, self) if swap else (self, other)))

    return method


@dataclass(eq=False, repr=False)
class Node:
    """One operation. It offers what `evidential_math.special.ops` asks of an operand."""

    graph: Graph
    number: int
    op: str
    kind: Kind
    args: tuple[Node, ...]
    data: Any  # a constant's value, an input's position, or an entry's position and index
    per_class: bool
    stage: int  # how many reductions over the classes, one after the other, it waits for

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __lt__, __le__ = _operator("lt", "bool"), _operator("le", "bool")
    __gt__, __ge__ = _operator("gt", "bool"), _operator("ge", "bool")
    __eq__ = _operator("eq", "bool")  # type: ignore[assignment]
    __ne__ = _operator("ne", "bool")  # type: ignore[assignment]
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")

    log, log1p, exp = elementary.log, elementary.log1p, elementary.exp
    moderate_exp, unit_log1p = elementary.moderate_exp, elementary.unit_log1p

    @property
    def dtype(self) -> torch.dtype:
        return self.graph.dtype

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value; use `where`")

    def __neg__(self) -> Node:
        return self.graph.add("neg", "float", self)

    def __abs__(self) -> Node:
        return self.graph.add("abs", "float", self)

    def sqrt(self) -> Node:
        return self.graph.add("sqrt", "float", self)

    def assuming(self, margin: Node) -> Node:
        """This value, in a moderate program whose results are void if the margin is negative."""
        return self.graph.add(
            "assume", "float", self, margin if margin.kind == "int" else margin.to_bits()
        )

    def detach(self) -> Node:
        return self

    def floor(self) -> Node:
        return self.graph.add("floor", "float", self)

    def to_bits(self) -> Node:
        return self.graph.add("bitcast", "int", self)

    def from_bits(self) -> Node:
        return self.graph.add("bitcast", "float", self)

    def constant(self, value: float) -> Node:
        return self.graph.lift(value)

    def where(self, a: Node | float, b: Node | float) -> Node:
        return self.graph.add("where", "float", self, self.graph.lift(a), self.graph.lift(b))

    def multiply_add(self, a: Node | float, c: Node | float) -> Node:
        return self.graph.add("fma", "float", self, self.graph.lift(a), self.graph.lift(c))

    def class_sum(self) -> Node:
        return self.graph.add("class_sum", "float", self)

    def class_max(self) -> Node:
        return self.graph.add("class_max", "float", self)

    def class_count(self) -> Node:
        classes = self.graph.classes
        return self.constant(classes) if classes else self.graph.add("class_count", "float")

    def class_index(self) -> Node:
        if classes := self.graph.classes:
            return self.graph.join([self.constant(k) for k in range(classes)])
        return self.graph.add("class_index", "float", per_class=True)


class Graph:
    """The operations of one kernel, in an order in which they can run, each of them once.

    Attributes:
        classes: K, if an adapter fixes it. No operation then has classes: a value that has is a
            "join" of one node for each, which no result depends on.
        looped: The positions of the inputs whose classes a kernel loops over.
        gradients: A node for each input that needs a gradient, unless it is in `entries`.
        entries: A node for each entry of a last axis of fixed length, likewise.
    """

    def __init__(self, signature: Signature) -> None:
        program, widths = signature.program, signature.program.widths
        self.dtype = torch.float64 if program.wide else signature.dtype
        self.moderate = program.moderate
        self.classes = None if program.adapter is None else program.adapter.classes
        self.looped = [] if self.classes else program.per_class
        self._nodes: dict[tuple[object, ...], Node] = {}
        inputs = [
            self.join([self.add("entry", "float", data=(i, j)) for j in range(widths[i])])
            if i in widths
            else self.add("input", "float", data=i, per_class=i in self.looped)
            for i in range(len(signature.slots))
        ]
        value, gradients = program.run(*inputs)
        needed = {
            i: self.constant(0.0, "float") if gradient is None else gradient
            for i, (slot, gradient) in enumerate(zip(signature.slots, gradients, strict=True))
            if slot.gradient
        }
        self.value: Node = value
        self.gradients: dict[int, Node] = {i: x for i, x in needed.items() if i not in widths}
        self.entries = {i: self.split(x, widths[i]) for i, x in needed.items() if i in widths}

    def join(self, parts: Sequence[Node]) -> Node:
        return self._node("join", parts[0].kind, *parts) if len(parts) > 1 else parts[0]

    def split(self, x: Node, count: int) -> list[Node]:
        return list(x.args) if x.op == "join" else [x] * count

    def add(self, op: str, kind: Kind, *args: Node, data: Any = 0, per_class: bool = False) -> Node:
        if self.classes and op in REDUCTIONS:
            combine = Node.__add__ if op == "class_sum" else lambda a, b: (b > a).where(b, a)
            return functools.reduce(combine, self.split(args[0], self.classes))
        if counts := [len(arg.args) for arg in args if arg.op == "join"]:
            each = zip(*[self.split(arg, counts[0]) for arg in args], strict=True)
            return self.join([self._node(op, kind, *operands) for operands in each])
        return self._node(op, kind, *args, data=data, per_class=per_class)

    def _node(
        self, op: str, kind: Kind, *args: Node, data: Any = 0, per_class: bool = False
    ) -> Node:
        key = (op, kind, repr(data), *[arg.number for arg in args])
        if (node := self._nodes.get(key)) is None:
            stage = 0
            for arg in args:
                per_class, stage = per_class or arg.per_class, max(stage, arg.stage)
            if op in REDUCTIONS:
                per_class, stage = False, stage + 1
            node = Node(self, len(self._nodes), op, kind, args, data, per_class, stage)
            self._nodes[key] = node
        return node

    def constant(self, value: float, kind: Kind) -> Node:
        if kind == "float":
            value = ctypes.c_float(value).value if self.dtype == torch.float32 else float(value)
        return self._node("constant", kind, data=value)

    def lift(self, x: Node | float, kind: Kind = "float") -> Node:
        return x if isinstance(x, Node) else self.constant(x, kind)

    def results(self) -> list[Node]:
        """The value and the requested gradients."""
        entries = [node for nodes in self.entries.values() for node in nodes]
        return [self.value, *self.gradients.values(), *entries]

    def schedule(self) -> list[Node]:
        """Every operation that the results need."""
        return ancestors(self.results())


def ancestors(roots: Iterable[Node], known: Callable[[Node], bool] | None = None) -> list[Node]:
    """The roots and what they depend on, operands first, leaving out what is ``known``."""
    found: dict[int, Node] = {}
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node.number not in found and not (known and known(node)):
            found[node.number] = node
            pending += node.args
    return [found[number] for number in sorted(found)]
