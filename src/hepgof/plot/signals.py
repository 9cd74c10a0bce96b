"""A signal over its background: subtracted, and summed over categories."""

from collections.abc import Sequence
from typing import Any, Unpack

from hepgof.errors import InputError
from hepgof.methods.fit import FitResult
from hepgof.plot.binning import Rebin
from hepgof.plot.bins import Bins, has_signal
from hepgof.plot.canvas import BACKGROUND, INNER_BAND, OUTER_BAND, SIGNAL
from hepgof.plot.categories import added, weights
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels
from hepgof.plot.view import View, fit_of, pick_channels

LESS_BACKGROUND = "Data \N{MINUS SIGN} bkg."


def subtracted(
    result: Any,
    channel: str | Sequence[str] | None = None,
    *,
    axis: int | str = 0,
    at: float | Sequence[float] | None = None,
    rebin: Rebin = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw a channel's data less the fitted background, with the fitted signal.

    The bands about 0 are the background's `FitResult.band` at one and two sigma, so they hold
    the choice of an envelope's member. The bars are the errors of the data alone. The
    arguments are those of `stack`.

    Examples
    --------
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> model = hepgof.spectrum(hepgof.examples.diphoton(), background=PowerLaw(), signal=peak)
    >>> hepgof.plot.subtracted(hepgof.fit(model), rebin=2).get_ylabel()[-7:]
    '/ 2 GeV'
    """
    fit = fit_of(result)
    view, frame = View(fit.channels, channel, rebin, axis, at), Frame(ax, labels, result)
    view.measure(frame)
    _draw(fit, view, None, frame.ax)
    return view.finish(frame, ylabel=_less(view.counted))


def weighted_sum(
    result: Any,
    channels: Sequence[str] | None = None,
    *,
    subtracted: bool = False,
    rebin: Rebin = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    """Draw the sum of categories, each weighted by S/(S+B), over the same less its background.

    S and B are the fitted signal and background in the narrowest window that holds 68.3% of the
    category's signal. A negative signal counts by its size, and one fitted at 0 by its nominal
    yield. The weights are scaled so that the sum keeps the signal's yield, and the errors of the
    data come from the sum of their squares. A bin that is blind in any category is blind. The
    bands are those of `subtracted`, with the correlations between the categories.

    Parameters
    ----------
    channels
        By default all with one axis and a signal. They are added on the edges that they share.
    subtracted
        Draw only the sum less its background.

    Examples
    --------
    >>> data = {"good": hepgof.examples.diphoton(seed=1), "poor": hepgof.examples.diphoton(seed=2)}
    >>> peaks = {"good": Gaussian(125, 1.5, events=150), "poor": Gaussian(125, 3, events=150)}
    >>> parts = {n: hepgof.spectrum(data[n], background=PowerLaw(), signal=peaks[n]) for n in data}
    >>> hepgof.plot.weighted_sum(hepgof.fit(hepgof.combine(parts))).get_ylabel()
    'S/(S+B) weighted events / GeV'
    """
    fit = fit_of(result)
    picked = pick_channels(fit.channels, channels)
    flat = {name: each for name, each in picked.items() if len(each.axes) == 1}
    if not flat or (channels is not None and len(flat) < len(picked)):
        raise InputError(
            f"channel {next(n for n in picked if n not in flat)!r} has several axes, and the "
            "weights need one: `stack` and `subtracted` add a list of channels without weights"
        )
    factors = weights(fit, flat)
    if channels is not None and (left := [name for name in picked if name not in factors]):
        raise InputError(f"channel {left[0]!r} has no weight, since it has no signal")
    bins, frame = added(picked, factors, rebin), Frame(ax, labels, result)
    bins.measure(frame)
    title = f"{len(factors)} categories" if len(factors) > 1 else ""
    label = f"S/(S+B) weighted e{bins.counted[1:]}"
    if subtracted:
        _draw(fit, bins, None, frame.ax)
        return bins.finish(frame, title, ylabel=_less(label))
    _draw(fit, bins, frame.ax, frame.panel(LESS_BACKGROUND))
    bins.set_scale(frame.ax, fit.channels)
    return bins.finish(frame, title, ylabel=label)


def _less(counted: str) -> str:
    what, _, per = counted.partition(" / ")
    return f"({what} \N{MINUS SIGN} bkg.) / {per}" if per else LESS_BACKGROUND


def _draw(fit: FitResult, bins: Bins, whole: Any, less: Any) -> None:
    """Draw the data, the fit and the bands on `whole`, and without the background on `less`."""
    curve, background = bins.curve(), bins.background
    bands = {sigmas: curve.band(fit, "background", sigmas=sigmas) for sigmas in (1, 2)}
    for ax, minus in ((whole, 0 * background), (less, background)):
        if ax is None:
            continue
        bins.draw_data(ax, minus)
        if has_signal(bins.channel):
            label = "Signal" if ax is less else "Signal + background"
            bins.draw_curve(ax, bins.channel.expected - minus, color=SIGNAL, label=label)
        bins.draw_curve(
            ax, background - minus, color=BACKGROUND, linestyle="--", label="Background"
        )
        bins.draw_nominal(ax, fit, None, background - minus)
        for sigmas, ink in ((1, INNER_BAND), (2, OUTER_BAND)):
            ends, label = bands[sigmas] - curve.heights(minus), rf"$\pm{sigmas}\sigma$"
            curve.draw_band(ax, ends, facecolor=ink, zorder=1 / sigmas, label=label)
    low, high = less.dataLim.intervaly
    less.set_ylim(low - 0.07 * (high - low), high + 0.07 * (high - low))
