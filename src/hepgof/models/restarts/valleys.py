"""Parameters that enter through expressions that are not affine, such as ``c`` and ``c**2``.

Along such a parameter the rates follow a curve, which may pass the data more than once. They
are a few functions of it, each times a vector, so a few evaluations give the whole curve by
empirical interpolation: three, if it is quadratic. A chi-square along it, with the other
parameters following linearly, then shows the other valleys.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from hepgof.arrays import Bools, Floats, Ints
from hepgof.models.objective import Objective
from hepgof.models.restarts import Reached
from hepgof.models.restarts.positions import residuals
from hepgof.parameters import Parameter

DISTANCES = np.geomspace(1e-4, 1e4, 97)
"""How far to look from 0 and from the start, in units: the right magnitude is not known."""

EVEN = 65
"""Further positions, spread evenly between the bounds or over five standard deviations."""

MOST_TURNS = 2
"""Without bounds the look ends after a bin's rate has turned so often: a period repeats."""

MOST_NODES = 8
TRIED = 2
"""The evaluations and the descents that one parameter may cost a fit."""


class Look(NamedTuple):
    """The rates at the `positions` of one parameter are `weights` times those at the `nodes`.

    Its constraint, if any, adds `penalty` there.
    """

    column: int
    positions: Floats
    nodes: Floats
    weights: Floats
    penalty: Floats

    @classmethod
    def of(
        cls, objective: Objective, probes: Floats, column: int, spec: Parameter
    ) -> "Look | None":
        """Tabulate the rates at some ordinary points; None if they allow a single valley."""
        low, high, width = spec.low, spec.high, np.inf
        if spec.constraint and spec.constraint.kind == "normal":
            width = spec.constraint.size
            low, high = max(low, spec.start - 5 * width), min(high, spec.start + 5 * width)
        around = np.add.outer([0, spec.start], spec.unit * np.r_[-DISTANCES, 0, DISTANCES])
        even = np.linspace(low, high, EVEN) if high - low < np.inf else np.empty(0)
        positions = np.unique(np.append(around.clip(low, high), even))
        # Two positions that all but coincide would make a valley of rounding errors.
        positions = positions[np.r_[True, np.diff(positions) > 1e-6 * abs(positions[1:])]]
        table = np.hstack([_along(objective, each[None], column, positions)[0] for each in probes])
        finite = (abs(table) < 1e100).all(axis=1)
        positions, table = positions[finite], table[finite]
        if high - low == np.inf and positions.size:
            near = _turns(table, int(abs(positions - spec.start).argmin())) <= MOST_TURNS
            positions, table = positions[near], table[near]
        if positions.size < 3:
            return None
        sizes = np.linalg.norm(table, axis=1, keepdims=True) + 1e-300
        steps = np.diff(table, axis=0) / np.maximum(sizes[1:], sizes[:-1])
        monotonic = ((steps > -1e-12).all(axis=0) | (steps < 1e-12).all(axis=0)).all()
        if monotonic and (spec.constraint or np.linalg.matrix_rank(steps, 1e-9) < 2):
            return None
        # Pivoting picks the positions whose rates differ most from all those picked before.
        triangle, order = linalg.qr((table / sizes).T, mode="r", pivoting=True)
        nodes = order[: min(int((abs(triangle.diagonal()) > 1e-9).sum()), MOST_NODES)]
        weights = table @ np.linalg.pinv(table[nodes] / sizes[nodes]) / sizes[nodes].T
        penalty = ((positions - spec.start) / width) ** 2
        return cls(column, positions, positions[nodes], weights, penalty)


def _turns(table: Floats, origin: int) -> Ints:
    """Return the most times that any bin turns between the row `origin` and each row."""
    steps = np.diff(table, axis=0)
    signs = np.sign(steps) * (abs(steps) > 1e-12 * abs(table[1:]))
    counts = np.pad(signs[1:] * signs[:-1] < 0, ((1, 1), (0, 0))).cumsum(axis=0)
    return np.asarray(abs(counts - counts[origin]).max(axis=1))


def _along(objective: Objective, points: Floats, column: int, positions: Floats) -> Floats:
    """Return the rates ``(points, positions, bins)`` with one parameter moved."""
    moved = points.repeat(positions.size, axis=0)
    moved[:, column] = np.tile(positions, len(points))
    return objective.expected(moved).reshape(len(points), positions.size, -1)


