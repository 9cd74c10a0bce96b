"""A peak's mean or width: a number, a free parameter, or one that nuisances shift."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple, TypeAlias

from hepgof.errors import InputError
from hepgof.parameters import Parameter, unit_nuisance


@dataclass(frozen=True)
class Floating:
    """A mean or a width that the fit determines.

    Parameters
    ----------
    value
        Where the fit starts.
    low, high
        Its bounds. A mean defaults to the range of the axis, and a width to between a
        tenth and ten times its start.
    name
        Channels that give the same name share the parameter. Without one it is the
        channel's own, such as ``"spectrum.mean"``.
    """

    value: float
    low: float | None = None
    high: float | None = None
    name: str | None = None


@dataclass(frozen=True)
class Shifted:
    """A mean or a width that follows nuisances: ``value * (1 + sum(effect * theta))``.

    Parameters
    ----------
    value
        The nominal value.
    effects
        For each nuisance, the relative change at one standard deviation. A nuisance
        has a unit normal constraint, and is shared by name with other channels and
        with pyhf modifiers.
    """

    value: float
    effects: Mapping[str, float]


Position: TypeAlias = float | Floating | Shifted


class Dependence(NamedTuple):
    """A mean or a width as ``offset + sum(slope * parameter)``."""

    offset: float
    slopes: dict[Parameter, float]
    shared: frozenset[str] = frozenset()


def nominal(position: Position, what: str) -> float:
    """Return the value before any fit."""
    value = position.value if isinstance(position, Floating | Shifted) else position
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{what} must be a number, Floating or Shifted, not {position!r}")
    return float(value)


def dependence(
    position: Position, name: str, bounds: tuple[float, float], scale: float
) -> Dependence:
    """Say how `position` follows parameters; the rest describes it if it is `Floating`."""
    if isinstance(position, Floating):
        low = bounds[0] if position.low is None else position.low
        high = bounds[1] if position.high is None else position.high
        parameter = Parameter(position.name or name, float(position.value), low, high, scale)
        return Dependence(
            0.0, {parameter: 1.0}, frozenset([position.name] if position.name else [])
        )
    if isinstance(position, Shifted):
        effects = {n: nominal(e, f"the effect of {n!r}") for n, e in position.effects.items()}
        slopes = {unit_nuisance(each): position.value * effect for each, effect in effects.items()}
        return Dependence(position.value, slopes, frozenset(effects))
    return Dependence(float(position), {})
