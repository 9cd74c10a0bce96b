"""Expected counts with their derivatives, and how the parts of a channel add up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.compiled import dot, kernel, plain, routine


class Rates(NamedTuple):
    """Expected counts, or a factor of them, for a batch of parameter values.

    In a factor, an axis along which nothing changes may have a length of 1.

    Attributes
    ----------
    total
        Shape ``(batch, bins)``.
    columns
        The parameter that each row of `first` belongs to: one list for the whole
        batch, or one per member of it. A parameter may stand twice.
    first
        The derivatives, of shape ``(batch, columns, bins)``.
    second
        Each parameter's own second derivative, where it helps the fitter.
    local
        The derivatives for the parameters that act on a single bin, ``(batch, slots)``.
    """

    total: Floats
    columns: Ints
    first: Floats
    second: Floats | None = None
    local: Floats | None = None


class Slots(NamedTuple):
    """The parameter and the bin of each column of a region's `Rates.local`."""

    columns: Ints
    bins: Ints


PullBack = Callable[[Floats, Floats], None]
"""Given the slope of the deviance in each bin, adds to a gradient."""


def chain(rates: Rates, slots: Slots, slope: Floats, gradient: Floats) -> None:
    """Apply the chain rule through the bins, to the derivatives in `rates`."""
    add_products(plain(rates.first), by_row(rates.columns, len(slope)), slope, gradient)
    if rates.local is not None:
        gradient[:, slots.columns] += rates.local * slope.take(slots.bins, axis=1)


def by_row(columns: Ints, size: int) -> Ints:
    """Return `Rates.columns` with a row for each member of the batch."""
    return columns[None].repeat(size, axis=0) if columns.ndim == 1 else columns


@kernel
def add_products(derivatives: Floats, columns: Ints, slope: Floats, result: Floats) -> None:
    """Add to the `columns` of `result` the product of their derivatives with `slope`."""
    for row in range(len(columns)):
        for c in range(columns.shape[1]):
            result[row, columns[row, c]] += dot(derivatives[row, c], slope[row])


class Place(NamedTuple):
    """Where a component's share goes in `rates`: its rows, and its first column."""

    rates: Rates
    rows: Ints
    column: int = 0


class Component(ABC):
    """A part of the expected counts, as a function of all the model's parameters.

    Attributes
    ----------
    bins, width
        The shape of `Rates.first` for one row.
    slots
        The width of `Rates.local`, which is that of the whole region; 0 without any.
    exponential
        Whether the rates grow exponentially with the parameters, not linearly.
    curved
        Whether it gives second derivatives.
    multimodal
        Whether it offers `restarts`.
    """

    bins: int
    width: int
    slots: int = 0
    exponential: bool = False
    curved: bool = False
    multimodal: bool = False

    @abstractmethod
    def __call__(self, values: Floats, x: Floats | None = None) -> Rates:
        """Evaluate at each row of `values`: in the bins or, if it is made of shapes, at `x`."""

    def total(self, values: Floats) -> Floats:
        """Return the counts alone, for a component that can spare their derivatives."""
        return self(values).total

    def linearise(self, values: Floats, slots: Slots) -> tuple[Floats, PullBack]:
        """Return the counts, and what applies the chain rule to them. It may spare the Jacobian."""
        rates = self(values)
        return rates.total, partial(chain, rates, slots)

    def add(self, place: Place, values: Floats, x: Floats | None) -> None:
        """Evaluate, and add the result to that of a larger component."""
        found, whole = self(values, x), place.rates
        own = place.rows, slice(place.column, place.column + self.width)
        whole.total[place.rows] += found.total
        whole.columns[own], whole.first[own] = found.columns, found.first
        if whole.second is not None and found.second is not None:
            whole.second[own] = found.second
        if whole.local is not None and found.local is not None:
            whole.local[place.rows] += found.local

    def restarts(
        self, values: Floats, counts: Floats, expected: Floats
    ) -> list[tuple[Ints, Floats]]:
        """Given local minima, return rows that may have a lower one, each with a whole start."""
        return []


class Composite(Component):
    """A component made of others, which write straight into one result."""

    def __init__(self, parts: Sequence[Component], bins: int) -> None:
        self.parts, self.bins, self.slots = parts, bins, max(part.slots for part in parts)
        self.width = sum(part.width for part in parts)
        self.exponential = any(part.exponential for part in parts)
        self.curved = any(part.curved for part in parts)
        self.multimodal = any(part.multimodal for part in parts)

    def __call__(self, values: Floats, x: Floats | None = None) -> Rates:
        """Allocate the result, and `add` to it."""
        shape = len(values), self.width, self.bins if x is None else x.shape[1]
        rates = Rates(
            np.zeros(shape[::2]),
            np.empty(shape[:2], dtype=np.intp),
            np.empty(shape),
            np.zeros(shape) if self.curved else None,
            np.zeros((len(values), self.slots)) if self.slots else None,
        )
        self.add(Place(rates, np.arange(len(values))), values, x)
        return rates

    def restarts(
        self, values: Floats, counts: Floats, expected: Floats
    ) -> list[tuple[Ints, Floats]]:
        """Gather those of the parts."""
        parts = (part for part in self.parts if part.multimodal)
        return [found for part in parts for found in part.restarts(values, counts, expected)]


