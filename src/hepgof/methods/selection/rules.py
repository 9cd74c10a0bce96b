"""Where the climb up a ladder stops, and why."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import NamedTuple

from hepgof.arrays import whole_number
from hepgof.errors import InputError, unknown
from hepgof.methods.selection.families import FTEST_SIZES, GRID_SIZES, SIZES, Order
from hepgof.methods.selection.ladder import NO_GAIN, Ladder, Rung
from hepgof.methods.selection.pairs import fits_worse
from hepgof.methods.selection.verdicts import Verdict, fit_level, toy_pvalue_text
from hepgof.toys.pvalues import beyond_all
from hepgof.toys.sequential import LONGEST

RULES = ("wilks", "fisher", "flashgg")

HOPELESS = 0.001
"""A fit with a smaller p-value is not put down to chance."""

NONE_FITS = f"no order passes, so none is chosen: every fit has p < {HOPELESS}"

NOT_NEEDED, NOT_TAKEN = "not needed", "off the path"
"""The fates of the orders above the chosen one, and of those that the climb passed by."""

BAD_FIT = "bad fit"

IDLE_STEPS = 3
"""A family is given up after so many steps in a row that gain nothing."""


class Row(NamedTuple):
    """The tests of one rung and its fate, with the `branches` to each position above it."""

    gof: Verdict
    step: Verdict
    reason: str
    borderline: bool = False
    branches: Mapping[int, Verdict] = MappingProxyType({})


class Decision(NamedTuple):
    """The rungs that were tested, by position, and the position of the chosen one."""

    rows: dict[int, Row]
    chosen: int | None
    reason: str
    poor_fit: bool = False


@dataclass(frozen=True)
class Rule:
    """How an order is chosen. With `own_range` the rule, not the user, says which are tried."""

    name: str
    threshold: float
    look_ahead: int
    own_range: bool

    def __post_init__(self) -> None:
        whole_number(self.look_ahead, "look_ahead", 1, SIZES[-1])
        if self.name not in RULES:
            raise unknown("rule", self.name, RULES)
        if not 0 < self.threshold < 1:
            raise InputError(f"threshold must lie between 0 and 1, not {self.threshold!r}")

    @property
    def ftest(self) -> bool:
        """Whether this is flashggFinalFit's rule, in which only the steps count."""
        return self.name == "flashgg"

    def sizes(self, orders: Iterable[Order]) -> range | None:
        """Return the numbers of parameters to try; None for all that are given."""
        if not self.own_range:
            return None
        if any(isinstance(order, tuple) for order in orders):
            return GRID_SIZES
        return FTEST_SIZES if self.ftest else SIZES

    def decide(self, ladder: Ladder) -> Decision:
        """Climb until an order passes. If none does, let the steps alone choose."""
        rows: dict[int, Row] = {}
        position, idle, doomed = 0, 0, False
        while True:
            above = ladder.above(position)
            rows[position] = row = self._test(ladder, position, doomed)
            bad = not self.ftest and (doomed or self._rejects(row.gof))
            if not self.ftest and row.gof.pvalue is None:
                rows[position] = row._replace(reason="the fit has no p-value")
            elif bad:
                why = "" if self._rejects(row.gof) else ": it is that of the order below"
                rows[position] = row._replace(reason=BAD_FIT + why)
            elif not self._rejects(row.step):
                return self._choose(ladder, rows, position)
            elif self.ftest and self.own_range and not any(map(ladder.above, above)):
                # fTest fits its last order only to test the one before.
                return self._choose(ladder, rows, position)
            gain = row.step.statistic
            idle = idle + 1 if gain is not None and gain < NO_GAIN else 0
            if not above or (self.own_range and idle >= max(IDLE_STEPS, self.look_ahead)):
                return self._among_poor_fits(ladder, rows)
            lower, position = position, _next(ladder, above, row.branches)
            # No toys are spent on a fit that is known to fail.
            doomed = bad and ladder.toys is None and ladder.fits_alike(lower, position)

    def _rejects(self, test: Verdict) -> bool:
        return test.pvalue is not None and test.pvalue <= self.threshold

    def _test(self, ladder: Ladder, position: int, doomed: bool) -> Row:
        """Test a rung's fit, and take the most significant of the steps within the look-ahead."""
        above = ladder.above(position)
        ways = max(len(above), 1)
        if ladder.step_toys:
            self._require_toys(ladder.toys or LONGEST, ways)
        for upper in () if self.own_range else above:
            _require_rising(ladder.rungs[position], ladder.rungs[upper])
        ahead = ladder.within(position, self.look_ahead)
        cut = self.threshold if ways == 1 else 1 - (1 - self.threshold) ** (1 / ways)
        branches = {upper: ladder.step(position, upper, cut=cut) for upper in ahead}
        directions = sum(branches[upper].pvalue is not None for upper in above)
        step = _best_of(branches[_ranked(branches)[0]] if branches else Verdict(), directions)
        gof = ladder.fit_quality(position, cut=None if doomed else self.threshold)
        tests = [step] if self.ftest or doomed else [gof, step]
        borderline = any(each.borderline(self.threshold) for each in tests)
        return Row(gof, step, "a higher order fits better", borderline, branches)

    def _require_toys(self, toys: int, directions: int) -> None:
        if directions / (toys + 1) > self.threshold:
            raise InputError(
                f"{toys} toys can give no p-value down to {self.threshold:g}, so every order "
                f"would pass: use {math.ceil(directions / self.threshold)} or more, or none"
            )

    def _among_poor_fits(self, ladder: Ladder, rows: dict[int, Row]) -> Decision:
        settled = [i for i, row in rows.items() if not self._rejects(row.step)]
        for position in (*settled, *reversed(rows)):
            if fit_level(ladder.fit_quality(position, level=HOPELESS)) >= HOPELESS:
                return self._choose(ladder, rows, position)
        if all(row.gof.pvalue is None for row in rows.values()):
            return Decision(
                rows, None, f"no order is chosen, for no fit has a p-value: {rows[0].gof.reason}"
            )
        return Decision(rows, None, NONE_FITS)

    def _choose(self, ladder: Ladder, rows: dict[int, Row], position: int) -> Decision:
        row, label = rows[position], ladder.rungs[position].entry.label
        above = ladder.above(position)
        every = itertools.chain([0], ladder.within(0, len(ladder.orders.listed)))
        if _hopeless(ladder, position) and all(_hopeless(ladder, each) for each in every):
            rows[position] = row._replace(reason=BAD_FIT)
            return Decision(rows, None, NONE_FITS)
        untested = row.step.pvalue is None and bool(above)
        if untested and not ladder.step_toys:
            rows[position] = row._replace(reason="the step has no p-value")
            reason = f"no order is chosen, for the step from {label} needs toys: {row.step.reason}"
            return Decision(rows, None, reason)
        if row.step.pvalue is None:
            why = "the step could not be tested" if untested else "no higher order to test"
        else:
            why = (
                "the rule goes no higher"
                if self._rejects(row.step)
                else "a higher order gains too little"
            )
        poor = (
            row.reason.startswith(BAD_FIT) or self._rejects(row.gof) or _hopeless(ladder, position)
        )
        rows[position] = row._replace(reason=f"chosen{', with a poor fit' * poor}: {why}")
        for upper in above:
            rows.setdefault(upper, Row(ladder.fit_quality(upper), Verdict(), NOT_NEEDED))
        reason = f"{label} is chosen" + f", but {why}" * untested
        if poor:
            reason = f"The fit is poor ({_quoted(row.gof)}). By the steps alone, {reason}"
        return Decision(rows, position, reason, poor)


