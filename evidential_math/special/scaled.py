"""Numbers whose size may lie outside the floating-point range."""

from __future__ import annotations

import math

from . import ops
from .ops import Real


class Scaled:
    """The number ``mantissa · exp(exponent)``.

    A saturated head gives parameters such as e^−110, which float32 cannot hold although the loss
    is an ordinary number. Formulas therefore combine parameters as `Scaled` and leave through
    `value` or `log` once the result is bounded. A parameter given directly has no exponent
    (``None``), and every operation is then the plain one, at no cost.

    The other operand of an operator is a `Scaled` or a Python number. A bare tensor is refused,
    because `torch.compile` cannot trace that mixture.
    """

    def __init__(self, mantissa: Real, exponent: Real | None = None) -> None:
        self.mantissa = mantissa
        self.exponent = exponent

    @property
    def value(self) -> Real:
        """The number itself: 0 or inf if it is out of range."""
        if self.exponent is None:
            return self.mantissa
        # Two finite factors, so that a small mantissa can bring a large exponent back in range
        # and a zero mantissa stays zero.
        limit = 700.0 if ops.is_double(self.exponent) else 87.0
        half = ops.exp(ops.minimum(0.5 * self.exponent, limit))
        return self.mantissa * half * half

    def log(self) -> Real:
        log = ops.log(self.mantissa)
        return log if self.exponent is None else log + self.exponent

    def log1p(self) -> Scaled:
        """ln(1 + x), for x > −1."""
        if self.exponent is None:
            return Scaled(ops.log1p(self.mantissa))
        x = self.value
        huge, tiny = x > 1e20, x * x < 1e-40
        log = where(huge, self, 1.0).log()
        return where(tiny, self, Scaled(ops.where(huge, log, ops.log1p(x))))

    def sqrt(self) -> Scaled:
        return Scaled(self.mantissa.sqrt(), None if self.exponent is None else 0.5 * self.exponent)

    def __neg__(self) -> Scaled:
        return Scaled(-self.mantissa, self.exponent)

    def __mul__(self, other: Scaled | float) -> Scaled:
        other = _operand(other)
        return Scaled(self.mantissa * other.mantissa, _add(self.exponent, other.exponent))

    def __truediv__(self, other: Scaled | float) -> Scaled:
        other = _operand(other)
        inverse = None if other.exponent is None else -other.exponent
        return Scaled(self.mantissa / other.mantissa, _add(self.exponent, inverse))

    def __add__(self, other: Scaled | float) -> Scaled:
        other = _operand(other)
        a, b = self.mantissa, other.mantissa
        if self.exponent is None and other.exponent is None:
            return Scaled(a + b)
        # The sum takes the larger exponent, but never that of a zero. Python numbers are told
        # apart here, since a kernel has no boolean constants.
        fixed_a, fixed_b = isinstance(a, (float, int)), isinstance(b, (float, int))
        if (fixed_a and a == 0) or (fixed_b and b == 0):
            return other if fixed_a and a == 0 else self
        s, t = _exponent(self), _exponent(other)
        first = s >= t if fixed_a else (s >= t) & (a != 0)
        first = first if fixed_b else first | (b == 0)
        shrink = ops.exp(ops.minimum(ops.where(first, t - s, s - t), 0.0))
        return Scaled(ops.where(first, a + shrink * b, shrink * a + b), ops.where(first, s, t))

    def __sub__(self, other: Scaled | float) -> Scaled:
        return self + -other

    def __rtruediv__(self, other: float) -> Scaled:
        return Scaled(other) / self

    def __radd__(self, other: float) -> Scaled:
        return self + other

    def __rmul__(self, other: float) -> Scaled:
        return self * other


def where(condition: Real, a: Scaled | Real, b: Scaled | Real) -> Scaled:
    a, b = _lift(a), _lift(b)
    mantissa = ops.where(condition, a.mantissa, b.mantissa)
    if a.exponent is None and b.exponent is None:
        return Scaled(mantissa)
    return Scaled(mantissa, ops.where(condition, _exponent(a), _exponent(b)))


def class_sum(x: Scaled) -> Scaled:
    """The sum of non-negative terms over the classes."""
    if x.exponent is None:
        return Scaled(ops.class_sum(x.mantissa))
    largest = ops.class_max(ops.where(x.mantissa == 0, -math.inf, x.exponent))
    largest = ops.where(largest == -math.inf, 0.0, largest)
    shrink = ops.exp(ops.minimum(x.exponent - largest, 0.0))
    return Scaled(ops.class_sum(x.mantissa * shrink), largest)


def sum_of_others(x: Scaled) -> Scaled:
    """Σⱼ≠ₖ xⱼ for each class k, with a small relative error even where xₖ dominates the sum."""
    total = class_sum(x)
    dominant = x - 0.6 * total  # over a half, so that rounding cannot let two classes pass
    dominates = dominant.mantissa > 0
    return where(dominates, class_sum(where(dominates, 0.0, x)), total - x)


def over(numerator: Real, x: Scaled) -> Real:
    """numerator/x."""
    return (Scaled(numerator) / x).value


def over_excess(numerator: Scaled, excess: Scaled) -> Real:
    """numerator/excess, and inf where the excess is not positive: a moment that diverges."""
    diverges = excess.mantissa <= 0
    return ops.where(diverges, math.inf, (numerator / where(diverges, 1.0, excess)).value)


def root_over_excess(numerator: Scaled, excess: Scaled) -> Real:
    """The square root of `over_excess`, which may be in range although its square is not."""
    diverges = excess.mantissa <= 0
    return ops.where(diverges, math.inf, (numerator / where(diverges, 1.0, excess)).sqrt().value)


def _operand(x: Scaled | float) -> Scaled:
    if not isinstance(x, (Scaled, float, int)):
        raise TypeError(f"wrap the {type(x).__name__} in Scaled before combining it with one")
    return _lift(x)


def _lift(x: Scaled | Real) -> Scaled:
    return x if isinstance(x, Scaled) else Scaled(x)


def _exponent(x: Scaled) -> Real:
    return 0.0 if x.exponent is None else x.exponent


def _add(s: Real | None, t: Real | None) -> Real | None:
    return t if s is None else s if t is None else s + t
