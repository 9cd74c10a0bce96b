"""A ladder of models, fitted and tested only as far as a decision needs.

In several variables it branches: a step leads up from (n, m) to (n + 1, m) and to (n, m + 1).
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import special

from hepgof import stats
from hepgof.arrays import Floats
from hepgof.builders.combine import require_same_data
from hepgof.errors import FitError, InputError
from hepgof.fitting.observed import ObservedFit, fit_observed
from hepgof.methods.result import since
from hepgof.methods.selection.families import Entry, Order, Orders
from hepgof.methods.selection.pairs import (
    PairToys,
    asymptotic_step,
    contains,
    no_worse_than,
    quality,
)
from hepgof.models.problem import Problem
from hepgof.toys.pvalues import DEVIANCE_TIE, require_few_failed, tail
from hepgof.toys.runner import Running, run_toys

FTEST_SPARSE = 5
"""Below this many events a bin on average, flashggFinalFit tests a fit with toys."""


@dataclass(frozen=True, eq=False)
class Verdict:
    """One test on the ladder, by toys and asymptotically. What does not exist is None.

    Attributes
    ----------
    reason
        Why a value is missing.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> result = hepgof.select_order(data, PowerLaw, blind=(120, 130), toys=100)
    >>> verdict = result.steps[0].gof
    >>> round(verdict.statistic), verdict.pvalue > 0.05
    (80, True)
    """

    statistic: float | None = None
    toy_pvalue: float | None = None
    interval: tuple[float, float] | None = None
    asymptotic_pvalue: float | None = None
    samples: Floats = field(default_factory=lambda: np.empty(0), repr=False)
    reason: str | None = field(default=None, metadata=since(2))

    @property
    def pvalue(self) -> float | None:
        """The p-value that decides: from toys, if there are any."""
        return self.asymptotic_pvalue if self.toy_pvalue is None else self.toy_pvalue

    def borderline(self, threshold: float) -> bool:
        """Say whether other toys might well put the p-value across `threshold`."""
        return self.interval is not None and self.interval[0] <= threshold <= self.interval[1]


def fit_level(gof: Verdict) -> float:
    """Return a fit's p-value for cuts that may lie below ``1 / toys``; 0 if it has none.

    Where no toy reaches the data, their p-value cannot tell a fluctuation from a useless
    function. A gamma distribution with their mean and variance does; it is never quoted.
    """
    samples, pvalue = gof.samples, gof.pvalue or 0.0
    if gof.statistic is None or not samples.size or samples.max() >= gof.statistic - DEVIANCE_TIE:
        return pvalue
    mean = max(samples.mean(), DEVIANCE_TIE)
    scale = samples.var() / mean or 2.0  # That of a chi-square, if the toys do not vary.
    return min(pvalue, float(special.gammaincc(mean / scale, gof.statistic / scale)))


@dataclass(frozen=True, eq=False)
class Rung:
    """One fitted model of a ladder."""

    entry: Entry
    problem: Problem
    record: ObservedFit

    @property
    def deviance(self) -> float:
        """The fit's deviance."""
        return float(self.record.best.deviance[0])

    @property
    def ndof(self) -> int:
        """The fit's degrees of freedom."""
        return self.problem.ndof(self.record.point)


