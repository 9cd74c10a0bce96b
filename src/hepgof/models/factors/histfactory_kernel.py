"""HistFactory rates and their derivatives.

A sample's count in a bin is ``(nominal + histosys shifts) * normsys * multipliers``,
where the multipliers are the normfactor, lumi and per-bin parameters themselves.
The tables are dense over the nuisances of one channel, so that the loops vectorise.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.compiled import dot, kernel, plain, routine
from hepgof.models.factors.base import Layout
from hepgof.models.rates import Component, Rates

if TYPE_CHECKING:
    from hepgof.models.factors.histfactory import Settings, Template

INTERPOLATED = ("histosys", "normsys")
LINEAR, QUADRATIC, SMOOTH = range(3)
HISTOSYS_CODES = {"code0": LINEAR, "code2": QUADRATIC, "code4p": SMOOTH}

# Takes the value, slope and curvature of (factor - 1) at +1 and at -1 to the
# coefficients of alpha ... alpha^6: pyhf's code4.
_JOIN = np.linalg.inv(
    [
        [math.perm(power, order) * end ** (power - order) for power in range(1, 7)]
        for end in (1.0, -1.0)
        for order in range(3)
    ]
)


class Tables(NamedTuple):
    """The samples of some channels, flattened in the order that `_evaluate` walks them.

    Attributes
    ----------
    channels
        Per channel: first bin, bins, samples, nuisances, and how many of those
        (the first ones) have a histosys.
    nuisances
        Per channel and nuisance: its parameter, and its row in the Jacobian.
    normsys
        Per sample: six polynomial coefficients and the logarithmic slopes below
        and above, each for all nuisances of the channel.
    histosys
        Per cell (a sample in a bin): the odd and the even part of each shift.
    multipliers
        Per cell and multiplier: its parameter, and where its derivative goes.
    multiplier_counts
        Per sample: how many multipliers each of its cells has.
    offsets
        For code2: see `_code2_offsets`.
    """

    channels: Ints
    nuisances: Ints
    nominal: Floats
    normsys: Floats
    histosys: Floats
    multipliers: Ints
    multiplier_counts: Ints
    core: float
    code: int
    offsets: Floats
    clip_sample: float


class Templates(Component):
    """The sum of some samples, each channel's under the position of its first bin."""

    def __init__(self, channels: Mapping[int, Sequence["Template"]], layout: Layout) -> None:
        samples = [sample for listed in channels.values() for sample in listed]
        names = dict.fromkeys(name for sample in samples for name in sample.parameters)
        row = {name: i for i, name in enumerate(n for n in names if n not in layout.slots)}
        self.bins, self.columns = layout.bins, layout.columns(row)
        self.slots = len(layout.slots) if len(row) < len(names) else 0
        self.local_bins = np.zeros(self.slots, dtype=np.intp)
        settings = samples[0].settings
        self.tables = _tabulate(channels, layout, row, settings)
        sizes, nuisances = self.tables.channels[:, 1], self.tables.channels[:, 3]
        self.width, self.curved = len(row), bool(nuisances.any())
        self.scratch = (6, 2 * int(nuisances.max())), (2, int((sizes * nuisances).max()))
        self.floor = None
        if settings.clip_bin is not None:
            self.floor = np.full(self.bins, -np.inf)
            for first, listed in channels.items():
                self.floor[first : first + listed[0].nominal.size] = settings.clip_bin
                for name, offset in (pair for s in listed for pair in s.footprints.items()):
                    if name in layout.slots:
                        self.local_bins[layout.slots[name]] = first + offset

    def __call__(self, values: Floats, x: Floats | None = None) -> Rates:
        """Evaluate the samples at each row of `values`."""
        if len(values) > 16 and (values[-1] == values[0]).all() and (values == values[0]).all():
            # Toys all start from the same point.
            total, columns, *rest = self._rates(values[:1])
            many: Any = (x if x is None else x.repeat(len(values), axis=0) for x in (total, *rest))
            return Rates(next(many), columns, *many)
        return self._rates(values)

    def _rates(self, values: Floats) -> Rates:
        total = np.zeros((len(values), self.bins))
        first = np.zeros((len(values), self.width, self.bins))
        second = np.zeros(first.shape) if self.curved else first[:, :0].copy()
        local = np.zeros((len(values), self.slots))
        scratch = np.empty(self.scratch[0]), np.empty(self.scratch[1])
        _evaluate(self.tables, plain(values), *scratch, total, first, second, local)
        if self.floor is not None:
            above = total >= self.floor
            total = np.maximum(total, self.floor)
            first *= above[:, None]
            second *= above[:, None]
            local *= above[:, self.local_bins]
        return Rates(
            total,
            self.columns,
            first,
            second if self.curved else None,
            local if self.slots else None,
        )


