"""Sums of exponentials and of powers, whose likelihoods have several minima."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from hepgof.arrays import Floats, Ints, whole_number
from hepgof.compiled import kernel, plain
from hepgof.parameters import Parameter, free_yield
from hepgof.shapes.base import Curve, Grid, Shape, Values
from hepgof.shapes.swaps import propose_swaps

MAX_TERMS = 8
CANDIDATES = 49
"""The slopes that a restart may try, even in asinh: neighbours differ by about a third."""

FLAT = 1e-4
"""Slopes smaller than this are extrapolated from it: the closed form is 0/0 at zero."""


@dataclass(frozen=True, repr=False)
class Exponential(Shape):
    """A sum of exponentials with non-negative weights.

    Term ``k`` is ``exp(slope<k> * x)``, with ``norm<k>`` events in the range. A slope is
    per unit of the axis, and may have either sign.

    Parameters
    ----------
    terms
        The number of terms. There are twice as many parameters.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.fit(hepgof.spectrum(data, background=Exponential(2), blind=(120, 130)))
    >>> round(result.deviance), result.ndof
    (78, 66)
    """

    terms: int = 1

    def __post_init__(self) -> None:
        whole_number(self.terms, "the number of terms of Exponential", 1, MAX_TERMS)

    def __repr__(self) -> str:
        return f"Exponential({self.terms})"

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`."""
        exponent = Exponent("slope", float(np.ptp(grid.edges)), 0.0)
        return Mixture(grid, self.terms, partial(self._variable, grid), exponent)

    @staticmethod
    def _variable(grid: Grid, x: Floats) -> tuple[Floats, Floats | float]:
        return grid.unit(x), 1 / (grid.edges[-1] - grid.edges[0])


@dataclass(frozen=True, repr=False)
class PowerLaw(Shape):
    """A sum of powers with non-negative weights.

    Term ``k`` is ``x^power<k>``, with ``norm<k>`` events in the range.

    Parameters
    ----------
    terms
        The number of terms. There are twice as many parameters.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.fit(hepgof.spectrum(data, background=PowerLaw(), blind=(120, 130)))
    >>> round(result.deviance), result.ndof
    (80, 68)
    """

    terms: int = 1

    def __post_init__(self) -> None:
        whole_number(self.terms, "the number of terms of PowerLaw", 1, MAX_TERMS)

    def __repr__(self) -> str:
        return f"PowerLaw({self.terms})"

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid`, as exponentials in the logarithm of the axis."""
        grid.require_positive(self)
        exponent = Exponent("power", math.log(grid.edges[-1] / grid.edges[0]), 1.0)
        return Mixture(grid, self.terms, partial(self._variable, grid), exponent)

    @staticmethod
    def _variable(grid: Grid, x: Floats) -> tuple[Floats, Floats | float]:
        span = math.log(grid.edges[-1] / grid.edges[0])
        return np.log(x / grid.edges[0]) / span, 1 / (span * x)


class Exponent(NamedTuple):
    """A term's parameter ``p``, for which its slope in ``u`` is ``span * (p + offset)``."""

    name: str
    span: float
    offset: float

    def slope(self, parameter: Any) -> Any:
        """Return the slope in ``u``."""
        return self.span * (parameter + self.offset)

    def parameter(self, slope: Any) -> Any:
        """Return the parameter for a slope in ``u``."""
        return slope / self.span - self.offset


class Mixture(Curve):
    """A sum of terms ``exp(slope * u)``. `variable` gives ``u``, from 0 to 1, and ``du/dx``."""

    exponential = True

    def __init__(
        self,
        grid: Grid,
        terms: int,
        variable: Callable[[Floats], tuple[Floats, Floats | float]],
        exponent: Exponent,
    ) -> None:
        (middles,), (widths,) = grid.quadrature(1)
        self.variable, edges, (centres, stretch) = (
            variable,
            variable(grid.edges)[0],
            variable(middles),
        )
        self.exponent, self.multimodal = exponent, terms > 1
        self.yields = tuple(range(0, 2 * terms, 2))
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
        bounds, unit = (exponent.parameter(low), exponent.parameter(high)), 1 / exponent.span
        for k in range(terms):
            # Further terms start empty, to either side of the first.
            start = exponent.parameter(min(max(slope + 3 * k * (-1) ** k, low), high))
            self.parameters += (
                free_yield(f"norm{k + 1}", grid.events * (k == 0), grid.events),
                Parameter(f"{exponent.name}{k + 1}", start, *bounds, 2 * unit, unit=unit),
            )

    def __call__(self, values: Floats) -> Values:
        """Integrate each term in closed form."""
        return self._integrate(self._with_slopes(values), self.exponent.span)

    def _with_slopes(self, values: Floats) -> Floats:
        """Return `values` with the slope in ``u`` in place of each exponent."""
        values = values.copy()
        values[:, 1::2] = self.exponent.slope(values[:, 1::2])
        return values

    def _integrate(self, values: Floats, stretch: float) -> Values:
        """Integrate at yields and slopes; `stretch` multiplies the derivatives in the slopes."""
        slopes = values[:, 1::2].ravel()
        slopes = np.where(abs(slopes) < FLAT, FLAT, slopes)
        # Measured from the end at which a term is largest, nothing overflows.
        heights = np.column_stack([slopes, np.maximum(slopes, 0)]) @ self.exponents
        np.exp(heights, out=heights)
        found = Values(
            np.zeros((len(values), self.factor.size)), np.empty((*values.shape, self.factor.size))
        )
        _add_terms(plain(values), heights, self.exponents[0], self.factor, stretch, *found)
        return found

    def at(self, values: Floats, x: Floats) -> Values:
        """Evaluate each term over its integral from 0 to 1."""
        u, stretch = self.variable(x)
        yields, slopes = values[:, ::2, None], self.exponent.slope(values[:, 1::2, None])
        # The mean of u under each term, and its series where that is 0/0.
        steep = np.where(abs(slopes) < 1e-3, 1, slopes)
        mean = np.where(steep == slopes, -1 / np.expm1(-steep) - 1 / steep, 0.5 + slopes / 12)
        height = 1 / special.exprel(-abs(slopes))
        first = np.empty((*values.shape, x.shape[1]))
        terms = np.exp(slopes * (u[:, None] - (slopes > 0))) * height
        terms *= stretch[:, None] if isinstance(stretch, np.ndarray) else stretch
        first[:, ::2] = terms
        terms *= yields
        np.multiply(terms, self.exponent.span * (u[:, None] - mean), out=first[:, 1::2])
        return Values(terms.sum(axis=1), first)

    def _terms(self, slopes: Floats) -> Values:
        """Return a term with a yield of 1 for each slope."""
        return self._integrate(np.column_stack([np.ones(slopes.size), slopes]), 1.0)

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
        """Propose to replace one term by another, from a wide range of slopes."""
        values = self._with_slopes(values)
        terms = self._terms(values[:, 1::2].ravel()).first.reshape(*values.shape, -1)
        rows, starts = propose_swaps(
            values, terms, counts, expected, self.candidates, self.candidate_counts
        )
        starts[:, 1::2] = self.exponent.parameter(starts[:, 1::2])
        return rows, starts


@kernel
def _add_terms(
    values: Floats,
    heights: Floats,
    nodes: Floats,
    factor: Floats,
    stretch: float,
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
                1 / area,
                mean / area,
                slope - FLAT if abs(slope) < FLAT else 0.0,
            )
            for b in range(factor.size):
                change = (moment[b] - mean * share[b]) * scale
                share[b] = share[b] * scale + rest * change
                moment[b] = size * stretch * change
                counts[b] += size * share[b]
