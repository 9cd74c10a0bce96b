"""The likelihood of unbinned events.

A dataset has a fixed length, so that toys form a batch: narrow bins that cover the range,
then places for events in rising order. A place that is not taken holds a value below the
range. Events enter by the density at their exact positions, and the bins hold 0: they carry
the integral, keep the rate from going negative, and mark what is blind. Only Asimov data,
and the rare toy with more events than places, put counts into them.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.compiled import kernel, logarithm, plain
from hepgof.errors import InputError
from hepgof.models.likelihoods.base import Likelihood, Terms
from hepgof.models.likelihoods.poisson import POISSON
from hepgof.models.likelihoods.sampling import Uniforms, draw_counts, draw_multinomial
from hepgof.models.rates import Component, Rates

STIFFNESS = 1e5
"""Without the extended term, the variance of the total is this much below Poisson's."""

SUBDIVISIONS = 16
"""Toys are drawn from a density that is constant over this fraction of a bin."""

# Gauss-Legendre nodes in a bin, and the matrix that takes the density there to the
# coefficients of t, t^2 and t^3 in its integral up to the fraction t of the bin.
_NODES = (1 + np.polynomial.legendre.leggauss(3)[0]) / 2
_INTEGRAL = np.linalg.inv(np.vander(_NODES, increasing=True)).T / [1, 2, 3]


