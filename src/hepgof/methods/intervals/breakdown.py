"""The parts of an interval: what is left of it with some parameters frozen."""

from collections.abc import Mapping

import numpy as np

from hepgof.arrays import Bools, Floats
from hepgof.errors import FitError
from hepgof.fitting.observed import ObservedFit
from hepgof.methods.intervals.curve import ProfileCurve, Segment
from hepgof.methods.intervals.result import Breakdown, rise_for
from hepgof.toys.pvalues import ONE_SIGMA

RISE = rise_for(ONE_SIGMA)

RESOLUTION = 5e-6
"""Sides that differ by less than this share are equal within the accuracy of the roots.

So a part below 0.3% of the whole is 0.
"""

IMPOSSIBLE = 1e-2
"""A frozen side that is longer by this share is beyond the noise of any fit."""


def break_down(
    curve: ProfileCurve,
    record: ObservedFit,
    stretches: list[Segment],
    groups: Mapping[str, Bools] | None = None,
) -> Breakdown | None:
    """Split the 68% `stretches` of a curve, unless they are infinite. `groups` are masks."""
    problem, groups = curve.problem, groups or {}
    if not np.isfinite(rough := _sides(curve, stretches)).all():
        return None

    def frozen(held: Bools, members: bool = False) -> Floats:
        model = problem.choose(problem.picks(record.point)) if members else problem
        own = ProfileCurve(model, curve.column, record.best, float(rough.max()), held)
        return _polished(own, _sides(own, own.segments([RISE])[0]))

    nuisances = problem.constrained & problem.support.free
    nuisances[curve.column] = False
    ungrouped = nuisances & ~np.any([*groups.values()], axis=0)
    total, none = _polished(curve, rough), np.zeros(2)
    with_choice = frozen(nuisances) if nuisances.any() else total
    statistical = frozen(nuisances, members=True) if problem.choices else with_choice
    return Breakdown(
        _beyond(total, none),
        _beyond(statistical, none),
        _beyond(with_choice, statistical),
        _beyond(total, with_choice),
        {name: _beyond(total, frozen(held)) for name, held in groups.items()},
        _beyond(total, frozen(ungrouped)) if groups and ungrouped.any() else None,
        bool(problem.choices),
    )


def _sides(curve: ProfileCurve, stretches: list[Segment]) -> Floats:
    # Across a gap there is no uncertainty to split: take the stretch of the best fit.
    own = min(stretches, key=lambda x: max(x.low - curve.centre, curve.centre - x.high))
    if own.high == curve.bounds[1]:
        raise FitError(f"the interval is cut off by the upper bound, {own.high:g}")
    return np.array([curve.centre - own.low, own.high - curve.centre])


def _polished(curve: ProfileCurve, sides: Floats) -> Floats:
    """Take one more step to the roots: an error of 1e-4 in a side would be a part of 1.4%.

    The step is Newton's on ``sqrt(rise)``, with a parabola's slope. Where the side ends at
    a bound or a jump, the rise there is not near the level, and the side stays.
    """
    ends = np.clip(curve.centre + sides * [-1, 1], *curve.bounds)
    found = curve.attempt(ends)
    ratio = (found.total - curve.floor) / RISE
    return np.asarray(sides / np.sqrt(np.where(abs(ratio - 1) < 1e-3, ratio, 1)))


def _beyond(wide: Floats, narrow: Floats) -> tuple[float, float]:
    if (narrow > wide * (1 + IMPOSSIBLE)).any():
        raise FitError("the interval widens when parameters are frozen: a fit missed its minimum")
    down, up = np.sqrt(np.where(wide > narrow * (1 + RESOLUTION), wide**2 - narrow**2, 0)).tolist()
    return down, up
