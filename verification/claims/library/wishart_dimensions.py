"""The NIW up to D = 16, beyond SymPy's reach, against the matrix formulas in mpmath."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from hypothesis import strategies as st
from mpmath import mp
from torch.distributions import kl_divergence

import evidential_math as em

from ... import strategies
from ...claim import Evidence, Settings, claim
from ...derivation.model import Array
from ...families.normal_inverse_wishart import draw_scale
from ...numerics.contract import BOUNDS, DTYPES
from ...numerics.search import counterexample
from .measures import RELATIVE

_NAMES = ("inner loss", "outer loss", "entropy", "KL", "log-density", "mutual information")


def _cholesky(matrix: Array) -> Array:
    tril = np.full(matrix.shape, mp.zero, object)
    for i, j in zip(*np.tril_indices(len(matrix)), strict=True):
        rest = matrix[i, j] - mp.fdot(tril[i, :j], tril[j, :j])
        tril[i, j] = mp.sqrt(rest) if i == j else rest / tril[j, j]
    return tril


def _quadratic(tril: Array, *vectors: Array) -> Any:
    """Σxᵀ(LLᵀ)⁻¹x."""
    solved = []
    for x in vectors:
        z: list[Any] = []
        for i, row in enumerate(tril):
            z.append((x[i] - mp.fdot(row[:i], z)) / row[i])
        solved += z
    return mp.fdot(solved, solved)


def textbook(arguments: Sequence[Array]) -> list[Any]:
    """Each quantity of `_NAMES`, for two members and y. The value of θ is (y, Ψ₀)."""
    m, kappa, v, scale, m0, kappa0, v0, scale0, y = (x[()] for x in arguments)
    d, tril, tril0 = mp.mpf(len(m)), _cholesky(scale), _cholesky(scale0)
    log_det, log_det0 = (2 * mp.log(mp.fprod(x.diagonal())) for x in (tril, tril0))
    log_gamma, log_gamma0 = (
        d * (d - 1) / 4 * mp.log(mp.pi) + mp.fsum(mp.loggamma((x - j) / 2) for j in range(len(m)))
        for x in (v, v0)
    )
    psi = mp.fsum(mp.psi(0, (v - j) / 2) for j in range(len(m)))
    log_variance = log_det - d * mp.log(2) - psi  # E ln|Σ|
    log_norm = d / 2 * mp.log(2 * mp.pi / kappa) + v / 2 * (d * mp.log(2) - log_det) + log_gamma
    low, high, misfit = (v - d + 1) / 2, (v + 1) / 2, _quadratic(tril, y - m)
    peak = (
        mp.loggamma(low) - mp.loggamma(high) + (d * mp.log(mp.pi * (1 + 1 / kappa)) + log_det) / 2
    )
    aleatoric = (d * mp.log(2 * mp.pi * mp.e) + log_variance) / 2
    kl = (
        kappa0 * v * _quadratic(tril, m0 - m) + d * (kappa0 / kappa - mp.log(kappa0 / kappa) - 1)
        + v * (_quadratic(tril, *tril0.T) - d) + v0 * (log_det - log_det0) + (v - v0) * psi
    )  # fmt: skip
    squares = kappa * _quadratic(tril0, y - m) + _quadratic(tril0, *tril.T)
    return [
        peak + high * mp.log1p(misfit * kappa / (1 + kappa)),
        (v * misfit + d / kappa + log_variance + d * mp.log(2 * mp.pi)) / 2,
        log_norm + (v + d + 2) / 2 * log_variance + (v + 1) * d / 2,
        kl / 2 + log_gamma0 - log_gamma,
        -log_norm - ((v + d + 2) * log_det0 + squares) / 2,
        peak + high * (mp.psi(0, high) - mp.psi(0, low)) - aleatoric,
    ]


def _library(arguments: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    m, kappa, v, scale, m0, kappa0, v0, scale0, y = arguments
    q = em.NormalInverseWishart(m, kappa, v, scale)
    return [
        *(em.inner_loss(q, y), em.outer_loss(q, y), q.entropy()),
        kl_divergence(q, em.NormalInverseWishart(m0, kappa0, v0, scale0)),
        q.log_prob(torch.cat([y.unsqueeze(0), scale0])),
        em.measures.mutual_information(q),
    ]


@st.composite
def _cases(draw: st.DrawFn, sizes: Sequence[int]) -> tuple[list[Array], int]:
    """The arguments, as float32 holds them, and a seed that picks the gradients."""
    size, seed = draw(st.sampled_from(sizes)), draw(st.integers(0, 2**16))
    rng = np.random.default_rng(seed)
    arguments: list[Array] = []
    for _ in range(2):
        scale = draw_scale(draw, size, strategies.SMALLEST, strategies.LARGEST)
        arguments += [draw(strategies.real()) * rng.uniform(-1, 1, size)]
        arguments += [draw(strategies.positive()), size - 1 + draw(strategies.positive(1e-5))]
        arguments += [(scale + scale.T) / 2]
    if draw(st.booleans()):  # where the KL divergence cancels
        arguments[4:] = [x * draw(strategies.near(1.0, 1, 2)) for x in arguments[:4]]
    arguments.append(arguments[0] + draw(strategies.real()) * rng.uniform(-1, 1, size))
    return [np.float32(x).astype(float) for x in arguments], seed


def _exact_slopes(arguments: list[Array], directions: list[list[Array]]) -> list[list[Any]]:
    """The values, and then their derivatives along each direction."""
    with mp.workdps(130):
        exactly, step = np.vectorize(mp.mpf, otypes=[object]), mp.mpf(2) ** -170
        point = [exactly(x) for x in arguments]
        results = [textbook(point)]
        for direction in directions:
            pairs = zip(point, direction, strict=True)
            moved = textbook([np.asarray(x + exactly(dx) * step) for x, dx in pairs])
            results.append([(b - a) / step for a, b in zip(results[0], moved, strict=True)])
    return results


def _direction(arguments: list[Array], rng: np.random.Generator) -> list[Array]:
    """A step in one random input, of the length that makes the slope the contract's gradient."""
    moves, which = [np.zeros_like(x) for x in arguments], rng.integers(len(arguments))
    x, (_, kappa, v, scale) = arguments[which], arguments[:4]
    index = tuple(rng.integers(len(scale), size=x.ndim))
    widths = np.sqrt(scale.diagonal() * (1 + kappa) / (kappa * (v - len(scale) + 1)))
    moves[which][index] = moves[which][index[::-1]] = (widths if x.ndim == 1 else x)[index]
    return moves


