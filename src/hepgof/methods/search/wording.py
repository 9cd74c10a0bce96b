"""How significances and limits are written, in tables, verdicts and plots alike."""

import math
from typing import Any

from hepgof.arrays import Floats
from hepgof.tables import number, supported
from hepgof.toys.pvalues import beyond_all, tail, upper_bound


def z_text(z: float | None, bound: bool = False, error: float | None = None) -> str:
    """Write a significance with its Monte-Carlo error, or a lower bound, which is rounded down."""
    if z is None or math.isnan(z):
        return "z unknown"
    if bound:
        return f"z > {math.floor(10 * z) / 10:.1f}"
    if not error or math.isnan(error):
        return f"z = {z:.2f}"
    # The last digit is the first of the error, and nobody needs more than three decimals.
    error = max(error, 0.001)
    decimals = max(-math.floor(math.log10(float(f"{error:.0e}"))), 0)
    return f"z = {z:.{decimals}f} +- {error:.{decimals}f}"


def pvalue_texts(pvalue: float, ends: tuple[float, float]) -> tuple[str, str]:
    """Write a p-value from toys and its interval alike, down to the first digit of its error."""

    def exponent(value: float) -> int:
        return int(f"{value:.1e}".partition("e")[2])

    first = exponent(pvalue)
    last = min(first - 1, exponent((ends[1] - ends[0]) / 2 or pvalue))
    # Below 1e-4, as in the "g" format, a power of ten spares the zeros.
    power, suffix = (first, f"e{first:+03d}") if first < -4 else (0, "")
    value, low, high = (
        f"{each / 10.0**power:.{power - last}f}{suffix}" if each else "0"
        for each in (pvalue, *ends)
    )
    return value, f"[{low}, {high}]"


def toy_text(samples: Floats, observed: float, digits: int = 3) -> str:
    """Write the p-value from toys, or its upper bound if none of them reaches the data."""
    if beyond_all(samples, observed):
        return bound_text(samples.size)
    return number(tail(samples, observed).pvalue if samples.size else None, digits)


def bound_text(toys: int, seen: int = 0) -> str:
    """Write the upper bound on a p-value that at most `seen` of `toys` reach."""
    return "< " + number(upper_bound(toys, seen), 2)


def unreached(result: Any) -> bool:
    """Say whether no toy is as bad as the data, in a result with a ``pvalue_interval``."""
    return result.pvalue_interval is not None and result.pvalue_interval[0] == 0


def pvalue_text(result: Any, digits: int = 2) -> str:
    """Write as `toy_text` does the ``pvalue`` of a result that has its ``pvalue_interval``."""
    if unreached(result):
        return bound_text(round(1 / result.pvalue) - 1)
    return number(result.pvalue, digits)


def stated(text: str) -> str:
    """Turn the text of a p-value into "p = 0.3", or that of a bound into "p < 0.01"."""
    return f"p {text}" if text.startswith("<") else f"p = {text}"


def limit_text(value: float | None, error: float | None = None) -> str:
    """Write a limit to three digits, or to those that its Monte-Carlo `error` supports."""
    if value is None or error is None or not math.isfinite(value):
        return "-" if value is None else f"{float(f'{value:.3g}'):g}"
    return supported(value, error)


def cls_text(value: float | None, bound: bool = False, error: float | None = None) -> str:
    """Write CLs, or an upper bound on it."""
    return f"< {value:.2g}" if bound else limit_text(value, error)
