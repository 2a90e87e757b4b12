"""The kernels' own log, log1p and exp, against mpmath."""

import math

import mpmath
import pytest
import torch

from evidential_math.kernels.evaluate import Input, evaluate
from evidential_math.special.formula import Formula

FORMULAS = {
    name: Formula(lambda x, name=name: (getattr(x, name)(), (None,)))
    for name in ("log", "log1p", "exp")
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", FORMULAS)
def test_within_two_eps_over_the_whole_range(backend, name, dtype):
    limits, uniform = torch.finfo(dtype), torch.rand(400, dtype=torch.float64)
    low, high = math.log(limits.tiny), math.log(limits.max)
    exponents = low + (high - low) * uniform
    x = {
        "log": [(exponents + math.log(limits.eps) * (1 - uniform)).exp(), 0.5 + 1.5 * uniform],
        "log1p": [exponents.exp(), 3 * uniform - 1, -(low * uniform).exp()],
        "exp": [exponents, 2 * uniform - 1],
    }[name]
    x = torch.cat(x).to(dtype)
    with mpmath.workdps(40):
        exact = map(getattr(mpmath, name), x.tolist())
        results = evaluate(FORMULAS[name], [Input(x)]).tolist()
        assert max(abs(a / b - 1) for a, b in zip(results, exact, strict=True)) < 2 * limits.eps


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", FORMULAS)
def test_special_arguments(backend, name, dtype):
    x = torch.tensor([0, 1, -1, -2, 1e4, -1e4, math.inf, -math.inf, math.nan], dtype=dtype)
    torch.testing.assert_close(
        evaluate(FORMULAS[name], [Input(x)]), getattr(x, name)(), equal_nan=True
    )
