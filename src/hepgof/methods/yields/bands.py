"""The uncertainty of a prediction, with all correlations and the choice of member.

With the members given, a sum ``y`` of predicted counts has the variance ``g V g``, from its
slopes ``g`` and the covariance ``V``. Its profile is then a parabola. Another choice of members,
whose minimum lies `rise` higher, has a parabola of its own, and the envelope of them all stays
within ``s`` standard deviations over the hull of the intervals::

    y +- sqrt(g V g) * sqrt(s**2 - rise)
"""

import operator
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hepgof.arrays import Floats
from hepgof.errors import FitError
from hepgof.fitting.covariance import Covariance, rough_error
from hepgof.fitting.minimise import Precision
from hepgof.fitting.observed import ObservedFit
from hepgof.fitting.search import Profile, fit_picked
from hepgof.fitting.walls import range_curvatures, wall_curvatures
from hepgof.methods.intervals.curve import ProfileCurve
from hepgof.methods.uncertainties import Uncertainties
from hepgof.methods.yields.slopes import Matrix, Summed, Tangent, Whole, nominal_point
from hepgof.models.problem import Problem

OVERSHOOT = 1.1
"""The excess of an error that counts as a failure of secants: it shows in the quoted digits."""

NEARBY = Precision(1e-4, restarts=False)
"""A rival starts from its members' own minima, and only the shared parameters must follow."""


class Band(NamedTuple):
    """Predicted numbers of events, and the ends of their intervals. NaN is what does not exist.

    Examples
    --------
    >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([144], [0, 1])
    >>> model = hepgof.from_histograms(background, data, signal=signal)
    >>> band = hepgof.fit(model).band("histogram")
    >>> band.low.round(1).tolist(), band.high.round(1).tolist(), band.errors.round(1).tolist()
    ([132.0], [156.0], [12.0])
    """

    values: Floats
    low: Floats
    high: Floats

    @property
    def errors(self) -> Floats:
        """Half the width of each interval."""
        return (self.high - self.low) / 2


@dataclass
class Rival:
    """Another choice of members, refitted. `channels` are those that it matters to."""

    source: "Bands"
    record: ObservedFit
    channels: frozenset[str]

    @property
    def rise(self) -> float:
        """Its penalised deviance over the best one."""
        return max(float(self.record.best.total[0] - self.source.record.best.total[0]), 0)

    @cached_property
    def tangent(self) -> Tangent:
        """Its prediction."""
        problem, record = self.source.problem, self.record
        walls = wall_curvatures(problem, record) + self.source.ranges
        covariance = Covariance(problem, record, walls, quick=True)
        return Tangent(problem, record.point, self.source.after.steps, covariance.propagated)


