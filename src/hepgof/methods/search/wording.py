"""How significances and limits are written, in tables, verdicts and plots alike."""

import math


def z_text(z: float | None, bound: bool = False) -> str:
    """Write a significance, or a lower bound on one."""
    if z is None or math.isnan(z):
        return "z unknown"
    return f"z > {z:.1f}" if bound else f"z = {z:.2f}"


def limit_text(value: float | None) -> str:
    """Write a limit to three digits: neither the formulae nor toys are good for more."""
    return "-" if value is None else f"{float(f'{value:.3g}'):g}"


def cls_text(value: float | None, bound: bool = False) -> str:
    """Write CLs, or an upper bound on it."""
    return f"< {value:.2g}" if bound else limit_text(value)
