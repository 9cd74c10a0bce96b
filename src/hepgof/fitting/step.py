"""One Newton step for one dataset, within bounds.

The step solves ``(J W J' + D) step = -gradient``. Parameters that act on a single bin are
eliminated in closed form, (a Schur complement), which only changes that bin's weight. The
rest is solved over the parameters or, by Woodbury's identity, over the bins, whichever are
fewer.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.compiled import dot, routine
from hepgof.models.objective import Expansion

HELD, ALONE, LOCAL = -1, -2, -3
"""Marks in `Work.slot`. A parameter in the linear system has its position there."""

REGULARISATION = 1e-11
MAX_PINNED = 40


class Work(NamedTuple):
    """The problem for one step, its solution, and scratch space.

    Attributes
    ----------
    slot
        `HELD` for each parameter that may not move, else `ALONE`.
    diagonal, right
        ``D`` and the gradient.
    down, up
        The bounds of the step.
    step
        The solution.
    offset
        What the rates are off by before the step.
    """

    slot: Ints
    diagonal: Floats
    right: Floats
    down: Floats
    up: Floats
    step: Floats
    reached: Floats
    weight: Floats
    offset: Floats
    shift: Floats
    scaled: Floats
    matrix: Floats
    solution: Floats
    by_slot: Floats

    @classmethod
    def fitting(cls, local: Expansion) -> "Work":
        """Allocate enough for the steps from `local`."""
        parameters, bins = local.gradient.shape[1], local.weight.shape[1]
        columns = min(local.columns.shape[1], parameters)
        order = min(columns, bins)
        scaled = max(local.jacobian.shape[1], bins * columns if bins < columns else 0)
        sizes = (parameters,) * 6 + (bins, bins, bins, scaled, order**2, max(columns, bins))
        arrays: list[Any] = [np.empty(parameters, dtype=np.intp), *map(np.empty, sizes)]
        return cls._make([*arrays, np.empty((2, columns))])


@routine
def bounded_step(local: Expansion, row: int, work: Work) -> None:
    """Minimise the quadratic model of one row.

    A parameter whose step would leave its bounds is pinned there and marked `HELD`,
    and the others are solved for again.
    """
    slot, step, reached, low, high = work.slot, work.step, work.reached, work.down, work.up
    for p in range(step.size):
        step[p] = reached[p] = 0.0
    for pinned in range(MAX_PINNED):
        count = _eliminate(local, row, work, pinned > 0)
        if count <= work.weight.size:
            _over_parameters(local, row, work, count)
        else:
            _over_bins(local, row, work, count)
        _substitute(local, row, work)
        # Coupled parameters are pinned one at a time, in the order in which the path
        # meets their bounds: pinning one often brings the others back inside.
        first, fraction, again = -1, 1.0, False
        for p in range(step.size):
            bound = min(max(step[p], low[p]), high[p])
            if bound == step[p] or math.isnan(step[p]):
                continue
            if slot[p] >= 0:
                share = (bound - reached[p]) / (step[p] - reached[p])
                if share < fraction:
                    first, fraction = p, share
            else:
                again |= slot[p] == LOCAL
                step[p], slot[p] = bound, HELD
        if first >= 0:
            for p in range(step.size):
                reached[p] += fraction * (step[p] - reached[p])
            step[first], slot[first] = min(max(step[first], low[first]), high[first]), HELD
        elif not again:
            return


@routine
def _eliminate(local: Expansion, row: int, work: Work, pinned: bool) -> int:
    """Fold the held and the single-bin parameters into the bins, and count the others."""
    step = work.step
    slot, diagonal, right, weight, shift = (
        work.slot,
        work.diagonal,
        work.right,
        work.weight,
        work.shift,
    )
    columns, slopes, bins = local.columns[row], local.local[row], weight.size
    for p in range(step.size):
        slot[p] = HELD if slot[p] == HELD else ALONE
    count = 0
    for p in columns:
        if slot[p] == ALONE:
            slot[p], count = count, count + 1

    # `shift` becomes the change of each bin's rate if the coupled parameters stay put,
    # and `weight` the root of what is left of its weight.
    for b in range(bins):
        weight[b], shift[b] = 0.0, work.offset[b]
    if pinned:
        _move_rates(local, row, slot, step, HELD, HELD, shift)
    for k in range(slopes.size):
        p, b = local.local_columns[k], local.local_bins[k]
        if slot[p] == HELD:
            shift[b] += slopes[k] * step[p]
        else:
            slot[p] = LOCAL
            diagonal[p] = max(diagonal[p], REGULARISATION * local.weight[row, b] * slopes[k] ** 2)
            weight[b] += slopes[k] ** 2 / diagonal[p]
            shift[b] -= slopes[k] * right[p] / diagonal[p]
    for b in range(bins):
        whole = local.weight[row, b]
        weight[b] = math.sqrt(whole / (1 + whole * weight[b]) if slopes.size else whole)
    return count


@routine
def _substitute(local: Expansion, row: int, work: Work) -> None:
    """Turn the solution of the linear system into the step of every free parameter."""
    slot, step, right, diagonal = work.slot, work.step, work.right, work.diagonal
    slopes, weight, shift = local.local[row], work.weight, work.shift
    for p in range(step.size):
        if slot[p] == ALONE:
            step[p] = -right[p] / diagonal[p]
        elif slot[p] >= 0:
            step[p] = work.solution[slot[p]]
    if slopes.size:
        _move_rates(local, row, slot, step, 0, slot.size, shift)
        for k in range(slopes.size):
            p, b = local.local_columns[k], local.local_bins[k]
            if slot[p] == LOCAL:
                step[p] = -(right[p] + slopes[k] * weight[b] ** 2 * shift[b]) / diagonal[p]


@routine
def linear_change(local: Expansion, row: int, work: Work, change: Floats) -> None:
    """Fill `change` with ``J step``."""
    slot, step = work.slot, work.step
    for b in range(change.size):
        change[b] = 0.0
    _move_rates(local, row, slot, step, HELD, slot.size, change)
    for k in range(local.local_bins.size):
        change[local.local_bins[k]] += local.local[row, k] * step[local.local_columns[k]]


@routine
def _move_rates(
    local: Expansion, row: int, slot: Ints, step: Floats, first: int, last: int, shift: Floats
) -> None:
    """Add to `shift` what the parameters with slots from `first` to `last` do to the rates."""
    at = column = start = 0
    for panel in range(len(local.panels)):
        width, bins = local.panels[panel]
        moved = shift[start:]
        for c in range(width):
            p = local.columns[row, column + c]
            if first <= slot[p] <= last and step[p] != 0:
                derivative = local.jacobian[row, at + c * bins :]
                for b in range(bins):
                    moved[b] += derivative[b] * step[p]
        at, column, start = at + width * bins, column + width, start + bins


@routine
def _over_parameters(local: Expansion, row: int, work: Work, count: int) -> None:
    """Build the normal equations panel by panel, and solve them."""
    slot, matrix, solution = work.slot, work.matrix, work.solution
    for i in range(count * count):
        matrix[i] = 0.0
    for i in range(count):
        solution[i] = 0.0
    at = column = start = 0
    for panel in range(len(local.panels)):
        width, bins = local.panels[panel]
        columns, root, shift = local.columns[row, column:], work.weight[start:], work.shift[start:]
        for c in range(width):
            i = slot[columns[c]]
            if i < 0:
                continue
            derivative = local.jacobian[row, at + c * bins :]
            scaled, pull = work.scaled[c * bins : (c + 1) * bins], 0.0
            for b in range(bins):
                scaled[b] = derivative[b] * root[b]
                pull += scaled[b] * root[b] * shift[b]
            solution[i] -= pull
            for other in range(c + 1):
                j = slot[columns[other]]
                if j >= 0:
                    twice = 2.0 if i == j and other != c else 1.0
                    matrix[max(i, j) * count + min(i, j)] += twice * dot(
                        scaled, work.scaled[other * bins :]
                    )
        at, column, start = at + width * bins, column + width, start + bins
    for p in range(slot.size):
        if slot[p] >= 0:
            own = slot[p] * (count + 1)
            matrix[own] += max(work.diagonal[p], REGULARISATION * matrix[own])
            solution[slot[p]] -= work.right[p]
    _cholesky_solve(matrix, solution, count)


@routine
def _over_bins(local: Expansion, row: int, work: Work, count: int) -> None:
    """Solve ``(1 + A A') y = b`` with ``A = sqrt(W) J / sqrt(D)``, and map `y` back."""
    slot, scaled, matrix, solution = work.slot, work.scaled, work.matrix, work.solution
    bins = work.weight.size
    for i in range(bins * count):
        scaled[i] = 0.0
    at = column = start = 0
    for panel in range(len(local.panels)):
        width, size = local.panels[panel]
        root = work.weight[start:]
        for c in range(width):
            p = local.columns[row, column + c]
            if slot[p] >= 0:
                derivative, into, own = (
                    local.jacobian[row, at + c * size :],
                    scaled[start * count + slot[p] :],
                    0.0,
                )
                for b in range(size):
                    into[b * count] += derivative[b] * root[b]
                    own += (derivative[b] * root[b]) ** 2
                work.diagonal[p] = max(work.diagonal[p], REGULARISATION * own)
        at, column, start = at + width * size, column + width, start + size

    inverse_root, right = work.by_slot[0], work.by_slot[1]
    for p in range(slot.size):
        if slot[p] >= 0:
            inverse_root[slot[p]] = 1 / math.sqrt(work.diagonal[p])
            right[slot[p]] = work.right[p] * inverse_root[slot[p]]
    for b in range(bins):
        line = scaled[b * count : (b + 1) * count]
        for i in range(count):
            line[i] *= inverse_root[i]
        for other in range(b + 1):
            matrix[b * bins + other] = dot(line, scaled[other * count :])
        matrix[b * bins + b] += 1
        solution[b] = work.weight[b] * work.shift[b] - dot(line, right)
    _cholesky_solve(matrix, solution, bins)
    for b in range(bins):
        line, y = scaled[b * count :], solution[b]
        for i in range(count):
            right[i] += line[i] * y
    for i in range(count):
        solution[i] = -right[i] * inverse_root[i]


@routine
def _cholesky_solve(matrix: Floats, vector: Floats, n: int) -> None:
    """Solve in place, from the lower triangle of a flat positive-definite matrix."""
    for j in range(n):
        line = matrix[j * n : j * n + j]
        own = matrix[j * n + j]
        inverse = 1 / math.sqrt(max(own - dot(line, line), 1e-15 * own))
        matrix[j * n + j] = inverse
        vector[j] = (vector[j] - dot(line, vector)) * inverse
        for i in range(j + 1, n):
            matrix[i * n + j] = (matrix[i * n + j] - dot(line, matrix[i * n :])) * inverse
    for j in range(n - 1, -1, -1):
        line, solved = matrix[j * n :], vector[j] * matrix[j * n + j]
        vector[j] = solved
        for i in range(j):
            vector[i] -= line[i] * solved
