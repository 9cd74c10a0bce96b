"""Which values of a parameter do the data allow?"""

from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from hepgof.arrays import Floats, as_floats, require, require_finite, whole_number
from hepgof.builders.combine import ModelLike, as_problem
from hepgof.errors import FitError, InputError
from hepgof.fitting.covariance import rough_error
from hepgof.fitting.observed import fit_observed
from hepgof.methods.fit import summarise
from hepgof.methods.intervals.breakdown import break_down
from hepgof.methods.intervals.calibration import GRID_TOYS, Calibrator, end_toys, has_few_events
from hepgof.methods.intervals.curve import ProfileCurve, Segment, half_width, unsettled
from hepgof.methods.intervals.members import fit_each_member, member_labels
from hepgof.methods.intervals.result import ScanResult, rise_for
from hepgof.methods.measured import released
from hepgof.methods.result import provenance
from hepgof.models.channel import Blind
from hepgof.toys.pvalues import ONE_SIGMA
from hepgof.toys.runner import Running, check_flags, check_toys

LEVELS = (ONE_SIGMA, 0.95, 0.9545)
RANGE = 9.0
"""The automatic range reaches this rise on both sides."""

MAX_POINTS = 100_000
POINTS, TOY_POINTS = 100, 30


def scan(
    model: ModelLike,
    points: ArrayLike | None = None,
    *,
    parameter: str | None = None,
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
    breakdown: bool = True,
    toys: int | None = None,
    seed: int = 0,
    **running: Unpack[Running],
) -> ScanResult:
    """Scan the profile likelihood of a parameter, profiling every envelope's choice too.

    The envelope is the lowest of the members' deviances plus their penalties (Dauncey,
    Kenzie, Wardle and Davies, arXiv:1408.6865). Intervals are its roots, wherever the
    `points` lie. With few events they come from toys instead. A point or a member that
    cannot be fitted is listed with its reason.

    Parameters
    ----------
    model, fixed, blind
        As for `fit`.
    points
        The values to scan, or how many (100 by default) to spread over a range that
        reaches three standard deviations on both sides.
    parameter
        By default the parameter of interest.
    breakdown
        Whether to split the uncertainty into its parts and to fit each member alone.
    toys
        With toys, the intervals are Feldman and Cousins's: at each point (30 by default)
        this many are drawn with the nuisances profiled there, and the point is kept if its
        rise is not unusual among them. Unless you list the `points`, more are added to
        enclose the intervals and to locate their ends. By default toys are used below 15
        effective events, as for `upper_limit`: 1000 a point, and 4000 or more at the ends.
        0 forces the roots of the envelope.
    seed, **running
        As for `gof`.

    Examples
    --------
    >>> result = hepgof.scan(hepgof.examples.workspace())
    >>> low, high = result.interval(0.95)
    >>> low <= result.best < high
    True
    """
    check_flags(breakdown=breakdown)
    check_toys(toys, seed, running)
    problem, column = released(as_problem(model, None, fixed, blind=blind), parameter, fixed)
    name = problem.specs[column].name
    record = fit_observed(problem, every_member=False)
    for _ in range(10):
        curve = ProfileCurve(problem, column, record.best, rough_error(problem, record, column))
        curve.find_valleys(record.best, RANGE)
        default = TOY_POINTS if toys else POINTS
        positions = _positions(default if points is None else points, curve, name)
        found = curve.attempt(positions)
        sparse = toys != 0 and has_few_events(curve, record)
        if sparse and points is None and not toys:
            found = curve.attempt(positions := _positions(TOY_POINTS, curve, name))
        solved, failures = _solve(curve)
        if curve.rises.min() > -1e-3:
            break
        # The scan has come upon a lower minimum than the fit did.
        record = fit_observed(problem, start=curve.values[curve.rises.argmin()], every_member=False)
    else:
        raise FitError(f"the scan of {name} keeps finding lower minima")

    failed, pvalues, calibration = unsettled(found), None, None
    reasons = dict.fromkeys(positions[failed].tolist(), "the fit did not converge")
    if toys or sparse:
        most = toys or end_toys(problem)
        calibrator = Calibrator(curve, toys or GRID_TOYS, most, seed, running)
        if points is None or (toys and isinstance(points, Integral)):
            calibration = calibrator.solve(positions)
        elif not toys:
            calibration = calibrator.solve(_positions(TOY_POINTS, curve, name))
        else:
            calibration = calibrator.at(positions)
        toys, pvalues = calibrator.least, calibrator.pvalues(positions)
        reasons |= calibrator.failures
    failures |= {f"{name} = {position:.6g}": reason for position, reason in reasons.items()}

    parts, labels = None, member_labels(problem)
    if breakdown and not sparse and ONE_SIGMA in solved:
        try:
            parts = break_down(curve, record, solved[ONE_SIGMA])
        except FitError as error:
            failures["the parts of the uncertainty"] = str(error)
    # Without the breakdown, only members that never win for want of any fit need a row.
    lost = {n: (k, m) for n, (k, m) in labels.items() if np.isinf(record.best.members[k][0, m])}
    width = half_width(curve, solved[ONE_SIGMA]) if ONE_SIGMA in solved else None
    floor = np.where(failed, np.nan, curve.floor)
    return ScanResult(
        parameter=name,
        best=curve.centre,
        choice=problem.picks(record.point),
        points=positions,
        envelope=found.total - floor,
        minimum=curve.floor,
        curves={label: found.members[k][:, m] - floor for label, (k, m) in labels.items()},
        winners={
            c.name: [c.members[int(i)] for i in found.values[:, problem.index[c.key]]]
            for c in problem.choices
        },
        solved=list(solved.items()),
        bounds=curve.bounds,
        toy_pvalues=pvalues,
        breakdown=parts,
        members=fit_each_member(problem, record, column, labels if breakdown else lost),
        fit=summarise(problem, record, widths={name: width}),
        provenance=provenance(
            "scan", problem, seed=seed if toys else None, parameter=name, toys=toys or 0
        ),
        calibration=calibration,
        failures=failures,
        curve=curve,
    )


