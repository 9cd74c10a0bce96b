"""How many effective entries a unit of weight stands for, in each bin of a weighted histogram.

A sum of weights is close to a Poisson count divided by a *scale*, the mean weight over the
mean squared weight (Bohm and Zech, arXiv:1309.1287). A bin's own ``value / variance`` is a
noisy estimate of the scale, and an empty bin has none, so bins borrow from their neighbours.
Distances are counted in bins, which suits logarithmic binnings and axes of unlike units.
"""

from collections.abc import Sequence

import numpy as np

from hepgof.arrays import Floats

ENOUGH = 100
"""The effective entries that give a scale to some 10%, which no p-value feels."""

FEW = 5
"""The effective entries that give a number of entries to some 50%, and twice as many a weight."""

SIGNIFICANT = 3.0
"""The standard deviations beyond which a bin's sign is no accident of negative weights."""

SPIKE = 4.0
"""A ratio of the weights in nearby bins that a few ordinary entries seldom reach by chance."""

REACH = 6
"""The bins to each side in which a heavy entry could as well have fallen."""

RIDGE = 0.25
"""A weak prior on the slope of the log scale, 0 +- 2 over a window, for when few bins fix it."""


def signs(values: Floats, variances: Floats) -> Floats:
    """Return the sign of each bin's expectation: that of the total, unless clearly its own."""
    clear = abs(values) > SIGNIFICANT * np.sqrt(variances)
    return np.where(clear, np.sign(values), -1.0 if values.sum() < 0 else 1.0)


