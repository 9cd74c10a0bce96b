"""The data over the stacked samples, in one channel or in all."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np

from hepgof.arrays import Floats
from hepgof.errors import InputError, unknown
from hepgof.methods.channel_fit import ChannelFit
from hepgof.methods.fit import FitResult
from hepgof.plot.binning import Rebin
from hepgof.plot.bins import Bins
from hepgof.plot.canvas import colour, name_columns, pen
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels
from hepgof.plot.layers import draw_layers, layers
from hepgof.plot.view import View, fit_of, pick_channels, pick_summed

Panel = Literal["ratio", "residual"] | None

HATCHED: dict[str, Any] = {"facecolor": "none", "edgecolor": "0.3", "hatch": "////", "zorder": 2}

REGIONS_LOG_RANGE = 20
"""Less than for a spectrum, since the small regions are those of the signal."""

RATIO_REACH = 0.002, 1.2
"""The least and the most that a ratio panel shows on either side of 1."""


def stack(
    result: Any,
    channel: str | Sequence[str] | None = None,
    *,
    panel: Panel = "ratio",
    prefit: bool = False,
    log: bool | None = None,
    samples: Mapping[str, str] | None = None,
    signal: float | None = None,
    axis: int | str = 0,
    at: float | Sequence[float] | None = None,
    rebin: Rebin = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw a channel's data over its stacked samples, with the uncertainty of their sum.

    The band is that of `FitResult.band`, and is left out where that has none. A sample has the
    same colour in every figure; of more than nine backgrounds, the smallest are drawn as one.
    A sample that is negative hangs below 0, and a line then shows the whole prediction.

    Parameters
    ----------
    result, log, signal
        As for `fit`, but the nominal signal is drawn on its own.
    channel
        As for `fit`. Several with the same bins, such as eras, are added up.
    panel
        What to draw below: the ``"ratio"`` of the data to the prediction, the ``"residual"``
        as in `fit`, or nothing.
    prefit
        Draw the prediction at the nominal parameters.
    samples
        A label for any of the samples, which may hold mathematics. Those with the same label
        are drawn as one.
    axis
        Of several axes, the one to show, by position or by name. The others are summed, with
        blind bins left out of the data and of the prediction alike.
    at
        Draw only the slice that holds this value of the other axis; one for each, if there
        are several.

    Examples
    --------
    >>> result = hepgof.fit(hepgof.examples.workspace())
    >>> ax = hepgof.plot.stack(result, "CR", samples={"top": "Top quarks"})
    >>> [text.get_text() for text in ax.get_legend().texts]
    ['Data', 'Top quarks', 'jets', 'Uncertainty']
    """
    fit = fit_of(result)
    names = [*pick_summed(fit.channels, channel)]
    view = View(_predictions(fit, names, panel, prefit), names, rebin, axis, at)
    view.measure(frame := Frame(ax, labels, result))
    band = view.band(fit, prefit=prefit)
    draw_stack(frame, view, band, fit.channels, fit, panel, log, samples, signal)
    if panel == "residual":
        view.draw_misfit(frame, fit if prefit else result, colour(8))
    return view.finish(frame, view.title + "\nPre-fit" * prefit)


