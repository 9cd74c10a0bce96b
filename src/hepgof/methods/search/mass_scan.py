"""Where is the largest excess, and how often would background alone give one like it?"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hepgof.arrays import Bools, Floats, as_floats, require, require_finite
from hepgof.builders.combine import require_same_data
from hepgof.errors import FitError, InputError
from hepgof.fitting.crossings import profile_at
from hepgof.fitting.search import profile
from hepgof.methods.result import Provenance, Result, provenance, since
from hepgof.methods.search.hypotheses import Search
from hepgof.methods.search.limit import Limit, limit_of
from hepgof.methods.search.significance import significance_of, z_value
from hepgof.methods.search.wording import limit_text, z_text
from hepgof.methods.selection.pairs import translate
from hepgof.models.channel import Blind
from hepgof.tables import Table, interval, number
from hepgof.toys.blocks import Outcome
from hepgof.toys.pvalues import DEVIANCE_TIE, require_few_failed, require_level, tail
from hepgof.toys.runner import MAX_KEPT, Running, check_toys, run_toys

Found = TypeVar("Found")

DEFAULT_TOYS = 1000
MAX_MASSES = 10_000
ENOUGH = 10
"""With fewer toys than this beyond the data, they have run out."""

REFERENCE = 1.0
"""The level of the statistic at which up-crossings are counted."""


@dataclass(frozen=True, eq=False, repr=False)
class MassScan(Result):
    """A search across signal hypotheses.

    What is missing at one mass is NaN, or None among the `limits`, and `reasons` says why.
    If any bin is blind, all that is observed is None.

    Attributes
    ----------
    masses, statistics, strengths
        Each hypothesis, with its ``q0`` and its fitted signal strength.
    sparse
        Where the asymptotic p-value of the excess would fail.
    samples, failed
        ``q0`` for each background-only toy and mass, and how many toys were not fitted.
    limits
        The `Limit` at each mass; empty if they were not asked for.
    reasons
        For each mass, what is missing there and why, or None.
    asymptotic
        Whether the background has enough events at every mass to count up-crossings.
    expected_z, expected_is_bound
        If blind: the median local significance of a signal of strength 1 at each mass, and
        where that is only a lower bound.
    """

    masses: Floats
    statistics: Floats | None
    strengths: Floats | None
    sparse: Bools
    samples: Floats
    failed: int
    limits: tuple[Limit | None, ...]
    provenance: Provenance
    reasons: tuple[str | None, ...] = field(default=(), metadata=since(2))
    asymptotic: bool = field(default=True, metadata=since(2))
    expected_z: Floats | None = field(default=None, metadata=since(2))
    expected_is_bound: Bools | None = field(default=None, metadata=since(2))
    notes: tuple[str, ...] = field(default=(), metadata=since(2))

    derived = (
        *("local_pvalues", "local_z", "local_is_bound", "best_mass"),
        *("global_pvalue", "global_z", "global_is_bound", "method"),
    )

    @property
    def _by_toys(self) -> Bools:
        return self.sparse & bool(len(self.samples))

    @property
    def local_pvalues(self) -> Floats | None:
        """The p-value at each mass: asymptotic, or where `sparse` from the toys if any were run."""
        if self.statistics is None:
            return None
        beyond = (self.samples >= self.statistics - DEVIANCE_TIE).sum(axis=0)
        by_toys = (beyond + 1) / (len(self.samples) + 1)
        return np.asarray(np.where(self._by_toys, by_toys, special.ndtr(-np.sqrt(self.statistics))))

    @property
    def local_z(self) -> Floats | None:
        """The local significances."""
        if self.statistics is None or (pvalues := self.local_pvalues) is None:
            return None
        by_toys = np.maximum(-special.ndtri(pvalues), 0)
        return np.where(self._by_toys, by_toys, np.sqrt(self.statistics))

    @property
    def local_is_bound(self) -> Bools:
        """Where no toy reaches the data, so that `local_z` is only a lower bound."""
        if self.statistics is None or not len(self.samples):
            return np.zeros(self.masses.size, dtype=bool)
        return np.asarray(self.sparse & (self.samples.max(axis=0) < self.statistics - DEVIANCE_TIE))

    @property
    def best(self) -> int | None:
        """The position of the mass with the largest statistic."""
        if self.statistics is None or np.isnan(self.statistics).all():
            return None
        return int(np.nanargmax(self.statistics))

    @property
    def best_mass(self) -> float | None:
        """The mass with the largest statistic."""
        return None if self.best is None else float(self.masses[self.best])

    @property
    def _largest(self) -> tuple[Floats, float]:
        """The largest statistic of each toy, and that of the data."""
        assert self.statistics is not None
        return np.nanmax(self.samples, axis=1), float(self.statistics[self.best])

    @property
    def method(self) -> str | None:
        """Where `global_pvalue` comes from: ``"toys"``, ``"up-crossings"``, or None."""
        if not len(self.samples):
            return None
        toys, largest = self._largest
        enough = np.count_nonzero(toys >= largest - DEVIANCE_TIE) >= ENOUGH
        by_toys = enough or largest < 4 * REFERENCE or self.upcrossing_pvalue is None
        return "toys" if by_toys else "up-crossings"

    @property
    def upcrossing_pvalue(self) -> float | None:
        """The global p-value of Gross and Vitells (arXiv:1005.1891), an upper bound.

        It rests on the asymptotic formula, and is None if that fails at any mass.
        """
        if not len(self.samples) or not self.asymptotic or self.sparse.any():
            return None
        above, largest = self.samples[:, ~np.isnan(self.samples[0])] > REFERENCE, self._largest[1]
        crossings = (above[:, 1:] & ~above[:, :-1]).sum(axis=1).mean()
        local = float(special.ndtr(-math.sqrt(largest)))
        bound = local + crossings * math.exp((REFERENCE - largest) / 2)
        return float(min(bound, local * above.shape[1], 1.0))

    @property
    def global_pvalue(self) -> float | None:
        """The probability without signal of so large a statistic at any mass; None without toys."""
        return tail(*self._largest).pvalue if self.method == "toys" else self.upcrossing_pvalue

    @property
    def global_z(self) -> float | None:
        """The global significance, which is at most the local one."""
        pvalue, local = self.global_pvalue, self.local_z
        if pvalue is None or local is None:
            return None
        return min(z_value(pvalue), float(local[self.best]))

    @property
    def global_is_bound(self) -> bool:
        """Whether no toy reaches the data, so that `global_z` is only a lower bound."""
        if self.method != "toys":
            return False
        toys, largest = self._largest
        return bool(toys.max() < largest - DEVIANCE_TIE)

    def pooled(self, runs: Sequence[Self]) -> Self:
        """Return the result with the toys of all `runs`, and the limits of the first."""
        samples = np.vstack([run.samples for run in runs])
        return replace(self, samples=samples, failed=sum(run.failed for run in runs))

    def tables(self) -> list[Table]:
        """Return the table of the masses."""
        cells = {"mass": [f"{mass:g}" for mass in self.masses], **self._significances()}
        if first := next(filter(None, self.limits), None):
            if self.statistics is not None:
                observed = [limit_text(each.observed if each else None) for each in self.limits]
                cells[f"{100 * first.cl:.4g}% limit"] = observed
            expected = [limit_text(each.expected[2] if each else None) for each in self.limits]
            cells[f"expected {100 * first.cl:.4g}% limit"] = expected
            cells["limit by"] = [each.method if each else "" for each in self.limits]
        if any(self.reasons):
            cells["remark"] = [each or "" for each in self.reasons]
        words = [i for i, name in enumerate(cells) if name in ("limit by", "remark")]
        rows = list(zip(*cells.values(), strict=True))
        return [Table("Mass scan", list(cells), rows, self._heading(), text_columns=words)]

    def _significances(self) -> dict[str, list[str]]:
        def column(values: Any, bounds: Any, sign: str, text: Callable[[float], str]) -> list[str]:
            pairs = zip(values, bounds, strict=True)
            return ["-" if math.isnan(v) else sign * bool(bound) + text(v) for v, bound in pairs]

        sigmas, bounds = "{:.2f}".format, self.local_is_bound
        if self.statistics is None:
            return {"expected z": column(self.expected_z, self.expected_is_bound, "> ", sigmas)}
        # Without an excess, a fit may end a rounding error away from 0.
        strengths = (self.statistics != 0) * np.asarray(self.strengths)
        return {
            "strength": column(strengths, bounds, "", limit_text),
            "local p": column(self.local_pvalues, bounds, "< ", lambda p: number(p, 3)),
            "z": column(self.local_z, bounds, "> ", sigmas),
        }

    @property
    def excess(self) -> str | None:
        """The largest excess in words, with its local and global significance."""
        if self.best is None or (z := self.local_z) is None:
            return None
        parts = [f"local {z_text(z[self.best], self.local_is_bound[self.best])}"]
        if self.method:
            parts.append(f"global {z_text(self.global_z, self.global_is_bound)}")
        return f"largest excess at {self.best_mass:g}: {', '.join(parts)}"

    def _heading(self) -> list[str]:
        if self.excess is None:
            return [*self.notes]
        if self.method is None:
            return [self.excess, "no global p-value: it needs toys", *self.notes]
        ends = tail(*self._largest, failed=self.failed).interval
        overall = (
            f"global p {'<' if self.global_is_bound else '='} {self.global_pvalue:.3g}, by "
            f"{self.method}; {len(self.samples) + self.failed} toys give {interval(ends)}, "
            f"{self.failed} failed"
        )
        return [self.excess, overall, *self.notes]


def mass_scan(
    model_at: Callable[[float], Any],
    masses: ArrayLike,
    *,
    toys: int | None = DEFAULT_TOYS,
    limits: bool = True,
    cl: float = 0.95,
    limit_toys: int | None = None,
    seed: int = 0,
    parameter: str | None = None,
    fixed: Mapping[str, float | None] | None = None,
    blind: Blind = None,
    **running: Unpack[Running],
) -> MassScan:
    """Test a signal at each of several masses, and allow for having looked at them all.

    Each background-only toy is refitted at every mass. The global p-value is the share
    whose largest statistic reaches that of the data. Where fewer than 10 do, it is
    extrapolated from the number of up-crossings in the toys (Gross and Vitells). With few
    events that fails, as does the local formula: both then come from the toys alone, and
    are bounds if none reaches the data. A mass that fails is a row with its reason.

    Parameters
    ----------
    model_at
        A function from a mass to a model. For toys, all must have the same data and,
        without their signal, the same fit.
    masses
        In rising order. Steps of half the peak's width lose little.
    toys
        The number of toys for the global p-value, and for local ones with few events.
        With 0 those come from the formula. With None, 1000 are run only if it fails.
    limits, cl, limit_toys
        Whether to find an upper limit at each mass, with the ``cl`` and ``toys`` of
        `upper_limit`.
    parameter, blind
        As for `upper_limit`. If any bin is blind, the result holds only the expected limit
        and the expected significance at each mass.
    seed, fixed, **running
        As for `gof`.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> def model_at(mass):
    ...     return hepgof.spectrum(data, background=Exponential(), signal=Gaussian(mass, 1.5))
    >>> hepgof.mass_scan(model_at, [120, 125, 130], toys=100, limits=False).best_mass
    125.0
    """
    check_toys(toys, seed, running)
    check_toys(limit_toys, seed, running)
    require_level(cl)
    values = read_masses(masses)
    optional, toys = toys is None, DEFAULT_TOYS if toys is None else toys
    if toys * values.size > MAX_KEPT:
        raise InputError(f"toys times masses is {toys * values.size:,}; the limit is {MAX_KEPT:,}")
    errors: dict[int, InputError | FitError] = {}

    def at_each(find: Callable[[Any], Found], inputs: Mapping[int, Any]) -> dict[int, Found]:
        found = {}
        for i, each in inputs.items():
            try:
                found[i] = find(each)
            except (InputError, FitError) as error:
                errors.setdefault(i, error)
        return found

    def row(found: Mapping[int, Any], missing: Any = math.nan) -> Any:
        return np.array([found.get(i, missing) for i in range(values.size)])

    def fit_at(mass: float) -> Search:
        return Search.of(model_at(mass), None, fixed, parameter, blind)

    searches = at_each(fit_at, dict(enumerate(values.tolist())))
    if not searches:
        raise type(errors[0])(f"at a mass of {values[0]:g}: {errors[0]}")
    notes = next((each.blind[:1] for each in searches.values() if each.blind), ())
    hidden = bool(notes)
    statistics = {} if hidden else at_each(lambda each: each.discovery, searches)
    tested = {i: searches[i] for i in statistics}
    excesses = {i: each for i, each in tested.items() if statistics[i]}
    sparse = {i: why for i, s in excesses.items() if (why := s.why_not_asymptotic(s.best))}
    samples, failed = np.empty((0, values.size)), 0
    if toys and (sparse if optional else tested):
        samples, unfitted = _background_toys(tested, values, toys, seed, running)
        failed = toys - len(samples)
        errors.update(unfitted)
        # A mass that the toys do not cover must not count in the data either.
        statistics = {i: q for i, q in statistics.items() if i not in unfitted}
        sparse = {i: why for i, why in sparse.items() if i not in unfitted}
    expected = at_each(lambda s: _expected(s, toys, seed, running), searches if hidden else {})
    found = at_each(
        lambda s: limit_of(s, cl, limit_toys, seed, running), searches if limits else {}
    )
    reasons = {
        i: f"the local p-value needs toys: {why}" for i, why in sparse.items() if not len(samples)
    }
    reasons |= {i: f.notes[0] for i, f in found.items() if f.observed is None and not hidden}
    reasons |= {i: str(error) for i, error in errors.items()}
    settings: dict[str, Any] = {"cl": cl, "masses": values.tolist()}
    settings |= {"parameter": parameter} if parameter else {}
    return MassScan(
        values,
        None if hidden else row(statistics),
        None if hidden else row({i: each.best for i, each in searches.items()}),
        row(dict.fromkeys(sparse, True), False),
        samples,
        failed,
        tuple(found.get(i) for i in range(values.size)) if limits else (),
        provenance("mass_scan", *(s.model for s in searches.values()), seed=seed, **settings),
        tuple(reasons.get(i) for i in range(values.size)),
        not any(each.why_not_asymptotic(each.width) for each in tested.values()),
        row({i: z for i, (z, _) in expected.items()}) if hidden else None,
        row({i: bound for i, (_, bound) in expected.items()}, False) if hidden else None,
        notes,
    )


def _expected(search: Search, toys: int, seed: int, running: Running) -> tuple[float, bool]:
    """Return the expected significance, and whether it is a bound; `toys` only where needed."""
    why = search.why_not_asymptotic(1.0)
    if why and not toys:
        raise InputError(f"the expected significance needs toys: {why}")
    found = significance_of(search, toys if why else 0, seed, running)
    if found.expected is None:
        raise FitError(found.expected_reason)
    return found.expected, found.expected_is_bound


def _background_toys(
    searches: dict[int, Search], masses: Floats, toys: int, seed: int, running: Running
) -> tuple[Floats, dict[int, FitError]]:
    """Return ``q0`` for each toy and mass, and the masses at which too many toys fail.

    Those masses hold NaN. A toy that fails at any of the others is left out.
    """
    columns, fits = np.array([*searches]), [*searches.values()]
    _require_one_background(fits, masses[columns])
    block = min(each.model.block for each in fits)
    samples, errors = np.full((toys, masses.size), np.nan), {}
    samples[:, columns] = run_toys(_Toys(fits), toys, seed, block, **running).stacked["statistics"]
    for i in searches:
        try:
            require_few_failed(int(np.isnan(samples[:, i]).sum()), toys)
        except FitError as error:
            errors[i], samples[:, i] = error, np.nan
    sound = [i for i in searches if i not in errors]
    fitted = ~np.isnan(samples[:, sound]).any(axis=1) & bool(sound)
    if sound:
        require_few_failed(int((~fitted).sum()), toys)
    return samples[fitted], errors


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
        null, layout = None, None
        for model, column, start in self.fits:
            own = model.draw(rng, start, size) if model.constraints.data.size else drawn
            data = translate(
                drawn, first, model, own[:, own.shape[1] - model.constraints.data.size :]
            )
            # Models that differ in their signal alone share the fit without it.
            if null is None or layout != model.specs:
                null, layout = profile_at(model, data, start, column, np.zeros(size)), model.specs
            free = profile(model, data, null.values)
            drop = null.total - free.total
            found = np.where((free.values[:, column] > 0) & (drop > DEVIANCE_TIE), drop, 0)
            statistics.append(np.where(null.converged & free.converged, found, np.nan))
        return Outcome({"statistics": np.column_stack(statistics)})
