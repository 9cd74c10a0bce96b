"""iminuit as a careful user would set it up: compiled, warm-started, at its quickest strategy.

It runs with and without an analytic gradient, since either may be the faster.
"""

import math

import iminuit
import numba
import numpy as np
from scipy import special

import hepgof
from benchmarks.harness import agreement

EXPONENTIAL, POWER, BERNSTEIN, TWO_EXPONENTIALS = range(4)
STARTS = {
    EXPONENTIAL: [-2.3],
    POWER: [-3.0],
    BERNSTEIN: [0.25, 0.12],
    TWO_EXPONENTIALS: [-2.3, -10.0, 0.3],
}
MINUITS = {"iminuit": False, "iminuit+gradient": True}
COMPARED = 200

compiled = numba.njit(fastmath=True, error_model="numpy")


def falling_spectrum(bins, events=10_000, seed=1, steeper=0.0):
    """Return ``(counts, edges)`` from 100 to 180, with a share `steeper` of a second slope."""
    edges = np.linspace(100, 180, bins + 1)
    shares = [-np.diff(np.exp(-edges / scale)) for scale in (35, 8)]
    rates = (1 - steeper) * shares[0] / shares[0].sum() + steeper * shares[1] / shares[1].sum()
    return np.random.default_rng(seed).poisson(events * rates).astype(float), edges


def peak(edges, mean, sigma, events):
    """Return a Gaussian's bin integrals."""
    return events * np.diff(special.ndtr((edges - mean) / sigma))


@compiled
def _primitive(kind, q, u, slopes):
    """Return a function's primitive at the edges `u`, and fill its `slopes` if there are any."""
    if kind in (EXPONENTIAL, POWER):
        area = np.exp(q[0] * u)
        if slopes.size:
            slopes[0] = u * area
    elif kind == BERNSTEIN:
        middle, last = u * u * (3 - 2 * u), u * u * u
        area = q[0] * middle + q[1] * last - (1 - u) ** 3
        if slopes.size:
            slopes[0], slopes[1] = middle, last
    else:
        a, b = math.expm1(q[0]), math.expm1(q[1])
        first, second = np.exp(q[0] * u) / a, np.exp(q[1] * u) / b
        area = (1 - q[2]) * first + q[2] * second
        if slopes.size:
            slopes[0] = (1 - q[2]) * first * (u - 1 - 1 / a)
            slopes[1] = q[2] * second * (u - 1 - 1 / b)
            slopes[2] = second - first
    return area


@compiled
def _rates(p, kind, u, signal):
    area = _primitive(kind, p[2:], u, np.empty((0, 0)))
    return p[0] * signal + (area[1:] - area[:-1]) * (1e3 * p[1] / (area[-1] - area[0]))


@compiled
def deviance(counts, rates):
    """Return the Baker-Cousins deviance."""
    total = 0.0
    for i in range(counts.size):
        n, nu = counts[i], max(rates[i], 1e-9)
        total += nu - n + (n * math.log(n / nu) if n > 0 else 0.0)
    return 2 * total


@compiled
def _cost(p, kind, u, signal, counts):
    return deviance(counts, _rates(p, kind, u, signal))


@compiled
def _gradient(p, kind, u, signal, counts):
    slopes, result = np.empty((p.size - 2, u.size)), np.empty(p.size)
    area = _primitive(kind, p[2:], u, slopes)
    whole = area[-1] - area[0]
    shares = (area[1:] - area[:-1]) / whole
    pull = 2 - 2 * counts / np.maximum(p[0] * signal + 1e3 * p[1] * shares, 1e-9)
    result[0], result[1] = pull @ signal, 1e3 * (pull @ shares)
    for k, row in enumerate(slopes):
        moved = 1e3 * (pull @ (row[1:] - row[:-1])) - result[1] * (row[-1] - row[0])
        result[k + 2] = p[1] * moved / whole
    return result


class Fit:
    """A reused ``Minuit``, at its minimum, which counts the fits that it calls invalid."""

    def __init__(self, cost, start, gradient=None, limits=None):
        """Make the first fit."""
        self.minuit, self.failed = iminuit.Minuit(cost, start, grad=gradient), 0
        self.minuit.strategy = 0
        if limits:
            self.minuit.limits = limits
        self.refit()
        self.best = np.array(self.minuit.values)

    def refit(self, start=None):
        """Return the minimum after the data have changed, from `start` or from the last one."""
        if start is not None:
            self.minuit.values = start
        found = self.minuit.migrad(iterate=1).fmin
        self.failed += not found.is_valid
        return found.fval


class Spectrum(Fit):
    """The fit of ``mu``, a yield in thousands and a function. It follows `counts` and `signal`."""

    def __init__(self, kind, counts, edges, signal, gradient):
        """Make the first fit."""
        u = np.log(edges / edges[0]) if kind == POWER else (edges - edges[0]) / np.ptp(edges)
        self.rates = lambda p: _rates(p, kind, u, signal)
        super().__init__(
            lambda p: _cost(p, kind, u, signal, counts),
            [0.5, counts.sum() / 1e3, *STARTS[kind]],
            (lambda p: _gradient(p, kind, u, signal, counts)) if gradient else None,
        )


def compare_minima(row, model, minima):
    """Note on `row` how each peer's `minima`, pairs of a dataset and a deviance, lie."""
    for name, pairs in minima.items():
        datasets, theirs = zip(*pairs[:COMPARED], strict=True)
        ours = hepgof.fit_many(model, np.array(datasets), workers=1).deviance
        row.note(agreement(name, theirs - ours))
    return row
