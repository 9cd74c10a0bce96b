"""Limits on the workspaces with a parameter of interest and 30 or more parameters.

pyhf runs on JAX with SciPy, already compiled. Its root search fails on JAX, so its limit
comes from a scan of 15 points over a range that it is told. Where a peer's fit fails, there is
no row.
"""

import json

import nextstat
import numpy as np

import hepgof
from benchmarks.harness import Row, cpu_time, geometric_mean, reference
from benchmarks.peers import pyhf_jax, pyhf_model


def rows():
    """Yield three rows for each workspace, and their means."""
    found = {}
    for name, facts in reference("workspace_minima.json").items():
        if isinstance(facts, dict) and facts["parameters"] >= 30:
            spec = reference(f"workspaces/{name}.json")
            for job, row in _rows(name, spec) if hepgof.from_pyhf(spec).poi else ():
                found.setdefault(job, []).append(row)
                yield row
    yield from (geometric_mean(f"{job}, geometric mean", listed) for job, listed in found.items())


def _rows(name, spec):
    pyhf, model = pyhf_jax(), hepgof.from_pyhf(spec)
    pdf, data = pyhf_model(pyhf, spec)
    limit = hepgof.upper_limit(model, toys=0)
    high = pdf.config.suggested_bounds()[pdf.config.poi_index][1]
    mu = min(limit.expected[2], high)

    def timed(job, **options):
        try:
            return cpu_time(job, repeat=1, **options)
        except (pyhf.exceptions.FailedMinimization, ValueError):
            return None

    bounds = pdf.config.suggested_bounds()
    bounds[pdf.config.poi_index] = (0, max(high, 2 * limit.observed, 2 * limit.expected[4]))

    def test():
        return float(pyhf.infer.hypotest(mu, data, pdf, par_bounds=bounds))

    def search():
        points = np.linspace(
            0.5 * limit.expected[0], 1.2 * max(limit.observed, limit.expected[4]), 15
        )
        pyhf.infer.intervals.upper_limits.upper_limit(data, pdf, points, par_bounds=bounds)

    one, whole = timed(test), timed(search, warm=False)
    if whole:
        ours = cpu_time(lambda: hepgof.upper_limit(model, toys=0))
        yield "`upper_limit`", Row(f"`upper_limit`, `{name}`", "limit", ours, {"pyhf": whole})
    if one:
        pyhf.set_backend("numpy", hepgof.optimizer())
        pdf, data = pyhf_model(pyhf, spec)
        job = "pyhf's `hypotest` with `optimizer()`"
        yield job, Row(f"{job}, `{name}`", "test", cpu_time(test), {"pyhf": one})

    theirs = nextstat.from_pyhf(json.dumps(spec))
    if not (peer := timed(lambda: nextstat.hypotest_toys(mu, theirs, n_toys=8), warm=False)):
        return
    ours = (
        cpu_time(lambda: hepgof.hypotest(model, strength=mu, toys=500, workers=1), repeat=1) / 500
    )
    yield "toy CLs", Row(f"toy CLs, `{name}`", "pair of toys", ours, {"NextStat": peer / 8})
