"""Which values of a parameter do the data allow?"""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from hepgof.arrays import Floats, as_floats, require, require_finite, whole_number
from hepgof.builders.combine import as_model
from hepgof.errors import FitError, InputError
from hepgof.fitting.covariance import rough_error
from hepgof.fitting.minimise import minimise
from hepgof.fitting.observed import ObservedFit, fit_observed
from hepgof.fitting.search import Profile
from hepgof.methods.fit import summarise
from hepgof.methods.intervals.curve import ProfileCurve, Segment
from hepgof.methods.intervals.result import Breakdown, MemberFit, ScanResult, rise_for
from hepgof.methods.measured import released
from hepgof.methods.result import provenance
from hepgof.methods.search.hypotheses import RatioToys
from hepgof.models.model import Model
from hepgof.toys.pvalues import ONE_SIGMA, tail
from hepgof.toys.runner import Running, check_toys

LEVELS = (ONE_SIGMA, 0.95, 0.9545)
RANGE = 9.0
"""The automatic range reaches this rise on both sides."""

MAX_POINTS = 100_000
TOY_POINTS = 30


def scan(
    model: Any,
    points: ArrayLike | None = None,
    *,
    parameter: str | None = None,
    fixed: Mapping[str, float | None] | None = None,
    breakdown: bool = True,
    toys: int = 0,
    seed: int = 0,
    **running: Unpack[Running],
) -> ScanResult:
    """Scan the profile likelihood of a parameter, profiling every envelope's choice too.

    The envelope is the lowest of the members' deviances plus their penalties (Dauncey,
    Kenzie, Wardle and Davies, arXiv:1408.6865). Intervals are its roots, wherever the
    `points` lie.

    Parameters
    ----------
    model, fixed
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
        rise is not unusual among them.
    seed, **running
        As for `gof`.
    """
    check_toys(toys, seed, running)
    points = TOY_POINTS if toys and points is None else points
    model = as_model(model, None, fixed)
    model, column = released(model, parameter, fixed)
    name = model.specs[column].name
    record = fit_observed(model)
    for _ in range(10):
        curve = ProfileCurve(model, column, record.best, rough_error(model, record, column))
        curve.find_valleys(record.best, RANGE)
        positions = _positions(points, curve, name)
        found = curve.evaluate(positions)
        solved = curve.segments([rise_for(cl) for cl in LEVELS])
        if curve.rises.min() > -1e-3:
            break
        # The scan has come upon a lower minimum than the fit did.
        record = fit_observed(model, start=curve.values[curve.rises.argmin()])
    else:
        raise FitError(f"the scan of {name} keeps finding lower minima")

    labels, pvalues = _labels(model), None
    if toys:
        pvalues = np.zeros(positions.size)
        for i in np.isfinite(found.total).nonzero()[0].tolist():
            task = RatioToys(model, column, found.values[i : i + 1], positions[i : i + 1])
            rises = task.run(toys, seed, (i,), running).ratios[:, 0]
            pvalues[i] = tail(rises, found.total[i] - curve.floor).pvalue
    return ScanResult(
        parameter=name,
        best=curve.centre,
        choice=model.picks(record.point),
        points=positions,
        envelope=found.total - curve.floor,
        minimum=curve.floor,
        curves={label: found.members[k][:, m] - curve.floor for label, (k, m) in labels.items()},
        winners={
            c.name: [c.members[int(i)] for i in found.values[:, model.index[c.key]]]
            for c in model.choices
        },
        solved=list(zip(LEVELS, solved, strict=True)),
        bounds=curve.bounds,
        toy_pvalues=pvalues,
        breakdown=_breakdown(model, record, curve, solved[0]) if breakdown else None,
        members=_member_fits(model, record, column, labels) if breakdown else {},
        fit=summarise(model, record),
        provenance=provenance(
            "scan", model, seed=seed if toys else None, parameter=name, toys=toys
        ),
        curve=curve,
    )


def _positions(points: ArrayLike | None, curve: ProfileCurve, name: str) -> Floats:
    if points is None or isinstance(points, Integral):
        count = whole_number(
            100 if points is None else points, "the number of points", 2, MAX_POINTS
        )
        curve.reach(RANGE)
        x, high = curve.positions, ~(curve.rises < 4 * RANGE)
        if high[0] or high[-1]:
            # The first guess went far too wide, or past the edge of the physical region.
            stretches = curve.segments([1.2 * RANGE])[0]
            x = np.clip([stretches[0].low, stretches[-1].high], x[0], x[-1])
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


def _labels(model: Model) -> dict[str, tuple[int, int]]:
    """Name each member that may be picked, with its envelope's position and its own."""
    return {
        c.members[m] if len(model.choices) == 1 else f"{c.name}: {c.members[m]}": (k, m)
        for k, c in enumerate(model.choices)
        for m in c.allowed
    }


def _breakdown(
    model: Model, record: ObservedFit, curve: ProfileCurve, stretches: list[Segment]
) -> Breakdown | None:
    def sides(stretches: list[Segment]) -> Floats:
        return np.array([curve.centre - stretches[0].low, stretches[-1].high - curve.centre])

    def frozen(model: Model) -> Floats:
        start = Profile(
            record.best.values, record.best.deviance, record.best.penalty, record.best.converged
        )
        return sides(
            ProfileCurve(model, curve.column, start, float(total.max()), nuisances).segments(
                [rise_for(ONE_SIGMA)]
            )[0]
        )

    def beyond(wide: Floats, narrow: Floats) -> tuple[float, float]:
        # Differences within the accuracy of the roots are none.
        down, up = np.sqrt(np.where(wide > narrow * (1 + 2e-4), wide**2 - narrow**2, 0)).tolist()
        return down, up

    total, nuisances = sides(stretches), model.constrained & model.support.free
    nuisances[curve.column] = False
    if not np.isfinite(total).all():
        return None
    with_choice = frozen(model) if nuisances.any() else total
    statistical = frozen(model.choose(model.picks(record.point))) if model.choices else with_choice
    none = np.zeros(2)
    return Breakdown(
        beyond(total, none),
        beyond(statistical, none),
        beyond(with_choice, statistical),
        beyond(total, with_choice),
    )


def _member_fits(
    model: Model, record: ObservedFit, column: int, labels: Mapping[str, tuple[int, int]]
) -> dict[str, MemberFit]:
    fits, block = {}, max(model.block, 32)
    for first in range(0, len(labels), block):
        these = list(labels.items())[first : first + block]
        starts = record.best.values.repeat(len(these), axis=0)
        for row, (_, (k, m)) in enumerate(these):
            starts[row, len(model.specs) + k] = m
        found = minimise(model, model.observed.repeat(len(these), axis=0), starts)
        expected = model.objective.expected(found.values)
        for row, (label, (k, m)) in enumerate(these):
            choice = model.choices[k]
            if not found.converged[row]:
                raise FitError(f"the fit with member {label!r} did not converge")
            own = {name: expected[row, model.slices[name]].copy() for name in choice.channels}
            fits[label] = MemberFit(
                choice.name,
                choice.members[m],
                float(found.values[row, column]),
                float(found.deviance[row]),
                own,
            )
    return fits
