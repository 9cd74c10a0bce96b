"""Do the channels agree on the value of a parameter?"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Unpack

import numpy as np

from hepgof import stats
from hepgof.arrays import as_floats
from hepgof.builders.combine import ModelLike, as_problem
from hepgof.errors import FitError, InputError
from hepgof.fitting.covariance import rough_error
from hepgof.fitting.crossings import profile_at
from hepgof.fitting.observed import ObservedFit, fit_observed
from hepgof.fitting.search import Profile
from hepgof.methods.intervals.curve import ProfileCurve
from hepgof.methods.intervals.members import DENSE
from hepgof.methods.notes import at_bounds, describe
from hepgof.methods.regions.compatible import Compatibility
from hepgof.methods.regions.drops import Freedom, Refits
from hepgof.methods.regions.splitting import Split, find_groups, tied
from hepgof.methods.result import provenance
from hepgof.models.channel import Blind
from hepgof.models.problem import Problem
from hepgof.tables import listed
from hepgof.toys.runner import Running, check_toys

CLEAR = 2.0
"""A bound this many errors away stops 2% of a group's fits, and the chi-square still holds."""


def compatibility(
    model: ModelLike,
    *,
    parameter: str | Sequence[str] | None = None,
    groups: Mapping[str, str | Iterable[str]] | None = None,
    bounds: tuple[float, float] | None = None,
    toys: int = 1000,
    seed: int = 0,
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
    **running: Unpack[Running],
) -> Compatibility:
    """Test one value of a parameter for each channel against a common one.

    All other parameters stay shared, as in Combine's ``ChannelCompatibilityCheck``. The
    statistic is the fall of the minimum deviance, with the penalties of envelopes, when the
    parameter is split. Toys are drawn from the common fit, and each is fitted both ways.

    Parameters
    ----------
    model
        As for `fit`.
    parameter
        By default the parameter of interest. If it is fixed, the channels are tested against
        that value. If it has a constraint, that applies to the common value alone. A channel
        in which it acts on no visible bin gets no value. A list of strengths moves as one, which
        gives each category an overall strength. Any other strength stays shared, and floats.
    groups
        Channels that share a value, by name or regular expression, as in
        ``{"2018": ".*_2018"}``. Each of the others keeps its own, but for a control region
        whose free yields would absorb it, as in a transfer factor or ABCD. That shares the value
        of the purest channel that it serves.
    bounds
        The range of the parameter in all fits; by default its own, as in Combine. A bound of 0
        hides a deficit, so pass ``(-np.inf, np.inf)`` to see one. No visible bin's rate goes
        below 0 in either case, and the toys allow for both limits.
    fixed, blind
        As for `fit`.
    toys, seed, **running
        As for `gof`.

    Examples
    --------
    >>> signal, background = ([50], [0, 1]), ([100], [0, 1])
    >>> model = hepgof.combine(
    ...     hepgof.from_histograms(background, ([n], [0, 1]), signal=signal, name=year)
    ...     for year, n in (("2017", 150), ("2018", 220))
    ... )
    >>> result = hepgof.compatibility(model, toys=200)
    >>> {year: round(value, 2) for year, value in result.values.items()}, result.pvalue < 0.01
    ({'2017': 1.0, '2018': 2.4}, True)
    """
    check_toys(toys, seed, running)
    problem, name = _common(as_problem(model, None, fixed, blind=blind), parameter, bounds)
    record = fit_observed(problem)
    rates = problem.objective.expected(record.best.values)[0]
    split = Split.of(problem, name, find_groups(problem, name, groups, rates))
    apart = fit_observed(split.problem, start=split.starts(record.best.values)[0])

    freedom, used = Freedom(split.problem), problem.support.used
    rank = freedom.rank(used)
    ndof = rank - Freedom(problem).rank(used)
    if ndof < 1:
        raise InputError(
            f"a value of {name!r} for each of {listed([*split.groups])} adds no freedom to the "
            "fit: it takes two channels or groups that measure it, control regions aside"
        )
    columns = dict(zip(split.groups, split.columns.tolist(), strict=True))
    # A strength beside a free yield in a single bin, say, would only show where it started.
    open_ = [group for group, column in columns.items() if freedom.rank(used, column) == rank]
    notes = [f"No value for {listed(open_)}: other free parameters can take its place."] * bool(
        open_
    )
    columns = {group: column for group, column in columns.items() if group not in open_}
    values = {group: float(apart.point[column]) for group, column in columns.items()}
    intervals = {g: _interval(split.problem, apart, c, g, notes) for g, c in columns.items()}
    column = problem.column(name)
    floats, resting = not problem.fixed[column], at_bounds(split.problem, apart.point)

    shared = (poi for poi in problem.pois if poi != name and not problem.fixed[problem.index[poi]])
    others = {poi: float(apart.point[split.problem.index[poi]]) for poi in shared}

    refits = Refits(problem, _inside(problem, record, column) if floats else record.best, split)
    statistic = max(float(record.best.total[0] - apart.best.total[0]), 0.0)
    samples = refits.toys(toys, seed, **running)[:, 0]
    reason = _not_chi_square(problem, record, column, split.groups, values, intervals)
    return Compatibility(
        parameter=name,
        values=values,
        intervals=intervals,
        groups=split.groups,
        others=others,
        common=float(record.point[column]),
        common_interval=_interval(problem, record, column, "all", notes) if floats else None,
        fixed=not floats,
        bounds=(problem.specs[column].low, problem.specs[column].high),
        at_bound=tuple(g for g, c in columns.items() if split.problem.specs[c].name in resting),
        statistic=statistic,
        ndof=ndof,
        asymptotic_pvalue=None if reason else float(stats.chi2_pvalue(statistic, ndof)),
        samples=samples,
        failed=toys - samples.size,
        reason=reason,
        heading=describe(problem, record.point),
        notes=tuple(notes),
        provenance=provenance(
            "compatibility", problem, seed=seed, parameter=name, groups=_plain(split.groups)
        ),
    )


