"""Where is the largest excess, and how often would background alone give one like it?"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hepgof.arrays import Bools, Floats, as_floats, require, require_finite
from hepgof.builders.combine import require_same_data
from hepgof.errors import FitError, InputError
from hepgof.fitting.crossings import profile_at
from hepgof.fitting.search import profile
from hepgof.methods.result import Provenance, Result, provenance
from hepgof.methods.search.hypotheses import Search
from hepgof.methods.search.limit import Limit, limit_of
from hepgof.methods.search.significance import why_not_asymptotic, z_value
from hepgof.methods.selection.pairs import translate
from hepgof.tables import Table, interval, number
from hepgof.toys.blocks import Outcome
from hepgof.toys.pvalues import DEVIANCE_TIE, require_few_failed, require_level, tail
from hepgof.toys.runner import MAX_KEPT, Running, check_toys, run_toys

MAX_MASSES = 10_000
ENOUGH = 10
"""With fewer toys than this beyond the data, they have run out."""

REFERENCE = 1.0
"""The level of the statistic at which up-crossings are counted."""


@dataclass(frozen=True, eq=False, repr=False)
class MassScan(Result):
    """A search across signal hypotheses.

    Attributes
    ----------
    masses, statistics, strengths
        Each hypothesis, with its ``q0`` and its fitted signal strength.
    sparse
        Where an excess has too few events for the asymptotic p-value.
    samples, failed
        ``q0`` for each background-only toy and mass, and how many toys were not fitted.
    limits
        The `Limit` at each mass; empty if they were not asked for.
    """

    masses: Floats
    statistics: Floats
    strengths: Floats
    sparse: Bools
    samples: Floats
    failed: int
    limits: tuple[Limit, ...]
    provenance: Provenance

    derived = ("local_pvalues", "local_z", "best_mass", "global_pvalue", "global_z", "method")

    @property
    def local_pvalues(self) -> Floats:
        """The p-value at each mass: asymptotic, or from the toys where events are few."""
        pvalues: Floats = special.ndtr(-np.sqrt(self.statistics))
        beyond = (self.samples >= self.statistics - DEVIANCE_TIE).sum(axis=0)
        by_toys = (beyond + 1) / (len(self.samples) + 1)
        return np.where(self.sparse & (beyond >= ENOUGH), by_toys, pvalues)

    @property
    def local_z(self) -> Floats:
        """The local significances."""
        pvalues = self.local_pvalues
        return np.where(pvalues > 1e-300, [z_value(p) for p in pvalues], np.sqrt(self.statistics))

    @property
    def best_mass(self) -> float:
        """The mass with the largest statistic."""
        return float(self.masses[self.statistics.argmax()])

    @property
    def method(self) -> str | None:
        """Where `global_pvalue` comes from: ``"toys"``, ``"up-crossings"``, or None."""
        if not len(self.samples):
            return None
        beyond = np.count_nonzero(self.samples.max(axis=1) >= self.statistics.max() - DEVIANCE_TIE)
        return (
            "toys" if beyond >= ENOUGH or self.statistics.max() < 4 * REFERENCE else "up-crossings"
        )

    @property
    def upcrossing_pvalue(self) -> float | None:
        """The global p-value of Gross and Vitells (arXiv:1005.1891), an upper bound."""
        if not len(self.samples):
            return None
        above, largest = self.samples > REFERENCE, float(self.statistics.max())
        crossings = (above[:, 1:] & ~above[:, :-1]).sum(axis=1).mean()
        local = float(special.ndtr(-math.sqrt(largest)))
        bound = local + crossings * math.exp((REFERENCE - largest) / 2)
        return float(min(bound, local * self.masses.size, 1.0))

    @property
    def global_pvalue(self) -> float | None:
        """The probability without signal of so large a statistic at any mass; None without toys."""
        if self.method == "toys":
            return tail(self.samples.max(axis=1), self.statistics.max()).pvalue
        return self.upcrossing_pvalue

    @property
    def global_z(self) -> float | None:
        """The global significance."""
        pvalue = self.global_pvalue
        return None if pvalue is None else min(z_value(pvalue), math.sqrt(self.statistics.max()))

    def pooled(self, runs: Sequence[Self]) -> Self:
        """Return the result with the toys of all `runs`, and the limits of the first."""
        samples = np.vstack([run.samples for run in runs])
        return replace(self, samples=samples, failed=sum(run.failed for run in runs))

    def tables(self) -> list[Table]:
        """Return the table of the masses."""
        z, best = self.local_z, self.statistics.argmax()
        heading = [f"largest excess at {self.best_mass:g}: local z = {z[best]:.2f}"]
        if self.global_pvalue is None:
            heading.append("no global p-value: it needs toys")
        else:
            ends = tail(
                self.samples.max(axis=1), self.statistics[best], failed=self.failed
            ).interval
            heading.append(
                f"global p = {self.global_pvalue:.3g}, z = {self.global_z:.2f}, by {self.method}; "
                f"{len(self.samples) + self.failed} toys give {interval(ends)}, "
                f"{self.failed} failed"
            )
        columns = ["mass", "strength", "local p", "z"]
        rows = [
            [f"{mass:g}", number(strength), number(p, 3), f"{sigmas:.2f}"]
            for mass, strength, p, sigmas in zip(
                self.masses, self.strengths, self.local_pvalues, z, strict=True
            )
        ]
        if self.limits:
            columns += [f"{100 * self.limits[0].cl:.4g}% limit", "expected", "limit by"]
            for row, limit in zip(rows, self.limits, strict=True):
                row += [number(limit.observed), number(limit.expected[2]), limit.method]
        return [Table("Mass scan", columns, rows, heading, text_columns=(6,))]


def mass_scan(
    model_at: Callable[[float], Any],
    masses: ArrayLike,
    *,
    toys: int = 1000,
    limits: bool = True,
    cl: float = 0.95,
    limit_toys: int | None = None,
    seed: int = 0,
    fixed: Mapping[str, float | None] | None = None,
    **running: Unpack[Running],
) -> MassScan:
    """Test a signal at each of several masses, and allow for having looked at them all.

    Each background-only toy is refitted at every mass. The global p-value is the share
    whose largest statistic reaches that of the data. Where fewer than 10 do, it is
    extrapolated from the number of up-crossings in the toys (Gross and Vitells).

    Parameters
    ----------
    model_at
        A function from a mass to a model. For toys, all must have the same data and,
        without their signal, the same fit.
    masses
        In rising order. Steps of half the peak's width lose little.
    toys
        The number of toys for the global p-value.
    limits, cl, limit_toys
        Whether to find an upper limit at each mass, with the ``cl`` and ``toys`` of
        `upper_limit`.
    seed, fixed, **running
        As for `gof`.
    """
    check_toys(toys, seed, running)
    check_toys(limit_toys, seed, running)
    require_level(cl)
    values = read_masses(masses)
    if toys * values.size > MAX_KEPT:
        raise InputError(f"toys times masses is {toys * values.size:,}; the limit is {MAX_KEPT:,}")
    searches, found = [], []
    for mass in values.tolist():
        try:
            searches.append(Search.of(model_at(mass), None, fixed))
            if limits:
                found.append(limit_of(searches[-1], cl, limit_toys, seed, running))
        except (InputError, FitError) as error:
            raise type(error)(f"at a mass of {mass:g}: {error}") from None
    samples = np.empty((0, values.size))
    if toys:
        _require_one_background(searches, values)
        block = min(each.model.block for each in searches)
        samples = run_toys(_Toys(searches), toys, seed, block, **running).stacked["statistics"]
        require_few_failed(toys - len(samples), toys)
    return MassScan(
        values,
        np.array([each.discovery for each in searches]),
        np.array([each.best for each in searches]),
        np.array([why_not_asymptotic(each) is not None for each in searches]),
        samples,
        toys - len(samples),
        tuple(found),
        provenance(
            "mass_scan", *(s.model for s in searches), seed=seed, cl=cl, masses=values.tolist()
        ),
    )


def read_masses(masses: ArrayLike) -> Floats:
    """Check a user's list of masses."""
    values = np.atleast_1d(as_floats(masses, "masses"))
    if values.ndim != 1 or not 0 < values.size <= MAX_MASSES:
        raise InputError(f"masses must be a list of 1 to {MAX_MASSES:,} values")
    require_finite(values, "masses", "entry")
    rising = np.append(True, np.diff(values) > 0)
    require(rising, values, "masses", "is not above the one before it", "entry")
    return values


