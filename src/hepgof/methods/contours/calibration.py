"""Feldman-Cousins regions: a pair is kept if its rise is not unusual among its own toys.

The height that a share of the toys stays below, the *critical* one, varies slowly over the plane.
So toys are thrown at places spread along Wilks' lines, and the lines are traced again at the
interpolated critical height. Where they have moved away from all such places, more are added.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial.distance import cdist

from hepgof.arrays import Floats
from hepgof.errors import FitError, InputError
from hepgof.fitting.search import profile
from hepgof.methods.contours.kriging import Kriging
from hepgof.methods.contours.mesh import MOST_FAILED
from hepgof.methods.contours.outlines import Outline, height_for, trace
from hepgof.methods.contours.surface import Surface
from hepgof.methods.intervals.calibration import end_toys
from hepgof.methods.search.strength_toys import StrengthToys
from hepgof.models.problem import MAX_COUNT, Problem
from hepgof.toys.distinct import worths
from hepgof.toys.pvalues import DEVIANCE_TIE, require_few_failed
from hepgof.toys.runner import Running

PLACES = 20, 12, 8
"""The most places that each round adds for a level."""

COUNTED = 3
"""Where toys repeat they are cheap and the critical height is a saw, so there are more places."""

SPACING = 0.06
"""No place is nearer to another, as a share of the region's size, divided by that factor."""

SHARE = 8
"""Neighbours pool their toys, so each has this many times fewer than the end of a scan."""

TAIL, MOST_TOYS = 20, 100_000
"""By default so many toys at each place lie beyond the level, if no more than these are needed."""

FAR = 4.0
"""Past so many standard deviations, places thin out logarithmically along an open region."""

LOWEST = 0.05
"""A region is at least so many standard deviations wide, even if all toys are alike."""


