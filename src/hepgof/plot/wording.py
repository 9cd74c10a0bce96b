"""Numbers and remarks, as they are written in a figure."""

from collections.abc import Mapping
from typing import Any

from hepgof.methods.asimov import ASIMOV
from hepgof.methods.search.wording import stated
from hepgof.tables import rounded

PULL = r"$(\hat\theta - \theta_0)\,/\,\Delta\theta$"

_HOLDERS = ("fit", "null", "steps", "rows", "limit", "limits")
"""The attributes in which a result keeps the results that it was made of."""


def is_asimov(result: Any) -> bool:
    """Say whether a result, or one within it, comes from Asimov data."""
    if isinstance(result, Mapping):
        result = [*result.values()]
    if isinstance(result, list | tuple):
        return any(map(is_asimov, result))
    if result is None or isinstance(result, str):
        return False
    notes = (*getattr(result, "notes", ()), *getattr(result, "heading", ()))
    if ASIMOV in notes:
        return True
    return is_asimov([getattr(result, name, None) for name in _HOLDERS])


def equals(pvalue: str) -> str:
    """Make a statement of a p-value or its bound, as a table has it."""
    return stated(pvalue).replace("<", "$<$")


def with_errors(value: float, sides: tuple[float, float]) -> str:
    """Write a value with its errors down and up."""
    error = sum(sides) / 2
    number, down, up = (rounded(each, error).replace("-", "{-}") for each in (value, *sides))
    errors = rf"\pm {up}" if down == up else rf"\,{{}}^{{+{up}}}_{{-{down}}}"
    return rf"$\mathdefault{{{number}{errors}}}$"
