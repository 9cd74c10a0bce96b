"""Where the climb up a ladder stops, and why."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from hepgof.arrays import whole_number
from hepgof.errors import InputError, unknown
from hepgof.methods.selection.families import FTEST_SIZES, SIZES
from hepgof.methods.selection.ladder import Ladder, Rung, Verdict, fit_level
from hepgof.methods.selection.pairs import fits_worse
from hepgof.toys.pvalues import upper_bound

RULES = ("wilks", "fisher", "flashgg")

HOPELESS = 0.001
"""A fit with a smaller p-value is not put down to chance."""

NONE_FITS = f"no order passes, so none is chosen: every fit has p < {HOPELESS}"

IDLE_STEPS = 3
NO_GAIN = 1e-3
"""A family is given up after `IDLE_STEPS` steps in a row with a statistic below this."""


class Row(NamedTuple):
    """The tests of one rung, and its fate."""

    gof: Verdict
    step: Verdict
    reason: str
    borderline: bool = False


class Decision(NamedTuple):
    """The rungs that were tested, and the position of the chosen one."""

    rows: list[Row]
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

    @property
    def sizes(self) -> range | None:
        """The numbers of parameters to try; None for all that are given."""
        return (FTEST_SIZES if self.ftest else SIZES) if self.own_range else None

    def decide(self, ladder: Ladder) -> Decision:
        """Climb until an order passes. If none does, let the steps alone choose."""
        if ladder.step_toys and 1 / (ladder.step_toys + 1) > self.threshold:
            raise InputError(
                f"{ladder.toys} toys can give no p-value down to {self.threshold:g}, so every "
                f"order would pass: use {math.ceil(1 / self.threshold)} or more, or none"
            )
        rows: list[Row] = []
        idle = 0
        for position in itertools.takewhile(ladder.has, itertools.count()):
            if not self.own_range and ladder.has(position + 1):
                _require_rising(*ladder.rungs[position : position + 2])
            step = self._step(ladder, position)
            gof = ladder.fit_quality(position)
            tests = [step] if self.ftest else [gof, step]
            borderline = any(each.borderline(self.threshold) for each in tests)
            rows.append(Row(gof, step, "a higher order fits better", borderline))
            if not self.ftest and gof.pvalue is None:
                rows[-1] = rows[-1]._replace(reason="the fit has no p-value")
            elif not self.ftest and self._rejects(gof):
                rows[-1] = rows[-1]._replace(reason="bad fit")
            elif not self._rejects(step):
                return self._choose(ladder, rows, position)
            elif self.ftest and self.own_range and not ladder.has(position + 2):
                # fTest fits its last order only to test the one before.
                return self._choose(ladder, rows, position)
            idle = idle + 1 if step.statistic is not None and step.statistic < NO_GAIN else 0
            if self.own_range and idle >= max(IDLE_STEPS, self.look_ahead):
                break
        return self._among_poor_fits(ladder, rows)

    def _rejects(self, test: Verdict) -> bool:
        return test.pvalue is not None and test.pvalue <= self.threshold

    def _step(self, ladder: Ladder, position: int) -> Verdict:
        """Return the most significant of the steps within the look-ahead."""
        ahead = itertools.takewhile(ladder.has, range(position + 1, position + 1 + self.look_ahead))
        steps = [ladder.step(position, upper) for upper in ahead]
        return min(steps, key=lambda up: 2 if up.pvalue is None else up.pvalue, default=Verdict())

    def _among_poor_fits(self, ladder: Ladder, rows: list[Row]) -> Decision:
        hopeful = [i for i, row in enumerate(rows) if fit_level(row.gof) >= HOPELESS]
        if hopeful:
            settled = (i for i in hopeful if not self._rejects(rows[i].step))
            return self._choose(ladder, rows, next(settled, hopeful[-1]))
        if all(row.gof.pvalue is None for row in rows):
            return Decision(
                rows, None, f"no order is chosen, for no fit has a p-value: {rows[0].gof.reason}"
            )
        return Decision(rows, None, NONE_FITS)

    def _choose(self, ladder: Ladder, rows: list[Row], position: int) -> Decision:
        row, label = rows[position], ladder.rungs[position].entry.label
        others = map(ladder.fit_quality, itertools.takewhile(ladder.has, itertools.count()))
        if _hopeless(row.gof) and all(map(_hopeless, others)):
            rows[position] = row._replace(reason="bad fit")
            return Decision(rows, None, NONE_FITS)
        untested = row.step.pvalue is None and ladder.has(position + 1)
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
        poor = self._rejects(row.gof) or _hopeless(row.gof)
        rows[position] = row._replace(reason=f"chosen{', with a poor fit' * poor}: {why}")
        if position + 1 == len(rows) and ladder.has(position + 1):
            rows.append(Row(ladder.fit_quality(position + 1), Verdict(), "not needed"))
        reason = f"{label} is chosen" + f", but {why}" * untested
        if poor:
            reason = f"The fit is poor ({_quoted(row.gof)}). By the steps alone, {reason}"
        return Decision(rows, position, reason, poor)


def _hopeless(gof: Verdict) -> bool:
    return gof.pvalue is not None and fit_level(gof) < HOPELESS


def _require_rising(low: Rung, high: Rung) -> None:
    if high.ndof >= low.ndof and fits_worse(high.record, low.record):
        raise InputError(
            f"{high.entry.label} fits worse than {low.entry.label} and has no more parameters, "
            "so it does not contain it: use compare"
        )


def _quoted(gof: Verdict) -> str:
    """Give a p-value, or its bound if no toy reaches the data."""
    beyond = gof.toy_pvalue == 1 / (gof.samples.size + 1)
    return f"p < {upper_bound(gof.samples.size):.2g}" if beyond else f"p = {gof.pvalue:.2g}"
