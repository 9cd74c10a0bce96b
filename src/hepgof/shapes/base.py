"""What every shape has in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.compiled import add_up, kernel, plain
from hepgof.errors import InputError
from hepgof.parameters import Parameter

MAX_NODES = 10_000_000
"""The most points at which a function of several variables is tried: 80 MB an array."""


@dataclass(frozen=True, eq=False)
class Grid:
    """The bins that a shape is laid on, with the data that it takes its start from.

    Attributes
    ----------
    counts
        The data, with 0 where `visible` is false.
    centres
        Whether a bin's integral is replaced by its width times the value at its centre.
    factor
        What each bin's integral is multiplied by.
    relative
        Whether a shape on it is a ratio, and not a number of events.
    """

    edges: Floats
    counts: Floats
    visible: Bools
    centres: bool = False
    factor: Floats | float = 1.0

    relative: ClassVar[bool] = False

    @property
    def ranges(self) -> Floats:
        """The two ends of each dimension."""
        return self.edges[None, [0, -1]]

    @property
    def volumes(self) -> Floats:
        """The size of each bin."""
        return np.diff(self.edges)

    @cached_property
    def events(self) -> float:
        """The typical size of a background's yield: the visible events, or 1 if there is none."""
        return float(self.counts.sum()) or 1.0

    def lay(self, shape: "Shape") -> "Curve":
        """Return `shape` as a function of its parameters alone."""
        return self.place(shape)

    def place(self, shape: "Shape") -> "Curve":
        """Lay a shape with a free yield, as events in each bin."""
        return shape.on(self)

    def place_signal(self, shape: "Shape") -> "Curve":
        """Lay a shape with the events that it states."""
        return shape.as_signal(self)

    def slices(self, dimension: int) -> tuple[Floats, Ints, Floats | None]:
        """Cut along one dimension.

        Return the edges, the slice that each bin lies in, and each bin's position if a shape
        is taken there and not integrated.
        """
        return self.edges, np.arange(self.counts.size), None

    def guess_events(self, shape: "Shape") -> float:
        """Return a start for the yield of a background peak: the events that lie under it."""
        curve = shape.as_signal(self)
        shares = curve(np.array([[each.start for each in curve.parameters]])).total[0]
        # The projection of the data onto the peak, which is exact if there is nothing else.
        overlap = float(shares @ self.counts / ((shares**2) @ self.visible + 1e-300))
        return min(overlap, 10 * self.events) or 1.0

    def unit(self, x: Floats) -> Floats:
        """Map the range onto [0, 1], which makes a shape independent of the axis's unit."""
        return (x - self.edges[0]) / (self.edges[-1] - self.edges[0])  # type: ignore[no-any-return]

    def units(self, x: Floats) -> Sequence[Floats]:
        """Map each dimension's range onto [0, 1]."""
        return [self.unit(x)]

    def quadrature(self, order: int) -> tuple[Floats, Floats]:
        """Return Gauss-Legendre nodes and weights, each of shape ``(order, bins)``."""
        nodes, weights = gauss_legendre(1 if self.centres else order)
        half = np.diff(self.edges) / 2
        return self.edges[:-1] + half * (1 + nodes[:, None]), half * weights[:, None] * self.factor

    def sufficient_order(self, function: Callable[[Floats], Floats]) -> int:
        """Return the lowest order that integrates `function` over every bin to 3e-7."""

        def integrals(order: int) -> Floats:
            nodes, weights = self.quadrature(order)
            return np.asarray((function(nodes) * weights).sum(axis=0))

        with np.errstate(all="ignore"):
            for order in (2, 3, 4, 6, 8, 12, 16, 24, 32, 48):
                dimensions = len(self.ranges)
                if dimensions > 1 and (2 * order + 1) ** dimensions * self.counts.size > MAX_NODES:
                    return order
                rough, fine = integrals(order), integrals(2 * order + 1)
                if np.allclose(rough, fine, rtol=3e-7, atol=1e-15 * abs(fine).sum()):
                    return order
        return 96 if dimensions == 1 else order

    def require_dimensions(self, shape: object, variables: int) -> None:
        """Refuse a shape with another number of variables."""
        if variables != (dimensions := len(self.ranges)):
            advice = (
                f": give an order for each, as in Polynomial({(1,) * dimensions}), multiply one "
                "shape for each, or project the histogram, as in h.project(0); for a family, pass "
                f"dimensions={dimensions}"
            )
            raise InputError(
                f"{shape} has {variables} variable{'s' * (variables > 1)}, and the data have "
                f"{dimensions}{advice * (variables < dimensions)}"
            )

    def require_positive(self, shape: object) -> None:
        """Refuse a range on which powers and logarithms are not defined."""
        if self.edges[0] <= 0:
            raise InputError(f"{shape} needs an axis above 0; this one starts at {self.edges[0]:g}")


@cache
def gauss_legendre(order: int) -> tuple[Floats, Floats]:
    """Return the nodes and weights on [-1, 1]."""
    return np.polynomial.legendre.leggauss(order)


