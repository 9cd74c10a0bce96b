"""Where Wilks' theorem fails for a region."""

import math
from collections.abc import Iterator

import numpy as np

from hepgof.arrays import Floats
from hepgof.fitting.search import profile
from hepgof.methods.contours.mesh import Mesh
from hepgof.methods.contours.surface import Surface
from hepgof.methods.search.hypotheses import FEW_EVENTS, Search
from hepgof.models.restarts.positions import OtherPositions

STRIDES = 3
"""A peak has at most one independent position in so many strides. Rice's formula gives 9."""

TRIALS = 10
"""The independent values that are allowed for in any other parameter that only a signal has."""


def why_toys(mesh: Mesh) -> tuple[str | None, Floats]:
    """Say why the regions need toys, and at which places without signal they need them most."""
    lost = dict(_unidentified(mesh.surface, float(mesh.levels.max())))
    nulls = np.reshape([*lost.values()], (-1, 2))
    if (events := _effective_events(mesh)) < FEW_EVENTS:
        return f"there are only {events:.2g} effective events", nulls
    return next((f"{name} floats only if there is a signal" for name in lost), None), nulls


def _effective_events(mesh: Mesh) -> float:
    """Count the effective events that tell each parameter's ends apart, as `scan` does."""
    surface, events = mesh.surface, np.inf
    best = surface.record.best
    # These span about two sigma on each side. An open region has no ends, and is cut short.
    points = np.vstack([best.values, mesh.values[mesh.heights < 2.2]])
    points = points[surface.lengths(points[:, surface.columns] - surface.centre) < 8]
    for column in surface.columns:
        low = best._replace(values=points[[points[:, column].argmin()]])
        search = Search(surface.problem, column, surface.record, low)
        events = min(events, search.effective_events(points[:, column].max()))
    return events


def _unidentified(surface: Surface, height: float) -> Iterator[tuple[str, Floats]]:
    """Yield each parameter that has no meaning without a signal, if the region holds a weak one.

    With it comes the place of the fit without signal. A signal is weak if the region may hold that
    place once the trials are allowed for, which raises the level by about ``2 log(trials)``.
    """
    problem, (low, high) = surface.problem, surface.problem.limits[:2]
    peaks = [each for each in problem.restarts if isinstance(each, OtherPositions)]
    trials = math.prod(each.positions.size / STRIDES for each in peaks) if peaks else TRIALS
    pois = tuple(map(problem.column, problem.pois))
    # Signals that share a mass lose it only together.
    for strengths in dict.fromkeys([*((i,) for i in (*surface.columns.tolist(), *pois)), pois]):
        held = np.isin(np.arange(low.size), strengths) & problem.support.free
        if not held.any() or (low[held] > 0).any() or (high[held] < 0).any():
            continue
        without = problem.fix({problem.specs[i].name: 0.0 for i in held.nonzero()[0]})
        for column in np.flatnonzero(problem.support.free & ~without.support.free & ~held)[:1]:
            start = np.where(held, 0, surface.record.best.values)
            null = profile(problem, problem.observed, start, held)
            if null.total[0] - surface.floor < height**2 + 2 * math.log(trials):
                yield problem.specs[column].name, null.values[0, surface.columns]
