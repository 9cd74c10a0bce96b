"""The ``nuisance edit`` lines."""

import math
from collections.abc import Iterable, Sized
from dataclasses import dataclass, replace
from typing import TypeVar

from hepgof.builders.datacards.card import Column, Entry, Freeze, Place
from hepgof.builders.datacards.draft import Draft, Part, Row, Written, define
from hepgof.builders.datacards.fields import KINDS, SHAPES, entry, parameter_name
from hepgof.builders.datacards.patterns import Pattern
from hepgof.errors import InputError, unknown

SYNTAX = {
    "add": "PROCESS CHANNEL NAME TYPE VALUE",
    "drop": "PROCESS CHANNEL NAME",
    "rename": "PROCESS CHANNEL OLD NEW",
    "changepdf": "NAME TYPE",
    "merge": "PROCESS CHANNEL KEPT OTHER",
    "split": "PROCESS CHANNEL OLD FIRST SECOND VALUE VALUE",
    "freeze": "NAME",
    "flip": "PROCESS CHANNEL NAME",
}
OPTIONS = {"add": ["addq", "overwrite"], "flip": ["p2n", "n2p"]}
"""The words that may follow, besides ``ifexists``."""

IFEXISTS = "'ifexists' lets an edit match nothing"
LOGNORMAL = ("lnN", "lnU")
T = TypeVar("T")


def apply_edit(draft: Draft, part: Part, fields: list[str], place: Place) -> None:
    """Carry out what follows ``nuisance edit``. Channels are those of the edit's own card."""
    verb, *rest = fields or [""]
    if verb not in SYNTAX:
        raise unknown("edit", verb, SYNTAX)
    everywhere = verb == "rename" and len(rest) < 4
    needed = 2 if everywhere else len(SYNTAX[verb].split())
    if len(rest) < needed:
        raise InputError(f"this line must read: nuisance edit {verb} {SYNTAX[verb]}")
    known = [*OPTIONS.get(verb, []), "ifexists"]
    for option in rest[needed:]:
        if option not in known:
            raise unknown(f"option of {verb}", option, known)
    edit = _Edit(draft, part, rest[needed:], place)
    getattr(edit, "rename_everywhere" if everywhere else verb)(*rest[:needed])


