"""Where is the largest excess, and how often would background alone give one like it?"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike

from hepgof.arrays import Floats, as_floats, require, require_finite
from hepgof.builders.combine import ModelLike, require_same_data
from hepgof.errors import FitError, InputError
from hepgof.fitting.crossings import profile_at
from hepgof.fitting.search import profile
from hepgof.methods.result import provenance
from hepgof.methods.search.hypotheses import Search
from hepgof.methods.search.limit import limit_of
from hepgof.methods.search.mass_scan_result import MassScan
from hepgof.methods.search.significance import significance_of
from hepgof.models.channel import Blind
from hepgof.models.likelihoods.sampling import Uniforms
from hepgof.models.translation import translate
from hepgof.toys.blocks import Outcome
from hepgof.toys.pvalues import DEVIANCE_TIE, require_few_failed, require_level
from hepgof.toys.runner import MAX_KEPT, Running, check_flags, check_toys, run_toys

Found = TypeVar("Found")

DEFAULT_TOYS = 1000
MAX_MASSES = 10_000


def mass_scan(
    model_at: Callable[[float], ModelLike],
    masses: ArrayLike,
    *,
    toys: int | None = DEFAULT_TOYS,
    limits: bool = True,
    cl: float = 0.95,
    limit_toys: int | None = None,
    seed: int = 0,
    parameter: str | None = None,
    fixed: Mapping[str, float | str | None] | None = None,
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
    check_flags(limits=limits)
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
        search = Search.of(model_at(mass), None, fixed, parameter, blind)
        if parameter is None and len(pois := search.problem.pois) > 1:
            raise InputError(f"name the strength to scan with parameter=: {', '.join(pois)}")
        return search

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
        provenance("mass_scan", *(s.problem for s in searches.values()), seed=seed, **settings),
        tuple(reasons.get(i) for i in range(values.size)),
        not any(each.why_not_asymptotic(each.width) for each in tested.values()),
        row({i: z for i, (z, _) in expected.items()}) if hidden else None,
        row({i: bound for i, (_, bound) in expected.items()}, False) if hidden else None,
        notes,
        confident=True,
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
    block = min(each.problem.block for each in fits)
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
    require_same_data({f"mass {m:g}": s.problem for m, s in zip(masses, searches, strict=True)})
    totals = np.array([each.null.total[0] for each in searches])
    rule = "has another fit without signal than the first, so no toy suits both: pass toys=0"
    require(abs(totals - totals[0]) < 0.01, masses, "masses", rule, "entry")


class _Toys:
    """Draws background-only toys, and fits each at every mass."""

    def __init__(self, searches: Sequence[Search]) -> None:
        self.fits = [(each.problem, each.column, each.null.values) for each in searches]

    def __call__(self, rng: Uniforms, size: int) -> Outcome:
        first, _, truth = self.fits[0]
        drawn, statistics = first.draw(rng, truth, size), []
        null, layout = None, None
        for problem, column, start in self.fits:
            data = translate(drawn, first, problem, rng)
            # Models that differ in their signal alone share the fit without it.
            if null is None or layout != problem.specs:
                null, layout = (
                    profile_at(problem, data, start, column, np.zeros(size)),
                    problem.specs,
                )
            free = profile(problem, data, null.values)
            drop = null.total - free.total
            found = np.where((free.values[:, column] > 0) & (drop > DEVIANCE_TIE), drop, 0)
            statistics.append(np.where(null.converged & free.converged, found, np.nan))
        return Outcome({"statistics": np.column_stack(statistics)})
