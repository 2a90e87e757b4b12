"""Maps from a network's raw output to a positive parameter, exact at any saturation."""

from typing import TypeAlias

from .ops import Real, is_double, maximum, minimum, moderate_exp, unit_log1p, where
from .scaled import Scaled

# "identity", "exp" or "softplus". The last two may follow a lower bound, as in "0.1+softplus".
Link: TypeAlias = str


def lower_bound_of(link: Link) -> float:
    return float(link.rpartition("+")[0] or 0)


class Positive(Scaled):
    """The parameter x = link(raw), with what a formula cannot recover from the rounded x.

    In a ``moderate`` program it assumes that raw is within the cut-off. x then has no exponent,
    and the same formulas take a fraction of the operations.
    """

    def __init__(self, raw: Real, link: Link, moderate: bool = False) -> None:
        self.raw = raw
        self._rate: Real | None = None  # d ln x / d raw, but for the factor exp(_decay)
        self._decay: Real | None = None
        self._excess: Scaled | None = None  # x − 1
        x = Scaled(raw)
        if link != "identity":
            x, self._rate = (_exp if link.endswith("exp") else _softplus)(raw, moderate)
        if link.startswith("1+"):
            self._excess, self._decay = x, None if moderate else minimum(x.exponent, 0.0)
            # Above the cut-off 1 is under the rounding unit, whichever exponent it is given.
            shifted = 1 + Scaled(x.mantissa, self._decay).value
            self._rate = x.mantissa / shifted * self._rate
            x = Scaled(
                shifted, maximum(x.exponent, 0.0) if link == "1+exp" and not moderate else None
            )
        elif bound := lower_bound_of(link):
            self._excess, share = x + (bound - 1), x / (x + bound)
            x, self._rate, self._decay = x + bound, share.mantissa * self._rate, share.exponent
        super().__init__(x.mantissa, x.exponent)

    def minus_one(self) -> Scaled:
        """x − 1, which 1 + softplus would round away."""
        return self - 1.0 if self._excess is None else self._excess

    def raw_gradient(self, log_gradient: Scaled) -> Real:
        """∂f/∂raw from x·∂f/∂x."""
        if self._rate is None:
            return (log_gradient / Scaled(self.raw)).value
        return (log_gradient * Scaled(self._rate, self._decay)).value


def _cutoff(z: Real) -> float:
    """A c with exp(−c) under half the rounding unit. What lies beyond ±c goes to the exponent."""
    return 37.0 if is_double(z) else 17.0


def _beyond(z: Real, core: Real) -> Real:
    """z − core. Autograd would add and subtract its gradient, and so swamp the mantissa's."""
    return where(z == core, 0.0, z - core)


def _exp(z: Real, moderate: bool) -> tuple[Scaled, Real]:
    if moderate:
        return Scaled(moderate_exp(z.assuming(_cutoff(z) - abs(z)))), 1.0
    core = minimum(maximum(z, -_cutoff(z)), _cutoff(z))
    return Scaled(moderate_exp(core), _beyond(z, core)), 1.0


def _softplus(z: Real, moderate: bool) -> tuple[Scaled, Real]:
    core = z.assuming(z + _cutoff(z)) if moderate else maximum(z, -_cutoff(z))
    positive = core > 0
    # Past twice the cut-off, exp(−z) is lost beside z, and so is any error in it.
    small = moderate_exp(maximum(where(positive, -core, core), -2 * _cutoff(z)))
    mantissa = where(positive, core, 0.0) + unit_log1p(small)
    rate = where(positive, 1.0, small) / ((1 + small) * mantissa)
    return Scaled(mantissa, None if moderate else _beyond(z, core)), rate
