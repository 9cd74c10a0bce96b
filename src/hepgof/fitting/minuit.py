"""MIGRAD on one dataset, with the model's own derivatives."""

from typing import Any

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.models.problem import Problem

MAX_MINUIT_PARAMETERS = 1000
"""Minuit's own linear algebra takes minutes beyond this."""

UNPHYSICAL = 1e12
"""Stands in for an infinite deviance, which would derail Minuit's line search."""

TOUCHING = 1e-4
"""Minuit cannot tell a parameter from a bound that is within this share of its width."""


class Deviance:
    """The deviance of one dataset as a cost function for iminuit.

    Its argument is an array of the parameters that are active at `point`.
    """

    errordef = 1.0

    def __init__(
        self, problem: Problem, data: Floats, point: Floats, bounds: tuple[Floats, Floats]
    ) -> None:
        self.problem, self.data, self.point = problem, data[None], point.copy()
        self.columns = problem.active(point).nonzero()[0]
        self.low, self.high = (bound[self.columns] for bound in bounds)
        self.start: Floats = point[self.columns]
        self.widths: Floats = _widths(problem, point[None], self.data)[0, self.columns]
        self._last: tuple[bytes, float, Floats] | None = None
        self._hessian: tuple[Floats, Floats] | None = None

    @classmethod
    def observed(cls, problem: Problem, point: Floats) -> "Deviance":
        """Return the cost of the model's own data, in which all that is free may move."""
        free = problem.support.free & problem.active(point)
        low, high = (np.where(free, bound, point) for bound in problem.limits[:2])
        return cls(problem, problem.observed[0], point, (low, high))

    def __call__(self, values: Floats) -> float:
        """Return the deviance."""
        return self._evaluate(values)[0]

    def gradient(self, values: Floats) -> Floats:
        """Return the analytic gradient."""
        return self._evaluate(values)[1]

    def hessian(self, values: Floats) -> Floats:
        """Return the Hessian, from central differences of the analytic gradient."""
        values = np.array(values)
        if self._hessian and np.all(abs(values - self._hessian[0]) < 1e-5 * self.widths):
            return self._hessian[1]
        free = (self.low < self.high).nonzero()[0]
        matrix = np.zeros((values.size, values.size))
        matrix[free] = self.hessian_rows(values, free)
        self._hessian = values, (matrix + matrix.T) / 2
        return self._hessian[1]

    def hessian_rows(self, values: Floats, which: Ints) -> Floats:
        """Return some rows of the Hessian."""
        rows, centre = np.empty((which.size, values.size)), self.gradient(values)
        for first in range(0, which.size, self.problem.block):
            part = slice(first, first + self.problem.block)
            (down, up), (left, right) = self._shifted(values, which[part], centre)
            rows[part] = (right - left) / np.where(up > down, up - down, np.inf)[:, None]
        return rows

    def steps_from(self, values: Floats) -> Floats:
        """Return the values below and above at which to take central differences."""
        return np.clip(values + np.outer([-1e-4, 1e-4], self.widths), self.low, self.high)

    def _shifted(self, values: Floats, moved: Ints, centre: Floats) -> tuple[Floats, Floats]:
        """Step each of `moved` down and up, unless a bound, a kink or the edge is in the way."""
        ends = self.steps_from(values)[:, moved]
        for column, kink in self.problem.kinks:
            crossing = (self.columns[moved] == column) & ((values[moved] > kink) != (ends > kink))
            ends = np.where(crossing, values[moved], ends)
        points = np.tile(self.full(values), (2, moved.size, 1))
        points[:, np.arange(moved.size), self.columns[moved]] = ends
        deviance, gradient = self.problem.objective.gradient(
            points.reshape(ends.size, -1), self.data.repeat(ends.size, axis=0)
        )
        valid = np.isfinite(deviance)
        gradients = np.where(valid[:, None], gradient[:, self.columns], centre)
        ends = np.where(valid.reshape(ends.shape), ends, values[moved])
        return ends, gradients.reshape(*ends.shape, -1)

    def quoted(self) -> "Deviance":
        """Return the cost in the parameters as they are quoted, however correlated they are."""
        problem = self.problem.aligned(self.problem.parameters)
        if problem is self.problem:
            return self
        point, free = self.problem.quoted(self.point), problem.support.free
        low, high = (np.where(free, bound, point) for bound in problem.limits[:2])
        return Deviance(problem, self.data[0], point, (low, high))

    def full(self, values: Floats) -> Floats:
        """Return the model's point for an array of the active parameters."""
        point = self.point.copy()
        point[self.columns] = values
        return point

    def _evaluate(self, values: Floats) -> tuple[float, Floats]:
        key = np.asarray(values, dtype=np.float64).tobytes()
        if self._last is None or self._last[0] != key:
            (deviance,), (whole,) = self.problem.objective.gradient(
                self.full(values)[None], self.data
            )
            gradient = whole[self.columns]
            if not np.isfinite(deviance + gradient.sum()):
                deviance, gradient = UNPHYSICAL, np.zeros(gradient.size)
            self._last = key, float(deviance), gradient
        return self._last[1:]


