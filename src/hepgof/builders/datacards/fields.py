"""The lines of a card, and the numbers in their fields."""

import math
import re
from collections.abc import Iterator, Sequence

from hepgof.builders.datacards.card import Entry, Place
from hepgof.errors import InputError

Line = tuple[Place, list[str]]

NUMBER = re.compile(r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
"""A number without a sign, as C writes it."""

INTEGER = re.compile(r"[-+]?[0-9]{1,18}")


SHAPES = frozenset(k + q for k in ("shape", "shapeN", "shapeN2", "shapeU") for q in ("", "?"))
KINDS = SHAPES | {"lnN", "lnU", "gmN", "gmM", "trG"}
"""The types of row that have an entry for each column."""


def split_lines(content: bytes, file: str) -> Iterator[Line]:
    """Yield the fields of each line that has any outside its comment."""
    for count, line in enumerate(content.decode("utf-8-sig", errors="replace").splitlines(), 1):
        if fields := line.partition("#")[0].split():
            yield Place(file, count), fields


def is_number(text: str) -> bool:
    """Say whether a field is a finite number."""
    unsigned = text[text.startswith(("+", "-")) :]
    return bool(NUMBER.fullmatch(unsigned)) and math.isfinite(float(text))


def is_entry(text: str) -> bool:
    """Say whether a field is written like an entry of a row: dashes, a number or down/up."""
    return not text.strip("-") or all(map(is_number, text.split("/")))


def number(text: str, what: str) -> float:
    """Read a finite number."""
    if not is_number(text):
        raise InputError(f"{what} must be a number, not {text!r:.60}")
    return float(text)


def integer(text: str, what: str) -> int:
    """Read a whole number."""
    if not INTEGER.fullmatch(text):
        raise InputError(f"{what} must be a whole number, not {text!r:.60}")
    return int(text)


def bounds(fields: Sequence[str]) -> tuple[float, float] | None:
    """Read the ``[low,high]`` that may end a line."""
    if not (text := "".join(fields)):
        return None
    if text[0] + text[-1] != "[]" or text.count(",") != 1:
        raise InputError(f"a range is written [low,high], not {text!r:.60}")
    low, high = (number(end, "the end of a range") for end in text[1:-1].split(","))
    if low > high:
        raise InputError(f"the range {text} ends below its start")
    return low, high


def entry(text: str, kind: str, what: str) -> Entry:
    """Read what a row of some kind says of one column. It is 0 where there is no effect."""
    if not text.strip("-"):
        return 0.0
    if "/" not in text:
        value = number(text, what)
        if value < 0 and kind != "trG":
            raise InputError(f"{what} is {text}; one of {kind} cannot be negative")
        return value
    if kind not in ("lnN", "lnU") and not kind.endswith("?"):
        raise InputError(f"{what} is {text!r:.60}; only lnN, lnU and shape? take down/up")
    down, up = (number(side, f"each side of {what}") for side in text.split("/", 1))
    if min(down, up) <= 0:
        raise InputError(f"{what} is {text}; both factors must be above 0")
    return down, up


def parameter_name(text: str) -> str:
    """Return Combine's name for a parameter, which cannot start with a digit."""
    return f"theta{text}" if text[:1].isdigit() else text


def require_fields(fields: Sequence[str], least: int, most: float, syntax: str) -> None:
    """Refuse a line that is too short or too long."""
    if not least <= len(fields) <= most:
        raise InputError(f"this line must read: {syntax}")
