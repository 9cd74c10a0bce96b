"""The lines below ``rate``, other than edits."""

import math
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import takewhile

from hepgof.builders.datacards.card import MCStats, Param, Place, Variable
from hepgof.builders.datacards.draft import Draft, Part, Row, Written, define
from hepgof.builders.datacards.fields import (
    KINDS,
    bounds,
    entry,
    integer,
    is_entry,
    is_number,
    number,
    parameter_name,
    require_fields,
)
from hepgof.builders.datacards.histograms import needs_workspace
from hepgof.builders.datacards.table import DATA, KEYWORDS
from hepgof.errors import InputError, unknown


class Rows:
    """Adds the lines of one card to a draft.

    Attributes
    ----------
    counted
        The lines so far that kmax counts.
    """

    def __init__(self, draft: Draft, part: Part) -> None:
        self.draft, self.part, self.counted = draft, part, 0
        self._groups: set[str] = set()
        self._readers: dict[str, Callable[[str, list[str], Place], None]] = {
            "param": self._param,
            "flatParam": lambda name, _rest, place: draft.flat.update({name: place}),
            "extArg": self._external,
            "rateParam": self._multiplier,
            "group": self._group,
        }

    def add(self, fields: list[str], place: Place) -> None:
        """Read one line."""
        if len(fields) < 2:
            raise InputError(f"{fields[0]!r:.60} stands alone; # starts a comment")
        first, kind, *rest = fields
        name = parameter_name(first.removesuffix("[nofloat]") or first)
        if kind in KINDS:
            self._row(name, kind, rest, place)
        elif kind == "autoMCStats":
            self._mc_stats(first, rest, place)
        elif kind in self._readers:
            self._readers[kind](name, rest, place)
        elif kind == "discrete":
            raise needs_workspace(f"the discrete nuisance {name!r}")
        elif first == "rate":
            raise InputError("this is the second 'rate' line")
        elif first.lower() in KEYWORDS:
            raise InputError(f"{first!r} must come before 'rate'")
        else:
            known = [*sorted(KINDS), *self._readers, "autoMCStats", "edit"]
            raise unknown("type of line", kind[:60], known)

    def _row(self, name: str, kind: str, rest: list[str], place: Place) -> None:
        row = Row(name, kind, name, place)
        if kind == "gmN":
            row.count, rest = integer("".join(rest[:1]), "the count after gmN"), rest[1:]
            if row.count < 0:
                raise InputError("the count after gmN is negative")
        columns = self.part.table.columns
        # Words after the last column are a remark.
        found = len(rest[: len(columns)]) + len([*takewhile(is_entry, rest[len(columns) :])])
        if found != len(columns):
            hint = "; # starts a comment" * (found > len(columns))
            raise InputError(f"{name!r} has {found} entries for {len(columns)} columns{hint}")
        for (channel, process), text in zip(columns, rest, strict=False):
            if text != "-" and (
                value := entry(text, kind, f"the entry for {process!r} in channel {channel!r}")
            ):
                row.entries[self.part.names[channel], process] = value
        self.draft.rows.append(row)
        self.counted += 1

    def _param(self, name: str, rest: list[str], place: Place) -> None:
        require_fields(rest, 2, math.inf, "NAME param MEAN SIGMA [low,high]")
        left, slash, right = rest[1].partition("/")
        below = above = number(left, "the width of a param")
        if slash:
            below, above = -below, number(right, "the width of a param")
        if min(below, above) <= 0:
            raise InputError("the width of a param must be above 0, or be written -LEFT/+RIGHT")
        limits = None if rest[2:] and (rest[2][0].isalpha() or "%" in rest[2]) else bounds(rest[2:])
        new = Param(number(rest[0], "the mean of a param"), below, above, limits, place)
        define(self.draft.params, name, new)
        self.counted += 1

    def _external(self, name: str, rest: list[str], place: Place) -> None:
        require_fields(rest, 1, math.inf, "NAME extArg VALUE [low,high], or VALUE [const]")
        constant = rest[1:] == ["[const]"]
        variable = _variable(name, rest[:1] if constant else rest, place)
        define(self.draft.definitions, name, replace(variable, constant=constant))

    def _multiplier(self, name: str, rest: list[str], place: Place) -> None:
        syntax = "NAME rateParam CHANNEL PROCESS VALUE [low,high], or FORMULA a,b without spaces"
        require_fields(rest, 3, math.inf, syntax)
        channel, process, *value = rest
        definition: Variable | Written
        if value[1:] and not value[1].startswith("["):
            require_fields(value, 2, 2, syntax)
            arguments = tuple(parameter_name(each) for each in value[1].split(",") if each)
            definition = Written(value[0], arguments, place)
        else:
            definition = _variable(name, value, place)
        define(self.draft.definitions, name, definition)
        glob = "*" in channel + process
        columns = self.part.table.columns
        channels = _matching("channel", channel, list(self.part.names), glob)
        processes = _matching("process", process, [*dict.fromkeys(p for _, p in columns)], glob)
        for c, p in ((c, p) for c, p in columns if c in channels and p in processes):
            if name in (names := self.draft.multipliers.setdefault((self.part.names[c], p), [])):
                raise InputError(
                    f"{name!r} already multiplies {p!r} in channel {c!r}; "
                    "if its square is meant, write a formula"
                )
            names.append(name)

    def _group(self, name: str, rest: list[str], place: Place) -> None:
        sign = "+=" if name in self._groups else "="
        if rest[:1] not in (["="], ["+="]):
            raise InputError(f"this line must read: {name} group {sign} NAMES")
        if rest[0] != sign:
            known = "is already" if name in self._groups else "is not yet"
            raise InputError(f"group {name!r} {known} defined: write {name} group {sign} NAMES")
        self._groups.add(name)
        members = self.draft.groups.setdefault(name, {})
        members.update(dict.fromkeys(map(parameter_name, rest[1:]), place))

    def _mc_stats(self, pattern: str, rest: list[str], place: Place) -> None:
        require_fields(rest, 1, 3, "CHANNEL autoMCStats THRESHOLD [INCLUDE-SIGNAL] [HIST-MODE]")
        threshold, signal, mode = rest + ["0", "1"][len(rest) - 1 :]
        if mode not in ("1", "2"):
            raise InputError(f"the hist-mode of autoMCStats must be 1 or 2, not {mode!r:.60}")
        settings = MCStats(
            number(threshold, "the threshold of autoMCStats"),
            bool(integer(signal, "include-signal")),
            int(mode),
            place,
        )
        channels = _matching("channel", pattern, list(self.part.names), "*" in pattern)
        if not any(self.part.table.shapes_of(channel, DATA) for channel in channels):
            raise InputError(
                f"autoMCStats needs histograms, and {pattern!r} matches only counting channels; "
                "gmN gives a rate the error of its simulated events"
            )
        for channel in channels:
            self.draft.mc_stats[self.part.names[channel]] = settings


def _variable(name: str, fields: list[str], place: Place) -> Variable:
    if not is_number(fields[0]) and ".root:" in fields[0]:
        raise needs_workspace(f"{name!r}, from {fields[0]},")
    return Variable(number(fields[0], f"the value of {name!r}"), bounds(fields[1:]), place)


def _matching(kind: str, pattern: str, names: list[str], glob: bool) -> set[str]:
    found = {name for name in names if (fnmatchcase(name, pattern) if glob else name == pattern)}
    if not found:
        raise unknown(kind, pattern, names)
    return found
