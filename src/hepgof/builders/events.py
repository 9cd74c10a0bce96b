"""Models of unbinned events."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepgof.arrays import Floats, as_floats, require, require_finite, whole_number
from hepgof.axes import Axis, Histogram
from hepgof.builders.backgrounds import NAME
from hepgof.builders.samples import Sample, as_sample, named_samples
from hepgof.builders.signal import named_signals
from hepgof.builders.spectra import describe_channel
from hepgof.errors import InputError
from hepgof.models.channel import observe
from hepgof.models.description import MAX_BINS
from hepgof.models.envelope import Envelope
from hepgof.models.factors.checks import check_factor
from hepgof.models.likelihoods.unbinned import Events
from hepgof.models.model import Model
from hepgof.models.problem import Problem
from hepgof.shapes import Reweighted, Shape

MAX_EVENTS = 10_000_000
BINS = 200
PROBED = 37
"""The positions at which a factor is tried, which are not as many as any usual bins."""


def unbinned(
    events: ArrayLike,
    range: tuple[float, float],
    *,
    background: Any,
    signal: Any = None,
    signal_modifiers: Iterable[Mapping[str, Any]] = (),
    extended: bool = True,
    blind: Any = None,
    name: str = "events",
    bins: int | None = None,
) -> Model:
    """Build a model of unbinned events: a background, and ``mu`` times a peak.

    The likelihood is the product of the densities at the events. The tests are the
    unbinned Kolmogorov-Smirnov and Anderson-Darling ones.

    Parameters
    ----------
    events
        The value of each event, all within `range`.
    background, signal, name
        As for `spectrum`, but histograms have no density and cannot be used.
    signal_modifiers
        pyhf ``normsys`` and ``normfactor`` dictionaries.
    extended
        Whether the number of events is Poisson distributed. If not, the fitted total
        is held to it and every toy has as many.
    blind
        A range ``(low, high)``, or a list of them. The events there are dropped unread.
    bins
        The number of narrow bins for Asimov data and plots, not for the fit. By default
        200, doubled until they are half as wide as the peak. Models that are compared
        need the same.

    Examples
    --------
    >>> events = 100 + np.random.default_rng(1).exponential(20, 300)
    >>> model = hepgof.unbinned(events[events < 180], (100, 180), background=Exponential())
    >>> round(hepgof.fit(model).values["events.norm1"]), int((events < 180).sum())
    (295, 295)
    """
    low, high = _ranges(range, "range")[0]
    windows = np.empty((0, 2)) if blind is None else _ranges(blind, "blind")
    values = as_floats(events, "the events")
    if values.ndim != 1:
        raise InputError(f"the events must be a flat list, not of shape {values.shape}")
    if values.size > MAX_EVENTS:
        raise InputError(f"there are {values.size:,} events; the limit is {MAX_EVENTS:,}")
    require_finite(values, "the events", "entry")
    inside = (low <= values) & (values <= high)
    require(inside, values, "the events", f"is outside the range [{low:g}, {high:g}]", "entry")
    for start, stop in windows:
        values = values[(values < start) | (values > stop)]
    signals, backgrounds = named_signals(signal, signal_modifiers), named_samples(background, NAME)
    samples = [*backgrounds.values(), *(sample for _, sample in signals.values())]
    _require_densities(samples)

    edges = _edges(low, high, windows, samples, bins)
    counts = np.histogram(values, edges)[0].astype(np.float64)
    histogram = Histogram(counts, (Axis(edges),), counts)
    channel = observe(name, histogram, windows if windows.size else None)
    binned = describe_channel(channel, backgrounds, signals)
    for factor in (each for term in binned.parts[0].terms for each in term.factors if each.axes):
        check_factor(factor, PROBED, np.linspace(low, high, PROBED + 2)[None, 1:-1])
    spare = 30 + round(6 * math.sqrt(values.size)) if extended else 1
    likelihood = Events(edges, values.size + spare, extended)
    channel = replace(
        binned.parts[0],
        observed=likelihood.dataset(values),
        blind=np.pad(channel.blind, (0, likelihood.places)),
        likelihood=likelihood,
    )
    return Model(
        Problem(
            [channel], binned.specs, pois=binned.pois, choices=binned.choices, notes=binned.notes
        )
    )


def _ranges(source: Any, what: str) -> Floats:
    ends = np.atleast_2d(as_floats(source, what))
    if ends.shape[1:] != (2,) or not (np.isfinite(ends).all() and (ends[:, 0] < ends[:, 1]).all()):
        raise InputError(f"{what} must be (low, high) with low below high, not {source!r}")
    return ends


def _require_densities(samples: Iterable[Sample]) -> None:
    for sample in samples:
        source = sample.source
        if isinstance(source, Envelope):
            _require_densities(map(as_sample, source.members.values()))
        elif isinstance(source, Reweighted) or not isinstance(source, Shape | type):
            raise InputError("a histogram has no density at an event: use a shape, or spectrum")
        kinds = {each["type"] for each in sample.modifiers if isinstance(each, Mapping)}
        if kinds - {"normsys", "normfactor"}:
            raise InputError("an unbinned sample takes only normsys and normfactor modifiers")


def _edges(
    low: float, high: float, windows: Floats, samples: list[Sample], bins: int | None
) -> Floats:
    """Return even bins, with the ends of the blind windows among their edges."""
    if bins is None:
        width = min(getattr(each.source, "resolution", math.inf) for each in samples)
        doublings = math.ceil(math.log2(max(2 * (high - low) / width / BINS, 1)))
        bins = min(BINS * 2**doublings, MAX_BINS // 2)
    even = np.linspace(low, high, 1 + whole_number(bins, "bins", 2, MAX_BINS // 2))
    ends = windows[(low < windows) & (windows < high)]
    apart = (abs(even[1:-1, None] - ends) > 0.3 * (even[1] - even[0])).all(axis=1)
    return np.unique([low, high, *even[1:-1][apart], *ends])
