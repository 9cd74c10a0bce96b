"""Transfer factors.

Both sides draw a toy and refit it, starting from the fit to the data; hepgof's time also holds
the saturated test. iminuit varies every parameter, the yields of the fail region
included. Combine is not run: its time was recorded with the reference data.
"""

import time

import hist
import numba
import numpy as np

import hepgof
from benchmarks import peers
from benchmarks.harness import Row, duration, each, race, reference, toys, wanted
from hepgof.shapes import Polynomial

ALL_CORES = True

ORDER = (2, 1)
COMBINE = 0.333
"""The recorded seconds for a toy at `ORDER`, with rhalphalib's workspace."""

REGIONS = ("pass", "fail")


def rows():
    """Yield the time of a toy, and that of the whole choice of orders."""
    saved = reference("transfer/boosted_2017.json")
    axes = [hist.axis.Variable(edges, name=name) for name, edges in saved["axes"].items()]
    data, known, signal = (
        tuple(hist.Hist(*axes, data=np.array(saved[r][key], float)) for r in REGIONS)
        for key in ("data", "known", "signal")
    )
    options = {"coordinates": (saved["u"], saved["v"]), "valid": saved["valid"]}

    def build(factor):
        return hepgof.transfer_factor(
            *data, factor=factor, background=known, signal=signal, **options
        )

    if wanted("toy"):
        yield from _toy(saved, build)
    if wanted("select_order"):
        yield _choice(build)


@numba.njit(fastmath=True, error_model="numpy")
def _rates(p, basis, scale, known, signal):
    """Return the pass and then the fail bins, from mu, the coefficients and the yields."""
    bins, terms = basis.shape
    rates = known + p[0] * signal
    for i in range(bins):
        factor, q = 0.0, p[1 + terms + i] * scale[i]
        for k in range(terms):
            factor += basis[i, k] * p[1 + k]
        rates[i] += factor * q
        rates[bins + i] += q
    return rates


@numba.njit(fastmath=True, error_model="numpy")
def _cost(p, basis, scale, known, signal, counts):
    return peers.deviance(counts, _rates(p, basis, scale, known, signal))


@numba.njit(fastmath=True, error_model="numpy")
def _gradient(p, basis, scale, known, signal, counts):
    bins, terms = basis.shape
    pull = 2 - 2 * counts / np.maximum(_rates(p, basis, scale, known, signal), 1e-9)
    result = np.empty(p.size)
    result[0] = pull @ signal
    result[1 : 1 + terms] = (pull[:bins] * p[1 + terms :] * scale) @ basis
    result[1 + terms :] = scale * (pull[:bins] * (basis @ p[1 : 1 + terms]) + pull[bins:])
    return result


def _toy(saved, build):
    valid = np.array(saved["valid"])
    counts, known, signal = (
        np.concatenate([np.array(saved[r][key], float)[valid] for r in REGIONS])
        for key in ("data", "known", "signal")
    )
    passing, failing = np.split(counts - known, 2)
    u, v = (2 * np.array(saved[key])[valid] - 1 for key in "uv")
    # Scaled so that every parameter is about 1, or 0.
    basis = np.polynomial.legendre.legvander2d(u, v, ORDER) * passing.sum() / failing.sum()
    model = np.ascontiguousarray(basis), failing, known, signal
    start = np.concatenate([[1], np.eye(basis.shape[1])[0], np.ones(failing.size)])
    ours, case, minima = build(Polynomial(ORDER)), f"`boosted_2017` at {ORDER}", {}

    def job(name):
        drawn, rng, minima[name] = counts.copy(), np.random.default_rng(0), []
        gradient = (lambda p: _gradient(p, *model, drawn)) if peers.MINUITS[name] else None
        fit = peers.Fit(lambda p: _cost(p, *model, drawn), start, gradient)
        rates = _rates(fit.best, *model)

        def toy():
            dataset = np.zeros(2 * valid.size)
            dataset[np.tile(valid.ravel(), 2)] = drawn[:] = rng.poisson(rates)
            minima[name].append((dataset, fit.refit(fit.best)))
            return fit.minuit.valid

        return each(toy)

    jobs = {name: job(name) for name in peers.MINUITS}
    row = race(case, "toy", toys(hepgof.gof, ours, tests="saturated"), jobs)
    yield peers.compare_minima(row, ours, minima)
    yield Row(case, "toy", row.ours, {"Combine (recorded)": COMBINE})


def _choice(build):
    def choose(**running):
        return hepgof.select_order(build, Polynomial, dimensions=2, **running)

    started = time.perf_counter()
    found = choose(workers=2)
    wall = time.perf_counter() - started
    started = time.process_time()
    choose(workers=1)
    alone = time.process_time() - started
    steps = sum(len(step.branches) for step in found.steps)
    remark = (
        f"two cores by the wall clock, and {duration(alone)} of CPU on one; "
        f"{steps} steps of {found.toys} toys, up to {found.order}"
    )
    return Row("`select_order` on `boosted_2017`", "selection", wall, remark=remark)
