"""How far each nuisance moves a parameter."""

import math
from collections.abc import Mapping

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.builders.combine import ModelLike, as_problem
from hepgof.errors import FitError
from hepgof.fitting.covariance import rough_error
from hepgof.fitting.minimise import AGREEMENT
from hepgof.fitting.observed import ObservedFit, fit_observed
from hepgof.methods.asimov import asimov
from hepgof.methods.fit import describe
from hepgof.methods.impacts.nuisances import Groups, find_groups, find_nuisances
from hepgof.methods.impacts.refits import Refits
from hepgof.methods.impacts.result import Impact, Impacts
from hepgof.methods.intervals.breakdown import RISE, break_down
from hepgof.methods.intervals.calibration import has_few_events
from hepgof.methods.intervals.curve import ProfileCurve
from hepgof.methods.intervals.result import Breakdown
from hepgof.methods.measured import measured, released
from hepgof.methods.result import provenance
from hepgof.methods.uncertainties import Uncertainties
from hepgof.models.channel import Blind
from hepgof.models.model import Model
from hepgof.models.problem import Problem
from hepgof.toys.runner import check_flags

CHOICE = "choice of function"
SHIFTS = "down", "up", "pre-fit down", "pre-fit up"

MAX_ROUNDS = 10
"""Each round starts from a lower minimum than the last, and a second is rare."""


def impacts(
    model: ModelLike,
    *,
    parameter: str | None = None,
    groups: Groups = None,
    bounded: bool = False,
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
) -> Impacts:
    """Rank the nuisances by how far they move a parameter, and split its interval by group.

    Each nuisance is held at its fitted value plus and minus its error, and all else is
    refitted, the choice in every envelope included. Its impacts are the shifts of the
    parameter. The pre-fit impacts take the width of its constraint for the error.

    Errors are those of `fit`. A nuisance that rests at a bound, or has no parabola, is held
    where its profile rises by 1 instead, and none is held past a bound. Free normalisations
    and other strengths are ranked too. Fixed parameters are not, and nor are the coefficients
    of background functions, whose effect is part of the statistical uncertainty.

    The impact of a group, and that of the choice of function, is its part of the `Breakdown`.

    Parameters
    ----------
    model, fixed
        As for `fit`. Pass ``asimov(model, fixed={"mu": 1})`` for expected impacts.
    parameter
        By default the parameter of interest.
    groups
        The nuisances in each group, as in ``{"jets": ["JER", "JES*"]}``. Each text is read as
        a name or a datacard's group, else as a wildcard, and else as a regular expression.
        A list makes a group of each text. By default the groups are a datacard's own.
    bounded
        Whether a strength keeps its bounds, as in cabinetry and Combine. By default one that
        lies within an error of the best value is lifted, since it would cut the shifts off.
    blind
        As for `fit`. If the signal is blind, the impacts are those on Asimov data with a
        strength of 1.

    Examples
    --------
    >>> lumi, rate = Floating(1, error=0.02, name="lumi"), Floating(1, error=0.1, name="rate")
    >>> background = hepgof.Sample(([100], [0, 1]), scale=lumi * rate)
    >>> model = hepgof.from_histograms(background, ([130], [0, 1]), signal=([10], [0, 1]))
    >>> [(row.name, round(row.up, 2)) for row in hepgof.impacts(model).rows]
    [('rate', -1.0), ('lumi', -0.2)]
    >>> round(hepgof.impacts(model, groups={"all": "*"}).breakdown.groups["all"][1], 1)
    1.0
    """
    check_flags(bounded=bounded)
    given = problem = as_problem(model, None, fixed, blind=blind)
    name, notes = measured(problem, parameter, fixed), []
    if hidden := [spec.name for spec in problem.specs if spec.hidden]:
        problem = as_problem(asimov(Model(problem), dict.fromkeys(hidden, 1.0)))
        notes.append(f"the signal is blind, so these are expected for {' = '.join(hidden)} = 1")
    problem, column = released(problem, name, fixed)
    record = fit_observed(problem)
    if not bounded and (wider := _lifted(problem, record, column)):
        low, high = (bound[column] for bound in problem.limits[:2])
        notes.append(f"{name} may leave its range [{low:g}, {high:g}], which would cut off shifts")
        problem, record = wider, fit_observed(wider, start=record.point)

    for _ in range(MAX_ROUNDS):
        nuisances = find_nuisances(problem, record.point, column)
        masks = find_groups(problem, nuisances, groups)
        refits = Refits(problem, record, column)
        rows, failures = _rank(refits, record, nuisances.nonzero()[0])
        if refits.lowest[1] > -AGREEMENT:
            break
        record = fit_observed(problem, start=refits.lowest[0])
    else:
        raise FitError(f"the refits for the impacts on {name} keep finding lower minima")

    try:
        breakdown, caveats = _split(problem, record, column, masks)
    except FitError as error:
        breakdown, caveats, failures["the parts of the uncertainty"] = None, [], str(error)
    members = {
        group: [problem.specs[i].name for i in np.flatnonzero(mask)]
        for group, mask in masks.items()
    }
    return Impacts(
        parameter=name,
        best=float(record.point[column]),
        rows=sorted(rows + _parts(problem, breakdown, members), key=lambda row: -row.size),
        breakdown=breakdown,
        groups=members,
        expected=bool(hidden),
        notes=(*notes, *caveats, *describe(problem, record.point)[name == problem.poi :]),
        failures=failures,
        provenance=provenance(
            "impacts", given, parameter=name, groups=members, bounded=bool(bounded)
        ),
    )


