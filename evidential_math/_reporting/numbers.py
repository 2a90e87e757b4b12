"""How a report writes its numbers."""

import math
import re
from typing import Any


def number(x: Any, digits: int = 3) -> str:
    """To so many significant digits. None is blank, NaN a dash, and a list is in brackets.

    >>> [number(x) for x in (0.5, 1234.5, 2e-7, -math.inf, [1, math.nan])]
    ['0.500', '1234', '2.00e-7', '-∞', '(1.00, –)']
    """
    if isinstance(x, list):
        return f"({', '.join(number(item, digits) for item in x)})"
    if x is None or math.isnan(x):
        return "" if x is None else "–"
    if 10 ** (digits - 1) - 0.05 <= abs(x) < 1e5:
        return f"{x:.0f}"
    return re.sub(r"e\+?(-?)0?", r"e\1", f"{x:#.{digits}g}").replace("inf", "∞")


def with_error(value: float, error: float) -> str:
    """With the error to two digits, and the value to the same place.

    >>> with_error(0.52511, 0.00153)
    '0.5251 ± 0.0015'
    """
    if not (math.isfinite(value) and 1e-7 * abs(value) < error < math.inf):
        return f"{value:.4g}"
    places = 1 - math.floor(math.log10(error))
    if not -4 < places < 8:
        return f"{value:.3g} ± {error:.2g}"
    return " ± ".join(f"{round(x, places):.{max(places, 0)}f}" for x in (value, error))
