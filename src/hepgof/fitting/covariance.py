"""The covariance of the parameters at a minimum."""

import math
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, cg

from hepgof.arrays import Bools, Floats, Ints
from hepgof.fitting.curvature import Blocks, Curvature, gauss_newton, sparse_gauss_newton
from hepgof.fitting.minuit import Deviance, at_bound
from hepgof.fitting.observed import ObservedFit
from hepgof.models.objective import Expansion
from hepgof.models.problem import Problem

FLAT = 1e-9
"""An eigenvalue of the Hessian, scaled to a unit diagonal, that counts as zero."""

NOISE = 1e-4
"""What finite differences, and the gradient left at a minimum, can add to such an eigenvalue."""

ASIDE = 1e-6
"""The squared share of a direction that may lie in flat ones, by rounding alone."""

STEEP = 1e-3
"""A smaller slope, over a parameter's typical size, is what a fit leaves in a flat direction."""

SWEEPS = 50
"""Conjugate-gradient steps. The Gauss-Newton matrix is so close that five are usually enough."""

MOST_ENTRIES = 50_000_000
"""The rows of the Hessian that are held at once take 400 MB."""


class Covariance:
    """Twice the inverse of the Hessian at a minimum, over the columns of the model.

    The Hessian comes from differences of the gradient. Past Minuit's size the parameters of
    single bins are eliminated, since their part of it is block-diagonal.
    A parameter at its bound keeps the variance that its parabola implies. Where there is no
    parabola, such parameters are held and have no error.

    Parameters
    ----------
    walls
        Curvatures to add to the diagonal, from `hepgof.fitting.walls`.
    quick
        Take the Gauss-Newton matrix, which needs one Jacobian and no differences.

    Attributes
    ----------
    variances
        The diagonal; 0 for a parameter that is fixed.
    known
        Which parameters have an error. One that takes part in a direction along which the
        likelihood is flat has none, and nor has any if the Hessian is too large to hold.
    """

    def __init__(
        self,
        problem: Problem,
        record: ObservedFit,
        walls: Floats | None = None,
        *,
        quick: bool = False,
    ) -> None:
        point, cost = record.best.values, record.cost or Deviance.observed(problem, record.point)
        free = np.zeros(point.size, dtype=bool)
        free[cost.columns] = cost.low < cost.high
        single = np.zeros(point.size, dtype=bool)
        single[problem.objective.local_columns] = record.cost is None
        self.variances, self.known = np.zeros(point.size), ~free
        self._wide = self._narrow = np.empty(0, dtype=np.intp)
        self._outer = self._response = self._flat = np.empty((0, 0))
        self._norms, self._fitted = np.empty(0), (problem, point)
        self._inner: Blocks | None = None
        wide = (free & ~single).nonzero()[0]
        if not free.any() or wide.size * cost.columns.size > MOST_ENTRIES:
            return
        position = np.searchsorted(cost.columns, np.arange(point.size))
        local = cache(lambda: problem.objective(point, problem.observed))
        if quick:
            rows = gauss_newton(local(), cost.columns)[position[wide]]
        elif record.cost:
            rows = cost.hessian(cost.start)[position[wide]]
        else:
            rows = cost.hessian_rows(cost.start, position[wide])
        walls = np.zeros(point.size) if walls is None else walls
        rows[np.arange(wide.size), position[wide]] += walls[wide]
        for kept in (free, free & ~at_bound(problem, point, problem.observed)[0]):
            own, narrow = wide[kept[wide]], (kept & single).nonzero()[0]
            schur, coupling = (rows[np.ix_(kept[wide], position[each])] for each in (own, narrow))
            blocks = sparse_gauss_newton if quick else partial(_narrow_hessian, cost)
            inner = None
            if narrow.size:
                inner = Blocks(blocks(local(), narrow) + sparse.diags_array(walls[narrow]))
            response = inner.solve(coupling.T) if inner else coupling.T
            schur -= coupling @ response
            if found := _invert(schur, partial(_linear, local, own)):
                self._wide, self._narrow, self._inner = own, narrow, inner
                (self._outer, self._flat, self._norms), self._response = found, response
                self.known[own] = (self._flat**2).sum(axis=1) < ASIDE
                self.variances[own] = 2 * abs(found[0].diagonal())
                shared = np.einsum("nw,nw->n", response, response @ found[0])
                self.variances[narrow] = 2 * (shared + (inner.diagonal() if inner else 0))
                if inner:
                    relative = self.variances[narrow] * local().diagonal()[0, narrow]
                    self.known[narrow] = (relative > 0) & (relative < 1e2 / NOISE)
                break

    def among(self, columns: Ints) -> Floats:
        """Return the part of the matrix for some columns, in rising order."""
        matrix = np.zeros((columns.size, columns.size))
        wide, narrow = np.isin(columns, self._wide), np.isin(columns, self._narrow)
        rows = self._outer[np.searchsorted(self._wide, columns[wide])]
        matrix[np.ix_(wide, wide)] = rows[:, np.searchsorted(self._wide, columns[wide])]
        if self._inner:
            own = np.searchsorted(self._narrow, columns[narrow])
            response = self._response[own]
            matrix[np.ix_(wide, narrow)] = -rows @ response.T
            matrix[np.ix_(narrow, wide)] = matrix[np.ix_(wide, narrow)].T
            alone = self._inner.among(own)
            matrix[np.ix_(narrow, narrow)] = alone + response @ self._outer @ response.T
        return 2 * matrix

    def propagated(self, slopes: Any) -> Floats:
        """Return the variance of a linear function for each row of the sparse `slopes`.

        It is NaN if the fit leaves the function open. Parameters that rest at a bound without
        a parabola, as the yields of empty bins do, are held, unless nothing else is left. Their
        deviance rises linearly, so only the largest of their `reaches` adds.
        """
        variances = self._quadratic(slopes)
        if (rows := np.isnan(variances).nonzero()[0]).size:
            rest = self._quadratic(slopes[rows] @ sparse.diags_array(1.0 * ~self._held))
            reach = abs(slopes[rows] @ sparse.diags_array(self.reaches)).max(axis=1)
            variances[rows] = np.where(rest > 0, rest + reach.toarray().ravel() ** 2, np.nan)
        return variances

    @cached_property
    def reaches(self) -> Floats:
        """How far each held parameter can move before its slope alone costs 1; else 0."""
        problem, point = self._fitted
        slopes = abs(problem.objective.gradient(point, problem.observed)[1][0])
        steep = self._held & (slopes * problem.units > STEEP)
        return np.asarray(np.divide(1, slopes, np.zeros(slopes.size), where=steep))

    @cached_property
    def _held(self) -> Bools:
        problem, point = self._fitted
        return np.asarray(~self.known & at_bound(problem, point, problem.observed)[0])

    def _quadratic(self, slopes: Any) -> Floats:
        variances, lost = np.empty(slopes.shape[0]), ~self.known
        lost[self._wide] = False
        step = max(MOST_ENTRIES // (10 * self._wide.size + 1), 1)
        for rows in (slice(i, i + step) for i in range(0, variances.size, step)):
            own = slopes[rows]
            wide, narrow = own[:, self._wide].toarray(), own[:, self._narrow]
            single = 0
            if self._inner:
                wide -= narrow @ self._response
                single = (narrow * self._inner.solve(narrow.T).T).sum(axis=1)
            scaled = wide / self._norms
            flat = ((scaled @ self._flat) ** 2).sum(axis=1) > ASIDE * (scaled**2).sum(axis=1)
            found = 2 * abs(np.einsum("rw,rw->r", wide @ self._outer, wide) + single)
            variances[rows] = np.where(flat | (abs(own) @ lost > 0), np.nan, found)
        return variances


def is_costly(problem: Problem, record: ObservedFit) -> bool:
    """Say whether the whole covariance would cost far more than the fit."""
    return problem.large or (record.cost is None and bool(problem.support.free.any()))


def one_variance(problem: Problem, record: ObservedFit, column: int) -> float | None:
    """Return one of `Covariance.variances` without a Hessian, or None if that does not work.

    Conjugate gradients need only the Hessian's products, which are differences of gradients.
    """
    point, size = record.best.values, record.point.size
    free = problem.support.free & problem.active(record.point)
    local, data = problem.objective(point, problem.observed), problem.observed.repeat(2, axis=0)
    stiffness = local.diagonal()[0]
    try:
        curvature = Curvature(local, free)
    except np.linalg.LinAlgError:
        return None

    def hessian(vector: Floats) -> Floats:
        step = 1e-4 / (abs(vector * np.sqrt(stiffness)).max() + 1e-100)
        up, down = problem.objective.gradient(point + np.outer([step, -step], vector), data)[1]
        return np.asarray(free * (up - down) / (2 * step))

    row, unfinished = cg(
        LinearOperator((size, size), hessian, dtype=np.float64),
        np.eye(1, size, column)[0],
        M=LinearOperator((size, size), lambda v: curvature.solve(v[None])[0], dtype=np.float64),
        rtol=1e-3,  # The variance is then right to about the square of this.
        maxiter=SWEEPS,
    )
    sound = not unfinished and 0 < row[column] * stiffness[column] < 1 / NOISE
    return float(2 * row[column]) if sound else None


def _narrow_hessian(cost: Deviance, local: Expansion, narrow: Ints) -> Any:
    """Return the Hessian of single-bin parameters, by moving one of each block at a time.

    Where such a move leaves the physical region, the Gauss-Newton entries stay.
    """
    matrix = sparse_gauss_newton(local, narrow).tocoo()
    labels = csgraph.connected_components(matrix, directed=False)[1]
    order, ranks = np.argsort(labels, kind="stable"), np.empty_like(labels)
    ranks[order] = np.arange(labels.size) - np.searchsorted(labels[order], labels[order])
    places = np.searchsorted(cost.columns, narrow)
    ends = cost.steps_from(cost.start)[:, places]
    for rank in range(ranks.max() + 1):
        points = np.tile(cost.point, (2, 1))
        points[:, narrow[ranks == rank]] = ends[:, ranks == rank]
        deviance, (down, up) = cost.problem.objective.gradient(points, cost.data.repeat(2, axis=0))
        entries = (ranks[matrix.col] == rank) & np.isfinite(deviance).all()
        rows, columns = matrix.row[entries], matrix.col[entries]
        exact = (up - down)[narrow[rows]] / (ends[1] - ends[0])[columns]
        # A parameter with no curvature at all keeps its regularisation.
        matrix.data[entries] = np.where(exact != 0, exact, matrix.data[entries])
    return matrix.tocsr()


def _linear(local: Callable[[], Expansion], columns: Ints) -> Floats:
    return gauss_newton(local(), columns)


def _invert(hessian: Floats, linear: Callable[[], Floats]) -> tuple[Floats, Floats, Floats] | None:
    """Return the inverse over the curved directions, the flat ones, and the units of those.

    `linear` gives the Gauss-Newton matrix, in which a degeneracy is exact and not blurred by
    noise. There is no inverse at a saddle.
    """
    if not hessian.size:
        return hessian, hessian, np.empty(0)
    norms = np.sqrt(abs(hessian.diagonal()) + 1e-200)
    scaled = hessian / norms / norms[:, None]
    factor, indefinite = lapack.dpotrf(scaled)
    if not indefinite:
        upper = lapack.dpotri(factor)[0]
        # The trace of the inverse bounds the lowest eigenvalue, at a tenth of the cost.
        if upper.trace() * NOISE < 1:
            inverse = upper + np.triu(upper, 1).T
            return inverse / norms / norms[:, None], np.empty((norms.size, 0)), norms
    strengths, directions = np.linalg.eigh(scaled)
    axes, weak = directions / norms[:, None], abs(strengths) < NOISE
    exact = np.einsum("ij,ij->j", axes[:, weak], linear() @ axes[:, weak])
    strengths[weak] *= exact > FLAT
    if strengths.min() < -1e3 * FLAT:
        return None
    curved = strengths > FLAT
    inverse = (axes[:, curved] / strengths[curved]) @ axes[:, curved].T
    return inverse, directions[:, ~curved], norms


def rough_error(problem: Problem, record: ObservedFit, column: int) -> float:
    """Return an error of the right size for one parameter, even where it has no parabola."""
    curvature = problem.objective(record.best.values, problem.observed).diagonal()[0, column]
    alone = min(
        math.sqrt(2 / max(curvature, 1e-100)),
        1e3 * max(abs(record.point[column]), problem.units[column]),
    )
    quick = one_variance(problem, record, column) if is_costly(problem, record) else None
    error = math.sqrt(quick or Covariance(problem, record).variances[column])
    return float(min(max(error, alone), 1e3 * alone))
