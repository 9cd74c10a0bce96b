"""What is known about a parameter before any fit."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from hepgof.errors import InputError


@dataclass(frozen=True)
class Constraint:
    """An auxiliary measurement of one parameter.

    Attributes
    ----------
    kind
        ``"normal"`` or ``"poisson"``.
    datum
        The auxiliary datum.
    size
        The standard deviation of a normal constraint. For a Poisson constraint,
        the count expected when the parameter is 1.
    """

    kind: Literal["normal", "poisson"]
    datum: float
    size: float = 1.0


@dataclass(frozen=True)
class Parameter:
    """A named parameter with its starting value and bounds.

    Attributes
    ----------
    scale
        The change over which the rates stop being linear in the parameter. The
        fitter distrusts longer steps. Infinite for a yield or a coefficient.
    kinks
        Values at which the rates are not smooth in the parameter.
    hidden
        Whether it is a signal strength that is fixed at 0 only because its signal is blind.
    """

    name: str
    start: float
    low: float = -math.inf
    high: float = math.inf
    scale: float = math.inf
    fixed: bool = False
    constraint: Constraint | None = None
    kinks: tuple[float, ...] = ()
    hidden: bool = False


def unit_nuisance(name: str) -> Parameter:
    """Return a nuisance in units of its standard deviation, with pyhf's bounds."""
    return Parameter(name, 0.0, -5.0, 5.0, 1.0, constraint=Constraint("normal", 0.0))


def merge_parameters(parameters: Iterable[Parameter]) -> list[Parameter]:
    """Make one of all that share a name: within every bound, and fixed if any is."""
    merged: dict[str, Parameter] = {}
    for new in parameters:
        old = merged.setdefault(new.name, new)
        if old.constraint != new.constraint:
            raise InputError(
                f"parameter {new.name!r} cannot be shared: it has the constraints "
                f"{old.constraint} and {new.constraint}"
            )
        if old.fixed and new.fixed and old.start != new.start:
            raise InputError(
                f"parameter {new.name!r} is fixed at {old.start:g} and at {new.start:g}"
            )
        low, high, lead = max(old.low, new.low), min(old.high, new.high), new if new.fixed else old
        start = lead.start if lead.fixed else min(max(lead.start, low), high)
        kinks = tuple(sorted({*old.kinks, *new.kinks}))
        merged[new.name] = replace(lead, start=start, low=low, high=high, kinks=kinks)
    return list(merged.values())