class Values(NamedTuple):
    """Expected counts ``(batch, bins)``, and derivatives ``(batch, parameters, bins)``.

    What is the same for the whole batch may have a single row.
    """

    total: Floats
    first: Floats


def normalised(integrals: Floats, events: Floats, whole: Floats | None = None) -> Values:
    """Scale a function to `events` and make that yield its first parameter.

    `integrals` holds the function and then its derivatives, along its middle axis.
    It is overwritten. If it holds densities, `whole` holds the integrals over the bins.
    """
    total, integrals = np.empty(integrals.shape[::2]), plain(integrals)
    _normalise(integrals, integrals if whole is None else plain(whole), plain(events), total)
    return Values(total, integrals)


@kernel
def _normalise(integrals: Floats, whole: Floats, events: Floats, total: Floats) -> None:
    for row in range(len(total)):
        function, inverse = integrals[row, 0], 1 / add_up(whole[row, 0])
        for k in range(1, integrals.shape[1]):
            derivative, mean = integrals[row, k], add_up(whole[row, k]) * inverse
            scale = inverse * events[row]
            for b in range(function.size):
                derivative[b] = (derivative[b] - mean * function[b]) * scale
        for b in range(function.size):
            function[b] *= inverse
            total[row, b] = function[b] * events[row]


class Curve(ABC):
    """A shape laid on a `Grid`.

    Attributes
    ----------
    parameters
        Its parameters, which start from a rough fit to the grid's data.
    exponential
        Whether it is closer to exponential than to linear in them.
    multimodal
        Whether it offers `restarts`.
    shared
        The parameters that keep their names in a model, so that channels share them.
    yields
        The positions of the parameters that count events: scaling them all scales the curve.
    basis
        If it is fitted in other coordinates than physicists write it in, the matrix that
        takes the former to the latter. `parameters` then start in the former.
    code
        The functions of a user's that it calls.
    """

    parameters: tuple[Parameter, ...] = ()
    exponential: bool = False
    multimodal: bool = False
    shared: frozenset[str] = frozenset()
    yields: tuple[int, ...] = ()
    basis: Floats | None = None
    code: tuple[object, ...] = ()

    @abstractmethod
    def __call__(self, values: Floats) -> Values:
        """Integrate over the bins, for each row of parameter `values`."""

    def at(self, values: Floats, x: Floats) -> Values:
        """Return the events per unit of the axis at each row of `x`, for that row of `values`."""
        raise InputError("a histogram has no value at a point: use a shape")

    def arguments(self, values: Floats) -> list[dict[str, float]]:
        """Return by name what each of its terms is given at one point."""
        return [{p.name: float(x) for p, x in zip(self.parameters, values, strict=True)}]

    def restarts(self, values: Floats, counts: Floats, expected: Floats) -> tuple[Ints, Floats]:
        """Given local minima, return the rows that may have a lower one, and starts for it.

        `counts` and `expected` are those of the whole channel, with NaN in `counts`
        for bins that are not used.
        """
        return np.empty(0, dtype=np.intp), values[:0]


class Shape(ABC):
    """A function of one variable or several, before it is given bins and data.

    Shapes of one variable multiply, as ``f * g``, into a `Product` over several axes.

    Examples
    --------
    >>> shapes = [PowerLaw(), Bernstein(3), Gaussian(125, 1.5)]
    >>> all(isinstance(each, Shape) for each in shapes)
    True
    """

    multivariate: ClassVar[bool] = False
    """Whether `on` can take a grid of several dimensions."""

    exact: bool = True
    """Whether it is free of a statistical error of its own."""

    def require_exact(self, outer: str) -> None:
        """Refuse to be part of another shape, which would drop that error."""
        if not self.exact:
            raise InputError(f"{self} has a statistical error, and cannot stand inside {outer}")

    def __add__(self, other: Any) -> "Shape":
        raise InputError(f"only peaks add with +: put {self} and {other} into a list")

    def __mul__(self, factor: "Shape") -> "Shape":
        from hepgof.shapes.product import Product

        return Product(self, factor) if isinstance(factor, Shape) else NotImplemented

    @abstractmethod
    def on(self, grid: Grid) -> Curve:
        """Lay the shape on `grid` as a background, whose yield is free."""

    def as_signal(self, grid: Grid) -> Curve:
        """Lay the shape on `grid` with the events that it states."""
        raise InputError(f"a signal is a peak or a histogram, and {self} is a background shape")

    @property
    def resolution(self) -> float:
        """The width of its narrowest feature, if that is known before any fit."""
        return math.inf


class Fixed(Curve):
    """Counts that no parameter changes, and the curve that they came from, if any."""

    def __init__(self, counts: Floats, source: Curve | None = None) -> None:
        self.counts, self.source, self.code = counts, source, source.code if source else ()

    def at(self, values: Floats, x: Floats) -> Values:
        """Ask the source."""
        return self.source.at(values, x) if self.source else super().at(values, x)

    def __call__(self, values: Floats) -> Values:
        """Return the counts."""
        return Values(self.counts[None], np.empty((1, 0, self.counts.size)))
