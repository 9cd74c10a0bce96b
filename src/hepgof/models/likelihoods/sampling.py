"""Random deviates for many toys at once, by inversion.

Each deviate is a function of one uniform number. A toy therefore does not depend on the toys
that are drawn with it, as it would with rejection sampling from a common stream.
"""

from typing import Protocol

import numpy as np
from scipy import special

from hepgof.arrays import Floats, Ints
from hepgof.compiled import kernel

TABLE = 2048
"""Holds every count within 9 standard deviations of a rate of up to `MAX_RATE`."""

MAX_RATE = 10_000

GRAIN = 2.0**-53
"""The step between uniform numbers."""

NORMAL_RATE = 1e12
"""From this rate the expansion is exact to rounding, and a count is not checked."""


class Uniforms(Protocol):
    """A source of uniform numbers, such as a ``numpy.random.Generator``."""

    def random(self, shape: tuple[int, ...], /) -> Floats:
        """Return numbers from 0 up to but excluding 1, with toys along the first axis."""


def draw_levels(rng: Uniforms, shape: tuple[int, ...]) -> Floats:
    """Draw uniform numbers other than 0, whose quantile may be infinite."""
    levels = rng.random(shape)
    return np.maximum(levels, GRAIN, out=levels)


def draw_normal(rng: Uniforms, shape: tuple[int, ...]) -> Floats:
    """Draw standard normal deviates."""
    return np.asarray(special.ndtri(draw_levels(rng, shape)))


def draw_multinomial(rng: Uniforms, totals: Ints, shares: Floats) -> Floats:
    """Spread each of `totals` over a row of `shares`, with a generator that its toy seeds."""
    seeds = (rng.random((len(shares),)) / GRAIN).astype(np.int64)
    counts = np.zeros(shares.shape)
    for toy in (totals * shares.any(axis=1)).nonzero()[0]:
        own = np.random.default_rng(seeds[toy])
        counts[toy] = own.multinomial(totals[toy], shares[toy] / shares[toy].sum())
    return counts


def draw_counts(rng: Uniforms, rates: Floats) -> Floats:
    """Draw a Poisson count for each of `rates`, of shape ``(toys, bins)``.

    Where enough toys share a bin's rate, its distribution is tabulated once. That is several
    times quicker than `poisson_quantile`, and gives the same counts.
    """
    levels = draw_levels(rng, rates.shape)
    if not len(rates) or (rates.strides[0] and (rates != rates[0]).any()):
        return poisson_quantile(levels, np.maximum(rates, 0))
    own = np.maximum(rates[0], 0)
    # A table costs as much as a few quantiles for each standard deviation.
    tabulated = own < min(MAX_RATE, max(10, len(rates) ** 2 / 16))
    if not tabulated.all():
        levels[:, ~tabulated] = poisson_quantile(levels[:, ~tabulated], own[~tabulated])
    _invert(own, tabulated.nonzero()[0], levels, np.empty(TABLE), np.empty(TABLE, dtype=np.intp))
    return levels


def poisson_quantile(levels: Floats, rates: Floats) -> Floats:
    """Return the least counts at which the cumulative exceeds `levels`.

    The Cornish-Fisher expansion gives the count, unless an integer lies within its error; then
    the cumulative decides. The bound on the error, for rates above 4 and deviates within 3, is
    from M. Giles, ACM Trans. Math. Softw. 42 (2016) 7. Doubled, it also holds further out at
    rates above the square of the deviate.
    """
    z, floored = special.ndtri(levels), np.maximum(rates, 1)
    z2, width = z * z, np.sqrt(floored)
    smooth = rates + width * z + (2 + z2) / 6 - z * (2 + z2) / (72 * width)
    error = (4 + z2 * (2 + z2)) / (80 * floored)
    counts: Floats = np.maximum(np.floor(smooth), 0)
    doubt = (abs(smooth - np.rint(smooth)) < error) | (rates < 4 + z2)
    doubt &= rates < NORMAL_RATE
    count, level, rate = counts[doubt], levels[doubt], np.broadcast_to(rates, z.shape)[doubt]
    moving = np.arange(count.size)
    while (moving := moving[special.pdtr(count[moving], rate[moving]) <= level[moving]]).size:
        count[moving] += 1
    moving = np.arange(count.size)
    # Below a count of 0 the cumulative is NaN, which ends the descent.
    while (moving := moving[special.pdtr(count[moving] - 1, rate[moving]) > level[moving]]).size:
        count[moving] -= 1
    counts[doubt] = count
    return counts


@kernel
def _invert(rates: Floats, bins: Ints, levels: Floats, cumulative: Floats, guide: Ints) -> None:
    """Replace each level in `bins` by the count at which the cumulative passes it."""
    for b in bins:
        rate = rates[b]
        lowest = max(int(rate - 9 * rate**0.5), 0)
        size = int(rate + 9 * rate**0.5 + 25) - lowest
        height = total = cumulative[0] = 1.0
        for k in range(1, size):
            height *= rate / (lowest + k)
            total += height
            cumulative[k] = total
        # The guide (Chen and Asau) says where to start looking, for equal shares of the total.
        k, shares = 0, min(4 * size, guide.size, len(levels))
        for i in range(shares):
            while cumulative[k] < total * (i / shares):
                k += 1
            guide[i] = k
        for toy in range(len(levels)):
            k, level = guide[int(levels[toy, b] * shares)], levels[toy, b] * total
            while k < size - 1 and cumulative[k] <= level:
                k += 1
            levels[toy, b] = lowest + k
