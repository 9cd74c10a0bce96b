"""A channel with several axes, seen along one of them."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from hepgof.arrays import Floats
from hepgof.builders.backgrounds import NAME
from hepgof.builders.regions import ESTIMATED
from hepgof.methods.fit import ChannelFit
from hepgof.plot.binning import Rebin
from hepgof.plot.canvas import colour, text
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels
from hepgof.plot.view import View, fit_of

MOST_LAYERS = 5
"""More backgrounds than these cannot be told apart: the smallest are drawn as one."""


def projection(
    result: Any,
    channel: str | None = None,
    *,
    axis: int | str = 0,
    at: float | Sequence[float] | None = None,
    rebin: Rebin = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw the data over the stacked prediction along one axis, with the residuals below.

    Blind bins are left out of the data and of the prediction alike. The residuals are the
    plain significances of the sums, without regard to the fit. A sample that is negative hangs
    below 0, and a line then shows the whole prediction.

    Parameters
    ----------
    result, channel
        As for `fit`.
    axis
        The axis to show, by position or by name. The others are summed.
    at
        Draw only the slice that holds this value of the other axis; one for each, if there
        are several.

    Examples
    --------
    >>> edges = [0, 1, 2, 3, 4]
    >>> passing, failing = ([100, 120, 90, 40], edges), ([1000, 600, 300, 100], edges)
    >>> result = hepgof.fit(hepgof.transfer_factor(passing, failing, factor=Polynomial(1)))
    >>> [text.get_text() for text in hepgof.plot.projection(result).get_legend().texts]
    ['Data-driven', 'Data']
    """
    fit = fit_of(result)
    view, ax = View(fit.channels, channel, rebin, axis, at), (frame := Frame(ax, labels)).ax
    view.measure(frame)
    lower = frame.panel("Residual")
    depth = _stack(ax, view, _layers(view.channel))
    view.draw_data(ax)
    view.draw_residuals(lower, view.residuals(view.channel.expected), colour(0))
    return view.finish(frame, view.title, depth=depth)


def _layers(channel: ChannelFit) -> dict[tuple[str, int], Floats]:
    """Split a channel's prediction from the bottom up, by label and number of the colour.

    The smallest background is lowest, and the signals are one layer on top.
    """
    background = channel.expected if channel.background is None else channel.background
    samples = {n: x for n, x in (channel.samples or {}).items() if n not in channel.signals}
    names = sorted(samples, key=lambda name: -abs(samples[name]).sum())
    kept = names if len(names) <= MOST_LAYERS else names[: MOST_LAYERS - 1]
    rest = ("Other", MOST_LAYERS) if kept else ("Background", 0)
    layers = {rest: background - sum(samples[name] for name in kept)}
    titles = {NAME: "Known" if ESTIMATED in samples else "Background", ESTIMATED: "Data-driven"}
    for i, name in reversed([*enumerate(kept)]):
        # The second colour is the signal's.
        layers[titles.get(name) or text(name), i + (i > 0)] = samples[name]
    layers["Signal", 1] = channel.expected - background
    # What is left of a difference of equal numbers is no layer.
    return {key: x for key, x in layers.items() if abs(x).max() > 1e-9 * channel.expected.max()}


def _stack(ax: Any, view: View, layers: dict[tuple[str, int], Floats]) -> float:
    """Stack what is positive upwards from 0, and what is negative downwards. Return the depth."""
    top = bottom = np.zeros(view.used.size)
    for (label, ink), values in layers.items():
        heights = view.grouped(values) * view.scale
        base = np.where(heights < 0, bottom, top)
        name = label + " (negative)" * bool(heights.sum() < 0)
        ax.stairs(
            base + heights,
            view.edges,
            baseline=base,
            fill=True,
            color=colour(ink),
            label=name,
        )
        top, bottom = top + np.maximum(heights, 0), bottom + np.minimum(heights, 0)
    if bottom.any():
        whole = np.where(view.used, top + bottom, np.nan)
        ax.stairs(whole, view.edges, baseline=None, color="black", label="Prediction")
    return float(bottom.min())
