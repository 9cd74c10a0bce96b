"""A strength that its bound holds back, so that no nuisance could move it."""

import math
from contextlib import suppress

import numpy as np

from hepgof.errors import FitError
from hepgof.fitting.covariance import rough_error
from hepgof.fitting.crossings import profile_at
from hepgof.fitting.observed import ObservedFit, fit_observed
from hepgof.models.problem import Problem

NEAR = 5
"""No interval reaches a bound that is this many errors from the best value."""

VANISHED = 1e-3
"""A rate that falls to this share of itself has met the edge, short of which a barrier stops."""


def lift_bounds(
    problem: Problem, record: ObservedFit, column: int
) -> tuple[Problem, ObservedFit, list[str]]:
    """Return the model and its fit without a strength's bounds that its interval reaches.

    They stay if the strength would only run on until an empty bin expects nothing: its
    shifts would then be those of that one bin's edge. The list holds a note on either.
    """
    spec, best = problem.specs[column], record.point[column]
    # The range of a peak's position is where it is looked for.
    if spec.name not in problem.pois or spec.stride < math.inf:
        return problem, record, []
    bounds = np.array([spec.low, spec.high])
    if (reached := abs(bounds - best) < NEAR * rough_error(problem, record, column)).any():
        found = profile_at(problem, problem.observed, record.best.values, column, bounds[reached])
        reached[reached] = found.total < record.best.total[0] + 1
    if not reached.any():
        return problem, record, []
    extent = f"its range [{spec.low:g}, {spec.high:g}]"
    wider = problem.within(spec.name, *np.where(reached, [-math.inf, math.inf], bounds).tolist())
    with suppress(FitError):
        refit = fit_observed(wider, start=record.point)
        before, after = problem.objective.expected(np.array([record.point, refit.point]))
        empty = problem.counted & (problem.observed[0, : problem.bins] == 0)
        if not (after < VANISHED * before)[empty].any():
            return wider, refit, [f"{spec.name} may leave {extent}, which would cut off its shifts"]
    note = f"{spec.name} has no proper minimum outside {extent}, which cuts off its shifts"
    return problem, record, [f"{note}: hepgof.asimov gives the expected impacts"]
