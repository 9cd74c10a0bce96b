"""Sums of exponentials and of powers, whose likelihoods have several minima."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from hepgof.arrays import Floats, Ints, whole_number
from hepgof.compiled import kernel, plain
from hepgof.parameters import Parameter
from hepgof.shapes.base import Curve, Grid, Shape, Values

MAX_TERMS = 8
CANDIDATES = 49
FLAT = 1e-4
"""Slopes smaller than this are extrapolated from it: the closed form is 0/0 at zero."""


@dataclass(frozen=True, repr=False)
class Exponential(Shape):
    """A sum of exponentials with non-negative weights.

    Term ``k`` has the yield ``norm<k>`` and is ``exp(slope<k> * u)``, where ``u`` runs
    from 0 to 1 over the range. A slope may have either sign.

    Parameters
    ----------
    terms
        The number of terms. There are twice as many parameters.
    """

    terms: int = 1

    def __post_init__(self) -> None:
        whole_number(self.terms, "the number of terms of Exponential", 1, MAX_TERMS)

    def __repr__(self) -> str:
        return f"Exponential({self.terms})"

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        return Mixture(grid, self.terms, partial(self._variable, grid))

    @staticmethod
    def _variable(grid: Grid, x: Floats) -> tuple[Floats, Floats | float]:
        return grid.unit(x), 1 / (grid.edges[-1] - grid.edges[0])


@dataclass(frozen=True, repr=False)
class PowerLaw(Shape):
    """A sum of powers with non-negative weights.

    Term ``k`` has the yield ``norm<k>`` and is ``x^p`` with
    ``p = slope<k> / ln(high / low) - 1``, for a range from ``low`` to ``high``.

    Parameters
    ----------
    terms
        The number of terms. There are twice as many parameters.
    """

    terms: int = 1

    def __post_init__(self) -> None:
        whole_number(self.terms, "the number of terms of PowerLaw", 1, MAX_TERMS)

    def __repr__(self) -> str:
        return f"PowerLaw({self.terms})"

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`, as exponentials in the logarithm of the axis."""
        grid.require_positive(self)
        return Mixture(grid, self.terms, partial(self._variable, grid))

    @staticmethod
    def _variable(grid: Grid, x: Floats) -> tuple[Floats, Floats | float]:
        span = math.log(grid.edges[-1] / grid.edges[0])
        return np.log(x / grid.edges[0]) / span, 1 / (span * x)


