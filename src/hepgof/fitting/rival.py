"""The minimum that a restart has to beat."""

from typing import NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats, Ints

RETURNED = 0.05
"""A restart that has gone back all but this share of the way is in the old valley.

At 0.2 about one toy in 700 of a workspace with one-sided nuisances lost a lower minimum.
"""


class Rival(NamedTuple):
    """For each restart, the minimum that it left.

    Attributes
    ----------
    away
        What takes an offset from `values` to its share of the offset at the start.
    """

    values: Floats
    deviance: Floats
    away: Floats

    @classmethod
    def of(cls, values: Floats, deviance: Floats, starts: Floats, scale: Floats) -> "Rival":
        """Measure the offsets in the parameters that have a `scale`: the others follow those."""
        offsets = (starts - values) / scale
        squares = (offsets**2).sum(axis=1, keepdims=True)
        away = np.divide(
            offsets / scale, squares, np.full(offsets.shape, np.nan), where=squares > 0
        )
        return cls(values, deviance, away)

    def rows(self, rows: Ints | Bools) -> "Rival":
        """Return those of some restarts."""
        return Rival._make(each[rows] for each in self)

    def wins(self, rows: Ints, values: Floats, deviance: Floats) -> Bools:
        """Say which restarts have returned without a gain. Most do, and need not converge."""
        share = np.einsum("rp,rp->r", values - self.values[rows], self.away[rows])
        return np.asarray((abs(share) < RETURNED) & (deviance >= self.deviance[rows]))