def _require_one_background(searches: Sequence[Search], masses: Floats) -> None:
    require_same_data({f"mass {m:g}": s.model for m, s in zip(masses, searches, strict=True)})
    totals = np.array([each.null.total[0] for each in searches])
    rule = "has another fit without signal than the first, so no toy suits both: pass toys=0"
    require(abs(totals - totals[0]) < 0.01, masses, "masses", rule, "entry")


class _Toys:
    """Draws background-only toys, and fits each at every mass."""

    def __init__(self, searches: Sequence[Search]) -> None:
        self.fits = [(each.model, each.column, each.null.values) for each in searches]

    def __call__(self, rng: np.random.Generator, size: int) -> Outcome:
        first, _, truth = self.fits[0]
        drawn, statistics = first.draw(rng, truth, size), []
        good, null, layout = np.ones(size, dtype=bool), None, None
        for model, column, start in self.fits:
            own = model.draw(rng, start, size) if model.constraints.data.size else drawn
            data = translate(
                drawn, first, model, own[:, own.shape[1] - model.constraints.data.size :]
            )
            # Models that differ in their signal alone share the fit without it.
            if null is None or layout != model.specs:
                null, layout = profile_at(model, data, start, column, np.zeros(size)), model.specs
            free = profile(model, data, null.values)
            good &= null.converged & free.converged
            drop = null.total - free.total
            statistics.append(
                np.where((free.values[:, column] > 0) & (drop > DEVIANCE_TIE), drop, 0)
            )
        return Outcome({"statistics": np.column_stack(statistics)[good]})