def _toys_for(problem: Problem, cl: float, toys: int | None) -> int:
    """Return the toys for each place: `toys` if they can reach `cl`, or else the default."""
    needed = math.ceil(round((1 if toys else TAIL) / (1 - cl), 6))
    if needed > (toys or MOST_TOYS):
        raise InputError(
            f"a region at cl={cl:.10g} needs toys={needed} or more at each place; "
            "toys=0 gives that of Wilks' theorem"
        )
    return toys or max(needed, end_toys(problem) // SHARE)


@dataclass(frozen=True, eq=False)
class PairToys(StrengthToys):
    """Toys that are fitted freely, and with a `second` column held too."""

    second: int = field(kw_only=True)

    def _fit(self, data: Floats) -> dict[str, Floats]:
        still = np.isin(np.arange(self.tested.shape[1]), [self.column, self.second])
        held, free = (profile(self.problem, data, self.tested, each) for each in (still, None))
        good = held.converged & free.converged
        return {"rises": np.where(good, held.total - free.total, np.nan)}


@dataclass(eq=False)
class Calibrator:
    """Throws toys at places in the plane of a surface, with the nuisances profiled there.

    Attributes
    ----------
    nulls
        Places without signal, which get toys even if Wilks' lines do not come near.
    wanted
        How many toys each place is to get; None leaves it open.
    """

    surface: Surface
    nulls: Floats
    wanted: int | None
    seed: int
    running: Running

    def solve(self, outlines: list[Outline]) -> list[Outline]:
        """Move Wilks' `outlines` to the critical heights. All levels share the toys."""
        self.cls = [each.cl for each in outlines]
        self.toys = _toys_for(self.surface.problem, max(self.cls), self.wanted)
        self._places: list[Floats] = []
        self._criticals: list[Floats] = []
        self._repeated = False
        span = self._unfolded(np.vstack([self.nulls, *map(_along, outlines)]))
        self._size = np.ptp(span, axis=0).clip(1e-3)
        self._throw(self.nulls)
        for count in PLACES:
            before = len(self._places)
            for each in outlines:
                dense = COUNTED if self._repeated else 1
                self._throw(self._spread(_along(each), dense * count, SPACING / dense))
            if len(self._places) == before:
                break
            outlines = [self._outline(level, last) for level, last in enumerate(outlines)]
        return outlines

    def _unfolded(self, places: Floats) -> Floats:
        widths = np.hypot(*self.surface.frame)
        return np.asarray(np.arcsinh((places - self.surface.centre) / (FAR * widths)))

    def _mapped(self, places: Floats) -> Floats:
        """Return `places` on a map in which the regions are about 1 wide and 1 high."""
        return np.asarray(self._unfolded(places) / self._size)

    def _spread(self, candidates: Floats, count: int, spacing: float) -> Floats:
        """Pick up to `count` of the `candidates`, each the furthest from all places before it."""
        mapped, known = (self._mapped(np.reshape(x, (-1, 2))) for x in (candidates, self._places))
        gaps, rows = cdist(mapped, known).min(axis=1, initial=np.inf), list[int]()
        while len(rows) < count and gaps.max() > spacing:
            rows.append(int(gaps.argmax()))
            gaps = np.minimum(gaps, np.hypot(*(mapped - mapped[rows[-1]]).T))
        return candidates[rows]

    def _throw(self, places: Floats) -> None:
        if not len(places):
            return
        found = self.surface.at(places, self.surface.record.best.values)
        for place, point, height, failed in zip(places, *found, strict=True):
            # Between two points at the edge of negative rates there may be no model to draw from.
            if failed or np.isfinite(height):
                lost = np.full((len(self.cls), 2), np.nan)
                critical = None if failed else self._critical(point)
                self._criticals.append(lost if critical is None else critical)
                self._places.append(place)

    def _critical(self, point: Floats) -> Floats | None:
        """Return the critical height of each level with its error; None if the toys fail."""
        surface, problem = self.surface, self.surface.problem
        if problem.objective.expected(point[None]).max() > MAX_COUNT:
            raise InputError(f"no toys can be drawn: a bin expects more than {MAX_COUNT:g}")
        first, second = surface.columns.tolist()
        task = PairToys(problem, first, point[None], point[None], second=second)
        found = task.run(self.toys, self.seed, (len(self._places),), self.running).stacked
        try:
            require_few_failed(int(np.isnan(found["rises"]).sum()), self.toys)
        except FitError:
            return None
        worth, doubt = np.ones((2, self.toys))
        if "labels" in found:
            worth, doubt = worths(found["labels"], found["chances"])
            self._repeated |= bool(np.mean(worth == 0) > 0.5)
        rises = (found["rises"] - (surface.floor - surface.record.best.total[0])).clip(0)
        rows = np.flatnonzero((worth > 0) & ~np.isnan(rises))
        rows = rows[rises[rows].argsort()]
        return np.array([_quantile(rises[rows], worth[rows], doubt[rows], cl) for cl in self.cls])

    def _outline(self, level: int, last: Outline) -> Outline:
        """Trace one level again, at its interpolated critical height."""
        cl, places = self.cls[level], np.array(self._places)
        heights, errors = np.array(self._criticals)[:, level].T
        if (lost := np.isnan(heights)).mean() > MOST_FAILED:
            x, y = places[lost][0]
            raise FitError(
                f"too many toys could not be fitted at {lost.sum()} of {lost.size} places along "
                f"the contours, as at ({x:.6g}, {y:.6g})"
            )
        critical = Kriging(self._mapped(places[~lost]), heights[~lost], errors[~lost])

        def error(outline: Outline) -> float:
            return math.sqrt(np.mean(critical.errors(self._mapped(_along(outline))) ** 2))

        # A line through the middle of a saw would cut off teeth, and cover too little there.
        wilks, margin = height_for(cl), error(last) * self._repeated
        scaled = self.surface.scaled(
            lambda x: (critical(self._mapped(x)) + margin) / wilks,
            (critical.highest + margin) / wilks,
        )
        (outline,), _ = trace(scaled, [cl])
        failed = np.vstack([outline.failed, places[lost]])
        return replace(outline, failed=failed, error=error(outline))


def _along(outline: Outline) -> Floats:
    """Return points along the lines, including their long stretches on a bound."""
    points = [np.linspace(line[:-1], line[1:], 8, endpoint=False) for line in outline.lines]
    return np.vstack([each.reshape(-1, 2) for each in points] or [outline.extent])


def _quantile(rises: Floats, worth: Floats, doubt: Floats, cl: float) -> tuple[float, float]:
    """Return the critical height of some sorted `rises`, and its Monte-Carlo error.

    It lies halfway to the next larger rise, so that the datasets at the quantile are all kept.
    """
    shares = worth / worth.sum()
    last = rises[min(int(np.searchsorted(shares.cumsum(), cl)), rises.size - 1)]
    beyond = rises > last + DEVIANCE_TIE
    height = (math.sqrt(last) + math.sqrt(rises[beyond][0] if beyond.any() else last)) / 2
    # The error of the share beyond, over the density of heights that Wilks' theorem gives.
    error = np.linalg.norm(shares * doubt * (beyond - (1 - cl))) / (height_for(cl) * (1 - cl))
    return max(height, LOWEST), float(error)
