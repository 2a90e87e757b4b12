"""Derived formulas in LaTeX, with the usual names of the special functions."""

from typing import Any

from sympy.printing.latex import LatexPrinter

from ..derivation.algebra import Expr


class _Printer(LatexPrinter):  # type: ignore[misc]
    def _call(self, name: str, x: Expr, exp: Any) -> str:
        text = self._print(x)
        call = rf"{name}\left({text}\right)" if r"\frac" in text else f"{name}({text})"
        return call if exp is None else f"({call})^{{{exp}}}"

    def _print_log(self, expr: Expr, exp: Any = None) -> str:
        return self._call(r"\ln", expr.args[0], exp)

    def _print_loggamma(self, expr: Expr, exp: Any = None) -> str:
        return self._call(r"\ln\Gamma", expr.args[0], exp)

    def _print_polygamma(self, expr: Expr, exp: Any = None) -> str:
        return self._call(r"\psi" + "'" * int(expr.args[0]), expr.args[1], exp)


def latex(*expressions: Expr) -> str:
    return r",\quad ".join(map(_Printer().doprint, expressions))
