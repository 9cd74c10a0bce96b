"""Restarts for a sum of terms that each have a yield and a slope: swap one for another.

Near a minimum the deviance is the weighted square of the residuals ``r = n - nu``, with
weights ``1 / nu``. Write ``<a, b>`` for that weighted product, after projecting out what the
other terms can absorb by changing their yields and slopes (variable projection). Giving up
the term ``t`` with the yield ``y``, and adding ``a`` events of the candidate ``c``, gains::

    win - loss = (2 a <c, r + y t> - a^2 <c, c>) - (<r + y t, r + y t> - |r|^2)

which is largest at ``a = <c, r + y t> / <c, c>``. A term that is empty or repeats another
costs nothing to give up, so the same rule grows the sum from a single term.

This only proposes starts. Each is fitted exactly and kept only if it ends lower, so a
constant here can cost time or miss a minimum, but never gives a wrong deviance.
"""

from typing import NamedTuple

import numpy as np

from hepgof.arrays import Floats, Ints
from hepgof.shapes.projection import highest_peaks

TRIED = 2
"""Starts for each fit: a better term is either steeper or flatter than the present ones."""

RIVAL = 0.3
"""The second is tried if it promises this share of the first: predictions err that much."""

SMALLEST_GAIN = 1e-3
"""The precision to which deviances are quoted."""

NEIGHBOURS = 3
"""Candidates this close to the term that is given up lie in its own valley."""

COARSENESS = 0.15
"""The share of its win that a candidate may miss by lying beside the best slope."""


class _Products(NamedTuple):
    """Weighted products, before any projection.

    Attributes
    ----------
    gram
        Among the derivatives in each yield and slope and, last, the residuals.
    cross, squares
        Of those with each candidate, and of each candidate with itself.
    """

    gram: Floats
    cross: Floats
    squares: Floats


def propose_swaps(
    values: Floats, terms: Floats, counts: Floats, expected: Floats, slopes: Floats, shapes: Floats
) -> tuple[Ints, Floats]:
    """Return the rows of `values` that may have a lower minimum, each with a start for it.

    `values` are the yield and the slope of each term in turn, and `terms` the derivatives
    in those at a yield of 1. The candidates have the `slopes`, and `shapes` at a yield of 1.
    """
    size, bins = counts.shape
    weight = np.where(np.isnan(counts), 0, 1 / np.maximum(expected, 1e-12))
    present = np.repeat(values[:, ::2] > 0, 2, axis=1)[:, :, None]
    vectors = np.concatenate([terms * present, np.nan_to_num(counts - expected)[:, None]], axis=1)
    weighted = vectors * weight[:, None]
    products = _Products(
        weighted @ vectors.transpose(0, 2, 1),
        (weighted.reshape(-1, bins) @ shapes.T).reshape(size, -1, slopes.size),
        weight @ shapes.T**2,
    )
    # Only a bad fit, beyond a chi-square of 2 a bin, can hide a much lower minimum behind a
    # term that matters. For any other the benefit of the doubt ends at half a unit.
    doubt = 0.5 + COARSENESS * np.maximum(products.gram[:, -1, -1:] - 2 * bins, 0)
    swaps = [_swap(k, values, products, slopes, doubt) for k in range(values.shape[1] // 2)]
    gains, starts = (np.stack(each, axis=1) for each in zip(*swaps, strict=True))
    best = gains.max(axis=1)
    least = np.maximum(RIVAL * best.max(axis=1), SMALLEST_GAIN)
    rows, picked = highest_peaks(best, least, TRIED)
    return rows, starts[rows, gains.argmax(axis=1)[rows, picked], picked]


def _swap(
    k: int, values: Floats, products: _Products, candidates: Floats, doubt: Floats
) -> tuple[Floats, Floats]:
    """Return the gain and the start from giving up term `k` for each candidate."""
    gram, cross, squares = products
    own, lost = 2 * k, values[:, 2 * k, None]
    kept = [i for i in range(values.shape[1]) if i // 2 != k]
    # How the kept terms respond to r + y t (direct) and to each candidate (through).
    overlap = gram[:, kept, -1] + lost * gram[:, kept, own]
    matrix = gram[:, kept][:, :, kept]
    matrix += np.eye(len(kept)) * (1e-10 * matrix + 1e-100)
    solved = np.linalg.solve(matrix, np.concatenate([overlap[:, :, None], cross[:, kept]], axis=2))
    direct, through = solved[:, :, :1], solved[:, :, 1:]
    loss = (
        lost * (2 * gram[:, own, -1:] + lost * gram[:, own, own, None])
        - (overlap[:, None] @ direct)[:, 0]
    )
    pull = cross[:, -1] + lost * cross[:, own] - (overlap[:, None] @ through)[:, 0]
    stiffness = np.maximum(
        squares - (cross[:, kept] * through).sum(axis=1), 1e-9 * squares + 1e-100
    )
    # The linear model holds only while the other terms keep most of their events.
    added = np.clip(pull / stiffness, 0, lost + 0.5 * values[:, ::2].max(axis=1, keepdims=True))
    win = added * (2 * pull - added * stiffness)
    position = np.searchsorted(candidates, values[:, own + 1])[:, None] - 0.5
    distant = abs(np.arange(candidates.size) - position) > NEIGHBOURS
    gain = np.where(added > 0, win + distant * np.minimum(COARSENESS * win, doubt) - loss, -np.inf)

    # The kept terms follow as far as that model can be trusted: a yield keeps a fifth of
    # itself, and a slope moves by about one step of the candidates.
    starts = np.repeat(values[:, None], candidates.size, axis=1)
    change = (direct - through * added[:, None]).transpose(0, 2, 1)
    yields, slopes = kept[::2], kept[1::2]
    starts[:, :, yields] = np.maximum(
        starts[:, :, yields] + change[:, :, ::2], 0.2 * starts[:, :, yields]
    )
    reach = 1 + 0.3 * abs(starts[:, :, slopes])
    starts[:, :, slopes] += np.clip(
        change[:, :, 1::2] / (starts[:, :, yields] + 1e-300), -reach, reach
    )
    starts[:, :, own], starts[:, :, own + 1] = added, candidates
    return gain, starts
