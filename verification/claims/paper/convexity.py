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

from ...claim import Evidence, Settings, claim
from ...families.dirichlet import DIRICHLET
from ...families.normal_inverse_gamma import NIG, alpha, beta, gamma, nu, y
from ...numerics.search import counterexample
from ...reasoning import curves, double, identity, loss, numerical, positive

PLACE = "Theorem C.2"
Risk = Callable[[Tensor], Tensor]  # of the four outputs of a linear model


def _dirichlet(z: Tensor) -> Tensor:
    return em.inner_loss(em.Dirichlet(z.exp()), 0)


def _nig(z: Tensor) -> Tensor:
    return em.inner_loss(em.NormalInverseGamma(z[0], *z[1:].exp()), 3.0)


def _chords(name: str, risk: Risk, settings: Settings) -> Evidence:
    """Definition C.1 at midpoints. Convexity in the outputs is convexity in the weights."""

    def test(ends: Any) -> None:
        a, b = double(ends)
        middle, chord = risk((a + b) / 2), (risk(a) + risk(b)) / 2
        if middle > chord + 1e-13 * (1 + chord.abs()):
            raise AssertionError(
                f"The {name} loss is {middle:.6g} midway between the outputs {a.tolist()} and "
                f"{b.tolist()}, above their mean {chord:.6g}"
            )

    ends = arrays(np.float64, (2, 4), elements=st.floats(-8, 8), fill=st.nothing())
    failure = counterexample(test, ends, settings, settings.pick(100, 500, 5000))
    return Evidence(
        "property", failure is None, failure or f"No chord lies below the library's {name} loss."
    )


def _curves_down(name: str, risk: Risk, z: Tensor) -> tuple[Evidence, Tensor]:
    hessian = torch.autograd.functional.hessian(risk, z)
    eigenvalues = torch.linalg.eigvalsh(hessian)
    listed = ", ".join(f"{e:z.4f}" for e in eigenvalues)
    summary = (
        f"At the outputs (0, 0, ln 2, 0), the Hessian of the {name} loss has a negative "
        f"eigenvalue: {listed}."
    )
    return numerical(eigenvalues[0] < -1e-10, summary, smallest=eigenvalues[0]), hessian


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
    yield identity(summary, *differences)
    yield _chords("Dirichlet", _dirichlet, settings)
    yield _chords("NIG", _nig, settings).as_control()


@claim("theorem-c.2.nig", PLACE, "With a linear model, the inner NIG loss is not convex.")
def nig(settings: Settings) -> Iterator[Evidence]:
    point = {gamma: 0, nu: 1, alpha: 2, beta: 1, y: 3}
    curvature = loss(NIG, "inner").diff(gamma, 2).subs(point)
    yield positive(
        f"At NIG(0, 1, 2, 1) and y = 3 the second derivative in γ is {curvature}, below zero",
        -curvature,
    )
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
    )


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
    yield positive(summary, student.diff(square) / (square - residual**2))
