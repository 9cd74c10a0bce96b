"""The processes of a Combine datacard as the sparse tables that their kernel walks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.expressions import Program
from hepgof.models.factors.base import Layout

if TYPE_CHECKING:
    from hepgof.models.factors.morphing import Morphed, Process

LOG_WIDTH = 0.5
"""How far from 0 an asymmetric lnN passes from its one slope to the other."""

NUISANCE, LINEAR, MORPH, OWN, CELL, SHIFT, FIRST_BIN, BINS = range(8)
"""The columns of `Tables.starts`."""

Formula = tuple[Program, tuple[str, ...]]


class Tables(NamedTuple):
    """Some channels, flattened. A *cell* is one process in one bin.

    Parameters go by their position in `columns`: first the rows of the Jacobian, then the
    formulas, then the local slots. A *corner* is a parameter's absolute value, rounded over
    some width. Variations that change nothing are left out.

    Attributes
    ----------
    columns
        Per parameter: its column in a point, to which the formulas' values are appended.
    corners, widths
        Per corner: its parameter; its width.
    channels
        Per channel: its first bin, its bins, and its ranges of processes and of pooled `singles`.
    clips
        Per bin: the width over which its total's clipping is rounded, or -1 if it has none.
    starts
        Per process, and once more at the end: where its entries begin in the other tables;
        and its channel's first bin and bins.
    processes
        Per process: its constant, its total or 0, whether it is logarithmic, and whether it
        is to be counted. One that is not only lends its errors to the pool.
    nuisances, logs
        Per nuisance of a process: its corner; the odd and even parts of its logarithm.
    linear, lines
        Per linear factor: its parameter; its offset and slope.
    morphs, shifts
        Per morph, which is one of a process's first nuisances: its corner; and bin by bin,
        the odd and even parts of its shift.
    cells
        Per cell: its nominal content, or the logarithm of that; its error; and its rounding.
    singles, gains
        Per parameter of one cell and, after all those, of one whole bin: which it is, and its
        bin within the channel and among all; the slope of its gain, or 0 for a shift.
    term_ends, terms
        Per row or formula, as in a CSR matrix: each process that it acts on, with the entry of
        `nuisances` or, counting down from -1, of `linear`.
    """

    columns: Ints
    corners: Ints
    widths: Floats
    channels: Ints
    clips: Floats
    starts: Ints
    processes: Floats
    nuisances: Ints
    logs: Floats
    linear: Ints
    lines: Floats
    morphs: Ints
    shifts: Floats
    cells: Floats
    singles: Ints
    gains: Floats
    term_ends: Ints
    terms: Ints


def tabulate(
    channels: Mapping[int, Sequence["Morphed"]], layout: Layout, rows: Sequence[str]
) -> tuple[Tables, list[Formula]]:
    """Return the tables for these `rows` of the Jacobian, and the formulas with their inputs."""
    names = {
        first: {own: name for factor in factors for own, name in factor.names.items()}
        for first, factors in channels.items()
    }
    listed = [
        (first, process, counts)
        for first, factors in channels.items()
        for position, process in enumerate(factors[0].stack.processes)
        if (counts := any(f.position == position for f in factors)) or factors[0].stack.pooled
    ]
    inputs = [
        [(f.program, tuple(names[first][name] for name in f.parameters)) for f in formulas]
        for first, formulas in ((first, p.normalisation.formulas) for first, p, _ in listed)
    ]
    formulas = list(dict.fromkeys(formula for each in inputs for formula in each))
    slots = sorted(layout.slots, key=layout.slots.__getitem__)
    position = {key: i for i, key in enumerate([*rows, *formulas, *slots])}
    places = {
        first: {own: position[name] for own, name in each.items()} for first, each in names.items()
    }

    lists = _Lists()
    for (first, process, counts), own in zip(listed, inputs, strict=True):
        lists.add_process(process, counts, first, places[first], [position[f] for f in own])
    clips, begin = np.full(layout.bins, -1.0), 0
    for first, factors in channels.items():
        stack, singles = factors[0].stack, lists["singles"]
        whole = len(factors) == len(stack.processes)
        end, pooled = begin + len(stack.processes if stack.pooled else factors), len(singles)
        singles += [(places[first][name], b, first + b) for b, name in stack.pooled.items()]
        bins = stack.processes[0].morph.nominal.size
        lists["channels"].append((first, bins, begin, end, pooled, len(singles)))
        begin = end
        # Only a channel with all its processes has a total to clip.
        for b, width in stack.clipped.items() if whole else ():
            clips[first + b] = width

    appended = len(layout.column) + np.arange(len(formulas))
    terms = lists.integers("terms", 3)
    return Tables(
        np.concatenate([layout.columns(rows), appended, layout.columns(slots)]),
        np.array([parameter for parameter, _ in lists.corners], dtype=np.intp),
        np.array([width for _, width in lists.corners], dtype=np.float64),
        lists.integers("channels", 6),
        clips,
        np.array([*lists["starts"], (*lists.sizes, 0, 0)], dtype=np.intp),
        lists.numbers("processes", 4),
        lists.integers("nuisances"),
        np.concatenate(lists["logs"]),
        lists.integers("linear"),
        lists.numbers("lines", 2),
        lists.integers("morphs"),
        np.concatenate(lists["shifts"]),
        np.concatenate(lists["cells"]),
        lists.integers("singles", 3),
        lists.numbers("gains"),
        np.bincount(terms[:, 0], minlength=len(rows) + len(formulas)).cumsum(),
        terms[terms[:, 0].argsort(kind="stable"), 1:].copy(),
    ), formulas


class _Lists(defaultdict[str, list[Any]]):
    """The tables while they grow, with the `sizes` at which the next process will start."""

    def __init__(self) -> None:
        super().__init__(list)
        self.corners: dict[tuple[int, float], int] = {}
        self.sizes = np.zeros(FIRST_BIN, dtype=np.intp)

    def integers(self, name: str, *shape: int) -> Ints:
        return np.array(self[name], dtype=np.intp).reshape(-1, *shape)

    def numbers(self, name: str, *shape: int) -> Floats:
        return np.array(self[name], dtype=np.float64).reshape(-1, *shape)

    def corner(self, parameter: int, width: float) -> int:
        return self.corners.setdefault((parameter, width), len(self.corners))

    def add_process(
        self,
        process: "Process",
        counts: bool,
        first: int,
        place: Mapping[str, int],
        formulas: Sequence[int],
    ) -> None:
        norm, morph, p = process.normalisation, process.morph, len(self["processes"])
        self["starts"].append((*self.sizes, first, morph.nominal.size))
        self["processes"].append((norm.constant, morph.total, morph.logarithmic, counts))

        morphs = np.flatnonzero(morph.shifts.any(axis=(1, 2))).tolist()
        kept = list(dict.fromkeys(morphs + np.flatnonzero(norm.logs.any(axis=1)).tolist()))
        nuisances = [place[norm.nuisances[k]] for k in kept]
        self["terms"] += [(x, p, k) for k, x in enumerate(nuisances, len(self["nuisances"]))]
        self["nuisances"] += [self.corner(x, LOG_WIDTH) for x in nuisances]
        self["logs"].append(_odd_and_even(norm.logs[kept]))
        self["morphs"] += map(self.corner, nuisances, morph.widths[morphs].tolist())
        self["shifts"].append(_odd_and_even(morph.shifts[morphs]))

        linear = [*(place[each.name] for each in norm.linear), *formulas]
        self["terms"] += [(x, p, -1 - k) for k, x in enumerate(linear, len(self["linear"]))]
        self["linear"] += linear
        self["lines"] += [each[1:] for each in norm.linear] + [(0.0, 1.0)] * len(formulas)

        cells = np.empty((morph.nominal.size, 3))
        with np.errstate(divide="ignore"):
            cells[:, 0] = np.log(morph.nominal) if morph.logarithmic else morph.nominal
        cells[:, 1] = 0 if process.errors is None else process.errors
        cells[:, 2] = process.rounding
        self["cells"].append(cells)

        own = [(b, each.name, each.slope) for b, each in process.scaled.items() if counts]
        own += [(b, name, 0.0) for b, name in process.shifted.items() if counts]
        self["singles"] += [(place[name], b, first + b) for b, name, _ in own]
        self["gains"] += [gain for _, _, gain in own]
        shifts = len(morphs) * len(cells)
        self.sizes += len(kept), len(linear), len(morphs), len(own), len(cells), shifts


def _odd_and_even(changes: Floats) -> Floats:
    """Turn the changes at -1 and at +1, along the second axis, into rows of odd and even part."""
    down, up = changes[:, 0].ravel(), changes[:, 1].ravel()
    return np.column_stack([up - down, up + down]) / 2
