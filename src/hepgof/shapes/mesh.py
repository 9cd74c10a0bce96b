"""Bins in several dimensions, and the points at which a transfer factor is taken."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.axes import Axis
from hepgof.errors import InputError
from hepgof.shapes.base import Curve, Grid, Shape, Values, gauss_legendre
from hepgof.shapes.product import Product

SLICES = 30
"""The most slices that a start is taken from: enough for any smooth shape."""

DEGENERATE = 1e-12
"""A singular value this far below the largest is rounding, in a matrix with balanced scales."""


class UndeterminedError(InputError):
    """A shape has more parameters than the bins can tell apart, and so has any that contains it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Mesh(Grid):
    """The bins of several `axes`, flattened. Positions have a first axis for the dimensions."""

    axes: tuple[Axis, ...]

    @property
    def ranges(self) -> Floats:
        """The two ends of each dimension."""
        return np.array([axis.edges[[0, -1]] for axis in self.axes])

    @property
    def volumes(self) -> Floats:
        """The size of each bin."""
        return np.asarray(self._boxes[1].prod(axis=0))

    @cached_property
    def _indices(self) -> Ints:
        return np.indices([len(axis) for axis in self.axes]).reshape(len(self.axes), -1)

    @cached_property
    def _boxes(self) -> tuple[Floats, Floats]:
        """The lower corner of each bin, and its widths."""
        pairs = list(zip(self.axes, self._indices, strict=True))
        lower = np.array([axis.edges[i] for axis, i in pairs])
        return lower, np.array([axis.edges[i + 1] for axis, i in pairs]) - lower

    def units(self, x: Floats) -> Sequence[Floats]:
        """Map each dimension's range onto [0, 1]."""
        return [(z - low) / (high - low) for z, (low, high) in zip(x, self.ranges, strict=True)]

    def quadrature(self, order: int) -> tuple[Floats, Floats]:
        """Return the product of Gauss-Legendre rules: ``(dimensions, nodes, bins)`` and weights."""
        nodes, weights = gauss_legendre(1 if self.centres else order)
        lower, widths = self._boxes
        picks = np.indices([nodes.size] * len(lower)).reshape(len(lower), -1, 1)
        positions = lower[:, None] + widths[:, None] * (1 + nodes[picks]) / 2
        return positions, (weights[picks] / 2).prod(axis=0) * self.volumes * self.factor

    def lay(self, shape: Shape) -> Curve:
        """Lay a shape whose parameters the visible bins determine."""
        curve = self.place(shape)
        if (counts := _determined(curve, self.visible))[0] < counts[1]:
            raise UndeterminedError(
                f"the bins that are valid and not blind determine only {counts[0]} of the "
                f"{counts[1]} parameters of {shape}: lower its order. A variable needs more "
                "distinct values than its order, and may not repeat another"
            )
        return curve

    def place(self, shape: Shape) -> Curve:
        """Lay a shape with a free yield."""
        return self._multivariate(shape).on(self)

    def place_signal(self, shape: Shape) -> Curve:
        """Lay a shape with the events that it states."""
        return self._multivariate(shape).as_signal(self)

    def _multivariate(self, shape: Shape) -> Shape:
        if not shape.multivariate:
            self.require_dimensions(shape, 1)
        return shape if shape.multivariate else Product(shape)

    def slices(self, dimension: int) -> tuple[Floats, Ints, Floats | None]:
        """Cut along one dimension, at the edges of its axis."""
        return self.axes[dimension].edges, self._indices[dimension], None


def _determined(curve: Curve, visible: Bools) -> tuple[int, int]:
    """Return the rank of the Jacobian of the parameters that only these bins see, and its rows."""
    specs = curve.parameters
    own = [not (p.fixed or p.constraint or p.origin or p.name in curve.shared) for p in specs]
    # A start may be a special point, at which a coefficient of 0 hides another parameter.
    moved = [
        min(p.start + 0.01 * (2 + np.sin(i)) * p.unit * free, (p.start + p.high) / 2)
        for i, (p, free) in enumerate(zip(specs, own, strict=True))
    ]
    with np.errstate(all="ignore"):
        slopes = curve(np.array([moved])).first[0][own][:, visible] if any(own) else np.empty(0)
    if not (slopes.size and np.isfinite(slopes).all()):
        return 0, 0
    for axis in (1, 0):
        slopes = slopes / (abs(slopes).max(axis=axis, keepdims=True) + np.finfo(float).tiny)
    sizes = np.linalg.svd(slopes, compute_uv=False)
    return int((sizes > DEGENERATE * sizes[0]).sum()), len(slopes)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ratios(Mesh):
    """Bins in which a shape is a ratio: its value at one point, which multiplies `factor`.

    Attributes
    ----------
    coordinates
        The point of each bin, ``(dimensions, bins)``. Their number need not be that of the axes.
    ends
        The range of each coordinate, ``(dimensions, 2)``.
    """

    coordinates: Floats
    ends: Floats

    relative = True

    @property
    def ranges(self) -> Floats:
        """The two ends of each coordinate."""
        return self.ends

    @property
    def volumes(self) -> Floats:
        """A ratio does not grow with the size of its bin."""
        return np.ones(self.counts.size)

    def quadrature(self, order: int) -> tuple[Floats, Floats]:
        """Return the one point of each bin."""
        return self.coordinates[:, None], (self.volumes * self.factor)[None]

    def lay(self, shape: Shape) -> Curve:
        """Return the ratio in each bin, started where it takes `factor` to the counts."""
        return Relative(super().lay(shape), self.volumes * self.factor)

    def slices(self, dimension: int) -> tuple[Floats, Ints, Floats | None]:
        """Cut along one coordinate, into slices of equal width."""
        x = self.coordinates[dimension]
        low, high = self.ranges[dimension]
        edges = np.linspace(low, high, min(np.unique(x).size, SLICES) + 1)
        return edges, np.searchsorted(edges[1:-1], x), x


class Relative(Curve):
    """A curve of events, per event of the `base` that it multiplies. Its yields become ratios."""

    def __init__(self, curve: Curve, base: Floats) -> None:
        self.curve, self.yields, self.code = curve, curve.yields, curve.code
        self.exponential, self.multimodal = curve.exponential, curve.multimodal
        self.shared, self.basis = curve.shared, curve.basis
        # The curve is proportional to its yields, so it may be given them in any unit.
        total = float(base.sum()) if curve.yields else 1.0
        self.inverse = np.divide(total, base, np.zeros(base.size), where=base > 0)
        self.units = np.where(np.isin(np.arange(len(curve.parameters)), curve.yields), total, 1.0)
        self.parameters = tuple(
            each
            if each.name in curve.shared
            else replace(each, start=each.start / unit, unit=each.unit / unit)
            for each, unit in zip(curve.parameters, self.units.tolist(), strict=True)
        )

    def __call__(self, values: Floats) -> Values:
        """Divide by the base."""
        total, first = self.curve(values)
        return Values(total * self.inverse, first * self.inverse)

    def restarts(self, values: Floats, counts: Floats, expected: Floats) -> tuple[Ints, Floats]:
        """Ask the curve, in events."""
        rows, starts = self.curve.restarts(values * self.units, counts, expected)
        return rows, starts / self.units
