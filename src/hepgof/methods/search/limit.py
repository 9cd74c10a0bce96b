"""How large a signal do the data exclude?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from hepgof.arrays import Floats
from hepgof.errors import FitError, InputError
from hepgof.methods.fit import describe
from hepgof.methods.result import Provenance, Result, provenance
from hepgof.methods.search.cls import SIGMAS, Asymptotic, ByToys
from hepgof.methods.search.hypotheses import FEW_EVENTS, Search
from hepgof.tables import Table, number
from hepgof.toys.pvalues import require_level
from hepgof.toys.runner import Running, check_toys

DEFAULT_TOYS = 4000
MOST_DEFAULT_TOYS = 100_000
BANDS = tuple(f"expected {each:+.0f} sigma" if each else "expected median" for each in SIGMAS)


@dataclass(frozen=True, eq=False, repr=False)
class _Exclusion(Result):
    observed: float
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

    def _table(self, title: str, column: str) -> Table:
        values = zip(("observed", *BANDS), (self.observed, *self.expected), strict=True)
        basis = f"{self.toys} toys a hypothesis, {self.failed} failed" if self.toys else self.method
        rows = [(name, number(value)) for name, value in values]
        return Table(title, ("", column), rows, [f"CLs with q-tilde: {basis}", *self.notes])


@dataclass(frozen=True, eq=False, repr=False)
class HypothesisTest(_Exclusion):
    """CLs at one signal strength.

    Attributes
    ----------
    observed, expected
        CLs on the data, and its five quantiles without signal, from -2 to +2 sigma.
    toys, failed
        The toys under each hypothesis (0 if asymptotic), and how many failed in all.
    """

    strength: float

    def tables(self) -> list[Table]:
        """Return the table of CLs."""
        return [self._table(f"Test of {self.parameter} = {self.strength:g}", "CLs")]


@dataclass(frozen=True, eq=False, repr=False)
class Limit(_Exclusion):
    """An upper limit on the signal strength.

    Attributes
    ----------
    observed, expected
        The limit from the data, and its five quantiles without signal, from -2 to +2 sigma.
    toys, failed
        The toys for each hypothesis (0 if asymptotic), and how many failed in all.
    points, cls, expected_cls
        Some strengths, with the observed CLs at each and the five expected ones.
    """

    cl: float
    points: Floats
    cls: Floats
    expected_cls: Floats

    def tables(self) -> list[Table]:
        """Return the table of the limits."""
        return [self._table(f"Upper limit at {100 * self.cl:.4g}% CL", self.parameter)]


def upper_limit(
    model: Any,
    data: Any = None,
    *,
    cl: float = 0.95,
    toys: int | None = None,
    seed: int = 0,
    fixed: Mapping[str, float | None] | None = None,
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
    seed, **running
        As for `gof`.
    """
    check_toys(toys, seed, running)
    require_level(cl)
    return limit_of(Search.of(model, data, fixed), cl, toys, seed, running)


def limit_of(search: Search, cl: float, toys: int | None, seed: int, running: Running) -> Limit:
    """Return `upper_limit` for a model that is already fitted."""
    formulae, alpha = Asymptotic(search), 1 - cl
    expected = formulae.expected_limits(alpha)
    limits = np.append(formulae.observed_limit(alpha, expected), expected)
    toys, notes = _choose(formulae, toys, limits[0], expected[2], alpha)
    by_toys = ByToys(formulae, toys, seed, running)
    if toys:
        points, tails, limits = by_toys.limits(alpha, limits)
        if np.isnan(limits).any():
            raise FitError(f"{toys} toys do not show where CLs is {alpha:.3g}: use more")
    else:
        points = np.linspace(0, 1.15 * limits.max(), 13)
        tails = formulae(points)
    return Limit(
        float(limits[0]),
        tuple(limits[1:].tolist()),
        search.model.specs[search.column].name,
        toys,
        by_toys.failed,
        notes,
        provenance("upper_limit", search.model, seed=seed if toys else None, cl=cl, toys=toys),
        cl,
        points,
        tails.cls[:, 0],
        tails.cls[:, 1:],
    )


def hypotest(
    model: Any,
    data: Any = None,
    *,
    strength: float = 1.0,
    toys: int | None = None,
    seed: int = 0,
    fixed: Mapping[str, float | None] | None = None,
    **running: Unpack[Running],
) -> HypothesisTest:
    """Return CLs at one signal `strength`. The method and options are `upper_limit`'s."""
    check_toys(toys, seed, running)
    if not 0 < strength < np.inf:
        raise InputError(f"the strength to test must be above 0, not {strength!r}")
    search = Search.of(model, data, fixed)
    formulae = Asymptotic(search)
    toys, notes = _choose(formulae, toys, strength, strength, 0.05)
    by_toys = ByToys(formulae, toys, seed, running)
    tails = (by_toys if toys else formulae)(np.array([float(strength)]))
    if toys and not tails.background[0, 0]:
        raise FitError(f"none of {toys} background toys is as far from the signal as the data")
    return HypothesisTest(
        float(tails.cls[0, 0]),
        tuple(tails.cls[0, 1:].tolist()),
        search.model.specs[search.column].name,
        toys,
        by_toys.failed,
        notes,
        provenance("hypotest", search.model, seed=seed if toys else None, toys=toys),
        float(strength),
    )


def _choose(
    formulae: Asymptotic, toys: int | None, tested: float, typical: float, alpha: float
) -> tuple[int, tuple[str, ...]]:
    """Return the number of toys to use, and the notes for the heading."""
    search = formulae.search
    notes, events = describe(search.model, search.record.point), search.effective_events(typical)
    if events >= FEW_EVENTS or toys:
        return toys or 0, notes
    notes = (f"{events:.2g} effective events are too few for the asymptotic formulae", *notes)
    if toys == 0:
        return 0, notes
    # Enough for some tens of signal toys beyond the data, where CLs is alpha.
    background = formulae(np.array([tested])).background[0, 0]
    wanted = np.clip(20 / (alpha * max(background, 1e-9)), DEFAULT_TOYS, MOST_DEFAULT_TOYS)
    return int(round(wanted, -3)), notes
