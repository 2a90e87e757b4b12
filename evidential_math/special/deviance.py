"""Logarithms of ratios near one, and the deviance built on them.

Source: Loader (2000), "Fast and accurate computation of binomial probabilities".
"""

from .ops import Real
from .scaled import Scaled, where


def log_ratio(m: Scaled, x: Scaled, difference: Scaled) -> Scaled:
    """ln(m/x), given m − x, which the caller often knows better than m."""
    excess = difference / x
    near = excess.value > -0.5
    # Each branch gets a harmless argument where it is not taken, or its derivative would be NaN.
    return where(near, where(near, excess, 0.0).log1p(), Scaled(where(near, 1.0, m / x).log()))


def deviance(x: Scaled, m: Scaled, difference: Scaled) -> Real:
    """x ln(x/m) + m − x ≥ 0, given m − x. The error is a few eps of |m − x|, not of x."""
    return (difference - x * log_ratio(m, x, difference)).value
