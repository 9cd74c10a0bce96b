"""The fit to the observed data, which ends in MIGRAD."""

from typing import NamedTuple

import numpy as np

from hepgof.arrays import Floats
from hepgof.errors import FitError
from hepgof.fitting.barrier import BARRIERS
from hepgof.fitting.minimise import AGREEMENT, STANDARD, Precision
from hepgof.fitting.minuit import MAX_MINUIT_PARAMETERS, Deviance, confirm
from hepgof.fitting.search import Profile, profile
from hepgof.models.problem import Problem

TOLERANCE = 1e-10
MAX_CONFIRMED = 200
"""With more floating parameters, MIGRAD's confirmation would cost many times the fit."""

IMPOSSIBLE = "some bin with events expects none, or a negative number"


class ObservedFit(NamedTuple):
    """The minimum for the observed data, as a batch of one, and the cost for MIGRAD."""

    best: Profile
    cost: Deviance | None = None

    @property
    def point(self) -> Floats:
        """The parameters and the choices at the minimum."""
        return np.asarray(self.best.values[0])


def fit_observed(
    problem: Problem,
    minimizer: str = "batched",
    start: Floats | None = None,
    *,
    every_member: bool = True,
) -> ObservedFit:
    """Fit a model's data as its toys are fitted, and let MIGRAD confirm a small model.

    A caller that reports on each member itself need not insist on `every_member`.

    Raises
    ------
    FitError
        If the fit, or that of any member of an envelope, fails.
    """
    precision = Precision.named(minimizer, TOLERANCE)
    point = problem.start if start is None else np.where(problem.fixed, problem.start, start)
    for _ in range(5):
        best = profile(problem, problem.observed, point[None], None, precision)
        if every_member:
            _require_members(problem, best)
        _require_sound(problem, best)
        best = _onto_edge(problem, best)
        point = best.values[0]
        free = problem.support.free & problem.active(point)
        if not 0 < free.sum() <= MAX_MINUIT_PARAMETERS:
            return ObservedFit(best)
        cost = Deviance.observed(problem, point)
        if problem.large or free.sum() > MAX_CONFIRMED:
            return ObservedFit(best, cost)
        lowest, point = confirm(cost)
        if not lowest < best.deviance[0] - AGREEMENT:
            return ObservedFit(best, cost)
    raise FitError("the fit did not settle: MIGRAD keeps finding lower points")


def _onto_edge(problem: Problem, best: Profile) -> Profile:
    """Refit a minimum over empty bins as a toy with the same counts would be.

    The barrier stops 4e-7 short for each bin on the edge. A toy starts from there and gets
    further, so data without events would seem worse than all their toys.
    """
    empty = (problem.observed[0, : problem.bins] == 0) & problem.counted
    for _ in range(3 if empty.any() else 0):
        if not (problem.objective.expected(best.values)[0, empty] < 10 * BARRIERS[-1]).any():
            break
        again = profile(problem, problem.observed, best.values)
        if not (again.converged[0] and again.total[0] < best.total[0] - STANDARD.tolerance):
            break
        best = again
    return best


def _require_members(problem: Problem, best: Profile) -> None:
    for choice, totals in zip(problem.choices, best.members, strict=True):
        failed = [choice.members[i] for i in choice.allowed if not np.isfinite(totals[0, i])]
        if failed and np.isfinite(best.deviance[0]):
            raise FitError(
                f"member {failed[0]!r} of envelope {choice.name!r} cannot be fitted: {IMPOSSIBLE}"
            )


def _require_sound(problem: Problem, best: Profile) -> None:
    if not np.isfinite(best.deviance[0]):
        expected, data = (
            problem.objective.expected(best.values)[0],
            problem.observed[0, : problem.bins],
        )
        bad = (
            problem.counted
            & problem.support.used
            & (~(expected >= 0) | ((expected == 0) & (data > 0)))
        )
        where = int(bad.argmax())
        detail = (
            f": {problem.locate(where)} expects {expected[where]:g} events" if bad.any() else ""
        )
        raise FitError(f"no parameter values were found at which the data are possible{detail}")
    if not best.converged[0]:
        raise FitError(
            f"the fit did not converge; it stopped at a deviance of {best.deviance[0]:.6g}"
        )
