"""Products of one-dimensional shapes, each along its own axis."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.errors import InputError
from hepgof.expressions import Quantity
from hepgof.parameters import Parameter, merge_parameters
from hepgof.shapes.base import Curve, Grid, Shape, Values


class Product(Shape):
    """One shape along each axis, multiplied: ``Product(f, g)``, or ``f * g``, is ``f(x) g(y)``.

    As a background it has one yield, the first shape's. Each further shape is normalised, and
    so has one parameter fewer than on its own. Parameters start with ``x.``, ``y.`` and ``z.``.
    As a signal, its events are the product of the peaks' events.

    Parameters
    ----------
    *shapes
        One-dimensional shapes, in the order of the axes.

    Examples
    --------
    >>> import hist
    >>> data = hist.Hist.new.Reg(3, 0, 3).Reg(2, 0, 2).Double()
    >>> data[...] = [[400, 200], [200, 100], [100, 50]]
    >>> model = hepgof.spectrum(data, background=Exponential() * Polynomial(1))
    >>> model.parameters
    ['spectrum.x.norm1', 'spectrum.x.slope1', 'spectrum.y.c1']
    >>> round(hepgof.fit(model).deviance, 3)
    0.0
    """

    multivariate = True

    def __init__(self, *shapes: Shape) -> None:
        if not shapes or not all(isinstance(each, Shape) for each in shapes):
            raise InputError(f"a product needs one shape for each axis, not {shapes!r}")
        for each in shapes:
            each.require_exact("a product")
        nested = (each.shapes if isinstance(each, Product) else (each,) for each in shapes)
        self.shapes: tuple[Shape, ...] = tuple(each for group in nested for each in group)

    def __repr__(self) -> str:
        return " * ".join(map(repr, self.shapes))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Product) and self.shapes == other.shapes

    def __hash__(self) -> int:
        return hash(self.shapes)

    @property
    def events(self) -> Quantity:
        """As a signal, its events at ``mu = 1``."""
        stated = (getattr(each, "events", None) for each in self.shapes)
        return math.prod(each for each in stated if each is not None)

    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid` as a background."""
        return self._laid(grid, signal=False)

    def as_signal(self, grid: Grid) -> Curve:
        """Lay the shape on `grid` as a peak."""
        return self._laid(grid, signal=True)

    def _laid(self, grid: Grid, *, signal: bool) -> Curve:
        grid.require_dimensions(self, len(self.shapes))
        sides = [Side(each, grid, i, signal=signal) for i, each in enumerate(self.shapes)]
        return Separable(sides, grid, signal=signal)


class Side:
    """A shape along one dimension of a grid, started from the projection of the data.

    Attributes
    ----------
    held
        If it is normalised, the yield that is no parameter: the largest at the start.
    kept
        The positions of the curve's other parameters.
    """

    def __init__(self, shape: Shape, grid: Grid, dimension: int, *, signal: bool) -> None:
        edges, self.bins, self.x = grid.slices(dimension)
        self.members = np.eye(edges.size - 1)[self.bins]
        exposure = (grid.quadrature(1)[1][0] * grid.visible) @ self.members
        seen = exposure > 0
        counts = np.diff(edges) * (grid.counts @ self.members) / np.where(seen, exposure, np.inf)
        own = Grid(edges, counts * grid.events / (counts.sum() or 1.0), seen, grid.centres)
        self.curve = shape.as_signal(own) if signal else shape.on(own)
        self.start = np.array([each.start for each in self.curve.parameters])
        self.normalised = dimension > 0 and not signal
        yields = self.curve.yields if self.normalised else ()
        self.held = max(yields, key=lambda i: self.start[i], default=None)
        self.kept = [i for i in range(self.start.size) if i != self.held]

    def whole(self, values: Floats) -> Floats:
        """Return all the curve's parameters, given those that are kept."""
        whole = np.tile(self.start, (len(values), 1))
        whole[:, self.kept] = values
        return whole

    def __call__(self, values: Floats) -> Values:
        """Return its factor in each bin of the grid."""
        whole = self.whole(values)
        if self.x is None:
            total, first = self.curve(whole)
        else:
            total, first = self.curve.at(whole, np.broadcast_to(self.x, (len(whole), self.x.size)))
        first = first[:, self.kept]
        if self.normalised:
            norm = total.sum(axis=1, keepdims=True)
            total = total / norm
            first = (first - total[:, None] * first.sum(axis=2, keepdims=True)) / norm[:, None]
        bins = self.bins if self.x is None else slice(None)
        return Values(total[:, bins], first[:, :, bins])

    def restarts(self, values: Floats, counts: Floats, expected: Floats) -> tuple[Ints, Floats]:
        """Show the curve the relative residuals of the projection."""
        whole = self.whole(values)
        found = np.nan_to_num(counts) @ self.members
        wanted = np.where(np.isnan(counts), 0, expected) @ self.members
        binned = self.curve(whole).total
        ratios = found / np.where(wanted > 0, wanted, np.nan)
        rows, starts = self.curve.restarts(whole, binned * ratios, binned)
        if self.held is not None:
            present = starts[:, self.held] > 0
            rows, starts = rows[present], starts[present]
            starts[:, self.curve.yields] *= self.start[self.held] / starts[:, [self.held]]
        return rows, starts[:, self.kept]


