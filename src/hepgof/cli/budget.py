"""Intervals, significances and limits for a report, with few toys where each is dear.

Their own commands throw toys until the third digit holds, which takes a large model many minutes.
A result from fewer states its larger Monte-Carlo error.
"""

import math
from functools import partial
from typing import Any

import hepgof
from hepgof.cli.job import Job
from hepgof.errors import InputError
from hepgof.fitting.observed import fit_observed
from hepgof.methods.intervals.calibration import has_few_events
from hepgof.methods.search.hypotheses import FEW_EVENTS, Search
from hepgof.toys.densities import weighable

FEW_PARAMETERS = 20
"""Up to so many, the default toys take seconds."""

TOYS = 1000
"""If weighted, they give z to about 0.05 and a limit to a few percent."""


def _small(model: Any) -> bool:
    return len(model.parameters) <= FEW_PARAMETERS


def _call(method: Any, job: Job, model: Any, name: str) -> Any:
    return partial(method, model, parameter=name, fixed=job.fixed, **job.toy_options)


def interval(job: Job, model: Any, name: str) -> Any:
    """Scan a parameter. In a large workspace, no few toys would give Feldman and Cousins's ends."""
    scan = _call(hepgof.scan, job, model, name)
    if _small(model) or not job.is_model:
        return scan()
    found = scan(toys=0)
    if has_few_events(found.curve, fit_observed(found.curve.problem)):
        raise InputError("so few events take minutes of toys, which `hepgof envelope` throws")
    return found


def significance(job: Job, model: Any, name: str, toys: int | None) -> Any:
    """Return the significance, by so many `toys` if a large model needs any."""
    find = _call(hepgof.significance, job, model, name)
    if not _small(model):
        search = Search.of(model, None, job.fixed, name)
        if search.why_not_asymptotic(1.0) or (not search.blind and search.why_toys(True)):
            return find(toys=toys or TOYS, weighted=weighable(search.problem))
    return find()


def limit(job: Job, model: Any, name: str, toys: int | None) -> Any:
    """Return the limit, by so many `toys` if a large model needs any."""
    find = _call(hepgof.upper_limit, job, model, name)
    if _small(model):
        return find()
    found, search = find(toys=0), Search.of(model, None, job.fixed, name)
    median = found.expected[2]
    if math.isfinite(median) and search.effective_events(median) >= FEW_EVENTS:
        return found
    return find(toys=toys or TOYS)
