"""HistFactory rates and their derivatives, for eight toys at a time.

A sample's count in a bin is ``(nominal + histosys shifts) * normsys * multipliers``,
where the multipliers are the normfactor, lumi and per-bin parameters themselves.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hepgof.arrays import Floats
from hepgof.compiled import kernel, plain, routine
from hepgof.models.factors.base import Layout
from hepgof.models.factors.histfactory_tables import QUADRATIC, SMOOTH, Tables, tabulate
from hepgof.models.factors.packed import (
    JACOBIAN,
    PULLBACK,
    TOTAL,
    add,
    add_to_column,
    rounded_abs,
    start_of,
    take_column,
)
from hepgof.models.rates import Component, PullBack, Rates, Slots
from hepgof.packs import WIDTH, Pack, load, spread, store, table, where_less

if TYPE_CHECKING:
    from hepgof.models.factors.histfactory import Template

# The packs that each parameter has in `Scratch.parameters`. A normsys is a polynomial in INNER
# where INSIDE is 1, and an exponential where BELOW or ABOVE is.
VALUE, FIRST, SECOND, ODD, EVEN, EVEN_SLOPE, EVEN_BEND, INNER, INSIDE, BELOW, ABOVE = range(11)
FIELDS = 11


class Scratch(NamedTuple):
    """Tables of packs.

    Attributes
    ----------
    parameters
        `FIELDS` for each: what follows from its value, and its derivatives in this bin.
    factors, sums
        For each sample of this channel: its normsys factor, and its weighted rates so far.
    logarithmic
        A pair of zeros, and then for each normsys of this channel the first and the second
        derivative over the factor.
    """

    parameters: Floats
    factors: Floats
    sums: Floats
    logarithmic: Floats


class Templates(Component):
    """The sum of some samples, each channel's under the position of its first bin."""

    def __init__(self, channels: Mapping[int, Sequence["Template"]], layout: Layout) -> None:
        tables = self.tables = tabulate(channels, layout)
        local = tables.targets < 0
        self.bins, self.columns = layout.bins, tables.columns[~local]
        self.width, self.slots = self.columns.size, len(layout.slots) if local.any() else 0
        self.curved = bool(tables.normsys.size or tables.shifts[:, 1].any())
        samples = tables.channels[:, 2]
        normsys = np.diff(tables.normsys_ends[samples.cumsum() - 1], prepend=0)
        self.scratch = FIELDS * local.size, *[int(samples.max())] * 2, 2 + 2 * int(normsys.max())
        # pyhf's clipping of whole bins, in the channels that these samples are of.
        self.floor = np.full(self.bins, -np.inf)
        for first, listed in channels.items():
            if (floor := listed[0].settings.clip_bin) is not None:
                self.floor[first : first + listed[0].nominal.size] = floor

    def __call__(self, values: Floats, x: Floats | None = None) -> Rates:
        """Evaluate the samples at each row of `values`."""
        size = len(values)
        total, first = np.zeros((size, self.bins)), np.zeros((size, self.width, self.bins))
        second = np.zeros((size, self.width * self.curved, self.bins))
        local = np.zeros((size, self.slots))
        self._run(JACOBIAN, values, total, first, second, local)
        return Rates(
            total,
            self.columns,
            first,
            second if self.curved else None,
            local if self.slots else None,
        )

    def total(self, values: Floats) -> Floats:
        """Return the rates alone."""
        total = np.zeros((len(values), self.bins))
        self._run(TOTAL, values, total, _NONE, _NONE, total)
        return total

    def linearise(self, values: Floats, slots: Slots) -> tuple[Floats, PullBack]:
        """Return the rates, and a second pass that needs no Jacobian."""
        total = self.total(values)

        def pull_back(slope: Floats, gradient: Floats) -> None:
            self._run(PULLBACK, values, slope * (total > self.floor), _NONE, _NONE, gradient)

        return total, pull_back

    def _run(self, mode: int, values: Floats, *arrays: Floats) -> None:
        _evaluate(
            self.tables,
            self.floor,
            mode,
            plain(values),
            Scratch(*map(table, self.scratch)),
            *arrays,
        )


_NONE = np.empty((0, 0, 0))


