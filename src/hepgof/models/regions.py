"""Channels gathered into regions, each evaluated in one go."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hepgof.arrays import Ints
from hepgof.models.channel import Channel
from hepgof.models.factors.base import Factor, Layout
from hepgof.models.likelihoods.base import Likelihood
from hepgof.models.rates import Component, Product, Slots, Sum, Switch
from hepgof.models.terms import Member, Term

PANEL = 2000, 10_000
"""The size of a Jacobian that repays the overhead of a region: in small and in large models."""


@dataclass(frozen=True, eq=False)
class Region:
    """Bins with one likelihood and one Jacobian.

    Attributes
    ----------
    bins
        Where the bins are in the model's data.
    local_columns, local_bins
        The parameter and the bin of each column of `Rates.local`.
    """

    bins: Ints
    rates: Component
    likelihood: Likelihood
    local_columns: Ints
    local_bins: Ints

    @property
    def slots(self) -> Slots:
        """The `local_columns` and `local_bins`."""
        return Slots(self.local_columns, self.local_bins)

    @property
    def where(self) -> slice | Ints:
        """The same as `bins`, but a slice if they are consecutive: that indexes faster."""
        first, last = self.bins[0], self.bins[-1]
        return slice(first, last + 1) if last - first + 1 == self.bins.size else self.bins


def build_regions(channels: Sequence[Channel], index: Mapping[str, int]) -> list[Region]:
    """Join the channels whose terms all fuse, and give each other one its own region."""
    starts = np.cumsum([0] + [channel.size for channel in channels])
    groups: defaultdict[Hashable, list[int]] = defaultdict(list)
    for i, channel in enumerate(channels):
        choices = frozenset(term.member.choice for term in channel.terms if term.member)
        groups[(channel.likelihood, choices) if all(map(_fuses, channel.terms)) else i].append(i)
    local = _local_parameters(channels, groups.values())
    regions = []
    for group in (group for whole in groups.values() for group in _split(whole, channels, local)):
        own, likelihood = [channels[i] for i in group], channels[group[0]].likelihood
        firsts = np.cumsum([0] + [each.cells for each in own]).tolist()
        places = {
            name: first + offset
            for channel, first in zip(own, firsts, strict=False)
            for name, offset in local[channel.name].items()
        }
        layout = Layout(firsts[-1], index, {name: slot for slot, name in enumerate(places)})
        local_bins = np.array([*places.values()], dtype=np.intp)
        terms = {first: each.terms for each, first in zip(own, firsts, strict=False)}
        regions.append(
            Region(
                np.concatenate([np.arange(starts[i], starts[i + 1]) for i in group]),
                likelihood.arrange(build_rates(terms, layout, local_bins)),
                likelihood,
                layout.columns(places),
                local_bins,
            )
        )
    return regions


def _fuses(term: Term) -> bool:
    return len(term.factors) == 1 and term.factors[0].fusion is not None


def _split(
    group: list[int], channels: Sequence[Channel], local: Mapping[str, Collection[str]]
) -> list[list[int]]:
    """Cut a large group into runs of channels, each with few parameters that it does not feel."""
    names = {i: channels[i].parameters.difference(local[channels[i].name]) for i in group}

    def entries(run: list[int]) -> int:
        return len(set().union(*(names[i] for i in run))) * sum(channels[i].size for i in run)

    needed = sum(entries([i]) for i in group)
    if entries(group) < max(10 * PANEL[0], 1.5 * needed):
        return [group]
    runs, most = [group[:1]], np.clip(needed / 8, *PANEL)
    for i in group[1:]:
        if entries([*runs[-1], i]) > most:
            runs.append([])
        runs[-1].append(i)
    return runs


def build_rates(
    channels: Mapping[int, Sequence[Term]], layout: Layout, local_bins: Ints
) -> Component:
    """Return the sum of some terms, each channel's under the position of its first bin."""
    parts: defaultdict[Member | None, list[Component]] = defaultdict(list)
    fused: defaultdict[tuple[Member | None, Hashable], dict[int, list[Factor]]] = defaultdict(dict)
    for first, terms in channels.items():
        for term in terms:
            if _fuses(term):
                (factor,) = term.factors
                fused[term.member, factor.fusion].setdefault(first, []).append(factor)
            else:
                factors = [factor.compile(layout) for factor in term.factors]
                parts[term.member].append(Product(factors, layout.bins, local_bins))
    for (member, _), alike in fused.items():
        parts[member].append(next(iter(alike.values()))[0].fuse(alike, layout))

    def total(parts: Sequence[Component]) -> Component:
        return parts[0] if len(parts) == 1 else Sum(parts, layout.bins)

    always = parts.pop(None, [])
    members = sorted(member for member in parts if member)
    for choice in dict.fromkeys(member.choice for member in members):
        alternatives = [total(parts[member]) for member in members if member.choice == choice]
        always.append(Switch(alternatives, layout.bins, layout.column[choice]))
    return total(always)


def _local_parameters(
    channels: Sequence[Channel], groups: Iterable[Sequence[int]]
) -> dict[str, dict[str, int]]:
    """Find each channel's parameters that the fitter can eliminate, with their bins.

    They act on one bin in each of some `groups` of channels, and on nothing else. Of those that
    link several groups, a bin may have only one.
    """
    places: defaultdict[str, dict[tuple[int, int], int]] = defaultdict(dict)
    wide: set[str] = set()
    for group, i in ((g, i) for g, members in enumerate(groups) for i in members):
        for factor in (factor for term in channels[i].terms for factor in term.factors):
            footprints = factor.footprints
            wide.update(name for name in factor.parameters if name not in footprints)
            for name, offset in footprints.items():
                places[name][i, offset] = group
    local: dict[str, dict[str, int]] = {channel.name: {} for channel in channels}
    linked: set[tuple[int, int]] = set()
    for name, bins in places.items():
        if name in wide or len({*bins.values()}) < len(bins):
            continue
        if len(bins) > 1:
            if not linked.isdisjoint(bins):
                continue
            linked.update(bins)
        for i, offset in bins:
            local[channels[i].name][name] = offset
    return local
