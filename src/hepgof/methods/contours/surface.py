"""The profile of two parameters, and where in their plane to look first."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.fitting.curvature import Curvature
from hepgof.fitting.minimise import keep_better, minimise
from hepgof.fitting.observed import ObservedFit
from hepgof.fitting.roots import find_roots
from hepgof.fitting.search import Profile, profile
from hepgof.methods.intervals.curve import (
    ROUGH,
    STEPS_TO_VALLEY,
    ProfileCurve,
    rivals_of,
    unsettled,
)
from hepgof.models.problem import Problem
from hepgof.models.restarts import Reached
from hepgof.models.restarts.positions import OtherPositions

MAX_RIVALS = 64
"""The members that get a descent of their own. Those that cost least go first."""

MAX_BRANCHES = 3
"""Each costs as many fits again. Published workspaces seldom need more than one."""

MIRROR = 100.0
"""A mirror image of a minimum that lies ten sigma higher comes from no symmetry."""

FLAT = 1e4
"""A direction in which nothing rises within so many times the parameters' sizes is flat."""

LOWER = 1e-3
"""A fit that lies this far below the minimum has found a better one."""


class Heights(NamedTuple):
    """Fitted points, the root of the rise in deviance at each, and which fits failed."""

    values: Floats
    heights: Floats
    failed: Bools


class LowerMinimum(Exception):
    """The profile has come upon a `point` below the best fit."""

    def __init__(self, point: Floats) -> None:
        super().__init__(point)
        self.point = point


class NewBranch(Exception):
    """The profile has changed, and the heights that it gave before may be too high."""


def _one(_: Floats) -> float:
    return 1.0


