"""Peaks and templates as the signals of a channel."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.axes import read_histogram
from hepgof.builders.laying import Addition, Piece, lay
from hepgof.builders.samples import Sample, named_samples, read_modifiers
from hepgof.errors import InputError, refuse_repeats
from hepgof.expressions import nominal
from hepgof.models.channel import Channel
from hepgof.models.envelope import Envelope
from hepgof.models.factors.histfactory import Modifier, Template
from hepgof.models.terms import Term
from hepgof.parameters import Parameter, unit_nuisance
from hepgof.shapes.base import Grid, Shape

POI = "mu"

Signals = dict[str, tuple[str, Sample]]
"""Each signal sample by name, with the name of its strength."""


def named_signals(signal: Any, modifiers: Any = ()) -> Signals:
    """Read ``signal=``: a list shares ``mu``, and a dictionary gives each key its own."""
    further = read_modifiers(modifiers)
    if signal is None:
        if further:
            raise InputError("signal_modifiers need a signal")
        return {}
    if isinstance(signal, Mapping) and signal:
        groups = [(f"{POI}_{key}", named_samples(each, str(key))) for key, each in signal.items()]
        groups = [
            (poi, {n if len(own) == 1 else f"{key} {n}": s for n, s in own.items()})
            for key, (poi, own) in zip(signal, groups, strict=True)
        ]
    else:
        groups = [(POI, named_samples(signal, "signal"))]
    refuse_repeats((name for _, own in groups for name in own), "the signal")
    return {
        name: (poi, replace(sample, modifiers=_without(poi, (*sample.modifiers, *further))))
        for poi, own in groups
        for name, sample in own.items()
    }


def _without(poi: str, modifiers: Sequence[Any]) -> list[Any]:
    """Drop a ``normfactor`` that is the signal's own strength, as pyhf's users write it."""
    return [
        each
        for each in modifiers
        if not (isinstance(each, Mapping) and (each["name"], each["type"]) == (poi, "normfactor"))
    ]


def signal_pieces(channel: Channel, signals: Signals, grid: Grid) -> list[Piece]:
    """Prepare signals for a channel. A strength starts at 0, and may go negative."""
    pieces = []
    for name, (poi, sample) in signals.items():
        what = "the signal" + f" {name!r}" * (name != "signal")
        prefix = channel.name + f".{name}" * (len(signals) > 1)
        if isinstance(sample.source, Envelope | type):
            raise InputError(f"{what} must be a peak or a histogram, not {sample.source!r}")
        if isinstance(sample.source, Shape):
            piece = Piece(name, what, prefix, sample, grid.place_signal(sample.source))
        else:
            piece = Piece.of_histogram(channel, name, what, f"{channel.name}.{name}", sample)
        pieces.append(piece._replace(strength=Parameter(poi, 0.0)))
    return pieces


def signals_for(channel: Channel, pieces: Sequence[Piece]) -> Addition:
    """Lay signals on a channel, each with statistical nuisances of its own."""
    return Addition.of(
        lay(channel, [piece], f"{channel.name}.{piece.name}_staterror", signal=True)
        for piece in pieces
    )


def require_events(pieces: Sequence[Piece], grid: Grid) -> None:
    """Refuse a peak that lies outside the range, and signals that are all empty."""
    for piece in pieces:
        # Only the far tail of a peak would be left.
        least = 1e-9 * signal_events(piece.sample.source) if piece.curve else 0.0
        others = not piece.curve and any(each.counts.any() for each in pieces)
        if not (abs(piece.counts).sum() > least or others):
            raise InputError(
                f"{piece.what} has no events between {grid.edges[0]:g} and {grid.edges[-1]:g}"
            )


def spurious_for(channel: Channel, pieces: Sequence[Piece], events: float) -> Addition:
    """Return a yield of ``0 +- events`` with the nominal shape of all signals together."""
    if not pieces or not abs(events) < np.inf:
        raise InputError(f"spurious needs a signal, and a number of events; not {events!r}")
    sizes = (signal_events(x.sample.source) * nominal(x.sample.scale, "the scale") for x in pieces)
    shift = abs(events) / sum(sizes) * np.sum([piece.start for piece in pieces], axis=0)
    name = f"{channel.name}.spurious"
    modifier = Modifier("histosys", name, (name,), (-shift, shift))
    template = Template("spurious signal", np.zeros(shift.size), (modifier,))
    return Addition([Term(template.name, (template,), "signal")], [unit_nuisance(name)], [])


def signal_events(signal: Any) -> float:
    """Return the events of a peak or a template at ``mu = 1``."""
    if isinstance(signal, Shape):
        events = getattr(signal, "events", None)
        return 1.0 if events is None else nominal(events, "the events")
    return float(read_histogram(signal, "the signal").values.sum())
