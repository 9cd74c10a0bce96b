"""Which values of a parameter do the data allow?"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hepgof.arrays import Floats, as_floats, require, require_finite, whole_number
from hepgof.errors import FitError, InputError, unknown
from hepgof.fitting.covariance import rough_error
from hepgof.fitting.minimise import minimise
from hepgof.fitting.record import Record, fit_observed
from hepgof.fitting.search import Profile
from hepgof.methods.curve import ProfileCurve, Segment
from hepgof.methods.fit import FitResult, summarise
from hepgof.methods.result import TRANSIENT, Provenance, Result, provenance
from hepgof.models.combine import as_model
from hepgof.models.model import Model
from hepgof.tables import Table, interval, number
from hepgof.toys.pvalues import ONE_SIGMA

LEVELS = (ONE_SIGMA, 0.95, 0.9545)
RANGE = 9.0
"""The automatic range reaches this rise on both sides."""

MAX_POINTS = 100_000


@dataclass(frozen=True)
class Breakdown:
    """Parts of the 68% interval that add in quadrature, each as ``(down, up)``.

    Attributes
    ----------
    statistical
        With the best members, and every constrained nuisance at its best value.
    choice
        What profiling the choice of members adds to that.
    systematic
        What the constrained nuisances then add.
    """

    total: tuple[float, float]
    statistical: tuple[float, float]
    choice: tuple[float, float]
    systematic: tuple[float, float]


@dataclass(frozen=True, eq=False)
class MemberFit:
    """The best fit with one member, and the best ones in the other envelopes.

    Attributes
    ----------
    best
        The value of the scanned parameter.
    expected
        The prediction in each channel of its envelope.
    """

    envelope: str
    member: str
    best: float
    deviance: float
    expected: dict[str, Floats] = field(repr=False)


@dataclass(frozen=True, eq=False, repr=False)
class ScanResult(Result):
    """The profile likelihood of one parameter.

    Attributes
    ----------
    best, choice
        The best value, and the best member of each envelope (None without one).
    points, envelope
        The values that were scanned, and the rise of the penalised deviance over its
        minimum at each. It is infinite where some rate would have to be negative.
    minimum
        The penalised deviance at the best fit.
    curves
        The same rise with each member. With several envelopes the keys are
        ``"channel: member"``, and the rest of the model stays as on the envelope.
    winners
        For each envelope, its best member at each point.
    breakdown
        The parts of the uncertainty; None if it was not asked for or is infinite.
    members
        The best fit with each member, under the keys of `curves`.
    """

    parameter: str
    best: float
    choice: dict[str, str] | None
    points: Floats
    envelope: Floats
    minimum: float
    curves: dict[str, Floats]
    winners: dict[str, list[str]]
    solved: list[tuple[float, list[Segment]]]
    bounds: tuple[float, float]
    breakdown: Breakdown | None
    members: dict[str, MemberFit]
    fit: FitResult
    provenance: Provenance
    curve: ProfileCurve | None = field(default=None, metadata=TRANSIENT)

    def segments(self, cl: float = ONE_SIGMA) -> list[Segment]:
        """Return the stretches of the confidence region, which may be disjoint.

        Their ends are the roots of the envelope at the chi-square quantile of `cl`, or
        bounds. A loaded result holds the roots for 0.6827, 0.95 and 0.9545, and
        interpolates between its points for other levels.
        """
        rise = rise_for(cl)
        for level, stretches in self.solved:
            if math.isclose(level, cl, abs_tol=1e-9):
                return stretches
        if self.curve:
            return self.curve.segments([rise])[0]
        return interpolated_segments(
            self.points, np.sqrt(np.maximum(self.envelope, 0)) - math.sqrt(rise), self.bounds
        )

    def interval(self, cl: float = ONE_SIGMA) -> tuple[float, float]:
        """Return ``(low, high)``, the outermost ends of the `segments`."""
        stretches = self.segments(cl)
        return stretches[0].low, stretches[-1].high

    @property
    def spread(self) -> float | None:
        """The conventional systematic: the largest shift of `best` among the members."""
        return max((abs(each.best - self.best) for each in self.members.values()), default=None)

    def tables(self) -> list[Table]:
        """Return the intervals, the parts of the uncertainty, and the members."""
        rows = []
        for cl in (ONE_SIGMA, 0.95):
            stretches = self.segments(cl)
            bounded = any(end in self.bounds for stretch in stretches for end in stretch)
            rows.append(
                (
                    f"{100 * cl:.4g}%",
                    " and ".join(interval(s, 4) for s in stretches),
                    "ends at a bound" * bounded,
                )
            )
        heading = [f"best value {self.best:.4g}", *self.fit.notes[self.parameter == self.fit.poi :]]
        tables = [
            Table(
                f"Scan of {self.parameter}",
                ("level", "interval", ""),
                rows,
                heading,
                text_columns=(0, 1, 2),
            )
        ]
        if self.breakdown:
            parts = [
                (name, f"-{number(down, 3)}", f"+{number(up, 3)}")
                for name, (down, up) in vars(self.breakdown).items()
            ]
            tables.append(Table("Uncertainty", ("part", "down", "up"), parts))
        if self.members:
            fits = [
                (name, number(each.best), f"{each.deviance:.2f}")
                for name, each in self.members.items()
            ]
            note = f"Conventional systematic (the largest shift among the members): {number(self.spread, 3)}"
            tables.append(
                Table("Members", ("member", self.parameter, "deviance"), fits, notes=[note])
            )
        return tables


def rise_for(cl: float) -> float:
    """Return the rise in deviance that bounds an interval of confidence level `cl`."""
    if not 0 < cl < 1:
        raise InputError(f"a confidence level lies between 0 and 1, not {cl!r}")
    return float(special.chdtri(1, 1 - cl))


def interpolated_segments(
    points: Floats, excess: Floats, bounds: tuple[float, float]
) -> list[Segment]:
    """Return the stretches in which `excess` is not positive, linear between `points`."""
    order = np.argsort(points)
    points, excess = points[order], np.minimum(excess[order], 1e30)
    inside = excess <= 0
    if not inside.any() or any(
        inside[end] and points[end] != bound for end, bound in zip((0, -1), bounds, strict=True)
    ):
        raise InputError(
            f"the points from {points[0]:g} to {points[-1]:g} do not enclose this interval"
        )
    left = (inside[1:] != inside[:-1]).nonzero()[0]
    ends = points[left] + np.diff(points)[left] * excess[left] / (excess[left] - excess[left + 1])
    edges = [bounds[0]] * int(inside[0]) + ends.tolist() + [bounds[1]] * int(inside[-1])
    return [Segment(*pair) for pair in zip(edges[::2], edges[1::2], strict=True)]


def scan(
    model: Any,
    points: ArrayLike | None = None,
    *,
    parameter: str | None = None,
    fixed: Mapping[str, float | None] | None = None,
    breakdown: bool = True,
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
    """
    model = as_model(model, None, fixed)
    model, column = released(model, parameter, fixed)
    name = model.specs[column].name
    record = fit_observed(model)
    for _ in range(10):
        curve = ProfileCurve(model, column, record.best, rough_error(model, record, column))
        positions = _positions(points, curve, name)
        found = curve.evaluate(positions)
        solved = curve.segments([rise_for(cl) for cl in LEVELS])
        if curve.rises.min() > -1e-3:
            break
        # The scan has come upon a lower minimum than the fit did.
        record = fit_observed(model, start=curve.values[curve.rises.argmin()])
    else:
        raise FitError(f"the scan of {name} keeps finding lower minima")

    labels = _labels(model)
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
        breakdown=_breakdown(model, record, curve, solved[0]) if breakdown else None,
        members=_member_fits(model, record, column, labels) if breakdown else {},
        fit=summarise(model, record),
        provenance=provenance("scan", model, parameter=name),
        curve=curve,
    )


