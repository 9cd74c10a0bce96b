"""The two exceptions that hepgof raises."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The input cannot be used. The message names the cause."""


class FitError(RuntimeError):
    """A fit, or a set of toys, cannot be trusted."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Return the error for a name that does not exist, listing those that do."""
    names = list(known)
    if len(names) <= 12:
        hint = f"choose from {', '.join(map(repr, names))}" if names else "there is none"
    else:
        closest = difflib.get_close_matches(str(name), names, n=5, cutoff=0)
        hint = f"the closest of {len(names)} are {', '.join(map(repr, closest))}"
    return InputError(f"unknown {kind} {name!r}; {hint}")


def refuse_repeats(names: Iterable[str], what: str) -> None:
    """Refuse a name that stands twice: one of the two would be lost."""
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"{what} {name!r} is defined twice")
        seen.add(name)
