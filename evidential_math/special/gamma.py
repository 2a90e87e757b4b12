"""What is left of lnΓ, ψ and ψ′ once their large terms are taken out.

Formulas cancel the large terms on paper and call these for the rest. Each is one polynomial in
t = 1/(1 + x), carried to x by the recurrence Γ(x + 1) = x·Γ(x), and holds on all of (0, ∞).
"""

from .ops import Real, constant, fitted, fitted_slope
from .scaled import Scaled, over


def _t(x: Scaled) -> Real:
    return 1 / (1 + x.value)


def log_gamma_remainder(x: Scaled) -> Real:
    """lnΓ(x) − (x − ½) ln x + x, which falls to ½ ln 2π."""
    return ((x + 0.5) * (1 / x).log1p()).value + fitted("log_gamma", _t(x))


def digamma_remainder(x: Scaled) -> Real:
    """ρ(x) = x·(ln x − ψ(x)), which falls from 1 to ½."""
    t = _t(x)
    return 1 - (x * (1 / x).log1p()).value + (1 - t) * fitted("digamma", t)


def trigamma_remainder(x: Scaled) -> Real:
    """τ(x) = x²·(ψ′(x) − 1/x), which falls from 1 to ½."""
    return fitted("trigamma", _t(x))


def trigamma_remainder_slope(x: Scaled) -> Real:
    """x·τ′(x)."""
    t = _t(x)
    return -t * (x / (1 + x)).value * fitted_slope("trigamma", t, t)


def log_gamma_half_step(x: Scaled) -> Real:
    """lnΓ(x + 1) − lnΓ(x + ½) − ½ ln(1 + x), which rises from −½ ln π to 0."""
    return fitted("log_gamma_half", _t(x))


def digamma_half_step(x: Scaled) -> Real:
    """x·(ψ(x + ½) − ψ(x)), which falls from 1 to ½."""
    return fitted("digamma_half", _t(x))


def _entropy_polynomial(t: Real) -> Real:
    return 1 + fitted("log_gamma", t) + (1 - 2 * t) * fitted("digamma", t)


def gamma_entropy_remainder(x: Scaled) -> Real:
    """The entropy of Gamma(x, 1), less ½ ln x; it rises to ½ ln 2πe."""
    return 1.5 * (1 / x).log1p().value - over(1.0, x) + _entropy_polynomial(_t(x))


def gamma_entropy(x: Scaled) -> Real:
    """The entropy of Gamma(x, 1), with a single logarithm."""
    return ((1 + 1 / x) * (1 + x).sqrt()).log() - over(1.0, x) + _entropy_polynomial(_t(x))


def gamma_entropy_step(x: Scaled, excess: Scaled) -> Real:
    """The same less its value at 1, given x − 1, with an error that vanishes with x − 1."""
    t, share = _t(x), excess / x
    logs = 0.5 * (0.5 * excess).log1p().value + (-0.5 * share).log1p().value
    slope = 0.5 * fitted_slope("log_gamma", t, constant(0.5, t)) - fitted("digamma", t)
    return logs + share.value - (excess / (1 + x)).value * slope


def gamma_entropy_slope(x: Scaled) -> Real:
    """The derivative in ln x of the entropy of Gamma(x, 1), which falls to ½."""
    tau = trigamma_remainder(x)
    return 1 - tau + tau * over(1.0, x)


class Step:
    """How far the remainders drop from x to x + d, for d ≥ 0.

    Subtracting two remainders would lose everything when d ≪ x. These keep a small relative
    error, because each is a multiple of d by construction.
    """

    def __init__(self, x: Scaled, d: Scaled) -> None:
        self._x, self._d, self._end = x, d, x + d
        self._s, self._t = _t(x), _t(self._end)
        self._share = (d / self._end).value
        self._shifted_share = d / (1 + self._end)  # (s − t)/s

    def _log_step(self) -> Scaled:
        """ln(1 + 1/x) − ln(1 + 1/(x + d))."""
        return (self._shifted_share / self._x).log1p()

    def _polynomial_step(self, name: str) -> Real:
        return self._s * self._shifted_share.value * fitted_slope(name, self._s, self._t)

    def log_gamma(self) -> Real:
        """R(x) − R(x + d), where R(x) = lnΓ(x) − x ln x + x."""
        x, d = self._x, self._d
        stirling = ((x + 0.5) * self._log_step()).value - (d * (1 / self._end).log1p()).value
        return 0.5 * (d / x).log1p().value + stirling + self._polynomial_step("log_gamma")

    def digamma(self) -> Real:
        """x·(r(x) − r(x + d)), where r(x) = ln x − ψ(x)."""
        s, t = self._s, self._t
        slope = fitted("digamma", s) + t * fitted_slope("digamma", s, t)
        shifted = (1 - s) * self._shifted_share.value * slope
        return self._share - (self._x * self._log_step()).value + shifted

    def trigamma(self) -> Real:
        """x²·(σ(x) − σ(x + d)), where σ(x) = ψ′(x) − 1/x."""
        p = (self._x / self._end).value
        tau = trigamma_remainder(self._x)
        return tau * self._share * (1 + p) + p * p * self._polynomial_step("trigamma")
