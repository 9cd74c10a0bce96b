"""Measurements and unbinned events."""

import math

import numpy as np
from scipy import special, stats

import hepgof
from benchmarks import peers
from benchmarks.harness import Job, agreement, each, race, toys, wanted
from hepgof.shapes import Exponential, Gaussian

HITS, EVENTS, CUT = 10, 500, 5
X = np.arange(HITS, dtype=float)


def line(x, offset=0.0, slope=0.0):
    """Return a straight track."""
    return offset + slope * x


def rows():
    """Yield the rows."""
    for case, row in (
        ("`reject_outliers_many`, tracks of 10 hits", _tracks),
        ("unbinned `gof`, Gaussian + exponential, 500 events", _peak),
        ("unbinned `gof`, exponential, 500 events", _exponential),
    ):
        if wanted(case):
            yield row(case)


def _least_squares(hits):
    """Return each track's chi-square, after dropping its worst hit while that gains the cut."""
    kept, chi2, left = np.ones(hits.shape), np.empty(len(hits)), np.arange(len(hits))
    while left.size:
        w, y = kept[left], hits[left]
        n = w.sum(axis=1, keepdims=True)
        dx = w * (X - (w @ X)[:, None] / n)
        spread = (dx * dx).sum(axis=1, keepdims=True)
        slope = (dx * y).sum(axis=1, keepdims=True) / spread
        squares = (w * (y - (w * y).sum(axis=1, keepdims=True) / n) - slope * dx) ** 2
        chi2[left] = squares.sum(axis=1)
        # With the leverage of each hit, one fit ranks them all.
        gains = squares / (1 - 1 / n - dx * dx / spread)
        again = (gains.max(axis=1) > CUT) & (n[:, 0] > 3)
        left = left[again]
        kept[left, gains[again].argmax(axis=1)] = 0
    return chi2


def _tracks(case):
    rng = np.random.default_rng(0)
    hits = rng.normal(size=(10_000, HITS))
    hits = np.where(rng.random(hits.shape) < 0.05, rng.uniform(-10, 10, hits.shape), hits)
    model = hepgof.measurements(hits[0], errors=1, x=X, function=line)

    def ours(n):
        return hepgof.reject_outliers_many(model, np.resize(hits, (n, HITS)), workers=1)

    def theirs(n):
        tracks = np.resize(hits, (n, HITS))
        blocks = np.split(tracks, range(2000, n, 2000))  # that stay in the cache
        return sum(np.isnan(_least_squares(block)).sum() for block in blocks)

    peer = "NumPy least squares"
    row = race(case, "track", Job(lambda n: n - ours(n).converged.sum()), {peer: Job(theirs)})
    row.note(agreement(peer, _least_squares(hits) - ours(len(hits)).deviance))
    return row.note("the peer is the closed form for a line, on all tracks at once")


@peers.compiled
def _parts(x, slope):
    peak = np.exp(-0.5 * ((x - 125) / 1.5) ** 2) / (1.5 * math.sqrt(2 * math.pi))
    return peak, slope / math.expm1(80 * slope) * np.exp(slope * (x - 100))


@peers.compiled
def _cost(p, x):
    peak, falling = _parts(x, p[1])
    return -2 * np.log(p[0] * peak + (1 - p[0]) * falling).sum()


@peers.compiled
def _gradient(p, x):
    peak, falling = _parts(x, p[1])
    density = p[0] * peak + (1 - p[0]) * falling
    tilt = (1 - p[0]) * falling * (1 / p[1] + x - 100 + 80 / math.expm1(-80 * p[1]))
    return -2 * np.array([((peak - falling) / density).sum(), (tilt / density).sum()])


def _peak(case):
    rng, steps, minima = np.random.default_rng(0), np.arange(1, EVENTS + 1), {}

    def draw(share, slope):
        falling = 100 + np.log1p(rng.random(EVENTS) * np.expm1(80 * slope)) / slope
        return np.where(rng.random(EVENTS) < share, rng.normal(125, 1.5, EVENTS), falling)

    def model(events):
        shapes = {"background": Exponential(), "signal": Gaussian(125, 1.5)}
        return hepgof.unbinned(events, (100, 180), extended=False, **shapes)

    def job(name):
        x, minima[name] = observed.copy(), []
        gradient = (lambda p: _gradient(p, x)) if peers.MINUITS[name] else None
        fit = peers.Fit(lambda p: _cost(p, x), [0.08, -0.03], gradient, [(0, 1), (-1, -1e-4)])

        def toy():
            x[:] = np.sort(draw(*fit.best))
            fit.refit(fit.best)
            share, slope = fit.minuit.values
            cdf = share * special.ndtr((x - 125) / 1.5)
            cdf += (1 - share) * np.expm1(slope * (x - 100)) / np.expm1(80 * slope)
            ad = -EVENTS - np.mean((2 * steps - 1) * np.log(cdf * (1 - cdf[::-1])))
            ks = abs(cdf - (steps - 0.5) / EVENTS).max() + 0.5 / EVENTS
            minima[name].append((x.copy(), ad, ks))
            return fit.minuit.valid

        return each(toy)

    observed = draw(0.08, -0.03)
    ours = toys(hepgof.gof, model(observed), tests=["ks", "ad"])
    row = race(case, "toy", ours, {name: job(name) for name in peers.MINUITS})
    for name, found in minima.items():
        offsets = [
            abs(hepgof.gof(model(x), tests="ad", toys=0).tests["ad"].statistic - ad)
            for x, ad, _ in found[:10]
        ]
        row.note(f"{name}'s Anderson-Darling within {max(offsets):.1g}")
    return row


def _exponential(case):
    events = stats.truncexpon(2.4, 100, 80 / 2.4).rvs(EVENTS, random_state=0)
    model = hepgof.unbinned(events, (100, 180), background=Exponential(), extended=False)

    class Truncated(stats.rv_continuous):
        def _pdf(self, x, rate):
            return rate * np.exp(-rate * x) / -np.expm1(-rate)

        def _cdf(self, x, rate):
            return np.expm1(-rate * x) / np.expm1(-rate)

        def _ppf(self, q, rate):
            return -np.log1p(q * np.expm1(-rate)) / rate

    known, guess = {"loc": 100, "scale": 80}, {"rate": 2.4}
    family = Truncated(a=0, b=1)

    def test(n):
        return stats.goodness_of_fit(
            family, events, known_params=known, guessed_params=guess, n_mc_samples=n, rng=0
        )

    peer = Job(lambda n: np.isnan(test(n).null_distribution).sum(), marginal=True)
    row = race(case, "toy", toys(hepgof.gof, model, tests="ad"), {"SciPy": peer})
    offset = test(1).statistic - hepgof.gof(model, tests="ad", toys=0).tests["ad"].statistic
    return row.note(f"SciPy's Anderson-Darling within {abs(offset):.1g}")