class Ladder:
    """Fits `orders` when first asked, and tests them as `rule` says.

    Attributes
    ----------
    rungs
        The orders that have been fitted so far, from the lowest. A position is an index of these.
    """

    def __init__(self, orders: Orders, rule: str, toys: int, seed: int, running: Running) -> None:
        self.orders, self.rule = orders, rule
        self.toys, self.seed, self.running = toys, seed, running
        self.rungs: list[Rung] = []
        self.positions: dict[Order, int] = {}
        self._tried: dict[Order, Entry] = {}
        self._above: dict[int, list[int]] = {}
        self._fits: dict[int, Verdict] = {}
        self._nested: dict[tuple[int, int], bool] = {}
        self._toys: dict[tuple[int, int], Any] = {}

    @property
    def tried(self) -> list[Entry]:
        """The entries so far, from the lowest. One that could not be fitted holds its error."""
        return [self._tried[order] for order in self.orders.listed if order in self._tried]

    def above(self, position: int) -> list[int]:
        """Fit and return the lowest rungs that contain one. So a step passes over a failure."""
        if position not in self._above:
            lower, contains = self.rungs[position].entry.order, self.orders.contains
            found: list[Order] = []
            for order in self.orders.listed:
                higher = order != lower and contains(order, lower)
                lowest = not any(contains(order, each) for each in found)
                if higher and lowest and self._reach(order, position):
                    found.append(order)
            self._above[position] = [self.positions[order] for order in found]
        return self._above[position]

    def within(self, position: int, steps: int) -> Iterator[int]:
        """Yield the rungs that at most so many steps lead to, the nearest first."""
        level = [position]
        for _ in range(steps):
            level = [*dict.fromkeys(upper for lower in level for upper in self.above(lower))]
            yield from level

    def _reach(self, order: Order, below: int | None) -> bool:
        """Try an order if that is still to be done, and say whether it has a rung."""
        if order not in self._tried and (entry := self.orders.entry(order)):
            if isinstance(entry.problem, Problem):
                entry = self._fit(entry, entry.problem, below)
            self._tried[order] = entry
        return order in self.positions

    def _fit(self, entry: Entry, problem: Problem, below: int | None) -> Entry:
        """Add a rung, or else return the entry with its error."""
        if self.rule == "fisher" and not problem.saturable:
            raise InputError("unbinned data have no Fisher's F: use the rule 'wilks'")
        low = None if below is None else self.rungs[below]
        if low:
            require_same_data({low.entry.label: low.problem, entry.label: problem})
        try:
            record = fit_observed(problem)
        except (InputError, FitError) as error:
            return entry._replace(problem=error)
        if low:
            record = no_worse_than(problem, record, low.problem, low.record)
        self.positions[entry.order] = len(self.rungs)
        self.rungs.append(Rung(entry, problem, record))
        return entry

    @property
    def error(self) -> Exception | None:
        """Why there is nothing to climb, if that is so."""
        if any(self._reach(order, None) for order in self.orders.listed):
            return None
        errors = (each.problem for each in self.tried if not isinstance(each.problem, Problem))
        return next(errors, InputError("there is no order to try"))

    @property
    def fit_toys(self) -> int:
        """How many toys test a fit."""
        problem = self.rungs[0].problem
        if self.rule != "flashgg" or not problem.saturable:
            return self.toys
        counts = problem.data[: problem.bins][problem.counted & problem.support.used]
        return self.toys if counts.sum() < FTEST_SPARSE * counts.size else 0

    @property
    def step_toys(self) -> int:
        """How many toys test a step."""
        return 0 if self.rule == "flashgg" else self.toys

    def fit_quality(self, position: int) -> Verdict:
        """Return the test of one model's fit, from the toys of its step up if they exist."""
        if position not in self._fits:
            self._fits[position] = self._test_fit(position)
        return self._fits[position]

    def _test_fit(self, position: int) -> Verdict:
        rung = self.rungs[position]
        statistic = float(quality(rung.problem, rung.record.best, rung.problem.observed)[0])
        chi_square = rung.ndof > 0 and rung.problem.saturable
        asymptotic = float(stats.chi2_pvalue(statistic, rung.ndof)) if chi_square else None
        if not self.fit_toys:
            reason = None if chi_square else "without bins or a degree of freedom it needs toys"
            return Verdict(statistic, asymptotic_pvalue=asymptotic, reason=reason)
        steps = (self._toys.get((position, upper)) for upper in self._above.get(position, ()))
        try:
            found = next(filter(None, steps), None) or self._run(position, position)
        except FitError as error:
            return Verdict(statistic, reason=str(error))
        return replace(self._by_toys(statistic, found["quality"]), asymptotic_pvalue=asymptotic)

    def step(self, lower: int, upper: int) -> Verdict:
        """Return the test of one fitted model against a higher one."""
        low, high = self.rungs[lower], self.rungs[upper]
        nested = self._contains(lower, upper)
        drop = float(low.record.best.total[0] - high.record.best.total[0])
        drop = max(drop, 0.0) if nested else drop
        fisher = self.rule == "fisher"
        try:
            found = self._run(lower, upper) if self.step_toys else {"drop": np.empty(0)}
        except FitError as error:
            return Verdict(None if fisher else drop, reason=str(error))
        formulae = asymptotic_step(
            low.problem, low.record, high.problem, high.record, nested, found["drop"]
        )
        if not self.step_toys:
            verdict = Verdict(formulae.fisher if fisher else drop)
        elif not fisher:
            verdict = self._by_toys(drop, found["drop"])
        elif formulae.fisher is None:
            # Without an F, the toys of the drop still decide.
            by_drop = self._by_toys(drop, found["drop"])
            verdict = Verdict(None, by_drop.toy_pvalue, by_drop.interval)
        else:
            spread = np.maximum(found["alternative"] / high.ndof, 1e-12)
            samples = found["drop"] / (low.ndof - high.ndof) / spread
            verdict = self._by_toys(formulae.fisher, samples)
        asymptotic = formulae.fisher_pvalue if fisher else formulae.wilks_pvalue
        reason = formulae.reason if asymptotic is None else None
        return replace(verdict, asymptotic_pvalue=asymptotic, reason=reason)

    def _contains(self, lower: int, upper: int) -> bool:
        if (lower, upper) not in self._nested:
            low, high = self.rungs[lower], self.rungs[upper]
            self._nested[lower, upper] = contains(
                high.problem, high.record, low.problem, low.record
            )
        return self._nested[lower, upper]

    def _by_toys(self, statistic: float, samples: Floats) -> Verdict:
        found = tail(samples, statistic, failed=self.toys - samples.size)
        return Verdict(statistic, found.pvalue, found.interval, samples=samples)

    def _run(self, lower: int, upper: int) -> Any:
        if (lower, upper) not in self._toys:
            low, high = self.rungs[lower], self.rungs[upper]
            nested = lower == upper or self._contains(lower, upper)
            task = PairToys(
                low.problem,
                high.problem,
                low.record.best.values,
                high.record.best.values,
                0,
                nested,
            )
            found = run_toys(
                task, self.toys, self.seed, task.block, (lower,), **self.running
            ).stacked
            require_few_failed(self.toys - found["drop"].size, self.toys)
            self._toys[lower, upper] = found
        return self._toys[lower, upper]
