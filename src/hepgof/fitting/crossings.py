"""Where the profile of one parameter crosses a level."""

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.fitting.minimise import STANDARD, Precision
from hepgof.fitting.roots import Roots, find_roots
from hepgof.fitting.search import Profile, profile
from hepgof.models.problem import Problem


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
) -> Roots:
    """Find where the profile in `column` lies `rise` above `floor`, for a batch of rows.

    It solves ``sqrt(profile - floor) = sqrt(rise)``. For a parabola that is a straight line,
    in units of standard deviations, so one secant step nearly finds the root.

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
    floors, target = np.broadcast_to(floor, size), np.broadcast_to(np.sqrt(rise), size)
    sound = np.ones(size, dtype=bool)

    def miss(rows: Ints, here: Floats) -> Floats:
        # Each fit starts from that row's last one that was possible.
        starts = points[rows]
        if drift is not None:
            starts += drift[rows] * (here - starts[:, column])[:, None]
        own, members = (
            data if len(data) == 1 else data[rows],
            rivals if rivals is None else rivals[rows],
        )
        fitted = profile_at(problem, own, starts, column, here, held, precision, members)
        found = np.sqrt(np.maximum(fitted.total - floors[rows], 0)) - target[rows]
        possible = np.isfinite(found)
        points[rows[possible]], sound[rows] = fitted.values[possible], fitted.converged | ~possible
        return np.asarray(found)

    origin, below = points[:, column].copy(), np.sqrt(np.maximum(inside[1], 0)) - target
    bounds = problem.limits[0][column], problem.limits[1][column]
    accuracy = max(10 * precision.tolerance, 1e-4)
    roots = find_roots(miss, origin, below, guess, bounds, accuracy, beyond)
    return roots._replace(found=roots.found & sound)
