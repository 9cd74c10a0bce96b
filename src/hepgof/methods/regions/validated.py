"""The result of `validate`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from hepgof.arrays import Bools, Floats
from hepgof.methods.channel_fit import ChannelFit
from hepgof.methods.fit import FitResult
from hepgof.methods.result import Provenance, Result
from hepgof.methods.search.wording import toy_text
from hepgof.tables import Table, interval, listed, number, rounded
from hepgof.toys.pvalues import DEVIANCE_TIE, tail

UNBINNED = "unbinned events have no saturated model to be tested against: bin them, or use gof"


@dataclass(frozen=True, eq=False)
class Region:
    """A channel that was left out of the fit, in whole or in part. What is missing is None.

    Arrays run over all the bins of the channel.

    Attributes
    ----------
    left_out, tested
        The bins of the region, and those of them whose data are visible.
    blind
        The bins of the channel that are blind, in the region or not.
    observed, variances
        The data, with 0 in blind bins; and their variances, unless they are plain counts.
    prediction
        The channel by sample, from the fit without the region.
    band
        The low and the high end of `expected`, ``(2, bins)``, as `FitResult.band` gives them.
    residuals
        The significance of each bin's data, given `expected` and `errors`; NaN if it is blind.
        Correlated measurements have none, and no `pull`.
    expected_total, observed_total, pull
        The prediction with its error, the data and their significance, summed over the bins
        that are `tested`. For a blind region, the prediction is that of all its bins.
        Several measurements have no sum.
    statistic, ndof
        The rise of the minimum deviance when the region is added back; and its bins, minus
        the free parameters that only it measures.
    asymptotic_pvalue
        From the chi-square distribution; None for sparse counts, and with an envelope.
    samples, failed
        The statistic in the toys, and how many could not be fitted.
    remark
        Why there is no prediction, or what it assumes.

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 11.0, 14.0], errors=1)
    >>> (region,) = hepgof.validate(model, [2], toys=0).channels.values()
    >>> region.expected.round(2).tolist(), round(region.statistic, 2)
    ([10.0, 10.0, 10.0], 10.67)
    """

    left_out: Bools
    tested: Bools
    blind: Bools
    observed: Floats | None
    variances: Floats | None
    observed_total: float | None
    prediction: ChannelFit | None = None
    band: Floats | None = None
    residuals: Floats | None = None
    expected_total: tuple[float, float | None] | None = None
    pull: float | None = None
    statistic: float | None = None
    ndof: int = 0
    asymptotic_pvalue: float | None = None
    samples: Floats = field(default_factory=lambda: np.empty(0))
    failed: int = 0
    remark: str | None = None

    derived = ("expected", "errors", "pvalue", "pvalue_interval", "reason")

    @property
    def expected(self) -> Floats | None:
        """The prediction in each bin."""
        return self.prediction.expected if self.prediction else None

    @property
    def errors(self) -> Floats | None:
        """Half the width of the `band`. The scatter of the region's own data is not in it."""
        return None if self.band is None else (self.band[1] - self.band[0]) / 2

    @property
    def pvalue(self) -> float | None:
        """The share of toys in which the region fits at least as badly."""
        if self.statistic is None or self.untested or not self.samples.size:
            return None
        return tail(self.samples, self.statistic).pvalue

    @property
    def pvalue_interval(self) -> tuple[float, float] | None:
        """The 68% interval of `pvalue`."""
        if self.statistic is None or self.pvalue is None:
            return None
        return tail(self.samples, self.statistic, failed=self.failed).interval

    @property
    def reason(self) -> str | None:
        """Why the prediction or the p-value is missing, and what the prediction assumes."""
        untested = self.untested and f"no p-value: {self.untested}"
        return "; ".join(filter(None, [self.remark, untested])) or None

    @property
    def untested(self) -> str | None:
        """Why no number of toys would give it a p-value; None if they would."""
        if self.statistic is None and self.tested.any():
            return UNBINNED
        if self.statistic is None:
            return "blind" if self.observed is None else "its bins are blind or expect nothing"
        # Even without a degree of freedom, data can lie beyond what the bounds allow.
        if self.ndof < 1 and self.statistic < 100 * DEVIANCE_TIE:
            return "its own free parameters can describe any data"
        return None


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Result):
    """Regions that were left out of a fit, with their predictions and tests.

    Attributes
    ----------
    channels
        Each region, under the name of its channel.
    fit
        The fit without the regions, to which they are blind. None if each was left out in turn.
    notes
        What the parameter of interest did, and how the input was understood.

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 11.0, 14.0], errors=1)
    >>> hepgof.validate(model, [2], toys=500).pvalue < 0.01
    True
    """

    channels: dict[str, Region]
    fit: FitResult | None
    notes: tuple[str, ...]
    provenance: Provenance

    derived = ("pvalue", "pvalue_interval", "worst")

    @property
    def toys(self) -> int:
        """The number of toys that were drawn."""
        return max(each.samples.size + each.failed for each in self.channels.values())

    @property
    def pvalue(self) -> float | None:
        """The global p-value: the share of toys whose worst region is as bad as the data's."""
        return tail(*self._worst).pvalue if self._is_tested else None

    @property
    def pvalue_interval(self) -> tuple[float, float] | None:
        """The 68% interval of `pvalue`."""
        failed = max(each.failed for each in self.channels.values())
        return tail(*self._worst, failed=failed).interval if self._is_tested else None

    @property
    def pvalue_text(self) -> str:
        """`pvalue` as tables and plots write it: an upper bound if no toy is as bad."""
        return toy_text(*self._worst, 2) if self._is_tested else "-"

    @property
    def ranking(self) -> list[str]:
        """The names of the regions, the worst first and those without a test last."""
        tested = [name for name in self._scores if not self.channels[name].untested]
        tested.sort(key=lambda name: -self._scores[name][-1])
        return tested + [name for name in self.channels if name not in tested]

    @property
    def worst(self) -> str | None:
        """The region with the smallest p-value."""
        first = self.ranking[0]
        return None if self.channels[first].untested else first

    @property
    def _is_tested(self) -> bool:
        return any(each.pvalue is not None for each in self.channels.values())

    @cached_property
    def _scores(self) -> dict[str, Floats]:
        """How bad each region is in each toy, and lastly in the data.

        The whole part of a score is the rank among all those. With ranks alone, each of k regions
        would have a worst toy, and no global p-value could be below k / toys. So the fraction
        breaks ties by the significance of a chi-square (Wilson and Hilferty).
        """
        scores = {}
        for name, each in self.channels.items():
            if each.statistic is not None:
                pooled, k = np.append(each.samples, each.statistic), max(each.ndof, 1)
                z = (np.cbrt(pooled / k) - 1 + 2 / (9 * k)) * np.sqrt(9 * k / 2)
                ranks = np.searchsorted(np.sort(pooled), pooled - DEVIANCE_TIE)
                scores[name] = ranks + 0.5 + np.arctan(np.where(pooled > 0, z, -np.inf)) / np.pi
        return scores

    @property
    def _worst(self) -> tuple[Floats, float]:
        worst = np.max([*self._scores.values()], axis=0)
        return worst[:-1], float(worst[-1])

    def pooled(self, runs: Sequence[Self]) -> Self:
        """Return the result with the toys of all `runs`."""
        channels = {
            name: replace(
                region,
                samples=np.concatenate([run.channels[name].samples for run in runs]),
                failed=sum(run.channels[name].failed for run in runs),
            )
            for name, region in self.channels.items()
        }
        return replace(self, channels=channels)

    def tables(self) -> list[Table]:
        """Return the table of the regions, the worst first."""
        failed = max(each.failed for each in self.channels.values())
        heading = [*self.notes, f"{self.toys} toys, {failed} failed"]
        if self._is_tested and (count := sum(bool(x.pvalue) for x in self.channels.values())) > 1:
            heading.append(
                f"global p-value {self.pvalue_text} {interval(self.pvalue_interval)}, "
                f"for the worst of {count} regions"
            )
        reasons: dict[str, list[str]] = {}
        for name in self.ranking:
            if reason := self.channels[name].reason:
                reasons.setdefault(reason, []).append(name)
        last = ("p-value", "68% interval") if self.toys else ("asymptotic p-value",)
        return [
            Table(
                "Regions left out of the fit" if self.fit else "Each channel left out in turn",
                ("region", "data", "predicted", "error", "pull", "rise/ndof", *last),
                [(name, *self._cells(self.channels[name])) for name in self.ranking],
                heading,
                [f"{listed(names)}: {reason}." for reason, names in reasons.items()],
            )
        ]

    def _cells(self, region: Region) -> tuple[str, ...]:
        events, error = region.expected_total or (None, None)
        totals = (
            number(region.observed_total, 7),
            rounded(events, error),
            rounded(error, error),
            "-" if region.pull is None else f"{region.pull:+.1f}",
            "-" if region.statistic is None else f"{region.statistic:.1f}/{region.ndof}",
        )
        if not self.toys:
            return *totals, number(region.asymptotic_pvalue, 3)
        if region.statistic is None or region.pvalue is None:
            return *totals, "-", "-"
        return *totals, toy_text(region.samples, region.statistic), interval(region.pvalue_interval)
