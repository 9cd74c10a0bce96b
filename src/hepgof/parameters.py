"""What is known about a parameter before any fit."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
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
    above
        If a normal constraint has two sides, its standard deviation where the parameter
        is above the datum. `size` then holds below it.
    """

    kind: Literal["normal", "poisson"]
    datum: float
    size: float = 1.0
    above: float | None = None

    def __str__(self) -> str:
        if self.kind == "poisson":
            return f"a Poisson constraint of {self.datum:g} counts"
        sides = f"+- {self.size:g}" if self.above is None else f"-{self.size:g} +{self.above:g}"
        return f"a normal constraint of {self.datum:g} {sides}"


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
    unit
        Its typical size, for where its value is near 0.
    stride
        If finite, the likelihood may have a minimum every few strides between the bounds,
        as it does in the mass of a peak, and the fitter searches them all.
    declared
        What the user wrote, if it is a `Floating`. One name has one declaration.
    groups
        The names of the groups of nuisances that it belongs to.
    bent
        Whether an expression is not affine in it, or may hold it at a saddle at its start.
        The fitter then looks along it for other minima.
    origin
        The `Floating` that it stands for, if that has no name. One object is one parameter.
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
    unit: float = 1.0
    stride: float = math.inf
    declared: str | None = None
    groups: tuple[str, ...] = ()
    bent: bool = False
    origin: object = field(default=None, compare=False, repr=False)


def unit_nuisance(name: str) -> Parameter:
    """Return a nuisance in units of its standard deviation, with pyhf's bounds."""
    return Parameter(name, 0.0, -5.0, 5.0, 1.0, constraint=Constraint("normal", 0.0))


def free_yield(name: str, start: float, unit: float, low: float = 0.0) -> Parameter:
    """Return a number of events, of which `unit` would be typical."""
    return Parameter(name, float(start), low, unit=unit)


def merge_parameters(parameters: Iterable[Parameter]) -> list[Parameter]:
    """Make one of all that share a name: within every bound, and fixed if any is."""
    merged: dict[str, Parameter] = {}
    for new in parameters:
        old = merged.setdefault(new.name, new)
        if old.declared and new.declared and old.declared != new.declared:
            raise InputError(
                f"parameter {new.name!r} has two definitions: {old.declared} and {new.declared}"
            )
        if old.constraint != new.constraint:
            raise InputError(
                f"parameter {new.name!r} cannot be shared: it has "
                f"{old.constraint or 'no constraint'} in one place, and "
                f"{new.constraint or 'no constraint'} in another. Rename one of the two"
            )
        if old.fixed and new.fixed and old.start != new.start:
            raise InputError(
                f"parameter {new.name!r} is fixed at {old.start:g} and at {new.start:g}"
            )
        low, high, lead = max(old.low, new.low), min(old.high, new.high), new if new.fixed else old
        start = lead.start if lead.fixed else min(max(lead.start, low), high)
        merged[new.name] = replace(
            lead,
            start=start,
            low=low,
            high=high,
            scale=min(old.scale, new.scale),
            kinks=tuple(sorted({*old.kinks, *new.kinks})),
            stride=min(old.stride, new.stride),
            declared=old.declared or new.declared,
            groups=tuple(dict.fromkeys(old.groups + new.groups)),
            bent=old.bent or new.bent,
        )
    return list(merged.values())
