"""Models of a one-dimensional spectrum."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from hepgof.axes import read_spectrum
from hepgof.builders.backgrounds import background_for, grid_of
from hepgof.builders.blinding import hold_hidden_signal
from hepgof.builders.signal import POI, signal_for, spurious_for
from hepgof.errors import InputError
from hepgof.models.channel import Blind, Channel, blind_channels, observe
from hepgof.models.model import Model, refuse_size
from hepgof.parameters import merge_parameters


def spectrum(
    data: Any,
    *,
    background: Any,
    signal: Any = None,
    signal_modifiers: Iterable[Mapping[str, Any]] = (),
    spurious: float = 0.0,
    name: str = "spectrum",
    blind: Blind = None,
    likelihood: str = "poisson",
    centres: bool = False,
) -> Model:
    """Build a model of a spectrum: a background with a free yield, and ``mu`` times a signal.

    Parameters
    ----------
    data
        A one-dimensional UHI histogram, or a ``(counts, edges)`` pair. Data whose
        variances differ from their values get the scaled Poisson of Bohm and Zech.
    background
        A shape, a histogram, or an `Envelope` of those.
    signal
        A peak or a histogram. Its strength ``mu`` may go negative, as far as no bin's
        rate does. If most of the signal is blind, ``mu`` is held at 0.
    signal_modifiers
        pyhf modifier dictionaries that act on the signal.
    spurious
        The width, in events, of a further yield with the signal's nominal shape and a
        normal constraint about 0: see `spurious_signal`.
    name
        The name of the channel, which also starts the names of its own parameters.
    blind
        A range ``(low, high)``, a list of ranges or of bin numbers, or a mask. A range
        hides every bin that it overlaps. What those bins hold is never read.
    likelihood
        ``"poisson"``, or ``"multinomial"`` for toys with the observed total. ``"pearson"``
        and ``"neyman"`` minimise those chi-squares, which bias the yield.
    centres
        Take each shape at the bin centres, as RooFit does, and do not integrate it.
    """
    histogram = read_spectrum(data, "the data")
    refuse_size(histogram.values.size)
    channel = observe(name, histogram, blind_channels(blind, [name])[name], likelihood)
    return describe_channel(channel, background, signal, signal_modifiers, spurious, centres)


def describe_channel(
    channel: Channel,
    background: Any,
    signal: Any,
    modifiers: Iterable[Mapping[str, Any]],
    spurious: float = 0.0,
    centres: bool = False,
) -> Model:
    """Return the model of one channel's data. The arguments are those of `spectrum`."""
    grid = grid_of(channel, centres=centres)
    parts = [background_for(channel, background, grid)]
    if signal is not None:
        parts.insert(0, signal_for(channel, signal, modifiers, grid))
    elif modifiers or spurious:
        raise InputError("signal_modifiers and spurious need a signal")
    if spurious:
        parts.insert(1, spurious_for(channel, signal, spurious, grid))
    model = Model(
        [replace(channel, samples=tuple(s for part in parts for s in part.samples), grid=grid)],
        merge_parameters([spec for part in parts for spec in part.specs]),
        poi=None if signal is None else POI,
        choices=parts[-1].choices,
    )
    return hold_hidden_signal(model)
