"""How far each nuisance moves a parameter."""

from collections.abc import Mapping

import numpy as np

from hepgof.arrays import Bools
from hepgof.builders.combine import ModelLike, as_problem
from hepgof.errors import FitError
from hepgof.fitting.covariance import rough_error
from hepgof.fitting.minimise import AGREEMENT
from hepgof.fitting.observed import ObservedFit, fit_observed
from hepgof.methods.asimov import asimov
from hepgof.methods.impacts.bounds import lift_bounds
from hepgof.methods.impacts.nuisances import Groups, find_groups, find_nuisances
from hepgof.methods.impacts.refits import Refits
from hepgof.methods.impacts.result import Impact, Impacts
from hepgof.methods.impacts.shifts import shift_each
from hepgof.methods.intervals.breakdown import RISE, break_down
from hepgof.methods.intervals.calibration import has_few_events
from hepgof.methods.intervals.curve import ProfileCurve
from hepgof.methods.intervals.result import Breakdown
from hepgof.methods.measured import measured, released
from hepgof.methods.notes import describe
from hepgof.methods.result import provenance
from hepgof.models.channel import Blind
from hepgof.models.model import Model
from hepgof.models.problem import Problem
from hepgof.toys.runner import check_flags

CHOICE = "choice of function"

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
        the 68% interval reaches is lifted, since it would cut the shifts off, unless the
        strength then falls until an empty bin expects nothing.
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
    if not bounded:
        problem, record, lifted = lift_bounds(problem, record, column)
        notes += lifted

    for _ in range(MAX_ROUNDS):
        nuisances = find_nuisances(problem, record.point, column)
        masks = find_groups(problem, nuisances, groups)
        refits = Refits(problem, record, column)
        rows, failures = shift_each(refits, record, nuisances.nonzero()[0])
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
