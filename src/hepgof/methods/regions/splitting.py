"""A model in which groups of channels have their own copies of a parameter."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.builders.datacards.patterns import Pattern
from hepgof.errors import InputError, unknown
from hepgof.fitting.search import Profile, profile
from hepgof.models.problem import Problem


@dataclass(frozen=True, eq=False)
class Split:
    """A model in which each of some `groups` of channels has its own copy of a parameter.

    The copies follow the other parameters. The original stays, with its constraint if it has
    one, so both models read the same datasets.
    """

    problem: Problem
    groups: dict[str, tuple[str, ...]]
    columns: Ints
    origins: Ints

    @classmethod
    def of(cls, common: Problem, name: str, groups: dict[str, tuple[str, ...]]) -> "Split":
        """Give each group its copy of the parameter `name`."""
        copies = {group: f"{name} in {group}" for group in groups}
        own = {channel: copies[group] for group in groups for channel in groups[group]}
        parts = []
        for part in common.parts:
            rename = {name: own.get(part.name, name)}
            terms = (term.renamed(lambda n: rename.get(n, n)) for term in part.terms)  # noqa: B023
            parts.append(replace(part, terms=tuple(terms)))
        column, count = common.column(name), len(common.specs)
        free = common.fix({name: None}).specs[column]
        specs = [replace(free, name=each, constraint=None, groups=()) for each in copies.values()]
        problem = Problem(parts, [*common.specs, *specs], pois=common.pois, choices=common.choices)
        origins = np.insert(np.arange(len(common.index)), count, [column] * len(groups))
        return cls(problem, groups, count + np.arange(len(groups)), origins)

    def starts(self, points: Floats) -> Floats:
        """Return the points that predict the same as some of the common model."""
        return points[:, self.origins]

    def __call__(self, data: Floats, fitted: Profile) -> tuple[Floats, Bools]:
        """Return the fall of each minimum. A fit that starts at the common one cannot end above."""
        found = profile(self.problem, data, self.starts(fitted.values))
        return (fitted.total - found.total)[:, None], found.converged


def find_groups(
    problem: Problem, name: str, groups: Mapping[str, str | Iterable[str]] | None
) -> dict[str, tuple[str, ...]]:
    """Share the channels in which the parameter acts among the groups."""
    if not isinstance(groups, Mapping | None):
        raise InputError(
            f"groups must map names to channels, as in {{'ee': 'ee.*'}}, not {groups!r}"
        )
    free = problem.fix({name: None})
    slopes = free.objective.jacobian(free.probes, np.array([free.column(name)]))[1][:, 0]
    felt = (slopes != 0).any(axis=0) & problem.support.used
    acted_on = [channel for channel, bins in problem.cells.items() if felt[bins].any()]
    if not acted_on:
        raise InputError(f"{name!r} acts on no bin that is used")
    found: dict[str, tuple[str, ...]] = {}
    owners: dict[str, str] = {}
    for label, wanted in (groups or {}).items():
        group, channels = str(label), _matching(wanted, problem.channels)
        found[group] = tuple(channel for channel in acted_on if channel in channels)
        if not found[group]:
            raise InputError(f"{name!r} acts on no visible bin of the group {group!r}")
        for channel in found[group]:
            if (first := owners.setdefault(channel, group)) != group:
                raise InputError(f"channel {channel!r} is in the groups {first!r} and {group!r}")
    for channel in (each for each in acted_on if each not in owners):
        if channel in found:
            raise InputError(f"the group {channel!r} has the name of a channel that is in no group")
        found[channel] = (channel,)
    return found


def _matching(wanted: str | Iterable[str], channels: Sequence[str]) -> set[str]:
    found: set[str] = set()
    for text in (
        wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    ):
        if not (own := {text} if text in channels else Pattern(str(text)).select(channels)):
            raise unknown("channel or regular expression", text, channels)
        found |= own
    return found
