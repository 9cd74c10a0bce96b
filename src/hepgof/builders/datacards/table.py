"""The head of a card, down to its ``rate`` line: channels, processes and their files."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field

from hepgof.builders.datacards.card import Column, Place, Process
from hepgof.builders.datacards.fields import (
    INTEGER,
    KINDS,
    Line,
    integer,
    is_entry,
    is_number,
    number,
    require_fields,
    split_lines,
)
from hepgof.errors import InputError, refuse_repeats, unknown

DATA = "data_obs"
NO_RATE = "has no 'rate' line in plain UTF-8 text, so it is not a datacard"

COUNTED = {"imax": "channels", "jmax": "processes besides the first", "kmax": "nuisances"}
KEYWORDS = (*COUNTED, "shapes", "bin", "observation", "process", "rate")
"""The words that start the lines of the head."""


@dataclass(frozen=True)
class Shapes:
    """A ``shapes`` line: patterns for a file, a nominal histogram and a varied one."""

    file: str
    nominal: str
    varied: str | None
    place: Place


@dataclass
class Table:
    """The head of one card, with the channels under the names that it gives them.

    Attributes
    ----------
    channels
        Each with its observation, which is -1 where a histogram is to give it.
    shapes
        By channel and process; None stands for ``FAKE``.
    observed
        The line of the observations, or else that of the rates.
    """

    observed: Place
    channels: dict[str, float] = field(default_factory=dict)
    columns: dict[Column, Process] = field(default_factory=dict)
    shapes: dict[Column, Shapes | None] = field(default_factory=dict)
    declared: dict[str, tuple[int, Place]] = field(default_factory=dict)

    def shapes_of(self, channel: str, process: str) -> Shapes | None:
        """Return the most specific ``shapes`` line for a column."""
        keys = ((channel, process), (channel, "*"), ("*", process), ("*", "*"))
        return next((self.shapes[key] for key in keys if key in self.shapes), None)

    def check(self, word: str, found: int) -> None:
        """Compare imax, jmax or kmax with what the card holds."""
        if word in self.declared and (said := self.declared[word])[0] != found:
            raise said[1].error(
                f"{word} is {said[0]}, but the number of {COUNTED[word]} is {found}; "
                f"'{word} *' skips this check"
            )


def read_table(lines: Iterator[Line], file: str) -> Table:
    """Consume the lines down to ``rate``. As in Combine, free text among them is a remark."""
    table = Table(Place(file, 1))
    bins: Line | None = None
    observation: tuple[Line | None, Line] | None = None
    processes: list[Line] = []
    patterns: dict[Column, Place] = {}
    for place, (word, *rest) in lines:
        if word == "bin":
            bins = place, rest
        elif word in ("observation", "Observation"):
            if observation:
                raise place.error("this is the second 'observation' line")
            observation, bins = (bins, (place, rest)), None
        elif word == "process":
            processes.append((place, rest))
        elif word == "rate":
            if len(processes) > 2:
                numbers = ", ".join(str(each.line) for each, _ in processes)
                raise processes[0][0].error(
                    f"lines {numbers} start with 'process', and only two may; # starts a comment"
                )
            if bins is None or len(processes) != 2:
                raise place.error(
                    "before 'rate' there must be a 'bin' line and two 'process' lines, "
                    "of names and of numbers, each with a field for every column"
                )
            table.observed = place
            table.columns = _columns(bins, processes, (place, rest))
            table.channels = dict.fromkeys((channel for channel, _ in table.columns), -1.0)
            if observation:
                _observe(table, *observation)
            table.check("imax", len(table.channels))
            table.check("jmax", len({process for _, process in table.columns}) - 1)
            for column, where in patterns.items():
                with where.blamed():
                    _check_match(table, *column)
            return table
        else:
            with place.blamed():
                if word == "shapes":
                    patterns[_add_shapes(table, rest, place)] = place
                elif word not in COUNTED:
                    _check_remark(word, rest)
                elif rest[:1] != ["*"]:
                    count = integer("".join(rest[:1]), f"{word}, unless it is *,")
                    table.declared[word] = count, place
    raise InputError(f"{file} {NO_RATE}")


def is_card(content: bytes) -> bool:
    """Say whether a file is meant as a datacard, whatever its name."""
    return any(fields[0].lower() in ("rate", "rates") for _, fields in split_lines(content, ""))


def _add_shapes(table: Table, rest: list[str], place: Place) -> Column:
    fake = rest[2:3] == ["FAKE"]
    require_fields(rest, 3 if fake else 4, 5, "shapes PROCESS CHANNEL FILE NOMINAL [VARIED]")
    process, channel, file, *names = rest
    if (channel, process) in table.shapes:
        raise InputError(f"process {process!r} in channel {channel!r} has two 'shapes' lines")
    varied = names[1] if names[1:] else None
    table.shapes[channel, process] = None if fake else Shapes(file, names[0], varied, place)
    return channel, process


def _check_match(table: Table, channel: str, process: str) -> None:
    """Refuse a ``shapes`` line for no column: a wildcard's histogram would take its place."""
    if channel not in (channels := ["*", *table.channels]):
        raise unknown("channel", channel, channels)
    # A line may serve a process that only other channels have: cards are written in loops.
    if process not in (processes := ["*", DATA, *dict.fromkeys(p for _, p in table.columns)]):
        raise unknown("process", process, processes)


