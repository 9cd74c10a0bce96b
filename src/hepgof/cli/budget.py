"""Intervals, significances and limits for a report, with few toys where each is dear.

Their own commands throw toys until the third digit holds, which takes a large model many minutes.
A result from fewer states its larger Monte-Carlo error.
"""

import math
from functools import partial
from typing import Any

import hepgof
from hepgof.builders.combine import as_problem
from hepgof.cli.job import Job
from hepgof.errors import InputError
from hepgof.fitting.observed import fit_observed
from hepgof.methods.intervals.calibration import has_few_events
from hepgof.methods.search.hypotheses import Search
from hepgof.methods.search.limit import fewest_events
from hepgof.toys.densities import weighable

FEW_PARAMETERS, FEW_CATEGORIES = 20, 8
"""Up to so many, the default toys are quick. Of histograms, only the nuisances are counted."""

SIGNIFICANCE_TOYS, LIMIT_TOYS = 4000, 1000
"""They cost about the same, since a limit fits each toy at several strengths."""


def _small(job: Job, model: Any) -> bool:
    if job.is_model:
        return len(model.parameters) <= FEW_PARAMETERS
    problem = as_problem(model)
    nuisances = (problem.constrained & ~problem.fixed).sum()
    return len(model.channels) <= FEW_CATEGORIES and bool(nuisances <= FEW_PARAMETERS)


def _call(method: Any, job: Job, model: Any, name: str) -> Any:
    return partial(method, model, parameter=name, fixed=job.fixed, **job.toy_options)


def interval(job: Job, model: Any, name: str) -> Any:
    """Scan a parameter. In a large workspace, no few toys would give Feldman and Cousins's ends."""
    scan = _call(hepgof.scan, job, model, name)
    if _small(job, model) or not job.is_model:
        return scan()
    found = scan(toys=0)
    if has_few_events(found.curve, fit_observed(found.curve.problem)):
        raise InputError("with so few events it needs minutes of toys; run `hepgof envelope`")
    return found


def contour(job: Job, model: Any, parameters: Any) -> Any:
    """Trace two parameters. A large model would need minutes of toys where Wilks' theorem fails."""
    trace = partial(hepgof.contour, model, parameters, fixed=job.fixed, **job.toy_options)
    if _small(job, model):
        return trace()
    if (found := trace(toys=0)).reason:
        raise InputError(f"it needs minutes of toys, since {found.reason}; run `hepgof contour`")
    return found


def significance(job: Job, model: Any, name: str, toys: int | None) -> Any:
    """Return the significance, by so many `toys` if it needs any."""
    find = _call(hepgof.significance, job, model, name)
    small = _small(job, model)
    if toys == 0 or (toys is None and small):
        return find(toys=toys)
    search = Search.of(model, None, job.fixed, name)
    if search.why_not_asymptotic(1.0) or (not search.blind and search.why_toys(small)):
        return find(toys=toys or SIGNIFICANCE_TOYS, weighted=weighable(search.problem))
    # Weighted toys would only refine the formula.
    return find(weighted=False)


def limit(job: Job, model: Any, name: str, toys: int | None) -> Any:
    """Return the limit, by so many `toys` if it needs any."""
    find = _call(hepgof.upper_limit, job, model, name)
    if toys == 0 or (toys is None and _small(job, model)):
        return find(toys=toys)
    found, search = find(toys=0), Search.of(model, None, job.fixed, name)
    median = found.expected[2]
    if math.isfinite(median) and search.effective_events(median) >= fewest_events(search.problem):
        return found
    return find(toys=toys or LIMIT_TOYS)
