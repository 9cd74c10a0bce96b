"""Goodness of fit on published workspaces.

hepgof draws, refits and runs its four default tests, and its time includes the fit to
the data. The peers only refit; pyhf starts from the fit to the data.
"""

import json

import nextstat
import numpy as np

import hepgof
from benchmarks.harness import Row, cpu_time, geometric_mean, reference, time_each
from benchmarks.peers import pyhf_jax, pyhf_model

LARGE = 30


def rows():
    """Yield a row for each workspace, and the mean over the large ones."""
    large = []
    for name, facts in reference("workspace_minima.json").items():
        if isinstance(facts, dict):
            yield (row := _row(name, facts))
            large += [row] * (facts["parameters"] >= LARGE)
    yield geometric_mean(f"geometric mean, {LARGE} or more parameters", large)


def _row(name, facts):
    spec = reference(f"workspaces/{name}.json")
    model = hepgof.from_pyhf(spec)
    toys = 2000 if facts["parameters"] >= LARGE else 20_000
    result = hepgof.gof(model, toys=toys, workers=1)
    ours = cpu_time(lambda: hepgof.gof(model, toys=toys, workers=1), warm=False) / toys

    pyhf = pyhf_jax()
    pdf, _ = pyhf_model(pyhf, spec)
    start = list(result.fit.values.values())
    datasets = iter(model.sample(start, 500))

    def refit():
        try:
            np.asarray(pyhf.infer.mle.fit(next(datasets), pdf, init_pars=start))
        except pyhf.exceptions.FailedMinimization:
            return

    theirs = nextstat.from_pyhf(json.dumps(spec))
    best = nextstat.fit(theirs).parameters
    seeds = iter(range(10**6))
    size = 5 if facts["parameters"] >= LARGE else 500
    peers = {
        "pyhf": time_each(refit),
        "NextStat": time_each(
            lambda: nextstat.fit_toys(theirs, best, n_toys=size, seed=next(seeds))
        )
        / size,
    }
    remark = f"{facts['bins']} bins, {facts['parameters']} parameters, {result.failed} failed"
    return Row(f"`{name}`", "toy", ours, peers, remark)
