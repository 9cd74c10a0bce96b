"""The result of a bias study."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from hepgof.arrays import Floats
from hepgof.errors import InputError
from hepgof.methods.result import Provenance, Result, since
from hepgof.tables import Table, failure_table, measured
from hepgof.toys.pvalues import MAX_FAILED

THRESHOLDS = (0.25, 1.0, 4.0, 9.0)
ACCEPTABLE_BIAS = 0.14
"""A bias of this many standard deviations widens the error, in quadrature, by 1%."""


@dataclass(frozen=True, eq=False)
class BiasRow:
    """The toys of one truth and one injected signal, fitted in one way.

    Attributes
    ----------
    fit
        ``"envelope"``, with its penalty if several are compared, or a single function.
    fitted, pulls, rises
        For each toy that was fitted: its best signal strength, its pull, and the rise of
        its profile at the true strength.
    win_counts
        In how many toys each member was the best.
    failed
        How many toys could not be fitted.
    errors
        For each toy, the unit of its pull. Files of format 1 have none.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> model = hepgof.spectrum(data, background=PowerLaw(), signal=peak)
    >>> (row,) = hepgof.bias_study(model, injected=[1], toys=200).rows
    >>> abs(row.mean_pull) < 3 * row.mean_pull_error, 0.6 < row.coverage < 0.8
    (True, True)
    """

    truth: str
    injected: float
    fit: str
    fitted: Floats = field(repr=False)
    pulls: Floats = field(repr=False)
    rises: Floats = field(repr=False)
    win_counts: dict[str, int]
    failed: int
    errors: Floats | None = field(default=None, repr=False, metadata=since(2))

    derived = (
        "bias",
        "bias_error",
        "mean_pull",
        "mean_pull_error",
        "pull_width",
        "coverage",
        "coverage_error",
        "verdict",
    )

    @property
    def bias(self) -> float:
        """The mean of fitted minus true, over the median error. The verdict rests on it.

        With many events it is the mean pull. With few, a low count also has a small error,
        which drags the mean pull below 0 even if the estimator is unbiased.
        """
        return float(self._shifts.mean())

    @property
    def bias_error(self) -> float:
        """The Monte Carlo error of `bias`."""
        return float(self._shifts.std(ddof=1) / math.sqrt(self.fitted.size))

    @property
    def _shifts(self) -> Floats:
        if self.errors is None or not (usable := self.errors[self.errors > 0]).size:
            return self.pulls
        return np.asarray((self.fitted - self.injected) / np.median(usable))

    @property
    def mean_pull(self) -> float:
        """The mean of the pulls."""
        return float(self.pulls.mean())

    @property
    def mean_pull_error(self) -> float:
        """The Monte Carlo error of `mean_pull`."""
        return self.pull_width / math.sqrt(self.pulls.size)

    @property
    def pull_width(self) -> float:
        """The standard deviation of the pulls."""
        return float(self.pulls.std(ddof=1))

    @property
    def pull_width_error(self) -> float:
        """The Monte Carlo error of `pull_width`."""
        squares = (self.pulls - self.mean_pull) ** 2
        return float(squares.std() / math.sqrt(squares.size) / (2 * self.pull_width or 1))

    @property
    def coverages(self) -> dict[float, tuple[float, float]]:
        """For the rises 0.25, 1, 4 and 9: the share of toys within it, and its error."""
        return {rise: self._share(np.count_nonzero(self.rises <= rise)) for rise in THRESHOLDS}

    @property
    def coverage(self) -> float:
        """The coverage of the 68.3% interval."""
        return self.coverages[1.0][0]

    @property
    def coverage_error(self) -> float:
        """The Monte Carlo error of `coverage`."""
        return self.coverages[1.0][1]

    @property
    def wins(self) -> dict[str, tuple[float, float]]:
        """For each member: the share of toys in which it was the best, and its error."""
        return {member: self._share(count) for member, count in self.win_counts.items()}

    @property
    def passed(self) -> bool:
        """Whether the `bias` is below 0.14 in size, with at most 1% of the toys failed."""
        return self.verdict.startswith("pass")

    @property
    def verdict(self) -> str:
        """``"pass"`` or ``"biased"``, and whether more toys might change that."""
        if self.failed > MAX_FAILED * (self.failed + self.pulls.size):
            return "too many toys failed"
        margin = ACCEPTABLE_BIAS - abs(self.bias)
        close = abs(margin) < self.bias_error
        return ("pass" if margin > 0 else "biased") + " (borderline)" * close

    def _share(self, count: int | np.intp) -> tuple[float, float]:
        share = float(count / self.pulls.size)
        return share, math.sqrt(share * (1 - share) / self.pulls.size)


@dataclass(frozen=True, eq=False, repr=False)
class BiasStudy(Result):
    """A bias and coverage study: one of `rows` for each truth, injected signal and fit.

    Attributes
    ----------
    failures
        The cases that have no row because they could not be fitted, each with the reason.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> model = hepgof.spectrum(data, background=PowerLaw(), signal=peak)
    >>> result = hepgof.bias_study(model, injected=[0, 1], toys=200)
    >>> [(row.truth, row.injected, row.fitted.size) for row in result.rows]
    [('the model', 0.0, 200), ('the model', 1.0, 200)]
    """

    rows: tuple[BiasRow, ...]
    provenance: Provenance
    failures: dict[str, str] = field(default_factory=dict, metadata=since(2))

    derived = ("passed",)

    @property
    def passed(self) -> bool:
        """Whether every row passes in which the model itself is fitted, and none is missing."""
        own, settings = (
            [r for r in self.rows if r.fit == self.rows[0].fit],
            self.provenance.settings,
        )
        cases = len(settings["truths"]) * len(settings["injected"])
        return len(own) == cases and all(row.passed for row in own)

    def pooled(self, runs: Sequence[Self]) -> Self:
        """Return the result with the toys of all `runs`."""
        if any(run.failures.keys() != self.failures.keys() for run in runs):
            raise InputError("the runs cannot be merged: they differ in the cases that were fitted")

        def joined(rows: Sequence[BiasRow]) -> BiasRow:
            members = dict.fromkeys(name for row in rows for name in row.win_counts)
            errors = [row.errors for row in rows if row.errors is not None]
            return replace(
                rows[0],
                fitted=np.concatenate([row.fitted for row in rows]),
                pulls=np.concatenate([row.pulls for row in rows]),
                rises=np.concatenate([row.rises for row in rows]),
                win_counts={m: sum(row.win_counts.get(m, 0) for row in rows) for m in members},
                failed=sum(row.failed for row in rows),
                errors=np.concatenate(errors) if len(errors) == len(rows) else None,
            )

        return replace(self, rows=tuple(map(joined, zip(*(r.rows for r in runs), strict=True))))

    def tables(self) -> list[Table]:
        """Return the tables of the pulls, the coverage and the winners."""
        pulls, coverage, wins = [], [], []
        for row in self.rows:
            case = row.truth, f"{row.injected:g}", row.fit
            mean = measured(row.mean_pull, row.mean_pull_error)
            width = measured(row.pull_width, row.pull_width_error)
            bias = measured(row.bias, row.bias_error)
            pulls.append((*case, bias, mean, width, str(row.failed), row.verdict))
            coverage.append((*case, *(measured(*each) for each in row.coverages.values())))
            shares = (f"{name} {measured(*each)}" for name, each in row.wins.items() if each[0])
            wins += [(*case, ", ".join(shares))] * bool(row.wins)
        case_names, first = ("truth", "injected", "fit"), self.rows[0]
        heading = [
            f"{first.pulls.size + first.failed} toys a row; a bias passes below {ACCEPTABLE_BIAS}",
            "bias: the mean of fitted minus true, over the median error",
        ]
        nominal = [f"{math.erf(math.sqrt(rise / 2)):.3f}" for rise in THRESHOLDS]
        columns = (*case_names, "bias", "mean pull", "width", "failed", "verdict")
        tables = [
            Table("Bias", columns, pulls, heading, text_columns=(0, 2, 7)),
            Table(
                "Coverage, by nominal level", (*case_names, *nominal), coverage, text_columns=(0, 2)
            ),
            Table("Best member", (*case_names, "share of toys"), wins, text_columns=(0, 2, 3)),
            failure_table(self.failures),
        ]
        return [table for table in tables if table.rows]