class Sum(Composite):
    """Components that are all present."""

    def add(self, place: Place, values: Floats, x: Floats | None) -> None:
        """Add the counts and stack the derivatives."""
        rates, rows, column = place
        for part in self.parts:
            part.add(Place(rates, rows, column), values, x)
            column += part.width


class Switch(Composite):
    """Alternatives, of which the parameter in `column` picks one for each row."""

    def __init__(self, parts: Sequence[Component], bins: int, column: int) -> None:
        super().__init__(parts, bins)
        self.column, self.width = column, max(part.width for part in parts)

    def _picked(self, values: Floats) -> list[tuple[Component, Ints]]:
        picks = values[:, self.column]
        rows = [(part, (picks == i).nonzero()[0]) for i, part in enumerate(self.parts)]
        return [(part, these) for part, these in rows if these.size]

    def add(self, place: Place, values: Floats, x: Floats | None) -> None:
        """Evaluate each alternative on its rows, padding the derivatives with zeros."""
        rates, _, column = place
        for part, these in self._picked(values):
            rows, own = place.rows[these], values.take(these, axis=0)
            part.add(Place(rates, rows, column), own, None if x is None else x[these])
            if part.width < self.width:
                rest = rows, slice(column + part.width, column + self.width)
                rates.columns[rest], rates.first[rest] = self.column, 0

    def restarts(
        self, values: Floats, counts: Floats, expected: Floats
    ) -> list[tuple[Ints, Floats]]:
        """Gather those of the alternatives that are picked."""
        return [
            (rows[within], starts)
            for part, rows in self._picked(values)
            if part.multimodal
            for within, starts in part.restarts(values[rows], counts[rows], expected[rows])
        ]


_ONE = Rates(np.ones((1, 1)), np.empty(0, dtype=np.intp), np.empty((1, 0, 1)))


class Product(Composite):
    """Factors that multiply; `local_bins` is the bin of each of the region's slots."""

    def __init__(self, parts: Sequence[Component], bins: int, local_bins: Ints) -> None:
        if len(parts) > 2:
            parts = [parts[0], Product(parts[1:], bins, local_bins)]
        super().__init__(parts, bins)
        self.local_bins = local_bins
        # Beside a shape, a factor's second derivatives cost more than they help.
        self.curved = parts[0].curved

    def add(self, place: Place, values: Floats, x: Floats | None) -> None:
        """Evaluate the one or two factors, and apply the product rule."""
        left = self.parts[0](values, x)
        right = self.parts[1](values, x) if len(self.parts) > 1 else _ONE
        whole, rows, column = place
        totals = plain(left.total), plain(right.total)
        _multiply(*totals, plain(left.first), plain(right.first), rows, column, *whole[:3:2])
        middle = column + left.first.shape[1]
        own = slice(None) if rows.size == len(whole.total) else rows
        whole.columns[own, column:middle] = left.columns
        whole.columns[own, middle : column + self.width] = right.columns
        if whole.second is not None and left.second is not None:
            whole.second[own, column:middle] = left.second * right.total[:, None]
        for one, other in ((left, right), (right, left)):
            if whole.local is not None and one.local is not None:
                whole.local[own] += one.local * other.total.take(self.local_bins, 1, mode="clip")


@kernel
def _multiply(
    left: Floats,
    right: Floats,
    left_first: Floats,
    right_first: Floats,
    rows: Ints,
    start: int,
    total: Floats,
    first: Floats,
) -> None:
    """Add ``left * right`` to `rows`. An input with a single row serves them all."""
    middle = start + left_first.shape[1]
    for i in range(rows.size):
        row, a, b = rows[i], left[i % len(left)], right[i % len(right)]
        _product(a, b, total[row], True)
        for c in range(left_first.shape[1]):
            _product(left_first[i % len(left_first), c], b, first[row, start + c], False)
        for c in range(right_first.shape[1]):
            _product(a, right_first[i % len(right_first), c], first[row, middle + c], False)


@routine
def _product(a: Floats, b: Floats, result: Floats, add: bool) -> None:
    """Set `result` to ``a * b``, or `add` that. Either may be one number for all bins."""
    if a.size < b.size:
        a, b = b, a
    if a.size == 1:
        for i in range(result.size):
            result[i] = (result[i] if add else 0.0) + a[0] * b[0]
    elif b.size == 1:
        factor = b[0]
        for i in range(result.size):
            result[i] = (result[i] if add else 0.0) + a[i] * factor
    else:
        for i in range(result.size):
            result[i] = (result[i] if add else 0.0) + a[i] * b[i]
