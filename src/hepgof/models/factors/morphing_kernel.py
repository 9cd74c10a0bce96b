"""Combine's rates and their derivatives, for eight toys at a time.

A bin expects ``sum(c * (y * gain + shift)) + x * sqrt(sum((c * e)^2))`` over the processes.
Here ``c`` is a process's normalisation, ``y`` its morphed template and ``e`` the error of
that; ``gain``, ``shift`` and ``x`` are autoMCStats parameters. The rates are found process by
process, and their derivatives then parameter by parameter.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.compiled import kernel, plain, routine
from hepgof.models.factors.base import Layout
from hepgof.models.factors.morphing_tables import (
    BINS,
    CELL,
    FIRST_BIN,
    LINEAR,
    MORPH,
    NUISANCE,
    OWN,
    SHIFT,
    Tables,
    tabulate,
)
from hepgof.models.factors.packed import (
    JACOBIAN,
    PULLBACK,
    TOTAL,
    add,
    add_to_column,
    rounded_abs,
    start_of,
    take_column,
    unpack,
)
from hepgof.models.rates import Component, PullBack, Rates, Slots
from hepgof.packs import WIDTH, Pack, exp, load, spread, sqrt, store, table, where_less

if TYPE_CHECKING:
    from hepgof.models.factors.morphing import Morphed

FLOOR = 1e-9
"""The least that Combine lets a bin of a template hold."""

# The packs that each corner, process, cell and bin has in its table of the `Scratch`.
VALUE, SIZE, SLOPE, BEND, PER_CORNER = range(5)
EXPONENTIAL, SCALE, SUM, PER_PROCESS = range(4)
TEMPLATE, LEVER, CURVE, GAIN, CONTENT, PER_CELL = range(6)
WEIGHT, PULL, SHARE, PER_BIN = range(4)


class Scratch(NamedTuple):
    """Tables of packs.

    Attributes
    ----------
    parameters
        Their values.
    corners
        The parameter's value, its rounded size, and two derivatives of that.
    processes
        The normalisation without its linear factors, and with them; the sum of its contents.
    cells
        The template, and its two derivatives in a shift, which leave out that scaling to a
        total takes back a part. Then the rate's derivatives in the template and in the
        normalisation.
    bins
        The weight of the bin's derivatives; ``x / sqrt(V)`` and ``v / V`` of `_pool`.
    singles
        The derivative in each parameter of one bin.
    rates, first, second
        Per bin: the rate, and its derivatives in one parameter.
    """

    parameters: Floats
    corners: Floats
    processes: Floats
    cells: Floats
    bins: Floats
    singles: Floats
    rates: Floats
    first: Floats
    second: Floats


class Processes(Component):
    """The sum of some processes, each channel's under the position of its first bin.

    The kernel sees a formula as one more parameter, and the chain rule is applied after it.
    """

    def __init__(self, channels: Mapping[int, Sequence["Morphed"]], layout: Layout) -> None:
        names = dict.fromkeys(n for each in channels.values() for f in each for n in f.parameters)
        row = {name: i for i, name in enumerate(n for n in names if n not in layout.slots)}
        self.bins, self.width, self.columns = layout.bins, len(row), layout.columns(row)
        self.slots = len(layout.slots) if len(row) < len(names) else 0
        tables, formulas = tabulate(channels, layout, list(row))
        self.tables, self.curved = tables, bool(tables.nuisances.size)
        self.formulas = [
            (program, layout.columns(inputs), [row[name] for name in inputs])
            for program, inputs in formulas
        ]
        self.multimodal = bool((tables.clips >= 0).any())
        self.scratch = np.cumsum([
            0,
            tables.columns.size,
            PER_CORNER * tables.corners.size,
            PER_PROCESS * len(tables.processes),
            PER_CELL * len(tables.cells),
            PER_BIN * self.bins,
            len(tables.singles),
            *[self.bins + WIDTH] * 3,
        ])  # fmt: skip

    def __call__(self, values: Floats, x: Floats | None = None) -> Rates:
        """Evaluate the processes at each row of `values`."""
        size, (values, slopes) = len(values), self._with_formulas(values)
        total, first, second, by_formula = (
            np.zeros((size, rows, self.bins))
            for rows in (1, self.width, self.width * self.curved, len(slopes))
        )
        local = np.zeros((size, self.slots))
        self._run(JACOBIAN, values, total, local, first, second, by_formula)
        for k, (_, _, rows) in enumerate(self.formulas):
            first[:, rows] += slopes[k][:, :, None] * by_formula[:, k, None]
        return Rates(
            total.reshape(size, self.bins),
            self.columns,
            first,
            second if self.curved else None,
            local if self.slots else None,
        )

    def total(self, values: Floats) -> Floats:
        """Return the rates alone."""
        values, total = self._with_formulas(values)[0], np.empty((len(values), 1, self.bins))
        self._run(TOTAL, values, total, values, _NONE, _NONE, _NONE)
        return total.reshape(len(values), self.bins)

    def linearise(self, values: Floats, slots: Slots) -> tuple[Floats, PullBack]:
        """Return the rates, and a second pass that needs no Jacobian."""

        def pull_back(slope: Floats, gradient: Floats) -> None:
            (inputs, slopes), size = self._with_formulas(values), values.shape[1]
            found, by_bin = np.zeros(inputs.shape), plain(slope).reshape(-1, 1, self.bins)
            self._run(PULLBACK, inputs, by_bin, found, _NONE, _NONE, _NONE)
            gradient += found[:, :size]
            for k, (_, columns, _) in enumerate(self.formulas):
                gradient[:, columns] += slopes[k] * found[:, size + k, None]

        return self.total(values), pull_back

    def _with_formulas(self, values: Floats) -> tuple[Floats, list[Floats]]:
        """Return the `values` with those of the formulas appended, and the formulas' slopes."""
        found = [program(values[:, columns]) for program, columns, _ in self.formulas]
        values = np.hstack([values, *(value for value, _ in found)]) if found else values
        return plain(values), [slopes[:, 0] for _, slopes in found]

    def _run(self, mode: int, values: Floats, *arrays: Floats) -> None:
        _evaluate(self.tables, mode, values, table(self.scratch[-1]), self.scratch, *arrays)

    def restarts(
        self, values: Floats, counts: Floats, expected: Floats
    ) -> list[tuple[Ints, Floats]]:
        """Undo the shifts that empty a bin with events: no slope leads out of a clipped bin."""
        tables = self.tables
        parameters, _, bins = tables.singles[tables.clips[tables.singles[:, 2]] >= 0].T
        columns = tables.columns[parameters]
        stuck = (counts[:, bins] > 0) & (expected[:, bins] <= FLOOR)
        rows = np.flatnonzero(stuck.any(axis=1))
        starts = values[rows]
        starts[:, columns] = np.where(stuck[rows], abs(starts[:, columns]), starts[:, columns])
        return [(rows, starts)]


