"""What blind bins mean for a model that is already built."""

from dataclasses import replace

import numpy as np

from hepgof.arrays import Floats
from hepgof.errors import InputError
from hepgof.models.channel import Blind, blind_bins, blind_channels
from hepgof.models.problem import Problem

HIDDEN = 0.5
"""With more than this share of a signal in blind bins, its strength is held at 0."""

MOST_POSITIONS = 1000
"""No blind window is narrower than this share of the range of a mass."""


def blinded(problem: Problem, blind: Blind) -> Problem:
    """Return the model with further bins hidden."""
    parts = []
    for part, own in zip(
        problem.parts, blind_channels(blind, problem.channels).values(), strict=True
    ):
        hidden = blind_bins(own, part.axes, part.name)
        hidden &= ~part.blind[: part.cells]
        if hidden.any() and (part.grid or part.likelihood.variances(part.observed) is not None):
            raise InputError(
                f"pass blind when you build the model: the starting values or the errors of "
                f"channel {part.name!r} have been taken from all its data"
            )
        if hidden.any():
            observed = np.where(hidden, 0, part.observed)
            part = replace(part, observed=observed, blind=part.blind | hidden)
        parts.append(part)
    return hold_hidden_signal(problem.variant(parts=tuple(parts)))


def hold_hidden_signal(problem: Problem, share: float = HIDDEN) -> Problem:
    """Fix each signal strength at 0 if most of its signal is blind, wherever it may lie.

    "Most" is over `share`, by events or by sensitivity, ``s^2 / (s + b)``: a large control
    region may hold more signal events than the signal region, and still say little about them.
    """
    if not problem.blind.any():
        return problem
    specs, columns = list(problem.specs), [problem.index[name] for name in problem.pois]
    starts = _over_positions(problem)
    starts[:, columns] = 0
    without = problem.objective.expected(starts) * problem.counted
    for column in (each for each in columns if not problem.fixed[each]):
        with_signal = problem.objective.expected(starts + (np.arange(starts.shape[1]) == column))
        signal = abs(with_signal * problem.counted - without)
        measures = signal, signal**2 / np.maximum(abs(without) + signal, np.finfo(float).tiny)
        if any((x @ problem.blind > share * x.sum(axis=1)).any() for x in measures):
            specs[column] = replace(specs[column], start=0.0, fixed=True, hidden=True)
    return problem.variant(specs=tuple(specs))


def _over_positions(problem: Problem) -> Floats:
    """Return the start, and the start with each floating position all over its range."""
    starts = [problem.start[None]]
    for i, spec in enumerate(problem.specs):
        if not spec.fixed and 0 < (strides := (spec.high - spec.low) / spec.stride) < np.inf:
            starts.append(np.tile(problem.start, (int(min(strides, MOST_POSITIONS)) + 2, 1)))
            starts[-1][:, i] = np.linspace(spec.low, spec.high, len(starts[-1]))
    return np.vstack(starts)


def unblinded(problem: Problem, expected: Floats) -> Problem:
    """Return the model with `expected` in its blind bins, and its signal strength free again."""
    if not problem.blind.any():
        return problem
    filled = np.where(problem.blind, expected, problem.data[: problem.bins])
    parts = (
        replace(p, observed=filled[problem.slices[p.name]], blind=np.zeros(p.size, dtype=bool))
        for p in problem.parts
    )
    return problem.variant(parts=tuple(parts)).fix(
        {s.name: None for s in problem.specs if s.hidden}
    )
