"""What ratio of pass to fail does a simulation give, and how well is it known?"""

import numpy as np

from hepgof.builders.combine import ModelLike, as_problem
from hepgof.builders.ratios import SimulatedRatio
from hepgof.errors import FitError, InputError, unknown
from hepgof.fitting.covariance import Covariance
from hepgof.fitting.observed import fit_observed

NEGLIGIBLE = 1e-6
"""A shift that is this small beside the largest adds nothing to any error."""


def fit_ratio(model: ModelLike, *, region: str | None = None) -> SimulatedRatio:
    """Fit a transfer factor to a simulation, so that the data need only a residual shape.

    The fit's covariance is propagated to the bins and split into independent shifts, by a
    singular value decomposition. For polynomials the propagation is exact.

    Parameters
    ----------
    model
        A `transfer_factor` with the simulated histograms as its data. Choose its order and
        test it as any other.
    region
        The pass region, if there are several.

    Raises
    ------
    FitError
        If the simulation does not determine the factor.

    Examples
    --------
    >>> edges = [0, 1, 2, 3]
    >>> simulated = ([100, 200, 300], edges), ([1000, 1000, 1000], edges)
    >>> ratio = hepgof.fit_ratio(hepgof.transfer_factor(*simulated, factor=Polynomial(1)))
    >>> data = ([60, 72, 54], edges), ([500, 300, 150], edges)
    >>> result = hepgof.fit(hepgof.transfer_factor(*data, factor=ratio * Polynomial(0)))
    >>> round(result.values["pass.c0"], 2), list(result.pulls)
    (1.2, ['pass.ratio[0]', 'pass.ratio[1]'])
    """
    problem = as_problem(model)
    parts = {part.name: part for part in problem.parts if part.transfer}
    if not parts:
        raise InputError("fit_ratio needs a model from transfer_factor")
    if region is None and len(parts) > 1:
        raise InputError(f"the model has the pass regions {[*parts]}: pick one with region=")
    if region is not None and region not in parts:
        raise unknown("pass region", region, parts)
    if any(len(choice.allowed) > 1 for choice in problem.choices):
        raise InputError(
            "the choice in an envelope has no covariance: fit the ratio with one shape"
        )
    part, record = parts[region or next(iter(parts))], fit_observed(problem)
    found = problem.rates_of(part, part.transfer)(record.point[None])
    slopes = np.zeros((record.point.size, part.cells))
    np.add.at(slopes, found.columns.ravel(), found.first[0])
    own = np.flatnonzero(slopes.any(axis=1) & problem.support.free & problem.active(record.point))
    spread = Covariance(problem, record)
    if not (own.size and spread.known[own].all()):
        raise FitError("the simulation does not determine the ratio: fit it with a lower order")
    root = np.linalg.cholesky(spread.among(own))
    _, sizes, directions = np.linalg.svd(root.T @ slopes[own], full_matrices=False)
    # The sign of a direction is arbitrary, and must not differ between machines.
    directions *= np.where(directions @ found.total[0] < 0, -1, 1)[:, None]
    shifts = (sizes[:, None] * directions)[sizes > NEGLIGIBLE * sizes[0]]
    valid = problem.support.used[problem.cells[part.name]] | part.blind
    values = np.where(valid, found.total[0], np.nan)
    return SimulatedRatio(part.axes, values, np.where(valid, shifts, np.nan))
