"""Compiles whole epochs of a network's training, from the examples to Adam's step."""

import dataclasses
import itertools
from collections.abc import Sequence

import torch
from llvmlite.ir import Value, VectorType

from ...special.formula import Formula
from ..graph import Graph, Signature, Slot
from ..program import Program, Summand
from .builder import DOUBLE, FLOAT, I64, POINTER, TYPES, Builder
from .jit import compile_function
from .network import ZERO, Network
from .products import GROUP, VECTOR, Products, Units
from .walker import Walker

_TILE = 4 * GROUP  # the examples of a batch that are taken together; their units fit the cache


class Trainer:
    """Machine code that trains one network in float32, by Adam with these constants.

    ``train(state, powers, scratch, x, y, numbers, orders, rates, epochs, n, batch, decay)`` takes
    the addresses of contiguous arrays, then numbers. ``state`` has four rows of `size` floats: the
    weights and biases layer by layer, their gradient, and Adam's two moments. ``powers`` has β₁ᵗ
    and β₂ᵗ as doubles, ``scratch`` has `scratch_size` floats, and ``numbers`` the loss's doubles.
    For each epoch, ``orders`` has a permutation of the n examples and ``rates`` a learning rate as
    a double.
    """

    def __init__(self, network: Network, betas: tuple[float, float], epsilon: float) -> None:
        source = _Source(network, betas, epsilon)
        self.train = compile_function(source.function, nested_loops=True)
        self.size, self.scratch_size = source.size, source.scratch_size


def _graph(program: Program, needed: Sequence[bool], dtype: torch.dtype = torch.float32) -> Graph:
    slots = tuple(Slot(torch.float32, False, need) for need in needed)
    return Graph(Signature(program, slots, dtype, False))