def _widths(problem: Problem, points: Floats, data: Floats) -> Floats:
    """Estimate each parameter's error with the others held, as the unit of its steps."""
    curvature = np.nan_to_num(problem.objective(points, data).diagonal())
    return np.asarray(np.sqrt(2 / (curvature + 2 / _widest(problem, points) ** 2)))


def _widest(problem: Problem, points: Floats) -> Floats:
    return np.asarray(np.minimum(problem.limits[2], np.maximum(abs(points), problem.units)))


def at_bound(problem: Problem, points: Floats, data: Floats) -> Bools:
    """Say which floating parameters are at a bound, for each row of `points` and of `data`."""
    room = np.minimum(points - problem.limits[0], problem.limits[1] - points)
    found = problem.support.free & (room < TOUCHING * _widest(problem, points))
    # Most fits end far from a bound or exactly on it, and need no widths.
    if (rows := (found & (room > 0)).any(axis=1)).any():
        found[rows] &= room[rows] < TOUCHING * _widths(problem, points[rows], data[rows])
    for row in np.flatnonzero(found.any(axis=1)) if problem.choices else ():
        found[row] &= problem.active(points[row])
    return np.asarray(found)


def held_by_bound(problem: Problem, points: Floats, data: Floats) -> Bools:
    """Say which of the parameters `at_bound` a reader should hear of.

    A factor whose Poisson datum is 0, as in an empty simulated bin, is measured to be 0.
    """
    found, constraints = at_bound(problem, points, data), problem.constraints
    auxiliary = data[:, data.shape[1] - constraints.columns.size :]
    vanishes = points[:, constraints.columns] < TOUCHING * constraints.widths
    found[:, constraints.columns] &= ~(constraints.poisson & (auxiliary == 0) & vanishes)
    return found


def migrad(cost: Deviance, *, strategy: int = 0) -> Any:
    """Run MIGRAD from the cost's point with the gradient, and return the ``iminuit.Minuit``."""
    import iminuit

    names = [cost.problem.specs[column].name for column in cost.columns]
    minuit = iminuit.Minuit(cost, cost.start, name=names, grad=cost.gradient, hessian=False)
    fixed = cost.low == cost.high
    limits = np.where(fixed[:, None], [-np.inf, np.inf], np.column_stack([cost.low, cost.high]))
    minuit.errors, minuit.limits, minuit.fixed = cost.widths, limits.tolist(), fixed.tolist()
    minuit.strategy, minuit.tol, minuit.print_level = strategy, 0.01, 0
    return minuit.migrad(ncall=1000 + 20 * len(names) + strategy * len(names) ** 2, iterate=2)


def confirm(cost: Deviance) -> tuple[float, Floats]:
    """Run MIGRAD from a minimum with the gradient and the Hessian; return where it ends.

    Minuit misreads a Hessian if any parameter is fixed, and iminuit raises if one has no
    curvature, as at a bound. So this run is given the other parameters only.
    """
    import iminuit

    values = cost.start.copy()
    resting = at_bound(cost.problem, cost.point[None], cost.data)[0, cost.columns]
    moving = ~resting & (cost.hessian(values).diagonal() > 0)

    def whole(part: Floats) -> Floats:
        values[moving] = part
        return values

    def hessian(part: Floats) -> Floats:
        matrix: Floats = cost.hessian(whole(part))[np.ix_(moving, moving)]
        np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), 1e-9 / cost.widths[moving] ** 2))
        return matrix

    if moving.any():
        minuit = iminuit.Minuit(
            lambda part: cost(whole(part)),
            values[moving],
            grad=lambda part: cost.gradient(whole(part))[moving],
            hessian=hessian,
        )
        minuit.errors = cost.widths[moving]
        minuit.limits = np.column_stack([cost.low, cost.high])[moving].tolist()
        minuit.strategy, minuit.tol, minuit.print_level = 0, 0.01, 0
        whole(minuit.migrad(ncall=200 + 5 * values.size, iterate=1).values)
    return cost(values), cost.full(values)
