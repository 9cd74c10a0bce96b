"""How much the fit follows each data point, to first order."""

import numpy as np

from hepgof.arrays import Floats
from hepgof.models.problem import Problem


def spread(problem: Problem, points: Floats, data: Floats) -> Floats:
    """Return ``S``, of shape ``(batch, free, bins)``, with ``S' S`` the prediction's covariance.

    The bins are in the order of the data, in the basis of `Likelihood.expand`.
    """
    local, free = problem.objective(points, data), problem.support.free
    root = np.linalg.cholesky(local.hessian(free) / 2)
    found = np.linalg.inv(root) @ local.dense(free)
    return np.asarray(found.take(np.argsort(problem.objective.order), axis=2))


def removal_gains(problem: Problem, points: Floats, data: Floats) -> Floats:
    """Predict how far each deviance would fall if one bin were left out and the fit repeated.

    That is the bin's own deviance over one minus its leverage, which is exact for a
    linear model of Gaussian data.
    """
    expected, whole = problem.objective.expected(points), spread(problem, points, data)
    gains = np.empty(expected.shape)
    for part, bins in zip(problem.parts, problem.slices.values(), strict=True):
        alone, own = part.likelihood.isolate(data[:, bins], expected[:, bins], whole[:, :, bins])
        gains[:, bins] = alone / np.maximum(1 - (own**2).sum(axis=1), 1e-6)
    return np.where(np.isnan(data[:, : problem.bins]), 0, gains)


def fitted_pulls(problem: Problem, point: Floats) -> dict[str, Floats]:
    """Return the pulls of the observed data, for the channels in which they are exact."""
    if all(part.likelihood.counts for part in problem.parts):
        return {}
    expected, data = problem.objective.expected(point)[0], problem.observed[0]
    whole = spread(problem, point, problem.observed)[0]
    found = {
        part.name: part.likelihood.fitted_pulls(data[bins], expected[bins], whole[:, bins])
        for part, bins in zip(problem.parts, problem.slices.values(), strict=True)
    }
    return {name: pulls for name, pulls in found.items() if pulls is not None}


def count_response(problem: Problem, points: Floats, column: int) -> tuple[Floats, Floats]:
    """Return a parameter's error in Poisson fits, and its shift for one more event in each bin."""
    local, free = problem.objective(points, problem.asimov(points)), problem.support.free
    # A parameter that rests on a bound does not respond.
    moving = ((points > problem.limits[0]) & (points < problem.limits[1]))[:, free]
    pairs = moving[:, None] & moving[:, :, None]
    hessian = np.where(pairs, local.hessian(free), np.eye(free.sum()))
    own = np.cumsum(free)[column] - 1
    rows = 2 * np.linalg.inv(hessian)[:, own]
    response = (rows[:, None] @ local.dense(free))[:, 0] / np.maximum(local.rates, 1e-100)
    return np.sqrt(rows[:, own]), np.where(problem.support.used, response, 0)
