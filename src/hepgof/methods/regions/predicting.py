"""What a fit without a region predicts for it."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy import special

from hepgof.arrays import Bools, Floats
from hepgof.errors import FitError
from hepgof.fitting.observed import ObservedFit, fit_observed
from hepgof.methods.fit import FitResult, summarise
from hepgof.methods.regions.drops import Freedom
from hepgof.methods.regions.omissions import Omission, unmeasured
from hepgof.methods.regions.validated import Region
from hepgof.models.channel import Channel
from hepgof.models.likelihoods.gaussian import Normal
from hepgof.models.problem import Problem
from hepgof.tables import listed, measured

LOOSE = 1 / 3
"""A prediction with a larger relative error is within three errors of nothing at all."""

SWAMPED = 10
"""At this many times a region's own scatter, the rest knows 1% of what the region would tell."""


class Predictor:
    """Predicts the regions of a model, in which the user has `chosen` what some parameters do."""

    def __init__(self, problem: Problem, chosen: Collection[str]) -> None:
        self.problem, self.chosen, self.freedom = problem, chosen, Freedom(problem)
        self._latest: tuple[Problem, ObservedFit, FitResult] | None = None

    def fit(self, rest: Problem) -> FitResult:
        """Fit from the model's own start, since the fit to all data has seen the regions."""
        if not self._latest or self._latest[0] is not rest:
            record = fit_observed(rest)
            self._latest = rest, record, summarise(rest, record)
        return self._latest[2]

    def region(self, omission: Omission) -> Region:
        """Return a region with its data and its prediction, or why it has none."""
        part, own = omission.part, self.problem.cells[omission.part.name]
        tested = omission.tested[own]
        data = part.likelihood.binned(part.observed[None])[0]
        region = Region(
            left_out=omission.bins[own],
            tested=tested,
            blind=part.blind[: part.cells],
            variances=part.likelihood.variances(part.observed),
            observed=None if part.blind[: part.cells].all() else data,
            observed_total=float(data @ tested) if _has_sum(part, tested) else None,
        )
        if tested.any() and not omission.testable:
            return replace(region, remark="no prediction")
        held = unmeasured(self.problem, omission.rest, self.chosen)
        rest = omission.rest.fix(held)
        if reason := omission.unpredictable(self.freedom, rest):
            return replace(region, remark=f"no prediction: {reason}")
        try:
            fit = self.fit(rest)
            total = fit.band({part.name: _summed(region)[None].astype(float)})
            events, error = float(total.values[0]), float(total.errors[0])
            if loose := self._loose(part, _summed(region), events, error):
                return replace(region, remark=f"no prediction: {loose}")
            region = _predicted(region, part, fit, events, error)
        except FitError as failure:
            return replace(region, remark=f"no prediction: {failure}")
        remarks = [f"predicted with {listed([*held])} at 0, which floats in its test"] * bool(held)
        if region.band is None:
            remarks.append("no errors: the likelihood without it is flat, or not parabolic")
        if not _has_sum(part, _summed(region)):
            region = replace(region, expected_total=None)
            remarks.append("measurements have no sum, so each is predicted on its own")
        return replace(region, remark="; ".join(remarks) or None)

    def _loose(self, part: Channel, summed: Bools, events: float, error: float) -> str | None:
        """Name the free parameters that make the latest fit's prediction void, if any do."""
        if not (part.likelihood.counts and self._latest):
            return None
        rest, record, fit = self._latest
        with np.errstate(all="ignore"):
            variances = 1 / part.likelihood.precisions(fit.channels[part.name].expected)
        most = max(LOOSE * events, SWAMPED * np.sqrt(max(np.nansum(variances[summed]), 1)))
        if not error > most:
            return None
        columns = (rest.support.free & ~rest.constrained & rest.active(record.point)).nonzero()[0]
        slopes = rest.objective.jacobian(record.best.values, columns)[1][0]
        loose = []
        for column, slope in zip(columns, slopes[:, rest.cells[part.name]] @ summed, strict=True):
            spec = rest.specs[column]
            value, width = fit.values[spec.name], fit.errors[spec.name] or 0.0
            # Not even its size is known, or no better than from a flat spread over its range.
            vague = min(max(abs(value), abs(spec.start)), (spec.high - spec.low) / np.sqrt(12))
            if width > vague and abs(slope) * width > most:
                loose.append(f"{spec.name} ({measured(value, width)})")
        return f"the other data hardly measure {listed(loose, 3)}" if loose else None


def _summed(region: Region) -> Bools:
    return region.tested if region.tested.any() else region.left_out


def _has_sum(part: Channel, bins: Bools) -> bool:
    """Say whether some bins have a total. That of several measurements nobody has measured."""
    return bool(bins.any() if part.likelihood.counts else bins.sum() == 1)


def _predicted(
    region: Region, part: Channel, fit: FitResult, events: float, error: float
) -> Region:
    """Add the prediction, its band, and how far the data lie from it."""
    summed, bins = _summed(region), fit.band(part.name)
    prediction, errors = fit.channels[part.name], bins.errors
    if not np.isfinite(errors[summed].sum() + error):
        return replace(region, prediction=prediction, expected_total=(events, None))
    band = np.array([bins.low, bins.high])
    region = replace(region, prediction=prediction, band=band, expected_total=(events, error))
    # Correlated measurements share their errors with the prediction. Only the rise allows for it.
    correlated = isinstance(part.likelihood, Normal) and part.likelihood.root is not None
    if region.observed is None or not region.tested.any() or correlated:
        return region
    expected, counts = prediction.expected, part.likelihood.counts
    with np.errstate(all="ignore"):
        variances = 1 / part.likelihood.precisions(expected)
        residuals = _significance(region.observed, expected, variances, errors, counts=counts)
        sums = np.array([region.observed_total, events, variances[summed].sum(), error], float)
        pull = _significance(*sums, counts=counts)
    return replace(
        region,
        residuals=np.where(region.tested | prediction.used, residuals, np.nan),
        pull=float(pull) if np.isfinite(pull) else None,
    )


def _significance(
    data: Floats, expected: Floats, variance: Floats, error: Floats, *, counts: bool
) -> Floats:
    """Return the signed significance of data with a `variance`, for a prediction with an `error`.

    For counts it is Li and Ma's likelihood ratio, which takes the prediction as a second count
    with the same relative error (ATL-PHYS-PUB-2020-025). Weighted data enter as effective counts.
    """
    if not counts:
        return np.asarray((data - expected) / np.sqrt(variance + error**2))
    n, b = (np.where(expected > 0, each * expected / variance, np.nan) for each in (data, expected))
    # An exact prediction is a second count so large that the first cannot move it.
    control = np.minimum((expected / error) ** 2, 1e12 * np.maximum(b, 1))
    shift = (n - b) / (b + control)
    deviance = 2 * (special.xlogy(n, n / b) - (n + control) * np.log1p(shift))
    return np.asarray(np.sign(n - b) * np.sqrt(np.maximum(deviance, 0)))