def _inside(problem: Problem, record: ObservedFit, column: int) -> Profile:
    """Return the fit to draw toys from: with the parameter at least one error from its bounds.

    On a bound many toys tie at 0, so a value that lies there by chance gives too small a p-value.
    """
    low, high = (each[column] for each in problem.limits[:2])
    room = min(rough_error(problem, record, column), (high - low) / 2)
    value = np.clip(record.best.values[:, column], low + room, high - room)
    if value[0] == record.point[column]:
        return record.best
    moved = profile_at(problem, problem.observed, record.best.values, column, value)
    return moved if moved.converged[0] else record.best


def _plain(groups: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    return {name: [*channels] for name, channels in groups.items()}


def _common(
    problem: Problem, parameter: str | Sequence[str] | None, bounds: tuple[float, float] | None
) -> tuple[Problem, str]:
    """Return the model with the parameter as a coordinate within its bounds, and its name."""
    if isinstance(parameter, Sequence) and not isinstance(parameter, str):
        problem, parameter = tied(problem, parameter)
    if (name := problem.poi if parameter is None else parameter) is None:
        raise InputError("the model has no parameter of interest: name one with parameter=")
    spec = problem.specs[problem.column(name)]
    if spec.hidden:
        raise InputError(
            f"most of the signal of {name!r} is blind: unblind it, or pass "
            f"fixed={{{name!r}: None}} to compare what the visible bins say"
        )
    ends = as_floats((spec.low, spec.high) if bounds is None else bounds, "bounds")
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise InputError(f"{name!r} needs a range to move in, as bounds=(low, high), not {ends}")
    if spec.stride < np.inf and not np.isfinite(ends).all():
        raise InputError(
            f"the bounds of {name!r} must be finite: the fit searches all between them"
        )
    if spec.fixed and not ends[0] <= spec.start <= ends[1]:
        raise InputError(f"{name!r} is fixed at {spec.start:g}, outside its range: pass bounds=")
    for choice in problem.choices:
        if len({name in own for own in choice.own}) > 1:
            raise InputError(f"{name!r} belongs to some members of an envelope: choose one first")
    problem = problem.within(name, *ends.tolist())
    return problem.variant(choices=tuple(each.without([name]) for each in problem.choices)), name


def _interval(
    problem: Problem, record: ObservedFit, column: int, label: str, notes: list[str]
) -> tuple[float, float] | None:
    """Return the outer ends of where the profile has risen by less than 1, or add to `notes`."""
    curve = ProfileCurve(problem, column, record.best, rough_error(problem, record, column))
    try:
        curve.find_valleys(record.best, 1.0)
        (stretches,) = curve.segments([1.0])
    except FitError as error:
        notes.append(f"No interval for {label}: {error}.")
        return None
    return stretches[0].low, stretches[-1].high


def _not_chi_square(
    problem: Problem,
    record: ObservedFit,
    column: int,
    groups: Mapping[str, Sequence[str]],
    values: Mapping[str, float],
    intervals: Mapping[str, tuple[float, float] | None],
) -> str | None:
    """Say why Wilks' theorem fails, if it does."""
    spec, common = problem.specs[column], record.point[column]
    room = min(common - spec.low, spec.high - common)
    rates, slopes = (x[0] for x in problem.objective.jacobian(record.best.values, np.r_[column]))
    for group, ends in intervals.items():
        if ends is None or not CLEAR * max(abs(end - values[group]) for end in ends) < room:
            return f"{spec.name} is within {CLEAR:g} errors of a bound in {group}"
        bins = np.concatenate([np.r_[problem.cells[channel]] for channel in groups[group]])
        if (bins := bins[(problem.counted & problem.support.used)[bins]]).size:
            # The score is as skewed as a Poisson count of second^3 / third^2 events.
            events = np.maximum(rates[bins], 1e-100)
            second, third = (events @ abs(slopes[0, bins] / events) ** k for k in (2, 3))
            if not second > DENSE ** (1 / 3) * third ** (2 / 3):
                return f"{spec.name} rests on under {DENSE} events in {group}"
    return None
