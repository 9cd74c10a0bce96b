"""What adding a candidate shape to a fit would gain, predicted without fitting it."""

import numpy as np

from hepgof.arrays import Floats, Ints


def projected(
    free: Floats, priors: Floats, weight: Floats, residual: Floats, candidates: Floats
) -> tuple[Floats, Floats]:
    """Return ``<c, r>`` and ``<c, c>`` for each candidate: the parts of Rao's score test.

    ``a`` times a candidate lowers the deviance by ``2 a <c, r> - a^2 <c, c>``. The product
    is weighted, and leaves out what the fit's other parameters would absorb.

    Parameters
    ----------
    free, priors
        The derivatives in those parameters, ``(batch, k, bins)``, and one over the
        variances of their constraints, or 0.
    weight, residual
        One over the variance of the data, and the data less the fit, ``(batch, bins)``.
    candidates
        Of shape ``(candidates, bins)``.
    """
    size, count, bins = free.shape
    weighted = free * weight[:, None]
    gram = weighted @ free.transpose(0, 2, 1)
    gram += np.eye(count) * (priors[..., None] + 1e-10 * gram + 1e-100)
    root = np.linalg.inv(np.linalg.cholesky(gram)) @ weighted
    cross = (root.reshape(-1, bins) @ candidates.T).reshape(size, count, len(candidates))
    absorbed = ((root @ residual[:, :, None]).transpose(0, 2, 1) @ cross)[:, 0]
    squares = weight @ candidates.T**2
    stiffness = squares - np.einsum("rkc,rkc->rc", cross, cross)
    return (weight * residual) @ candidates.T - absorbed, np.maximum(
        stiffness, 1e-9 * squares + 1e-100
    )


def highest_peaks(gains: Floats, least: Floats, most: int) -> tuple[Ints, Ints]:
    """Return the row and column of up to `most` local maxima a row, above that row's `least`."""
    padded = np.pad(gains, [(0, 0), (1, 1)], constant_values=-np.inf)
    peaks = np.where((gains > padded[:, :-2]) & (gains >= padded[:, 2:]), gains, -np.inf)
    best = np.argsort(-peaks, axis=1)[:, :most]
    rows, rank = (np.take_along_axis(peaks, best, axis=1) > least[:, None]).nonzero()
    return rows, best[rows, rank]
