"""Channels with their backgrounds and signals, joined into a model."""

from collections.abc import Sequence
from dataclasses import replace

from hepgof.builders.blinding import hold_hidden_signal
from hepgof.builders.laying import Addition
from hepgof.builders.signal import Signals
from hepgof.errors import InputError, refuse_repeats
from hepgof.models.channel import Channel
from hepgof.models.problem import Problem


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
    specs = sorted(whole.specs, key=lambda spec: [*pois, spec.name].index(spec.name))
    problem = Problem(parts, specs, pois=pois, choices=whole.choices, notes=notes)
    return hold_hidden_signal(problem)
