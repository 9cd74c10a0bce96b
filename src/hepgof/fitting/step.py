"""One Newton step for one dataset, within bounds.

The step solves ``(J W J' + D) step = -gradient``, in three stages of Schur complements:

1. A parameter that acts on a single bin is eliminated in closed form, which only changes that
   bin's weight.
2. One that *links* a few bins, such as a free yield in a pass and a fail region, is eliminated
   next. No two share a bin, so each takes one outer product off the matrix.
3. The rest is solved over the parameters or, by Woodbury's identity, over the bins, whichever
   are fewer.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.compiled import add_multiple, dot, routine
from hepgof.fitting.dense import factorise, gram, padded, solve
from hepgof.models.objective import Expansion
from hepgof.packs import WIDTH, read, spread, summed, write

HELD, ALONE, LOCAL, LINK = -1, -2, -3, -4
"""Marks in `Work.slot`. A parameter in the linear system has its position there."""

REGULARISATION = 1e-11
"""The share of its own curvature that each parameter gains, which parts degenerate ones."""

MAX_PINNED = 40
"""Any further parameters that reach a bound in one step are just cut off there."""

STIFFNESS, FORCE = 0, 1
"""The rows of `Work.links`: each link's curvature, and its gradient over that."""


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
    regularisation
        One number: the least share of its own curvature that a coupled parameter gains.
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
    root: Floats
    sizes: Any
    links: Floats
    crossing: Floats
    regularisation: Floats

    @classmethod
    def fitting(cls, local: Expansion) -> "Work":
        """Allocate enough for the steps from `local`."""
        parameters, bins = local.gradient.shape[1], local.weight.shape[1]
        columns, links = (
            min(local.columns.shape[1], parameters),
            local.link_of_local.max(initial=-1) + 1,
        )
        order = columns if links else min(columns, bins)
        panels = (local.panels[:, 0] * (local.panels[:, 1] + WIDTH)).max()
        scaled = max(panels, (bins + WIDTH) * columns if order < columns else 0)
        # Each panel's own Gram matrix passes through `root`.
        sizes = (parameters,) * 6 + (bins, bins, bins, scaled, order**2, max(columns, bins))
        arrays: list[Any] = [np.empty(parameters, dtype=np.intp), *map(np.empty, sizes)]
        arrays += [
            np.empty((3, local.columns.shape[1])),
            np.empty(max(order, local.panels[:, 0].max()) ** 2),
        ]
        return cls._make(
            [
                *arrays,
                np.empty(4, np.int32),
                np.empty((2, links)),
                np.empty((links + WIDTH) * max(columns, 1) * (links > 0)),
                np.empty(1),
            ]
        )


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
        if count <= work.weight.size or work.crossing.size:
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
                again |= slot[p] <= LOCAL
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
        elif local.link_of_local[k] >= 0:
            slot[p] = LINK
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
        _weigh_links(local, row, work)
        for k in range(slopes.size if work.crossing.size else 0):
            p = local.local_columns[k]
            if slot[p] == LINK:
                step[p] = -work.links[FORCE, local.link_of_local[k]]
                shift[local.local_bins[k]] += slopes[k] * step[p]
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
        columns, derivatives = local.columns[row, column:], local.jacobian[row, at:]
        for b in range(0, bins, WIDTH):
            moved = read(shift, start + b, bins - b)
            for c in range(width):
                p = columns[c]
                if first <= slot[p] <= last and step[p] != 0:
                    moved += step[p] * read(derivatives, c * bins + b, bins - b)
            write(shift, start + b, bins - b, moved)
        at, column, start = at + width * bins, column + width, start + bins


@routine
def _weigh_links(local: Expansion, row: int, work: Work) -> None:
    """Fill in `Work.links`, for the rates as far as `Work.shift` has moved them."""
    stiffness, force = work.links[STIFFNESS], work.links[FORCE]
    if not stiffness.size:
        return
    for k in range(local.local_columns.size):
        link, p = local.link_of_local[k], local.local_columns[k]
        if link >= 0:
            stiffness[link], force[link] = work.diagonal[p], work.right[p]
    for k in range(local.local_columns.size):
        link, b, slope = local.link_of_local[k], local.local_bins[k], local.local[row, k]
        if link >= 0:
            stiffness[link] += (1 + REGULARISATION) * (slope * work.weight[b]) ** 2
            force[link] += slope * work.weight[b] ** 2 * work.shift[b]
    for i in range(force.size):
        force[i] /= stiffness[i]