_NONE = np.empty((0, 0, 0))


@kernel
def _evaluate(
    tables: Tables,
    mode: int,
    values: Floats,
    packs: Floats,
    cuts: Ints,
    by_bin: Floats,
    by_parameter: Floats,
    first: Floats,
    second: Floats,
    by_formula: Floats,
) -> None:
    """Fill `by_bin` with the rates, and for a `JACOBIAN` put their derivatives among zeros.

    `by_parameter` is then `Rates.local`. For a `PULLBACK`, `by_bin` holds the slopes of the
    deviance, and `by_parameter` is the gradient. The second derivatives leave out those of a
    pooled error and of a total's rounded corner.
    """
    work = Scratch(
        packs[cuts[0] :], packs[cuts[1] :], packs[cuts[2] :], packs[cuts[3] :], packs[cuts[4] :],
        packs[cuts[5] :], packs[cuts[6] :], packs[cuts[7] :], packs[cuts[8] :],
    )  # fmt: skip
    width, rows = first.shape[1], tables.term_ends.size
    for top in range(0, len(values), WIDTH):
        end = top + WIDTH
        _read_parameters(tables, work, values[top:end])
        for c in range(len(tables.channels)):
            _channel(tables, work, mode, c, by_bin[top:end, 0])
        if mode == PULLBACK:
            _pull_back(tables, work, by_parameter[top:end])
            continue
        unpack(work.rates, by_bin[top:end], 0, 0, tables.clips.size)
        if mode == TOTAL:
            continue
        for row in range(rows):
            into, at = (first, row) if row < width else (by_formula, row - width)
            low, high = 0, -1
            for i in range(start_of(tables.term_ends, row), tables.term_ends[row]):
                p, k = tables.terms[i, 0], tables.terms[i, 1]
                _add_term(tables, work, p, k)
                # Only the runs of adjoining channels that the parameter acts on are written.
                start = tables.starts[p, FIRST_BIN]
                low, high = start if high < 0 else low, start + tables.starts[p, BINS]
                last = i + 1 == tables.term_ends[row]
                if last or tables.starts[tables.terms[i + 1, 0], FIRST_BIN] not in (start, high):
                    unpack(work.first, into[top:end], at, low, high)
                    if row < second.shape[1]:
                        unpack(work.second, second[top:end], row, low, high)
                    high = -1
        for k in range(len(tables.singles)):
            row, b = tables.singles[k, 0], tables.singles[k, 2]
            if row < rows:
                add_to_column(first[top:end, row], b, work.singles, k)
            else:
                add_to_column(by_parameter[top:end], row - rows, work.singles, k)


