"""Rates that are not smooth in a parameter, as with pyhf's piecewise interpolation codes."""

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.models.model import Model

GAP = 1e-12


def smooth_piece(model: Model, start: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return the bounds of the smooth piece that each row of `start` lies in."""
    low, high = low.copy(), high.copy()
    for column, kink in model.kinks:
        inside = (low[:, column] < kink) & (kink < high[:, column])
        low[inside & (start[:, column] >= kink), column] = kink + GAP
        high[inside & (start[:, column] < kink), column] = kink - GAP
    return low, high


def across_kinks(model: Model, values: Floats, data: Floats) -> list[tuple[Ints, Floats]]:
    """Given minima within their pieces, return rows with starts in other pieces.

    The parameters that rest against a kink cross it together. A ridge may hide a lower
    minimum too, if the slope jumps there by more than the constraint alone could make up.
    """
    found, across, jumps = [], values.copy(), _jumps(model, values, data)
    for column, kink in model.kinks:
        offset = values[:, column] - kink
        stuck = abs(offset) < 2 * GAP
        across[stuck, column] = kink - offset[stuck]
        if (rows := np.flatnonzero(~stuck & (-jumps[kink][:, column] > 4 * abs(offset)))).size:
            found.append((rows, starts := values[rows]))
            starts[:, column] = kink - offset[rows]
    rows = np.flatnonzero((across != values).any(axis=1))
    return [*found, (rows, across[rows])]


def _jumps(model: Model, values: Floats, data: Floats) -> dict[float, Floats]:
    """Return how the deviance's slope in each parameter changes at each kink."""
    order, every = model.objective.order, np.ones(values.shape[1], dtype=bool)
    rates = np.maximum(model.objective.expected(values), 1e-9)
    slope = np.nan_to_num(2 * (1 - data[:, : model.bins] / rates) * model.counted)[:, order, None]
    jumps = {}
    for kink in {kink for _, kink in model.kinks}:
        columns, sides = [column for column, each in model.kinks if each == kink], []
        for side in (kink - GAP, kink + GAP):
            moved = values.copy()
            moved[:, columns] = side
            sides.append(model.objective(moved, data).dense(every))
        jumps[kink] = ((sides[1] - sides[0]) @ slope)[:, :, 0]
    return jumps
