"""Every member of one envelope, fitted in one batch, and what each pays for its parameters."""

from typing import NamedTuple

import numpy as np
from scipy import special

from hepgof.arrays import Bools, Floats, Ints
from hepgof.fitting.minimise import Precision, held_in, minimise
from hepgof.models.choice import Choice
from hepgof.models.problem import Problem


class Members(NamedTuple):
    """The fits of an envelope's members. The first two axes are dataset and member.

    A member that the model does not allow has an infinite deviance.
    """

    values: Floats
    deviance: Floats
    penalty: Floats
    converged: Bools

    @property
    def total(self) -> Floats:
        """The penalised deviance."""
        return self.deviance + self.penalty


def fit_members(
    problem: Problem,
    data: Floats,
    start: Floats,
    held: Bools | None,
    precision: Precision,
    rivals: Bools | None = None,
) -> Members:
    """Fit each member of a model's only envelope to each dataset, or only the `rivals`."""
    (choice,) = problem.choices
    points = np.repeat(start[:, None], len(choice.members), axis=1)
    points[:, :, -1] = np.arange(len(choice.members))
    shape = points.shape[:2]
    members = Members(points, np.full(shape, np.inf), np.zeros(shape), np.ones(shape, dtype=bool))
    wanted = np.zeros(shape, dtype=bool)
    wanted[:, choice.allowed] = True if rivals is None else rivals[:, choice.allowed]
    # Member by member, so that the rows of each lie together.
    picks, rows = wanted.T.nonzero()
    these, repeated, held = (rows, picks), data[rows], held_in(held, rows)
    found = minimise(problem, repeated, points[these], held, precision)
    members.values[these], members.deviance[these] = found.values, found.deviance
    # A member that cannot reach the held values without a negative rate has not failed.
    members.converged[these] = found.converged | np.isinf(found.deviance)
    members.penalty[these] = penalty(problem, choice, found.values, repeated, held)
    return members


def penalty(
    problem: Problem, choice: Choice, points: Floats, data: Floats, held: Bools | None
) -> Floats:
    """Return what the member that each of `points` picks adds to its deviance."""
    counted = problem.support.free & ~problem.constrained
    if held is not None:
        counted = counted & ~held
    owned = np.zeros((len(choice.own), points.shape[1]), dtype=bool)
    for mask, names in zip(owned, choice.own, strict=True):
        mask[[problem.index[name] for name in names]] = True
    parameters = (counted & owned[points[:, problem.index[choice.key]].astype(np.intp)]).sum(axis=1)
    if choice.penalty != "pvalue":
        return np.asarray(choice.penalty * parameters, dtype=np.float64)
    expected, deviance, bins = problem.objective.expected(points), np.zeros(len(points)), 0
    for part in problem.parts:
        if part.name in choice.channels:
            own = problem.slices[part.name]
            deviance += part.likelihood.terms(data[:, own], expected[:, own], False).deviance
            bins += int(problem.support.used[own].sum())
    return pvalue_correction(deviance, bins, parameters)


def pvalue_correction(deviance: Floats, bins: int, parameters: Floats) -> Floats:
    """Return the rise that keeps a deviance's chi-square probability as ``ndof`` goes to `bins`."""
    ndof = np.maximum(bins - parameters, 1e-3)
    with np.errstate(all="ignore"):
        upper, lower = special.chdtrc(ndof, deviance), special.chdtr(ndof, deviance)
        exact = np.where(
            upper < 0.5, special.chdtri(bins, upper), 2 * special.gammaincinv(bins / 2, lower)
        )
        # Where the probability underflows, the tails are exponential.
        far = parameters * np.log(deviance / bins) / (1 - bins / deviance)
        return np.where(
            np.isinf(deviance),
            0,
            np.where(np.minimum(upper, lower) > 1e-300, exact - deviance, np.nan_to_num(far)),
        )


def merged(problem: Problem, members: Members, picks: Ints) -> Floats:
    """Return the points of the picked members, holding the others' best values as well.

    Each member then starts from its own minimum in the next fit.
    """
    (choice,) = problem.choices
    points = members.values[np.arange(len(picks)), picks]
    for position, own in enumerate(choice.own):
        others = frozenset().union(*choice.own[:position], *choice.own[position + 1 :])
        columns = [
            problem.index[name]
            for name in own - others
            if not problem.constrained[problem.index[name]]
        ]
        points[:, columns] = members.values[:, position, columns]
    return np.asarray(points)
