"""Is there a signal?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, Unpack

import numpy as np
from scipy import special

from hepgof.arrays import Floats
from hepgof.methods.fit import FitResult, summarise
from hepgof.methods.result import Provenance, Result, provenance
from hepgof.methods.search.hypotheses import FEW_EVENTS, RatioToys, Search
from hepgof.tables import Table, interval, number
from hepgof.toys.pvalues import tail
from hepgof.toys.runner import Running, check_toys

DEFAULT_TOYS = 20_000


@dataclass(frozen=True, eq=False, repr=False)
class Significance(Result):
    """The test of background alone against signal plus background.

    Attributes
    ----------
    statistic
        ``q0``, the fall in the penalised deviance with a signal that may not be negative.
    best
        The fitted signal strength.
    samples, failed
        The statistic of each background-only toy, and how many could not be fitted.
    reason
        Why toys were used, if they were not asked for.
    """

    statistic: float
    best: float
    samples: Floats
    failed: int
    reason: str | None
    fit: FitResult
    provenance: Provenance

    derived = ("z", "pvalue", "method")

    @property
    def method(self) -> str:
        """Where `pvalue` comes from: ``"toys"`` or ``"asymptotic"``.

        If hepgof chose toys itself and none reaches the data, the asymptotic value is
        taken where it goes further.
        """
        if not self.samples.size:
            return "asymptotic"
        beyond = self.reason and self.samples.max() < self.statistic
        return "asymptotic" if beyond and self.asymptotic_pvalue * self.samples.size < 1 else "toys"

    @property
    def asymptotic_pvalue(self) -> float:
        """The normal tail beyond the root of the statistic."""
        return float(special.ndtr(-math.sqrt(self.statistic)))

    @property
    def pvalue(self) -> float:
        """The probability without signal of a statistic this large."""
        if self.method == "toys":
            return tail(self.samples, self.statistic).pvalue
        return self.asymptotic_pvalue

    @property
    def pvalue_interval(self) -> tuple[float, float] | None:
        """The 68% interval of a p-value from toys."""
        if self.method == "toys":
            return tail(self.samples, self.statistic, failed=self.failed).interval
        return None

    @property
    def z(self) -> float:
        """The p-value in standard deviations, one-sided; 0 without an excess."""
        return z_value(self.pvalue) if self.method == "toys" else math.sqrt(self.statistic)

    def pooled(self, runs: Sequence[Self]) -> Self:
        """Return the result with the toys of all `runs`."""
        samples = np.concatenate([run.samples for run in runs])
        return replace(self, samples=samples, failed=sum(run.failed for run in runs))

    def tables(self) -> list[Table]:
        """Return the table of the p-value and the significance."""
        rows = [("asymptotic", number(self.asymptotic_pvalue, 3), "", f"{self.statistic**0.5:.3f}")]
        notes = [self.reason] if self.reason else []
        if self.samples.size:
            found = tail(self.samples, self.statistic, failed=self.failed)
            cells = (
                number(found.pvalue, 3),
                interval(found.interval),
                f"{z_value(found.pvalue):.3f}",
            )
            rows.insert(0, (f"{self.samples.size + self.failed} toys", *cells))
            if self.samples.max() < self.statistic:
                notes.append("No toy reaches the data, so theirs is a lower bound on z.")
        heading = [f"z = {self.z:.3f} ({self.method}), q0 = {self.statistic:.3f}", *self.fit.notes]
        return [
            Table("Significance", ("method", "p-value", "68% interval", "z"), rows, heading, notes)
        ]


def z_value(pvalue: float) -> float:
    """Return the one-sided significance of a p-value, or 0 if that is above a half."""
    return max(0.0, -float(special.ndtri(pvalue)))


def significance(
    model: Any,
    data: Any = None,
    *,
    toys: int | None = None,
    seed: int = 0,
    fixed: Mapping[str, float | None] | None = None,
    **running: Unpack[Running],
) -> Significance:
    """Test background alone by its likelihood ratio to signal plus background.

    Every envelope is profiled under both. The asymptotic significance is the root of the
    statistic (Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727).

    Parameters
    ----------
    model, data, fixed
        As for `fit`.
    toys
        The number of background-only toys; 0 for the asymptotic formula. By default
        20,000 where the formula fails: with few events, or with a parameter, such as a
        floating mass, that exists only if there is a signal.
    seed, **running
        As for `gof`.
    """
    check_toys(toys, seed, running)
    search, reason = Search.of(model, data, fixed), None
    if toys is None:
        reason = why_not_asymptotic(search)
        toys = DEFAULT_TOYS if reason else 0
    samples, failed = np.empty(0), 0
    if toys:
        null = search.null.values
        found = RatioToys(search.model, search.column, null, np.zeros(1), null)
        ratios = found.run(toys, seed, (), running)
        samples, failed = ratios.ratios[:, 0], ratios.failed
    return Significance(
        search.discovery,
        search.best,
        samples,
        failed,
        reason and f"Toys were run because {reason}.",
        summarise(search.model, search.record),
        provenance("significance", search.model, seed=seed if toys else None),
    )


def why_not_asymptotic(search: Search) -> str | None:
    """Say why the root of an excess's statistic would not be its significance."""
    if not search.discovery:
        return None
    model = search.model
    without = model.fix({model.specs[search.column].name: 0.0}).support.free
    for column in (model.support.free & ~without).nonzero()[0]:
        if column != search.column:
            return f"{model.specs[column].name} floats only if there is a signal"
    if (events := search.effective_events(search.best)) < FEW_EVENTS:
        return f"there are only {events:.2g} effective events"
    return None
