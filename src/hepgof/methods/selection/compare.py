"""Does one model describe the data better than another?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, Unpack

import numpy as np

from hepgof.arrays import Floats
from hepgof.builders.combine import ModelLike, as_problem, require_same_data
from hepgof.errors import InputError
from hepgof.fitting.observed import fit_observed
from hepgof.methods.fit import FitResult, summarise
from hepgof.methods.result import Provenance, Result, provenance
from hepgof.methods.search.wording import toy_text
from hepgof.methods.selection.pairs import (
    PairToys,
    asymptotic_step,
    contains,
    fits_worse,
    fix_where_present,
    no_worse_than,
)
from hepgof.models.channel import Blind
from hepgof.tables import Table, interval, listed, number
from hepgof.toys.pvalues import DEVIANCE_TIE, require_few_failed, tail
from hepgof.toys.runner import Running, check_flags, check_toys, run_toys


class ErrorRates(NamedTuple):
    """How often a cut rejects a true null, and keeps the null under the alternative.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> null, other = (hepgof.spectrum(data, background=Bernstein(k)) for k in (2, 3))
    >>> result = hepgof.compare(null, other, toys=100)
    >>> rates = result.error_rates(3.84)
    >>> rates.type_one < 0.15, rates.type_two < 0.15
    (True, True)
    """

    type_one: float
    type_two: float


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """A likelihood-ratio test. What does not exist is None.

    Attributes
    ----------
    statistic
        The null's deviance minus the alternative's, with the penalties of any envelopes.
        Large values favour the alternative.
    nested
        Whether the alternative contains the null.
    asymptotic_pvalue, fisher, fisher_pvalue
        For nested models: Wilks' p-value, Fisher's F and its p-value. The p-values are
        withheld if the toys show that the null lies at a bound.
    null_samples, alternative_samples
        The statistic in toys from each fitted model.
    failed
        How many toys could not be fitted, under the null and under the alternative.
    reason
        Why an asymptotic value is missing.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> null, other = (hepgof.spectrum(data, background=Bernstein(k)) for k in (2, 3))
    >>> result = hepgof.compare(null, other, toys=100)
    >>> result.nested, round(result.statistic), result.pvalue < 0.05
    (True, 66, True)
    """

    statistic: float
    nested: bool
    asymptotic_pvalue: float | None
    fisher: float | None
    fisher_pvalue: float | None
    null_samples: Floats
    alternative_samples: Floats
    failed: tuple[int, int]
    reason: str | None
    null: FitResult
    alternative: FitResult
    provenance: Provenance

    derived = ("pvalue", "pvalue_interval", "alternative_pvalue", "cls")

    @property
    def pvalue(self) -> float | None:
        """The probability under the null of a statistic this large."""
        return tail(self.null_samples, self.statistic).pvalue if self.null_samples.size else None

    @property
    def pvalue_interval(self) -> tuple[float, float] | None:
        """The 68% interval of `pvalue`."""
        samples = self.null_samples
        return (
            tail(samples, self.statistic, failed=self.failed[0]).interval if samples.size else None
        )

    @property
    def alternative_pvalue(self) -> float | None:
        """The probability under the alternative of a statistic this small."""
        samples = self.alternative_samples
        return tail(-samples, -self.statistic).pvalue if samples.size else None

    @property
    def cls(self) -> float | None:
        """CLs for excluding the alternative: its p-value over the same tail under the null."""
        if self.alternative_pvalue is None:
            return None
        return min(1.0, self.alternative_pvalue / tail(-self.null_samples, -self.statistic).pvalue)

    def error_rates(self, cut: float) -> ErrorRates:
        """Return the error rates of rejecting the null for a statistic above `cut`."""
        if not self.null_samples.size:
            raise InputError("error rates need toys")
        cut += DEVIANCE_TIE
        return ErrorRates(
            float(np.mean(self.null_samples > cut)), float(np.mean(self.alternative_samples <= cut))
        )

    def pooled(self, runs: Sequence[Self]) -> Self:
        """Return the result with the toys of all `runs`."""
        return replace(
            self,
            null_samples=np.concatenate([run.null_samples for run in runs]),
            alternative_samples=np.concatenate([run.alternative_samples for run in runs]),
            failed=(sum(run.failed[0] for run in runs), sum(run.failed[1] for run in runs)),
        )

    def tables(self) -> list[Table]:
        """Return the table of the p-values."""
        rows = [
            (
                "null, by toys",
                toy_text(self.null_samples, self.statistic),
                interval(self.pvalue_interval),
            ),
            ("alternative, by toys", toy_text(-self.alternative_samples, -self.statistic), ""),
            ("CLs of the alternative", number(self.cls, 3), ""),
        ]
        if self.asymptotic_pvalue is not None:
            rows.append(("null, by Wilks' theorem", number(self.asymptotic_pvalue, 3), ""))
        if self.fisher_pvalue is not None:
            rows.append(
                (f"null, by Fisher's F = {number(self.fisher)}", number(self.fisher_pvalue, 3), "")
            )
        fits = (("null", self.null), ("alternative", self.alternative))
        heading = [
            f"{name}: deviance {fit.deviance:.3f} for {fit.ndof} degrees of freedom"
            + f"; at a bound: {listed(fit.at_bound)}" * bool(fit.at_bound)
            for name, fit in fits
        ]
        heading.append(
            f"statistic {self.statistic:.3f}; {self.null_samples.size + self.failed[0]} toys "
            f"under each, {sum(self.failed)} failed"
        )
        if self.alternative.poi in self.alternative.fixed and any(
            channel.blind.any() for channel in self.alternative.channels.values()
        ):
            heading.append(f"only visible bins are compared, and {self.alternative.poi} is fixed")
        columns = ("hypothesis", "p-value", "68% interval")
        return [
            Table(
                "Likelihood-ratio test",
                columns,
                rows,
                heading,
                [self.reason] if self.reason else [],
            )
        ]


def compare(
    null: ModelLike,
    alternative: ModelLike,
    *,
    nested: bool | None = None,
    blind: Blind = None,
    toys: int = 2000,
    seed: int = 0,
    fixed: Mapping[str, float | str | None] | None = None,
    **running: Unpack[Running],
) -> Comparison:
    """Compare two models of the same data by their likelihood ratio.

    Toys are drawn from each model as fitted to the data, and every toy is fitted with
    both. For nested models, Wilks' and Fisher's asymptotic p-values stand beside them.

    Parameters
    ----------
    null, alternative
        Models or workspaces. They may have no free parameter at all.
    nested
        Whether the alternative contains the null. By default it does if it has more
        free parameters and can reproduce the null's prediction, as fitted to the data and
        to a few toys. So orders ``(2, 1)`` contain ``(2, 0)`` and ``(1, 1)``, but not ``(0, 2)``.
    blind
        Bins to hide in both models, as for `gof`. They are compared on the others.
    fixed
        Parameters to fix in whichever model has them.
    toys, seed, **running
        As for `gof`.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> null, other = (hepgof.spectrum(data, background=f) for f in (PowerLaw(), Bernstein(2)))
    >>> hepgof.compare(null, other, toys=100).reason
    'No asymptotic p-value: the models are not nested.'
    """
    check_flags(nested=nested)
    check_toys(toys, seed, running)
    problems = fix_where_present(
        [as_problem(each, blind=blind) for each in (null, alternative)], fixed
    )
    require_same_data({"the null": problems[0], "the alternative": problems[1]})
    records = [fit_observed(problem) for problem in problems]
    if nested is None:
        nested = contains(problems[1], records[1], problems[0], records[0])
    if nested:
        records[1] = no_worse_than(problems[1], records[1], problems[0], records[0])
        if fits_worse(records[1], records[0]):
            raise InputError("the alternative fits worse than the null, so they are not nested")
    samples, failed = [np.empty(0), np.empty(0)], [0, 0]
    for truth in range(2 if toys else 0):
        task = PairToys(
            problems[0], problems[1], records[0].best.values, records[1].best.values, truth, nested
        )
        found = run_toys(task, toys, seed, task.block, (truth,), **running).stacked
        samples[truth], failed[truth] = found["drop"], toys - found["drop"].size
        require_few_failed(failed[truth], toys)

    first, second = (summarise(*each) for each in zip(problems, records, strict=True))
    drop = float(records[0].best.total[0] - records[1].best.total[0])
    drop = max(drop, 0.0) if nested else drop
    wilks, fisher, fisher_pvalue, cause = asymptotic_step(
        problems[0], records[0], problems[1], records[1], nested, samples[0]
    )
    reason = cause and (f"No asymptotic p-value: {cause}." if wilks is None else f"{cause}.")
    return Comparison(
        drop,
        nested,
        wilks,
        fisher,
        fisher_pvalue,
        samples[0],
        samples[1],
        (failed[0], failed[1]),
        reason,
        first,
        second,
        provenance("compare", *problems, seed=seed, nested=nested),
    )