@dataclass(frozen=True, eq=False)
class Events(Likelihood):
    """Events between the first and the last of `edges`, with `places` for them.

    Attributes
    ----------
    prediction
        The rates and the parameter values that `given` was called with.
    """

    name: ClassVar[str] = "unbinned"
    tests: ClassVar[tuple[str, ...]] = ("ks", "ad")

    edges: Floats
    places: int
    extended: bool
    prediction: tuple[Component, Floats] | None = None

    @property
    def bins(self) -> int:
        """The number of narrow bins."""
        return self.edges.size - 1

    @property
    def vacant(self) -> float:
        """What a place without an event holds; never 0, which would mark it as unused."""
        return -float(abs(self.edges[0]) + np.ptp(self.edges))

    def dataset(self, events: Floats) -> Floats:
        """Lay out the observed events."""
        rest = np.full(self.places - events.size, self.vacant)
        return np.concatenate([np.zeros(self.bins), np.sort(events), rest])

    def arrange(self, rates: Component) -> Component:
        """Append the places, all vacant."""
        return _WithPlaces(rates, self.places, self.vacant)

    def given(self, rates: Component, points: Floats) -> "Events":
        """Return the likelihood with the density at `points`."""
        return replace(self, prediction=(rates, points))

    def terms(self, data: Floats, expected: Floats, exponential: bool) -> Terms:
        """Refuse: the counts in bins do not determine this likelihood."""
        raise InputError("unbinned data have no chi-square, which the penalty 'pvalue' needs")

    def expand(self, data: Floats, rates: Component, values: Floats) -> tuple[Terms, Rates]:
        """Return ``2 (nu - sum(ln f))``, over its value for a flat density with that total."""
        assert isinstance(rates, _WithPlaces)
        counts, x = data[:, : self.bins], data[:, self.bins :]
        cells, at = rates.inner(values), rates.inner(values, np.maximum(x, self.edges[0]))
        binned = POISSON.terms(counts, cells.total, rates.exponential)
        terms = Terms(binned.deviance, np.empty(data.shape), np.empty(data.shape))
        terms.slope[:, : self.bins], terms.weight[:, : self.bins] = binned.slope, binned.weight
        span, events = float(np.ptp(self.edges)), np.empty(len(data))
        _event_terms(
            plain(data), plain(at.total), self.edges[0], span, rates.exponential, events, *terms
        )
        total, first = (
            np.hstack([cells.total, at.total]),
            np.concatenate([cells.first, at.first], 2),
        )
        if not self.extended:
            # The last place, which is always vacant, holds the total to the events.
            seen = ~np.isnan(counts)
            events += np.nansum(counts, axis=1)
            total[:, -1] = (cells.total * seen).sum(axis=1)
            first[:, :, -1] = (cells.first * seen[:, None]).sum(axis=2)
            excess, weight = total[:, -1] - events, 2 * STIFFNESS / np.maximum(events, 1)
            terms.deviance[:] += weight * excess**2 / 2
            terms.slope[:, -1], terms.weight[:, -1] = weight * excess, weight
        return terms, Rates(total, cells.columns, first, None, cells.local)

    def sample(self, rng: Uniforms, expected: Floats, observed: Floats) -> Floats:
        """Draw events by inverting the cumulative."""
        size, cells = len(expected), np.maximum(expected[:, : self.bins], 0)
        if self.extended:
            counts = draw_counts(rng, cells.sum(axis=1, keepdims=True))[:, 0].astype(np.intp)
        else:
            counts = np.full(size, round(self.binned(observed[None]).sum()))
        fine = np.interp(
            np.arange(self.bins * SUBDIVISIONS + 1) / SUBDIVISIONS,
            np.arange(self.bins + 1),
            self.edges,
        )
        density = np.maximum(self._density((fine[1:] + fine[:-1]) / 2), 0)
        shares = density * np.diff(fine) * (cells[: len(density)] > 0).repeat(SUBDIVISIONS, axis=1)
        cumulative = np.pad(shares.cumsum(axis=1), [(0, 0), (1, 0)])

        room = self.places - 1
        taken = np.arange(self.places) < np.minimum(counts, room)[:, None]
        uniform = np.sort(np.where(taken, rng.random(taken.shape), 1), axis=1)
        data = np.zeros(expected.shape)
        for row, own in enumerate(np.broadcast_to(cumulative, (size, fine.size))):
            data[row, self.bins :] = np.interp(uniform[row] * own[-1], own, fine)
        data[:, : self.bins] = draw_multinomial(rng, np.maximum(counts - room, 0), cells)
        data[:, self.bins :][~taken] = self.vacant
        return data

    def _density(self, x: Floats) -> Floats:
        assert self.prediction
        rates, points = self.prediction
        with np.errstate(all="ignore"):
            return rates(points, np.broadcast_to(x, (len(points), x.size))).total

    @cached_property
    def _polynomials(self) -> Floats:
        """The cumulative within each bin, as a cubic that runs from 0 to 1."""
        nodes = self.edges[:-1, None] + np.diff(self.edges)[:, None] * _NODES
        density = np.nan_to_num(self._density(nodes.ravel())).clip(1e-300)
        cubic = density.reshape(-1, 3) @ _INTEGRAL
        return np.asarray((cubic / (cubic @ np.ones((3, 1)))).reshape(-1, self.bins, 3))

    def statistic(self, test: str, data: Floats, expected: Floats, used: Bools) -> Floats:
        """Return Kolmogorov's ``D`` or Anderson and Darling's ``A^2``, over the visible range."""
        cells = np.where(used, np.maximum(expected[:, : self.bins], 0), 0)
        cells /= np.maximum(cells.sum(axis=1, keepdims=True), 1e-300)
        above = np.zeros(cells.shape)
        above[:, :-1] = cells[:, :0:-1].cumsum(axis=1)[:, ::-1]
        result = np.empty(len(data))
        _distances(plain(data), self.edges, cells, above, self._polynomials, test == "ad", result)
        return result

    def binned(self, data: Floats) -> Floats:
        """Count the events in the narrow bins."""
        counts = data[:, : self.bins].copy()
        _fill(plain(data), self.edges, counts)
        return counts

    def pulls(self, data: Floats, expected: Floats) -> Floats:
        """Return Pearson's residuals of the narrow bins."""
        pulls = POISSON.pulls(self.binned(data), expected[:, : self.bins])
        return np.pad(pulls, [(0, 0), (0, self.places)])

    def precisions(self, expected: Floats) -> Floats:
        """Return those of the counts in the narrow bins."""
        return POISSON.precisions(expected)

    def significances(self, data: Floats, expected: Floats) -> Floats:
        """Return the significances of the counts in the narrow bins."""
        found = POISSON.significances(self.binned(data[None])[0], expected[: self.bins])
        return np.pad(found, (0, self.places))

    def positions(self, observed: Floats) -> Floats:
        """Return the events."""
        places = observed[self.bins :]
        return np.asarray(places[places >= self.edges[0]])

    @property
    def note(self) -> str:
        """What a heading should say about it."""
        return "extended unbinned likelihood" if self.extended else "unbinned likelihood"


