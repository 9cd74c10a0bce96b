"""pyhf and NextStat on a workspace: compiled, and started from the fit to the data."""

import itertools
import json

import nextstat
import numpy as np
import pyhf

import hepgof
from benchmarks.harness import Job, agreement, each, race, reference, toys, wanted

LARGE = 30
"""From this many parameters a workspace counts in the means."""


def published(least=0):
    """Yield the name, the workspace and the number of parameters of each published model."""
    for name, facts in reference("workspace_minima.json").items():
        if isinstance(facts, dict) and facts["parameters"] >= least and wanted(name):
            yield name, reference(f"workspaces/{name}.json"), facts["parameters"]


def pyhf_model(spec, backend="jax", optimizer="scipy"):
    """Return the ``pyhf.Model`` of a workspace and its data, by default on the quickest backend."""
    pyhf.set_backend(backend, optimizer, precision="64b")
    workspace = pyhf.Workspace(spec)
    poi = spec["measurements"][0]["config"]["poi"]
    model = workspace.model(poi_name=poi if poi in dict(workspace.modifiers) else None)
    return model, workspace.data(model)


def toy_row(case, spec):
    """Return the row of the toys of `gof`, beside the peers' refits."""
    # As a ``pyhf.Model`` it has the default bounds that the peers apply.
    model = hepgof.from_pyhf(*pyhf_model(spec, "numpy"))
    best = hepgof.fit(model).values
    start, (pdf, _) = list(best.values()), pyhf_model(spec)
    datasets, minima = model.sample(best, 500), {}
    numbers, seeds = itertools.cycle(range(len(datasets))), itertools.count()

    def refit():
        try:
            point = pyhf.infer.mle.fit(datasets[i := next(numbers)], pdf, init_pars=start)
        except pyhf.exceptions.FailedMinimization:
            return False
        minima[i] = np.asarray(point)
        return True

    theirs = nextstat.from_pyhf(json.dumps(spec))
    observed = nextstat.fit(theirs)

    def fit_toys(n):
        fits = nextstat.fit_toys(theirs, observed.parameters, n_toys=n, seed=next(seeds))
        return n - sum(fit.converged for fit in fits)

    peers = {"pyhf": each(refit), "NextStat": Job(fit_toys)}
    row = race(case, "toy", toys(hepgof.gof, model), peers)
    if compared := list(minima)[:50]:
        data = datasets[compared]
        ours = hepgof.fit_many(model, data, workers=1).values
        excess = [
            2 * float(pdf.logpdf(point, dataset)[0] - pdf.logpdf(minima[i], dataset)[0])
            for i, point, dataset in zip(compared, ours, data, strict=True)
        ]
        row.note(agreement("pyhf", excess))
    # NextStat keeps its toys to itself, so the fit to the data is compared.
    # It also lists a parameter of interest that is on no sample.
    named = zip(theirs.parameter_names(), observed.parameters, strict=True)
    point = [best.get(name, best.get(_alias(name), own)) for name, own in named]
    return row.note(agreement("NextStat", 2 * (observed.nll - theirs.nll(point))))


def _alias(name):
    """Return the other spelling of a parameter of one bin."""
    return name.removesuffix("[0]") if name.endswith("[0]") else f"{name}[0]"
