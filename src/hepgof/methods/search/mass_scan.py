"""Where is the largest excess, and how often would background alone give one like it?"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike

from hepgof.arrays import Floats, as_floats, require, require_finite
from hepgof.builders.combine import ModelLike, require_same_data
from hepgof.errors import FitError, InputError
from hepgof.methods.result import provenance
from hepgof.methods.search.discovery import Z_ERROR, Aim, Background, check_weighted, may_weight
from hepgof.methods.search.hypotheses import Search
from hepgof.methods.search.limit import limit_of
from hepgof.methods.search.mass_scan_result import MassScan
from hepgof.methods.search.significance import MOST_WEIGHTED as MOST_LOCAL
from hepgof.methods.search.significance import Significance, significance_of
from hepgof.methods.search.tail import WeightedToys
from hepgof.models.channel import Blind
from hepgof.models.factors.shaped import Shaped
from hepgof.models.problem import Problem
from hepgof.toys.pvalues import require_few_failed, require_level
from hepgof.toys.runner import MAX_KEPT, Running, check_flags, check_toys

Found = TypeVar("Found")

DEFAULT_TOYS = 1000
MOST_WEIGHTED = 10_000
MAX_MASSES = 10_000


def mass_scan(
    model_at: Callable[[float], ModelLike],
    masses: ArrayLike,
    *,
    toys: int | Literal["auto"] | None = "auto",
    weighted: bool | None = None,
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
    whose largest statistic reaches that of the data. With few events the local p-values come
    from the toys too. Where plain toys run out, further ones are drawn with a signal at any
    of the masses, and weighted to stand for background alone. The largest excess, and any mass
    that those leave with a bound, then get weighted toys of their own. If the toys still fall
    short of the data, the p-value is a bound. A mass that fails is a row with its reason.

    Parameters
    ----------
    model_at
        A function from a mass to a model. For toys, all must have the same data and,
        without their signal, the same fit.
    masses
        In rising order. Steps of half the peak's width lose little.
    toys
        The exact number of toys for the global p-value, and for local ones with few events.
        With 0 those come from the formula. By default there are 1000 plain toys, and up to
        10,000 weighted ones if those run out. With None, they are run only if the formula fails.
    weighted
        As for `significance`.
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
    optional = toys is None and not weighted
    count: Any = None if isinstance(toys, str) and toys == "auto" else toys
    check_toys(count, seed, running)
    check_weighted(weighted, count)
    check_toys(limit_toys, seed, running)
    require_level(cl)
    values = read_masses(masses)
    if (kept := (count or 0) * values.size) > MAX_KEPT:
        raise InputError(f"toys times masses is {kept:,}; the limit is {MAX_KEPT:,}")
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
    # A scan for limits alone spares the toys wherever the formula is fair.
    strict = may_weight(count, weighted) and not optional
    sparse = {i: why for i, each in tested.items() if (why := each.why_toys(strict))}
    samples, failed, further = np.empty((0, values.size)), 0, None

    def aims() -> list[Aim]:
        return [Aim(max(statistics.values())), *(Aim(statistics[i], i) for i in sparse)]

    if count != 0 and (sparse if optional else tested):
        _require_one_background([*tested.values()], values[[*tested]])
        background = Background(tested, values.size, seed, running)
        if weighted:
            further, samples = background.weighted(aims(), count, MOST_WEIGHTED)
        else:
            samples, unfitted = _fitted(background.plain(count or DEFAULT_TOYS), tested)
            failed = (count or DEFAULT_TOYS) - len(samples)
            errors.update(unfitted)
            # A mass that the toys do not cover must not count in the data either.
            statistics = {i: q for i, q in statistics.items() if i not in unfitted}
            sparse = {i: why for i, why in sparse.items() if i not in unfitted}
            if statistics and may_weight(count, weighted):
                background = replace(background, searches={i: tested[i] for i in statistics})
                further = background.beyond(samples, aims(), MOST_WEIGHTED)
    expected = at_each(
        lambda s: _expected(s, count, weighted, seed, running), searches if hidden else {}
    )
    found = at_each(
        lambda s: limit_of(s, cl, limit_toys, seed, running), searches if limits else {}
    )
    lacking = {} if len(samples) or further else sparse
    reasons = {i: f"the local p-value needs toys: {why}" for i, why in lacking.items()}
    reasons |= {i: f.notes[0] for i, f in found.items() if f.observed is None and not hidden}
    reasons |= {i: str(error) for i, error in errors.items()}
    settings: dict[str, Any] = {"cl": cl, "masses": values.tolist()}
    settings |= {"parameter": parameter} if parameter else {}
    result = MassScan(
        values,
        None if hidden else row(statistics),
        None if hidden else row({i: each.best for i, each in searches.items()}),
        row(dict.fromkeys(sparse, True), False),
        samples,
        failed,
        tuple(found.get(i) for i in range(values.size)) if limits else (),
        provenance("mass_scan", *(s.problem for s in searches.values()), seed=seed, **settings),
        tuple(reasons.get(i) for i in range(values.size)),
        row({i: each.expected for i, each in expected.items()}) if hidden else None,
        row({i: each.expected_is_bound for i, each in expected.items()}, False) if hidden else None,
        notes,
        confident=True,
        label=_peak_label(next(iter(searches.values())).problem),
        weighted=further,
        expected_z_errors=(
            row({i: each.expected_error or math.nan for i, each in expected.items()})
            if hidden
            else None
        ),
    )
    if further and count is None:
        return replace(result, local_weighted=_local_toys(result, background))
    return result


def _local_toys(result: MassScan, background: Background) -> tuple[WeightedToys | None, ...]:
    """Return toys of their own for the largest excess, and for each mass that has only a bound.

    The toys of the scan are spread over all masses, so few of them serve any one.
    """
    short, levels = result.local_is_bound, np.asarray(result.statistics)
    short[result.best] |= result.local_z_errors[result.best] > Z_ERROR
    return tuple(
        background.alone(Aim(float(level), i), MOST_LOCAL) if short[i] else None
        for i, level in enumerate(levels)
    )


def _expected(
    search: Search, toys: int | None, weighted: bool | None, seed: int, running: Running
) -> Significance:
    """Return a result that holds the expected significance, by `toys` only where needed."""
    why = search.why_not_asymptotic(1.0)
    if why and toys == 0:
        raise InputError(f"the expected significance needs toys: {why}")
    found = significance_of(search, toys if why or weighted else 0, weighted, seed, running)
    if found.expected is None:
        raise FitError(found.expected_reason)
    return found


def _fitted(samples: Floats, masses: Collection[int]) -> tuple[Floats, dict[int, FitError]]:
    """Return the toys that were fitted, and those of `masses` at which too many were not.

    Those masses hold NaN. A toy that fails at any of the others is left out.
    """
    errors = {}
    for i in masses:
        try:
            require_few_failed(int(np.isnan(samples[:, i]).sum()), len(samples))
        except FitError as error:
            errors[i], samples[:, i] = error, np.nan
    sound = [i for i in masses if i not in errors]
    fitted = ~np.isnan(samples[:, sound]).any(axis=1) & bool(sound)
    if sound:
        require_few_failed(int((~fitted).sum()), len(samples))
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


def _peak_label(problem: Problem) -> str:
    """Return the label of the axis along which a peak moves. A template may be of anything."""
    for part in problem.parts:
        factors = (each for term in part.terms if term.role == "signal" for each in term.factors)
        if len(part.axes) == 1 and any(isinstance(each, Shaped) for each in factors):
            return part.axes[0].label
    return ""
