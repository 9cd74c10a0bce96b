"""The errors that a fit quotes, from the covariance of its coordinates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.errors import FitError
from hepgof.fitting.covariance import Covariance, covariance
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

    def errors(self) -> dict[str, float | None]:
        """Return the errors by name; None where there is none."""
        problem, active = self.problem, self._active
        variances, known = self._covariance.variances.copy(), self._covariance.known.copy()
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
        return self._among(self._active)[0] if self._active.size <= MAX_COVARIANCE else None

    def remarks(self) -> list[str]:
        """Say why a parameter of interest has no error."""
        return self._envelopes[1]

    @cached_property
    def _active(self) -> Ints:
        return self.problem.active(self.record.point).nonzero()[0]

    @cached_property
    def _covariance(self) -> Covariance:
        return covariance(self.problem, self.record)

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
        matrix, known = self._covariance.among(columns), self._covariance.known[columns]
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


def _widen(i: int, error: float | None, matrix: Floats, known: Bools) -> None:
    """Scale a row and its column to an `error`, which keeps the correlations and other errors."""
    if error is not None:
        factor = error / math.sqrt(matrix[i, i]) if known[i] else 0.0
        matrix[i] *= factor
        matrix[:, i] *= factor
        matrix[i, i] = error**2
    known[i] = error is not None
