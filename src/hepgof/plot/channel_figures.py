"""Which plots show a fit: all its channels together, each on its own, and its parameters."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hepgof.errors import InputError
from hepgof.methods.channel_fit import ChannelFit
from hepgof.methods.fit import FitResult
from hepgof.methods.gof.result import GofResult
from hepgof.plot import captions, maps, matrices, signals, spectra, stacks, studies
from hepgof.plot.binning import ordinal
from hepgof.plot.bins import has_signal
from hepgof.plot.categories import added, weights
from hepgof.plot.drawing import BINNED, OBSERVABLE, Drawing
from hepgof.plot.labels import OF_EXPERIMENT
from hepgof.plot.view import View, fit_of

MOST_CHANNELS = 12
"""Of more channels than this, those that fit worst are drawn."""

FEW_CHANNELS, MOST_SLICES = 4, 10
"""Beyond these, the further views of each channel would swamp a report."""

MOST_REGIONS = 50
"""In one summary, where their names are then still legible."""

MOST_CORRELATED = 14
"""In one matrix, whose numbers are then still legible."""

Figures = Iterator[tuple[str, Drawing]]


def of_fit(result: Any) -> Figures:
    """Yield the figures of a fit, or of a result that holds one."""
    fit, summaries = fit_of(result), dict(_summaries(fit_of(result)))
    yield from summaries.items()
    yield from (summed := dict(of_categories(fit))).items()
    # A summary says all that there is to say about a channel of one bin.
    least = 2 if summaries else 1
    names = [n for n, each in fit.channels.items() if each.used.any() and each.used.size >= least]
    if len(names) > MOST_CHANNELS:
        names = [name for name in _worst(result) if name in names][:MOST_CHANNELS]
    for name in names:
        channel, few = fit.channels[name], len(names) <= FEW_CHANNELS
        yield from _of_channel(result, name, few)
        estimated = channel.factor is not None or (not summed and _is_spectrum(fit, name))
        if few and estimated and has_signal(channel):
            draw, caption = partial(signals.subtracted, fit, name), captions.SUBTRACTED
            yield f"signal in {name}", Drawing(draw, caption.format(channel=name), BINNED)
    if fit.constraints:
        yield "nuisance pulls", Drawing(partial(studies.nuisances, fit), captions.NUISANCES)
        # A free function's coefficients are always strongly correlated, and would fill the figure.
        own = tuple(f"{name}." for name in fit.channels)
        names = [
            n for n in matrices.correlated(fit) if n in fit.constraints or not n.startswith(own)
        ]
        if len(names) > 2 and fit.covariance is not None:
            draw = partial(matrices.correlations, fit, names, most=MOST_CORRELATED)
            yield "correlations", Drawing(draw, captions.CORRELATIONS)


def of_categories(fit: FitResult) -> Figures:
    """Yield the weighted sum of a fit's spectra, if it has several that can be added."""
    spectra = {name: each for name, each in fit.channels.items() if _is_spectrum(fit, name)}
    try:
        bins = added(spectra, factors := weights(fit, spectra), None)
    except InputError:
        return
    if len(factors) > 1 and bins.used.sum() > 1:
        draw = partial(signals.weighted_sum, fit, [*factors])
        yield "weighted sum", Drawing(draw, captions.WEIGHTED_SUM, BINNED)


def _is_spectrum(fit: FitResult, name: str) -> bool:
    """Say whether a channel has one axis, and a free function for a background."""
    channel = fit.channels[name]
    plain = len(channel.axes) == 1 and channel.factor is None and not channel.holds_points
    return plain and channel.samples is not None and name not in fit.prefit


