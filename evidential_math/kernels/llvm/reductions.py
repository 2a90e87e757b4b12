"""Sums and maxima that a loop builds up, one in each lane of a vector."""

import math

from llvmlite.ir import Value, VectorType

from .builder import DOUBLE, Builder


class Sum:
    """Float32 terms add up in float64. Float64 terms carry the error of each addition along
    (Knuth's two-sum)."""

    def __init__(self, builder: Builder, vector: VectorType) -> None:
        self._builder, self._scalar = builder, vector.element
        doubles = VectorType(DOUBLE, vector.count)
        self._total = builder.variable(doubles, doubles(0))
        self._error = builder.variable(doubles, doubles(0))

    def add(self, term: Value) -> None:
        b = self._builder
        term, old = b.convert(term, DOUBLE), b.load(self._total)
        new = b.fadd(old, term)
        b.store(new, self._total)
        if self._scalar == DOUBLE:
            added = b.fsub(new, old)
            kept = b.fsub(new, added)
            for exact, rounded in (old, kept), (term, added):
                lost = b.fsub(exact, rounded)
                b.store(b.fadd(b.load(self._error), lost), self._error)

    def in_float64(self) -> Value:
        b = self._builder
        total, error = b.load(self._total), b.load(self._error)
        overflowed = b.fcmp_unordered("uno", error, error)  # the error of an infinite sum is NaN
        return b.select(overflowed, total, b.fadd(total, error))

    def result(self) -> Value:
        return self._builder.convert(self.in_float64(), self._scalar)


class Maximum:
    def __init__(self, builder: Builder, vector: VectorType) -> None:
        self._builder, self._largest = builder, builder.variable(vector, vector(-math.inf))

    def add(self, term: Value) -> None:
        self._builder.store(self._builder.larger(self.result(), term), self._largest)

    def result(self) -> Value:
        return self._builder.load(self._largest)
