"""Runs with different seeds, joined into one."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

from hepgof.errors import InputError
from hepgof.methods.result import Result

Kind = TypeVar("Kind", bound=Result)


def merge(results: Iterable[Kind]) -> Kind:
    """Join the toys of several runs, as from the jobs of a batch system.

    Parameters
    ----------
    results
        Results of one of `gof`, `compare`, `validate`, `compatibility`, `bias_study`,
        `significance` and `mass_scan`.

    Raises
    ------
    InputError
        If they differ in their model, data or settings, or in the code or the values of a
        user's function; or if a seed stands twice, since those toys would be counted twice.

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 10.0, 11.0, 10.0], errors=1)
    >>> hepgof.merge([hepgof.gof(model, toys=100, seed=job) for job in (1, 2, 3)]).toys
    300
    """
    runs = list(results)
    if not runs or not all(isinstance(run, Result) for run in runs):
        raise InputError("merge needs a list of results; load saved ones with hepgof.load")
    first = runs[0].provenance
    for i, run in enumerate(runs[1:], 2):
        other = run.provenance
        if other.method != first.method:
            raise InputError(f"run {i} is a result of {other.method}, and run 1 of {first.method}")
        if other.model != first.model:
            same = other.versions.get("hepgof") == first.versions.get("hepgof")
            doubt = "" if same else ", or only seems to: they are from two versions of hepgof"
            raise InputError(f"run {i} has another model or other data than run 1{doubt}")
        for name in first.settings | other.settings:
            if (theirs := other.settings.get(name)) != (ours := first.settings.get(name)):
                raise InputError(f"run {i} has {name}={theirs!r}, and run 1 has {ours!r}")
    seeds = Counter(seed for run in runs for seed in run.provenance.seeds)
    if repeated := [seed for seed, count in seeds.items() if count > 1]:
        raise InputError(f"seed {repeated[0]} is used by two runs, which have the same toys")
    pooled: Any = runs[0].pooled(runs)
    return replace(pooled, provenance=replace(first, seeds=tuple(seeds)))  # type: ignore[no-any-return]
