"""The lines below ``rate``, gathered from one card or several, while edits can still act."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from hepgof.builders.datacards.card import Column, Entry, Freeze, MCStats, Param, Place, Variable
from hepgof.builders.datacards.table import Table
from hepgof.errors import InputError


@dataclass(frozen=True)
class Part:
    """One card, with the name that each of its channels has in the combination."""

    table: Table
    names: dict[str, str]


@dataclass
class Row:
    """A nuisance's row, without its empty entries.

    Attributes
    ----------
    systematic
        The name in its histograms, which outlasts a renaming.
    """

    name: str
    kind: str
    systematic: str
    place: Place
    entries: dict[Column, Entry] = field(default_factory=dict)
    count: int | None = None


@dataclass(frozen=True)
class Written:
    """A formula whose arguments may still be renamed."""

    text: str
    arguments: tuple[str, ...]
    place: Place


@dataclass
class Draft:
    """What becomes a `Card` once it is edited and has its histograms."""

    rows: list[Row] = field(default_factory=list)
    definitions: dict[str, Variable | Written] = field(default_factory=dict)
    multipliers: dict[Column, list[str]] = field(default_factory=dict)
    params: dict[str, Param] = field(default_factory=dict)
    flat: dict[str, Place] = field(default_factory=dict)
    groups: dict[str, dict[str, Place]] = field(default_factory=dict)
    frozen: set[str] = field(default_factory=set)
    freezes: list[Freeze] = field(default_factory=list)
    mc_stats: dict[str, MCStats] = field(default_factory=dict)


Definition = TypeVar("Definition", bound=Variable | Written | Param)


def define(known: dict[str, Definition], name: str, new: Definition) -> None:
    """Add a definition. Those of one name must agree, though only one need give the range."""
    old = known.setdefault(name, new)
    if not isinstance(old, Written) and not isinstance(new, Written):
        old, new = _ranged(old, new.bounds), _ranged(new, old.bounds)
    if replace(new, place=old.place) != old:
        raise InputError(f"{name!r} has another definition in {old.place}: make the two agree")
    known[name] = old


def _ranged(definition: Any, bounds: tuple[float, float] | None) -> Any:
    return replace(definition, bounds=definition.bounds or bounds)
