"""A ladder of models, fitted and tested only as far as a decision needs.

In several variables it branches: a step leads up from (n, m) to (n + 1, m) and to (n, m + 1).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from hepgof import stats
from hepgof.arrays import Floats
from hepgof.builders.combine import require_same_data
from hepgof.errors import FitError, InputError
from hepgof.fitting.observed import ObservedFit, fit_observed
from hepgof.methods.fit import FitResult, summarise
from hepgof.methods.selection.families import Entry, Order, Orders
from hepgof.methods.selection.pairs import (
    Formulae,
    PairToys,
    asymptotic_step,
    contains,
    no_worse_than,
    quality,
)
from hepgof.methods.selection.verdicts import Sampler, Verdict, by_toys, until_clear
from hepgof.models.problem import Problem
from hepgof.toys.runner import Running
from hepgof.toys.sequential import Supply

T = TypeVar("T")

NO_GAIN = 1e-3
"""A step with a smaller statistic gains nothing."""

FTEST_SPARSE = 5
"""Below this many events a bin on average, flashggFinalFit tests a fit with toys."""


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

    @cached_property
    def fit(self) -> FitResult:
        """The fit, as a result."""
        return summarise(self.problem, self.record)

    @property
    def ndof(self) -> int:
        """The fit's degrees of freedom."""
        return self.problem.ndof(self.record.point)


