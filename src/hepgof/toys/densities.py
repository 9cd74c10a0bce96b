"""How probable a toy is at several points, by the law that `Problem.draw` follows.

That is not always what the fit minimises: a chi-square is fitted to Poisson counts, and a
fixed total is fitted with a free yield.
"""

import numpy as np

from hepgof.arrays import Floats
from hepgof.models.likelihoods.poisson import Multinomial, Poisson
from hepgof.models.likelihoods.unbinned import Events
from hepgof.models.problem import Problem
from hepgof.models.regions import Region


def weighable(problem: Problem) -> bool:
    """Say whether toys from one point can stand for another.

    Toys that keep the totals of sparse bins cannot: each point keeps other totals.
    """
    return not problem.links


def log_densities(problem: Problem, data: Floats, points: Floats) -> Floats:
    """Return ``ln P(data | point)``, ``(toys, points)``, up to a constant for each toy."""
    expected = np.where(problem.support.used, problem.objective.expected(points), 0)
    found = np.zeros((len(data), len(points)))
    for region in problem.objective.regions:
        likelihood, own, rates = region.likelihood, data[:, region.where], expected[:, region.where]
        if isinstance(likelihood, Events):
            found += _events(region, likelihood, own, rates, points)
        elif isinstance(likelihood, Poisson):
            scale = 1.0 if likelihood.scale is None else likelihood.scale
            fixed_total = isinstance(likelihood, Multinomial) and likelihood.scale is None
            found += _counts(own * scale, rates * scale, fixed_total)
        else:
            for i, row in enumerate(rates):
                found[:, i] -= likelihood.terms(own, row[None], False).deviance / 2
    if problem.constraints.columns.size:
        for i, point in enumerate(points):
            floating, _ = problem.constraint_deviances(np.tile(point, (len(data), 1)), data)
            found[:, i] -= floating / 2
    return found


def _counts(counts: Floats, rates: Floats, fixed_total: bool) -> Floats:
    counts, rates = np.nan_to_num(counts), np.maximum(rates, 0)
    if fixed_total:
        rates /= np.maximum(rates.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    empty = rates == 0
    found: Floats = counts @ np.log(np.where(empty, 1, rates)).T - rates.sum(axis=1)
    found[counts @ empty.T > 0] = -np.inf
    return found


def _events(
    region: Region, likelihood: Events, data: Floats, rates: Floats, points: Floats
) -> Floats:
    bins = likelihood.bins
    found = _counts(data[:, :bins], rates[:, :bins], not likelihood.extended)
    toy, place = np.nonzero(data[:, bins:] >= likelihood.edges[0])
    x = data[toy, bins + place]
    totals = np.maximum(rates[:, :bins], 0).sum(axis=1) ** (not likelihood.extended)
    with np.errstate(all="ignore"):
        for i, point in enumerate(points if x.size else ()):
            density = np.maximum(region.rates(point[None], x[None]).total[0], 0)
            found[:, i] += np.bincount(toy, np.log(density / totals[i]), len(data))
    return found
