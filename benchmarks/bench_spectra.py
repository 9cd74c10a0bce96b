"""Spectra: toys, orders and spurious signal.

The peer is iminuit at strategy 0 on a numba-compiled deviance, started from the truth.
"""

import numpy as np

import hepgof
from benchmarks import peers
from benchmarks.harness import Row, cpu_time, time_each
from hepgof.shapes import Bernstein, Custom, Exponential, Gaussian, Laurent, PowerLaw

SIGNAL = Gaussian(125, 1.5, events=50)
TOYS = 10_000


def curved(x, slope=-2.3, bend=0.0):
    """Return an exponential with a quadratic term."""
    u = (x - 100) / 80
    return np.exp(slope * u + bend * u * u)


def rows():
    """Yield the rows."""
    plain, double = peers.falling_spectrum(160), peers.falling_spectrum(160, 50_000, steeper=0.3)
    one, two = _toy(plain, peers.BERNSTEIN), _toy(double, peers.TWO_EXPONENTIALS)
    for case, data, shape, peer in (
        ("`Bernstein(2)`", plain, Bernstein(2), one),
        ("`Exponential(2)`", double, Exponential(2), two),
        ("`Custom`, 3 parameters", plain, Custom(curved), _custom_toy(plain)),
    ):
        model = hepgof.spectrum(data, background=shape, signal=SIGNAL)
        ours = cpu_time(lambda model=model: hepgof.gof(model, toys=TOYS, workers=1)) / TOYS
        yield Row(f"`gof`, Gaussian + {case}, 160 bins", "toy", ours, {"iminuit": peer})

    null, other = (
        hepgof.spectrum(plain, background=b, signal=SIGNAL) for b in (Exponential(), Bernstein(2))
    )
    ours = cpu_time(lambda: hepgof.compare(null, other, toys=TOYS // 2, workers=1)) / TOYS
    yield Row("`compare`, 160 bins", "toy", ours, {"iminuit": one + _toy(plain, peers.EXPONENTIAL)})
    datasets = other.sample(hepgof.fit(other).values, TOYS)
    yield Row(
        "`fit_many`, 160 bins",
        "fit",
        cpu_time(lambda: hepgof.fit_many(other, datasets, workers=1)) / TOYS,
        {"iminuit": one},
    )
    counts, signal = plain[0][None].copy(), [peers.peak(plain[1], 125, 1.5, 50)]
    cold = time_each(
        lambda: peers.minuit_for([peers.BERNSTEIN], plain[1], signal, counts)[0].hesse()
    )
    yield Row(
        "`fit`, 160 bins",
        "fit",
        time_each(lambda: hepgof.fit(other)),
        {"iminuit": cold},
        "one fit is no batch",
    )

    masses, candidates = np.arange(110.0, 151), [Exponential(), PowerLaw(), Bernstein(2)]
    ours = cpu_time(lambda: hepgof.spurious_signal(plain, candidates, signal=SIGNAL, masses=masses))
    yield Row("`spurious_signal`, 3 functions, 41 masses", "test", ours, {"iminuit": 123 * cold})
    yield from _orders()


def _orders():
    data, families = peers.falling_spectrum(320), [Bernstein, Exponential, PowerLaw, Laurent]
    found = [hepgof.select_order(data, family, workers=1) for family in families]
    ours = cpu_time(
        lambda: [hepgof.select_order(data, f, workers=1) for f in families], repeat=1, warm=False
    )
    fits = 2000 * sum(2 * len(each.steps) - 1 for each in found)
    peer = {"iminuit": fits * _toy(data, peers.BERNSTEIN)}
    remark = f"the peer's time is that of {fits:,} fits of 4 parameters"
    yield Row("`select_order`, 4 families, 320 bins", "selection", ours, peer, remark)


def _toy(data, kind):
    counts, edges = data[0][None].copy(), data[1]
    minuit, rates = peers.minuit_for([kind], edges, [peers.peak(edges, 125, 1.5, 50)], counts)
    return _loop(minuit, counts, rates(np.array(minuit.values)))


def _custom_toy(data):
    counts, edges = data[0].copy(), data[1]
    nodes, weights = np.polynomial.legendre.leggauss(2)
    x = (edges[1:] + edges[:-1]) / 2 + np.diff(edges) / 2 * nodes[:, None]
    signal = peers.peak(edges, 125, 1.5, 50)

    def rates(p):
        shares = weights @ curved(x, p[2], p[3])
        return p[0] * signal + 1e3 * p[1] * shares / shares.sum()

    minuit = peers.fitted(lambda p: peers.deviance(counts, rates(p)), [0.5, 10, -2.3, 0.1])
    return _loop(minuit, counts, rates(np.array(minuit.values)))


def _loop(minuit, counts, expected):
    rng, truth = np.random.default_rng(0), np.array(minuit.values)

    def toy():
        counts[:] = rng.poisson(expected)
        peers.refit(minuit, truth)

    return time_each(toy, most=3000)