@dataclass
class _Edit:
    """One line. Each verb is a method that takes the fields of its `SYNTAX`."""

    draft: Draft
    part: Part
    options: list[str]
    place: Place

    def add(self, process: str, channel: str, name: str, kind: str, value: str) -> None:
        if kind not in (kinds := sorted(KINDS - {"gmN"})):
            raise unknown("type to add", kind, kinds)
        for column in self._columns(process, channel):
            self._put(name, kind, column, entry(value, kind, "the value"), self.options)

    def drop(self, process: str, channel: str, name: str) -> None:
        for row, column in self._cells(process, channel, name):
            del row.entries[column]

    def rename(self, process: str, channel: str, old: str, new: str) -> None:
        columns, old = self._columns(process, channel), parameter_name(old)
        self._select("nuisance", old, (row.name for row in self.draft.rows), exact=True)
        rows = [row for row in self.draft.rows if row.name == old]
        self._require([c for row in rows for c in columns if c in row.entries], old)
        for row in rows:
            moved = {c: row.entries.pop(c) for c in columns if c in row.entries}
            self.draft.rows.append(replace(row, name=parameter_name(new), entries=moved))

    def rename_everywhere(self, old: str, new: str) -> None:
        draft, old, new = self.draft, parameter_name(old), parameter_name(new)
        names = [*(row.name for row in draft.rows), *draft.params, *draft.definitions]
        if not self._select("nuisance", old, names, exact=True):
            return
        if old in draft.params:
            define(draft.params, new, draft.params.pop(old))
        if old in draft.definitions:
            define(draft.definitions, new, draft.definitions.pop(old))

        def renamed(names: Iterable[str]) -> list[str]:
            return [new if name == old else name for name in names]

        def rekeyed(named: dict[str, T]) -> dict[str, T]:
            return dict(zip(renamed(named), named.values(), strict=True))

        for row in draft.rows:
            row.name = new if row.name == old else row.name
        draft.definitions = {
            name: replace(d, arguments=tuple(renamed(d.arguments))) if isinstance(d, Written) else d
            for name, d in draft.definitions.items()
        }
        draft.multipliers = {c: renamed(names) for c, names in draft.multipliers.items()}
        draft.groups = {name: rekeyed(members) for name, members in draft.groups.items()}
        draft.flat, draft.frozen = rekeyed(draft.flat), set(renamed(draft.frozen))

    def changepdf(self, name: str, kind: str) -> None:
        for row in self._rows(name):
            pair = {row.kind, kind}
            if not (len(pair) == 1 or pair <= SHAPES or pair <= {*LOGNORMAL, "trG"}):
                raise InputError(f"{row.name!r} cannot change from {row.kind} to {kind}")
            if "trG" in pair and len(pair) == 2:
                row.entries = {
                    column: changed
                    for column, value in row.entries.items()
                    if (changed := _convert(value, kind, row.name))
                }
            row.kind = kind

    def merge(self, process: str, channel: str, kept: str, other: str) -> None:
        for row, column in self._cells(process, channel, other):
            self._put(kept, row.kind, column, row.entries.pop(column), ["addq"])

    def split(self, process: str, channel: str, old: str, *names_and_values: str) -> None:
        for row, column in self._cells(process, channel, old):
            if _acts(row.entries.pop(column), row.kind):
                for name, value in zip(names_and_values[:2], names_and_values[2:], strict=True):
                    size = entry(value, row.kind, "the value")
                    self._put(name, row.kind, column, size, ["overwrite"])

    def freeze(self, name: str) -> None:
        # Combine looks among the constrained nuisances only if no free parameter matches.
        free = [*self.draft.flat, *self.draft.definitions]
        rest = [*(row.name for row in self.draft.rows), *self.draft.params]
        if found := Pattern(name).select(free) or Pattern(name).select(rest):
            self.draft.frozen |= found
        else:
            self.draft.freezes.append(Freeze(name, "ifexists" in self.options, self.place))

    def flip(self, process: str, channel: str, name: str) -> None:
        if not {"p2n", "n2p"} & set(self.options):
            raise InputError("flip needs p2n, n2p or both")
        for row, column in self._cells(process, channel, name):
            if row.kind != "lnN":
                raise InputError(f"only lnN can be flipped, and {row.name!r} is {row.kind}")
            down, up = _sides(value := row.entries[column])
            if down != 1 and ("p2n" if down < 1 else "n2p") in self.options:
                row.entries[column] = (1 / down, 1 / up) if isinstance(value, tuple) else down

    def _select(self, kind: str, text: str, names: Iterable[str], exact: bool = False) -> set[str]:
        known = list(dict.fromkeys(names))
        found = {text} & set(known) if exact else Pattern(text).select(known)
        if not found and "ifexists" not in self.options:
            raise InputError(f"{unknown(kind, text, known)}; {IFEXISTS}")
        return found

    def _columns(self, process: str, channel: str) -> list[Column]:
        columns = self.part.table.columns
        # Combine takes a plus sign in a channel's name literally.
        channels = self._select("channel", channel.replace("+", r"\+"), self.part.names)
        if not channels:
            return []
        processes = self._select("process", process, (p for c, p in columns if c in channels))
        return [(self.part.names[c], p) for c, p in columns if c in channels and p in processes]

    def _rows(self, name: str) -> list[Row]:
        found = self._select("nuisance", name, (row.name for row in self.draft.rows))
        return [row for row in self.draft.rows if row.name in found]

    def _cells(self, process: str, channel: str, name: str) -> list[tuple[Row, Column]]:
        columns = self._columns(process, channel)
        cells = [(row, c) for row in self._rows(name) for c in columns if c in row.entries]
        self._require(cells, name)
        return cells

    def _require(self, found: Sized, name: str) -> None:
        if not found and "ifexists" not in self.options:
            raise InputError(f"{name!r} has no entry in these columns; {IFEXISTS}")

    def _put(self, name: str, kind: str, column: Column, value: Entry, how: list[str]) -> None:
        if kind == "gmN":
            raise InputError("a gmN row cannot be merged or split")
        if not _acts(value, kind):
            return
        name = parameter_name(name)
        named = [row for row in self.draft.rows if row.name == name]
        if not named:
            self.draft.rows += (named := [Row(name, kind, name, self.place)])
        if not (rows := [row for row in named if row.kind == kind]):
            raise InputError(f"{name!r} is {named[0].kind} in {named[0].place}, and not {kind}")
        row = next((row for row in rows if column in row.entries), rows[-1])
        what = f"{name!r} on {column[1]!r} in channel {column[0]!r}"
        if _acts(old := row.entries.get(column, 0.0), kind):
            if "addq" in how:
                value = _quadrature(old, value, kind, what)
            elif "overwrite" not in how:
                raise InputError(f"there is already an effect of {what}: say addq or overwrite")
        row.entries[column] = value


def _acts(value: Entry, kind: str) -> bool:
    return value != 0 and not (value == 1 and kind in LOGNORMAL)


def _sides(value: Entry) -> tuple[float, float]:
    return value if isinstance(value, tuple) else (1 / value, value)


def _factor(logarithm: float) -> float:
    if not abs(logarithm) < 700:  # Where exp leaves the doubles.
        raise InputError("the edit gives a factor beyond the range of numbers")
    return math.exp(logarithm)


def _convert(value: Entry, kind: str, name: str) -> float:
    """Turn a factor into the relative shift of trG, or back."""
    if isinstance(value, tuple):
        raise InputError(f"{name!r} has down/up entries, which trG cannot take")
    return math.log(value) if kind == "trG" else _factor(value)


def _quadrature(one: Entry, other: Entry, kind: str, what: str) -> Entry:
    if kind not in LOGNORMAL:
        raise InputError(f"only lnN and lnU add in quadrature, and {what} is {kind}")

    def add(first: float, second: float) -> float:
        a, b = math.log(first), math.log(second)
        if a * b < 0:
            raise InputError(f"effects of {what} in opposite directions cannot add in quadrature")
        return _factor(math.copysign(math.hypot(a, b), a + b))

    down, up = map(add, _sides(one), _sides(other))
    return (down, up) if isinstance(one, tuple) or isinstance(other, tuple) else up
