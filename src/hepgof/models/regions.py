"""Channels gathered into regions, each evaluated in one go."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.arrays import Ints
from hepgof.models.channel import Channel
from hepgof.models.factors.custom_modifiers import Foreign
from hepgof.models.factors.histfactory import Templates
from hepgof.models.likelihoods.base import Likelihood
from hepgof.models.rates import Component, Shaped, Sum, Switch
from hepgof.models.samples import PER_BIN, ForeignSample, Member, Sample

PANEL = 10_000
"""The size of a Jacobian that repays the overhead of a region of its own."""


@dataclass(frozen=True, eq=False)
class Region:
    """Bins with one likelihood and one Jacobian.

    Attributes
    ----------
    bins
        Where the bins are in the model's data.
    """

    bins: Ints
    rates: Component
    likelihood: Likelihood

    @property
    def where(self) -> slice | Ints:
        """The same as `bins`, but a slice if they are consecutive: that indexes faster."""
        first, last = self.bins[0], self.bins[-1]
        return slice(first, last + 1) if last - first + 1 == self.bins.size else self.bins


def build_regions(channels: Sequence[Channel], index: Mapping[str, int]) -> list[Region]:
    """Join the template channels, and give each channel with a shape its own region."""
    local = _local_parameters(channels)
    starts = np.cumsum([0] + [channel.size for channel in channels])
    groups: defaultdict[Hashable, list[int]] = defaultdict(list)
    for i, channel in enumerate(channels):
        shaped = any(isinstance(s, Sample) and s.curve for s in channel.samples)
        choices = frozenset(s.member.choice for s in channel.samples if s.member)
        groups[i if shaped else (channel.likelihood, choices)].append(i)
    return [
        Region(
            np.concatenate([np.arange(starts[i], starts[i + 1]) for i in group]),
            channels[group[0]].likelihood.arrange(
                build_rates([channels[i] for i in group], index, local)
            ),
            channels[group[0]].likelihood,
        )
        for whole in groups.values()
        for group in _split(whole, channels, local)
    ]


def _split(
    group: list[int], channels: Sequence[Channel], local: Collection[str]
) -> list[list[int]]:
    """Cut a large group into runs of channels, each with few parameters that it does not feel."""
    names = {
        i: {n for s in channels[i].samples for n in s.parameters if n not in local} for i in group
    }

    def entries(run: list[int]) -> int:
        return len(set().union(*(names[i] for i in run))) * sum(channels[i].size for i in run)

    needed = sum(entries([i]) for i in group)
    if entries(group) < max(10 * PANEL, 1.5 * needed):
        return [group]
    runs = [group[:1]]
    for i in group[1:]:
        if entries([*runs[-1], i]) > PANEL:
            runs.append([])
        runs[-1].append(i)
    return runs


def build_rates(
    channels: Sequence[Channel], index: Mapping[str, int], local: Collection[str] = ()
) -> Component:
    """Return the sum of the samples of `channels`, laid end to end."""
    bins = sum(channel.size for channel in channels)
    parts: defaultdict[Member | None, list[Component]] = defaultdict(list)
    alike: dict[tuple[Member | None, Any], dict[int, list[Any]]] = defaultdict(dict)
    first = 0
    for channel in channels:
        for sample in channel.samples:
            if isinstance(sample, Sample) and sample.curve:
                parts[sample.member].append(_shaped(sample, channel.cells, index, local))
            else:
                kind = sample.settings if isinstance(sample, Sample) else id(sample.pdf)
                alike[sample.member, kind].setdefault(first, []).append(sample)
        first += channel.size
    for (member, _), samples in alike.items():
        if isinstance(next(iter(samples.values()))[0], ForeignSample):
            parts[member].append(Foreign(samples, bins, index))
        else:
            parts[member].append(Templates(samples, bins, index, local))

    always = parts.pop(None, [])
    members = sorted(member for member in parts if member)
    for choice in dict.fromkeys(member.choice for member in members):
        alternatives = [_sum(parts[member]) for member in members if member.choice == choice]
        always.append(Switch(alternatives, index[choice]))
    return _sum(always)


def _sum(parts: Sequence[Component]) -> Component:
    return parts[0] if len(parts) == 1 else Sum(parts)


def _shaped(sample: Sample, bins: int, index: Mapping[str, int], local: Collection[str]) -> Shaped:
    assert sample.curve
    columns = np.array([index[name] for name in sample.curve_parameters], dtype=np.intp)
    factor = (
        Templates({0: [sample]}, sample.nominal.size, index, local) if sample.modifiers else None
    )
    return Shaped(sample.curve, columns, bins, factor)


def _local_parameters(channels: Sequence[Channel]) -> set[str]:
    """Find the parameters that act on one bin only: the fitter eliminates them cheaply."""
    places = defaultdict(set)
    for channel in channels:
        for sample in channel.samples:
            if isinstance(sample, ForeignSample):
                return set()
            # A parameter that two components share would get two local slots.
            component = id(sample) if sample.curve else (sample.member, sample.settings)
            for modifier in sample.modifiers:
                if modifier.kind in PER_BIN:
                    for name in modifier.parameters:
                        places[name].add((channel.name, component))
    return {name for name, where in places.items() if len(where) == 1}