@routine
def _read_parameters(tables: Tables, work: Scratch, values: Floats) -> None:
    for i in range(tables.columns.size):
        take_column(work.parameters, i, values, tables.columns[i])
    for i in range(tables.corners.size):
        value, at = load(work.parameters, tables.corners[i]), PER_CORNER * i
        size, slope, bend = rounded_abs(value, tables.widths[i])
        store(work.corners, at + VALUE, value)
        store(work.corners, at + SIZE, size)
        store(work.corners, at + SLOPE, slope)
        store(work.corners, at + BEND, bend)


@routine
def _channel(tables: Tables, work: Scratch, mode: int, c: int, slopes: Floats) -> None:
    """Find the rates of a channel, and what their derivatives are made of."""
    start, bins, begin, end, first_pooled, last_pooled = tables.channels[c]
    for b in range(start, start + bins):
        store(work.rates, b, spread(0.0))
    for p in range(begin, end):
        _normalise(tables, work, p)
        _morph(tables, work, p)
        _count(tables, work, p)
    for k in range(first_pooled, last_pooled):
        _pool(tables, work, k, begin, end)
    for b in range(start, start + bins):
        weight, at = spread(1.0), PER_BIN * b + WEIGHT
        if tables.clips[b] >= 0:
            rate, weight, _ = _clip(load(work.rates, b), tables.clips[b])
            store(work.rates, b, rate)
        if mode == PULLBACK:
            take_column(work.bins, at, slopes, b)
            weight *= load(work.bins, at)
        store(work.bins, at, weight)
    if mode != TOTAL:
        for p in range(begin, end):
            _weigh(tables, work, mode, p)
        own = tables.starts[begin, OWN], tables.starts[end, OWN]
        for low, high in (own, (first_pooled, last_pooled)):
            for k in range(low, high):
                weight = load(work.bins, PER_BIN * tables.singles[k, 2] + WEIGHT)
                store(work.singles, k, weight * load(work.singles, k))


@routine
def _clip(value: Pack, width: float) -> tuple[Pack, Pack, Pack]:
    """Return ``max(value, FLOOR)``, joined by a cubic up to `width` above, and two derivatives."""
    excess, inverse = value - FLOOR, 1.0 / width if width else 0.0
    z = where_less(0.0, excess, excess * inverse, 0.0)
    bend = where_less(0.0, excess, (4.0 - 6.0 * z) * inverse, 0.0)
    return (
        where_less(excess, width, FLOOR + width * z * z * (2.0 - z), value),
        where_less(excess, width, z * (4.0 - 3.0 * z), 1.0),
        where_less(excess, width, bend, 0.0),
    )


