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
from hepgof.methods.search.discovery import Aim, Background, check_weighted, may_weight
from hepgof.methods.search.hypotheses import RatioToys, Search
from hepgof.methods.search.tail import Estimate, WeightedToys, estimate
from hepgof.methods.search.wording import pvalue_texts, z_text
from hepgof.models.channel import Blind
from hepgof.tables import Table, number
from hepgof.toys.pvalues import require_few_failed
from hepgof.toys.runner import Running, check_toys

FIRST_TOYS = 2000
"""These show whether plain toys will do."""

DEFAULT_TOYS = 20_000
MOST_WEIGHTED = 40_000
SIGNAL_TOYS = 2000
"""These find the median significance to 0.03."""

FEWEST_FOR_MEDIAN = 5
"""Fewer toys all fall below the median more than 5% of the time."""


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
        The statistic of each plain background-only toy, and how many could not be fitted.
    weighted
        The weighted toys, if any were run: their ``samples`` and ``log_weights``.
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
    weighted: WeightedToys | None = field(default=None, metadata=since(2))

    derived = (
        *("z", "z_error", "pvalue", "method", "is_bound", "effective_toys"),
        *("expected", "expected_error", "expected_is_bound"),
    )

    @property
    def method(self) -> str:
        """Where `pvalue` comes from, or `expected` if blind: ``"toys"`` or ``"asymptotic"``."""
        by_toys = self.toys_for_data or self.statistic is None
        return "toys" if (self.samples.size or self.weighted) and by_toys else "asymptotic"

    @property
    def asymptotic_pvalue(self) -> float | None:
        """The normal tail beyond the root of the statistic, whether or not it applies."""
        return None if self.statistic is None else float(special.ndtr(-math.sqrt(self.statistic)))

    @property
    def pvalue(self) -> float | None:
        """The probability without signal of a statistic this large; see `is_bound`."""
        return found.pvalue if (found := self._observed) else self.asymptotic_pvalue

    @property
    def pvalue_interval(self) -> tuple[float, float] | None:
        """The 68% interval of a p-value from toys."""
        return found.interval if (found := self._observed) else None

    @property
    def z(self) -> float | None:
        """The p-value in standard deviations, one-sided; 0 without an excess."""
        return found.z if (found := self._observed) else _root(self.statistic)

    @property
    def z_error(self) -> float | None:
        """The Monte-Carlo standard error of `z`; None for the formula and for a bound."""
        return found.z_error if (found := self._observed) else None

    @property
    def effective_toys(self) -> float | None:
        """The toys that reach the data; if weighted, how many of equal weight they are worth."""
        return found.effective if (found := self._observed) else None

    @property
    def is_bound(self) -> bool:
        """Whether the toys fall short of the data, so that `z` and `pvalue` are 95% CL bounds."""
        return found.is_bound if (found := self._observed) else False

    @property
    def expected_statistic(self) -> float | None:
        """The median of ``q0`` with a signal of strength 1."""
        return _median(self.signal_samples) if self.signal_samples.size else self.asimov_statistic

    @property
    def expected(self) -> float | None:
        """The median significance of a signal of strength 1."""
        return found.z if (found := self._expected()) else _root(self.asimov_statistic)

    @property
    def expected_error(self) -> float | None:
        """The Monte-Carlo standard error of `expected`, from the toys with and without signal."""
        low, middle, high = map(self._expected, (-1, 0, 1))
        if not (low and middle and high) or middle.z_error is None or self.expected_is_bound:
            return None
        return math.hypot(middle.z_error, (high.z - low.z) / 2)

    @property
    def expected_is_bound(self) -> bool:
        """Whether the toys fall short of `expected_statistic`, so that `expected` is a bound."""
        middle, high = self._expected(), self._expected(1)
        if not (middle and high):
            return False
        # A z of 0 has no error to show that the toys cannot tell it from a larger one.
        unsure = high.is_bound or self.signal_samples.size < FEWEST_FOR_MEDIAN
        return middle.is_bound or (middle.z == 0 and unsure)

    @property
    def expected_signal(self) -> str:
        """The signal that `expected` is for, in words."""
        return ", ".join(["a strength of 1", *(f"{n} = {v:g}" for n, v in self.assumed.items())])

    @property
    def _observed(self) -> Estimate | None:
        if self.statistic is None or self.method != "toys":
            return None
        return self._estimate(self.statistic)

    def _expected(self, shift: float = 0) -> Estimate | None:
        signal = self.signal_samples
        return self._estimate(_median(signal, shift)) if signal.size else None

    def _estimate(self, statistic: float) -> Estimate:
        return estimate(self.samples, self.failed, self.weighted, statistic, self.confident)

    def pooled(self, runs: Sequence[Self]) -> Self:
        """Return the result with the toys of all `runs`."""
        return replace(
            self,
            samples=np.concatenate([run.samples for run in runs]),
            signal_samples=np.concatenate([run.signal_samples for run in runs]),
            failed=sum(run.failed for run in runs),
            weighted=WeightedToys.joined([run.weighted for run in runs]),
        )

    @property
    def _title(self) -> str:
        name = self.provenance.settings.get("parameter")
        return f"Significance of {name}" if name else "Significance"

    def tables(self) -> list[Table]:
        """Return the table of the p-value and the significance."""
        heading, rows = [], []
        if self.statistic is not None:
            z = z_text(self.z, self.is_bound, self.z_error)
            heading.append(f"{z} ({self.method}), q0 = {self.statistic:.3f}")
            if found := self._observed:
                pvalue, ends = pvalue_texts(found.pvalue, found.interval)
                rows.append((found.basis, "< " * found.is_bound + pvalue, ends, z))
            if not (rows and self.reason):
                tiny = (self.asymptotic_pvalue or 0) < SMALLEST
                pvalue = f"< {SMALLEST:g}" if tiny else number(self.asymptotic_pvalue, 3)
                rows.append(("asymptotic", pvalue, "", z_text(math.sqrt(self.statistic))))
        if self.expected is not None:
            z = z_text(self.expected, self.expected_is_bound, self.expected_error)
            basis = found.basis if (found := self._expected()) else "asymptotic"
            heading.append(f"expected at {self.expected_signal}: {z} ({basis})")
        heading += self.fit.notes if self.fit else self.notes
        notes = [each for each in (self.reason, self.expected_reason) if each]
        if self.statistic == 0:
            notes.append(
                "There is no excess, so z is 0 with any number of events. The formula's p-value "
                "is then 0.5 by convention, and that of toys is 1."
            )
        if self.is_bound or self.expected_is_bound:
            level = 95 if self.confident else 63
            why = "Too few weighted toys count" if self.weighted else "No toy reaches"
            notes.append(f"{why} that far out, so z has only a lower bound, at {level}% CL.")
        columns = "method", "p-value", "68% interval", "significance"
        return [Table(self._title, columns, rows, heading, notes)]


