"""Combine's rates and their derivatives.

A bin expects ``sum(c * (y * gain + shift)) + x * sqrt(sum((c * e)^2))`` over the processes.
Here ``c`` is a process's normalisation, ``y`` its morphed template and ``e`` the error of
that; ``gain``, ``shift`` and ``x`` are autoMCStats parameters. The tables are sparse: a
process lists only the parameters that act on it.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.compiled import add_up, kernel, plain, routine
from hepgof.expressions import Program
from hepgof.models.factors.base import Layout
from hepgof.models.rates import Component, Rates

if TYPE_CHECKING:
    from hepgof.models.factors.morphing import Morphed

FLOOR = 1e-9
"""The least that Combine lets a bin of a template hold."""

LOG_WIDTH = 0.5
"""How far from 0 an asymmetric lnN passes from its one slope to the other."""

NUISANCE, LINEAR, MORPH, OWN, CELL, SHIFT = range(6)
"""The columns of `Tables.starts`."""


class Tables(NamedTuple):
    """Some channels, flattened.

    A *place* is a parameter's column in a point, and where its derivative goes: to a row of
    the Jacobian or, counting down from -1, to a local slot.

    Attributes
    ----------
    channels
        Per channel: its first bin, its bins, and its ranges of processes and of `pooled`.
    starts
        Per process, and once more at the end: where its entries begin in the other tables.
    processes
        Per process: its constant, its total or 0, whether it is logarithmic, and whether it
        is to be counted. One that is not only lends its errors to the pool.
    nuisances, logs
        Per nuisance of a process: its place; the odd and even parts of its logarithm.
    linear, lines
        Per linear factor: its place; its offset and slope.
    widths, shifts
        Per morph: its width; the odd part of its shift in each bin, then the even part.
    nominal, errors, rounding
        Per cell, which is a process in a bin. A logarithmic template holds its logarithm.
    own, gains
        Per parameter of one cell: its place and bin; the slope of its gain, or 0 for a shift.
    pooled
        Per parameter of a whole bin: its place and bin.
    """

    channels: Ints
    starts: Ints
    processes: Floats
    nuisances: Ints
    logs: Floats
    linear: Ints
    lines: Floats
    widths: Floats
    shifts: Floats
    nominal: Floats
    errors: Floats
    rounding: Floats
    own: Ints
    gains: Floats
    pooled: Ints


class Clips(NamedTuple):
    """The `bins` whose totals are clipped, with the `widths` of their rounded corners.

    Attributes
    ----------
    owners, columns, slots
        Per parameter of one such bin: which of them that is, its column, and its slot or -1.
    """

    bins: Ints
    widths: Floats
    owners: Ints
    columns: Ints
    slots: Ints


class Scratch(NamedTuple):
    """Working space for one point.

    Attributes
    ----------
    exponential, scale
        Per process: its normalisation without its linear factors, and with them.
    slope, bend
        Per nuisance of a process: the derivatives of the normalisation, over itself.
    evens
        Per morph: the two derivatives of what multiplies its even part.
    bins
        Rows as long as the longest channel.
    """

    exponential: Floats
    scale: Floats
    slope: Floats
    bend: Floats
    evens: Floats
    bins: Floats


class Processes(Component):
    """The sum of some processes, each channel's under the position of its first bin.

    The kernel sees a formula as one more parameter, and the chain rule is applied after it.
    """

    def __init__(self, channels: Mapping[int, Sequence["Morphed"]], layout: Layout) -> None:
        names = dict.fromkeys(n for each in channels.values() for f in each for n in f.parameters)
        row = {name: i for i, name in enumerate(n for n in names if n not in layout.slots)}
        self.bins, self.width, self.columns = layout.bins, len(row), layout.columns(row)
        self.slots = len(layout.slots) if len(row) < len(names) else 0
        self.tables, formulas = _tabulate(channels, layout, row)
        self.formulas = [
            (program, layout.columns(inputs), [row[name] for name in inputs])
            for program, inputs in formulas
        ]
        self.curved = bool(self.tables.nuisances.size)
        self.clips = _clips(channels, layout)
        self.multimodal = bool(self.clips.bins.size)

    def __call__(self, values: Floats, x: Floats | None = None) -> Rates:
        """Evaluate the processes at each row of `values`."""
        size = len(values)
        formulas = [program(values[:, columns]) for program, columns, _ in self.formulas]
        first = np.zeros((size, self.width + len(formulas), self.bins))
        second = np.zeros((size, self.width * self.curved, self.bins))
        total, local = self._run(True, [values, *(value for value, _ in formulas)], first, second)
        for k, ((_, slopes), (_, _, rows)) in enumerate(zip(formulas, self.formulas, strict=True)):
            first[:, rows] += slopes.transpose(0, 2, 1) * first[:, self.width + k, None]
        return Rates(
            total,
            self.columns,
            plain(first[:, : self.width]),
            second if self.curved else None,
            local if self.slots else None,
        )

    def total(self, values: Floats) -> Floats:
        """Return the rates alone."""
        formulas = [program(values[:, columns])[0] for program, columns, _ in self.formulas]
        none = np.empty((len(values), 0, self.bins))
        return self._run(False, [values, *formulas], none, none)[0]

    def _run(
        self, derive: bool, inputs: list[Floats], first: Floats, second: Floats
    ) -> tuple[Floats, Floats]:
        tables, values = self.tables, plain(np.hstack(inputs))
        total, local = np.zeros((len(values), self.bins)), np.zeros((len(values), self.slots))
        scratch = Scratch(
            np.empty(len(tables.processes)),
            np.empty(len(tables.processes)),
            np.empty(len(tables.nuisances)),
            np.empty(len(tables.nuisances)),
            np.empty((tables.widths.size, 2)),
            np.empty((9, tables.channels[:, 1].max())),
        )
        _evaluate(tables, scratch, derive, values, total, first, second, local)
        if self.multimodal:
            _clip_totals(self.clips, total, first, second, local)
        return total, local

    def restarts(
        self, values: Floats, counts: Floats, expected: Floats
    ) -> list[tuple[Ints, Floats]]:
        """Undo the shifts that empty a bin with events: no slope leads out of a clipped bin."""
        _, _, owners, columns, _ = self.clips
        bins = self.clips.bins[owners]
        stuck = (counts[:, bins] > 0) & (expected[:, bins] <= FLOOR)
        rows = np.flatnonzero(stuck.any(axis=1))
        starts = values[rows]
        starts[:, columns] = np.where(stuck[rows], abs(starts[:, columns]), starts[:, columns])
        return [(rows, starts)]


def _clips(channels: Mapping[int, Sequence["Morphed"]], layout: Layout) -> Clips:
    """Find the totals to clip. Only a channel with all its processes has any."""
    widths: dict[int, float] = {}
    own: list[tuple[int, int, int]] = []
    for first, factors in channels.items():
        stack = factors[0].stack
        if len(factors) == len(stack.processes):
            widths |= {first + b: width for b, width in stack.clipped.items()}
            own += [
                (first + b, layout.column[name], layout.slots.get(name, -1))
                for factor in factors
                for name, b in factor.footprints.items()
                if b in stack.clipped
            ]
    bins = np.array(sorted(widths), dtype=np.intp)
    places, columns, slots = np.array(own, dtype=np.intp).reshape(-1, 3).T.copy()
    rounding = np.array([widths[b] for b in bins.tolist()])
    return Clips(bins, rounding, np.searchsorted(bins, places), columns, slots)


def _tabulate(
    channels: Mapping[int, Sequence["Morphed"]], layout: Layout, row: Mapping[str, int]
) -> tuple[Tables, list[tuple[Program, tuple[str, ...]]]]:
    """Return the tables, and the formulas with their inputs."""
    target = {**row, **{name: -1 - slot for name, slot in layout.slots.items()}}
    formulas: dict[tuple[Program, tuple[str, ...]], int] = {}
    rows: defaultdict[str, list[Any]] = defaultdict(list, starts=[np.zeros(6)])
    for first, factors in channels.items():
        stack, counted = factors[0].stack, {factor.position for factor in factors}
        names = {own: name for factor in factors for own, name in factor.names.items()}
        place = {own: (layout.column[name], target[name]) for own, name in names.items()}
        begin = len(rows["processes"]), len(rows["pooled"])
        for position, process in enumerate(stack.processes):
            if position not in counted and not stack.pooled:
                continue
            norm, morph, counts = process.normalisation, process.morph, position in counted
            rows["processes"].append((norm.constant, morph.total, morph.logarithmic, counts))
            rows["nuisances"] += [place[name] for name in norm.nuisances]
            rows["logs"].append(_odd_and_even(norm.logs))
            rows["linear"] += [place[each.name] for each in norm.linear]
            rows["lines"] += [each[1:] for each in norm.linear]
            for formula in norm.formulas:
                key = formula.program, tuple(names[name] for name in formula.parameters)
                k = formulas.setdefault(key, len(formulas))
                rows["linear"].append((len(layout.column) + k, len(row) + k))
                rows["lines"].append((0.0, 1.0))
            rows["rounding"].append(process.rounding + 0 * morph.nominal)
            rows["widths"].append(morph.widths)
            rows["shifts"].append(_odd_and_even(morph.shifts))
            with np.errstate(divide="ignore"):
                rows["nominal"].append(
                    np.log(morph.nominal) if morph.logarithmic else morph.nominal
                )
            rows["errors"].append(0 * morph.nominal if process.errors is None else process.errors)
            own = [(b, each.name, each.slope) for b, each in process.scaled.items() if counts]
            own += [(b, name, 0.0) for b, name in process.shifted.items() if counts]
            rows["own"] += [(*place[name], b) for b, name, _ in own]
            rows["gains"] += [gain for _, _, gain in own]
            linear = len(norm.linear) + len(norm.formulas)
            sizes = len(norm.nuisances), linear, morph.widths.size, len(own), morph.nominal.size
            rows["starts"].append(np.add(rows["starts"][-1], (*sizes, morph.shifts.size)))
        rows["pooled"] += [(*place[name], b) for b, name in stack.pooled.items()]
        ranges = begin[0], len(rows["processes"]), begin[1], len(rows["pooled"])
        rows["channels"].append((first, stack.processes[0].morph.nominal.size, *ranges))
    integers = {"channels": 6, "starts": 6, "nuisances": 2, "linear": 2, "own": 3, "pooled": 3}
    tables: dict[str, Any] = {
        **{k: np.array(rows[k], dtype=np.intp).reshape(-1, n) for k, n in integers.items()},
        **{
            k: np.concatenate(rows[k], axis=None)
            for k in ("widths", "shifts", "nominal", "errors", "rounding")
        },
        "processes": np.array(rows["processes"], dtype=np.float64),
        "logs": np.concatenate(rows["logs"]),
        "lines": np.array(rows["lines"], dtype=np.float64).reshape(-1, 2),
        "gains": np.array(rows["gains"], dtype=np.float64),
    }
    return Tables(**tables), list(formulas)


def _odd_and_even(changes: Floats) -> Floats:
    """Turn the changes at -1 and at +1, along the second axis, into their odd and even parts."""
    down, up = changes[:, 0], changes[:, 1]
    return np.stack([up - down, up + down], axis=1) / 2


@routine
def _rounded_abs(theta: float, width: float) -> tuple[float, float, float]:
    """Return ``|theta|``, a polynomial within `width` of 0, and two derivatives of that."""
    if abs(theta) >= width:
        return abs(theta), 1.0 if theta > 0 else -1.0, 0.0
    inverse = 1 / width
    z = theta * inverse
    square = z * z
    return (
        theta * z * (15 + square * (3 * square - 10)) / 8,
        z * (30 + square * (18 * square - 40)) / 8,
        inverse * (30 + square * (90 * square - 120)) / 8,
    )


@routine
def _clip(value: float, width: float) -> tuple[float, float]:
    """Return ``max(value, FLOOR)`` and its slope, joined by a cubic up to `width` above it."""
    excess = value - FLOOR
    if excess >= width:
        return value, 1.0
    z = excess / width if excess > 0 else 0.0
    return FLOOR + width * z * z * (2 - z), z * (4 - 3 * z)


@routine
def _store(place: Ints, b: int, derivative: float, first: Floats, local: Floats) -> None:
    """Add the derivative of one bin to the place of its parameter."""
    if place[1] < 0:
        local[-1 - place[1]] += derivative
    elif first.size:
        first[place[1], b] += derivative


@routine
def _linear(tables: Tables, p: int, theta: Floats, skip: int) -> float:
    """Return the product of a process's linear factors, but for the one to `skip`."""
    product = 1.0
    for k in range(tables.starts[p, LINEAR], tables.starts[p + 1, LINEAR]):
        if k != skip:
            product *= tables.lines[k, 0] + tables.lines[k, 1] * theta[tables.linear[k, 0]]
    return product


