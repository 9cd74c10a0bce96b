"""Regions that were left out of a fit, and a parameter in each channel."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from hepgof.arrays import Floats
from hepgof.errors import InputError, unknown
from hepgof.methods.channel_fit import ChannelFit
from hepgof.methods.regions.compatible import Compatibility
from hepgof.methods.regions.validated import Validation
from hepgof.methods.search.wording import toy_text
from hepgof.plot.binning import Rebin
from hepgof.plot.bins import WINDOW, Bins
from hepgof.plot.canvas import colour, fit_rows, name_rows, pen, small, symbol
from hepgof.plot.drawing import BINNED, OBSERVABLE, Drawing
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels
from hepgof.plot.stacks import REGIONS_LOG_RANGE, draw_stack, finish_regions
from hepgof.plot.view import View
from hepgof.plot.wording import equals, with_errors
from hepgof.toys.pvalues import beyond_all, pvalue_or_bound

MOST_ROWS = 60
"""The regions whose names fit along one figure."""

MOST_DRAWN = 12
"""Of more regions than this, a report draws the bins of the worst."""

TOTALS = (
    "The data in each region, over what a fit without that region predicts. The band is the "
    "uncertainty of the prediction, and the pull below allows for it and for the data's scatter."
)
PVALUES = (
    "The p-value of each region from toys that repeat the fits, the worst on top. The global "
    "p-value allows for having looked at all of them. A triangle is an upper bound."
)
PREDICTION = (
    "The data in {channel}, over what a fit without the region predicts. The band is the "
    "uncertainty of the prediction, which is correlated from bin to bin."
)
FOREST = (
    "The value of {parameter} in each channel with its 68% interval, all else being shared, and "
    "the common value. A small p-value says that the channels disagree."
)


def prediction(
    result: Validation,
    channel: str | None = None,
    *,
    log: bool | None = None,
    samples: Mapping[str, str] | None = None,
    signal: float | None = None,
    axis: int | str = 0,
    rebin: Rebin = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw a `stack` of a region of `validate`, as the fit without it predicts it.

    A window that was left out is shaded. If the channels were left out in turn, the result
    holds the band of single bins only, so merged or summed bins are drawn without one.

    Parameters
    ----------
    channel
        By default the worst region that has a prediction.
    log, samples, signal, axis
        As for `stack`. Regions that were left out in turn have no nominal signal.

    Examples
    --------
    >>> result = hepgof.validate(hepgof.examples.workspace(), "SR", toys=0)
    >>> hepgof.plot.prediction(result).get_legend().get_title().get_text().splitlines()
    ['SR', 'Not in the fit']
    """
    every = _predicted(result)
    name = next(n for n in result.ranking if n in every) if channel is None else channel
    if name not in result.channels:
        raise unknown("region", name, result.channels)
    if name not in every:
        raise InputError(f"region {name!r} has {result.channels[name].remark}")
    region, frame = result.channels[name], Frame(ax, labels, result)
    view = View(every, name, rebin, axis)
    view.measure(frame)
    band = np.full((2, view.used.size), np.nan)
    if result.fit:
        band = view.band(result.fit)
    elif region.band is not None and view.whole:
        band = np.array([view.heights(end) for end in region.band])
    if view.points:
        if log or samples or signal:
            raise InputError(f"{name!r} holds measurements: log, samples and signal do not apply")
        view.draw_curve(frame.ax, view.channel.expected, color=colour(0), label="Prediction")
        view.draw_band(frame.ax, band, color=colour(0), alpha=0.3, label="Uncertainty")
        view.draw_data(frame.ax)
    else:
        draw_stack(frame, view, band, _family(result), result.fit, "ratio", log, samples, signal)
    window = view.grouped(region.tested.astype(float)) > 0
    if (whole := region.left_out.all()) or not window.any():
        return view.finish(frame, view.title + "\nNot in the fit" * bool(whole))
    if view.points:
        marked = view.x[window], view.observed[window]
        frame.ax.plot(*marked, "o", color=colour(1), label="Not in the fit", zorder=6)
    else:
        view.mark(frame, window, WINDOW, "Not in the fit")
    return view.finish(frame)


