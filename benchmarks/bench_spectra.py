"""Spectra: toys, orders and spurious signal.

The peer draws each toy and refits it from the truth. It runs no tests.
"""

import numpy as np

import hepgof
from benchmarks import peers
from benchmarks.harness import Job, agreement, each, race, toys, wanted
from benchmarks.peers import MINUITS, compare_minima
from hepgof.shapes import Bernstein, Custom, Exponential, Gaussian, Laurent, PowerLaw

PEAK = 125, 1.5, 50
SIGNAL = Gaussian(125, 1.5, events=50)
PLAIN = peers.falling_spectrum(160)
CUSTOM = -1


def curved(x, slope=-2.3, bend=0.0):
    """Return an exponential with a quadratic term."""
    u = (x - 100) / 80
    return np.exp(slope * u + bend * u * u)


def rows():
    """Yield the rows."""
    double = peers.falling_spectrum(160, 50_000, steeper=0.3)
    for name, data, shape, kind in (
        ("`Bernstein(2)`", PLAIN, Bernstein(2), peers.BERNSTEIN),
        ("`Exponential(2)`", double, Exponential(2), peers.TWO_EXPONENTIALS),
        ("`Custom`, 3 parameters", PLAIN, Custom(curved), CUSTOM),
    ):
        if wanted(case := f"`gof`, Gaussian + {name}, 160 bins"):
            model, (jobs, minima) = _model(shape, data), _toys(data, kind)
            yield compare_minima(race(case, "toy", toys(hepgof.gof, model), jobs), model, minima)
    for case, row in (
        ("`compare`, 160 bins", _compare),
        ("`fit_many`, 160 bins", _fit_many),
        ("`fit` with errors, 160 bins", _fit),
        ("`spurious_signal`, 3 functions, 41 masses", _spurious),
        ("`select_order`, 4 families, 320 bins", _orders),
    ):
        if wanted(case):
            yield row(case)


def _model(shape, data=PLAIN):
    return hepgof.spectrum(data, background=shape, signal=SIGNAL)


def _compare(case):
    null, other = _model(Exponential()), _model(Bernstein(2))
    jobs, minima = _toys(PLAIN, peers.BERNSTEIN, peers.EXPONENTIAL)
    # It draws its toys under each of the two models.
    ours = toys(hepgof.compare, null, other, per=1 / 2)
    return compare_minima(race(case, "toy", ours, jobs), other, minima)


def _fit_many(case):
    model = _model(Bernstein(2))
    datasets = model.sample(hepgof.fit(model).values, 10_000)
    jobs, minima = _toys(PLAIN, peers.BERNSTEIN, datasets=datasets)

    def run(n):
        chosen = np.resize(datasets, (n, datasets.shape[1]))
        return n - hepgof.fit_many(model, chosen, workers=1).converged.sum()

    return compare_minima(race(case, "fit", Job(run), jobs), model, minima)


def _fit(case):
    model, signal, minima = _model(Bernstein(2)), peers.peak(PLAIN[1], *PEAK), {}

    def job(name):
        def fit():
            minuit = peers.Spectrum(peers.BERNSTEIN, *PLAIN, signal, MINUITS[name]).minuit.hesse()
            minima[name] = [(PLAIN[0], minuit.fval)]
            return minuit.valid

        return each(fit)

    row = race(case, "fit", each(lambda: hepgof.fit(model).errors), {n: job(n) for n in MINUITS})
    return compare_minima(row, model, minima)


def _spurious(case):
    masses, edges, found = np.arange(110.0, 151), PLAIN[1], {}
    shapes = {
        peers.EXPONENTIAL: Exponential(),
        peers.POWER: PowerLaw(),
        peers.BERNSTEIN: Bernstein(2),
    }

    def ours():
        return hepgof.spurious_signal(PLAIN, list(shapes.values()), signal=SIGNAL, masses=masses)

    def job(name):
        def test():
            signal, found[name], failed = peers.peak(edges, *PEAK), [], 0
            for kind in shapes:
                fit = peers.Spectrum(kind, *PLAIN, signal, MINUITS[name])
                for mass in masses:
                    signal[:] = peers.peak(edges, mass, *PEAK[1:])
                    fit.refit()
                    found[name].append(PEAK[2] * fit.minuit.hesse().values[0])
                failed += fit.failed
            return not failed

        return each(test)

    row = race(case, "test", each(ours), {name: job(name) for name in MINUITS})
    yields, errors = np.hstack([(it.yields, it.errors) for it in ours().rows])
    # A yield that is off by z errors lies z squared above the minimum.
    return row.note(*(agreement(n, ((it - yields) / errors) ** 2) for n, it in found.items()))


def _orders(case):
    data, families = peers.falling_spectrum(320), [Bernstein, Exponential, PowerLaw, Laurent]

    def select():
        return [hepgof.select_order(data, family, workers=1) for family in families]

    steps = [step for found in select() for step in found.steps]
    # A step fits each toy twice, and its toys serve the test of the fit as far as they go.
    toys = [(step.step.toys or 0, step.gof.toys or 0) for step in steps]
    fits = sum(2 * pairs + alone * (alone > pairs) for pairs, alone in toys)
    jobs, _ = _toys(data, peers.BERNSTEIN, per=fits)
    row = race(case, "selection", each(select, warm=lambda: None), jobs)
    return row.note(f"the peer's time is that of {fits:,} fits of `Bernstein(2)`")


def _toys(data, *kinds, datasets=None, per=1):
    """Return each peer's job of fitting toys with `kinds`, and the minima of the first kind."""
    minima = {name: [] for name in MINUITS}

    def job(name):
        counts, edges, rng = data[0].copy(), data[1], np.random.default_rng(0)
        given = counts, edges, peers.peak(edges, *PEAK), MINUITS[name]
        fits = [_Curved(*given) if k == CUSTOM else peers.Spectrum(k, *given) for k in kinds]
        truth, kept = fits[0].rates(fits[0].best), minima[name]

        def toy():
            drawn = rng.poisson(truth) if datasets is None else datasets[len(kept) % len(datasets)]
            counts[:] = drawn
            kept.append((drawn, [fit.refit(fit.best) for fit in fits][0]))  # noqa: RUF015
            return all(fit.minuit.valid for fit in fits)

        return each(toy, per=per)

    return {name: job(name) for name in MINUITS}, minima


class _Curved(peers.Fit):
    """The fit of the same NumPy function that `Custom` gets, with two Gauss points a bin."""

    def __init__(self, counts, edges, signal, gradient):
        x = (edges[1:] + edges[:-1]) / 2 + np.diff(edges) / 2 * np.array([[-1], [1]]) / 3**0.5
        powers = ((x - 100) / 80) ** np.arange(3)[:, None, None]

        def rates(p):
            shares = curved(x, p[2], p[3]).sum(axis=0)
            return p[0] * signal + 1e3 * p[1] * shares / shares.sum()

        def slopes(p):
            moments = (powers * curved(x, p[2], p[3])).sum(axis=1)
            moments /= moments[0].sum()
            pull = 2 - 2 * counts / (p[0] * signal + 1e3 * p[1] * moments[0])
            along = 1e3 * (moments @ pull)
            bends = p[1] * (along[1:] - along[0] * moments[1:].sum(axis=1))
            return [pull @ signal, along[0], *bends]

        self.rates = rates
        start = [0.5, 10, -2.3, 0.1]
        super().__init__(
            lambda p: peers.deviance(counts, rates(p)), start, slopes if gradient else None
        )
