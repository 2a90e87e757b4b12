"""Writes whole epochs of a network's training as one LLVM function.

It is ``void train(state, powers, scratch, x, y, order, rates, epochs, n, batch, decay, lambda)``.
``state`` has four rows of `Source.size` floats: the weights, their gradient, and Adam's two
moments. ``powers`` has β₁ᵗ and β₂ᵗ as doubles. For each epoch, ``order`` has a permutation of the n
examples and ``rates`` a double. A batch is taken in tiles, whose activations stay in the cache.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence

import torch

from ...formulas.definition import Formula
from ...kernels.graph import Graph, Node, Signature, Slot, ancestors
from ...kernels.jit import ATTRIBUTES
from ...kernels.llvm_arithmetic import Assumptions, arithmetic
from ...kernels.program import Program, Summand
from .base import BETAS, EPSILON
from .network import Network
from .panels import LANES, Matrix, Panels

_TILE = 64
_HEAD = (
    "define void @train(ptr noalias %state, ptr noalias %powers, ptr noalias %scratch, ptr %x, "
    "ptr %y, ptr %order, ptr %rates, i64 %epochs, i64 %n, i64 %batch, float %decay, "
    "float %lambda)"
)


def _graph(program: Program, differentiated: int, inputs: int) -> Graph:
    slots = tuple(Slot(torch.float32, False, i < differentiated) for i in range(inputs))
    return Graph(Signature(program, slots, torch.float32, False))


class Source:
    """The IR in `text`, the length `size` of a row of the state, and the floats of `scratch`."""

    def __init__(self, network: Network) -> None:
        self._network, self._ir = network, Panels()
        ir, self.scratch = self._ir, 0
        sizes = [size for m, n in itertools.pairwise(network.widths) for size in (n * m, n)]
        self.size = -(-sum(sizes) // LANES) * LANES
        starts = [0, *itertools.accumulate(sizes[:-1])]
        self._weights, self._gradients = (
            [ir.at("float", "%state", row * self.size + start) for start in starts]
            for row in (0, 1)
        )
        self._units = [self._allocate(width) for width in network.widths]
        # The slopes of the activations, which the backward pass turns into ∂loss/∂(their input).
        self._deltas = [self._allocate(width) for width in network.widths[1:]]
        self._targets, self._shares = self._allocate(1), self._allocate(1)

        with ir.loop("0", "%epochs", 1) as epoch:
            order = ir.at("i64", "%order", ir.let(f"mul i64 {epoch}, %n"))
            with ir.loop("0", "%n", "%batch") as start:
                size = ir.minimum(ir.let(f"sub i64 %n, {start}"), "%batch")
                share = ir.let(f"fdiv float 1.0, {ir.let(f'sitofp i64 {size} to float')}")
                with ir.loop("0", size, _TILE) as done:
                    rows = ir.at("i64", order, ir.let(f"add i64 {start}, {done}"))
                    self._gather(rows, ir.minimum(ir.let(f"sub i64 {size}, {done}"), _TILE), share)
                    self._differentiate()
                self._adam(ir.let(f"load double, ptr {ir.at('double', '%rates', epoch)}"))
        self.text = f"{_HEAD} {ATTRIBUTES} {{\n{ir.text()}\nret void\n}}\n"

    def _allocate(self, width: int) -> Matrix:
        matrix = Matrix(self._ir.at("float", "%scratch", self.scratch), width)
        self.scratch += width * _TILE + LANES  # the gap spreads the matrices over the cache's sets
        return matrix

    def _gather(self, rows: str, size: str, share: str) -> None:
        """Copy a tile's examples. The last panel repeats the last example, with the share 0."""
        ir, inputs = self._ir, self._units[0]
        ir.count = ir.let(f"udiv i64 {ir.let(f'add i64 {size}, {LANES - 1}')}, {LANES}")
        last = ir.let(f"sub i64 {size}, 1")
        with ir.loop("0", ir.count, 1) as panel:
            first, home = ir.index((panel, LANES)), ir.unit(inputs, panel, 0)
            with ir.loop("0", str(LANES), 1) as lane:
                i = ir.let(f"add i64 {first}, {lane}")
                row = ir.let(f"load i64, ptr {ir.at('i64', rows, ir.minimum(i, last))}")
                with ir.loop("0", str(inputs.width), 1) as feature:
                    source = ir.at("float", "%x", ir.index((row, inputs.width), (feature, 1)))
                    self._copy(source, ir.at("float", home, ir.index((feature, LANES), (lane, 1))))
                self._copy(ir.at("float", "%y", row), ir.at("float", self._targets.address, i))
            used = ir.first_lanes(ir.let(f"sub i64 {size}, {first}"))
            shares = ir.select(used, "float", ir.splat(share, "float"), "zeroinitializer")
            ir.store(shares, "float", ir.unit(self._shares, panel, 0))

    def _copy(self, source: str, target: str) -> None:
        self._ir.emit(f"store float {self._ir.let(f'load float, ptr {source}')}, ptr {target}")

    def _differentiate(self) -> None:
        """Add a tile's share to the gradient."""
        ir, units, deltas = self._ir, self._units, self._deltas
        for i, delta in enumerate(deltas):
            ir.forward(units[i + 1], self._weights[2 * i], self._weights[2 * i + 1], units[i])
            if delta is not deltas[-1]:
                self._activate(self._network.activations[i], units[i + 1], delta)
        with ir.loop("0", ir.count, 1) as panel:
            self._loss(panel)
        for i in reversed(range(len(deltas))):
            ir.accumulate(self._gradients[2 * i], deltas[i], units[i])
            ir.accumulate(self._gradients[2 * i + 1], deltas[i], None)
            if i > 0:
                ir.backward(deltas[i - 1], self._weights[2 * i], deltas[i])

    def _activate(self, activation: Formula, units: Matrix, slopes: Matrix) -> None:
        ir, graph = self._ir, _graph(Program((Summand(activation),), (None,)), 1, 1)
        # Two panels at a time hide the latency of the polynomials. The gap takes any excess.
        with (
            ir.vectors_of(2 * LANES),
            ir.loop("0", ir.index((ir.count, units.width * LANES)), ir.lanes) as i,
        ):
            places = [ir.at("float", matrix.address, i) for matrix in (units, slopes)]
            value = self._evaluate(
                [graph.value, graph.gradients[0]], [[ir.load("float", places[0])]]
            )
            for node, place in zip((graph.value, graph.gradients[0]), places, strict=True):
                ir.store(value(node, 0), "float", place)

    def _loss(self, panel: str) -> None:
        """Store the gradient of the batch's mean loss in the raw outputs."""
        ir, (*_, program, outputs) = self._ir, self._network
        inputs = [
            [
                ir.load("float", ir.unit(self._units[-1], panel, i))
                if i >= 0
                else "zeroinitializer"
                for i in own
            ]
            for own in outputs
        ]
        inputs += (
            [ir.load("float", ir.unit(self._targets, panel, 0))],
            [ir.splat("%lambda", "float")],
        )
        count = len(program.links)
        share = ir.load("float", ir.unit(self._shares, panel, 0))
        self._assumptions = Assumptions(ir, torch.float32)

        def store(moderate: bool) -> None:
            graph = _graph(dataclasses.replace(program, moderate=moderate), len(outputs), count)
            value = self._evaluate(list(graph.gradients.values()), inputs)
            for node, own in zip(graph.gradients.values(), outputs, strict=True):
                for k, i in enumerate(own):
                    if i >= 0:
                        gradient = ir.apply("fmul", "float", value(node, k), share)
                        ir.store(gradient, "float", ir.unit(self._deltas[-1], panel, i))

        store(moderate=True)
        for broken in ir.branches(self._assumptions.broken()):
            if broken:
                store(moderate=False)

    def _evaluate(
        self, roots: list[Node], inputs: Sequence[Sequence[str]]
    ) -> Callable[[Node, int], str]:
        """Compute nodes with the classes written out; returns a node's value for a class."""
        ir, classes = self._ir, range(len(inputs[0]))
        values: dict[int, list[str]] = {}

        def value(node: Node, k: int) -> str:
            return values[node.number][k if node.per_class else 0]

        def larger(a: str, b: str) -> str:
            return ir.select(ir.apply("fcmp ogt", "float", b, a), "float", b, a)

        def instruction(node: Node, k: int) -> str:
            match node.op:
                case "input":
                    return inputs[int(node.data)][k]
                case "assume":
                    return self._assumptions.add(*(value(arg, k) for arg in node.args))
                case "class_index" | "class_count":
                    return ir.literal(k if node.per_class else len(classes), "float")
                case "class_sum" | "class_max":
                    add = functools.partial(ir.apply, "fadd", "float")
                    terms = [value(node.args[0], j) for j in classes]
                    return functools.reduce(add if node.op == "class_sum" else larger, terms)
            return arithmetic(ir, node, [value(arg, k) for arg in node.args])

        for node in ancestors(roots):
            values[node.number] = [
                instruction(node, k) for k in (classes if node.per_class else [0])
            ]
        return value

    def _adam(self, rate: str) -> None:
        """One step of `torch.optim.Adam`, which also clears the gradient."""
        ir, corrections = self._ir, []
        for i, beta in enumerate(BETAS):
            place = ir.at("double", "%powers", i)
            power = ir.let(f"fmul double {ir.let(f'load double, ptr {place}')}, {ir.bits(beta)}")
            # Flushed, since a subnormal power would never reach 0, and is slow.
            small = ir.let(f"fcmp olt double {power}, {ir.bits(1e-30)}")
            power = ir.let(f"select i1 {small}, double 0.0, double {power}")
            ir.emit(f"store double {power}, ptr {place}")
            corrections.append(ir.let(f"fsub double 1.0, {power}"))
        step, unbias = (
            ir.splat(ir.let(f"fptrunc double {ir.let(f'fdiv double {a}, {b}')} to float"), "float")
            for a, b in zip((rate, "1.0"), corrections, strict=True)
        )

        def times(factor: float, x: str) -> str:
            return ir.apply("fmul", "float", ir.literal(factor, "float"), x)

        with ir.loop("0", str(self.size), LANES) as j:
            places = [ir.at("float", "%state", ir.index((j, 1), (r, self.size))) for r in range(4)]
            weight, gradient, mean, square = (ir.load("float", place) for place in places)
            gradient = ir.multiply_add(ir.splat("%decay", "float"), weight, gradient)
            mean = ir.multiply_add(
                ir.literal(BETAS[0], "float"), mean, times(1 - BETAS[0], gradient)
            )
            square = ir.multiply_add(
                times(1 - BETAS[1], gradient), gradient, times(BETAS[1], square)
            )
            vector, unbiased = ir.vector("float"), ir.apply("fmul", "float", square, unbias)
            root = ir.let(f"call {vector} {ir.intrinsic('sqrt', 'float')}({vector} {unbiased})")
            root = ir.apply("fadd", "float", root, ir.literal(EPSILON, "float"))
            move = ir.apply("fmul", "float", step, ir.apply("fdiv", "float", mean, root))
            weight = ir.apply("fsub", "float", weight, move)
            for x, place in zip((weight, "zeroinitializer", mean, square), places, strict=True):
                ir.store(x, "float", place)
