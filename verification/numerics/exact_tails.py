"""Both tails of the beta and gamma laws in mpmath, at any shape.

mpmath's own functions sum a series that does not end in time for shapes such as 1e12. These use
the classical continued fractions, and near the mode of a sharp law, where those are slow too, a
quadrature of the density. The library uses neither the fractions nor this variable of integration.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from flint import arb, ctx
from mpmath import mp

DIGITS = 90  # the working precision, of which lnΓ at 1e20 cancels 22
_TOLERANCE = 1e-50
# Quadrature is used for shapes above _SHARP, within _NEAR standard deviations of the mean, and runs
# over _REACH of them. The thresholds are irrational because Hypothesis favours round numbers, and
# the two points of a finite difference must not fall on different sides of one.
_SHARP, _NEAR, _REACH = 1000 * 2**0.5, 3 * 2**0.5, 13
# Nodes in float64 limit the quadrature to 15 digits, with an error that is smooth in its inputs.
_RULE = list(zip(*(x.tolist() for x in np.polynomial.legendre.leggauss(48)), strict=True))

Tails = tuple[Any, Any]


def _fraction(first: Any, terms: Callable[..., Iterable[tuple[Any, Any]]], *numbers: Any) -> Any:
    """first + a₁/(b₁ + a₂/(b₂ + ...)), by Lentz's method, for the pairs ``terms(*numbers)``.

    The midpoints of Arb's balls serve as floats of mpmath's precision, which are far quicker.
    """
    with ctx.workprec(mp.prec):
        value, c, d, settled = arb(first), arb(first), arb(0), False
        for a, b in terms(*map(arb, numbers)):
            c, d = (b + a / c).mid(), (1 / (b + a * d)).mid()
            value *= c * d
            if not value.is_finite():
                raise ZeroDivisionError("a continued fraction has met a pole")
            was_settled, settled = settled, abs(c * d - 1) < _TOLERANCE
            if settled and was_settled:
                break
    return mp.mpf(value)


def _beta_terms(a: Any, b: Any, x: Any) -> Iterator[tuple[Any, Any]]:
    for m in itertools.count():
        yield -(a + m) * (a + b + m) * x, a + 2 * m + 1
        yield (m + 1) * (b - m - 1) * x, a + 2 * m + 2


def _lower_gamma_terms(a: Any, x: Any) -> Iterator[tuple[Any, Any]]:
    for m in itertools.count():
        yield -(a + m) * x, a + 2 * m + 1
        yield (m + 1) * x, a + 2 * m + 2


def _upper_gamma_terms(a: Any, x: Any) -> Iterator[tuple[Any, Any]]:
    return ((m * (a - m), x - a + 2 * m + 1) for m in itertools.count(1))


def _near_mode(log_density: Callable[[Any], Any], x: Any, mean: Any, deviation: Any) -> Tails:
    upper = x > mean + deviation / 7  # not at the mean, where many finite differences are taken
    half = _REACH * deviation / (2 if upper else -2)
    tail = abs(half) * mp.fsum(w * mp.exp(log_density(x + half + half * t)) for t, w in _RULE)
    return (1 - tail, tail) if upper else (tail, 1 - tail)


def beta(a: Any, b: Any, x: Any, y: Any) -> Tails:
    """I_x(a, b) and its complement, given y = 1 − x."""
    if x <= 0 or y <= 0:
        return (mp.zero, mp.one) if x <= 0 else (mp.one, mp.zero)
    n = a + b
    log_norm = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(n)

    def log_density(t: Any) -> Any:
        return (a - 1) * mp.log(t) + (b - 1) * mp.log(1 - t) - log_norm

    deviation = mp.sqrt(a * b / n) / n
    if min(a, b) > _SHARP and abs(x - a / n) < _NEAR * deviation:
        return _near_mode(log_density, x, a / n, deviation)
    if x * (b + 1) > y * (a + 1):
        return beta(b, a, y, x)[::-1]
    tail = mp.exp(a * mp.log(x) + b * mp.log(y) - log_norm) / _fraction(a, _beta_terms, a, b, x)
    return tail, 1 - tail


def gamma(a: Any, x: Any) -> Tails:
    """The regularised incomplete gamma functions P(a, x) and Q(a, x)."""
    if x <= 0 or x == mp.inf:
        return (mp.zero, mp.one) if x <= 0 else (mp.one, mp.zero)
    log_norm = mp.loggamma(a)

    def log_density(t: Any) -> Any:
        return (a - 1) * mp.log(t) - t - log_norm

    if a > _SHARP and abs(x - a) < _NEAR * mp.sqrt(a):
        return _near_mode(log_density, x, a, mp.sqrt(a))
    front = x * mp.exp(log_density(x))
    if x > a + 10:
        tail = front / _fraction(x - a + 1, _upper_gamma_terms, a, x)
        return 1 - tail, tail
    tail = front / _fraction(a, _lower_gamma_terms, a, x)
    return tail, 1 - tail


def student(alpha: Any, t: Any) -> Tails:
    """The tails of Student's t with 2α degrees of freedom."""
    if mp.isinf(t):
        return (mp.zero, mp.one) if t < 0 else (mp.one, mp.zero)
    total = t * t + 2 * alpha
    tail = beta(alpha, mp.mpf(0.5), 2 * alpha / total, t * t / total)[0] / 2
    return (tail, 1 - tail) if t < 0 else (1 - tail, tail)


def negative_binomial(alpha: Any, rate: Any, x: Any) -> Tails:
    """The tails of a Poisson count whose mean is Gamma(α, rate)."""
    if x < 0 or x == mp.inf:
        return (mp.zero, mp.one) if x < 0 else (mp.one, mp.zero)
    return beta(alpha, mp.floor(x) + 1, rate / (1 + rate), 1 / (1 + rate))
