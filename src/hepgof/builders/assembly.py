"""Channels with their backgrounds and signals, joined into a model."""

from collections.abc import Sequence
from dataclasses import replace

from hepgof.builders.blinding import hold_hidden_signal
from hepgof.builders.laying import Addition
from hepgof.builders.signal import Signals
from hepgof.errors import InputError, refuse_repeats
from hepgof.models.channel import Channel
from hepgof.models.problem import Problem
from hepgof.parameters import merge_parameters


def assemble(
    channels: Sequence[tuple[Channel, Addition, Addition]],
    signals: Signals,
    notes: Sequence[str] = (),
) -> Problem:
    """Join channels, each given with its signals and with the background that it holds already."""
    pois = list(dict.fromkeys(poi for poi, _ in signals.values()))
    parts = []
    for channel, signal, _ in channels:
        if clash := channel.parameters.intersection(pois):
            raise InputError(
                f"{clash.pop()!r} is the name of a signal strength, and of a background's parameter"
            )
        names = [
            *{term.name: 0 for term in signal.terms},
            *{term.name: 0 for term in channel.terms},
        ]
        refuse_repeats(names, f"channel {channel.name!r}: the sample")
        parts.append(replace(channel, terms=(*signal.terms, *channel.terms)))
    whole = Addition.of(each for _, *both in channels for each in both)
    parts, whole = _tied(parts, whole)
    specs = sorted(whole.specs, key=lambda spec: [*pois, spec.name].index(spec.name))
    problem = Problem(parts, specs, pois=pois, choices=whole.choices, notes=[*notes, *whole.notes])
    return hold_hidden_signal(problem)


def _tied(parts: list[Channel], whole: Addition) -> tuple[list[Channel], Addition]:
    """Make one parameter of each `Floating` without a name, called after its first place."""
    first: dict[int, str] = {}
    names = {s.name: first.setdefault(id(s.origin), s.name) for s in whole.specs if s.origin}
    if len(names) == len(first):
        return parts, whole

    def rename(name: str) -> str:
        return names.get(name, name)

    parts = [replace(p, terms=tuple(t.renamed(rename) for t in p.terms)) for p in parts]
    specs = merge_parameters(replace(each, name=rename(each.name)) for each in whole.specs)
    choices = []
    for choice in whole.choices:
        own = tuple(frozenset(map(rename, each)) for each in choice.own)
        terms = (t for p in parts for t in p.terms)
        outside = (t for t in terms if not t.member or t.member.choice != choice.key)
        common = frozenset.intersection(*own) if len(own) > 1 else frozenset()
        choices.append(
            replace(choice, own=own).without(common.union(*(t.parameters for t in outside)))
        )
    return parts, whole._replace(specs=specs, choices=choices)
