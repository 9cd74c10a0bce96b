"""Which bins a model can fill, and how its parameters act on them."""

from typing import NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.models.objective import Objective


class Support(NamedTuple):
    """The bins that a fit uses, and the entries of a point that it moves."""

    used: Bools
    free: Bools


def probe_points(
    start: Floats, limits: tuple[Floats, Floats, Floats], fixed: Bools, members: list[range]
) -> Floats:
    """Return a few ordinary points around `start`, under every member of each choice."""
    low, high, scale = limits
    count = 2 * max(map(len, members), default=1)
    size = np.minimum(scale, np.maximum(abs(start), 0.1))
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
        acting = (rates.local != 0).any(axis=0) & seen[region.rates.local_bins]
        felt[region.rates.local_columns[acting]] = True
    return used, felt


def find_one_sided(
    objective: Objective, point: Floats, nuisances: Bools, counts: Bools
) -> tuple[Ints, Floats]:
    """Return the nuisances whose shifts up and down have much in common, and that part.

    It is relative to the rates, in each of the bins that hold `counts`.
    """
    even, total = np.zeros((nuisances.sum(), objective.bins)), np.zeros(objective.bins)
    for region in objective.regions:
        if region.rates.curved:
            with np.errstate(all="ignore"):
                rates = region.rates(np.where(nuisances, 0, point)[None])
            assert rates.second is not None
            # pyhf's polynomials have this curvature at 0 for a unit of shift at +-1.
            picks = np.flatnonzero(nuisances)[:, None] == rates.columns.ravel()
            even[:, region.bins] = picks @ rates.second[0] / 3.75
            total[region.bins] = rates.total[0]
    even = np.divide(even, total, np.zeros(even.shape), where=counts & (total > 0))
    large = even**2 @ total > 0.1**2
    return np.flatnonzero(nuisances)[large], even[large]
