"""Minima at the edge of the physical region, where an empty bin's rate is zero."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from hepgof.arrays import Floats
from hepgof.fitting.newton import Descent, descend
from hepgof.models.likelihoods.base import Terms
from hepgof.models.likelihoods.poisson import Poisson
from hepgof.models.objective import Objective
from hepgof.models.problem import Problem

BARRIERS = 0.03 / 20.0 ** np.arange(5)
"""The fractions of an event put into each empty bin, in turn."""


def follow_barrier(
    problem: Problem, data: Floats, start: Floats, bounds: tuple[Floats, Floats], tolerance: float
) -> Descent:
    """Minimise with a shrinking fraction of an event in each empty bin.

    That is a logarithmic barrier at a rate of zero. The last one raises the deviance
    by 4e-7 for each bin on the edge.
    """
    guarded = problem.counted & (problem.objective.expected(start) > 0)
    softened = data.copy()
    for epsilon in BARRIERS:
        softened[:, : problem.bins] = np.maximum(
            data[:, : problem.bins], np.where(guarded, epsilon, -np.inf)
        )
        goal = tolerance if epsilon == BARRIERS[-1] else max(tolerance, epsilon / 3)
        descent = descend(problem.objective, softened, start, bounds, problem.limits[2], goal)
        start = descent.values
    descent.deviance[:] = problem.objective(start, data).deviance
    return descent


def find_physical(
    problem: Problem, data: Floats, start: Floats, bounds: tuple[Floats, Floats]
) -> Floats:
    """Move each row of `start` to where no rate is negative, if there is such a place."""
    rates = problem.objective.expected(start)
    counts = data[:, : problem.bins]
    floors = np.where((rates == 0) & (counts > 0), counts, 0.2 * abs(rates))
    targets = np.full(data.shape, np.nan)
    targets[:, : problem.bins] = np.where(problem.counted & ~np.isnan(counts), floors, np.nan)
    regions = [replace(region, likelihood=_Shortfall()) for region in problem.objective.regions]
    objective = Objective(regions, problem.constraints)
    return descend(objective, targets, start, bounds, problem.limits[2], 1e-3).values


class _Shortfall(Poisson):
    """The squared relative amount by which the rates fall short of the data."""

    name: ClassVar[str] = "shortfall"

    def terms(self, data: Floats, expected: Floats, exponential: bool) -> Terms:
        short = expected < data
        weight = np.where(short, 2 / (data + 1e-6) ** 2, 0)
        gap = np.where(short, expected - data, 0)
        return Terms((weight * gap**2).sum(axis=1) / 2, weight * gap, weight)
