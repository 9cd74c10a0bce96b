"""A peak's position, in which the likelihood has a minimum at every fluctuation.

The peak is tabulated once over the whole range. For each fit it is taken out of the
prediction, and Rao's score test says what putting it back at each position would gain, with
its strength and the other parameters free to follow. The best few are then fitted exactly.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from hepgof.arrays import Bools, Floats, Ints
from hepgof.models.objective import Objective
from hepgof.models.restarts import Reached
from hepgof.shapes.projection import highest_peaks, projected

FEWEST = 6
"""A range of fewer strides, which is three widths, holds a single minimum."""

MOST_ENTRIES = 20_000_000
"""The table's size is capped at 160 MB. Beyond it the strides grow."""

DEEPEST = 0.8
"""A Gaussian dip reaches a rate of zero at this `ratio`, which is ``sqrt(2/3)``."""

TRIED = 8
"""With few events many dips promise alike. Half as many miss twice as often, in 2% of toys."""

RIVAL, MARGIN = 0.7, 0.5
"""A position is tried if it promises this share of the best gain, less this margin.

Halfway between two strides a peak keeps 97% of its gain; the rest allows for few events.
"""


@dataclass(frozen=True, eq=False)
class OtherPositions:
    """Moves the parameter in `column` to the best of the `positions`.

    Attributes
    ----------
    strengths
        The columns of the parameters that scale the peak.
    shapes
        The peak at each position, with all its strengths at 1.
    others
        The columns of the parameters that may follow.
    """

    objective: Objective
    column: int
    positions: Floats
    strengths: Ints
    shapes: Floats
    others: Ints
    counted: Bools

    @classmethod
    def of(
        cls,
        objective: Objective,
        probe: Floats,
        column: int,
        grid: tuple[float, float, float],
        free: Bools,
        counted: Bools,
    ) -> "OtherPositions | None":
        """Tabulate the peak at an ordinary point, from the bounds and the stride in `grid`."""
        low, high, stride = grid
        if not FEWEST < (strides := (high - low) / stride) < np.inf:
            return None
        positions = np.linspace(low, high, int(min(strides + 2, MOST_ENTRIES / objective.bins)))

        def felt(point: Floats) -> bool:
            return bool(np.nan_to_num(objective.jacobian(point[None], np.array([column]))[1]).any())

        # The strengths are the fewest parameters that, at 0, leave the position without effect.
        plain = np.ones(probe.size, dtype=bool)
        plain[[column, *objective.constraints.columns, *objective.local_columns]] = False
        strengths = _linear(objective, probe, plain.nonzero()[0], column, stride)
        without = probe.copy()
        without[strengths] = 0
        if felt(without):
            strengths = strengths[:0]
        points = np.tile(probe, (positions.size, 1))
        points[:, column], points[:, strengths] = positions, 1
        blocks = np.array_split(points, 1 + positions.size // 64)
        shapes = np.vstack([objective.expected(each) for each in blocks])
        shapes -= objective.expected(without[None]) if strengths.size else np.median(shapes, axis=0)
        others = free.copy()
        others[[column, *strengths, *objective.local_columns]] = False
        table = np.nan_to_num(shapes)
        return cls(objective, column, positions, strengths, table, others.nonzero()[0], counted)

    def __call__(self, reached: Reached) -> list[tuple[Ints, Floats]]:
        """Return starts at the positions that may beat the present one."""
        (rows,) = (reached.low[:, self.column] < reached.high[:, self.column]).nonzero()
        if not rows.size:
            return []
        values, data, low, high = (each[rows] for each in reached)
        place = np.interp(values[:, self.column], self.positions, np.arange(self.positions.size))
        without = values.copy()
        without[:, self.strengths] = 0
        expected, jacobian = self.objective.jacobian(without, self.others)
        lowest = highest = np.ones((rows.size, 1))
        if self.strengths.size:
            lowest, highest = (
                each[:, self.strengths].mean(1, keepdims=True) for each in (low, high)
            )
        else:
            expected -= self.shapes[place.round().astype(np.intp)]
        jacobian = np.nan_to_num(jacobian) * (low < high)[:, self.others, None]
        weight, residual = residuals(self.objective, data, expected)
        priors = np.zeros(values.shape[1])
        priors[self.objective.constraints.columns] = self.objective.constraints.widths**-2
        pull, stiffness = projected(jacobian, priors[self.others], weight, residual, self.shapes)

        # With few events the score overrates an excess and underrates a deficit. It is corrected
        # as for the one bin that is as skewed, whose signal over background is `ratio`.
        skew = (weight**2 * self.counted) @ self.shapes.T**3 / (weight @ self.shapes.T**2 + 1e-300)
        size = np.clip(
            np.maximum(pull / stiffness, -DEEPEST / (abs(skew) + 1e-300)), lowest, highest
        )
        ratio = np.where(abs(size * skew) < 1e-3, 1e-3, np.maximum(size * skew, -DEEPEST))
        gain = size * (2 * pull - size * stiffness)
        gain *= 2 * (special.xlog1py(1 + ratio, ratio) - ratio) / ratio**2
        own = abs(np.arange(self.positions.size) - place[:, None]) < 1
        own &= values[:, self.strengths].any(axis=1, keepdims=True) | (not self.strengths.size)
        least = RIVAL * gain.max(axis=1)
        least -= MARGIN * (least != 0)
        these, picked = highest_peaks(np.where(size != 0, gain, -np.inf), least, TRIED)
        these, picked = these[new := ~own[these, picked]], picked[new]
        starts = values[these]
        starts[:, self.column] = self.positions[picked]
        starts[:, self.strengths] = size[these, picked, None]
        return [(rows[these], starts)]


def residuals(objective: Objective, data: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """Return each bin's weight and its data less `expected`; 0 where it is not used."""
    weight, residual = np.zeros(expected.shape), np.zeros(expected.shape)
    for region in objective.regions:
        counts = region.likelihood.binned(data[:, region.where])
        bins = region.bins[: counts.shape[1]]
        # A bin that expects next to nothing must not outweigh all the others.
        floor = 1e-3 if region.likelihood.counts else -np.inf
        precisions = region.likelihood.precisions(np.maximum(expected[:, bins], floor))
        weight[:, bins] = np.where(np.isnan(counts), 0, precisions)
        residual[:, bins] = np.nan_to_num(counts - expected[:, bins])
    return weight, residual


def _linear(objective: Objective, probe: Floats, columns: Ints, column: int, step: float) -> Ints:
    """Return those of `columns` that scale what moves with `column`: at 0, no less does."""
    moved = np.tile(probe, (2, 1))
    moved[1, column] += step
    before, after = np.nan_to_num(objective.jacobian(moved, columns)[1])
    found = []
    for each in columns[abs(after - before).sum(axis=1) > 1e-6 * abs(before).sum(axis=1)]:
        points = np.tile(probe, (3, 1))
        points[:, each] *= [0, 1, 2]
        none, once, twice = objective.expected(points)
        if abs(twice - 2 * once + none).sum() < 1e-6 * abs(once - none).sum():
            found.append(each)
    return np.array(found, dtype=np.intp)