@routine
def _normalise(tables: Tables, work: Scratch, p: int, theta: Floats) -> None:
    """Find the normalisation of a process, and its derivatives in the nuisances."""
    exponent = 0.0
    for k in range(tables.starts[p, NUISANCE], tables.starts[p + 1, NUISANCE]):
        value, slope, even = theta[tables.nuisances[k, 0]], tables.logs[k, 0], tables.logs[k, 1]
        exponent += value * slope
        bend = 0.0
        if even:
            f0, f1, f2 = _rounded_abs(value, LOG_WIDTH)
            exponent, slope, bend = exponent + even * f0, slope + even * f1, even * f2
        work.slope[k], work.bend[k] = slope, slope * slope + bend
    work.exponential[p] = tables.processes[p, 0] * math.exp(exponent)
    work.scale[p] = work.exponential[p] * _linear(tables, p, theta, -1)


@routine
def _morph(tables: Tables, work: Scratch, p: int, theta: Floats, y: Floats, lever: Floats) -> None:
    """Fill in a process's template `y`, and the `lever` by which a shift moves each bin.

    The lever leaves out that scaling to a total takes back a part of the shift. Its own
    derivative in the shift goes to the last row of `Scratch.bins`.
    """
    at, bins, curve = tables.starts[p], y.size, work.bins[8]
    nominal, rounding = tables.nominal[at[CELL] :], tables.rounding[at[CELL] :]
    for b in range(bins):
        y[b] = nominal[b]
    for m in range(tables.starts[p + 1, MORPH] - at[MORPH]):
        value, k = theta[tables.nuisances[at[NUISANCE] + m, 0]], at[MORPH] + m
        size, work.evens[k, 0], work.evens[k, 1] = _rounded_abs(value, tables.widths[k])
        odd = tables.shifts[at[SHIFT] + 2 * m * bins :]
        even = odd[bins:]
        for b in range(bins):
            y[b] += value * odd[b] + size * even[b]
    if tables.processes[p, 2]:
        for b in range(bins):
            y[b] = math.exp(y[b])
            curve[b] = y[b] if y[b] >= FLOOR else 0.0
            y[b], lever[b] = max(y[b], FLOOR), y[b] if y[b] >= FLOOR else 0.0
    else:
        for b in range(bins):
            inside = 0 < y[b] - FLOOR < rounding[b]
            curve[b] = (4 - 6 * (y[b] - FLOOR) / rounding[b]) / rounding[b] if inside else 0.0
            y[b], lever[b] = _clip(y[b], rounding[b])
    if tables.processes[p, 1]:
        factor = tables.processes[p, 1] / add_up(y)
        for b in range(bins):
            y[b] *= factor
            lever[b] *= factor
            curve[b] *= factor