@dataclass
class Bands:
    """The predictions before and after a fit. Nothing is computed until it is asked for.

    Attributes
    ----------
    expected
        What each channel expected when it was fitted.
    """

    problem: Problem
    record: ObservedFit
    spread: Uncertainties
    expected: list[Floats]
    _ends: dict[float, list[Rival]] = field(default_factory=dict)

    @property
    def current(self) -> bool:
        """Whether the model is still the one that was fitted. A user's function may change."""
        now = self.problem.objective.expected(self.record.best.values)[0, self.problem.binned]
        return np.array_equal(now, np.concatenate(self.expected), equal_nan=True)

    def __call__(
        self, weights: Mapping[str, Matrix], what: Summed, prefit: bool, sigmas: float = 1
    ) -> Band:
        """Return the band of some sums over bins, with a matrix of `weights` for each channel."""
        band = self._band(self.before if prefit else self.after, weights, what, sigmas)
        for rival in () if prefit else (*self._swaps, *self._at_ends(sigmas)):
            if rival.rise < sigmas**2 and not rival.channels.isdisjoint(weights):
                other = self._band(rival.tangent, weights, what, (sigmas**2 - rival.rise) ** 0.5)
                low, high = np.minimum(band.low, other.low), np.maximum(band.high, other.high)
                band = Band(band.values, low, high)
        return band

    def _band(
        self, tangent: Tangent, weights: Mapping[str, Matrix], what: Summed, sigmas: float
    ) -> Band:
        parts = (part for part in self.problem.parts if part.name in weights)
        sums = reduce(operator.add, (tangent.of(p, what).summed(weights[p.name]) for p in parts))
        # A parameter that only blind bins feel is still at its start, which means nothing.
        loose = ~self.problem.fixed & ~self.problem.support.free & tangent.fitted
        values = np.where(abs(sums.slopes) @ loose > 0, np.nan, sums.values)
        reach = sigmas * np.sqrt(tangent.variances(sums.slopes))
        return Band(values, values - reach, values + reach)

    @cached_property
    def before(self) -> Tangent:
        """The nominal prediction, which the constraints alone make uncertain."""
        problem, widths = self.problem, np.zeros(self.record.point.size)
        widths[problem.constraints.columns] = problem.constraints.widths
        widths[problem.fixed] = 0
        point = nominal_point(problem)
        return Tangent(problem, point, widths, lambda slopes: slopes**2 @ widths**2, fitted=False)

    @cached_property
    def ranges(self) -> Floats:
        """The curvatures that keep each error within its parameter's range."""
        return range_curvatures(self.problem, self.record, self.spread.covariance)

    @cached_property
    def after(self) -> Tangent:
        """The best fit's prediction.

        Nuisances are stepped by their errors, as cabinetry and TRExFitter do, which follows a
        bent response better than its derivative. But precise data tie nuisances together so
        that their effects cancel, and only derivatives keep that exactly. They are used if
        secants would leave a channel's total less well known than its own data measure it.
        """
        problem, walls = self.problem, wall_curvatures(self.problem, self.record) + self.ranges
        own = Covariance(problem, self.record, walls) if walls.any() else None
        covariance = own or self.spread.covariance
        steps = np.sqrt(covariance.variances) * (problem.constrained & covariance.known)
        steps[problem.objective.local_columns] = 0  # Rates are linear in these.
        secants = Tangent(problem, self.record.point, steps, covariance.propagated)
        derivatives = Tangent(problem, self.record.point, 0 * steps, covariance.propagated)
        return derivatives if steps.any() and self._overshoots(secants, derivatives) else secants

    def _overshoots(self, secants: Tangent, derivatives: Tangent) -> bool:
        for part in self.problem.parts:
            used = self.problem.support.used[self.problem.cells[part.name]]
            visible, own = sparse.csr_array([1.0 * used]), part.likelihood.variances(part.observed)
            stepped, exact = (
                t.of(part, Whole.TOTAL).summed(visible) for t in (secants, derivatives)
            )
            measured = exact.values if own is None else visible @ own
            most = np.maximum(measured, derivatives.variances(exact.slopes))
            if secants.variances(stepped.slopes)[0] > OVERSHOOT**2 * most[0]:
                return True
        return False

    @cached_property
    def _swaps(self) -> list[Rival]:
        """Each other member of each envelope, with the other envelopes as they are."""
        starts, channels = [], []
        for choice, totals in zip(self.problem.choices, self.record.best.members, strict=True):
            column = self.problem.index[choice.key]
            for member in np.flatnonzero(np.isfinite(totals[0])):
                if member != self.record.point[column]:
                    starts.append(self.record.point.copy())
                    starts[-1][column] = member
                    channels.append(choice.channels)
        # Among several envelopes, a swap reaches the others through the parameter of interest.
        several = len(self.problem.choices) > 1
        return self._refit(starts, channels if several else [self.problem.channels] * len(starts))

    def _at_ends(self, sigmas: float) -> list[Rival]:
        """Return the members that several envelopes pick at the ends of each interval."""
        if sigmas not in self._ends:
            starts: list[Floats] = []
            for curve in self._curves:
                # Then the parameter has no error either, which the fit's notes say.
                with suppress(FitError):
                    ends = np.ravel(curve.segments([sigmas**2]))
                    starts += [*curve.attempt(ends[np.isfinite(ends)]).values]
            self._ends[sigmas] = self._refit(starts, [self.problem.channels] * len(starts))
        return self._ends[sigmas]

    @cached_property
    def _curves(self) -> list[ProfileCurve]:
        problem, record = self.problem, self.record
        several = sum(len(choice.allowed) > 1 for choice in problem.choices) > 1
        columns = (problem.index[name] for name in problem.pois if several)
        return [
            ProfileCurve(problem, column, record.best, rough_error(problem, record, column))
            for column in columns
            if problem.support.free[column]
        ]

    def _refit(self, starts: list[Floats], channels: Iterable[Iterable[str]]) -> list[Rival]:
        if not starts:
            return []
        data = self.problem.observed.repeat(len(starts), axis=0)
        found = fit_picked(self.problem, data, np.array(starts), None, NEARBY)
        rows = (
            Profile._make((*(a[None] for a in row), ())) for row in zip(*found[:4], strict=True)
        )
        return [
            Rival(self, ObservedFit(row), frozenset(names))
            for row, names in zip(rows, channels, strict=True)
        ]
