"""The result of a scan."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from hepgof.arrays import Floats
from hepgof.errors import FitError, InputError
from hepgof.methods.fit import FitResult
from hepgof.methods.intervals.calibration import Calibration
from hepgof.methods.intervals.curve import ProfileCurve, Segment
from hepgof.methods.intervals.members import MemberFit
from hepgof.methods.result import TRANSIENT, Provenance, Result, since
from hepgof.tables import Table, error_text, failure_table, interval, rounded, supported
from hepgof.toys.pvalues import ONE_SIGMA, require_level

CLEAR = 3
"""A p-value this many Monte-Carlo errors from a level is not on that side of it by chance."""


@dataclass(frozen=True)
class Breakdown:
    """Parts of the 68% interval, each as the distances ``(down, up)`` from the best value.

    Every interval is found from the roots of a profile, and a part is the difference in
    quadrature between two of them, each side apart. Freezing parameters at their best values
    can only raise a profile, so no difference is negative: one that is shows a missed minimum,
    and there is then no breakdown.

    Attributes
    ----------
    total
        With everything profiled. Its square is the sum of those of the next three.
    statistical
        With the best members, and every constrained nuisance at its best value. Free
        normalisations and the coefficients of shapes still float.
    choice
        What profiling the choice of members adds to that.
    systematic
        What the constrained nuisances then add.
    groups
        What `total` loses when one group of nuisances alone is frozen. These add up to
        `systematic` only if the fit correlates no two groups, and none holds a free parameter.
    ungrouped
        The same for the constrained nuisances in none of the groups; None without either.
    has_envelope
        Whether there are members to choose from. False in a file of format 1.

    Examples
    --------
    >>> signal, data = ([10], [0, 1]), ([130], [0, 1])
    >>> background = hepgof.Sample(([100], [0, 1]), scale=Floating(1, error=0.1, name="norm"))
    >>> breakdown = hepgof.scan(hepgof.from_histograms(background, data, signal=signal)).breakdown
    >>> round(breakdown.statistical[1], 1), round(breakdown.systematic[1], 1)
    (1.2, 1.0)
    """

    total: tuple[float, float]
    statistical: tuple[float, float]
    choice: tuple[float, float]
    systematic: tuple[float, float]
    groups: dict[str, tuple[float, float]] = field(default_factory=dict, metadata=since(2))
    ungrouped: tuple[float, float] | None = field(default=None, metadata=since(2))
    has_envelope: bool = field(default=False, metadata=since(2))

    def parts(self) -> list[tuple[str, tuple[float, float]]]:
        """Return each part with its label: those that add up, and then the groups."""
        choice = ["choice"] * (self.has_envelope or any(self.choice))
        named = [(n, getattr(self, n)) for n in ("total", "statistical", *choice, "systematic")]
        named += [(f"{name} (group)", sides) for name, sides in self.groups.items()]
        return [*named, ("in no group", self.ungrouped)] if self.ungrouped else named

    def table(self, error: float | None) -> Table:
        """Return the parts, rounded as a value with this `error` is."""

        def text(sign: str, distance: float) -> str:
            return sign + rounded(distance, error, 1) if distance else "0"

        rows = [(name, text("-", down), text("+", up)) for name, (down, up) in self.parts()]
        notes = [
            "The parts above the groups add in quadrature to the total.",
            "A group's part is what freezing it alone removes: correlated groups do not add up.",
        ]
        return Table("Uncertainty", ("part", "down", "up"), rows, notes=notes * bool(self.groups))


@dataclass(frozen=True, eq=False, repr=False)
class ScanResult(Result):
    """The profile likelihood of one parameter.

    Attributes
    ----------
    best, choice
        The best value, and the best member of each envelope (None without one).
    points, envelope
        The values that were scanned, and the rise of the penalised deviance over its
        minimum at each. It is infinite where some rate would have to be negative, and NaN
        where the fit failed.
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
        The parts of the uncertainty, in the stretch around `best`. None if it was not asked
        for, is infinite, or would rest on Wilks' theorem where the events are too few.
    members
        The best fit with each member, under the keys of `curves`.
    calibration
        The values at which toys were thrown to find the intervals; None without toys.
    failures
        The points and other parts that could not be fitted, each with the reason.

    Examples
    --------
    >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
    >>> model = hepgof.from_histograms(background, data, signal=signal)
    >>> result = hepgof.scan(model)
    >>> round(result.best, 2), [round(end, 1) for end in result.interval(0.95)]
    (3.0, [0.9, 5.4])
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
    calibration: Calibration | None = field(default=None, metadata=since(2))
    failures: dict[str, str] = field(default_factory=dict, metadata=since(2))
    curve: ProfileCurve | None = field(default=None, metadata=TRANSIENT)

    derived = ("spread",)

    def segments(self, cl: float = ONE_SIGMA) -> list[Segment]:
        """Return the stretches of the confidence region, which may be disjoint.

        Their ends are the roots of the envelope at the chi-square quantile of `cl`, or
        bounds. A loaded result holds the roots for 0.6827, 0.95 and 0.9545, and
        interpolates between its points for other levels. With toys, the ends are where
        the toys' p-value crosses ``1 - cl``, and a gap that their noise could have made is closed.
        """
        rise = rise_for(cl)
        if self.toy_pvalues is not None:
            if 1 - cl <= 1 / (self.provenance.settings["toys"] + 1):
                raise InputError(f"a level of {cl:g} needs more than {1 / (1 - cl):.0f} toys")
            points, pvalues, errors = self._toys(self.toy_pvalues)
            found = interpolated_segments(points, _sigmas(pvalues) - math.sqrt(rise), self.bounds)
            return _joined(found, points[pvalues + CLEAR * errors < 1 - cl])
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

    def interval_errors(self, cl: float = ONE_SIGMA) -> tuple[float, float] | None:
        """Return the Monte-Carlo errors of the ends of `interval`; None without toys.

        An end at a bound has none. One between distant points has their distance in its error.

        Examples
        --------
        >>> model = hepgof.measurements([9.0, 11.0], errors=2**0.5)
        >>> max(hepgof.scan(model, toys=1000).interval_errors()) < 0.1
        True
        """
        if self.toy_pvalues is None:
            return None
        low, high = (self._end_error(end, cl) for end in self.interval(cl))
        return low, high

    def _toys(self, pvalues: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the points that have a p-value, in rising order, with it and its error."""
        if own := self.calibration:
            points, pvalues, errors = own.points, own.pvalues, own.errors
        else:
            points = self.points
            errors = np.sqrt(pvalues * (1 - pvalues) / self.provenance.settings["toys"])
        order = np.argsort(points)
        order = order[~np.isnan(pvalues[order])]
        return points[order], pvalues[order], errors[order]

    def _end_error(self, end: float, cl: float) -> float:
        if self.toy_pvalues is None or end in self.bounds:
            return 0.0
        x, pvalues, errors = self._toys(self.toy_pvalues)
        level = math.sqrt(rise_for(cl))
        right = int(np.clip(x.searchsorted(end), 1, x.size - 1))
        pair, excess = [right - 1, right], _sigmas(pvalues) - level
        # The error of the p-value, in standard deviations at this level.
        noise = math.sqrt(np.mean(errors[pair] ** 2) * math.pi / 2) * math.exp(level**2 / 2)
        # The slope is taken between the nearest points that are clearly off the level.
        clear = (abs(excess) > CLEAR * noise).nonzero()[0]
        low, high = max(clear[clear < right], default=0), min(clear[clear >= right], default=-1)
        slope = abs(excess[high] - excess[low]) / (x[high] - x[low])
        # Across a jump or a wide gap, the end may lie anywhere.
        gap = np.ptp(x[pair]) / math.sqrt(12) if np.ptp(excess[pair]) > 10 * noise else 0.0
        return math.hypot(noise / max(slope, noise / np.ptp(x), 1e-300), gap)

    @property
    def spread(self) -> float | None:
        """The conventional systematic: the largest shift of `best` among the members that fit.

        It is None unless some envelope has two that fit.
        """
        fits = [each for each in self.members.values() if not each.reason]
        if len(fits) == len({each.envelope for each in fits}):
            return None
        shifts = (abs(each.best - self.best) for each in fits if each.best is not None)
        return max(shifts, default=None)

    @property
    def _error(self) -> float | None:
        """The error by which values are rounded."""
        try:
            low, high = self.interval()
        except (InputError, FitError):
            return self.fit.errors.get(self.parameter)
        return (high - low) / 2

    def tables(self) -> list[Table]:
        """Return the intervals, the parts of the uncertainty, and the members."""
        tables, error = [self._intervals()], self._error
        if self.breakdown:
            tables.append(self.breakdown.table(error))
        if self.members:
            fits = [
                (
                    name,
                    rounded(each.best, error),
                    "-" if each.deviance is None else f"{each.deviance:.2f}",
                    each.reason or "",
                )
                for name, each in self.members.items()
            ]
            note = "Conventional systematic (the largest shift among those that fit): " + (
                "none, for no second member fits"
                if self.spread is None
                else rounded(self.spread, error)
            )
            columns = ("member", self.parameter, "deviance", "")
            tables.append(Table("Members", columns, fits, notes=[note], text_columns=(0, 3)))
        return tables + [failure_table(self.failures)] * bool(self.failures)

    def _intervals(self) -> Table:
        rows = []
        for cl in (ONE_SIGMA, 0.95):
            try:
                stretches = self.segments(cl)
            except (InputError, FitError) as error:
                rows.append((f"{100 * cl:.4g}%", "-", str(error)))
                continue
            bounded = any(end in self.bounds for stretch in stretches for end in stretch)
            remarks, texts = ["ends at a bound"] * bounded, list(map(interval, stretches))
            if self.toy_pvalues is not None:
                outer = stretches[0].low, stretches[-1].high
                width = outer[1] - outer[0]
                errors = {end: self._end_error(end, cl) for each in stretches for end in each}
                written = {end: supported(end, error, width) for end, error in errors.items()}
                texts = [f"[{written[low]}, {written[high]}]" for low, high in stretches]
                if stated := [error_text(end, errors[end], width) for end in outer if errors[end]]:
                    remarks.append("Monte-Carlo error " + " and ".join(stated))
            rows.append((f"{100 * cl:.4g}%", " and ".join(texts), "; ".join(remarks)))
        heading = [
            f"best value {rounded(self.best, self._error)}"
            + ", at its bound" * (self.parameter in self.fit.at_bound),
            *self.fit.notes[self.parameter == self.fit.poi :],
        ]
        if self.toy_pvalues is not None:
            toys = self.provenance.settings["toys"]
            most = max(self.calibration.toys) if self.calibration else toys
            heading.append(
                f"Feldman-Cousins intervals, {toys} toys a point"
                + f" and {most} at their ends" * (most > toys)
            )
        columns = ("level", "interval", "")
        return Table(f"Scan of {self.parameter}", columns, rows, heading, text_columns=(0, 1, 2))


def rise_for(cl: float) -> float:
    """Return the rise in deviance that bounds an interval of confidence level `cl`."""
    require_level(cl)
    return float(special.chdtri(1, 1 - cl))


def _sigmas(pvalues: Floats) -> Floats:
    """Return two-sided p-values in standard deviations, in which they are nearly straight."""
    return np.asarray(np.sqrt(special.chdtri(1, np.clip(pvalues, 1e-15, 1))))


def _joined(stretches: list[Segment], excluded: Floats) -> list[Segment]:
    """Join the `stretches` between which none of the `excluded` points lies."""
    joined = stretches[:1]
    for each in stretches[1:]:
        if ((joined[-1].high <= excluded) & (excluded <= each.low)).any():
            joined.append(each)
        else:
            joined[-1] = Segment(joined[-1].low, each.high)
    return joined


def interpolated_segments(
    points: Floats, excess: Floats, bounds: tuple[float, float]
) -> list[Segment]:
    """Return the stretches in which `excess` is not positive, linear between `points`."""
    order = np.argsort(points)
    if not (order := order[~np.isnan(excess[order])]).size:
        raise FitError("no point of the scan could be fitted")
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