def _tabulate(
    channels: Mapping[int, Sequence["Template"]],
    where: Layout,
    row: Mapping[str, int],
    settings: "Settings",
) -> Tables:
    # A derivative goes to a row of the Jacobian or, counting down from -1, to a local slot.
    index, target = where.column, {**row, **{n: -1 - slot for n, slot in where.slots.items()}}
    layout, nuisances, normsys, histosys, multipliers, counts = [], [], [], [], [], []
    for first, samples in channels.items():
        modifiers = [modifier for sample in samples for modifier in sample.modifiers]
        shifting = dict.fromkeys(m.name for m in modifiers if m.kind == "histosys")
        names = shifting | dict.fromkeys(m.name for m in modifiers if m.kind == "normsys")
        position = {name: i for i, name in enumerate(names)}
        size = samples[0].nominal.size
        layout.append((first, size, len(samples), len(names), len(shifting)))
        nuisances += [(index[name], row[name]) for name in names]
        for sample in samples:
            normsys.append(_normsys_table(sample, position).ravel())
            histosys.append(_histosys_table(sample, position, len(shifting)).ravel())
            linear = [m.parameters for m in sample.modifiers if m.kind not in INTERPOLATED]
            counts.append(len(linear))
            acting = (each[b % len(each)] for b in range(size) for each in linear)
            multipliers += [(index[name], target[name]) for name in acting]
    return Tables(
        np.array(layout, dtype=np.intp),
        np.array(nuisances, dtype=np.intp).reshape(-1, 2),
        np.concatenate([s.nominal for samples in channels.values() for s in samples]),
        np.concatenate(normsys),
        np.concatenate(histosys),
        np.array(multipliers, dtype=np.intp).reshape(-1, 2),
        np.array(counts, dtype=np.intp),
        core=1.0 if settings.normsys == "code4" else 0.0,
        code=HISTOSYS_CODES[settings.histosys],
        offsets=_code2_offsets() if settings.histosys == "code2" else np.zeros((2, 2)),
        clip_sample=-math.inf if settings.clip_sample is None else float(settings.clip_sample),
    )


def _code2_offsets() -> Floats:
    """Return where code2's straight ends meet alpha = 0: odd and even part, below and above.

    Their slopes are the parabola's, but pyhf's releases differ in the offsets, so the
    installed one is asked.
    """
    import pyhf

    odd, even, alpha = [[-1.0], [0.0], [1.0]], [[1.0], [0.0], [1.0]], np.array([-2.0, 2.0])
    interpolate = pyhf.interpolators.get(2)([[odd, even]], subscribe=False)
    shifts = pyhf.tensorlib.tolist(interpolate(pyhf.tensorlib.astensor([alpha.tolist()])))
    return np.asarray(np.reshape(shifts, (2, 2)) - [alpha, 2 * abs(alpha)])


def _normsys_table(sample: "Template", position: Mapping[str, int]) -> Floats:
    low, high = factors = np.ones((2, len(position)))
    for modifier in sample.modifiers:
        if modifier.kind == "normsys":
            factors[:, position[modifier.name]] = modifier.data
    down, up = -np.log(low), np.log(high)
    ends = [high - 1, high * up, high * up**2, low - 1, low * down, low * down**2]
    return np.vstack([_JOIN @ ends, down, up])


def _histosys_table(sample: "Template", position: Mapping[str, int], width: int) -> Floats:
    table = np.zeros((sample.nominal.size, 2, width))
    for modifier in sample.modifiers:
        if modifier.kind == "histosys":
            low, high = modifier.data
            table[:, 0, position[modifier.name]] = (high - low) / 2
            table[:, 1, position[modifier.name]] = (high + low) / 2 - sample.nominal
    return table


@routine
def _histosys_features(
    alpha: float, code: int, offsets: Floats
) -> tuple[float, float, float, float]:
    """Return what multiplies the odd part, the even part, and two derivatives of the latter."""
    square, sign = alpha * alpha, 1.0 if alpha > 0 else -1.0
    if code == QUADRATIC:
        if square <= 1:
            return alpha, square, 2 * alpha, 2.0
        side = int(alpha > 0)
        return alpha + offsets[0, side], 2 * abs(alpha) + offsets[1, side], 2 * sign, 0.0
    if code == SMOOTH and square < 1:
        even = square * (15 + square * (3 * square - 10)) / 8
        slope = alpha * (30 + square * (18 * square - 40)) / 8
        return alpha, even, slope, (30 + square * (90 * square - 120)) / 8
    return alpha, abs(alpha), sign, 0.0


