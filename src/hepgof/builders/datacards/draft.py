"""The lines below ``rate``, gathered from one card or several, while edits can still act."""

from dataclasses import dataclass, field

from hepgof.builders.datacards.card import Column, Entry, MCStats, Param, Place, Variable
from hepgof.builders.datacards.table import Table

SHAPES = frozenset(k + q for k in ("shape", "shapeN", "shapeN2", "shapeU") for q in ("", "?"))
KINDS = SHAPES | {"lnN", "lnU", "gmN", "gmM", "trG"}
"""The types of row that have an entry for each column."""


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
    flat: set[str] = field(default_factory=set)
    groups: dict[str, dict[str, Place]] = field(default_factory=dict)
    frozen: set[str] = field(default_factory=set)
    mc_stats: dict[str, MCStats] = field(default_factory=dict)
