"""The covariance of the parameters at a minimum."""

import math

import numpy as np
from scipy.linalg import lapack

from hepgof.arrays import Bools, Floats
from hepgof.fitting.minuit import at_bound
from hepgof.fitting.observed import ObservedFit
from hepgof.models.problem import Problem

FLAT = 1e-9
"""An eigenvalue of the Hessian, scaled to a unit diagonal, that counts as zero."""

NOISE = 1e-4
"""What finite differences, and the gradient left at a minimum, can add to such an eigenvalue."""


def covariance(problem: Problem, record: ObservedFit) -> tuple[Floats, Bools]:
    """Return the covariance of the active parameters, and which of them have an error.

    It is twice the inverse of the Hessian that MIGRAD was handed; past Minuit's size, of the
    fitter's Gauss-Newton matrix. A parameter at its bound keeps the variance that its parabola
    implies. Where there is no parabola, it is held and has no error. Nor has a parameter that
    takes part in a direction along which the likelihood is flat.
    """
    active = problem.active(record.point)
    free = problem.support.free[active]
    matrix, known = np.zeros((free.size, free.size)), ~free
    if not free.any():
        return matrix, known
    local = problem.objective(record.best.values, problem.observed)
    hessian = linear = local.hessian(problem.support.free & active)[0]
    if record.cost:
        hessian = record.cost.hessian(record.point[active])[np.ix_(free, free)]
    resting = at_bound(problem, record.best.values, problem.observed)[0, active]
    for kept in (free, free & ~resting):
        block = np.ix_(kept[free], kept[free])
        if kept.any() and (found := _invert(hessian[block], linear[block])):
            matrix[np.ix_(kept, kept)], known[kept] = 2 * found[0], found[1]
            break
    return matrix, known


def _invert(hessian: Floats, linear: Floats) -> tuple[Floats, Bools] | None:
    """Return the inverse over the curved directions, and the parameters that lie in those.

    `linear` is the Gauss-Newton matrix, in which a degeneracy is exact and not blurred by
    noise. There is no inverse at a saddle.
    """
    norms = np.sqrt(abs(hessian.diagonal()) + 1e-200)
    scaled = hessian / norms / norms[:, None]
    factor, indefinite = lapack.dpotrf(scaled)
    if not indefinite:
        upper = lapack.dpotri(factor)[0]
        # The trace of the inverse bounds the lowest eigenvalue, at a tenth of the cost.
        if upper.trace() * (FLAT if np.array_equal(hessian, linear) else NOISE) < 1:
            inverse = upper + np.triu(upper, 1).T
            return inverse / norms / norms[:, None], np.ones(norms.size, dtype=bool)
    strengths, directions = np.linalg.eigh(scaled)
    axes, weak = directions / norms[:, None], abs(strengths) < NOISE
    exact = np.einsum("ij,ij->j", axes[:, weak], linear @ axes[:, weak])
    strengths[weak] *= exact > FLAT
    if strengths.min() < -1e3 * FLAT:
        return None
    curved = strengths > FLAT
    inverse = (axes[:, curved] / strengths[curved]) @ axes[:, curved].T
    return inverse, (directions[:, ~curved] ** 2).sum(axis=1) < 1e-6


def rough_error(problem: Problem, record: ObservedFit, column: int) -> float:
    """Return an error of the right size for one parameter, even where it has no parabola."""
    curvature = problem.objective(record.best.values, problem.observed).diagonal()[0, column]
    alone = min(
        math.sqrt(2 / max(curvature, 1e-100)),
        1e3 * max(abs(record.point[column]), problem.units[column]),
    )
    position = problem.active(record.point)[:column].sum()
    error = math.sqrt(abs(covariance(problem, record)[0][position, position]))
    return float(min(max(error, alone), 1e3 * alone))
