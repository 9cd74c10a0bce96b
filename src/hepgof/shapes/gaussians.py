"""Sums of Gaussians as a family, whose likelihood has a minimum at every fluctuation."""

import math
from dataclasses import dataclass

import numpy as np

from hepgof.arrays import Floats, Ints, whole_number
from hepgof.compiled import kernel, plain, routine
from hepgof.parameters import Parameter, free_yield
from hepgof.shapes.base import Curve, Grid, Shape, Values
from hepgof.shapes.mixture import MAX_TERMS
from hepgof.shapes.peaks import Gaussian
from hepgof.shapes.projection import projected
from hepgof.shapes.simulated import OnPedestal, core

UNIT = Gaussian(0, 1)
WIDER = 1.5
"""The ratio of neighbouring candidates' widths. Between two, a term keeps 98% of its gain."""

MOST_MEANS = 150
"""The candidates of one width, which bounds the table however fine the bins are."""

RIVAL, MARGIN = 0.5, 1.0
"""A candidate is tried if it promises this share of the best gain, less this margin."""

STRAY = 100.0
"""A bin with this many times its expectation is beyond a score test."""

FAR = 12.0
"""So many widths from its mean, a term has fallen to 1e-31, which is lost on the pedestal."""

NARROW = 0.4
"""Where a bin's width times ``|t| + 2`` is less, the series for its integral is right to 1e-11."""


@dataclass(frozen=True, repr=False)
class Gaussians(Shape):
    """A sum of Gaussians with non-negative weights, which finds its own starting values.

    Term ``k`` has ``norm<k>`` events in all, ``mean<k>`` within the range, and ``sigma<k>``.
    No term is narrower than a tenth of the data's core, nor than half a bin unless the core
    is. `hepgof.fit_peak` turns the fitted sum into a signal.

    Parameters
    ----------
    terms
        The number of terms. There are three times as many parameters.

    Examples
    --------
    >>> simulated = hepgof.examples.higgs()["central"]["ggH"]
    >>> len(hepgof.fit(hepgof.spectrum(simulated, background=Gaussians(2))).values)
    6
    """

    terms: int = 1

    def __post_init__(self) -> None:
        whole_number(self.terms, "the number of terms of Gaussians", 1, MAX_TERMS)

    def __repr__(self) -> str:
        return f"Gaussians({self.terms})"

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        return OnPedestal(GaussianSum(grid, self.terms), grid)


