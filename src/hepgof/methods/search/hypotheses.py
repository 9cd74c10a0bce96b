"""The profile likelihood ratio of a signal strength, on data and on toys."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.builders.blinding import unblinded
from hepgof.builders.combine import as_problem
from hepgof.errors import FitError, InputError
from hepgof.fitting.crossings import profile_at
from hepgof.fitting.minimise import keep_better
from hepgof.fitting.observed import ObservedFit, fit_observed
from hepgof.fitting.search import Profile, profile
from hepgof.methods.asimov import expectation, fit_visible, unmeasured
from hepgof.methods.measured import measured, released
from hepgof.methods.notes import describe
from hepgof.methods.result import Provenance, provenance
from hepgof.models.channel import Blind
from hepgof.models.likelihoods.sampling import Uniforms
from hepgof.models.problem import Problem
from hepgof.toys.blocks import Outcome
from hepgof.toys.densities import weighable
from hepgof.toys.pvalues import DEVIANCE_TIE, require_few_failed
from hepgof.toys.runner import Running, run_toys

FEW_EVENTS = 15
"""With fewer effective events than this, the asymptotic formulae are not trusted."""

FEW_COUNTED = 100
"""In `FEW_BINS` the steps between counts show, and a formula needs this many for z to 0.03."""

FEW_BINS = 3
EVIDENCE = 2.5, 10.0
"""Between these, claims rest on z, and toys replace a formula that may be off by 0.1."""


class Search(NamedTuple):
    """A model whose signal strength may not go negative, fitted with and without signal.

    Attributes
    ----------
    blind
        Empty, or notes on the bins that were blind. In `model` those hold what the visible
        ones predict without signal, so only expected numbers may be quoted.
    """

    problem: Problem
    column: int
    record: ObservedFit
    null: Profile
    blind: tuple[str, ...] = ()
    bounds: tuple[float, float] = (0.0, math.inf)

    @classmethod
    def of(
        cls,
        source: Any,
        data: Any,
        fixed: Mapping[str, float | str | None] | None,
        parameter: str | None = None,
        blind: Blind = None,
    ) -> "Search":
        """Fit a user's model. An upper bound on the strength would cap the limit, so it goes."""
        problem = as_problem(source, data, fixed, blind=blind)
        name = measured(problem, parameter, fixed)
        spec = problem.specs[problem.column(name)]
        if name not in problem.pois and not spec.low <= 0 < spec.high:
            raise InputError(
                f"{name!r} lies between {spec.low:g} and {spec.high:g}, so it is no strength that "
                "can be tested against 0: hepgof.scan gives its interval"
            )
        problem, notes = _predicted(problem, name) if problem.blind.any() else (problem, ())
        problem, column = released(problem, name, fixed)
        problem = problem.within(name, 0.0, math.inf)
        record = fit_observed(problem)
        null, other = (
            profile_at(problem, problem.observed, start, column, np.zeros(1))
            for start in (record.best.values, problem.start[None])
        )
        keep_better(null, np.arange(1), other)
        # Events where only the signal expects any make it infinite, which a limit can bear.
        if not null.converged[0] and np.isfinite(null.total[0]):
            raise FitError("the fit without signal did not converge")
        if null.total[0] < record.best.total[0] - 1e-4:
            record = fit_observed(problem, start=null.values[0])
        return cls(problem, column, record, null, notes, (spec.low, spec.high))

    @property
    def parameter(self) -> str:
        """The name of the signal strength."""
        return self.problem.specs[self.column].name

    @property
    def notes(self) -> tuple[str, ...]:
        """What the heading of a result should say about the fit."""
        point = self.record.point
        return *(self.blind or describe(self.problem, point)), *self.lifted(point[self.column])

    def lifted(self, strength: float) -> tuple[str, ...]:
        """Say that the model's own `bounds` do not hold, if that matters at some strength."""
        low, high = self.bounds
        if strength > high or strength < low or -math.inf < low < strength == 0:
            return (f"{self.parameter} runs from 0 upwards here, not within [{low:g}, {high:g}]",)
        return ()

    def provenance(self, method: str, seed: int | None, **settings: Any) -> Provenance:
        """Record a call of `method`."""
        named = {} if [self.parameter] == [*self.problem.pois] else {"parameter": self.parameter}
        return provenance(method, self.problem, seed=seed, **settings, **named)

    @property
    def width(self) -> float:
        """Roughly one standard deviation of the strength, without signal."""
        null = self.null.values
        curvature = self.problem.objective(null, self.problem.asimov(null)).diagonal()[
            0, self.column
        ]
        return math.sqrt(2 / curvature) if 1e-100 < curvature < 1e50 else 1.0

    @property
    def signal_only(self) -> Ints:
        """The columns of the other parameters that float only if there is a signal."""
        lost = self.problem.support.free & ~self.problem.fix({self.parameter: 0.0}).support.free
        lost[self.column] = False
        return np.flatnonzero(lost)

    def why_not_asymptotic(self, strength: float) -> str | None:
        """Say why the root of ``q0`` would not be the significance of an excess of `strength`."""
        for column in self.signal_only:
            return f"{self.problem.specs[column].name} floats only if there is a signal"
        if (events := self.effective_events(strength)) < FEW_EVENTS:
            return f"there are only {events:.2g} effective events"
        return None

    def why_toys(self, weighted: bool) -> str | None:
        """Say why the excess in the data needs toys.

        If they may be `weighted` they reach any z, and also replace a formula that is only rough.
        """
        if not self.discovery:
            return None
        low, high = EVIDENCE
        why, problem = self.why_not_asymptotic(self.best), self.problem
        if why or not (weighted and low**2 < self.discovery < high**2 and weighable(problem)):
            return why
        if any(len(choice.allowed) > 1 for choice in problem.choices):
            return "the members of an envelope may change with the signal"
        if all(part.likelihood.counts for part in problem.parts) and self._bins() < FEW_BINS:
            fitted = _effective_events(problem, np.vstack([self.null.values, self.record.point]))
            if (events := min(fitted, self.effective_events(self.best))) < FEW_COUNTED:
                return f"there are only {events:.0f} effective events, in few bins"
        return None

    def _bins(self) -> float:
        """Return the number of equal bins that would share the evidence as these do."""
        problem, points = self.problem, self.null.values.repeat(2, axis=0)
        points[1, self.column] = self.best
        rates = problem.objective.expected(points)[:, problem.counted & problem.support.used]
        without, with_signal = np.maximum(rates, 1e-12)
        evidence = (with_signal - without) * np.log(with_signal / without)
        return float(evidence.sum() ** 2 / max(evidence @ evidence, 1e-300))

    @property
    def best(self) -> float:
        """The fitted signal strength."""
        return float(self.record.point[self.column])

    @property
    def discovery(self) -> float:
        """The statistic ``q0``: how much worse the fit is without signal."""
        if np.isinf(self.null.total[0]):
            raise FitError(
                "the data are impossible without signal: a bin with events has no background"
            )
        drop = float(self.null.total[0] - self.record.best.total[0])
        return drop if self.best > 0 and drop > DEVIANCE_TIE else 0.0

    def effective_events(self, strength: float) -> float:
        """Return the count of the single bin that would be as skewed as this search.

        It is one over the squared skewness of the log-likelihood ratio between no signal
        and `strength`, taken halfway between them. The nuisances are first held, and then
        fitted to mimic the signal, which brings in the events that constrain them.
        """
        problem, points = self.problem, self.null.values.repeat(2, axis=0)
        points[1, self.column] = strength
        if not all(part.likelihood.counts for part in problem.parts):
            return math.inf
        events, null = _effective_events(problem, points), self.null.values
        data = problem.asimov(points[1:])
        mimic = profile_at(problem, data, null, self.column, null[:, self.column])
        # If the nuisances mimic the signal exactly, what is left of the ratio is rounding.
        if mimic.converged[0] and mimic.deviance[0] > DEVIANCE_TIE:
            return min(events, _effective_events(problem, np.vstack([mimic.values, points[1:]])))
        return events


