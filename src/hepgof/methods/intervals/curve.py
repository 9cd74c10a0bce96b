"""The profile of one parameter on one dataset, and the intervals read from it."""

import math
from typing import NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats
from hepgof.errors import FitError
from hepgof.fitting.covariance import rough_error
from hepgof.fitting.crossings import cross, profile_at
from hepgof.fitting.minimise import Precision, minimise
from hepgof.fitting.observed import ObservedFit
from hepgof.fitting.search import Profile
from hepgof.models.problem import Problem
from hepgof.models.restarts import Reached
from hepgof.models.restarts.positions import OtherPositions
from hepgof.models.restarts.valleys import OtherValleys

MAX_EXTENSIONS = 30
MAX_VALLEYS = 16
STEPS_TO_VALLEY = 8
"""Points on the way to another valley, one of which lies near the top of the ridge."""

REFINEMENTS = 4
"""Halvings of a stride, after which a turning point is known to 1e-4 of the peak's gain."""

COSTLY = 100_000
"""Bins times parameters from which a batch costs far more than its overhead."""

ROUGH = Precision(1e-2, restarts=False)


class Segment(NamedTuple):
    """A stretch of values that are not excluded.

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 11.0], errors=2**0.5)
    >>> (segment,) = hepgof.scan(model).segments(0.95)
    >>> round(segment.low, 2), round(segment.high, 2)
    (8.04, 11.96)
    """

    low: float
    high: float