@routine
def _pool(
    tables: Tables,
    work: Scratch,
    channel: Ints,
    theta: Floats,
    total: Floats,
    first: Floats,
    local: Floats,
) -> None:
    """Add ``x * v / sqrt(V)``: ``V`` is the variance of a bin, and ``v`` the part that counts.

    Leaves ``x / sqrt(V)`` and ``v / V`` in the first two rows of `Scratch.bins`.
    """
    start, bins, begin, end, first_pooled, last_pooled = channel
    pull, share, variance = work.bins[0], work.bins[1], work.bins[2]
    for b in range(bins):
        pull[b] = share[b] = variance[b] = 0.0
    for p in range(begin, end):
        errors, scale, counts = (
            tables.errors[tables.starts[p, CELL] :],
            work.scale[p],
            tables.processes[p, 3],
        )
        for b in range(bins):
            variance[b] += (scale * errors[b]) ** 2
            share[b] += counts * (scale * errors[b]) ** 2
    for k in range(first_pooled, last_pooled):
        x, b = theta[tables.pooled[k, 0]], tables.pooled[k, 2]
        if variance[b] > 0:
            error = math.sqrt(variance[b])
            pull[b], share[b] = x / error, share[b] / variance[b]
            total[start + b] += x * share[b] * error
            _store(tables.pooled[k], start + b, share[b] * error, first, local)


