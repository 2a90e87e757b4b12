"""The one step that the proofs take on trust: that the fitted polynomials are accurate."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import sympy as sp
import torch
from mpmath import mp

from evidential_math.special import ops

from ...claim import Evidence, Settings, claim
from ...numerics.contract import DTYPES
from ...numerics.oracle import compile_exact
from ...proof import symbolic
from ...proof.execution import FITTED
from ...reasoning import numerical


@claim(
    "closed-form.polynomials",
    "The library",
    "Each polynomial that stands for a remainder of lnΓ, ψ or ψ′ is within 2 eps of it on (0, ∞), "
    "and its slope is its divided difference.",
)
def polynomials(settings: Settings) -> Iterator[Evidence]:
    x, points = sp.Symbol("x", positive=True), settings.pick(100, 500, 5000)
    # A polynomial's error swings fastest at the ends, where Chebyshev's points crowd.
    grid = (1 + np.cos(np.pi * (np.arange(points) + 0.5) / points)) / 2
    t = torch.tensor(grid, dtype=torch.float32, device=settings.device).clamp(max=1 - 2**-24)
    for name, definition in FITTED.items():
        function = compile_exact([x], [definition(x)])
        with mp.workdps(50):
            exact = [function(1 / mp.mpf(point) - 1)[0] for point in t.tolist()]
            errors = [
                max(
                    abs(a - b)
                    for a, b in zip(ops.fitted(name, t.to(d)).tolist(), exact, strict=True)
                )
                / torch.finfo(d).eps
                for d in DTYPES
            ]
        single, double = map(float, errors)
        summary = (
            f"`{name}` against mpmath: {single:.2f} eps in float32 and {double:.2f} eps in float64."
        )
        found = numerical(max(errors) <= 2, summary, float32=single, float64=double)
        yield found.within(f"{points} Chebyshev points of t = 1/(1 + x)")
    pairs = [symbolic.divided_difference(name, dtype) for name in FITTED for dtype in DTYPES]
    subject = "(s − t)·`fitted_slope`(s, t) against `fitted`(s) − `fitted`(t), in exact arithmetic"
    found = symbolic.compare(pairs, subject)
    yield replace(found, scope="all s and t, with the coefficients of each dtype", assumptions=())
