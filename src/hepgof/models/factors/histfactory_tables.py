"""HistFactory samples as the sparse tables that their kernel walks."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.models.factors.base import Layout

if TYPE_CHECKING:
    from hepgof.models.factors.histfactory import Template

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
    """The samples of some channels. A *cell* is one sample in one bin.

    Cells are listed bin by bin. A table called ``..._ends`` says where each owner's entries
    end in the next one, as in a CSR matrix. Parameters go by their position in `columns`,
    in which the `nuisances` of histosys and normsys modifiers come first. Variations that
    change nothing are left out.

    Attributes
    ----------
    columns, targets
        Per parameter: its column in a point, and its row in the Jacobian or, counting down
        from -1, its local slot.
    channels
        Per channel: its first bin, and the numbers of its bins and of its samples.
    normsys, coefficients
        Per sample and normsys: the parameter; six polynomial coefficients, and the
        logarithmic slopes below and above.
    histosys, shifts
        Per cell and histosys: the parameter, and 1 plus the position within the channel of
        the sample's normsys in it, or 0; the odd and the even part of the shift.
    multipliers
        Per cell: the parameters that multiply it as they are.
    touched
        Per bin: the parameters that act on it.
    offsets
        For code2: see `_code2_offsets`.
    """

    columns: Ints
    targets: Ints
    nuisances: int
    channels: Ints
    normsys_ends: Ints
    normsys: Ints
    coefficients: Floats
    nominal: Floats
    histosys_ends: Ints
    histosys: Ints
    shifts: Floats
    multiplier_ends: Ints
    multipliers: Ints
    touched_ends: Ints
    touched: Ints
    core: float
    code: int
    offsets: Floats
    clip_sample: float


def tabulate(channels: Mapping[int, Sequence["Template"]], layout: Layout) -> Tables:
    """Return the tables of some samples, each channel's under the position of its first bin."""
    samples = [sample for listed in channels.values() for sample in listed]
    nuisances = dict.fromkeys(
        m.name for s in samples for m in s.modifiers if m.kind in INTERPOLATED
    )
    names = nuisances | dict.fromkeys(name for sample in samples for name in sample.parameters)
    position = {name: i for i, name in enumerate(names)}
    rows = iter(range(len(names)))
    targets = [-1 - layout.slots[name] if name in layout.slots else next(rows) for name in names]
    parts = zip(*(_channel(listed, position) for listed in channels.values()), strict=True)
    (
        normsys_counts, normsys, factors, nominal, histosys_counts, histosys, shifts,
        multiplier_counts, multipliers, touched_counts, touched,
    ) = (np.concatenate(each) for each in parts)  # fmt: skip
    settings = samples[0].settings
    return Tables(
        layout.columns(names),
        np.array(targets, dtype=np.intp),
        len(nuisances),
        np.array([(first, x[0].nominal.size, len(x)) for first, x in channels.items()], np.intp),
        normsys_counts.cumsum(),
        normsys,
        _coefficients(*factors.T),
        nominal,
        histosys_counts.cumsum(),
        histosys,
        shifts,
        multiplier_counts.cumsum(),
        multipliers,
        touched_counts.cumsum(),
        touched,
        core=1.0 if settings.normsys == "code4" else 0.0,
        code=HISTOSYS_CODES[settings.histosys],
        offsets=_code2_offsets() if settings.histosys == "code2" else np.zeros((2, 2)),
        clip_sample=-math.inf if settings.clip_sample is None else float(settings.clip_sample),
    )


def _channel(samples: Sequence["Template"], position: Mapping[str, int]) -> tuple[Any, ...]:
    """Return one channel's part of each table, with counts in place of the ends."""
    bins, count = samples[0].nominal.size, len(samples)
    normsys: dict[tuple[int, int], tuple[float, float]] = {}
    owners, sides, linear, acting = [], [], [], []
    for s, sample in enumerate(samples):
        for m in sample.modifiers:
            if m.kind == "histosys":
                owners.append((s, position[m.name]))
                sides.append(m.data)
            elif m.kind != "normsys":
                linear.append(s)
                acting.append(
                    [position[name] for name in m.parameters] * (bins // len(m.parameters))
                )
            elif m.data != (1, 1):
                normsys[s, position[m.name]] = m.data
    scaled, by = np.array([*normsys], dtype=np.intp).reshape(-1, 2).T
    twins = {key: i for i, key in enumerate(normsys, 1)}
    shifted = np.array([(*key, twins.get(key, 0)) for key in owners], dtype=np.intp).reshape(-1, 3)
    nominal = np.array([sample.nominal for sample in samples], dtype=np.float64)
    low, high = np.reshape(sides, (-1, 2, bins)).transpose(1, 2, 0)
    odd, even = (high - low) / 2, (high + low) / 2 - nominal.T[:, shifted[:, 0]]
    # A symmetric shift has no even part but for rounding, and the rates are then linear in it.
    even[abs(even) < 1e-15 * (abs(high) + abs(low))] = 0
    where, which = ((odd != 0) | (even != 0)).nonzero()
    multipliers = np.array(acting, dtype=np.intp).reshape(-1, bins).T

    size = len(position) + 1
    everywhere = np.column_stack([np.tile(np.unique(by), (bins, 1)), multipliers])
    pairs = np.append(
        np.arange(bins)[:, None] * size + everywhere, where * size + shifted[which, 1]
    )
    touched = np.unique(pairs)
    return (
        np.bincount(scaled, minlength=count),
        by,
        np.array([*normsys.values()]).reshape(-1, 2),
        nominal.T.ravel(),
        np.bincount(where * count + shifted[which, 0], minlength=bins * count),
        shifted[which, 1:],
        np.column_stack([odd[where, which], even[where, which]]),
        np.tile(np.bincount(np.array(linear, dtype=np.intp), minlength=count), bins),
        multipliers.ravel(),
        np.bincount(touched // size, minlength=bins),
        touched % size,
    )


def _coefficients(low: Floats, high: Floats) -> Floats:
    down, up = -np.log(low), np.log(high)
    ends = [high - 1, high * up, high * up**2, low - 1, low * down, low * down**2]
    return np.vstack([_JOIN @ ends, down, up]).T.copy()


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
