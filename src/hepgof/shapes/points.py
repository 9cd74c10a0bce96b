"""Shapes and formulae as the prediction for measurements at given points."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.shapes.base import Curve, Grid, Shape, Values
from hepgof.shapes.custom import Custom
from hepgof.shapes.numerical import STEP, Formula, Numerical


@dataclass(frozen=True, eq=False, kw_only=True)
class Points(Grid):
    """Measurements ``y +- errors`` at `x`, with a bin around each for a shape to start from.

    Attributes
    ----------
    bins
        The bin of each point.
    seen
        Which points are not blind.
    shared
        The parameters of a formula that keep their names in a model.
    """

    x: Floats
    y: Floats
    errors: Floats
    bins: Ints
    seen: Bools
    shared: frozenset[str] = field(default_factory=frozenset)

    @classmethod
    def of(
        cls, x: Floats, y: Floats, errors: Floats, seen: Bools, shared: frozenset[str]
    ) -> "Points":
        """Lay bins from the first point to the last, parted halfway between neighbours."""
        places, bins = np.unique(x, return_inverse=True)
        ends = places[[0, -1]] if places.size > 1 else places[0] + np.array([0.0, 1.0])
        edges = np.concatenate([ends[:1], (places[1:] + places[:-1]) / 2, ends[1:]])
        members = np.bincount(bins, seen)
        counts = np.bincount(bins, abs(y) * seen) / np.maximum(members, 1) * np.diff(edges)
        # The rough fits expect Poisson counts, so the data are scaled to many of them.
        counts *= 1e6 / (counts.sum() or 1.0)
        return cls(
            edges, counts, members > 0, x=x, y=y, errors=errors, bins=bins, seen=seen, shared=shared
        )

    def lay(self, shape: Shape) -> Curve:
        """Return the value of `shape` at each point. A `Custom` one gets no yield."""
        if isinstance(shape, Custom):
            return shape.substituted(Pointwise(shape.formula, self))
        return Sampled(shape, self)


class Sampled(Curve):
    """A shape's density at the points. Its yield is its integral from the first to the last."""

    def __init__(self, shape: Shape, points: Points) -> None:
        curve = self.curve = shape.on(points)
        self.x, self.bins, self.code = points.x, points.bins, curve.code
        self.multimodal, self.shared, self.basis = curve.multimodal, curve.shared, curve.basis
        density = (points.counts / np.diff(points.edges))[points.bins]
        height = (abs(points.y) * points.seen).sum() or points.errors.sum()
        # What takes the shape's parameters from the scaled counts back to the measurements.
        self.units = np.ones(len(curve.parameters))
        self.units[[*curve.yields]] = height / (density[points.seen].sum() or 1.0)
        self.parameters = tuple(
            replace(each, start=each.start * unit, unit=each.unit * unit)
            for each, unit in zip(curve.parameters, self.units.tolist(), strict=True)
        )

    def __call__(self, values: Floats) -> Values:
        """Evaluate the shape at the points."""
        return self.curve.at(values, np.broadcast_to(self.x, (len(values), self.x.size)))

    def restarts(self, values: Floats, counts: Floats, expected: Floats) -> tuple[Ints, Floats]:
        """Pass the relative residuals on to the shape's own bins."""
        values = values / self.units
        binned = self.curve(values).total
        ratios = np.full(binned.shape, np.nan)
        ratios[:, self.bins] = counts / np.maximum(expected, 1e-300)
        rows, starts = self.curve.restarts(values, binned * np.clip(ratios, 0, 1e3), binned)
        return rows, starts * self.units


class Pointwise(Numerical):
    """A formula's own values at the points."""

    def __init__(self, formula: Formula, points: Points) -> None:
        self.points, self.shared = points, points.shared
        self.height = math.sqrt(np.mean((points.y**2 + points.errors**2)[points.seen]))
        super().__init__(
            formula, points.x[None], [self.height, self.height / (np.ptp(points.x) or 1)]
        )
        with np.errstate(all="ignore"):
            scales = self._scales()
            # One that has no effect at the start may gain it as the others move.
            scales = np.where(np.isinf(scales), np.maximum(abs(self.start), 1), scales)
            straight = [self._is_straight(i, scale) for i, scale in enumerate(scales)]
        self.straight = np.flatnonzero(straight).tolist()
        self.steps = np.where(straight, 1.0, STEP) * scales
        self.parameters = self._own_parameters(np.where(straight, np.inf, scales))

    def __call__(self, values: Floats) -> Values:
        """Evaluate at each row, and at a step to either side of it."""
        found = self._differences(self._predict, values, self.steps)
        return Values(found[:, 0], found[:, 1:])

    def _is_straight(self, column: int, scale: float) -> bool:
        rows = np.tile(self.start, (5, 1))
        rows[:, column] += 7.3 * scale * np.arange(-2, 3)
        if np.isfinite([self.low[column], self.high[column]]).any():
            return False
        found = self._predict(rows)
        return bool(abs(np.diff(found, 2, axis=0)).max() < 1e-10 * np.ptp(found, axis=0).max())

    def _predict(self, own: Floats) -> Floats:
        return self._evaluate(self.points.x[None], own)

    def _residuals(self, predictions: Floats) -> Floats:
        points = self.points
        return ((predictions - points.y) / points.errors)[:, points.seen]

    def _distance(self, before: Floats, after: Floats) -> float:
        return math.sqrt(np.mean((after - before) ** 2)) / self.height