def validation(
    result: Validation,
    *,
    log: bool | None = None,
    samples: Mapping[str, str] | None = None,
    signal: float | None = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw a `summary` of the regions of `validate` that have a prediction, with their pulls.

    Of more than 60 regions, the worst are drawn. The other arguments are as for `stack`.

    Examples
    --------
    >>> result = hepgof.validate(hepgof.examples.workspace(), "SR", toys=0)
    >>> hepgof.plot.validation(result).figure.axes[1].get_ylabel()
    'Pull'
    """
    every = _predicted(result)
    worst = [n for n in result.ranking if n in every and not every[n].holds_points][:MOST_ROWS]
    if not (regions := {name: result.channels[name] for name in every if name in worst}):
        raise InputError("the regions hold measurements, which do not add up: use `prediction`")
    used = np.array([each.tested.any() for each in regions.values()])
    summed = (each.tested if each.tested.any() else each.left_out for each in regions.values())
    slot = np.concatenate([np.where(own, i, -1) for i, own in enumerate(summed)])
    edges, frame = np.arange(used.size + 1.0), Frame(ax, labels, result)
    bins = Bins({name: every[name] for name in regions}, slot, edges, used, ~used, "")
    events, errors = np.array([each.expected_total for each in regions.values()], dtype=float).T
    band, bins.log_range = np.array([events - errors, events + errors]), REGIONS_LOG_RANGE
    draw_stack(frame, bins, band, _family(result), result.fit, None, log, samples, signal)
    pulls = np.array([each.pull or 0 for each in regions.values()], dtype=float)
    bins.draw_residuals(frame.panel("Pull", 0), pulls, colour(8))
    return finish_regions(frame, bins, "Not in the fit" if result.fit else "Each left out in turn")


def _family(result: Validation) -> dict[str, ChannelFit]:
    """Return all the channels that are known, for the colours and the scale of a `stack`."""
    return (result.fit.channels if result.fit else {}) | _predicted(result)


def _predicted(result: Validation) -> dict[str, ChannelFit]:
    """Return the channels that have a prediction, with their visible data put back."""
    _require(result, Validation)
    found = {}
    for name, region in result.channels.items():
        if (fit := region.prediction) is not None:
            found[name] = replace(
                fit,
                observed=fit.observed if region.observed is None else region.observed,
                variances=region.variances,
                used=fit.used | region.tested,
                blind=region.blind,
            )
    if not found:
        raise InputError(f"no region can be drawn: {result.channels[result.ranking[0]].remark}")
    return found


def region_pvalues(result: Validation, *, ax: Any = None, **labels: Unpack[Labels]) -> Any:
    """Draw the p-value of each region of `validate`, the worst on top; 60 at most.

    Examples
    --------
    >>> result = hepgof.validate(hepgof.examples.workspace(), toys=100)
    >>> hepgof.plot.region_pvalues(result).get_yticklabels()[0].get_text() == result.worst
    True
    """
    _require(result, Validation)
    names = [name for name in result.ranking if result.channels[name].pvalue is not None]
    if not names:
        raise InputError("no region has a p-value from toys")
    frame, regions = (
        Frame(ax, labels, result),
        [result.channels[name] for name in names[:MOST_ROWS]],
    )
    pairs = [(each.samples, each.statistic or 0.0) for each in regions]
    pvalues = np.array([pvalue_or_bound(*pair) for pair in pairs])
    ends = np.array([each.pvalue_interval for each in regions], dtype=float)
    bounds = np.array([beyond_all(*pair) for pair in pairs])
    _draw_rows(frame.ax, np.where(bounds, np.nan, pvalues), np.where(bounds, np.nan, ends.T))
    frame.ax.plot(pvalues[bounds], bounds.nonzero()[0], "<", color=colour(1))
    frame.ax.vlines(
        0.05, -0.5, len(regions) - 0.5, color="0.4", linestyle="dotted", linewidth=pen(frame.ax)
    )
    frame.ax.set(xscale="log", xlim=(min(pvalues.min() / 3, 0.008), 1.3))
    name_rows(frame.ax, names[:MOST_ROWS])
    title = f"Global {equals(result.pvalue_text)}, for {len(names)} regions" * (len(names) > 1)
    return fit_rows(frame.finish("p-value", "", title))


def compatibility(result: Compatibility, *, ax: Any = None, **labels: Unpack[Labels]) -> Any:
    """Draw a parameter's value and interval in each channel, over those of the common fit.

    Examples
    --------
    >>> signal, background = ([50], [0, 1]), ([100], [0, 1])
    >>> model = hepgof.combine(
    ...     hepgof.from_histograms(background, ([n], [0, 1]), signal=signal, name=year)
    ...     for year, n in (("2017", 150), ("2018", 170))
    ... )
    >>> ax = hepgof.plot.compatibility(hepgof.compatibility(model, toys=0))
    >>> [each.get_text() for each in ax.get_yticklabels()]
    ['2017', '2018', 'Common']
    """
    _require(result, Compatibility)
    frame, rows = Frame(ax, labels, result), len(result.values)
    ax, values = frame.ax, np.array([*result.values.values(), result.common])
    listed = [*result.intervals.values(), result.common_interval]
    ends = np.array([each or (np.nan, np.nan) for each in listed]).T
    # A channel that measures next to nothing runs off the frame, and does not squeeze the rest.
    reaches = abs(ends - values)[np.isfinite(ends) & (ends != values)]
    far = 10 * np.median(reaches) if reaches.size else 0.0
    shown = np.append(ends[abs(ends - values) <= far], values)
    margin = 0.08 * (np.ptp(shown) or 1)
    low, high = shown.min() - margin, shown.max() + margin
    _draw_rows(ax, values, ends.clip(low, high), last=colour(1))
    tall = -0.5, rows + 0.5
    if result.common_interval:
        ax.fill_betweenx(tall, *ends[:, -1].clip(low, high), color=colour(1), alpha=0.15, lw=0)
    ax.vlines(result.common, *tall, color=colour(1), linewidth=pen(ax))
    ax.axhline(rows - 0.5, color="0.6", linewidth=0.7 * pen(ax))
    bounds = [each for each in result.bounds if low < each < high]
    ax.vlines(bounds, *tall, color="0.4", linestyle="dotted", linewidth=pen(ax))
    numbers = [_write(ax, i, values[i], listed[i]) for i in range(rows + 1)]
    ax.set_xlim(low, high)
    name_rows(ax, [*result.values, "Fixed" if result.fixed else "Common"])
    title = rf"$-2\Delta\ln L$ = {result.statistic:.1f} for {result.ndof} d.o.f."
    if result.toys:
        title += f"\n{equals(toy_text(result.samples, result.statistic, 2))}"
    elif result.asymptotic_pvalue is not None:
        title += f"\nAsymptotic p = {result.asymptotic_pvalue:.2g}"
    return fit_rows(frame.finish(symbol(result.parameter), "", title), numbers)


def _write(ax: Any, row: int, value: float, ends: tuple[float, float] | None) -> Any:
    """Write a value with its errors to the right of its row."""
    words = f"{value:.3g}".replace("-", "\N{MINUS SIGN}")
    if ends and np.isfinite(ends).all():
        words = with_errors(value, (value - ends[0], ends[1] - value))
    return ax.text(1.02, row, words, va="center", size=small(), transform=ax.get_yaxis_transform())


def _draw_rows(ax: Any, values: Floats, ends: Floats, last: str = "black") -> None:
    """Draw a point with its interval in each row."""
    rows, size = np.arange(values.size), pen(ax) * np.clip(30 / np.sqrt(values.size), 2, 6)
    inks = ["black"] * (values.size - 1) + [last]
    ax.hlines(rows, *ends, color=inks, linewidth=size / 4, zorder=4)
    ax.scatter(values, rows, size**2, inks, linewidths=0, zorder=5)
    ax.tick_params(axis="y", length=0)


def _require(result: Any, kind: type) -> None:
    if not isinstance(result, kind):
        raise InputError(f"this plot needs a {kind.__name__}, not {type(result).__name__}")


def drawings(result: Validation | Compatibility) -> Iterator[tuple[str, Drawing]]:
    """Yield the figures of either result, by title."""
    if isinstance(result, Compatibility):
        caption = FOREST.format(parameter=result.parameter)
        yield f"{result.parameter} by channel", Drawing(partial(compatibility, result), caption)
        return
    if sum(each.pvalue is not None for each in result.channels.values()) > 1:
        yield "p-values by region", Drawing(partial(region_pvalues, result), PVALUES)
    fits = {n: fit for n in result.ranking if (fit := result.channels[n].prediction) is not None}
    if summed := sum(not each.holds_points for each in fits.values()) > 1:
        yield "predicted regions", Drawing(partial(validation, result), TOTALS)
    # The summary says all that there is to say about a region of one bin.
    for name in [n for n, each in fits.items() if each.used.size > summed][:MOST_DRAWN]:
        takes = OBSERVABLE if fits[name].holds_points else BINNED
        drawing = Drawing(partial(prediction, result, name), PREDICTION.format(channel=name), takes)
        yield f"prediction of {name}", drawing