def _summaries(fit: FitResult) -> Figures:
    """Yield the summaries of the channels. A free function always has its data's total."""
    counts = (name for name, each in fit.channels.items() if not each.holds_points)
    names = [name for name in counts if name in fit.prefit]
    pages = np.array_split(names, -(-len(names) // MOST_REGIONS)) if len(names) > 1 else []
    for prefit, caption in ((True, captions.SUMMARY_BEFORE), (False, captions.SUMMARY)):
        for i, page in enumerate(pages, 1):
            title = "regions " + ("before" if prefit else "after") + " the fit"
            draw = partial(stacks.summary, fit, page.tolist(), prefit=prefit)
            yield (
                title + f" ({i} of {len(pages)})" * (len(pages) > 1),
                Drawing(draw, caption, (*OF_EXPERIMENT, "samples")),
            )


def _worst(result: Any) -> list[str]:
    """Name the channels from the worst: by their tests, or else by their squared residuals."""
    if isinstance(result, GofResult):
        return [*result.worst_channels()]

    def excess(name: str) -> float:
        view = View(fit_of(result).channels, name)
        squares = view.residuals(view.channel.expected)[view.used] ** 2
        return float((squares - 1).sum() / max(squares.size, 1) ** 0.5)

    return sorted(fit_of(result).channels, key=excess, reverse=True)


def _of_channel(result: Any, name: str, few: bool) -> Figures:
    channel, tested = fit_of(result).channels[name], isinstance(result, GofResult)
    dimensions = len(channel.axes)

    def drawing(plot: Any, caption: str, takes: Any = BINNED, **options: Any) -> Drawing:
        return Drawing(partial(plot, result, name, **options), caption.format(channel=name), takes)

    panel, below = ("residual", captions.OF_RESIDUALS) if tested else ("ratio", captions.OF_RATIO)

    def stack(takes: Any = BINNED, **options: Any) -> Drawing:
        caption = captions.STACK + below
        return drawing(stacks.stack, caption, (*takes, "samples"), panel=panel, **options)

    backgrounds = (channel.samples or {}).keys() - channel.signals
    if dimensions == 2:
        yield f"residuals in {name}", drawing(maps.residuals, captions.RESIDUALS)
    elif dimensions > 2:
        yield f"fit in {name}", drawing(spectra.fit, captions.FIT, OF_EXPERIMENT)
    elif channel.holds_points:
        yield f"fit in {name}", drawing(spectra.fit, captions.FIT, OBSERVABLE)
    elif len(backgrounds) > 1 or (backgrounds and name in fit_of(result).prefit):
        yield f"fit in {name}", stack()
    else:
        yield f"fit in {name}", drawing(spectra.fit, captions.FIT)
    if channel.factor is not None and dimensions <= 2:
        yield f"transfer factor of {name}", drawing(maps.factor, captions.FACTOR, OBSERVABLE)
    if not few:
        return
    # A unit, a label and new edges can suit only one axis: the first.
    takes = [BINNED, *[OF_EXPERIMENT] * (dimensions - 1)]
    along = [f" along {ordinal(channel, i)}" * (dimensions > 1) for i in range(dimensions)]
    for axis in range(dimensions if dimensions > 1 else 0):
        yield f"stack in {name}{along[axis]}", stack(takes[axis], axis=axis)
    for axis, low, high in _slices(channel):
        yield f"slice of {name} from {low:g} to {high:g}", stack(takes[axis], axis=axis, at=low)
    ordered = (result.channels.get(name, {}).get(test) for test in ("ks", "ad") if tested)
    if any(each and each.statistic is not None for each in ordered):
        for axis in range(dimensions):
            own = OF_EXPERIMENT if axis else OBSERVABLE
            draw = drawing(spectra.cumulatives, captions.CUMULATIVES, own, axis=axis)
            yield f"cumulatives in {name}{along[axis]}", draw


def _slices(channel: ChannelFit) -> Iterator[tuple[int, float, float]]:
    """Yield a pass region's axis with more bins, with each bin of the other that has data."""
    if len(channel.axes) == 2 and channel.factor is not None:
        shape = [*map(len, channel.axes)]
        axis = int(shape[1] > shape[0])
        edges, filled = channel.axes[1 - axis].edges, channel.used.reshape(shape).any(axis=axis)
        for i in np.flatnonzero(filled) if filled.sum() <= MOST_SLICES else ():
            yield axis, edges[i], edges[i + 1]
