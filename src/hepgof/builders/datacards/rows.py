"""The lines below ``rate``, other than edits."""

import math
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase

from hepgof.builders.datacards.card import MCStats, Param, Place, Variable
from hepgof.builders.datacards.draft import KINDS, Draft, Part, Row, Written
from hepgof.builders.datacards.fields import (
    bounds,
    entry,
    integer,
    is_number,
    number,
    parameter_name,
    require_fields,
)
from hepgof.builders.datacards.histograms import needs_workspace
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
            "flatParam": lambda name, _rest, _place: draft.flat.add(name),
            "extArg": self._external,
            "rateParam": self._multiplier,
            "group": self._group,
        }

    def add(self, fields: list[str], place: Place) -> None:
        """Read one line of two or more fields."""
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
        elif first.lower() == "observation":
            raise InputError("'observation' must come before 'rate'")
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
        if len(rest) < len(columns):
            raise InputError(f"{name!r} has {len(rest)} entries for {len(columns)} columns")
        # What follows the last column is a remark.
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
        limits = bounds(rest[2:]) if rest[2:] and rest[2].startswith("[") else None
        new = Param(number(rest[0], "the mean of a param"), below, above, limits, place)
        old = self.draft.params.setdefault(name, new)
        if replace(new, bounds=old.bounds, place=old.place) != old:
            raise InputError(f"param {name!r} has another mean or width in {old.place}")
        self.counted += 1

    def _external(self, name: str, rest: list[str], place: Place) -> None:
        require_fields(rest, 1, math.inf, "NAME extArg VALUE [low,high], or VALUE [const]")
        constant = rest[1:] == ["[const]"]
        variable = _variable(name, rest[:1] if constant else rest, place)
        self.draft.definitions.setdefault(name, replace(variable, constant=constant))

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
        self.draft.definitions.setdefault(name, definition)
        glob = "*" in channel + process
        columns = self.part.table.columns
        channels = _matching("channel", channel, list(self.part.names), glob)
        processes = _matching("process", process, [*dict.fromkeys(p for _, p in columns)], glob)
        for c, p in columns:
            if c in channels and p in processes:
                self.draft.multipliers.setdefault((self.part.names[c], p), []).append(name)

    def _group(self, name: str, rest: list[str], place: Place) -> None:
        sign = "+=" if name in self._groups else "="
        if rest[:1] != [sign]:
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
        for channel in _matching("channel", pattern, list(self.part.names), "*" in pattern):
            self.draft.mc_stats[self.part.names[channel]] = settings


def _variable(name: str, fields: list[str], place: Place) -> Variable:
    if not is_number(fields[0]) and ".root:" in fields[0]:
        raise needs_workspace(f"{name!r}, from {fields[0]},")
    value, limits = number(fields[0], f"the value of {name!r}"), bounds(fields[1:])
    # RooFit moves a value into its range.
    return Variable(min(max(value, limits[0]), limits[1]) if limits else value, limits, place)


def _matching(kind: str, pattern: str, names: list[str], glob: bool) -> set[str]:
    found = {name for name in names if (fnmatchcase(name, pattern) if glob else name == pattern)}
    if not found:
        raise unknown(kind, pattern, names)
    return found