def _along(f: torch.Tensor, leaves: list[torch.Tensor], moves: list[Array]) -> torch.Tensor:
    slopes = torch.autograd.grad(f, leaves, create_graph=True, materialize_grads=True)
    steps = (f.new_tensor(dx, dtype=torch.float64) for dx in moves)
    return sum((g * dx)[dx != 0].sum() for g, dx in zip(slopes, steps, strict=True))  # type: ignore[return-value]


def _scale(f: torch.Tensor, leaves: list[torch.Tensor]) -> float:
    """max(|f|, Σ|x·∂f/∂x|). It needs few digits, so it comes from the library, in float64."""
    if not f.requires_grad:
        return abs(f.item())
    slopes = torch.autograd.grad(f, leaves, retain_graph=True, materialize_grads=True)
    changes = sum((x * g).abs().sum().item() for x, g in zip(leaves, slopes, strict=True))
    return max(abs(f.item()), changes)


def _errors(arguments: list[Array], seed: int, device: str) -> Iterator[tuple[str, float, float]]:
    """The name, size and bound of each error, in eps, for the values and two random gradients."""
    rng = np.random.default_rng(seed)
    directions = [_direction(arguments, rng) for _ in range(2)]
    values, *slopes = _exact_slopes(arguments, directions)
    leaves = {
        dtype: [torch.tensor(x, dtype=dtype, device=device).requires_grad_() for x in arguments]
        for dtype in DTYPES
    }
    results, wide = {dtype: _library(x) for dtype, x in leaves.items()}, torch.float64
    for i, name in enumerate(_NAMES):
        found = {dtype: results[dtype][i] for dtype in DTYPES}
        relative = name == "mutual information"
        scale = values[i] if relative else max(1, _scale(found[wide], leaves[wide]))
        parts = [(name, found, values[i], scale, RELATIVE if relative else BOUNDS["value"])]
        for moves, exact in zip(directions, slopes, strict=True):
            along = {dtype: _along(found[dtype], leaves[dtype], moves) for dtype in DTYPES}
            scale = max(1, _scale(along[wide], leaves[wide]))
            parts.append((f"slope of the {name}", along, exact[i], scale, BOUNDS["gradient"]))
        for label, ours, exact, scale, bound in parts:
            for dtype in DTYPES:
                limits = torch.finfo(dtype)
                # A gradient is at most 1e8 times a slope along a unit, and must not overflow.
                if max(abs(exact), abs(values[i])) < strategies.SMALLEST * limits.max:
                    error = abs(ours[dtype].item() - exact) / (limits.eps * scale)
                    yield f"{label} in {dtype}", float(error), bound


@claim(
    "closed-form.niw.dimensions",
    "The library",
    "The normal-inverse-Wishart's losses, entropy, KL, density and mutual information keep their "
    "accuracy up to D = 16, at condition numbers up to 1e4.",
)
def dimensions(settings: Settings) -> Iterator[Evidence]:
    worst = {"value": 0.0, "slope": 0.0}

    def test(case: tuple[list[Array], int]) -> None:
        for name, size, bound in _errors(*case, settings.device):
            part = "slope" if name.startswith("slope") else "value"
            worst[part] = max(worst[part], size)
            if not size <= bound:
                raise AssertionError(f"The {name} is off by {size:.3g} eps at {case}")

    sizes, examples = settings.pick(((4,), 3), ((16, 3, 8), 16), (range(16, 2, -1), 400))
    failure = counterexample(test, _cases(sizes), settings, examples)
    summary = (
        "Values and gradients in random inputs meet the accuracy contract against mpmath, with "
        f"errors up to {worst['value']:.2g} and {worst['slope']:.2g} eps."
    )
    figures = {"value_error_eps": worst["value"], "slope_error_eps": worst["slope"]}
    yield Evidence("property", failure is None, failure or summary, figures=figures).within(
        f"{examples} inputs with D up to {max(sizes)}, in float32 and float64",
        "the matrix formulas are the textbook's, and not derived here",
        "the contract's scales, which need few digits, come from the library's own gradients",
    )
