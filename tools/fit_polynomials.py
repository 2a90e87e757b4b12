"""Regenerate ``evidential_math/special/coefficients.py``.

Run ``python tools/fit_polynomials.py``. Each function below is bounded and smooth for x in
[0, ∞], so a Chebyshev interpolant in t = 1/(1 + x) covers the whole range with no branch.
"""

from collections.abc import Callable
from pathlib import Path

from mpmath import mp, mpf

FUNCTIONS: dict[str, Callable[[mpf], mpf]] = {
    "log_gamma": lambda x: mp.loggamma(x + 1) - (x + 0.5) * mp.log(x + 1) + x,
    "digamma": lambda x: (x + 1) * (mp.log(x + 1) - mp.psi(0, x + 1)),
    "trigamma": lambda x: x**2 * mp.psi(1, x) - x,
    "log_gamma_half": lambda x: mp.loggamma(x + 1) - mp.loggamma(x + 0.5) - mp.log(x + 1) / 2,
    "digamma_half": lambda x: x * (mp.psi(0, x + 0.5) - mp.psi(0, x)),
}
# An eighth of the rounding unit leaves room for the error that a divided difference amplifies.
TOLERANCES = {"SINGLE": 2.0**-23 / 8, "DOUBLE": 2.0**-52 / 8}
TARGET = Path(__file__).parent.parent / "evidential_math" / "special" / "coefficients.py"


def fit(function: Callable[[mpf], mpf], tolerance: float) -> list[float]:
    """The shortest interpolant in u = t − ½ within ``tolerance``, highest power first."""

    def in_u(u: mpf) -> mpf:
        return function(1 / (u + 0.5) - 1)

    grid = [mp.cos(mp.pi * (k + 0.5) / 200) / 2 for k in range(200)]
    exact = [in_u(u) for u in grid]
    for terms in range(2, 40):
        inside = mpf(1) / 2 - mpf(10) ** -20
        coefficients = mp.chebyfit(in_u, [-inside, inside], terms)
        errors = (mp.polyval(coefficients, u) - f for u, f in zip(grid, exact, strict=True))
        if max(map(abs, errors)) < tolerance:
            return [float(c) for c in coefficients]
    raise ArithmeticError("no polynomial of degree below 39 is accurate enough")


def main() -> None:
    lines = ['"""Written by ``tools/fit_polynomials.py``, which defines each function."""', ""]
    with mp.workdps(90):
        for precision, tolerance in TOLERANCES.items():
            lines.append(f"{precision} = {{")
            for name, function in FUNCTIONS.items():
                lines.append(f'    "{name}": (')
                lines += [f"        {c!r}," for c in fit(function, tolerance)]
                lines.append("    ),")
            lines.append("}")
    TARGET.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
