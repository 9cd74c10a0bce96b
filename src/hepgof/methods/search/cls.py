"""CLs as a function of the signal strength, asymptotically and by toys."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from hepgof.arrays import Floats
from hepgof.errors import FitError
from hepgof.fitting.roots import find_roots
from hepgof.fitting.search import profile
from hepgof.methods.intervals.curve import ProfileCurve
from hepgof.methods.search.hypotheses import RatioToys, Search
from hepgof.toys.pvalues import BOUND_RISK, DEVIANCE_TIE
from hepgof.toys.runner import Running

SIGMAS = np.arange(-2.0, 3.0)
"""The bands of the expected limit, from the strongest to the weakest."""

ACCURACY = 1e-4
"""That of an observed limit, in standard deviations."""

SMALLEST = 1e-300
"""Below this the formulae underflow."""

FARTHEST = 1e12
"""Beyond this many events and standard deviations, only rounding errors exclude a signal."""


class Tails(NamedTuple):
    """For each tested strength, six columns: the data, then the expected bands.

    Attributes
    ----------
    cls, background
        CLs, and its denominator.
    floor
        The smallest CLs that could have been told from 0.
    bound
        The upper bound on a CLs below `floor`.
    """

    cls: Floats
    background: Floats
    floor: Floats
    bound: Floats

    @property
    def quoted(self) -> Floats:
        """CLs, or an upper bound on it where it is too small to be found."""
        return np.where(self.cls < self.floor, self.bound, self.cls)


class Asymptotic:
    """The formulae of Cowan, Cranmer, Gross and Vitells for q-tilde."""

    def __init__(self, search: Search) -> None:
        problem, column, null = search.problem, search.column, search.null.values
        asimov = problem.asimov(null)
        self.search = search
        width = search.width
        self.asimov = ProfileCurve(
            problem, column, profile(problem, asimov, null), width, data=asimov
        )
        nominal = np.where(np.arange(null.shape[1]) == column, 1.0, null)
        events = np.ptp(problem.objective.expected(np.vstack([null, nominal])), axis=0).max()
        self.farthest = FARTHEST * max(width, 1 / events if events > 0 else 0)
        self.asimov.bounds = 0.0, self.farthest
        self.observed = ProfileCurve(problem, column, search.record.best, width)
        self.observed.find_valleys(search.record.best, 9.0)

    def __call__(self, strengths: Floats) -> Tails:
        """Return CLs at each of `strengths`."""
        (q, _), (asimov, _) = _q_tilde(self.observed, strengths), _q_tilde(self.asimov, strengths)
        distance = np.sqrt(asimov)[:, None]
        beyond = (q + asimov) / (2 * np.sqrt(np.maximum(asimov, 1e-12)))
        root = np.column_stack([np.where(q <= asimov, np.sqrt(q), beyond), distance - SIGMAS])
        background = special.log_ndtr(distance - root)
        cls = np.exp(special.log_ndtr(-root) - background)
        floor = np.full(cls.shape, SMALLEST)
        return Tails(cls, np.exp(background), floor, floor)

    def expected_limits(self, alpha: float) -> Floats:
        """Return the strengths at which the expected CLs is `alpha`; infinite if it never is."""
        roots = SIGMAS - special.ndtri(alpha * special.ndtr(SIGMAS))
        limits = np.array([each[-1].high for each in self.asimov.segments((roots**2).tolist())])
        return np.where(limits < self.farthest, limits, math.inf)

    def observed_limit(self, alpha: float, expected: Floats) -> float:
        """Return the strength at which CLs is `alpha`."""

        def miss(_: object, strengths: Floats) -> Floats:
            # In standard deviations, CLs is nearly straight.
            cls = np.maximum(self(strengths).cls[:, 0], SMALLEST)
            return np.asarray(special.ndtri(alpha / 2) - special.ndtri(cls / 2))

        # The limit lies beyond the last valley that is not excluded.
        valleys = self.observed.positions[self.observed.positions > self.search.best]
        low = max([self.search.best, *(valleys[miss(None, valleys) < 0] if valleys.size else ())])
        # CLs is 1 at a strength of 0, and about a half at a best fit above that.
        below = special.ndtri(alpha / 2) - special.ndtri(0.25 if low else 0.5)
        scale = self.typical(expected)
        origin, origin_miss, guess = np.array([[low], [below], [max(scale, low + 0.85 * scale)]])
        root = find_roots(miss, origin, origin_miss, guess, (low, self.farthest), ACCURACY)
        if not root.found[0]:
            raise FitError(f"no strength was found near {guess[0]:.3g} at which CLs is {alpha:g}")
        return float(root.position[0]) if root.position[0] < self.farthest else math.inf

    def typical(self, expected: Floats) -> float:
        """Return the median of the `expected` limits, or a finite strength in its place."""
        return float(max(expected[:3][np.isfinite(expected[:3])], default=self.asimov.width))


class ByToys:
    """CLs from toys with the signal and without, each with its nuisances profiled on the data."""

    def __init__(self, formulae: Asymptotic, toys: int, seed: int, running: Running) -> None:
        self.formulae, self.toys, self.seed, self.running = formulae, toys, seed, running
        self.runs = self.failed = 0

    def __call__(self, strengths: Floats) -> Tails:
        """Return CLs at each of `strengths`."""
        search = self.formulae.search
        observed, truths = _q_tilde(self.formulae.observed, strengths)
        # One set of background toys serves all strengths, in every call.
        without = self._run(search.null.values, strengths, truths, 0)
        cuts = np.quantile(without, special.ndtr(-SIGMAS), axis=0, method="inverted_cdf")
        cuts = np.column_stack([observed, cuts.T]) - DEVIANCE_TIE
        background = (without[:, :, None] >= cuts).mean(axis=0)
        signal = np.empty(background.shape)
        for i in range(strengths.size):
            self.runs += 1
            own = truths[i : i + 1]
            signal[i] = (self._run(own, strengths[i : i + 1], own, self.runs) >= cuts[i]).mean(
                axis=0
            )
        cls = np.divide(signal, background, np.ones(signal.shape), where=background > 0)
        floor = 1 / np.maximum(background * (self.toys + 1), 1)
        # The binomial bound on a ratio of two counts of which the first is 0.
        bound = BOUND_RISK ** (-1 / np.maximum(background * len(without), 1)) - 1
        return Tails(np.minimum(cls, 1), background, floor, np.minimum(bound, 1))

    def _run(self, truth: Floats, strengths: Floats, starts: Floats, stream: int) -> Floats:
        search = self.formulae.search
        task = RatioToys(search.problem, search.column, truth, strengths, starts)
        found = task.run(self.toys, self.seed, (stream,), self.running)
        self.failed += found.failed
        return found.bounded(strengths)

    def limits(self, alpha: float, guesses: Floats) -> tuple[Floats, Tails, Floats]:
        """Return the strengths that were tested, their CLs, and the six limits.

        A limit is infinite if CLs stays above `alpha`, and NaN if the toys are too few.
        """
        guesses = np.append(guesses[np.isfinite(guesses)], self.formulae.typical(guesses[1:]))
        points = np.geomspace(0.8 * guesses.min(), 1.3 * guesses.max(), 8)
        tails = self(points)

        def add(more: Floats) -> None:
            nonlocal points, tails
            order = np.argsort(points := np.append(points, more))
            both = zip(tails, self(more), strict=True)
            points, tails = points[order], Tails(*(np.vstack(each)[order] for each in both))

        for _ in range(8):
            if (tails.cls[0] <= alpha).any():
                add(points[:1] / 1.5)
            elif ((tails.cls[-1] > alpha) & (tails.floor[-1] < alpha)).any():
                add(points[-1:] * 1.5)
            else:
                break
        if math.isfinite(first := _crossing(points, tails.cls[:, 0], alpha)):
            add(first * np.array([0.9, 1.0, 1.1]))
        limits = np.array([_crossing(points, each, alpha) for each in tails.cls.T])
        observed, median = (np.interp(limits[i], points, tails.floor[:, i]) for i in (0, 3))
        if not median < alpha or np.isnan(limits[1:]).any():
            raise FitError(f"{self.toys} toys are too few to find where CLs is {alpha:.3g}")
        found = limits[0] if observed < alpha else math.nan
        return points, tails, np.append(found, np.sort(limits[1:]))


def _q_tilde(curve: ProfileCurve, strengths: Floats) -> tuple[Floats, Floats]:
    """Return the statistic on the data of `curve`, and the fitted point, at each strength."""
    found = curve.evaluate(strengths)
    rises = np.clip(found.total - curve.floor, 0, 1e6)
    return np.where(strengths > curve.centre, rises, 0), found.values


def _crossing(points: Floats, cls: Floats, alpha: float) -> float:
    """Fit a line to the logarithm of CLs about its last crossing.

    The result is infinite if CLs ends above `alpha`, and NaN if it is never above.
    """
    above = (cls > alpha).nonzero()[0]
    if not above.size or above[-1] == cls.size - 1:
        return math.inf if above.size else math.nan
    last = above[-1]
    near = (abs(np.log(points / points[last : last + 2].mean())) < 0.2) & (cls > alpha / 4)
    near[last : last + 2] = True
    heights = np.maximum(cls[near], alpha / 10)
    slope, offset = np.polyfit(points[near], np.log(heights / alpha), 1, w=np.sqrt(heights))
    root = -offset / slope if slope < 0 else points[last : last + 2].mean()
    return float(np.clip(root, points[near][0], points[near][-1]))
