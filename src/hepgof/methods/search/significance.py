"""Is there a signal?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, Unpack

import numpy as np
from scipy import special

from hepgof.arrays import Floats
from hepgof.builders.combine import ModelLike
from hepgof.errors import FitError
from hepgof.fitting.crossings import profile_at
from hepgof.fitting.search import profile
from hepgof.methods.asimov import expectation
from hepgof.methods.fit import FitResult, summarise
from hepgof.methods.result import Provenance, Result, since
from hepgof.methods.search.cls import SMALLEST
from hepgof.methods.search.hypotheses import Ratios, RatioToys, Search
from hepgof.methods.search.wording import z_text
from hepgof.models.channel import Blind
from hepgof.tables import Table, interval, number
from hepgof.toys.pvalues import beyond_all, pvalue_or_bound, tail
from hepgof.toys.runner import Running, check_toys

DEFAULT_TOYS = 20_000
SIGNAL_TOYS = 2000
"""These find the median significance to 0.03."""


@dataclass(frozen=True, eq=False, repr=False)
class Significance(Result):
    """The test of background alone against signal plus background.

    If any bin is blind, all that is observed is None, and `reason` says so.

    Attributes
    ----------
    statistic
        ``q0``, the fall in the penalised deviance with a signal that may not be negative.
    best
        The fitted signal strength.
    samples, failed
        The statistic of each background-only toy, and how many could not be fitted.
    reason
        Why the asymptotic formula fails for the data, or why nothing is observed.
    asimov_statistic, signal_samples
        ``q0`` with a signal of strength 1: on its Asimov data, or else on each of its toys.
    expected_reason
        Why the formula fails for that signal, or why `expected` is None.
    toys_for_data
        False if the toys were run for `expected` alone.
    confident
        Whether bounds hold at 95% CL. A file of format 1 keeps its ``1 / (N + 1)``: 63%.
    assumed
        The values that `expected` takes for what only a signal has, such as a floating
        mass. They are the model's starting values.

    Examples
    --------
    >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
    >>> model = hepgof.from_histograms(background, data, signal=signal)
    >>> result = hepgof.significance(model)
    >>> round(result.z, 1), round(result.expected, 1)
    (2.9, 1.0)
    """

    statistic: float | None
    best: float | None
    samples: Floats
    failed: int
    reason: str | None
    fit: FitResult | None
    provenance: Provenance
    asimov_statistic: float | None = field(default=None, metadata=since(2))
    signal_samples: Floats = field(default_factory=lambda: np.empty(0), metadata=since(2))
    expected_reason: str | None = field(default=None, metadata=since(2))
    toys_for_data: bool = field(default=True, metadata=since(2))
    notes: tuple[str, ...] = field(default=(), metadata=since(2))
    assumed: dict[str, float] = field(default_factory=dict, metadata=since(2))
    confident: bool = field(default=False, metadata=since(2))

    derived = ("z", "pvalue", "method", "is_bound", "expected", "expected_is_bound")

    @property
    def method(self) -> str:
        """Where `pvalue` comes from, or `expected` if blind: ``"toys"`` or ``"asymptotic"``."""
        by_toys = self.toys_for_data or self.statistic is None
        return "toys" if self.samples.size and by_toys else "asymptotic"

    @property
    def asymptotic_pvalue(self) -> float | None:
        """The normal tail beyond the root of the statistic, whether or not it applies."""
        return None if self.statistic is None else float(special.ndtr(-math.sqrt(self.statistic)))

    @property
    def pvalue(self) -> float | None:
        """The probability without signal of a statistic this large; see `is_bound`."""
        if self.statistic is not None and self.method == "toys":
            return pvalue_or_bound(self.samples, self.statistic, self.confident)
        return self.asymptotic_pvalue

    @property
    def pvalue_interval(self) -> tuple[float, float] | None:
        """The 68% interval of a p-value from toys."""
        if self.statistic is not None and self.method == "toys":
            return tail(self.samples, self.statistic, failed=self.failed).interval
        return None

    @property
    def z(self) -> float | None:
        """The p-value in standard deviations, one-sided; 0 without an excess."""
        return self._z(self.statistic, self.method == "toys")

    @property
    def is_bound(self) -> bool:
        """Whether no toy reaches the data, so that `z` and `pvalue` are bounds, at 95% CL."""
        return self.method == "toys" and self._beyond_toys(self.statistic)

    @property
    def expected_statistic(self) -> float | None:
        """The median of ``q0`` with a signal of strength 1."""
        if self.signal_samples.size:
            return float(np.quantile(self.signal_samples, 0.5, method="inverted_cdf"))
        return self.asimov_statistic

    @property
    def expected(self) -> float | None:
        """The median significance of a signal of strength 1."""
        return self._z(self.expected_statistic, bool(self.signal_samples.size))

    @property
    def expected_is_bound(self) -> bool:
        """Whether no toy reaches `expected_statistic`, so that `expected` is a lower bound."""
        return bool(self.signal_samples.size) and self._beyond_toys(self.expected_statistic)

    @property
    def expected_signal(self) -> str:
        """The signal that `expected` is for, in words."""
        return ", ".join(["a strength of 1", *(f"{n} = {v:g}" for n, v in self.assumed.items())])

    def _z(self, statistic: float | None, by_toys: bool) -> float | None:
        if statistic is None:
            return None
        return (
            z_value(pvalue_or_bound(self.samples, statistic, self.confident))
            if by_toys
            else math.sqrt(statistic)
        )

    def _beyond_toys(self, statistic: float | None) -> bool:
        return statistic is not None and beyond_all(self.samples, statistic)

    def pooled(self, runs: Sequence[Self]) -> Self:
        """Return the result with the toys of all `runs`."""
        return replace(
            self,
            samples=np.concatenate([run.samples for run in runs]),
            signal_samples=np.concatenate([run.signal_samples for run in runs]),
            failed=sum(run.failed for run in runs),
        )

    @property
    def _title(self) -> str:
        name = self.provenance.settings.get("parameter")
        return f"Significance of {name}" if name else "Significance"

    def tables(self) -> list[Table]:
        """Return the table of the p-value and the significance."""
        heading, rows, toys = [], [], f"{self.samples.size + self.failed} toys"
        if self.statistic is not None:
            z = z_text(self.z, self.is_bound)
            heading.append(f"{z} ({self.method}), q0 = {self.statistic:.3f}")
            if self.method == "toys":
                pvalue = "< " * self.is_bound + number(self.pvalue, 2)
                rows.append((toys, pvalue, interval(self.pvalue_interval, 2), z))
            if not (rows and self.reason):
                tiny = (self.asymptotic_pvalue or 0) < SMALLEST
                pvalue = f"< {SMALLEST:g}" if tiny else number(self.asymptotic_pvalue, 3)
                rows.append(("asymptotic", pvalue, "", z_text(math.sqrt(self.statistic))))
        if self.expected is not None:
            z = z_text(self.expected, self.expected_is_bound)
            basis = toys if self.signal_samples.size else "asymptotic"
            heading.append(f"expected at {self.expected_signal}: {z} ({basis})")
        heading += self.fit.notes if self.fit else self.notes
        notes = [each for each in (self.reason, self.expected_reason) if each]
        if self.is_bound or self.expected_is_bound:
            level = 95 if self.confident else 63
            notes.append(f"No toy reaches that far, so z has only a lower bound, at {level}% CL.")
        columns = "method", "p-value", "68% interval", "significance"
        return [Table(self._title, columns, rows, heading, notes)]


def z_value(pvalue: float) -> float:
    """Return the one-sided significance of a p-value, or 0 if that is above a half."""
    return max(0.0, -float(special.ndtri(pvalue)))


def significance(
    model: ModelLike,
    data: Any = None,
    *,
    toys: int | None = None,
    seed: int = 0,
    parameter: str | None = None,
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
    **running: Unpack[Running],
) -> Significance:
    """Test background alone by its likelihood ratio to signal plus background.

    Every envelope is profiled under both. The asymptotic significance is the root of the
    statistic (Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727). Where that fails it
    comes from toys, and is a lower bound at 95% CL if none of them reaches the data.

    The result's ``expected`` is the median significance of a signal of strength 1 on top of
    the fit without signal: from its Asimov data, or from toys where the formula fails.
    A floating mass is taken at its starting value, which the result names in ``assumed``.

    Parameters
    ----------
    model, data, fixed
        As for `fit`.
    toys
        The number of background-only toys; 0 for the asymptotic formula. By default
        20,000 where the formula fails: with few events, or with a parameter, such as a
        floating mass, that exists only if there is a signal.
    parameter, blind
        As for `upper_limit`. If any bin is blind, only ``expected`` is given.
    seed, **running
        As for `gof`.

    Examples
    --------
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> data = hepgof.examples.diphoton()
    >>> model = hepgof.spectrum(data, background=Exponential(), signal=peak, blind=(120, 130))
    >>> found = hepgof.significance(model)
    >>> found.z, round(found.expected)
    (None, 4)
    """
    check_toys(toys, seed, running)
    return significance_of(Search.of(model, data, fixed, parameter, blind), toys, seed, running)


def significance_of(search: Search, toys: int | None, seed: int, running: Running) -> Significance:
    """Return `significance` for a model that is already fitted."""
    statistic = None if search.blind else search.discovery
    fails = search.why_not_asymptotic(search.best) if statistic else None
    count = DEFAULT_TOYS if toys is None else toys
    for_data = bool(count and (toys or fails))

    def run(truth: Floats, size: int, *stream: int) -> Ratios:
        task = RatioToys(search.problem, search.column, truth, np.zeros(1), search.null.values)
        return task.run(size, seed, stream, running)

    none = Ratios(np.empty(0), np.empty((0, 1)), 0)
    background = run(search.null.values, count) if for_data else none
    truth, asimov, signal = _nominal_signal(search), None, none
    why = search.why_not_asymptotic(1.0)
    expected_reason = why and f"The formula fails for the expected signal: {why}."
    try:
        expectation(search.problem, truth)
        if count and (toys or why):
            background = background if for_data else run(search.null.values, count)
            signal = run(truth, min(count, SIGNAL_TOYS), 1)
        else:
            asimov = _asimov_statistic(search, truth)
    except FitError as error:
        expected_reason = f"There is no expected significance: {error}."
    stated = search.problem.quoted(truth[0])
    reason = fails and f"The formula fails for the data: {fails}."
    return Significance(
        statistic,
        None if search.blind else search.best,
        background.ratios[:, 0],
        background.failed,
        "There is no observed significance while bins are blind." if search.blind else reason,
        None if search.blind else summarise(search.problem, search.record),
        search.provenance("significance", seed if background.best.size else None),
        asimov,
        signal.ratios[:, 0],
        expected_reason,
        for_data,
        search.notes,
        {search.problem.specs[i].name: float(stated[i]) for i in search.signal_only},
        confident=True,
    )


def _nominal_signal(search: Search) -> Floats:
    """Return the fit without signal, with the signal added as the model states it."""
    truth, own = search.null.values.copy(), search.signal_only
    truth[0, own] = search.problem.start[own]
    truth[0, search.column] = 1
    return truth


def _asimov_statistic(search: Search, truth: Floats) -> float:
    """Return ``q0`` on the data that `truth` expects."""
    problem, data = search.problem, search.problem.asimov(truth)
    free = profile(problem, data, truth)
    null = profile_at(problem, data, search.null.values, search.column, np.zeros(1))
    if not (free.converged[0] and null.converged[0]):
        raise FitError("the Asimov data with a signal cannot be fitted without it")
    return max(float(null.total[0] - free.total[0]), 0.0)
