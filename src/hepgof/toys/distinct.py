"""Toys of few counts repeat. Each distinct one is fitted once, and weighs what it should.

A dataset that was drawn at all counts with its probability over the chance that it would be
drawn (Horvitz and Thompson, JASA 47 (1952) 663). For a common one that chance is 1, so it adds no
noise; a rare one counts as any toy does. A counting experiment thus becomes an exact sum.
"""

import numpy as np
from scipy import special

from hepgof.arrays import Floats, Ints
from hepgof.models.likelihoods.poisson import Poisson
from hepgof.models.problem import Problem
from hepgof.toys.densities import log_densities, weighable


def countable(problem: Problem) -> bool:
    """Say whether a toy consists of independent Poisson counts alone."""
    likelihoods = [region.likelihood for region in problem.objective.regions]
    return (
        all(type(each) is Poisson and each.scale is None for each in likelihoods)
        and bool((problem.constraints.poisson | problem.fixed[problem.constraints.columns]).all())
        and weighable(problem)
    )


def labels(data: Floats) -> Ints:
    """Return a 64-bit hash of each row of counts: a sum with random multipliers, which wraps."""
    multipliers = np.random.default_rng(0).integers(2**63, size=data.shape[1])
    return np.asarray(np.nan_to_num(data).astype(np.int64) @ multipliers)


def log_chances(problem: Problem, data: Floats, points: Floats, shares: Floats) -> Floats:
    """Return the log probability of each `countable` toy in a mixture of `points`."""
    floating = ~problem.fixed[problem.constraints.columns]
    bins, auxiliary = np.nan_to_num(data[:, : problem.bins]), data[:, problem.bins :][:, floating]
    # What `log_densities` leaves out. It takes a constraint relative to its saturated value.
    saturated = (special.xlogy(auxiliary, auxiliary) - auxiliary).sum(axis=1)
    factorials = special.gammaln(np.hstack([bins, auxiliary]) + 1).sum(axis=1)
    mixed = special.logsumexp(log_densities(problem, data, points), axis=1, b=shares / shares.sum())
    return np.asarray(mixed + saturated - factorials)


def worths(names: Ints, chances: Floats) -> tuple[Floats, Floats]:
    """Return how many toys each stands for, and the relative standard error of that.

    The toys have the `labels` `names` and the `log_chances` `chances`. A repeat stands for none.
    """
    due = names.size * np.exp(chances)
    worth, first = np.zeros(names.size), np.unique(names, return_index=True)[1]
    worth[first] = 1 / special.exprel(-due[first])
    return worth, np.exp(-due / 2)
