"""Feldman-Cousins intervals: how unusual the rise at each value is among its own toys."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from hepgof.arrays import Floats
from hepgof.errors import FitError
from hepgof.fitting.observed import ObservedFit
from hepgof.methods.intervals.curve import ProfileCurve, unsettled
from hepgof.methods.search.hypotheses import FEW_EVENTS, Search
from hepgof.methods.search.strength_toys import StrengthToys
from hepgof.models.problem import MAX_COUNT, Problem
from hepgof.toys.distinct import worths
from hepgof.toys.pvalues import DEVIANCE_TIE, ONE_SIGMA, require_few_failed
from hepgof.toys.runner import Running

REFINED = (ONE_SIGMA, 0.9, 0.95, 0.9545)
"""The levels at whose ends points are added."""

SUMMED = 0.9
"""If repeated datasets hold this share, points are cheap, and the ends at 99% are refined too."""

FINEST = 2e-3
"""No end is bracketed more tightly than this, in standard deviations."""

GRID_TOYS = 1000
"""Enough to tell roughly where an interval ends."""

END_TOYS = 4000, 32_000
"""The toys next to an end, for large and small models. They place it to 0.03 and 0.01 sigma."""

TINY = 20
"""Bins times parameters up to which a toy takes microseconds."""

OUTSIDE = 0.01
"""The points reach out until the p-value is below this, well past the refined levels."""

MAX_EXTENSIONS = 8
MAX_ROUNDS = 40


def has_few_events(curve: ProfileCurve, record: ObservedFit) -> bool:
    """Say whether the events that tell -2 from +2 sigma are too few for Wilks' theorem."""
    low, high = curve.span(4.0)
    # A flat profile has no such ends.
    low, high = np.clip([low, high], *(curve.centre + 4 * curve.width * np.array([-1, 1])))
    start = curve.attempt(np.array([low]))
    return Search(curve.problem, curve.column, record, start).effective_events(high) < FEW_EVENTS


def end_toys(problem: Problem) -> int:
    """Return the automatic number of toys: more for a small model."""
    return int(np.clip(END_TOYS[1] * TINY / (problem.bins * problem.start.size), *END_TOYS))