class GaussianSum(Curve):
    """The terms, each with its yield, mean and width in turn."""

    def __init__(self, grid: Grid, terms: int) -> None:
        self.grid, self.multimodal, self.yields = grid, terms > 1, tuple(range(0, 3 * terms, 3))
        (mean, sigma), ends = core(grid), grid.edges[[0, -1]].tolist()
        self.middles = (grid.edges[1:] + grid.edges[:-1]) / 2
        self.factor = np.ones(self.middles.size) * grid.factor
        low = max(sigma / 10, min(np.diff(grid.edges).min(), sigma) / 2)
        high = 2 * (ends[1] - ends[0])
        for k in range(terms):
            # Further terms start empty, so that a start from a lower order is that order's fit.
            width = min(sigma * 2**k, high)
            self.parameters += (
                free_yield(f"norm{k + 1}", grid.events * (k == 0), grid.events),
                Parameter(f"mean{k + 1}", mean, ends[0], ends[1], sigma, unit=sigma),
                Parameter(f"sigma{k + 1}", width, low, high, sigma, unit=sigma),
            )
        if self.multimodal:
            widths = np.geomspace(low, high, 2 + int(np.log(high / low) / np.log(WIDER)))
            self.candidates = np.vstack([self._places(mean, each) for each in widths])
            self.table = self(self.candidates).total
            # The best of each band of widths is tried, since they lead to different minima.
            band = np.digitize(self.candidates[:, 2] / sigma, [0.35, 0.9, 2.5])
            self.bands = [np.flatnonzero(band == each) for each in np.unique(band)]

    def _places(self, centre: float, width: float) -> Floats:
        """Return terms of one event and this `width`, a width apart wherever there are data."""
        steps = np.rint((self.middles[self.grid.counts > 0] - centre) / width)
        steps = np.unique(np.concatenate([steps - 1, steps, steps + 1, [0]]))
        steps = steps[np.argsort(abs(steps))[:MOST_MEANS]]
        means = np.unique(np.clip(centre + width * steps, *self.grid.edges[[0, -1]]))
        return np.column_stack([np.ones(means.size), means, np.full(means.size, width)])

    def __call__(self, values: Floats) -> Values:
        """Integrate each term in closed form."""
        if self.grid.centres:
            nodes, weights = self.grid.quadrature(1)
            total, first = self.at(values, nodes)
            return Values(total * weights, first * weights)
        bins = self.middles.size
        total, first = np.zeros((len(values), bins)), np.zeros((*values.shape, bins))
        _integrate(plain(values), plain(self.grid.edges), self.factor, total, first)
        return Values(total, first)

    def at(self, values: Floats, x: Floats) -> Values:
        """Evaluate each term."""
        events, mean, sigma = (values[:, i::3, None] for i in range(3))
        offsets = x[:, None] - mean
        density, t = UNIT.density(offsets, sigma), offsets / sigma
        slope = events * density / sigma
        first = np.stack([density, slope * t, slope * (t**2 - 1)], axis=2)
        return Values((events * density).sum(axis=1), first.reshape(*values.shape, -1))

    def restarts(self, values: Floats, counts: Floats, expected: Floats) -> tuple[Ints, Floats]:
        """Propose to put another term in the place of the one that the fit needs least."""
        used, counts = ~np.isnan(counts), np.nan_to_num(counts)
        # A bin that expects far less than an entry must not outweigh all the others.
        entry = counts.min(axis=1, keepdims=True, where=counts > 0, initial=self.grid.events)
        weight = used / np.maximum(expected, entry / 10)
        first, rows = self(values).first, np.arange(len(values))
        first *= np.repeat(values[:, ::3] > 0, 3, axis=1)[..., None]

        # Wald's test: dropping a term costs its yield squared over that yield's variance.
        gram = (first * weight[:, None]) @ first.transpose(0, 2, 1)
        gram += np.eye(values.shape[1]) * (1e-10 * gram + 1e-100)
        costs = np.empty(values[:, ::3].shape)
        for k, norm in enumerate(self.yields):
            kept = np.delete(np.arange(values.shape[1]), [norm + 1, norm + 2])
            variance = np.linalg.inv(gram[:, kept[:, None], kept])[:, norm, norm]
            costs[:, k] = values[:, norm] ** 2 / variance
        spare = 3 * costs.argmin(axis=1)[:, None] + np.arange(3)
        own, cost = values[rows[:, None], spare], costs.min(axis=1)

        residual = counts - expected + own[:, :1] * first[rows, spare[:, 0]]
        first[rows[:, None], spare] = 0
        pull, stiffness = projected(first, np.zeros(values.shape), weight, residual, self.table)
        events = values[:, ::3].sum(axis=1, keepdims=True)
        size = np.clip(pull / stiffness, 0, events / 2)
        gain = size * (2 * pull - size * stiffness)
        least = np.maximum(RIVAL * np.maximum(gain.max(axis=1), cost) - MARGIN, 0)

        proposals = [self._strays(counts * (counts > STRAY * expected))]
        for band in self.bands:
            best = band[gain[:, band].argmax(axis=1)]
            term = self.candidates[best]
            term[:, 0] = size[rows, best]
            same = (own[:, 0] > 0) & (abs(term - own)[:, 1:] < own[:, 2:] / 3).all(axis=1)
            tried = (gain[rows, best] > least) & ~same
            proposals.append((rows[tried], term[tried]))
        rows, terms = (np.concatenate(each) for each in zip(*proposals, strict=True))

        # The other terms make room, so that the sum keeps its events.
        starts, left = values[rows], (events - own[:, :1])[rows]
        starts[:, ::3] *= (events[rows] - terms[:, :1]).clip(0) / np.where(left > 0, left, 1)
        np.put_along_axis(starts, spare[rows], terms, axis=1)
        return rows, starts

    def _strays(self, counts: Floats) -> tuple[Ints, Floats]:
        """Return the rows that have such `counts`, and for each a term with their moments."""
        rows = np.flatnonzero(counts.any(axis=1))
        events = counts[rows].sum(axis=1)
        mean = counts[rows] @ self.middles / events
        variance = (counts[rows] * (self.middles - mean[:, None]) ** 2).sum(axis=1) / events
        return rows, np.column_stack([events, mean, np.sqrt(variance)])


@kernel
def _integrate(values: Floats, edges: Floats, factor: Floats, total: Floats, first: Floats) -> None:
    """Add each term to the zeros in `total`, and its derivatives to those in `first`."""
    for row in range(len(values)):
        for k in range(0, values.shape[1], 3):
            events, mean, inverse = values[row, k], values[row, k + 1], 1 / values[row, k + 2]
            b = (edges[0] - mean) * inverse
            right = _height(b)
            for i in range(factor.size):
                a, left, b = b, right, (edges[i + 1] - mean) * inverse
                if b < -FAR or a > FAR:
                    right = 0.0
                    continue
                right = _height(b)
                share, slope = factor[i] * _share(a, b, left, right), factor[i] * events * inverse
                total[row, i] += events * share
                first[row, k, i] = share
                first[row, k + 1, i] = slope * (left - right)
                first[row, k + 2, i] = slope * (a * left - b * right)


@routine
def _height(t: float) -> float:
    return math.exp(-0.5 * t * t) / math.sqrt(2 * math.pi)


@routine
def _share(a: float, b: float, left: float, right: float) -> float:
    """Return the integral of the unit Gaussian from `a` to `b`, given its height at both.

    A narrow bin takes the Euler-Maclaurin series, which is far cheaper than the error function.
    """
    h = b - a
    if h * (abs(a) + 2) < NARROW:
        return h * (left * (0.5 - h * _ends(a, h * h)) + right * (0.5 + h * _ends(b, h * h)))
    # The nearer tail stays precise on both sides.
    unit = math.copysign(math.sqrt(0.5), a + b)
    return abs(math.erfc(a * unit) - math.erfc(b * unit)) / 2


@routine
def _ends(t: float, h2: float) -> float:
    """Return the sum of ``B(2k) / (2k)! h^(2k - 2) He(2k - 1, t)`` for ``k`` from 1 to 4."""
    u = t * t
    third, fifth, seventh = u - 3, (u - 10) * u + 15, ((u - 21) * u + 105) * u - 105
    higher = fifth * (1 / 30240) - h2 * seventh * (1 / 1209600)
    return t * (1 / 12 - h2 * (third * (1 / 720) - h2 * higher))
