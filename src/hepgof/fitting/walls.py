"""Curvatures that stand in for the bounds of parameters, which a Hessian does not know."""

import numpy as np

from hepgof.arrays import Floats
from hepgof.fitting.covariance import Covariance
from hepgof.fitting.minuit import at_bound
from hepgof.fitting.observed import ObservedFit
from hepgof.models.problem import Problem


def wall_curvatures(problem: Problem, record: ObservedFit) -> Floats:
    """Return what narrows each parameter that the data press against a bound.

    From there the deviance rises by ``g d + (d / sigma)^2``, which reaches 1 near
    ``1 / d^2 = g^2 + 1 / sigma^2``. The yield of an empty bin gets nothing: without any
    curvature of its own it is far from Gaussian.
    """
    point = record.best.values
    if not (resting := at_bound(problem, point, problem.observed)[0]).any():
        return np.zeros(point.size)
    local = problem.objective(point, problem.observed)
    filled = (problem.observed[0, : problem.bins] > 0) | ~problem.counted
    weights = filled[None, problem.objective.order].astype(np.float64)
    felt = local._replace(weight=weights, curvature=0 * local.curvature).diagonal()[0] > 0
    return np.where(resting & felt, 2 * local.gradient[0] ** 2, 0)


def range_curvatures(problem: Problem, record: ObservedFit, plain: Covariance) -> Floats:
    """Return what narrows an error to half its parameter's range, as that of an ``lnU``."""
    free = problem.support.free & problem.active(record.point) & ~problem.constrained
    free[problem.objective.local_columns] = False
    # The slope of an empty bin holds its yield, however flat the Hessian is.
    free &= plain.known | (plain.reaches == 0) | (wall_curvatures(problem, record) > 0)
    variances = np.where(plain.known, plain.variances, np.inf)[free]
    halves, walls = (problem.limits[1] - problem.limits[0])[free] / 2, np.zeros(free.size)
    walls[free] = 2 * np.maximum(halves**-2 - 1 / variances, 0)
    return walls