@routine
def _add_morphs(
    tables: Tables, work: Scratch, p: int, start: int, bins: int, first: Floats, second: Floats
) -> None:
    """Add the derivatives that come from the shape of a process."""
    y, lever, gain, curve = work.bins[2], work.bins[3], work.bins[4], work.bins[8]
    dy, ddy, at = work.bins[6], work.bins[7], tables.starts[p]
    total = tables.processes[p, 1]
    for m in range(tables.starts[p + 1, MORPH] - at[MORPH]):
        f1, f2 = work.evens[at[MORPH] + m, 0], work.evens[at[MORPH] + m, 1]
        odd = tables.shifts[at[SHIFT] + 2 * m * bins :]
        even = odd[bins:]
        growth = bend = 0.0
        for b in range(bins):
            shift = odd[b] + f1 * even[b]
            dy[b] = lever[b] * shift
            ddy[b] = lever[b] * f2 * even[b] + curve[b] * shift * shift
            growth += dy[b]
            bend += ddy[b]
        # The quotient rule, if the template is scaled to a total.
        growth, bend = (growth / total, bend / total) if total else (0.0, 0.0)
        k = at[NUISANCE] + m
        row, cross = tables.nuisances[k, 1], 2 * (work.slope[k] - growth)
        d1, d2 = first[row, start:], second[row, start:]
        for b in range(bins):
            change = dy[b] - growth * y[b]
            d1[b] += gain[b] * change
            d2[b] += gain[b] * (ddy[b] - bend * y[b] + cross * change)


