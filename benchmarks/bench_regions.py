"""Regions left out of the fit, and the compatibility of channels.

The peer repeats the procedure by hand: pyhf on JAX fits the whole workspace, and then each pruned
one, or the one with a strength for each channel. It redraws only the counts, and starts where the
fit to the data ended. A few of the pruned fits are timed, and scaled to all channels.
"""

import copy
import itertools
import json

import numpy as np
import pyhf

import hepgof
from benchmarks.generated import combination
from benchmarks.harness import Job, each, race, reference, toys, wanted
from benchmarks.histfactory_peers import pyhf_model

CASES = {
    "1Lbb_700_250": lambda: reference("workspaces/1Lbb_700_250.json"),
    "6 channels": lambda: combination(6, 10, 4, 40),
    "60 channels": lambda: combination(60, 10, 4, 40),
}

PRUNED = 2


def rows():
    """Yield the time of a toy, and of all that precedes the toys, for each method and case."""
    for name, load in CASES.items():
        for method, ours, theirs in (
            (hepgof.validate, _validate, _pruned),
            (hepgof.compatibility, lambda m: toys(hepgof.compatibility, m), _split),
        ):
            if wanted(case := f"{method.__name__}, {name}"):
                spec = json.loads(json.dumps(load(), default=np.ndarray.tolist))
                model = hepgof.from_pyhf(spec)
                yield race(case, "toy", ours(model), {"pyhf": theirs(spec)})
                yield race(case, "call without toys", each(lambda m=model, f=method: f(m, toys=0)))


def _validate(model):
    def run(n):
        regions = hepgof.validate(model, toys=n, workers=1).channels.values()
        return max(region.failed for region in regions)

    return Job(run, marginal=True)


def _refits(specs):
    """Return the job of a fit, which takes the workspaces in turn and draws a toy for each."""
    fitted, rng = [], np.random.default_rng(0)
    for pdf, data in map(pyhf_model, specs):
        best = pyhf.infer.mle.fit(data, pdf)
        fitted.append((pdf, best.tolist(), np.asarray(pdf.expected_data(best))))
    turns = itertools.cycle(fitted)

    def refit():
        pdf, best, expected = next(turns)
        data, bins = expected.copy(), pdf.config.nmaindata
        data[:bins] = rng.poisson(expected[:bins])
        try:
            pyhf.infer.mle.fit(data, pdf, init_pars=best)
        except pyhf.exceptions.FailedMinimization:
            return False
        return True

    return refit


def _pruned(spec):
    names = [channel["name"] for channel in spec["channels"]]
    specs = [spec, *(pyhf.Workspace(spec).prune(channels=[name]) for name in names[:PRUNED])]
    return each(_refits(specs), per=1 + len(names))


def _split(spec):
    split = copy.deepcopy(spec)
    config = split["measurements"][0]["config"]
    own = [each for each in config["parameters"] if each["name"] == config["poi"]]
    config["parameters"] = [each for each in config["parameters"] if each not in own]
    for channel in split["channels"]:
        name = f"{config['poi']}_{channel['name']}"
        for modifier in (m for sample in channel["samples"] for m in sample["modifiers"]):
            modifier["name"] = name if modifier["name"] == config["poi"] else modifier["name"]
        config["parameters"] += [each | {"name": name} for each in own]
    return each(_refits([spec, split]), per=2)
