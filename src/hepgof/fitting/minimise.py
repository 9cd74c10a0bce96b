"""The continuous fit of a batch of datasets, from the first step to the last resort."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.errors import unknown
from hepgof.fitting.absorbing import Absorbers
from hepgof.fitting.barrier import BARRIERS, find_physical, follow_barrier
from hepgof.fitting.minuit import MAX_MINUIT_PARAMETERS, Deviance, migrad
from hepgof.fitting.newton import CONVERGED, INFEASIBLE, MAX_ROUNDS, descend
from hepgof.fitting.rival import Rival
from hepgof.fitting.shared import descend_together
from hepgof.models.problem import Problem
from hepgof.models.restarts import Reached
from hepgof.models.restarts.piecewise import smooth_piece

AGREEMENT = 1e-3
"""A fit that MIGRAD and a fresh descent cannot improve by this much has also converged."""

MAX_RESTARTS = 8
"""Rounds of restarts. Each must gain for another to follow, and more than three are rare."""


class Precision(NamedTuple):
    """How to minimise.

    Attributes
    ----------
    tolerance
        A fit ends when the next step promises a smaller fall in deviance than this.
    minuit
        Whether every fit goes through MIGRAD instead, as a cross-check.
    restarts
        Whether to look for a lower minimum than the nearest.
    """

    tolerance: float = 1e-6
    minuit: bool = False
    restarts: bool = True

    @classmethod
    def named(cls, minimizer: str, tolerance: float = 1e-6) -> "Precision":
        """Read a user's ``minimizer=``."""
        if minimizer not in ("batched", "minuit"):
            raise unknown("minimizer", minimizer, ("batched", "minuit"))
        return cls(tolerance, minimizer == "minuit")


STANDARD = Precision()


class Minima(NamedTuple):
    """The best point for each dataset of a batch.

    Attributes
    ----------
    deviance
        Infinite if the fixed parameters leave no point without a negative rate.
    """

    values: Floats
    deviance: Floats
    converged: Bools

    @property
    def total(self) -> Floats:
        """What is minimised: with every choice held, the deviance."""
        return self.deviance


class Fits(Protocol):
    """Fits of a batch: a tuple whose arrays have a row for each dataset."""

    @property
    def total(self) -> Floats:
        """What is minimised."""

    @property
    def converged(self) -> Bools:
        """Which fits have converged."""

    def __iter__(self) -> Iterator[Any]: ...


def keep_better(fits: Fits, rows: Ints, others: Fits) -> Ints:
    """Put into `rows` of `fits` the `others` that are better; return the rows that gained much."""
    before = fits.total[rows]
    # A minimum that is as low within the fit's precision but has converged is better.
    margin = AGREEMENT * (others.converged.astype(int) - fits.converged[rows])
    better = (others.total < before + margin).nonzero()[0]
    # Where a row stands twice, the last assignment holds: let that be the lowest.
    better = better[np.argsort(-others.total[better])]
    for ours, theirs in zip(fits, others, strict=True):
        if isinstance(ours, np.ndarray):
            ours[rows[better]] = theirs[better]
    return np.unique(rows[others.total < before - AGREEMENT / 10])


def held_in(held: Bools | None, rows: Ints | slice) -> Bools | None:
    """Return what some `rows` of a batch hold, given one mask for all rows or one for each."""
    return held if held is None or held.ndim == 1 else held[rows]


class Batch(NamedTuple):
    """Datasets, and the bounds of the parameters for each; and a point near them all."""

    problem: Problem
    data: Floats
    low: Floats
    high: Floats
    tolerance: float
    anchor: Floats
    rival: Rival | None = None

    def rows(self, rows: Ints | Bools) -> "Batch":
        """Return the batch for some of the datasets."""
        rival = self.rival and self.rival.rows(rows)
        return self._replace(
            data=self.data[rows], low=self.low[rows], high=self.high[rows], rival=rival
        )


def minimise(
    problem: Problem,
    data: Floats,
    start: Floats,
    held: Bools | None = None,
    precision: Precision = STANDARD,
) -> Minima:
    """Fit each row of `data` from the same row of `start`, with every choice as it is there.

    Parameters that the model fixes, and those that are `held`, keep their values in
    `start`: `held` is one mask, or one for each row. A dataset that the batch cannot finish
    goes to MIGRAD. The fits of a large model share the curvature at the first start.
    """
    if len(data) > (block := 2 * problem.block):
        parts = (
            minimise(problem, data[rows], start[rows], held_in(held, rows), precision)
            for rows in (slice(i, i + block) for i in range(0, len(data), block))
        )
        return Minima._make(map(np.concatenate, zip(*parts, strict=True)))
    data, start = np.ascontiguousarray(data), np.ascontiguousarray(start)
    still = ~problem.support.free if held is None else held | ~problem.support.free
    low, high, _ = problem.limits
    batch = Batch(
        problem,
        data,
        np.where(still, start, low),
        np.where(still, start, high),
        precision.tolerance,
        start[0],
    )
    local = _by_migrad_alone if precision.minuit else _local_minima
    minima = local(batch, start)
    rows = np.arange(len(data))
    for _ in range(MAX_RESTARTS if problem.restarts and precision.restarts else 0):
        tried, starts = _restarts(batch.rows(rows), minima.values[rows])
        if not tried.size:
            break
        rows = rows[tried]
        # A fit that has not converged is no minimum to return to.
        bar = np.where(minima.converged[rows], minima.deviance[rows], np.inf)
        rival = Rival.of(minima.values[rows], bar, starts, problem.limits[2])
        rows = keep_better(minima, rows, local(batch.rows(rows)._replace(rival=rival), starts))
        if not rows.size:
            break
    for _ in range(0 if precision.minuit else 3):
        rows = (~minima.converged & np.isfinite(minima.deviance)).nonzero()[0]
        if not rows.size:
            break
        _last_resort(batch, minima, rows)
    return minima


