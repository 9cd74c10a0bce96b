"""Models of a spectrum."""

from collections.abc import Iterable, Mapping
from typing import Any

from hepgof.axes import read_histogram
from hepgof.builders.assembly import assemble
from hepgof.builders.backgrounds import grid_of, with_background
from hepgof.builders.laying import Addition
from hepgof.builders.signal import (
    Signals,
    named_signals,
    require_events,
    signal_pieces,
    signals_for,
    spurious_for,
)
from hepgof.models.channel import Blind, Channel, blind_channels, observe
from hepgof.models.description import refuse_size
from hepgof.models.model import Model
from hepgof.models.problem import Problem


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
        A UHI histogram with an axis for each variable of the shapes, or a ``(counts, edges)``
        pair. Data whose variances differ from their values get the scaled Poisson of Bohm and Zech.
    background
        A shape, a histogram, an `Envelope` of those or a `Sample`; or a list or a
        dictionary of them, which add. A shape has a free yield, and so has a histogram that
        stands alone, unless it is a `Sample` that states its size.
        Beside others, a sample's name follows the channel's in its parameters.
    signal
        A peak, a histogram or a `Sample`; a list of them, which share the strength ``mu``;
        or a dictionary, which gives each key a strength ``mu_<key>``. A strength may go
        negative, as far as no bin's rate does. If most of its signal is blind, it is held at 0.
    signal_modifiers
        pyhf modifier dictionaries that act on every signal.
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

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> model = hepgof.spectrum(data, background=PowerLaw(), signal=peak)
    >>> result = hepgof.fit(model)
    >>> round(result.values["mu"], 1), round(result.errors["mu"], 1)
    (1.1, 0.2)
    """
    histogram = read_histogram(data, "the data")
    refuse_size(histogram.values.size)
    channel = observe(name, histogram, blind_channels(blind, [name])[name], likelihood)
    signals = named_signals(signal, signal_modifiers)
    return Model(describe_channel(channel, background, signals, spurious, centres))


def describe_channel(
    channel: Channel,
    background: Any,
    signals: Signals,
    spurious: float = 0.0,
    centres: bool = False,
) -> Problem:
    """Return the model of one channel's data. The arguments are those of `spectrum`."""
    grid = grid_of(channel, centres=centres)
    channel, added = with_background(channel, background, grid)
    pieces = signal_pieces(channel, signals, grid)
    require_events(pieces, grid)
    parts = [signals_for(channel, pieces)]
    parts += [spurious_for(channel, pieces, spurious)] if spurious else []
    return assemble([(channel, Addition.of(parts), added)], signals)
