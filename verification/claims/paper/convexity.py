"""Theorem C.2: convexity of the inner loss with a linear model."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sympy as sp
import torch
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch import Tensor

import evidential_math as em

from ...claim import Evidence, Settings
from ...families.dirichlet import DIRICHLET
from ...families.normal_inverse_gamma import NIG, alpha, beta, gamma, nu, y
from ...reasoning import curves, double, identity, loss, numerical, positive
from .drawing import drawn
from .scoped import POINT, claim

PLACE = "Theorem C.2"
LINEAR = (
    "a loss is convex in a linear model's weights for all data if and only if it is in the outputs"
)
Risk = Callable[[Tensor], Tensor]  # of the four outputs of a linear model


def _dirichlet(z: Tensor) -> Tensor:
    first = torch.zeros(z.shape[:-1], dtype=torch.long)
    return em.inner_loss(em.Dirichlet(z.exp()), first, reduction="none")


def _nig(z: Tensor) -> Tensor:
    evidence, shape, scale = z[..., 1:].exp().unbind(-1)
    q = em.NormalInverseGamma(z[..., 0], evidence, shape, scale)
    return em.inner_loss(q, torch.full_like(q.gamma, 3), reduction="none")


def _chords(name: str, risk: Risk, ends: Tensor) -> Evidence:
    """Definition C.1 at the midpoints of segments [n, 2, outputs]."""
    middle, chord = risk(ends.mean(1)), risk(ends).mean(1)
    wrong = (~(middle <= chord + 1e-13 * (1 + chord.abs()))).nonzero().flatten().tolist()
    summary = f"None of {len(ends)} chords lies below the library's {name} loss."
    for i in wrong[:1]:
        a, b = (", ".join(f"{x:.6g}" for x in end) for end in ends[i])
        summary = (
            f"The {name} loss is {middle[i]:.6g} midway between the outputs ({a}) and ({b}), "
            f"above their mean {chord[i]:.6g}."
        )
    found = Evidence("property", not wrong, summary)
    return found.within("four outputs from −8 to 8, and one label", LINEAR)


def _curves_down(name: str, risk: Risk, z: Tensor) -> tuple[Evidence, Tensor]:
    hessian = torch.autograd.functional.hessian(risk, z)
    eigenvalues = torch.linalg.eigvalsh(hessian)
    listed = ", ".join(f"{e:z.4f}" for e in eigenvalues)
    summary = (
        f"At the outputs (0, 0, ln 2, 0), the Hessian of the {name} loss has a negative "
        f"eigenvalue: {listed}."
    )
    return numerical(eigenvalues[0] < -1e-10, summary, smallest=eigenvalues[0]).within(
        POINT
    ), hessian


@claim(
    "theorem-c.2.dirichlet",
    PLACE,
    "With a linear model and an exponential head, the inner Dirichlet loss is convex, and flat "
    "along a common shift of the weights.",
    formula=r"v^\top \nabla^2 L\,v = \sum_{i<j} p_i p_j (v_i - v_j)^2",
)
def dirichlet(settings: Settings) -> Iterator[Evidence]:
    differences = []
    for classes, model in DIRICHLET.items():
        a, v = model.symbols["q"], sp.symbols(f"v_1:{classes + 1}", real=True)
        along = loss(model, "inner")
        for _ in range(2):  # the derivative along v in the outputs ln a
            along = sum(step * x * along.diff(x) for step, x in zip(v, a, strict=True))
        pairs = itertools.combinations(range(classes), 2)
        differences.append(
            along - sum(a[i] * a[j] * (v[i] - v[j]) ** 2 for i, j in pairs) / sum(a) ** 2
        )
    summary = (
        "For K = 2, 3 and 4, the second derivative along v is that sum of squares, which is zero "
        "exactly for a common shift"
    )
    yield identity(summary, *differences).within("all outputs and directions v; one label", LINEAR)
    segments = arrays(np.float64, (2, 4), elements=st.floats(-8, 8), fill=st.nothing())
    ends = double(np.stack(drawn(segments, settings, settings.pick(100, 500, 5000))))
    yield _chords("Dirichlet", _dirichlet, ends)
    yield _chords("NIG", _nig, ends).as_control()


@claim("theorem-c.2.nig", PLACE, "With a linear model, the inner NIG loss is not convex.")
def nig(settings: Settings) -> Iterator[Evidence]:
    point = {gamma: 0, nu: 1, alpha: 2, beta: 1, y: 3}
    curvature = loss(NIG, "inner").diff(gamma, 2).subs(point)
    yield positive(
        f"At NIG(0, 1, 2, 1) and y = 3 the second derivative in γ is {curvature}, below zero",
        -curvature,
    ).within("one point, which is enough; any activation of ν, α and β", LINEAR)
    z = double([0, 0, np.log(2), 0])
    found, hessian = _curves_down("NIG", _nig, z)
    yield found
    yield _curves_down("Dirichlet", _dirichlet, z)[0].as_control()

    def slope(f: Any, x: Any) -> Any:
        return f.diff(x) * (1 if x is gamma else x)

    outputs = NIG.symbols["q"]
    exact = [
        [float(slope(slope(loss(NIG, "inner"), a), b).subs(point)) for a in outputs]
        for b in outputs
    ]
    gap = (hessian - double(exact)).abs().max()
    locations = torch.linspace(-8, 14, 45, dtype=torch.float64)
    losses = em.inner_loss(
        em.NormalInverseGamma(locations, 1, 2, 1), 3 + 0 * locations, reduction="none"
    )
    plot = curves("γ, with ν = β = 1, α = 2 and y = 3", "inner loss", locations, "", loss=losses)
    yield numerical(
        gap < 1e-12, f"The library's Hessian is within {gap:.1g} of the derived one.", plot
    ).within(POINT)


@claim(
    "appendix-c.best-scale",
    "Appendix C, proof of Theorem C.2",
    (
        "Student's t gives one observation the most density when its squared scale is the "
        "squared residual."
    ),
    formula=r"\arg\max_{\sigma^2}\,\mathrm{St}(y; \gamma, \sigma^2, 2\alpha) = (y - \gamma)^2",
)
def best_scale(settings: Settings) -> Iterator[Evidence]:
    square, residual = sp.symbols("w r", positive=True)
    student = loss(NIG, "inner").xreplace(
        {beta: square * alpha * nu / (1 + nu), y: gamma + residual}
    )
    summary = "The slope of the derived loss in the squared scale w has the sign of w − (y − γ)²"
    yield positive(summary, student.diff(square) / (square - residual**2)).within(
        "all α, and all residuals but 0, at which there is no best scale"
    )
