"""Transfer factors.

Both sides draw a toy and refit it, starting from the fit to the data; hepgof's time also holds
that fit and the saturated test. iminuit varies every parameter, the yields of the fail region
included. Combine is not run: its time was recorded with the reference data.
"""

import time

import hist
import numba
import numpy as np

import hepgof
from benchmarks import peers
from benchmarks.harness import Row, cpu_time, duration, reference
from hepgof.shapes import Polynomial

ALL_CORES = True

ORDER = (2, 1)
TOYS, PEER_TOYS = 5000, 20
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

    yield from _toy(saved, build)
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
    minuit = peers.fitted(lambda p: _cost(p, *model, counts), start)
    best, minimum = np.array(minuit.values), minuit.fval
    rates, rng, fitted = _rates(best, *model), np.random.default_rng(0), []

    def theirs():
        for _ in range(PEER_TOYS):
            counts[:] = rng.poisson(rates)
            fitted.append((counts.copy(), peers.refit(minuit, best)))

    ours = build(Polynomial(ORDER))
    each = cpu_time(lambda: hepgof.gof(ours, tests="saturated", toys=TOYS, workers=1)) / TOYS
    peer = cpu_time(theirs) / PEER_TOYS
    datasets = np.zeros((len(fitted), 2 * valid.size))
    datasets[:, np.tile(valid.ravel(), 2)] = [toy for toy, _ in fitted]
    above = [found for _, found in fitted] - hepgof.fit_many(ours, datasets).deviance
    remark = (
        f"{best.size} parameters; iminuit's minima of {above.size} toys lie "
        f"{above.min():.1g} to {above.max():.1g} above hepgof's"
    )
    case = f"`boosted_2017` at {ORDER}"
    yield Row(case, "toy", each, {"iminuit": peer}, remark)
    remark = f"deviance of the data {hepgof.fit(ours).deviance:.3f}, by iminuit {minimum:.3f}"
    yield Row(case, "toy", each, {"Combine (recorded)": COMBINE}, remark)


def _choice(build):
    def choose(**running):
        return hepgof.select_order(build, Polynomial, dimensions=2, **running)

    started = time.perf_counter()
    found = choose(workers=2)
    wall = time.perf_counter() - started
    alone = cpu_time(lambda: choose(workers=1), repeat=1, warm=False)
    steps = sum(len(step.branches) for step in found.steps)
    remark = (
        f"two cores by the wall clock, and {duration(alone)} of CPU on one; "
        f"{steps} steps of {found.toys} toys, up to {found.order}"
    )
    return Row("`select_order` on `boosted_2017`", "selection", wall, remark=remark)