def _local_minima(batch: Batch, start: Floats) -> Minima:
    """Descend to the nearest minima: together if the model is large, and else one by one."""
    problem, data, low, high, tolerance, anchor, rival = batch
    if not problem.large:
        return _by_newton(batch, start)
    minima = Minima(*descend_together(problem, anchor, data, start, (low, high), tolerance, rival))
    left = (~minima.converged).nonzero()[0]
    for first in range(0, left.size, problem.jacobians):
        rows = left[first : first + problem.jacobians]
        for ours, theirs in zip(
            minima, _by_newton(batch.rows(rows), minima.values[rows]), strict=True
        ):
            ours[rows] = theirs
    return minima


def _by_newton(batch: Batch, start: Floats) -> Minima:
    """Descend to the nearest minimum, minding unphysical starts, the edge and kinks."""
    problem, data, low, high, tolerance, _, rival = batch
    if problem.kinks:
        low, high = smooth_piece(problem.kinks, start, low, high)
    empty = ((data[:, : problem.bins] < BARRIERS[0]) & problem.counted).any(axis=1)
    patience = np.where(empty, 3, MAX_ROUNDS)
    absorbers = Absorbers.of(problem, data, low < high) if empty.any() else None
    settle = absorbers.settle if absorbers else None
    bounds, scale = (low, high), problem.limits[2]
    descent = descend(
        problem.objective, data, start, bounds, scale, tolerance, patience, rival, settle
    )
    values, deviance, status = descent.values, descent.deviance, descent.status
    if (status == CONVERGED).all():
        return Minima(values, deviance, status == CONVERGED)

    for origin in (values, np.clip(problem.start, low, high)):
        if (rows := (status == INFEASIBLE).nonzero()[0]).size:
            bounds = low[rows], high[rows]
            moved = find_physical(problem, data[rows], origin[rows], bounds)
            again = descend(
                problem.objective, data[rows], moved, bounds, scale, tolerance, patience[rows]
            )
            values[rows], deviance[rows], status[rows] = again.values, again.deviance, again.status
    minima = Minima(values, deviance, status == CONVERGED)
    if (rows := (empty & ~minima.converged & (status != INFEASIBLE)).nonzero()[0]).size:
        edge = follow_barrier(problem, data[rows], values[rows], (low[rows], high[rows]), tolerance)
        keep_better(minima, rows, Minima(edge.values, edge.deviance, edge.status == CONVERGED))
    return minima


def _restarts(batch: Batch, values: Floats) -> tuple[Ints, Floats]:
    """Return the rows that may have a lower minimum, each with a start towards it."""
    reached = Reached(values, batch.data, batch.low, batch.high)
    found = [(np.empty(0, dtype=np.intp), values[:0])]
    found += [each for restart in batch.problem.restarts for each in restart(reached)]
    rows, starts = (np.concatenate(each) for each in zip(*found, strict=True))
    starts = np.clip(starts, batch.low[rows], batch.high[rows])
    moved = (starts != values[rows]).any(axis=1)
    return rows[moved], starts[moved]


def _by_migrad(batch: Batch, start: Floats) -> Minima:
    problem, data, low, high, *_ = batch
    values, valid = np.clip(start, low, high), np.ones(len(data), dtype=bool)
    if (bad := ~np.isfinite(problem.objective(values, data).deviance)).any():
        values[bad] = find_physical(problem, data[bad], values[bad], (low[bad], high[bad]))
    for i in np.flatnonzero((low < high).any(axis=1)):
        cost = Deviance(problem, data[i], values[i], (low[i], high[i]))
        minuit = migrad(cost)
        values[i], valid[i] = cost.full(np.array(minuit.values)), minuit.valid
    deviance = problem.objective(values, data).deviance
    return Minima(values, deviance, valid & np.isfinite(deviance))


def _by_migrad_alone(batch: Batch, start: Floats) -> Minima:
    """Run MIGRAD twice: the metric that it has learned can make it stop too soon."""
    return _by_migrad(batch, _by_migrad(batch, start).values)


def _last_resort(batch: Batch, minima: Minima, rows: Ints) -> None:
    """Hand `rows` to MIGRAD if it can take their size, and descend again from where it ends."""
    before, part = minima.deviance[rows], batch.rows(rows)
    if feasible := (part.low[0] < part.high[0]).sum() <= MAX_MINUIT_PARAMETERS:
        keep_better(minima, rows, _by_migrad(part, minima.values[rows]))
    keep_better(minima, rows, _local_minima(part, minima.values[rows]))
    minima.converged[rows] |= feasible & (before - minima.deviance[rows] < AGREEMENT)
