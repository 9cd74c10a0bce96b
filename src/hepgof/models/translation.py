"""Datasets of one model, laid out for another of the same data."""

import numpy as np

from hepgof.arrays import Floats
from hepgof.models.likelihoods.sampling import Uniforms
from hepgof.models.problem import Problem


def translate(
    data: Floats, source: Problem, target: Problem, rng: Uniforms | None = None
) -> Floats:
    """Return datasets of `source` as datasets of `target`.

    A nuisance that only `target` has is at its nominal value in truth. With `rng` its
    auxiliary datum is drawn there, unless it is fixed; without, it is the observed one.
    """
    counts, constraints = data[:, : source.bins], target.constraints
    # An event in a bin that the target cannot fill must count against it.
    kept = np.where(target.support.used | (counts > 0), np.nan_to_num(counts), np.nan)
    result = np.hstack(
        [np.where(target.counted, kept, counts), np.tile(constraints.data, (len(data), 1))]
    )
    theirs, ours = _entries(source), _entries(target)
    if rng is not None and ours.keys() - theirs.keys():
        nominal = np.tile(target.start, (len(data), 1))
        nominal[:, constraints.columns] = constraints.centres
        floating = ~target.fixed[constraints.columns]
        result[:, target.bins :][:, floating] = constraints.sample(rng, nominal)[:, floating]
    shared = [key for key in ours if key in theirs]
    result[:, [ours[key] for key in shared]] = data[:, [theirs[key] for key in shared]]
    return result


def _entries(problem: Problem) -> dict[object, int]:
    """Return where in a dataset the auxiliary datum of each constraint is."""
    constrained = (spec for spec in problem.specs if spec.constraint)
    return {(s.name, s.constraint): i for i, s in enumerate(constrained, problem.bins)}
