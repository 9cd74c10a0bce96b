"""Many fits to the data, in each of which one nuisance is held away from its best value."""

from typing import NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.fitting.curvature import Curvature
from hepgof.fitting.minimise import Precision
from hepgof.fitting.minuit import at_bound
from hepgof.fitting.observed import ObservedFit
from hepgof.fitting.roots import find_roots
from hepgof.fitting.search import profile
from hepgof.models.problem import TOGETHER, Problem

PRECISE = Precision(1e-8)
"""It leaves a parameter within 1e-4 of its error from the minimum, so small impacts hold too."""

BATCH = 256
"""Enough rows to spread the overhead of a search among members."""

FLAT = 1e4
"""A profile that has not risen by 1 after this many errors with all else held never will."""

INSIDE = 1 - 1e-4
"""A search that ends at an edge brackets it far more tightly, so this share of the way is safe."""


class Refitted(NamedTuple):
    """For each refit: the measured parameter, the rise over the best fit, and if it is sound."""

    value: Floats
    rise: Floats
    sound: Bools


class Refits:
    """Refits around the best fit, for the parameter in `column`.

    Each starts from the linear prediction: with the covariance ``C``, moving nuisance ``k``
    by ``d`` moves the minimum by ``d C[k] / C[k, k]``.

    Attributes
    ----------
    lowest
        The lowest point that any fit has found, and its rise.
    """

    def __init__(self, problem: Problem, record: ObservedFit, column: int) -> None:
        self.problem, self.point, self.column = problem, record.point, column
        self.floor, self.lowest = float(record.best.total[0]), (record.point, 0.0)
        self.resting = at_bound(problem, record.best.values, problem.observed)[0]
        free = problem.support.free & problem.active(self.point) & ~self.resting
        self._local = problem.objective(record.best.values, problem.observed)
        try:
            self._curvature: Curvature | None = Curvature(self._local, free)
        except np.linalg.LinAlgError:
            self._curvature = None

    def around(self, columns: Ints, positions: Floats) -> Refitted:
        """Profile with each of `columns` held at each position in its row, but for a NaN."""
        stays = positions == self.point[columns, None]
        value, rise = (np.where(stays, each, np.nan) for each in (self.point[self.column], 0))
        found, wanted = Refitted(value, rise, stays), np.argwhere(~stays & ~np.isnan(positions))
        step = (TOGETHER if self.problem.large else BATCH) - 1
        for first in range(0, len(wanted), step):
            row, side = wanted[first : first + step].T
            batch = self._batch(columns[row], positions[row, side])
            for whole, part in zip(found, batch, strict=True):
                whole[row, side] = part
        return found

    def _batch(self, columns: Ints, positions: Floats) -> Refitted:
        # The best fit leads every batch, so that a large model factorises only its curvature.
        starts = np.vstack([self.point, self._starts(columns, positions)])
        held = np.append(-1, columns)[:, None] == np.arange(self.point.size)
        found = profile(self.problem, self.problem.observed, starts, held, PRECISE)
        rises = found.total - self.floor
        if rises[lowest := np.nanargmin(rises)] < self.lowest[1]:
            self.lowest = found.values[lowest], float(rises[lowest])
        sound = found.converged & np.isfinite(rises)
        return Refitted(found.values[1:, self.column], rises[1:], sound[1:])

    def _starts(self, columns: Ints, positions: Floats) -> Floats:
        own, (low, high, _) = (np.arange(columns.size), columns), self.problem.limits
        starts = np.tile(self.point, (columns.size, 1))
        if self._curvature:
            distinct, which = np.unique(columns, return_inverse=True)
            rows = self._curvature.inverse(distinct)[which]
            moves = (positions - self.point[columns]) / np.where(rows[own] > 0, rows[own], np.inf)
            starts = np.clip(starts + moves[:, None] * rows, low, high)
        starts[own] = positions
        return starts

    def one_sigma(self, columns: Ints) -> Floats:
        """Return where each column's profile rises by 1, above and below; NaN if not found.

        A bound that comes first stands in, and so does the edge of the possible values.
        """
        alone = np.sqrt(2 / np.maximum(self._local.diagonal()[0, columns], 1e-100))
        typical = np.maximum(abs(self.point), self.problem.units)[columns]
        steps = np.outer(np.minimum(alone, typical), [1, -1]).ravel()
        both = columns.repeat(2)
        low, high = (bound[both] for bound in self.problem.limits[:2])
        sound = np.ones(both.size, dtype=bool)

        def miss(rows: Ints, distances: Floats) -> Floats:
            wanted = self.point[both[rows]] + distances * steps[rows]
            positions = np.clip(wanted, low[rows], high[rows])
            found = self.around(both[rows], positions[:, None])
            sound[rows] = (found.sound | np.isinf(found.rise))[:, 0]
            excess = np.sqrt(np.maximum(found.rise[:, 0], 0)) - 1
            return np.where((positions != wanted) & (excess < 0), 0, excess)

        ones = np.ones(both.size)
        roots = find_roots(miss, 0 * ones, -ones, ones, (0, FLAT), 1e-4)
        distances = roots.position * np.where(roots.at_bound, INSIDE, 1)
        ends = np.clip(self.point[both] + distances * steps, low, high)
        return np.where(roots.found & sound & (roots.position < FLAT), ends, np.nan).reshape(-1, 2)
