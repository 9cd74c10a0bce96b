"""The result of `compatibility`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hepgof.arrays import Floats
from hepgof.methods.result import Provenance, Result
from hepgof.methods.search.wording import toy_text
from hepgof.tables import Table, interval, listed, number, rounded
from hepgof.toys.pvalues import tail


@dataclass(frozen=True, eq=False, repr=False)
class Compatibility(Result):
    """A parameter in each channel or group, against its common value. What is missing is None.

    Attributes
    ----------
    values, intervals
        For each channel or group that measures the parameter: its best value, and the 68%
        interval from the profile, with the other groups and all envelopes profiled.
    groups
        The channels behind each value.
    others
        The other floating strengths in the fit that gives `values`. They can make up for those.
    common, common_interval
        The same for one value in all channels. If that is `fixed`, it has no interval.
    bounds
        The range of the parameter, at which an interval may be cut off.
    at_bound
        The channels or groups whose value rests at a bound. They may differ by any amount
        beyond it, so a large p-value says little about them.
    statistic, ndof
        The fall in deviance when the parameter is split, and the parameters that this adds.
    asymptotic_pvalue, reason
        The p-value by Wilks' theorem, or why that fails.
    samples, failed
        The statistic in toys from the common fit, and how many could not be fitted.
    heading, notes
        What the common fit did, and why a value or an interval is missing.

    Examples
    --------
    >>> level = hepgof.Floating(0, name="level")
    >>> model = hepgof.combine(
    ...     hepgof.from_histograms(hepgof.Sample(([1], [0, 1]), scale=level + 100), ([n], [0, 1]))
    ...     for n in (90, 110)
    ... )
    >>> result = hepgof.compatibility(model, parameter="level", toys=0)
    >>> round(result.statistic, 1), result.ndof, round(result.asymptotic_pvalue, 2)
    (2.0, 1, 0.16)
    """

    parameter: str
    values: dict[str, float]
    intervals: dict[str, tuple[float, float] | None]
    groups: dict[str, tuple[str, ...]]
    others: dict[str, float]
    common: float
    common_interval: tuple[float, float] | None
    fixed: bool
    bounds: tuple[float, float]
    at_bound: tuple[str, ...]
    statistic: float
    ndof: int
    asymptotic_pvalue: float | None
    samples: Floats
    failed: int
    reason: str | None
    heading: tuple[str, ...]
    notes: tuple[str, ...]
    provenance: Provenance

    derived = ("pvalue", "pvalue_interval")

    @property
    def toys(self) -> int:
        """The number of toys that were drawn."""
        return self.samples.size + self.failed

    @property
    def pvalue(self) -> float | None:
        """The share of toys whose channels differ at least as much; None without toys."""
        return tail(self.samples, self.statistic).pvalue if self.toys else None

    @property
    def pvalue_interval(self) -> tuple[float, float] | None:
        """The 68% interval of `pvalue`."""
        return (
            tail(self.samples, self.statistic, failed=self.failed).interval if self.toys else None
        )

    def pooled(self, runs: Sequence[Self]) -> Self:
        """Return the result with the toys of all `runs`."""
        samples = np.concatenate([run.samples for run in runs])
        return replace(self, samples=samples, failed=sum(run.failed for run in runs))

    def tables(self) -> list[Table]:
        """Return the table of the values, and that of the p-values."""
        last = "fixed" if self.fixed else "common"
        kind = "group" if any(name not in own for name, own in self.groups.items()) else "channel"
        rows = [
            self._row(name + f" ({kind})" * (name == last), value, self.intervals[name])
            for name, value in self.values.items()
        ]
        rows.append(self._row(last, self.common, self.common_interval))
        joined = [f"{name}: {listed(own)}" for name, own in self.groups.items() if own != (name,)]
        cut = any("*" in "".join(row[2:]) for row in rows)
        bounded = (
            f"* The interval ends at a bound of {self.parameter}, whose range is "
            f"{self.bounds[0]:g} to {self.bounds[1]:g}. To widen it, pass bounds= in Python or "
            "--unbounded on the command line."
        )
        stuck = f"At a bound, beyond which the test sees no difference: {listed(self.at_bound)}."
        others = [
            f"These values go with {name} = {value:.3g}. Fix it, or list both as the parameter."
            for name, value in self.others.items()
        ]
        values = Table(
            f"{self.parameter} by {kind}",
            (kind, self.parameter, "down", "up"),
            rows,
            self.heading,
            [*joined, *others, *self.notes, *[stuck] * bool(self.at_bound), *[bounded] * cut],
        )
        tests = [
            ("toys", toy_text(self.samples, self.statistic), interval(self.pvalue_interval)),
            ("Wilks' theorem", number(self.asymptotic_pvalue, 3), ""),
        ]
        heading = (
            f"statistic {self.statistic:.3f} for {self.ndof} degree{'s' * (self.ndof != 1)} "
            f"of freedom; {self.toys} toys, {self.failed} failed"
        )
        notes = [f"No asymptotic p-value: {self.reason}."] if self.reason else []
        columns = ("by", "p-value", "68% interval")
        return [values, Table("Compatibility", columns, tests, [heading], notes)]

    def _row(self, name: str, value: float, ends: tuple[float, float] | None) -> tuple[str, ...]:
        if ends is None:
            return name, number(value), "-", "-"
        sides = [abs(end - value) for end in ends]
        error = max((side for side in sides if np.isfinite(side)), default=None)
        cells = []
        for sign, side, end in zip("-+", sides, ends, strict=True):
            size = rounded(side, error) if np.isfinite(side) else "inf"
            cut = end in self.bounds
            cells.append("at bound*" if cut and not size.strip("0.") else sign + size + "*" * cut)
        return name, rounded(value, error), *cells