def _check_remark(word: str, rest: list[str]) -> None:
    """Refuse text that has the form of a row, or of a line of the head with a misspelt word."""
    kind, *values = rest or [""]
    if kind in (*KINDS, "param", "extArg", "autoMCStats"):
        is_row = bool(values) and is_entry(values[0])
    else:
        is_row = {
            "rateParam": len(values) >= 3,
            "flatParam": not values,
            "discrete": not values,
            "group": values[:1] in (["="], ["+="]),
            "edit": word == "nuisance",
        }.get(kind, False)
    if is_row and not word.startswith("--"):
        raise InputError(f"the card has no 'rate' line above this {kind} line; # starts a comment")
    meant: tuple[str, ...] = ()
    if rest and all(map(is_number, rest)):
        meant = tuple(each for each in KEYWORDS if each[0] == word[0].lower())
    elif rest[2:] and rest[2].endswith((".root", ".csv", "FAKE")):
        meant = ("shapes",)
    elif word.lower() == "bin":
        meant = ("bin",)
    if near := difflib.get_close_matches(word.lower()[:20], meant, 1, cutoff=0.75):
        raise InputError(f"write {near[0]!r} for {word!r:.60}, or start a comment with #")


def _columns(bins: Line, processes: list[Line], rates: Line) -> dict[Column, Process]:
    if not bins[1]:
        raise bins[0].error("the 'bin' line names no channel")
    for place, fields in (*processes, rates):
        if len(fields) != len(bins[1]):
            raise place.error(
                f"there are {len(fields)} columns here, "
                f"and {len(bins[1])} after 'bin' in line {bins[0].line}"
            )
    names, ids = sorted(processes, key=lambda line: sum(map(bool, map(INTEGER.fullmatch, line[1]))))
    columns: dict[Column, Process] = {}
    for channel, name, id_text, rate_text in zip(bins[1], names[1], ids[1], rates[1], strict=True):
        what = f"process {name!r} in channel {channel!r}"
        if (channel, name) in columns:
            raise names[0].error(f"{what} has two columns")
        with ids[0].blamed():
            id_ = integer(id_text, f"the number of {what}")
        with rates[0].blamed():
            rate = number(rate_text, f"the rate of {what}")
            if rate < 0 and rate != -1:
                raise InputError(f"the rate of {what} is negative")
        columns[channel, name] = Process(name, id_, rate, None, rates[0])
    return columns


def _observe(table: Table, bins: Line | None, observation: Line) -> None:
    """Set the observations. No error quotes one: it may be blind."""
    table.observed, counts = observation
    place, names = bins or (table.observed, list(table.channels))
    if len(counts) != len(names):
        raise table.observed.error(
            f"the number of observations is {len(counts)}, and of channels {len(names)}"
        )
    with place.blamed():
        refuse_repeats(names, "channel")
    for (channel, _), process in table.columns.items():
        if channel not in names:
            raise process.place.error(f"a column has the {unknown('channel', channel, names)}")
    for name, count in zip(names, counts, strict=True):
        if not is_number(count) or (float(count) < 0 and float(count) != -1):
            raise table.observed.error(f"the observation in channel {name!r} is not a count")
    table.channels = dict(zip(names, map(float, counts), strict=True))
