"""Expected counts with their derivatives, and how the parts of a channel add up."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.compiled import kernel, plain, routine
from hepgof.shapes.base import Curve

NONE = np.empty(0, dtype=np.intp)


class Rates(NamedTuple):
    """Expected counts for a batch of parameter values.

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
        The derivatives for parameters that act on a single bin, ``(batch, locals)``.
    """

    total: Floats
    columns: Ints
    first: Floats
    second: Floats | None
    local: Floats


class Place(NamedTuple):
    """Where a component's share goes in `rates`: its rows, first column and first local."""

    rates: Rates
    rows: Ints
    column: int = 0
    local: int = 0


class Component(ABC):
    """A part of the expected counts, as a function of all the model's parameters.

    Attributes
    ----------
    bins, width
        The shape of `Rates.first` for one row.
    local_columns, local_bins
        The parameter and the bin of each column of `Rates.local`.
    exponential
        Whether the rates grow exponentially with the parameters, not linearly.
    curved
        Whether it gives second derivatives.
    """

    bins: int
    width: int
    local_columns: Ints = NONE
    local_bins: Ints = NONE
    exponential: bool = False
    curved: bool = False

    @abstractmethod
    def __call__(self, values: Floats, x: Floats | None = None) -> Rates:
        """Evaluate at each row of `values`: in the bins or, if it is made of shapes, at `x`."""

    def add(self, place: Place, values: Floats, x: Floats | None) -> None:
        """Evaluate, and add the result to that of a larger component."""
        found, whole = self(values, x), place.rates
        own = place.rows, slice(place.column, place.column + self.width)
        whole.total[place.rows] += found.total
        whole.columns[own], whole.first[own] = found.columns, found.first
        if whole.second is not None and found.second is not None:
            whole.second[own] = found.second
        whole.local[place.rows, place.local : place.local + found.local.shape[1]] = found.local

    def curves(self, values: Floats) -> Iterator[tuple["Shaped", Ints]]:
        """Yield each shape in use, with the rows of `values` that use it."""
        yield from ()


class Assembled(Component):
    """A component whose pieces write straight into one result."""

    def __call__(self, values: Floats, x: Floats | None = None) -> Rates:
        """Allocate the result, and `add` to it."""
        shape = len(values), self.width, self.bins if x is None else x.shape[1]
        rates = Rates(
            np.zeros(shape[::2]),
            np.empty(shape[:2], dtype=np.intp),
            np.empty(shape),
            np.zeros(shape) if self.curved else None,
            np.zeros((len(values), self.local_bins.size)),
        )
        self.add(Place(rates, np.arange(len(values))), values, x)
        return rates


class Shaped(Assembled):
    """A shape, times the modifiers of its sample if there are any."""

    def __init__(self, curve: Curve, columns: Ints, bins: int, factor: Component | None) -> None:
        self.curve, self.columns, self.bins, self.factor = curve, columns, bins, factor
        self.exponential, self.width = curve.exponential, columns.size
        if factor:
            self.local_columns, self.local_bins = factor.local_columns, factor.local_bins
            self.width += factor.width

    def add(self, place: Place, values: Floats, x: Floats | None) -> None:
        """Evaluate the product and apply the product rule."""
        own, whole = values.take(self.columns, axis=1), place.rates
        total, first = map(plain, self.curve(own) if x is None else self.curve.at(own, x))
        factor = self.factor(values) if self.factor else _ONE
        into = place.rows, place.column, whole.total, whole.columns, whole.first
        _multiply(total, self.columns, first, factor.total, factor.columns, factor.first, *into)
        if factor.local.size:
            slots = slice(place.local, place.local + self.local_bins.size)
            whole.local[place.rows, slots] = factor.local * total[:, self.local_bins]

    def curves(self, values: Floats) -> Iterator[tuple["Shaped", Ints]]:
        """Yield this shape, which every row uses."""
        yield self, np.arange(len(values))


_ONE = Rates(np.ones((1, 1)), NONE, np.empty((1, 0, 1)), None, np.empty((1, 0)))


