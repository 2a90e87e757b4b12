"""The marginals as members of Pearson's system, whose partial moments have a closed form.

For each there is a polynomial w with E[(X − m)·1{X ≤ x}] = −w(x)·f(x), where m is the mean and f
the density (Diaconis and Zabell 1991).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributions

from ..families import marginals
from ..families.beta import Beta
from ..families.gamma import Gamma
from ..families.normal_inverse_gamma import NormalInverseGamma
from ..families.scalar import Scalar, double


class Pearson(NamedTuple):
    """A law in float64 on the CPU. Its mean is inf or NaN where it has none."""

    law: Scalar
    mean: Tensor
    w: Callable[[Tensor], Tensor]

    def shortfall(self, x: Tensor, cdf: Tensor) -> Tensor:
        """E max(x − X, 0), which is the integral of the cdf up to x."""
        inside = (cdf > 0) & (cdf < 1)
        # A quantile may round to an end of the support, where w is 0 and f may be infinite.
        w = self.w(x)
        moment = torch.where(inside & (w > 0), w * self.law.log_prob(x).exp(), 0.0)
        return (x - self.mean) * cdf + moment


def pearson(marginal: Any) -> Pearson:
    """From one of the library's marginals, or its counterpart in torch."""
    source = marginal._exact if isinstance(marginal, marginals.Marginal) else marginal

    def read(*names: str) -> list[Tensor]:
        return [double(getattr(source, name).detach()).cpu() for name in names]

    if isinstance(source, Beta | distributions.Beta):
        a, b = read("concentration1", "concentration0")
        return Pearson(
            Beta(a, b, validate_args=False), a / (a + b), lambda x: x * (1 - x) / (a + b)
        )
    if isinstance(source, Gamma | distributions.Gamma):
        a, b = read("concentration", "rate")
        return Pearson(Gamma(a, b, validate_args=False), a / b, lambda x: x / b)
    if isinstance(source, marginals.InverseGamma | distributions.InverseGamma):
        a, b = read("concentration", "rate")
        law = marginals.InverseGamma(Gamma(a, b, validate_args=False))
        return Pearson(law, law.mean, lambda x: x * x / (a - 1))
    if isinstance(source, distributions.StudentT):
        df, loc, scale = read("df", "loc", "scale")
        t = NormalInverseGamma(loc, 1, df / 2, df * scale**2 / 4, validate_args=False).predictive()
        return Pearson(t, t.mean, lambda x: (df * scale**2 + (x - loc) ** 2) / (df - 1))
    raise TypeError(
        "marginal must be a Beta, Gamma, inverse Gamma or Student-t distribution, as from "
        f"q.marginals(), got {type(marginal).__name__}"
    )
