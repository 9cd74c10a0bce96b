"""The two exceptions that hepgof raises."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The input cannot be used. The message names the cause.

    Examples
    --------
    >>> try:
    ...     hepgof.measurements([9.0, 11.0], errors=-1)
    ... except hepgof.InputError as error:
    ...     print(error)
    errors, entry 0: -1 is not positive
    """


class FitError(RuntimeError):
    """A fit, or a set of toys, cannot be trusted.

    Examples
    --------
    >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
    >>> model = hepgof.from_histograms(background, data, signal=signal)
    >>> try:
    ...     hepgof.fit(model, fixed={"mu": -20})
    ... except hepgof.FitError as error:
    ...     print("bin 0 expects -100" in str(error))
    True
    """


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
