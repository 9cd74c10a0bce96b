"""Feldman-Cousins intervals: how unusual the rise at each value is among its own toys."""

import math
from dataclasses import dataclass, field

import numpy as np

from hepgof.arrays import Floats
from hepgof.errors import FitError
from hepgof.fitting.observed import ObservedFit
from hepgof.methods.intervals.curve import ProfileCurve, unsettled
from hepgof.methods.search.hypotheses import FEW_EVENTS, RatioToys, Search
from hepgof.models.problem import MAX_COUNT
from hepgof.toys.pvalues import ONE_SIGMA, tail
from hepgof.toys.runner import Running

REFINED = (ONE_SIGMA, 0.9, 0.95, 0.9545)
"""The levels at whose ends points are added."""

GRID_TOYS = 1000
"""Enough to tell roughly where an interval ends."""

END_TOYS = 4000, 32_000
"""The toys next to an end, for large and small models. They place it to 0.03 and 0.01 sigma."""

OUTSIDE = 0.01
"""The points reach out until the p-value is below this, well past the refined levels."""

MAX_EXTENSIONS = 8
MAX_ROUNDS = 12


def has_few_events(curve: ProfileCurve, record: ObservedFit) -> bool:
    """Say whether the events that tell -2 from +2 sigma are too few for Wilks' theorem."""
    low, high = curve.span(4.0)
    # A flat profile has no such ends.
    low, high = np.clip([low, high], *(curve.centre + 4 * curve.width * np.array([-1, 1])))
    start = curve.attempt(np.array([low]))
    return Search(curve.problem, curve.column, record, start).effective_events(high) < FEW_EVENTS


def end_toys(block: int) -> int:
    """Return the automatic number of toys: more if the model fits many in one `block`."""
    return int(np.clip(4 * block, *END_TOYS))


@dataclass(frozen=True, eq=False)
class Calibration:
    """The values from which intervals by toys are read, with the p-value and the toys of each.

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 11.0], errors=2**0.5)
    >>> calibration = hepgof.scan(model, toys=200).calibration
    >>> low, high = calibration.points[calibration.pvalues > 0.32][[0, -1]]
    >>> bool(8.5 < low < 10 < high < 11.5)
    True
    """

    points: Floats
    pvalues: Floats
    toys: list[int]


@dataclass(eq=False)
class Calibrator:
    """Throws toys at values of a curve's parameter, with the nuisances profiled there.

    Attributes
    ----------
    least, most
        The toys for any value, and for one next to the end of an interval.
    failures
        Why some values have no p-value.
    """

    curve: ProfileCurve
    least: int
    most: int
    seed: int
    running: Running
    failures: dict[float, str] = field(default_factory=dict)
    _known: dict[float, tuple[float, int]] = field(default_factory=dict)
    _streams: int = 0

    def pvalues(self, positions: Floats, toys: int = 0) -> Floats:
        """Return the p-value at each position from at least `toys` toys; NaN if it failed."""
        toys, curve = max(toys, self.least), self.curve
        wanted = dict.fromkeys(positions.tolist())
        if new := [x for x in wanted if self._known.get(x, (0, 0))[1] < toys]:
            found = curve.attempt(np.array(new))
            rises = np.where(unsettled(found), np.nan, found.total - curve.floor)
            for x, point, rise in zip(new, found.values, rises.tolist(), strict=True):
                self._known[x] = self._pvalue(x, point, rise, toys), toys
                self._streams += 1
        return np.array([self._known[x][0] for x in positions.tolist()])

    def _pvalue(self, position: float, point: Floats, rise: float, toys: int) -> float:
        if not math.isfinite(rise):
            return 0.0 if rise > 0 else math.nan
        if self.curve.problem.objective.expected(point[None]).max() > MAX_COUNT:
            self.failures[position] = f"no toys can be drawn: a bin expects more than {MAX_COUNT:g}"
            return math.nan
        task = RatioToys(self.curve.problem, self.curve.column, point[None], np.array([position]))
        try:
            found = task.run(toys, self.seed, (self._streams,), self.running)
        except FitError as error:
            self.failures[position] = str(error)
            return math.nan
        return tail(found.ratios[:, 0], rise).pvalue

    def solve(self, grid: Floats) -> Calibration:
        """Extend a grid until it encloses the intervals, and bisect it at their ends."""
        points = self._enclose(np.union1d(grid, self.curve.centre))
        low, high = self.curve.span(1.0)
        sigma = (min(high, points[-1]) - max(low, points[0])) / 2
        # An end is not bracketed more tightly than a few times its Monte Carlo error.
        resolution = 5 * sigma / math.sqrt(self.most)
        for _ in range(MAX_ROUNDS):
            left, right = self._brackets(points)
            ends = np.union1d(left, right)
            if any(self._known[x][1] < self.most for x in ends.tolist()):
                self.pvalues(ends, self.most)
                continue
            middles = np.setdiff1d(((left + right) / 2)[right - left > resolution], points)
            if not middles.size:
                break
            self.pvalues(middles, self.most)
            points = np.union1d(points, middles)
        pvalues = self.pvalues(points)
        return Calibration(points, pvalues, [self._known[x][1] for x in points.tolist()])

    def _enclose(self, points: Floats) -> Floats:
        curve, outside = self.curve, max(OUTSIDE, 1.5 / self.least)
        for _ in range(MAX_EXTENSIONS):
            ends = points[[0, -1]]
            unenclosed = ~(self.pvalues(points)[[0, -1]] < outside) & (ends != curve.bounds)
            if not unenclosed.any():
                break
            further = ends + np.ptp(points) * np.array([-0.2, 0.2])
            points = np.union1d(points, np.clip(further, *curve.bounds)[unenclosed])
        return points

    def _brackets(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the neighbouring points between which the p-value crosses some level."""
        pvalues = self.pvalues(points)
        points, pvalues = points[~np.isnan(pvalues)], pvalues[~np.isnan(pvalues)]
        inside = pvalues >= 1 - np.array(REFINED)[:, None]
        crossed = np.diff(inside).any(axis=0)
        return points[:-1][crossed], points[1:][crossed]
