"""Each toy's fitted signal strength against the true one: its pull, and whether it covers."""

from typing import NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.fitting.crossings import cross, profile_at
from hepgof.fitting.search import Profile, profile
from hepgof.models.model import Model


class Pulls(NamedTuple):
    """For each toy: whether it was fitted, and what `BiasRow` keeps of it."""

    good: Bools
    fitted: Floats
    pulls: Floats
    rises: Floats
    picks: Ints


def measure_pulls(
    model: Model, data: Floats, start: Floats, injected: float, width: float, *, facing: bool
) -> Pulls:
    """Fit each dataset, and find the ends of its 68% interval that its pull needs.

    `width` is a rough standard deviation. The pull's unit is the side of the interval
    that is `facing` the truth, or else half of the whole.
    """
    assert model.poi
    column = model.index[model.poi]
    free = profile(model, data, start)
    best = free.values[:, column]
    true = profile_at(model, data, free.values, column, np.full(len(data), injected))
    good = free.converged & (true.converged | np.isinf(true.total))
    with np.errstate(invalid="ignore"):
        rises = np.nan_to_num(np.maximum(true.total - free.total, 0), posinf=np.inf)
    # The parabola through the true value is the first guess.
    known = (rises > 1e-3) & (rises < 1e3)
    sigma = np.where(known, abs(injected - best) / np.sqrt(np.where(known, rises, 1)), width)
    towards, sides = np.where(injected >= best, 1.0, -1.0), []
    for sign in (towards,) if facing else (towards, -towards):
        ends, found = _end(
            model, data, free, column, best + sign * np.maximum(sigma, 1e-3 * width), good
        )
        sides.append(abs(ends - best))
        good &= found
    unit = np.mean(sides, axis=0)
    pulls = np.divide(best - injected, unit, np.zeros(len(data)), where=unit > 0)
    return Pulls(good, best, pulls, rises, free.values[:, len(model.specs) :].astype(np.intp))


def _end(
    model: Model, data: Floats, free: Profile, column: int, guess: Floats, rows: Bools
) -> tuple[Floats, Bools]:
    ends, found = guess.copy(), rows.copy()
    if rows.any():
        inside = free.values[rows], 0.0
        crossed = cross(model, data[rows], column, free.total[rows], 1.0, inside, guess[rows])
        ends[rows], found[rows] = crossed.position, crossed.found
    return ends, found
