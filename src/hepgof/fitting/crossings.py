"""Where the profile of one parameter crosses a level."""

from typing import NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats
from hepgof.fitting.minimise import STANDARD, Precision
from hepgof.fitting.search import Profile, profile
from hepgof.models.problem import Problem

MAX_STEPS = 60


class Crossings(NamedTuple):
    """For each row: where the level is crossed, or the bound at which the search ended."""

    position: Floats
    at_bound: Bools
    found: Bools


def profile_at(
    problem: Problem,
    data: Floats,
    start: Floats,
    column: int,
    positions: Floats,
    held: Bools | None = None,
    precision: Precision = STANDARD,
    rivals: Bools | None = None,
) -> Profile:
    """Profile with one parameter held at `positions`. The other arguments are `profile`'s."""
    points = np.broadcast_to(start, (len(positions), start.shape[1])).copy()
    points[:, column] = positions
    still = np.arange(start.shape[1]) == column
    return profile(
        problem, data, points, still if held is None else still | held, precision, rivals
    )


def cross(
    problem: Problem,
    data: Floats,
    column: int,
    floor: Floats | float,
    rise: Floats | float,
    inside: tuple[Floats, Floats | float],
    guess: Floats,
    *,
    beyond: Floats | None = None,
    held: Bools | None = None,
    precision: Precision = STANDARD,
    rivals: Bools | None = None,
    drift: Floats | None = None,
) -> Crossings:
    """Find where the profile in `column` lies `rise` above `floor`, for a batch of rows.

    The secant method runs on the square root of the rise, which is nearly straight, and
    falls back on bisection.

    Parameters
    ----------
    data
        A dataset for each row, or one for all.
    inside
        For each row, a point on the profile below the level, and its rise.
    guess
        The first position to try. The search stays on that side of `inside`.
    beyond
        A position past the crossing, if one is known.
    precision, held, rivals
        As for `profile`. A crossing is accurate to about ten times the tolerance, and to
        no better than 1e-4, in standard deviations.
    drift
        How the other parameters follow this one, if that is known.
    """
    points, size = inside[0].copy(), len(guess)
    floor, target = np.broadcast_to(floor, size), np.broadcast_to(np.sqrt(rise), size)
    origin, low, high = (
        points[:, column].copy(),
        problem.limits[0][column],
        problem.limits[1][column],
    )
    near, far = origin.copy(), np.full(size, np.nan) if beyond is None else beyond.copy()
    last, last_miss = origin.copy(), np.sqrt(np.maximum(inside[1], 0)) - target
    result = Crossings(
        np.clip(guess, low, high), np.zeros(size, dtype=bool), np.zeros(size, dtype=bool)
    )
    rows, accuracy = np.arange(size), max(10 * precision.tolerance, 1e-4)
    for step in range(MAX_STEPS):
        here = result.position[rows]
        starts = points[rows]
        if drift is not None:
            starts += drift[rows] * (here - starts[:, column])[:, None]
        own = data if len(data) == 1 else data[rows]
        fitted = profile_at(
            problem,
            own,
            starts,
            column,
            here,
            held,
            precision,
            None if rivals is None else rivals[rows],
        )
        miss = np.sqrt(np.maximum(fitted.total - floor[rows], 0)) - target[rows]
        finite = np.isfinite(miss)
        points[rows[finite]] = fitted.values[finite]
        near[rows], far[rows] = (
            np.where(miss < 0, here, near[rows]),
            np.where(miss < 0, far[rows], here),
        )
        with np.errstate(all="ignore"):
            secant = here - miss * (here - last[rows]) / (miss - last_miss[rows])
            between = (secant - near[rows]) / (far[rows] - near[rows])
            onward = np.nan_to_num((secant - origin[rows]) / (here - origin[rows]), nan=3)
        bracketed = (between > 0) & (between < 1) & (step < 8 or step % 2 == 0)
        further = origin[rows] + np.where(onward > 1, np.minimum(onward, 10), 3) * (
            here - origin[rows]
        )
        following = np.where(
            np.isnan(far[rows]), further, np.where(bracketed, secant, (near[rows] + far[rows]) / 2)
        )
        # The secant step from a miss this small is itself accurate to the square of it.
        close = (abs(miss) < accuracy) | ((abs(miss) < 30 * accuracy) & (following == secant))
        narrow = abs(far[rows] - near[rows]) <= 1e-7 * abs(near[rows] - origin[rows])
        stopped = (miss < 0) & (np.clip(following, low, high) == here) & ~close
        done = close | narrow | stopped
        keep = close & ~(abs(secant - here) < abs(here - last[rows]))
        result.position[rows] = np.clip(
            np.where(keep, here, np.where(close, secant, following)), low, high
        )
        result.at_bound[rows] = stopped | (narrow & ~close)
        result.found[rows] = done & (fitted.converged | ~finite)
        last[rows], last_miss[rows] = here, miss
        if not (rows := rows[~done]).size:
            break
    return result
