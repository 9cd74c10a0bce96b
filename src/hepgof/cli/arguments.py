"""Shapes, families and parameter values, as they are written on a command line."""

import ast
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from hepgof import shapes
from hepgof.builders.datacards.patterns import Pattern
from hepgof.errors import InputError, refuse_repeats, unknown
from hepgof.models.description import NOMINAL
from hepgof.shapes.tensor import Graded

PEAKS = ("Gaussian", "CrystalBall", "DoubleCrystalBall", "Voigt")


def read_family(
    name: str, sqrt_s: float | None, known: Sequence[str] = shapes.FAMILIES
) -> tuple[str, Callable[..., Any]]:
    """Return a class of shapes with its proper name; case does not matter."""
    proper = {each.lower(): each for each in known}.get(name.lower())
    if proper is None:
        raise unknown("shape", name, known)
    return proper, partial(_dijet, sqrt_s=sqrt_s) if proper == "Dijet" else getattr(shapes, proper)


def _dijet(parameters: int, *, sqrt_s: float | None) -> Any:
    if sqrt_s is None:
        raise InputError("Dijet needs its sqrt_s: pass --sqrt-s, in the unit of the axis")
    return shapes.Dijet(parameters, sqrt_s=sqrt_s)


def is_dijet(phrase: str) -> bool:
    """Say whether `phrase` names the Dijet family, or one of its shapes."""
    return re.split(r"[(:]", phrase)[0].strip().lower() == "dijet"


def read_shape(phrase: str, sqrt_s: float | None) -> Any:
    """Read ``Name(1, 2, key=3)`` or ``Name:1,2,key=3``. Return None for a file's name."""
    match = re.fullmatch(r"\s*(\w+)\s*(?:\((.*)\)|:(.*))?\s*", phrase)
    if not match:
        return None
    _, family = read_family(match[1], sqrt_s, shapes.FAMILIES + PEAKS)
    try:
        call: Any = ast.parse(f"f({match[2] or match[3] or ''})", mode="eval").body
        keywords = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
        values = [*map(ast.literal_eval, call.args)]
        if len(values) > 1 and isinstance(family, type) and issubclass(family, Graded):
            values = [tuple(values)]  # Its one argument is a degree for each variable.
        return family(*values, **keywords)
    except InputError:
        raise
    except (SyntaxError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"cannot read the shape {phrase!r}: {error}") from None


def read_fixed(pairs: Sequence[str]) -> dict[str, float | str | None]:
    """Read ``NAME=VALUE`` pairs. A name alone stands at its nominal value."""
    refuse_repeats((pair.rsplit("=", 1)[0] for pair in pairs), "the --fix of")
    try:
        parts = ((pair if "=" in pair else f"{pair}={NOMINAL}").rsplit("=", 1) for pair in pairs)
        return {name: value if value == NOMINAL else float(value) for name, value in parts}
    except ValueError:
        raise InputError(f"--fix takes NAME=VALUE, as in mu=0; not {' '.join(pairs)!r}") from None


def read_bounds(pairs: Sequence[str]) -> dict[str, tuple[float, float]]:
    """Read ``NAME=LOW,HIGH`` pairs."""
    parts = [pair.partition("=") for pair in pairs]
    refuse_repeats((name for name, _, _ in parts), "the --bounds of")
    try:
        ends = ((name, *span.split(",")) for name, _, span in parts)
        return {name: (float(low), float(high)) for name, low, high in ends}
    except ValueError:
        raise InputError(
            f"--bounds takes NAME=LOW,HIGH, as in r=-5,200; not {' '.join(pairs)!r}"
        ) from None


def read_pois(pairs: Sequence[str]) -> dict[str, str]:
    """Read ``NAME=PROCESSES`` pairs."""
    parts = [pair.partition("=") for pair in pairs]
    if not all(map(all, parts)):
        raise InputError(f"--poi takes NAME=PROCESSES, as in r_ggH=ggH; not {' '.join(pairs)!r}")
    refuse_repeats((name for name, _, _ in parts), "--poi")
    return {name: pattern for name, _, pattern in parts}


def read_groups(pairs: Sequence[str]) -> dict[str, list[str]] | None:
    """Read ``NAME=MEMBER,MEMBER``. A name that comes again gains members."""
    found: dict[str, list[str]] = {}
    for name, _, members in (pair.partition("=") for pair in pairs):
        if not (name and members):
            raise InputError(f"--group takes NAME=MEMBER,MEMBER; not {' '.join(pairs)!r}")
        # A comma within braces belongs to a regular expression.
        found.setdefault(name, []).extend(re.split(r",(?![^{]*})", members))
    return found or None


def matching(what: str, patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the `names` that match any text, as a name, a wildcard or a regular expression."""
    found: set[str] = set()
    for text in patterns:
        own = {text} & {*names} or {name for name in names if fnmatchcase(name, text)}
        # No regular expression starts with a star.
        if not (own := own or (set() if text.startswith("*") else Pattern(text).select(names))):
            raise unknown(what, text, names)
        found |= own
    return [name for name in names if name in found]


def read_named(phrase: str) -> tuple[str | None, str]:
    """Part ``NAME=HISTOGRAM``. A file's own name may hold the sign, as in ``m=125.root``."""
    is_file = any(Path(each).is_file() for each in (phrase, phrase.rpartition(":")[0]))
    named = None if is_file else re.fullmatch(r"(\w+)=(.+)", phrase)
    return (named[1], named[2]) if named else (None, phrase)


def read_masses(phrases: Sequence[str]) -> list[float]:
    """Read numbers, of which each phrase may hold several between commas."""
    try:
        return [float(each) for phrase in phrases for each in phrase.split(",")]
    except ValueError:
        raise InputError(f"--mass takes numbers, as in 125; not {' '.join(phrases)!r}") from None


def read_signals(phrases: Sequence[str], option: str) -> dict[str | None, list[str]]:
    """Sort ``NAME=SIGNAL`` by name. Signals without one stand under None."""
    found: dict[str | None, list[str]] = {}
    for phrase in phrases:
        name, signal = read_named(phrase)
        found.setdefault(name, []).append(signal)
    if None in found and len(found) > 1:
        raise InputError(f"give each {option} a name, as in ggH=h.root:ggH, or none")
    return found


def number_or_word(phrase: str) -> float | str:
    """Return a number if `phrase` is one."""
    try:
        return float(phrase)
    except ValueError:
        return phrase
