"""Measurements and unbinned events."""

import iminuit.cost
import numba
import numpy as np
from scipy import stats

import hepgof
from benchmarks import peers
from benchmarks.harness import Row, cpu_time, time_each
from hepgof.shapes import Exponential, Gaussian

TRACKS, HITS, EVENTS = 100_000, 10, 500


def line(x, offset=0.0, slope=0.0):
    """Return a straight track."""
    return offset + slope * x


def rows():
    """Yield the rows."""
    yield _tracks()
    yield from _events()


def _tracks():
    rng, x = np.random.default_rng(0), np.arange(HITS, dtype=float)
    hits = rng.normal(size=(TRACKS, HITS))
    hits = np.where(rng.random(hits.shape) < 0.05, rng.uniform(-10, 10, hits.shape), hits)
    model = hepgof.measurements(hits[0], errors=1, x=x, function=line)
    ours = cpu_time(lambda: hepgof.reject_outliers_many(model, hits, workers=1)) / TRACKS

    cost = iminuit.cost.LeastSquares(x, hits[0], 1.0, line)
    minuit, tracks = iminuit.Minuit(cost, 0, 0), iter(hits)
    minuit.strategy = 0

    def track():
        cost.y, kept = next(tracks), np.ones(HITS, dtype=bool)
        while kept.sum() > 3:
            cost.mask = kept
            peers.refit(minuit)
            # With the leverage of each hit, one fit ranks them all.
            offsets = x - x[kept].mean()
            leverage = 1 / kept.sum() + offsets**2 / (offsets[kept] ** 2).sum()
            gains = np.where(kept, (cost.y - line(x, *minuit.values)) ** 2 / (1 - leverage), 0)
            if gains.max() <= 5:
                break
            kept = kept & (gains < gains.max())

    return Row(
        "`reject_outliers_many`, 100,000 tracks",
        "track",
        ours,
        {"iminuit": time_each(track, most=3000)},
    )


@numba.njit(fastmath=True, error_model="numpy")
def _density(x, share, slope):
    peak = np.exp(-0.5 * ((x - 125) / 1.5) ** 2) / (1.5 * np.sqrt(2 * np.pi))
    return share * peak + (1 - share) * slope * np.exp(slope * (x - 100)) / np.expm1(80 * slope)


def _events():
    rng = np.random.default_rng(0)

    def draw(share, slope):
        falling = 100 + np.log1p(rng.random(EVENTS) * np.expm1(80 * slope)) / slope
        return np.where(rng.random(EVENTS) < share, rng.normal(125, 1.5, EVENTS), falling)

    events = draw(0.08, -0.03)
    shapes = {"background": Exponential(), "signal": Gaussian(125, 1.5)}
    model = hepgof.unbinned(events, (100, 180), extended=False, **shapes)
    ours = cpu_time(lambda: hepgof.gof(model, tests=["ks", "ad"], toys=4000, workers=1)) / 4000

    cost = iminuit.cost.UnbinnedNLL(events, _density)
    minuit, steps = iminuit.Minuit(cost, 0.08, -0.03), np.arange(1, EVENTS + 1)
    minuit.strategy, minuit.limits = 0, [(0, 1), (-1, -1e-4)]
    truth = np.array(minuit.migrad().values)

    def toy():
        cost.data = x = np.sort(draw(*truth))
        peers.refit(minuit, truth)
        share, slope = minuit.values
        cdf = share * peers.special.ndtr((x - 125) / 1.5)
        cdf += (1 - share) * np.expm1(slope * (x - 100)) / np.expm1(80 * slope)
        ad = -EVENTS - np.mean((2 * steps - 1) * np.log(cdf * (1 - cdf[::-1])))
        return ad, abs(cdf - (steps - 0.5) / EVENTS).max() + 0.5 / EVENTS

    peer = {"iminuit": time_each(toy, most=2000)}
    yield Row("unbinned `gof`, Gaussian + exponential, 500 events", "toy", ours, peer)

    events = stats.truncexpon(2.4, 100, 80 / 2.4).rvs(EVENTS, random_state=rng)
    model = hepgof.unbinned(events, (100, 180), background=Exponential(), extended=False)
    ours = cpu_time(lambda: hepgof.gof(model, tests="ad", toys=4000, workers=1)) / 4000

    class Truncated(stats.rv_continuous):
        def _pdf(self, x, rate):
            return rate * np.exp(-rate * x) / -np.expm1(-rate)

        def _cdf(self, x, rate):
            return np.expm1(-rate * x) / np.expm1(-rate)

        def _ppf(self, q, rate):
            return -np.log1p(q * np.expm1(-rate)) / rate

    known, guess = {"loc": 100, "scale": 80}, {"rate": 2.4}
    family = Truncated(a=0, b=1)
    scipy = cpu_time(
        lambda: stats.goodness_of_fit(
            family, events, known_params=known, guessed_params=guess, n_mc_samples=200
        ),
        repeat=1,
    )
    yield Row("unbinned `gof`, exponential, 500 events", "toy", ours, {"SciPy": scipy / 200})