class ProfileCurve:
    """A profile that is known at some points, and extends or refines itself on demand.

    Parameters
    ----------
    best
        The minimum, as a batch of one.
    width
        Roughly one standard deviation of the parameter.
    held
        Further entries of the point that stay as in `best`.
    data
        A dataset in place of the observed one.
    """

    def __init__(
        self,
        problem: Problem,
        column: int,
        best: Profile,
        width: float,
        held: Bools | None = None,
        data: Floats | None = None,
    ) -> None:
        self.problem, self.column, self.width, self.held = problem, column, width, held
        self.data = problem.observed if data is None else data
        self.centre, self.floor = float(best.values[0, column]), float(best.total[0])
        self.bounds = float(problem.limits[0][column]), float(problem.limits[1][column])
        self.values, self.rises = best.values, np.zeros(1)
        self.failed = np.empty(0)

    @property
    def positions(self) -> Floats:
        """Where the profile is known, in rising order."""
        return self.values[:, self.column]

    def evaluate(self, positions: Floats) -> Profile:
        """Profile at `positions`, and raise a `FitError` unless every fit converges."""
        found = self.attempt(positions)
        if (failed := unsettled(found)).any():
            raise self._failure(positions[failed][0])
        return found

    def _failure(self, position: float) -> FitError:
        name = self.problem.specs[self.column].name
        return FitError(f"the fit did not converge at {name} = {position:.6g}")

    def attempt(self, positions: Floats) -> Profile:
        """Profile at `positions`, each started from the known points around it.

        Those that are `unsettled` join `failed`, and not the curve.
        """
        if positions.size > 30 and self.problem.bins * self.problem.start.size > COSTLY:
            # For a large model, good starts are worth a further batch.
            self.attempt(np.sort(positions)[:: positions.size // 12])
        known = self.values[np.isfinite(self.rises)]
        place = np.interp(positions, known[:, self.column], np.arange(len(known)))
        left, share = place.astype(np.intp), (place % 1)[:, None]
        starts = known[left] + share * (known[np.minimum(left + 1, len(known) - 1)] - known[left])
        choices = np.s_[:, len(self.problem.specs) :]
        starts[choices] = known[place.round().astype(np.intp)][choices]
        found = profile_at(self.problem, self.data, starts, self.column, positions, self.held)
        good = ~unsettled(found)
        self.failed = np.append(self.failed, positions[~good])
        values = np.vstack([self.values, found.values[good]])
        _, order = np.unique(values[:, self.column], return_index=True)
        self.values, self.rises = (
            values[order],
            np.append(self.rises, found.total[good] - self.floor)[order],
        )
        return found

    def find_valleys(self, best: Profile, rise: float) -> None:
        """Add the other minima that come within `rise` of `best`.

        Such a valley may lie beyond a ridge at which `reach` would stop.
        """
        self._valleys_of_members(best, rise)
        for restart in self.problem.restarts:
            if isinstance(restart, OtherPositions) and restart.column == self.column:
                self._valleys_of_peak(best, rise, restart.positions)
            elif isinstance(restart, OtherValleys):
                self._valleys_of_expressions(best, rise, restart)

    def _valleys_of_expressions(self, best: Profile, rise: float, restart: OtherValleys) -> None:
        """Descend into each valley that `restart` sees, and add the way to those that lie low."""
        held = ~self.problem.support.free | (False if self.held is None else self.held)
        low, high = (np.where(held, best.values, each) for each in self.problem.limits[:2])
        proposed = restart(Reached(best.values, self.data, low, high))
        if not len(starts := np.vstack([each for _, each in proposed]).clip(low, high)):
            return
        data = self.data.repeat(len(starts), axis=0)
        found = minimise(self.problem, data, starts, self.held, ROUGH)
        ends = found.values[found.deviance < self.floor + rise, self.column]
        if (far := ends[abs(ends - self.centre) > self.width / 2]).size:
            self.attempt(np.unique(np.linspace(self.centre, far, 1 + STEPS_TO_VALLEY)[1:]))

    def _valleys_of_peak(self, best: Profile, rise: float, positions: Floats) -> None:
        """Profile a peak's mass at `positions`, half a width apart, and keep what lies low.

        A stretch is missed only if the curve crosses a level twice between known points,
        so each turning point is closed in on, be it a valley or a ridge.
        """
        x, rises, new = np.array([self.centre]), np.zeros(1), positions
        for _ in range(1 + REFINEMENTS):
            starts = best.values.repeat(new.size, axis=0)
            found = profile_at(self.problem, self.data, starts, self.column, new, self.held)
            x, order = np.unique(np.append(x, new), return_index=True)
            rises = np.append(rises, np.nan_to_num(found.total - self.floor, posinf=1e300))[order]
            sides = np.array([np.r_[1, : x.size - 1], np.r_[1 : x.size, x.size - 2]])
            turns = (rises < rises[sides[0]]) == (rises < rises[sides[1]])
            # A parabola's vertex lies below its lowest point by less than the step to the next.
            turns &= rises - abs(rises[sides] - rises).max(axis=0) < rise
            if not (new := np.unique((x + x[sides])[:, turns] / 2)).size:
                break
        self.attempt(x[(rises <= rise) | (rises[sides] <= rise).any(axis=0)])

    def _valleys_of_members(self, best: Profile, rise: float) -> None:
        """Add the own minimum of each member of an envelope."""
        if len(starts := rivals_of(best, self.floor + rise)[:MAX_VALLEYS]):
            data = self.data.repeat(len(starts), axis=0)
            found = minimise(self.problem, data, starts, self.held, ROUGH).values[:, self.column]
            if (far := found[abs(found - self.centre) > 2 * self.width]).size:
                self.attempt(np.append(far, (far + self.centre) / 2))

    def reach(self, rise: float) -> None:
        """Extend the curve until both ends lie above `rise`, or at their bounds."""
        for _ in range(MAX_EXTENSIONS):
            wanted, blocked = [], None
            for end, sign, bound in zip((0, -1), (-1, 1), self.bounds, strict=True):
                distance, height = abs(self.positions[end] - self.centre), self.rises[end]
                if height <= rise and self.positions[end] != bound:
                    # A parabola through the last point, overshot a little.
                    factor = min(1.1 * math.sqrt(rise / max(height, 1e-9)), 5)
                    further = distance * factor if distance else 1.1 * self.width * math.sqrt(rise)
                    # Past a point that failed, only half the way to it is tried.
                    ahead = sign * (self.failed - self.centre)
                    if (ahead := ahead[(ahead > distance) & (ahead <= further)]).size:
                        blocked = self.centre + sign * ahead.min()
                        further = (distance + ahead.min()) / 2
                    wanted.append(self.centre + sign * further)
            if not wanted:
                return
            self.attempt(np.clip(wanted, *self.bounds))
        if blocked is not None:
            raise self._failure(blocked)

    def span(self, rise: float) -> tuple[float, float]:
        """Return roughly the outermost ends of the `segments`, even if some fit fails."""
        try:
            self.reach(rise)
            (within,) = (self.rises <= rise).nonzero()
            inner, outer = within[[0, -1]], (within[[0, -1]] + [-1, 1]).clip(0, self.rises.size - 1)
            # Between points this close, the root of the rise is nearly straight.
            if (self.rises[outer] < 2 * rise).all():
                x, roots = self.positions, np.sqrt(np.maximum(self.rises, 0))
                pairs = np.column_stack([inner, outer])
                low, high = (float(np.interp(rise**0.5, roots[i], x[i])) for i in pairs)
                return low, high
            (stretches,) = self.segments([rise])
        except FitError:
            inside = self.positions[self.rises <= rise]
            return float(inside[0]), float(inside[-1])
        return stretches[0].low, stretches[-1].high

    def segments(self, rises: list[float]) -> list[list[Segment]]:
        """Return the stretches that lie within each of `rises` of the minimum.

        Each crossing between two known points is found by root finding. A stretch that
        never crosses ends at the parameter's bound, which may be infinite.
        """
        self.reach(max(rises))
        levels, x = np.array(rises), self.positions
        below = self.rises <= levels[:, None]
        level, left = (below[:, 1:] != below[:, :-1]).nonzero()
        inner = np.where(below[level, left], left, left + 1)
        outer = 2 * left + 1 - inner
        roots = np.sqrt(np.maximum(self.rises, 0))
        share = (np.sqrt(levels[level]) - roots[inner]) / (roots[outer] - roots[inner])
        ends = x[inner] + np.where(share > 0, share, 0.5) * (x[outer] - x[inner])
        if ends.size:
            inside = self.values[inner], self.rises[inner]
            found = cross(
                self.problem,
                self.data,
                self.column,
                self.floor,
                levels[level],
                inside,
                ends,
                beyond=x[outer],
                held=self.held,
            )
            if not found.found.all():
                raise FitError(f"no interval end was found near {ends[~found.found][0]:.6g}")
            ends = found.position
        stretches = []
        for i, within in enumerate(below):
            edges = (
                [self.bounds[0]] * int(within[0])
                + ends[level == i].tolist()
                + [self.bounds[1]] * int(within[-1])
            )
            stretches.append([Segment(*pair) for pair in zip(edges[::2], edges[1::2], strict=True)])
        return stretches


def rivals_of(best: Profile, ceiling: float) -> Floats:
    """Return the best fit with one member swapped, for each below `ceiling`, the lowest first."""
    first = best.values.shape[1] - len(best.members)
    swaps = sorted(
        (totals[0, member], k, member)
        for k, totals in enumerate(best.members, first)
        for member in np.flatnonzero(totals[0] < ceiling)
        if member != best.values[0, k]
    )
    starts = best.values.repeat(len(swaps), axis=0)
    for start, (_, k, member) in zip(starts, swaps, strict=True):
        start[k] = member
    return starts


def unsettled(found: Profile) -> Bools:
    """Say which fits failed. One that no physical point can reach has not: it is excluded."""
    return ~found.converged & ~np.isinf(found.total)


def envelope_error(problem: Problem, record: ObservedFit, column: int) -> float | None:
    """Return half the width of the stretch within which the envelope rises by less than 1."""
    curve = ProfileCurve(problem, column, record.best, rough_error(problem, record, column))
    curve.find_valleys(record.best, 1.0)
    return half_width(curve, curve.segments([1.0])[0])


def half_width(curve: ProfileCurve, stretches: list[Segment]) -> float | None:
    """Return the mean reach of an interval's sides, without those that end at a bound."""
    ends = stretches[0].low, stretches[-1].high
    sides = [abs(end - curve.centre) for end in ends if end not in curve.bounds]
    return sum(sides) / len(sides) if sides else None
