"""CLs as a function of the signal strength, by the asymptotic formulae."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from hepgof.arrays import Bools, Floats
from hepgof.errors import FitError
from hepgof.fitting.roots import find_roots
from hepgof.fitting.search import profile
from hepgof.methods.intervals.curve import ProfileCurve
from hepgof.methods.search.hypotheses import Search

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
    cls
        CLs as it was found, however poorly.
    bound
        An upper bound in its place where it is too small to be found; otherwise NaN.
    """

    cls: Floats
    bound: Floats

    @property
    def is_bound(self) -> Bools:
        """Where only the bound may be quoted."""
        return ~np.isnan(self.bound)

    @property
    def quoted(self) -> Floats:
        """CLs, or an upper bound on it where it is too small to be found."""
        return np.where(self.is_bound, self.bound, self.cls)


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
        (q, _), (asimov, _) = q_tilde(self.observed, strengths), q_tilde(self.asimov, strengths)
        distance = np.sqrt(asimov)[:, None]
        beyond = (q + asimov) / (2 * np.sqrt(np.maximum(asimov, 1e-12)))
        root = np.column_stack([np.where(q <= asimov, np.sqrt(q), beyond), distance - SIGMAS])
        background = special.log_ndtr(distance - root)
        cls = np.exp(special.log_ndtr(-root) - background)
        return Tails(cls, np.where(cls < SMALLEST, SMALLEST, np.nan))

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


def q_tilde(curve: ProfileCurve, strengths: Floats) -> tuple[Floats, Floats]:
    """Return the statistic on the data of `curve`, and the fitted point, at each strength."""
    found = curve.evaluate(strengths)
    rises = np.clip(found.total - curve.floor, 0, 1e6)
    return np.where(strengths > curve.centre, rises, 0), found.values