def _lifted(problem: Problem, record: ObservedFit, column: int) -> Problem | None:
    """Return the model without a strength's bounds that are within an error of its value."""
    spec, best = problem.specs[column], record.point[column]
    # The range of a peak's position is where it is looked for.
    if spec.name not in problem.pois or spec.stride < math.inf:
        return None
    error = rough_error(problem, record, column)
    low = -math.inf if best - error < spec.low else spec.low
    high = math.inf if best + error > spec.high else spec.high
    return None if (low, high) == (spec.low, spec.high) else problem.within(spec.name, low, high)


def _rank(
    refits: Refits, record: ObservedFit, columns: Ints
) -> tuple[list[Impact], dict[str, str]]:
    """Return the row of each nuisance in `columns`, and why any shift is missing."""
    problem, values = refits.problem, record.point[columns]
    names = [problem.specs[i].name for i in columns]
    quoted = Uncertainties(problem, record, {}).every_error if names else {}
    errors = np.array([quoted[name] for name in names], dtype=np.float64)
    centres, widths, sides = (each[columns] for each in _constraints(problem))
    wanted = values[:, None] + np.hstack([np.outer(errors, [-1, 1]), sides])
    if (profiled := np.isnan(errors) | refits.resting[columns]).any():
        wanted[profiled, :2] = refits.one_sigma(columns[profiled])
        errors[profiled] = abs(wanted[:, :2] - values[:, None])[profiled].max(axis=1)
    positions = np.clip(wanted, *(bound[columns, None] for bound in problem.limits[:2]))

    shifts = np.where(positions == values[:, None], 0.0, np.nan)
    row, side = (np.isnan(shifts) & ~np.isnan(positions)).nonzero()
    found = refits(columns[row], positions[row, side])
    good = found.converged & np.isfinite(found.rise)
    shifts[row[good], side[good]] = found.value[good] - record.point[refits.column]

    failures = {
        f"{names[i]}, {SHIFTS[k]}": "its profile was not found to rise by 1"
        for i, k in np.argwhere(np.isnan(positions[:, :2]))
    }
    for i, k, rise in zip(row[~good], side[~good], found.rise[~good], strict=True):
        cause = "the data are impossible" if np.isinf(rise) else "the fit did not converge"
        failures[f"{names[i]}, {SHIFTS[k]}"] = f"{cause} at {positions[i, k]:.6g}"
    remarks = np.select(
        [
            np.isnan(shifts[:, :2]).any(axis=1),
            refits.resting[columns],
            profiled,
            (abs(wanted - positions) > 0)[:, :2].any(axis=1),
        ],
        ["not fitted", "rests at a bound", "error from its profile", "held at a bound"],
        "",
    )
    table = np.column_stack(
        [shifts[:, [1, 0, 3, 2]], values, errors, (values - centres) / widths, errors / widths]
    )
    numbers = np.where(np.isnan(table), None, table).tolist()  # type: ignore[call-overload]
    rows = zip(names, numbers, remarks.tolist(), strict=True)
    return [Impact(name, "nuisance", *(*own, remark)) for name, own, remark in rows], failures


def _constraints(problem: Problem) -> tuple[Floats, Floats, Floats]:
    """Return the centre, the width and the steps down and up of each entry; NaN if it is free."""
    own, table = problem.constraints, np.full((4, problem.start.size), np.nan)
    below, above = (np.where(own.poisson, own.widths, each) for each in (own.size, own.above))
    table[:, own.columns] = own.centres, own.widths, -below, above
    return table[0], table[1], table[2:].T


def _split(
    problem: Problem, record: ObservedFit, column: int, groups: Mapping[str, Bools]
) -> tuple[Breakdown, list[str]]:
    """Return the parts of the interval, and what a reader must know about them."""
    curve = ProfileCurve(problem, column, record.best, rough_error(problem, record, column))
    curve.find_valleys(record.best, RISE)
    (stretches,) = curve.segments([RISE])
    if (breakdown := break_down(curve, record, stretches, groups)) is None:
        raise FitError("the interval is infinite")
    caveats = {
        "the interval has several stretches: the parts are of the best one": len(stretches) > 1,
        "the lower bound cuts off the interval and its parts": stretches[0].low == curve.bounds[0],
        "the events are few: the parts are of a rise of 1, which need not cover 68%": (
            has_few_events(curve, record)
        ),
    }
    return breakdown, [text for text, applies in caveats.items() if applies]


def _parts(
    problem: Problem, breakdown: Breakdown | None, groups: Mapping[str, object]
) -> list[Impact]:
    """Return the rows of the groups, and that of the choice if there is an envelope."""
    kinds = [(name, "group") for name in groups] + [(CHOICE, "choice")] * bool(problem.choices)
    if breakdown is None:
        return [Impact(name, kind, None, None, remark="not fitted") for name, kind in kinds]
    sides = [*breakdown.groups.values(), breakdown.choice]
    pairs = zip(kinds, sides, strict=False)
    return [Impact(name, kind, up, 0.0 - down) for (name, kind), (down, up) in pairs]
