"""The incomplete beta and gamma functions and their inverses, on the scale of logarithms.

All of them are tails of one law, that of W = ln((A/a)/(B/b)) for independent A ~ Gamma(a, 1) and
B ~ Gamma(b, 1); W/2 is Fisher's z. Its density is log-concave with its mode at 0, and
P(W ≤ w) = I_x(a, b) for x = a·eʷ/(b + a·eʷ).

The usual continued fraction takes O(√a) steps near the mode. Here a tail is one quadrature or one
series, each of a fixed length. Both are plain torch operations, so they run on any device and
autograd differentiates them in a and b too. All tensors are float64.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from .._checks import readable
from .._devices import placed
from .._torch_internals import in_functionalize
from .gamma import Step, log_gamma_remainder
from .ops import Real, horner
from .scaled import Scaled

# A shape b at which B/b is 1 to far within the rounding unit, so that a·exp(W) is Gamma(a, 1).
INFINITE_SHAPE = 2.0**200

_NODES, _WEIGHTS = (x.tolist() for x in np.polynomial.legendre.leggauss(48))
_DEPTH = 38.0  # the quadrature ends where the density has fallen by e^−38, under the rounding unit
_TERMS = 52  # of a series whose terms at least halve
_MAX_STEPS = 30  # of the search for a quantile, which needs about 10 at worst
_BLOCK = 1 << 13  # elements at a time, since each takes a few kilobytes


def log_complement(log_p: Tensor) -> Tensor:
    """ln(1 − p) from ln p < 0."""
    large = log_p > -math.log(2)
    near_one = (-torch.where(large, log_p, -1.0).expm1()).log()
    return torch.where(large, near_one, (-torch.where(large, -1.0, log_p).exp()).log1p())


def log_density(a: Tensor, b: Tensor, w: Tensor) -> Tensor:
    """The log-density of W."""
    return _log_peak(a, b) - _drop(a, b, w)


def log_tails(a: Tensor, b: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    """ln P(W ≤ w) and ln P(W > w). At w = ±inf their gradients are 0."""
    edge, limit = w.isinf(), w.detach().unsqueeze(-1)
    plain = not torch.compiler.is_compiling() and in_functionalize()
    tails = _in_blocks(
        _LogTails.forward if plain else _LogTails.apply, a, b, torch.where(edge, 0.0, w)
    )
    limits = torch.cat([limit, -limit], -1).clamp(max=0)
    below, above = torch.where(edge.unsqueeze(-1), limits, tails).unbind(-1)
    return below, above


def quantile(a: Tensor, b: Tensor, below: Tensor, above: Tensor) -> Tensor:
    """The w with P(W ≤ w) = below and P(W > w) = above. Only the smaller of the two is read."""
    flip = above < below  # −W has the same law with a and b exchanged
    p = torch.where(flip, above, below)
    shapes = torch.where(flip, b, a), torch.where(flip, a, b)
    w = _in_blocks(_LowerQuantile.apply, *shapes, torch.where(p == 0, 0.5, p).log())
    w = torch.where(p == 0, -math.inf, w)
    return torch.where(flip, -w, w)


def _in_blocks(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """An elementwise function, in bounded memory."""
    inputs = torch.broadcast_tensors(*inputs)
    if inputs[0].numel() <= _BLOCK:
        return function(*inputs)
    blocks = zip(*(x.flatten().split(_BLOCK) for x in inputs), strict=True)
    return torch.cat([function(*block) for block in blocks]).unflatten(0, inputs[0].shape)


def _log_peak(a: Tensor, b: Tensor) -> Tensor:
    """The log-density at the mode: a ln(a/n) + b ln(b/n) − ln B(a, b), with n = a + b."""
    of_a, of_b, of_n = log_gamma_remainder(
        Scaled(torch.stack(torch.broadcast_tensors(a, b, a + b)))
    )
    return of_n - of_a - of_b - 0.5 * (1 / a + 1 / b).log()


def _cumulant(p: Tensor, q: Tensor) -> Callable[[Tensor], Tensor]:
    """The function s ↦ ln E exp(s(X − p)) for X ~ Bernoulli(p), given q = 1 − p."""
    variance, skew = p * q, q - p
    cumulants: tuple[Real, ...] = (
        skew * (1 - 12 * variance) / 120,
        (1 - 6 * variance) / 24,
        skew / 6,
        0.5,
    )

    def function(s: Tensor) -> Tensor:
        direct = (q * (-p * s).expm1() + p * (q * s).expm1()).log1p()
        # Its terms cancel near 0, where the first cumulants of X take over.
        near = s.abs() < 1e-3
        if s.is_cpu and not _occurs(near):  # asking a device would take longer than the series
            return direct
        t = torch.where(near, s, 0.0)
        return torch.where(near, variance * t * t * horner(cumulants, t), direct)

    return function


def _drop(a: Tensor, b: Tensor, w: Tensor) -> Tensor:
    """How far the log-density at w lies below its peak."""
    n = a + b
    p, q = a / n, b / n
    far = torch.maximum(-p * w, q * w) > 200  # an exponential might overflow
    log_odds = w + (a / b).log()
    line = torch.where(log_odds < 0, -a * w - n * (a / b).log1p(), b * w - n * (b / a).log1p())
    asymptote = line - n * logsigmoid(torch.where(log_odds < 0, -log_odds, log_odds))
    return torch.where(far, asymptote, n * _cumulant(p, q)(torch.where(far, 0.0, w)))


def _shape_at(a: Tensor, b: Tensor, w: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """x, 1 − x and the slope of the log-density, a(1 − x) − bx. Its curvature is −nx(1 − x)."""
    log_odds = w + (a / b).log()
    x, y = logsigmoid(log_odds).exp(), logsigmoid(-log_odds).exp()
    left = w < 0
    return x, y, torch.where(left, -a * y, b * x) * torch.where(left, w, -w).expm1()


def _log_mills_ratio(a: Tensor, b: Tensor, w: Tensor) -> Tensor:
    """ln(P(W ≤ w)/density at w) by Gauss–Legendre quadrature, for a ≥ 1, x ≤ (a + 1)/(n + 2)."""
    n, (x, y, slope) = (a + b).unsqueeze(-1), (v.unsqueeze(-1) for v in _shape_at(a, b, w))
    cumulant = _cumulant(x, y)

    def fall(s: Tensor) -> Tensor:
        """How far the log-density falls from w to w − s."""
        return slope * s + n * cumulant(-s)

    # A parabola puts the end between a quarter and 8 times its own; bisection narrows that.
    parabola = 2 * _DEPTH / (slope + torch.hypot(slope, (2 * _DEPTH * n * x * y).sqrt()))
    end = 8 * parabola.detach()
    for halving in range(1, 6):
        shorter = end * 32 ** -(0.5**halving)
        end = torch.where(fall(shorter) > _DEPTH, shorter, end)
    nodes, weights = (placed(x, w.device, w.dtype) for x in (_NODES, _WEIGHTS))
    return (0.5 * end * weights * (-fall(0.5 * end * (1 + nodes))).exp()).sum(-1).log()


def _series(a: Tensor, b: Tensor, w: Tensor) -> Tensor:
    """ln(aB(a, b)·nᵃ·P(W ≤ w)), for a < 1, x ≤ ½ and bx ≤ 2.

    It is a ln(nx) + ln(1 + aΣ(1 − b)ₖxᵏ/(k!(a + k))), from the binomial series of the integrand.
    Each term is a multiple of a, so 1 − P survives when a is tiny and P all but 1.
    """
    log_odds = w + (a / b).log()
    log_nx = a.log() + w + (a / b).log1p() + logsigmoid(-log_odds)
    k = torch.arange(1, _TERMS + 1, dtype=w.dtype, device=w.device)
    x = logsigmoid(log_odds).exp()
    terms = ((k - b.unsqueeze(-1)) * x.unsqueeze(-1) / k).cumprod(-1) / (a.unsqueeze(-1) + k)
    return a * log_nx + (a * terms.sum(-1)).log1p()


def _log_series_norm(a: Tensor, b: Tensor) -> Tensor:
    """ln(aB(a, b)·nᵃ), with an error that is a few eps of a."""
    starts = torch.stack([torch.ones_like(b), b])
    # lnΓ(x + a) − lnΓ(x) − a ln(x + a) + a, at x = 1 and at x = b
    from_one, from_b = starts * (a / starts).log1p() - Step(Scaled(starts), Scaled(a)).log_gamma()
    return a * a.log1p() + from_one - from_b


def _occurs(condition: Tensor) -> bool:
    return not readable(condition) or bool(condition.any())


class _Law:
    """The law of W, with the constants that a search for a quantile would compute many times."""

    def __init__(self, a: Tensor, b: Tensor) -> None:
        self.a, self.b, self.log_peak = a, b, _log_peak(a, b)
        # On each side of this point, the tail on that side is the one within reach.
        balance = ((1 + 1 / a) / (1 + 1 / b)).log()
        self._split = torch.where((a < 1) & (b < 1), (b / a).log(), balance)
        self._norms = None
        if _occurs((a < 1) | (b < 1)):
            shapes = torch.stack([a, b])
            self._norms = _log_series_norm(torch.where(shapes < 1, shapes, 1.0), shapes.flip(0))

    def log_tails(self, w: Tensor) -> tuple[Tensor, Tensor]:
        flip = w > self._split
        a, b = torch.where(flip, self.b, self.a), torch.where(flip, self.a, self.b)
        w = torch.where(flip, -w, w)
        small, near = a < 1, w
        # Each method gets harmless arguments where it is not used, or its gradient would be NaN.
        if _occurs(~small):
            safe = (
                torch.where(small, 1.0, a),
                torch.where(small, 1.0, b),
                torch.where(small, 0.0, w),
            )
            near = self.log_peak - _drop(*safe) + _log_mills_ratio(*safe)
        if self._norms is not None and _occurs(small):
            series = _series(*(torch.where(small, v, 0.5) for v in (a, b, w)))
            near = torch.where(
                small, series - torch.where(flip, self._norms[1], self._norms[0]), near
            )
        far = log_complement(near)
        return torch.where(flip, far, near), torch.where(flip, near, far)

    def log_density(self, w: Tensor) -> Tensor:
        return self.log_peak - _drop(self.a, self.b, w)


class _LogTails(torch.autograd.Function):
    """Both tails, on a last axis. The backward pass computes them again, so no nodes are kept."""

    generate_vmap_rule = True

    @staticmethod
    def forward(a: Tensor, b: Tensor, w: Tensor) -> Tensor:
        return torch.stack(_Law(a, b).log_tails(w), -1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, ...]:
        pull_back = torch.func.vjp(_LogTails.forward, *ctx.saved_tensors)[1]
        # A gradient as small as a far tail would underflow on its way, so it is scaled afterwards.
        size = upstream.detach().abs().amax(-1)
        size = torch.where(size == 0, 1.0, size)
        return tuple(size * slope for slope in pull_back(upstream / size.unsqueeze(-1)))


def _chernoff(a: Tensor, b: Tensor, depth: Tensor) -> Tensor:
    """A w with P(W ≤ w) ≤ exp(−depth). Chernoff's bound on that tail is exp(−drop)."""
    n = a + b
    excess = (depth / n).expm1() * (n / b)
    steep = (excess + (2 * excess).sqrt()).log1p()
    return -n / a * torch.minimum(steep, depth / n + (a / b).log1p())