class _WithPlaces(Component):
    """The rates of the narrow bins, followed by vacant places: the Asimov dataset."""

    def __init__(self, inner: Component, places: int, vacant: float) -> None:
        self.inner, self.places, self.vacant = inner, places, vacant
        self.exponential, self.multimodal = inner.exponential, inner.multimodal
        self.bins, self.width = inner.bins + places, inner.width

    def __call__(self, values: Floats, x: Floats | None = None) -> Rates:
        found = self.inner(values, x)
        if x is not None:
            return found
        total = np.hstack([found.total, np.full((len(values), self.places), self.vacant)])
        first = np.pad(found.first, [(0, 0), (0, 0), (0, self.places)])
        return found._replace(total=total, first=first, second=None)

    def restarts(
        self, values: Floats, counts: Floats, expected: Floats
    ) -> list[tuple[Ints, Floats]]:
        return self.inner.restarts(values, counts, expected)


@kernel
def _event_terms(
    data: Floats,
    density: Floats,
    low: float,
    span: float,
    exponential: bool,
    events: Floats,
    deviance: Floats,
    slope: Floats,
    weight: Floats,
) -> None:
    """Add ``-2 ln f`` for each event, and count them."""
    first = data.shape[1] - density.shape[1]
    for row in range(len(data)):
        count, logs, product = 0, 0.0, 1.0
        for i in range(density.shape[1]):
            f, place = density[row, i], first + i
            slope[row, place] = weight[row, place] = 0.0
            if data[row, place] < low:
                continue
            count, product = count + 1, product * max(f * span, 0.0)
            # One logarithm serves as many events as a float can hold the product of.
            if not 1e-100 < product < 1e100:
                logs, product = logs + math.log(product), 1.0
            slope[row, place] = -2 / f
            # For an exponential the bins already hold the expected curvature.
            weight[row, place] = (1e-4 if exponential else 2.0) / (f * f)
        flat = count * (math.log(count) - 1) if count else 0.0
        total = deviance[row] + 2 * (flat - logs - math.log(product))
        events[row], deviance[row] = count, total if total < math.inf else math.inf


@kernel
def _fill(data: Floats, edges: Floats, counts: Floats) -> None:
    bins = edges.size - 1
    for row in range(len(data)):
        b = 0
        for x in data[row, bins:]:
            if x >= edges[0]:
                while b < bins - 1 and x >= edges[b + 1]:
                    b += 1
                counts[row, b] += 1


@kernel
def _distances(
    data: Floats,
    edges: Floats,
    cells: Floats,
    above: Floats,
    cubics: Floats,
    anderson: bool,
    result: Floats,
) -> None:
    bins = edges.size - 1
    for row in range(len(data)):
        events, n = data[row, bins:], 0
        for x in events:
            n += x >= edges[0]
        b, below, total = 0, 0.0, 0.0
        for i in range(n):
            while b < bins - 1 and events[i] >= edges[b + 1]:
                b, below = b + 1, below + cells[row, b]
            t = (events[i] - edges[b]) / (edges[b + 1] - edges[b])
            share = t * (cubics[row, b, 0] + t * (cubics[row, b, 1] + t * cubics[row, b, 2]))
            lower = max(below + share * cells[row, b], 1e-300)
            if anderson:
                upper = max(above[row, b] + (1 - share) * cells[row, b], 1e-300)
                weighted = (2 * i + 1) * logarithm(lower) + (2 * (n - i) - 1) * logarithm(upper)
                total -= 1 + weighted / n
            else:
                total = max(total, (i + 1) / n - lower, lower - i / n)
        result[row] = total