@routine
def _normsys(table: Floats, alpha: Floats, core: float, slope: Floats, bend: Floats) -> float:
    """Return a sample's normsys factor, and fill in its derivatives over that factor."""
    n = alpha.size
    c1, c2, c3, c4 = table[:n], table[n:], table[2 * n :], table[3 * n :]
    c5, c6, down, up = table[4 * n :], table[5 * n :], table[6 * n :], table[7 * n :]
    product, exponent = 1.0, 0.0
    for i in range(n):
        a, below, above = alpha[i], down[i], up[i]
        k1, k2, k3, k4, k5, k6 = c1[i], c2[i], c3[i], c4[i], c5[i], c6[i]
        f0 = 1 + a * (k1 + a * (k2 + a * (k3 + a * (k4 + a * (k5 + a * k6)))))
        f1 = k1 + a * (2 * k2 + a * (3 * k3 + a * (4 * k4 + a * (5 * k5 + a * 6 * k6))))
        f2 = 2 * k2 + a * (6 * k3 + a * (12 * k4 + a * (20 * k5 + a * 30 * k6)))
        inside, rate, inverse = abs(a) < core, above if a > 0 else below, 1 / f0
        product *= f0 if inside else 1.0
        exponent += 0.0 if inside else rate * a
        slope[i] = f1 * inverse if inside else rate
        bend[i] = f2 * inverse if inside else rate * rate
    return product * math.exp(exponent) if exponent else product


@kernel
def _evaluate(
    tables: Tables,
    values: Floats,
    per_nuisance: Floats,
    per_channel: Floats,
    total: Floats,
    first: Floats,
    second: Floats,
    local: Floats,
) -> None:
    """Add every cell to `total`, and its derivatives to `first`, `second` and `local`."""
    features, even_slope, even_bend = per_nuisance[0], per_nuisance[1], per_nuisance[2]
    slope, bend = per_nuisance[3], per_nuisance[4]
    for row in range(len(values)):
        theta = values[row]
        nuisance = sample = cell = at_normsys = at_histosys = multiplier = 0
        for channel in range(len(tables.channels)):
            start, bins, samples, n, shifts = tables.channels[channel]
            alpha = per_nuisance[5, :n]
            for i in range(n):
                alpha[i] = theta[tables.nuisances[nuisance + i, 0]]
            for i in range(shifts):
                features[i], features[shifts + i], even_slope[i], even_bend[i] = _histosys_features(
                    alpha[i], tables.code, tables.offsets
                )
            for i in range(bins * n):
                per_channel[0, i] = per_channel[1, i] = 0.0

            rest_slope, rest_bend = slope[shifts:], bend[shifts:]
            for _ in range(samples):
                factor = _normsys(tables.normsys[at_normsys:], alpha, tables.core, slope, bend)
                count = tables.multiplier_counts[sample]
                for b in range(bins):
                    parts = tables.histosys[at_histosys : at_histosys + 2 * shifts]
                    odd_part, even_part = parts[:shifts], parts[shifts:]
                    base = tables.nominal[cell] + dot(parts, features)
                    acting = tables.multipliers[multiplier : multiplier + count]
                    cell, at_histosys, multiplier = (
                        cell + 1,
                        at_histosys + 2 * shifts,
                        multiplier + count,
                    )
                    scale = factor
                    for k in range(count):
                        scale *= theta[acting[k, 0]]
                    rate = scale * base
                    if rate < tables.clip_sample:
                        total[row, start + b] += tables.clip_sample
                        continue
                    total[row, start + b] += rate

                    d1, d2 = per_channel[0, b * n :], per_channel[1, b * n :]
                    for i in range(shifts):
                        shift = scale * (odd_part[i] + even_part[i] * even_slope[i])
                        curve = 2 * slope[i] * shift + scale * even_part[i] * even_bend[i]
                        d1[i] += rate * slope[i] + shift
                        d2[i] += rate * bend[i] + curve
                    d1, d2 = d1[shifts:], d2[shifts:]
                    for i in range(n - shifts):
                        d1[i] += rate * rest_slope[i]
                        d2[i] += rate * rest_bend[i]
                    for k in range(count):
                        # Multiplied out, since a multiplier may be zero.
                        others = factor * base
                        for j in range(count):
                            others *= 1.0 if j == k else theta[acting[j, 0]]
                        if acting[k, 1] < 0:
                            local[row, -1 - acting[k, 1]] += others
                        else:
                            first[row, acting[k, 1], start + b] += others
                sample, at_normsys = sample + 1, at_normsys + 8 * n

            for i in range(n):
                column = tables.nuisances[nuisance + i, 1]
                to_first, to_second = first[row, column, start:], second[row, column, start:]
                for b in range(bins):
                    to_first[b] += per_channel[0, b * n + i]
                    to_second[b] = per_channel[1, b * n + i]
            nuisance += n