def weight_scale(values: Floats, variances: Floats) -> Floats:
    """Return a positive scale for every bin of a histogram of any dimension.

    A bin with `ENOUGH` effective entries keeps its own, unless rare heavy entries lie
    nearby. Any other takes it from a log-linear fit to the nearest bins that together have
    as many. Bins without a variance take no part, and at least one must have one.
    """
    from scipy.spatial import KDTree

    places = np.indices(values.shape, dtype=np.float64).reshape(values.ndim, -1).T
    filled = variances.ravel() > 0
    sums, squares = (signs(values, variances) * values).ravel()[filled], variances.ravel()[filled]
    # A filled bin holds an entry, however its weights cancel: so ENOUGH neighbours will do.
    entries = np.maximum(sums**2 / squares, 1)
    rich = entries >= ENOUGH
    scale = np.zeros(values.size)
    scale[np.flatnonzero(filled)[rich]] = sums[rich] / squares[rich]

    tree, poor = KDTree(places[filled]), np.flatnonzero(scale == 0)
    ranks = range(1, min(ENOUGH, sums.size) + 1)
    for bins in np.array_split(poor, 1 + poor.size // 1000):  # Keeps the arrays in the cache.
        distance, near = tree.query(places[bins], ranks)
        needed = entries[near].cumsum(axis=1) - entries[near] < ENOUGH
        radius = (distance * needed).max(axis=1, keepdims=True)
        inside = distance <= radius
        offsets = (tree.data[near] - places[bins, None]) / np.maximum(radius, 1)[..., None]
        scale[bins] = _fit_scale(
            sums[near] * inside, squares[near] * inside, offsets * inside[..., None]
        )
    return np.minimum(scale.reshape(values.shape), _spike_scale(values, variances))


def _spike_scale(values: Floats, variances: Floats) -> Floats:
    """Return the pooled scale around rare heavy entries, and infinity elsewhere.

    Among such entries, a bin that happens to hold none looks far more precise than it is.
    They show as peaks and valleys in the bins' own weights, which a morphological opening
    or closing levels, while it keeps a trend or a step.
    """
    from scipy import ndimage

    sums = np.maximum(abs(values), np.sqrt(variances))
    weights = np.divide(variances, sums, np.zeros(sums.shape), where=variances > 0)
    light = np.where((weights > 0) & (sums >= 2 * FEW * weights), weights, np.inf)
    heavy = np.where(sums < ENOUGH * weights, weights, 0)
    width, inner = 2 * REACH + 1, (slice(REACH, -REACH),) * values.ndim
    floor = ndimage.grey_opening(np.pad(light, REACH, constant_values=np.inf), width)[inner]
    ceiling = ndimage.grey_closing(np.pad(heavy, REACH), width)[inner]
    rough = ndimage.maximum_filter((heavy > SPIKE * floor) | (ceiling > SPIKE * light), width)
    first, second = _box_sums(sums, width), _box_sums(variances, width)
    return np.asarray(np.divide(first, second, np.full(sums.shape, np.inf), where=rough))


def _box_sums(array: Floats, width: int) -> Floats:
    """Sum over a box around each bin, term by term: a running sum would lose a steep tail."""
    from scipy.ndimage import correlate1d

    for axis in range(array.ndim):
        array = correlate1d(array, np.ones(width), axis, mode="constant")
    return array


def _fit_scale(sums: Floats, squares: Floats, offsets: Floats) -> Floats:
    """Return the scale at the origin of each window, one to a row.

    The fit is by least squares, ``sum (scale * weight - 1)^2`` over the entries, which
    needs only the bins' sums and takes negative weights as they come.
    """
    inside = squares > 0
    design = np.concatenate([np.ones((*sums.shape, 1)), offsets], axis=2)
    ridge = np.diag([0.0] + [RIDGE] * offsets.shape[2])

    def solve(weights: Floats, residuals: Floats, slopes: Floats) -> Floats:
        normal = (design * weights[..., None]).transpose(0, 2, 1) @ design + ridge
        pull = (residuals[:, None] @ design)[:, 0] - slopes @ ridge
        return np.linalg.solve(normal, pull[..., None])[..., 0]

    def scales(line: Floats) -> tuple[Floats, Floats]:
        """Return the scale in the bins and at the origin, with the best intercept."""
        shape = np.exp((offsets @ line[:, 1:, None])[..., 0].clip(-100, 100))  # Stays finite.
        first, second = (sums * shape).sum(axis=1), (squares * shape**2).sum(axis=1)
        # Weights that cancel still leave one effective entry.
        origin = np.maximum(first, np.sqrt(second)) / second
        return shape * origin[:, None], origin

    # Start from a line through the logarithms of the bins' own scales.
    variances = np.where(inside, squares, 1)
    entries = np.maximum(sums**2 / variances, 1)
    logarithms = np.log(entries / variances) / 2
    line = solve(entries * inside, entries * inside * logarithms, np.zeros(len(ridge)))
    for _ in range(30):
        scale, _ = scales(line)
        first, second = sums * scale, squares * scale**2
        # Gauss-Newton. The two curvatures agree at the minimum, and their mean bounds the step.
        step = solve((abs(first) + second) / 2, first - second, line)
        line += step
        if (abs(step[:, 1:]) < 1e-3).all():
            break
    scale, origin = scales(line)
    # The line is not followed beyond the bins that it was fitted to.
    low, high = scale.min(1, where=inside, initial=np.inf), scale.max(1, where=inside, initial=0)
    return np.asarray(np.clip(origin, low, high))


def summed_scale(values: Sequence[Floats], variances: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Return the scale of a sum of histograms, and the share of each in every bin.

    The scales of the parts are mixed in the proportions that are expected, not in those
    that were drawn: a sample of few, heavy entries adds variance also where it has none.
    """
    scales = np.array(list(map(weight_scale, values, variances)))
    directions = np.array(list(map(signs, values, variances)))
    entries = np.array([_expected_entries(each) for each in np.array(variances) * scales**2])
    sizes = entries / scales
    total = sizes.sum(axis=0)
    # Parts of opposite signs cancel, though not to below their statistical error.
    error = np.sqrt((sizes / scales).sum(axis=0))
    net = np.maximum(abs((directions * sizes).sum(axis=0)), np.minimum(error, total))
    return net / error**2, sizes / total


def _expected_entries(entries: Floats) -> Floats:
    """Return each bin's entries, or their mean over a box that is grown to hold a `FEW`."""
    expected, found, radius = entries, entries >= FEW, 1
    while not found.all() and radius < 2 * max(entries.shape):
        width = 2 * radius + 1
        held, cells = _box_sums(entries, width), _box_sums(np.ones(entries.shape), width)
        # A well-filled bin at the edge of the box says little about its centre.
        expected = np.where(found, expected, np.minimum(held, 2 * FEW) / cells)
        found, radius = found | (held >= FEW), 2 * radius
    return expected
