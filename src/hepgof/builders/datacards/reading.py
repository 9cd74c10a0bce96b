"""Reading one card, or combining several as ``combineCards.py`` does."""

import graphlib
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TypeAlias

from hepgof.builders.datacards.card import (
    Card,
    Channel,
    Column,
    Entry,
    Formula,
    Nuisance,
    Place,
    Process,
    Variable,
    Variation,
)
from hepgof.builders.datacards.draft import Draft, Part, Row, Written
from hepgof.builders.datacards.edits import apply_edit
from hepgof.builders.datacards.fields import SHAPES, split_lines
from hepgof.builders.datacards.formulas import parse_formula
from hepgof.builders.datacards.histograms import Files
from hepgof.builders.datacards.loading import Loader
from hepgof.builders.datacards.rows import Rows
from hepgof.builders.datacards.table import Table, read_table
from hepgof.errors import InputError, refuse_repeats, unknown
from hepgof.files import PathLike, read_file

Cards: TypeAlias = PathLike | Sequence[PathLike] | Mapping[str, PathLike]

SIDEBAND_SLACK = 0.05
"""How far Combine lets a rate lie from the product of a gmN row's count and entry."""


def read_card(paths: Cards, mass: float | None = None) -> Card:
    """Read a datacard with its histograms, or combine several.

    Parameters
    ----------
    paths
        A file; a dict of files, whose keys go before the names of their channels; or a list,
        for which the keys are ``ch1``, ``ch2`` and so on. The only channel of a card takes
        the key itself, and the key ``"."`` leaves the names as they are.
    mass
        What stands for ``$MASS``, and for ``MH`` in a formula.
    """
    if mass is not None:
        if isinstance(mass, bool) or not isinstance(mass, Real) or not math.isfinite(mass):
            raise InputError(f"mass must be a number, not {mass!r}")
        mass = float(mass)
    draft, parts = _read_text(_labelled(paths))
    with Files() as files:
        loaders = {
            new: Loader(part, old, files, mass, draft.mc_stats.get(new))
            for part in parts
            for old, new in part.names.items()
        }
        channels = tuple(loader.channel(draft) for loader in loaders.values())
        processes = {(c.name, process.name): process for c in channels for process in c.processes}
        nuisances = _reconciled([n for r in draft.rows if (n := _load(r, processes, loaders))])
    _check_signals(channels)
    _check_gammas(nuisances, processes)
    variables = {name: d for name, d in draft.definitions.items() if isinstance(d, Variable)}
    formulas = _formulas(draft)
    present = {*(n.name for n in nuisances), *draft.definitions, *draft.params}
    declared = present | {name for row in draft.rows for name in (row.name, row.systematic)}
    for formula in formulas.values():
        if "MH" in formula.arguments and "MH" not in present:
            if mass is None:
                raise formula.place.error("MH needs a mass, such as mass=125 or --mass 125")
            variables["MH"] = Variable(mass, None, formula.place, constant=True)
    return Card(
        channels,
        nuisances,
        variables,
        formulas,
        {
            column: tuple(names)
            for column, names in draft.multipliers.items()
            if column in processes
        },
        draft.params,
        {name: place for name, place in draft.flat.items() if name not in declared},
        _groups(draft, present, declared),
        frozenset(draft.frozen & present),
        tuple(draft.freezes),
        {
            column: process
            for part in parts
            for (channel, name), process in part.table.columns.items()
            if (column := (part.names[channel], name)) not in processes
        },
    )


def _labelled(paths: Cards) -> list[tuple[str, str]]:
    if isinstance(paths, Mapping):
        pairs = list(paths.items())
    elif isinstance(paths, list | tuple):
        pairs = [(f"ch{count}", path) for count, path in enumerate(paths, 1)]
    else:
        pairs = [(".", paths)]  # type: ignore[list-item]
    if not pairs or not all(
        label and isinstance(label, str) and isinstance(path, str | os.PathLike)
        for label, path in pairs
    ):
        raise InputError("give the path of a datacard, a list of paths, or a dict of them by name")
    return [(label, os.fspath(path)) for label, path in pairs]


def _read_text(cards: list[tuple[str, str]]) -> tuple[Draft, list[Part]]:
    draft, parts = Draft(), []
    waiting: list[tuple[Part, list[str], Place]] = []

    def edit() -> None:
        for part, fields, place in waiting:
            with place.blamed():
                apply_edit(draft, part, fields, place)
        waiting.clear()

    for label, file in cards:
        lines = split_lines(read_file(file), file)
        table = read_table(lines, file)
        parts.append(Part(table, _channel_names(table, label)))
        refuse_repeats((name for part in parts for name in part.names.values()), "channel")
        rows, edited = Rows(draft, parts[-1]), False
        for place, fields in lines:
            if fields[0].startswith("--") or not any(map(str.isalnum, "".join(fields))):
                continue
            if fields[1:2] == ["edit"]:
                waiting.append((parts[-1], fields[2:], place))
                edited = True
                if len(cards) == 1:  # In a combination, edits follow the rows of all cards.
                    edit()
            else:
                with place.blamed():
                    rows.add(fields, place)
        if not edited:
            table.check("kmax", rows.counted)
    edit()
    return draft, parts


