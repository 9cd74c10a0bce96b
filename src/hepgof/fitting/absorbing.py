"""Empty bins in which a nuisance of their own can take the rate down to zero.

An empty bin adds ``2 nu`` to the deviance, and must keep ``nu >= 0``. If a Gaussian nuisance
moves that bin alone, and linearly, its best value for any other parameters has a closed form,
on the edge or not. Setting it before each evaluation leaves the fitter a smooth function.
"""

from typing import NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.models.problem import Problem

MARGIN = 1e-8
"""How far inside the edge a nuisance stays: far above rounding, and far below the tolerance."""


class Absorbers(NamedTuple):
    """Such nuisances: their `columns`, their `bins`, and their places among the `constraints`."""

    problem: Problem
    columns: Ints
    bins: Ints
    constraints: Ints

    @classmethod
    def of(cls, problem: Problem, data: Floats, moving: Bools) -> "Absorbers | None":
        """Find those that are `moving` in all rows, in bins that are empty in any."""
        columns, bins = problem.absorbing
        kept = moving[:, columns].all(axis=0) & (data[:, bins] == 0).any(axis=0)
        if not kept.any():
            return None
        places = np.searchsorted(problem.constraints.columns, columns[kept])
        return cls(problem, columns[kept], bins[kept], places)

    def settle(self, values: Floats, data: Floats) -> None:
        """Move the nuisances to their best `values`, and prepare the `data` for a step.

        A bin on the edge gets the fraction of an event at which the logarithmic barrier
        balances the constraint. The gradient is then that along the edge.
        """
        problem, columns, bins, constraints = self
        now, raised = values[:, columns], values.copy()
        raised[:, columns] += 1
        rates = problem.objective.expected(np.concatenate([values, raised]))[:, bins]
        rate, slope = rates[: len(now)], rates[len(now) :] - rates[: len(now)]
        empty = (data[:, bins] == 0) & (slope > 0)
        slope = np.where(empty, slope, 1.0)
        give = slope * problem.constraints.size[constraints] ** 2
        unhindered = data[:, problem.bins + constraints] - give
        edge = now - rate / slope + MARGIN
        best = np.maximum(unhindered, edge)
        allowed = np.clip(best, problem.limits[0][columns], problem.limits[1][columns])
        values[:, columns] = np.where(empty, allowed, now)
        balance = MARGIN * slope * (best - unhindered) / give
        data[:, bins] += np.where(empty & (allowed == best), balance, 0)
