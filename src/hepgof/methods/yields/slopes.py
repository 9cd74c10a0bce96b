"""The prediction near one point, as a linear function of the parameters."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from hepgof.arrays import Floats
from hepgof.methods.predictions import alone, terms_by_sample
from hepgof.models.channel import Channel
from hepgof.models.factors.rotated import Rotated
from hepgof.models.factors.shaped import Shaped
from hepgof.models.factors.transferred import Yields
from hepgof.models.problem import Problem
from hepgof.models.regions import Region
from hepgof.models.terms import Term

Matrix: TypeAlias = Any
"""A sparse array of SciPy."""


class Whole(Enum):
    """The sums of samples. They are no strings, since a sample may have one of their names."""

    TOTAL = "total"
    BACKGROUND = "background"
    SIGNAL = "signal"


Summed: TypeAlias = str | Whole | frozenset[str]
"""A sample, a sum that has a name, or any other set of samples."""


@dataclass(frozen=True)
class Linear:
    """Some numbers, and their slopes ``(numbers, entries of a point)``."""

    values: Floats
    slopes: Matrix

    def __add__(self, other: "Linear") -> "Linear":
        return Linear(self.values + other.values, self.slopes + other.slopes)

    def __sub__(self, other: "Linear") -> "Linear":
        return Linear(self.values - other.values, self.slopes - other.slopes)

    def summed(self, weights: Matrix) -> "Linear":
        """Return a weighted sum of the numbers for each row of `weights`."""
        return Linear(weights @ self.values, weights @ self.slopes)


@dataclass
class Tangent:
    """What the samples expect at `point`, and how that changes. Each is computed on demand.

    Attributes
    ----------
    steps
        Where it is above 0, a parameter's slope is the secant over that far up and down.
        The others are derivatives.
    variances
        Gives the variance of each row of some slopes, and NaN for one that has none.
    fitted
        Whether the point comes from a fit. If not, a free function predicts nothing: NaN.
    """

    problem: Problem
    point: Floats
    steps: Floats
    variances: Callable[[Matrix], Floats]
    fitted: bool = True
    _known: dict[tuple[str, Summed], Linear] = field(default_factory=dict)

    def of(self, part: Channel, what: Summed) -> Linear:
        """Return the bins of a sample, or of a sum of them. A sample that is absent is 0."""
        if (key := (part.name, what)) not in self._known:
            self._known[key] = self._compute(part, what)
        return self._known[key]

    def _compute(self, part: Channel, what: Summed) -> Linear:
        samples, whole = terms_by_sample(self.problem, part, self.point), isinstance(what, Whole)
        wanted = what if isinstance(what, frozenset) else {what}
        terms = [t for name, own in samples.items() for t in own if name in wanted or whole]
        if what not in (Whole.BACKGROUND, Whole.SIGNAL):
            return self._linearise(part, terms, [])
        pois = {name: self.problem.index[name] for name in self.problem.pois}
        if what is Whole.SIGNAL:  # The other terms cancel.
            terms = [t for t in terms if t.role == "signal" or pois.keys() & t.parameters]
        rest = self._linearise(part, [t for t in terms if t.role != "signal"], [*pois.values()])
        return rest if what is Whole.BACKGROUND else self._linearise(part, terms, []) - rest

    def _linearise(self, part: Channel, terms: list[Term], zeroed: list[int]) -> Linear:
        shape, point = (part.cells, self.point.size), self.point.copy()
        if not terms or (not self.fitted and _is_free(self.problem, terms)):
            return Linear(np.full(part.cells, np.nan if terms else 0.0), sparse.csr_array(shape))
        point[zeroed] = 0
        region = alone(self.problem, part, terms)
        with np.errstate(all="ignore"):
            rates = region.rates(point[None])
            columns, first = rates.columns.ravel(), rates.first[0]
            stepped = np.unique(columns[self.steps[columns] > 0])
            exact = ~np.isin(columns, stepped)
            first = np.vstack([first[exact], *self._secants(region, point, stepped)])
        rows, bins = first.nonzero()
        entries = [first[rows, bins], bins, np.append(columns[exact], stepped)[rows]]
        if rates.local is not None:
            local = rates.local[0], region.local_bins, region.local_columns
            entries = [np.append(*pair) for pair in zip(entries, local, strict=True)]
        slopes, bins, columns = (each[~np.isin(entries[2], zeroed)] for each in entries)
        return Linear(rates.total[0], sparse.csr_array((slopes, (bins, columns)), shape))

    def _secants(self, region: Region, point: Floats, columns: Any) -> Iterable[Floats]:
        low, high, _ = self.problem.limits
        for first in range(0, columns.size, self.problem.block):
            own = columns[first : first + self.problem.block]
            ends = np.clip(point[own] + np.outer([-1, 1], self.steps[own]), low[own], high[own])
            points = np.tile(point, (2, own.size, 1))
            points[:, np.arange(own.size), own] = ends
            down, up = np.split(region.rates.total(points.reshape(ends.size, -1)), 2)
            yield (up - down) / (ends[1] - ends[0])[:, None]


def nominal_point(problem: Problem) -> Floats:
    """Return the parameters before any fit."""
    point = problem.start.copy()
    signals = (term for part in problem.parts for term in part.terms if term.role == "signal")
    strengths = {name for term in signals for name in term.parameters} & {*problem.pois}
    # Fits start a strength at 0, and a blind one stays there. Its nominal value is 1.
    for i, spec in enumerate(problem.specs):
        if spec.hidden or (spec.name in strengths and spec.start == 0 and not spec.fixed):
            point[i] = 1
    return point


def free_channels(problem: Problem) -> list[str]:
    """Name the channels that have no nominal prediction, since a background is a free function."""
    return [part.name for part in problem.parts if _is_free(problem, [*part.terms])]


def _is_free(problem: Problem, terms: list[Term]) -> bool:
    """Say whether a background has a function or yields whose starts came from the data."""
    free = ~problem.fixed & ~problem.constrained
    specs = (
        problem.specs[problem.index[name]]
        for term in terms
        if term.role != "signal"
        and any(isinstance(factor, Shaped | Rotated | Yields) for factor in term.factors)
        for name in term.parameters
        if free[problem.index[name]] and name not in problem.pois
    )
    return any(spec.declared is None and spec.origin is None for spec in specs)
