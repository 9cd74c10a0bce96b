"""What any fit of a peak to its simulation needs: a start, and room for stray entries."""

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.shapes.base import Curve, Grid, Values

PEDESTAL = 1e-12
"""The share of the events that lies flat. It takes over from a Gaussian at about 7 widths."""

CORE = 0.3829
"""The share of a Gaussian within half a width of its mean: an interval one width long."""


def core(grid: Grid) -> tuple[float, float]:
    """Return a peak's place and width, from the shortest interval that holds its `CORE`.

    Unlike moments, these take no notice of tails and outliers.
    """
    counts = grid.counts + PEDESTAL * grid.events  # The cumulative must rise to be inverted.
    cumulative = np.append(0, counts.cumsum()) / counts.sum()
    below = np.linspace(0, 1 - CORE, 202)[1:-1]
    low, high = np.interp([below, below + CORE], cumulative, grid.edges)
    best = np.argmin(high - low)
    return float(low[best] + high[best]) / 2, float(high[best] - low[best])


class OnPedestal(Curve):
    """A peak above a flat `PEDESTAL`.

    Without it, one entry far from the peak has a likelihood that underflows, or that drags the
    width along. With it, the entry still counts against the fit, by about 40 in deviance.
    """

    def __init__(self, peak: Curve, grid: Grid) -> None:
        self.peak, self.parameters, self.yields = peak, peak.parameters, peak.yields
        self.exponential, self.multimodal = peak.exponential, peak.multimodal
        self.shared, self.basis = peak.shared, peak.basis
        self.height = PEDESTAL * grid.events / float(np.ptp(grid.edges))
        self.counts = self.height * np.diff(grid.edges) * grid.factor

    def __call__(self, values: Floats) -> Values:
        """Integrate the peak and the pedestal."""
        total, first = self.peak(values)
        return Values(total + self.counts, first)

    def at(self, values: Floats, x: Floats) -> Values:
        """Evaluate the peak and the pedestal."""
        total, first = self.peak.at(values, x)
        return Values(total + self.height, first)

    def restarts(self, values: Floats, counts: Floats, expected: Floats) -> tuple[Ints, Floats]:
        """Ask the peak."""
        return self.peak.restarts(values, counts, expected)