@kernel
def _evaluate(
    tables: Tables,
    floor: Floats,
    mode: int,
    values: Floats,
    scratch: Scratch,
    by_bin: Floats,
    first: Floats,
    second: Floats,
    by_parameter: Floats,
) -> None:
    """Fill `by_bin` with the rates, and for a `JACOBIAN` the rest with their derivatives.

    `by_parameter` is then `Rates.local`. For a `PULLBACK`, `by_bin` holds the slopes of the
    deviance, and `by_parameter` is the gradient to add to.
    """
    own, spare = scratch.parameters, scratch.logarithmic
    for top in range(0, len(values), WIDTH):
        toys = min(WIDTH, len(values) - top)
        _read_parameters(tables, values[top : top + toys], own)
        sample = cell = done = 0
        for channel in range(len(tables.channels)):
            start, bins, samples = tables.channels[channel]
            skipped = start_of(tables.normsys_ends, sample)
            for s in range(samples):
                _normsys(tables, sample + s, skipped, scratch, s)
            for b in range(start, start + bins):
                # The pair of zeros serves to pass single numbers into and out of a pack.
                for toy in range(toys if mode == PULLBACK else 0):
                    spare[1, toy] = by_bin[top + toy, b]
                weight, total = load(spare, 1) if mode == PULLBACK else spread(1.0), spread(0.0)
                for s in range(samples):
                    total += _cell(tables, mode, sample + s, cell + s, skipped, s, weight, scratch)
                store(spare, 1, total)
                for toy in range(toys if mode != PULLBACK else 0):
                    by_bin[top + toy, b] = floor[b] if spare[1, toy] < floor[b] else spare[1, toy]
                for i in range(
                    start_of(tables.touched_ends, done),
                    tables.touched_ends[done] if mode == JACOBIAN else 0,
                ):
                    p = tables.touched[i]
                    at, target = FIELDS * p, tables.targets[p]
                    for field in (FIRST, SECOND):
                        store(
                            own, at + field, where_less(total, floor[b], 0.0, load(own, at + field))
                        )
                    for toy in range(toys if target < 0 else 0):
                        by_parameter[top + toy, -1 - target] = own[at + FIRST, toy]
                    for toy in range(toys if target >= 0 else 0):
                        first[top + toy, target, b] = own[at + FIRST, toy]
                    for toy in range(toys if p < tables.nuisances and second.size else 0):
                        second[top + toy, target, b] = own[at + SECOND, toy]
                    for field in (FIRST, SECOND):
                        store(own, at + field, spread(0.0))
                cell, done = cell + samples, done + 1
            for s in range(samples if mode == PULLBACK else 0):
                _through_normsys(tables, sample + s, skipped, load(scratch.sums, s), scratch)
                store(scratch.sums, s, spread(0.0))
            sample += samples
        for p in range(tables.columns.size if mode == PULLBACK else 0):
            add_to_column(
                by_parameter[top : top + toys], tables.columns[p], own, FIELDS * p + FIRST
            )
            store(own, FIELDS * p + FIRST, spread(0.0))


@routine
def _read_parameters(tables: Tables, values: Floats, own: Floats) -> None:
    """Fill in what follows from each parameter's value."""
    for p in range(tables.columns.size):
        at = FIELDS * p
        take_column(own, at + VALUE, values, tables.columns[p])
        if p >= tables.nuisances:
            continue
        alpha = load(own, at + VALUE)
        sign = where_less(0.0, alpha, 1.0, -1.0)
        size, square = sign * alpha, alpha * alpha
        inside = where_less(size, tables.core, 1.0, 0.0)
        store(own, at + INSIDE, inside)
        store(own, at + INNER, inside * alpha)
        store(own, at + ABOVE, (1.0 - inside) * (1.0 + sign) * 0.5)
        store(own, at + BELOW, (1.0 - inside) * (1.0 - sign) * 0.5)

        odd, even, slope, bend = alpha, size, sign, spread(0.0)
        if tables.code == SMOOTH:
            even, slope, bend = rounded_abs(alpha, 1.0)
        elif tables.code == QUADRATIC:
            (odd_below, odd_above), (even_below, even_above) = tables.offsets[0], tables.offsets[1]
            odd = where_less(1.0, size, alpha + where_less(0.0, alpha, odd_above, odd_below), alpha)
            even = where_less(
                1.0, size, 2.0 * size + where_less(0.0, alpha, even_above, even_below), square
            )
            slope = 2.0 * where_less(1.0, size, sign, alpha)
            bend = where_less(1.0, size, 0.0, 2.0)
        store(own, at + ODD, odd)
        store(own, at + EVEN, even)
        store(own, at + EVEN_SLOPE, slope)
        store(own, at + EVEN_BEND, bend)