@routine
def _without(tables: Tables, work: Scratch, p: int, skip: int) -> Pack:
    """Return a process's normalisation but for one linear factor, which may be zero."""
    product = load(work.processes, PER_PROCESS * p + EXPONENTIAL)
    for k in range(tables.starts[p, LINEAR], tables.starts[p + 1, LINEAR]):
        if k != skip:
            value = load(work.parameters, tables.linear[k])
            product *= tables.lines[k, 0] + tables.lines[k, 1] * value
    return product


@routine
def _normalise(tables: Tables, work: Scratch, p: int) -> None:
    """Find the normalisation of a process."""
    odd, even = spread(0.0), spread(0.0)
    for k in range(tables.starts[p, NUISANCE], tables.starts[p + 1, NUISANCE]):
        at = PER_CORNER * tables.nuisances[k]
        odd += tables.logs[k, 0] * load(work.corners, at + VALUE)
        even += tables.logs[k, 1] * load(work.corners, at + SIZE)
    store(work.processes, PER_PROCESS * p + EXPONENTIAL, tables.processes[p, 0] * exp(odd + even))
    store(work.processes, PER_PROCESS * p + SCALE, _without(tables, work, p, -1))


@routine
def _morph(tables: Tables, work: Scratch, p: int) -> None:
    """Fill in a process's template, and its derivatives in a shift."""
    starts, bins = tables.starts[p], tables.starts[p, BINS]
    fixed, cells = tables.cells[starts[CELL] :], work.cells[PER_CELL * starts[CELL] :]
    for b in range(bins):
        store(cells, PER_CELL * b + TEMPLATE, spread(fixed[b, 0]))
    for m in range(tables.starts[p + 1, MORPH] - starts[MORPH]):
        at, shifts = PER_CORNER * tables.morphs[starts[MORPH] + m], starts[SHIFT] + m * bins
        value, size = load(work.corners, at + VALUE), load(work.corners, at + SIZE)
        for b in range(bins):
            odd, even = _parts(tables.shifts, shifts + b)
            add(cells, PER_CELL * b + TEMPLATE, odd * value + even * size)
    found = spread(0.0)
    for b in range(bins):
        at = PER_CELL * b
        if tables.processes[p, 2]:
            y = exp(load(cells, at + TEMPLATE))
            lever = curve = where_less(y, FLOOR, 0.0, y)
            y = where_less(y, FLOOR, FLOOR, y)
        else:
            y, lever, curve = _clip(load(cells, at + TEMPLATE), fixed[b, 2])
        store(cells, at + TEMPLATE, y)
        store(cells, at + LEVER, lever)
        store(cells, at + CURVE, curve)
        found += y
    if tables.processes[p, 1]:
        factor = tables.processes[p, 1] / found
        for b in range(bins):
            for at in range(PER_CELL * b + TEMPLATE, PER_CELL * b + CURVE + 1):
                store(cells, at, factor * load(cells, at))


@routine
def _parts(pairs: Floats, row: int) -> tuple[float, float]:
    """Return an odd and an even part. An unsigned index spares the test for a negative one."""
    return pairs[np.uintp(row), 0], pairs[np.uintp(row), 1]