def _effective_events(problem: Problem, points: Floats) -> float:
    """Return one over the squared skewness of the log-likelihood ratio of two `points`."""
    constraints, poisson = problem.constraints, problem.constraints.poisson
    bins = problem.objective.expected(points)[:, problem.counted & problem.support.used]
    auxiliary = constraints.expected(points)
    without, with_signal = np.maximum(np.hstack([bins, auxiliary[:, poisson]]), 1e-12)
    weights, rates = abs(np.log(with_signal / without)), (without + with_signal) / 2
    # A normal constraint adds variance, and no skew.
    shifts = ((auxiliary[1] - auxiliary[0]) / constraints.size)[~poisson]
    variance = weights**2 @ rates + shifts @ shifts
    return float(variance**3 / max((weights**3 @ rates) ** 2, 1e-300))


def _predicted(problem: Problem, strength: str) -> tuple[Problem, tuple[str, ...]]:
    """Fill the blind bins from the visible ones without that signal, and say so.

    Other blind signals are taken at their nominal size, since they can mimic this one.
    """
    others = [spec.name for spec in problem.specs if spec.hidden and spec.name != strength]
    background = problem.fix(dict.fromkeys(others, 1.0) | {strength: 0.0})
    point = fit_visible(background)
    reason = "nothing is observed, and the blind bins are predicted from the visible ones"
    fitted = describe(background, point[0]) if background.support.used.any() else problem.notes
    floats = [f"{', '.join(others)}: 1 in that prediction, and profiled in the test"] * any(others)
    notes = reason, *fitted, *floats, *unmeasured(background, point)
    return unblinded(problem, expectation(background, point)), notes


class Ratios(NamedTuple):
    """For each toy that was fitted: its best strength, and its rise at each tested one."""

    best: Floats
    ratios: Floats
    failed: int


@dataclass(frozen=True, eq=False)
class RatioToys:
    """Draws toys at the point `truth`, and fits them freely and at each `tested` value.

    Attributes
    ----------
    starts
        A point to start from for each tested value; by default the toy's own best fit.
    expected
        Counts to draw from, in place of those that `truth` predicts.
    """

    problem: Problem
    column: int
    truth: Floats
    tested: Floats
    starts: Floats | None = None
    expected: Floats | None = None

    def run(self, toys: int, seed: int, stream: Sequence[int], running: Running) -> Ratios:
        """Run the toys."""
        found = run_toys(self, toys, seed, self.problem.block, stream, **running).stacked
        require_few_failed(failed := toys - found["best"].size, toys)
        return Ratios(found["best"], found["ratios"], failed)

    def __call__(self, rng: Uniforms, size: int) -> Outcome:
        """Return what `Ratios` holds."""
        data = self.problem.draw(rng, self.truth, size, self.expected)
        free = profile(self.problem, data, self.truth)
        good, totals = free.converged.copy(), np.empty((size, self.tested.size))
        for i, value in enumerate(self.tested):
            start = free.values if self.starts is None else self.starts[i : i + 1]
            held = profile_at(self.problem, data, start, self.column, np.full(size, value))
            good &= held.converged | np.isinf(held.total)
            totals[:, i] = held.total
        ratios = totals[good] - free.total[good, None]
        return Outcome(
            {
                "best": free.values[good, self.column],
                "ratios": np.where(ratios < DEVIANCE_TIE, 0, ratios),
            }
        )
