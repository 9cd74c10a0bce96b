"""The covariance of the parameters at a minimum."""

import math

import numpy as np

from hepgof.arrays import Bools, Floats
from hepgof.fitting.observed import ObservedFit
from hepgof.models.model import Model

FLAT = 1e-9
"""An eigenvalue of the Hessian, scaled to a unit diagonal, that counts as zero."""


def covariance(model: Model, record: ObservedFit) -> tuple[Floats, Bools]:
    """Return the covariance of the active parameters, and which of them have an error.

    It is twice the inverse of the Hessian that MIGRAD was handed, as HESSE's is. But
    HESSE gives no variance to a parameter at its bound, and here it keeps the one that
    its parabola implies. Where there is no parabola, it is held and has no error.
    """
    active = model.active(record.point)
    free, matrix = model.support.free[active], np.zeros((active.sum(), active.sum()))
    if record.cost is None:
        # Past Minuit's size, the fitter's own curvature matrix stands in.
        local = model.objective(record.best.values, model.observed)
        matrix[np.ix_(free, free)] = 2 * np.linalg.inv(
            local.hessian(model.support.free & active)[0]
        )
        return matrix, np.ones(free.size, dtype=bool)
    values = record.point[active]
    hessian, known = record.cost.hessian(values), ~free
    for kept in (free, free & ~record.cost.at_bound(values)):
        block = np.ix_(kept, kept)
        norms = np.sqrt(abs(hessian[block].diagonal()) + 1e-200)
        strengths, directions = np.linalg.eigh(hessian[block] / norms / norms[:, None])
        if strengths.min(initial=1) > -1e3 * FLAT:
            curved = strengths > FLAT
            axes = directions[:, curved] / norms[:, None]
            matrix[block] = 2 * (axes / strengths[curved]) @ axes.T
            known[kept] = (directions[:, ~curved] ** 2).sum(axis=1) < 1e-6
            break
    return matrix, known


def rough_error(model: Model, record: ObservedFit, column: int) -> float:
    """Return an error of the right size for one parameter, even where it has no parabola."""
    curvature = model.objective(record.best.values, model.observed).diagonal()[0, column]
    alone = min(math.sqrt(2 / max(curvature, 1e-100)), 1e3 * max(abs(record.point[column]), 1))
    position = model.active(record.point)[:column].sum()
    error = math.sqrt(abs(covariance(model, record)[0][position, position]))
    return float(min(max(error, alone), 1e3 * alone))
