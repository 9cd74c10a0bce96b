"""The errors that a fit quotes, from the covariance of its coordinates."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.errors import FitError
from hepgof.fitting.covariance import Covariance, is_costly, one_variance
from hepgof.fitting.observed import ObservedFit
from hepgof.methods.intervals.curve import envelope_error
from hepgof.models.channel import Channel
from hepgof.models.likelihoods.unbinned import Events
from hepgof.models.problem import Problem

MAX_COVARIANCE = 5000
"""The parameters whose whole covariance takes 200 MB."""


@dataclass
class Uncertainties:
    """The errors and the covariance of a fit's active parameters, computed on demand.

    Attributes
    ----------
    widths
        The `envelope_error` of those parameters of interest for which it is already known.
    """

    problem: Problem
    record: ObservedFit
    widths: Mapping[str, float | None]

    def errors(self) -> Mapping[str, float | None]:
        """Return the errors by name; None where there is none."""
        return _LateErrors(self) if is_costly(self.problem, self.record) else self.every_error

    @cached_property
    def of_interest(self) -> dict[str, float]:
        """Those errors of parameters of interest that can be had without the covariance."""
        problem = self.problem
        found: dict[str, float | None] = {}
        rotated = {column for columns, _ in problem.bases for column in columns}
        for poi in () if self._held else problem.pois:
            column = problem.index[poi]
            if poi in self._envelopes[0]:
                found[poi] = self._envelopes[0][poi]
            elif problem.support.free[column] and column not in rotated:
                found[poi] = (one_variance(problem, self.record, column) or 0) ** 0.5
        return {poi: error for poi, error in found.items() if error}

    @cached_property
    def names(self) -> list[str]:
        """The names of the active parameters."""
        return [self.problem.specs[i].name for i in self._active]

    @cached_property
    def every_error(self) -> dict[str, float | None]:
        """All errors, from the covariance."""
        problem, active = self.problem, self._active
        variances, known = self.covariance.variances.copy(), self.covariance.known.copy()
        rotated = [columns for columns, _ in problem.bases]
        changed = np.concatenate([[problem.index[poi] for poi in self._envelopes[0]], *rotated])
        # A held total narrows every parameter that is correlated with it.
        if (changed := active if self._held else active[np.isin(active, changed)]).size:
            matrix, known[changed] = self._among(changed)
            variances[changed] = abs(matrix.diagonal())
        return {
            problem.specs[i].name: math.sqrt(variances[i]) if known[i] else None for i in active
        }

    def matrix(self) -> Floats | None:
        """Return the whole covariance, unless it is too large."""
        if self._active.size > MAX_COVARIANCE:
            return None
        matrix, known = self._among(self._active)
        matrix[~known] = matrix[:, ~known] = np.nan
        return matrix

    def remarks(self) -> list[str]:
        """Say why a parameter of interest has no error."""
        return self._envelopes[1]

    @cached_property
    def _active(self) -> Ints:
        return self.problem.active(self.record.point).nonzero()[0]

    @cached_property
    def covariance(self) -> Covariance:
        """That of the fitter's coordinates, with the best members as given."""
        return Covariance(self.problem, self.record)

    @cached_property
    def _held(self) -> list[Channel]:
        """The channels whose total is not extended."""
        parts = self.problem.parts
        return [p for p in parts if isinstance(p.likelihood, Events) and not p.likelihood.extended]

    @cached_property
    def _envelopes(self) -> tuple[dict[str, float | None], list[str]]:
        """The error that the envelopes give each parameter of interest, or why there is none."""
        problem, errors, remarks = self.problem, {}, []
        chooses = any(len(choice.allowed) > 1 for choice in problem.choices)
        for poi in problem.pois if chooses else ():
            column = problem.index[poi]
            if not (problem.support.free[column] and column in self._active):
                continue
            reason = "the envelope does not rise by 1 within its bounds"
            try:
                errors[poi] = self.widths.get(poi) or envelope_error(problem, self.record, column)
            except FitError as failure:
                errors[poi], reason = None, str(failure)
            remarks += [f"{poi} has no error: {reason}"] * (errors[poi] is None)
        return errors, remarks

    def _among(self, columns: Ints) -> tuple[Floats, Bools]:
        """Return the covariance of some columns as they are quoted, and which have an error."""
        matrix, known = self.covariance.among(columns), self.covariance.known[columns]
        for part in self._held:
            self._hold_total(part, columns, matrix)
        for poi, error in self._envelopes[0].items():
            _widen(int(np.searchsorted(columns, self.problem.index[poi])), error, matrix, known)
        for rotated, basis in self.problem.bases:
            if np.isin(rotated, columns).all():
                own = np.searchsorted(columns, rotated)
                matrix[own] = basis @ matrix[own]
                matrix[:, own] = matrix[:, own] @ basis.T
                known[own] = ((basis == 0) | known[own]).all(axis=1)
        return matrix, known

    def _hold_total(self, part: Channel, columns: Ints, matrix: Floats) -> None:
        """Condition the covariance, in place, on a channel's total.

        The fit holds such a total with a stiff spring, whose give is no uncertainty.
        """
        slopes = self.problem.objective.jacobian(self.record.best.values, columns)[1][0]
        cells = slopes[:, self.problem.slices[part.name]][:, : part.cells]
        total = cells @ ~part.blind[: part.cells]
        shared, before = matrix @ total, matrix.diagonal().copy()
        if total @ shared > 0:
            matrix -= np.outer(shared, shared) / (total @ shared)
            exact = matrix.diagonal() < 1e-6 * before  # What is left is rounding.
            matrix[exact] = matrix[:, exact] = 0


class _LateErrors(Mapping[str, float | None]):
    """The errors of a large model, of which only the parameters of interest are cheap."""

    def __init__(self, source: Uncertainties) -> None:
        self._source = source

    def __getitem__(self, name: str) -> float | None:
        source = self._source
        quick = source.of_interest.get(name) if name in source.problem.pois else None
        return quick or source.every_error[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._source.names)

    def __len__(self) -> int:
        return len(self._source.names)

    def __repr__(self) -> str:
        return repr(dict(self))


def _widen(i: int, error: float | None, matrix: Floats, known: Bools) -> None:
    """Scale a row and its column to an `error`, which keeps the correlations and other errors."""
    if error is not None:
        factor = error / math.sqrt(matrix[i, i]) if known[i] else 0.0
        matrix[i] *= factor
        matrix[:, i] *= factor
        matrix[i, i] = error**2
    known[i] = error is not None
