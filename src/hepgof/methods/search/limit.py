"""How large a signal do the data exclude?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np

from hepgof.arrays import Floats
from hepgof.builders.combine import ModelLike
from hepgof.errors import InputError
from hepgof.methods.result import Provenance, Result, since
from hepgof.methods.search.cls import SIGMAS, Asymptotic
from hepgof.methods.search.cls_toys import ByToys
from hepgof.methods.search.hypotheses import FEW_COUNTED, FEW_EVENTS, Search
from hepgof.methods.search.wording import cls_text, limit_text
from hepgof.models.channel import Blind
from hepgof.models.problem import Problem
from hepgof.tables import Table, error_text
from hepgof.toys.densities import weighable
from hepgof.toys.distinct import countable
from hepgof.toys.importance import FEWEST_EFFECTIVE
from hepgof.toys.pvalues import require_level
from hepgof.toys.runner import Running, check_toys

DEFAULT_TOYS = 4000
MOST_DEFAULT_TOYS = 100_000
ACCURACY = np.array([0.01, 0.03, 0.03, 0.01, 0.03, 0.03])
"""The relative errors that the default toys reach: of the observed limit, and of the bands."""

PLAIN_ACCURACY = np.array([0.03, np.inf, np.inf, 0.03, np.inf, np.inf])
"""The same for toys that cannot be weighted, of which the bands would need 25 times as many."""

SMALL_BINS, SMALL_PARAMETERS = 10, 10
"""Up to these sizes a limit by toys takes about a second, so a rough formula is not worth it."""

FEW_SMEARED = 50
"""Normal constraints smear the steps between counts, and make toys dearer, as none repeats."""

BANDS = tuple(f"expected {each:+.0f} sigma" if each else "expected median" for each in SIGMAS)


@dataclass(frozen=True, eq=False, repr=False)
class _Exclusion(Result):
    observed: float | None
    expected: tuple[float, ...]
    parameter: str
    toys: int
    failed: int
    notes: tuple[str, ...]
    provenance: Provenance
    observed_error: float | None = field(default=None, kw_only=True, metadata=since(2))
    expected_errors: tuple[float | None, ...] = field(
        default=(None,) * 5, kw_only=True, metadata=since(2)
    )

    derived = ("method",)

    @property
    def method(self) -> str:
        """``"toys"`` or ``"asymptotic"``."""
        return "toys" if self.toys else "asymptotic"

    def _table(self, title: str, column: str, cells: Sequence[str]) -> Table:
        basis = f"{self.toys} toys a hypothesis, {self.failed} failed" if self.toys else self.method
        columns = {"": ("observed", *BANDS), column: cells}
        if any(each is not None for each in self._errors):
            columns["Monte-Carlo error"] = list(
                map(error_text, (self.observed, *self.expected), self._errors)
            )
        rows = list(zip(*columns.values(), strict=True))
        return Table(title, [*columns], rows, [f"CLs with q-tilde: {basis}", *self.notes])

    @property
    def _errors(self) -> tuple[float | None, ...]:
        return self.observed_error, *self.expected_errors


@dataclass(frozen=True, eq=False, repr=False)
class HypothesisTest(_Exclusion):
    """CLs at one signal strength.

    Attributes
    ----------
    observed, expected
        CLs on the data, and its five quantiles without signal, from -2 to +2 sigma.
        `observed` is None if bins are blind or the toys too few; the `notes` say which.
    is_bound, expected_is_bound
        Whether each is only an upper bound, as when too few toys reach that far.
    observed_error, expected_errors
        Their Monte-Carlo errors; None for a bound, and without toys.
    toys, failed
        The toys under each hypothesis (0 if asymptotic), and the most that failed at a strength.

    Examples
    --------
    >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
    >>> model = hepgof.from_histograms(background, data, signal=signal)
    >>> result = hepgof.hypotest(model, strength=5)
    >>> round(result.observed, 2), result.method
    (0.05, 'asymptotic')
    """

    strength: float
    is_bound: bool = field(default=False, metadata=since(2))
    expected_is_bound: tuple[bool, ...] = field(default=(False,) * 5, metadata=since(2))

    def tables(self) -> list[Table]:
        """Return the table of CLs."""
        values, bounds = (self.observed, *self.expected), (self.is_bound, *self.expected_is_bound)
        cells = list(map(cls_text, values, bounds, self._errors))
        return [self._table(f"Test of {self.parameter} = {self.strength:g}", "CLs", cells)]


@dataclass(frozen=True, eq=False, repr=False)
class Limit(_Exclusion):
    """An upper limit on the signal strength.

    Attributes
    ----------
    observed, expected
        The limit from the data, and its five quantiles without signal, from -2 to +2 sigma.
        One is infinite if no strength is excluded. `observed` is None if bins are blind
        or the toys too few; the `notes` say which.
    observed_error, expected_errors
        Their Monte-Carlo errors; None where there is no finite limit, and without toys.
    toys, failed
        The toys for each hypothesis (0 if asymptotic), and the most that failed at a strength.
    points, cls, expected_cls
        Some strengths, with the observed CLs at each (None if blind) and the five expected
        ones. Where too few toys reach that far, it is an upper bound.

    Examples
    --------
    >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
    >>> model = hepgof.from_histograms(background, data, signal=signal)
    >>> limit = hepgof.upper_limit(model)
    >>> round(limit.observed, 1), [round(each, 1) for each in limit.expected]
    (5.0, [1.1, 1.5, 2.1, 3.0, 4.1])
    """

    cl: float
    points: Floats
    cls: Floats | None
    expected_cls: Floats

    def tables(self) -> list[Table]:
        """Return the table of the limits."""
        cells = list(map(limit_text, (self.observed, *self.expected), self._errors))
        return [self._table(f"Upper limit at {100 * self.cl:.4g}% CL", self.parameter, cells)]


def upper_limit(
    model: ModelLike,
    data: Any = None,
    *,
    cl: float = 0.95,
    toys: int | None = None,
    seed: int = 0,
    parameter: str | None = None,
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
    **running: Unpack[Running],
) -> Limit:
    """Find the signal strength at which CLs falls to ``1 - cl``.

    The statistic is q-tilde (Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727). Asimov
    data and background toys come from the best fit without signal, and every envelope is
    profiled again whenever they are fitted. The parameter's upper bound is ignored.

    One set of toys, weighted by likelihood ratios, serves all strengths. Each limit is found
    at its own crossing, and has a Monte-Carlo error.

    Parameters
    ----------
    model, data, fixed
        As for `fit`.
    toys
        The number of toys without signal, and of those with; 0 for the asymptotic formulae.
        By default those are used unless the search has fewer than 15 effective events, or
        in a model of at most 10 bins and 10 parameters 100 (50 with normal constraints). Then
        there are 4000 toys, or up to 100,000 if the limits need them to be good to 1% and
        the bands to 3%. The result's ``method`` says which it was.
    parameter
        The signal strength; by default the parameter of interest. Others are profiled.
    blind
        As for `gof`. If any bin is blind, here or in the model, there is no observed limit.
        The expected ones take those bins as the visible ones predict them without signal.
    seed, **running
        As for `gof`.

    Examples
    --------
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> data = hepgof.examples.diphoton()
    >>> model = hepgof.spectrum(data, background=Exponential(), signal=peak, blind=(120, 130))
    >>> limit = hepgof.upper_limit(model)
    >>> limit.observed, round(limit.expected[2], 1)
    (None, 0.4)
    """
    check_toys(toys, seed, running)
    require_level(cl)
    return limit_of(Search.of(model, data, fixed, parameter, blind), cl, toys, seed, running)


def limit_of(search: Search, cl: float, toys: int | None, seed: int, running: Running) -> Limit:
    """Return `upper_limit` for a model that is already fitted."""
    formulae, alpha = Asymptotic(search), 1 - cl
    expected = formulae.expected_limits(alpha)
    limits = np.append(formulae.observed_limit(alpha, expected), expected)
    typical = formulae.typical(expected)
    count, notes = _choose(search, toys, typical)
    errors, failed, guesses = np.full(6, np.nan), 0, np.full(6, typical)
    if not count:
        points = np.linspace(0, 1.15 * limits[np.isfinite(limits)].max(initial=typical), 13)
        tails = formulae(points)
    while count:
        guesses = np.where(np.isfinite(limits), limits, guesses)
        by_toys = ByToys(formulae, guesses[[0, 3, 5]].tolist(), count, seed, running)
        points, tails, limits, errors = by_toys.limits(alpha, guesses)
        shortfall = errors / limits / (ACCURACY if by_toys.mixture else PLAIN_ACCURACY)
        shortfall[0] = 0 if search.blind else math.inf if np.isnan(limits[0]) else shortfall[0]
        failed = by_toys.failed
        if toys or (more := _enough(count, np.nanmax(shortfall, initial=0))) == count:
            break
        count = more
    toys = count
    observed = None if search.blind else float(limits[0])
    if observed is not None and math.isnan(observed):
        observed, notes = None, (f"{toys} toys are too few for the observed limit", *notes)
    if math.inf in (observed, *limits[1:]):
        notes = (*notes, "inf: no strength is excluded, since other parameters can absorb any")
    return Limit(
        observed,
        tuple(limits[1:].tolist()),
        search.parameter,
        toys,
        failed,
        notes,
        search.provenance("upper_limit", seed if toys else None, cl=cl, toys=toys),
        cl,
        points,
        None if search.blind else tails.quoted[:, 0],
        tails.quoted[:, 1:],
        **_errors(errors, observed),
    )


def hypotest(
    model: ModelLike,
    data: Any = None,
    *,
    strength: float = 1.0,
    toys: int | None = None,
    seed: int = 0,
    parameter: str | None = None,
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
    **running: Unpack[Running],
) -> HypothesisTest:
    """Return CLs at one signal `strength`. The method and options are `upper_limit`'s.

    CLs is never 0. If too few toys reach the data, the result is an upper bound at
    95% CL, and its ``is_bound`` is true. The default toys find an observed CLs to 3%,
    or a small one to 0.0015.

    Examples
    --------
    >>> hepgof.hypotest(hepgof.examples.workspace(), strength=5).observed < 0.05
    True
    """
    check_toys(toys, seed, running)
    if not 0 < strength < np.inf:
        raise InputError(f"the strength to test must be above 0, not {strength!r}")
    search = Search.of(model, data, fixed, parameter, blind)
    return hypotest_of(search, strength, toys, seed, running)


def hypotest_of(
    search: Search, strength: float, toys: int | None, seed: int, running: Running
) -> HypothesisTest:
    """Return `hypotest` for a model that is already fitted."""
    formulae = Asymptotic(search)
    count, notes = _choose(search, toys, strength)
    tested, errors, failed, reached = np.array([float(strength)]), np.full(6, np.nan), 0, True
    if not count:
        tails = formulae(tested)
    while count:
        by_toys = ByToys(formulae, tested.tolist(), count, seed, running)
        tails = by_toys(tested)
        failed, reaching = by_toys.failed, by_toys.reaching(tested[0])
        errors = np.where(
            tails.is_bound[0], np.nan, by_toys.replicas(tested[0]).std(axis=0, ddof=1)
        )
        # CLs changes three times as fast as the strength, or faster.
        wanted = (
            3 * (ACCURACY if by_toys.mixture else PLAIN_ACCURACY)[0] * max(tails.cls[0, 0], 0.05)
        )
        shortfall = np.fmax(errors[0] / wanted, math.sqrt(FEWEST_EFFECTIVE / max(reaching, 0.01)))
        reached = reaching > 0
        if toys or search.blind or (more := _enough(count, shortfall)) == count:
            break
        count = more
    toys, (observed, *expected), bounds = (
        count,
        tails.quoted[0].tolist(),
        tails.is_bound[0].tolist(),
    )
    if search.blind:
        observed = None
    elif not reached:
        observed = None
        notes = (f"none of {toys} background toys is as far from the signal as the data", *notes)
    return HypothesisTest(
        observed,
        tuple(expected),
        search.parameter,
        toys,
        failed,
        notes,
        search.provenance("hypotest", seed if toys else None, toys=toys),
        float(strength),
        observed is not None and bounds[0],
        tuple(bounds[1:]),
        **_errors(errors, observed),
    )


def _choose(search: Search, toys: int | None, typical: float) -> tuple[int, tuple[str, ...]]:
    """Return the number of toys to start with, and the notes for the heading."""
    notes = tuple(dict.fromkeys((*search.notes, *search.lifted(typical))))
    events = search.effective_events(typical)
    if toys or events >= fewest_events(search.problem):
        return toys or 0, notes
    notes = (f"{events:.2g} effective events are too few for the asymptotic formulae", *notes)
    return DEFAULT_TOYS if toys is None else 0, notes


def fewest_events(problem: Problem) -> int:
    """Return the effective events from which the formulae are the default.

    The steps between counts make them 6% too strong at 15 events, 3% at 50 and 2% at 100.
    """
    small = problem.bins <= SMALL_BINS and problem.support.free.sum() <= SMALL_PARAMETERS
    if not (small and weighable(problem)):
        return FEW_EVENTS
    return FEW_COUNTED if countable(problem) else FEW_SMEARED


def _enough(toys: int, shortfall: float) -> int:
    """Return the toys that it takes if `toys` leave errors `shortfall` times those wanted."""
    # The errors are themselves uncertain, and a second try should be the last.
    wanted = toys if shortfall < 0.9 else toys * (shortfall / 0.7) ** 2
    return int(round(min(wanted, MOST_DEFAULT_TOYS), -3))


def _errors(errors: Floats, observed: float | None) -> dict[str, Any]:
    """Return the fields of a result that hold the six `errors`."""
    first, *bands = (None if math.isnan(each) else each for each in errors.tolist())
    return {"observed_error": None if observed is None else first, "expected_errors": tuple(bands)}
