"""What a reader must know about a fit, for the heading of any result."""

from collections.abc import Collection, Iterator, Mapping

from hepgof.arrays import Floats
from hepgof.fitting.minuit import held_by_bound
from hepgof.methods.predictions import (
    negative_rates,
)
from hepgof.models.problem import Problem
from hepgof.tables import listed, measured, rounded


def at_bounds(problem: Problem, point: Floats) -> tuple[str, ...]:
    """Name the parameters that rest at a bound."""
    columns = held_by_bound(problem, point[None], problem.observed)[0].nonzero()[0]
    return tuple(problem.specs[column].name for column in columns)


def _held(problem: Problem, point: Floats, resting: Collection[str]) -> Iterator[str]:
    """Name the ranges and the fixed values that a reader would not expect."""
    for poi in problem.pois:
        spec, value = problem.specs[problem.index[poi]], point[problem.index[poi]]
        if poi in resting and spec.high - value < value - spec.low:
            yield (
                f"the data ask for {poi} above {spec.high:g}, where its range ends: widen its "
                "bounds, or this result will disagree with limits and significances"
            )
    fixed = {spec.name for spec in problem.specs if spec.fixed}
    if groups := [name for name, own in problem.groups.items() if fixed.issuperset(own)]:
        yield f"frozen groups: {listed(groups)}"
    held = (spec for spec in problem.specs if spec.fixed and not spec.hidden)
    if outside := [spec.name for spec in held if not spec.low <= spec.start <= spec.high]:
        yield f"fixed outside its range: {listed(outside)}"


def blindness(problem: Problem) -> list[str]:
    """Say how many bins are blind, if any are."""
    count = int(problem.blind.sum())
    return [f"{count} of {problem.binned.sum()} bins are blind"] * bool(count)


def describe(
    problem: Problem, point: Floats, errors: Mapping[str, float | None] | None = None
) -> tuple[str, ...]:
    """Say what the parameter of interest did, and what else a reader must know."""
    notes, resting = ["no parameter of interest"] * (not problem.pois), at_bounds(problem, point)
    for poi in problem.pois:
        column = problem.index[poi]
        value, error = problem.quoted(point)[column], (errors or {}).get(poi)
        if poi in resting:
            notes.append(f"{poi} floats: {rounded(value, error)}, at its bound")
        elif problem.support.free[column]:
            notes.append(f"{poi} floats: {measured(value, error)}")
        elif problem.fixed[column]:
            notes.append(f"{poi} is fixed at {value:g}")
        else:
            notes.append(f"{poi} acts on no bin that is used")
    if others := [name for name in resting if name not in problem.pois]:
        notes.append(f"at a bound: {listed(others)}")
    notes += _held(problem, point, resting)
    notes += negative_rates(problem, point)
    if picks := problem.picks(point):
        members = [f"{member} in {name}" for name, member in picks.items()]
        notes.append(f"best member: {listed(members)}")
    notes += blindness(problem)
    kinds = dict.fromkeys(part.likelihood.note for part in problem.parts if part.likelihood.note)
    return (*notes, *kinds, *problem.notes)
