"""Each member of an envelope fitted alone, and whether it describes the data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from hepgof import stats
from hepgof.arrays import Floats
from hepgof.fitting.members import penalty
from hepgof.fitting.minimise import minimise
from hepgof.fitting.observed import IMPOSSIBLE, ObservedFit
from hepgof.methods.result import since
from hepgof.models.choice import Choice
from hepgof.models.problem import Problem

RIVAL = 9.0
"""A member within this deviance of the best, three standard deviations, counts as fitting."""

ACCEPTABLE, OF_BEST = 0.01, 0.25
"""So does one whose chi-square probability passes either, as in `build_envelope`."""

EXCLUDED = 25.0
"""But none that is five standard deviations worse: a test of many bins can miss that much."""

DENSE = 5
"""The events in a typical bin from which the deviance has a chi-square probability."""


@dataclass(frozen=True, eq=False)
class MemberFit:
    """The best fit with one member, and the best ones in the other envelopes.

    Attributes
    ----------
    best, deviance
        The value of the scanned parameter, and the deviance; None if the fit failed.
    expected
        The prediction in each channel of its envelope.
    reason
        Why it is left out of the conventional systematic; or None.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> background = hepgof.Envelope([PowerLaw(), Exponential()])
    >>> model = hepgof.spectrum(data, background=background, signal=peak)
    >>> {fit.member: round(fit.best, 1) for fit in hepgof.scan(model).members.values()}
    {'PowerLaw(1)': 1.1, 'Exponential(1)': 0.7}
    """

    envelope: str
    member: str
    best: float | None
    deviance: float | None
    expected: dict[str, Floats] = field(repr=False)
    reason: str | None = field(default=None, metadata=since(2))


def member_labels(problem: Problem) -> dict[str, tuple[int, int]]:
    """Name each member that may be picked, with its envelope's position and its own."""
    return {
        c.members[m] if len(problem.choices) == 1 else f"{c.name}: {c.members[m]}": (k, m)
        for k, c in enumerate(problem.choices)
        for m in c.allowed
    }


def fit_each_member(
    problem: Problem, record: ObservedFit, column: int, labels: Mapping[str, tuple[int, int]]
) -> dict[str, MemberFit]:
    """Fit the data with each member in turn."""
    if not labels:
        return {}
    starts = record.best.values.repeat(len(labels), axis=0)
    for start, (k, m) in zip(starts, labels.values(), strict=True):
        start[len(problem.specs) + k] = m
    found = minimise(problem, problem.observed.repeat(len(labels), axis=0), starts)
    fits = {}
    for (label, (k, m)), point, deviance, converged in zip(labels.items(), *found, strict=True):
        choice = problem.choices[k]
        failed = MemberFit(choice.name, choice.members[m], None, None, {})
        if not converged or np.isinf(deviance):
            reason = IMPOSSIBLE if np.isinf(deviance) else "the fit did not converge"
            fits[label] = replace(failed, reason=f"cannot be fitted: {reason}")
            continue
        expected = problem.objective.expected(point[None])[0]
        fits[label] = replace(
            failed,
            best=float(point[column]),
            deviance=float(deviance),
            expected={name: expected[problem.slices[name]].copy() for name in choice.channels},
            reason=None if _describes(problem, choice, point, deviance, record) else "does not fit",
        )
    return fits


def _describes(
    problem: Problem, choice: Choice, point: Floats, deviance: float, record: ObservedFit
) -> bool:
    """Say whether the member at `point` is close to the best one, or passes a test of its own."""
    own, best = penalty(
        problem, choice, np.array([point, record.point]), problem.observed.repeat(2, axis=0), None
    )
    rise = deviance + min(own - best, 0) - record.best.deviance[0]
    if not RIVAL <= rise < EXCLUDED:
        return bool(rise < RIVAL)
    pvalue, leading = (_pvalue(problem, choice, each) for each in (point, record.point))
    return pvalue > min(ACCEPTABLE, OF_BEST * leading)


def _pvalue(problem: Problem, choice: Choice, point: Floats) -> float:
    """Return the chi-square probability of an envelope's channels; 0 where there is none."""
    expected, data = problem.objective.expected(point[None]), problem.observed
    names = choice.own[int(point[problem.index[choice.key]])]
    free = problem.support.free & ~problem.constrained
    deviance, ndof = 0.0, -sum(int(free[problem.index[name]]) for name in names)
    for part in (part for part in problem.parts if part.name in choice.channels):
        bins = problem.slices[part.name]
        used = problem.support.used[bins]
        if part.size != part.cells or (
            part.likelihood.counts and used.any() and np.median(data[0, bins][used]) < DENSE
        ):
            return 0.0
        deviance += part.likelihood.terms(data[:, bins], expected[:, bins], False).deviance[0]
        ndof += int(used.sum())
    return float(stats.chi2_pvalue(deviance, ndof)) if ndof > 0 else 0.0
