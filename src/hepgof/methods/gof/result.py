"""The result of a goodness-of-fit test."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from hepgof.arrays import Floats, Ints
from hepgof.errors import unknown
from hepgof.methods.fit import FitResult
from hepgof.methods.gof.statistics import ALIASES, CHI_SQUARES, DIRECTED
from hepgof.methods.result import Provenance, Result, since
from hepgof.methods.search.wording import bound_text, pvalue_text, unreached
from hepgof.tables import Table, interval, number
from hepgof.toys.pvalues import DEVIANCE_TIE, Tail, smallest_pvalue, tail

TOO_GOOD = 0.01
FEW = 10
"""A residual with fewer toys beyond it than this is also judged by the Poisson tail."""

UNTESTED = "The fit leaves no degree of freedom, so the model is not tested."


@dataclass(frozen=True, eq=False)
class Test:
    """One statistic against its toys. What does not exist is None.

    Attributes
    ----------
    pvalue, pvalue_interval
        ``(k + 1) / (N + 1)`` for ``k`` of ``N`` toys as bad as the data or worse, and a
        68% Clopper-Pearson interval that allows for the failed toys.
    lower_pvalue
        The other tail. It is small for a fit that is too good.
    asymptotic_pvalue
        From the chi-square distribution, or the normal one for the runs test. The other
        tests, and single channels, have none once parameters are fitted.
    samples
        The statistic of each toy that was fitted.
    reason
        Why something is missing, or what to keep in mind.

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 10.0, 11.0, 10.0], errors=1)
    >>> test = hepgof.gof(model, toys=500)["saturated"]
    >>> round(test.statistic, 2), round(test.asymptotic_pvalue, 2), test.samples.size
    (2.0, 0.57, 500)
    """

    __test__ = False

    statistic: float | None = None
    pvalue: float | None = None
    pvalue_interval: tuple[float, float] | None = None
    lower_pvalue: float | None = None
    asymptotic_pvalue: float | None = None
    samples: Floats = field(default_factory=lambda: np.empty(0), repr=False)
    reason: str | None = None

    @property
    def pvalue_text(self) -> str:
        """`pvalue` as tables and plots write it: a bound at 95% if no toy is as bad."""
        return pvalue_text(self)


def assess(
    name: str,
    statistic: float,
    samples: Floats,
    failed: int,
    asymptotic: float | None = None,
    reason: str | None = None,
) -> Test:
    """Compare the observed statistic of the test `name` with its toys."""
    if not samples.size:
        return Test(float(statistic), asymptotic_pvalue=asymptotic, reason=reason)
    toys, observed, tie = _oriented(name, statistic, samples)
    upper, lower = tail(toys, observed, failed=failed, tie=tie), tail(-toys, -observed, tie=tie)
    return Test(float(statistic), *upper, lower.pvalue, asymptotic, samples, reason)


def _oriented(name: str, statistic: float, samples: Floats) -> tuple[Floats, float, float]:
    """Return toys and data with large meaning bad, and how close a tie is."""
    sign = -1 if name == "runs" else 1
    tie = DEVIANCE_TIE if name in (*CHI_SQUARES, "window") else 1e-12 + 1e-6 * abs(statistic)
    return sign * samples, sign * statistic, tie


@dataclass(frozen=True)
class WindowPlace:
    """Where the window test found its largest deviation: bins ``start:stop`` of a channel.

    Attributes
    ----------
    start, stop, low, high
        The bins and the edges on the channel's first axis.
    across
        For a rectangle, its ``(low, high)`` on each further axis.

    Examples
    --------
    >>> edges = [0, 1, 2, 3]
    >>> prediction, data = ([100, 100, 100], edges), ([95, 150, 100], edges)
    >>> window = hepgof.gof(prediction, data, tests=["window"], toys=100).window
    >>> window.low, window.high, window.observed, window.expected
    (1.0, 2.0, 150.0, 100.0)
    """

    channel: str
    start: int
    stop: int
    low: float
    high: float
    observed: float
    expected: float
    across: tuple[tuple[float, float], ...] = field(default=(), metadata=since(2))


@dataclass(frozen=True, eq=False, repr=False)
class GofResult(Result):
    """Goodness-of-fit tests. ``result["ks"]`` gives one, over all channels.

    Attributes
    ----------
    channels
        Each channel's tests. Its chi-squares leave out the constraints.
    along
        For each channel with several axes, the KS, AD and runs tests along each of them:
        ``result.along["pass"][0]["ks"]``.
    constraint_deviance
        The part of the saturated statistic that comes from the constraints.
    window
        The place of the window test's deviation, if that test was run.
    bin_significances, bin_ranks
        What `residuals` are made from: each bin's significance without regard to the
        fit, and how many toys had a higher and a lower pull there.
    failed_data
        The toys that could not be fitted, laid out as `Model.data`.

    Examples
    --------
    >>> edges = [0, 1, 2, 3]
    >>> prediction, data = ([100, 100, 100], edges), ([95, 150, 100], edges)
    >>> result = hepgof.gof(prediction, data, toys=500)
    >>> result.ndof, round(result["saturated"].statistic, 1), result.pvalue < 0.01
    (3, 21.9, True)
    """

    tests: dict[str, Test]
    channels: dict[str, dict[str, Test]]
    constraint_deviance: float
    window: WindowPlace | None
    bin_significances: dict[str, Floats]
    bin_ranks: dict[str, Ints]
    toys: int
    failed_data: Floats
    fit: FitResult
    provenance: Provenance
    along: dict[str, list[dict[str, Test]]] = field(default_factory=dict, metadata=since(2))

    derived = ("pvalue", "pvalue_interval", "ndof", "failed", "residuals")

    def __getitem__(self, test: str) -> Test:
        test = test if test in self.tests else ALIASES.get(test, test)
        if test not in self.tests:
            raise unknown("test", test, self.tests)
        return self.tests[test]

    @property
    def failed(self) -> int:
        """How many toys could not be fitted."""
        return len(self.failed_data)

    @property
    def ndof(self) -> int:
        """The degrees of freedom of the fit."""
        return self.fit.ndof

    @property
    def untested(self) -> bool:
        """Whether the fit has no degree of freedom, and so meets the data whatever they are."""
        return self.ndof <= 0 and abs(self.fit.deviance) < DEVIANCE_TIE

    @property
    def data_deviance(self) -> float | None:
        """The part of the saturated statistic that comes from the bins."""
        total = self.tests.get("saturated", Test()).statistic
        return None if total is None else total - self.constraint_deviance

    @property
    def pvalue(self) -> float | None:
        """The smallest p-value of the `tests`, calibrated on the same toys."""
        return self._combined.pvalue if self._combined else None

    @property
    def pvalue_interval(self) -> tuple[float, float] | None:
        """The 68% interval of `pvalue`."""
        return self._combined.interval if self._combined else None

    @property
    def pvalue_text(self) -> str:
        """`pvalue` as tables and plots write it: a bound at 95% if a test has no toy as bad."""
        return self._combined_text(2)

    def _combined_text(self, digits: int) -> str:
        if self.pvalue is None or not any(map(unreached, self.tests.values())):
            return number(self.pvalue, digits)
        # The worst toy of each other test ties with the data, however far out those lie.
        toys = self.toys - self.failed
        return bound_text(toys, round(self.pvalue * (toys + 1)) - 1)

    @cached_property
    def _combined(self) -> Tail | None:
        run = [
            _oriented(n, t.statistic, t.samples)
            for n, t in self.tests.items()
            if t.samples.size and t.statistic is not None
        ]
        return smallest_pvalue(run, failed=self.failed) if run else None

    @property
    def residuals(self) -> dict[str, Floats]:
        """Each channel's signed significances by bin, with 0 where a bin is not used.

        They come from the rank of the bin's pull among the refitted toys, so they allow
        for low counts and for the fit. Where the toys run out, the Poisson tail takes over.
        Gaussian measurements get their exact pulls: each residual over its own spread.
        """
        toys, residuals = self.toys - self.failed, dict(self.bin_significances)
        for name, (above, below) in self.bin_ranks.items():
            alone, ties = self.bin_significances[name], toys - above - below
            ranked = special.ndtri((below + (ties + 1) / 2) / (toys + 1))
            beyond = (toys - np.maximum(above, below) < FEW) & (abs(alone) > abs(ranked))
            residuals[name] = np.where(beyond, alone, ranked)
        return residuals

    def worst_channels(self) -> list[str]:
        """Return the channels in the order of their smallest p-value."""
        return sorted(
            self.channels, key=lambda c: min(t.pvalue or 1.0 for t in self.channels[c].values())
        )

    def pooled(self, runs: Sequence[Self]) -> Self:
        """Return the result with the toys of all `runs`."""
        failed = np.vstack([run.failed_data for run in runs])

        def joined(tests: Sequence[dict[str, Test]]) -> dict[str, Test]:
            return {
                name: test
                if test.statistic is None
                else assess(
                    name,
                    test.statistic,
                    np.concatenate([each[name].samples for each in tests]),
                    len(failed),
                    test.asymptotic_pvalue,
                    test.reason,
                )
                for name, test in tests[0].items()
            }

        return replace(
            self,
            tests=joined([run.tests for run in runs]),
            channels={c: joined([run.channels[c] for run in runs]) for c in self.channels},
            along={
                c: [joined(axis) for axis in zip(*(run.along[c] for run in runs), strict=True)]
                for c in self.along
            },
            bin_ranks={
                c: np.sum([run.bin_ranks[c] for run in runs], axis=0) for c in self.bin_ranks
            },
            toys=sum(run.toys for run in runs),
            failed_data=failed,
        )

    def tables(self) -> list[Table]:
        """Return the table of the tests and, with several channels or axes, their p-values."""
        rows = [
            (
                name,
                number(t.statistic),
                pvalue_text(t, 3),
                interval(t.pvalue_interval),
                number(t.asymptotic_pvalue, 3),
            )
            for name, t in self.tests.items()
        ]
        if len(self.tests) > 1 and self.pvalue is not None:
            rows.append(
                ("combined", "", self._combined_text(3), interval(self.pvalue_interval), "")
            )
        columns = ("test", "statistic", "p-value", "68% interval", "asymptotic")
        tables = [Table("Goodness of fit", columns, rows, self._heading(), self._notes())]
        if len(self.channels) > 1 and self.toys:
            run = [name for name, test in self.tests.items() if test.statistic is not None]
            by_channel = [
                (
                    c,
                    *(
                        "blind" if self._is_blind(c) else pvalue_text(tests[name], 3)
                        for name in run
                    ),
                )
                for c, tests in self.channels.items()
            ]
            tables.append(Table("P-values by channel", ("channel", *run), by_channel))
        if self.along and self.toys:
            run = [name for name in self.tests if name in DIRECTED]
            by_axis = [
                (
                    channel,
                    axis.name or axis.label or str(i),
                    *(pvalue_text(tests.get(name, Test()), 3) for name in run),
                )
                for channel, axes in self.along.items()
                for i, (axis, tests) in enumerate(
                    zip(self.fit.channels[channel].axes, axes, strict=True)
                )
            ]
            tables.append(Table("P-values by axis", ("channel", "axis", *run), by_axis))
        return tables

    def _is_blind(self, name: str) -> bool:
        return bool(self.fit.channels[name].blind.any() and not self.fit.channels[name].used.any())

    def _heading(self) -> list[str]:
        bins = sum(int(channel.used.sum()) for channel in self.fit.channels.values())
        kind = "prior-predictive" if self.provenance.settings["prior"] else "refitted"
        seeds = ", ".join(map(str, self.provenance.seeds))
        toys = (
            f"{self.toys} {kind} toys (seed {seeds}), {self.failed} failed"
            if self.toys
            else "no toys"
        )
        used = sum(bool(channel.used.any()) for channel in self.fit.channels.values())
        size = f"{bins} bins in {used} channel(s), {self.ndof} degrees of freedom"
        if all(each.holds_events for each in self.fit.channels.values()):
            size = f"{sum(each.observed.sum() for each in self.fit.channels.values()):.0f} events"
        return [size, toys, *[UNTESTED] * self.untested, *self.fit.notes]

    def _notes(self) -> list[str]:
        notes = []
        every = (t for tests in (self.tests, *self.channels.values()) for t in tests.values())
        if any(map(unreached, every)):
            notes.append("<: no toy is as bad as the data, so this is a bound at 95% confidence")
        if self.data_deviance is not None and self.fit.constraints:
            notes.append(
                f"saturated: {number(self.data_deviance)} from the bins, "
                f"{number(self.constraint_deviance)} from the constraints"
            )
        for reason in dict.fromkeys(test.reason for test in self.tests.values() if test.reason):
            notes.append(
                f"{', '.join(n for n, t in self.tests.items() if t.reason == reason)}: {reason}"
            )
        for name in CHI_SQUARES:
            lower = self.tests.get(name, Test()).lower_pvalue
            if lower is not None and lower < TOO_GOOD:
                notes.append(
                    f"{name}: the fit is too good (lower p-value {lower:.2g}); are the errors "
                    "too large?"
                )
        if place := self.window:
            ranges = ((place.low, place.high), *place.across)
            where = " and ".join(f"from {low:g} to {high:g}" for low, high in ranges)
            notes.append(
                f"window: {number(place.observed)} observed and {number(place.expected)} expected "
                f"{where} in {place.channel}"
            )
        return notes