def released(
    model: Model, parameter: str | None, fixed: Mapping[str, float | None] | None
) -> tuple[Model, int]:
    """Return the model with a parameter (by default that of interest) floating, and its column."""
    name = parameter or model.poi
    if name is None:
        raise InputError(
            "the model has no parameter of interest: add a signal, or name a parameter"
        )
    if name not in model.parameters:
        raise unknown("parameter", name, model.parameters)
    column = model.index[name]
    if (fixed or {}).get(name) is not None:
        raise InputError(f"{name!r} cannot be both measured and fixed")
    if model.fixed[column] and model.blind.any() and name not in (fixed or {}):
        raise InputError(
            f"{name!r} is held fixed because the signal region is blind: there is nothing to "
            "measure"
        )
    model = model.fix({name: None}) if model.fixed[column] else model
    if not model.support.free[column]:
        raise InputError(f"{name!r} acts on no bin that is used")
    if len(model.choices) and not all(
        name in own or not any(name in o for o in c.own) for c in model.choices for own in c.own
    ):
        raise InputError(
            f"{name!r} belongs to only some members of an envelope: fix the member with "
            "Model.choose"
        )
    return model, column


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
    low, high = curve.bounds
    require(
        (low <= positions) & (positions <= high),
        positions,
        "points",
        f"is outside the bounds [{low:g}, {high:g}] of {name!r}",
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
    model: Model, record: Record, curve: ProfileCurve, stretches: list[Segment]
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
    model: Model, record: Record, column: int, labels: Mapping[str, tuple[int, int]]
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
