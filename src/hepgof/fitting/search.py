"""The full fit: the continuous parameters, and the choice of member in every envelope.

At fixed shared parameters the categories of a model separate, so each picks its best member
alone, and the work is the sum of the members, not their product. But a change of member also
pulls on the shared parameters, and their response can make a swap, or several together, worth
more than it seems.

Let member ``m`` of category ``k`` cost ``rise[k, m]`` more than the present one while the
shared parameters stay put, and change the gradient in them by ``g[k, m]``. With ``H`` their
curvature, after each category's own parameters are profiled out (a Schur complement), a
combination of swaps changes the penalised deviance, to second order, by::

    sum(rise) - |sum(pull)|^2 / 2,    pull = H^(-1/2) g

Every combination for which that might be negative is fitted exactly, and the best is kept.
The search repeats from there until none wins. `best` is always an exact fit and only ever
falls, so the prediction decides what is tried, never what is reported.
"""

from typing import NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.fitting.barrier import BARRIERS
from hepgof.fitting.members import Members, fit_members, merged, penalty
from hepgof.fitting.minimise import STANDARD, Precision, held_in, keep_better, minimise
from hepgof.models.problem import Category, Problem

OPTIMISM = 2.0
"""The predicted gain is multiplied by this before a combination is ruled out.

The curvature is that of the present members, and another's may be about half of it.
"""

MARGIN = 0.02
"""A combination that is predicted to lose by less than this is tried too."""

MAX_CANDIDATES = 12
"""Exact fits for each dataset and round. The next round finds any that the winner leaves."""

MAX_ROUNDS = 30
"""Each round must gain. A search that has not ended by then counts as not converged."""

BARRED = 1e40
"""The rise of a member that cannot be picked: finite, so that it can be multiplied by 0."""


class Profile(NamedTuple):
    """The minimum for each dataset of a batch.

    Attributes
    ----------
    members
        For each envelope, the penalised deviance with each member, ``(batch, members)``.
        Among several envelopes, the others and the shared parameters stay as in `values`.
    """

    values: Floats
    deviance: Floats
    penalty: Floats
    converged: Bools
    members: tuple[Floats, ...] = ()

    @property
    def total(self) -> Floats:
        """The penalised deviance, which is what is minimised."""
        return self.deviance + self.penalty


def profile(
    problem: Problem,
    data: Floats,
    start: Floats,
    held: Bools | None = None,
    precision: Precision = STANDARD,
    rivals: Bools | None = None,
) -> Profile:
    """Minimise the penalised deviance of each row of `data`, a block of rows at a time.

    Parameters
    ----------
    data
        Datasets as `Model.draw` gives them, or one for all rows of `start`.
    start
        A point for each dataset, or one for all.
    held
        Entries of a point that keep their values in `start`, as the fixed ones do: one mask,
        or one for each row.
    rivals
        With a single envelope, the members that can win in each row; the rest are not fitted.
    """
    size = len(start) if len(data) == 1 else len(data)
    data, start = (np.broadcast_to(each, (size, each.shape[1])) for each in (data, start))
    block = max(problem.block, 64 if len(problem.choices) > 1 else 1)
    parts = [
        _profile(
            problem,
            data[rows].copy(),
            start[rows].copy(),
            held_in(held, rows),
            precision,
            None if rivals is None else rivals[rows],
        )
        for rows in (slice(i, i + block) for i in range(0, size, block))
    ]
    if len(parts) == 1:
        return parts[0]
    *arrays, members = zip(*parts, strict=True)
    values, deviance, penalties, converged = map(np.concatenate, arrays)
    return Profile(
        values,
        deviance,
        penalties,
        converged,
        tuple(map(np.concatenate, zip(*members, strict=True))),
    )


def _profile(
    problem: Problem,
    data: Floats,
    start: Floats,
    held: Bools | None,
    precision: Precision,
    rivals: Bools | None,
) -> Profile:
    for choice in problem.choices:
        column = problem.index[choice.key]
        start[:, column] = np.clip(start[:, column], choice.allowed[0], choice.allowed[-1])
    if not problem.choices:
        return fit_picked(problem, data, start, held, precision)
    if len(problem.choices) > 1:
        return _search(problem, data, start, held, precision)
    members = fit_members(problem, data, start, held, precision, rivals)
    picks = _best(members, problem.choices[0].allowed[0])
    best = np.arange(len(data)), picks
    converged = members.converged.all(axis=1) & np.isfinite(members.deviance[best])
    return Profile(
        merged(problem, members, picks),
        members.deviance[best],
        members.penalty[best],
        converged,
        (members.total,),
    )


def _best(members: Members, default: int) -> Ints:
    total = members.total
    return np.where(np.isinf(total).all(axis=1), default, total.argmin(axis=1))


