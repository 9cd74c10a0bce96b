"""The signals that background alone most easily imitates, from which weighted toys are drawn.

The likeliest way to a large ``q0`` is a fluctuation that looks like a signal, and whose fit
without signal is the true background. The nuisances of such a look-alike are not the true
ones: they give way by as much as they would rise to mimic the signal. Only the efficiency of
the toys depends on these points, since the weights are right for any.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from hepgof.arrays import Floats
from hepgof.fitting.crossings import profile_at
from hepgof.methods.search.hypotheses import Search
from hepgof.models.problem import Problem

SIZES = 0.8, 1.0, 1.2
"""Multiples of the way from the background to a look-alike, which is only roughly placed."""

STEPS = 8
"""Each may take the strength 10 times further, from its error to a few events."""

MISFIT = 10.0
"""A member of an envelope that misses the background by a larger deviance has no part in a tail."""

MOST_PLACES = 400
ACROSS = 5
"""The values tried of a parameter that moves no peak, such as a width."""


def lookalikes(search: Search, level: float) -> Floats:
    """Return points whose toys have a ``q0`` near `level`, at every mass and with every member."""
    places, found = _places(search), []
    for problem, background in _backgrounds(search):
        origins = background.repeat(len(places), axis=0)
        origins[:, search.signal_only] = places
        way = _approach(search, problem, origins, math.sqrt(max(level, 1))) - origins
        found += [_within(problem, origins + size * way) for size in SIZES]
    points = np.vstack(found)
    return points[np.isfinite(search.problem.objective.expected(points)).all(axis=1)]


def _places(search: Search) -> Floats:
    """Return a grid of the parameters that only a signal has."""
    problem, axes = search.problem, []
    for i in search.signal_only:
        low, high, stride = problem.limits[0][i], problem.limits[1][i], problem.specs[i].stride
        if math.isinf(high - low):
            axes.append(np.unique([*problem.probes[:, i], search.record.point[i]]))
        else:
            count = max(ACROSS, math.ceil((high - low) / stride) + 1)
            axes.append(np.linspace(low, high, min(count, MOST_PLACES)))
    if math.prod(map(len, axes)) <= MOST_PLACES:
        return np.array([*itertools.product(*axes)])
    # Kronecker's sequence thins the grid evenly along every axis.
    turns = np.outer(np.arange(MOST_PLACES), np.exp(np.arange(1, len(axes) + 1) / 2)) % 1
    return np.transpose([a[(t * a.size).astype(int)] for a, t in zip(axes, turns.T, strict=True)])


def _backgrounds(search: Search) -> Iterator[tuple[Problem, Floats]]:
    """Yield the model with its envelopes held, and its point that is nearest to the background."""
    problem, null = search.problem, search.null.values
    if not (choices := problem.choices):
        yield problem, null
        return
    data = problem.asimov(null)
    floor = problem.objective.gradient(null, data)[0][0]
    picks = [tuple(int(null[0, problem.index[c.key]]) for c in choices)]
    # The first members of all envelopes, then the second: their product would be too many.
    ranks = range(max(len(c.allowed) for c in choices))
    picks += [tuple(c.allowed[min(rank, len(c.allowed) - 1)] for c in choices) for rank in ranks]
    for members in dict.fromkeys(picks):
        held = problem.choose({c.name: m for c, m in zip(choices, members, strict=True)})
        fitted = profile_at(held, data, null, search.column, np.zeros(1))
        if fitted.deviance[0] < floor + MISFIT:
            yield held, fitted.values


def _approach(search: Search, problem: Problem, origins: Floats, z: float) -> Floats:
    """Iterate to the points whose Asimov data have `z`, and `origins` as their background."""
    nuisances = problem.support.free.copy()
    nuisances[[search.column, *search.signal_only]] = False
    points, sound = origins.copy(), origins.copy()
    points[:, search.column] = z * search.width
    for _ in range(STEPS):
        data = problem.asimov(points)
        mimic = profile_at(problem, data, origins, search.column, np.zeros(len(points)))
        rise = mimic.deviance - problem.objective.gradient(points, data)[0]
        negative = (data[:, : problem.bins] < 0) & problem.counted
        good = np.isfinite(rise) & ~negative.any(axis=1)
        sound[good] = points[good]
        stretch = np.where(good, np.clip(z / np.sqrt(np.fmax(rise, 1e-9)), 0.1, 10), 0.5)
        way = points - origins - (mimic.values - origins) * np.outer(good, nuisances)
        points = _within(problem, origins + stretch[:, None] * way)
    # Events where no background is expected make every step infinite, and need no more care.
    return np.where(sound[:, [search.column]] > 0, sound, points)


def _within(problem: Problem, points: Floats) -> Floats:
    low, high, _ = problem.limits
    return np.where(problem.support.free, np.clip(points, low, high), points)