def passed_by(ladder: Ladder, rows: Mapping[int, Row]) -> dict[int, Row]:
    """Return a row for each rung that lost a step to another, and so was not tested itself."""
    forks = (ladder.above(position) for position, row in rows.items() if row.branches)
    losers = (each for fork in forks if len(fork) > 1 for each in fork if each not in rows)
    return dict.fromkeys(losers, Row(Verdict(), Verdict(), NOT_TAKEN))


def _ranked(steps: Mapping[int, Verdict]) -> list[int]:
    """Sort steps from the most significant.

    Those that no toy reaches go by their asymptotic p-values, if all have one. Only otherwise
    are the toys extrapolated, since that far out their noise amounts to powers of ten.
    """
    tied = {
        position: step.asymptotic_pvalue
        for position, step in steps.items()
        if step.statistic is not None and beyond_all(step.samples, step.statistic)
    }
    formulae = {} if None in tied.values() else tied

    def rank(position: int) -> tuple[float, ...]:
        step = steps[position]
        if step.pvalue is None:
            return (2.0,)
        formula, size = formulae.get(position), -(step.statistic or 0.0)
        return (fit_level(step), size) if formula is None else (-1.0, formula, size)

    return sorted(steps, key=rank)


def _next(ladder: Ladder, above: list[int], branches: Mapping[int, Verdict]) -> int:
    """Return the rung just above that leads towards the most significant of the steps."""
    order = {position: ladder.rungs[position].entry.order for position in branches}
    ranked = _ranked(branches)
    return next(
        each
        for each in ranked
        if each in above and ladder.orders.contains(order[ranked[0]], order[each])
    )


def _best_of(step: Verdict, directions: int) -> Verdict:
    """Allow for a step being the best of several, by Sidak's ``1 - (1 - p)^directions``.

    Steps in different variables add different terms, so their gains are nearly independent.
    What correlation there is makes the result conservative.
    """
    if directions < 2:
        return step

    def corrected(p: float) -> float:
        return p * sum((1 - p) ** k for k in range(directions))  # Exact for a tiny p too.

    return replace(
        step,
        toy_pvalue=step.toy_pvalue and corrected(step.toy_pvalue),
        interval=step.interval and (corrected(step.interval[0]), corrected(step.interval[1])),
        asymptotic_pvalue=step.asymptotic_pvalue and corrected(step.asymptotic_pvalue),
    )


def _hopeless(ladder: Ladder, position: int) -> bool:
    gof = ladder.fit_quality(position, level=HOPELESS)
    return gof.pvalue is not None and fit_level(gof) < HOPELESS


def _require_rising(low: Rung, high: Rung) -> None:
    if high.ndof >= low.ndof and fits_worse(high.record, low.record):
        raise InputError(
            f"{high.entry.label} fits worse than {low.entry.label} and has no more parameters, "
            "so it does not contain it: use compare"
        )


def _quoted(gof: Verdict) -> str:
    """Give a p-value, or its bound if no toy reaches the data."""
    text = f"{gof.pvalue:.2g}" if gof.toy_pvalue is None else toy_pvalue_text(gof)
    return f"p {text}" if text.startswith("<") else f"p = {text}"
