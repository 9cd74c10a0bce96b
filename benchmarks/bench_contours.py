"""Contours at 68% and 95%.

Both sides start from the model and fit it. ``mncontour`` is asked for as many points as hepgof
has on each contour. It has a compiled gradient. On spectra it runs at its quickest strategy,
and on workspaces, at its default. It uses its default search. Both sides give Wilks' regions.
"""

import iminuit
import jax
import jsonpatch
import numba
import numpy as np

import hepgof
from benchmarks import peers
from benchmarks.harness import each, race, reference, wanted
from benchmarks.histfactory_peers import pyhf_model
from hepgof.shapes import Bernstein, Exponential, Gaussian, PowerLaw

LEVELS = (0.6827, 0.95)
PEAKS = {"a": (122.0, 2.0, 100.0), "b": (126.0, 2.0, 100.0)}
PUBLISHED = (
    ("cabinetry_example", "Luminosity", "Modeling"),
    ("root_DataDriven", "SigXsecOverSM", "syst_bkg2Extrapolation"),
    ("sbottom_A", "mu_SIG", "mu_ttbar"),
    ("3L_RJR", "mu_WZISR", "mu_WZLow"),
)
"""On agc_ttbar, 1Lbb_700_250 and ttbar_ljets ``mncontour`` finds no points, so they have no row."""

PATCHES = {"sbottom_A": "patch_1300_205_60"}


def rows():
    """Yield a row for each model, at the usual size and at ten times that."""
    for categories, bins in ((1, 80), (1, 800), (4, 80), (40, 80)):
        case = f"{categories} categories" if categories > 1 else "one spectrum"
        if wanted(case := f"{case} of {bins} bins, two signals"):
            spectra = _spectra(categories, bins)
            yield _row(case, _model(spectra, Exponential()), ("mu_a", "mu_b"), _minuit(spectra))
    for name, *pair in PUBLISHED:
        if wanted(name):
            yield _published(name, pair)
    members = hepgof.Envelope([Exponential(), PowerLaw(), Bernstein(3)])
    for categories in (4, 40):
        if wanted(case := f"{categories} categories, each with an envelope of three"):
            model = _model(_spectra(categories, 80), members)
            yield race(case, "two contours", each(lambda model=model: hepgof.contour(model)))


def _row(case, model, pair, peer):
    """Race against `peer`, which returns a new ``Minuit`` and the pair's positions in it."""
    result, theirs = hepgof.contour(model, pair, toys=0), {}
    sizes = {cl: sum(len(line) - 1 for line in result.lines(cl)) for cl in LEVELS}

    def trace():
        minuit, (first, second) = peer()
        minuit.migrad()
        for cl, size in sizes.items():
            theirs[cl] = minuit.mncontour(first, second, cl=cl, size=size)
        return all(len(theirs[cl]) >= size for cl, size in sizes.items())

    ours = each(lambda: hepgof.contour(model, pair, toys=0))
    row = race(
        case, "two contours", ours, {"mncontour": each(trace, warm=lambda: peer()[0].migrad())}
    )
    ratios = (
        f"{abs(_area(theirs[cl])) / sum(map(_area, result.lines(cl))):.3f}"
        for cl in theirs
        if len(theirs[cl])
    )
    return row.note(f"{sum(sizes.values())} points", f"ratios of areas: {', '.join(ratios) or '-'}")


def _area(line):
    x, y = np.transpose(line - line[0])
    return (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def _spectra(categories, bins):
    """Return the counts of each category, the edges, and the two signals."""
    edges = peers.falling_spectrum(bins)[1]
    signals = np.array([peers.peak(edges, *each) for each in PEAKS.values()])
    extra = np.random.default_rng(0).poisson(signals.sum(axis=0), (categories, bins))
    counts = [peers.falling_spectrum(bins, seed=seed)[0] for seed in range(categories)]
    return counts + extra, edges, signals


def _model(spectra, background):
    counts, edges, _ = spectra
    signal = {name: Gaussian(mean, sigma, events=n) for name, (mean, sigma, n) in PEAKS.items()}
    models = [hepgof.spectrum((own, edges), background=background, signal=signal) for own in counts]
    return hepgof.combine({f"c{i}": each for i, each in enumerate(models)})


@numba.njit(fastmath=True, error_model="numpy")
def _deviance(p, u, signals, counts, gradient):
    """Return the deviance of exponentials with two shared signals, and fill any `gradient`."""
    total, signal = 0.0, p[0] * signals[0] + p[1] * signals[1]
    for k in range(len(counts)):
        events, area = 1e3 * p[2 + 2 * k], np.exp(p[3 + 2 * k] * u)
        whole = area[-1] - area[0]
        shares = (area[1:] - area[:-1]) / whole
        rates = signal + events * shares
        if gradient.size:
            pull, lever = 2 - 2 * counts[k] / np.maximum(rates, 1e-9), u * area
            gradient[:2] += signals @ pull
            gradient[2 + 2 * k] = 1e3 * (pull @ shares)
            moved = pull @ (lever[1:] - lever[:-1]) - (pull @ shares) * (lever[-1] - lever[0])
            gradient[3 + 2 * k] = events * moved / whole
        else:
            total += peers.deviance(counts[k], rates)
    return total


def _minuit(spectra):
    counts, edges, signals = spectra
    u, nothing = (edges - edges[0]) / np.ptp(edges), np.empty(0)
    start = np.r_[1, 1, np.tile([10, -2.3], len(counts))]

    def cost(p):
        return _deviance(p, u, signals, counts, nothing)

    def gradient(p):
        _deviance(p, u, signals, counts, found := np.zeros(p.size))
        return found

    def peer():
        minuit = iminuit.Minuit(cost, start, grad=gradient)
        minuit.strategy = 0
        return minuit, ("x0", "x1")

    return peer


def _published(name, pair):
    spec = reference(f"workspaces/{name}.json")
    if name in PATCHES:
        spec = jsonpatch.apply_patch(spec, reference(f"workspaces/{name}.{PATCHES[name]}.json"))
    model, (pdf, data) = hepgof.from_pyhf(*pyhf_model(spec, "numpy")), pyhf_model(spec)
    config, data = pdf.config, jax.numpy.array(data)
    cost = jax.jit(lambda p: -2 * pdf.logpdf(p, data)[0])
    gradient = jax.jit(jax.grad(cost))

    def peer():
        start = config.suggested_init()
        minuit = iminuit.Minuit(
            lambda p: float(cost(p)), start, grad=lambda p: np.array(gradient(p))
        )
        minuit.limits, minuit.fixed = config.suggested_bounds(), config.suggested_fixed()
        return minuit, [f"x{config.par_slice(each).start}" for each in pair]

    return _row(f"`{name}`, {config.npars} parameters, {' and '.join(pair)}", model, pair, peer)
