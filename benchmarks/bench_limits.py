"""Limits on the workspaces with a parameter of interest and 30 or more parameters.

pyhf's root search fails on JAX, so its limit is a scan of 15 points over a range that it is told.
That would take minutes, so its time is given as 15 times that of a test at the expected limit.
"""

import itertools
import json

import nextstat
import pyhf

import hepgof
from benchmarks.harness import Job, each, geometric_mean, race, tabulate, timing, toys
from benchmarks.histfactory_peers import LARGE, published, pyhf_model

POINTS = 15


def rows():
    """Yield three rows for each workspace, and their means."""
    found = {}
    for name, spec, _ in published(LARGE):
        for row in _rows(spec) if hepgof.from_pyhf(spec).poi else ():
            found.setdefault(row.case, []).extend([row] if row.peers else [])
            row.case += f", `{name}`"
            yield row
    for job, listed in found.items():
        yield from geometric_mean(f"{job}, geometric mean", listed)


def _rows(spec):
    model, answers = hepgof.from_pyhf(spec), {}
    limit = hepgof.upper_limit(model, toys=0)
    pdf, _ = pyhf_model(spec)
    bounds, poi = pdf.config.suggested_bounds(), pdf.config.poi_index
    mu = min(limit.expected[2], bounds[poi][1])
    bounds[poi] = (0, max(bounds[poi][1], 2 * limit.observed, 2 * limit.expected[4]))

    def hypotest(side, *backend):
        pdf, data = pyhf_model(spec, *backend)

        def test():
            try:
                answers[side] = float(pyhf.infer.hypotest(mu, data, pdf, par_bounds=bounds))
            except pyhf.exceptions.FailedMinimization:
                return False
            return True

        return timing(each(test), 1)

    # pyhf's backend is global, so one side must end before the other starts.
    sides = {"pyhf": hypotest("pyhf"), "hepgof": hypotest("hepgof", "numpy", hepgof.optimizer())}
    test = tabulate("pyhf's `hypotest` with `optimizer()`", "test", sides)
    yield test.note("CLs: " + ", ".join(f"{side} {cls:.4g}" for side, cls in answers.items()))

    ours = timing(each(lambda: hepgof.upper_limit(model, toys=0)), 1)
    row = tabulate("`upper_limit`", "limit", {"hepgof": ours})
    row.peers["pyhf"] = type(test.peers["pyhf"])(POINTS * test.peers["pyhf"])
    yield row.note(f"pyhf: {POINTS} times its test", "which failed" * bool(sides["pyhf"][1]))

    built, seeds = nextstat.from_pyhf(json.dumps(spec)), itertools.count()

    def pairs(n):
        meta = nextstat.hypotest_toys(mu, built, n_toys=n, seed=next(seeds), return_meta=True)
        return sum(v for k, v in meta.items() if k.startswith(("n_error", "n_nonconverged")))

    # NextStat is compiled ahead of time, and has nothing to warm.
    peers = {"NextStat": Job(pairs, marginal=True, warm=lambda: None)}
    ours = toys(hepgof.hypotest, model, strength=mu)
    try:
        row = race("toy CLs", "pair of toys", ours, peers)
    except ValueError as error:
        if not ours.times or isinstance(error, hepgof.InputError):
            raise
        row = tabulate("toy CLs", "pair of toys", {"hepgof": timing(ours, 1)})
        row.note(f"NextStat raised: {error}")
    yield row
