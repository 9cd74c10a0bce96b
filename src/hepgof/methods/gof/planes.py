"""The tests that need an order of the bins, in a channel with several axes.

Counts have the shape ``(batch, *axes)``. A bin that is not used holds and expects 0, and so
adds nothing to a sum and is skipped by a run.
"""

import numpy as np

from hepgof import stats
from hepgof.arrays import Bools, Floats
from hepgof.compiled import plain
from hepgof.models.channel import Channel


def on_axes(
    test: str, part: Channel, data: Floats, expected: Floats, used: Bools
) -> tuple[Floats, Floats]:
    """Lay flat counts out on the channel's axes, as effective counts if they are weighted."""
    # The precision of one expected event is the effective count that it stands for.
    scale = part.likelihood.precisions(np.ones(used.size))
    # Cumulatives must keep the weights of their bins relative to each other.
    factor = scale[used].mean() if test in ("ks", "ad") else scale
    shape = (len(data), *map(len, part.axes))
    n, nu = (np.where(used, each * factor, 0.0).reshape(shape) for each in (data, expected))
    return n, nu


def along(test: str, n: Floats, nu: Floats, axis: int) -> Floats:
    """Return KS or AD of the projection on `axis`, or the runs in all lines of bins along it.

    The runs come with their mean and their variance, each summed over the lines.
    """
    batch, bins = len(n), n.shape[1 + axis]
    n, nu = (np.moveaxis(each, 1 + axis, -1).reshape(batch, -1, bins) for each in (n, nu))
    if test == "runs":
        lines = np.empty((batch * n.shape[1], 3))
        stats.run_counts(plain(n.reshape(-1, bins)), plain(nu.reshape(-1, bins)), lines)
        return np.asarray(lines.reshape(batch, -1, 3).sum(axis=1))
    distances = np.empty(batch)
    loop = stats.ks_distances if test == "ks" else stats.ad_distances
    loop(plain(n.sum(axis=1)), plain(nu.sum(axis=1)), distances)
    return distances


def largest_rectangle(n: Floats, nu: Floats) -> Floats:
    """Return the largest deviance of a rectangle, then its start and stop on each axis.

    Each band of bins on the first axis is summed, which leaves the same search with one axis
    fewer. The widths on every axis are those of `hepgof.stats.largest_window`.
    """
    batch, bins, *others = n.shape
    best = np.full((batch, 3 + 2 * len(others)), -1.0)
    if not others:
        stats.scan_windows(n.copy(), nu.copy(), best)
        return best
    bands, width, rows = [n, nu], 1, np.arange(batch)
    while width <= bins:
        found = largest_rectangle(*(each.reshape(-1, *others) for each in bands))
        found = found.reshape(batch, bins - width + 1, -1)
        start = found[:, :, 0].argmax(axis=1)
        deviance, place = found[rows, start, 0], found[rows, start, 1:]
        better = deviance > best[:, 0]
        best[better] = np.column_stack([deviance, start, start + width, place])[better]
        wider = stats.next_width(width, bins)
        for last in range(width, wider):
            bands = [b[:, :-1] + each[:, last:] for b, each in zip(bands, (n, nu), strict=True)]
        width = wider
    return best
