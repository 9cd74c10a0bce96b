"""Many fits of a large model, which share one factorisation.

Toys, scan points and refits lie close together, so the curvature at one of them is nearly that
at all. It is factorised once, and serves as the first guess of L-BFGS (Nocedal, 1980) for the
whole batch. A step then takes a gradient and a few matrix products, and builds no Jacobian.
A fit that stalls goes on from where it is with Newton steps of its own.
"""

import weakref
from collections import deque

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.fitting.curvature import Curvature
from hepgof.fitting.rival import Rival
from hepgof.models.problem import Problem

MAX_ROUNDS = 40
"""By now a fit has cost about as much as Newton's method would."""

MEMORY = 12
"""The pairs that L-BFGS keeps: more than a nearly linear model ever needs."""

CAUTION = 0.1
"""The share of the tolerance to reach. The shared curvature may be too high in some direction
that a fit has not tried, and its step would then promise too little."""

SHORTEST = 0.01
"""A step that must be cut below this shows that the shared curvature does not hold."""

MOST_BOUNDS = 32
"""With more parameters than this at their bounds, the batch is left to Newton's method."""

_latest: weakref.WeakKeyDictionary[Problem, tuple[bytes, Curvature]] = weakref.WeakKeyDictionary()


def descend_together(
    problem: Problem,
    anchor: Floats,
    data: Floats,
    start: Floats,
    bounds: tuple[Floats, Floats],
    tolerance: float,
    rival: Rival | None = None,
) -> tuple[Floats, Floats, Bools]:
    """Descend with the curvature at `anchor`; return the points, deviances and which converged."""
    low, high = bounds
    values, converged = np.clip(start, low, high), np.zeros(len(data), dtype=bool)
    deviance, gradient = problem.objective.gradient(values, data)
    free = np.asarray((low < high).any(axis=0))
    if (curvature := _curvature(problem, anchor, free)) is None:
        return values, deviance, converged
    rows, length = np.isfinite(deviance + gradient.sum(axis=1)).nonzero()[0], np.ones(len(data))
    solved = np.zeros(values.shape)
    solved[rows] = curvature.solve(gradient[rows])
    # Each pair is a move, the change of the gradient, and that change through the factorisation.
    pairs: deque[Floats] = deque(maxlen=MEMORY)
    for _ in range(MAX_ROUNDS):
        here, ends = values[rows], (low[rows], high[rows])
        step = _direction(
            curvature, free, here, ends, gradient[rows], solved[rows], [p[:, rows] for p in pairs]
        )
        if step is None:
            break
        promised = -np.einsum("rp,rp->r", gradient[rows], step) / 2
        converged[rows] = abs(promised) < CAUTION * tolerance
        going = ~converged[rows] & (promised > 0) & (length[rows] > SHORTEST)
        if rival:
            converged[rows[beaten := rival.wins(rows, here, deviance[rows])]] = True
            going &= ~beaten
        rows, here, step = rows[going], here[going], step[going]
        if not rows.size:
            break
        trial = _along(here, length[rows, None] * step, low[rows], high[rows])
        found, slope = problem.objective.gradient(trial, data[rows])
        lower = (found <= deviance[rows]) & np.isfinite(slope.sum(axis=1))
        length[rows] = np.where(lower, 1, length[rows] / 4)
        if (moved := rows[lower]).size:
            new = np.array([trial[lower], slope[lower], curvature.solve(slope[lower])])
            pairs.append(np.zeros((3, *values.shape)))
            pairs[-1][:, moved] = new - [values[moved], gradient[moved], solved[moved]]
            (values[moved], gradient[moved], solved[moved]), deviance[moved] = new, found[lower]
    return values, deviance, converged


def _curvature(problem: Problem, anchor: Floats, free: Bools) -> Curvature | None:
    """Return the expected curvature at `anchor`, which the next block of toys will want too."""
    key = anchor.tobytes() + free.tobytes()
    if (latest := _latest.get(problem)) and latest[0] == key:
        return latest[1]
    local = problem.objective(anchor[None], problem.asimov(anchor[None]))
    try:
        found = Curvature(local, free) if np.isfinite(local.deviance[0]) else None
    except np.linalg.LinAlgError:
        return None
    if found:
        _latest[problem] = key, found
    return found


def _direction(
    curvature: Curvature,
    free: Bools,
    here: Floats,
    bounds: tuple[Floats, Floats],
    gradient: Floats,
    solved: Floats,
    pairs: list[Floats],
) -> Floats | None:
    """Return the steps of L-BFGS, which leave alone the parameters that push against a bound.

    One that is `free` in the curvature, but held in some row, is at both its bounds there.
    """
    at_low, at_high = here <= bounds[0], here >= bounds[1]
    columns = np.flatnonzero(free & (at_low | at_high).any(axis=0))
    if columns.size > MOST_BOUNDS:
        return None
    inverse = curvature.inverse(columns) if columns.size else here[:0]
    held = (at_low & (gradient >= 0)) | (at_high & (gradient <= 0))
    while True:
        step = -_two_loops(gradient, solved, pairs, held, columns, inverse)
        if not (outward := (at_low & (step < 0)) | (at_high & (step > 0))).any():
            return step
        held |= outward


def _two_loops(
    gradient: Floats,
    solved: Floats,
    pairs: list[Floats],
    held: Bools,
    columns: Ints,
    inverse: Floats,
) -> Floats:
    """Apply L-BFGS's inverse to the gradient, whose product with the first guess is `solved`."""

    def product(a: Floats, b: Floats) -> Floats:
        return np.asarray(np.einsum("rp,rp->r", a, b)[:, None])

    history = []
    for move, turn, through in pairs[::-1]:
        # A pair says nothing about this subspace if it moved a parameter that is now held.
        bend, valid = product(move, turn), ~(held[:, columns] & (move[:, columns] != 0)).any(axis=1)
        weight = np.divide(1, bend, np.zeros(bend.shape), where=(bend > 0) & valid[:, None])
        share = weight * product(move, gradient)
        gradient, solved = gradient - share * turn, solved - share * through
        history.append((move, turn, weight, share))
    if columns.size:
        # Lagrange multipliers take the held parameters out of the first guess.
        mask = held[:, columns]
        matrix = np.where(
            mask[:, None] & mask[:, :, None], inverse[:, columns], np.eye(columns.size)
        )
        solved = (
            solved
            - np.linalg.solve(matrix, (solved[:, columns] * mask)[:, :, None])[:, :, 0] @ inverse
        )
    solved = np.where(held, 0, solved)
    for move, turn, weight, share in history[::-1]:
        solved += move * (share - weight * product(turn, solved))
    return solved


def _along(here: Floats, step: Floats, low: Floats, high: Floats) -> Floats:
    """Take the steps as far as the first bound, and land on it exactly."""
    end = np.where(step < 0, low, high)
    room = np.divide(end - here, step, np.full(step.shape, np.inf), where=step != 0)
    share = np.minimum(room.min(axis=1, keepdims=True), 1)
    return np.where(room <= share, end, here + share * step)