@routine
def _normsys(tables: Tables, sample: int, skipped: int, scratch: Scratch, place: int) -> None:
    """Fill in a sample's normsys factor, and its derivatives over that factor."""
    own, product, exponent = scratch.parameters, spread(1.0), spread(0.0)
    for i in range(start_of(tables.normsys_ends, sample), tables.normsys_ends[sample]):
        at, k = FIELDS * tables.normsys[i], tables.coefficients[i]
        a = load(own, at + INNER)
        # Horner's rule for a polynomial and, alongside, its slope and half its curvature.
        value, slope, half = k[5] * a + k[4], spread(k[5]), spread(0.0)
        for coefficient in (k[3], k[2], k[1], k[0], 1.0):
            value, slope, half = value * a + coefficient, slope * a + value, half * a + slope
        rate = k[6] * load(own, at + BELOW) + k[7] * load(own, at + ABOVE)
        inverse = load(own, at + INSIDE) / value
        product *= value
        exponent += rate * load(own, at + VALUE)
        store(scratch.logarithmic, 2 * (i - skipped + 1), slope * inverse + rate)
        store(scratch.logarithmic, 2 * (i - skipped + 1) + 1, (half + half) * inverse + rate * rate)
    store(scratch.factors, place, exponent)
    for toy in range(WIDTH):
        power = scratch.factors[place, toy]
        scratch.factors[place, toy] = math.exp(power) if power else 1.0
    store(scratch.factors, place, product * load(scratch.factors, place))


@routine
def _through_normsys(
    tables: Tables, sample: int, skipped: int, rate: Pack, scratch: Scratch
) -> None:
    """Add the derivatives of a `rate` in the normsys modifiers of its sample."""
    for i in range(start_of(tables.normsys_ends, sample), tables.normsys_ends[sample]):
        at, place = FIELDS * tables.normsys[i], 2 * (i - skipped + 1)
        add(scratch.parameters, at + FIRST, rate * load(scratch.logarithmic, place))
        add(scratch.parameters, at + SECOND, rate * load(scratch.logarithmic, place + 1))


@routine
def _cell(
    tables: Tables,
    mode: int,
    sample: int,
    cell: int,
    skipped: int,
    place: int,
    weight: Pack,
    scratch: Scratch,
) -> Pack:
    """Return a cell's rate, and add `weight` times its derivatives to those of the parameters."""
    own, logarithmic = scratch.parameters, scratch.logarithmic
    shifts = range(start_of(tables.histosys_ends, cell), tables.histosys_ends[cell])
    multipliers = range(start_of(tables.multiplier_ends, cell), tables.multiplier_ends[cell])
    factor = load(scratch.factors, place)
    base, even = spread(tables.nominal[cell]), spread(0.0)
    for i in shifts:
        at = FIELDS * tables.histosys[i, 0]
        base += tables.shifts[i, 0] * load(own, at + ODD)
        even += tables.shifts[i, 1] * load(own, at + EVEN)
    base, scale = base + even, factor
    for i in multipliers:
        scale *= load(own, FIELDS * tables.multipliers[i] + VALUE)
    found = scale * base
    if mode != TOTAL:
        weight = where_less(found, tables.clip_sample, 0.0, weight)
        scale, rate = weight * scale, weight * found
        for i in shifts:
            at, part = FIELDS * tables.histosys[i, 0], scale * tables.shifts[i, 1]
            shift = scale * tables.shifts[i, 0] + part * load(own, at + EVEN_SLOPE)
            add(own, at + FIRST, shift)
            if mode == JACOBIAN:
                twin = load(logarithmic, 2 * tables.histosys[i, 1])
                add(own, at + SECOND, (twin + twin) * shift + part * load(own, at + EVEN_BEND))
        if mode == JACOBIAN:
            _through_normsys(tables, sample, skipped, rate, scratch)
        else:
            # A normsys scales all of a sample's bins alike, so it waits for their sum.
            add(scratch.sums, place, rate)
        for i in multipliers:
            # Multiplied out, since a multiplier may be zero.
            others = weight * factor * base
            for j in multipliers:
                if j != i:
                    others *= load(own, FIELDS * tables.multipliers[j] + VALUE)
            add(own, FIELDS * tables.multipliers[i] + FIRST, others)
    return where_less(found, tables.clip_sample, tables.clip_sample, found)
