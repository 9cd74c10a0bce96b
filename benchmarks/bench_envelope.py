"""The envelope: scans, bias toys and searches.

The peer is a loop over the members with iminuit, warm-started, on a numba-compiled deviance.
With three categories it too fits each category alone at a fixed signal strength.
"""

import itertools

import numpy as np
from scipy import optimize

import hepgof
from benchmarks import peers
from benchmarks.harness import Row, cpu_time, reference, time_each
from hepgof.shapes import Bernstein, Exponential, Gaussian, Laurent, PowerLaw, Shifted

KINDS = (peers.EXPONENTIAL, peers.BERNSTEIN, peers.POWER)
MEMBERS = hepgof.Envelope([Exponential(), Bernstein(2), PowerLaw()])
POINTS = np.linspace(-1, 3, 100)


class Loop:
    """One ``Minuit`` for each member of each category."""

    def __init__(self, spectra, signal):
        """Fit the `spectra`, which toys may then overwrite in `counts`."""
        self.counts = [counts[None].copy() for counts, _ in spectra]
        self.fits = [
            [
                peers.minuit_for([kind], edges, [peers.peak(edges, *signal)], counts)
                for kind in KINDS
            ]
            for counts, (_, edges) in zip(self.counts, spectra, strict=True)
        ]
        self.truths = [
            rates(np.array([1, *minuit.values[1:]])) for (minuit, rates), *_ in self.fits
        ]

    def profile(self, mu):
        """Return the envelope at `mu`."""
        for minuit, _ in itertools.chain(*self.fits):
            minuit.fixto(0, mu)
        return sum(min(peers.refit(m) + m.nfit for m, _ in members) for members in self.fits)

    def best(self):
        """Return the best strength and the minimum."""
        if len(self.fits) > 1:
            found = optimize.minimize_scalar(self.profile, (0.5, 1.5), options={"xtol": 3e-3})
            return found.x, found.fun
        for minuit, _ in self.fits[0]:
            minuit.fixed[0] = False
        lowest, mu = min((peers.refit(m) + m.nfit - 1, m.values[0]) for m, _ in self.fits[0])
        return mu, lowest

    def draw(self, rng):
        """Replace the data by a toy."""
        for counts, truth in zip(self.counts, self.truths, strict=True):
            counts[:] = rng.poisson(truth)

    def bias_toy(self, rng):
        """Draw a toy; fit it, and find the rise at the truth and the interval's end towards it."""
        self.draw(rng)
        mu, lowest = self.best()
        self.profile(1.0)
        far = mu + 1.5 * np.sign(1 - mu)

        def miss(x):
            return -1 if x == mu else max(self.profile(x) - lowest, 0) ** 0.5 - 1

        return optimize.root_scalar(miss, x0=mu, x1=far, xtol=1e-3, maxiter=10).root


def rows():
    """Yield the rows."""
    (category,) = reference("combine/envelope_toyhgg.json")["categories"]
    toyhgg = np.array(category["counts"], float), np.array(category["bin_edges"], float)
    signal = [category["signal"][key] for key in ("mean", "sigma", "yield_at_r1")]
    three = [
        peers.falling_spectrum(160, events, seed) for seed, events in enumerate((3000, 9000, 20000))
    ]
    for case, spectra in (("`envelope_toyhgg`", [toyhgg]), ("3 categories", three)):
        yield from _rows(case, spectra, signal)
    yield from _searches(toyhgg, signal)
    yield _many()


def _model(spectra, signal):
    peak = Gaussian(*signal[:2], events=signal[2])
    return hepgof.combine(
        [hepgof.spectrum(each, background=MEMBERS, signal=peak) for each in spectra]
    )


def _rows(case, spectra, signal):
    model, loop, rng = _model(spectra, signal), Loop(spectra, signal), np.random.default_rng(0)
    ours = cpu_time(lambda: hepgof.scan(model, POINTS, breakdown=False), repeat=7)
    peer = cpu_time(lambda: [loop.profile(mu) for mu in POINTS])
    yield Row(
        f"`scan`, 100 points, {case}",
        "scan",
        ours,
        {"iminuit": peer},
        "hepgof also finds 3 intervals",
    )
    settings = {"truths": ["Exponential(1)"], "injected": [1], "toys": 2000, "workers": 1}
    ours = cpu_time(lambda: hepgof.bias_study(model, **settings)) / 2000
    yield Row(
        f"`bias_study`, {case}", "toy", ours, {"iminuit": time_each(lambda: loop.bias_toy(rng))}
    )


def _searches(data, signal):
    model, loop, rng = _model([data], signal), Loop([data], signal), np.random.default_rng(0)
    peer = {"iminuit": time_each(lambda: (loop.draw(rng), loop.best(), loop.profile(0)))}
    ours = cpu_time(lambda: hepgof.significance(model, toys=4000, workers=1)) / 4000
    yield Row("`significance` by toys, 3 members", "toy", ours, peer)
    ours = cpu_time(lambda: hepgof.scan(model, 10, toys=500, breakdown=False, workers=1)) / 5000
    yield Row("Feldman-Cousins `scan`, 3 members", "toy", ours, peer)
    masses = np.arange(115.0, 145)

    def search():
        hepgof.mass_scan(
            lambda m: _model([data], [m, *signal[1:]]), masses, limits=False, workers=1
        )

    ours = cpu_time(search, repeat=1) / (1000 * masses.size)
    peer = {"iminuit": time_each(lambda: (loop.draw(rng), loop.best()))}
    yield Row("`mass_scan`, 3 members, 30 masses", "toy and mass", ours, peer)


def _many():
    members = hepgof.Envelope([Exponential(), Bernstein(2), Bernstein(3), PowerLaw(), Laurent(2)])
    rng, models = np.random.default_rng(0), []
    for c in range(40):
        sizes = rng.uniform(0.005, 0.03, 48)
        modifiers = [
            {"name": f"rate{k}", "type": "normsys", "data": {"lo": 1 - size, "hi": 1 + size}}
            for k, size in enumerate(sizes)
        ]
        peak = Gaussian(Shifted(125, {"scale": 0.002}), Shifted(1.5, {"smear": 0.05}), events=15)
        counts, edges = peers.falling_spectrum(320, 300 * (c + 1), c)
        counts += rng.poisson(peers.peak(edges, 125, 1.5, 15))
        models.append(
            hepgof.spectrum(
                (counts, edges), background=members, signal=peak, signal_modifiers=modifiers
            )
        )
    model = hepgof.combine(models)
    ours = cpu_time(lambda: hepgof.scan(model, breakdown=False), repeat=1, warm=False)
    return Row("`scan`, 40 categories of 5 members, 320 bins, 50 nuisances", "scan", ours)
