"""The one root finder: a safeguarded secant method, for a batch of rising functions.

Each row knows a `near` position, where its function is below zero, and in time a `far` one,
where it is not. The root lies between them, and every new position keeps that so. Until there
is a far one the search moves outwards. After that it takes the secant through the last two
positions if that falls inside the bracket, and bisects otherwise, as Dekker's method does.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hepgof.arrays import Bools, Floats, Ints

MAX_STEPS = 60
"""Enough to move out by 10^10 and then to halve a bracket down to `NARROW`."""

TRUSTED_STEPS = 8
"""A secant that has not converged by now is at a kink, so every other step then bisects."""

GROWTH = 3.0, 10.0
"""Without a bracket, the distance grows by the first, or by the secant up to the second."""

NEARLY = 30
"""The secant step from a miss of this many accuracies is itself accurate, by its square."""

NARROW = 1e-7
"""A bracket of this share of the distance covered holds a jump, not a root."""


class Roots(NamedTuple):
    """For each row: where the search ended, whether at a bound or a jump, and whether it did."""

    position: Floats
    at_bound: Bools
    found: Bools


def find_roots(
    miss: Callable[[Ints, Floats], Floats],
    origin: Floats,
    origin_miss: Floats,
    guess: Floats,
    bounds: tuple[float, float],
    accuracy: float,
    beyond: Floats | None = None,
) -> Roots:
    """Find where ``miss(rows, positions)`` passes zero, on the side of `origin` that `guess` is.

    It should be nearly straight, and may be infinite past the root. At `origin` it is
    `origin_miss`, below zero. `beyond` is a position past the root, if one is known.
    """
    size = len(guess)
    near, far = origin.copy(), np.full(size, np.nan) if beyond is None else beyond.copy()
    last, last_miss = origin.copy(), origin_miss.copy()
    roots = Roots(np.clip(guess, *bounds), np.zeros(size, dtype=bool), np.zeros(size, dtype=bool))
    rows = np.arange(size)
    for step in range(MAX_STEPS):
        here, start = roots.position[rows], origin[rows]
        found = miss(rows, here)
        inner = near[rows] = np.where(found < 0, here, near[rows])
        outer = far[rows] = np.where(found < 0, far[rows], here)
        with np.errstate(all="ignore"):
            secant = here - found * (here - last[rows]) / (found - last_miss[rows])
            share = (secant - inner) / (outer - inner)
            growth = np.nan_to_num((secant - start) / (here - start))
        bracketed = (share > 0) & (share < 1) & (step < TRUSTED_STEPS or step % 2 == 0)
        growth = np.where(growth > 1, np.minimum(growth, GROWTH[1]), GROWTH[0])
        within = np.where(bracketed, secant, (inner + outer) / 2)
        following = np.where(np.isnan(outer), start + growth * (here - start), within)

        close = abs(found) < np.where(following == secant, NEARLY, 1) * accuracy
        narrow = abs(outer - inner) <= NARROW * abs(inner - start)
        stopped = (found < 0) & (np.clip(following, *bounds) == here)
        # A last secant step that does not shrink comes from noise in the function.
        final = np.where(abs(secant - here) < abs(here - last[rows]), secant, here)
        roots.position[rows] = np.clip(np.where(close, final, following), *bounds)
        roots.at_bound[rows], roots.found[rows] = (
            (stopped | narrow) & ~close,
            close | narrow | stopped,
        )
        last[rows], last_miss[rows] = here, found
        if not (rows := rows[~roots.found[rows]]).size:
            break
    return roots