@kernel
def _multiply(
    shape: Floats,
    shape_columns: Ints,
    shape_first: Floats,
    factor: Floats,
    factor_columns: Ints,
    factor_first: Floats,
    rows: Ints,
    start: int,
    total: Floats,
    columns: Ints,
    first: Floats,
) -> None:
    """Add ``shape * factor`` to `rows`. An input with a single row serves them all."""
    middle = start + factor_columns.size
    for i in range(rows.size):
        row, counts, scale = rows[i], shape[i % len(shape)], factor[i % len(factor)]
        into = total[row]
        for b in range(into.size if scale.size == 1 else 0):
            into[b] += counts[b] * scale[0]
        for b in range(into.size if scale.size > 1 else 0):
            into[b] += counts[b] * scale[b]
        for c in range(factor_columns.size):
            columns[row, start + c] = factor_columns[c]
            _product(counts, factor_first[i, c], first[row, start + c])
        for c in range(shape_columns.size):
            columns[row, middle + c] = shape_columns[c]
            _product(shape_first[i % len(shape_first), c], scale, first[row, middle + c])


@routine
def _product(values: Floats, factors: Floats, result: Floats) -> None:
    if factors.size == 1:
        factor = factors[0]
        for b in range(result.size):
            result[b] = values[b] * factor
    else:
        for b in range(result.size):
            result[b] = values[b] * factors[b]


class Composite(Assembled):
    """A component made of others."""

    def __init__(self, parts: Sequence[Component]) -> None:
        self.parts, self.bins = parts, parts[0].bins
        self.local_columns = np.concatenate([part.local_columns for part in parts])
        self.local_bins = np.concatenate([part.local_bins for part in parts])
        self.local_starts = np.cumsum([0] + [part.local_bins.size for part in parts]).tolist()
        self.exponential = any(part.exponential for part in parts)
        self.curved = any(part.curved for part in parts)


class Sum(Composite):
    """Components that are all present."""

    def __init__(self, parts: Sequence[Component]) -> None:
        super().__init__(parts)
        *self.starts, self.width = np.cumsum([0] + [part.width for part in parts]).tolist()

    def add(self, place: Place, values: Floats, x: Floats | None) -> None:
        """Add the counts and stack the derivatives."""
        rates, rows, column, local = place
        for part, start, slot in zip(self.parts, self.starts, self.local_starts, strict=False):
            part.add(Place(rates, rows, column + start, local + slot), values, x)

    def curves(self, values: Floats) -> Iterator[tuple[Shaped, Ints]]:
        """Yield the shapes of every part."""
        for part in self.parts:
            yield from part.curves(values)


class Switch(Composite):
    """Alternatives, of which the parameter in `column` picks one for each row."""

    def __init__(self, parts: Sequence[Component], column: int) -> None:
        super().__init__(parts)
        self.column, self.width = column, max(part.width for part in parts)

    def _picked(self, values: Floats) -> list[tuple[int, Ints]]:
        picks = values[:, self.column]
        rows = [(i, (picks == i).nonzero()[0]) for i in range(len(self.parts))]
        return [(i, these) for i, these in rows if these.size]

    def add(self, place: Place, values: Floats, x: Floats | None) -> None:
        """Evaluate each alternative on its rows, padding the derivatives with zeros."""
        rates, _, column, local = place
        for i, these in self._picked(values):
            part, rows = self.parts[i], place.rows[these]
            own = Place(rates, rows, column, local + self.local_starts[i])
            part.add(own, values.take(these, axis=0), None if x is None else x[these])
            if part.width < self.width:
                rest = rows, slice(column + part.width, column + self.width)
                rates.columns[rest], rates.first[rest] = self.column, 0

    def curves(self, values: Floats) -> Iterator[tuple[Shaped, Ints]]:
        """Yield the shapes of the alternatives that are picked."""
        for i, rows in self._picked(values):
            for shaped, within in self.parts[i].curves(values[rows]):
                yield shaped, rows[within]
