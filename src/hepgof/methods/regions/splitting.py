"""A model in which groups of channels have their own copies of a parameter."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hepgof.arrays import Bools, Floats, Ints
from hepgof.builders.datacards.patterns import Pattern
from hepgof.errors import InputError, unknown
from hepgof.fitting.search import Profile, profile
from hepgof.methods.regions.drops import Freedom
from hepgof.models.channel import Channel
from hepgof.models.problem import Problem
from hepgof.tables import listed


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
        parts = [_renamed(part, {name: own.get(part.name, name)}) for part in common.parts]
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


def tied(problem: Problem, names: Sequence[str]) -> tuple[Problem, str]:
    """Return the model in which one strength stands for several, and the name of that one."""
    specs = [problem.specs[problem.column(name)] for name in dict.fromkeys(names)]
    if not specs or any(spec.name not in problem.pois or spec.constraint for spec in specs):
        raise InputError(
            f"a list of parameters must hold strengths without a constraint, not {[*names]}"
        )
    if len({(spec.fixed, spec.fixed and spec.start) for spec in specs}) > 1:
        raise InputError(f"to move as one, {listed(names)} must all float or be fixed alike")
    joint = " = ".join(spec.name for spec in specs)
    low, high = max(spec.low for spec in specs), min(spec.high for spec in specs)
    start = specs[0].start if specs[0].fixed else min(max(specs[0].start, low), high)
    one = replace(specs[0], name=joint, start=start, low=low, high=high)
    return Problem(
        [_renamed(part, dict.fromkeys(names, joint)) for part in problem.parts],
        [one, *(spec for spec in problem.specs if spec.name not in names)],
        pois=[joint, *(poi for poi in problem.pois if poi not in names)],
        choices=problem.choices,
        notes=problem.notes,
    ), joint


def _renamed(part: Channel, names: Mapping[str, str]) -> Channel:
    return replace(part, terms=tuple(t.renamed(lambda n: names.get(n, n)) for t in part.terms))


def find_groups(
    problem: Problem, name: str, groups: Mapping[str, str | Iterable[str]] | None, rates: Floats
) -> dict[str, tuple[str, ...]]:
    """Share the channels in which the parameter acts among the groups, given fitted `rates`."""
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
    effects, rates = (x * problem.support.used for x in (abs(slopes[0]), abs(rates)))
    purities = {
        channel: effects[bins].sum() / max(rates[bins].sum(), 1e-100)
        for channel, bins in problem.cells.items()
        if channel in acted_on
    }
    hosts = _hosts(problem, name, purities, owners)
    for channel in (each for each in acted_on if each not in owners and each not in hosts):
        if channel in found:
            raise InputError(f"the group {channel!r} has the name of a channel that is in no group")
        found[channel] = (channel,)
    for channel, host in hosts.items():
        found[owners.get(host, host)] += (channel,)
    return found


def _hosts(
    problem: Problem, name: str, purities: Mapping[str, float], placed: Collection[str]
) -> dict[str, str]:
    """Return, for each control region that is not `placed`, the channel whose value it shares.

    A control region is one whose signal free parameters can absorb, even with all the less pure
    channels in the fit. A value of its own would undo what it tells the others about those.
    """
    split = Split.of(problem, name, {channel: (channel,) for channel in purities})
    freedom, copies = Freedom(split.problem), dict(zip(purities, split.columns, strict=True))
    strengths = {*split.columns.tolist(), *(problem.index[poi] for poi in problem.pois)}
    seen, shared, controls = np.zeros(problem.bins, dtype=bool), {}, []
    for channel in sorted(problem.channels, key=lambda each: purities.get(each, -1.0)):
        own = np.zeros(problem.bins, dtype=bool)
        own[problem.slices[channel]] = problem.support.used[problem.slices[channel]]
        seen |= own
        shared[channel] = freedom.felt(own) - strengths
        if shared[channel] and channel in copies and channel not in placed:
            known = [[*strengths], [*strengths - {copies[channel]}]]
            controls += [channel] * (freedom.rank(seen, known[0]) == freedom.rank(seen, known[1]))

    hosts, signals = {}, [each for each in purities if each not in controls]
    for channel in controls:
        reached = shared[channel]
        # In ABCD the corner opposite the signal region reaches it only through the other two.
        while not any(reached & shared[each] for each in signals):
            wider = reached.union(*(own for own in shared.values() if own & reached))
            if wider == reached:
                break
            reached = wider
        else:
            hosts[channel] = max(signals, key=lambda x: (len(reached & shared[x]), purities[x]))
    return hosts


def _matching(wanted: str | Iterable[str], channels: Sequence[str]) -> set[str]:
    found: set[str] = set()
    for text in (
        wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    ):
        if not (own := {text} if text in channels else Pattern(str(text)).select(channels)):
            raise unknown("channel or regular expression", text, channels)
        found |= own
    return found
