"""Which bins a model can fill, and how its parameters act on them."""

from typing import NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats
from hepgof.models.objective import Objective


class Support(NamedTuple):
    """The bins that a fit uses, and the entries of a point that it moves."""

    used: Bools
    free: Bools


def probe_points(
    start: Floats,
    limits: tuple[Floats, Floats, Floats],
    unit: Floats,
    fixed: Bools,
    members: list[range],
) -> Floats:
    """Return a few ordinary points around `start`, under every member of each choice."""
    low, high, scale = limits
    count = 2 * max(map(len, members), default=1)
    size = np.minimum(scale, np.maximum(abs(start), 0.1 * unit))
    # Steps of the golden ratio are irregular enough, and the same everywhere.
    shifts = size * (0.1 + 0.2 * (0.618034 * np.arange(count * start.size) % 1).reshape(count, -1))
    shifts[1::2] *= -1
    points = np.where(fixed, start, np.clip(start + shifts, low, high))
    for column, allowed in enumerate(members, start.size - len(members)):
        points[:, column] = np.resize(allowed, count // 2).repeat(2)
    return points


def find_support(objective: Objective, points: Floats, blind: Bools) -> tuple[Bools, Bools]:
    """Return the visible bins that can be filled, and the parameters that act on them.

    What is exactly zero at all the `points` is taken to be zero everywhere.
    """
    used, felt = ~blind, np.zeros(points.shape[1], dtype=bool)
    for region in objective.regions:
        with np.errstate(all="ignore"):
            rates = region.rates(points)
        if region.likelihood.counts:
            used[region.bins] &= (rates.total != 0).any(axis=0)
        seen = used[region.bins]
        acting = ((rates.first != 0) & seen).any(axis=2)
        felt[np.broadcast_to(rates.columns, acting.shape)[acting]] = True
        if rates.local is not None:
            felt[region.local_columns[(rates.local != 0).any(axis=0) & seen[region.local_bins]]] = (
                True
            )
    return used, felt