class Ladder:
    """Fits `orders` when first asked, and tests them as `rule` says.

    If `toys` is None, a test takes as many as settle all that it has been compared with so far.

    Attributes
    ----------
    rungs
        The orders that have been fitted so far, from the lowest. A position is an index of these.
    used
        How many toys each test has taken so far.
    """

    def __init__(
        self, orders: Orders, rule: str, toys: int | None, seed: int, running: Running
    ) -> None:
        self.orders, self.rule = orders, rule
        self.toys, self.seed, self.running = toys, seed, running
        self.rungs: list[Rung] = []
        self.positions: dict[Order, int] = {}
        self._tried: dict[Order, Entry] = {}
        self._above: dict[int, list[int]] = {}
        self._qualities: dict[int, float] = {}
        self._nested: dict[tuple[int, int], bool] = {}
        self._supplies: dict[tuple[int, int], Supply] = {}
        # A test is known by its two positions, which for that of a fit are the same.
        self._asked: dict[tuple[int, int], tuple[frozenset[float], frozenset[float]]] = {}
        self.used: dict[tuple[int, int], int] = {}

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
    def fit_toys(self) -> bool:
        """Whether toys test a fit."""
        problem = self.rungs[0].problem
        if self.rule != "flashgg" or not problem.saturable:
            return self.toys != 0
        counts = problem.data[: problem.bins][problem.counted & problem.support.used]
        return self.toys != 0 and bool(counts.sum() < FTEST_SPARSE * counts.size)

    @property
    def step_toys(self) -> bool:
        """Whether toys test a step."""
        return self.toys != 0 and self.rule != "flashgg"

    def fit_quality(
        self, position: int, *, cut: float | None = None, level: float | None = None
    ) -> Verdict:
        """Test one fit, to compare its p-value with `cut`, or its `fit_level` with `level`."""
        rung = self.rungs[position]
        if position not in self._qualities:
            found = quality(rung.problem, rung.record.best, rung.problem.observed)
            self._qualities[position] = float(found[0])
        statistic = self._qualities[position]
        chi_square = rung.ndof > 0 and rung.problem.saturable
        asymptotic = float(stats.chi2_pvalue(statistic, rung.ndof)) if chi_square else None
        if not self.fit_toys:
            reason = None if chi_square else "without bins or a degree of freedom it needs toys"
            return Verdict(statistic, asymptotic_pvalue=asymptotic, reason=reason)

        def sampler(toys: int) -> tuple[Floats, int]:
            # The toys of a step up are these too, and are paid for already.
            for upper in self._above.get(position, ()):
                if self.used.get((position, upper), 0) >= toys:
                    break
            else:
                upper = position
            found, failed = self._take(position, upper, toys)
            return found["quality"], failed

        try:
            verdict = self._test((position, position), statistic, sampler, cut, level)
        except FitError as error:
            return Verdict(statistic, reason=str(error))
        return replace(verdict, asymptotic_pvalue=asymptotic)

    def step(self, lower: int, upper: int, *, cut: float | None = None) -> Verdict:
        """Test one fitted model against a higher one, to compare the p-value with `cut`."""
        low, high = self.rungs[lower], self.rungs[upper]
        nested = self._contains(lower, upper)
        drop = float(low.record.best.total[0] - high.record.best.total[0])
        drop = max(drop, 0.0) if nested else drop
        fisher = self.rule == "fisher"

        def apply_formulae(drops: Floats) -> Formulae:
            return asymptotic_step(
                low.problem, low.record, high.problem, high.record, nested, drops
            )

        formulae = apply_formulae(np.empty(0))
        # Without an F, the toys of the drop still decide.
        ratio = formulae.fisher if fisher else None

        def sampler(toys: int) -> tuple[Floats, int]:
            found, failed = self._take(lower, upper, toys)
            if ratio is None:
                return found["drop"], failed
            spread = np.maximum(found["alternative"] / high.ndof, 1e-12)
            return found["drop"] / (low.ndof - high.ndof) / spread, failed

        verdict = Verdict(ratio if fisher else drop)
        if self.step_toys:
            try:
                verdict = self._test((lower, upper), drop if ratio is None else ratio, sampler, cut)
            except FitError as error:
                return Verdict(None if fisher else drop, reason=str(error))
            formulae = apply_formulae(self._supplies[lower, upper].found["drop"])
            if fisher and ratio is None:
                verdict = replace(verdict, statistic=None, samples=np.empty(0))
        asymptotic = formulae.fisher_pvalue if fisher else formulae.wilks_pvalue
        reason = formulae.reason if asymptotic is None else None
        return replace(verdict, asymptotic_pvalue=asymptotic, reason=reason)

    def fits_alike(self, lower: int, upper: int) -> bool:
        """Say whether a higher model ends at the very fit of a lower one, on binned data.

        Its toys are then the same, and it fits each at least as well. So its saturated test
        cannot have the larger p-value.
        """
        low, high = self.rungs[lower], self.rungs[upper]
        alike = abs(low.deviance - high.deviance) < NO_GAIN and low.problem.saturable
        return alike and self._contains(lower, upper)

    def _contains(self, lower: int, upper: int) -> bool:
        if (lower, upper) not in self._nested:
            low, high = self.rungs[lower], self.rungs[upper]
            self._nested[lower, upper] = contains(
                high.problem, high.record, low.problem, low.record
            )
        return self._nested[lower, upper]

    def _test(
        self,
        key: tuple[int, int],
        statistic: float,
        sampler: Sampler,
        cut: float | None,
        level: float | None = None,
    ) -> Verdict:
        if self.toys is not None:
            verdict = by_toys(statistic, *sampler(self.toys))
        else:
            cuts, levels = self._asked.get(key, (frozenset(), frozenset()))
            self._asked[key] = (
                cuts.union([cut] if cut else []),
                levels.union([level] if level else []),
            )
            verdict = until_clear(statistic, sampler, *self._asked[key])
        self.used[key] = self.toys or verdict.samples.size
        return verdict

    def _take(self, lower: int, upper: int, toys: int) -> tuple[dict[str, Floats], int]:
        if (lower, upper) not in self._supplies:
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
            self._supplies[lower, upper] = Supply(
                task, self.seed, task.block, (lower,), self.running
            )
        supply = self._supplies[lower, upper]
        return supply.first(toys) if self.toys is None else supply.exactly(toys)


def settled(decide: Callable[[], T], ladders: Sequence[Ladder]) -> T:
    """Decide again until no test takes more toys, so that all rests on the final p-values."""
    while True:
        before = [dict(ladder.used) for ladder in ladders]
        decision = decide()
        if all(
            each.toys is not None or each.used == old
            for each, old in zip(ladders, before, strict=True)
        ):
            return decision