def fit_picked(
    problem: Problem, data: Floats, start: Floats, held: Bools | None, precision: Precision
) -> Profile:
    """Fit all continuous parameters, with the members that `start` picks."""
    found = minimise(problem, data, start, held, precision)
    penalties = np.zeros(len(data))
    for each in problem.categories[: len(problem.choices)] if problem.choices else ():
        still = None if held is None else held[..., each.columns]
        own = found.values[:, each.columns], data[:, each.entries]
        penalties += penalty(each.problem, each.problem.choices[0], *own, still)
    return Profile(found.values, found.deviance, penalties, found.converged)


def _search(
    problem: Problem, data: Floats, start: Floats, held: Bools | None, precision: Precision
) -> Profile:
    still = ~problem.support.free if held is None else held | ~problem.support.free
    still = np.broadcast_to(still, start.shape)
    categories, size = problem.categories[: len(problem.choices)], len(data)
    coupled = np.unique(np.concatenate([each.columns[each.shared] for each in problem.categories]))
    coupled = coupled[~still[:, coupled].all(axis=0)]

    def alone(points: Floats, rows: Ints) -> list[Members]:
        """Fit every member of each category, with the shared parameters as in `points`."""
        return [
            fit_members(
                c.problem,
                data[np.ix_(rows, c.entries)],
                points[:, c.columns],
                c.shared | still[np.ix_(rows, c.columns)],
                precision,
            )
            for c in categories
        ]

    def assemble(points: Floats, fits: list[Members], origin: Ints, picks: Ints) -> Floats:
        """Return the rows `origin` of `points` with the members in `picks`, at their minima."""
        points = points[origin]
        for k, (each, members) in enumerate(zip(categories, fits, strict=True)):
            points[:, each.columns] = merged(
                each.problem, Members._make(a[origin] for a in members), picks[:, k]
            )
        return points

    rows = np.arange(size)
    if coupled.size:
        best = fit_picked(problem, data, start, held, precision)
        fits = alone(best.values, rows)
    else:
        fits = alone(start, rows)
        picks = np.column_stack(
            [_best(f, c.allowed[0]) for f, c in zip(fits, problem.choices, strict=True)]
        )
        best = fit_picked(problem, data, assemble(start, fits, rows, picks), held, precision)
    best = best._replace(members=tuple(np.empty(each.deviance.shape) for each in fits))
    sound = np.ones(size, dtype=bool)
    for _ in range(MAX_ROUNDS):
        points = best.values[rows]
        picks = points[:, -len(fits) :].astype(np.intp)
        rises = [_rises(each.total, picks[:, k]) for k, each in enumerate(fits)]
        for curve, rise in zip(best.members, rises, strict=True):
            curve[rows] = best.total[rows, None] + np.maximum(rise, 0)
        sound[rows] = np.all([each.converged.all(axis=1) for each in fits], axis=0)
        if not coupled.size:
            break
        best.values[rows] = assemble(points, fits, np.arange(rows.size), picks)
        pulls = _pulls(problem, data[rows], points, fits, coupled, still[rows])
        origin, tries = _candidates(rises, pulls, picks)
        if not origin.size:
            break
        rows, starts = rows[origin], assemble(points, fits, origin, tries)
        rows = keep_better(
            best, rows, fit_picked(problem, data[rows], starts, still[rows], precision)
        )
        if not rows.size:
            break
        fits = alone(best.values[rows], rows)
    else:
        sound[rows] = False
    return best._replace(converged=best.converged & sound)


def _rises(total: Floats, picks: Ints) -> Floats:
    """Return each member's penalised deviance over the picked one's."""
    finite = np.minimum(total, 1e30)
    return np.where(np.isinf(total), np.inf, finite - finite[np.arange(len(picks)), picks, None])


