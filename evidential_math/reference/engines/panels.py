"""The matrix products of a layer, as LLVM IR.

Activations are stored as [panel][unit][lane], where a panel is 16 examples. Products then run on
whole vectors, and the sizes below keep eight sums of 256 bits in registers.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...kernels.llvm_builder import Builder

LANES = 16
_HALF = LANES // 2
_ROWS = 4


class Matrix(NamedTuple):
    """Floats at an address: weights of so many columns, or activations of so many units."""

    address: str
    width: int


class Panels(Builder):
    """A builder that knows how many panels are in use: `count`, an IR value of at least 1."""

    count: str

    def __init__(self) -> None:
        super().__init__(LANES)

    def index(self, *terms: tuple[int | str, int]) -> str:
        """Σ index·stride."""
        total = "0"
        for index, stride in terms:
            total = self.let(f"add i64 {total}, {self.let(f'mul i64 {index}, {stride}')}")
        return total

    def unit(self, x: Matrix, panel: str, *unit: int | str) -> str:
        """The address of a unit's 16 values; its number is the sum of ``unit``."""
        terms = (panel, x.width * LANES), *((part, LANES) for part in unit)
        return self.at("float", x.address, self.index(*terms))

    def broadcast(self, address: str) -> str:
        return self.splat(self.let(f"load float, ptr {address}"), "float")

    def multiply_add(self, a: str, b: str, c: str) -> str:
        vector = self.vector("float")
        function = self.intrinsic("fmuladd", "float")
        return self.let(f"call {vector} {function}({vector} {a}, {vector} {b}, {vector} {c})")

    def blocks(self, length: int, size: int) -> Iterator[tuple[str, range]]:
        """The start and the offsets of the full blocks, inside their loop, then of the rest."""
        rest = length % size
        if length >= size:
            with self.loop("0", str(length - rest), size) as start:
                yield start, range(size)
        if rest:
            yield str(length - rest), range(rest)

    def forward(self, out: Matrix, weights: str, bias: str, x: Matrix) -> None:
        """out = weights·x + bias."""
        for panel, start, rows, sums in self._product(out.width, weights, (x.width, 1), x, bias):
            for row, total in zip(rows, sums, strict=True):
                self.store(total, "float", self.unit(out, panel, start, row))

    def backward(self, slopes: Matrix, weights: str, delta: Matrix) -> None:
        """slopes ∘= weightsᵀ·delta."""
        strides = 1, slopes.width
        for panel, start, rows, sums in self._product(slopes.width, weights, strides, delta, None):
            for row, total in zip(rows, sums, strict=True):
                address = self.unit(slopes, panel, start, row)
                product = self.apply("fmul", "float", total, self.load("float", address))
                self.store(product, "float", address)

    def _product(
        self, height: int, weights: str, strides: tuple[int, int], x: Matrix, bias: str | None
    ) -> Iterator[tuple[str, str, range, list[str]]]:
        """For each panel and block of rows: the panel, the block, and its rows of the product."""
        with self.loop("0", self.count, 1) as panel:
            for start, rows in self.blocks(height, _ROWS):
                sums = [self.cell(self.vector("float")) for _ in rows]
                for row, cell in zip(rows if bias else (), sums, strict=False):
                    place = self.at("float", str(bias), self.index((start, 1), (row, 1)))
                    self.write(cell, self.broadcast(place))
                for first, terms in self.blocks(x.width, 8):
                    corner = self.index((start, strides[0]), (first, strides[1]))
                    corner = self.at("float", weights, corner)
                    units = self.unit(x, panel, first)
                    for k in terms:
                        column = self.load("float", self.at("float", units, k * LANES))
                        for row, cell in zip(rows, sums, strict=True):
                            place = self.at("float", corner, row * strides[0] + k * strides[1])
                            total = self.multiply_add(
                                self.broadcast(place), column, self.read(cell)
                            )
                            self.write(cell, total)
                yield panel, start, rows, [self.read(cell) for cell in sums]

    def accumulate(self, gradient: str, delta: Matrix, x: Matrix | None) -> None:
        """gradient += delta·xᵀ, a sum over the examples. Without x, the sums of delta's rows."""
        width = x.width if x else 1
        across = min(width, max(4, _HALF // delta.width))
        with self.vectors_of(_HALF):
            for top, rows in self.blocks(delta.width, _HALF // across):
                for left, columns in self.blocks(width, across):
                    sums = self._totals(self._dots(delta, top, rows, x, left, columns))
                    corner = self.at("float", gradient, self.index((top, width), (left, 1)))
                    # Whole rows follow each other in memory.
                    runs, length = (
                        (1, len(rows) * width) if across == width else (len(rows), len(columns))
                    )
                    for run in range(runs):
                        part = self.shuffle(
                            "float", sums, sums, range(run * length, (run + 1) * length)
                        )
                        place, kind = self.at("float", corner, run * width), f"<{length} x float>"
                        old = self.let(f"load {kind}, ptr {place}, align 4")
                        new = self.let(f"fadd {kind} {old}, {part}")
                        self.emit(f"store {kind} {new}, ptr {place}, align 4")

    def _dots(
        self, delta: Matrix, top: str, rows: range, x: Matrix | None, left: str, columns: range
    ) -> list[str]:
        """For each row and column, a vector whose lanes add up to their dot product."""
        cells = [[self.cell(self.vector("float")) for _ in columns] for _ in rows]
        with self.loop("0", self.count, 1) as panel:
            for half in 0, _HALF:

                def read(matrix: Matrix, *unit: int | str, half: int = half) -> str:
                    return self.load(
                        "float", self.at("float", self.unit(matrix, panel, *unit), half)
                    )

                factors = [read(x, left, j) if x else self.literal(1, "float") for j in columns]
                for row, own in zip(rows, cells, strict=True):
                    d = read(delta, top, row)
                    for factor, cell in zip(factors, own, strict=True):
                        self.write(cell, self.multiply_add(d, factor, self.read(cell)))
        return [self.read(cell) for own in cells for cell in own]

    def _totals(self, vectors: list[str]) -> str:
        """One vector, whose lane i is the sum of vector i. Each round halves their number."""
        vectors = vectors + ["zeroinitializer"] * (_HALF - len(vectors))
        neighbours = (0, 2, 8, 10, 4, 6, 12, 14), (1, 3, 9, 11, 5, 7, 13, 15)
        halves = (0, 1, 2, 3, 12, 13, 14, 15), (4, 5, 6, 7, 8, 9, 10, 11)
        for masks in neighbours, neighbours, halves:
            vectors = [
                self.apply("fadd", "float", *(self.shuffle("float", a, b, mask) for mask in masks))
                for a, b in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors[0]