class Separable(Curve):
    """The product of some sides."""

    def __init__(self, sides: Sequence[Side], grid: Grid, *, signal: bool) -> None:
        curves = [side.curve for side in sides]
        self.sides, self.factor = sides, grid.factor
        self.exponential = any(curve.exponential for curve in curves)
        self.multimodal = any(curve.multimodal for curve in curves)
        self.shared = frozenset().union(*(curve.shared for curve in curves))
        self.code = tuple(each for curve in curves for each in curve.code)
        named = [
            [self._named(side.curve.parameters[i], dimension) for i in side.kept]
            for dimension, side in enumerate(sides)
        ]
        self.parameters = tuple(merge_parameters(each for own in named for each in own))
        names = [each.name for each in self.parameters]
        self.columns = [[names.index(each.name) for each in own] for own in named]
        if any(curve.basis is not None for curve in curves):
            self.basis = np.eye(len(names))
            for side, own in zip(sides, self.columns, strict=True):
                if side.curve.basis is not None:
                    self.basis[np.ix_(own, own)] = side.curve.basis[np.ix_(side.kept, side.kept)]
        self.yields = curves[0].yields
        if not signal:
            start = self(np.array([[each.start for each in self.parameters]])).total[0]
            self._rescale(grid.events / (float(start[grid.visible].sum()) or grid.events), grid)

    def _rescale(self, ratio: float, grid: Grid) -> None:
        """Multiply the start by `ratio`: by a constant if it is relative, else by the yields."""
        if grid.relative:
            self.factor = self.factor * ratio
            return
        self.parameters = tuple(
            replace(p, start=min(max(p.start * ratio, p.low), p.high))
            if i in self.yields and p.declared is None
            else p
            for i, p in enumerate(self.parameters)
        )

    def _named(self, parameter: Parameter, dimension: int) -> Parameter:
        if parameter.name in self.shared or len(self.sides) == 1:
            return parameter
        axis = "xyz"[dimension] if len(self.sides) <= len("xyz") else f"x{dimension}"
        return replace(parameter, name=f"{axis}.{parameter.name}")

    def __call__(self, values: Floats) -> Values:
        """Apply the product rule."""
        found = [side(values[:, own]) for side, own in zip(self.sides, self.columns, strict=True)]
        total = math.prod((each.total for each in found), start=np.ones((1, 1)) * self.factor)
        first = np.zeros((len(values), len(self.parameters), total.shape[1]))
        for one, own in zip(found, self.columns, strict=True):
            others = (each.total for each in found if each is not one)
            first[:, own] += one.first * math.prod(others, start=np.ones((1, 1)))[:, None]
        return Values(total, first * self.factor)

    def restarts(self, values: Floats, counts: Floats, expected: Floats) -> tuple[Ints, Floats]:
        """Gather those of each side, with the other sides as they are."""
        found = []
        for side, own in zip(self.sides, self.columns, strict=True):
            if side.curve.multimodal:
                rows, moved = side.restarts(values[:, own], counts, expected)
                found.append((rows, values[rows]))
                found[-1][1][:, own] = moved
        return np.concatenate([rows for rows, _ in found]), np.vstack([x for _, x in found])
