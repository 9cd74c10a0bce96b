"""Inputs for the tests, and independent ways to fit them."""

import iminuit
import numpy as np
import pyhf
from scipy import special

import hepgof
from hepgof.shapes import Bernstein, Exponential, Gaussian, PowerLaw

PEAK = Gaussian(125, 2.0, events=60)
HOSTILE = "<b>SR_1 & 50%</b> [red]$x^$ \\input{a}\x1b[2J"


def sample(name, data, *modifiers):
    listed = [{"name": n, "type": kind, "data": d} for n, kind, d in modifiers]
    return {"name": name, "data": np.asarray(data, float).tolist(), "modifiers": listed}


def workspace(channels, parameters=(), poi="mu"):
    """Each channel is its observed counts, then its samples."""
    return {
        "version": "1.0.0",
        "channels": [{"name": n, "samples": list(c[1:])} for n, c in channels.items()],
        "observations": [
            {"name": n, "data": np.asarray(c[0], float).tolist()} for n, c in channels.items()
        ],
        "measurements": [{"name": "m", "config": {"poi": poi, "parameters": list(parameters)}}],
    }


MU = ("mu", "normfactor", None)


def counting(observed, signal, background):
    return workspace({"SR": ([observed], sample("s", [signal], MU), sample("b", [background]))})


def sparse_control():
    """Return a search whose bins each have a free yield, so that its toys cannot be weighted."""
    free = ("k", "shapefactor", None)
    background = sample("b", [1] * 6, free)
    signal_region = [1, 0, 2, 1, 1, 2], sample("s", [0.5] * 6, MU), background
    return workspace({"SR": signal_region, "CR": ([2, 1, 1, 2, 1, 1], background)})


def every_modifier(seed=0, size=60.0):
    rng = np.random.default_rng(seed)

    def shifts(nominal):
        low, high = (
            nominal * rng.uniform(0.8, 1.02, nominal.size),
            nominal * rng.uniform(0.98, 1.2, nominal.size),
        )
        return {"lo_data": low.tolist(), "hi_data": high.tolist()}

    channels = {}
    for name, bins in (("SR", 5), ("CR", 4)):
        a, b, s = size * rng.uniform(0.5, 2, (3, bins)) * [[1], [0.5], [0.2]]
        rate = {"lo": rng.uniform(0.8, 0.95), "hi": rng.uniform(1.05, 1.3)}
        stat = (f"stat_{name}", "staterror", (0.06 * a).tolist())
        first = sample("a", a, ("jes", "histosys", shifts(a)), ("jes", "normsys", rate), stat)
        second = sample(
            "b", b, (f"sys_{name}", "shapesys", (0.2 * b).tolist()), ("lumi", "lumi", None)
        )
        third = sample("s", s, MU, ("theory", "normsys", rate), ("pdf", "histosys", shifts(s)))
        channels[name] = (rng.poisson(a + b + s), first, second, third)
    free = sample("a", [size, size], ("free", "shapefactor", None))
    channels["VR"] = (rng.poisson([size, size]) + 1, free)
    lumi = {
        "name": "lumi",
        "auxdata": [1.0],
        "sigmas": [0.03],
        "bounds": [[0.5, 1.5]],
        "inits": [1.0],
    }
    return workspace(channels, [lumi])


def pyhf_pair(spec, **options):
    """Return the ``pyhf.Model`` of a workspace, and its data."""
    ws = pyhf.Workspace(spec)
    poi = spec["measurements"][0]["config"]["poi"]
    pdf = ws.model(poi_name=poi if poi in dict(ws.modifiers) else None, **options)
    return pdf, ws.data(pdf)


def pyhf_deviance(pdf, data, values):
    """Return twice the log-likelihood below that of the saturated model, by pyhf alone."""
    data = np.asarray(data, float)
    main, aux = data[: pdf.config.nmaindata], data[pdf.config.nmaindata :]
    saturated = np.sum(special.xlogy(main, main) - main - special.gammaln(main + 1))
    start = 0
    for name in pdf.config.auxdata_order:
        group = pdf.config.param_set(name)
        own, start = aux[start : start + group.n_parameters], start + group.n_parameters
        if group.pdf_type == "poisson":
            saturated += np.sum(special.xlogy(own, own) - own - special.gammaln(own + 1))
        else:
            saturated -= np.sum(np.log(np.sqrt(2 * np.pi) * np.array(group.width())))
    return 2 * (saturated - pdf.logpdf(np.asarray(values, float), data)[0])


def peak_counts(edges, peak=PEAK):
    return peak.events * np.diff(special.ndtr((edges - peak.mean) / peak.sigma))


def falling(bins=40, events=4000, seed=0, mu=0.0, scale=35.0):
    """Return ``(counts, edges)``: an exponential from 100 to 180, and `mu` times `PEAK`."""
    edges = np.linspace(100, 180, bins + 1)
    shares = -np.diff(np.exp(-edges / scale))
    rates = events * shares / shares.sum() + mu * peak_counts(edges)
    return (rates if seed is None else np.random.default_rng(seed).poisson(rates) * 1.0), edges


def envelope_model(data=None, penalty=1.0, **options):
    members = hepgof.Envelope([Exponential(), PowerLaw(), Bernstein(2)], penalty)
    return hepgof.spectrum(data or falling(mu=1), background=members, signal=PEAK, **options)


def poisson_deviance(counts, rates):
    if not (rates > 0).all():
        return 1e9
    return 2 * np.sum(rates - counts + special.xlogy(counts, counts / rates))


def migrad(cost, start, limits=None, **options):
    minuit = iminuit.Minuit(cost, start, **options)
    minuit.tol, minuit.strategy = 1e-5, 2
    if limits:
        minuit.limits = limits
    return minuit.migrad(ncall=50_000)


def exponential_fit(counts, edges):
    """Fit ``mu``, a yield and a slope with iminuit alone."""

    def cost(p):
        shares = np.diff(np.exp(p[2] * (edges - edges[0])))
        return poisson_deviance(counts, p[0] * peak_counts(edges) + p[1] * shares / shares.sum())

    return migrad(cost, [0.1, counts.sum(), -0.03])


def assert_flat(pvalues):
    """Require a uniform distribution, in its bulk and in its tail."""
    from scipy import stats

    assert stats.kstest(pvalues, "uniform").pvalue > 0.003
    assert stats.binomtest(int(np.sum(np.less(pvalues, 0.05))), len(pvalues), 0.05).pvalue > 0.003
