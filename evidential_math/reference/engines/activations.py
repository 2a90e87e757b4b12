"""The hidden units of the fused engine, in float32, each with its slope."""

import torch

from ...special.formula import Formula, Result, formula
from ...special.ops import Real, constant, horner, maximum, moderate_exp, multiply_add, where


def _decay(z: Real) -> Real:
    """exp(−|z|), but no less than e^−30: products of smaller numbers would become subnormal."""
    return moderate_exp(maximum(-abs(z), -30.0))


@formula()
def _softplus(z: Real) -> Result:
    """max(z, 0) + ln(1 + e), with e = exp(−|z|) and ln(1 + e) = 2 atanh(e/(2 + e))."""
    e = _decay(z)
    s = e / (2 + e)
    series = horner([2 / n for n in range(11, 0, -2)], s * s)
    return multiply_add(series, s, maximum(z, 0.0)), (where(z > 0, 1.0, e) / (1 + e),)


@formula()
def _relu(z: Real) -> Result:
    return maximum(z, 0.0), (where(z > 0, constant(1.0, z), 0.0),)


@formula()
def _tanh(z: Real) -> Result:
    e = _decay(z + z)
    size = (1 - e) / (1 + e)
    return where(z < 0, -size, size), (1 - size * size,)


def formula_of(layer: torch.nn.Module) -> Formula | None:
    if type(layer) is torch.nn.Softplus:  # from 17 on, its linear branch is the same in float32
        return _softplus if layer.beta == 1 and layer.threshold >= 17 else None
    known: dict[type, Formula] = {torch.nn.ReLU: _relu, torch.nn.Tanh: _tanh}
    return known.get(type(layer))
