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
from hepgof.methods.search.cls import SIGMAS, Asymptotic, ByToys
from hepgof.methods.search.hypotheses import FEW_EVENTS, Search
from hepgof.methods.search.wording import cls_text, limit_text
from hepgof.models.channel import Blind
from hepgof.tables import Table
from hepgof.toys.pvalues import require_level
from hepgof.toys.runner import Running, check_toys

DEFAULT_TOYS = 4000
MOST_DEFAULT_TOYS = 100_000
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

    derived = ("method",)

    @property
    def method(self) -> str:
        """``"toys"`` or ``"asymptotic"``."""
        return "toys" if self.toys else "asymptotic"

    def _table(self, title: str, column: str, cells: Sequence[str]) -> Table:
        basis = f"{self.toys} toys a hypothesis, {self.failed} failed" if self.toys else self.method
        rows = list(zip(("observed", *BANDS), cells, strict=True))
        return Table(title, ("", column), rows, [f"CLs with q-tilde: {basis}", *self.notes])


@dataclass(frozen=True, eq=False, repr=False)
class HypothesisTest(_Exclusion):
    """CLs at one signal strength.

    Attributes
    ----------
    observed, expected
        CLs on the data, and its five quantiles without signal, from -2 to +2 sigma.
        `observed` is None if bins are blind or the toys too few; the `notes` say which.
    is_bound, expected_is_bound
        Whether each is only an upper bound, as when no signal toy reaches that far.
    toys, failed
        The toys under each hypothesis (0 if asymptotic), and how many failed in all.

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
        cells = list(map(cls_text, values, bounds))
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
    toys, failed
        The toys for each hypothesis (0 if asymptotic), and how many failed in all.
    points, cls, expected_cls
        Some strengths, with the observed CLs at each (None if blind) and the five expected
        ones. Where no signal toy reaches that far, it is an upper bound.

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
        cells = [limit_text(each) for each in (self.observed, *self.expected)]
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

    Parameters
    ----------
    model, data, fixed
        As for `fit`.
    toys
        The number of toys for each hypothesis; 0 for the asymptotic formulae. By default
        those are used unless the search has fewer than 15 effective events. The result's
        ``method`` says which it was.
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
    tested = limits[0] if math.isfinite(limits[0]) else typical
    toys, notes = _choose(formulae, toys, tested, typical, alpha)
    notes = (*notes, *(note for note in search.lifted(tested) if note not in notes))
    by_toys = ByToys(formulae, toys, seed, running)
    if toys:
        points, tails, limits = by_toys.limits(alpha, limits)
    else:
        points = np.linspace(0, 1.15 * limits[np.isfinite(limits)].max(initial=typical), 13)
        tails = formulae(points)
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
        by_toys.failed,
        notes,
        search.provenance("upper_limit", seed if toys else None, cl=cl, toys=toys),
        cl,
        points,
        None if search.blind else tails.quoted[:, 0],
        tails.quoted[:, 1:],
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

    CLs is never 0. If no signal toy reaches the data, the result is an upper bound at
    95% CL, and its ``is_bound`` is true.

    Examples
    --------
    >>> hepgof.hypotest(hepgof.examples.workspace(), strength=5).observed < 0.05
    True
    """
    check_toys(toys, seed, running)
    if not 0 < strength < np.inf:
        raise InputError(f"the strength to test must be above 0, not {strength!r}")
    search = Search.of(model, data, fixed, parameter, blind)
    formulae = Asymptotic(search)
    toys, notes = _choose(formulae, toys, strength, strength, 0.05)
    by_toys = ByToys(formulae, toys, seed, running)
    tails = (by_toys if toys else formulae)(np.array([float(strength)]))
    (observed, *expected), bounds = tails.quoted[0].tolist(), (tails.cls < tails.floor)[0].tolist()
    if search.blind:
        observed = None
    elif toys and not tails.background[0, 0]:
        observed = None
        notes = (f"none of {toys} background toys is as far from the signal as the data", *notes)
    return HypothesisTest(
        observed,
        tuple(expected),
        search.parameter,
        toys,
        by_toys.failed,
        notes,
        search.provenance("hypotest", seed if toys else None, toys=toys),
        float(strength),
        observed is not None and bounds[0],
        tuple(bounds[1:]),
    )


def _choose(
    formulae: Asymptotic, toys: int | None, tested: float, typical: float, alpha: float
) -> tuple[int, tuple[str, ...]]:
    """Return the number of toys to use, and the notes for the heading."""
    search = formulae.search
    notes, events = search.notes, search.effective_events(typical)
    if events >= FEW_EVENTS or toys:
        return toys or 0, notes
    notes = (f"{events:.2g} effective events are too few for the asymptotic formulae", *notes)
    if toys == 0:
        return 0, notes
    # Enough for some tens of signal toys beyond the data, where CLs is alpha.
    background = formulae(np.array([tested])).background[0, 0]
    wanted = np.clip(20 / (alpha * max(background, 1e-9)), DEFAULT_TOYS, MOST_DEFAULT_TOYS)
    return int(round(wanted, -3)), notes