class _LowerQuantile(torch.autograd.Function):
    """The w at which ln P(W ≤ w) is ln p ≤ ln ½, differentiated implicitly, to any order."""

    generate_vmap_rule = True

    @staticmethod
    def forward(a: Tensor, b: Tensor, log_p: Tensor) -> Tensor:
        law, w = _Law(a, b), torch.zeros_like(log_p)
        low, high = _chernoff(a, b, -log_p), -_chernoff(b, a, torch.full_like(w, math.log(2)))
        for _ in range(_MAX_STEPS):
            log_cdf = law.log_tails(w)[0]
            rate, miss = (law.log_density(w) - log_cdf).exp(), log_p - log_cdf
            # Newton's step is corrected as if the slope of ln P decayed at its present rate, which
            # is exact both where ln P is linear in w and where it is exponential.
            decay = (rate - _shape_at(a, b, w)[2]).clamp(min=0)
            bend = (decay * miss / rate).clamp(max=0.99)
            step = miss / rate * torch.where(bend.abs() > 1e-8, -(-bend).log1p() / bend, 1.0)
            w = torch.minimum(torch.maximum(w + step, low), high)
            if not _occurs(miss.abs() > 1e-12 * (1 - log_p + rate * (1 + w.abs()))):
                break
        return w

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2], output)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, ...]:
        a, b, w = ctx.saved_tensors
        log_cdf, pull_back = torch.func.vjp(lambda a, b: _Law(a, b).log_tails(w)[0], a, b)[:2]
        d_log_p = upstream * (log_cdf - log_density(a, b, w)).exp()
        d_a, d_b = pull_back(torch.ones_like(w))  # scaled afterwards, or a large w would overflow
        return -d_log_p * d_a, -d_log_p * d_b, d_log_p