def _pulls(
    problem: Problem, data: Floats, points: Floats, fits: list[Members], coupled: Ints, still: Bools
) -> list[Floats]:
    """Return how each swap pulls on the shared parameters, ``(batch, members, shared)``.

    The units are such that refitting them gains half the square of the summed pulls. One that
    a row holds `still` is infinitely stiff there.
    """
    size, rows = len(points), np.arange(len(points))
    slope, curvature = np.zeros(points.shape), np.zeros(points.shape)
    problem.constraints.add(points, data, np.zeros(size), slope, curvature)
    hessian = np.where(still, BARRED, curvature)[:, coupled, None] * np.eye(coupled.size)
    changes = []
    for k, each in enumerate(problem.categories):
        own = data[:, each.entries]
        # The trace of a barrier brings in the force with which the edge of zero rate holds.
        own[:, : each.problem.bins] = np.where(
            each.problem.counted,
            np.maximum(own[:, : each.problem.bins], BARRIERS[-1]),
            own[:, : each.problem.bins],
        )
        columns = np.isin(each.columns, coupled).nonzero()[0]
        places = np.searchsorted(coupled, each.columns[columns])
        here = points[:, each.columns].copy()
        hessian[np.ix_(rows, places, places)] += _shared_curvature(each, here, own, columns)
        if k < len(fits):
            values = fits[k].values
            local = each.problem.objective(
                values.reshape(-1, values.shape[2]), own.repeat(values.shape[1], axis=0)
            )
            gradient = _finite(local.gradient[:, columns]).reshape(size, values.shape[1], -1)
            changes.append(np.zeros((size, values.shape[1], coupled.size)))
            changes[-1][:, :, places] = gradient - gradient[rows, here[:, -1].astype(np.intp), None]
    norms = np.sqrt(np.einsum("rii->ri", abs(hessian)) + 1e-100)[:, :, None]
    strengths, directions = np.linalg.eigh(hessian / norms / norms.transpose(0, 2, 1))
    whitening = directions / norms / np.sqrt(np.maximum(strengths, 1e-6))[:, None]
    return [change @ whitening for change in changes]


def _shared_curvature(category: Category, points: Floats, data: Floats, columns: Ints) -> Floats:
    """Return a category's curvature in the shared `columns`, with its own parameters profiled."""
    problem = category.problem
    own = (problem.support.free & ~category.shared).nonzero()[0]
    own = np.setdiff1d(own, problem.objective.local_columns)
    matrix = _finite(problem.objective(points, data).matrix(np.concatenate([own, columns])))
    above, below = np.split(matrix, [own.size], axis=1)
    inner, outer = np.split(above, [own.size], axis=2)
    inner += np.eye(own.size) * (1e-9 * inner + 1e-100)
    return np.asarray(
        below[:, :, own.size :] - outer.transpose(0, 2, 1) @ np.linalg.solve(inner, outer)
    )


def _finite(array: Floats) -> Floats:
    return np.where(abs(array) < 1e50, array, 0)


def _candidates(rises: list[Floats], pulls: list[Floats], picks: Ints) -> tuple[Ints, Ints]:
    """Return combinations that might beat the present `picks`, and the row of each."""
    size, count, widest = len(picks), len(rises), max(rise.shape[1] for rise in rises)
    rise = np.full((size, count, widest), BARRED)
    pull = np.zeros((size, count, widest, pulls[0].shape[2]))
    for k, (own_rise, own_pull) in enumerate(zip(rises, pulls, strict=True)):
        rise[:, k, : own_rise.shape[1]] = np.minimum(own_rise, BARRED)
        pull[:, k, : own_rise.shape[1]] = own_pull * np.sqrt(OPTIMISM)
    pull[rise >= BARRED] = 0
    flat, members = pull.reshape(size, count * widest, -1), np.arange(widest)

    def outcome(tries: Ints) -> tuple[Floats, Floats]:
        """Return the predicted change of each combination, and its summed pull."""
        picked = (tries[..., None] == members).reshape(size, tries.shape[1], -1).astype(np.float64)
        force = picked @ flat
        return (picked @ rise.reshape(size, -1, 1))[..., 0] - 0.5 * (force**2).sum(axis=2), force

    def response(force: Floats) -> Ints:
        """Return each category's best member once `force` has moved the shared parameters."""
        relief = (force @ flat.transpose(0, 2, 1)).reshape(size, -1, count, widest)
        return np.asarray((rise[:, None] - relief).argmin(axis=3))

    # Every single swap, and what the other categories do once it has moved the shared
    # parameters: by its own pull, and by two and six times that, as if others had joined.
    # One more response, to the pull of each such combination, lets it settle.
    single = np.repeat(picks[:, None], count * widest, axis=1)
    single[:, np.arange(count * widest), np.repeat(np.arange(count), widest)] = np.tile(
        members, count
    )
    first = response(np.concatenate([flat / OPTIMISM, flat, 3 * flat], axis=1))
    tries = np.concatenate([single, first, response(outcome(first)[1] / OPTIMISM)], axis=1)
    predicted = outcome(tries)[0]
    origin, which = ((predicted < MARGIN) & (tries != picks[:, None]).any(axis=2)).nonzero()
    found, index = np.unique(
        np.column_stack([origin, tries[origin, which]]), axis=0, return_index=True
    )
    found = found[np.lexsort((predicted[origin, which][index], found[:, 0]))]
    rank = np.arange(len(found)) - np.searchsorted(found[:, 0], found[:, 0])
    return found[rank < MAX_CANDIDATES, 0], found[rank < MAX_CANDIDATES, 1:]