@routine
def _count(tables: Tables, work: Scratch, p: int) -> None:
    """Apply a process's own autoMCStats parameters, and add it to the rates."""
    starts, counts = tables.starts[p], tables.processes[p, 3]
    cells, scale = (
        work.cells[PER_CELL * starts[CELL] :],
        load(work.processes, PER_PROCESS * p + SCALE),
    )
    for b in range(starts[BINS]):
        store(cells, PER_CELL * b + CONTENT, counts * load(cells, PER_CELL * b + TEMPLATE))
        store(cells, PER_CELL * b + GAIN, counts * scale)
    for k in range(starts[OWN], tables.starts[p + 1, OWN]):
        parameter, within, _ = tables.singles[k]
        value, slope, at = load(work.parameters, parameter), tables.gains[k], PER_CELL * within
        change = spread(tables.cells[starts[CELL] + within, 1])
        if slope:
            change = slope * load(cells, at + TEMPLATE)
            store(cells, at + CONTENT, change * value)
            store(cells, at + GAIN, scale * slope * value)
        else:
            add(cells, at + CONTENT, change * value)
        store(work.singles, k, scale * change)
    for b in range(starts[BINS]):
        add(work.rates, starts[FIRST_BIN] + b, scale * load(cells, PER_CELL * b + CONTENT))


@routine
def _pool(tables: Tables, work: Scratch, k: int, begin: int, end: int) -> None:
    """Add ``x * v / sqrt(V)``: ``V`` is the variance of a bin, and ``v`` the part that counts."""
    parameter, within, b = tables.singles[k]
    variance, counted = spread(0.0), spread(0.0)
    for p in range(begin, end):
        scale = load(work.processes, PER_PROCESS * p + SCALE)
        error = scale * tables.cells[tables.starts[p, CELL] + within, 1]
        variance += error * error
        counted += tables.processes[p, 3] * error * error
    inverse = 1.0 / sqrt(where_less(0.0, variance, variance, np.inf))
    x, derivative = load(work.parameters, parameter), counted * inverse
    store(work.bins, PER_BIN * b + PULL, x * inverse)
    store(work.bins, PER_BIN * b + SHARE, derivative * inverse)
    store(work.singles, k, derivative)
    add(work.rates, b, x * derivative)


@routine
def _weigh(tables: Tables, work: Scratch, mode: int, p: int) -> None:
    """Complete a process's `GAIN` and `CONTENT` with the pool and the weights of the bins.

    For a `PULLBACK`, `GAIN` then becomes the derivative of the deviance in a shift of the cell.
    """
    starts, counts, total = tables.starts[p], tables.processes[p, 3], tables.processes[p, 1]
    fixed, cells = tables.cells[starts[CELL] :], work.cells[PER_CELL * starts[CELL] :]
    scale = load(work.processes, PER_PROCESS * p + SCALE)
    contents, mean = spread(0.0), spread(0.0)
    for b in range(starts[BINS]):
        at, whole = PER_CELL * b, PER_BIN * (starts[FIRST_BIN] + b)
        pull, share = load(work.bins, whole + PULL), load(work.bins, whole + SHARE)
        pooled = pull * scale * fixed[b, 1] ** 2 * (2.0 * counts - share)
        weight = load(work.bins, whole + WEIGHT)
        content, gain = (
            weight * (load(cells, at + CONTENT) + pooled),
            weight * load(cells, at + GAIN),
        )
        store(cells, at + CONTENT, content)
        store(cells, at + GAIN, gain)
        contents += content
        mean += gain * load(cells, at + TEMPLATE)
    if mode == PULLBACK:
        store(work.processes, PER_PROCESS * p + SUM, contents)
        mean *= 1.0 / total if total else 0.0
        for b in range(starts[BINS]):
            at = PER_CELL * b
            store(cells, at + GAIN, load(cells, at + LEVER) * (load(cells, at + GAIN) - mean))


@routine
def _scaling(tables: Tables, work: Scratch, p: int, k: int) -> tuple[Pack, Pack, Pack]:
    """Return a term's derivatives: two of the normalisation, and one of a nuisance's logarithm."""
    if k < 0:
        return tables.lines[-1 - k, 1] * _without(tables, work, p, -1 - k), spread(0.0), spread(0.0)
    at, (odd, even) = PER_CORNER * tables.nuisances[k], _parts(tables.logs, k)
    rate = odd + even * load(work.corners, at + SLOPE)
    scale = load(work.processes, PER_PROCESS * p + SCALE)
    return scale * rate, scale * (rate * rate + even * load(work.corners, at + BEND)), rate


