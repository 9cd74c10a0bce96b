"""The envelope: scans, bias toys and searches.

The peer is a loop over the members with iminuit, warm-started, on a numba-compiled deviance.
With three categories it too fits each category alone at a fixed signal strength.
"""

import itertools

import numpy as np
from scipy import optimize

import hepgof
from benchmarks import peers
from benchmarks.harness import Job, agreement, each, race, reference, toys, wanted
from benchmarks.peers import MINUITS, compare_minima
from hepgof.shapes import Bernstein, Exponential, Gaussian, Laurent, PowerLaw, Shifted

KINDS = (peers.EXPONENTIAL, peers.BERNSTEIN, peers.POWER)
MEMBERS = hepgof.Envelope([Exponential(), Bernstein(2), PowerLaw()])
POINTS = np.linspace(-1, 3, 100)


class Loop:
    """One ``Minuit`` for each member of each category."""

    def __init__(self, spectra, signal, gradient):
        """Fit the `spectra`, which toys may then overwrite in `counts`."""
        self.counts, self.rng = [n.copy() for n, _ in spectra], np.random.default_rng(0)
        self.fits = [
            [peers.Spectrum(k, counts, edges, peers.peak(edges, *signal), gradient) for k in KINDS]
            for counts, (_, edges) in zip(self.counts, spectra, strict=True)
        ]
        self.truths = [fit.rates(np.array([1, *fit.best[1:]])) for fit, *_ in self.fits]
        self.minima, self.winners = [], []

    def job(self, unit):
        """Return the job of ``unit(self)``, which fails if any of its fits does."""

        def failures():
            return sum(fit.failed for fit in itertools.chain(*self.fits))

        def run():
            before = failures()
            unit(self)
            return failures() == before

        return each(run)

    def profile(self, mu):
        """Return the envelope at `mu`, or its minimum if that is None."""
        for fit in itertools.chain(*self.fits):
            if mu is None:
                fit.minuit.fixed[0] = False
            else:
                fit.minuit.fixto(0, mu)
        self.winners = [
            min(members, key=lambda fit: fit.refit() + fit.best.size - 1).minuit
            for members in self.fits
        ]
        return sum(minuit.fval + minuit.npar - 1 for minuit in self.winners)

    def toy(self):
        """Replace the data by a toy, and return the best strength and the minimum."""
        for counts, truth in zip(self.counts, self.truths, strict=True):
            counts[:] = self.rng.poisson(truth)
        if len(self.fits) > 1:
            found = optimize.minimize_scalar(self.profile, (0.5, 1.5), options={"xtol": 3e-3})
            lowest, mu = found.fun, found.x
        else:
            lowest, mu = self.profile(None), self.winners[0].values[0]
        penalty = sum(minuit.npar - 1 for minuit in self.winners)
        self.minima.append((np.concatenate(self.counts), lowest - penalty))
        return mu, lowest

    def bias_toy(self):
        """Draw a toy; fit it, and find the rise at the truth and the interval's end towards it."""
        mu, lowest = self.toy()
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
    for name, spectra in (("`envelope_toyhgg`", [toyhgg]), ("3 categories", three)):
        if wanted(case := f"`scan`, 100 points, {name}"):
            yield _scan(case, spectra, signal)
        if wanted(case := f"`bias_study`, {name}"):
            yield _toys(case, "toy", _bias(_model(spectra, signal)), Loop.bias_toy, spectra, signal)
    yield from _searches([toyhgg], signal)
    if wanted(case := "`scan`, 40 categories of 5 members, 320 bins, 50 nuisances"):
        yield _many(case)


def _model(spectra, signal):
    peak = Gaussian(*signal[:2], events=signal[2])
    return hepgof.combine(
        [hepgof.spectrum(each, background=MEMBERS, signal=peak) for each in spectra]
    )


def _loops(spectra, signal):
    return {name: Loop(spectra, signal, gradient) for name, gradient in MINUITS.items()}


def _scan(case, spectra, signal):
    model, loops = _model(spectra, signal), _loops(spectra, signal)

    def ours():
        return hepgof.scan(model, POINTS, breakdown=False)

    def theirs(loop):
        return np.array([loop.profile(mu) for mu in POINTS])

    row = race(case, "scan", each(ours), {name: loop.job(theirs) for name, loop in loops.items()})
    found = ours()
    envelope = np.interp(POINTS, found.points, found.envelope) + found.minimum
    row.note(*(agreement(name, theirs(loop) - envelope) for name, loop in loops.items()))
    return row.note("hepgof also finds 3 intervals")


def _toys(case, unit, ours, theirs, spectra, signal):
    loops = _loops(spectra, signal)
    row = race(case, unit, ours, {name: loop.job(theirs) for name, loop in loops.items()})
    return compare_minima(row, _model(spectra, signal), {n: it.minima for n, it in loops.items()})


def _bias(model):
    def run(n):
        settings = {"truths": ["Exponential(1)"], "injected": [1], "workers": 1}
        study = hepgof.bias_study(model, toys=n + 1, **settings)  # It takes at least two.
        return max(row.failed for row in study.rows)

    return Job(run, marginal=True)


def _searches(spectra, signal):
    model, masses = _model(spectra, signal), np.arange(115.0, 145)

    def ratio(loop):
        return loop.toy()[1] - loop.profile(0)

    def belt(n):
        found = hepgof.scan(model, np.linspace(0, 2, 10), toys=n, breakdown=False, workers=1)
        return n * len(found.failures)  # A scan reports whole points.

    def at(mass):
        return _model(spectra, [mass, *signal[1:]])

    search = toys(hepgof.mass_scan, at, masses, limits=False, per=1 / masses.size)
    for case, unit, ours, theirs in (
        ("`significance` by toys", "toy", toys(hepgof.significance, model), ratio),
        ("Feldman-Cousins `scan`", "toy", Job(belt, marginal=True, per=1 / 10), ratio),
        ("`mass_scan`, 30 masses", "toy and mass", search, Loop.toy),
    ):
        if wanted(case):
            yield _toys(case, unit, ours, theirs, spectra, signal)


def _many(case):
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
    small = hepgof.combine(models[:2])
    ours = each(
        lambda: hepgof.scan(model, breakdown=False),
        warm=lambda: hepgof.scan(small, breakdown=False),
    )
    return race(case, "scan", ours)
