"""The peers as a careful user would set them up: compiled and warm-started."""

import math

import iminuit
import numba
import numpy as np
from scipy import special

EXPONENTIAL, POWER, BERNSTEIN, TWO_EXPONENTIALS = range(4)


def falling_spectrum(bins, events=10_000, seed=1, steeper=0.0):
    """Return ``(counts, edges)`` from 100 to 180, with a share `steeper` of a second slope."""
    edges = np.linspace(100, 180, bins + 1)
    shares = [-np.diff(np.exp(-edges / scale)) for scale in (35, 8)]
    rates = (1 - steeper) * shares[0] / shares[0].sum() + steeper * shares[1] / shares[1].sum()
    return np.random.default_rng(seed).poisson(events * rates).astype(float), edges


@numba.njit(fastmath=True, error_model="numpy")
def background(kind, p, edges):
    """Return the bin integrals of one function; ``p[0]`` is the yield in thousands."""
    u = (edges - edges[0]) / (edges[-1] - edges[0])
    if kind == EXPONENTIAL:
        area = np.exp(p[1] * u)
    elif kind == POWER:
        area = np.exp(p[1] * np.log(edges / edges[0]))
    elif kind == BERNSTEIN:
        v = 1 - u
        area = -(v**3) + p[1] * u * u * (3 - 2 * u) + p[2] * u**3
    else:
        area = p[3] * np.exp(p[2] * u) / math.expm1(p[2])
        area += (1 - p[3]) * np.exp(p[1] * u) / math.expm1(p[1])
    return (area[1:] - area[:-1]) * (1e3 * p[0] / (area[-1] - area[0]))


@numba.njit(fastmath=True, error_model="numpy")
def deviance(counts, rates):
    """Return the Baker-Cousins deviance."""
    total = 0.0
    for i in range(counts.size):
        n, nu = counts[i], max(rates[i], 1e-9)
        total += nu - n + (n * math.log(n / nu) if n > 0 else 0.0)
    return 2 * total


@numba.njit(fastmath=True, error_model="numpy")
def _cost(p, kinds, starts, edges, signals, counts):
    total = 0.0
    for c in range(kinds.size):
        rates = p[0] * signals[c] + background(kinds[c], p[starts[c] :], edges)
        total += deviance(counts[c], rates)
    return total


STARTS = {
    EXPONENTIAL: [-2.3],
    POWER: [-3.0],
    BERNSTEIN: [0.25, 0.12],
    TWO_EXPONENTIALS: [-2.3, -10.0, 0.3],
}


def peak(edges, mean, sigma, events):
    """Return a Gaussian's bin integrals."""
    return events * np.diff(special.ndtr((edges - mean) / sigma))


def minuit_for(kinds, edges, signals, counts):
    """Return a fitted ``Minuit`` for ``mu`` and one function a category. It follows `counts`."""
    own = [[n.sum() / 1e3, *STARTS[kind]] for kind, n in zip(kinds, counts, strict=True)]
    starts, kinds = np.cumsum([1] + [len(each) for each in own]), np.array(kinds)
    signals = np.array(signals)

    def cost(p):
        return _cost(p, kinds, starts, edges, signals, counts)

    cost.rates = lambda p: (
        p[0] * signals
        + [background(kind, p[start:], edges) for kind, start in zip(kinds, starts, strict=False)]
    )
    return fitted(cost, np.concatenate([[0.5], *own])), cost.rates


def fitted(cost, start):
    """Return a ``Minuit`` at its minimum, with the quickest strategy."""
    minuit = iminuit.Minuit(cost, start)
    minuit.strategy = 0
    return minuit.migrad()


def refit(minuit, start=None):
    """Fit again after the data have changed, from `start` or from the last minimum."""
    if start is not None:
        minuit.values = start
    return minuit.migrad(iterate=1).fval


def pyhf_jax():
    """Switch pyhf to its quickest backend, and return it."""
    import pyhf

    pyhf.set_backend("jax", "scipy", precision="64b")
    return pyhf


def pyhf_model(pyhf, spec):
    """Return the ``pyhf.Model`` of a workspace and its data, without a POI if it has none."""
    workspace = pyhf.Workspace(spec)
    poi = spec["measurements"][0]["config"]["poi"]
    model = workspace.model(poi_name=poi if poi in dict(workspace.modifiers) else None)
    return model, workspace.data(model)
