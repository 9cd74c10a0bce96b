"""The result of a scan."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from hepgof.arrays import Floats
from hepgof.errors import InputError
from hepgof.methods.fit import FitResult
from hepgof.methods.intervals.curve import ProfileCurve, Segment
from hepgof.methods.result import TRANSIENT, Provenance, Result
from hepgof.tables import Table, interval, number
from hepgof.toys.pvalues import ONE_SIGMA, require_level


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
    toy_pvalues
        At each point, the share of toys with a larger rise; None without toys.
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
    toy_pvalues: Floats | None
    breakdown: Breakdown | None
    members: dict[str, MemberFit]
    fit: FitResult
    provenance: Provenance
    curve: ProfileCurve | None = field(default=None, metadata=TRANSIENT)

    derived = ("spread",)

    def segments(self, cl: float = ONE_SIGMA) -> list[Segment]:
        """Return the stretches of the confidence region, which may be disjoint.

        Their ends are the roots of the envelope at the chi-square quantile of `cl`, or
        bounds. A loaded result holds the roots for 0.6827, 0.95 and 0.9545, and
        interpolates between its points for other levels. With toys, the ends are where
        `toy_pvalues` crosses ``1 - cl``.
        """
        rise = rise_for(cl)
        if self.toy_pvalues is not None:
            if 1 - cl <= 1 / (self.provenance.settings["toys"] + 1):
                raise InputError(f"a level of {cl:g} needs more than {1 / (1 - cl):.0f} toys")
            excess = np.sqrt(special.chdtri(1, np.maximum(self.toy_pvalues, 1e-15))) - math.sqrt(
                rise
            )
            return interpolated_segments(self.points, excess, self.bounds)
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
            try:
                stretches = self.segments(cl)
            except InputError as error:
                rows.append((f"{100 * cl:.4g}%", "-", str(error)))
                continue
            bounded = any(end in self.bounds for stretch in stretches for end in stretch)
            rows.append(
                (
                    f"{100 * cl:.4g}%",
                    " and ".join(interval(s, 4) for s in stretches),
                    "ends at a bound" * bounded,
                )
            )
        heading = [f"best value {self.best:.4g}", *self.fit.notes[self.parameter == self.fit.poi :]]
        if self.toy_pvalues is not None:
            heading.append(
                f"Feldman-Cousins intervals, {self.provenance.settings['toys']} toys a point"
            )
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
                (name, "-" * (down > 0) + number(down, 3), "+" * (up > 0) + number(up, 3))
                for name, (down, up) in vars(self.breakdown).items()
            ]
            tables.append(Table("Uncertainty", ("part", "down", "up"), parts))
        if self.members:
            fits = [
                (name, number(each.best), f"{each.deviance:.2f}")
                for name, each in self.members.items()
            ]
            note = f"Conventional systematic (the largest shift): {number(self.spread, 3)}"
            tables.append(
                Table("Members", ("member", self.parameter, "deviance"), fits, notes=[note])
            )
        return tables


def rise_for(cl: float) -> float:
    """Return the rise in deviance that bounds an interval of confidence level `cl`."""
    require_level(cl)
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
