"""Nuisances that move the rates the same way up and down, and so may have two minima.

Let ``e`` be that even part of a shift at one standard deviation, relative to the rates.
Away from 0 it changes them by ``e |theta|``, and so the deviance by ``-w |theta|``, where
``w = 2 sum(e (n - nu))`` is how much the data want it. If ``w > 0`` that is a ridge at 0 in
the constraint ``theta^2``, with a well on each side. Across the ridge the slope of the even
part goes from its present value to that of the other side, and since the constraint has a
curvature of 2, the other minimum lies half of that change away.
"""

from dataclasses import dataclass

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.models.objective import Objective
from hepgof.models.restarts import Reached

CURVATURE = 3.75
"""The second derivative at 0 of pyhf's and Combine's polynomial for ``|theta|``."""

SMALLEST_SHIFT = 0.1
"""An even part below this many standard deviations of the data never makes a ridge."""

RIDGE = 0.4
"""A ridge needs ``CURVATURE * w > 2``, or ``w > 0.53``; this leaves a margin."""

SLOPE = 3.0, 1.3
"""That polynomial's slope is close to ``3 theta``, up to its largest value of 1.3."""

REACH = 0.7, 2.0
"""A start lies clear of the rounded top of the ridge, and no further out than a well does."""


@dataclass(frozen=True, eq=False)
class OtherSide:
    """Crosses the ridge of one of the `columns`, whose `even` parts are given by bin."""

    objective: Objective
    columns: Ints
    even: Floats

    @classmethod
    def of(
        cls, objective: Objective, point: Floats, nuisances: Bools, counts: Bools
    ) -> "OtherSide | None":
        """Find the one-sided `nuisances`, if any, by their effect in the bins with `counts`."""
        if not any(region.rates.curved for region in objective.regions):
            return None
        sizes, parts = np.zeros(point.size), []
        for region in (each for each in objective.regions if each.rates.curved):
            with np.errstate(all="ignore"):
                rates = region.rates(np.where(nuisances, 0, point)[None])
            assert rates.second is not None
            total, used = rates.total[0], counts[region.bins] & (rates.total[0] > 0)
            even = np.divide(rates.second[0], CURVATURE * total, 0 * rates.second[0], where=used)
            np.add.at(sizes, rates.columns.ravel(), even**2 @ np.where(used, total, 0))
            parts.append((rates.columns.ravel(), region.bins, even))
        columns = np.flatnonzero(nuisances & (sizes > SMALLEST_SHIFT**2))
        whole = np.zeros((columns.size, objective.bins))
        for own, bins, even in parts:
            kept = np.isin(own, columns)
            np.add.at(whole, (np.searchsorted(columns, own[kept])[:, None], bins), even[kept])
        return cls(objective, columns, whole) if columns.size else None

    def __call__(self, reached: Reached) -> list[tuple[Ints, Floats]]:
        """Start on the other side wherever its minimum lies at least half as far out."""
        values, counts = reached.values, reached.data[:, : self.objective.bins]
        wanted = 2 * np.nan_to_num(counts - self.objective.expected(values)) @ self.even.T
        here = values[:, self.columns]
        side = np.where(here < 0, -1, 1)
        there = here - wanted * (side + np.clip(SLOPE[0] * here, -SLOPE[1], SLOPE[1])) / 2
        rows, which = ((wanted > RIDGE) & (-side * there > 0.5 * abs(here))).nonzero()
        starts = values[rows]
        distance = np.clip(abs(there[rows, which]), *REACH)
        starts[np.arange(rows.size), self.columns[which]] = -side[rows, which] * distance
        return [(rows, starts)]