class Mixture(Curve):
    """A sum of terms ``exp(slope * u)``. `variable` gives ``u``, from 0 to 1, and its slope."""

    exponential = True

    def __init__(
        self, grid: Grid, terms: int, variable: Callable[[Floats], tuple[Floats, Floats | float]]
    ) -> None:
        (middles,), (widths,) = grid.quadrature(1)
        self.variable, edges, (centres, stretch) = (
            variable,
            variable(grid.edges)[0],
            variable(middles),
        )
        self.events, self.multimodal = grid.events, terms > 1
        nodes = centres if grid.centres else edges
        self.exponents = np.array([nodes, -np.ones(nodes.size)])
        self.factor = widths * stretch if grid.centres else grid.factor * np.ones(widths.size)
        # At these slopes a term is all in the first bin, or in the last.
        low, high = -14 / edges[1], 14 / (1 - edges[-2])
        slope = self._best_slope(grid, low, high)
        reach = np.arcsinh([low - slope, high - slope])
        self.candidates = np.clip(
            slope + np.sinh(np.linspace(reach[0], reach[1], CANDIDATES)), low, high
        )
        self.candidate_counts = self._terms(self.candidates).total if terms > 1 else edges
        self.parameters = tuple(
            parameter
            for k in range(terms)
            for parameter in (
                Parameter(f"norm{k + 1}", float(k == 0), 0.0),
                Parameter(
                    f"slope{k + 1}", min(max(slope + 3 * k * (-1) ** k, low), high), low, high, 2.0
                ),
            )
        )

    def __call__(self, values: Floats) -> Values:
        """Integrate each term in closed form."""
        slopes = values[:, 1::2].ravel()
        slopes = np.where(abs(slopes) < FLAT, FLAT, slopes)
        # Measured from the end at which a term is largest, nothing overflows.
        heights = np.column_stack([slopes, np.maximum(slopes, 0)]) @ self.exponents
        np.exp(heights, out=heights)
        found = Values(
            np.zeros((len(values), self.factor.size)), np.empty((*values.shape, self.factor.size))
        )
        _add_terms(plain(values), heights, self.exponents[0], self.factor, self.events, *found)
        return found

    def at(self, values: Floats, x: Floats) -> Values:
        """Evaluate each term over its integral from 0 to 1."""
        u, stretch = self.variable(x)
        yields, slopes = values[:, ::2, None], values[:, 1::2, None]
        # The mean of u under each term, and its series where that is 0/0.
        steep = np.where(abs(slopes) < 1e-3, 1, slopes)
        mean = np.where(steep == slopes, -1 / np.expm1(-steep) - 1 / steep, 0.5 + slopes / 12)
        height = self.events / special.exprel(-abs(slopes))
        first = np.empty((*values.shape, x.shape[1]))
        terms = np.exp(slopes * (u[:, None] - (slopes > 0))) * height
        terms *= stretch[:, None] if isinstance(stretch, np.ndarray) else stretch
        first[:, ::2] = terms
        terms *= yields
        np.multiply(terms, u[:, None] - mean, out=first[:, 1::2])
        return Values(terms.sum(axis=1), first)

    def _terms(self, slopes: Floats) -> Values:
        """Return a term with a yield of 1 for each slope."""
        return self(np.column_stack([np.ones(slopes.size), slopes]))

    def _best_slope(self, grid: Grid, low: float, high: float) -> float:
        """Find the best slope of a single term, roughly, on grids that close in on it."""
        ends, counts = np.arcsinh([low, high]), grid.counts + grid.visible / grid.counts.size
        for _ in range(3):
            trials = np.linspace(ends[0], ends[1], 17)
            with np.errstate(all="ignore"):
                shares = self._terms(np.sinh(trials)).total * grid.visible
                shares = np.nan_to_num(shares / shares.sum(axis=1, keepdims=True))
            best = int(np.argmax(np.log(shares + 1e-300) @ counts))
            ends = trials[[max(best - 1, 0), min(best + 1, 16)]]
        return float(np.sinh(trials[best]))

    def restarts(self, values: Floats, counts: Floats, expected: Floats) -> tuple[Ints, Floats]:
        """Propose to replace one term by another, from a wide range of slopes.

        For each term and each candidate slope, a weighted linear fit of the residuals
        predicts the gain, with the other terms free to adjust. A term that is empty or
        repeats another costs nothing to replace, so this also grows the sum from one term.
        """
        size, yields = len(values), values[:, ::2]
        weight = np.where(np.isnan(counts), 0, 1 / np.maximum(expected, 1e-12))
        residual = np.nan_to_num(counts - expected)
        present = np.repeat(yields > 0, 2, axis=1)[:, :, None]
        basis = (
            self._terms(values[:, 1::2].ravel()).first.reshape(size, values.shape[1], -1) * present
        )
        vectors = np.concatenate([basis, residual[:, None]], axis=1)
        weighted = vectors * weight[:, None]
        gram = weighted @ vectors.transpose(0, 2, 1)
        cross = (weighted.reshape(-1, counts.shape[1]) @ self.candidate_counts.T).reshape(
            size, -1, CANDIDATES
        )
        # Only a bad fit can hide a much lower minimum behind a term that matters.
        doubt = 0.5 + 0.15 * np.maximum(gram[:, -1, -1:] - 2 * counts.shape[1], 0)
        squares = weight @ self.candidate_counts.T**2
        swaps = [self._swap(k, values, gram, cross, squares, doubt) for k in range(yields.shape[1])]
        gains, starts = (np.stack(each, axis=1) for each in zip(*swaps, strict=True))
        # For each candidate keep the best term to give up, then take the two best peaks.
        term, gain = (
            gains.argmax(axis=1),
            np.pad(gains.max(axis=1), [(0, 0), (1, 1)], constant_values=-np.inf),
        )
        peaks = np.where(
            (gain[:, 1:-1] > gain[:, :-2]) & (gain[:, 1:-1] >= gain[:, 2:]), gain[:, 1:-1], -np.inf
        )
        best = np.argsort(-peaks, axis=1)[:, :2]
        heights = np.take_along_axis(peaks, best, axis=1)
        rows, rank = ((heights > 1e-3) & (heights > 0.3 * heights[:, :1])).nonzero()
        picked = best[rows, rank]
        return rows, starts[rows, term[rows, picked], picked]

    def _swap(
        self, k: int, values: Floats, gram: Floats, cross: Floats, squares: Floats, doubt: Floats
    ) -> tuple[Floats, Floats]:
        """Return the gain and the start from giving up term `k` for each candidate."""
        own, lost = 2 * k, values[:, 2 * k, None]
        kept = [i for i in range(values.shape[1]) if i // 2 != k]
        # What is to be described is the residual plus the term that is given up.
        overlap = gram[:, kept, -1] + lost * gram[:, kept, own]
        matrix = gram[:, kept][:, :, kept]
        matrix += np.eye(len(kept)) * (1e-10 * matrix + 1e-100)
        solved = np.linalg.solve(
            matrix, np.concatenate([overlap[:, :, None], cross[:, kept]], axis=2)
        )
        direct, through = solved[:, :, :1], solved[:, :, 1:]
        loss = (
            lost * (2 * gram[:, own, -1:] + lost * gram[:, own, own, None])
            - (overlap[:, None] @ direct)[:, 0]
        )
        pull = cross[:, -1] + lost * cross[:, own] - (overlap[:, None] @ through)[:, 0]
        stiffness = np.maximum(
            squares - (cross[:, kept] * through).sum(axis=1), 1e-9 * squares + 1e-100
        )
        added = np.clip(pull / stiffness, 0, lost + 0.5 * values[:, ::2].max(axis=1, keepdims=True))
        win = added * (2 * pull - added * stiffness)
        # The grid of slopes is coarse, so a distant candidate gets the benefit of the doubt.
        position = np.searchsorted(self.candidates, values[:, own + 1])[:, None] - 0.5
        distant = abs(np.arange(CANDIDATES) - position) > 3
        gain = np.where(added > 0, win + distant * np.minimum(0.15 * win, doubt) - loss, -np.inf)

        starts = np.repeat(values[:, None], CANDIDATES, axis=1)
        change = (direct - through * added[:, None]).transpose(0, 2, 1)
        yields, slopes = kept[::2], kept[1::2]
        starts[:, :, yields] = np.maximum(
            starts[:, :, yields] + change[:, :, ::2], 0.2 * starts[:, :, yields]
        )
        reach = 1 + 0.3 * abs(starts[:, :, slopes])
        starts[:, :, slopes] += np.clip(
            change[:, :, 1::2] / (starts[:, :, yields] + 1e-300), -reach, reach
        )
        starts[:, :, own], starts[:, :, own + 1] = added, self.candidates
        return gain, starts


@kernel
def _add_terms(
    values: Floats,
    heights: Floats,
    nodes: Floats,
    factor: Floats,
    events: float,
    total: Floats,
    first: Floats,
) -> None:
    """Turn each term's `heights` at the edges, or at the centres, into counts and derivatives."""
    shift = nodes.size - factor.size
    upper_nodes, lower = nodes[shift:], float(shift)
    for row in range(len(values)):
        for k in range(0, values.shape[1], 2):
            height = heights[(row * values.shape[1] + k) // 2]
            upper, share, moment, counts = (
                height[shift:],
                first[row, k],
                first[row, k + 1],
                total[row],
            )
            area = mean = 0.0
            for b in range(factor.size):
                share[b] = (upper[b] - lower * height[b]) * factor[b]
                moment[b] = (upper[b] * upper_nodes[b] - lower * height[b] * nodes[b]) * factor[b]
                area, mean = area + share[b], mean + moment[b]
            size, slope = values[row, k], values[row, k + 1]
            scale, mean, rest = (
                events / area,
                mean / area,
                slope - FLAT if abs(slope) < FLAT else 0.0,
            )
            for b in range(factor.size):
                change = (moment[b] - mean * share[b]) * scale
                share[b] = share[b] * scale + rest * change
                moment[b] = size * change
                counts[b] += size * share[b]
