"""CLs by toys: one weighted set serves the background and every tested strength.

Half of the toys have no signal, and half have signals of several strengths. The small tail of a
signal lies where the background toys are many, so their weights give it precisely. If the data
lie below those, some toys have a negative signal, which takes them there. Toys that
cannot be weighted are drawn anew at each strength, from the same random numbers.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import interpolate, special

from hepgof.arrays import Floats
from hepgof.errors import FitError
from hepgof.methods.search.cls import SIGMAS, SMALLEST, Asymptotic, Tails, q_tilde
from hepgof.methods.search.hypotheses import Search
from hepgof.methods.search.strength_toys import StrengthToys
from hepgof.toys.densities import log_densities, weighable
from hepgof.toys.distinct import worths
from hepgof.toys.importance import Mixture, weighted_tail
from hepgof.toys.pvalues import DEVIANCE_TIE, require_few_failed, upper_bound
from hepgof.toys.runner import Running

REPLICAS = 64
"""Resamplings of the toys, which give an error to 9%."""

MAX_ROUNDS = 10
STRIDE = 1.5
"""The tested strengths reach out by this factor a round, so to 50 times the guesses in all."""

CLOSE = 1e-3, 0.03
"""From a strength this near, as a share of it, interpolation errs far less than the toys."""

CLOSE_UNWEIGHTED = 0.07
"""Each strength then costs new toys, and the limits are good to only 3%."""

DEFICIT = 1.5
"""Beyond this many standard deviations, under 7% of the background toys reach a deficit."""

DEPTHS = np.append(0, np.geomspace(0.1, 100, 200))
"""The negative signals that are tried on a deficit, in standard deviations, 4% apart."""


class _Sample(NamedTuple):
    """The toys at one strength, in rising order of their q-tilde.

    Attributes
    ----------
    signal, background
        The logarithms of their weights under each hypothesis.
    worth, doubt
        As from `worths`; 1 for toys that never repeat.
    with_signal
        Which of the two halves each is from.
    """

    statistic: Floats
    signal: Floats
    background: Floats
    worth: Floats
    doubt: Floats
    with_signal: Floats

    def take(self, rows: Any) -> "_Sample":
        return _Sample(*(each[rows] for each in self))

    def cuts(self, observed: float, background: Floats) -> Floats:
        """Return `observed`, and the quantiles of the bands for these `background` weights."""
        below = background.cumsum()
        bands = below.searchsorted(special.ndtr(-SIGMAS) * below[-1])
        return np.append(observed, self.statistic[bands])

    def cls(self, observed: float, replicas: int = 0) -> Floats:
        """Return a row of the six CLs, and one for each resampling by random halves."""
        own, rng, rows = self.take(self.worth > 0), np.random.default_rng(0), []
        weights, halves = np.exp([own.signal, own.background]) * own.worth, own.with_signal > 0
        signs = np.zeros(halves.size)
        for _ in range(1 + replicas):
            varied = weights * (1 + own.doubt * signs)
            first = own.statistic.searchsorted(own.cuts(observed, varied[1]) - DEVIANCE_TIE)
            signal, background = np.array([varied[:, i:].sum(axis=1) for i in first]).T
            rows.append(
                np.divide(signal, background, np.ones(6), where=(background > 0) & (first > 0))
            )
            # The number of toys of each hypothesis is fixed, so the signs balance in each.
            for half in (halves, ~halves) if replicas else ():
                signs[half] = rng.permutation(np.count_nonzero(half)) % 2 * 2.0 - 1
        return np.minimum(rows, 1)


class Limits(NamedTuple):
    """The strengths that were tested with their CLs, and the six limits with their errors.

    A limit is infinite if CLs stays above the level, and NaN if the toys are too few. Its
    error is then NaN.
    """

    points: Floats
    tails: Tails
    limits: Floats
    errors: Floats


class ByToys:
    """CLs from `toys` toys without signal and as many with, with nuisances profiled on the data.

    The signal toys lie where the data and the upper bands do, and at the strengths `near`.
    """

    def __init__(
        self, formulae: Asymptotic, near: Sequence[float], toys: int, seed: int, running: Running
    ) -> None:
        self.formulae, self.toys, self.seed, self.running = formulae, toys, seed, running
        self.search = search = formulae.search
        self.mixture, self.failed = None, 0
        self._samples: dict[float, tuple[_Sample, float]] = {}
        self._first: Mapping[str, Any] = {}
        self._own = float(toys)
        if weighable(search.problem):
            sigma = min(formulae.asimov.span(1.0)[1], *near)
            strengths = np.array([sigma, 2 * sigma, max(search.best, sigma / 2), *near])
            others = np.vstack([q_tilde(formulae.observed, strengths)[1], _deficits(search, sigma)])
            points = np.vstack([search.null.values, others])
            shares = np.append(len(others), np.ones(len(others)))
            self.mixture, self._own = Mixture(search.problem, points, shares), toys / len(others)

    def __call__(self, strengths: Floats) -> Tails:
        """Return CLs at each of `strengths`."""
        cls, bound = self._cls(strengths), np.full((strengths.size, 6), np.nan)
        for i, strength in enumerate(strengths.tolist()):
            sample, observed = self._samples[strength]
            cuts = sample.cuts(observed, np.exp(sample.background) * sample.worth)
            for k, cut in enumerate(cuts.tolist()):
                signal = weighted_tail(sample.statistic, sample.signal, cut)
                # Unweighted toys have a binomial error, however few they are.
                if not (signal.sound if self.mixture else signal.pvalue):
                    background = weighted_tail(sample.statistic, sample.background, cut).pvalue
                    # To what was seen, add what the toys of this strength could have missed.
                    most = signal.pvalue + 2 * signal.error + upper_bound(math.ceil(self._own))
                    bound[i, k] = most / max(background, most)
        return Tails(cls, bound)

    def replicas(self, strength: float) -> Floats:
        """Return the six CLs at a tested `strength`, for each resampling of the toys."""
        sample, observed = self._samples[strength]
        return sample.cls(observed, REPLICAS)[1:]

    def reaching(self, strength: float) -> int:
        """Return how many background toys are as far from a tested `strength` as the data."""
        sample, observed = self._samples[strength]
        beyond = sample.statistic >= observed - DEVIANCE_TIE
        return int(np.count_nonzero(beyond & (sample.background > -np.inf)))

    def limits(self, alpha: float, guesses: Floats) -> Limits:
        """Test strengths, from the `guesses` on, until one lies next to each crossing."""
        if self.toys * alpha < 2:
            raise FitError(f"{self.toys} toys are too few to find where CLs is {alpha:.3g}")
        points, new = np.empty(0), _apart(np.append(guesses, 1.3 * guesses.max()), [], 0.05)
        for _ in range(MAX_ROUNDS):
            self._cls(new)
            points = np.union1d(points, new)
            heights = _straightened(self._cls(points), alpha)
            limits = np.array([_crossing(points, each, alpha) for each in heights.T])
            sought = limits[int(not self.reaching(points[-1])) :]
            if not (
                new := _apart(np.minimum(sought, STRIDE * points[-1]), points, self._close())
            ).size:
                break
        tails, errors, replicas = self(points), np.full(6, np.nan), {}
        for k in np.isfinite(limits).nonzero()[0]:
            nearest = int(abs(points - limits[k]).argmin())
            if nearest not in replicas:
                replicas[nearest] = _straightened(self.replicas(points[nearest]), alpha)
            slope = _slope(points, heights[:, k], limits[k], alpha)
            errors[k] = replicas[nearest][:, k].std(ddof=1) / slope
        nearest = int(abs(points - min(limits[0], points[-1])).argmin())
        if tails.is_bound[nearest, 0] or self.reaching(points[nearest]) * alpha < 1:
            limits[0] = errors[0] = math.nan
        order = np.append(0, 1 + np.argsort(limits[1:], kind="stable"))
        return Limits(points, tails, limits[order], errors[order])

    def _close(self) -> float:
        """Return how near to a crossing it pays to test: about as near as the toys can tell."""
        if not self.mixture:
            return CLOSE_UNWEIGHTED
        sample, _ = next(iter(self._samples.values()))
        noise = np.exp(sample.background) * sample.worth * sample.doubt / sample.worth.size
        return float(np.clip(2 * math.sqrt(np.sum(noise**2)), *CLOSE))

    def _cls(self, strengths: Floats) -> Floats:
        if new := [each for each in strengths.tolist() if each not in self._samples]:
            observed, truths = q_tilde(self.formulae.observed, np.array(new))
            samples = self._weighted(truths, self.mixture) if self.mixture else self._plain(truths)
            self._samples.update(
                zip(new, zip(samples, observed.tolist(), strict=True), strict=True)
            )
        tested = [self._samples[each] for each in strengths.tolist()]
        return np.vstack([sample.cls(observed) for sample, observed in tested])

    def _weighted(self, tested: Floats, mixture: Mixture) -> list[_Sample]:
        """Fit the one set of toys at further points."""
        free, (null, signals) = not self._first, np.split(mixture.points, [1])
        halves = [self._run(each, tested, i, free) for i, each in enumerate((null, signals))]
        found = {key: np.concatenate([half[key] for half in halves]) for key in halves[0]}
        first = self._first = self._first or found
        worth = doubt = np.ones(2 * self.toys)
        if "labels" in first:
            worth, doubt = worths(first["labels"], first["chances"])
        return [
            self._sample(first, held, point, signal, found["null"], worth, doubt)
            for point, held, signal in zip(tested, found["held"].T, found["weights"].T, strict=True)
        ]

    def _plain(self, tested: Floats) -> list[_Sample]:
        """Fit the background toys at further points, and draw signal toys at each."""
        without = self._run(self.search.null.values, tested, 0, not self._first)
        self._first = self._first or without
        signal, ones = np.repeat([-np.inf, math.log(2)], self.toys), np.ones(2 * self.toys)
        samples = []
        for point, held in zip(tested, without["held"].T, strict=True):
            own = self._run(point[None], point[None], 1, True)
            free = {key: np.append(self._first[key], own[key]) for key in ("free", "best")}
            both = np.append(held, own["held"])
            samples.append(self._sample(free, both, point, signal, signal[::-1], ones, ones))
        return samples

    def _run(self, truths: Floats, tested: Floats, stream: int, free: bool) -> Mapping[str, Any]:
        search = self.search
        task = StrengthToys(search.problem, search.column, truths, tested, free, self.mixture)
        return task.run(self.toys, self.seed, (stream,), self.running).stacked

    def _sample(
        self, free: Mapping[str, Any], held: Floats, point: Floats, *weights: Floats
    ) -> _Sample:
        rises = held - free["free"]
        failed = np.isnan(rises)
        require_few_failed(int(failed.sum()), failed.size)
        self.failed = max(self.failed, int(failed.sum()))
        # A toy that wants more signal is no evidence against this strength.
        rises[(free["best"] > point[self.search.column]) | (rises < DEVIANCE_TIE)] = 0
        signal, background, worth, doubt = weights
        sample = _Sample(rises, signal, background, worth, doubt, np.repeat([0.0, 1.0], self.toys))
        order = np.argsort(rises, kind="stable")
        return sample.take(order[~failed[order]])


def _deficits(search: Search, sigma: float) -> Floats:
    """Return the negative signal that best describes a `DEFICIT` in the data, and half of it."""
    problem, null = search.problem, search.null.values
    if search.best > 0 or not all(part.likelihood.counts for part in problem.parts):
        return null[:0]
    points = null.repeat(DEPTHS.size, axis=0)
    points[:, search.column] = -sigma * DEPTHS
    # Toys and their densities alike take a negative rate as 0. An undefined one rules a point out.
    with np.errstate(invalid="ignore"):
        densities = log_densities(problem, problem.observed, points)[0]
    best = int(np.nan_to_num(densities, nan=-np.inf).argmax())
    if not densities[best] > densities[0] + DEFICIT**2 / 2:
        return null[:0]
    found = points[[best, best]]
    found[1, search.column] /= 2
    return found


def _apart(wanted: Floats, known: Floats | Sequence[float], share: float) -> Floats:
    """Return those of `wanted` that lie further than `share` from the `known` and each other."""
    new: list[float] = []
    for each in wanted.tolist():
        if all(abs(each - other) > share * each for other in (*known, *new)):
            new.append(each)
    return np.array(new)


def _straightened(cls: Floats | float, alpha: float) -> Floats:
    """Return CLs in standard deviations past `alpha`, which rise nearly in a straight line."""
    return np.asarray(special.ndtri(alpha / 2) - special.ndtri(np.maximum(cls, SMALLEST) / 2))


def _from_zero(points: Floats, heights: Floats, alpha: float) -> tuple[Floats, Floats]:
    """Add the strength of 0, where CLs is 1, and cap the heights of tails that no toy reached."""
    return np.append(0, points), np.append(_straightened(1, alpha), np.minimum(heights, 3))


def _crossing(points: Floats, heights: Floats, alpha: float) -> float:
    """Return the last strength at which `heights` rise through 0; infinite if they end below."""
    if heights[-1] < 0:
        return math.inf
    x, y = _from_zero(points, heights, alpha)
    last = (y < 0).nonzero()[0][-1]
    roots = interpolate.PchipInterpolator(x, y).roots(extrapolate=False)
    return float(np.clip(np.nanmax(roots, initial=0), x[last], x[last + 1]))


def _slope(points: Floats, heights: Floats, limit: float, alpha: float) -> float:
    """Return the slope of `heights` at `limit`, over a stretch that noise does not tilt."""
    x, y = _from_zero(points, heights, alpha)
    low, high = (
        (x < 0.9 * limit).nonzero()[0][-1],
        min(int(x.searchsorted(1.1 * limit)), x.size - 1),
    )
    return float(max(y[high] - y[low], 1e-3) / (x[high] - x[low]))
