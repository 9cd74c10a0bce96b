"""The rule by which outliers go, applied to a batch of datasets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hepgof import stats
from hepgof.arrays import Bools, Floats, Ints, whole_number
from hepgof.builders.measurements import select_points
from hepgof.errors import InputError
from hepgof.fitting.influence import removal_gains
from hepgof.fitting.search import Profile, profile
from hepgof.methods.result import Provenance, provenance
from hepgof.methods.selection.pairs import quality
from hepgof.models.channel import Blind, blind_bins, blind_channels
from hepgof.models.likelihoods.sampling import Uniforms
from hepgof.models.problem import Problem
from hepgof.toys.blocks import Outcome
from hepgof.toys.pvalues import require_few_failed
from hepgof.toys.runner import Running, run_toys

CANDIDATES = 4
DOUBT = 0.6
"""A point is refitted without if its predicted gain is this share of the best, and of the cut."""

SIGNAL_WINDOW = 0.01
"""A bin is protected if it holds this share of the signal in the fullest one."""


class Cleaned(NamedTuple):
    """Fits after rejection.

    Attributes
    ----------
    turns, gains
        For each point, the round in which it went and what that gained; or 0.
    badness
        Minus the chi-square probability, which compares across degrees of freedom.
    """

    fitted: Profile
    turns: Ints
    gains: Floats
    ndof: Ints
    badness: Floats


@dataclass(frozen=True, eq=False)
class Rule:
    """A cut, the most points that may go, and those that may not."""

    problem: Problem
    cut: float
    limit: int
    protected: Bools

    @classmethod
    def of(cls, problem: Problem, cut: float, limit: int | None, protect: Blind) -> "Rule":
        """Check a user's options."""
        if not cut > 0:
            raise InputError(f"cut must be above 0, not {cut!r}")
        if not problem.saturable:
            raise InputError("unbinned events have no deviance of their own: bin them first")
        most = problem.bins if limit is None else whole_number(limit, "limit", 0, 2**31)
        return cls(problem, float(cut), most, _protected(problem, protect))

    def apply(self, data: Floats, start: Floats) -> Cleaned:
        """Fit each dataset, and drop its worst point for as long as the rule allows."""
        problem, data = self.problem, data.copy()
        fitted = profile(problem, data, start)
        turns, gains = (
            np.zeros((len(data), problem.bins), np.intp),
            np.zeros((len(data), problem.bins)),
        )
        rows = fitted.converged.nonzero()[0]
        for turn in range(1, self.limit + 1):
            rows = rows[self._ndof(fitted.values[rows]) > turn]
            if not rows.size:
                break
            origin, points = self._candidates(fitted.values[rows], data[rows])
            if not (origin := rows[origin]).size:
                break
            without = data[origin]
            without[np.arange(origin.size), points] = np.nan
            trial = profile(problem, without, fitted.values[origin])
            fitted.converged[origin[~trial.converged]] = False
            gain = fitted.total[origin] - trial.total
            order = np.lexsort((-gain, origin))
            best = order[np.unique(origin[order], return_index=True)[1]]
            best = best[(gain[best] > self.cut) & fitted.converged[origin[best]]]
            rows, gone = origin[best], (origin[best], points[best])
            for ours, theirs in zip(fitted[:3], trial[:3], strict=True):
                ours[rows] = theirs[best]
            data[gone], turns[gone], gains[gone] = np.nan, turn, gain[best]
        ndof = self._ndof(fitted.values) - np.count_nonzero(turns, axis=1)
        badness = -stats.chi2_pvalue(quality(problem, fitted, data), np.maximum(ndof, 1))
        return Cleaned(fitted, turns, gains, ndof, badness)

    def _ndof(self, points: Floats) -> Ints:
        if self.problem.choices:
            return np.array([self.problem.ndof(point) for point in points], dtype=np.intp)
        return np.full(len(points), self.problem.ndof(self.problem.start))

    def _candidates(self, points: Floats, data: Floats) -> tuple[Ints, Ints]:
        """Return the rows and the points that may give the largest gain."""
        predicted = np.where(self.protected, 0, removal_gains(self.problem, points, data))
        top = np.argsort(-predicted, axis=1)[:, :CANDIDATES]
        heights = np.take_along_axis(predicted, top, axis=1)
        linear = not self.problem.counted.any() and np.isinf(self.problem.limits[2]).all()
        rows, rank = (
            heights > (0.95 if linear else DOUBT) * np.maximum(heights[:, :1], self.cut)
        ).nonzero()
        return rows, top[rows, rank]

    def toys(self, truth: Floats, toys: int, seed: int, running: Running) -> Floats:
        """Return the badness after rejection of toys that are drawn at `truth`."""

        def task(rng: Uniforms, size: int) -> Outcome:
            found = self.apply(self.problem.draw(rng, truth, size), truth)
            return Outcome({"badness": found.badness[found.fitted.converged]})

        if not toys:
            return np.empty(0)
        samples = run_toys(task, toys, seed, self.problem.block, **running).stacked["badness"]
        require_few_failed(toys - samples.size, toys)
        return samples

    def provenance(self, method: str, toys: int, seed: int) -> Provenance:
        """Record a call with this rule."""
        protected = self.protected.nonzero()[0].tolist()
        return provenance(
            method,
            self.problem,
            seed=seed,
            cut=self.cut,
            limit=self.limit,
            protect=protected,
            toys=toys,
        )


def _protected(problem: Problem, protect: Blind) -> Bools:
    if protect is None:
        if problem.poi is None:
            return np.zeros(problem.bins, dtype=bool)
        points = np.tile(problem.start, (2, 1))
        points[:, problem.index[problem.poi]] = 0, 1
        signal = abs(np.diff(problem.objective.expected(points), axis=0)[0]) * problem.counted
        return np.asarray(signal > SIGNAL_WINDOW * signal.max())
    masks = []
    for part, own in zip(
        problem.parts, blind_channels(protect, problem.channels).values(), strict=True
    ):
        x = part.likelihood.positions(part.observed)
        masks.append(
            blind_bins(own, part.axes, part.name) if x is None else select_points(own, x, part.name)
        )
    return np.concatenate(masks)