@routine
def _over_parameters(local: Expansion, row: int, work: Work, count: int) -> None:
    """Build the normal equations panel by panel, and solve them."""
    slot, matrix, solution, places = work.slot, work.matrix, work.solution, work.by_slot[2]
    links, crossing = work.links.shape[1], work.crossing
    for i in range(count * count):
        matrix[i] = 0.0
    for i in range(count):
        solution[i] = 0.0
    for i in range(count * padded(links)):
        crossing[i] = 0.0
    _weigh_links(local, row, work)
    at = column = start = 0
    for panel in range(len(local.panels)):
        width, bins = local.panels[panel]
        columns, root, shift = local.columns[row, column:], work.weight[start:], work.shift[start:]
        kept = 0
        for c in range(width):
            i = slot[columns[c]]
            if i < 0:
                continue
            derivative = local.jacobian[row, at + c * bins :]
            scaled, pull = work.scaled[kept * padded(bins) :], spread(0.0)
            for b in range(0, bins, WIDTH):
                weights = read(root, b, bins - b)
                weighted = read(derivative, b, bins - b) * weights
                write(scaled, b, WIDTH, weighted)
                pull += weighted * weights * read(shift, b, bins - b)
            for b in range(bins if links else 0):
                k = local.linking[start + b]
                if k >= 0 and slot[local.local_columns[k]] == LINK:
                    coupling = scaled[b] * root[b] * local.local[row, k]
                    crossing[i * padded(links) + local.link_of_local[k]] += coupling
            solution[i] -= summed(pull)
            places[kept], kept = i, kept + 1
        gram(work.scaled, kept, bins, False, work.root, work.sizes)
        for c in range(kept):
            for other in range(c, kept):
                i, j = int(places[c]), int(places[other])
                twice = 2.0 if i == j and other != c else 1.0
                matrix[min(i, j) * count + max(i, j)] += twice * work.root[c * kept + other]
        at, column, start = at + width * bins, column + width, start + bins
    for p in range(slot.size):
        if slot[p] >= 0:
            own = slot[p] * (count + 1)
            matrix[own] += max(work.diagonal[p], work.regularisation[0] * matrix[own])
            solution[slot[p]] -= work.right[p]
    if links:
        for i in range(count):
            line = crossing[i * padded(links) :][:links]
            solution[i] += dot(line, work.links[FORCE])
            for link in range(links):
                line[link] /= math.sqrt(work.links[STIFFNESS, link])
        gram(crossing, count, links, False, work.root, work.sizes)
        for i in range(count):
            for j in range(i, count):
                matrix[i * count + j] -= work.root[i * count + j]
    factorise(matrix, count, work.root, work.sizes)
    solve(work.root, count, solution)


@routine
def _over_bins(local: Expansion, row: int, work: Work, count: int) -> None:
    """Solve ``(1 + A' A) y = b`` with ``A = J sqrt(W) / sqrt(D)``, and map `y` back."""
    slot, scaled, matrix, solution = work.slot, work.scaled, work.matrix, work.solution
    bins, stride = work.weight.size, padded(work.weight.size)
    for i in range(stride * count):
        scaled[i] = 0.0
    at = column = start = 0
    for panel in range(len(local.panels)):
        width, size = local.panels[panel]
        for c in range(width):
            i = slot[local.columns[row, column + c]]
            if i >= 0:
                add_multiple(
                    scaled[i * stride + start :], 1.0, local.jacobian[row, at + c * size :], size
                )
        at, column, start = at + width * size, column + width, start + size

    inverse_root, right = work.by_slot[0], work.by_slot[1]
    for p in range(slot.size):
        i, squares = slot[p], spread(0.0)
        if i < 0:
            continue
        line = scaled[i * stride :]
        for b in range(0, bins, WIDTH):
            weighted = read(line, b, WIDTH) * read(work.weight, b, bins - b)
            squares += weighted * weighted
        least = work.regularisation[0] * summed(squares)
        inverse_root[i] = 1 / math.sqrt(max(work.diagonal[p], least))
        right[i] = work.right[p] * inverse_root[i]
        for b in range(0, bins, WIDTH):
            write(
                line,
                b,
                WIDTH,
                read(line, b, WIDTH) * read(work.weight, b, bins - b) * inverse_root[i],
            )
    for b in range(0, bins, WIDTH):
        pull = read(work.weight, b, bins - b) * read(work.shift, b, bins - b)
        for i in range(count):
            pull -= right[i] * read(scaled, i * stride + b, WIDTH)
        write(solution, b, bins - b, pull)
    gram(scaled, count, bins, True, matrix, work.sizes)
    for b in range(bins):
        matrix[b * bins + b] += 1
    factorise(matrix, bins, work.root, work.sizes)
    solve(work.root, bins, solution)
    for i in range(count):
        right[i] += dot(scaled[i * stride : i * stride + bins], solution)
    for i in range(count):
        solution[i] = -right[i] * inverse_root[i]
