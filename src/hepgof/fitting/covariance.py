"""The covariance of the parameters at a minimum."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, cg

from hepgof.arrays import Bools, Floats, Ints
from hepgof.fitting.curvature import Curvature, gauss_newton
from hepgof.fitting.minuit import Deviance, at_bound
from hepgof.fitting.observed import ObservedFit
from hepgof.models.problem import Problem

FLAT = 1e-9
"""An eigenvalue of the Hessian, scaled to a unit diagonal, that counts as zero."""

NOISE = 1e-4
"""What finite differences, and the gradient left at a minimum, can add to such an eigenvalue."""

SWEEPS = 20
"""Conjugate-gradient steps. The Gauss-Newton matrix is so close that five are usually enough."""


class Covariance(ABC):
    """Twice the inverse of the curvature at a minimum, over the columns of the model.

    Attributes
    ----------
    variances
        The diagonal; 0 for a parameter that is fixed.
    known
        Which parameters have an error. One that takes part in a direction along which
        the likelihood is flat has none.
    """

    variances: Floats
    known: Bools

    @abstractmethod
    def among(self, columns: Ints) -> Floats:
        """Return the part of the matrix for some columns."""


def covariance(problem: Problem, record: ObservedFit) -> Covariance:
    """Return the covariance: whole if Minuit could hold it, and else a factorisation."""
    if record.cost:
        return _Whole(problem, record.cost)
    return _Factorised(problem, record.best.values)


class _Whole(Covariance):
    """The inverse of the Hessian that MIGRAD is handed.

    A parameter at its bound keeps the variance that its parabola implies. Where there is no
    parabola, it is held and has no error.
    """

    def __init__(self, problem: Problem, cost: Deviance) -> None:
        point, free = cost.point[None], cost.low < cost.high
        self._position = np.searchsorted(cost.columns, np.arange(point.size))
        self._matrix, known = np.zeros((free.size, free.size)), ~free
        hessian = cost.hessian(cost.start)
        resting = at_bound(problem, point, problem.observed)[0, cost.columns]
        for kept in (free, free & ~resting):
            block = np.ix_(kept, kept)
            linear = partial(_linear, problem, point, cost.columns[kept])
            if kept.any() and (found := _invert(hessian[block], linear)):
                self._matrix[block], known[kept] = 2 * found[0], found[1]
                break
        self.variances, self.known = np.zeros(point.size), np.ones(point.size, dtype=bool)
        self.variances[cost.columns], self.known[cost.columns] = abs(self._matrix.diagonal()), known

    def among(self, columns: Ints) -> Floats:
        return self._matrix[np.ix_(self._position[columns], self._position[columns])]


class _Factorised(Covariance):
    """The inverse of the Gauss-Newton matrix, scaled to the exact errors of interest."""

    def __init__(self, problem: Problem, point: Floats) -> None:
        self._problem, self._point = problem, point
        self._free = problem.support.free & problem.active(point[0])
        local = problem.objective(point, problem.observed)
        self._curvature = Curvature(local, self._free)
        self.variances = 2 * self._curvature.inverse_diagonal()
        self.known = self.variances * local.diagonal()[0] < 2 / FLAT
        self._stretch = np.ones(point.size)
        for column in (problem.index[poi] for poi in problem.pois):
            if self._free[column] and self.known[column] and (exact := self._exact(column)) > 0:
                self._stretch[column] = math.sqrt(exact / self.variances[column])
        self.variances *= self._stretch**2

    def among(self, columns: Ints) -> Floats:
        stretch = self._stretch[columns]
        return 2 * self._curvature.inverse(columns)[:, columns] * stretch * stretch[:, None]

    def _exact(self, column: int) -> float:
        """Return a variance by conjugate gradients, with the Hessian as differences of gradients.

        It is NaN if they leave the physical region, where there is no parabola to improve on.
        """
        problem, size = self._problem, self._point.size
        data, widths = problem.observed.repeat(2, axis=0), np.sqrt(self.variances) + 1e-100

        def hessian(vector: Floats) -> Floats:
            step = 1e-4 / (abs(vector / widths).max() + 1e-100)
            points = self._point + np.array([[step], [-step]]) * vector
            up, down = problem.objective.gradient(points, data)[1]
            return np.asarray(self._free * (up - down) / (2 * step))

        row, _ = cg(
            LinearOperator((size, size), hessian, dtype=np.float64),
            np.eye(1, size, column)[0],
            M=LinearOperator(
                (size, size), lambda v: self._curvature.solve(v[None])[0], dtype=np.float64
            ),
            maxiter=SWEEPS,
        )
        return float(2 * row[column])


def _linear(problem: Problem, point: Floats, columns: Ints) -> Floats:
    return gauss_newton(problem.objective(point, problem.observed), columns)


def _invert(hessian: Floats, linear: Callable[[], Floats]) -> tuple[Floats, Bools] | None:
    """Return the inverse over the curved directions, and the parameters that lie in those.

    `linear` gives the Gauss-Newton matrix, in which a degeneracy is exact and not blurred by
    noise. There is no inverse at a saddle.
    """
    norms = np.sqrt(abs(hessian.diagonal()) + 1e-200)
    scaled = hessian / norms / norms[:, None]
    factor, indefinite = lapack.dpotrf(scaled)
    if not indefinite:
        upper = lapack.dpotri(factor)[0]
        # The trace of the inverse bounds the lowest eigenvalue, at a tenth of the cost.
        if upper.trace() * NOISE < 1:
            inverse = upper + np.triu(upper, 1).T
            return inverse / norms / norms[:, None], np.ones(norms.size, dtype=bool)
    strengths, directions = np.linalg.eigh(scaled)
    axes, weak = directions / norms[:, None], abs(strengths) < NOISE
    exact = np.einsum("ij,ij->j", axes[:, weak], linear() @ axes[:, weak])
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
    error = math.sqrt(covariance(problem, record).variances[column])
    return float(min(max(error, alone), 1e3 * alone))
