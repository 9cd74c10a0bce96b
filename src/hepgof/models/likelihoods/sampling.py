"""Poisson counts for many toys at once."""

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.compiled import kernel

TABLE = 2048
"""Holds every count within 9 standard deviations of a rate of up to `MAX_RATE`."""

MAX_RATE = 10_000


def draw_counts(rng: np.random.Generator, rates: Floats) -> Floats:
    """Draw a count for each of `rates`, of shape ``(toys, bins)``.

    Where all toys share a bin's rate, its distribution is tabulated once and inverted,
    which is several times quicker than drawing each count by rejection.
    """
    own = np.maximum(rates[:1], 0).ravel()
    shared = len(rates) >= 32 and (rates.strides[0] == 0 or (rates == rates[0]).all())
    if not shared or not (own < min(MAX_RATE, len(rates) ** 2)).all():
        return rng.poisson(np.maximum(rates, 0)).astype(np.float64)
    counts = rng.random(rates.shape[::-1])
    _invert(own, counts, np.empty(TABLE), np.empty(TABLE, dtype=np.intp))
    return counts.T


@kernel
def _invert(rates: Floats, uniform: Floats, cumulative: Floats, guide: Ints) -> None:
    """Replace each uniform number by the count at which the cumulative passes it."""
    for b in range(rates.size):
        rate = rates[b]
        lowest = max(int(rate - 9 * rate**0.5), 0)
        size = int(rate + 9 * rate**0.5 + 25) - lowest
        height = total = cumulative[0] = 1.0
        for k in range(1, size):
            height *= rate / (lowest + k)
            total += height
            cumulative[k] = total
        # The guide says where to start looking, for each of many equal shares of the total.
        k, shares = 0, min(4 * size, guide.size)
        for i in range(shares):
            while cumulative[k] < total * (i / shares):
                k += 1
            guide[i] = k
        for toy in range(uniform.shape[1]):
            k, level = guide[int(uniform[b, toy] * shares)], uniform[b, toy] * total
            while k < size - 1 and cumulative[k] <= level:
                k += 1
            uniform[b, toy] = lowest + k
