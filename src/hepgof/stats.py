"""Goodness-of-fit statistics on plain arrays.

Every function takes observed and expected counts with the bins along the last axis,
and broadcasts over the others. None of them fits anything: a p-value for a fitted
model needs refitted toys, which `hepgof.gof` provides.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hepgof.arrays import Floats, require_counts
from hepgof.compiled import add_up, kernel, logarithm, routine
from hepgof.errors import InputError

__all__ = [
    "Runs",
    "Window",
    "ad",
    "chi2_pvalue",
    "count_runs",
    "ks",
    "largest_window",
    "neyman",
    "pearson",
    "residuals",
    "runs",
    "saturated",
    "window",
]


def saturated(observed: ArrayLike, expected: ArrayLike) -> Any:
    """Return the Baker-Cousins deviance, ``2 sum(nu - n + n ln(n / nu))``.

    It is minus twice the logarithm of the Poisson likelihood over that of the
    saturated model, in which every bin expects what it holds.

    Examples
    --------
    >>> round(float(hepgof.stats.saturated([12, 5], [10, 10])), 3)
    3.444
    """
    return _reduce(deviances, observed, expected)


def pearson(observed: ArrayLike, expected: ArrayLike) -> Any:
    """Return Pearson's chi-square, ``sum((n - nu)^2 / nu)``.

    Examples
    --------
    >>> round(float(hepgof.stats.pearson([12, 5], [10, 10])), 3)
    2.9
    """
    n, nu = _pair(observed, expected)
    with np.errstate(divide="ignore"):
        return np.divide((n - nu) ** 2, nu, np.zeros(n.shape), where=n != nu).sum(axis=-1)


def neyman(observed: ArrayLike, expected: ArrayLike) -> Any:
    """Return Neyman's chi-square, ``sum((n - nu)^2 / n)``, skipping empty bins.

    Examples
    --------
    >>> round(float(hepgof.stats.neyman([12, 5], [10, 10])), 3)
    5.333
    """
    n, nu = _pair(observed, expected)
    return np.divide((n - nu) ** 2, n, np.zeros(n.shape), where=n > 0).sum(axis=-1)


def ks(observed: ArrayLike, expected: ArrayLike) -> Any:
    """Return the Kolmogorov-Smirnov distance, ``max |E - F|``.

    ``E`` and ``F`` are the cumulatives of the data and of the model at the upper bin
    edges, each normalised to 1. There is no factor ``sqrt(N)``. Without events it is 0.

    Examples
    --------
    >>> round(float(hepgof.stats.ks([12, 5], [10, 10])), 3)
    0.206
    """
    return _reduce(ks_distances, observed, expected)


def ad(observed: ArrayLike, expected: ArrayLike) -> Any:
    """Return the Anderson-Darling statistic, ``N sum((E - F)^2 dF / (F (1 - F)))``.

    The cumulatives are those of `ks`. Terms with ``F`` at 0 or 1 are skipped.

    Examples
    --------
    >>> round(float(hepgof.stats.ad([12, 5], [10, 10])), 3)
    1.441
    """
    return _reduce(ad_distances, observed, expected)


class Runs(NamedTuple):
    """A number of runs, with its mean and variance over all orders of the same signs.

    Examples
    --------
    >>> runs, mean, variance = hepgof.stats.count_runs([12, 13, 11, 8, 9, 7], [10] * 6)
    >>> int(runs), float(mean), round(float(variance), 2)
    (2, 4.0, 1.2)
    """

    runs: Any
    mean: Any
    variance: Any

    @property
    def z(self) -> Any:
        """The standardised number of runs; 0 where only one number is possible."""
        spread = np.sqrt(self.variance)
        return (self.runs - self.mean) / np.where(spread > 0, spread, np.inf)


def count_runs(observed: ArrayLike, expected: ArrayLike) -> Runs:
    """Count the runs of equal sign in ``n - nu``. Bins that agree exactly are skipped.

    Examples
    --------
    >>> int(hepgof.stats.count_runs([12, 13, 11, 8, 9, 7], [10] * 6).runs)
    2
    """
    return Runs(*np.moveaxis(_reduce(run_counts, observed, expected, 3), -1, 0))


def runs(observed: ArrayLike, expected: ArrayLike) -> Any:
    """Return the z of the Wald-Wolfowitz runs test. Too few runs make it negative.

    Examples
    --------
    >>> round(float(hepgof.stats.runs([12, 13, 11, 8, 9, 7], [10] * 6)), 3)
    -1.826
    """
    return count_runs(observed, expected).z


class Window(NamedTuple):
    """The bins ``start:stop``, and the deviance of their summed counts.

    Examples
    --------
    >>> deviance, start, stop = hepgof.stats.largest_window([10, 9, 20, 22, 11], [10] * 5)
    >>> round(float(deviance), 1), int(start), int(stop)
    (18.3, 2, 4)
    """

    deviance: Any
    start: Any
    stop: Any


def largest_window(observed: ArrayLike, expected: ArrayLike) -> Window:
    """Find the contiguous window with the largest excess or deficit.

    Every position is tried with every width up to 8 bins, then with widths that
    grow by a quarter each time, up to the whole range.

    Examples
    --------
    >>> window = hepgof.stats.largest_window([10, 9, 20, 22, 11], [10] * 5)
    >>> int(window.start), int(window.stop)
    (2, 4)
    """
    found = _reduce(scan_windows, observed, expected, 3)
    return Window(found[..., 0][()], found[..., 1].astype(int)[()], found[..., 2].astype(int)[()])


def window(observed: ArrayLike, expected: ArrayLike) -> Any:
    """Return the deviance of the `largest_window`.

    Examples
    --------
    >>> round(float(hepgof.stats.window([10, 9, 20, 22, 11], [10] * 5)), 3)
    18.323
    """
    return largest_window(observed, expected).deviance


def residuals(observed: ArrayLike, expected: ArrayLike) -> Any:
    """Return signed Poisson significances, from the mid-p tail probability of each bin.

    Unlike ``(n - nu) / sqrt(n)`` they keep their meaning at low counts.

    Examples
    --------
    >>> hepgof.stats.residuals([20, 10, 3], [10, 10, 10]).round(1).tolist()
    [2.8, 0.1, -2.5]
    """
    n, nu = _pair(observed, expected)
    filled = np.maximum(n, 1e-300)
    with np.errstate(all="ignore"):
        above = (special.gammainc(n + 1, nu) + np.where(n > 0, special.gammainc(filled, nu), 1)) / 2
        below = (
            special.gammaincc(n + 1, nu) + np.where(n > 0, special.gammaincc(filled, nu), 0)
        ) / 2
        z = np.where(above < below, -special.ndtri(above), special.ndtri(below))
        # Beyond 37 sigma the tail underflows; the signed root of the deviance is as good.
        far = np.sign(n - nu) * np.sqrt(saturated(n[..., None], nu[..., None]))
    return np.where(np.isfinite(z), z, far)[()]


def chi2_pvalue(statistic: ArrayLike, ndof: ArrayLike) -> Any:
    """Return the upper tail probability of the chi-square distribution.

    Examples
    --------
    >>> round(float(hepgof.stats.chi2_pvalue(3.84, 1)), 3)
    0.05
    """
    return special.chdtrc(ndof, np.maximum(statistic, 0))


def _pair(observed: ArrayLike, expected: ArrayLike) -> tuple[Floats, Floats]:
    try:
        n, nu = (np.asarray(each, dtype=np.float64) for each in (observed, expected))
        if n.ndim and nu.ndim and n.shape[-1] != nu.shape[-1]:
            raise ValueError(f"{n.shape[-1]} and {nu.shape[-1]} bins")
        n, nu = np.broadcast_arrays(np.atleast_1d(n), nu)
    except ValueError as error:
        raise InputError(f"observed and expected counts do not match: {error}") from None
    require_counts(n, "the observed counts")
    require_counts(nu, "the expected counts")
    return n, nu


def _reduce(
    loop: Callable[[Floats, Floats, Floats], None],
    observed: ArrayLike,
    expected: ArrayLike,
    *tail: int,
) -> Any:
    n, nu = _pair(observed, expected)
    rows = math.prod(n.shape[:-1])
    result = np.empty((rows, *tail))
    data, rates = (np.array(each.reshape(rows, n.shape[-1]), order="C") for each in (n, nu))
    loop(data, rates, result)
    return result.reshape((*n.shape[:-1], *tail))[()]


@routine
def poisson_deviance(n: float, nu: float) -> float:
    """Return the deviance of one count; infinite for a negative rate."""
    rate = max(nu, 1e-290)
    inverse = 1 / rate
    ratio, excess = n * inverse, (n - nu) * inverse
    # Near a ratio of 1 the logarithm would cancel against the excess; its series does not.
    series = excess * excess * (1 / 2 - excess * (1 / 6 - excess * (1 / 12 - excess / 20)))
    relative = series if abs(excess) < 1e-3 else ratio * logarithm(max(ratio, 1e-290)) - excess
    return math.inf if (nu < 0) | ((nu == 0) & (n > 0)) else 2 * rate * relative


@kernel
def deviances(n: Floats, nu: Floats, result: Floats) -> None:
    """Fill `result` with the deviance of each row."""
    for row in range(len(n)):
        total = 0.0
        for b in range(n.shape[1]):
            total += poisson_deviance(n[row, b], nu[row, b])
        result[row] = total


@kernel
def ks_distances(n: Floats, nu: Floats, result: Floats) -> None:
    """Fill `result` with the Kolmogorov-Smirnov distance of each row."""
    for row in range(len(n)):
        events, rate = add_up(n[row]), add_up(nu[row])
        gap = largest = 0.0
        if events > 0 and rate > 0:
            per_event, per_rate = 1 / events, 1 / rate
            for b in range(n.shape[1] - 1):
                gap += n[row, b] * per_event - nu[row, b] * per_rate
                largest = max(largest, abs(gap))
        result[row] = largest


@kernel
def ad_distances(n: Floats, nu: Floats, result: Floats) -> None:
    """Fill `result` with the Anderson-Darling statistic of each row."""
    for row in range(len(n)):
        events, rate = add_up(n[row]), add_up(nu[row])
        total, last = 0.0, n.shape[1]
        if events > 0 and rate > 0:
            per_event, per_rate = 1 / events, 1 / rate
            # Each half is summed from its own end, where 1 - F would round to zero.
            gap = below = 0.0
            for b in range(n.shape[1]):
                share = nu[row, b] * per_rate
                gap, below = gap + (n[row, b] * per_event - share), below + share
                if below > 0.5:
                    last = b
                    break
                total += gap * gap * share / (below * (1 - below)) if below > 0 else 0.0
            gap = above = 0.0
            for b in range(n.shape[1] - 1, last - 1, -1):
                share = nu[row, b] * per_rate
                total += gap * gap * share / (above * (1 - above)) if 0 < above < 1 else 0.0
                gap, above = gap + (n[row, b] * per_event - share), above + share
        result[row] = events * total


@kernel
def run_counts(n: Floats, nu: Floats, result: Floats) -> None:
    """Fill each row of `result` with the number of runs, its mean and its variance."""
    for row in range(len(n)):
        above = below = count = last = 0
        for b in range(n.shape[1]):
            up, down = int(n[row, b] > nu[row, b]), int(n[row, b] < nu[row, b])
            sign = up - down
            above, below = above + up, below + down
            count += int(sign != 0) * int(sign != last)
            last += (up + down) * (sign - last)
        size, pairs = float(above + below), 2.0 * above * below
        result[row, 0] = count
        result[row, 1] = 1 + pairs / size if size else 0.0
        result[row, 2] = pairs * (pairs - size) / (size * size * (size - 1)) if pairs else 0.0


@routine
def next_width(width: int, bins: int) -> int:
    """Return the width of the next windows to try; more than `bins` after the whole range."""
    return bins + 1 if width == bins else min(max(width + 1, width * 5 // 4), bins)


@kernel
def scan_windows(n: Floats, nu: Floats, result: Floats) -> None:
    """Fill each row of `result` with its largest window. `n` and `nu` are overwritten."""
    bins = n.shape[1]
    for row in range(len(n)):
        # Sums from the far end keep the precision of a falling tail.
        for b in range(bins - 2, -1, -1):
            n[row, b] += n[row, b + 1]
            nu[row, b] += nu[row, b + 1]
        best, start, stop, width = 0.0, 0, 1, 1
        while width <= bins:
            for b in range(bins - width + 1):
                end = b + width
                events = n[row, b] - (n[row, end] if end < bins else 0.0)
                rate = nu[row, b] - (nu[row, end] if end < bins else 0.0)
                rate = max(rate, 1e-16 * nu[row, b])
                # The deviance is below this bound, so most windows need no logarithm.
                if 2 * (events - rate) ** 2 > best * rate:
                    deviance = poisson_deviance(events, rate)
                    if deviance > best:
                        best, start, stop = deviance, b, end
            width = next_width(width, bins)
        result[row, 0], result[row, 1], result[row, 2] = best, start, stop