def _root(statistic: float | None) -> float | None:
    return None if statistic is None else math.sqrt(statistic)


def _median(samples: Floats, shift: float = 0) -> float:
    """Return the median, or the quantile that is `shift` of its standard errors away."""
    share = (1 + shift / math.sqrt(samples.size)) / 2
    return float(np.quantile(samples, share, method="inverted_cdf"))


def significance(
    model: ModelLike,
    data: Any = None,
    *,
    toys: int | None = None,
    weighted: bool | None = None,
    seed: int = 0,
    parameter: str | None = None,
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
    **running: Unpack[Running],
) -> Significance:
    """Test background alone by its likelihood ratio to signal plus background.

    Every envelope is profiled under both. The asymptotic significance is the root of the
    statistic (Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727). Where that fails it
    comes from toys, with its Monte-Carlo error. Beyond about 2 sigma those are drawn with
    signals and weighted to stand for background alone, so that 5 sigma costs no more than 3.
    If the toys still fall short of the data, z is a lower bound at 95% CL.

    The result's ``expected`` is the median significance of a signal of strength 1 on top of
    the fit without signal: from its Asimov data, or from toys where the formula fails.
    A floating mass is taken at its starting value, which the result names in ``assumed``.

    Parameters
    ----------
    model, data, fixed
        As for `fit`.
    toys
        The exact number of background toys; 0 for the asymptotic formula. By default toys
        are run where the formula fails: with few events, with a parameter such as a floating
        mass that exists only if there is a signal, or with an envelope above 2.5 sigma. They
        are then 20,000 plain ones, or as many weighted ones as give z to about 0.01.
    weighted
        True for weighted toys, even where the formula holds; False for plain ones only.
        By default they are weighted once plain ones run out, unless `toys` is given.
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
    check_weighted(weighted, toys)
    search = Search.of(model, data, fixed, parameter, blind)
    return significance_of(search, toys, weighted, seed, running)


def significance_of(
    search: Search, toys: int | None, weighted: bool | None, seed: int, running: Running
) -> Significance:
    """Return `significance` for a model that is already fitted."""
    statistic = None if search.blind else search.discovery
    fails = search.why_toys(may_weight(toys, weighted)) if statistic else None
    asked = bool(toys or weighted)
    for_data = asked or bool(toys is None and fails)
    truth, asimov, signal = _nominal_signal(search), None, np.empty(0)
    why = search.why_not_asymptotic(1.0)
    expected_reason = why and f"The formula fails for the expected signal: {why}."
    try:
        expectation(search.problem, truth)
        if asked or (toys is None and why):
            task = RatioToys(search.problem, search.column, truth, np.zeros(1), search.null.values)
            count = min(toys or SIGNAL_TOYS, SIGNAL_TOYS)
            signal = task.run(count, seed, (1,), running).ratios[:, 0]
        else:
            asimov = _asimov_statistic(search, truth)
    except FitError as error:
        expected_reason = f"There is no expected significance: {error}."
    levels = [statistic] if for_data and statistic is not None else []
    levels += [_median(signal)] if signal.size else []
    samples, failed, found = np.empty(0), 0, None
    if levels:
        background = Background({0: search}, 1, seed, running)
        samples, failed, found = _background(background, levels, toys, weighted)
    stated = search.problem.quoted(truth[0])
    reason = fails and f"The formula fails for the data: {fails}."
    return Significance(
        statistic,
        None if search.blind else search.best,
        samples,
        failed,
        "There is no observed significance while bins are blind." if search.blind else reason,
        None if search.blind else summarise(search.problem, search.record),
        search.provenance("significance", seed if levels else None),
        asimov,
        signal,
        expected_reason,
        for_data,
        search.notes,
        {search.problem.specs[i].name: float(stated[i]) for i in search.signal_only},
        confident=True,
        weighted=found,
    )


def _background(
    background: Background, levels: Sequence[float], toys: int | None, weighted: bool | None
) -> tuple[Floats, int, WeightedToys | None]:
    """Return the plain toys, how many of them failed, and the weighted ones."""

    def fitted(plain: Floats) -> tuple[Floats, int]:
        lost = np.isnan(plain[:, 0])
        require_few_failed(int(lost.sum()), lost.size)
        return plain[~lost, 0], int(lost.sum())

    # No toy of background has an infinite q0, whatever its weight.
    aims = [Aim(level) for level in levels if math.isfinite(level)]
    if weighted:
        chosen, plain = background.weighted(aims or [Aim(0)], toys, MOST_WEIGHTED)
        return plain[:, 0], 0, chosen.at(0)
    found = None
    if may_weight(toys, weighted) and background.weighable:
        plain = background.plain(FIRST_TOYS)
        if found := background.beyond(plain, aims, MOST_WEIGHTED):
            found = found.at(0)
            if all(estimate(np.empty(0), 0, found, q).weighted for q in levels if q):
                return *fitted(plain), found
    return *fitted(background.plain(toys or DEFAULT_TOYS)), found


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