@kernel
def _clip_totals(clips: Clips, total: Floats, first: Floats, second: Floats, local: Floats) -> None:
    """Clip some totals, and apply the chain rule to their derivatives."""
    for row in range(len(total)):
        for k in range(clips.slots.size):
            if clips.slots[k] >= 0:
                i = clips.owners[k]
                local[row, clips.slots[k]] *= _clip(total[row, clips.bins[i]], clips.widths[i])[1]
        for i in range(clips.bins.size):
            b = clips.bins[i]
            total[row, b], lever = _clip(total[row, b], clips.widths[i])
            if lever != 1:
                for c in range(first.shape[1]):
                    first[row, c, b] *= lever
                for c in range(second.shape[1]):
                    second[row, c, b] *= lever


@kernel
def _evaluate(
    tables: Tables,
    work: Scratch,
    derive: bool,
    values: Floats,
    totals: Floats,
    firsts: Floats,
    seconds: Floats,
    locals_: Floats,
) -> None:
    """Add every process to the totals, and its derivatives to the rest.

    The second derivatives leave out those of a pooled error and of a total's rounded corner.
    """
    pull, share, lever, gain = work.bins[0], work.bins[1], work.bins[3], work.bins[4]
    content = work.bins[5]
    for row in range(len(values)):
        theta, total, local = values[row], totals[row], locals_[row]
        first, second = firsts[row], seconds[row]
        for channel in tables.channels:
            start, bins, begin, end, first_pooled, last_pooled = channel
            y, rates = work.bins[2, :bins], total[start:]
            for p in range(begin, end):
                _normalise(tables, work, p, theta)
            if last_pooled > first_pooled:
                _pool(tables, work, channel, theta, total, first, local)
            for p in range(begin, end):
                at, to, scale = tables.starts[p], tables.starts[p + 1], work.scale[p]
                errors, counts = tables.errors[at[CELL] :], tables.processes[p, 3]
                _morph(tables, work, p, theta, y, lever)
                for b in range(bins):
                    content[b], gain[b] = counts * y[b], counts * scale
                for k in range(at[OWN], to[OWN]):
                    value, b, slope = theta[tables.own[k, 0]], tables.own[k, 2], tables.gains[k]
                    if slope:
                        content[b], gain[b] = y[b] * slope * value, scale * slope * value
                    else:
                        content[b] += value * errors[b]
                    derivative = scale * (y[b] * slope if slope else errors[b])
                    _store(tables.own[k], start + b, derivative, first, local)
                for b in range(bins):
                    rates[b] += scale * content[b]
                if not derive:
                    continue
                _add_morphs(tables, work, p, start, bins, first, second)

                # From here on `content` is the derivative in the normalisation.
                if last_pooled > first_pooled:
                    for b in range(bins):
                        content[b] += pull[b] * scale * errors[b] ** 2 * (2 * counts - share[b])
                for k in range(at[NUISANCE], to[NUISANCE]):
                    target = tables.nuisances[k, 1]
                    d1, d2 = first[target, start:], second[target, start:]
                    slope, bend = scale * work.slope[k], scale * work.bend[k]
                    for b in range(bins):
                        d1[b] += slope * content[b]
                        d2[b] += bend * content[b]
                for k in range(at[LINEAR], to[LINEAR]):
                    # Multiplied out, since a factor may be zero.
                    slope = work.exponential[p] * tables.lines[k, 1] * _linear(tables, p, theta, k)
                    d1 = first[tables.linear[k, 1], start:]
                    for b in range(bins):
                        d1[b] += slope * content[b]
