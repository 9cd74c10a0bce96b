"""Rates that are not smooth in a parameter, as with pyhf's piecewise interpolation codes.

Newton's method needs smoothness, so each descent stays within one piece, and restarts lead
into the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.models.objective import Objective
from hepgof.models.restarts import Reached

GAP = 1e-12
"""How far inside a piece its bounds lie, so that a point there has that piece's slope."""


def smooth_piece(
    kinks: Sequence[tuple[int, float]], start: Floats, low: Floats, high: Floats
) -> tuple[Floats, Floats]:
    """Return the bounds of the smooth piece that each row of `start` lies in."""
    low, high = low.copy(), high.copy()
    for column, kink in kinks:
        inside = (low[:, column] < kink) & (kink < high[:, column])
        low[inside & (start[:, column] >= kink), column] = kink + GAP
        high[inside & (start[:, column] < kink), column] = kink - GAP
    return low, high


@dataclass(frozen=True, eq=False)
class OtherPieces:
    """Crosses the `kinks`, each a column and a value. `counted` marks the bins with counts."""

    objective: Objective
    kinks: Sequence[tuple[int, float]]
    counted: Bools

    def __call__(self, reached: Reached) -> list[tuple[Ints, Floats]]:
        """Mirror parameters in their kinks.

        Those that rest against one cross it together. A ridge may hide a lower minimum too,
        if the slope drops there by more than the constraint's, ``4 |offset|`` between the
        point and its mirror image, could make up.
        """
        values = reached.values
        found, across, jumps = [], values.copy(), self._jumps(values, reached.data)
        for column, kink in self.kinks:
            offset = values[:, column] - kink
            stuck = abs(offset) < 2 * GAP
            across[stuck, column] = kink - offset[stuck]
            if (rows := np.flatnonzero(~stuck & (-jumps[column, kink] > 4 * abs(offset)))).size:
                found.append((rows, starts := values[rows]))
                starts[:, column] = kink - offset[rows]
        rows = np.flatnonzero((across != values).any(axis=1))
        return [*found, (rows, across[rows])]

    def _jumps(self, values: Floats, data: Floats) -> dict[tuple[int, float], Floats]:
        """Return how the deviance's slope changes at each kink."""
        rates = np.maximum(self.objective.expected(values), 1e-9)
        slope = np.nan_to_num(2 * (1 - data[:, : rates.shape[1]] / rates) * self.counted)
        jumps: dict[tuple[int, float], Floats] = {}
        for kink in {kink for _, kink in self.kinks}:
            columns, sides = np.array([c for c, each in self.kinks if each == kink]), []
            for side in (kink - GAP, kink + GAP):
                moved = values.copy()
                moved[:, columns] = side
                sides.append(self.objective.jacobian(moved, columns)[1])
            changes = np.einsum("rcb,rb->cr", sides[1] - sides[0], slope)
            jumps |= {(c, kink): each for c, each in zip(columns.tolist(), changes, strict=True)}
        return jumps