@routine
def _morph_of(starts: Ints, morphs: Ints, p: int, k: int) -> tuple[int, int]:
    """Return where a term's corner and shifts are, or -1 if it does not morph its process."""
    m = k - starts[p, NUISANCE]
    if k < 0 or m >= starts[p + 1, MORPH] - starts[p, MORPH]:
        return -1, -1
    return PER_CORNER * morphs[starts[p, MORPH] + m], starts[p, SHIFT] + m * starts[p, BINS]


@routine
def _add_term(tables: Tables, work: Scratch, p: int, k: int) -> None:
    """Add the derivatives of a process in one parameter to `Scratch.first` and `.second`."""
    cell, start, bins = tables.starts[p, CELL], tables.starts[p, FIRST_BIN], tables.starts[p, BINS]
    slope, bend, rate = _scaling(tables, work, p, k)
    cells, (corner, shifts) = work.cells, _morph_of(tables.starts, tables.morphs, p, k)
    if corner < 0:
        for b in range(bins):
            content = load(cells, PER_CELL * (cell + b) + CONTENT)
            add(work.first, start + b, slope * content)
            if k >= 0:
                add(work.second, start + b, bend * content)
        return
    f1, f2 = load(work.corners, corner + SLOPE), load(work.corners, corner + BEND)
    growth, turn, total = spread(0.0), spread(0.0), tables.processes[p, 1]
    # The quotient rule, if the template is scaled to a total.
    if total:
        for b in range(bins):
            dy, ddy = _shift(
                cells, PER_CELL * (cell + b), _parts(tables.shifts, shifts + b), f1, f2
            )
            growth, turn = growth + dy, turn + ddy
        growth, turn = growth * (1.0 / total), turn * (1.0 / total)
    cross = 2.0 * (rate - growth)
    for b in range(bins):
        at = PER_CELL * (cell + b)
        dy, ddy = _shift(cells, at, _parts(tables.shifts, shifts + b), f1, f2)
        y, gain = load(cells, at + TEMPLATE), load(cells, at + GAIN)
        change, content = dy - growth * y, load(cells, at + CONTENT)
        add(work.first, start + b, slope * content + gain * change)
        add(work.second, start + b, bend * content + gain * (ddy - turn * y + cross * change))


@routine
def _shift(
    cells: Floats, at: int, parts: tuple[float, float], f1: Pack, f2: Pack
) -> tuple[Pack, Pack]:
    """Return two derivatives of a template in a morph, given those of its corner."""
    shift, lever = parts[0] + parts[1] * f1, load(cells, at + LEVER)
    return lever * shift, lever * f2 * parts[1] + load(cells, at + CURVE) * shift * shift


@routine
def _pull_back(tables: Tables, work: Scratch, gradient: Floats) -> None:
    """Add the derivatives of the deviance to the `gradient`."""
    for row in range(tables.term_ends.size):
        found = spread(0.0)
        for i in range(start_of(tables.term_ends, row), tables.term_ends[row]):
            p, k = tables.terms[i, 0], tables.terms[i, 1]
            found += _scaling(tables, work, p, k)[0] * load(work.processes, PER_PROCESS * p + SUM)
            corner, shifts = _morph_of(tables.starts, tables.morphs, p, k)
            if corner >= 0:
                f1, cell = load(work.corners, corner + SLOPE), tables.starts[p, CELL]
                for b in range(tables.starts[p, BINS]):
                    odd, even = _parts(tables.shifts, shifts + b)
                    found += (odd + even * f1) * load(work.cells, PER_CELL * (cell + b) + GAIN)
        store(work.first, 0, found)
        add_to_column(gradient, tables.columns[row], work.first, 0)
    for k in range(len(tables.singles)):
        add_to_column(gradient, tables.columns[tables.singles[k, 0]], work.singles, k)
