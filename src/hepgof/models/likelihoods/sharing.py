"""Counts with given totals, by inversion.

`rates` are ``(1 or toys, sets, counts)``, and `levels` hold a uniform number for each count of
each toy. A total that is no whole number is rounded up or down at random, which keeps its mean.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaln

from hepgof.arrays import Floats, Ints


def share_total(rates: Floats, levels: Floats) -> Floats:
    """Share the total of `rates` by a multinomial: a chain of binomials."""
    counts = np.empty(levels.shape)
    later = rates[..., ::-1].cumsum(axis=2)[..., ::-1]
    left = np.floor(later[..., 0] + levels[..., -1])
    for i in range(rates.shape[2] - 1):
        share = rates[..., i] / np.maximum(later[..., i], np.finfo(float).tiny)
        counts[..., i] = _binomial(levels[..., i], left, np.broadcast_to(share, left.shape))
        left -= counts[..., i]
    counts[..., -1] = left
    return counts


def fill_table(rates: Floats, levels: Floats) -> Floats:
    """Fill 2 x 2 tables with the margins of `rates` as in Fisher's test."""
    top = np.floor(rates[..., :2].sum(axis=2) + levels[..., 0])
    bottom = np.floor(rates[..., 2:].sum(axis=2) + levels[..., 1])
    share = rates[..., ::2].sum(axis=2) / np.maximum(rates.sum(axis=2), np.finfo(float).tiny)
    left = np.floor((top + bottom) * share + levels[..., 2])
    corner = _hypergeometric(levels[..., 3], top, bottom, left)
    return np.stack([corner, top - corner, left - corner, bottom - left + corner], axis=2)


def _binomial(levels: Floats, trials: Floats, share: Floats) -> Floats:
    # Counting the rarer outcome takes fewer steps.
    n, p = trials.ravel(), np.minimum(share, 1 - share).ravel().clip(np.finfo(float).tiny)

    def ratio(k: Floats, i: Ints) -> Floats:
        return np.asarray((n[i] - k) / (k + 1) * p[i] / (1 - p[i]))

    rarer = _quantile(levels, np.zeros(n.size), n, n * np.log1p(-p), ratio)
    return np.where(share <= 0.5, rarer, trials - rarer)


def _hypergeometric(levels: Floats, good: Floats, bad: Floats, drawn: Floats) -> Floats:
    g, b, n = good.ravel(), bad.ravel(), drawn.ravel()

    def ways(of: Floats, k: Floats) -> Floats:
        return np.asarray(gammaln(of + 1) - gammaln(k + 1) - gammaln(of - k + 1))

    def ratio(k: Floats, i: Ints) -> Floats:
        return (g[i] - k) * (n[i] - k) / ((k + 1) * (b[i] - n[i] + k + 1))

    low = np.maximum(n - b, 0)
    first = ways(g, low) + ways(b, n - low) - ways(g + b, n)
    return _quantile(levels, low, np.minimum(g, n), first, ratio)


def _quantile(
    levels: Floats,
    low: Floats,
    high: Floats,
    first: Floats,
    ratio: Callable[[Floats, Ints], Floats],
) -> Floats:
    """Invert distributions by summing upwards from `low`, whose log-probability is `first`.

    ``ratio(k, i)`` is the probability of ``k + 1`` over that of ``k``, in the distributions `i`.
    """
    counts, height, rest = low.copy(), first.copy(), levels.ravel() - np.exp(first)
    moving = np.arange(counts.size)
    while (moving := moving[(rest[moving] >= 0) & (counts[moving] < high[moving])]).size:
        height[moving] += np.log(ratio(counts[moving], moving))
        rest[moving] -= np.exp(height[moving])
        counts[moving] += 1
    return counts.reshape(levels.shape)