@dataclass(frozen=True, eq=False)
class Calibration:
    """The values from which intervals by toys are read, with the p-value and the toys of each.

    The `errors` are the Monte-Carlo errors of the p-values.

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
    errors: Floats


class _Point(NamedTuple):
    """The p-value at one position.

    Attributes
    ----------
    inside, beyond
        The probabilities of the datasets that toys often repeat, by label: of those with a
        smaller rise than the data's, and of the others.
    """

    pvalue: float
    error: float = 0.0
    toys: int = 0
    inside: Mapping[int, float] = MappingProxyType({})
    beyond: Mapping[int, float] = MappingProxyType({})

    @property
    def noise(self) -> float:
        """The error, as a share of the binomial one."""
        variance = self.pvalue * (1 - self.pvalue) / self.toys
        return min(self.error / math.sqrt(variance), 1) if variance > 0 else 0.0

    @property
    def levels(self) -> Floats:
        """The p-values at whose crossings points are added."""
        summed = sum(self.inside.values()) + sum(self.beyond.values()) > SUMMED
        return np.array([1 - cl for cl in REFINED + (0.99,) * summed])

    @property
    def margin(self) -> float:
        """How far more toys could move the p-value: four errors, and a dataset not yet seen."""
        return 4 * self.error + 3 / self.toys

    def towards(self, other: "_Point") -> float:
        """Return the p-value with the datasets added that pass the data on the way to `other`."""
        gain = sum(p for label, p in self.inside.items() if label in other.beyond)
        return self.pvalue + gain + min(self.margin, gain)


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
    _known: dict[float, _Point] = field(default_factory=dict)
    _streams: int = 0

    def pvalues(self, positions: Floats, toys: int = 0) -> Floats:
        """Return the p-value at each position from at least `toys` toys; NaN if it failed."""
        toys, curve = max(toys, self.least), self.curve
        wanted = dict.fromkeys(positions.tolist())
        if new := [x for x in wanted if x not in self._known or self._known[x].toys < toys]:
            found = curve.attempt(np.array(new))
            rises = np.where(unsettled(found), np.nan, found.total - curve.floor)
            for x, point, rise in zip(new, found.values, rises.tolist(), strict=True):
                self._known[x] = self._throw(x, point, rise, toys)._replace(toys=toys)
                self._streams += 1
        return np.array([self._known[x].pvalue for x in positions.tolist()])

    def _throw(self, position: float, point: Floats, rise: float, toys: int) -> _Point:
        if not math.isfinite(rise):
            return _Point(0.0 if rise > 0 else math.nan)
        if self.curve.problem.objective.expected(point[None]).max() > MAX_COUNT:
            self.failures[position] = f"no toys can be drawn: a bin expects more than {MAX_COUNT:g}"
            return _Point(math.nan)
        task = StrengthToys(self.curve.problem, self.curve.column, point[None], point[None])
        try:
            found = task.run(toys, self.seed, (self._streams,), self.running).stacked
            rises = found["held"][:, 0] - found["free"]
            require_few_failed(int(np.isnan(rises).sum()), toys)
        except FitError as error:
            self.failures[position] = str(error)
            return _Point(math.nan)
        names, worth, doubt = found.get("labels", np.arange(toys)), np.ones(toys), np.ones(toys)
        if "labels" in found:
            worth, doubt = worths(names, found["chances"])
        worth[np.isnan(rises)] = 0
        beyond = np.maximum(rises, 0) >= rise - DEVIANCE_TIE
        # The data count as one more toy, as far as the toys leave anything to chance.
        total = worth.sum()
        extra = np.sum(worth * doubt**2) / total
        pvalue = float((worth[beyond].sum() + extra) / (total + extra))
        pulls = np.append(worth * doubt * (beyond - pvalue), extra * (1 - pvalue))
        spread = math.sqrt(np.sum(pulls**2))
        common = (worth > 0) & (doubt < 0.5)
        inside, outside = (
            dict(zip(names[rows].tolist(), (worth[rows] / total).tolist(), strict=True))
            for rows in (common & ~beyond, common & beyond)
        )
        return _Point(pvalue, float(spread / total), toys, inside, outside)

    def solve(self, grid: Floats) -> Calibration:
        """Extend a grid until it encloses the intervals, and bisect it at their ends."""
        points = self._enclose(np.union1d(grid, self.curve.centre))
        low, high = self.curve.span(1.0)
        sigma = (min(high, points[-1]) - max(low, points[0])) / 2
        for _ in range(MAX_ROUNDS):
            left, right, noise = self._brackets(points)
            # An end is not bracketed more tightly than a few times its Monte Carlo error.
            wide = right - left > sigma * np.maximum(5 * noise / math.sqrt(self.most), FINEST)
            # Many toys go where few cannot tell the side, and to the last brackets.
            unsure = [
                x
                for x in np.union1d(left, right).tolist()
                if abs((own := self._known[x]).pvalue - own.levels).min() < own.margin
            ]
            ends = np.union1d(unsure, [left[~wide], right[~wide]])
            if any(self._known[x].toys < self.most for x in ends.tolist()):
                self.pvalues(ends, self.most)
                continue
            if not (middles := np.setdiff1d(((left + right) / 2)[wide], points)).size:
                break
            points = np.union1d(points, middles)
        return self.at(points)

    def at(self, points: Floats) -> Calibration:
        """Return the calibration that these `points` give."""
        pvalues, known = self.pvalues(points), [self._known[x] for x in points.tolist()]
        errors = np.array([each.error for each in known])
        return Calibration(points, pvalues, [each.toys for each in known], errors)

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

    def _brackets(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the neighbours between which the p-value may cross a level, and their `noise`.

        With few counts it is a saw: it jumps whenever a dataset passes the data. A tooth can
        reach the level between two points that are both below.
        """
        points = points[~np.isnan(self.pvalues(points))]
        brackets = []
        for left, right in pairwise(points.tolist()):
            a, b = self._known[left], self._known[right]
            low, high = min(a.pvalue, b.pvalue), max(a.towards(b), b.towards(a))
            if ((low < a.levels) & (a.levels <= high)).any():
                brackets.append((left, right, max(a.noise, b.noise)))
        lefts, rights, noises = np.reshape(brackets, (-1, 3)).T
        return lefts, rights, noises
