"""Each toy's fitted signal strength against the true one: its pull, and whether it covers."""

from typing import NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.fitting.crossings import cross, profile_at
from hepgof.fitting.minimise import Precision
from hepgof.fitting.search import Profile, profile
from hepgof.models.problem import Problem

NEARBY = Precision(1e-4, restarts=False)
"""For fits that start from the toy's own minimum. It moves a pull by about 0.001."""

FAR = 25.0
"""A member that is this much worse than the best has no say in any coverage."""


class Pulls(NamedTuple):
    """For each toy: whether it was fitted, and what `BiasRow` keeps of it."""

    good: Bools
    fitted: Floats
    pulls: Floats
    rises: Floats
    errors: Floats
    picks: Ints


def measure_pulls(
    problem: Problem,
    data: Floats,
    start: Floats,
    injected: float,
    width: float,
    *,
    facing: bool,
    parameter: str | None = None,
) -> Pulls:
    """Fit each dataset, and find the ends of its 68% interval that its pull needs.

    `width` is a rough standard deviation. The pull's unit is the side of the interval
    that is `facing` the truth, or else half of the whole. The `parameter` is by default
    that of interest.
    """
    column = problem.index[parameter or str(problem.poi)]
    free = profile(problem, data, start)
    best = free.values[:, column]
    held = np.full(len(data), injected)
    true = profile_at(problem, data, free.values, column, held, None, NEARBY, _rivals(free, FAR))
    good = free.converged & (true.converged | np.isinf(true.total))
    with np.errstate(invalid="ignore"):
        rises = np.nan_to_num(np.maximum(true.total - free.total, 0), posinf=np.inf)

    # The parabola through the true value is the first guess.
    known = (rises > 1e-2) & (rises < 1e3)
    gap = np.where(known, injected - best, np.inf)
    sigma = np.where(known, abs(gap) / np.sqrt(np.where(known, rises, 1)), width)
    drift = (true.values - free.values) / gap[:, None]
    drift[:, len(problem.specs) :] = 0
    towards, sides = (
        np.where(injected >= best, 1.0, -1.0),
        np.zeros((1 if facing else 2, len(data))),
    )
    rivals = _rivals(free, 1.0)
    for side, sign in zip(sides, (towards, -towards), strict=False):
        if (rows := good.nonzero()[0]).size:
            ends = cross(
                problem,
                data[rows],
                column,
                free.total[rows],
                1.0,
                (free.values[rows], 0.0),
                (best + sign * np.maximum(sigma, 1e-3 * width))[rows],
                precision=NEARBY,
                rivals=None if rivals is None else rivals[rows],
                drift=drift[rows],
            )
            side[rows], good[rows] = abs(ends.position - best[rows]), ends.found
    unit = sides.mean(axis=0)
    pulls = np.divide(best - injected, unit, np.zeros(len(data)), where=unit > 0)
    return Pulls(
        good, best, pulls, rises, unit, free.values[:, len(problem.specs) :].astype(np.intp)
    )


def _rivals(free: Profile, rise: float) -> Bools | None:
    """Return the members of a single envelope that come within `rise` of the minimum at all."""
    return free.members[0] <= free.total[:, None] + rise if len(free.members) == 1 else None