class _Source:
    """The IR `function` that `Trainer` describes."""

    def __init__(self, network: Network, betas: tuple[float, float], epsilon: float) -> None:
        self._network, self._betas, self._epsilon = network, betas, epsilon
        self._builder = b = Builder("train", *[POINTER] * 8, *[I64] * 3, FLOAT)
        self.function = b.function
        self._state, self._powers, self._scratch, self._x, self._y = self.function.args[:5]
        self._numbers, orders, rates, epochs, n, batch, decay = self.function.args[5:]
        for argument in self._state, self._powers, self._scratch:
            argument.add_attribute("noalias")
        self._lay_out_memory()

        with b.loop(0, epochs) as epoch:
            order = b.at(I64, orders, b.mul(epoch, n))
            with b.loop(0, n, batch) as start:
                size = b.minimum(b.sub(n, start), batch)
                elements = b.mul(size, I64(len(network.loss.sources)))
                share = b.fdiv(FLOAT(1), b.sitofp(elements, FLOAT))
                with b.loop(0, size, _TILE) as done:
                    rows = b.at(I64, order, b.add(start, done))
                    count = b.minimum(b.sub(size, done), _TILE)
                    groups = b.udiv(b.add(count, I64(GROUP - 1)), I64(GROUP))
                    self._gather(rows, count, groups, share)
                    self._add_gradient(groups)
                self._adam(b.read(DOUBLE, b.at(DOUBLE, rates, epoch)), decay)
        b.ret_void()

    def _lay_out_memory(self) -> None:
        widths = self._network.widths
        sizes = [size for m, n in itertools.pairwise(widths) for size in (n * m, n)]
        self.size = -(-sum(sizes) // GROUP) * GROUP  # whole vectors
        starts = [0, *itertools.accumulate(sizes[:-1])]
        self._weights, self._gradients = (
            [self._builder.at(FLOAT, self._state, row * self.size + start) for start in starts]
            for row in (0, 1)
        )
        self.scratch_size = 0
        self._units = [self._allocate(width) for width in widths]
        # The slopes of the activations, which the backward pass turns into ∂loss/∂(their input).
        self._deltas = [self._allocate(width) for width in widths[1:]]
        # An example's share is its weight in the mean loss of the batch.
        self._targets, self._shares = self._allocate(self._network.loss.targets), self._allocate(1)

    def _allocate(self, width: int) -> Units:
        units = Units(self._builder.at(FLOAT, self._scratch, self.scratch_size), width)
        # One unused cache line follows, so that the arrays start in different sets of the cache.
        self.scratch_size += width * _TILE + GROUP
        return units

    def _gather(self, rows: Value, count: Value, groups: Value, share: Value) -> None:
        """Copy a tile's examples. The last group is filled up with the last one, at the share 0."""
        b = self._builder
        last = b.sub(count, I64(1))
        with b.loop(0, groups) as group:
            first = b.mul(group, I64(GROUP))
            with b.loop(0, GROUP) as lane:
                row = b.read(I64, b.at(I64, rows, b.minimum(b.add(first, lane), last)))
                for table, units in (self._x, self._units[0]), (self._y, self._targets):
                    start = units.at(b, group, 0)
                    with b.loop(0, units.width) as j:
                        x = b.read(FLOAT, b.at(FLOAT, table, b.offset((row, units.width), (j, 1))))
                        b.write(x, b.at(FLOAT, start, b.offset((j, GROUP), (lane, 1))))
            shares = b.keep_first(b.splat(share, GROUP), b.sub(count, first))
            b.write(shares, self._shares.at(b, group, 0))

    def _add_gradient(self, groups: Value) -> None:
        """Run a tile forward and backward, and add its part to the gradient of the batch."""
        products, units, deltas = Products(self._builder, groups), self._units, self._deltas
        for i, delta in enumerate(deltas):
            products.forward(units[i + 1], self._weights[2 * i], self._weights[2 * i + 1], units[i])
            if delta is not deltas[-1]:
                self._activate(self._network.activations[i], units[i + 1], delta, groups)
        with self._builder.loop(0, groups) as group:
            for sources in self._network.loss.sources:
                self._differentiate_loss(group, sources)
        for i in reversed(range(len(deltas))):
            products.accumulate(self._gradients[2 * i], deltas[i], units[i])
            products.accumulate(self._gradients[2 * i + 1], deltas[i], None)
            if i > 0:
                products.backward(deltas[i - 1], self._weights[2 * i], deltas[i])

    def _activate(self, activation: Formula, units: Units, slopes: Units, groups: Value) -> None:
        """Replace the units by their activations, and store the slopes of those."""
        b, graph = self._builder, _graph(Program((Summand(activation),), (None,)), [True])
        # Vectors of twice the length hide the latency of the polynomials. The last one may reach
        # into a group that is not in use, but not beyond the tile, whose number of groups is even.
        vector = VectorType(FLOAT, 2 * GROUP)
        with b.loop(0, b.mul(groups, I64(units.width * GROUP)), vector.count) as i:
            unit, slope = b.at(FLOAT, units.address, i), b.at(FLOAT, slopes.address, i)
            walker = Walker(b, vector, 1, lambda *_: b.read(vector, unit))
            walker.compute([graph.value, graph.gradients[0]])
            b.write(walker.value(graph.value), unit)
            b.write(walker.value(graph.gradients[0]), slope)

    def _differentiate_loss(self, group: Value, sources: Sequence[Sequence[int]]) -> None:
        """Store the gradient of the batch's mean loss in a group's raw outputs for one target."""
        b, loss, outputs = self._builder, self._network.loss, self._units[-1].width

        def read(source: int) -> Value:
            if source == ZERO:
                return VECTOR(0)
            for units in self._units[-1], self._targets:
                if source < units.width:
                    return b.read(VECTOR, units.at(b, group, source))
                source -= units.width
            return b.splat(b.read(DOUBLE, b.at(DOUBLE, self._numbers, source)), GROUP)

        inputs = [list(map(read, x)) for x in sources]
        share = b.read(VECTOR, self._shares.at(b, group, 0))

        def store_gradients(moderate: bool) -> Walker:
            form = dataclasses.replace(loss.program, moderate=moderate)
            graph = _graph(form, [max(x) < outputs for x in sources], loss.dtype)
            vector = VectorType(TYPES[graph.dtype], GROUP)
            walker = Walker(b, vector, len(sources[0]), lambda i, k: inputs[i][k])
            walker.compute(graph.results()[1:])
            nodes = graph.entries | {i: [x] * len(sources[i]) for i, x in graph.gradients.items()}
            for i, each in nodes.items():
                for k, (node, unit) in enumerate(zip(each, sources[i], strict=True)):
                    if unit != ZERO:
                        gradient = b.fmul(b.convert(walker.value(node, k), FLOAT), share)
                        b.write(gradient, self._deltas[-1].at(b, group, unit))
            return walker

        with b.if_then(store_gradients(moderate=True).assumption_failed()):
            store_gradients(moderate=False)

    def _adam(self, rate: Value, decay: Value) -> None:
        """One step of `torch.optim.Adam`, which also clears the gradient."""
        b, (beta1, beta2) = self._builder, self._betas
        corrections = [self._bias_correction(i) for i in (0, 1)]
        step = b.splat(b.fptrunc(b.fdiv(rate, corrections[0]), FLOAT), GROUP)
        unbias = b.splat(b.fptrunc(b.fdiv(DOUBLE(1), corrections[1]), FLOAT), GROUP)
        with b.loop(0, self.size, GROUP) as j:
            places = [b.at(FLOAT, self._state, b.offset((j, 1), (i, self.size))) for i in range(4)]
            weight, gradient, mean, square = (b.read(VECTOR, place) for place in places)
            gradient = b.multiply_add(b.splat(decay, GROUP), weight, gradient)
            mean = b.multiply_add(VECTOR(beta1), mean, b.fmul(VECTOR(1 - beta1), gradient))
            square = b.multiply_add(
                b.fmul(VECTOR(1 - beta2), gradient), gradient, b.fmul(VECTOR(beta2), square)
            )
            root = b.fadd(b.intrinsic("sqrt", b.fmul(square, unbias)), VECTOR(self._epsilon))
            weight = b.fsub(weight, b.fmul(step, b.fdiv(mean, root)))
            for value, place in zip((weight, VECTOR(0), mean, square), places, strict=True):
                b.write(value, place)

    def _bias_correction(self, moment: int) -> Value:
        """Advance a moment's βᵗ by one step, and return 1 − βᵗ."""
        b, place = self._builder, self._builder.at(DOUBLE, self._powers, moment)
        power = b.fmul(b.read(DOUBLE, place), DOUBLE(self._betas[moment]))
        # Left alone, the power would end as a subnormal number, on which arithmetic is slow.
        power = b.select(b.fcmp_ordered("<", power, DOUBLE(1e-30)), DOUBLE(0), power)
        b.write(power, place)
        return b.fsub(DOUBLE(1), power)
