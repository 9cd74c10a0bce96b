"""What a fit without a region predicts for it."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy import special

from hepgof.arrays import Floats
from hepgof.errors import FitError
from hepgof.fitting.observed import fit_observed
from hepgof.methods.fit import FitResult, summarise
from hepgof.methods.regions.drops import Freedom
from hepgof.methods.regions.omissions import Omission, unmeasured
from hepgof.methods.regions.validated import Region
from hepgof.models.likelihoods.gaussian import Normal
from hepgof.models.problem import Problem
from hepgof.tables import listed


class Predictor:
    """Predicts the regions of a model, in which the user has `chosen` what some parameters do."""

    def __init__(self, problem: Problem, chosen: Collection[str]) -> None:
        self.problem, self.chosen, self.freedom = problem, chosen, Freedom(problem)
        self._latest: tuple[Problem, FitResult] | None = None

    def fit(self, rest: Problem) -> FitResult:
        """Fit from the model's own start, since the fit to all data has seen the regions."""
        if not self._latest or self._latest[0] is not rest:
            self._latest = rest, summarise(rest, fit_observed(rest))
        return self._latest[1]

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
            observed_total=float(data @ tested) if tested.any() else None,
        )
        if tested.any() and not omission.testable:
            return replace(region, remark="no prediction")
        held = unmeasured(self.problem, omission.rest, self.chosen)
        rest = omission.rest.fix(held)
        if reason := omission.unpredictable(self.freedom, rest):
            return replace(region, remark=f"no prediction: {reason}")
        try:
            region = _predicted(region, omission, self.fit(rest))
        except FitError as error:
            return replace(region, remark=f"no prediction: {error}")
        remarks = [f"predicted with {listed([*held])} at 0, which floats in its test"] * bool(held)
        if region.band is None:
            remarks.append("no errors: the likelihood without it is flat, or not parabolic")
        return replace(region, remark="; ".join(remarks) or None)


def _predicted(region: Region, omission: Omission, fit: FitResult) -> Region:
    """Add the prediction, its band, and how far the data lie from it."""
    part, summed = omission.part, region.tested if region.tested.any() else region.left_out
    bins, total = fit.band(part.name), fit.band({part.name: summed[None].astype(float)})
    prediction, events = fit.channels[part.name], float(total.values[0])
    errors, error = bins.errors, float(total.errors[0])
    if not np.isfinite(errors[summed].sum() + error):
        return replace(region, prediction=prediction, expected_total=(events, None))
    band = np.array([bins.low, bins.high])
    region = replace(region, prediction=prediction, band=band, expected_total=(events, error))
    # Correlated measurements share their errors with the prediction. Only the rise allows for it.
    correlated = isinstance(part.likelihood, Normal) and part.likelihood.root is not None
    if region.observed is None or region.observed_total is None or correlated:
        return region
    expected, counts = prediction.expected, part.likelihood.counts
    with np.errstate(all="ignore"):
        variances = 1 / part.likelihood.precisions(expected)
        residuals = _significance(region.observed, expected, variances, errors, counts=counts)
        sums = np.array([region.observed_total, events, variances[summed].sum(), error])
        pull = _significance(*sums, counts=counts)
    # The sum of several measurements is nothing that anybody measured.
    has_pull = np.isfinite(pull) and (counts or summed.sum() == 1)
    return replace(
        region,
        residuals=np.where(region.tested | prediction.used, residuals, np.nan),
        pull=float(pull) if has_pull else None,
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
