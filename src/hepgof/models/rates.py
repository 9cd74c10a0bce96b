"""Expected counts with their derivatives, and how the parts of a channel add up."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hepgof.arrays import Floats, Ints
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


class Component(ABC):
    """A part of the expected counts, as a function of all the model's parameters.

    Attributes
    ----------
    local_columns, local_bins
        The parameter and the bin of each column of `Rates.local`.
    exponential
        Whether the rates grow exponentially with the parameters, not linearly.
    """

    local_columns: Ints = NONE
    local_bins: Ints = NONE
    exponential: bool = False

    @abstractmethod
    def __call__(self, values: Floats, x: Floats | None = None) -> Rates:
        """Evaluate at each row of `values`: in the bins or, if it is made of shapes, at `x`."""

    def curves(self, values: Floats) -> Iterator[tuple["Shaped", Ints]]:
        """Yield each shape in use, with the rows of `values` that use it."""
        yield from ()


class Shaped(Component):
    """A shape, times the modifiers of its sample if there are any."""

    def __init__(self, curve: Curve, columns: Ints, factor: Component | None) -> None:
        self.curve, self.columns, self.factor = curve, columns, factor
        self.exponential = curve.exponential
        if factor:
            self.local_columns, self.local_bins = factor.local_columns, factor.local_bins

    def __call__(self, values: Floats, x: Floats | None = None) -> Rates:
        """Evaluate the product and apply the product rule."""
        own = values[:, self.columns]
        total, first, second = self.curve(own) if x is None else self.curve.at(own, x)
        if self.factor is None:
            return Rates(total, self.columns, first, second, np.empty((len(values), 0)))
        factor = self.factor(values)
        columns, derivatives = factor.columns, factor.first * total[:, None]
        if self.columns.size:
            columns = np.concatenate([columns, self.columns])
            derivatives = np.concatenate([derivatives, factor.total[:, None] * first], axis=1)
        local = factor.local * total[:, self.local_bins]
        return Rates(factor.total * total, columns, derivatives, None, local)

    def curves(self, values: Floats) -> Iterator[tuple["Shaped", Ints]]:
        """Yield this shape, which every row uses."""
        yield self, np.arange(len(values))


class Composite(Component):
    """A component made of others."""

    def __init__(self, parts: Sequence[Component]) -> None:
        self.parts = parts
        self.local_columns = np.concatenate([part.local_columns for part in parts])
        self.local_bins = np.concatenate([part.local_bins for part in parts])
        self.exponential = any(part.exponential for part in parts)


class Sum(Composite):
    """Components that are all present."""

    def __call__(self, values: Floats, x: Floats | None = None) -> Rates:
        """Add the counts and stack the derivatives."""
        parts = [part(values, x) for part in self.parts]
        total = sum((part.total for part in parts[1:]), parts[0].total)
        first = np.concatenate([part.first for part in parts], axis=1)
        columns = np.empty(first.shape[:2], dtype=np.intp)
        curved = any(part.second is not None for part in parts)
        second = np.zeros(first.shape) if curved else None
        start = 0
        for part in parts:
            own = slice(start, start := start + part.first.shape[1])
            columns[:, own] = part.columns
            if second is not None and part.second is not None:
                second[:, own] = part.second
        local = np.concatenate([part.local for part in parts], axis=1)
        return Rates(total, columns, first, second, local)

    def curves(self, values: Floats) -> Iterator[tuple[Shaped, Ints]]:
        """Yield the shapes of every part."""
        for part in self.parts:
            yield from part.curves(values)


class Switch(Composite):
    """Alternatives, of which the parameter in `column` picks one for each row."""

    def __init__(self, parts: Sequence[Component], column: int) -> None:
        super().__init__(parts)
        self.column = column
        self.local_starts = np.cumsum([0] + [len(part.local_bins) for part in parts])

    def _picked(self, values: Floats) -> list[tuple[int, Ints]]:
        picks = values[:, self.column]
        rows = [(i, (picks == i).nonzero()[0]) for i in range(len(self.parts))]
        return [(i, these) for i, these in rows if these.size]

    def __call__(self, values: Floats, x: Floats | None = None) -> Rates:
        """Evaluate each alternative on its rows, padding the derivatives with zeros."""
        parts = [
            (i, rows, self.parts[i](values[rows], None if x is None else x[rows]))
            for i, rows in self._picked(values)
        ]
        size, bins = len(values), parts[0][2].total.shape[1]
        width = max(part.first.shape[1] for _, _, part in parts)
        total, first = np.empty((size, bins)), np.zeros((size, width, bins))
        columns = np.full((size, width), self.column)
        curved = any(part.second is not None for _, _, part in parts)
        second = np.zeros(first.shape) if curved else None
        local = np.zeros((size, len(self.local_bins)))
        for i, rows, part in parts:
            own = rows, slice(part.first.shape[1])
            total[rows], columns[own], first[own] = part.total, part.columns, part.first
            if second is not None and part.second is not None:
                second[own] = part.second
            if part.local.size:
                local[rows, self.local_starts[i] : self.local_starts[i + 1]] = part.local
        return Rates(total, columns, first, second, local)

    def curves(self, values: Floats) -> Iterator[tuple[Shaped, Ints]]:
        """Yield the shapes of the alternatives that are picked."""
        for i, rows in self._picked(values):
            for shaped, within in self.parts[i].curves(values[rows]):
                yield shaped, rows[within]