def summary(
    result: Any,
    channels: Sequence[str] | None = None,
    *,
    panel: Panel = "ratio",
    prefit: bool = False,
    log: bool | None = None,
    samples: Mapping[str, str] | None = None,
    signal: float | None = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw a `stack` with one bin for each channel.

    A bin holds the sum over the bins that the fit used. A channel that is all blind shows its
    whole prediction, and no data.

    Parameters
    ----------
    channels
        Those to draw, in order; by default all but measurements.
    result, panel, prefit, log, samples, signal
        As for `stack`.

    Examples
    --------
    >>> ax = hepgof.plot.summary(hepgof.fit(hepgof.examples.workspace()), ["CR", "SR"])
    >>> [text.get_text() for text in ax.figure.axes[1].get_xticklabels()]
    ['CR', 'SR']
    """
    fit = fit_of(result)
    names = [*pick_channels(fit.channels, channels)]
    every = _predictions(fit, names, panel, prefit)
    parts = [every[name] for name in names]
    used = np.array([each.used.any() for each in parts])
    blind = np.array([each.blind.any() for each in parts])
    slot = np.concatenate(
        [np.where(each.used if used[i] else each.blind, i, -1) for i, each in enumerate(parts)]
    )
    title = "\n".join(["Without blind bins"] * bool((used & blind).any()) + ["Pre-fit"] * prefit)
    edges = np.arange(len(names) + 1.0)
    bins = Bins({name: every[name] for name in names}, slot, edges, used, blind & ~used, "")
    frame, band = Frame(ax, labels, result), bins.band(fit, prefit=prefit)
    bins.log_range = REGIONS_LOG_RANGE
    draw_stack(frame, bins, band, fit.channels, fit, panel, log, samples, signal)
    if panel == "residual":
        lower = frame.panel("Residual", 0)
        bins.draw_residuals(lower, bins.residuals(bins.channel.expected), colour(8))
    return finish_regions(frame, bins, title)


def finish_regions(frame: Frame, bins: Bins, title: str) -> Any:
    """Finish a frame with one bin for each channel."""
    name_columns(frame.lower, bins.channels, 0.5)
    for each in (frame.ax, frame.lower):
        # Ticks belong between the regions, and names under them.
        each.set_xticks(bins.edges, minor=True)
        each.tick_params(axis="x", which="major", length=0)
    return bins.finish(frame, title, ylabel="Events")


def _predictions(
    fit: FitResult, names: list[str], panel: Panel, prefit: bool
) -> Mapping[str, ChannelFit]:
    """Check a request, and return the channels before or after the fit."""
    if panel not in ("ratio", "residual", None):
        raise unknown("panel", panel, ("ratio", "residual"))
    if prefit and (missing := [name for name in names if name not in fit.prefit]):
        samples = fit.channels[missing[0]].samples
        raise InputError(
            f"channel {missing[0]!r} has no prediction before the fit: "
            + ("its background is a free function" if samples else "an old file has none")
        )
    return fit.prefit if prefit else fit.channels


def draw_stack(
    frame: Frame,
    bins: Bins,
    band: Floats,
    family: Mapping[str, ChannelFit],
    fit: FitResult | None,
    panel: Panel,
    log: bool | None,
    samples: Mapping[str, str] | None,
    signal: float | None,
) -> None:
    """Draw the samples, the `band` of their sum, any nominal signal, the data and any ratio.

    The channels of the `family` share their colours and their kind of scale.
    """
    ax, bins.fine = frame.ax, bins
    depth = draw_layers(ax, bins, layers(bins, family, samples or {}))
    bins.draw_band(ax, band, steps=True, label="Uncertainty", **HATCHED)
    bins.draw_nominal(ax, fit, signal)
    bins.draw_data(ax)
    bins.set_scale(ax, family, log, depth)
    if panel == "ratio":
        _ratio(frame.panel("Data / pred.", 1), bins, band)


def _ratio(ax: Any, bins: Bins, band: Floats) -> None:
    """Draw the data and the band over the prediction. A triangle stands for a point beyond."""
    total = bins.grouped(bins.channel.expected)
    total = np.where(total > 0, total, np.nan)
    ratio, errors, band = bins.observed / total, bins.errors() / total, band / bins.scale / total
    bins.draw_band(ax, band, steps=True, **HATCHED)
    bins.draw_points(ax, ratio, errors)
    ends = np.append((abs(ratio - 1) + errors.min(axis=0))[bins.used], abs(band - 1).max(axis=0))
    ends = ends[np.isfinite(ends)]
    reach = np.clip(1.15 * ends.max(initial=0), *RATIO_REACH)
    low, high = max(1 - reach, min(0, np.nanmin([0, *ratio]))), 1 + reach
    ax.set_ylim(low - 0.04 * (low == 0), high)
    if (
        beyond := bins.used & (np.nan_to_num(ratio, nan=np.inf) > high) & (bins.observed > 0)
    ).any():
        y = np.full(beyond.sum(), high - 0.07 * (high - low))
        ax.plot(bins.x[beyond], y, "^", color="black", markersize=5 * pen(ax), zorder=5)
