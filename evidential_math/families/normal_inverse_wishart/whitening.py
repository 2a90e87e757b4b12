"""The NIW's linear algebra for a small D, written out so that it joins the formula's kernel.

Each adapter takes (κ, α, m, the tensors of Ψ, y) and gives the formulas their (κ, α, d, w), where
Ψ = U·diag(d²)·Uᵀ and w = U⁻¹(y − m). Its gradients retrace the same steps backwards.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from ...special.formula import Adapter
from ...special.ops import Real, constant, join, split, where

MOST_DIMENSIONS = 16  # of a factor, on the CPU; the kernel grows as D²
FEW_DIMENSIONS = 4  # elsewhere, and where the kernel has to factor Ψ

Lower: TypeAlias = dict[tuple[int, int], Real]  # a matrix's entries (i, j), for j ≤ i or j < i
# d and w, and a function from their gradients to those of the residual and of Ψ's tensors.
Whitened: TypeAlias = tuple[Real, list[Real], Callable[[Real, list[Real]], Any]]


def _below(size: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(size) for j in range(i)]


def _by_unit_factor(r: list[Real], d: Real, *below: Real) -> Whitened:
    """wᵢ = rᵢ − ΣUᵢⱼwⱼ. With s = U⁻ᵀ·∂w, the gradients are ∂r = s and ∂Uᵢⱼ = −sᵢwⱼ."""
    places, w = _below(len(r)), list(r)
    unit = dict(zip(places, split(below[0], len(places)), strict=True)) if below else {}
    for i, j in places:
        w[i] = w[i] - unit[i, j] * w[j]

    def pull_back(d_d: Real, s: list[Real]) -> Any:
        for i, j in places[::-1]:
            s[j] = s[j] - unit[i, j] * s[i]
        return s, [d_d, *[join([-s[i] * w[j] for i, j in places]) for _ in below]]

    return d, w, pull_back


def _substituted(r: list[Real], tril: Lower) -> Whitened:
    """The same for L = U·diag(d): wᵢ = rᵢ − ΣLᵢⱼzⱼ, with zⱼ = wⱼ/dⱼ."""
    size, w = len(r), list(r)
    z: list[Real] = []
    for i in range(size):
        for j in range(i):
            w[i] = w[i] - tril[i, j] * z[j]
        z.append(w[i] / tril[i, i])

    def pull_back(d_d: Real, s: list[Real]) -> Any:
        d_tril = {(j, j): x for j, x in enumerate(split(d_d, size))}
        for j in reversed(range(size - 1)):
            parts = [tril[i, j] * s[i] for i in range(j + 1, size)]
            through = sum(parts[1:], parts[0]) / tril[j, j]
            s[j], d_tril[j, j] = s[j] - through, d_tril[j, j] + through * z[j]
        return s, d_tril | {(i, j): -s[i] * z[j] for i, j in _below(size)}

    return join([tril[j, j] for j in range(size)]), w, pull_back


def _by_tril(r: list[Real], flat: Real) -> Whitened:
    size, entries = len(r), split(flat, len(r) ** 2)
    square = [(i, j) for i in range(size) for j in range(size)]
    d, w, solved = _substituted(r, dict(zip(square, entries, strict=True)))

    def pull_back(d_d: Real, d_w: list[Real]) -> Any:
        (d_r, d_tril), zero = solved(d_d, d_w), constant(0.0, w[0])
        return d_r, [join([d_tril.get(place, zero) for place in square])]

    return d, w, pull_back


def _by_matrix(r: list[Real], flat: Real) -> Whitened:
    """Cholesky's recurrence on Ψ's symmetric part: LᵢⱼLⱼⱼ = Ψᵢⱼ − Σₖ LᵢₖLⱼₖ, over k < j."""
    size, entries = len(r), split(flat, len(r) ** 2)
    places, tril = [(i, j) for i in range(size) for j in range(i + 1)], Lower()
    for i, j in places:
        x = 0.5 * (entries[i * size + j] + entries[j * size + i])
        for k in range(j):
            x = x - tril[i, k] * tril[j, k]
        tril[i, j] = x / tril[j, j] if j < i else where(x > 0, x, math.nan).sqrt()
    d, w, solved = _substituted(r, tril)

    def pull_back(d_d: Real, d_w: list[Real]) -> Any:
        (d_r, d_tril), d_matrix = solved(d_d, d_w), Lower()
        for i, j in places[::-1]:
            d_x = d_tril[i, j] / tril[j, j]
            d_matrix[i, j] = d_matrix[j, i] = 0.5 * d_x
            if j < i:
                d_tril[j, j] = d_tril[j, j] - d_x * tril[i, j]
            for k in range(j):
                d_tril[i, k] = d_tril[i, k] - d_x * tril[j, k]
                if j < i:
                    d_tril[j, k] = d_tril[j, k] - d_x * tril[i, k]
        return d_r, [join([d_matrix[i, j] for i in range(size) for j in range(size)])]

    return d, w, pull_back


def _adapted(whiten: Callable[..., Whitened], size: int, passed: int, *inputs: Real) -> Any:
    loc, *scale, y = inputs[passed:]
    d, w, solved = whiten(split(y - loc, size), *scale)

    def pull_back(*gradients: Real) -> list[Real]:
        d_r, d_scale = solved(gradients[-2], split(gradients[-1], size))
        return [*gradients[:-2], -join(d_r), *d_scale, join(d_r)]

    return [*inputs[:passed], d, join(w)], pull_back


def _adapter(whiten: Callable[..., Whitened], size: int, *widths: int, passed: int = 2) -> Adapter:
    widths = *[0] * passed, size, *filter(None, widths), size
    sources = *range(passed), passed + 1, len(widths) - 1
    return Adapter(partial(_adapted, whiten, size, passed), widths, sources, size)


_SIZES = range(1, MOST_DIMENSIONS + 1)
ADAPTERS = {
    **{("head", n): _adapter(_by_unit_factor, n, n, len(_below(n))) for n in _SIZES},
    **{("tril", n): _adapter(_by_tril, n, n * n) for n in _SIZES},
    **{("matrix", n): _adapter(_by_matrix, n, n * n) for n in _SIZES[:FEW_DIMENSIONS]},
}
# From (m, d, the entries of U, y) to (d, w), for the first-order Gaussian.
GAUSSIAN = {n: _adapter(_by_unit_factor, n, n, len(_below(n)), passed=0) for n in _SIZES}