@dataclass(frozen=True, eq=False)
class OtherValleys:
    """Moves the parameters in `columns` to other valleys, and off a saddle.

    Attributes
    ----------
    starts, steps
        Where each of them starts, and a step that takes it clear of there.
    others
        The columns of the parameters that follow.
    """

    objective: Objective
    columns: Ints
    starts: Floats
    steps: Floats
    looks: Sequence[Look]
    others: Ints

    @classmethod
    def of(
        cls, objective: Objective, probes: Floats, bent: dict[int, Parameter], free: Bools
    ) -> "OtherValleys | None":
        """Prepare a look along each of the `bent` parameters, which are given by column."""
        if not bent:
            return None
        looks = [x for i, spec in bent.items() if (x := Look.of(objective, probes, i, spec))]
        others = free.copy()
        others[[*(each.column for each in looks), *objective.local_columns]] = False
        starts, steps = np.array([(s.start, min(s.unit, s.scale) / 2) for s in bent.values()]).T
        return cls(objective, np.array([*bent]), starts, steps, looks, others.nonzero()[0])

    def __call__(self, reached: Reached) -> list[tuple[Ints, Floats]]:
        """Return starts in the other valleys along each parameter, and beside a saddle."""
        found = self._off_saddles(reached)
        if self.looks:
            with np.errstate(all="ignore"):
                found += self._valleys(reached)
        if len(self.looks) > 1:
            # Terms of second order are the same with all signs turned, which no one look shows.
            mirrored = reached.values.copy()
            mirrored[:, [each.column for each in self.looks]] *= -1
            inside = (reached.low <= mirrored) & (mirrored <= reached.high)
            rows = np.flatnonzero((inside & (mirrored != reached.values)).sum(axis=1) > 1)
            found.append((rows, np.where(inside, mirrored, reached.values)[rows]))
        return found

    def _off_saddles(self, reached: Reached) -> list[tuple[Ints, Floats]]:
        """Step all that a descent has left at their start: up, and each in turn down."""
        here, low, high = (x[:, self.columns] for x in (reached.values, reached.low, reached.high))
        idle, found = (here == self.starts) & (low < high), []
        for turned in (-1, *idle.any(axis=0).nonzero()[0]):
            (rows,) = (idle.any(axis=1) if turned < 0 else idle[:, turned]).nonzero()
            starts = reached.values[rows]
            signs = np.where(np.arange(self.columns.size) == turned, -1, 1)
            starts[:, self.columns] += idle[rows] * signs * self.steps
            found.append((rows, starts))
        return found

    def _valleys(self, reached: Reached) -> list[tuple[Ints, Floats]]:
        values, data, low, high = reached
        objective, found = self.objective, []
        expected, jacobian = objective.jacobian(values, self.others)
        weight, residual = residuals(objective, data, expected)
        root = np.sqrt(weight)[:, None]
        jacobian = np.nan_to_num(jacobian * root) * (low < high)[:, self.others, None]
        priors = np.zeros(values.shape[1])
        priors[objective.constraints.columns] = objective.constraints.widths**-2
        matrix = jacobian @ jacobian.transpose(0, 2, 1)
        diagonal = np.einsum("rii->ri", matrix)
        diagonal += priors[self.others] + 1e-9 * diagonal + 1e-100
        for look in self.looks:
            column, positions = look.column, look.positions
            if not (movable := low[:, column] < high[:, column]).any():
                continue
            # The residuals at any position are one combination of these vectors.
            rates = _along(objective, values, column, look.nodes)
            vectors = np.concatenate([rates, -(expected + residual)[:, None]], axis=1)
            vectors = np.nan_to_num(vectors * root).transpose(0, 2, 1)
            overlap = jacobian @ vectors
            gram = vectors.transpose(0, 2, 1) @ vectors
            gram -= overlap.transpose(0, 2, 1) @ np.linalg.solve(matrix, overlap)
            weights = np.column_stack([look.weights, np.ones(positions.size)])
            pairs = (weights[:, :, None] * weights[:, None]).reshape(positions.size, -1)
            curve = gram.reshape(len(gram), -1) @ pairs.T + look.penalty
            rows, picked = _other_minima(curve, np.searchsorted(positions, values[:, column]))
            starts = values[rows]
            starts[:, column] = positions[picked]
            found.append((rows[movable[rows]], starts[movable[rows]]))
        return found


def _other_minima(curves: Floats, own: Ints) -> tuple[Ints, Ints]:
    """Return the lowest few minima of each curve, but for that just before or at `own`."""
    padded = np.pad(curves, ((0, 0), (1, 1)), constant_values=np.inf)
    lowest = (curves < padded[:, :-2]) & (curves <= padded[:, 2:])
    lowest &= abs(np.arange(curves.shape[1]) - own[:, None] + 0.5) > 1
    heights = np.where(lowest, curves, np.inf)
    best = np.argpartition(heights, TRIED, axis=1)[:, :TRIED]
    rows, which = np.isfinite(np.take_along_axis(heights, best, axis=1)).nonzero()
    return rows, best[rows, which]