def _channel_names(table: Table, label: str) -> dict[str, str]:
    if label == ".":
        return {name: name for name in table.channels}
    single = len(table.channels) == 1
    return {name: label if single else f"{label}_{name}" for name in table.channels}


def _load(
    row: Row, processes: Mapping[Column, Process], loaders: Mapping[str, Loader]
) -> Nuisance | None:
    effects: dict[Column, Entry | Variation] = {}
    for column, entry in row.entries.items():
        if column not in processes or (row.kind == "lnN" and entry == 1):
            continue
        if row.kind not in SHAPES:
            effects[column] = entry
        elif effect := loaders[column[0]].effect(row, processes[column], entry):
            effects[column] = effect
    return Nuisance(row.name, row.kind, effects, row.place, row.count) if effects else None


def _reconciled(nuisances: list[Nuisance]) -> tuple[Nuisance, ...]:
    """Refuse rows of one name that disagree, and spell a shape that meets another card's lnN."""

    def constraint(row: Nuisance) -> tuple[str, int | None]:
        kind = row.kind.removesuffix("?")
        return {"shapeU": "lnU"}.get(kind, "lnN" if kind in SHAPES else kind), row.count

    first: dict[str, Nuisance] = {}
    mixed = set()
    for row in nuisances:
        other = first.setdefault(row.name, row)
        if constraint(row) != constraint(other):
            kinds = [f"{n.kind} {'' if n.count is None else n.count}".strip() for n in (row, other)]
            raise row.place.error(
                f"{row.name!r} is {kinds[0]} here and {kinds[1]} in {other.place}"
            )
        if row.kind != other.kind and row.place.file != other.place.file:
            mixed.add(row.name)
    return tuple(
        replace(row, kind="shape?") if row.name in mixed and row.kind == "shape" else row
        for row in nuisances
    )


def _check_signals(channels: Sequence[Channel]) -> None:
    first: dict[str, tuple[str, bool]] = {}
    for channel in channels:
        for process in channel.processes:
            where, signal = first.setdefault(process.name, (channel.name, process.signal))
            if signal != process.signal:
                raise process.place.error(
                    f"{process.name!r} is a signal in only one of the channels "
                    f"{where!r} and {channel.name!r}"
                )


def _check_gammas(nuisances: Sequence[Nuisance], processes: Mapping[Column, Process]) -> None:
    taken: set[Column] = set()
    for row in nuisances:
        if row.kind == "gmM" and len(set(row.effects.values())) > 1:
            raise row.place.error("the entries of a gmM row must all be the same")
        if row.count is None:
            continue
        for column, weight in row.effects.items():
            assert isinstance(weight, float)
            what = f"{column[1]!r} in channel {column[0]!r}"
            rate, product = processes[column].rate, weight * row.count
            if column in taken:
                raise row.place.error(f"{what} has a second gmN row")
            if abs(rate - product) > max(SIDEBAND_SLACK * max(rate, product), weight):
                raise row.place.error(
                    f"the rate of {what} is {rate:g}, and its entry times the count is {product:g}"
                )
            taken.add(column)


def _formulas(draft: Draft) -> dict[str, Formula]:
    """Parse the formulas, and put each after those that it uses."""
    written = {name: d for name, d in draft.definitions.items() if isinstance(d, Written)}
    graph = graphlib.TopologicalSorter({name: d.arguments for name, d in written.items()})
    try:
        order = [name for name in graph.static_order() if name in written]
    except graphlib.CycleError as error:
        loop = error.args[1]
        raise written[loop[0]].place.error(
            f"formulas depend on themselves: {' -> '.join(loop)}"
        ) from None
    formulas = {}
    for name in order:
        each = written[name]
        with each.place.blamed():
            evaluate = parse_formula(each.text, each.arguments)
        formulas[name] = Formula(each.text, each.arguments, evaluate, each.place)
    return formulas


def _groups(draft: Draft, present: set[str], declared: set[str]) -> dict[str, tuple[str, ...]]:
    for group, members in draft.groups.items():
        for name, place in members.items():
            if group in present or group == "r":
                raise place.error(f"the group {group!r} has the name of a parameter")
            if name not in declared:
                raise place.error(unknown("nuisance", name, sorted(declared)))
    return {
        group: tuple(name for name in members if name in present)
        for group, members in draft.groups.items()
    }