class Surface:
    """The profile over the two `columns` of a point.

    Its *height* is the root of the rise in deviance, which for a Gaussian is the distance from
    the minimum in standard deviations. It is infinite where a rate would have to be negative.

    Attributes
    ----------
    frame
        Two rows that span roughly the region within one standard deviation.
    branches
        Points at which the other parameters have a minimum that the fitter's restarts can miss.
    """

    def __init__(self, problem: Problem, columns: Ints, record: ObservedFit) -> None:
        self.problem, self.columns, self.record = problem, columns, record
        self.held = np.isin(np.arange(record.point.size), columns)
        self.centre = record.point[columns]
        self.bounds = np.array([each[columns] for each in problem.limits[:2]])
        # A parameter of an envelope's members pays no penalty while it is held.
        owned = any(problem.specs[i].name in c.own[0] for c in problem.choices for i in columns)
        best = self._profile(self.centre[None], record.best.values) if owned else record.best
        self.floor = float(best.total[0])
        self.branches: list[Floats] = []
        self._unit: Callable[[Floats], Floats | float] = _one
        self._largest_unit = 1.0
        self.frame = self._frame()

    def scaled(self, unit: Callable[[Floats], Floats], largest: float) -> "Surface":
        """Return the surface with its heights in a `unit` that varies, up to `largest`."""
        other = copy.copy(self)
        other._unit, other._largest_unit = unit, largest
        return other

    def _profile(self, places: Floats, starts: Floats) -> Profile:
        points = np.broadcast_to(starts, (len(places), starts.shape[1])).copy()
        points[:, self.columns] = places
        return profile(self.problem, self.problem.observed, points, self.held)

    def at(self, places: Floats, starts: Floats) -> Heights:
        """Profile at `places`, from `starts` and the `branches`, or else from the best fit."""
        found, rows = self._profile(places, starts), np.arange(len(places))
        for branch in self.branches:
            keep_better(found, rows, self._profile(places, branch[None]))
        if (rows := rows[unsettled(found)]).size:
            keep_better(found, rows, self._profile(places[rows], self.record.best.values))
        rises = np.where(np.isnan(found.total), np.inf, found.total - self.floor)
        if rises.min() < -LOWER:
            raise LowerMinimum(found.values[rises.argmin()])
        return Heights(found.values, np.sqrt(rises.clip(0)) / self._unit(places), unsettled(found))

    def learn(self, point: Floats) -> None:
        """Start all fits from `point` too, since those beside it ended in a higher minimum."""
        if len(self.branches) < MAX_BRANCHES:
            self.branches.append(point)
            raise NewBranch

    @property
    def _sizes(self) -> Floats:
        return np.asarray(np.maximum(abs(self.centre), self.problem.units[self.columns]))

    def _parabola(self) -> Floats:
        """Return two rows that span the ellipse of the Gauss-Newton curvature at one sigma."""
        problem, point = self.problem, self.record.point
        widest = np.minimum(np.ptp(self.bounds, axis=0), FLAT * self._sizes)
        with suppress(np.linalg.LinAlgError):
            local = problem.objective(point[None], problem.observed)
            curvature = Curvature(local, problem.support.free & problem.active(point))
            covariance = 2 * curvature.inverse(self.columns)[:, self.columns]
            precision = np.linalg.inv(covariance) + np.diag(widest**-2)
            if np.isfinite(precision).all():
                return np.linalg.cholesky(np.linalg.inv(precision)).T
        return np.diag(self._sizes)

    def _frame(self) -> Floats:
        """Return two steps of about one sigma: along the valley, and in the second alone."""
        frame = self._parabola()
        stretch = self._stretch(frame)
        if stretch[1] < 0.5:
            # The second is stiffer than its parabola, so it follows the first less.
            frame[0, 1] *= stretch[1] ** 2
            frame[1] *= stretch[1]
            stretch = self._stretch(frame)
        return np.asarray(frame * stretch[:, None])

    def _stretch(self, frame: Floats) -> Floats:
        """Return the multiple of each row of `frame` at which the height reaches 1."""
        steps = np.vstack([frame, -frame])
        gaps = abs(np.where(steps > 0, self.bounds[1], self.bounds[0]) - self.centre)
        room = np.divide(gaps, abs(steps), out=np.full((4, 2), np.inf), where=steps != 0).min(
            axis=1
        )
        sizes = 1 / (abs(steps) / self._sizes).max(axis=1)
        ends = np.minimum(room, FLAT * sizes)

        def miss(rows: Ints, reach: Floats) -> Floats:
            places = self.centre + np.minimum(reach, ends[rows])[:, None] * steps[rows]
            found = self.at(places.clip(*self.bounds), self.record.best.values).heights - 1
            # Within a factor of two will do.
            return np.where((abs(found) < 0.4) | ((found < 0) & (reach >= ends[rows])), 0, found)

        roots = find_roots(miss, np.zeros(4), -np.ones(4), np.ones(4), (0, np.inf), 1e-9)
        reach = np.minimum(roots.position, ends)
        risen = np.where((reach < ends) & ~roots.at_bound, reach, np.inf).reshape(2, 2).min(axis=0)
        # A flat direction has no scale but the parameters' sizes, or their ranges.
        flat = np.minimum(sizes[:2], (room[:2] + room[2:]).clip(1)) / 4
        return np.asarray(np.where(np.isinf(risen), flat, risen))

    def valleys(self, height: float) -> Floats:
        """Return points in the other valleys that lie below `height`, and on the ways to them."""
        problem, best, rise = self.problem, self.record.best, (height * self._largest_unit) ** 2
        found = [best.values[:0]]
        for restart in problem.restarts:
            if isinstance(restart, OtherPositions):
                curve = ProfileCurve(problem, restart.column, best, np.inf)
                curve.find_valleys(best, rise)
                found.append(curve.values)
        rivals = rivals_of(best, np.inf)[:MAX_RIVALS]
        minima = starts = np.vstack([best.values, self._descended(rivals, rise)])
        # Two rounds reach the valley that differs in the signs of both parameters.
        for _ in range(2):
            lower = self._descended(self._restarts(starts), rise)
            known, minima = len(minima), self._distinct(np.vstack([minima, lower]))
            if not len(starts := minima[known:]):
                break
        # The ways cross the ridges, and the hole of a ring.
        far = minima[self.lengths(minima[:, self.columns] - self.centre) > height]
        ways = np.repeat(far, STEPS_TO_VALLEY - 1, axis=0)
        between = np.linspace(self.centre, far[:, self.columns], STEPS_TO_VALLEY + 1, axis=1)
        ways[:, self.columns] = between[:, 1:-1].reshape(-1, 2)
        return np.vstack([*found, minima[1:], ways])

    def floors(self, starts: Floats, axis: int, height: float) -> Floats:
        """Profile with one of the two held as in `starts`, and return what lies below `height`."""
        held = np.arange(self.held.size) == self.columns[axis]
        found = profile(self.problem, self.problem.observed, starts, held, ROUGH)
        rise = (height * self._largest_unit) ** 2
        return np.asarray(found.values[found.total < self.floor + rise])

    def whitened(self, places: Floats) -> Floats:
        """Return `places` in units of the `frame`, in which a Gaussian's contours are circles."""
        return np.asarray((places - self.centre) @ np.linalg.inv(self.frame))

    def lengths(self, steps: Floats) -> Floats:
        """Return the lengths of some `steps` in those units."""
        return np.asarray(np.hypot(*(steps @ np.linalg.inv(self.frame)).T))

    def _restarts(self, points: Floats) -> Floats:
        """Return the starts that the model's restarts propose from some minima."""
        problem = self.problem
        low, high = (np.where(problem.support.free, each, points) for each in problem.limits[:2])
        reached = Reached(points, problem.observed.repeat(len(points), axis=0), low, high)
        proposed = [each for restart in problem.restarts for each in restart(reached)]
        # A product or a ratio is the same with both signs turned, which no restart proposes.
        mirrored = np.where(self.held, -points, points).clip(low, high)
        alike = problem.objective(mirrored, reached.data).deviance < self.floor + MIRROR
        proposed.append((alike.nonzero()[0], mirrored[alike]))
        return np.vstack([points[:0], *(x.clip(low[rows], high[rows]) for rows, x in proposed)])

    def _descended(self, starts: Floats, rise: float) -> Floats:
        """Return the minima nearest to `starts` that may lie within `rise`."""
        if not len(starts):
            return starts
        data = self.problem.observed.repeat(len(starts), axis=0)
        found = minimise(self.problem, data, starts, None, ROUGH)
        return np.asarray(found.values[found.deviance < self.record.best.total[0] + rise])

    def _distinct(self, points: Floats) -> Floats:
        """Return the points that lie half a sigma or more from all those before them."""
        places = self.whitened(points[:, self.columns])
        near = np.linalg.norm(places[:, None] - places, axis=2) < 0.5
        return np.asarray(points[~np.tril(near, -1).any(axis=1)])