def _solve(curve: ProfileCurve) -> tuple[dict[float, list[Segment]], dict[str, str]]:
    """Return the roots for the usual levels, and why any of them has none."""
    with suppress(FitError):
        return dict(zip(LEVELS, curve.segments([*map(rise_for, LEVELS)]), strict=True)), {}
    solved, failures = {}, {}
    for cl in LEVELS:
        try:
            (solved[cl],) = curve.segments([rise_for(cl)])
        except FitError as error:
            failures[f"the {100 * cl:.4g}% interval"] = str(error)
    return solved, failures


def _positions(points: ArrayLike, curve: ProfileCurve, name: str) -> Floats:
    if isinstance(points, Integral):
        count = whole_number(points, "the number of points", 2, MAX_POINTS)
        # The range then ends at the last point that could be fitted.
        with suppress(FitError):
            curve.reach(RANGE)
        x, high = curve.positions, ~(curve.rises < 4 * RANGE)
        if high[0] or high[-1]:
            # The first guess went far too wide, or past the edge of the physical region.
            x = np.clip(curve.span(1.2 * RANGE), x[0], x[-1])
        return np.linspace(x[0], x[-1], count)
    positions = np.atleast_1d(as_floats(points, "points"))
    if positions.ndim != 1 or not 0 < positions.size <= MAX_POINTS:
        raise InputError(f"points must be a list of 1 to {MAX_POINTS:,} values")
    require_finite(positions, "points", "entry")
    lowest, highest = curve.bounds
    require(
        (lowest <= positions) & (positions <= highest),
        positions,
        "points",
        f"is outside the bounds [{lowest:g}, {highest:g}] of {name!r}",
        "entry",
    )
    return positions
